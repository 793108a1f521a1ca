//! Incidents: episodes that share a cause, a place and a time.

mod episodes;
mod impact;

use std::collections::{BTreeMap, BTreeSet};

pub use episodes::{Episode, Episodes, Outcome};

use self::impact::Ledger;
use super::cause::{Cause, Trouble};
use super::skew_history::SkewTracker;
use super::words::{clipped, count, listed};
use crate::api::{Citation, Incident, SkewGroup, SkewStretch};
use crate::event::key::Key;
use crate::event::kinds;
use crate::time::{MINUTE, SECOND, Time};
use crate::view::{Life, Step};

const PODS_LISTED_MAX: usize = 5_000;
const EVIDENCE_MAX: usize = 6;
/// A fault that comes back within this, in the same words, is the same fault.
const RELAPSE: i64 = 2 * MINUTE;
/// Brief losses of sandboxes on one node are an incident from this many.
const LOSSES_MIN: usize = 3;
/// Rollouts and scaling pass through skew. A change to a node leaves it.
const SKEW_PATIENCE: i64 = MINUTE;
const NODE_SKEW_PATIENCE: i64 = 2 * SECOND;

/// Pods that a workload could not create.
pub fn creation_failure(workload: &Life) -> Option<Trouble> {
    let (desired, current) = (workload.workload()?.replicas?, workload.replicas()?);
    let reported =
        workload.condition("ReplicaFailure").or(workload.condition("FailedScale")).filter(|it| it.status() == "True");
    let noticed = workload.complaints().all().rfind(|it| it.last.fact.reason == "FailedCreate");
    let is_short = current.current + current.succeeded + current.failed < desired && !workload.is_terminating();
    let cited = reported.or(noticed.map(|it| &it.last)).filter(|_| is_short)?;
    let says =
        format!("cannot create its pods: {}", clipped(cited.fact.message.trim_start_matches("Error creating: "), 240));
    let trouble = Trouble::new(
        Cause::CreateFailed,
        5 * SECOND,
        says,
        "Check the quota or the admission webhook that the message names.",
    );
    Some(trouble.since(reported.and_then(|it| it.fact.at).or(noticed.and_then(|it| it.since()))).citing([cited]))
}

/// Kept up step by step.
#[derive(Default)]
pub struct Incidents {
    episodes: Episodes,
    skew: SkewTracker,
    ledger: Ledger,
}

impl Incidents {
    pub fn follow(&mut self, steps: &[Step]) {
        let Self { episodes, skew, ledger } = self;
        let diagnose = |step: &Step| {
            if step.key().kind != kinds::POD {
                ledger.step(step, episodes.cluster.get(step.key()));
            }
            episodes.step(step);
        };
        rayon::join(|| steps.iter().for_each(diagnose), || steps.iter().for_each(|step| skew.step(step)));
    }

    /// For one that runs without end: drops what was over before a time.
    pub fn forget(&mut self, before: i64) {
        let open: BTreeSet<_> = self.episodes.all().filter(|it| it.end.is_none()).map(place).collect();
        self.episodes.ended.retain(|it| it.end.is_some_and(|(end, _)| end >= before) || open.contains(&place(it)));
        self.skew.forget_history();
        self.ledger.forget(before);
    }

    /// The worst first. `is_wanted` picks them by a pod or a workload that they touch.
    pub fn list(&mut self, now: i64, is_wanted: impl Fn(Key) -> bool) -> Vec<Incident> {
        self.skew.settle();
        let mut incidents: Vec<_> =
            self.bundles(now).iter().filter_map(|bundle| self.describe(bundle, now, &is_wanted)).collect();
        for group in self.skew.groups(|history| !history.stretches.is_empty()) {
            let stretches = group.history.iter().flat_map(|history| &history.stretches);
            let is_shown = group.when_unsatisfiable == "DoNotSchedule"
                && is_wanted(Key::new(&group.workload_kind, &group.namespace, &group.workload));
            incidents.extend(stretches.filter(|_| is_shown).filter_map(|stretch| skew_incident(&group, stretch)));
        }
        link(&mut incidents);
        worst_first(&mut incidents);
        incidents
    }

    fn bundles(&self, now: i64) -> Vec<Vec<&Episode>> {
        let end = |episode: &Episode| episode.end_by(now).map_or(now, |(end, _)| end);
        let outages: Vec<_> = self
            .episodes
            .all()
            .filter(|it| it.key().kind == kinds::NODE && it.trouble.cause == Cause::NodeNotReady)
            .collect();
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for episode in self.episodes.all() {
            // An eviction from a silent node is part of that node's outage.
            let is_in = |outage: &&&Episode| {
                outage.node == episode.node && (outage.start..=end(outage) + SECOND).contains(&episode.start)
            };
            let outage = outages
                .iter()
                .find(is_in)
                .filter(|_| matches!(episode.trouble.cause, Cause::Evicted | Cause::NodeNotReady));
            places.entry(place(outage.unwrap_or(&episode))).or_default().push(episode);
        }
        let mut bundles: Vec<Vec<&Episode>> = Vec::new();
        for mut episodes in places.into_values() {
            episodes.sort_by_key(|episode| (episode.start, episode.key().kind != kinds::NODE, episode.key.clone()));
            let mut reach = i64::MIN;
            for episode in episodes {
                let is_relapse = |bundle: &Vec<&Episode>| {
                    episode.start <= reach + RELAPSE
                        && bundle.iter().any(|it| it.trouble.check == episode.trouble.check)
                };
                match bundles
                    .last_mut()
                    .filter(|bundle| reach > i64::MIN && (episode.start <= reach + SECOND || is_relapse(bundle)))
                {
                    Some(bundle) => bundle.push(episode),
                    None => bundles.push(vec![episode]),
                }
                reach = reach.max(end(episode));
            }
        }
        bundles.retain(|bundle| {
            bundle.iter().any(|it| it.has_lasted(now))
                || bundle[0].trouble.cause == Cause::SandboxRecreated && bundle.len() >= LOSSES_MIN
        });
        bundles
    }

    fn describe(&self, bundle: &[&Episode], now: i64, is_wanted: impl Fn(Key) -> bool) -> Option<Incident> {
        let (first, of_node) = (bundle[0], bundle.iter().find(|it| it.key().kind == kinds::NODE));
        let lasting = bundle.iter().filter(|it| it.has_lasted(now));
        let lead = of_node.or(lasting.min_by_key(|it| it.trouble.cause == Cause::ContainerRuntime)).unwrap_or(&first);
        let cause = lead.trouble.cause;
        let pods: BTreeSet<_> = bundle.iter().map(|it| it.key()).filter(|key| key.kind == kinds::POD).collect();
        let workloads = bundle.iter().filter(|it| it.key().kind != kinds::NODE).filter_map(|it| {
            let own = Some(it.key()).filter(|key| key.kind != kinds::POD);
            it.workload.as_ref().map(|workload| Key::new(&workload.kind, it.key().namespace, &workload.name)).or(own)
        });
        let workloads: BTreeSet<_> = workloads.collect();
        bundle.iter().map(|it| it.key()).chain(workloads.iter().copied()).any(is_wanted).then_some(())?;

        // A node's fault is over when the node is back, whatever became of its pods.
        let deciding = bundle
            .iter()
            .filter(|it| of_node.is_none() || cause != Cause::NodeNotReady || it.key().kind == kinds::NODE);
        let ends: Option<Vec<_>> = deciding.map(|it| it.end_by(now)).collect();
        let end = ends.as_ref().and_then(|ends| ends.iter().map(|(end, _)| *end).max());
        let outcome = match ends.and_then(|ends| ends.into_iter().map(|(_, outcome)| outcome).min()) {
            None => "",
            Some(Outcome::Recovered) => "recovered",
            Some(Outcome::NoLaterEvidence) => "no later evidence",
            Some(Outcome::Deleted) if of_node.is_some() => "node removed",
            Some(Outcome::Deleted) => "pods deleted",
        };
        let nodes: BTreeSet<_> = bundle.iter().map(|it| &it.node).collect();
        let node = if nodes.len() == 1 { first.node.clone() } else { String::new() };
        let impacts: Vec<_> =
            workloads.iter().map(|key| self.ledger.impact(*key, (first.start, end.unwrap_or(now)))).collect();
        let is_critical = of_node.is_some() || impacts.iter().any(|it| it.ready == Some(0) && it.desired > 0);
        let is_minor = matches!(cause, Cause::Finalizer | Cause::LifecycleHook | Cause::Preempted);
        let summary = summary(bundle, lead, &pods, &workloads);
        let mut evidence = lead.trouble.citations();
        evidence.truncate(EVIDENCE_MAX);
        let suspects =
            workloads.iter().copied().filter(|_| of_node.is_none()).chain([Key::new(kinds::NODE, "", &node)]);
        Some(Incident {
            id: id(&format!("{:?}", place(lead)), first.start),
            cause: cause.code().into(),
            summary,
            start: Some(Time::from_nanos(first.start)),
            end: end.map(Time::from_nanos),
            outcome: outcome.into(),
            severity: if is_minor {
                "minor"
            } else if is_critical {
                "critical"
            } else {
                "major"
            }
            .into(),
            pods: pods.iter().take(PODS_LISTED_MAX).map(|pod| format!("{}/{}", pod.namespace, pod.name)).collect(),
            pod_count: pods.len() as u32,
            workloads: impacts,
            trigger: self.ledger.trigger(suspects, first.start, cause.is_unschedulable()),
            follows: String::new(),
            evidence,
            next: lead.trouble.check.clone(),
            node,
            ..Incident::default()
        })
    }
}

fn summary(bundle: &[&Episode], lead: &Episode, pods: &BTreeSet<Key>, workloads: &BTreeSet<Key>) -> String {
    let (cause, says) = (lead.trouble.cause, &lead.trouble.says);
    let is_alike = |it: &&&Episode| it.trouble.cause == cause && it.key().kind == lead.key().kind;
    let alike = bundle.iter().filter(is_alike).map(|it| it.key()).collect::<BTreeSet<_>>().len();
    let subject = match alike {
        1 => lead.key().to_string(),
        _ if cause.is_of_node() && !lead.node.is_empty() => format!("Each of {alike} pods on node {}", lead.node),
        _ if workloads.is_empty() => format!("Each of {alike} pods"),
        _ => format!("Each of {alike} pods of {}", listed(workloads, 2)),
    };
    match (lead.key().kind, pods.len()) {
        (kinds::POD, all) if all > alike => {
            format!("{subject} {says}. The same fault affects {}.", count(all - alike, "other pod"))
        }
        (kinds::NODE, all @ 1..) => format!("{subject} {says}. That affects {}.", count(all, "pod")),
        _ => format!("{subject} {says}."),
    }
}

/// What episodes must share to be one incident.
fn place(episode: &Episode) -> (Cause, String) {
    let (cause, key) = (episode.trouble.cause, episode.key());
    let place = match (&episode.trouble.image, &episode.workload) {
        _ if cause.is_of_node() || cause == Cause::Evicted => episode.node.clone(),
        (Some(image), _) => image.clone(),
        (None, workload) => {
            format!("{}/{}", key.namespace, workload.as_ref().map_or(key.name, |workload| &workload.name))
        }
    };
    // A runtime that hangs fails sandboxes and containers alike.
    (if cause == Cause::ContainerRuntime { Cause::SandboxRuntime } else { cause }, place)
}

fn id(place: &str, start: i64) -> String {
    format!("{:06x}", siphasher::sip::SipHasher13::new().hash(format!("{place}{}", start / SECOND).as_bytes()) >> 40)
}

fn skew_incident(group: &SkewGroup, stretch: &SkewStretch) -> Option<Incident> {
    let (began, key) = (stretch.began.as_ref()?, Key::new(&group.workload_kind, &group.namespace, &group.workload));
    let (start, is_nodes) =
        (began.time?.as_nanos(), matches!(&*began.trigger, "taint" | "new node" | "node removed" | "relabelling"));
    let patience = if is_nodes { NODE_SKEW_PATIENCE } else { SKEW_PATIENCE };
    stretch.end.is_none_or(|end| end.as_nanos() - start >= patience).then_some(())?;
    let counts: Vec<_> = stretch.domains.iter().map(|domain| format!("{}={}", domain.name, domain.count)).collect();
    let counts = if counts.is_empty() { String::new() } else { format!(" ({})", counts.join(", ")) };
    let trigger = Some(Citation { seq: began.seq, time: began.time, text: began.detail.clone() })
        .filter(|it| !it.text.is_empty());
    Some(Incident {
        id: id(&format!("{key}{}{}", group.topology_key, group.selector), start),
        cause: Cause::SkewExceeded.code().into(),
        summary: format!(
            "{key} has a skew of {} over {}, above its maxSkew of {}{counts}.",
            stretch.peak, group.topology_key, group.max_skew
        ),
        start: began.time,
        end: stretch.end,
        outcome: stretch.end.map_or("", |_| if stretch.abandoned { "pods deleted" } else { "recovered" }).into(),
        severity: "minor".into(),
        node: began
            .detail
            .strip_prefix("on node ")
            .or(began.detail.strip_prefix("node "))
            .and_then(|it| it.split([',', ' ']).next())
            .unwrap_or_default()
            .into(),
        workloads: vec![crate::api::Impact { workload: Some(key.subject("")), ..Default::default() }],
        evidence: vec![Citation {
            seq: group.seq,
            time: None,
            text: format!("the constraint: maxSkew {} over {}", group.max_skew, group.topology_key),
        }],
        trigger,
        next: "Nothing rebalances by itself: restart the workload, or run a descheduler.".into(),
        ..Incident::default()
    })
}

/// Skew, or pods with nowhere to go, can follow from the outage of a node that they were on.
fn link(incidents: &mut [Incident]) {
    let is_outage = |it: &&Incident| [Cause::NodeNotReady.code(), Cause::NodeRemoved.code()].contains(&&*it.cause);
    let outages: Vec<_> = incidents.iter().filter(is_outage).cloned().collect();
    for incident in incidents
        .iter_mut()
        .filter(|it| it.cause == Cause::SkewExceeded.code() || it.cause.starts_with("unschedulable"))
    {
        let follows = |outage: &&Incident| {
            let is_soon =
                outage.end.zip(incident.start).is_none_or(|(end, start)| start.as_nanos() - end.as_nanos() < RELAPSE);
            let shares_workload =
                outage.workloads.iter().any(|hit| incident.workloads.iter().any(|it| it.workload == hit.workload));
            outage.start <= incident.start && is_soon && shares_workload
        };
        incident.follows = outages.iter().find(follows).map(|outage| outage.id.clone()).unwrap_or_default();
    }
}

pub fn worst_first(incidents: &mut [Incident]) {
    let rank = |it: &Incident| ["critical", "major", "minor"].iter().position(|severity| *severity == it.severity);
    incidents.sort_by_cached_key(|it| {
        (rank(it), it.end.is_some(), std::cmp::Reverse(it.pod_count), it.start, it.id.clone())
    });
}

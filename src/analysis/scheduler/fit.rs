//! Each node's verdict on a pod, in the scheduler's words and with the figures behind them.

use std::collections::BTreeMap;

use super::demand::Host;
use super::trial::{Refusal, Trial};
use super::{Scheduler, own_key, quantity, remedy, respecified};
use crate::analysis::cause::messages::{scheduling_cause, without_preemption};
use crate::api::{NodeFit, PodFit, SpreadConstraint};
use crate::error::{Error, Result};
use crate::event::key::Key;
use crate::event::{What, kinds};
use crate::view::skew::Pod;
use crate::view::{Life, Slot};

pub(super) struct Verdicts<'a> {
    pub trial: Trial<'a>,
    /// For each node: the first filter that it fails, and the state of the host that it failed on.
    pub refusals: Vec<Option<(Refusal, Option<Host>)>>,
}

impl Scheduler {
    /// A pod that already has a node is judged as if it did not.
    pub(super) fn verdicts<'a>(&'a self, namespace: &'a str, pod: &'a Pod) -> Verdicts<'a> {
        let (mut trial, key) = (Trial::new(self, namespace, pod), own_key(namespace, pod));
        let life = self.cluster.get(key).filter(|life| !crate::view::conditions::is_terminal(life) && pod.seq > 0);
        let own = life.and_then(|life| {
            let stored = Pod::in_any_state(key, life);
            let class =
                &self.classes[*self.class_numbers.get(&(namespace.into(), stored.metadata, stored.declared))?];
            Some((class, self.nodes.number(life.node_name())?, life.is_terminating()))
        });
        own.into_iter().for_each(|(class, node, is_terminating)| trial.add(class, (node, is_terminating), -1));
        let priority = |pod: &Pod| pod.placement().map_or(0, |it| it.priority);
        let judge = |(node, host): (usize, &Host)| {
            let own = own.filter(|(_, home, _)| *home == node);
            let nominees =
                self.nominated.get(&node).into_iter().flatten().map(|(class, name)| (&self.classes[*class], name));
            let nominees: Vec<_> = nominees
                .filter(|(it, name)| {
                    priority(&it.pod) >= priority(pod) && (&*it.namespace, &***name) != (namespace, &pod.name)
                })
                .collect();
            if life.is_none() && !pod.node.is_empty() && pod.node != self.nodes.list[node].name {
                return Some((Refusal::Name, None));
            } else if own.is_none() && nominees.is_empty() {
                return trial.refusal(node, host).map(|refusal| (refusal, None));
            }
            let mut host = host.clone();
            own.into_iter().for_each(|(class, ..)| host.add(&class.demand, -1));
            // The node must pass with the pods nominated to it, and without them.
            let (mut crowded, mut crowded_host) = (trial.clone(), host.clone());
            for (class, _) in nominees {
                crowded.add(class, (node, false), 1);
                crowded_host.add(&class.demand, 1);
            }
            let with = crowded.refusal(node, &crowded_host).map(|refusal| (refusal, Some(crowded_host)));
            with.or_else(|| trial.refusal(node, &host).map(|refusal| (refusal, Some(host))))
        };
        Verdicts { refusals: self.hosts.iter().enumerate().map(judge).collect(), trial }
    }

    pub(super) fn reasons(&self, refusal: Refusal, trial: &Trial, host: &Host) -> Vec<String> {
        let reason = match refusal {
            Refusal::PinnedElsewhere => "node(s) didn't satisfy plugin(s) [NodeAffinity]",
            Refusal::Unschedulable => "node(s) were unschedulable",
            Refusal::Name => "node(s) didn't match the requested node name",
            Refusal::Taint => "node(s) had untolerated taint(s)",
            Refusal::NodeAffinity => "node(s) didn't match Pod's node affinity/selector",
            Refusal::Ports => "node(s) didn't have free ports for the requested pod ports",
            Refusal::Resources => {
                let names = &self.resources.lock().0;
                let reason = |(resource, _): (usize, _)| {
                    if resource == 0 { "Too many pods".into() } else { format!("Insufficient {}", names[resource]) }
                };
                return host.shortfalls(&trial.demand).map(reason).collect();
            }
            Refusal::VolumeAffinity => "node(s) didn't match PersistentVolume's node affinity",
            Refusal::VolumeZone => "node(s) had no available volume zone",
            Refusal::SpreadLabel(_) => "node(s) didn't match pod topology spread constraints (missing required label)",
            Refusal::Spread(_) => "node(s) didn't match pod topology spread constraints",
            Refusal::PodAffinity => "node(s) didn't match pod affinity rules",
            Refusal::PodAntiAffinity => "node(s) didn't match pod anti-affinity rules",
            Refusal::ExistingAntiAffinity => "node(s) didn't satisfy existing pods anti-affinity rules",
        };
        vec![reason.into()]
    }

    fn detail(&self, refusal: Refusal, trial: &Trial, pod: &Pod, node: usize, host: &Host) -> Option<String> {
        Some(match refusal {
            Refusal::Taint => pod.placement()?.untolerated(self.nodes.list[node].taints())?.to_string(),
            Refusal::Ports => format!("port {} is taken", host.taken_port(&trial.demand)?.port),
            Refusal::Resources => {
                let names = &self.resources.lock().0;
                let show = |resource: usize, amount: i64| quantity::show(&names[resource], amount.max(0));
                let lack = |(resource, amount)| {
                    format!(
                        "{}: wants {}, {} free",
                        names[resource],
                        show(resource, amount),
                        show(resource, host.free(resource))
                    )
                };
                host.shortfalls(&trial.demand).map(lack).collect::<Vec<_>>().join("; ")
            }
            Refusal::SpreadLabel(place) => format!("no label {}", trial.spread[place].group.heading.topology_key),
            Refusal::Spread(place) => {
                let it = &trial.spread[place];
                let (heading, own) = (&it.group.heading, u32::from(it.counts_itself));
                let domain = self.nodes.list[node].labels().get(&heading.topology_key)?;
                format!(
                    "{domain}: count {} + {own} - minimum {} > maxSkew {}",
                    it.count(node)?,
                    it.minimum,
                    heading.max_skew
                )
            }
            _ => return None,
        })
    }

    fn not_modelled(&self, namespace: &str, pod: &Pod) -> Vec<String> {
        let mut notes = vec!["preemption, volume limits and conflicts, dynamic resources, and changes to the scheduler's own configuration".to_owned()];
        for placement in pod.placement().into_iter() {
            let is_bound = |claim: &&String| {
                let claim = self.cluster.get(Key::new(kinds::CLAIM, namespace, claim)).and_then(Life::declared);
                matches!(claim, Some(What::Storage(it)) if self.cluster.get(Key::new(kinds::VOLUME, "", &it.volume)).is_some())
            };
            notes.extend(
                placement
                    .claims
                    .iter()
                    .filter(|it| !is_bound(it))
                    .map(|it| format!("claim {it}, whose volume is not bound or not in the record")),
            );
            notes.extend(
                (!matches!(&*placement.scheduler_name, "" | "default-scheduler"))
                    .then(|| format!("its scheduler, {}", placement.scheduler_name)),
            );
            notes
                .extend(placement.spread.is_empty().then(|| "the part that Services play in default spreading".into()));
        }
        notes
    }
}

/// Sorted as text, counts and all, as the scheduler does.
pub(super) fn message(nodes: usize, reasons: BTreeMap<String, usize>) -> String {
    let mut parts: Vec<_> = reasons.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    parts.sort();
    format!("0/{nodes} nodes are available: {}.", parts.join(", "))
}

pub fn fit(scheduler: &Scheduler, namespace: &str, pod: &Pod, is_altered: bool) -> PodFit {
    let Verdicts { trial, refusals } = scheduler.verdicts(namespace, pod);
    let feasible: Vec<_> = (0..refusals.len()).filter(|node| refusals[*node].is_none()).collect();
    let (mut scores, mut histogram) = (trial.scores(&feasible).into_iter().flatten(), BTreeMap::new());
    let verdict = |(node, refusal): (usize, &Option<(Refusal, Option<Host>)>)| {
        let name = scheduler.nodes.list[node].name.clone();
        let Some((refusal, host)) = refusal else {
            return NodeFit { name, spread_score: scores.next(), ..NodeFit::default() };
        };
        let host = host.as_ref().unwrap_or(&scheduler.hosts[node]);
        let reasons = scheduler.reasons(*refusal, &trial, host);
        reasons.iter().for_each(|reason| *histogram.entry(reason.clone()).or_default() += 1);
        NodeFit {
            name,
            reasons,
            detail: scheduler.detail(*refusal, &trial, pod, node, host).unwrap_or_default(),
            spread_score: None,
        }
    };
    let nodes: Vec<_> = refusals.iter().enumerate().map(verdict).collect();
    let message = if feasible.is_empty() { message(nodes.len(), histogram) } else { String::new() };
    let placed =
        scheduler.cluster.get(own_key(namespace, pod)).filter(|_| pod.seq > 0).and_then(|life| life.get(Slot::Placed));
    let recorded_message =
        placed.filter(|it| it.fact.reason == "Unschedulable").map(|it| it.fact.message.clone()).unwrap_or_default();
    // Versions word taints and volumes differently, so the counts are compared and not the text.
    let gist = |text: &str| {
        (
            scheduling_cause(text),
            without_preemption(text).split(' ').filter_map(|word| word.parse::<u32>().ok()).sum::<u32>(),
        )
    };
    let arithmetic = |it: &super::trial::Spreading| {
        let mut group = it.group.tally(&it.census.topology, []);
        group.domains.iter_mut().zip(&it.census.counts).for_each(|(domain, count)| domain.count = *count);
        (group.global_minimum, group.skew) =
            (it.minimum, it.census.counts.iter().max().map_or(0, |most| most - it.minimum));
        group
    };
    PodFit {
        namespace: namespace.into(),
        name: pod.name.clone(),
        spread: trial.spread.iter().map(arithmetic).collect(),
        disagrees: !is_altered && !recorded_message.is_empty() && gist(&recorded_message) != gist(&message),
        remedy: feasible
            .is_empty()
            .then(|| remedy(scheduler, namespace, pod))
            .flatten()
            .map(|it| it + ".")
            .unwrap_or_default(),
        not_modelled: scheduler.not_modelled(namespace, pod),
        nodes,
        message,
        recorded_message,
    }
}

/// A copy of the pod with each `FIELD=VALUE` set in all its spread constraints.
pub fn with_spread_set(pod: &Pod, settings: &[String]) -> Result<Pod> {
    let apply = |it: &mut SpreadConstraint, setting: &str| {
        match setting.split_once('=')? {
            ("maxSkew", value) => it.max_skew = value.parse().ok().filter(|it| *it > 0)?,
            ("minDomains", value) => it.min_domains = value.parse().ok()?,
            ("nodeTaintsPolicy", value @ ("Honor" | "Ignore")) => it.node_taints_policy = value.into(),
            ("nodeAffinityPolicy", value @ ("Honor" | "Ignore")) => it.node_affinity_policy = value.into(),
            ("whenUnsatisfiable", value @ ("DoNotSchedule" | "ScheduleAnyway")) => it.when_unsatisfiable = value.into(),
            ("topologyKey", value) if !value.is_empty() => it.topology_key = value.into(),
            ("matchLabelKeys", value) => {
                unmerge(it);
                it.match_label_keys = value.split(',').filter(|key| !key.is_empty()).map(String::from).collect();
            }
            _ => return None,
        }
        Some(())
    };
    if let Some(setting) = settings.iter().find(|setting| apply(&mut SpreadConstraint::default(), setting).is_none()) {
        let fields = "maxSkew, minDomains, nodeTaintsPolicy, nodeAffinityPolicy, matchLabelKeys, whenUnsatisfiable or topologyKey";
        return Err(Error::invalid(format!("{setting:?} does not set a spread constraint"))
            .hint(format!("write FIELD=VALUE, for {fields}")));
    }
    let set_all = |it: &mut SpreadConstraint| settings.iter().filter_map(|setting| apply(it, setting)).for_each(drop);
    Ok(if settings.is_empty() {
        pod.clone()
    } else {
        respecified(pod, |_, placement| placement.spread.iter_mut().for_each(set_all))
    })
}

/// Takes out what the API server merged into the selector for `matchLabelKeys`.
pub(super) fn unmerge(constraint: &mut SpreadConstraint) {
    if let Some(selector) = &mut constraint.label_selector {
        selector.match_expressions.retain(|it| !constraint.match_label_keys.contains(&it.key));
    }
}

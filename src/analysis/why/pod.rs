//! Why a pod is not running, or what ended it.

use std::net::Ipv4Addr;

use super::answer;
use crate::analysis::cause::messages::{AWS_NO_ADDRESS, HOST_LOCAL_EXHAUSTED};
use crate::analysis::cause::{Cause, Trouble, citations, diagnose};
use crate::analysis::incidents::Episodes;
use crate::analysis::scheduler::{Scheduler, remedy};
use crate::analysis::startup::Milestones;
use crate::analysis::words::count;
use crate::api::{self, Company, WhyResponse};
use crate::event::key::Key;
use crate::event::{NetworkState, What, kinds};
use crate::time::Time;
use crate::view::conditions::{is_ready, is_terminal};
use crate::view::{Cluster, Life, Slot, Step, skew};

const PODS_NAMED: usize = 5;
const EPISODES_SHOWN: usize = 5;

/// The last pod with a name, followed step by step along with its node.
#[derive(Default)]
pub struct PodStory {
    last: Option<Life>,
    removed: Option<Time>,
    milestones: Milestones,
    /// The trouble that it was in when it began to terminate.
    before_deletion: Option<Trouble>,
    episodes: Episodes,
}

impl PodStory {
    pub fn step(&mut self, step: &Step) {
        self.episodes.step(step);
        let hearsay = step
            .after
            .state
            .hearsay()
            .filter(|_| self.last.as_ref().is_none_or(|last| last.get(Slot::Declared).is_none()));
        match step.life().or(hearsay.as_ref()) {
            _ if step.key().kind != kinds::POD => {}
            None => self.removed = self.removed.or(Some(Time::from_nanos(step.time))),
            Some(life) => {
                if self.last.as_ref().is_none_or(|last| last.uid != life.uid || last.created != life.created) {
                    (self.milestones, self.before_deletion) = (Milestones::new(life, step.time), None);
                }
                self.milestones.step(life, step.time);
                if !life.is_terminating() {
                    self.before_deletion = diagnose(step.key().namespace, life, &self.episodes.cluster);
                }
                (self.last, self.removed) = (Some(life.clone()), None);
            }
        }
    }

    pub fn last(&self) -> Option<&Life> {
        self.last.as_ref()
    }

    /// Whether the answer will need the rest of the cluster.
    pub fn is_troubled(&self, key: Key, now: i64) -> bool {
        self.removed.is_none() && self.trouble(key, &self.episodes.cluster, now).is_some()
    }

    fn trouble(&self, key: Key, cluster: &Cluster, now: i64) -> Option<Trouble> {
        let trouble = diagnose(key.namespace, self.last.as_ref()?, cluster).filter(|trouble| trouble.holds_at(now));
        trouble.filter(|it| {
            self.removed.is_none() || matches!(it.cause, Cause::Preempted | Cause::Evicted | Cause::NodeRemoved)
        })
    }
}

/// `cluster` is needed if the story says that the pod is troubled. It may lack the pods of other namespaces.
pub fn pod(key: Key, story: &PodStory, cluster: Option<&Cluster>, has_all_pods: bool, now: i64) -> Option<WhyResponse> {
    let life = story.last.as_ref()?;
    let mut trouble = story.trouble(key, cluster.unwrap_or(&story.episodes.cluster), now);
    let cluster = cluster.filter(|_| story.removed.is_none());
    if let Some((trouble, cluster)) = trouble.as_mut().zip(cluster) {
        elaborate(trouble, key, life, cluster, has_all_pods);
    }
    let mut reply = answer(key, &life.uid, trouble.as_ref(), || match (story.removed, &story.before_deletion) {
        (Some(_), Some(before)) if before.cause != Cause::Unknown => {
            format!("was deleted. Until then: it {}", before.says)
        }
        (Some(_), _) => "was deleted, and nothing forced that".into(),
        _ if life.is_terminating() => "is being deleted, and is within its deadline".into(),
        _ if is_terminal(life) => "ran to completion".into(),
        _ if is_ready(life) => "is ready".into(),
        _ if life.get(Slot::Declared).is_none() => {
            "is known only from Events or node logs, the last of which show no trouble".into()
        }
        _ => "is about to be ready".into(),
    });
    if trouble.is_none() {
        let cited = [life.get(Slot::Deletion), life.condition("Ready")];
        (reply.evidence, reply.since) =
            (citations(cited.into_iter().flatten().take(1)), story.removed.or(cited[1].and_then(|it| it.fact.at)));
    } else if story.removed.is_some() {
        reply.summary += " It is gone now.";
    }
    reply.sandboxes = story.milestones.sandboxes;
    reply.others = trouble
        .as_ref()
        .zip(cluster)
        .map(|(trouble, cluster)| company(key, life, trouble, cluster, now))
        .unwrap_or_default();
    let over = story
        .episodes
        .all()
        .filter(|it| it.uid == life.uid && it.key().kind == kinds::POD && it.trouble.cause != Cause::Unknown);
    let over = over.filter(|it| trouble.as_ref().is_none_or(|now| now.cause != it.trouble.cause));
    reply.earlier = (over.filter_map(|it| Some((it, it.end_by(now)?.0))))
        .map(|(it, end)| api::Episode {
            cause: it.trouble.cause.code().into(),
            start: Some(Time::from_nanos(it.start)),
            end: Some(Time::from_nanos(end)),
            summary: format!("It {}.", it.trouble.says),
        })
        .collect();
    reply.earlier.drain(..reply.earlier.len().saturating_sub(EPISODES_SHOWN));
    Some(reply)
}

/// Adds what only the rest of the cluster can tell.
fn elaborate(trouble: &mut Trouble, key: Key, life: &Life, cluster: &Cluster, has_all_pods: bool) {
    let said =
        |sign: &str| trouble.evidence.iter().find_map(|cited| Some(cited.fact.message.split_once(sign)?.1.to_owned()));
    let neighbours = || cluster.all(kinds::POD, "").filter(|(_, pod)| pod.node_name() == life.node_name());
    if trouble.cause.is_unschedulable() {
        let scheduler = Scheduler::new(cluster);
        if let Some(remedy) = remedy(&scheduler, key.namespace, &skew::Pod::in_any_state(key, life)) {
            trouble.says += &format!(". {remedy}");
        }
    } else if let Some(size) = said(HOST_LOCAL_EXHAUSTED).and_then(|range| range_size(&range)) {
        let holds_address = |pod: &Life| {
            pod.get(Slot::Network).is_some_and(
                |it| matches!(&it.fact.fact, Some(What::Network(it)) if it.state() == NetworkState::Assigned),
            )
        };
        // The gateway takes one, and a pod can hold one a moment before its status says so.
        let used = neighbours().filter(|(_, pod)| holds_address(pod)).count() as u32;
        let is_leak = used + 1 < size - size / 10;
        let verdict = if is_leak && !has_all_pods {
            "the rest are leaked, or used in namespaces that are not on record"
        } else if is_leak {
            "that points to leaked reservations, not to capacity"
        } else {
            "the node has more pods than its range can hold"
        };
        trouble.says += &format!(
            ". The range has {} and {} use one, so {verdict}",
            count(size, "address").replace("sss", "sses"),
            count(used, "pod")
        );
        if !is_leak {
            (trouble.lies_outside, trouble.check) =
                (false, "Give the node a larger pod range, or lower its kubelet's maxPods.".into());
        }
    } else if said(AWS_NO_ADDRESS).is_some() {
        trouble.says +=
            ". If aws-node has prefix delegation on, a subnet with free addresses and no free /28 does this too";
    }
}

fn range_size(text: &str) -> Option<u32> {
    let (first, last) = text.split([' ', ',', '"']).next()?.split_once('-')?;
    u32::from(last.parse::<Ipv4Addr>().ok()?).checked_sub(first.parse::<Ipv4Addr>().ok()?.into())?.checked_add(1)
}

fn company(key: Key, life: &Life, trouble: &Trouble, cluster: &Cluster, now: i64) -> Vec<Company> {
    let owner = |pod: &Life| pod.metadata().and_then(|it| it.owner.clone());
    let own_owner = owner(life);
    let mut relations = [
        format!("on node {}", life.node_name()),
        format!("with image {}", trouble.image.as_deref().unwrap_or_default()),
        own_owner.as_ref().map(|owner| format!("of {} {}", owner.kind, owner.name)).unwrap_or_default(),
        "elsewhere".into(),
    ]
    .map(|relation| Company { relation, ..Company::default() });
    for (other, pod) in cluster.all(kinds::POD, "").filter(|(other, pod)| {
        *other != key && (!is_ready(pod) || matches!(trouble.cause, Cause::NodeNotReady | Cause::SandboxRecreated))
    }) {
        let Some(theirs) = diagnose(other.namespace, pod, cluster)
            .filter(|it| it.cause == trouble.cause && it.cause != Cause::Unknown && it.holds_at(now))
        else {
            continue;
        };
        let shared = [
            trouble.cause.is_of_node() && pod.node_name() == life.node_name(),
            trouble.image.is_some() && theirs.image == trouble.image,
            own_owner.is_some() && other.namespace == key.namespace && owner(pod) == own_owner,
        ];
        let company = &mut relations[shared.iter().position(|it| *it).unwrap_or(3)];
        company.count += 1;
        company.pods.extend((company.pods.len() < PODS_NAMED).then(|| format!("{}/{}", other.namespace, other.name)));
    }
    relations.into_iter().filter(|company| company.count > 0).collect()
}

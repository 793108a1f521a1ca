//! Each pod's and node's trouble over time: it is diagnosed after every step, and a stretch with one
//! cause is an episode.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use crate::analysis::cause::{Cause, Trouble, WAIT, departure, diagnose, diagnose_node};
use crate::event::key::Key;
use crate::event::kinds;
use crate::time::{MINUTE, SECOND, Time};
use crate::view::conditions::{is_silent, is_terminal};
use crate::view::owner::{Owners, Workload};
use crate::view::{Cluster, Life, MEMORY, Step, Tracked};

/// An autoscaler takes about this long to bring a node.
const NEW_NODE_WAIT: i64 = 10 * MINUTE;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Recovered,
    NoLaterEvidence,
    Deleted,
}

#[derive(Clone)]
pub struct Episode {
    pub key: Bytes,
    pub uid: String,
    pub node: String,
    pub workload: Option<Workload>,
    /// As last diagnosed.
    pub trouble: Trouble,
    pub start: i64,
    pub end: Option<(i64, Outcome)>,
    /// It is known only from Events, the last of which was at this time.
    pub hearsay_until: Option<i64>,
}

impl Episode {
    pub fn key(&self) -> Key<'_> {
        Key::decode(&self.key)
    }

    /// Its end as seen at `now`, without a step to say so.
    pub fn end_by(&self, now: i64) -> Option<(i64, Outcome)> {
        let lapsed = self.hearsay_until.filter(|last| now - last > MEMORY).map(|last| (last, Outcome::NoLaterEvidence));
        let expired =
            self.trouble.until.map(|until| (until.as_nanos(), Outcome::Recovered)).filter(|(until, _)| *until < now);
        self.end.or(expired).or(lapsed)
    }

    pub fn has_lasted(&self, now: i64) -> bool {
        self.end_by(now).map_or(now, |(end, _)| end) - self.start >= self.trouble.patience
    }
}

#[derive(Default)]
pub struct Episodes {
    /// All but the pods, which need no order and are by far the most.
    pub cluster: Cluster,
    pods: HashMap<Bytes, Arc<Tracked>>,
    owners: Owners,
    pods_by_node: HashMap<String, HashSet<Bytes>>,
    open: HashMap<Bytes, Episode>,
    /// Those that lasted, and lost sandboxes however brief, since those matter when they recur.
    pub ended: Vec<Episode>,
}

impl Episodes {
    pub fn all(&self) -> impl Iterator<Item = &Episode> {
        self.ended.iter().chain(self.open.values())
    }

    pub fn owners(&self) -> &Owners {
        &self.owners
    }

    pub fn step(&mut self, step: &Step) {
        let (key, now) = (step.key(), step.time);
        let before = match key.kind {
            kinds::POD => self.pods.insert(step.key.clone(), step.after.clone()),
            _ => self.cluster.subjects.insert(step.key.clone(), step.after.clone()),
        };
        let before = before.as_ref().and_then(|it| it.state.living());
        match key.kind {
            kinds::POD => {
                if before.map(Life::node_name) != step.life().map(Life::node_name) {
                    before.and_then(|it| self.pods_by_node.get_mut(it.node_name())).map(|pods| pods.remove(&step.key));
                    step.life()
                        .map(|it| self.pods_by_node.entry(it.node_name().into()).or_default().insert(step.key.clone()));
                }
                self.examine_pod(&step.key, now);
            }
            kinds::NODE => {
                self.turn(&step.key, step.life(), step.life().and_then(diagnose_node), now);
                if let Some(gone) = before.filter(|node| step.life().is_none() && diagnose_node(node).is_none()) {
                    self.turn(&step.key, Some(gone), Some(departure(gone, Time::from_nanos(now))), now);
                    self.turn(&step.key, None, None, now);
                }
                let health = |node: Option<&Life>| node.map(|node| (is_silent(node), node.holds("Ready")));
                if health(before) != health(step.life()) {
                    let pods = BTreeSet::from_iter(self.pods_by_node.get(key.name).into_iter().flatten().cloned());
                    pods.iter().for_each(|pod| self.examine_pod(pod, now));
                }
            }
            _ => {
                step.life().into_iter().for_each(|life| self.owners.update(key, life));
                self.turn(&step.key, step.life(), step.life().and_then(super::creation_failure), now);
            }
        }
        if step.after.state.is_spent(now + MEMORY + 1) && step.after.state.hearsay().is_none() {
            self.pods.remove(&step.key).or_else(|| self.cluster.subjects.remove(&step.key));
        }
    }

    fn examine_pod(&mut self, key: &Bytes, now: i64) {
        let Some(tracked) = self.pods.get(key).cloned() else { return };
        let hearsay = tracked.state.hearsay();
        let life = tracked.state.living().or(hearsay.as_ref());
        let trouble = life.and_then(|life| diagnose(Key::decode(key).namespace, life, &self.cluster));
        self.turn(key, life, trouble.filter(|it| hearsay.is_none() || it.cause != Cause::Unknown), now);
        if let Some(episode) = self.open.get_mut(key) {
            let last_said = episode.trouble.evidence.iter().filter_map(|cited| cited.fact.at).max();
            episode.hearsay_until = last_said.map(Time::as_nanos).filter(|_| hearsay.is_some());
        }
    }

    fn turn(&mut self, key: &Bytes, life: Option<&Life>, trouble: Option<Trouble>, now: i64) {
        let trouble = trouble.filter(|it| it.until.is_none_or(|until| until.as_nanos() >= now));
        let mut last_end = i64::MIN;
        // A wait that had no explanation is part of the fault that turns out to reach back over it.
        let is_explained = |episode: &Episode| {
            let reaches_back = |it: &Trouble| {
                it.cause != Cause::Unknown && it.since.is_some_and(|since| since.as_nanos() <= episode.start + WAIT)
            };
            episode.trouble.cause == Cause::Unknown
                && life.is_some_and(|it| it.uid == episode.uid)
                && trouble.as_ref().is_some_and(reaches_back)
        };
        if let Some(mut episode) = self.open.remove(key).filter(|episode| !is_explained(episode)) {
            let is_same = life.is_some_and(|life| life.uid == episode.uid);
            let has_expired = episode.trouble.until.is_some_and(|until| until.as_nanos() < now);
            if let Some(trouble) =
                trouble.as_ref().filter(|it| is_same && !has_expired && it.cause == episode.trouble.cause)
            {
                let start = episode.start.min(trouble.since.map_or(i64::MAX, Time::as_nanos));
                let patience = if trouble.cause.is_unschedulable() {
                    trouble.patience
                } else {
                    trouble.patience.min(episode.trouble.patience)
                };
                self.open.insert(
                    key.clone(),
                    Episode { trouble: Trouble { patience, ..trouble.clone() }, start, ..episode },
                );
                return;
            }
            let is_deleted = !is_same || life.is_some_and(Life::is_terminating);
            last_end = episode
                .end
                .insert(
                    episode
                        .end_by(now)
                        .unwrap_or((now, if is_deleted { Outcome::Deleted } else { Outcome::Recovered })),
                )
                .0;
            if (episode.has_lasted(now) || episode.trouble.cause == Cause::SandboxRecreated)
                && !self.waited_for_new_node(&episode, life, now)
            {
                self.ended.push(episode);
            }
        }
        let (Some(life), Some(mut trouble)) = (life, trouble) else { return };
        // A fact's time is cut to the second, so the record's own is the better one if it agrees.
        let start =
            trouble.since.map(Time::as_nanos).filter(|since| now - since >= 2 * SECOND).unwrap_or(now).max(last_end);
        let start = if trouble.is_due_after_patience { trouble.since.map_or(now, Time::as_nanos) } else { start };
        let subject = Key::decode(key);
        // What has finished is over, although its object stays.
        if subject.kind == kinds::POD && is_terminal(life) && !life.is_terminating() {
            trouble.until = Some(Time::from_nanos(start));
        }
        let host = trouble.evidence.iter().map(|cited| &*cited.fact.host).find(|host| !host.is_empty());
        let node = if subject.kind == kinds::NODE {
            subject.name
        } else {
            Some(life.node_name()).filter(|it| !it.is_empty()).or(host).unwrap_or_default()
        };
        let workload = life.metadata().and_then(|metadata| self.owners.top(subject.namespace, metadata));
        let episode = Episode {
            key: key.clone(),
            uid: life.uid.clone(),
            node: node.into(),
            workload,
            trouble,
            start,
            end: None,
            hearsay_until: None,
        };
        self.open.insert(key.clone(), episode);
    }

    fn waited_for_new_node(&self, episode: &Episode, pod: Option<&Life>, now: i64) -> bool {
        let joined = pod.and_then(|pod| self.cluster.node(pod.node_name())?.created).map(|created| created * SECOND);
        episode.trouble.cause.is_unschedulable()
            && now - episode.start < NEW_NODE_WAIT
            && joined.is_some_and(|it| it > episode.start - 2 * MINUTE)
    }
}

//! Skew over time: each pod's step adjusts the counts that it is in, and a node's recounts them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::describe::describe;
use crate::api::{SkewGroup, SkewHistory, SkewPoint, SkewStretch};
use crate::event::key::Key;
use crate::event::kinds;
use crate::time::{MINUTE, Time};
use crate::view::owner::{Owners, Workload};
use crate::view::skew::{Group, GroupId, Measure, Node, Nodes, Pod, Topology};
use crate::view::{Life, Slot, Step};

pub const POINTS_MAX: usize = 2_000;
pub const DOMAINS_SHOWN_MAX: usize = 16;

#[derive(Default)]
pub struct SkewTracker {
    measure: Measure,
    nodes: BTreeMap<String, (Node, Life)>,
    /// Made again, and everything recounted, once a node has changed.
    surveyed: Option<Arc<Nodes>>,
    owners: Owners,
    namespaces: BTreeMap<String, Namespace>,
    /// Each workload's desired count, and when it last fell.
    scales: HashMap<Vec<u8>, (u32, i64)>,
    /// What has happened at the present instant, which is judged as a whole.
    instant: i64,
    node_trigger: Option<SkewPoint>,
    touched: BTreeSet<String>,
    ended: Vec<SkewGroup>,
}

#[derive(Default)]
struct Namespace {
    pods: HashMap<String, Member>,
    groups: BTreeMap<GroupId, Tally>,
}

struct Member {
    pod: Pod,
    workload: Workload,
    groups: Vec<GroupId>,
}

struct Tally {
    group: Group,
    topology: Arc<Topology>,
    /// The pods that it counts, by name: each one's node, if that is known, and whether it is ready.
    counted: HashMap<String, (Option<usize>, bool)>,
    counts: Vec<u32>,
    /// Its pods, by the name of their direct owner.
    members: BTreeMap<String, u32>,
    history: SkewHistory,
    trigger: Option<SkewPoint>,
    /// As of the last time that its skew changed.
    last: SkewGroup,
}

fn point(step: &Step, trigger: &str, detail: String) -> SkewPoint {
    SkewPoint { time: Some(Time::from_nanos(step.time)), skew: 0, seq: step.seq, trigger: trigger.into(), detail }
}

impl SkewTracker {
    pub fn new(measure: Measure) -> Self {
        Self { measure, ..Self::default() }
    }

    pub fn step(&mut self, step: &Step) {
        if step.time != self.instant {
            self.settle();
            self.instant = step.time;
        }
        match (step.key(), step.life()) {
            (key, life) if key.kind == kinds::NODE => self.node_step(step, key, life),
            (key, life) if key.kind == kinds::POD => self.pod_step(step, key, life),
            (key, Some(life)) => {
                self.owners.update(key, life);
                if let Some(desired) = life.workload().and_then(|it| it.replicas) {
                    let (before, fell) = self.scales.entry(key.encode()).or_insert((desired, i64::MIN));
                    (*fell, *before) = (if desired < *before { step.time } else { *fell }, desired);
                }
            }
            (_, None) => {}
        }
    }

    fn node_step(&mut self, step: &Step, key: Key, life: Option<&Life>) {
        let (before, after) = (self.nodes.get(key.name), life.map(|life| (Node::new(key, life), life)));
        let change = |slot| {
            let (old, new) = (before?.1.get(slot)?, life?.get(slot)?);
            (old.fact != new.fact).then(|| format!("on node {}, {}", key.name, describe(&new.fact, Some(&old.fact))))
        };
        let (trigger, detail) = match (before, &after) {
            (None, None) => return,
            (None, Some((_, life)))
                if life.created.is_some_and(|it| step.time - Time::from_seconds(it).as_nanos() > MINUTE) =>
            {
                ("first seen", String::new())
            }
            (None, Some(_)) => ("new node", format!("node {} joined", key.name)),
            (Some(_), None) => ("node removed", format!("node {} was removed", key.name)),
            (Some((old, _)), Some((new, _))) if old.taints() != new.taints() => {
                ("taint", change(Slot::Declared).unwrap_or_default())
            }
            (Some((old, _)), Some((new, _))) if old.labels() != new.labels() => {
                ("relabelling", change(Slot::Metadata).unwrap_or_default())
            }
            _ => return,
        };
        match after {
            Some((node, life)) => self.nodes.insert(key.name.into(), (node, life.clone())),
            None => self.nodes.remove(key.name),
        };
        (self.surveyed, self.node_trigger) = (None, Some(point(step, trigger, detail)));
    }

    fn survey(&mut self) -> Arc<Nodes> {
        if let Some(nodes) = &self.surveyed {
            return nodes.clone();
        }
        let nodes = Arc::new(Nodes::new(self.nodes.values().map(|(node, _)| node.clone()).collect()));
        for (name, Namespace { pods, groups }) in self.namespaces.iter_mut().filter(|(_, it)| !it.groups.is_empty()) {
            for tally in groups.values_mut() {
                tally.recount(&nodes, pods);
                tally.trigger = self.node_trigger.clone();
            }
            self.touched.insert(name.clone());
        }
        self.surveyed.insert(nodes).clone()
    }

    fn pod_step(&mut self, step: &Step, key: Key, life: Option<&Life>) {
        let (nodes, after) = (self.survey(), life.and_then(|life| Pod::new(key, life)));
        let Namespace { pods, groups } = self.namespaces.entry(key.namespace.into()).or_default();
        let is_placed_alike =
            |a: &Pod, b: &Pod| (&a.node, &a.metadata, &a.declared) == (&b.node, &b.metadata, &b.declared);
        match (pods.get_mut(key.name), &after) {
            (Some(known), Some(after)) if is_placed_alike(&known.pod, after) => {
                if std::mem::replace(&mut known.pod.is_ready, after.is_ready) != after.is_ready {
                    let counted = groups.values_mut().filter_map(|tally| tally.counted.get_mut(key.name));
                    counted.for_each(|(_, is_ready)| *is_ready = after.is_ready);
                }
                return;
            }
            (None, None) => return,
            _ => {}
        }
        let before = pods.remove(key.name);
        let is_binding = before.as_ref().is_some_and(|it| it.pod.node.is_empty())
            && after.as_ref().is_some_and(|it| !it.node.is_empty());
        let after = after.map(|pod| {
            let workload = pod.workload(key.namespace, &self.owners);
            let join = |(id, group): (GroupId, Group)| {
                groups.entry(id.clone()).or_insert_with(|| Tally::new(group, &nodes, pods, before.as_ref()));
                id
            };
            Member {
                groups: self.measure.groups(key.namespace, &pod, &workload).into_iter().map(join).collect(),
                pod,
                workload,
            }
        });
        let has_shrunk = |it: &Member| {
            let scale = self.scales.get(&Key::new(&it.workload.kind, key.namespace, &it.workload.name).encode());
            scale.is_some_and(|(_, fell)| step.time.saturating_sub(*fell) < MINUTE)
        };
        for (id, tally) in groups.iter_mut() {
            let bears = |it: &Member| it.groups.contains(id) || tally.group.counts(it.pod.labels(), &it.workload);
            if !before.iter().chain(&after).any(bears) {
                continue;
            }
            let (trigger, verb) = match (&before, &after, life) {
                (_, Some(it), _) if is_binding => ("binding", format!("was bound to {}", it.pod.node)),
                (None, ..) => ("first seen", String::new()),
                (_, Some(_), _) => ("relabelling", "was relabelled".into()),
                (.., Some(life)) if life.disruption().is_some() => ("eviction", "was evicted".into()),
                (.., Some(life)) if !life.is_terminating() => ("completion", "finished".into()),
                (Some(it), ..) if has_shrunk(it) => ("scale-down", "was deleted in a scale-down".into()),
                _ if tally.members.len() > 1 => ("rollout", "was deleted in a rollout".into()),
                _ => ("deletion", "was deleted".into()),
            };
            let trigger = || {
                point(step, trigger, if verb.is_empty() { String::new() } else { format!("pod {} {verb}", key.name) })
            };
            if let Some(member) = after.as_ref().filter(|it| is_binding && it.groups.contains(id)) {
                tally.judge_placement(member, &nodes, trigger());
            }
            let changes = [(&before, -1), (&after, 1)]
                .map(|(member, by)| member.as_ref().is_some_and(|it| tally.add(id, it, &nodes, by)));
            if changes.contains(&true) {
                tally.trigger = Some(trigger());
            }
        }
        pods.extend(after.map(|member| (key.name.to_owned(), member)));
        if !self.touched.contains(key.namespace) {
            self.touched.insert(key.namespace.into());
        }
    }

    /// Judges what has happened at the present instant.
    pub fn settle(&mut self) {
        self.survey();
        for name in std::mem::take(&mut self.touched) {
            let Some(Namespace { groups, .. }) = self.namespaces.get_mut(&name) else { continue };
            groups.values_mut().for_each(Tally::settle);
            self.ended.extend(
                groups
                    .extract_if(.., |_, tally| tally.members.is_empty())
                    .map(|(_, tally)| SkewGroup { history: Some(tally.history), ..tally.last }),
            );
        }
    }

    /// Every group that there has been, as of its last moment. Call `settle` first.
    pub fn groups(&self, is_wanted: impl Fn(&SkewHistory) -> bool) -> Vec<SkewGroup> {
        let mut all: Vec<_> =
            self.ended.iter().filter(|group| group.history.as_ref().is_some_and(&is_wanted)).cloned().collect();
        for Namespace { pods, groups } in self.namespaces.values() {
            for (id, tally) in groups.iter().filter(|(_, tally)| is_wanted(&tally.history)) {
                let members = pods.values().filter(|member| member.groups.contains(id));
                let (count, pending) =
                    (members.clone().count() as u32, members.filter(|it| it.pod.node.is_empty()).count() as u32);
                all.push(SkewGroup { pods: count, pending, history: Some(tally.history.clone()), ..tally.detail() });
            }
        }
        all.sort_by(|a, b| {
            (&a.namespace, &a.workload, &a.topology_key).cmp(&(&b.namespace, &b.workload, &b.topology_key))
        });
        all
    }

    /// For a tracker that runs without end: drops what is over.
    pub fn forget_history(&mut self) {
        self.ended.clear();
        for history in
            self.namespaces.values_mut().flat_map(|it| it.groups.values_mut()).map(|tally| &mut tally.history)
        {
            history.series.drain(..history.series.len().saturating_sub(1));
            history.stretches.retain(|stretch| stretch.end.is_none());
            history.illegal_placements.clear();
        }
    }
}

impl Tally {
    /// `leaving` is counted too, because it is about to be taken out.
    fn new(group: Group, nodes: &Nodes, pods: &HashMap<String, Member>, leaving: Option<&Member>) -> Self {
        let (counts, members, history, trigger) = Default::default();
        let counted = pods.values().filter(|it| group.counts(it.pod.labels(), &it.workload));
        let mut tally = Self {
            counted: counted.map(|it| (it.pod.name.clone(), (None, it.pod.is_ready))).collect(),
            topology: nodes.topology(&group.outlook),
            last: group.heading.clone(),
            group,
            counts,
            members,
            history,
            trigger,
        };
        tally.recount(nodes, pods);
        leaving.and_then(|member| tally.domain(member, nodes)).into_iter().for_each(|domain| tally.counts[domain] += 1);
        tally
    }

    fn domain(&self, member: &Member, nodes: &Nodes) -> Option<usize> {
        let node =
            nodes.number(&member.pod.node).filter(|_| self.group.counts(member.pod.labels(), &member.workload))?;
        self.topology.places[node].ok()
    }

    fn recount(&mut self, nodes: &Nodes, pods: &HashMap<String, Member>) {
        self.topology = nodes.topology(&self.group.outlook);
        self.counts = vec![0; self.topology.domains.len()];
        for (name, (node, _)) in &mut self.counted {
            *node = pods.get(name).and_then(|member| nodes.number(&member.pod.node));
            node.and_then(|node| self.topology.places[node].ok())
                .into_iter()
                .for_each(|domain| self.counts[domain] += 1);
        }
    }

    /// Returns whether the pod has anything to do with the group.
    fn add(&mut self, id: &GroupId, member: &Member, nodes: &Nodes, by: i32) -> bool {
        let is_member = member.groups.contains(id);
        let is_counted = self.group.counts(member.pod.labels(), &member.workload);
        let node = is_counted.then(|| nodes.number(&member.pod.node)).flatten();
        if is_counted && by > 0 {
            self.counted.insert(member.pod.name.clone(), (node, member.pod.is_ready));
        } else if is_counted {
            self.counted.remove(&member.pod.name);
        }
        let domain = node.and_then(|node| self.topology.places[node].ok());
        domain.into_iter().for_each(|domain| self.counts[domain] = self.counts[domain].saturating_add_signed(by));
        if is_member {
            let siblings =
                self.members.entry(member.pod.owner().map(|owner| owner.name.clone()).unwrap_or_default()).or_default();
            *siblings = siblings.saturating_add_signed(by);
            self.members.retain(|_, count| *count > 0);
        }
        is_member || domain.is_some()
    }

    fn judge_placement(&mut self, member: &Member, nodes: &Nodes, binding: SkewPoint) {
        self.history.placements += 1;
        let skew = self
            .domain(member, nodes)
            .map_or(0, |domain| self.counts[domain] + 1 - self.group.global_minimum(self.counts.iter().copied()));
        if self.group.heading.when_unsatisfiable == "DoNotSchedule"
            && skew > self.group.heading.max_skew
            && self.history.illegal_placements.len() < POINTS_MAX
        {
            self.history.illegal_placements.push(SkewPoint { skew, ..binding });
        }
    }

    fn detail(&self) -> SkewGroup {
        self.group.tally(&self.topology, self.counted.values().filter_map(|&(node, is_ready)| Some((node?, is_ready))))
    }

    fn settle(&mut self) {
        let Some(trigger) = self.trigger.take() else { return };
        let most = self.counts.iter().copied().max().unwrap_or_default();
        let skew =
            if self.members.is_empty() { 0 } else { most - self.group.global_minimum(self.counts.iter().copied()) };
        if self.history.series.last().is_some_and(|last| last.skew == skew) {
            return;
        }
        let (point, max_skew) = (SkewPoint { skew, ..trigger }, self.group.heading.max_skew);
        let is_above = max_skew > 0 && skew > max_skew;
        if is_above && self.history.stretches.last().is_none_or(|last| last.end.is_some()) {
            self.history.stretches.push(SkewStretch { began: Some(point.clone()), ..SkewStretch::default() });
        }
        let is_peak = is_above && self.history.stretches.last().is_some_and(|last| skew > last.peak);
        if !self.members.is_empty()
            && self.counts.len() <= DOMAINS_SHOWN_MAX
            && (is_peak || self.history.series.is_empty())
        {
            self.last = self.detail();
        }
        if let Some(stretch) = self.history.stretches.last_mut().filter(|last| last.end.is_none()) {
            if is_peak {
                (stretch.peak, stretch.domains) = (skew, self.last.domains.clone());
            } else if !is_above {
                (stretch.end, stretch.abandoned) =
                    (point.time, matches!(&*point.trigger, "deletion" | "completion" | "scale-down"));
            }
        }
        if self.history.series.len() == 2 * POINTS_MAX {
            self.history.series.drain(..POINTS_MAX);
        }
        self.history.series.push(point);
    }
}

//! Plays out changes to a copy of the cluster: pods are displaced, and placed again one by one.

mod nodes;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use self::nodes::{COUNT_MAX, Exodus};
use super::fit::{message, unmerge};
use super::trial::Trial;
use super::{Scheduler, nodes_of, respecified, with_spread_set};
use crate::analysis::skew_history::DOMAINS_SHOWN_MAX;
use crate::api::alteration::Action;
use crate::api::{Alteration, SkewGroup, SkewShift, WorkloadOutcome};
use crate::error::{Error, Result};
use crate::event::key::Key;
use crate::event::{What, kinds};
use crate::view::Cluster;
use crate::view::owner::{Owners, Workload};
use crate::view::selector::Selector;
use crate::view::skew::{Measure, Nodes, Pod, Spread};

pub const ASSUMPTIONS: [&str; 3] = [
    "The real scheduler may choose other nodes among those that fit.",
    "No autoscaler adds nodes, and no pod is preempted.",
    "Terminating pods have gone, and each placed pod becomes ready.",
];
/// Like the scheduler, it stops looking once it has enough nodes to choose from.
const NODES_COMPARED: usize = 50;
const REVISION_LABELS: [&str; 2] = ["pod-template-hash", "controller-revision-hash"];

struct Simulation {
    scheduler: Scheduler,
    exodus: HashMap<String, Exodus>,
    next_node: usize,
}

/// One workload's pods, and what has happened to it.
#[derive(Default)]
struct Fleet {
    pods: Vec<Pod>,
    outcome: WorkloadOutcome,
    is_altered: bool,
}

type Fleets = BTreeMap<(String, Workload), Fleet>;

/// The workloads that would be affected, the worst off first.
pub fn what_if(cluster: &Cluster, namespace: &str, alterations: &[Alteration]) -> Result<Vec<WorkloadOutcome>> {
    if alterations.is_empty() || alterations.iter().any(|it| it.action() == Action::Unspecified || it.count > COUNT_MAX)
    {
        return Err(Error::invalid(format!("give at least one change to try, with a count of at most {COUNT_MAX}")));
    }
    let (owners, mut fleets) = (cluster.owners(""), Fleets::new());
    for (key, pod) in cluster.all(kinds::POD, "").filter_map(|(key, life)| Some((key, Pod::new(key, life)?))) {
        let fleet = fleets
            .entry((key.namespace.into(), Workload { inferred: false, ..pod.workload(key.namespace, &owners) }))
            .or_default();
        fleet.outcome.ready_before += u32::from(pod.is_ready);
        fleet.pods.push(pod);
    }
    let (mut nodes, mut exodus) = (nodes_of(cluster), HashMap::new());
    let before = skew(&fleets, Nodes::new(nodes.clone()).into(), &owners);
    let (of_workloads, of_nodes): (Vec<_>, Vec<_>) =
        alterations.iter().partition(|it| matches!(it.action(), Action::Scale | Action::Roll | Action::Set));
    of_nodes.into_iter().try_for_each(|alteration| nodes::alter(&mut nodes, alteration, &mut exodus))?;

    let mut simulation = Simulation { scheduler: Scheduler::empty(cluster, nodes), exodus, next_node: 0 };
    let mut rolling = Vec::new();
    for alteration in of_workloads {
        let (id, fleet) = find(&mut fleets, namespace, &alteration.target)?;
        fleet.is_altered = true;
        match alteration.action() {
            Action::Set => {
                fleet.pods = fleet
                    .pods
                    .iter()
                    .map(|pod| with_spread_set(pod, std::slice::from_ref(&alteration.value)))
                    .collect::<Result<_>>()?
            }
            Action::Scale => fleet.scale(alteration.count as usize),
            _ => rolling.push(id.clone()),
        }
    }
    fleets.iter_mut().for_each(|((namespace, workload), fleet)| simulation.settle_in(namespace, workload, fleet));
    let mut order: Vec<_> = fleets.iter_mut().collect();
    order.sort_by_key(|(_, fleet)| {
        std::cmp::Reverse(fleet.pods.first().and_then(Pod::placement).map_or(0, |it| it.priority))
    });
    for (id @ (namespace, _), fleet) in order {
        simulation.place_unbound(namespace, fleet);
        simulation.drain_within_budget(namespace, fleet);
        if rolling.contains(id) {
            simulation.roll(namespace, fleet);
        }
    }
    let after = skew(&fleets, simulation.scheduler.nodes.clone(), &owners);
    let mut outcomes: Vec<_> =
        fleets.into_iter().filter_map(|(id, fleet)| fleet.outcome(&id, &before, &after)).collect();
    outcomes.sort_by_key(|it| {
        (
            it.ready_before == 0 || it.running_after > 0,
            it.ready_before == 0 || it.ready_throughout > 0,
            std::cmp::Reverse(it.pending + it.lost + it.blocked),
        )
    });
    Ok(outcomes)
}

fn find<'a>(fleets: &'a mut Fleets, namespace: &str, target: &str) -> Result<(&'a (String, Workload), &'a mut Fleet)> {
    let (kind, name) = target.split_once('/').unwrap_or(("", target));
    let is_named = |(home, it): &(String, Workload)| {
        [home, ""].contains(&namespace) && it.name == name && (kind.is_empty() || kinds::is_named(&it.kind, kind))
    };
    let found = fleets.iter_mut().find(|(id, fleet)| is_named(id) && !fleet.pods.is_empty());
    found.ok_or_else(|| {
        Error::not_found(format!("{target} had no pod to go by at that time"))
            .advise("check its name, and its namespace with -n")
    })
}

/// For each workload, by namespace, kind and name, the worst group of each topology key.
type Skews = HashMap<(String, String, String), BTreeMap<String, SkewGroup>>;

fn skew(fleets: &Fleets, nodes: Arc<Nodes>, owners: &Owners) -> Skews {
    let mut skews = Skews::new();
    for namespace in Vec::from_iter(fleets).chunk_by(|a, b| a.0.0 == b.0.0) {
        let pods = namespace.iter().flat_map(|(_, fleet)| fleet.pods.iter().cloned());
        for mut group in Spread::new(&namespace[0].0.0, pods, nodes.clone(), owners, &Measure::default()).into_groups()
        {
            (group.excluded, group.domains) =
                (Vec::new(), Some(group.domains).filter(|it| it.len() <= DOMAINS_SHOWN_MAX).unwrap_or_default());
            let keys = skews
                .entry((group.namespace.clone(), group.workload_kind.clone(), group.workload.clone()))
                .or_default();
            if keys.get(&group.topology_key).is_none_or(|known| known.skew < group.skew) {
                keys.insert(group.topology_key.clone(), group);
            }
        }
    }
    skews
}

fn unbound(pod: &Pod) -> Pod {
    Pod { node: String::new(), is_ready: false, ..pod.clone() }
}

impl Fleet {
    /// A ReplicaSet removes pending pods first, then unready ones, then those that share a node most.
    /// It takes no notice of spread.
    fn scale(&mut self, replicas: usize) {
        let mut crowding = HashMap::<_, usize>::new();
        let rank = |pod: &Pod| {
            (
                pod.node.is_empty(),
                !pod.is_ready,
                *crowding.entry(pod.node.clone()).and_modify(|it| *it += 1).or_default(),
            )
        };
        let mut ranked: Vec<_> = self.pods.iter().map(rank).zip(self.pods.iter().cloned()).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        let model = self.pods.iter().max_by_key(|pod| pod.seq).map(unbound);
        self.pods = ranked.into_iter().map(|(_, pod)| pod).chain(model.into_iter().cycle()).take(replicas).collect();
    }

    fn outcome(
        self,
        (namespace, workload): &(String, Workload),
        before: &Skews,
        after: &Skews,
    ) -> Option<WorkloadOutcome> {
        let id = (namespace.clone(), workload.kind.clone(), workload.name.clone());
        let shift = |(key, it): (&String, &SkewGroup)| SkewShift {
            topology_key: key.clone(),
            max_skew: it.max_skew,
            before: before.get(&id).and_then(|keys| keys.get(key)).map_or(0, |it| it.skew),
            after: it.skew,
            domains: it.domains.clone(),
        };
        let how_many = |test: fn(&Pod) -> bool| self.pods.iter().filter(|pod| test(pod)).count() as u32;
        let outcome = WorkloadOutcome {
            workload: Some(Key::new(&workload.kind, namespace, &workload.name).subject("")),
            pending: how_many(|pod| pod.node.is_empty()),
            ready_throughout: how_many(|pod| pod.is_ready),
            running_after: how_many(|pod| !pod.node.is_empty()),
            skew: after.get(&id).into_iter().flatten().map(shift).collect(),
            ..self.outcome
        };
        let has_moved = outcome.displaced > outcome.pending
            || outcome.blocked > 0
            || outcome.skew.iter().any(|it| it.before != it.after);
        (self.is_altered || has_moved).then_some(outcome)
    }
}

impl Simulation {
    fn budget(&self, namespace: &str, pod: &Pod) -> Option<(String, u32)> {
        self.scheduler.cluster.all(kinds::BUDGET, namespace).find_map(|(key, life)| {
            let What::Budget(budget) = life.declared()? else { return None };
            Selector::new(budget.selector.as_ref()?.requirements())
                .matches(pod.labels())
                .then(|| (key.name.into(), budget.disruptions_allowed))
        })
    }

    /// Puts the pods that stay on their nodes, and unbinds or drops the others.
    fn settle_in(&mut self, namespace: &str, workload: &Workload, fleet: &mut Fleet) {
        let (is_daemon, is_bare) = (workload.kind == "DaemonSet", workload.kind == kinds::POD);
        for pod in std::mem::take(&mut fleet.pods) {
            let tolerates = |taint| {
                pod.placement()
                    .is_some_and(|it| it.tolerations.iter().any(|it| it.tolerates(taint) && it.seconds.is_none()))
            };
            let (leaves, is_replaced) = match self.exodus.get(&pod.node) {
                None => (false, false),
                // A StatefulSet waits for the old pod to be confirmed gone, which a lost node never does.
                Some(Exodus::Lost) => (true, !is_daemon && !is_bare && workload.kind != "StatefulSet"),
                Some(Exodus::Drained) => (
                    !is_daemon && self.budget(namespace, &pod).is_none() && !(is_bare && pod.owner().is_some()),
                    !is_bare,
                ),
                Some(Exodus::Tainted(taint)) => (!tolerates(taint), !is_daemon && !is_bare),
            };
            fleet.is_altered |= leaves;
            if !leaves {
                self.occupy(namespace, &pod, true);
                fleet.pods.push(pod);
            } else if is_replaced {
                fleet.pods.push(unbound(&pod));
            } else {
                fleet.outcome.lost += 1;
            }
        }
    }

    fn occupy(&mut self, namespace: &str, pod: &Pod, comes: bool) {
        let class = self.scheduler.class_of(namespace, pod);
        match self.scheduler.nodes.number(&pod.node) {
            Some(node) if comes => self.scheduler.admit(class, node, false),
            Some(node) => self.scheduler.release(class, node),
            None => {}
        }
    }

    fn place_unbound(&mut self, namespace: &str, fleet: &mut Fleet) {
        let (mut waiting, placed): (Vec<_>, Vec<_>) =
            std::mem::take(&mut fleet.pods).into_iter().partition(|pod| pod.node.is_empty());
        fleet.outcome.displaced += waiting.len() as u32;
        for alike in waiting.chunk_by_mut(|a, b| (&a.metadata, &a.declared) == (&b.metadata, &b.declared)) {
            self.place(namespace, alike, &mut fleet.outcome);
        }
        fleet.pods = [placed, waiting].concat();
    }

    /// Binds as many of some alike pods as fit. Returns whether all did.
    fn place(&mut self, namespace: &str, pods: &mut [Pod], outcome: &mut WorkloadOutcome) -> bool {
        let (model, class) = (pods[0].clone(), self.scheduler.class_of(namespace, &pods[0]));
        // The trial reads the rest of the scheduler while the hosts change.
        let mut hosts = std::mem::take(&mut self.scheduler.hosts);
        let (scheduler, mut chosen) = (&self.scheduler, Vec::new());
        let mut trial = Trial::new(scheduler, namespace, &model);
        for pod in pods.iter_mut() {
            let around = (self.next_node..hosts.len()).chain(0..self.next_node);
            let feasible: Vec<_> =
                around.filter(|node| trial.refusal(*node, &hosts[*node]).is_none()).take(NODES_COMPARED).collect();
            let scores = trial.scores(&feasible).unwrap_or_default();
            let merit = |(at, node): &(usize, &usize)| {
                (scores.get(*at), hosts[**node].free(1), hosts[**node].free(0), std::cmp::Reverse(**node))
            };
            let Some((_, &node)) = feasible.iter().enumerate().max_by_key(merit) else { break };
            self.next_node = (feasible[feasible.len() - 1] + 1) % hosts.len();
            hosts[node].add(&trial.demand, 1);
            trial.add(&scheduler.classes[class], (node, false), 1);
            pod.node.clone_from(&scheduler.nodes.list[node].name);
            chosen.push((node, false));
        }
        if chosen.len() < pods.len() {
            let (mut tallied, mut reasons) = (Vec::<(_, usize)>::new(), BTreeMap::new());
            for (host, refusal) in
                hosts.iter().enumerate().filter_map(|(node, host)| Some((host, trial.refusal(node, host)?)))
            {
                let kind =
                    (refusal, host.shortfalls(&trial.demand).map(|(resource, _)| 1u64 << (resource % 64)).sum::<u64>());
                match tallied.iter_mut().find(|((known, _), _)| *known == kind) {
                    Some((_, count)) => *count += 1,
                    None => tallied.push(((kind, host), 1)),
                }
            }
            for (((refusal, _), host), count) in tallied {
                scheduler
                    .reasons(refusal, &trial, host)
                    .into_iter()
                    .for_each(|reason| *reasons.entry(reason).or_default() += count);
            }
            outcome.pending_message = message(hosts.len(), reasons);
        }
        let are_all_placed = chosen.len() == pods.len();
        self.scheduler.hosts = hosts;
        self.scheduler.classes[class].residents.extend(chosen);
        are_all_placed
    }

    /// A drain evicts as the budget allows, and each replacement that finds a node gives one back.
    fn drain_within_budget(&mut self, namespace: &str, fleet: &mut Fleet) {
        let mut unreplaced = fleet.pods.iter().filter(|pod| pod.node.is_empty()).count() as u32;
        for pod in fleet.pods.iter_mut().filter(|pod| pod.owner().is_none_or(|owner| owner.kind != "DaemonSet")) {
            let is_drained = matches!(self.exodus.get(&pod.node), Some(Exodus::Drained));
            let Some((name, allowed)) = is_drained.then(|| self.budget(namespace, pod)).flatten() else { continue };
            fleet.is_altered = true;
            if allowed <= unreplaced {
                (fleet.outcome.blocked, fleet.outcome.blocked_by) = (fleet.outcome.blocked + 1, name);
                continue;
            }
            self.occupy(namespace, pod, false);
            (*pod, fleet.outcome.displaced) = (unbound(pod), fleet.outcome.displaced + 1);
            unreplaced += u32::from(!self.place(namespace, std::slice::from_mut(pod), &mut fleet.outcome));
        }
    }

    /// One new pod at a time, beside the old ones if it fits and else in place of one. It stalls once
    /// a quarter are unavailable.
    fn roll(&mut self, namespace: &str, fleet: &mut Fleet) {
        let (mut unavailable, most) = (0, fleet.pods.len().div_ceil(4));
        for pod in &mut fleet.pods {
            let mut next = respecified(&unbound(pod), |_, placement| placement.spread.iter_mut().for_each(unmerge));
            let mut metadata = pod.metadata.as_ref().and_then(|it| it.metadata()).cloned().unwrap_or_default();
            metadata
                .labels
                .iter_mut()
                .filter(|(key, _)| REVISION_LABELS.contains(&key.as_str()))
                .for_each(|(_, value)| *value = "next".into());
            // The owner keeps its name, and its name must keep leading to the workload.
            if let Some((owner, hash)) =
                metadata.owner.as_mut().zip(pod.labels().get(REVISION_LABELS[0])).filter(|(owner, _)| {
                    self.scheduler.cluster.get(Key::new(&owner.kind, namespace, &owner.name)).is_none()
                })
            {
                owner.name = owner.name.replace(hash, "next");
            }
            next.metadata = Some(What::Metadata(metadata.into()).at(None).into());
            let has_surged = self.place(namespace, std::slice::from_mut(&mut next), &mut fleet.outcome);
            self.occupy(namespace, pod, false);
            unavailable +=
                usize::from(!has_surged && !self.place(namespace, std::slice::from_mut(&mut next), &mut fleet.outcome));
            (*pod, fleet.outcome.displaced) =
                (Pod { is_ready: has_surged && pod.is_ready, ..next }, fleet.outcome.displaced + 1);
            if unavailable >= most {
                break;
            }
        }
    }
}

//! Why a node is not ready, is not draining, or went away.

use super::answer;
use crate::analysis::cause::{Cause, Trouble, departure, diagnose_node};
use crate::analysis::words::{count, listed};
use crate::api::{Company, WhyResponse};
use crate::event::key::Key;
use crate::event::{What, kinds};
use crate::time::Time;
use crate::view::conditions::is_terminal;
use crate::view::selector::Selector;
use crate::view::{Cluster, Life, Slot};

/// `life` is its last state, and `removed` when that ended, if it has.
pub fn node(key: Key, life: &Life, removed: Option<Time>, cluster: &Cluster) -> WhyResponse {
    let pods: Vec<_> =
        cluster.all(kinds::POD, "").filter(|(_, pod)| pod.node_name() == key.name && !is_terminal(pod)).collect();
    let is_cordoned = life.node().is_some_and(|it| {
        it.unschedulable || it.taints.iter().any(|taint| taint.key.starts_with("karpenter.sh/disrupt"))
    });
    let trouble = match removed {
        Some(removed) => Some(departure(life, removed)),
        None => diagnose_node(life).or_else(|| blocked_drain(life, &pods, cluster).filter(|_| is_cordoned)),
    };
    let state = if is_cordoned { "is ready and cordoned" } else { "is ready" };
    let mut reply = answer(key, &life.uid, trouble.as_ref(), || format!("{state}, with {}", count(pods.len(), "pod")));
    if trouble.is_some() && !pods.is_empty() {
        let names = pods.iter().take(5).map(|(pod, _)| format!("{}/{}", pod.namespace, pod.name)).collect();
        reply.others =
            vec![Company { relation: format!("on node {}", key.name), count: pods.len() as u32, pods: names }];
    }
    reply
}

fn blocked_drain(node: &Life, pods: &[(Key, &Life)], cluster: &Cluster) -> Option<Trouble> {
    cluster.all(kinds::BUDGET, "").find_map(|(key, life)| {
        let What::Budget(budget) = life.declared()? else { return None };
        let selector =
            Selector::new(budget.selector.as_ref().filter(|_| budget.disruptions_allowed == 0)?.requirements());
        let is_covered = |(pod, life): &&(Key, &Life)| {
            pod.namespace == key.namespace && !life.is_terminating() && selector.matches(life.labels())
        };
        let covered: Vec<_> = pods.iter().filter(is_covered).map(|(pod, _)| pod.name).collect();
        let says = format!(
            "is cordoned, and a drain cannot evict {}: {key} allows no disruption, with {} healthy and {} required",
            listed(&covered, 3),
            budget.healthy,
            budget.healthy_required
        );
        let trouble =
            Trouble::new(Cause::DisruptionBudget, 0, says, "Make more of its pods ready, or loosen the budget.");
        (!covered.is_empty()).then(|| trouble.citing(life.get(Slot::Declared)).citing(node.get(Slot::Declared)))
    })
}

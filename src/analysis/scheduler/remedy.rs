//! The smallest change that would have let a pod in, found by trying changes from small to large.

use std::collections::BTreeSet;

use super::trial::{Refusal, Spreading};
use super::{Scheduler, quantity, respecified, with_spread_set};
use crate::analysis::words::{count, listed};
use crate::api::{Placement, PodDeclared, Toleration};
use crate::view::skew::Pod;

/// A sentence or two, without the last full stop. `None` if the pod fits, or no single change helps.
pub fn remedy(scheduler: &Scheduler, namespace: &str, pod: &Pod) -> Option<String> {
    let verdicts = scheduler.verdicts(namespace, pod);
    let refusals: Vec<_> = verdicts.refusals.iter().map(|it| Some(it.as_ref()?.0)).collect::<Option<_>>()?;
    let (placement, nodes) = (pod.placement()?, &scheduler.nodes.list);
    let refused =
        |wanted: fn(Refusal) -> bool| (0..nodes.len()).filter(|node| wanted(refusals[*node])).collect::<Vec<_>>();
    let mut candidates: Vec<(String, Pod)> = Vec::new();
    let mut propose = |words: String, change: &dyn Fn(&mut PodDeclared, &mut Placement)| {
        candidates.push((words, respecified(pod, change)))
    };

    let blocking = refusals
        .iter()
        .find_map(|it| if let Refusal::Spread(place) = it { Some(&verdicts.trial.spread[*place]) } else { None });
    let mut settings = Vec::new();
    if let Some(it) = blocking {
        let least = refused(|it| matches!(it, Refusal::Spread(_)))
            .into_iter()
            .filter_map(|node| it.count(node))
            .min()
            .unwrap_or_default();
        let (domains, skew) = (it.census.counts.len().max(1), (least + 1).saturating_sub(it.minimum).max(1));
        settings.extend(["nodeTaintsPolicy=Honor", "nodeAffinityPolicy=Honor"].map(String::from));
        settings.extend([
            format!("minDomains={domains}"),
            "matchLabelKeys=pod-template-hash".into(),
            format!("maxSkew={skew}"),
        ]);
    }
    settings.extend(
        refusals
            .iter()
            .any(|it| matches!(it, Refusal::Spread(_) | Refusal::SpreadLabel(_)))
            .then(|| "whenUnsatisfiable=ScheduleAnyway".into()),
    );

    for &(resource, wanted) in verdicts.trial.demand.resources.iter().filter(|(resource, _)| *resource > 0) {
        let name = scheduler.resources.lock().0[resource].clone();
        let most = refused(|it| it == Refusal::Resources)
            .into_iter()
            .map(|node| scheduler.hosts[node].free(resource))
            .max()
            .unwrap_or_default();
        if (1..wanted).contains(&most) {
            let (amount, was) = (quantity::show(&name, most), quantity::show(&name, wanted));
            propose(format!("With a {name} request of {amount} in place of {was}"), &|_, placement| {
                placement.overhead.remove(&name);
                placement.requests.insert(name.clone(), amount.clone());
            });
        }
    }
    let tainted = refused(|it| matches!(it, Refusal::Taint | Refusal::Unschedulable)).into_iter();
    let taints: BTreeSet<_> = tainted
        .filter_map(|node| placement.untolerated(nodes[node].taints()))
        .map(|it| (&it.key, it.to_string()))
        .collect();
    for (key, taint) in taints.into_iter().take(8) {
        let words = match &**key {
            "node.kubernetes.io/unschedulable" => "With the cordon lifted".into(),
            _ if key.starts_with("node.kubernetes.io/") => format!("Once the taint {taint} clears"),
            _ => format!("With a toleration for {taint}"),
        };
        propose(words, &|_, placement| {
            placement.tolerations.push(Toleration {
                key: key.clone(),
                operator: "Exists".into(),
                ..Toleration::default()
            })
        });
    }
    for (key, value) in placement.node_selector.iter().take(8) {
        propose(format!("Without the node selector {key}={value}"), &|_, placement| {
            drop(placement.node_selector.remove(key))
        });
    }
    propose("Without its host ports".into(), &|spec, _| {
        spec.containers.iter_mut().for_each(|container| container.host_ports.clear())
    });
    propose("Without its pod anti-affinity".into(), &|_, placement| placement.pod_anti_affinity.clear());
    propose("Without its pod affinity".into(), &|_, placement| placement.pod_affinity.clear());
    propose("Without its node affinity".into(), &|_, placement| placement.node_affinity = None);

    let set = settings.iter().filter_map(|it| {
        Some((format!("With {}", it.replace('=', ": ")), with_spread_set(pod, std::slice::from_ref(it)).ok()?))
    });
    let cure =
        set.chain(candidates).filter(|(_, changed)| changed.declared != pod.declared).find_map(|(words, changed)| {
            let refusals = scheduler.verdicts(namespace, &changed).refusals;
            let fitting: Vec<_> = nodes
                .iter()
                .zip(refusals)
                .filter(|(_, refusal)| refusal.is_none())
                .map(|(node, _)| &node.name)
                .collect();
            (!fitting.is_empty()).then(|| format!("{words} this pod fits on {}", listed(fitting, 4)))
        });
    blocking.map(|it| pinning(scheduler, it, &refusals)).into_iter().chain(cure).reduce(|a, b| format!("{a}. {b}"))
}

/// What holds the global minimum down.
fn pinning(scheduler: &Scheduler, it: &Spreading, refusals: &[Refusal]) -> String {
    let (heading, census) = (&it.group.heading, &it.census);
    let Some(domain) = census
        .counts
        .iter()
        .position(|count| *count == it.minimum)
        .filter(|_| census.counts.len() >= heading.min_domains as usize)
    else {
        let (domains, most) = (count(census.counts.len(), "eligible domain"), count(heading.max_skew, "pod"));
        return format!(
            "It has {domains} and minDomains is {}, so each is capped at {most}; a node in a new domain would lift that",
            heading.min_domains
        );
    };
    let nodes: Vec<_> = (0..refusals.len()).filter(|node| census.topology.places[*node] == Ok(domain)).collect();
    let state = match nodes
        .first()
        .map(|node| refusals[*node])
        .filter(|first| nodes.iter().all(|node| refusals[*node] == *first))
    {
        Some(Refusal::Taint) => "tainted",
        Some(Refusal::Unschedulable) => "cordoned",
        Some(Refusal::Resources) => "full",
        Some(Refusal::NodeAffinity) => "outside the pod's affinity",
        _ => "closed to this pod",
    };
    let which = if let [only] = nodes[..] {
        format!("its only node, {}, is", scheduler.nodes.list[only].name)
    } else {
        format!("its {} nodes are", nodes.len())
    };
    let holds = if it.minimum == 0 { "counts as empty".into() } else { format!("holds the minimum at {}", it.minimum) };
    format!("Domain {} {holds} although {which} {state}", census.topology.domains[domain])
}

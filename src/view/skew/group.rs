//! The pods of one workload that share a constraint and see the same nodes.

use prost::Message;

use super::{Outlook, Pod, Topology, is_hard};
use crate::api::{Domain, Placement, Requirement, SkewGroup, SpreadConstraint};
use crate::view::owner::Workload;
use crate::view::selector::{Labels, Selector};

/// In the order in which groups are shown.
pub type GroupId = (String, String, Vec<u8>);

/// Which spread to measure.
#[derive(Clone, Default)]
pub struct Measure {
    /// Empty for any.
    pub kind: String,
    pub name: String,
    pub selector: Selector,
    /// If given, every workload's own pods are measured by it, whatever their constraints.
    pub topology_key: String,
}

#[derive(Clone)]
pub struct Group {
    pub heading: SkewGroup,
    pub outlook: Outlook,
    counted: Counted,
}

#[derive(Clone)]
enum Counted {
    Matching(Selector),
    /// What an absent or empty selector gives.
    Nothing,
    OwnPods,
}

impl Measure {
    /// The groups that a pod belongs to.
    pub fn groups(&self, namespace: &str, pod: &Pod, workload: &Workload) -> Vec<(GroupId, Group)> {
        let is_named = [&workload.name, ""].contains(&&*self.name) && [&workload.kind, ""].contains(&&*self.kind);
        if !is_named || !self.selector.matches(pod.labels()) {
            return Vec::new();
        }
        let unplaced = Placement::default();
        let placement = pod.placement().unwrap_or(&unplaced);
        if self.topology_key.is_empty() {
            return placement
                .spread
                .iter()
                .map(|constraint| Group::new(namespace, pod, workload, placement, constraint))
                .collect();
        }
        // A DaemonSet pins each pod to its node, which says nothing of where the workload could run.
        let node_affinity_policy = if workload.kind == "DaemonSet" { "Ignore" } else { "" }.into();
        let constraint = SpreadConstraint {
            topology_key: self.topology_key.clone(),
            node_affinity_policy,
            ..SpreadConstraint::default()
        };
        let (id, mut group) =
            Group::new(namespace, pod, workload, &Placement { spread: Vec::new(), ..placement.clone() }, &constraint);
        (group.counted, group.heading.selector, group.heading.when_unsatisfiable) =
            (Counted::OwnPods, "its own pods".into(), String::new());
        vec![(id, group)]
    }
}

impl Group {
    pub fn new(
        namespace: &str,
        pod: &Pod,
        workload: &Workload,
        placement: &Placement,
        constraint: &SpreadConstraint,
    ) -> (GroupId, Self) {
        let (outlook, selector) =
            (Outlook::new(placement, constraint), selector(constraint, pod.labels()).filter(|it| !it.is_empty()));
        let heading = SkewGroup {
            namespace: namespace.into(),
            workload: workload.name.clone(),
            workload_kind: workload.kind.clone(),
            topology_key: constraint.topology_key.clone(),
            max_skew: constraint.max_skew,
            when_unsatisfiable: if is_hard(constraint) { "DoNotSchedule" } else { "ScheduleAnyway" }.into(),
            min_domains: if is_hard(constraint) { constraint.min_domains.max(1) } else { 1 },
            node_affinity_policy: if constraint.node_affinity_policy == "Ignore" { "Ignore" } else { "Honor" }.into(),
            node_taints_policy: if outlook.honors_taints { "Honor" } else { "Ignore" }.into(),
            selector: selector.as_ref().map_or("<none>".into(), Selector::to_string),
            ..SkewGroup::default()
        };
        let id = (
            workload.name.clone(),
            constraint.topology_key.clone(),
            [heading.encode_to_vec(), outlook.encode_to_vec()].concat(),
        );
        let heading = SkewGroup { seq: pod.seq, workload_inferred: workload.inferred, ..heading };
        (id, Self { heading, outlook, counted: selector.map_or(Counted::Nothing, Counted::Matching) })
    }

    /// For a pod in its namespace.
    pub fn counts(&self, labels: &Labels, workload: &Workload) -> bool {
        match &self.counted {
            Counted::Matching(selector) => selector.matches(labels),
            Counted::Nothing => false,
            Counted::OwnPods => {
                (&workload.name, &workload.kind) == (&self.heading.workload, &self.heading.workload_kind)
            }
        }
    }

    /// Requirements that every counted pod meets.
    pub(super) fn requirements(&self) -> &[Requirement] {
        if let Counted::Matching(selector) = &self.counted { selector.requirements() } else { &[] }
    }

    pub fn global_minimum(&self, counts: impl ExactSizeIterator<Item = u32>) -> u32 {
        if counts.len() >= self.heading.min_domains as usize { counts.min().unwrap_or_default() } else { 0 }
    }

    /// From the node of each counted pod, and whether it is ready.
    pub fn tally(&self, topology: &Topology, placed: impl IntoIterator<Item = (usize, bool)>) -> SkewGroup {
        let mut domains: Vec<_> =
            topology.domains.iter().map(|name| Domain { name: name.clone(), count: 0, ready: 0 }).collect();
        let mut excluded = topology.exclusions.clone();
        for (node, is_ready) in placed {
            match topology.places[node] {
                Ok(domain) => {
                    domains[domain].count += 1;
                    domains[domain].ready += u32::from(is_ready);
                }
                Err(exclusion) => excluded[exclusion].pods += 1,
            }
        }
        let counts = domains.iter().map(|domain| domain.count);
        let global_minimum = self.global_minimum(counts.clone());
        SkewGroup {
            skew: counts.max().unwrap_or_default() - global_minimum,
            global_minimum,
            domains,
            excluded,
            ..self.heading.clone()
        }
    }
}

/// From 1.34 the API server has already merged `matchLabelKeys`. Merging again adds only repeats.
pub fn selector(constraint: &SpreadConstraint, own_labels: &Labels) -> Option<Selector> {
    let keyed =
        constraint.match_label_keys.iter().filter_map(|key| Some(Requirement::new(key, "In", &[own_labels.get(key)?])));
    Some(Selector::new(constraint.label_selector.as_ref()?.requirements().chain(keyed)))
}

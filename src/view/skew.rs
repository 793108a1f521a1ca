//! Topology spread, counted as the scheduler's PodTopologySpread plugin counts it.
//!
//! Kubernetes defines skew only for one placement. The standing skew here is the largest domain
//! count less the global minimum, as a pod of the group would see them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use prost::Message;

use super::Life;
use super::conditions::{is_ready, is_terminal};
use super::owner::{Owners, Workload};
use super::selector::{Labels, NO_LABELS, Selector};
use super::slot::Slot;
use crate::api::{Domain, Exclusion, Placement, Requirement, SkewGroup, SpreadConstraint, Taint};
use crate::event::key::Key;
use crate::event::{Fact, kinds};

const HARD: &str = "DoNotSchedule";

/// All that spread reads of a node.
#[derive(Clone, PartialEq)]
pub struct Node {
    name: String,
    metadata: Option<Fact>,
    declared: Option<Fact>,
}

impl Node {
    pub fn new(key: Key, life: &Life) -> Self {
        let fact = |slot| life.get(slot).map(|cited| cited.fact.clone());
        Self { name: key.name.into(), metadata: fact(Slot::Metadata), declared: fact(Slot::Declared) }
    }

    fn labels(&self) -> &Labels {
        labels(&self.metadata)
    }

    fn taints(&self) -> &[Taint] {
        self.declared.as_ref().and_then(Fact::node).map_or(&[], |node| &node.taints)
    }
}

/// All that spread reads of a pod.
#[derive(Clone, PartialEq)]
pub struct Pod {
    name: String,
    node: String,
    metadata: Option<Fact>,
    declared: Option<Fact>,
    seq: u64,
    is_ready: bool,
}

impl Pod {
    /// `None` for a terminating or finished pod, which the scheduler does not count.
    pub fn new(key: Key, life: &Life) -> Option<Self> {
        let declared = life.get(Slot::Declared);
        (!life.is_terminating() && !is_terminal(life)).then(|| Self {
            name: key.name.into(),
            node: life.node_name().into(),
            metadata: life.get(Slot::Metadata).map(|cited| cited.fact.clone()),
            declared: declared.map(|cited| cited.fact.clone()),
            seq: declared.map_or(0, |cited| cited.seq),
            is_ready: is_ready(life),
        })
    }

    fn placement(&self) -> Option<&Placement> {
        self.declared.as_ref()?.pod()?.placement.as_ref()
    }
}

fn labels(metadata: &Option<Fact>) -> &Labels {
    metadata.as_ref().and_then(Fact::metadata).map_or(&NO_LABELS, |metadata| &metadata.labels)
}

pub struct Nodes {
    /// In order of name.
    list: Vec<Node>,
    numbers: HashMap<String, usize>,
    /// Most workloads see the nodes in one of a few ways.
    topologies: Mutex<HashMap<Vec<u8>, Arc<Topology>>>,
}

/// The part of a pod's spec that decides which nodes count for one constraint.
#[derive(Clone, PartialEq, Message)]
struct Outlook {
    #[prost(string, tag = "1")]
    topology_key: String,
    /// A node must have the keys of all the constraints that are as strict as this one.
    #[prost(string, repeated, tag = "2")]
    required_keys: Vec<String>,
    /// Only what the constraint's policies honour.
    #[prost(message, required, tag = "3")]
    placement: Placement,
    #[prost(bool, tag = "4")]
    honors_taints: bool,
}

struct Topology {
    domains: Vec<String>,
    exclusions: Vec<Exclusion>,
    /// For each node, its domain or else its exclusion.
    places: Vec<Result<usize, usize>>,
}

impl Nodes {
    pub fn new(list: Vec<Node>) -> Self {
        let numbers = list.iter().enumerate().map(|(number, node)| (node.name.clone(), number)).collect();
        Self { list, numbers, topologies: Mutex::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    fn topology(&self, outlook: &Outlook) -> Arc<Topology> {
        self.topologies.lock().entry(outlook.encode_to_vec()).or_insert_with(|| self.survey(outlook).into()).clone()
    }

    fn survey(&self, outlook: &Outlook) -> Topology {
        let (mut domains, mut exclusions) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (number, node) in self.list.iter().enumerate() {
            match outlook.objection(node) {
                Some(reason) => exclusions.entry(reason).or_default().push(number),
                None => domains.entry(&node.labels()[&outlook.topology_key]).or_default().push(number),
            }
        }
        let mut places = vec![Ok(0); self.list.len()];
        for (place, nodes) in (0..).map(Ok).zip(domains.values()).chain((0..).map(Err).zip(exclusions.values())) {
            nodes.iter().for_each(|&node| places[node] = place);
        }
        let names = |nodes: Vec<usize>| nodes.into_iter().map(|node| self.list[node].name.clone()).collect();
        let exclusions =
            exclusions.into_iter().map(|(reason, nodes)| Exclusion { reason, nodes: names(nodes), pods: 0 });
        Topology { domains: domains.into_keys().cloned().collect(), exclusions: exclusions.collect(), places }
    }
}

impl Outlook {
    fn new(placement: &Placement, constraint: &SpreadConstraint) -> Self {
        let peers = placement.spread.iter().filter(|other| is_hard(other) == is_hard(constraint));
        let mut required_keys: Vec<_> = peers.map(|other| other.topology_key.clone()).collect();
        required_keys.sort();
        let mut honored = Placement::default();
        if constraint.node_affinity_policy != "Ignore" {
            (honored.node_selector, honored.node_affinity) =
                (placement.node_selector.clone(), placement.node_affinity.clone());
        }
        let honors_taints = constraint.node_taints_policy == "Honor";
        if honors_taints {
            honored.tolerations = placement.tolerations.clone();
            honored.tolerations.iter_mut().for_each(|toleration| toleration.seconds = None);
        }
        Self { topology_key: constraint.topology_key.clone(), required_keys, placement: honored, honors_taints }
    }

    fn objection(&self, node: &Node) -> Option<String> {
        if let Some(key) = self.required_keys.iter().find(|key| !node.labels().contains_key(*key)) {
            Some(format!("no label {key}"))
        } else if !self.placement.selects_node(&node.name, node.labels()) {
            Some("outside the pod's node selector or affinity".into())
        } else {
            let taint = self.placement.untolerated(node.taints()).filter(|_| self.honors_taints)?;
            Some(format!("untolerated taint {taint}"))
        }
    }
}

fn is_hard(constraint: &SpreadConstraint) -> bool {
    constraint.when_unsatisfiable != "ScheduleAnyway"
}

/// Pods that differ only in where they run, as replicas do.
struct Class {
    first: Pod,
    /// The node of each bound pod that is on a known one, and whether the pod is ready.
    placed: Vec<(usize, bool)>,
    pods: u32,
    pending: u32,
}

struct Group {
    heading: SkewGroup,
    outlook: Outlook,
    /// `None` counts no pod, which is what an absent or empty selector does.
    selector: Option<Selector>,
}

/// The pods of one namespace, ready to be counted group by group.
pub struct Spread {
    nodes: Arc<Nodes>,
    classes: Vec<Class>,
    classes_by_label: HashMap<String, HashMap<String, Vec<usize>>>,
    groups: Vec<Group>,
}

impl Spread {
    /// `wanted` picks the pods whose constraints are shown. All pods are counted.
    pub fn new(
        namespace: &str,
        pods: impl IntoIterator<Item = Pod>,
        nodes: Arc<Nodes>,
        owners: &Owners,
        wanted: impl Fn(&Workload, &Labels) -> bool,
    ) -> Self {
        let (mut classes, mut numbers) = (Vec::new(), HashMap::default());
        for pod in pods {
            let is_owned = pod.metadata.as_ref().and_then(Fact::metadata).is_some_and(|it| it.owner.is_some());
            let identity = (pod.metadata.clone(), pod.declared.clone(), (!is_owned).then(|| pod.name.clone()));
            let (node, is_pending, is_ready) =
                (nodes.numbers.get(&pod.node).copied(), pod.node.is_empty(), pod.is_ready);
            let number = *numbers.entry(identity).or_insert_with(|| {
                classes.push(Class { first: pod, placed: Vec::new(), pods: 0, pending: 0 });
                classes.len() - 1
            });
            let class = &mut classes[number];
            class.placed.extend(node.map(|node| (node, is_ready)));
            (class.pods, class.pending) = (class.pods + 1, class.pending + u32::from(is_pending));
        }
        let groups = groups(namespace, &classes, owners, wanted);
        let mut classes_by_label = HashMap::<_, HashMap<_, Vec<_>>>::default();
        for (number, class) in classes.iter().enumerate().filter(|_| !groups.is_empty()) {
            for (key, value) in labels(&class.first.metadata) {
                classes_by_label.entry(key.clone()).or_default().entry(value.clone()).or_default().push(number);
            }
        }
        Self { nodes, classes, classes_by_label, groups }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn workloads(&self) -> impl Iterator<Item = Key<'_>> {
        self.groups
            .iter()
            .map(|Group { heading, .. }| Key::new(&heading.workload_kind, &heading.namespace, &heading.workload))
    }

    /// Lazy, because a constraint by hostname lists every node.
    pub fn into_groups(mut self) -> impl Iterator<Item = SkewGroup> {
        std::mem::take(&mut self.groups).into_iter().map(move |group| self.count(group))
    }

    fn count(&self, group: Group) -> SkewGroup {
        let topology = self.nodes.topology(&group.outlook);
        let mut domains: Vec<_> =
            topology.domains.iter().map(|name| Domain { name: name.clone(), count: 0, ready: 0 }).collect();
        let mut excluded = topology.exclusions.clone();
        for &(node, is_ready) in group.selector.iter().flat_map(|it| self.matching(it)).flat_map(|class| &class.placed)
        {
            match topology.places[node] {
                Ok(domain) => {
                    domains[domain].count += 1;
                    domains[domain].ready += u32::from(is_ready);
                }
                Err(exclusion) => excluded[exclusion].pods += 1,
            }
        }
        let counts = domains.iter().map(|domain| domain.count);
        let has_enough_domains = domains.len() >= group.heading.min_domains as usize;
        let global_minimum = counts.clone().min().filter(|_| has_enough_domains).unwrap_or_default();
        SkewGroup {
            skew: counts.max().unwrap_or_default() - global_minimum,
            global_minimum,
            domains,
            excluded,
            ..group.heading
        }
    }

    fn matching<'a>(&'a self, selector: &'a Selector) -> impl Iterator<Item = &'a Class> {
        let having = |requirement: &'a Requirement| {
            let by_value = self.classes_by_label.get(&requirement.key);
            requirement.values.iter().filter_map(move |value| by_value?.get(value))
        };
        let positive = selector.requirements().iter().filter(|requirement| requirement.operator == "In");
        let candidates: Vec<usize> = match positive.min_by_key(|it| having(it).map(Vec::len).sum::<usize>()) {
            Some(narrowest) => having(narrowest).flatten().copied().collect(),
            None => (0..self.classes.len()).collect(),
        };
        candidates
            .into_iter()
            .map(|number| &self.classes[number])
            .filter(|class| selector.matches(labels(&class.first.metadata)))
    }
}

fn groups(
    namespace: &str,
    classes: &[Class],
    owners: &Owners,
    wanted: impl Fn(&Workload, &Labels) -> bool,
) -> Vec<Group> {
    let mut groups = BTreeMap::new();
    for Class { first: pod, pods, pending, .. } in classes {
        let Some(placement) = pod.placement().filter(|placement| !placement.spread.is_empty()) else { continue };
        let owner = pod.metadata.as_ref().and_then(Fact::metadata).and_then(|metadata| owners.top(namespace, metadata));
        let workload =
            owner.unwrap_or_else(|| Workload { name: pod.name.clone(), kind: kinds::POD.into(), inferred: false });
        for constraint in placement.spread.iter().filter(|_| wanted(&workload, labels(&pod.metadata))) {
            let (outlook, selector) =
                (Outlook::new(placement, constraint), selector(constraint, labels(&pod.metadata)));
            let heading = SkewGroup {
                namespace: namespace.into(),
                workload: workload.name.clone(),
                workload_kind: workload.kind.clone(),
                topology_key: constraint.topology_key.clone(),
                max_skew: constraint.max_skew,
                when_unsatisfiable: if is_hard(constraint) { HARD } else { "ScheduleAnyway" }.into(),
                min_domains: if is_hard(constraint) { constraint.min_domains.max(1) } else { 1 },
                node_affinity_policy: if constraint.node_affinity_policy == "Ignore" { "Ignore" } else { "Honor" }
                    .into(),
                node_taints_policy: if outlook.honors_taints { "Honor" } else { "Ignore" }.into(),
                selector: selector.as_ref().map_or("<none>".into(), Selector::to_string),
                ..SkewGroup::default()
            };
            let identity = (
                workload.name.clone(),
                constraint.topology_key.clone(),
                heading.encode_to_vec(),
                outlook.encode_to_vec(),
            );
            let heading = SkewGroup { seq: pod.seq, ..heading };
            let heading = &mut groups.entry(identity).or_insert(Group { heading, outlook, selector }).heading;
            (heading.pods, heading.pending) = (heading.pods + pods, heading.pending + pending);
            heading.workload_inferred |= workload.inferred;
        }
    }
    groups.into_values().collect()
}

/// From 1.34 the API server has already merged `matchLabelKeys`. Merging again adds only repeats.
fn selector(constraint: &SpreadConstraint, own_labels: &Labels) -> Option<Selector> {
    let keyed =
        constraint.match_label_keys.iter().filter_map(|key| Some(Requirement::new(key, "In", &[own_labels.get(key)?])));
    Some(Selector::new(constraint.label_selector.as_ref()?.requirements().chain(keyed)))
        .filter(|selector| !selector.is_empty())
}

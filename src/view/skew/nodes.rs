//! Which nodes count for a constraint, and in which domain.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use prost::Message;

use super::labels;
use crate::api::{Exclusion, Metadata, NodeDeclared, Placement, SpreadConstraint, Taint};
use crate::event::key::Key;
use crate::event::{Fact, What};
use crate::view::selector::Labels;
use crate::view::{Life, Slot};

/// All that spread reads of a node.
#[derive(Clone, PartialEq)]
pub struct Node {
    pub name: String,
    metadata: Option<Fact>,
    declared: Option<Fact>,
}

impl Node {
    pub fn new(key: Key, life: &Life) -> Self {
        let fact = |slot| life.get(slot).map(|cited| cited.fact.clone());
        Self { name: key.name.into(), metadata: fact(Slot::Metadata), declared: fact(Slot::Declared) }
    }

    pub fn labels(&self) -> &Labels {
        labels(&self.metadata)
    }

    pub fn declared(&self) -> Option<&NodeDeclared> {
        self.declared.as_ref()?.node()
    }

    /// A copy with another name, labels or spec.
    pub fn altered(&self, name: &str, alter: impl FnOnce(&mut Labels, &mut NodeDeclared)) -> Self {
        let (mut metadata, mut declared) = (
            Metadata { labels: self.labels().clone(), ..Metadata::default() },
            self.declared().cloned().unwrap_or_default(),
        );
        alter(&mut metadata.labels, &mut declared);
        let fact = |what: What| Some(what.at(None).into());
        Self {
            name: name.into(),
            metadata: fact(What::Metadata(metadata.into())),
            declared: fact(What::Node(declared.into())),
        }
    }

    pub fn taints(&self) -> &[Taint] {
        self.declared().map_or(&[], |node| &node.taints)
    }
}

pub struct Nodes {
    /// In order of name.
    pub list: Vec<Node>,
    numbers: HashMap<String, usize>,
    /// Most workloads see the nodes in one of a few ways.
    topologies: Mutex<HashMap<Vec<u8>, Arc<Topology>>>,
}

/// The part of a pod's spec that decides which nodes count for one constraint.
#[derive(Clone, PartialEq, Message)]
pub struct Outlook {
    #[prost(string, tag = "1")]
    topology_key: String,
    /// A node must have the keys of all the constraints that are as strict as this one.
    #[prost(string, repeated, tag = "2")]
    required_keys: Vec<String>,
    /// Only what the constraint's policies honour.
    #[prost(message, required, tag = "3")]
    placement: Placement,
    #[prost(bool, tag = "4")]
    pub honors_taints: bool,
}

pub struct Topology {
    pub domains: Vec<String>,
    pub exclusions: Vec<Exclusion>,
    /// For each node, its domain or else its exclusion.
    pub places: Vec<Result<usize, usize>>,
}

impl Nodes {
    pub fn new(list: Vec<Node>) -> Self {
        let numbers = list.iter().enumerate().map(|(number, node)| (node.name.clone(), number)).collect();
        Self { list, numbers, topologies: Mutex::default() }
    }

    pub fn number(&self, name: &str) -> Option<usize> {
        self.numbers.get(name).copied()
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn topology(&self, outlook: &Outlook) -> Arc<Topology> {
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
    pub fn new(placement: &Placement, constraint: &SpreadConstraint) -> Self {
        let peers = placement.spread.iter().filter(|other| is_hard(other) == is_hard(constraint));
        let mut required_keys: Vec<_> = peers.chain([constraint]).map(|other| other.topology_key.clone()).collect();
        required_keys.sort();
        required_keys.dedup();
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

pub fn is_hard(constraint: &SpreadConstraint) -> bool {
    constraint.when_unsatisfiable != "ScheduleAnyway"
}

//! A twin of kube-scheduler's filters, over the cluster at one moment.

mod demand;
mod fit;
pub mod quantity;
mod remedy;
mod trial;
mod what_if;

use std::sync::Arc;

pub use fit::{fit, with_spread_set};
use foldhash::HashMap;
use parking_lot::Mutex;
pub use remedy::remedy;
pub use what_if::{ASSUMPTIONS, what_if};

use self::demand::{Demand, Host, Resources};
use self::trial::Refusal;
use crate::api::{Placement, PodDeclared};
use crate::event::key::Key;
use crate::event::{Fact, SchedulingState, What, kinds};
use crate::view::conditions::is_terminal;
use crate::view::skew::{Node, Nodes, Pod};
use crate::view::{Cluster, Slot};

/// The kinds that it reads.
pub const KINDS: [&str; 10] = [
    kinds::POD,
    kinds::NODE,
    kinds::NAMESPACE,
    kinds::CLAIM,
    kinds::VOLUME,
    kinds::BUDGET,
    kinds::REPLICA_SET,
    "StatefulSet",
    "Job",
    kinds::CLONE_SET,
];

pub struct Scheduler {
    cluster: Cluster,
    nodes: Arc<Nodes>,
    resources: Mutex<Resources>,
    hosts: Vec<Host>,
    classes: Vec<Class>,
    class_numbers: HashMap<(String, Option<Fact>, Option<Fact>), usize>,
    classes_by_namespace: HashMap<String, Vec<usize>>,
    /// The classes whose anti-affinity reaches beyond their own namespace.
    far_guarding: Vec<usize>,
    /// For each node: the unbound pods that are expected on it, by class and name.
    nominated: HashMap<usize, Vec<(usize, String)>>,
    /// What the filters that read only the node say, for each way of selecting and tolerating.
    fixed_refusals: Mutex<HashMap<Vec<u8>, RefusalsByNode>>,
}

type RefusalsByNode = Arc<[Option<Refusal>]>;

/// Pods that differ only in where they run, as replicas do.
struct Class {
    namespace: String,
    pod: Pod,
    demand: Demand,
    /// Each one's node, and whether it is terminating. Only spread passes over those.
    residents: Vec<(usize, bool)>,
}

impl Scheduler {
    pub fn new(cluster: &Cluster) -> Self {
        let mut scheduler = Self::empty(cluster, nodes_of(cluster));
        for (key, life) in cluster.all(kinds::POD, "").filter(|(_, life)| !is_terminal(life)) {
            let class = scheduler.class_of(key.namespace, &Pod::in_any_state(key, life));
            let nominee = life.get(Slot::Nominated).and_then(|cited| match &cited.fact.fact {
                Some(What::Scheduling(it))
                    if it.state() == SchedulingState::Nominated && life.node_name().is_empty() =>
                {
                    scheduler.nodes.number(&it.node)
                }
                _ => None,
            });
            if let Some(node) = scheduler.nodes.number(life.node_name()) {
                scheduler.admit(class, node, life.is_terminating());
            } else if let Some(node) = nominee {
                scheduler.nominated.entry(node).or_default().push((class, key.name.into()));
            }
        }
        scheduler
    }

    fn empty(cluster: &Cluster, nodes: Vec<Node>) -> Self {
        let mut resources = Resources::new();
        let host = |node: &Node| {
            let (mut host, offered) = (Host::default(), node.declared().into_iter().flat_map(|it| &it.allocatable));
            let offered = offered.map(|(name, amount)| (resources.number(name), quantity::amount(name, amount)));
            host.add(&Demand { resources: offered.collect(), ports: Vec::new() }, -1);
            host
        };
        let hosts = nodes.iter().map(host).collect();
        let (classes, class_numbers, classes_by_namespace, far_guarding, nominated, fixed_refusals) =
            Default::default();
        let (cluster, nodes, resources) = (cluster.clone(), Nodes::new(nodes).into(), resources.into());
        Self {
            cluster,
            nodes,
            resources,
            hosts,
            classes,
            class_numbers,
            classes_by_namespace,
            far_guarding,
            nominated,
            fixed_refusals,
        }
    }

    pub fn has_nodes(&self) -> bool {
        !self.nodes.is_empty()
    }

    fn demand(&self, pod: &Pod) -> Demand {
        self.resources.lock().demand(pod.spec().unwrap_or(&PodDeclared::default()))
    }

    fn class_of(&mut self, namespace: &str, pod: &Pod) -> usize {
        let identity = (namespace.to_owned(), pod.metadata.clone(), pod.declared.clone());
        if let Some(&number) = self.class_numbers.get(&identity) {
            return number;
        }
        let (number, terms) = (self.classes.len(), pod.placement().map_or(&[][..], |it| &it.pod_anti_affinity));
        self.far_guarding.extend(
            terms.iter().any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some()).then_some(number),
        );
        self.classes.push(Class {
            namespace: namespace.into(),
            demand: self.demand(pod),
            pod: pod.clone(),
            residents: Vec::new(),
        });
        self.classes_by_namespace.entry(namespace.into()).or_default().push(number);
        *self.class_numbers.entry(identity).or_insert(number)
    }

    fn admit(&mut self, class: usize, node: usize, is_terminating: bool) {
        self.hosts[node].add(&self.classes[class].demand, 1);
        self.classes[class].residents.push((node, is_terminating));
    }

    fn release(&mut self, class: usize, node: usize) {
        let Class { residents, demand, .. } = &mut self.classes[class];
        if let Some(at) = residents.iter().position(|(other, _)| *other == node) {
            residents.swap_remove(at);
            self.hosts[node].add(demand, -1);
        }
    }
}

fn nodes_of(cluster: &Cluster) -> Vec<Node> {
    cluster.all(kinds::NODE, "").map(|(key, life)| Node::new(key, life)).collect()
}

/// A copy of a pod with another spec.
fn respecified(pod: &Pod, change: impl FnOnce(&mut PodDeclared, &mut Placement)) -> Pod {
    let mut spec = pod.spec().cloned().unwrap_or_default();
    let mut placement = spec.placement.take().unwrap_or_default();
    change(&mut spec, &mut placement);
    Pod {
        declared: Some(What::Pod(PodDeclared { placement: Some(placement), ..spec }.into()).at(None).into()),
        ..pod.clone()
    }
}

fn own_key<'a>(namespace: &'a str, pod: &'a Pod) -> Key<'a> {
    Key::new(kinds::POD, namespace, &pod.name)
}

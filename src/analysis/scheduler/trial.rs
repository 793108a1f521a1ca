//! One pod against every node: the scheduler's filters, in their order.

use std::collections::BTreeSet;
use std::sync::Arc;

use prost::Message;

use super::demand::{Demand, Host};
use super::{Class, Scheduler};
use crate::api::{LabelSelector, NodeAffinity, Placement, PodAffinityTerm, SpreadConstraint, Taint};
use crate::event::key::Key;
use crate::event::{What, kinds};
use crate::view::Life;
use crate::view::owner::Workload;
use crate::view::selector::{Labels, NO_LABELS, Selector};
use crate::view::skew::{self, Group, Node, Outlook, Pod, Topology, is_hard};

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
const VOLUME_ZONE_LABELS: [&str; 4] = [
    ZONE,
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    PinnedElsewhere,
    Unschedulable,
    Name,
    Taint,
    NodeAffinity,
    Ports,
    Resources,
    VolumeAffinity,
    VolumeZone,
    /// Each names the constraint by its place.
    SpreadLabel(usize),
    Spread(usize),
    PodAffinity,
    PodAntiAffinity,
    ExistingAntiAffinity,
}

/// Counts of pods by the value of a node label.
#[derive(Clone)]
pub struct Census {
    pub topology: Arc<Topology>,
    pub counts: Vec<u32>,
}

impl Census {
    fn new(topology: Arc<Topology>) -> Self {
        Self { counts: vec![0; topology.domains.len()], topology }
    }

    pub fn at(&self, node: usize) -> Option<u32> {
        Some(self.counts[self.topology.places[node].ok()?])
    }

    fn add(&mut self, node: usize, by: i32) {
        self.topology.places[node]
            .into_iter()
            .for_each(|domain| self.counts[domain] = self.counts[domain].saturating_add_signed(by));
    }
}

#[derive(Clone)]
pub struct Spreading {
    pub group: Group,
    pub census: Census,
    pub is_hard: bool,
    pub minimum: u32,
    /// Whether the pod matches its own selector.
    pub counts_itself: bool,
    /// Every node by the key, including those that the constraint leaves out.
    by_key: Arc<Topology>,
}

impl Spreading {
    /// `None` if the node lacks the key. A node that is left out still lies in a domain.
    pub fn count(&self, node: usize) -> Option<u32> {
        let name = &self.by_key.domains[self.by_key.places[node].ok()?];
        self.census.at(node).or_else(|| {
            Some(self.census.topology.domains.binary_search(name).map_or(0, |domain| self.census.counts[domain]))
        })
    }
}

#[derive(Clone)]
struct Term<'a> {
    term: &'a PodAffinityTerm,
    selector: Option<Selector>,
    census: Census,
}

#[derive(Clone)]
pub struct Trial<'a> {
    scheduler: &'a Scheduler,
    namespace: &'a str,
    pod: &'a Pod,
    pub demand: Demand,
    fixed: Arc<[Option<Refusal>]>,
    /// Of the volumes that its claims are bound to.
    volumes: Vec<&'a Life>,
    pub spread: Vec<Spreading>,
    has_default_spread: bool,
    affinity: Vec<Term<'a>>,
    anti_affinity: Vec<Term<'a>>,
    /// By topology key: the pods whose anti-affinity is against this one.
    repelled: Vec<(&'a str, Census)>,
}

static NO_PLACEMENT: std::sync::LazyLock<Placement> = std::sync::LazyLock::new(Placement::default);

impl<'a> Trial<'a> {
    pub fn new(scheduler: &'a Scheduler, namespace: &'a str, pod: &'a Pod) -> Self {
        let placement = pod.placement().unwrap_or(&NO_PLACEMENT);
        let term = |term: &'a PodAffinityTerm| Term {
            term,
            selector: selector(&term.label_selector),
            census: Census::new(scheduler.by_key(&term.topology_key)),
        };
        let volume = |claim: &String| {
            let What::Storage(claim) = scheduler.cluster.get(Key::new(kinds::CLAIM, namespace, claim))?.declared()?
            else {
                return None;
            };
            scheduler.cluster.get(Key::new(kinds::VOLUME, "", &claim.volume))
        };
        let defaults = scheduler.default_spread(namespace, pod);
        let spreading = |constraint: &SpreadConstraint| {
            let group = Group::new(namespace, pod, &Workload::default(), placement, constraint).1;
            Spreading {
                census: Census::new(scheduler.nodes.topology(&group.outlook)),
                group,
                is_hard: is_hard(constraint),
                minimum: 0,
                counts_itself: skew::selector(constraint, pod.labels()).is_some_and(|it| it.matches(pod.labels())),
                by_key: scheduler.by_key(&constraint.topology_key),
            }
        };
        let mut trial = Self {
            scheduler,
            namespace,
            pod,
            demand: scheduler.demand(pod),
            fixed: scheduler.fixed(placement),
            volumes: placement.claims.iter().filter_map(volume).collect(),
            spread: placement.spread.iter().chain(&defaults).map(spreading).collect(),
            has_default_spread: !defaults.is_empty(),
            affinity: placement.pod_affinity.iter().map(term).collect(),
            anti_affinity: placement.pod_anti_affinity.iter().map(term).collect(),
            repelled: Vec::new(),
        };
        let mut terms = placement.pod_affinity.iter().chain(&placement.pod_anti_affinity);
        let near = scheduler.classes_by_namespace.get(namespace).into_iter().flatten();
        let relevant: BTreeSet<usize> =
            match terms.any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some()) {
                true => (0..scheduler.classes.len()).collect(),
                false => near.chain(&scheduler.far_guarding).copied().collect(),
            };
        relevant
            .into_iter()
            .map(|class| &scheduler.classes[class])
            .for_each(|class| trial.count(class, &class.residents, 1));
        trial.settle();
        trial
    }

    /// As if a pod of the class had come to a node, or had left it.
    pub fn add(&mut self, class: &'a Class, resident: (usize, bool), by: i32) {
        self.count(class, &[resident], by);
        self.settle();
    }

    fn settle(&mut self) {
        self.spread.iter_mut().for_each(|it| it.minimum = it.group.global_minimum(it.census.counts.iter().copied()));
    }

    fn count(&mut self, class: &'a Class, residents: &[(usize, bool)], by: i32) {
        let (scheduler, labels) = (self.scheduler, class.pod.labels());
        let add_all = |census: &mut Census| residents.iter().for_each(|(node, _)| census.add(*node, by));
        for spreading in self
            .spread
            .iter_mut()
            .filter(|it| class.namespace == self.namespace && it.group.counts(labels, &Workload::default()))
        {
            residents
                .iter()
                .filter(|(_, is_terminating)| !is_terminating)
                .for_each(|(node, _)| spreading.census.add(*node, by));
        }
        let matches = |it: &Term| scheduler.matches(it.term, &it.selector, self.namespace, &class.namespace, labels);
        if self.affinity.iter().all(matches) {
            self.affinity.iter_mut().for_each(|term| add_all(&mut term.census));
        }
        self.anti_affinity.iter_mut().filter(|term| matches(term)).for_each(|term| add_all(&mut term.census));
        for term in class.pod.placement().into_iter().flat_map(|it| &it.pod_anti_affinity) {
            if scheduler.matches(
                term,
                &selector(&term.label_selector),
                &class.namespace,
                self.namespace,
                self.pod.labels(),
            ) {
                if !self.repelled.iter().any(|(key, _)| *key == term.topology_key) {
                    self.repelled.push((&term.topology_key, Census::new(scheduler.by_key(&term.topology_key))));
                }
                self.repelled
                    .iter_mut()
                    .filter(|(key, _)| *key == term.topology_key)
                    .for_each(|(_, census)| add_all(census));
            }
        }
    }

    /// The first filter that the node fails.
    pub fn refusal(&self, node: usize, host: &Host) -> Option<Refusal> {
        let is_occupied = |census: &Census| census.at(node) > Some(0);
        (self.fixed[node])
            .or_else(|| host.taken_port(&self.demand).map(|_| Refusal::Ports))
            .or_else(|| host.shortfalls(&self.demand).next().map(|_| Refusal::Resources))
            .or_else(|| self.volume_refusal(&self.scheduler.nodes.list[node]))
            .or_else(|| {
                self.spread.iter().enumerate().filter(|(_, it)| it.is_hard).find_map(|(place, it)| {
                    match it.count(node) {
                        None => Some(Refusal::SpreadLabel(place)),
                        Some(count) => (count + u32::from(it.counts_itself)
                            > it.minimum.saturating_add(it.group.heading.max_skew))
                        .then_some(Refusal::Spread(place)),
                    }
                })
            })
            .or_else(|| (!self.has_company(node)).then_some(Refusal::PodAffinity))
            .or_else(|| {
                self.anti_affinity.iter().any(|term| is_occupied(&term.census)).then_some(Refusal::PodAntiAffinity)
            })
            .or_else(|| {
                self.repelled.iter().any(|(_, census)| is_occupied(census)).then_some(Refusal::ExistingAntiAffinity)
            })
    }

    fn volume_refusal(&self, node: &Node) -> Option<Refusal> {
        let is_reachable = |volume: &&Life| match volume.declared() {
            Some(What::Storage(it)) => it
                .node_affinity
                .as_ref()
                .is_none_or(|it| it.terms.iter().any(|term| term.matches(&node.name, node.labels()))),
            _ => true,
        };
        // An old label on the volume also matches the new one on the node.
        let on_node = |key: &str| {
            node.labels().get(key).or_else(|| node.labels().get(&key.replace("failure-domain.beta", "topology")))
        };
        let is_in_zone = |volume: &&Life| {
            let mut zones =
                VOLUME_ZONE_LABELS.iter().filter_map(|key| Some((on_node(key), volume.labels().get(*key)?)));
            VOLUME_ZONE_LABELS.iter().all(|key| on_node(key).is_none())
                || zones.all(|(own, listed)| listed.split("__").any(|it| own.is_some_and(|own| own == it)))
        };
        match () {
            _ if !self.volumes.iter().all(is_reachable) => Some(Refusal::VolumeAffinity),
            _ => (!self.volumes.iter().all(is_in_zone)).then_some(Refusal::VolumeZone),
        }
    }

    /// The first pod of a set that wants its own company may go anywhere.
    fn has_company(&self, node: usize) -> bool {
        let counts = || self.affinity.iter().map(|term| term.census.at(node));
        let is_first = |it: &Term| {
            self.scheduler.matches(it.term, &it.selector, self.namespace, self.namespace, self.pod.labels())
                && it.census.counts.iter().all(|count| *count == 0)
        };
        counts().all(|count| count > Some(0))
            || counts().all(|count| count.is_some()) && self.affinity.iter().all(is_first)
    }

    /// The PodTopologySpread score of each feasible node, if the pod has soft or default constraints.
    pub fn scores(&self, feasible: &[usize]) -> Option<Vec<u32>> {
        let soft: Vec<_> = self.spread.iter().filter(|it| !it.is_hard).collect();
        let is_scored = |node: usize| self.has_default_spread || soft.iter().all(|it| it.count(node).is_some());
        let scored = || feasible.iter().copied().filter(|node| is_scored(*node));
        let weight = |it: &&Spreading| {
            let is_by_host = it.group.heading.topology_key == HOSTNAME;
            let domains = if is_by_host {
                scored().count()
            } else {
                scored().map(|node| it.by_key.places[node].ok()).collect::<BTreeSet<_>>().len()
            };
            (domains as f64 + 2.0).ln()
        };
        let weights: Vec<_> = soft.first().map(|_| soft.iter().map(weight).collect())?;
        let raw = |node: usize| {
            let terms = soft.iter().zip(&weights).filter_map(|(it, weight)| {
                Some(f64::from(it.count(node)?) * weight + f64::from(it.group.heading.max_skew) - 1.0)
            });
            terms.sum::<f64>().round() as u64
        };
        let (least, most) = scored().map(raw).fold((u64::MAX, 0), |(least, most), raw| (least.min(raw), most.max(raw)));
        let score = |&node: &usize| {
            if is_scored(node) { (100 * (most + least - raw(node))).checked_div(most).unwrap_or(100) as u32 } else { 0 }
        };
        Some(feasible.iter().map(score).collect())
    }
}

fn selector(selector: &Option<LabelSelector>) -> Option<Selector> {
    selector.as_ref().map(|it| Selector::new(it.requirements()))
}

/// If every term names its nodes, the scheduler looks at no other.
fn pinned_nodes(affinity: &NodeAffinity) -> Option<BTreeSet<&String>> {
    let of_term = |term: &'_ crate::api::NodeSelectorTerm| {
        term.match_fields.iter().filter(|it| it.key == "metadata.name" && it.operator == "In").count() > 0
    };
    let names = affinity.terms.iter().flat_map(|term| {
        let lists = term.match_fields.iter().filter(|it| it.key == "metadata.name" && it.operator == "In");
        lists.clone().flat_map(|it| &it.values).filter(move |name| lists.clone().all(|it| it.values.contains(name)))
    });
    (!affinity.terms.is_empty() && affinity.terms.iter().all(of_term)).then(|| names.collect())
}

impl Scheduler {
    fn by_key(&self, key: &str) -> Arc<Topology> {
        self.nodes.topology(&Outlook::new(
            &NO_PLACEMENT,
            &SpreadConstraint { topology_key: key.into(), ..SpreadConstraint::default() },
        ))
    }

    fn fixed(&self, placement: &Placement) -> Arc<[Option<Refusal>]> {
        let Placement { node_selector, node_affinity, tolerations, .. } = placement.clone();
        let placement = Placement { node_selector, node_affinity, tolerations, ..Placement::default() };
        let cordon = [Taint {
            key: "node.kubernetes.io/unschedulable".into(),
            value: String::new(),
            effect: "NoSchedule".into(),
        }];
        let pinned = placement.node_affinity.as_ref().and_then(pinned_nodes);
        let refusal = |node: &Node| match () {
            _ if pinned.as_ref().is_some_and(|names| !names.contains(&node.name)) => Some(Refusal::PinnedElsewhere),
            _ if node.declared().is_some_and(|it| it.unschedulable) && placement.untolerated(&cordon).is_some() => {
                Some(Refusal::Unschedulable)
            }
            _ if placement.untolerated(node.taints()).is_some() => Some(Refusal::Taint),
            _ => (!placement.selects_node(&node.name, node.labels())).then_some(Refusal::NodeAffinity),
        };
        self.fixed_refusals
            .lock()
            .entry(placement.encode_to_vec())
            .or_insert_with(|| self.nodes.list.iter().map(refusal).collect())
            .clone()
    }

    /// Whether a term of a pod in `home` is about a pod with these labels in `namespace`.
    fn matches(
        &self,
        term: &PodAffinityTerm,
        pods: &Option<Selector>,
        home: &str,
        namespace: &str,
        labels: &Labels,
    ) -> bool {
        let is_selected = |it: Selector| {
            it.matches(self.cluster.get(Key::new(kinds::NAMESPACE, "", namespace)).map_or(&NO_LABELS, Life::labels))
        };
        pods.as_ref().is_some_and(|pods| pods.matches(labels))
            && match (&term.namespaces[..], &term.namespace_selector) {
                ([], None) => namespace == home,
                (listed, by_labels) => {
                    listed.iter().any(|it| it == namespace) || selector(by_labels).is_some_and(is_selected)
                }
            }
    }

    /// For a pod with no constraints whose controller is a ReplicaSet or a StatefulSet.
    fn default_spread(&self, namespace: &str, pod: &Pod) -> Vec<SpreadConstraint> {
        let owner = pod.owner().filter(|it| {
            [kinds::REPLICA_SET, "StatefulSet"].contains(&&*it.kind)
                && pod.placement().is_none_or(|it| it.spread.is_empty())
        });
        let selector = owner
            .and_then(|it| self.cluster.get(Key::new(&it.kind, namespace, &it.name))?.workload()?.selector.clone());
        let constraint = |(key, max_skew): (&str, _)| {
            let (topology_key, when_unsatisfiable) = (key.into(), "ScheduleAnyway".into());
            Some(SpreadConstraint {
                max_skew,
                topology_key,
                when_unsatisfiable,
                label_selector: Some(selector.clone()?),
                ..SpreadConstraint::default()
            })
        };
        [(HOSTNAME, 3), (ZONE, 5)].into_iter().filter_map(constraint).collect()
    }
}

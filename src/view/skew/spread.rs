//! The pods of one namespace at one moment, counted group by group.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Group, Measure, Nodes, Pod};
use crate::api::{Requirement, SkewGroup};
use crate::event::Fact;
use crate::event::key::Key;
use crate::view::conditions::is_ready;
use crate::view::owner::{Owners, Workload};
use crate::view::{Life, Slot};

/// Pods that differ only in where they run.
pub struct Replicas {
    first: Pod,
    /// The node of each bound pod that is on a known one, and whether the pod is ready.
    placed: Vec<(usize, bool)>,
    pods: u32,
    pending: u32,
}

impl Replicas {
    pub fn of(pod: Pod, nodes: &Nodes) -> Self {
        let (node, is_ready) = (pod.node.clone(), pod.is_ready);
        let mut replicas = Self { first: pod, placed: Vec::new(), pods: 0, pending: 0 };
        replicas.count(&node, is_ready, nodes);
        replicas
    }

    /// Counts a pod of their namespace if it is one of them, and says whether it is.
    pub fn take_in(&mut self, life: &Life, nodes: &Nodes) -> bool {
        let is_alike = |slot, ours: &Option<Fact>| life.get(slot).map(|cited| &cited.fact) == ours.as_ref();
        let Pod { metadata, declared, .. } = &self.first;
        let belongs =
            self.first.owner().is_some() && is_alike(Slot::Metadata, metadata) && is_alike(Slot::Declared, declared);
        belongs.then(|| self.count(life.node_name(), is_ready(life), nodes)).is_some()
    }

    fn count(&mut self, node: &str, is_ready: bool, nodes: &Nodes) {
        self.placed.extend(nodes.number(node).map(|node| (node, is_ready)));
        (self.pods, self.pending) = (self.pods + 1, self.pending + u32::from(node.is_empty()));
    }
}

struct Class {
    replicas: Replicas,
    workload: Workload,
}

pub struct Spread {
    nodes: Arc<Nodes>,
    classes: Vec<Class>,
    classes_by_label: HashMap<String, HashMap<String, Vec<usize>>>,
    groups: Vec<Group>,
}

impl Spread {
    /// The measure picks the groups that are shown. All pods are counted.
    pub fn new(
        namespace: &str,
        pods: impl IntoIterator<Item = Pod>,
        nodes: Arc<Nodes>,
        owners: &Owners,
        measure: &Measure,
    ) -> Self {
        let replicas = Vec::from_iter(pods.into_iter().map(|pod| Replicas::of(pod, &nodes)));
        Self::of_replicas(namespace, replicas, nodes, owners, measure)
    }

    pub fn of_replicas(
        namespace: &str,
        all: Vec<Replicas>,
        nodes: Arc<Nodes>,
        owners: &Owners,
        measure: &Measure,
    ) -> Self {
        let (mut classes, mut numbers) = (Vec::<Class>::new(), HashMap::default());
        for replicas in all {
            let pod = &replicas.first;
            let identity =
                (pod.metadata.clone(), pod.declared.clone(), pod.owner().is_none().then(|| pod.name.clone()));
            let number = *numbers.entry(identity).or_insert(classes.len());
            match classes.get_mut(number).map(|class| &mut class.replicas) {
                Some(known) => {
                    known.placed.extend(replicas.placed);
                    (known.pods, known.pending) = (known.pods + replicas.pods, known.pending + replicas.pending);
                }
                None => classes.push(Class { workload: pod.workload(namespace, owners), replicas }),
            }
        }
        let mut groups = BTreeMap::new();
        for Class { replicas, workload } in &classes {
            for (id, group) in measure.groups(namespace, &replicas.first, workload) {
                let heading = &mut groups.entry(id).or_insert(group).heading;
                (heading.pods, heading.pending) = (heading.pods + replicas.pods, heading.pending + replicas.pending);
                heading.workload_inferred |= workload.inferred;
            }
        }
        let mut classes_by_label = HashMap::<_, HashMap<_, Vec<_>>>::default();
        for (number, class) in classes.iter().enumerate().filter(|_| !groups.is_empty()) {
            for (key, value) in class.replicas.first.labels() {
                classes_by_label.entry(key.clone()).or_default().entry(value.clone()).or_default().push(number);
            }
        }
        Self { nodes, classes, classes_by_label, groups: groups.into_values().collect() }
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
        let groups = std::mem::take(&mut self.groups).into_iter();
        groups.map(move |group| {
            group.tally(
                &self.nodes.topology(&group.outlook),
                self.counted(&group).flat_map(|it| it.replicas.placed.iter().copied()),
            )
        })
    }

    fn counted<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = &'a Class> {
        let having = |requirement: &'a Requirement| {
            let by_value = self.classes_by_label.get(&requirement.key);
            requirement.values.iter().filter_map(move |value| by_value?.get(value))
        };
        let positive = group.requirements().iter().filter(|requirement| requirement.operator == "In");
        let candidates: Vec<usize> = match positive.min_by_key(|it| having(it).map(Vec::len).sum::<usize>()) {
            Some(narrowest) => having(narrowest).flatten().copied().collect(),
            None => (0..self.classes.len()).collect(),
        };
        candidates
            .into_iter()
            .map(|number| &self.classes[number])
            .filter(|class| group.counts(class.replicas.first.labels(), &class.workload))
    }
}

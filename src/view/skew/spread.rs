//! The pods of one namespace at one moment, counted group by group.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Group, Measure, Nodes, Pod};
use crate::api::{Requirement, SkewGroup};
use crate::event::key::Key;
use crate::view::owner::{Owners, Workload};

/// Pods that differ only in where they run, as replicas do.
struct Class {
    first: Pod,
    workload: Workload,
    /// The node of each bound pod that is on a known one, and whether the pod is ready.
    placed: Vec<(usize, bool)>,
    pods: u32,
    pending: u32,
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
        let (mut classes, mut numbers) = (Vec::new(), HashMap::default());
        for pod in pods {
            let identity =
                (pod.metadata.clone(), pod.declared.clone(), pod.owner().is_none().then(|| pod.name.clone()));
            let (node, is_pending, is_ready) = (nodes.number(&pod.node), pod.node.is_empty(), pod.is_ready);
            let number = *numbers.entry(identity).or_insert_with(|| {
                classes.push(Class {
                    workload: pod.workload(namespace, owners),
                    first: pod,
                    placed: Vec::new(),
                    pods: 0,
                    pending: 0,
                });
                classes.len() - 1
            });
            let class = &mut classes[number];
            class.placed.extend(node.map(|node| (node, is_ready)));
            (class.pods, class.pending) = (class.pods + 1, class.pending + u32::from(is_pending));
        }
        let mut groups = BTreeMap::new();
        for class in &classes {
            for (id, group) in measure.groups(namespace, &class.first, &class.workload) {
                let heading = &mut groups.entry(id).or_insert(group).heading;
                (heading.pods, heading.pending) = (heading.pods + class.pods, heading.pending + class.pending);
                heading.workload_inferred |= class.workload.inferred;
            }
        }
        let mut classes_by_label = HashMap::<_, HashMap<_, Vec<_>>>::default();
        for (number, class) in classes.iter().enumerate().filter(|_| !groups.is_empty()) {
            for (key, value) in class.first.labels() {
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
                self.counted(&group).flat_map(|it| it.placed.iter().copied()),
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
            .filter(|class| group.counts(class.first.labels(), &class.workload))
    }
}

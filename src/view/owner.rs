//! Which workload a pod belongs to.

use foldhash::HashMap;

use super::Life;
use crate::api::Metadata;
use crate::event::key::Key;
use crate::event::kinds;

/// The kinds that stand between a pod and its top owner.
pub const INTERMEDIATE_KINDS: [&str; 2] = [kinds::REPLICA_SET, "Job"];

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Workload {
    pub name: String,
    pub kind: String,
    pub inferred: bool,
}

/// The owner, if any, of each ReplicaSet and Job in the record.
#[derive(Default)]
pub struct Owners(HashMap<Vec<u8>, Option<Workload>>);

impl Owners {
    pub fn entry(key: Key, life: &Life) -> (Vec<u8>, Option<Workload>) {
        (key.encode(), life.metadata().and_then(direct_owner))
    }

    pub fn update(&mut self, key: Key, life: &Life) {
        if INTERMEDIATE_KINDS.contains(&key.kind) {
            self.0.extend([Self::entry(key, life)]);
        }
    }

    /// `None` for a pod that nothing controls.
    pub fn top(&self, namespace: &str, pod: &Metadata) -> Option<Workload> {
        let owner = direct_owner(pod)?;
        let above = match self.0.get(&Key::new(&owner.kind, namespace, &owner.name).encode()) {
            Some(above) => above.clone(),
            None => deployment_of(pod).map(|name| Workload {
                name: name.into(),
                kind: kinds::DEPLOYMENT.into(),
                inferred: true,
            }),
        };
        above.or(Some(owner))
    }
}

impl FromIterator<(Vec<u8>, Option<Workload>)> for Owners {
    fn from_iter<I: IntoIterator<Item = (Vec<u8>, Option<Workload>)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

fn direct_owner(metadata: &Metadata) -> Option<Workload> {
    // A static pod's mirror is owned by its node, which is no workload.
    let owner = metadata.owner.as_ref().filter(|owner| owner.kind != kinds::NODE)?;
    Some(Workload { name: owner.name.clone(), kind: owner.kind.clone(), inferred: false })
}

/// A Deployment names each ReplicaSet after itself and the hash that its pods carry.
fn deployment_of(pod: &Metadata) -> Option<&str> {
    let owner = pod.owner.as_ref().filter(|owner| owner.kind == kinds::REPLICA_SET)?;
    owner.name.strip_suffix(pod.labels.get("pod-template-hash")?)?.strip_suffix('-')
}

/// Whether the workload controls the object, directly or through a ReplicaSet or Job named after it.
pub fn belongs_to(metadata: &Metadata, kind: &str, name: &str) -> bool {
    let Some(owner) = &metadata.owner else { return false };
    let suffix = owner.name.strip_prefix(name).and_then(|rest| rest.strip_prefix('-'));
    (owner.kind == kind && owner.name == name)
        || match kind {
            kinds::DEPLOYMENT => deployment_of(metadata) == Some(name),
            "CronJob" => owner.kind == "Job" && suffix.is_some_and(|minute| minute.parse::<u64>().is_ok()),
            _ => false,
        }
}

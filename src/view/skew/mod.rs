//! Topology spread, counted as the scheduler's PodTopologySpread plugin counts it.
//!
//! Kubernetes defines skew only for one placement. The standing skew here is the largest domain
//! count less the global minimum, as a pod of the group would see them.

mod group;
mod nodes;
mod spread;

pub use group::{Group, GroupId, Measure, selector};
pub use nodes::{Node, Nodes, Outlook, Topology, is_hard};
pub use spread::{Replicas, Spread};

use super::conditions::{is_ready, is_terminal};
use super::owner::{Owners, Workload};
use super::selector::{Labels, NO_LABELS};
use super::{Life, Slot};
use crate::api::{Placement, PodDeclared};
use crate::event::key::Key;
use crate::event::{Fact, kinds};

/// All that spread reads of a pod.
#[derive(Clone, PartialEq)]
pub struct Pod {
    pub name: String,
    /// Empty if it is not bound.
    pub node: String,
    pub metadata: Option<Fact>,
    pub declared: Option<Fact>,
    pub seq: u64,
    pub is_ready: bool,
}

impl Pod {
    pub fn new(key: Key, life: &Life) -> Option<Self> {
        Self::is_counted(life).then(|| Self::in_any_state(key, life))
    }

    /// The scheduler does not count a terminating or finished pod.
    pub fn is_counted(life: &Life) -> bool {
        !life.is_terminating() && !is_terminal(life)
    }

    pub fn in_any_state(key: Key, life: &Life) -> Self {
        let declared = life.get(Slot::Declared);
        Self {
            name: key.name.into(),
            node: life.node_name().into(),
            metadata: life.get(Slot::Metadata).map(|cited| cited.fact.clone()),
            declared: declared.map(|cited| cited.fact.clone()),
            seq: declared.map_or(0, |cited| cited.seq),
            is_ready: is_ready(life),
        }
    }

    pub fn labels(&self) -> &Labels {
        labels(&self.metadata)
    }

    pub fn spec(&self) -> Option<&PodDeclared> {
        self.declared.as_ref()?.pod()
    }

    pub fn placement(&self) -> Option<&Placement> {
        self.spec()?.placement.as_ref()
    }

    pub fn owner(&self) -> Option<&crate::api::Subject> {
        self.metadata.as_ref()?.metadata()?.owner.as_ref()
    }

    /// Its top owner, or else itself.
    pub fn workload(&self, namespace: &str, owners: &Owners) -> Workload {
        let owner =
            self.metadata.as_ref().and_then(Fact::metadata).and_then(|metadata| owners.top(namespace, metadata));
        owner.unwrap_or_else(|| Workload { name: self.name.clone(), kind: kinds::POD.into(), inferred: false })
    }
}

fn labels(metadata: &Option<Fact>) -> &Labels {
    metadata.as_ref().and_then(Fact::metadata).map_or(&NO_LABELS, |metadata| &metadata.labels)
}

//! The typed events, and the record that carries them in the log.

mod fact;
pub mod key;
pub mod kinds;
mod observation;
mod topic;
pub mod wire;

pub use fact::Fact;
pub use observation::{Body, Observation, Request, Role, Source, Stated, WatchType};
pub use topic::Topic;

pub use crate::api::container::State as ContainerState;
pub use crate::api::coverage::State as CoverageState;
pub use crate::api::deletion::State as DeletionState;
pub use crate::api::event::Fact as What;
pub use crate::api::network::State as NetworkState;
pub use crate::api::sandbox::State as SandboxState;
pub use crate::api::scheduling::State as SchedulingState;
use crate::api::{Deletion, Event, Network, Sandbox, Scheduling};
use crate::time::Time;

/// For one record, and for one object. A pod of 100 containers has about 400.
pub const FACTS_MAX: usize = 2000;

pub const SANDBOX_CONDITION: &str = "PodReadyToStartContainers";
/// Its name before Kubernetes 1.28.
pub const OLD_SANDBOX_CONDITION: &str = "PodHasNetwork";

impl What {
    pub fn sandbox(state: SandboxState) -> Self {
        Self::Sandbox(Sandbox { state: state.into(), attempt: None })
    }

    pub fn network(state: NetworkState, addresses: Vec<String>) -> Self {
        Self::Network(Network { state: state.into(), addresses })
    }

    pub fn scheduling(state: SchedulingState, node: &str) -> Self {
        Self::Scheduling(Scheduling { state: state.into(), node: node.to_owned(), gates: Vec::new() })
    }

    pub fn deletion(state: DeletionState, grace_seconds: u32) -> Self {
        Self::Deletion(Deletion { state: state.into(), grace_seconds })
    }

    pub fn at(self, at: Option<Time>) -> Event {
        Event { at, fact: Some(self), ..Event::default() }
    }
}

impl Event {
    pub fn family(&self) -> &'static str {
        match &self.fact {
            Some(What::Metadata(_)) => "metadata",
            Some(What::Pod(_)) => "pod",
            Some(What::Phase(_)) => "phase",
            Some(What::Condition(_)) => "condition",
            Some(What::Sandbox(_)) => "sandbox",
            Some(What::Network(_)) => "network",
            Some(What::Container(_)) => "container",
            Some(What::Scheduling(_)) => "scheduling",
            Some(What::Deletion(_)) => "deletion",
            Some(What::Lifecycle(_)) => "lifecycle",
            Some(What::Node(_) | What::Heartbeat(_)) => "node",
            Some(What::Workload(_) | What::Replicas(_) | What::Budget(_)) => "workload",
            Some(What::Storage(_)) => "storage",
            Some(What::Coverage(_)) => "coverage",
            None => "event",
        }
    }

    pub fn is_removal(&self) -> bool {
        matches!(&self.fact, Some(What::Deletion(deletion)) if deletion.state() == DeletionState::Removed)
    }

    /// Whether it says what its subject is, as opposed to what happened to it.
    pub fn is_declaration(&self) -> bool {
        matches!(self.fact, Some(What::Metadata(_) | What::Pod(_) | What::Node(_) | What::Workload(_)))
    }
}

/// Beside a watch's own types: the line holds a strategic merge patch to the object that it names.
pub const PATCHED: &str = "PATCHED";

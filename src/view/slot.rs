//! Which events speak of the same thing, so that the newer replaces the older.

use crate::event::{ContainerState, Fact, SandboxState, SchedulingState, Topic, What};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Slot<'a> {
    Metadata,
    Declared,
    Replicas,
    Phase,
    Lifecycle,
    Deletion,
    Condition(&'a str),
    Volumes,
    Sandbox,
    Network,
    Placed,
    Nominated,
    Disruption,
    /// A container that waits or runs. Empty once it has exited, until the next attempt.
    Run(&'a str),
    Readiness(&'a str),
    Exit(&'a str),
    /// What happens around a container without changing its state: pulls, probes, signals.
    Aside(&'a str),
    Heartbeat,
    Other,
}

impl<'a> Slot<'a> {
    /// Decodes the fact only if it may be in this slot.
    #[inline(always)]
    pub fn holds(self, fact: &Fact) -> bool {
        let (topic, is_its_only_slot) = match self {
            Self::Metadata => (Topic::Metadata, true),
            Self::Declared => (Topic::Declared, true),
            Self::Replicas => (Topic::Replicas, true),
            Self::Phase => (Topic::Phase, true),
            Self::Lifecycle => (Topic::Lifecycle, true),
            Self::Deletion => (Topic::Deletion, true),
            Self::Network => (Topic::Network, true),
            Self::Heartbeat => (Topic::Heartbeat, true),
            Self::Other => (Topic::Other, true),
            Self::Condition(_) => (Topic::Condition, false),
            Self::Volumes | Self::Sandbox => (Topic::Sandbox, false),
            Self::Placed | Self::Nominated | Self::Disruption => (Topic::Scheduling, false),
            Self::Run(_) | Self::Readiness(_) | Self::Exit(_) | Self::Aside(_) => (Topic::Container, false),
        };
        let holds = fact.topic() == topic && (is_its_only_slot || self == Slot::of(fact));
        debug_assert_eq!(holds, self == Slot::of(fact));
        holds
    }

    #[inline(always)]
    pub fn of(fact: &'a Fact) -> Self {
        match &fact.fact {
            Some(What::Metadata(_)) => Self::Metadata,
            Some(What::Pod(_) | What::Node(_) | What::Workload(_) | What::Budget(_) | What::Storage(_)) => {
                Self::Declared
            }
            Some(What::Replicas(_)) => Self::Replicas,
            Some(What::Phase(_)) => Self::Phase,
            Some(What::Lifecycle(_)) => Self::Lifecycle,
            Some(What::Deletion(_)) => Self::Deletion,
            Some(What::Condition(condition)) => Self::Condition(&condition.r#type),
            Some(What::Network(_)) => Self::Network,
            Some(What::Sandbox(sandbox)) => match sandbox.state() {
                SandboxState::VolumeFailed | SandboxState::VolumesReady => Self::Volumes,
                _ => Self::Sandbox,
            },
            Some(What::Scheduling(scheduling)) => match scheduling.state() {
                SchedulingState::Nominated => Self::Nominated,
                SchedulingState::Preempted | SchedulingState::Evicted => Self::Disruption,
                _ => Self::Placed,
            },
            Some(What::Container(container)) => match container.state() {
                ContainerState::Waiting | ContainerState::Started => Self::Run(&container.name),
                ContainerState::StartingUp | ContainerState::NotReady | ContainerState::Ready => {
                    Self::Readiness(&container.name)
                }
                ContainerState::Exited => Self::Exit(&container.name),
                _ => Self::Aside(&container.name),
            },
            Some(What::Heartbeat(_)) => Self::Heartbeat,
            Some(What::Coverage(_)) | None => Self::Other,
        }
    }
}

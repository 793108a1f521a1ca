//! What is known about one object, from its creation to its removal.

use bincode::{BorrowDecode, Encode};

use super::complaints::Complaints;
use super::sandbox::{SandboxSigns, SandboxVerdict};
use super::selector::{Labels, NO_LABELS, Selector};
use super::slot::Slot;
use crate::api::{Container, Event, Lifecycle, Metadata, NodeDeclared, PodDeclared, Replicas, WorkloadDeclared};
use crate::event::{ContainerState, FACTS_MAX, Fact, SandboxState, SchedulingState, Topic, What};

/// A fact, and the record that first stated it.
#[derive(Clone, Debug, PartialEq, Encode, BorrowDecode)]
pub struct Cited {
    pub fact: Fact,
    pub seq: u64,
}

/// The record that holds the object as it now is, or that removed it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Revision {
    pub seq: u64,
    pub time: i64,
    pub inferred: bool,
    pub is_watched: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Life {
    pub uid: String,
    pub created: Option<i64>,
    pub(super) version: Option<u128>,
    pub revision: Option<Revision>,
    /// The records that hold patches to that revision, in order.
    pub patches: Vec<u64>,
    /// When it was last seen to exist.
    pub seen: i64,
    pub removed: Option<i64>,
    /// What its newest revision states, amended by later statements.
    pub(super) stated: Vec<Cited>,
    pub(super) gathered: Gathered,
}

/// What outlasts a revision. These go by the events' own times, so an old Kubernetes Event that is
/// listed again changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Encode, BorrowDecode)]
pub(super) struct Gathered {
    pub sandbox: SandboxSigns,
    pub disruption: Option<Cited>,
    pub heartbeat: Option<Box<Cited>>,
    pub complaints: Complaints,
    /// The runtime's own word on the newest sandbox, which is exact where Kubernetes' signs are not.
    pub ready_by_runtime: Option<Box<Cited>>,
}

impl Gathered {
    pub fn notice(&mut self, cited: &Cited) {
        self.sandbox.add(cited);
        self.complaints.add(cited);
        let is_newer = self.disruption.as_ref().is_none_or(|known| known.fact.at < cited.fact.at);
        if Slot::Disruption.holds(&cited.fact) && is_newer {
            self.disruption = Some(cited.clone());
        } else if Slot::Heartbeat.holds(&cited.fact) {
            self.heartbeat = Some(cited.clone().into());
        } else if matches!(&cited.fact.fact, Some(What::Sandbox(it)) if it.state() == SandboxState::Ready && it.attempt.is_some())
        {
            self.ready_by_runtime = Some(cited.clone().into());
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Cited> {
        self.sandbox
            .all()
            .iter()
            .chain(&self.disruption)
            .chain(self.heartbeat.as_deref())
            .chain(self.ready_by_runtime.as_deref())
            .chain(self.complaints.all().flat_map(|it| [&it.first, &it.last]))
    }
}

impl Cited {
    pub fn container(&self) -> Option<&Container> {
        if self.fact.topic() == Topic::Container
            && let Some(What::Container(container)) = &self.fact.fact
        {
            Some(container)
        } else {
            None
        }
    }

    /// The status of a reported condition.
    pub fn status(&self) -> &str {
        if let Some(What::Condition(condition)) = &self.fact.fact { &condition.status } else { "" }
    }
}

impl Fact {
    pub fn metadata(&self) -> Option<&Metadata> {
        if let Some(What::Metadata(metadata)) = &self.fact { Some(metadata) } else { None }
    }

    pub fn pod(&self) -> Option<&PodDeclared> {
        if let Some(What::Pod(pod)) = &self.fact { Some(pod) } else { None }
    }

    pub fn node(&self) -> Option<&NodeDeclared> {
        if let Some(What::Node(node)) = &self.fact { Some(node) } else { None }
    }
}

impl Life {
    /// Inlined, so that the search is for one kind of slot.
    #[inline(always)]
    #[expect(clippy::manual_find, reason = "`find` is not inlined")]
    pub fn get(&self, slot: Slot) -> Option<&Cited> {
        for cited in &self.stated {
            if slot.holds(&cited.fact) {
                return Some(cited);
            }
        }
        None
    }

    pub fn stated(&self) -> &[Cited] {
        &self.stated
    }

    pub fn metadata(&self) -> Option<&Metadata> {
        self.get(Slot::Metadata)?.fact.metadata()
    }

    pub fn declared(&self) -> Option<&What> {
        self.get(Slot::Declared)?.fact.fact.as_ref()
    }

    pub fn pod(&self) -> Option<&PodDeclared> {
        self.get(Slot::Declared)?.fact.pod()
    }

    pub fn node(&self) -> Option<&NodeDeclared> {
        self.get(Slot::Declared)?.fact.node()
    }

    pub fn workload(&self) -> Option<&WorkloadDeclared> {
        if let What::Workload(workload) = self.declared()? { Some(workload) } else { None }
    }

    pub fn replicas(&self) -> Option<Replicas> {
        if let Some(What::Replicas(replicas)) = self.get(Slot::Replicas)?.fact.fact { Some(replicas) } else { None }
    }

    pub fn lifecycle(&self) -> Option<&Lifecycle> {
        if let Some(What::Lifecycle(lifecycle)) = &self.get(Slot::Lifecycle)?.fact.fact {
            Some(lifecycle)
        } else {
            None
        }
    }

    pub fn labels(&self) -> &Labels {
        self.metadata().map_or(&NO_LABELS, |metadata| &metadata.labels)
    }

    /// An empty selector leaves the labels undecoded.
    pub fn is_selected_by(&self, selector: &Selector) -> bool {
        selector.is_empty() || selector.matches(self.labels())
    }

    pub fn complaints(&self) -> &Complaints {
        &self.gathered.complaints
    }

    pub fn sandbox(&self) -> Option<SandboxVerdict<'_>> {
        self.gathered.sandbox.verdict()
    }

    pub fn sandbox_by_runtime(&self) -> Option<&Cited> {
        self.gathered.ready_by_runtime.as_deref()
    }

    /// Its preemption or eviction, unless that was called off.
    pub fn disruption(&self) -> Option<&Cited> {
        let withdrawn = self.condition("DisruptionTarget").filter(|reported| reported.status() == "False");
        let noticed =
            self.gathered.disruption.as_ref().filter(|notice| withdrawn.is_none_or(|it| it.fact.at < notice.fact.at));
        self.get(Slot::Disruption).or(noticed)
    }

    /// Whether the cluster reported the condition as true.
    pub fn holds(&self, name: &str) -> bool {
        self.condition(name).is_some_and(|reported| reported.status() == "True")
    }

    pub fn condition(&self, name: &str) -> Option<&Cited> {
        self.get(Slot::Condition(name))
    }

    /// Empty if the pod is not bound.
    pub fn node_name(&self) -> &str {
        match self.get(Slot::Placed).and_then(|cited| cited.fact.fact.as_ref()) {
            Some(What::Scheduling(placed)) if placed.state() == SchedulingState::Bound => &placed.node,
            _ => "",
        }
    }

    /// For a node: since when it has not renewed its Lease.
    pub fn lease_stopped(&self) -> Option<&Cited> {
        self.gathered
            .heartbeat
            .as_deref()
            .filter(|cited| matches!(cited.fact.fact, Some(What::Heartbeat(it)) if it.stopped))
    }

    pub fn version(&self) -> Option<u128> {
        self.version
    }

    pub fn is_terminating(&self) -> bool {
        self.get(Slot::Deletion).is_some()
    }

    /// Takes in one stated fact, and returns whether it was news.
    pub(super) fn amend(&mut self, cited: Cited) -> bool {
        let slot = Slot::of(&cited.fact);
        if self.get(slot).is_some_and(|known| known.fact == cited.fact) || self.is_outdated(&cited.fact, slot) {
            return false;
        }
        self.stated.retain(|known| match (slot, Slot::of(&known.fact)) {
            (Slot::Run(name) | Slot::Exit(name), Slot::Readiness(other)) | (Slot::Exit(name), Slot::Run(other)) => {
                name != other
            }
            (_, known) => known != slot,
        });
        // Only a client that keeps inventing conditions or containers gets here.
        if self.stated.len() >= FACTS_MAX
            && let Some(oldest) =
                self.stated.iter().position(|known| known.container().is_some() || !known.status().is_empty())
        {
            self.stated.remove(oldest);
        }
        self.gathered.sandbox.add(&cited);
        self.gathered.complaints.add(&cited);
        self.stated.push(cited);
        true
    }

    /// Binding is final, and a container's attempts only move on.
    fn is_outdated(&self, event: &Event, slot: Slot) -> bool {
        let (Slot::Run(name) | Slot::Readiness(name) | Slot::Exit(name), Some(What::Container(new))) =
            (slot, &event.fact)
        else {
            return slot == Slot::Placed && !self.node_name().is_empty();
        };
        let Some(attempt) = new.attempt else { return false };
        let known = |slot| self.get(slot).and_then(Cited::container);
        let started =
            known(Slot::Run(name)).filter(|run| run.state() == ContainerState::Started).and_then(|run| run.attempt);
        let exited = known(Slot::Exit(name)).and_then(|exit| exit.attempt);
        match new.state() {
            ContainerState::Waiting => started > Some(attempt),
            ContainerState::Started => started.max(exited) >= Some(attempt),
            _ => started > Some(attempt) || exited >= Some(attempt),
        }
    }
}

//! What is wrong with a pod or a node, from its state alone.

mod containers;
pub mod messages;
mod node;
mod pod;

pub use node::{departure, diagnose_node};
pub use pod::diagnose;

use super::describe::describe;
use super::words::clipped;
use crate::api::Citation;
use crate::time::{MINUTE, SECOND, Time};
use crate::view::{Cited, Complaint};

/// How long a reported failure must last to be an incident.
const FAULT: i64 = 5 * SECOND;
/// How long a stage of a normal start-up may take before it is one.
pub const WAIT: i64 = 5 * MINUTE;
/// For what is never an incident.
const FOREVER: i64 = i64::MAX / 4;

macro_rules! causes {
    ($($cause:ident $code:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Cause { $($cause),* }

        impl Cause {
            pub const ALL: &[Self] = &[$(Self::$cause),*];

            pub fn code(self) -> &'static str {
                match self { $(Self::$cause => $code),* }
            }
        }
    };
}

causes! {
    CreateFailed "create-failed",
    SchedulingGated "scheduling-gated",
    UnschedulableResources "unschedulable-resources",
    UnschedulableSpread "unschedulable-spread",
    UnschedulableTaints "unschedulable-taints",
    UnschedulableAffinity "unschedulable-affinity",
    UnschedulablePorts "unschedulable-ports",
    UnschedulableVolumes "unschedulable-volumes",
    SkewExceeded "skew-exceeded",
    AdmissionRejected "admission-rejected",
    VolumeSourceMissing "volume-source-missing",
    VolumeMount "volume-mount",
    SandboxRuntime "sandbox-runtime",
    SandboxRecreated "sandbox-recreated",
    NetworkIpExhausted "network-ip-exhausted",
    NetworkPlugin "network-plugin",
    ImagePull "image-pull",
    ContainerConfig "container-config",
    ContainerRuntime "container-runtime",
    InitRunning "init-running",
    CrashLoop "crash-loop",
    OomKilled "oom-killed",
    ProbeFailed "probe-failed",
    ReadinessGate "readiness-gate",
    LifecycleHook "lifecycle-hook",
    NodeNotReady "node-not-ready",
    ContainerFailed "container-failed",
    Preempted "preempted",
    Evicted "evicted",
    NodeRemoved "node-removed",
    DisruptionBudget "disruption-budget",
    Finalizer "finalizer",
    Unknown "unknown",
}

impl Cause {
    /// Whether pods share it by being on one node, whatever their workload.
    pub fn is_of_node(self) -> bool {
        use Cause::*;
        matches!(
            self,
            SandboxRuntime
                | SandboxRecreated
                | NetworkIpExhausted
                | NetworkPlugin
                | ContainerRuntime
                | NodeNotReady
                | NodeRemoved
        )
    }

    pub fn is_unschedulable(self) -> bool {
        (Self::UnschedulableResources..=Self::UnschedulableVolumes).contains(&self)
    }
}

#[derive(Clone)]
pub struct Trouble {
    pub cause: Cause,
    /// Its onset, where the evidence dates it.
    pub since: Option<Time>,
    /// When it is over if nothing more happens.
    pub until: Option<Time>,
    /// How long it must last to be an incident.
    pub patience: i64,
    /// Until then it is no trouble at all.
    pub is_due_after_patience: bool,
    /// A sentence without its subject: "has no sandbox: ...".
    pub says: String,
    pub check: String,
    /// The record shows what failed and not why.
    pub lies_outside: bool,
    /// What pods must have in common to share it, besides their workload or node.
    pub image: Option<String>,
    pub evidence: Vec<Cited>,
}

impl Trouble {
    pub fn new(cause: Cause, patience: i64, says: impl Into<String>, check: impl Into<String>) -> Self {
        let (since, until, image, evidence) = Default::default();
        Self {
            cause,
            since,
            until,
            patience,
            is_due_after_patience: false,
            says: says.into(),
            check: check.into(),
            lies_outside: false,
            image,
            evidence,
        }
    }

    pub fn since(self, since: Option<Time>) -> Self {
        Self { since: since.or(self.since), ..self }
    }

    pub fn citing<'a>(mut self, facts: impl IntoIterator<Item = &'a Cited>) -> Self {
        self.evidence.extend(facts.into_iter().cloned());
        self
    }

    /// Cites a complaint, and dates the trouble from it. `floor` is when the present stage began.
    fn complained(self, complaint: &Complaint, floor: Option<Time>) -> Self {
        let is_first_current = complaint.first.fact.at >= floor;
        self.since(complaint.since().max(floor))
            .citing([&complaint.first].into_iter().filter(|_| is_first_current).chain([&complaint.last]))
    }

    fn outside(self) -> Self {
        Self { lies_outside: true, ..self }
    }

    pub fn holds_at(&self, now: i64) -> bool {
        let is_due =
            !self.is_due_after_patience || self.since.is_none_or(|since| now - since.as_nanos() >= self.patience);
        is_due && self.until.is_none_or(|until| now <= until.as_nanos())
    }

    pub fn citations(&self) -> Vec<Citation> {
        citations(&self.evidence)
    }
}

/// In order of time, each once.
pub fn citations<'a>(facts: impl IntoIterator<Item = &'a Cited>) -> Vec<Citation> {
    let cite = |it: &Cited| Citation {
        seq: it.seq,
        time: it.fact.at,
        text: clipped(&describe(&it.fact.to_event(), None), 400),
    };
    let mut citations: Vec<_> = facts.into_iter().map(cite).collect();
    citations.sort_by(|a, b| (a.time.is_none(), a.time, &a.text).cmp(&(b.time.is_none(), b.time, &b.text)));
    citations.dedup();
    citations
}

//! A pod's conditions: as the cluster reported them, and as the kubelet's rules give them for the
//! events. The rules are those of `pkg/kubelet/status/generate.go`.

use kubetwin_storage::put_varint;
use smallvec::SmallVec;

use super::life::{Cited, Life};
use super::pod::{Container, Pod, reported_phase};
use super::slot::Slot;
use crate::api::ContainerKind;
use crate::event::key::Key;
use crate::event::wire::{put_nested, put_number, put_text, put_time};
use crate::event::{NetworkState, OLD_SANDBOX_CONDITION, SANDBOX_CONDITION, SchedulingState, Topic, What};
use crate::time::Time;

/// Waiting reasons that arise only inside a sandbox.
const INSIDE_SANDBOX: [&str; 8] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "CrashLoopBackOff",
];

const STANDARD: [&str; 6] =
    ["PodScheduled", SANDBOX_CONDITION, "Initialized", "ContainersReady", "Ready", "DisruptionTarget"];

/// Writes a `PodConditions`. A whole cluster's are too many to build first and encode then.
pub fn encode_conditions(key: Key, life: &Life, is_node_lost: bool, out: &mut Vec<u8>) {
    let pod = Pod::new(life);
    let on_node = || {
        let containers = pod.containers_ready();
        [pod.sandbox(), pod.initialized(), containers.clone(), pod.ready(containers)]
    };
    let [sandbox, initialized, containers, ready] = pod.is_bound().then(on_node).unwrap_or_default();
    let derived = [pod.scheduled(), sandbox, initialized, containers, ready, pod.disruption()];
    let (mut reported, mut under_older_name) = ([None; STANDARD.len()], None);
    let mut others =
        Vec::from_iter(pod.declared.readiness_gates.iter().map(|gate| &**gate).filter(|it| !STANDARD.contains(it)));
    for cited in life.stated().iter().rev().filter(|cited| cited.fact.topic() == Topic::Condition) {
        let Slot::Condition(name) = Slot::of(&cited.fact) else { continue };
        match STANDARD.iter().position(|standard| *standard == name) {
            Some(at) => reported[at] = Some(cited),
            None if name == OLD_SANDBOX_CONDITION => under_older_name = Some(cited),
            None => others.push(name),
        }
    }
    reported[1] = reported[1].or(under_older_name);
    others.sort_unstable();
    others.dedup();

    let node = life.node_name();
    for (field, text) in [(1, key.namespace), (2, key.name), (3, &life.uid), (4, node), (5, pod.phase)] {
        put_text(field, text, out);
    }
    for ((name, reported), derived) in STANDARD.into_iter().zip(reported).zip(&derived) {
        put_nested(7, out, |out| side_by_side(name, reported, derived, out));
    }
    for name in others {
        put_nested(7, out, |out| side_by_side(name, life.condition(name), &Derived::default(), out));
    }
    let is_stale = is_node_lost && !node.is_empty() && !pod.is_terminal();
    let is_inferred = life.revision.is_some_and(|it| it.inferred);
    for (field, is_set) in [(6, life.is_terminating()), (8, is_stale), (9, is_inferred)] {
        is_set.then(|| put_number(field, 1, out));
    }
}

/// Whether the kubelet of a node can no longer be heard.
pub fn is_silent(node: &Life) -> bool {
    node.lease_stopped().is_some() || node.condition("Ready").is_some_and(|ready| ready.status() == "Unknown")
}

/// As Services see it where the cluster said, and otherwise by the rules.
pub fn is_ready(life: &Life) -> bool {
    let derive = |pod: Pod| pod.ready(pod.containers_ready()).status;
    life.condition("Ready").map_or_else(|| derive(Pod::new(life)), Cited::status) == "True"
}

pub fn has_sandbox(pod: &Pod) -> bool {
    pod.sandbox().status == "True"
}

pub fn is_initialized(pod: &Pod) -> bool {
    pod.initialized().status == "True"
}

pub fn are_containers_ready(life: &Life) -> bool {
    life.condition("ContainersReady")
        .map_or_else(|| Pod::new(life).containers_ready().status == "True", |it| it.status() == "True")
}

pub fn is_terminal(life: &Life) -> bool {
    matches!(reported_phase(life).unwrap_or_else(|| Pod::new(life).phase), "Succeeded" | "Failed")
}

/// Writes a `PodCondition`.
fn side_by_side(name: &str, reported: Option<&Cited>, derived: &Derived, out: &mut Vec<u8>) {
    let (status, since) = reported.map_or(("", None), |cited| (cited.status(), cited.fact.at));
    // Only the sandbox has signs that are better than the kubelet's own stamp.
    let trusts_report =
        since.is_some() && status == derived.status && (name != SANDBOX_CONDITION || derived.since.is_none());
    put_text(1, name, out);
    if let Some(Cited { fact, .. }) = reported {
        put_text(2, status, out);
        put_text(3, &fact.reason, out);
        put_text(4, &fact.message, out);
        put_time(5, since, out);
    }
    put_text(6, derived.status, out);
    put_text(7, &derived.reason, out);
    put_text(8, &derived.message, out);
    put_time(9, if trusts_report { since } else { derived.since }, out);
    let mut evidence = SmallVec::<[u64; 8]>::from_slice(&derived.evidence);
    evidence.extend(reported.map(|cited| cited.seq));
    evidence.sort_unstable();
    if !evidence.is_empty() {
        put_nested(10, out, |out| evidence.chunk_by(u64::eq).for_each(|same| put_varint(same[0], out)));
    }
}

#[derive(Clone, Default)]
struct Derived {
    status: &'static str,
    reason: String,
    message: String,
    since: Option<Time>,
    evidence: SmallVec<[u64; 4]>,
}

impl Derived {
    fn holds() -> Self {
        Self { status: "True", ..Self::default() }
    }

    fn fails(reason: &str, message: impl Into<String>) -> Self {
        Self { status: "False", reason: reason.into(), message: message.into(), ..Self::default() }
    }

    fn citing<'a>(mut self, facts: impl IntoIterator<Item = &'a Cited>) -> Self {
        self.evidence.extend(facts.into_iter().map(|cited| cited.seq));
        self
    }

    /// Cites the facts, and dates the condition from the last of them.
    fn following<'a>(mut self, facts: impl IntoIterator<Item = &'a Cited>) -> Self {
        for cited in facts {
            self.since = self.since.max(cited.fact.at);
            self.evidence.push(cited.seq);
        }
        self
    }
}

impl Pod<'_> {
    fn scheduled(&self) -> Derived {
        let placed = self.life.get(Slot::Placed);
        let (state, event) = match placed.map(|cited| (&cited.fact.fact, &cited.fact)) {
            Some((Some(What::Scheduling(scheduling)), event)) => (scheduling.state(), event),
            _ if self.is_bound() => return Derived::holds().citing(self.sign_of_kubelet()),
            _ => return Derived::default(),
        };
        match state {
            SchedulingState::Bound => Derived::holds().following(placed),
            _ if self.is_bound() => Derived::holds().citing(self.sign_of_kubelet()),
            SchedulingState::Gated => {
                Derived::fails("SchedulingGated", "Scheduling is blocked due to non-empty scheduling gates")
                    .following(placed)
            }
            _ => Derived::fails(or(&event.reason, "Unschedulable"), &event.message).following(placed),
        }
    }

    fn sandbox(&self) -> Derived {
        let not_ready = |message: &str| Derived::fails("PodSandboxNotReady", message);
        let verdict = self.life.gathered.sandbox.verdict();
        let network = self.life.get(Slot::Network).filter(|_| !self.declared.host_network);
        let network_is =
            |state| network.filter(|cited| matches!(&cited.fact.fact, Some(What::Network(it)) if it.state() == state));
        match verdict {
            Some(verdict) if !verdict.is_ready => {
                let message = if verdict.was_ever_ready { "pod sandbox is not ready" } else { "no pod sandbox exists" };
                not_ready(message).following([verdict.first]).citing([verdict.last])
            }
            _ if self.is_terminal() => not_ready("pod sandbox is not ready").citing(self.life.get(Slot::Phase)),
            Some(verdict) => match network_is(NetworkState::Released).filter(|it| it.fact.at >= verdict.last.fact.at) {
                Some(released) => not_ready("pod sandbox has no IP address").following([released]),
                None => Derived::holds().following([verdict.first]),
            },
            None => {
                let is_inside = |container: &&Container| {
                    container.is_running()
                        || container.run.is_some_and(|run| INSIDE_SANDBOX.contains(&&*run.fact.reason))
                };
                let inside = self.containers.iter().find(is_inside).and_then(|container| container.facts().next());
                match network_is(NetworkState::Assigned).or(inside) {
                    Some(sign) => Derived::holds().following([sign]),
                    None => not_ready("no pod sandbox exists").following(self.life.get(Slot::Placed)),
                }
            }
        }
    }

    fn initialized(&self) -> Derived {
        let init = self.containers.iter().filter(|container| container.is_init());
        let is_done = |it: &Container| {
            if it.kind == ContainerKind::Sidecar { it.is_started() } else { it.exit_code() == Some(0) }
        };
        let has_begun = self.of_kind(ContainerKind::Regular).find(|it| it.is_running() || it.exit_code().is_some());
        let facts = init.clone().flat_map(Container::facts);
        match (self.lagging(init.clone(), is_done, "incomplete"), has_begun) {
            _ if init.clone().next().is_some() && !self.has_statuses() => {
                Derived::fails("UnknownContainerStatuses", "")
            }
            _ if self.phase_due == "Succeeded" && init.clone().all(Container::is_known) => {
                Derived { reason: "PodCompleted".into(), ..Derived::holds() }
                    .following(self.life.get(Slot::Placed))
                    .following(facts)
            }
            (None, _) => Derived::holds().following(self.life.get(Slot::Placed)).following(facts),
            (Some(_), Some(regular)) => Derived::holds().citing(regular.facts()),
            (Some(message), None) => Derived::fails("ContainersNotInitialized", message).citing(facts),
        }
    }

    fn containers_ready(&self) -> Derived {
        let counted = self.of_kind(ContainerKind::Sidecar).chain(self.of_kind(ContainerKind::Regular));
        let facts = counted.clone().flat_map(Container::facts);
        match (self.phase_due, self.lagging(counted.clone(), Container::is_ready, "unready")) {
            _ if !self.has_statuses() => Derived::fails("UnknownContainerStatuses", ""),
            ("Succeeded", _) if counted.clone().all(Container::is_known) => {
                Derived::fails("PodCompleted", "").citing(facts)
            }
            ("Failed", _) => Derived::fails("PodFailed", "").citing(facts),
            (_, Some(message)) => Derived::fails("ContainersNotReady", message).citing(facts),
            _ if counted.clone().next().is_none() => Derived::fails("UnknownContainerStatuses", ""),
            (_, None) => Derived::holds().following(facts),
        }
    }

    fn ready(&self, containers: Derived) -> Derived {
        if containers.status != "True" {
            return containers;
        }
        let gates = self.declared.readiness_gates.iter().map(|gate| (gate, self.life.condition(gate)));
        let complaint = |(gate, reported): (&String, Option<&Cited>)| match reported.map(Cited::status) {
            Some("True") => None,
            Some(status) => Some(format!("the status of pod readiness gate \"{gate}\" is not \"True\", but {status}")),
            None => Some(format!("corresponding condition of pod readiness gate \"{gate}\" does not exist.")),
        };
        let complaints: Vec<_> = gates.clone().filter_map(complaint).collect();
        let reports = gates.filter_map(|(_, reported)| reported);
        if complaints.is_empty() {
            return containers.following(reports);
        }
        Derived::fails("ReadinessGatesNotReady", complaints.join(", "))
            .citing(self.life.get(Slot::Declared))
            .citing(reports)
    }

    fn disruption(&self) -> Derived {
        let withdrawn = self.life.condition("DisruptionTarget").filter(|reported| reported.status() == "False");
        let Some(cited) = self.life.disruption() else {
            return withdrawn.map(|it| Derived::fails("", "").following([it])).unwrap_or_default();
        };
        let is_preemption =
            matches!(&cited.fact.fact, Some(What::Scheduling(it)) if it.state() == SchedulingState::Preempted);
        let reason = match &*cited.fact.reason {
            "Evicted" | "Preempting" => "TerminationByKubelet",
            "TaintManagerEviction" => "DeletionByTaintManager",
            "" | "Preempted" if is_preemption => "PreemptionByScheduler",
            reason => or(reason, "EvictionByEvictionAPI"),
        };
        Derived { reason: reason.into(), message: cited.fact.message.clone(), ..Derived::holds() }.following([cited])
    }

    fn has_statuses(&self) -> bool {
        self.containers.iter().any(Container::is_known)
    }

    /// The kubelet's message about the containers that are unknown or not done, if there are any.
    fn lagging<'b>(
        &self,
        containers: impl Iterator<Item = &'b Container<'b>> + Clone,
        is_done: impl Fn(&Container<'b>) -> bool,
        adjective: &str,
    ) -> Option<String> {
        containers.clone().find(|it| !is_done(it))?;
        let part = |adjective: &str, is_known: bool| {
            let behind = containers.clone().filter(|it| it.is_known() == is_known && !is_done(it));
            let names: Vec<_> = behind.map(|container| container.name).collect();
            (!names.is_empty()).then(|| format!("containers with {adjective} status: [{}]", names.join(" ")))
        };
        [part("unknown", false), part(adjective, true)].into_iter().flatten().reduce(|a, b| format!("{a}, {b}"))
    }
}

fn or<'a>(text: &'a str, default: &'a str) -> &'a str {
    if text.is_empty() { default } else { text }
}

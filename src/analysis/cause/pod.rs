//! A pod's trouble: the first stage of its life that it has not got past, or what ended it.

use super::messages::{self, meaning};
use super::{Cause, FAULT, FOREVER, Trouble, WAIT, containers, diagnose_node};
use crate::analysis::lifecycle;
use crate::analysis::scheduler::quantity;
use crate::analysis::words::{clipped, listed};
use crate::event::{NetworkState, SandboxState, SchedulingState, What};
use crate::time::{MINUTE, SECOND, Time};
use crate::view::conditions::{has_sandbox, is_ready, is_silent};
use crate::view::pod::{Container, Pod};
use crate::view::{Cluster, Complaint, Life, Slot};

/// How far past its deadline a deletion may run.
const OVERDUE: i64 = 30 * SECOND;
/// No runtime can start a sandbox in less.
const MEMORY_BYTES_MIN: i128 = 1 << 20;

/// `None` if nothing is wrong. The trouble may not hold yet, or any more: see `Trouble::holds_at`.
pub fn diagnose(namespace: &str, life: &Life, cluster: &Cluster) -> Option<Trouble> {
    let pod = Pod::new(life);
    let node = Some(life.node_name()).filter(|name| !name.is_empty()).and_then(|name| cluster.node(name));
    let on_silent_node = || {
        let trouble = diagnose_node(node.filter(|node| is_silent(node))?)?;
        Some(
            Trouble { says: format!("is on node {}, which {}", life.node_name(), trouble.says), ..trouble }
                .citing(life.condition("Ready")),
        )
    };
    if life.is_terminating() {
        return on_silent_node()
            .filter(|_| !pod.is_terminal())
            .or_else(|| disruption(life))
            .or_else(|| slow_deletion(&pod));
    } else if pod.is_terminal() {
        return disruption(life).or_else(|| containers::failure(&pod));
    } else if !pod.is_bound() && life.get(Slot::Declared).is_some() {
        return Some(unscheduled(life));
    }
    let held = lifecycle::hold(namespace, life, cluster);
    on_silent_node()
        .or_else(|| {
            held.clone().filter(|_| {
                life.lifecycle().is_some_and(|it| matches!(&*it.state, "PreparingUpdate" | "PreparingDelete"))
            })
        })
        .or_else(|| (!has_sandbox(&pod)).then(|| no_sandbox(&pod, node)))
        // A trimmed copy can say that it is ready, and nothing of its containers.
        .or_else(|| {
            containers::trouble(&pod).filter(|_| !life.holds("Ready") || pod.containers.iter().any(Container::is_known))
        })
        .or(held)
        .or_else(|| (life.get(Slot::Declared).is_some() && !is_ready(life)).then(|| not_ready(&pod)).flatten())
}

fn unscheduled(life: &Life) -> Trouble {
    let (placed, created) = (life.get(Slot::Placed), life.created.map(Time::from_seconds));
    let Some((cited, Some(What::Scheduling(scheduling)))) = placed.map(|cited| (cited, &cited.fact.fact)) else {
        let check = "Check that the scheduler it names is running.";
        return Trouble::new(Cause::Unknown, WAIT, "has not been tried by a scheduler", check)
            .since(created)
            .citing(life.get(Slot::Declared));
    };
    let trouble = match messages::scheduling_cause(&cited.fact.message) {
        _ if scheduling.state() == SchedulingState::Gated => {
            let says = format!("is held back by its scheduling gates {}", listed(&scheduling.gates, 4));
            Trouble::new(Cause::SchedulingGated, FOREVER, says, "Ask the controller that owns the gate.")
        }
        cause => {
            // A rollout waits for room as a matter of course. It does not wait on spread or taints.
            let patience =
                if matches!(cause, Cause::UnschedulableSpread | Cause::UnschedulableTaints) { FAULT } else { MINUTE };
            let is_node_coming =
                life.complaints().all().any(|it| matches!(&*it.last.fact.reason, "TriggeredScaleUp" | "Nominated"));
            let says = format!("fits on no node ({})", clipped(messages::without_preemption(&cited.fact.message), 300));
            Trouble::new(
                cause,
                if is_node_coming { 2 * WAIT } else { patience },
                says,
                "Run `kubetwin fit` on it, for each node's verdict.",
            )
        }
    };
    let remarks = life.complaints().all().filter(|it| it.last.fact.fact.is_none()).map(|it| &it.last);
    trouble.since(cited.fact.at.or(created)).citing(remarks.chain([cited]))
}

/// The runtime's or the plugin's failure that the others follow from.
fn first_failure<'a>(
    complaints: impl Iterator<Item = &'a Complaint>,
    floor: Option<Time>,
    what: &str,
) -> Option<Trouble> {
    let explain = |complaint: &'a Complaint| {
        let is_about_network = match complaint.last.fact.fact.as_ref() {
            Some(What::Network(it)) if it.state() != NetworkState::Assigned => true,
            Some(What::Sandbox(it)) if it.state() == SandboxState::Failed => false,
            None if complaint.last.fact.reason == "FailedKillPod" => false,
            _ => return None,
        };
        Some((complaint, meaning(&complaint.last.fact.message, is_about_network)))
    };
    let failures: Vec<_> = complaints.filter_map(explain).collect();
    let (complaint, meaning) = failures.iter().find(|(_, meaning)| !meaning.is_sequel).or(failures.first())?;
    let sequel = failures.iter().find(|(_, other)| other.is_sequel && !meaning.is_sequel);
    let says = format!(
        "{what}: {}{}",
        meaning.says,
        if sequel.is_some() { ", and the errors about a reserved name follow from that" } else { "" }
    );
    let trouble = Trouble::new(meaning.cause, FAULT, says, meaning.check).outside();
    Some(trouble.complained(complaint, floor).citing(sequel.map(|(complaint, _)| &complaint.last)))
}

fn no_sandbox(pod: &Pod, node: Option<&Life>) -> Trouble {
    let (life, verdict) = (pod.life, pod.life.sandbox());
    let lost = verdict.as_ref().filter(|verdict| verdict.was_ever_ready).map(|verdict| verdict.first);
    let floor = lost.and_then(|lost| lost.fact.at);
    let complaints = life.complaints().since(floor);
    let is_about_volume = |it: &&Complaint| matches!(&it.last.fact.fact, Some(What::Sandbox(it)) if it.state() == SandboxState::VolumeFailed);
    let failure = first_failure(complaints.clone(), floor, "has no sandbox");
    let last_failure = failure.iter().flat_map(|failure| &failure.evidence).filter_map(|cited| cited.fact.at).max();
    let volumes = complaints.filter(is_about_volume).filter(|it| it.last.fact.at > last_failure);

    // The kubelet's summary after two minutes does not say what is wrong with the volume.
    if let Some(complaint) = volumes.min_by_key(|it| it.last.fact.message.starts_with("Unable to attach or mount")) {
        let message = &complaint.last.fact.message;
        let detail = clipped(message.split_once(" : ").map_or(message, |(_, detail)| detail), 200);
        let trouble = match messages::is_missing_volume_source(message) {
            true => Trouble::new(
                Cause::VolumeSourceMissing,
                FAULT,
                format!("cannot mount a volume: {detail}"),
                "Create it, or correct the name in the pod's spec.",
            ),
            false => Trouble::new(
                Cause::VolumeMount,
                MINUTE,
                format!("cannot mount a volume: {detail}"),
                "Check the volume's attachment and its driver on the node.",
            )
            .outside(),
        };
        return trouble.complained(complaint, floor);
    }
    match (failure, node.and_then(diagnose_node), lost) {
        (Some(failure), ..) if failure.cause == Cause::SandboxRuntime => {
            tiny_memory_limit(pod, &failure).unwrap_or(failure)
        }
        (Some(failure), ..) => failure,
        (None, Some(of_node), _) => {
            Trouble { says: format!("has no sandbox: node {} {}", life.node_name(), of_node.says), ..of_node }
        }
        (None, None, Some(lost)) => containers::sandbox_lost(lost),
        (None, None, None) => {
            let says = "has no sandbox yet, and the record does not say why";
            let since = life.get(Slot::Placed).and_then(|bound| bound.fact.at);
            let trouble = Trouble::new(
                Cause::Unknown,
                WAIT,
                says,
                "Read the kubelet's log on the node; volumes come before the sandbox.",
            );
            trouble.since(since).citing(verdict.map(|verdict| verdict.last)).citing(life.get(Slot::Placed)).outside()
        }
    }
}

fn tiny_memory_limit(pod: &Pod, failure: &Trouble) -> Option<Trouble> {
    let mut limits = pod.declared.containers.iter().filter_map(|it| Some((&it.name, it.limits.get("memory")?)));
    let (name, limit) = limits.find(|(_, limit)| (1..MEMORY_BYTES_MIN).contains(&quantity::whole(limit)))?;
    let says = format!(
        "has no sandbox: container {name} has a memory limit of {limit}, which is about {} bytes",
        quantity::whole(limit)
    );
    let check = format!(
        "Write {}Mi if that was meant. This is not a network fault.",
        limit.trim_end_matches(char::is_alphabetic)
    );
    Some(Trouble { says, check, lies_outside: false, ..failure.clone() }.citing(pod.life.get(Slot::Declared)))
}

/// Its containers are ready, and it is not.
fn not_ready(pod: &Pod) -> Option<Trouble> {
    let (life, ready) = (pod.life, pod.life.condition("Ready"));
    let closed: Vec<_> = pod.declared.readiness_gates.iter().filter(|gate| !life.holds(gate)).collect();
    let trouble = if !closed.is_empty() {
        let says = format!("has ready containers, and waits for its readiness gate {}", listed(&closed, 3));
        Trouble::new(
            Cause::ReadinessGate,
            WAIT,
            says,
            "Check the controller that sets that condition, often a load balancer's.",
        )
        .outside()
    } else {
        // Only the node controller sets Ready alone.
        let notice = life.complaints().since(ready?.fact.at).find(|it| it.last.fact.reason == "NodeNotReady")?;
        Trouble::new(Cause::NodeNotReady, 0, "is on a node that is not ready", "Check the node and its kubelet.")
            .outside()
            .citing([&notice.last])
    };
    let since = ready.and_then(|it| it.fact.at).max(life.condition("ContainersReady").and_then(|it| it.fact.at));
    Some(trouble.since(since).citing(ready).citing(closed.iter().filter_map(|gate| life.condition(gate))))
}

fn disruption(life: &Life) -> Option<Trouble> {
    let cited = life.disruption()?;
    let notice = life.complaints().all().rfind(|it| it.last.fact.reason == "Evicted").map(|it| &it.last);
    let is_preemption =
        matches!(&cited.fact.fact, Some(What::Scheduling(it)) if it.state() == SchedulingState::Preempted);
    let trouble = match &*cited.fact.reason {
        _ if is_preemption => Trouble::new(
            Cause::Preempted,
            0,
            "was preempted to make room for a pod of higher priority",
            "Compare the priorities, and the room on the node.",
        ),
        "DeletionByPodGC" => Trouble::new(
            Cause::NodeRemoved,
            FOREVER,
            "was deleted because its node no longer exists",
            "Run `kubetwin why` on the node.",
        ),
        "DeletionByTaintManager" | "TaintManagerEviction" => Trouble::new(
            Cause::Evicted,
            0,
            "was evicted by a NoExecute taint on its node",
            "Run `kubetwin why` on the node, at that time.",
        ),
        "EvictionByEvictionAPI" => Trouble::new(
            Cause::Evicted,
            FOREVER,
            "was evicted on request, as by a drain",
            "Run `kubetwin why` on the node.",
        ),
        _ => Trouble::new(
            Cause::Evicted,
            0,
            format!("was evicted by its kubelet: {}", clipped(&cited.fact.message, 200).trim_end_matches('.')),
            "Check the node's pressure, and the pod's requests.",
        ),
    };
    Some(trouble.since(cited.fact.at).citing([cited]).citing(notice))
}

fn slow_deletion(pod: &Pod) -> Option<Trouble> {
    let (life, requested) = (pod.life, pod.life.get(Slot::Deletion)?);
    let Some(What::Deletion(deletion)) = &requested.fact.fact else { return None };
    let deadline = requested.fact.at.map(|at| Time::from_seconds(at.seconds + i64::from(deletion.grace_seconds)));
    let finalizers = life.metadata().map_or(&[][..], |metadata| &metadata.finalizers);
    let is_about_stopping = |it: &&Complaint| it.last.fact.reason == "FailedKillPod" || it.last.fact.count == 0;
    let stopping =
        life.complaints().since(requested.fact.at).filter(is_about_stopping).filter(|_| deletion.grace_seconds > 0);
    if let Some(failure) = first_failure(stopping, requested.fact.at, "cannot be stopped") {
        return Some(failure.citing([requested]));
    }
    let trouble = if finalizers.is_empty() {
        Trouble::new(
            Cause::Unknown,
            OVERDUE,
            "is past its deletion deadline, and the record does not say why",
            "Read the kubelet's log on the node.",
        )
        .outside()
    } else {
        let says = format!("is past its deletion deadline, held by the finalizer {}", listed(finalizers, 3));
        Trouble::new(Cause::Finalizer, OVERDUE, says, "Check the controller that owns the finalizer.")
    };
    Some(Trouble { is_due_after_patience: true, ..trouble }.since(deadline).citing([requested]))
}

//! The events that a Pod states.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::hash::Hasher;

use foldhash::quality::FoldHasher;

use super::declaration::Declaration;
use super::placement::placement;
use super::{Events, condition_of};
use crate::api::{Container, ContainerDeclared, ContainerKind, HostPort, Lifecycle, PodDeclared, Scheduling};
use crate::event::{
    ContainerState, FACTS_MAX, NetworkState, OLD_SANDBOX_CONDITION, SANDBOX_CONDITION, SandboxState, SchedulingState,
    What,
};
use crate::ingest::memo::Memo;
use crate::json::Json;

thread_local! {
 static DECLARED: RefCell<Memo<Declaration>> = RefCell::default();
}

pub(super) fn translate(metadata: Json, spec: Json, status: Json, events: &mut Events) {
    let (specified, statuses) = (
        ["initContainers", "containers"].map(|it| spec.get(it)),
        ["initContainerStatuses", "containerStatuses"].map(|it| status.get(it)),
    );
    // Each is a fact. Matching too many with each other would put off the refusal.
    if let count @ FACTS_MAX.. = specified.iter().chain(&statuses).flat_map(|it| it.items()).count() {
        events.counts.facts += count;
        return;
    }
    let declare = || Declaration::of(What::Pod(declared(spec).into()));
    match resizing(spec, specified, statuses) {
        Some(declared) => events.state(What::Pod(declared.into()), None),
        None => {
            events.declare(&DECLARED.with_borrow_mut(|memo| memo.get(|hasher| hash_declared(spec, hasher), declare)))
        }
    }
    let (host_network, restarts) =
        (spec.get("hostNetwork").is_true(), matches!(&*spec.get("restartPolicy").text(), "" | "Always"));
    lifecycle(metadata, events);
    scheduling(spec, status, events);

    let is_ending = matches!(status.get("phase").str(), "Succeeded" | "Failed")
        || metadata.get("deletionTimestamp").present().is_some()
        || !restarts && all_exited(status.get("containerStatuses"));
    sandbox_and_network(status, host_network, is_ending, events);
    let sidecars = || spec.get("initContainers").items().filter(|it| is_sidecar(*it));
    containers(status, |status| sidecars().any(|it| has_same_name(it, status)), events);
}

fn is_sidecar(init_container: Json) -> bool {
    init_container.get("restartPolicy").str() == "Always"
}

fn has_same_name(container: Json, status: Json) -> bool {
    container.get("name").text() == status.get("name").str()
}

/// The declaration with what the node has allocated, if that is not what the spec asks for.
fn resizing(spec: Json, containers: [Json; 2], statuses: [Json; 2]) -> Option<PodDeclared> {
    let (mut resizing, mut compared) = (None, BTreeSet::new());
    for status in statuses.into_iter().flat_map(Json::items) {
        let mut containers = containers.into_iter().flat_map(Json::items).enumerate();
        let Some((at, container)) = containers.find(|(_, it)| has_same_name(*it, status)) else { continue };
        let allocated = status.get("allocatedResources").or(status.at(&["resources", "requests"]));
        let requests = container.at(&["resources", "requests"]);
        let [written, asked] = [allocated, requests].map(|it| it.fields().map(|(name, amount)| (name, amount.text())));
        // Nearly always the two are written alike.
        if allocated.is_object() && !written.eq(asked) && compared.insert(at) {
            let requests = requests.string_map();
            if allocated.fields().any(|(name, amount)| requests.get(name).is_none_or(|it| it != amount.str())) {
                resizing.get_or_insert_with(|| declared(spec)).containers[at].allocated = allocated.string_map();
            }
        }
    }
    resizing
}

/// The spec, less some parts that `declared` does not read: those that differ between replicas, or are long.
fn hash_declared(spec: Json, hasher: &mut FoldHasher) {
    for (key, value) in spec.fields() {
        match key {
            "nodeName" | "hostname" => continue,
            "volumes" if !value.texts().any(|it| it == "persistentVolumeClaim") => continue,
            "containers" | "initContainers" => {
                for container in value.items() {
                    for (key, value) in container.fields().filter(|(key, _)| !matches!(*key, "env" | "volumeMounts")) {
                        hasher.write(key.as_bytes());
                        value.hash_into(hasher);
                    }
                    hasher.write_u8(0);
                }
            }
            _ => value.hash_into(hasher),
        }
        hasher.write(key.as_bytes());
    }
}

/// A patch has no spec to tell a sidecar by, but no other init container is ready while it runs.
pub(super) fn translate_patch(metadata: Json, spec: Json, status: Json, events: &mut Events) {
    scheduling(spec, status, events);
    let is_ending = matches!(status.get("phase").str(), "Succeeded" | "Failed")
        || metadata.get("deletionTimestamp").present().is_some()
        || all_exited(status.get("containerStatuses"));
    let host_network = status.get("hostIP").as_str().is_some_and(|it| it == status.get("podIP").str());
    sandbox_and_network(status, host_network, is_ending, events);
    let is_sidecar = |it: Json| it.get("ready").is_true() && it.at(&["state", "running"]).is_object();
    containers(status, is_sidecar, events);
}

fn containers(status: Json, is_sidecar: impl Fn(Json) -> bool, events: &mut Events) {
    for (field, kind) in [
        ("initContainerStatuses", ContainerKind::Init),
        ("containerStatuses", ContainerKind::Regular),
        ("ephemeralContainerStatuses", ContainerKind::Ephemeral),
    ] {
        for status in status.get(field).items() {
            let is_sidecar = kind == ContainerKind::Init && is_sidecar(status);
            container(status, if is_sidecar { ContainerKind::Sidecar } else { kind }, events);
        }
    }
}

pub(super) fn declared(spec: Json) -> PodDeclared {
    let init = spec.get("initContainers").items().map(|container| {
        declared_container(container, if is_sidecar(container) { ContainerKind::Sidecar } else { ContainerKind::Init })
    });
    let regular = spec.get("containers").items().map(|container| declared_container(container, ContainerKind::Regular));
    PodDeclared {
        containers: init.chain(regular).collect(),
        readiness_gates: spec.get("readinessGates").items().map(|gate| gate.get("conditionType").string()).collect(),
        restart_policy: spec.get("restartPolicy").string(),
        host_network: spec.get("hostNetwork").is_true(),
        runtime_class: spec.get("runtimeClassName").string(),
        placement: Some(placement(spec)),
    }
}

fn declared_container(container: Json, kind: ContainerKind) -> ContainerDeclared {
    let host_port = |port: Json| HostPort {
        port: port.get("hostPort").count(),
        protocol: port.get("protocol").string(),
        address: port.get("hostIP").string(),
    };
    let resources = container.get("resources");
    ContainerDeclared {
        name: container.get("name").string(),
        kind: kind.into(),
        image: container.get("image").string(),
        has_readiness_probe: container.get("readinessProbe").is_object(),
        has_startup_probe: container.get("startupProbe").is_object(),
        requests: resources.get("requests").string_map(),
        limits: resources.get("limits").string_map(),
        allocated: Default::default(),
        host_ports: container
            .get("ports")
            .items()
            .filter(|port| port.get("hostPort").count() > 0)
            .map(host_port)
            .collect(),
    }
}

fn lifecycle(metadata: Json, events: &mut Events) {
    let labels = metadata.get("labels");
    if let Some(state) = labels.get("lifecycle.apps.kruise.io/state").as_str() {
        let lifecycle = Lifecycle {
            state: state.into(),
            revision: labels.get("controller-revision-hash").string(),
            marked_for_deletion: labels.get("apps.kruise.io/specified-delete").present().is_some(),
        };
        events.state(
            What::Lifecycle(lifecycle),
            metadata.at(&["annotations", "lifecycle.apps.kruise.io/timestamp"]).time(),
        );
    }
}

fn scheduling(spec: Json, status: Json, events: &mut Events) {
    let (node, scheduled) = (spec.get("nodeName").str(), condition_of(status, "PodScheduled"));
    let since = scheduled.get("lastTransitionTime").time();
    let gates: Vec<_> = spec.get("schedulingGates").items().map(|gate| gate.get("name").string()).collect();
    if !node.is_empty() {
        events.state(
            What::scheduling(SchedulingState::Bound, node),
            since.filter(|_| scheduled.get("status").str() == "True"),
        );
    } else if !gates.is_empty() || scheduled.get("reason").str() == "SchedulingGated" {
        let gated = Scheduling { state: SchedulingState::Gated.into(), node: String::new(), gates };
        events.explain(What::Scheduling(gated), since, scheduled);
    } else if scheduled.get("status").str() == "False" {
        events.explain(What::scheduling(SchedulingState::Unschedulable, ""), since, scheduled);
    }
    if let Some(nominated) = status.get("nominatedNodeName").as_str().filter(|name| !name.is_empty()) {
        events.state(What::scheduling(SchedulingState::Nominated, nominated), None);
    }

    let disruption = condition_of(status, "DisruptionTarget");
    if disruption.get("status").str() == "True" {
        let is_preemption = disruption.get("reason").str().starts_with("Preemption");
        let state = if is_preemption { SchedulingState::Preempted } else { SchedulingState::Evicted };
        events.explain(What::scheduling(state, node), disruption.get("lastTransitionTime").time(), disruption);
    } else if status.get("reason").str() == "Evicted" {
        events.explain(What::scheduling(SchedulingState::Evicted, node), None, status);
    }
}

fn sandbox_and_network(status: Json, host_network: bool, is_ending: bool, events: &mut Events) {
    let mut addresses: Vec<_> = status.get("podIPs").items().map(|address| address.get("ip").string()).collect();
    if addresses.is_empty() {
        addresses.extend(status.get("podIP").as_str().filter(|address| !address.is_empty()).map(String::from));
    }
    let condition = condition_of(status, SANDBOX_CONDITION).or(condition_of(status, OLD_SANDBOX_CONDITION));
    let since = condition.get("lastTransitionTime").time();
    let had_sandbox = || {
        let statuses = status.get("initContainerStatuses").items().chain(status.get("containerStatuses").items());
        let has_run = |status: Json| status.get("containerID").as_str().is_some_and(|id| !id.is_empty());
        !host_network && !addresses.is_empty() || statuses.into_iter().any(has_run)
    };
    let sandbox = match condition.get("status").str() {
        "True" => Some(SandboxState::Ready),
        "False" if had_sandbox() => Some(if is_ending { SandboxState::Stopped } else { SandboxState::Lost }),
        _ => None,
    };
    if let Some(state) = sandbox {
        events.explain(What::sandbox(state), since, condition);
    }
    if !host_network && !addresses.is_empty() {
        // The status keeps showing an address after the sandbox has given it back.
        let is_released =
            sandbox == Some(SandboxState::Stopped) || matches!(status.get("phase").str(), "Succeeded" | "Failed");
        events.state(
            What::network(if is_released { NetworkState::Released } else { NetworkState::Assigned }, addresses),
            None,
        );
    }
}

fn all_exited(statuses: Json) -> bool {
    statuses.is_array() && statuses.items().all(|status| status.at(&["state", "terminated"]).is_object())
}

fn container(status: Json, kind: ContainerKind, events: &mut Events) {
    let (state, restarts) = (status.get("state"), status.get("restartCount").count());
    let (running, waiting, terminated) = (state.get("running"), state.get("waiting"), state.get("terminated"));
    let step = |state: ContainerState, attempt: u32, exit_code: i32| {
        let name = status.get("name").string();
        What::Container(Container { state: state.into(), name, kind: kind.into(), attempt: Some(attempt), exit_code })
    };
    // The restart count rises only when the next attempt starts.
    let exit = terminated.or(status.at(&["lastState", "terminated"]));
    if exit.is_object() {
        let attempt = restarts.saturating_sub(running.is_object().into());
        let code = exit.get("exitCode").int().unwrap_or_default() as i32;
        events.explain(step(ContainerState::Exited, attempt, code), exit.get("finishedAt").time(), exit);
    }
    if running.is_object() {
        events.state(step(ContainerState::Started, restarts, 0), running.get("startedAt").time());
        let readiness = match (status.get("ready").is_true(), status.get("started").as_bool()) {
            (true, _) => ContainerState::Ready,
            (false, Some(false)) => ContainerState::StartingUp,
            (false, _) => ContainerState::NotReady,
        };
        if kind != ContainerKind::Init {
            events.state(step(readiness, restarts, 0), None);
        }
    } else if !terminated.is_object() {
        events.explain(step(ContainerState::Waiting, restarts, 0), None, waiting);
    }
}

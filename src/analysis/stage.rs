//! How far a pod or a node has got, in one word.

use crate::event::{ContainerState, NetworkState, SandboxState, What};
use crate::view::Life;
use crate::view::conditions::{has_sandbox, is_initialized, is_ready, is_silent};
use crate::view::pod::Pod;

pub const READY: &str = "ready";
const PULL_FAILURES: [&str; 4] = ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"];

pub fn of_pod(life: &Life) -> &'static str {
    let pod = Pod::new(life);
    match pod.phase {
        _ if life.is_terminating() => "terminating",
        "Succeeded" => "completed",
        "Failed" => "failed",
        _ if !pod.is_bound() => "unscheduled",
        _ if !has_sandbox(&pod) && waits_on_volumes(life) => "volumes",
        _ if !has_sandbox(&pod) => "sandbox",
        _ if is_ready(life) => READY,
        _ if is_pulling(&pod) => "pulling",
        _ if !is_initialized(&pod) => "init",
        _ => "not ready",
    }
}

/// The kubelet reports no mount that succeeds, so the latest complaint decides.
fn waits_on_volumes(life: &Life) -> bool {
    let latest = life.complaints().all().rev().find_map(|it| match &it.last.fact.fact {
        Some(What::Sandbox(it)) => Some(it.state() == SandboxState::VolumeFailed),
        Some(What::Network(it)) => (it.state() == NetworkState::SetupFailed).then_some(false),
        _ => None,
    });
    latest == Some(true)
}

fn is_pulling(pod: &Pod) -> bool {
    pod.containers.iter().filter(|container| !container.is_running()).any(|container| {
        container.run.is_some_and(|run| PULL_FAILURES.contains(&&*run.fact.reason))
            || pod.life.complaints().all().any(|it| it.is_about(container.name, ContainerState::Pulling))
    })
}

pub fn of_node(node: &Life) -> &'static str {
    match () {
        _ if is_silent(node) => "silent",
        _ if node.condition("Ready").is_some_and(|ready| ready.status() != "True") => "not ready",
        _ if node.node().is_some_and(|it| it.unschedulable) => "cordoned",
        _ if !taints(node).is_empty() => "tainted",
        _ => READY,
    }
}

pub fn taints(node: &Life) -> Vec<String> {
    node.node().into_iter().flat_map(|it| &it.taints).map(ToString::to_string).collect()
}

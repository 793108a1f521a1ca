//! An event in a few words.

use std::collections::BTreeSet;
use std::fmt::Display;

use crate::api::{Container, ContainerKind, Event, Metadata, NodeDeclared, PodDeclared, Replicas, WorkloadDeclared};
use crate::event::{ContainerState, DeletionState, NetworkState, SandboxState, SchedulingState, What};

/// `previous` is the event that it replaces, if any.
pub fn describe(event: &Event, previous: Option<&Event>) -> String {
    let before = previous.and_then(|previous| previous.fact.as_ref());
    let headline = match (&event.fact, before) {
        (Some(What::Metadata(now)), Some(What::Metadata(before))) => metadata_change(now, before),
        (Some(What::Metadata(now)), _) => match &now.owner {
            Some(owner) => format!("first seen, owned by {} {}", owner.kind, owner.name),
            None => "first seen".into(),
        },
        (Some(What::Pod(now)), Some(What::Pod(before))) => pod_change(now, before),
        (Some(What::Pod(now)), _) => {
            format!("runs {}", list(now.containers.iter().map(|it| format!("{} ({})", it.name, it.image))))
        }
        (Some(What::Node(now)), Some(What::Node(before))) => node_change(now, before),
        (Some(What::Node(now)), _) => {
            node_change(now, &NodeDeclared { allocatable: now.allocatable.clone(), ..NodeDeclared::default() })
        }
        (Some(What::Workload(now)), Some(What::Workload(before))) => workload_change(now, before),
        (Some(What::Workload(now)), _) => format!("wants {} of {}", now.replicas.unwrap_or(1), list(&now.images)),
        (Some(What::Replicas(now)), _) => replicas(now),
        (Some(What::Condition(condition)), _) => format!("{}={}", condition.r#type, condition.status),
        (Some(What::Phase(phase)), _) => format!("phase {}", phase.name),
        (Some(What::Lifecycle(now)), _) => {
            format!(
                "lifecycle state {}{}",
                now.state,
                if now.marked_for_deletion { ", marked for deletion" } else { "" }
            )
        }
        (Some(What::Deletion(deletion)), _) => match deletion.state() {
            DeletionState::Removed => "removed".into(),
            _ => format!("deletion requested, with {} s of grace", deletion.grace_seconds),
        },
        (Some(What::Sandbox(sandbox)), _) => {
            let words = match sandbox.state() {
                SandboxState::Creating => "creating the sandbox",
                SandboxState::Failed => "sandbox creation failed",
                SandboxState::Ready => "sandbox ready",
                SandboxState::Lost => "sandbox lost or being replaced",
                SandboxState::Stopped => "sandbox stopped",
                SandboxState::VolumeFailed => "volume failed",
                SandboxState::VolumesReady => "volumes ready",
                SandboxState::Unspecified => "sandbox",
            };
            format!("{words}{}", attempt(sandbox.attempt))
        }
        (Some(What::Network(network)), _) => match network.state() {
            NetworkState::SetupFailed => "network set-up failed".into(),
            NetworkState::Assigned => format!("address {}", list(&network.addresses)),
            NetworkState::Released => format!("released {}", list(&network.addresses)),
            NetworkState::TeardownFailed => "network teardown failed".into(),
            NetworkState::NodeReady => "node network ready".into(),
            NetworkState::NodeNotReady | NetworkState::Unspecified => "node network not ready".into(),
        },
        (Some(What::Scheduling(scheduling)), _) => match scheduling.state() {
            SchedulingState::Gated if scheduling.gates.is_empty() => "scheduling gates removed".into(),
            SchedulingState::Gated => format!("gated by {}", list(&scheduling.gates)),
            SchedulingState::Nominated => format!("nominated to {}", scheduling.node),
            SchedulingState::Bound => format!("bound to {}", scheduling.node),
            SchedulingState::Preempted => "preempted".into(),
            SchedulingState::Evicted => "evicted".into(),
            SchedulingState::Unschedulable | SchedulingState::Unspecified => "unschedulable".into(),
        },
        (Some(What::Container(container)), _) => container_step(container),
        (Some(What::Heartbeat(heartbeat)), _) if heartbeat.stopped => {
            format!("stopped renewing its Lease; the last renewal was at {}", event.at.unwrap_or_default())
        }
        (Some(What::Heartbeat(_)), _) => "renews its Lease again".into(),
        (Some(What::Budget(now)), _) => {
            format!(
                "allows {} disruptions, with {} healthy and {} required",
                now.disruptions_allowed, now.healthy, now.healthy_required
            )
        }
        (Some(What::Storage(now)), _) => {
            if now.volume.is_empty() {
                "declared".into()
            } else {
                format!("bound to volume {}", now.volume)
            }
        }
        (Some(What::Coverage(coverage)), _) => format!("a source showed {}", list(&coverage.kinds)),
        (None, _) => String::new(),
    };
    with_cluster_words(headline, event)
}

/// A Kubernetes Event speaks for itself, as `kubectl events` shows it.
fn with_cluster_words(headline: String, event: &Event) -> String {
    let Event { reason, count, .. } = event;
    let message = event.message.trim();
    let mut text = match (*count > 0 || headline.is_empty(), reason.is_empty()) {
        (true, _) => reason.clone(),
        (false, true) => headline,
        (false, false) => format!("{headline} ({reason})"),
    };
    if *count > 1 {
        text += &format!(" (x{count})");
    }
    if message.is_empty() { text } else { format!("{text}: {message}") }
}

fn container_step(container: &Container) -> String {
    let kind = match container.kind() {
        ContainerKind::Init => "init container",
        ContainerKind::Sidecar => "sidecar",
        ContainerKind::Ephemeral => "ephemeral container",
        ContainerKind::Regular | ContainerKind::Unspecified => "container",
    };
    let step = match container.state() {
        ContainerState::Pulling => "is pulling its image".into(),
        ContainerState::Pulled => "has its image".into(),
        ContainerState::PullFailed => "could not pull its image".into(),
        ContainerState::Waiting | ContainerState::Unspecified => "waiting".into(),
        ContainerState::Created => "created".into(),
        ContainerState::Started => match container.attempt {
            Some(restarts @ 1..) => format!("started, restart {restarts}"),
            _ => "started".into(),
        },
        ContainerState::StartingUp => "has not passed its startup probe".into(),
        ContainerState::NotReady => "not ready".into(),
        ContainerState::Ready => "ready".into(),
        ContainerState::ProbeFailed => "failed a probe".into(),
        ContainerState::Stopping => "stopping".into(),
        ContainerState::Exited => format!("exited with code {}", container.exit_code),
    };
    format!("{kind} {} {step}", container.name)
}

fn attempt(attempt: Option<u32>) -> String {
    attempt.filter(|&number| number > 0).map(|number| format!(", attempt {number}")).unwrap_or_default()
}

fn replicas(now: &Replicas) -> String {
    let extras = [(now.succeeded, "succeeded"), (now.failed, "failed")].into_iter().filter(|(count, _)| *count > 0);
    let extras = extras.map(|(count, word)| format!(", {count} {word}"));
    format!("{} of {} ready, {} available{}", now.ready, now.current, now.available, extras.collect::<String>())
}

fn metadata_change(now: &Metadata, before: &Metadata) -> String {
    let mut parts = Parts::default();
    for key in now.labels.keys().chain(before.labels.keys()).collect::<BTreeSet<_>>() {
        match (before.labels.get(key), now.labels.get(key)) {
            (None, Some(value)) => parts.push(format!("label {key}={value} added")),
            (Some(value), None) => parts.push(format!("label {key}={value} removed")),
            (Some(old), Some(new)) => parts.changed(&format!("label {key}"), old, new),
            (None, None) => {}
        }
    }
    parts.members("finalizer", &before.finalizers, &now.finalizers);
    let owner =
        |it: &Metadata| it.owner.as_ref().map_or("none".into(), |owner| format!("{} {}", owner.kind, owner.name));
    parts.changed("owner", &owner(before), &owner(now));
    parts.or("owner replaced")
}

fn pod_change(now: &PodDeclared, before: &PodDeclared) -> String {
    let mut parts = Parts::default();
    for (old, new) in before.containers.iter().zip(&now.containers) {
        parts.changed(&format!("image of {}", new.name), &old.image, &new.image);
        if (&old.requests, &old.limits) != (&new.requests, &new.limits) {
            parts.push(format!("{} resized", new.name));
        }
    }
    parts.or(if now.placement == before.placement { "spec changed" } else { "placement rules changed" })
}

fn node_change(now: &NodeDeclared, before: &NodeDeclared) -> String {
    let mut parts = Parts::default();
    if now.unschedulable != before.unschedulable {
        parts.push(if now.unschedulable { "cordoned" } else { "uncordoned" }.into());
    }
    parts.members("taint", &before.taints, &now.taints);
    if now.boot_id != before.boot_id && !before.boot_id.is_empty() {
        parts.push("rebooted".into());
    }
    parts.changed("kubelet", &before.kubelet_version, &now.kubelet_version);
    parts.changed("runtime", &before.runtime_version, &now.runtime_version);
    for (resource, amount) in &now.allocatable {
        parts.changed(&format!("allocatable {resource}"), before.allocatable.get(resource).map_or("", |it| it), amount);
    }
    parts.members("pod range", &before.pod_cidrs, &now.pod_cidrs);
    parts.or("node declared")
}

fn workload_change(now: &WorkloadDeclared, before: &WorkloadDeclared) -> String {
    let mut parts = Parts::default();
    if let Some((old, new)) = before.replicas.zip(now.replicas).filter(|(old, new)| old != new) {
        parts.push(format!("scaled from {old} to {new}"));
    }
    parts.changed("image", &list(&before.images), &list(&now.images));
    parts.changed("revision", &before.revision, &now.revision);
    if now.paused != before.paused {
        parts.push(if now.paused { "paused" } else { "resumed" }.into());
    }
    parts.or("update strategy or hooks changed")
}

#[derive(Default)]
struct Parts(Vec<String>);

impl Parts {
    fn push(&mut self, part: String) {
        self.0.push(part);
    }

    fn changed(&mut self, what: &str, old: &str, new: &str) {
        if old != new {
            self.push(if old.is_empty() { format!("{what} {new}") } else { format!("{what}: {old} -> {new}") });
        }
    }

    fn members<T: PartialEq + Display>(&mut self, what: &str, old: &[T], new: &[T]) {
        self.0.extend(new.iter().filter(|it| !old.contains(it)).map(|it| format!("{what} {it} added")));
        self.0.extend(old.iter().filter(|it| !new.contains(it)).map(|it| format!("{what} {it} removed")));
    }

    fn or(self, default: &str) -> String {
        if self.0.is_empty() { default.into() } else { self.0.join(", ") }
    }
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

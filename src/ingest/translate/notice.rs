//! The event that a Kubernetes Event states, in either API group. It is filed under the object that
//! it is about.

use super::Events;
use crate::api::{Container, ContainerKind, Event};
use crate::event::key::Key;
use crate::event::{Body, ContainerState, NetworkState, Role, SandboxState, SchedulingState, WatchType, What, kinds};
use crate::json::Json;

const COMBINED: &str = "(combined from similar events): ";

/// Returns the key to file it under.
pub(super) fn translate(object: Json, own: Key, body: &mut Body, events: &mut Events) -> Result<Vec<u8>, String> {
    let about = object.get("involvedObject").or(object.get("regarding"));
    let kind = kinds::qualified(about.get("apiVersion").str(), about.get("kind").str());
    let is_cluster_scoped = kinds::lookup(&kind).is_some_and(|known| !known.namespaced);
    let namespace = if is_cluster_scoped { "" } else { about.get("namespace").str() };
    let key = Key::new(&kind, namespace, about.get("name").str()).check().unwrap_or(own);
    body.set_role(Role::Notice);
    // Kubelets put the name where the UID belongs.
    body.uid = about.get("uid").as_str().filter(|uid| *uid != key.name).unwrap_or_default().into();
    body.notice_name = own.name.into();
    body.notice_namespace = if own.namespace == key.namespace { String::new() } else { own.namespace.into() };

    // An Event's expiry says nothing about its subject.
    if body.watch_type() != WatchType::Deleted {
        let (reason, message) = (object.get("reason").str(), object.get("message").or(object.get("note")).str());
        let times =
            ["lastTimestamp", "deprecatedLastTimestamp", "eventTime", "firstTimestamp", "deprecatedFirstTimestamp"];
        let at = (object.at(&["series", "lastObservedTime"]).time())
            .or_else(|| times.iter().find_map(|field| object.get(field).time()))
            .or_else(|| object.at(&["metadata", "creationTimestamp"]).time());
        let count = object.at(&["series", "count"]).or(object.get("count")).or(object.get("deprecatedCount"));
        let text = message.strip_prefix(COMBINED).unwrap_or(message);
        let first_at = ["firstTimestamp", "deprecatedFirstTimestamp", "eventTime"]
            .iter()
            .find_map(|field| object.get(field).time());
        let (warning, source) =
            (object.get("type").str() == "Warning", object.get("source").or(object.get("deprecatedSource")));
        let is_kubelets = object.get("reportingComponent").or(object.get("reportingController")).str() == "kubelet";
        let host = source.get("host").or(if is_kubelets { object.get("reportingInstance") } else { Json::ABSENT });
        events.push(Event {
            at,
            first_at: first_at.filter(|first| Some(*first) < at),
            host: if warning { host.string() } else { String::new() },
            reason: reason.into(),
            message: events.redactor.scrub(message).into_owned(),
            count: count.count().max(1),
            warning,
            fact: if key.kind == kinds::POD { about_pod(reason, text, about.get("fieldPath").str()) } else { None },
        });
    }
    Ok(key.encode())
}

pub fn sandbox_failure(message: &str) -> What {
    let signs = ["setup network", "set up network", "pod network sandbox", "NetworkPlugin cni"];
    match signs.iter().any(|sign| message.contains(sign)) {
        true => What::network(NetworkState::SetupFailed, Vec::new()),
        false => What::sandbox(SandboxState::Failed),
    }
}

fn about_pod(reason: &str, text: &str, field_path: &str) -> Option<What> {
    let mentions = |parts: &[&str]| parts.iter().any(|part| text.contains(part));
    let network = |state| What::network(state, Vec::new());
    let node_after = |words: &str| text.rsplit_once(words).map_or("", |(_, node)| node.trim());
    Some(match reason {
        "FailedCreatePodSandBox" => sandbox_failure(text),
        "FailedCreatePodContainer" | "FailedPrepareDynamicResources" => What::sandbox(SandboxState::Failed),
        "SandboxChanged" => What::sandbox(SandboxState::Lost),
        "FailedMount" | "FailedAttachVolume" | "FailedMapVolume" => What::sandbox(SandboxState::VolumeFailed),
        "NetworkNotReady" => network(NetworkState::NodeNotReady),
        "FailedKillPod" if mentions(&["destroy network", "teardown pod"]) => network(NetworkState::TeardownFailed),
        "AddedInterface" => {
            let listed = text.split(['[', ']']).nth(1).unwrap_or_default().split_whitespace();
            What::network(
                NetworkState::Assigned,
                listed.filter_map(|cidr| cidr.split('/').next()).map(String::from).collect(),
            )
        }
        "Scheduled" => What::scheduling(SchedulingState::Bound, node_after(" to ")),
        "FailedScheduling" => What::scheduling(SchedulingState::Unschedulable, ""),
        "Preempted" | "Preempting" => What::scheduling(SchedulingState::Preempted, node_after(" on node ")),
        "Evicted" => What::scheduling(SchedulingState::Evicted, ""),
        "TaintManagerEviction" if text.starts_with("Marking") => What::scheduling(SchedulingState::Evicted, ""),
        _ => return about_container(reason, text, field_path),
    })
}

fn about_container(reason: &str, text: &str, field_path: &str) -> Option<What> {
    let (list, name) = field_path.strip_suffix('}')?.split_once('{')?;
    let kind = match list {
        "spec.containers" => ContainerKind::Regular,
        "spec.initContainers" => ContainerKind::Init,
        "spec.ephemeralContainers" => ContainerKind::Ephemeral,
        _ => return None,
    };
    let is_about_pull = ["pull image", "pulling image", "ErrImage", "ImagePull"].iter().any(|part| text.contains(part));
    let state = match reason {
        "Pulling" => ContainerState::Pulling,
        "Pulled" => ContainerState::Pulled,
        "InspectFailed" | "ErrImageNeverPull" => ContainerState::PullFailed,
        "Failed" | "BackOff" if is_about_pull => ContainerState::PullFailed,
        "Failed" | "BackOff" => ContainerState::Waiting,
        "Created" => ContainerState::Created,
        "Started" => ContainerState::Started,
        "Unhealthy" => ContainerState::ProbeFailed,
        "Killing" => ContainerState::Stopping,
        _ => return None,
    };
    Some(What::Container(Container {
        state: state.into(),
        name: name.into(),
        kind: kind.into(),
        attempt: None,
        exit_code: 0,
    }))
}

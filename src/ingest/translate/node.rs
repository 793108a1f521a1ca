//! The events that a Node states. Heartbeat times are left out, so that a heartbeat changes nothing.

use super::{Events, condition_of};
use crate::api::{NodeDeclared, Taint};
use crate::event::{NetworkState, What};
use crate::json::Json;

pub(super) fn translate(spec: Json, status: Json, events: &mut Events) {
    let taint = |taint: Json| Taint {
        key: taint.get("key").string(),
        value: taint.get("value").string(),
        effect: taint.get("effect").string(),
    };
    let info = status.get("nodeInfo");
    let declared = NodeDeclared {
        taints: spec.get("taints").items().map(taint).collect(),
        unschedulable: spec.get("unschedulable").is_true(),
        allocatable: status.get("allocatable").string_map(),
        kubelet_version: info.get("kubeletVersion").string(),
        runtime_version: info.get("containerRuntimeVersion").string(),
        boot_id: info.get("bootID").string(),
        pod_cidrs: spec.get("podCIDRs").strings(),
    };
    events.state(What::Node(declared.into()), None);
    network(status, events);
}

pub(super) fn network(status: Json, events: &mut Events) {
    let (ready, unavailable) = (condition_of(status, "Ready"), condition_of(status, "NetworkUnavailable"));
    let broken = match () {
        _ if ready.get("message").str().contains("NetworkReady=false") => Some(ready),
        _ => Some(unavailable).filter(|condition| condition.get("status").str() == "True"),
    };
    if let Some(condition) = broken {
        events.explain(
            What::network(NetworkState::NodeNotReady, Vec::new()),
            condition.get("lastTransitionTime").time(),
            condition,
        );
    } else if ready.get("status").str() == "True" {
        events.state(What::network(NetworkState::NodeReady, Vec::new()), None);
    }
}

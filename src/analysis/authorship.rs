//! Who may be named for a change. A revision can also show others' writes that the record missed,
//! so a request is credited only with what its subresource lets it write.

use crate::api::Event;
use crate::event::{Body, Request, SchedulingState, What};

/// Empty if the record does not show who changed the field.
pub fn of_field(body: &Body, path: &str) -> String {
    let Request { actor, user_agent, subresource } = body.request();
    let may_write = match &**subresource {
        "status" => path.starts_with("status"),
        "scale" => path == "spec.replicas",
        "" => !path.starts_with("status") && path != "spec.nodeName" && path != "metadata.generation",
        _ => true,
    };
    match (&**actor, &**user_agent) {
        _ if !may_write => String::new(),
        // Controllers can share a user, and the kubelet's says what it is.
        (actor, agent) if actor.is_empty() || agent.is_empty() || actor.contains(agent) || agent == "kubelet" => {
            actor.into()
        }
        (actor, agent) => format!("{actor} ({agent})"),
    }
}

pub fn of_event(body: &Body, event: &Event) -> String {
    let path = match &event.fact {
        _ if event.count > 0 => return String::new(),
        Some(What::Scheduling(it)) if it.state() == SchedulingState::Bound => "spec.nodeName",
        Some(What::Workload(_)) | None if body.request().subresource == "scale" => "spec.replicas",
        Some(What::Deletion(_) | What::Lifecycle(_)) => "metadata",
        _ if event.is_declaration() => "spec",
        _ => "status",
    };
    of_field(body, path)
}

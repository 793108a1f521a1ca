//! The columns of each table.

use std::sync::Arc;

use crate::api::{Change, Container, Event, PodStartup, SkewGroup, SkewPoint, Subject};
use crate::cli::parquet::Cell::{Flag, Moment, Seconds, Text, Whole};
use crate::cli::parquet::Columns;
use crate::event::{ContainerState, What};

pub const EVENTS: Columns<Change> = &[
    ("time", Moment(|it| it.time)),
    ("seq", Whole(|it| it.seq.try_into().ok())),
    ("kind", Text(|it| of_subject(it, |it| &it.kind))),
    ("namespace", Text(|it| of_subject(it, |it| &it.namespace))),
    ("name", Text(|it| of_subject(it, |it| &it.name))),
    ("uid", Text(|it| of_subject(it, |it| &it.uid))),
    ("family", Text(|it| it.family.clone())),
    ("state", Text(|it| fact(it).map(state).unwrap_or_default())),
    ("condition", Text(|it| if let Some(What::Condition(it)) = fact(it) { it.r#type.clone() } else { String::new() })),
    ("container", Text(|it| container(it).map(|it| it.name.clone()).unwrap_or_default())),
    ("attempt", Whole(|it| attempt(fact(it)?).map(i64::from))),
    (
        "exit_code",
        Whole(|it| container(it).filter(|it| it.state() == ContainerState::Exited).map(|it| it.exit_code.into())),
    ),
    ("node", Text(node)),
    ("reason", Text(|it| of_event(it, |it| &it.reason))),
    ("message", Text(|it| of_event(it, |it| &it.message))),
    ("warning", Flag(|it| it.event.as_ref().is_some_and(|it| it.warning))),
    ("summary", Text(|it| it.summary.clone())),
    ("actor", Text(|it| it.actor.clone())),
    ("inferred", Flag(|it| it.inferred)),
];

/// The request groups them by workload, as `namespace/name`.
pub const STARTUPS: Columns<PodStartup> = &[
    ("created", Moment(|it| it.created)),
    ("namespace", Text(|it| it.namespace.clone())),
    ("name", Text(|it| it.name.clone())),
    ("uid", Text(|it| it.uid.clone())),
    ("workload", Text(|it| it.group.split_once('/').unwrap_or_default().1.into())),
    ("node", Text(|it| it.node.clone())),
    ("ready_seconds", Seconds(|it| it.ready_seconds)),
    ("sandbox_seconds", Seconds(|it| it.sandbox_seconds)),
    ("reported_seconds", Seconds(|it| it.reported_seconds)),
    ("sandbox_evidence", Text(|it| it.sandbox_evidence.clone())),
    ("stage_gated", Seconds(|it| stage(it, "gated"))),
    ("stage_unscheduled", Seconds(|it| stage(it, "unscheduled"))),
    ("stage_volumes", Seconds(|it| stage(it, "volumes"))),
    ("stage_sandbox", Seconds(|it| stage(it, "sandbox"))),
    ("stage_pulling", Seconds(|it| stage(it, "pulling"))),
    ("stage_init", Seconds(|it| stage(it, "init"))),
    ("stage_starting", Seconds(|it| stage(it, "starting"))),
    ("waiting_in", Text(|it| it.waiting_in.clone())),
    ("user_error", Flag(|it| it.user_error)),
    ("uncertain", Flag(|it| it.uncertain)),
];

pub const SKEW: Columns<(Arc<SkewGroup>, SkewPoint)> = &[
    ("time", Moment(|(_, it)| it.time)),
    ("seq", Whole(|(_, it)| it.seq.try_into().ok())),
    ("namespace", Text(|(it, _)| it.namespace.clone())),
    ("workload_kind", Text(|(it, _)| it.workload_kind.clone())),
    ("workload", Text(|(it, _)| it.workload.clone())),
    ("topology_key", Text(|(it, _)| it.topology_key.clone())),
    ("selector", Text(|(it, _)| it.selector.clone())),
    ("when_unsatisfiable", Text(|(it, _)| it.when_unsatisfiable.clone())),
    ("max_skew", Whole(|(it, _)| Some(it.max_skew.into()))),
    ("skew", Whole(|(_, it)| Some(it.skew.into()))),
    ("cause", Text(|(_, it)| it.trigger.clone())),
    ("detail", Text(|(_, it)| it.detail.clone())),
];

fn of_subject(change: &Change, field: fn(&Subject) -> &String) -> String {
    change.subject.as_ref().map(field).cloned().unwrap_or_default()
}

fn of_event(change: &Change, field: fn(&Event) -> &String) -> String {
    change.event.as_ref().map(field).cloned().unwrap_or_default()
}

fn fact(change: &Change) -> Option<&What> {
    change.event.as_ref()?.fact.as_ref()
}

fn container(change: &Change) -> Option<&Container> {
    if let What::Container(it) = fact(change)? { Some(it) } else { None }
}

fn state(fact: &What) -> String {
    let name = match fact {
        What::Sandbox(it) => it.state().as_str_name(),
        What::Network(it) => it.state().as_str_name(),
        What::Container(it) => it.state().as_str_name(),
        What::Scheduling(it) => it.state().as_str_name(),
        What::Deletion(it) => it.state().as_str_name(),
        What::Condition(it) => return it.status.clone(),
        What::Phase(it) => return it.name.clone(),
        What::Lifecycle(it) => return it.state.clone(),
        _ => "",
    };
    name.trim_start_matches("STATE_").to_lowercase()
}

fn attempt(fact: &What) -> Option<u32> {
    match fact {
        What::Sandbox(it) => it.attempt,
        What::Container(it) => it.attempt,
        _ => None,
    }
}

fn node(change: &Change) -> String {
    if let Some(What::Scheduling(it)) = fact(change) { it.node.clone() } else { of_event(change, |it| &it.host) }
}

fn stage(pod: &PodStartup, name: &str) -> Option<f64> {
    pod.stages.iter().find(|stage| stage.name == name).map(|stage| stage.seconds)
}

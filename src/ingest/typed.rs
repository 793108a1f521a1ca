//! Checks what a client appends, so that nothing is accepted which could not be replayed.

use kubetwin_storage::Record;

use super::translate::{check_counts, within_limit};
use super::{Redactor, Sighting, record_of};
use crate::api::{Event, NewRecord, Subject};
use crate::event::key::Key;
use crate::event::{
    Body, ContainerState, DeletionState, NetworkState, Role, SandboxState, SchedulingState, Source, WatchType, What,
    kinds,
};
use crate::json;
use crate::time::Time;

pub fn record_from_client(new: NewRecord, redactor: &Redactor) -> Result<Record, String> {
    let time = new.time.ok_or("it has no time")?;
    if !time.is_recordable() {
        return Err("its time is not between 1970 and 2199".into());
    }
    match (new.json.is_empty(), new.events.is_empty()) {
        (true, true) => Err("it has neither events nor an object".into()),
        (false, false) => Err("it has both events and an object; send them as two records".into()),
        (true, false) => statement(new, time, redactor),
        (false, true) => {
            let watch_type =
                if new.r#type.is_empty() { Some(WatchType::Modified) } else { WatchType::named(&new.r#type) };
            let sighting =
                Sighting::new(time, Source::Client, watch_type.ok_or("its type is not ADDED, MODIFIED or DELETED")?);
            let translated = json::parse(&mut new.json.into_bytes(), |object| record_of(object, sighting, redactor));
            Ok(translated.map_err(|problem| format!("its object is {problem}"))??.0)
        }
    }
}

/// A Kubernetes Event at its own time, as `echo_at_own_time` made it.
pub(super) fn echo(
    mut body: Body,
    subject: &Subject,
    time: Time,
    mut events: Vec<Event>,
    redactor: &Redactor,
) -> Result<Record, String> {
    let [event] = &mut events[..] else { return Err("it does not echo exactly one Event".into()) };
    event.message = redactor.scrub(&event.message).into_owned();
    (body.inferred, body.uid) = (true, subject.uid.clone());
    within_limit(body.into_record(&subject.key().check()?.encode(), time, &events.into_iter().collect()))
}

pub(super) fn statement(new: NewRecord, time: Time, redactor: &Redactor) -> Result<Record, String> {
    let NewRecord { subject, mut events, remark, .. } = new;
    let subject = subject.ok_or("it has no subject")?;
    let known = kinds::KNOWN.iter().find(|known| kinds::is_named(known.kind, &subject.kind));
    let key = Key::new(known.map_or(&subject.kind, |known| known.kind), &subject.namespace, &subject.name).check()?;
    match known.map(|known| known.namespaced) {
        Some(true) if key.namespace.is_empty() => return Err(format!("a {} needs a namespace", key.kind)),
        Some(false) if !key.namespace.is_empty() => return Err(format!("a {} has no namespace", key.kind)),
        _ => check_counts(&events)?,
    }
    for (number, event) in events.iter_mut().enumerate() {
        check(event, key.kind).map_err(|problem| format!("event {number} {problem}"))?;
        event.message = redactor.scrub(&event.message).into_owned();
        // A declaration stays undated, so that replicas share it.
        if !event.is_declaration() {
            event.at.get_or_insert(time);
        }
    }
    let is_remark = remark || events.iter().all(|event| matches!(event.fact, Some(What::Heartbeat(_))));
    let mut body = Body::new(if is_remark { Role::Remark } else { Role::Statement }, Source::Client);
    body.uid = subject.uid.clone();
    within_limit(body.into_record(&key.encode(), time, &events.into_iter().collect()))
}

fn check(event: &Event, kind: &str) -> Result<(), &'static str> {
    let is_about_pods = match event.fact.as_ref().ok_or("states no fact")? {
        What::Sandbox(it) if it.state() == SandboxState::Unspecified => return Err("has no state"),
        What::Network(it) if it.state() == NetworkState::Unspecified => return Err("has no state"),
        What::Container(it) if it.state() == ContainerState::Unspecified => return Err("has no state"),
        What::Scheduling(it) if it.state() == SchedulingState::Unspecified => return Err("has no state"),
        What::Deletion(it) if it.state() == DeletionState::Unspecified => return Err("has no state"),
        What::Container(it) if it.name.is_empty() => return Err("names no container"),
        What::Scheduling(it) if it.state() == SchedulingState::Bound && it.node.is_empty() => {
            return Err("names no node");
        }
        What::Condition(it) if it.r#type.is_empty() || !matches!(&*it.status, "True" | "False" | "Unknown") => {
            return Err("needs a type, and a status of True, False or Unknown");
        }
        What::Node(_) | What::Heartbeat(_) if kind != kinds::NODE => return Err("applies only to a Node"),
        What::Coverage(_) => return Err("is coverage, which only the twin itself records"),
        What::Pod(_) | What::Sandbox(_) | What::Container(_) | What::Scheduling(_) | What::Lifecycle(_) => true,
        _ => false,
    };
    if is_about_pods && kind != kinds::POD {
        return Err("applies only to a Pod");
    }
    if event.at.is_some_and(|at| !at.is_recordable()) {
        Err("has a time that is not between 1970 and 2199")
    } else {
        Ok(())
    }
}

//! The lines of an export: a timed watch stream that also says how each record was seen.
//!
//! Each line gives back exactly one record. Its `twin` field tells it from other people's lines, from
//! which coverage and history are worked out.

use std::io::{self, Write};

use kubetwin_storage::Record;
use serde::{Deserialize, Serialize};

use super::document::coverage_record;
use super::translate::within_limit;
use super::typed::{echo, statement};
use super::{Redactor, Sighting, record_of};
use crate::api::{self, Event, NewRecord, Subject};
use crate::event::key::Key;
use crate::event::{Body, PATCHED, Role, Source, WatchType, What};
use crate::json::{self, Json, Verbatim};
use crate::time::Time;

const BOOKMARK: &str = "BOOKMARK";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Provenance {
    #[serde(skip_serializing_if = "is_default")]
    source: String,
    #[serde(skip_serializing_if = "is_default")]
    actor: String,
    #[serde(skip_serializing_if = "is_default")]
    user_agent: String,
    #[serde(skip_serializing_if = "is_default")]
    subresource: String,
    #[serde(skip_serializing_if = "is_default")]
    inferred: bool,
    #[serde(skip_serializing_if = "is_default")]
    rewinds: bool,
    /// The record is older than the span, which starts then.
    #[serde(skip_serializing_if = "is_default")]
    grounds_of: Option<Time>,
    /// For a line with no object.
    #[serde(skip_serializing_if = "is_default")]
    subject: Option<Subject>,
    #[serde(skip_serializing_if = "is_default")]
    events: Vec<Event>,
    #[serde(skip_serializing_if = "is_default")]
    remark: bool,
    /// The Event's watch type, name and version.
    #[serde(skip_serializing_if = "is_default")]
    echoed: Option<(String, Subject, String)>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A record with no object is a bookmark, which readers of a watch pass over.
pub fn write_line(
    record: api::Record,
    start: Option<Time>,
    escape: fn(String) -> String,
    out: &mut impl Write,
) -> io::Result<()> {
    let api::Record { time, subject, source, r#type, actor, inferred, events, json, remark, .. } = record;
    let api::Record { user_agent, subresource, rewinds, echoed, echoed_version, .. } = record;
    let (line_type, object) =
        if json.is_empty() { (BOOKMARK, r#"{"kind":"Bookmark","metadata":{}}"#) } else { (&*r#type, &*json) };
    let provenance = Provenance {
        grounds_of: start.filter(|_| time < start),
        subject: subject.filter(|_| json.is_empty()),
        echoed: echoed.map(|event| (r#type.clone(), event, echoed_version)),
        source,
        actor,
        user_agent,
        subresource,
        inferred,
        rewinds,
        events,
        remark,
    };
    let (time, twin) = (time.unwrap_or_default(), escape(serde_json::to_string(&provenance)?));
    writeln!(out, r#"{{"time":"{time}","type":"{line_type}","twin":{twin},"object":{object}}}"#)
}

pub(super) struct Line {
    pub record: Record,
    /// Absent for what the twin worked out itself.
    pub kind: Option<String>,
    pub grounds_of: Option<Time>,
}

pub(super) fn read_line(line: Json, time: Time, verbatim: Verbatim, redactor: &Redactor) -> Result<Line, String> {
    let provenance: Provenance =
        serde_json::from_value(json::to_value(line.get("twin"))).map_err(|_| "its `twin` field is not as exported")?;
    let Provenance { grounds_of, subject, mut events, remark, echoed, .. } = provenance;
    let claimed = events.iter().flat_map(|event| match &event.fact {
        Some(What::Coverage(claim)) => [claim.from, claim.to].map(|time| time.or(Some(Time::from_seconds(-1)))),
        _ => [event.at, event.first_at],
    });
    if !claimed.chain([Some(time), grounds_of]).flatten().all(Time::is_recordable) {
        return Err("it lacks a time, or has one that is not between 1970 and 2199".into());
    }
    let watch_type = |name| WatchType::named(name).ok_or("its type is not ADDED, MODIFIED or DELETED");
    let source = Source::named(&provenance.source).unwrap_or(Source::Watch);
    let (record, kind) = match (line.get("type").str(), subject, &echoed) {
        (BOOKMARK, None, _) => {
            events.iter_mut().for_each(|claim| claim.message.clear());
            (within_limit(coverage_record(time, events))?, None)
        }
        (BOOKMARK, Some(subject), Some((line_type, event, version))) => {
            let mut body = Body::new(Role::Remark, source);
            body.set_watch_type(watch_type(line_type)?);
            body.set_version(version);
            (body.notice_namespace, body.notice_name) = (event.namespace.clone(), event.name.clone());
            (echo(body, &subject, time, events, redactor)?, None)
        }
        (BOOKMARK, subject, _) => {
            let record = statement(NewRecord { subject, events, remark, ..NewRecord::default() }, time, redactor)?;
            let kind = Key::decode(&record.entry.key).kind.into();
            (record, Some(kind))
        }
        (line_type, ..) => {
            let is_patch = line_type == PATCHED;
            let sighting = Sighting {
                inferred: provenance.inferred,
                rewinds: provenance.rewinds,
                is_patch,
                actor: &provenance.actor,
                user_agent: &redactor.scrub(&provenance.user_agent),
                subresource: &provenance.subresource,
                verbatim,
                ..Sighting::new(time, source, if is_patch { WatchType::Modified } else { watch_type(line_type)? })
            };
            record_of(line.get("object"), sighting, redactor).map(|(record, kind)| (record, Some(kind)))?
        }
    };
    Ok(Line { record, kind, grounds_of })
}

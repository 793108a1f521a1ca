//! Tells what one JSON document is, and gathers its records.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kubetwin_storage::Record;

use super::translate::{echo_at_own_time, record_of_removal};
use super::{Redactor, Sighting, audit, record_from_client, record_of};
use crate::api::{Coverage, NewRecord, Problem};
use crate::event::key::{self, Key};
use crate::event::{Body, CoverageState, Role, Source, WatchType, What, kinds};
use crate::json::{self, Json};
use crate::time::Time;

/// More would only bury the first.
pub(super) const PROBLEMS_LISTED_MAX: usize = 20;

/// The fields that say when something happened, as opposed to when something is due.
const PAST_TIME_FIELDS: [&str; 18] = [
    "completionTime",
    "creationTimestamp",
    "deprecatedFirstTimestamp",
    "deprecatedLastTimestamp",
    "eventTime",
    "finishedAt",
    "firstTimestamp",
    "lastHeartbeatTime",
    "lastObservedTime",
    "lastProbeTime",
    "lastTimestamp",
    "lastTransitionTime",
    "lastUpdateTime",
    "renewTime",
    "startTime",
    "startedAt",
    "time",
    "timeAdded",
];

/// The kinds that a source showed, and from when to when.
#[derive(Clone, Default)]
pub(super) struct Seen {
    pub kinds: BTreeMap<String, u64>,
    pub span: Option<(Time, Time)>,
}

impl Seen {
    pub fn merge(&mut self, other: &Self) {
        for (kind, count) in &other.kinds {
            *self.kinds.entry(kind.clone()).or_default() += count;
        }
        self.span = self.span.into_iter().chain(other.span).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    }

    fn add(&mut self, kind: String, time: Time) {
        *self.kinds.entry(kind).or_default() += 1;
        self.span = Some(self.span.map_or((time, time), |(from, to)| (from.min(time), to.max(time))));
    }

    /// Named by its content, so that importing a file again adds nothing.
    pub fn coverage(&self, state: CoverageState) -> Option<Record> {
        let (from, to) = self.span?;
        let kinds: BTreeSet<_> = self.kinds.keys().cloned().collect();
        let coverage = Coverage {
            state: state.into(),
            from: Some(from),
            to: Some(to),
            kinds: kinds.into_iter().collect(),
            ..Coverage::default()
        };
        let name = siphasher::sip::SipHasher13::new().hash(&prost::Message::encode_to_vec(&coverage));
        let body =
            Body::new(Role::Statement, if state == CoverageState::Listed { Source::List } else { Source::Watch });
        Some(body.into_record(
            key::coverage(&format!("{name:016x}")),
            to,
            &[What::Coverage(coverage.into()).at(None)],
            Bytes::new(),
        ))
    }
}

/// What some documents gave.
pub(super) struct Harvest<'a> {
    redactor: &'a Redactor,
    pub records: Vec<Record>,
    /// Records at an observed time, and records of lists.
    pub watched: Seen,
    pub listed: Seen,
    pub skipped: BTreeMap<&'static str, u64>,
    pub rejected: u64,
    pub problems: Vec<Problem>,
}

/// A document that has no time of its own. It waits until its whole list has been read.
pub(super) struct Untimed {
    pub newest: Option<Time>,
}

impl<'a> Harvest<'a> {
    pub fn new(redactor: &'a Redactor) -> Self {
        let (watched, listed) = Default::default();
        Self {
            redactor,
            records: Vec::new(),
            watched,
            listed,
            skipped: BTreeMap::new(),
            rejected: 0,
            problems: Vec::new(),
        }
    }

    pub fn read(&mut self, document: Json) -> Result<Option<Untimed>, String> {
        let (object, time) = (document.get("object"), document.get("time"));
        if object.is_object() && time.present().is_some() {
            let time =
                time.str().parse().map_err(|_| "its time is not in RFC 3339 form, such as 2027-01-02T03:12:00Z")?;
            let inferred = document.get("inferred").is_true();
            self.frame(document, Sighting { inferred, ..Sighting::new(time, Source::Watch, WatchType::Added) })?;
        } else if document.get("subject").is_object() && document.get("events").is_array() {
            self.statement(document)?;
        } else if audit::is_entry(document) {
            audit::read(document, self)?;
        } else if document.get("kind").str().ends_with("List") && document.at(&["metadata", "name"]).present().is_none()
        {
            // A list with items never gets here whole, so this one has none.
        } else if document.get("metadata").is_object() || object.is_object() {
            return Ok(Some(Untimed { newest: newest_time(document) }));
        } else {
            return Err("it is not a watch event, an audit entry or a Kubernetes object".into());
        }
        Ok(None)
    }

    /// Reads an untimed document, now that its list's moment is known.
    pub fn read_listed(&mut self, document: Json, sighting: Sighting) -> Result<(), String> {
        if document.get("metadata").is_object() {
            self.object(document, sighting)
        } else {
            self.frame(document, sighting)
        }
    }

    fn frame(&mut self, frame: Json, sighting: Sighting) -> Result<(), String> {
        match frame.get("type").str() {
            "BOOKMARK" | "ERROR" => {
                self.skip("bookmarks and watch errors");
                Ok(())
            }
            name => {
                let watch_type = WatchType::named(name).ok_or("its type is not ADDED, MODIFIED or DELETED")?;
                self.object(frame.get("object"), Sighting { watch_type, ..sighting })
            }
        }
    }

    pub fn object(&mut self, object: Json, sighting: Sighting) -> Result<(), String> {
        self.add(record_of(object, sighting, self.redactor)?, sighting);
        Ok(())
    }

    fn add(&mut self, (record, kind): (Record, String), sighting: Sighting) {
        let is_listed = sighting.source == Source::List || sighting.inferred;
        self.records.extend((is_listed && kind == kinds::EVENT).then(|| echo_at_own_time(&record)).flatten());
        self.records.push(record);
        if is_listed { &mut self.listed } else { &mut self.watched }.add(kind, sighting.time);
    }

    /// A deletion whose evidence names the object and does not show it.
    pub fn removal(&mut self, reference: Json, uid: &str, sighting: Sighting) -> Result<(), String> {
        let resource = format!("{}.{}", reference.get("resource").str(), reference.get("apiGroup").str());
        let known =
            kinds::KNOWN.iter().find(|known| known.kind != kinds::EVENT && kinds::is_named(known.kind, &resource));
        let Some(known) = known else {
            self.skip("audit entries for deletions that do not name the kind");
            return Ok(());
        };
        let namespace = if known.namespaced { reference.get("namespace").str() } else { "" };
        let subject = Key::new(known.kind, namespace, reference.get("name").str()).subject(uid);
        let sighting = Sighting { api_version: known.api_version, kind: known.kind, ..sighting };
        self.add(record_of_removal(&subject, sighting, self.redactor)?, sighting);
        Ok(())
    }

    /// A client's own events, as `export` writes them.
    fn statement(&mut self, document: Json) -> Result<(), String> {
        let mut text = Vec::new();
        json::write_like_kubectl(document, 0, &[], &mut text);
        let new: NewRecord = serde_json::from_slice(&text).map_err(|_| "its events are not typed events")?;
        let time = new.time.unwrap_or_default();
        let record = record_from_client(new, self.redactor)?;
        self.watched.add(Key::decode(&record.entry.key).kind.into(), time);
        self.records.push(record);
        Ok(())
    }

    pub fn skip(&mut self, reason: &'static str) {
        *self.skipped.entry(reason).or_default() += 1;
    }

    pub fn reject(&mut self, line: u64, message: String) {
        self.rejected += 1;
        if self.problems.len() < PROBLEMS_LISTED_MAX {
            self.problems.push(Problem { line, message });
        }
    }
}

fn newest_time(value: Json) -> Option<Time> {
    let of_field = |(key, value): (&str, Json)| match key {
        "spec" => newest_time(value.get("taints")).max(value.get("renewTime").time()),
        "labels" | "annotations" | "fieldsV1" | "data" => None,
        _ if value.as_str().is_some() => PAST_TIME_FIELDS.binary_search(&key).ok().and_then(|_| value.time()),
        _ => newest_time(value),
    };
    value.fields().map(of_field).chain(value.items().map(newest_time)).max().flatten()
}

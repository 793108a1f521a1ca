//! Tells what one JSON document is, and gathers its records.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use bytes::BytesMut;
use kubetwin_storage::Record;

use super::dump::Pack;
use super::framing::{self, Syntax};
use super::node_log::Clock;
use super::translate::{self, echo_at_own_time, record_in, record_of_removal};
use super::{Redactor, Sighting, audit, exported, lean, node_log, record_from_client};
use crate::api::{Coverage, Event, NewRecord, Problem};
use crate::event::key::{self, Key};
use crate::event::{Body, CoverageState, Role, Source, Stated, WatchType, What, kinds};
use crate::json::{self, Json, Verbatim};
use crate::time::Time;

/// More would only bury the first.
pub(super) const PROBLEMS_LISTED_MAX: usize = 20;

/// A function's input holds a batch, which holds log events, which hold entries.
const WRAPPERS_MAX: usize = 4;
const ROOM_BYTES: usize = 64 << 10;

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
        Some(coverage_record(to, vec![What::Coverage(coverage.into()).at(None)]))
    }
}

/// Named by its content, so that importing a file again adds nothing.
pub(super) fn coverage_record(time: Time, mut claims: Vec<Event>) -> Record {
    claims.retain(|event| matches!(event.fact, Some(What::Coverage(_))));
    let content: Vec<_> = claims.iter().flat_map(prost::Message::encode_to_vec).collect();
    let key = key::coverage(&format!("{:016x}", siphasher::sip::SipHasher13::new().hash(&content)));
    Body::new(Role::Statement, Source::Watch).into_record(&key, time, &Stated::from_iter(claims))
}

/// What some documents gave.
pub(super) struct Harvest<'a> {
    redactor: &'a Redactor,
    /// The documents that have no time yet.
    pub waiting: Pack,
    clock: Clock,
    /// For the next records. Another core frees them, which is slow for many small allocations.
    room: BytesMut,
    pub records: Vec<Record>,
    /// The records from before an exported span, each with the start of that span.
    pub grounds: Vec<(Record, Time)>,
    /// Records at an observed time, and records of lists.
    pub watched: Seen,
    pub listed: Seen,
    /// Lines of logs and of exports, which imply no coverage.
    pub logged: Seen,
    pub skipped: BTreeMap<&'static str, u64>,
    pub rejected: u64,
    pub problems: Vec<Problem>,
}

/// A document that has no time of its own. It waits until its whole list has been read.
pub(super) struct Untimed {
    pub newest: Option<Time>,
    /// The same for each revision of one object.
    pub identity: u64,
}

impl<'a> Harvest<'a> {
    pub fn new(redactor: &'a Redactor, clock: Clock) -> Self {
        let (watched, listed, logged) = Default::default();
        Self {
            redactor,
            waiting: Pack::default(),
            clock,
            room: BytesMut::new(),
            records: Vec::new(),
            grounds: Vec::new(),
            watched,
            listed,
            logged,
            skipped: BTreeMap::new(),
            rejected: 0,
            problems: Vec::new(),
        }
    }

    pub fn read_piece(&mut self, syntax: Syntax, line: u64, text: &[u8]) {
        let read = match syntax {
            Syntax::Json => self.read_json(line, text, 0),
            Syntax::Yaml => match framing::yaml_to_json(text) {
                Ok(json) => self.read_json(line, &json, 0),
                Err((further, problem)) => return self.reject(line + further, problem),
            },
            Syntax::Lines => match framing::stamped_json(text) {
                Some(json) => self.read_json(line, json, 0),
                None => self.log_line(&String::from_utf8_lossy(text)),
            },
        };
        read.unwrap_or_else(|problem| self.reject(line, problem));
    }

    fn read_json(&mut self, line: u64, text: &[u8], wrappers: usize) -> Result<(), String> {
        let read = |document: Json, verbatim: Verbatim| {
            let inner = Some(document).filter(|_| wrappers < WRAPPERS_MAX && !document.get("object").is_object());
            match inner.and_then(audit::managed::unwrap) {
                Some(texts) => texts.iter().for_each(|text| match text.trim_ascii_start().first() {
                    Some(b'{') => self.read_json(line, text, wrappers + 1).unwrap_or_else(|it| self.reject(line, it)),
                    _ => self.skip("cloud log lines that are not audit entries"),
                }),
                None => self
                    .read(document, verbatim)?
                    .into_iter()
                    .for_each(|untimed| self.waiting.push(line, verbatim.text, untimed)),
            }
            Ok(())
        };
        lean::parse(text, read).flatten()
    }

    fn log_line(&mut self, line: &str) -> Result<(), String> {
        match node_log::remark(line, self.clock)? {
            Some(remark) => {
                let time = remark.time.unwrap_or_default();
                self.records.push(record_from_client(remark, self.redactor)?);
                self.logged.add(kinds::POD.into(), time);
            }
            None => self.skip(node_log::OTHER_LINES),
        }
        Ok(())
    }

    fn read(&mut self, document: Json, verbatim: Verbatim) -> Result<Option<Untimed>, String> {
        let (object, time) = (document.get("object"), document.get("time"));
        if object.is_object() && time.present().is_some() {
            let time =
                time.str().parse().map_err(|_| "its time is not in RFC 3339 form, such as 2027-01-02T03:12:00Z")?;
            if document.get("twin").is_object() {
                self.exported(exported::read_line(document, time, verbatim, self.redactor)?, time);
            } else {
                let inferred = document.get("inferred").is_true();
                self.frame(
                    document,
                    Sighting { inferred, verbatim, ..Sighting::new(time, Source::Watch, WatchType::Added) },
                )?;
            }
        } else if document.get("subject").is_object() && document.get("events").is_array() {
            self.statement(document)?;
        } else if audit::is_entry(document) {
            audit::read(document, verbatim, self)?;
        } else if document.get("kind").str().ends_with("List") && document.at(&["metadata", "name"]).present().is_none()
        {
            // A list with items never gets here whole, so this one has none.
        } else if document.get("kind").str() == "Status" && document.get("status").as_str().is_some() {
            let message = self.redactor.scrub(document.get("message").str());
            return Err(format!("it is the API server's refusal, and no object: {message:.300}"));
        } else if let Some(object) = listed_object(document) {
            let names = ["uid", "namespace", "name"].map(|field| object.at(&["metadata", field]).str());
            let identity = foldhash::fast::FixedState::default().hash_one((object.get("kind").str(), names));
            return Ok(Some(Untimed { newest: newest_time(object), identity }));
        } else if let Some(line) = document.get("MESSAGE").as_str() {
            let micros = document.get("__REALTIME_TIMESTAMP").str().parse::<i64>();
            let stamp = micros.map(|it| format!("{} ", Time::from_nanos(it.saturating_mul(1000)))).unwrap_or_default();
            self.log_line(&format!("{stamp}{line}"))?;
        } else if document.get("logName").as_str().is_some() {
            self.skip("cloud log lines that are not audit entries");
        } else {
            return Err("it is not a watch event, an audit entry or a Kubernetes object".into());
        }
        Ok(None)
    }

    fn exported(&mut self, exported::Line { record, kind, grounds_of }: exported::Line, time: Time) {
        kind.into_iter().for_each(|kind| self.logged.add(kind, grounds_of.unwrap_or(time)));
        match grounds_of {
            Some(start) => self.grounds.push((record, start)),
            None => self.records.push(record),
        }
    }

    /// Reads an untimed document, now that its list's moment is known.
    pub fn read_listed(&mut self, document: Json, sighting: Sighting) -> Result<(), String> {
        match document.get("object").is_object() && !document.get("metadata").is_object() {
            true => self.frame(document, sighting),
            false => self.object(listed_object(document).unwrap_or(document), sighting),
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
        if self.room.capacity() < ROOM_BYTES / 16 {
            self.room = BytesMut::with_capacity(ROOM_BYTES);
        }
        let translated = record_in(&mut self.room, object, sighting, self.redactor)?;
        self.add(translated, sighting);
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
        let Some(known) = kind_in(reference) else {
            self.skip("audit entries for deletions that do not name the kind");
            return Ok(());
        };
        let namespace = if known.namespaced { reference.get("namespace").str() } else { "" };
        let subject = Key::new(known.kind, namespace, reference.get("name").str()).subject(uid);
        let sighting = Sighting { api_version: known.api_version, kind: known.kind, ..sighting };
        self.add(record_of_removal(&subject, sighting, self.redactor)?, sighting);
        Ok(())
    }

    /// A change whose evidence is a patch to the object that the audit entry names.
    pub fn patch(&mut self, entry: Json, mut patch: serde_json::Value, sighting: Sighting) -> Result<(), String> {
        let reference = entry.get("objectRef");
        let known =
            if reference.get("resource").str() == "bindings" { kinds::lookup(kinds::POD) } else { kind_in(reference) };
        let Some(known) = known else {
            self.skip("audit entries that patch other kinds");
            return Ok(());
        };
        patch["metadata"]["name"] =
            reference.get("name").or(entry.at(&["requestObject", "metadata", "name"])).str().into();
        if known.namespaced {
            patch["metadata"]["namespace"] = reference.get("namespace").str().into();
        }
        let sighting = Sighting {
            api_version: known.api_version,
            kind: known.kind,
            is_patch: true,
            verbatim: Verbatim::default(),
            ..sighting
        };
        json::parse(&mut patch.to_string().into_bytes(), |patch| self.object(patch, sighting)).flatten()
    }

    /// A client's own events, as `Append` takes them.
    fn statement(&mut self, document: Json) -> Result<(), String> {
        let new: NewRecord =
            serde_json::from_value(json::to_value(document)).map_err(|_| "its events are not typed events")?;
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
            self.problems.push(Problem { line, message, file: String::new() });
        }
    }
}

/// The document itself, or what a watch or an exporter of Events wrapped.
fn listed_object(document: Json) -> Option<Json> {
    let wrapped = ["object", "event", "jsonPayload"].map(|field| document.get(field));
    [document].into_iter().chain(wrapped).find(|it| it.get("metadata").is_object())
}

fn kind_in(reference: Json) -> Option<&'static kinds::Known> {
    let resource = format!("{}.{}", reference.get("resource").str(), reference.get("apiGroup").str());
    kinds::KNOWN.iter().find(|known| known.kind != kinds::EVENT && kinds::is_named(known.kind, &resource))
}

fn newest_time(value: Json) -> Option<Time> {
    let of_field = |(key, value): (&str, Json)| match key {
        "spec" => newest_time(value.get("taints")).max(value.get("renewTime").time()),
        "labels" | "annotations" | "fieldsV1" | "data" => None,
        _ if value.as_str().is_some() => PAST_TIME_FIELDS.binary_search(&key).ok().and_then(|_| value.time()),
        _ => newest_time(value),
    };
    let deletion = translate::deletion_requested(value);
    value.fields().map(of_field).chain(value.items().map(newest_time)).chain([deletion]).max().flatten()
}

//! Turns one sighting of a Kubernetes object into one record.
//!
//! Each event states a fact of this revision alone, so translation needs no earlier one.

mod declaration;
mod draft;
mod node;
mod notice;
mod placement;
mod pod;
mod workload;

use std::cell::RefCell;

use bytes::BytesMut;
pub use draft::draft_pod;
use foldhash::quality::FoldHasher;
use kubetwin_storage::Record;
pub(super) use notice::sandbox_failure;

use self::declaration::Declaration;
use super::Redactor;
use super::memo::Memo;
use crate::api::{Condition, Event, Metadata, Phase, Storage, Subject};
use crate::event::key::Key;
use crate::event::{
    Body, DeletionState, FACTS_MAX, Observation, Request, Role, Source, Stated, WatchType, What, kinds,
};
use crate::json::{Json, Verbatim};
use crate::time::Time;

/// The API server takes requests of at most 3 MiB, and a reply with this much fits gRPC's default 4 MiB.
pub const OBJECT_BYTES_MAX: usize = 3584 << 10;
const SPREAD_CONSTRAINTS_MAX: usize = 100;

thread_local! {
    static METADATA: RefCell<Memo<Declaration>> = RefCell::default();
    static EVIDENCE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// How an object was seen.
#[derive(Clone, Copy)]
pub struct Sighting<'a> {
    pub time: Time,
    pub inferred: bool,
    pub rewinds: bool,
    /// The object is only a patch to the one that it names.
    pub is_patch: bool,
    pub source: Source,
    pub watch_type: WatchType,
    pub actor: &'a str,
    pub user_agent: &'a str,
    pub subresource: &'a str,
    /// For an item of a typed list, which does not repeat them.
    pub api_version: &'a str,
    pub kind: &'a str,
    /// The text around the object, if it is at hand.
    pub verbatim: Verbatim<'a>,
}

impl Sighting<'_> {
    pub fn new(time: Time, source: Source, watch_type: WatchType) -> Self {
        Self {
            time,
            inferred: false,
            rewinds: false,
            is_patch: false,
            source,
            watch_type,
            actor: "",
            user_agent: "",
            subresource: "",
            api_version: "",
            kind: "",
            verbatim: Verbatim::default(),
        }
    }

    fn request(&self) -> Option<Box<Request>> {
        let Self { actor, user_agent, subresource, .. } = *self;
        ([actor, user_agent, subresource] != [""; 3]).then(|| {
            Request { actor: actor.into(), user_agent: user_agent.into(), subresource: subresource.into() }.into()
        })
    }
}

/// The record and the object's kind, or why there can be none.
pub fn record_of(object: Json, sighting: Sighting, redactor: &Redactor) -> Result<(Record, String), String> {
    record_in(&mut BytesMut::new(), object, sighting, redactor)
}

/// The same, with the record's memory taken from `room`.
pub(super) fn record_in(
    room: &mut BytesMut,
    object: Json,
    sighting: Sighting,
    redactor: &Redactor,
) -> Result<(Record, String), String> {
    if !sighting.time.is_recordable() {
        return Err("its time is not between 1970 and 2199".into());
    }
    let (own_version, own_kind) = (object.get("apiVersion").as_str(), object.get("kind").as_str());
    let bare_kind =
        own_kind.or(Some(sighting.kind).filter(|kind| !kind.is_empty())).unwrap_or_else(|| kind_by_shape(object));
    let default_version = || kinds::lookup(bare_kind).map_or("", |known| known.api_version);
    let api_version =
        own_version.or(Some(sighting.api_version).filter(|it| !it.is_empty())).unwrap_or_else(default_version);
    let kind = kinds::qualified(api_version, bare_kind);
    let metadata = object.get("metadata");
    let own_key = Key::new(&kind, metadata.get("namespace").str(), metadata.get("name").str()).check()?;

    let mut body = Body::new(if sighting.is_patch { Role::Patch } else { Role::Revision }, sighting.source);
    body.set_watch_type(sighting.watch_type);
    body.set_version(metadata.get("resourceVersion").str());
    body.inferred = sighting.inferred;
    body.request = sighting.request();
    sighting.rewinds.then(|| body.mark_rewind());
    let created = metadata.get("creationTimestamp").time().filter(|_| kind != kinds::EVENT).map(|time| time.seconds);
    let mut events = Events { stated: Stated::about(created), counts: Counts::default(), redactor };
    let key = if kind == kinds::EVENT {
        notice::translate(object, own_key, &mut body, &mut events)?
    } else {
        body.uid = metadata.get("uid").string();
        if sighting.is_patch {
            events.of_patch(object, &kind)
        } else {
            events.of_revision(object, &kind, sighting.watch_type)
        }
        own_key.encode()
    };
    events.counts.check()?;

    let missing = [("apiVersion", api_version, own_version), ("kind", bare_kind, own_kind)];
    let missing: Vec<_> =
        missing.iter().filter(|it| it.2.is_none() && !it.1.is_empty()).map(|it| (it.0, it.1)).collect();
    let record = EVIDENCE.with_borrow_mut(|evidence| {
        evidence.clear();
        redactor.write_object(object, &kind, &missing, sighting.verbatim, evidence);
        body.into_record_in(room, &key, sighting.time, &events.stated, evidence)
    });
    within_limit(record).map(|record| (record, kind))
}

/// For a deletion that is known without the object: a record whose evidence only names it.
pub(super) fn record_of_removal(
    subject: &Subject,
    sighting: Sighting,
    redactor: &Redactor,
) -> Result<(Record, String), String> {
    let mut stub = serde_json::json!({"metadata": {"name": subject.name, "uid": subject.uid}});
    if !subject.namespace.is_empty() {
        stub["metadata"]["namespace"] = subject.namespace.as_str().into();
    }
    let sighting = Sighting { watch_type: WatchType::Deleted, verbatim: Verbatim::default(), ..sighting };
    crate::json::parse(&mut stub.to_string().into_bytes(), |stub| record_of(stub, sighting, redactor)).flatten()
}

/// Deriving conditions and skew takes more than linear time in these.
#[derive(Clone, Copy, Default)]
struct Counts {
    facts: usize,
    constraints: usize,
}

impl Counts {
    fn of(event: &Event) -> Self {
        let Some(What::Pod(pod)) = &event.fact else { return Self { facts: 1, constraints: 0 } };
        Self {
            facts: 1 + pod.containers.len() + pod.readiness_gates.len(),
            constraints: pod.placement.as_ref().map_or(0, |it| it.spread.len()),
        }
    }

    fn and(self, other: Self) -> Self {
        Self { facts: self.facts + other.facts, constraints: self.constraints.max(other.constraints) }
    }

    fn check(&self) -> Result<(), String> {
        if self.facts > FACTS_MAX {
            Err(format!("it has more than the limit of {FACTS_MAX} containers, conditions and other facts"))
        } else if self.constraints > SPREAD_CONSTRAINTS_MAX {
            Err(format!("it has more than the limit of {SPREAD_CONSTRAINTS_MAX} spread constraints"))
        } else {
            Ok(())
        }
    }
}

pub(super) fn check_counts(events: &[Event]) -> Result<(), String> {
    events.iter().map(Counts::of).fold(Counts::default(), Counts::and).check()
}

/// The same Kubernetes Event again, at its own time and without its evidence. In a list, that is
/// the only history there is.
pub fn echo_at_own_time(record: &Record) -> Option<Record> {
    let notice = Observation::decode(record.entry.clone()).filter(|it| it.notice().is_some())?;
    let event = notice.facts().next()?.to_event();
    let Observation { entry, mut body, .. } = notice;
    // The end of its second, so that a watch's sighting of it comes first.
    let time = Time::from_seconds(event.at?.seconds + 1);
    body.set_role(Role::Remark);
    body.inferred = true;
    (time.as_nanos() < entry.time).then(|| body.into_record(&entry.key, time, &Stated::from_iter([event])))
}

pub(super) fn within_limit(record: Record) -> Result<Record, String> {
    if record.evidence.len().max(record.entry.body.len()) > OBJECT_BYTES_MAX {
        return Err(format!("it is over the limit of {} KiB for one object", OBJECT_BYTES_MAX >> 10));
    }
    Ok(record)
}

/// Support bundles save objects with no kind anywhere.
fn kind_by_shape(object: Json) -> &'static str {
    let shapes: [(&[&str], _); 4] = [
        (&["spec", "containers"], kinds::POD),
        (&["status", "nodeInfo"], kinds::NODE),
        (&["involvedObject"], kinds::EVENT),
        (&["regarding"], kinds::EVENT),
    ];
    shapes.into_iter().find(|(path, _)| object.at(path).present().is_some()).map_or("", |(_, kind)| kind)
}

struct Events<'a> {
    stated: Stated,
    counts: Counts,
    redactor: &'a Redactor,
}

impl Events<'_> {
    fn push(&mut self, event: Event) {
        self.counts = self.counts.and(Counts::of(&event));
        self.stated.push(event);
    }

    fn declare(&mut self, declaration: &Declaration) {
        self.counts = self.counts.and(declaration.counts);
        self.stated.push_encoded(None, declaration.as_ref());
    }

    fn state(&mut self, what: What, at: Option<Time>) {
        self.push(what.at(at));
    }

    /// With the `reason` and `message` of a condition, a container state or a status.
    fn explain(&mut self, what: What, at: Option<Time>, words: Json) {
        let message = self.redactor.scrub(words.get("message").str()).into_owned();
        self.push(Event { reason: words.get("reason").string(), message, ..what.at(at) });
    }

    fn of_revision(&mut self, object: Json, kind: &str, watch_type: WatchType) {
        let (metadata, spec, status) = (object.get("metadata"), object.get("spec"), object.get("status"));
        let hash = |hasher: &mut FoldHasher| {
            ["labels", "ownerReferences", "finalizers"].iter().for_each(|it| metadata.get(it).hash_into(hasher))
        };
        self.declare(
            &METADATA.with_borrow_mut(|memo| {
                memo.get(hash, || Declaration::of(What::Metadata(metadata_of(metadata).into())))
            }),
        );
        match kind {
            kinds::POD => pod::translate(metadata, spec, status, self),
            kinds::NODE => node::translate(spec, status, self),
            kinds::BUDGET => workload::translate_budget(spec, status, self),
            kinds::CLAIM | kinds::VOLUME => {
                let node_affinity = spec.at(&["nodeAffinity", "required"]).present().map(placement::node_affinity);
                self.state(What::Storage(Storage { volume: spec.get("volumeName").string(), node_affinity }), None);
            }
            _ if kinds::WORKLOADS.contains(&kind) => workload::translate(metadata, spec, status, self),
            _ => {}
        }
        self.of_any_kind(metadata, status);
        if watch_type == WatchType::Deleted {
            self.state(What::deletion(DeletionState::Removed, 0), None);
        }
    }

    /// Only what the patch states in full.
    fn of_patch(&mut self, patch: Json, kind: &str) {
        let (metadata, spec, status) = (patch.get("metadata"), patch.get("spec"), patch.get("status"));
        match (kind, spec.get("replicas").int()) {
            (kinds::POD, _) => pod::translate_patch(metadata, spec, status, self),
            (kinds::NODE, _) => node::network(status, self),
            (_, Some(replicas)) => {
                self.push(Event { reason: "Scaled".into(), message: format!("to {replicas}"), ..Event::default() })
            }
            _ => {}
        }
        self.of_any_kind(metadata, status);
    }

    fn of_any_kind(&mut self, metadata: Json, status: Json) {
        if let Some(phase) = status.get("phase").as_str() {
            self.explain(What::Phase(Phase { name: phase.into() }), None, status);
        }
        for condition in status.get("conditions").items().filter(|it| it.get("status").present().is_some()) {
            let reported =
                Condition { r#type: condition.get("type").string(), status: condition.get("status").string() };
            self.explain(What::Condition(reported), condition.get("lastTransitionTime").time(), condition);
        }
        if let Some(requested) = deletion_requested(metadata) {
            let grace = metadata.get("deletionGracePeriodSeconds").count();
            self.state(What::deletion(DeletionState::Requested, grace), Some(requested));
        }
    }
}

fn metadata_of(metadata: Json) -> Metadata {
    let controller = metadata.get("ownerReferences").items().find(|owner| owner.get("controller").is_true());
    Metadata {
        labels: metadata.get("labels").string_map(),
        owner: controller.map(|owner| Subject {
            kind: kinds::qualified(owner.get("apiVersion").str(), owner.get("kind").str()),
            namespace: String::new(),
            name: owner.get("name").string(),
            uid: owner.get("uid").string(),
        }),
        finalizers: metadata.get("finalizers").strings(),
    }
}

fn condition_of<'a>(status: Json<'a>, wanted: &str) -> Json<'a> {
    status.get("conditions").items().find(|condition| condition.get("type").str() == wanted).unwrap_or(Json::ABSENT)
}

/// A `deletionTimestamp` is the deadline, which lies the grace period after the request.
pub(super) fn deletion_requested(metadata: Json) -> Option<Time> {
    let deadline = metadata.get("deletionTimestamp").time()?;
    Some(Time::from_seconds(deadline.seconds - i64::from(metadata.get("deletionGracePeriodSeconds").count())))
}

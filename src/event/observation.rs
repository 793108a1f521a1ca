//! The body of a record. It is part of the format: add fields and variants, change none.

use bytes::BytesMut;
use kubetwin_storage::{Entry, Record, after_step, step};
use prost::Message;

use super::Fact;
use super::key::Key;
use super::wire::{Fields, put_bytes, put_length, put_number};
use crate::api::Event;
use crate::time::Time;

const SECONDS: u8 = 13;
const NANOS: u8 = 14;
const UNDATED: u8 = 15;

static UNKNOWN_REQUEST: Request =
    Request { actor: String::new(), user_agent: String::new(), subresource: String::new() };

/// What a record's evidence is, which decides how its events combine with earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
pub enum Role {
    /// A whole object. Its events replace all that was stated before.
    Revision = 0,
    /// A change to an object, unapplied. Its events replace only their own kind.
    Patch = 1,
    /// No evidence: a client's own events, which replace only their own kind.
    Statement = 2,
    /// A Kubernetes Event about the subject.
    Notice = 3,
    /// A remark about the subject, such as a line from a node's log. Like a notice, it does not show that the subject exists.
    Remark = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Source {
    Watch = 0,
    List = 1,
    Audit = 2,
    Client = 3,
    NodeLog = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum WatchType {
    Modified = 0,
    Added = 1,
    Deleted = 2,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Watch => "watch",
            Self::List => "list",
            Self::Audit => "audit",
            Self::Client => "client",
            Self::NodeLog => "node log",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Watch, Self::List, Self::Audit, Self::Client, Self::NodeLog].into_iter().find(|it| it.name() == name)
    }
}

impl WatchType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Modified => "MODIFIED",
            Self::Added => "ADDED",
            Self::Deleted => "DELETED",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Modified, Self::Added, Self::Deleted].into_iter().find(|known| known.name() == name)
    }
}

/// After it, as fields 13 to 15, come the events: each one's time, if it has one, and then the rest of it.
/// Apart from their times most events repeat, so the log keeps them once.
#[derive(Clone, PartialEq, Message)]
pub struct Body {
    #[prost(enumeration = "Role", tag = "1")]
    pub role: i32,
    #[prost(enumeration = "Source", tag = "2")]
    pub source: i32,
    #[prost(enumeration = "WatchType", tag = "3")]
    pub watch_type: i32,
    /// The record's time was worked out, not observed.
    #[prost(bool, tag = "4")]
    pub inferred: bool,
    #[prost(string, tag = "5")]
    pub uid: String,
    /// The subject's creation, in seconds.
    #[prost(int64, optional, tag = "6")]
    pub created: Option<i64>,
    /// The low half of the evidence's `resourceVersion`. Both halves are 0 if it has none, or no numeric one.
    #[prost(uint64, tag = "7")]
    version_low: u64,
    /// For a notice: the Kubernetes Event's own name, and its namespace if that is not the subject's.
    #[prost(string, tag = "8")]
    pub notice_name: String,
    #[prost(string, tag = "9")]
    pub notice_namespace: String,
    #[prost(message, optional, boxed, tag = "10")]
    pub request: Option<Box<Request>>,
    #[prost(message, optional, boxed, tag = "11")]
    oddities: Option<Box<Oddities>>,
    /// A hash of evidence that has no version, so that equal bodies mean equal records.
    #[prost(uint64, tag = "12")]
    fingerprint: u64,
}

/// The request that made a change, where the source says.
#[derive(Clone, PartialEq, Message)]
pub struct Request {
    #[prost(string, tag = "1")]
    pub actor: String,
    #[prost(string, tag = "2")]
    pub user_agent: String,
    /// What it was made to, such as `status`.
    #[prost(string, tag = "3")]
    pub subresource: String,
}

/// What hardly any record has. New fields go here, because the log packs only tags of one byte well.
#[derive(Clone, PartialEq, Message)]
struct Oddities {
    #[prost(uint64, tag = "1")]
    version_high: u64,
    #[prost(bool, tag = "2")]
    rewinds: bool,
}

impl Body {
    pub fn new(role: Role, source: Source) -> Self {
        Self { role: role.into(), source: source.into(), ..Self::default() }
    }

    /// Takes the fields in the order in which they are written, and stops at the events.
    #[inline]
    fn read(&mut self, fields: &mut Fields) -> Option<()> {
        let set = |field: &mut String, bytes: Option<&[u8]>| {
            field.clear();
            bytes.into_iter().try_for_each(|bytes| str::from_utf8(bytes).ok().map(|text| field.push_str(text)))
        };
        let Self {
            role,
            source,
            watch_type,
            inferred,
            uid,
            created,
            version_low,
            notice_name,
            notice_namespace,
            request,
            oddities,
            fingerprint,
        } = self;
        [*role, *source, *watch_type] = [1, 2, 3].map(|field| fields.number(field).unwrap_or(0) as i32);
        *inferred = fields.number(4).is_some();
        set(uid, fields.bytes(5))?;
        (*created, *version_low) = (fields.number(6).map(|it| it as i64), fields.number(7).unwrap_or(0));
        set(notice_name, fields.bytes(8))?;
        set(notice_namespace, fields.bytes(9))?;
        *request = fields.bytes(10).map(Message::decode).transpose().ok()?;
        *oddities = fields.bytes(11).map(Message::decode).transpose().ok()?;
        *fingerprint = fields.number(12).unwrap_or(0);
        fields.0.first().is_none_or(|tag| tag >> 3 >= SECONDS).then_some(())
    }

    pub fn version(&self) -> Option<u128> {
        let high = self.oddities.as_ref().map_or(0, |it| it.version_high);
        Some(u128::from(high) << 64 | u128::from(self.version_low)).filter(|&version| version > 0)
    }

    pub fn set_version(&mut self, resource_version: &str) {
        let version: u128 = resource_version.parse().unwrap_or_default();
        self.version_low = version as u64;
        if let high @ 1.. = (version >> 64) as u64 {
            self.oddities.get_or_insert_default().version_high = high;
        }
    }

    /// Whether a consistent list showed this version after a higher one, so that etcd was restored from a backup.
    pub fn rewinds(&self) -> bool {
        self.oddities.as_ref().is_some_and(|it| it.rewinds)
    }

    pub fn mark_rewind(&mut self) {
        self.oddities.get_or_insert_default().rewinds = true;
    }

    pub fn request(&self) -> &Request {
        self.request.as_deref().unwrap_or(&UNKNOWN_REQUEST)
    }

    /// For a record with no evidence.
    pub fn into_record(self, key: &[u8], time: Time, events: &Stated) -> Record {
        self.into_record_in(&mut BytesMut::new(), key, time, events, &[])
    }

    /// Takes the record's memory from `room`, which records that are freed together can share.
    pub fn into_record_in(
        mut self,
        room: &mut BytesMut,
        key: &[u8],
        time: Time,
        events: &Stated,
        evidence: &[u8],
    ) -> Record {
        self.created = events.created;
        if self.version().is_none() && !evidence.is_empty() {
            self.fingerprint = siphasher::sip::SipHasher13::new().hash(evidence);
        }
        let mut head = Vec::with_capacity(256);
        self.encode_raw(&mut head);
        room.reserve(key.len() + head.len() + events.bytes.len() + evidence.len());
        // Splitting waits for all earlier writes to reach the cache, so it comes before them.
        let mut split = |len| {
            let rest = room.split_off(len);
            std::mem::replace(room, rest)
        };
        let [key_room, body_room, evidence_room] =
            [key.len(), head.len() + events.bytes.len(), evidence.len()].map(&mut split);
        let fill = |mut room: BytesMut, pieces: &[&[u8]]| {
            pieces.iter().for_each(|piece| room.extend_from_slice(piece));
            room.freeze()
        };
        Record::new(
            fill(key_room, &[key]),
            time.as_nanos(),
            fill(body_room, &[&head, &events.bytes]),
            fill(evidence_room, &[evidence]),
        )
    }
}

/// Events in the form that a body holds them.
#[derive(Default)]
pub struct Stated {
    bytes: Vec<u8>,
    /// Becomes the body's `created`. Times count from there, which makes them short, and often the same among replicas.
    created: Option<i64>,
}

impl Stated {
    pub fn about(created: Option<i64>) -> Self {
        Self { bytes: Vec::with_capacity(1000), created }
    }

    pub fn push(&mut self, mut event: Event) {
        self.push_time(event.at.take());
        put_length(UNDATED, event.encoded_len(), &mut self.bytes);
        event.encode_raw(&mut self.bytes);
    }

    /// `undated` is an encoded event with no time.
    pub fn push_encoded(&mut self, at: Option<Time>, undated: &[u8]) {
        self.push_time(at);
        put_bytes(UNDATED, undated, &mut self.bytes);
    }

    fn push_time(&mut self, at: Option<Time>) {
        let Some(Time { seconds, nanos }) = at else { return };
        put_number(SECONDS, step(self.created.unwrap_or_default() as u64, seconds as u64), &mut self.bytes);
        if nanos != 0 {
            put_number(NANOS, nanos as u64, &mut self.bytes);
        }
    }
}

impl FromIterator<Event> for Stated {
    fn from_iter<I: IntoIterator<Item = Event>>(events: I) -> Self {
        let mut stated = Self::default();
        events.into_iter().for_each(|event| stated.push(event));
        stated
    }
}

/// A record as read back, without its evidence.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub entry: Entry,
    pub body: Body,
    /// When it takes effect. That is the entry's time, unless observed history overrules a guess.
    pub time: i64,
    /// Where in the entry's body its events begin.
    events_at: usize,
}

impl Observation {
    pub fn decode(entry: Entry) -> Option<Self> {
        let mut observation = Self::default();
        observation.decode_over(entry).map(|()| observation)
    }

    /// Becomes another record, in the memory that it has.
    pub fn decode_over(&mut self, entry: Entry) -> Option<()> {
        let mut rest = Fields(&entry.body);
        self.body.read(&mut rest)?;
        (self.time, self.events_at) = (entry.time, entry.body.len() - rest.0.len());
        self.entry = entry;
        Some(())
    }

    pub fn key(&self) -> Key<'_> {
        Key::decode(&self.entry.key)
    }

    /// Each event's time, and the rest of it still encoded.
    pub fn encoded_facts(&self) -> impl Iterator<Item = (Option<Time>, &[u8])> {
        let (mut rest, created) =
            (Fields(&self.entry.body[self.events_at..]), self.body.created.unwrap_or_default() as u64);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let at = rest.number(SECONDS).map(|it| Time {
                    seconds: after_step(created, it) as i64,
                    nanos: rest.number(NANOS).unwrap_or(0) as i32,
                });
                Some((at, rest.bytes(UNDATED)?))
            },
        )
    }

    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        self.encoded_facts().map_while(|(at, undated)| Fact::decode(at, undated))
    }

    /// The namespace and name of the Kubernetes Event that a notice holds.
    pub fn notice(&self) -> Option<(&str, &str)> {
        let Body { notice_name, notice_namespace, .. } = &self.body;
        let namespace = if notice_namespace.is_empty() { self.key().namespace } else { notice_namespace };
        (self.body.role() == Role::Notice).then_some((namespace, notice_name))
    }
}

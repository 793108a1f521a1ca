//! The body of a record. It is part of the format: add fields and variants, change none.

use bytes::Bytes;
use kubetwin_storage::{Entry, Record, get_varint, put_varint};
use prost::Message;
use prost::encoding::{DecodeContext, decode_key};

use super::Fact;
use super::key::Key;
use crate::api::Event;
use crate::time::Time;

const SECONDS_TAG: u8 = 13 << 3;
const NANOS_TAG: u8 = 14 << 3;
const UNDATED_TAG: u8 = 15 << 3 | 2;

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

/// Between its fields 12 and 16 come the events: each one's time, if it has one, and then the rest of it.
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
    /// The halves of the evidence's `resourceVersion`. Both are 0 if it has none, or no numeric one.
    #[prost(uint64, tag = "7")]
    version_low: u64,
    #[prost(uint64, tag = "16")]
    version_high: u64,
    /// For a notice: the Kubernetes Event's own name, and its namespace if that is not the subject's.
    #[prost(string, tag = "8")]
    pub notice_name: String,
    #[prost(string, tag = "9")]
    pub notice_namespace: String,
    #[prost(string, tag = "10")]
    pub actor: String,
    #[prost(string, tag = "11")]
    pub user_agent: String,
    /// What the actor's request was made to, such as `status`.
    #[prost(string, tag = "12")]
    pub subresource: String,
    /// A hash of evidence that has no version, so that equal bodies mean equal records.
    #[prost(fixed64, tag = "17")]
    fingerprint: u64,
    /// A consistent list showed this version after a higher one, so etcd was restored from a backup.
    #[prost(bool, tag = "18")]
    pub rewinds: bool,
}

impl Body {
    pub fn new(role: Role, source: Source) -> Self {
        Self { role: role.into(), source: source.into(), ..Self::default() }
    }

    pub fn version(&self) -> Option<u128> {
        Some(u128::from(self.version_high) << 64 | u128::from(self.version_low)).filter(|&version| version > 0)
    }

    pub fn set_version(&mut self, resource_version: &str) {
        let version: u128 = resource_version.parse().unwrap_or_default();
        (self.version_high, self.version_low) = ((version >> 64) as u64, version as u64);
    }

    pub fn into_record(mut self, key: Vec<u8>, time: Time, events: &Stated, evidence: Bytes) -> Record {
        if self.version().is_none() && !evidence.is_empty() {
            self.fingerprint = siphasher::sip::SipHasher13::new().hash(&evidence);
        }
        let Self { version_high, fingerprint, rewinds, .. } = self;
        let mut encoded = Vec::with_capacity(events.0.len() + 96 + self.notice_name.len());
        Self { version_high: 0, fingerprint: 0, rewinds: false, ..self }.encode_raw(&mut encoded);
        encoded.extend_from_slice(&events.0);
        Self { version_high, fingerprint, rewinds, ..Self::default() }.encode_raw(&mut encoded);
        Record::new(key.into(), time.as_nanos(), encoded.into(), evidence)
    }
}

/// Events in the form that a body holds them.
#[derive(Default)]
pub struct Stated(Vec<u8>);

impl Stated {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub fn push(&mut self, mut event: Event) {
        self.push_time(event.at.take());
        put_varint(event.encoded_len() as u64, &mut self.0);
        event.encode_raw(&mut self.0);
    }

    /// `undated` is an encoded event with no time.
    pub fn push_encoded(&mut self, at: Option<Time>, undated: &[u8]) {
        self.push_time(at);
        put_varint(undated.len() as u64, &mut self.0);
        self.0.extend_from_slice(undated);
    }

    fn push_time(&mut self, at: Option<Time>) {
        let (seconds, nanos) = (at.map(|at| at.seconds as u64), at.map(|at| at.nanos as u64).filter(|it| *it > 0));
        for (tag, number) in [(SECONDS_TAG, seconds), (NANOS_TAG, nanos)] {
            self.0.extend(number.map(|_| tag));
            number.into_iter().for_each(|number| put_varint(number, &mut self.0));
        }
        self.0.push(UNDATED_TAG);
    }
}

impl FromIterator<Event> for Stated {
    fn from_iter<I: IntoIterator<Item = Event>>(events: I) -> Self {
        let mut stated = Self::default();
        events.into_iter().for_each(|event| stated.push(event));
        stated
    }
}

/// Takes an event's time and the rest of it off the front.
#[inline]
fn next_event<'a>(bytes: &mut &'a [u8]) -> Option<(Option<Time>, &'a [u8])> {
    let mut field = |tag: u8| {
        let (number, len) = get_varint(bytes.strip_prefix(&[tag])?)?;
        *bytes = &bytes[1 + len..];
        Some(number)
    };
    let at = field(SECONDS_TAG).map(|it| Time { seconds: it as i64, nanos: field(NANOS_TAG).unwrap_or(0) as i32 });
    let len = usize::try_from(field(UNDATED_TAG)?).ok()?;
    Some((at, bytes.split_off(..len)?))
}

/// A record as read back, without its evidence.
#[derive(Clone, Debug)]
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
        let (mut body, mut rest, mut events_at) = (Body::default(), &entry.body[..], entry.body.len());
        while let Some(&tag) = rest.first() {
            if matches!(tag, SECONDS_TAG | UNDATED_TAG) {
                events_at = events_at.min(entry.body.len() - rest.len());
                next_event(&mut rest)?;
            } else {
                let (number, wire_type) = decode_key(&mut rest).ok()?;
                body.merge_field(number, wire_type, &mut rest, DecodeContext::default()).ok()?;
            }
        }
        Some(Self { body, time: entry.time, events_at, entry })
    }

    pub fn key(&self) -> Key<'_> {
        Key::decode(&self.entry.key)
    }

    /// Each event's time, and the rest of it still encoded.
    pub fn encoded_facts(&self) -> impl Iterator<Item = (Option<Time>, &[u8])> {
        let mut rest = &self.entry.body[self.events_at..];
        std::iter::from_fn(move || next_event(&mut rest))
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

//! The body of a record. It is part of the format: add fields and variants, change none.

use bytes::Bytes;
use kubetwin_storage::{Entry, Record};
use prost::Message;
use prost::encoding::decode_varint;

use super::Fact;
use super::key::Key;
use crate::api::Event;
use crate::time::Time;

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
    /// Each `Event`, after its length.
    #[prost(bytes = "bytes", tag = "7")]
    events: Bytes,
    /// The halves of the evidence's `resourceVersion`. Both are 0 if it has none, or no numeric one.
    #[prost(uint64, tag = "8")]
    version_low: u64,
    #[prost(uint64, tag = "9")]
    version_high: u64,
    /// For a notice: the Kubernetes Event's own name, and its namespace if that is not the subject's.
    #[prost(string, tag = "10")]
    pub notice_name: String,
    #[prost(string, tag = "11")]
    pub notice_namespace: String,
    #[prost(string, tag = "12")]
    pub actor: String,
    #[prost(string, tag = "13")]
    pub user_agent: String,
    /// A hash of evidence that has no version, so that equal bodies mean equal records.
    #[prost(fixed64, tag = "14")]
    fingerprint: u64,
    /// A consistent list showed this version after a higher one, so etcd was restored from a backup.
    #[prost(bool, tag = "15")]
    pub rewinds: bool,
    /// What the actor's request was made to, such as `status`.
    #[prost(string, tag = "16")]
    pub subresource: String,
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

    pub fn into_record(mut self, key: Vec<u8>, time: Time, events: &[Event], evidence: Bytes) -> Record {
        let mut encoded = Vec::with_capacity(if events.is_empty() { 0 } else { 1024 });
        for event in events {
            event.encode_length_delimited(&mut encoded).expect("a vector grows");
        }
        self.events = encoded.into();
        if self.version().is_none() && !evidence.is_empty() {
            self.fingerprint = siphasher::sip::SipHasher13::new().hash(&evidence);
        }
        Record::new(key.into(), time.as_nanos(), self.encode_to_vec().into(), evidence)
    }
}

/// A record as read back, without its evidence.
#[derive(Clone, Debug)]
pub struct Observation {
    pub entry: Entry,
    pub body: Body,
    /// When it takes effect. That is the entry's time, unless observed history overrules a guess.
    pub time: i64,
}

impl Observation {
    pub fn decode(entry: Entry) -> Option<Self> {
        Some(Self { body: Body::decode(entry.body.clone()).ok()?, time: entry.time, entry })
    }

    pub fn key(&self) -> Key<'_> {
        Key::decode(&self.entry.key)
    }

    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        let mut rest = &self.body.events[..];
        std::iter::from_fn(move || {
            let len = decode_varint(&mut rest).ok()?;
            Fact::decode(rest.split_off(..usize::try_from(len).ok()?)?)
        })
    }

    /// The namespace and name of the Kubernetes Event that a notice holds.
    pub fn notice(&self) -> Option<(&str, &str)> {
        let Body { notice_name, notice_namespace, .. } = &self.body;
        let namespace = if notice_namespace.is_empty() { self.key().namespace } else { notice_namespace };
        (self.body.role() == Role::Notice).then_some((namespace, notice_name))
    }
}

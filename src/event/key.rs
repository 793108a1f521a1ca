//! A subject's key in the log: kind, namespace and name, with a zero byte between them.
//!
//! The UID is not in the key. All the objects that ever had a name lie together, so that a record
//! with no UID can be resolved by time, and a new UID ends the old one.

use kubetwin_storage::{KeyRange, PINNED_PREFIX};

use crate::api::Subject;

/// Kubernetes allows 253 bytes for most names, and somewhat more for a few kinds.
const PART_BYTES_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key<'a> {
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Key<'a> {
    pub fn new(kind: &'a str, namespace: &'a str, name: &'a str) -> Self {
        Self { kind, namespace, name }
    }

    pub fn decode(bytes: &'a [u8]) -> Self {
        // The first two parts are too short for a search with vector instructions to pay.
        let split = |text: &'a str| {
            text.bytes().position(|byte| byte == 0).map_or((text, ""), |at| (&text[..at], &text[at + 1..]))
        };
        let (kind, rest) = split(str::from_utf8(bytes).unwrap_or_default());
        let (namespace, name) = split(rest);
        Self { kind, namespace, name }
    }

    pub fn encode(self) -> Vec<u8> {
        [self.kind.as_bytes(), self.namespace.as_bytes(), self.name.as_bytes()].join(&0)
    }

    pub fn check(self) -> Result<Self, String> {
        for (what, part) in [("kind", self.kind), ("namespace", self.namespace), ("name", self.name)] {
            if part.is_empty() && what != "namespace" {
                return Err(format!("it has no {what}"));
            } else if part.len() > PART_BYTES_MAX {
                return Err(format!("its {what} is over the limit of {PART_BYTES_MAX} bytes"));
            } else if memchr::memchr(0, part.as_bytes()).is_some() {
                return Err(format!("its {what} holds a zero byte"));
            }
        }
        Ok(self)
    }

    /// The keys under it. An empty namespace or name stands for all.
    pub fn range(self, namespaced: bool) -> KeyRange {
        match (namespaced && self.namespace.is_empty(), self.name) {
            (true, _) => KeyRange::prefix(&[self.kind.as_bytes(), &[0]].concat()),
            (false, "") => KeyRange::prefix(&self.encode()),
            (false, _) => KeyRange::only(&self.encode()),
        }
    }

    pub fn subject(self, uid: &str) -> Subject {
        Subject { kind: self.kind.into(), namespace: self.namespace.into(), name: self.name.into(), uid: uid.into() }
    }
}

/// As people write it: `Pod shop/cart`.
impl std::fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { kind, namespace, name } = self;
        if namespace.is_empty() { write!(f, "{kind} {name}") } else { write!(f, "{kind} {namespace}/{name}") }
    }
}

impl Subject {
    pub fn key(&self) -> Key<'_> {
        Key::new(&self.kind, &self.namespace, &self.name)
    }
}

/// Every subject, and none of the pinned records that describe the log itself.
pub fn all_subjects() -> KeyRange {
    KeyRange { start: vec![PINNED_PREFIX + 1].into(), end: None }
}

pub fn coverage(name: &str) -> Vec<u8> {
    Key::new("", "coverage", name).encode()
}

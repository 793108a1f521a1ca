//! What goes into the log, what comes out, and the ways to select it.

use bytes::Bytes;

/// etcd refuses objects over 1.5 MiB by default and recommends at most 8 MiB; JSON can double that.
pub const RECORD_BYTES_MAX: usize = 32 << 20;

/// Of the records under a key that starts with this byte, each segment repeats the newest in its
/// summary, so that they can be listed without reading the log.
pub const PINNED_PREFIX: u8 = 0;

/// A record without its evidence. Key, time and body together are its identity.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    /// Its bytes up to the first zero name its family, which summaries count.
    pub key: Bytes,
    /// Nanoseconds since the Unix epoch.
    pub time: i64,
    /// The store's arrival count, from 1. Appending assigns it.
    pub seq: u64,
    /// Packed as a protobuf message, though any bytes will do.
    pub body: Bytes,
}

impl Entry {
    pub(crate) fn position(&self) -> (&[u8], i64, u64) {
        (&self.key, self.time, self.seq)
    }

    pub(crate) fn family(&self) -> &[u8] {
        &self.key[..memchr::memchr(0, &self.key).unwrap_or(self.key.len())]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub entry: Entry,
    /// Packed as text, apart from the body, and read only on request.
    pub evidence: Bytes,
}

impl Record {
    pub fn new(key: Bytes, time: i64, body: Bytes, evidence: Bytes) -> Self {
        Self { entry: Entry { key, time, seq: 0, body }, evidence }
    }

    pub fn size(&self) -> usize {
        self.entry.key.len() + self.entry.body.len() + self.evidence.len()
    }
}

/// The keys from `start` up to, but not including, `end`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRange {
    pub start: Bytes,
    pub end: Option<Bytes>,
}

impl KeyRange {
    pub fn all() -> Self {
        Self::default()
    }

    pub fn only(key: &[u8]) -> Self {
        let end = Bytes::from([key, &[0]].concat());
        Self { start: end.slice(..key.len()), end: Some(end) }
    }

    pub fn prefix(prefix: &[u8]) -> Self {
        let end = prefix
            .iter()
            .rposition(|&byte| byte < u8::MAX)
            .map(|last| [&prefix[..last], &[prefix[last] + 1]].concat().into());
        Self { start: Bytes::copy_from_slice(prefix), end }
    }

    /// Whether it holds one key at most.
    pub fn is_single(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.strip_suffix(&[0]) == Some(&self.start))
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && self.ends_after(key)
    }

    /// The part that is not before a key, if there is any.
    pub fn from(&self, key: &Bytes) -> Option<Self> {
        self.ends_after(key).then(|| Self { start: key.max(&self.start).clone(), end: self.end.clone() })
    }

    /// The pieces that ascending keys inside the range cut it into.
    pub fn cut_at(&self, cuts: Vec<Bytes>) -> Vec<Self> {
        let starts = std::iter::once(&self.start).chain(&cuts).cloned();
        let ends = cuts.iter().cloned().map(Some).chain([self.end.clone()]);
        starts.zip(ends).map(|(start, end)| Self { start, end }).collect()
    }

    pub(crate) fn ends_after(&self, key: &[u8]) -> bool {
        self.end.as_deref().is_none_or(|end| key < end)
    }
}

/// The records up to a time, less those that a checkpoint or an earlier read already covers.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// A record is covered if neither its time nor its sequence number is above these.
    pub covered_time: i64,
    pub covered_seq: u64,
    pub until: i64,
}

impl Window {
    pub const ALL: Self = Self::until(i64::MAX);

    pub const fn until(until: i64) -> Self {
        Self { covered_time: i64::MIN, covered_seq: 0, until }
    }

    /// Both ends are included.
    pub fn between(from: i64, until: i64) -> Self {
        Self { covered_time: from.saturating_sub(1), covered_seq: u64::MAX, until }
    }

    pub(crate) fn contains(&self, time: i64, seq: u64) -> bool {
        self.may_touch(time, time, seq)
    }

    pub(crate) fn may_touch(&self, first_time: i64, last_time: i64, last_seq: u64) -> bool {
        first_time <= self.until && (last_time > self.covered_time || last_seq > self.covered_seq)
    }
}

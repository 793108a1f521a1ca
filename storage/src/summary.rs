//! What a segment says about itself. These messages are part of the format: add fields, change none.

use std::collections::BTreeMap;

use bytes::Bytes;
use rayon::prelude::*;

use crate::record::{Entry, PINNED_PREFIX};

/// Enough to place a checkpoint within a few percent of a segment.
const QUANTILES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Origin {
    /// Sealed from the write-ahead file.
    Live = 0,
    /// Written whole.
    Imported = 1,
    /// What was kept of the live segments that have expired.
    Base = 2,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Summary {
    #[prost(uint64, tag = "1")]
    pub first_seq: u64,
    #[prost(uint64, tag = "2")]
    pub last_seq: u64,
    #[prost(uint64, tag = "3")]
    pub records: u64,
    /// Ascending, from the earliest time to the latest, with equally many records between neighbours.
    #[prost(sint64, repeated, tag = "4")]
    pub times: Vec<i64>,
    #[prost(enumeration = "Origin", tag = "5")]
    pub origin: i32,
    /// The version of the code that made the bodies, as its caller named it.
    #[prost(uint32, tag = "6")]
    pub body_version: u32,
    /// How many records each family of keys has.
    #[prost(btree_map = "string, uint64", tag = "7")]
    pub families: BTreeMap<String, u64>,
    #[prost(message, repeated, tag = "8")]
    pinned: Vec<Pinned>,
    /// What was already lost when the file was written.
    #[prost(message, repeated, tag = "9")]
    pub losses: Vec<Loss>,
    /// Its records before this time are only the grounds of the state then. For a base, so are all live records.
    #[prost(sint64, optional, tag = "10")]
    pub horizon: Option<i64>,
    /// For a checkpoint: its records carry copies of evidence from the log.
    #[prost(bool, tag = "11")]
    pub has_copies: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Pinned {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(sint64, tag = "2")]
    time: i64,
    #[prost(uint64, tag = "3")]
    seq: u64,
    #[prost(bytes = "bytes", tag = "4")]
    body: Bytes,
}

/// Records that were acknowledged and can no longer be read.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct Loss {
    #[prost(string, tag = "1")]
    pub file: String,
    /// The span that the records lay in. An unknown end is the lowest or highest value.
    #[prost(sint64, tag = "2")]
    pub first_time: i64,
    #[prost(sint64, tag = "3")]
    pub last_time: i64,
    #[prost(uint64, tag = "4")]
    pub records: u64,
}

/// Describes records as they come, in order of key.
#[derive(Default)]
pub(crate) struct Summarizer {
    times: Vec<i64>,
    families: Vec<(Vec<u8>, u64)>,
    pinned: Vec<Pinned>,
}

impl Summarizer {
    pub fn add(&mut self, entry: &Entry) {
        let Entry { key, time, seq, body } = entry;
        self.times.push(*time);
        match self.families.last_mut().filter(|(family, _)| family == entry.family()) {
            Some((_, records)) => *records += 1,
            None => self.families.push((entry.family().into(), 1)),
        }
        if key.first() <= Some(&PINNED_PREFIX) {
            self.pinned.pop_if(|older| older.key == key);
            let [key, body] = [key, body].map(|bytes| Bytes::copy_from_slice(bytes));
            self.pinned.push(Pinned { key, time: *time, seq: *seq, body });
        }
    }

    pub fn append(&mut self, mut later: Self) {
        self.times.append(&mut later.times);
        self.families.append(&mut later.families);
        self.pinned.append(&mut later.pinned);
    }

    /// The caller fills in what the records do not say.
    pub fn finish(self) -> Summary {
        let (Self { mut times, families, pinned }, mut summary) = (self, Summary::default());
        times.par_sort_unstable();
        if times.len() > QUANTILES {
            times = (0..=QUANTILES).map(|step| times[step * (times.len() - 1) / QUANTILES]).collect();
        }
        for (family, records) in families {
            *summary.families.entry(String::from_utf8_lossy(&family).into_owned()).or_default() += records;
        }
        Summary { times, pinned, ..summary }
    }
}

impl Summary {
    /// The earliest and the latest time, if there is any record.
    pub fn span(&self) -> Option<(i64, i64)> {
        Some((*self.times.first()?, *self.times.last()?))
    }

    /// Whether it has all the other's records.
    pub(crate) fn holds(&self, other: &Self) -> bool {
        self.origin == other.origin && self.first_seq <= other.first_seq && other.last_seq <= self.last_seq
    }

    pub(crate) fn pinned(&self) -> impl Iterator<Item = Entry> {
        self.pinned.iter().cloned().map(|Pinned { key, time, seq, body }| Entry { key, time, seq, body })
    }

    /// Times, each with about how many records lead up to it.
    pub(crate) fn weighted_times(&self) -> impl Iterator<Item = (i64, u64)> {
        let weight = self.records.saturating_sub(1).div_ceil(self.times.len().max(2) as u64 - 1);
        self.times.iter().enumerate().map(move |(step, &time)| (time, if step == 0 { 1 } else { weight }))
    }
}

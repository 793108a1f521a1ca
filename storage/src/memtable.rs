//! The records of one write-ahead file, in memory until they are sealed.
//!
//! It only grows, so a snapshot shares it and ignores what came after its own last number.

use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use parking_lot::RwLock;

use crate::record::{Entry, KeyRange, Record, Window};
use crate::summary::{Loss, Summary};

pub(crate) struct Memtable {
    pub path: String,
    pub first_seq: u64,
    pub body_version: u32,
    pub losses: Vec<Loss>,
    contents: RwLock<Contents>,
}

#[derive(Default)]
struct Contents {
    /// In order of arrival.
    records: Vec<Record>,
    by_key: BTreeMap<Bytes, Vec<usize>>,
}

/// How much of a memtable a snapshot sees.
#[derive(Clone, Default)]
pub(crate) struct Extent {
    pub last_seq: u64,
    pub records: u64,
    /// In memory.
    pub bytes: u64,
    pub file_bytes: u64,
    pub span: Option<(i64, i64)>,
    pub families: BTreeMap<String, u64>,
}

impl Extent {
    pub fn may_touch(&self, window: Window) -> bool {
        self.span.is_some_and(|(first, last)| window.may_touch(first, last, self.last_seq))
    }

    pub fn add(&mut self, record: &Record) {
        let Entry { time, seq, .. } = record.entry;
        self.last_seq = self.last_seq.max(seq);
        self.records += 1;
        self.bytes += (record.size() + size_of::<Record>()) as u64;
        self.span = Some(self.span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        *self.families.entry(String::from_utf8_lossy(record.entry.family()).into_owned()).or_default() += 1;
    }
}

impl Memtable {
    pub fn new(path: String, first_seq: u64, body_version: u32, losses: Vec<Loss>) -> Self {
        Self { path, first_seq, body_version, losses, contents: RwLock::default() }
    }

    pub fn extend(&self, records: impl IntoIterator<Item = Record>, extent: &mut Extent) {
        let Contents { records: all, by_key } = &mut *self.contents.write();
        for record in records {
            extent.add(&record);
            by_key.entry(record.entry.key.clone()).or_default().push(all.len());
            all.push(record);
        }
    }

    pub fn scan(&self, range: &KeyRange, wanted: impl Fn(&Entry) -> bool, into: &mut Vec<Entry>) {
        let contents = self.contents.read();
        let keys = contents.by_key.range::<[u8], _>((Bound::Included(&*range.start), Bound::Unbounded));
        let positions = keys.take_while(|(key, _)| range.ends_after(key)).flat_map(|(_, positions)| positions);
        into.extend(positions.map(|&at| &contents.records[at].entry).filter(|entry| wanted(entry)).cloned());
    }

    pub fn describe(&self, summary: &mut Summary) {
        (summary.losses, summary.body_version) = (self.losses.clone(), self.body_version);
    }

    /// Every `step`th key of the range.
    pub fn sample_keys(&self, range: &KeyRange, step: usize) -> Vec<Bytes> {
        let contents = self.contents.read();
        let keys = contents.by_key.range::<[u8], _>((Bound::Included(&*range.start), Bound::Unbounded));
        keys.map(|(key, _)| key).take_while(|key| range.ends_after(key)).step_by(step).cloned().collect()
    }

    /// The records numbered `first_seq` to `last_seq`, in that order.
    pub fn records(&self, first_seq: u64, last_seq: u64) -> Vec<Record> {
        let records = &self.contents.read().records;
        let from = records.partition_point(|record| record.entry.seq < first_seq);
        records[from..].iter().take_while(|record| record.entry.seq <= last_seq).cloned().collect()
    }
}

//! Tells new records from those that the log already has.

use bytes::Bytes;
use foldhash::HashMap;
use rayon::prelude::*;
use twox_hash::XxHash3_128;

use crate::error::{Error, Result};
use crate::record::{KeyRange, RECORD_BYTES_MAX, Record, Window};
use crate::snapshot::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub seq: u64,
    /// False if an identical record was already there; `seq` is then that record's.
    pub is_new: bool,
}

/// `place` says where the rest of the record is.
pub(crate) struct Identity<Place> {
    pub key: Bytes,
    pub time: i64,
    body_hash: u128,
    /// Counts from 0 among the records that are numbered together.
    pub arrival: u32,
    pub place: Place,
}

impl<Place> Identity<Place> {
    pub fn of(Record { entry, .. }: &Record, key: Bytes, arrival: u32, place: Place) -> Self {
        Self { key, time: entry.time, body_hash: XxHash3_128::oneshot(&entry.body), arrival, place }
    }
}

pub(crate) fn check_sizes(records: &[Record]) -> Result<()> {
    records
        .iter()
        .find(|record| record.size() > RECORD_BYTES_MAX)
        .map_or(Ok(()), |it| Err(Error::RecordTooLarge(it.size())))
}

/// Gives each record its number, in order of arrival. Also returns them by key, time and arrival.
pub(crate) fn number<'a, Place: Sync>(
    snapshot: &Snapshot,
    records: &'a [Identity<Place>],
) -> Result<(Vec<Appended>, Vec<&'a Identity<Place>>)> {
    #[derive(Clone, Copy)]
    enum Twin {
        Stored(u64),
        Earlier(u32),
    }
    let mut sorted = Vec::from_iter(records);
    // The stable sort merges the runs of a batch, which are already in order.
    sorted.par_sort_by_key(|it| (&it.key[..], it.time, it.arrival));
    let (mut twins, mut reader, end) = (vec![None; records.len()], snapshot.reader(), snapshot.span().unzip().1);
    for same_key in sorted.chunk_by(|a, b| a.key == b.key) {
        let (first, last) = (same_key[0], same_key[same_key.len() - 1]);
        let scan = || reader.scan(&KeyRange::only(&first.key), Window::between(first.time, last.time));
        let stored = (Some(first.time) <= end).then(scan).transpose()?.unwrap_or_default();
        if stored.is_empty() && same_key.is_sorted_by(|a, b| a.time < b.time) {
            continue;
        }
        let stored = stored.iter().map(|it| ((it.time, XxHash3_128::oneshot(&it.body)), Twin::Stored(it.seq)));
        let mut known: HashMap<_, _> = stored.collect();
        for Identity { time, body_hash, arrival, .. } in same_key {
            twins[*arrival as usize] = known.get(&(*time, *body_hash)).copied();
            known.entry((*time, *body_hash)).or_insert(Twin::Earlier(*arrival));
        }
    }
    let (mut appended, mut last_seq) = (Vec::<Appended>::with_capacity(records.len()), snapshot.last_seq);
    for twin in twins {
        last_seq += u64::from(twin.is_none());
        appended.push(match twin {
            Some(Twin::Stored(seq)) => Appended { seq, is_new: false },
            Some(Twin::Earlier(at)) => Appended { seq: appended[at as usize].seq, is_new: false },
            None => Appended { seq: last_seq, is_new: true },
        });
    }
    Ok((appended, sorted))
}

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

pub(crate) struct Identity {
    pub key: Bytes,
    pub time: i64,
    body_hash: u128,
}

impl Identity {
    pub fn of(Record { entry, .. }: &Record) -> Self {
        Self { key: entry.key.clone(), time: entry.time, body_hash: XxHash3_128::oneshot(&entry.body) }
    }
}

pub(crate) fn check_sizes(records: &[Record]) -> Result<()> {
    records
        .iter()
        .find(|record| record.size() > RECORD_BYTES_MAX)
        .map_or(Ok(()), |it| Err(Error::RecordTooLarge(it.size())))
}

/// Gives each record its number. Also returns their order by key, time and arrival.
pub(crate) fn number(snapshot: &Snapshot, records: &[Identity]) -> Result<(Vec<Appended>, Vec<u32>)> {
    #[derive(Clone, Copy)]
    enum Twin {
        Stored(u64),
        Earlier(u32),
    }
    let record = |at: &u32| &records[*at as usize];
    let mut sorted: Vec<_> = records.iter().zip(0..).map(|(it, at)| (&it.key[..], it.time, at)).collect();
    sorted.par_sort_unstable();
    let (mut twins, mut reader) = (vec![None; records.len()], snapshot.reader());
    for same_key in sorted.chunk_by(|a, b| a.0 == b.0) {
        let ((key, first, _), (_, last, _)) = (same_key[0], same_key[same_key.len() - 1]);
        let stored = reader.scan(&KeyRange::only(key), Window::between(first, last))?;
        if stored.is_empty() && same_key.is_sorted_by(|a, b| a.1 < b.1) {
            continue;
        }
        let stored = stored.iter().map(|it| ((it.time, XxHash3_128::oneshot(&it.body)), Twin::Stored(it.seq)));
        let mut known: HashMap<_, _> = stored.collect();
        for (_, time, at) in same_key {
            let identity = (*time, record(at).body_hash);
            twins[*at as usize] = known.get(&identity).copied();
            known.entry(identity).or_insert(Twin::Earlier(*at));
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
    Ok((appended, sorted.into_iter().map(|(.., at)| at).collect()))
}

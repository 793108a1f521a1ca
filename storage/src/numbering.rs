//! Tells new records from those that the log already has.

use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::record::{KeyRange, RECORD_BYTES_MAX, Record, Window};
use crate::snapshot::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub seq: u64,
    /// False if an identical record was already there; `seq` is then that record's.
    pub is_new: bool,
}

/// Gives each record its number, and returns those that the log does not have yet.
pub(crate) fn number(snapshot: &Snapshot, records: Vec<Record>) -> Result<(Vec<Appended>, Vec<Record>)> {
    if let Some(record) = records.iter().find(|record| record.size() > RECORD_BYTES_MAX) {
        return Err(Error::RecordTooLarge(record.size()));
    } else if records.iter().any(|record| memchr::memchr(0, &record.evidence).is_some()) {
        return Err(Error::EvidenceNotText);
    }
    #[derive(Clone, Copy)]
    enum Twin {
        Stored(u64),
        Earlier(usize),
    }
    let mut order: Vec<usize> = (0..records.len()).collect();
    let identity = |at: usize| records[at].entry.identity();
    order.par_sort_unstable_by(|&a, &b| identity(a).cmp(&identity(b)).then(a.cmp(&b)));
    let mut twins = vec![None; records.len()];
    let mut reader = snapshot.reader();
    for same_key in order.chunk_by(|&a, &b| identity(a).0 == identity(b).0) {
        let (first, last) = (identity(same_key[0]), identity(same_key[same_key.len() - 1]));
        let mut stored = reader.scan(&KeyRange::only(first.0), Window::between(first.1, last.1))?;
        stored.sort_unstable_by(|a, b| a.identity().cmp(&b.identity()));
        for same in same_key.chunk_by(|&a, &b| identity(a) == identity(b)) {
            let found = stored.binary_search_by(|entry| entry.identity().cmp(&identity(same[0])));
            twins[same[0]] = found.ok().map(|at| Twin::Stored(stored[at].seq));
            same[1..].iter().for_each(|&at| twins[at] = Some(Twin::Earlier(same[0])));
        }
    }
    let (mut appended, mut fresh) = (Vec::<Appended>::new(), Vec::new());
    for (mut record, twin) in records.into_iter().zip(twins) {
        appended.push(match twin {
            Some(Twin::Stored(seq)) => Appended { seq, is_new: false },
            Some(Twin::Earlier(at)) => Appended { seq: appended[at].seq, is_new: false },
            None => {
                let seq = snapshot.last_seq + 1 + fresh.len() as u64;
                record.entry.seq = seq;
                fresh.push(record);
                Appended { seq, is_new: true }
            }
        });
    }
    Ok((appended, fresh))
}

//! Where checkpoints go, and making them.
//!
//! They are spaced by record count, in step with the size of the cluster. So a query reads a
//! bounded tail, and checkpoints stay a fixed share of the store.

use std::sync::Arc;

use bytes::Bytes;
use kubetwin_storage::{Checkpoint, KeyRange, Log, Reader, Record, Snapshot, Window};
use rayon::prelude::*;

use super::pieces;
use super::{Tuning, fold};
use crate::error::Result;
use crate::event::key;
use crate::view::SubjectState;

/// Enough to keep the cores busy. The last block of a part is short.
const PARTS: usize = 16;

pub fn are_due(snapshot: &Snapshot, tuning: Tuning) -> bool {
    snapshot.checkpoints().iter().any(|checkpoint| is_spoiled(snapshot, checkpoint, tuning))
        || next_time(snapshot, tuning).is_some()
}

pub fn update(log: &Log, tuning: Tuning) -> Result<()> {
    let snapshot = log.snapshot();
    log.remove_checkpoints(|checkpoint| is_spoiled(&snapshot, checkpoint, tuning))?;
    let mut done = i64::MIN;
    // Each comes after the last, so this ends even if what is written cannot be read back.
    while let Some(time) = next_time(&log.snapshot(), tuning).filter(|time| *time > done) {
        make(log, time, tuning)?;
        done = time;
    }
    Ok(())
}

/// A late record makes a query fold its subject again. A few are cheaper than a new checkpoint.
fn is_spoiled(snapshot: &Snapshot, checkpoint: &Checkpoint, tuning: Tuning) -> bool {
    let late = Window { covered_time: i64::MAX, covered_seq: checkpoint.seq, until: checkpoint.time };
    checkpoint.is_damaged()
        || snapshot.density(late).iter().map(|(_, records)| records).sum::<u64>() > tuning.late_records_max
}

/// The earliest time that is too far from the checkpoints around it.
fn next_time(snapshot: &Snapshot, tuning: Tuning) -> Option<i64> {
    let mut density = snapshot.density(Window::ALL).into_iter().peekable();
    let checkpoints = snapshot.checkpoints().iter().filter(|checkpoint| !checkpoint.is_damaged());
    let starts = std::iter::once(None).chain(checkpoints.clone().map(Some));
    for (start, end) in starts.zip(checkpoints.map(Some).chain([None])) {
        let end_time = end.map_or(i64::MAX, |checkpoint| checkpoint.time);
        let between: Vec<_> = std::iter::from_fn(|| density.next_if(|(time, _)| *time <= end_time)).collect();
        let records: u64 = between.iter().map(|(_, records)| records).sum();
        if records < tuning.checkpoint_records {
            continue;
        }
        let spacing = spacing(start, tuning);
        // The slack keeps a little late data from wedging a new checkpoint between two old ones.
        if records >= if end.is_some() { spacing + spacing / 2 } else { spacing } {
            let mut passed = 0;
            let due = between.iter().find(|(_, records)| {
                passed += records;
                passed >= spacing
            });
            if let Some(&(time, _)) = due.filter(|(time, _)| *time < end_time) {
                return Some(time);
            }
        }
    }
    None
}

fn spacing(previous: Option<&Arc<Checkpoint>>, tuning: Tuning) -> u64 {
    let subjects = previous.and_then(|checkpoint| checkpoint.keys().ok()).unwrap_or_default();
    tuning.checkpoint_records.max(subjects * tuning.checkpoint_records_per_subject)
}

/// In a long log, the objects that exist were last changed all over it. So every so often a checkpoint carries copies
/// of them, and only the log since then is read for the rest.
fn needs_copies(snapshot: &Snapshot, time: i64, tuning: Tuning) -> bool {
    let since = snapshot.copies_at(time).map_or(i64::MIN, |checkpoint| checkpoint.time + 1);
    let records: u64 = snapshot.density(Window::between(since, time)).iter().map(|(_, records)| records).sum();
    let subjects = snapshot.checkpoint_at(time).and_then(|checkpoint| checkpoint.keys().ok());
    subjects.is_some_and(|subjects| records > subjects * tuning.uncopied_records_per_subject)
}

fn make(log: &Log, time: i64, tuning: Tuning) -> Result<()> {
    let snapshot = log.snapshot();
    let has_copies = needs_copies(&snapshot, time, tuning);
    let start = || log.start_checkpoint(time, snapshot.last_seq(), has_copies);
    let make_part = |pieces: &[KeyRange]| {
        let (mut reader, mut part) = (snapshot.reader(), start());
        let mut add = |reader: &mut Reader, key: &Bytes, state: &SubjectState| {
            if !state.is_spent(time) {
                let revision = state.living().and_then(|life| life.revision).filter(|_| has_copies);
                let copy = revision.map(|revision| reader.evidence(key, revision.seq)).transpose()?.flatten();
                part.push(Record { entry: state.pack(key.clone()), evidence: copy.unwrap_or_default() });
            }
            Ok(())
        };
        pieces.iter().try_for_each(|piece| fold::for_each_state(&mut reader, piece, time, &mut add))?;
        part.end_part(reader.take_losses());
        Ok(part)
    };
    let (pieces, mut whole) = (pieces::at(&snapshot, &[key::all_subjects()], time)?, start());
    let parts = pieces.par_chunks(pieces.len().div_ceil(PARTS)).map(make_part).collect::<Result<Vec<_>>>()?;
    parts.into_iter().for_each(|part| whole.append(part));
    Ok(log.add_checkpoint(whole)?)
}

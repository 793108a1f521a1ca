//! Where checkpoints go, and making them.
//!
//! They are spaced by record count, in step with the size of the cluster. So a query reads a
//! bounded tail, and checkpoints stay a fixed share of the store.

use std::collections::BTreeSet;
use std::sync::Arc;

use kubetwin_storage::{Checkpoint, KeyRange, Log, Snapshot, Window};
use rayon::prelude::*;

use super::{Tuning, fold};
use crate::error::Result;
use crate::event::key;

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
        make(log, time)?;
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

fn make(log: &Log, time: i64) -> Result<()> {
    let snapshot = log.snapshot();
    let encode = |piece: &KeyRange| {
        let mut reader = snapshot.reader();
        let states = fold::states(&mut reader, piece, time)?;
        let kept = states.into_iter().filter(|(_, state)| !state.is_spent(time));
        Ok((kept.map(|(key, state)| (key, fold::encode(&state))).collect::<Vec<_>>(), reader.take_losses()))
    };
    let (mut builder, mut losses) = (log.start_checkpoint(time, snapshot.last_seq()), BTreeSet::new());
    for pieces in fold::pieces(&snapshot, &key::all_subjects(), time)?.chunks(rayon::current_num_threads()) {
        let (values, lost): (Vec<_>, Vec<_>) = pieces.par_iter().map(encode).collect::<Result<_>>()?;
        builder.extend(values.into_iter().flatten());
        losses.extend(lost.into_iter().flatten());
    }
    builder.set_losses(losses.into_iter().collect());
    Ok(log.add_checkpoint(builder)?)
}

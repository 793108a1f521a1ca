//! Drops the oldest recorded evidence, and keeps what the state at the new start of the record rests on.
//!
//! Imported segments are never touched.

use std::collections::BTreeSet;
use std::time::Duration;

use kubetwin_storage::{KeyRange, Log, MergeLimits, Origin, PINNED_PREFIX, Reader, Record, Snapshot, Summary, Window};
use rayon::prelude::*;

use super::objects::unexpired;
use super::pieces;
use super::{Tuning, fold};
use crate::error::Result;
use crate::event::{Observation, key};
use crate::view::{SubjectState, order};

/// Each expiry writes the whole base again, so it waits until it can drop this share of the limit.
const STEPS: u32 = 16;

#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub age: Option<Duration>,
    /// For recorded segments and all checkpoints.
    pub bytes: Option<u64>,
}

impl Retention {
    /// Only sealed records can expire, so segments must be small beside the limits.
    pub fn tune(self, tuning: Tuning) -> Tuning {
        let (bytes, span) =
            (self.bytes.unwrap_or(u64::MAX), self.age.map_or(u64::MAX, |age| (age / STEPS).as_nanos() as u64));
        let segment = MergeLimits { bytes: tuning.segment.bytes.min(bytes / u64::from(STEPS)), span, ..tuning.segment };
        Tuning { seal_bytes: tuning.seal_bytes.min(bytes / 4), segment, ..tuning }
    }

    pub fn seal_interval(self) -> Duration {
        self.age.map_or(Duration::MAX, |age| age / STEPS).min(Duration::from_secs(6 * 3600))
    }
}

/// Returns whether anything expired.
pub fn expire(log: &Log, retention: Retention, now: i64, last_seq_max: u64) -> Result<bool> {
    let snapshot = log.snapshot();
    let Some((last_seq, horizon)) = choose(&snapshot, retention, now, last_seq_max) else { return Ok(false) };
    let is_doomed = |summary: &Summary| summary.origin() != Origin::Imported && summary.last_seq <= last_seq;
    let (doomed, imported) = (snapshot.only(is_doomed), snapshot.only(|summary| summary.origin() == Origin::Imported));
    let keep = |piece: &KeyRange| {
        let mut readers = Readers { doomed: doomed.reader(), imported: imported.reader(), whole: snapshot.reader() };
        let mut kept = Vec::new();
        for records in fold::observations(readers.doomed.scan(piece, Window::ALL)?)?
            .chunk_by_mut(|a, b| a.entry.key == b.entry.key)
        {
            let grounds = readers.grounds(records, horizon)?;
            for Observation { entry, .. } in
                records.iter().filter(|it| it.entry.time > horizon || grounds.contains(&it.entry.seq))
            {
                let evidence = readers.doomed.evidence(&entry.key, entry.seq)?;
                kept.extend(evidence.map(|evidence| Record { entry: entry.clone(), evidence }));
            }
        }
        Ok((kept, readers.doomed.take_losses()))
    };

    let (mut base, mut losses) = (log.start_segment(), BTreeSet::new());
    base.extend(latest_claims(&doomed, horizon));
    for pieces in pieces::of_window(&doomed, &[key::all_subjects()], Window::ALL)?.chunks(rayon::current_num_threads())
    {
        let (kept, lost): (Vec<_>, Vec<_>) = pieces.par_iter().map(keep).collect::<Result<_>>()?;
        kept.into_iter().for_each(|kept| base.extend(kept));
        losses.extend(lost.into_iter().flatten());
    }
    losses.extend(doomed.losses().filter(|loss| Some(loss.last_time) > snapshot.horizon()).cloned());
    log.expire(last_seq, horizon, base, losses.into_iter().collect())?;
    Ok(true)
}

/// The last number to expire, and the time from which the record is then still whole.
fn choose(snapshot: &Snapshot, retention: Retention, now: i64, last_seq_max: u64) -> Option<(u64, i64)> {
    let recorded = || snapshot.segments().filter(|(summary, _)| summary.origin() != Origin::Imported);
    let live = recorded()
        .filter(|(summary, _)| summary.origin() == Origin::Live && summary.last_seq < snapshot.first_unsealed_seq());
    let live: Vec<_> = live.collect();
    // A stray future time does not keep a segment young. What is after the horizon is kept anyway.
    let end = |summary: &Summary| summary.times.iter().rev().copied().find(|time| *time <= now).unwrap_or(i64::MIN);

    let aged = retention.age.map_or(0, |age| {
        let before = |age: Duration| now.saturating_sub(age.as_nanos().try_into().unwrap_or(i64::MAX));
        let is_due = live.first().is_some_and(|(summary, _)| end(summary) < before(age.saturating_add(age / STEPS)));
        live.iter().take_while(|(summary, _)| is_due && end(summary) < before(age)).count()
    });
    let mut bytes = recorded().map(|(_, size)| size).sum::<u64>() + snapshot.checkpoint_bytes();
    let excess = retention.bytes.filter(|limit| bytes > *limit).map_or(0, |limit| {
        let is_over = |(_, size): &&(&Summary, u64)| {
            let was = bytes;
            bytes -= size;
            was > limit - limit / u64::from(STEPS)
        };
        // The newest segment stays even if the state alone is over the limit.
        live[..live.len().saturating_sub(1)].iter().take_while(is_over).count()
    });
    let doomed = &live[..aged.max(excess).min(live.partition_point(|(it, _)| it.last_seq <= last_seq_max))];
    let horizon = doomed.iter().map(|(summary, _)| end(summary)).chain(snapshot.horizon()).max()?;
    Some((doomed.last()?.0.last_seq, horizon.max(0)))
}

/// The recorder's last word stays, because it says where to resume.
fn latest_claims(doomed: &Snapshot, horizon: i64) -> Vec<Record> {
    let claims = doomed.pinned();
    let latest = claims.iter().map(|entry| entry.time).max().unwrap_or_default().min(horizon);
    let kept = claims.into_iter().filter(|entry| entry.key[0] == PINNED_PREFIX && entry.time >= latest);
    kept.map(|entry| Record { entry, evidence: Default::default() }).collect()
}

struct Readers<'a> {
    doomed: Reader<'a>,
    imported: Reader<'a>,
    whole: Reader<'a>,
}

impl Readers<'_> {
    /// The numbers to keep among one subject's expiring records.
    fn grounds(&mut self, expiring: &mut [Observation], horizon: i64) -> Result<BTreeSet<u64>> {
        let key = KeyRange::only(&expiring[0].entry.key);
        let mut history = fold::observations(self.whole.scan(&key, Window::until(horizon))?)?;
        if history.iter().any(order::is_guess) {
            // What a guess comes to depends on every observation around it.
            return Ok(history.iter().map(|record| record.entry.seq).collect());
        }
        order::arrange(&mut history);
        let mut state = SubjectState::default();
        state.fold(&history, horizon, &mut None);
        // A removal is needed for as long as a record that it overrules is kept.
        let is_kept_elsewhere = history.len() > expiring.iter().filter(|it| it.entry.time <= horizon).count()
            || expiring.iter().any(|it| it.entry.time > horizon)
            || !self.imported.scan(&key, Window::ALL)?.is_empty();
        let mut grounds: BTreeSet<_> =
            state.grounds().filter(|_| is_kept_elsewhere || !state.is_spent(horizon)).collect();
        history.retain(|record| record.notice().is_some());
        grounds.extend(unexpired(&mut history, horizon).map(|notice| notice.entry.seq));
        Ok(grounds)
    }
}

//! The states of many subjects in memory, moved forward record by record.
//!
//! The live views are a cursor that follows arrivals; a replay is one that follows time. A copy is
//! cheap and shares all that has not changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use kubetwin_storage::{KeyRange, Loss, Reader, Snapshot, Window};
use rayon::prelude::*;

use super::fold::{self, Progress};
use super::pieces;
use crate::error::Result;
use crate::event::{Observation, key};
use crate::view::{Cluster, Heard, Listener, MEMORY, SubjectState, Tracked};

/// After a larger import, loading afresh is quicker than taking its records one subject at a time.
const CATCH_UP_RECORDS_MAX: u64 = 20_000;
const PIECES_LOADED_MAX: usize = 256;

#[derive(Clone, Default)]
pub struct Cursor {
    pub cluster: Cluster,
    forgotten_at: Option<i64>,
    swept_at: Option<i64>,
    /// The last arrival that it has taken in.
    pub seq: u64,
    /// The damage met on the way.
    pub losses: Arc<BTreeSet<Loss>>,
}

/// What one core made of some records.
struct Stride<T> {
    subjects: Vec<(Bytes, Arc<Tracked>)>,
    changes: Vec<T>,
    losses: BTreeSet<Loss>,
}

impl Cursor {
    /// Holds no state, so every record counts as late, and its subject is folded from the log.
    pub fn unknowing(seq: u64) -> Self {
        Self { forgotten_at: Some(i64::MAX), seq, ..Self::default() }
    }

    pub fn at_end(snapshot: &Snapshot) -> Result<Self> {
        Self::at(snapshot, &[key::all_subjects()], snapshot.span().map_or(i64::MIN, |(_, end)| end))
    }

    pub fn at(snapshot: &Snapshot, ranges: &[KeyRange], time: i64) -> Result<Self> {
        let forgotten_at = snapshot.checkpoint_at(time).map(|checkpoint| checkpoint.time);
        let mut cursor = Self { forgotten_at, seq: snapshot.last_seq(), ..Self::default() };
        let load = |reader: &mut Reader, piece: &KeyRange| {
            let states = fold::states(reader, piece, time)?;
            let subjects = states.into_iter().map(|(key, state)| track(&key, state, time)).collect();
            Ok(Stride::<()> { subjects, changes: Vec::new(), losses: reader.take_losses() })
        };
        for pieces in pieces::at(snapshot, ranges, time)?.chunks(PIECES_LOADED_MAX) {
            cursor.take(pieces.par_iter().map_init(|| snapshot.reader(), load).collect::<Result<_>>()?);
        }
        Ok(cursor)
    }

    /// Takes in what has arrived since. `now` keeps a stray future time from making all else late.
    pub fn catch_up(&mut self, snapshot: &Snapshot, now: i64) -> Result<()> {
        if snapshot.last_seq() - self.seq > CATCH_UP_RECORDS_MAX {
            *self = Self::at_end(snapshot)?;
        } else {
            self.follow(snapshot, snapshot.last_seq(), None::<fn(Heard) -> Option<()>>)?;
        }
        if let Some((_, end)) = snapshot.span() {
            self.forget(end.min(now) - MEMORY);
        }
        Ok(())
    }

    /// Takes in the arrivals up to `last_seq`, and returns their changes, by subject.
    pub fn follow<T: Send>(
        &mut self,
        snapshot: &Snapshot,
        last_seq: u64,
        keep: Option<impl Fn(Heard) -> Option<T> + Sync>,
    ) -> Result<Vec<T>> {
        let (mut reader, arrivals) = (snapshot.reader(), self.seq + 1..=last_seq);
        let mut entries = reader.arrivals(*arrivals.start(), last_seq)?;
        entries.retain(|entry| key::all_subjects().contains(&entry.key));
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        // A cursor that keeps no state has no use for what comes after these records.
        let is_unknowing = self.forgotten_at == Some(i64::MAX);
        let until = entries.iter().map(|entry| entry.time).max().filter(|_| is_unknowing).unwrap_or(i64::MAX);
        let keep = keep
            .map(|keep| move |heard: Heard| arrivals.contains(&heard.observation().entry.seq).then(|| keep(heard))?);
        let stride = self.stride(&mut reader, fold::observations(entries)?, until, keep.as_ref())?;
        self.seq = last_seq;
        Ok(self.take(vec![stride]))
    }

    /// Takes in the records from just after its time up to `until`, and returns their changes, by subject.
    pub fn advance<T: Send>(
        &mut self,
        snapshot: &Snapshot,
        ranges: &[KeyRange],
        (from, until): (i64, i64),
        keep: impl Fn(Heard) -> Option<T> + Sync,
    ) -> Result<Vec<T>> {
        let window = Window::between(from, until);
        let keep = |heard: Heard| (heard.observation().time >= from).then(|| keep(heard))?;
        let stride = |reader: &mut Reader, piece: &KeyRange| {
            let records = fold::observations(reader.scan(piece, window)?)?;
            self.stride(reader, records, until, Some(&keep))
        };
        let pieces = pieces::of_window(snapshot, ranges, window)?;
        let strides = pieces.par_iter().map_init(|| snapshot.reader(), stride).collect::<Result<_>>()?;
        let changes = self.take(strides);
        self.forget(until);
        Ok(changes)
    }

    fn stride<T>(
        &self,
        reader: &mut Reader,
        mut records: Vec<Observation>,
        until: i64,
        keep: Option<&impl Fn(Heard) -> Option<T>>,
    ) -> Result<Stride<T>> {
        let (mut subjects, mut changes) = (Vec::new(), Vec::new());
        let mut listen = keep.map(|keep| |heard: Heard| changes.extend(keep(heard)));
        let mut listener: Listener = listen.as_mut().map(|listen| listen as _);
        for records in records.chunk_by_mut(|a, b| a.entry.key == b.entry.key) {
            let key = records[0].entry.key.clone();
            let known = self.cluster.subjects.get(&key);
            let applied_until = known.map(|known| known.applied_until).max(self.forgotten_at).unwrap_or(i64::MIN);
            let mut state = known.map(|known| known.state.clone()).unwrap_or_default();
            let progress = Progress { applied_until, forgotten_at: self.forgotten_at };
            fold::extend(reader, &mut state, progress, records, until, &mut listener)?;
            let newest = records.iter().map(|record| record.entry.time).fold(applied_until, i64::max);
            subjects.push(track(&key, state, newest));
        }
        Ok(Stride { subjects, changes, losses: reader.take_losses() })
    }

    fn take<T>(&mut self, strides: Vec<Stride<T>>) -> Vec<T> {
        let mut changes = Vec::new();
        for stride in strides {
            self.cluster.subjects.extend(stride.subjects);
            changes.extend(stride.changes);
            if !stride.losses.is_empty() {
                Arc::make_mut(&mut self.losses).extend(stride.losses);
            }
        }
        changes
    }

    /// Keeps memory in step with the cluster. It visits every subject, so it runs only now and then.
    fn forget(&mut self, now: i64) {
        if self.swept_at.is_some_and(|last| now < last + MEMORY / 3) {
            return;
        }
        let lapsed = self.cluster.subjects.iter().filter(|(_, it)| it.applied_until <= now && it.state.is_spent(now));
        for key in lapsed.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.cluster.subjects.remove(&key);
            self.forgotten_at = self.forgotten_at.max(Some(now));
        }
        self.swept_at = Some(now);
    }
}

/// Copies the key, which would otherwise keep its whole block in memory.
fn track(key: &[u8], mut state: SubjectState, applied_until: i64) -> (Bytes, Arc<Tracked>) {
    state.shrink();
    (Bytes::copy_from_slice(key), Tracked { state, applied_until }.into())
}

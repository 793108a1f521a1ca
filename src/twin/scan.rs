//! Goes through the objects that existed at a time, from the live views or else from the log.

use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use kubetwin_storage::{KeyRange, Reader};
use rayon::prelude::*;

use super::pieces::{self, Wave};
use super::reading::{Doubts, Found};
use super::{Reading, fold};
use crate::error::Result;
use crate::event::key::Key;
use crate::view::{Life, SubjectState};

const LIVE_SUBJECTS_PER_PIECE: usize = 1024;

/// Adds to what a piece of the keys has given so far, and says whether the answer rests on this object.
pub(super) trait Gather<T>: Fn(&mut Vec<T>, &mut Reader, &[u8], &Life) -> Result<bool> + Send + Sync {}

impl<T, G: Fn(&mut Vec<T>, &mut Reader, &[u8], &Life) -> Result<bool> + Send + Sync> Gather<T> for G {}

impl Reading {
    /// Visits the objects that existed at a time, in order of key, a wave of pieces at once.
    pub(super) fn scan<T: Send, G: Gather<T>>(
        self: &Arc<Self>,
        ranges: &[KeyRange],
        (at, wave): (i64, Wave),
        gather: G,
    ) -> Result<impl Iterator<Item = Result<Found<T>>> + Send + use<T, G>> {
        let reading = self.clone();
        Ok(pieces::waves(self.pieces(ranges, at)?, wave).map(move |pieces| reading.scan_pieces(&pieces, at, &gather)))
    }

    /// The same, all at once.
    pub(super) fn scan_all<T: Send>(&self, ranges: &[KeyRange], at: i64, gather: impl Gather<T>) -> Result<Found<T>> {
        self.scan_pieces(&self.pieces(ranges, at)?, at, &gather)
    }

    fn scan_pieces<T: Send>(&self, pieces: &[KeyRange], at: i64, gather: &impl Gather<T>) -> Result<Found<T>> {
        let scan = |reader: &mut Reader, piece| self.scan_piece(reader, piece, at, gather);
        match pieces {
            [only] => scan(&mut self.snapshot.reader(), only),
            _ => Ok(Found::from_iter(
                pieces.par_iter().map_init(|| self.snapshot.reader(), scan).collect::<Result<Vec<_>>>()?,
            )),
        }
    }

    pub(super) fn collect<T: Send>(
        self: &Arc<Self>,
        ranges: &[KeyRange],
        at: i64,
        map: impl Fn(Key, &Life) -> Option<T> + Send + Sync,
    ) -> Result<Found<T>> {
        self.scan_all(ranges, at, |items: &mut Vec<T>, _: &mut Reader, key: &[u8], life: &Life| {
            Ok(map(Key::decode(key), life).map(|item| items.push(item)).is_some())
        })
    }

    fn pieces(&self, ranges: &[KeyRange], at: i64) -> Result<Vec<KeyRange>> {
        let Some(live) = self.live_at(at) else { return pieces::at(&self.snapshot, ranges, at) };
        let cut = |range: &KeyRange| {
            let keys = live.cluster.subjects.range::<_, Bytes>(bounds(range)).map(|(key, _)| key.clone());
            range.cut_at(keys.step_by(LIVE_SUBJECTS_PER_PIECE).skip(1).collect())
        };
        Ok(ranges.iter().flat_map(cut).collect())
    }

    fn scan_piece<T>(
        &self,
        reader: &mut Reader,
        piece: &KeyRange,
        at: i64,
        gather: &impl Gather<T>,
    ) -> Result<Found<T>> {
        let (live, mut found) = (self.live_at(at), Found { items: Vec::new(), doubts: Doubts::default() });
        let mut visit = |reader: &mut Reader, key: &Bytes, state: &SubjectState| {
            if let Some(life) = state.living()
                && gather(&mut found.items, reader, key, life)?
            {
                found.doubts.oldest_sighting = found.doubts.oldest_sighting.min(life.seen);
            }
            Ok(())
        };
        if let Some(live) = live {
            reader.expect_objects_of(at);
            let mut tracked = live.cluster.subjects.range::<_, Bytes>(bounds(piece));
            tracked.try_for_each(|(key, it)| visit(reader, key, &it.state))?;
        } else {
            fold::for_each_state(reader, piece, at, &mut visit)?;
        }
        found.doubts.losses = reader.take_losses();
        found.doubts.losses.extend(live.iter().flat_map(|live| live.losses.iter().cloned()));
        Ok(found)
    }
}

fn bounds(range: &KeyRange) -> (Bound<&Bytes>, Bound<&Bytes>) {
    (Bound::Included(&range.start), range.end.as_ref().map_or(Bound::Unbounded, Bound::Excluded))
}

//! Divides ranges of keys among the cores.

use kubetwin_storage::{Checkpoint, KeyRange, Snapshot, Window};

use super::fold::tail_of;
use crate::error::Result;

/// Enough work for a core to be worth handing over, and little enough for a stalled client to hold.
const BLOCKS_PER_PIECE: usize = 8;
const KEYS_PER_PIECE: usize = 256;

/// Cuts ranges into pieces that can be folded apart.
pub fn at(snapshot: &Snapshot, ranges: &[KeyRange], until: i64) -> Result<Vec<KeyRange>> {
    since(snapshot, ranges, until, until)
}

/// The same, for a fold that must hear of everything after `base`.
pub fn since(snapshot: &Snapshot, ranges: &[KeyRange], base: i64, until: i64) -> Result<Vec<KeyRange>> {
    let checkpoint = snapshot.checkpoint_at(base).map(|it| &**it);
    split(snapshot, ranges, tail_of(checkpoint, until), checkpoint)
}

pub fn of_window(snapshot: &Snapshot, ranges: &[KeyRange], window: Window) -> Result<Vec<KeyRange>> {
    split(snapshot, ranges, window, None)
}

fn split(
    snapshot: &Snapshot,
    ranges: &[KeyRange],
    window: Window,
    checkpoint: Option<&Checkpoint>,
) -> Result<Vec<KeyRange>> {
    let mut pieces = Vec::new();
    for range in ranges {
        pieces.extend(snapshot.split(range, window, checkpoint, BLOCKS_PER_PIECE)?);
    }
    Ok(pieces)
}

/// How many pieces each core takes at a time. Many in a row waste least, but what they give is held in memory.
#[derive(Clone, Copy)]
pub enum Wave {
    OfObjects = 3,
    OfSummaries = 16,
}

/// The pieces to read at a time. The first wave has one for each core, for a reader that wants only the start.
pub fn waves(pieces: Vec<KeyRange>, wave_size: Wave) -> impl Iterator<Item = Vec<KeyRange>> {
    let (mut pieces, mut size) = (pieces.into_iter(), rayon::current_num_threads());
    std::iter::from_fn(move || {
        let (mut wave, mut room) = (Vec::new(), size * KEYS_PER_PIECE);
        while room > 0
            && let Some(piece) = pieces.next()
        {
            room = room.saturating_sub(if piece.is_single() { 1 } else { KEYS_PER_PIECE });
            wave.push(piece);
        }
        size = wave_size as usize * rayon::current_num_threads();
        Some(wave).filter(|wave| !wave.is_empty())
    })
}

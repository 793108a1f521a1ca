//! Divides a range of keys among the cores.

use kubetwin_storage::{KeyRange, Snapshot, Window};

use super::fold::tail_of;
use crate::error::Result;

/// Enough work for a core to be worth handing over, and little enough for a stalled client to hold.
const BLOCKS_PER_PIECE: usize = 8;
const KEYS_PER_PIECE: usize = 256;

/// Cuts a range into pieces that can be folded apart.
pub fn at(snapshot: &Snapshot, range: &KeyRange, until: i64) -> Result<Vec<KeyRange>> {
    since(snapshot, range, until, until)
}

/// The same, for a fold that must hear of everything after `base`.
pub fn since(snapshot: &Snapshot, range: &KeyRange, base: i64, until: i64) -> Result<Vec<KeyRange>> {
    let checkpoint = snapshot.checkpoint_at(base).map(|it| &**it);
    Ok(snapshot.split(range, tail_of(checkpoint, until), checkpoint, BLOCKS_PER_PIECE)?)
}

pub fn of_window(snapshot: &Snapshot, range: &KeyRange, window: Window) -> Result<Vec<KeyRange>> {
    Ok(snapshot.split(range, window, None, BLOCKS_PER_PIECE)?)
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

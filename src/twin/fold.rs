//! The state of a range of subjects at a time: a checkpoint, plus the records that it does not cover.
//!
//! A subject whose records do not simply follow its checkpointed state is folded again, alone,
//! from further back.

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bytes::Bytes;
use kubetwin_storage::{Checkpoint, Entry, KeyRange, Reader, Snapshot, Window};

use crate::error::{Error, ErrorKind, Result};
use crate::event::Observation;
use crate::view::{Listener, SubjectState, order};

const ENCODING: Configuration<LittleEndian, Varint, Limit<{ 1 << 30 }>> = bincode::config::standard().with_limit();
const NOT_PROTOBUF: u8 = 0;
/// Enough work for a core to be worth handing over, and little enough for a stalled client to hold.
const BLOCKS_PER_PIECE: usize = 8;
const KEYS_PER_PIECE: usize = 256;

/// How far a state has got.
#[derive(Clone, Copy)]
pub struct Progress {
    /// A record at or before this time is late.
    pub applied_until: i64,
    /// When spent states were last dropped, if ever.
    pub forgotten_at: Option<i64>,
}

impl Progress {
    pub fn of(checkpoint: Option<&Checkpoint>) -> Self {
        let time = checkpoint.map(|checkpoint| checkpoint.time);
        Self { applied_until: time.unwrap_or(i64::MIN), forgotten_at: time }
    }
}

pub fn encode(state: &SubjectState) -> Bytes {
    bincode::encode_to_vec((NOT_PROTOBUF, state), ENCODING).expect("a vector grows").into()
}

pub fn observations(entries: impl IntoIterator<Item = Entry>) -> Result<Vec<Observation>> {
    let decode = |entry: Entry| {
        let seq = entry.seq;
        Observation::decode(entry)
            .ok_or_else(|| Error::new(ErrorKind::DataLoss, format!("record {seq} cannot be decoded")))
    };
    entries.into_iter().map(decode).collect()
}

/// Cuts a range into pieces that can be folded apart.
pub fn pieces(snapshot: &Snapshot, range: &KeyRange, until: i64) -> Result<Vec<KeyRange>> {
    pieces_since(snapshot, range, until, until)
}

/// The same, for a fold that must hear of everything after `base`.
pub fn pieces_since(snapshot: &Snapshot, range: &KeyRange, base: i64, until: i64) -> Result<Vec<KeyRange>> {
    let checkpoint = snapshot.checkpoint_at(base).map(|it| &**it);
    Ok(snapshot.split(range, tail_of(checkpoint, until), checkpoint, BLOCKS_PER_PIECE)?)
}

pub fn pieces_of_window(snapshot: &Snapshot, range: &KeyRange, window: Window) -> Result<Vec<KeyRange>> {
    Ok(snapshot.split(range, window, None, BLOCKS_PER_PIECE)?)
}

/// The pieces to read at a time: first one for each core, for a reader that wants only the start, and then a few.
pub fn waves(pieces: Vec<KeyRange>) -> impl Iterator<Item = Vec<KeyRange>> {
    let (mut pieces, mut size) = (pieces.into_iter(), rayon::current_num_threads());
    std::iter::from_fn(move || {
        let (mut wave, mut room) = (Vec::new(), size * KEYS_PER_PIECE);
        while room > 0
            && let Some(piece) = pieces.next()
        {
            room = room.saturating_sub(if piece.is_single() { 1 } else { KEYS_PER_PIECE });
            wave.push(piece);
        }
        size = 4 * rayon::current_num_threads();
        Some(wave).filter(|wave| !wave.is_empty())
    })
}

fn tail_of(checkpoint: Option<&Checkpoint>, until: i64) -> Window {
    checkpoint.map_or(Window::until(until), |checkpoint| checkpoint.tail(until))
}

/// In order of key.
pub fn states(reader: &mut Reader, range: &KeyRange, until: i64) -> Result<Vec<(Bytes, SubjectState)>> {
    states_from(reader, range, until, until, &mut None)
}

/// Starts from a checkpoint no later than `base`, so the listener hears of every change after that.
fn states_from(
    reader: &mut Reader,
    range: &KeyRange,
    base: i64,
    until: i64,
    listener: &mut Listener,
) -> Result<Vec<(Bytes, SubjectState)>> {
    let (checkpoint, restored) = restore(reader, range, base);
    let mut tail = observations(reader.scan(range, tail_of(checkpoint, until))?)?;
    let mut states = Vec::with_capacity(restored.len());
    let mut restored = restored.into_iter().peekable();
    for records in tail.chunk_by_mut(|a, b| a.entry.key == b.entry.key) {
        let key = records[0].entry.key.clone();
        states.extend(std::iter::from_fn(|| restored.next_if(|(other, _)| *other < key)));
        let mut state = restored.next_if(|(other, _)| *other == key).map(|(_, state)| state).unwrap_or_default();
        extend(reader, &mut state, Progress::of(checkpoint), records, until, listener)?;
        states.push((key, state));
    }
    states.extend(restored);
    // An observation after `until` can overrule a guess before it, and leaves no trace in the tail.
    for (key, state) in states.iter_mut().filter(|(_, state)| checkpoint.is_some() && state.rests_on_a_guess()) {
        if future(reader, key, until)?.iter().any(order::is_observed_revision) {
            *state = refold(reader, key, i64::MIN, until, &mut None)?;
        }
    }
    Ok(states)
}

/// Passes over damaged checkpoints, which reading them takes out of use.
fn restore<'a>(
    reader: &mut Reader<'a>,
    range: &KeyRange,
    base: i64,
) -> (Option<&'a Checkpoint>, Vec<(Bytes, SubjectState)>) {
    let decode =
        |entry: Entry| Some((entry.key, bincode::borrow_decode_from_slice(entry.body.get(1..)?, ENCODING).ok()?.0));
    while let Some(checkpoint) = reader.snapshot().checkpoint_at(base) {
        match reader.restore(checkpoint, range).ok().and_then(|entries| entries.into_iter().map(decode).collect()) {
            Some(states) => return (Some(checkpoint), states),
            None => drop(checkpoint.condemn()),
        }
    }
    (None, Vec::new())
}

/// Brings one subject's state to `until`, given those of its records that the state has not seen.
/// If it has to be folded again, the listener also hears of changes that it has heard before.
pub fn extend(
    reader: &mut Reader,
    state: &mut SubjectState,
    progress: Progress,
    records: &mut [Observation],
    until: i64,
    listener: &mut Listener,
) -> Result<()> {
    order::arrange(records);
    let Some(first) = records.first() else { return Ok(()) };
    let key = &first.entry.key;
    let earliest = records.iter().map(|record| record.entry.time).min().unwrap_or_default();
    let overrules_guess = state.rests_on_a_guess() && records.iter().any(order::is_observed_revision);
    if earliest <= progress.applied_until {
        *state = refold(reader, key, earliest - 1, until, listener)?;
    } else if overrules_guess || progress.forgotten_at.is_some_and(|time| state.may_recall(records, time)) {
        *state = refold(reader, key, i64::MIN, until, listener)?;
    } else if records.iter().any(order::is_guess) {
        let mut with_future = [records, &*future(reader, key, until)?].concat();
        with_future.iter_mut().for_each(|record| record.time = record.entry.time);
        order::arrange(&mut with_future);
        if state.rests_on_a_guess() && with_future.iter().any(order::is_observed_revision) {
            *state = refold(reader, key, i64::MIN, until, listener)?;
        } else {
            state.fold(&with_future, until, listener);
        }
    } else {
        state.fold(records, until, listener);
    }
    Ok(())
}

fn refold(reader: &mut Reader, key: &[u8], base: i64, until: i64, listener: &mut Listener) -> Result<SubjectState> {
    Ok(states_from(reader, &KeyRange::only(key), base, until, listener)?.pop().unwrap_or_default().1)
}

pub fn future(reader: &mut Reader, key: &[u8], until: i64) -> Result<Vec<Observation>> {
    let Some(after) = until.checked_add(1) else { return Ok(Vec::new()) };
    observations(reader.scan(&KeyRange::only(key), Window::between(after, i64::MAX))?)
}

//! The state of a range of subjects at a time: a checkpoint, plus the records that it does not cover.
//!
//! A subject whose records do not simply follow its checkpointed state is folded again, alone,
//! from further back.

use bytes::Bytes;
use kubetwin_storage::{Checkpoint, Entry, KeyRange, Reader, Window};

use crate::error::{Error, ErrorKind, Result};
use crate::event::Observation;
use crate::view::{Listener, SubjectState, order};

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

pub fn observations(entries: impl IntoIterator<Item = Entry>) -> Result<Vec<Observation>> {
    let decode = |entry: Entry| {
        let mut record = Observation::default();
        decode_over(&mut record, entry).map(|()| record)
    };
    entries.into_iter().map(decode).collect()
}

#[inline]
fn decode_over(record: &mut Observation, entry: Entry) -> Result<()> {
    let seq = entry.seq;
    record.decode_over(entry).ok_or_else(|| Error::new(ErrorKind::DataLoss, format!("record {seq} cannot be decoded")))
}

pub fn tail_of(checkpoint: Option<&Checkpoint>, until: i64) -> Window {
    checkpoint.map_or(Window::until(until), |checkpoint| checkpoint.tail(until))
}

/// What the last subject was decoded into. The next is much the same, and is decoded over it.
#[derive(Default)]
struct Spare {
    state: SubjectState,
    records: Vec<Observation>,
}

type Visit<'a> = dyn FnMut(&mut Reader, &Bytes, &SubjectState) -> Result<()> + 'a;

/// Shows each subject's state in turn, in order of key.
pub fn for_each_state(reader: &mut Reader, range: &KeyRange, until: i64, visit: &mut Visit) -> Result<()> {
    let (checkpoint, mut spare) = (reader.snapshot().checkpoint_at(until).map(|it| &**it), Spare::default());
    let tail = tail_of(checkpoint, until);
    for slice in reader.snapshot().slices(range, tail, checkpoint)? {
        for part in reader.narrow(&slice, tail, checkpoint) {
            fold_from(reader, &part, (until, until), &mut spare, &mut None, visit)?;
        }
    }
    Ok(())
}

/// In order of key.
pub fn states(reader: &mut Reader, range: &KeyRange, until: i64) -> Result<Vec<(Bytes, SubjectState)>> {
    let mut states = Vec::new();
    for_each_state(reader, range, until, &mut |_, key, state| {
        states.push((key.clone(), state.clone()));
        Ok(())
    })?;
    Ok(states)
}

/// Starts from a checkpoint no later than `base`, so the listener hears of every change after that.
fn fold_from(
    reader: &mut Reader,
    range: &KeyRange,
    (base, until): (i64, i64),
    spare: &mut Spare,
    listener: &mut Listener,
    visit: &mut Visit,
) -> Result<()> {
    let (checkpoint, restored) = restore(reader, range, base);
    let [mut restored, mut tail] = [restored, reader.scan(range, tail_of(checkpoint, until))?].map(Vec::into_iter);
    while let Some(key) =
        [&restored, &tail].iter().filter_map(|it| it.as_slice().first()).map(|it| &it.key).min().cloned()
    {
        let [packed, unseen] = [&restored, &tail].map(|it| it.as_slice().iter().take_while(|it| it.key == key).count());
        let state = if packed == 0 { &mut SubjectState::default() } else { &mut spare.state };
        if restored.by_ref().take(packed).any(|entry| state.unpack(&entry).is_none()) {
            checkpoint.map(Checkpoint::condemn);
            let rest = KeyRange { start: key, end: range.end.clone() };
            return fold_from(reader, &rest, (base, until), spare, listener, visit);
        }
        spare.records.resize_with(spare.records.len().max(unseen), Observation::default);
        let records = &mut spare.records[..unseen];
        records.iter_mut().zip(&mut tail).try_for_each(|(record, entry)| decode_over(record, entry))?;
        extend(reader, state, Progress::of(checkpoint), records, until, listener)?;
        // An observation after `until` can overrule a guess before it, and leaves no trace in the tail.
        if checkpoint.is_some()
            && state.rests_on_a_guess()
            && future(reader, &key, until)?.iter().any(order::is_observed_revision)
        {
            *state = refold(reader, &key, i64::MIN, until, &mut None)?;
        }
        visit(reader, &key, state)?;
    }
    Ok(())
}

/// Passes over damaged checkpoints, which reading them takes out of use.
fn restore<'a>(reader: &mut Reader<'a>, range: &KeyRange, base: i64) -> (Option<&'a Checkpoint>, Vec<Entry>) {
    while let Some(checkpoint) = reader.snapshot().checkpoint_at(base) {
        match reader.restore(checkpoint, range) {
            Ok(entries) => return (Some(checkpoint), entries),
            Err(_) => drop(checkpoint.condemn()),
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
    if records.is_empty() {
        return Ok(());
    }
    order::arrange(records);
    let key = &records[0].entry.key;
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
    let mut folded = SubjectState::default();
    fold_from(reader, &KeyRange::only(key), (base, until), &mut Spare::default(), listener, &mut |_, _, state| {
        folded.clone_from(state);
        Ok(())
    })?;
    Ok(folded)
}

pub fn future(reader: &mut Reader, key: &[u8], until: i64) -> Result<Vec<Observation>> {
    let Some(after) = until.checked_add(1) else { return Ok(Vec::new()) };
    observations(reader.scan(&KeyRange::only(key), Window::between(after, i64::MAX))?)
}

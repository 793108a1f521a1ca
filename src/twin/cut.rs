//! Which records a span needs, if it is to be answered from them alone.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use kubetwin_storage::{Entry, KeyRange, Reader, Window};
use parking_lot::Mutex;

use super::fold;
use super::objects::{EVENT_LIFETIME_MAX, unexpired};
use crate::error::Result;
use crate::event::Observation;
use crate::view::{SubjectState, order};

pub(super) struct Cut {
    /// The last moment before the span, and its own last.
    before: i64,
    end: i64,
    /// The subjects whose past has been given.
    grounded: Mutex<HashSet<Box<[u8]>>>,
}

impl Cut {
    pub fn new((from, to): (i64, i64)) -> Self {
        Self { before: from - 1, end: to, grounded: Mutex::default() }
    }

    /// The records that the state before the span rests on, and the Kubernetes Events that existed then.
    pub fn grounds(&self, reader: &mut Reader, piece: &KeyRange) -> Result<Vec<Observation>> {
        let (at, mut entries) = (self.before, BTreeMap::<u64, Entry>::new());
        for (key, state) in fold::states(reader, piece, at)?.into_iter().filter(|(_, state)| !state.is_spent(at)) {
            self.grounded.lock().extend(state.living().map(|_| Box::from(&*key)));
            if state.rests_on_a_guess() {
                // What a guess comes to depends on every observation around it.
                let history = reader.scan(&KeyRange::only(&key), Window::until(at))?;
                entries.extend(history.into_iter().map(|it| (it.seq, it)));
            } else {
                for seq in BTreeSet::from_iter(state.grounds()) {
                    entries.extend(reader.entry(&key, seq)?.map(|entry| (seq, entry)));
                }
            }
        }
        let mut notices = fold::observations(reader.scan(piece, Window::between(at - EVENT_LIFETIME_MAX, at))?)?;
        notices.retain(|it| it.notice().is_some());
        for same_subject in notices.chunk_by_mut(|a, b| a.entry.key == b.entry.key) {
            entries.extend(unexpired(same_subject, at).map(|it| (it.entry.seq, it.entry.clone())));
        }
        self.without_early_guesses(reader, fold::observations(entries.into_values())?)
    }

    /// Takes records of the span in order of key. A late word of an object that was gone before brings its removal along.
    pub fn complete(&self, reader: &mut Reader, mut records: Vec<Observation>) -> Result<Vec<Observation>> {
        let mut removals = Vec::new();
        for same_subject in records.chunk_by(|a, b| a.entry.key == b.entry.key) {
            let (key, mut state) = (&same_subject[0].entry.key, SubjectState::default());
            let is_about_the_past = same_subject.chunks(1).any(|record| state.may_recall(record, self.before));
            if is_about_the_past && self.grounded.lock().insert(Box::from(&**key)) {
                let mut history = fold::observations(reader.scan(&KeyRange::only(key), Window::until(self.before))?)?;
                order::arrange(&mut history);
                state.fold(&history, self.before, &mut None);
                let grounds = BTreeSet::from_iter(state.grounds());
                removals.extend(history.into_iter().filter(|it| grounds.contains(&it.entry.seq)));
            }
        }
        records.append(&mut removals);
        self.without_early_guesses(reader, records)
    }

    /// An observation after the span can show that a guess belongs there too.
    fn without_early_guesses(&self, reader: &mut Reader, records: Vec<Observation>) -> Result<Vec<Observation>> {
        let mut kept = Vec::with_capacity(records.len());
        for record in records {
            let later = order::is_guess(&record).then(|| fold::future(reader, &record.entry.key, self.end));
            if let Some(mut history) = later.transpose()?.filter(|later| !later.is_empty()) {
                history.push(record.clone());
                order::arrange(&mut history);
                if history.iter().all(|it| it.time > self.end) {
                    continue;
                }
            }
            kept.push(record);
        }
        Ok(kept)
    }
}

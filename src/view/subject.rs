//! The fold over all the records of one name.
//!
//! Take `web-0`. An Event about UID A arrives first, and waits in `early`. A's first revision starts
//! a life, which adopts it. Each higher version replaces the stated facts; a lower or equal one is
//! an echo. A's removal leaves a tombstone, which stops any late revision of A. A revision of UID B
//! starts a new life, and would have ended A's had its removal never been seen.

use bincode::{BorrowDecode, Encode};

use super::life::{Cited, Gathered, Life, Revision};
use super::order::{self, Rank};
use super::slot::Slot;
use crate::api::Metadata;
use crate::event::{DeletionState, Fact, Observation, Role, SchedulingState, Source, WatchType, What};
use crate::time::{MINUTE, SECOND};

/// How long a tombstone, or an Event about an object not yet seen, stays in the state.
pub const MEMORY: i64 = 15 * MINUTE;

const USUAL_FACTS: usize = 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SubjectState {
    pub(super) life: Option<Life>,
    pub(super) early: Option<Box<Early>>,
    /// A revision whose time is a guess, which an observation still to come could overrule.
    pub(super) guess: Option<Rank>,
}

#[derive(Clone, Debug, PartialEq, Encode, BorrowDecode)]
pub(super) struct Early {
    uid: String,
    time: i64,
    bound: Option<Box<Cited>>,
    gathered: Gathered,
}

/// A fact that was news to the fold.
pub struct Change<'a> {
    pub observation: &'a Observation,
    pub uid: &'a str,
    pub metadata: Option<&'a Metadata>,
    pub fact: &'a Fact,
    /// The fact that it replaces.
    pub previous: Option<&'a Fact>,
    pub inferred: bool,
}

pub enum Heard<'a> {
    Change(Change<'a>),
    /// A record has been applied, and this is the state after it.
    Applied(&'a Observation, &'a SubjectState),
}

impl Heard<'_> {
    pub fn observation(&self) -> &Observation {
        match self {
            Self::Change(Change { observation, .. }) | Self::Applied(observation, _) => observation,
        }
    }
}

pub type Listener<'a> = Option<&'a mut (dyn FnMut(Heard) + 'a)>;

impl SubjectState {
    /// The object that has the name, if any.
    pub fn living(&self) -> Option<&Life> {
        self.life.as_ref().filter(|life| life.removed.is_none())
    }

    /// The record that removed the name's last holder, if it has none now.
    pub fn removed_by(&self) -> Option<u64> {
        Some(self.life.as_ref().filter(|life| life.removed.is_some())?.revision?.seq)
    }

    /// What Events say of an object that was never seen itself.
    pub fn hearsay(&self) -> Option<Life> {
        let early = self.early.as_ref().filter(|_| self.life.is_none())?;
        let stated = early.bound.as_deref().into_iter().cloned().collect();
        Some(Life {
            uid: early.uid.clone(),
            seen: early.time,
            stated,
            gathered: early.gathered.clone(),
            ..Life::default()
        })
    }

    /// For a state that stays in memory.
    pub fn shrink(&mut self) {
        // The allocator would leave a vector that shrinks by less than half where it is.
        self.life
            .iter_mut()
            .filter(|life| life.stated.capacity() > life.stated.len())
            .for_each(|life| life.stated = life.stated.clone());
    }

    /// The records that would give this state again without the others.
    pub fn grounds(&self) -> impl Iterator<Item = u64> {
        let of_life = self.life.iter().flat_map(|life| life.stated.iter().chain(life.gathered.all()));
        let cited =
            of_life.chain(self.early.iter().flat_map(|early| early.gathered.all().chain(early.bound.as_deref())));
        cited.map(|cited| cited.seq).chain(
            self.life
                .iter()
                .flat_map(|life| life.revision.map(|it| it.seq).into_iter().chain(life.patches.iter().copied())),
        )
    }

    pub fn rests_on_a_guess(&self) -> bool {
        self.guess.is_some()
    }

    /// Applies the records up to `until`. They are arranged, and follow all that were applied before.
    pub fn fold(&mut self, records: &[Observation], until: i64, listener: &mut Listener) {
        for observation in records {
            if observation.time <= until {
                self.apply(observation, listener);
                listener.iter_mut().for_each(|listener| listener(Heard::Applied(observation, self)));
            } else if observation.entry.time <= until {
                self.guess = self.guess.max(Some(order::rank(&observation.body)));
            }
        }
    }

    /// Whether it can be forgotten: no record after `now` needs it, except one for which `may_recall` holds.
    pub fn is_spent(&self, now: i64) -> bool {
        self.guess.is_none()
            && self.early.as_ref().is_none_or(|early| early.time + MEMORY < now)
            && self.life.as_ref().is_none_or(|life| life.removed.is_some_and(|removed| removed + MEMORY < now))
    }

    /// Whether these records could be about an object that was forgotten by `forgotten_at`.
    pub fn may_recall(&self, records: &[Observation], forgotten_at: i64) -> bool {
        let first = records.iter().find(|observation| !is_hearsay(observation));
        self.life.is_none() && first.is_some_and(|observation| predates(observation, forgotten_at))
    }

    fn apply(&mut self, observation: &Observation, listener: &mut Listener) {
        self.early.take_if(|early| early.time + MEMORY < observation.time);
        if is_hearsay(observation) {
            return self.notice(observation, listener);
        }
        let has_lapsed = |removed: i64| removed + MEMORY < observation.time && !predates(observation, removed + MEMORY);
        self.life.take_if(|life| life.removed.is_some_and(has_lapsed));
        let rank = order::rank(&observation.body);
        if order::is_observed_revision(observation) {
            self.guess.take_if(|guess| *guess <= rank);
        }
        match self.life.as_ref().map(|life| relation(life, observation)) {
            Some(Relation::Same) => {}
            Some(Relation::Past) => {
                // An observation still to come could move a guess to when another object has the name.
                let is_movable = self.living().is_some() && order::is_guess(observation);
                self.guess = self.guess.max(is_movable.then_some(rank));
                return;
            }
            Some(Relation::Unclear) => return self.notice(observation, listener),
            Some(Relation::Successor) | None => self.begin_life(observation, listener),
        }
        let life = self.life.as_mut().expect("the same life or a new one");
        if life.uid.is_empty() {
            life.uid.clone_from(&observation.body.uid);
        }
        if observation.body.role() != Role::Revision {
            amend(life, observation, listener);
        } else if revise(life, observation, listener) && order::is_guess(observation) {
            self.guess = self.guess.max(Some(rank));
        }
        if life.removed.is_some() {
            life.stated.retain(|cited| Slot::Metadata.holds(&cited.fact));
            life.gathered = Gathered::default();
            life.patches.clear();
            life.revision = Some(Revision {
                seq: observation.entry.seq,
                time: observation.time,
                inferred: false,
                is_watched: false,
            });
        }
    }

    fn begin_life(&mut self, observation: &Observation, listener: &mut Listener) {
        if let (Some(old), Some(listener)) = (self.living(), listener) {
            let fact = &What::deletion(DeletionState::Removed, 0).at(None).into();
            listener(Heard::Change(Change {
                observation,
                uid: &old.uid,
                metadata: old.metadata(),
                fact,
                previous: None,
                inferred: true,
            }));
        }
        let body = &observation.body;
        let mut life = Life { uid: body.uid.clone(), created: body.created, ..Life::default() };
        if let Some(early) = self.early.take_if(|early| is_same_uid(&early.uid, &body.uid)) {
            early.gathered.all().for_each(|cited| gather(&mut life, &early.uid, cited));
        }
        self.life = Some(life);
    }

    fn notice(&mut self, observation: &Observation, listener: &mut Listener) {
        let (uid, time) = (&observation.body.uid, observation.time);
        for fact in observation.facts() {
            let cited = Cited { fact, seq: observation.entry.seq };
            let is_recent = |life: &&mut Life| life.removed.is_none_or(|removed| time <= removed + MEMORY);
            let life = self.life.as_mut().filter(|life| is_same_uid(&life.uid, uid)).filter(is_recent);
            if let Some(listener) = listener {
                let (uid, metadata) = life.as_ref().map_or((uid, None), |life| (&life.uid, life.metadata()));
                let inferred = observation.body.inferred;
                listener(Heard::Change(Change {
                    observation,
                    uid,
                    metadata,
                    fact: &cited.fact,
                    previous: None,
                    inferred,
                }));
            }
            match life {
                Some(life) if life.removed.is_none() => gather(life, uid, &cited),
                Some(_) if !uid.is_empty() => {}
                _ => {
                    let known = self.early.take_if(|early| early.uid == *uid);
                    let (bound, mut gathered) = known.map(|early| (early.bound, early.gathered)).unwrap_or_default();
                    gathered.notice(&cited);
                    let is_binding =
                        matches!(&cited.fact.fact, Some(What::Scheduling(it)) if it.state() == SchedulingState::Bound);
                    let bound = bound.or(is_binding.then(|| cited.into()));
                    if bound.is_some() || gathered != Gathered::default() {
                        self.early = Some(Early { uid: uid.clone(), time, bound, gathered }.into());
                    }
                }
            }
        }
    }
}

/// Such a record speaks about an object without showing that it exists.
fn is_hearsay(observation: &Observation) -> bool {
    matches!(observation.body.role(), Role::Notice | Role::Remark)
}

/// Whether the record's object may have existed before `time`. The margin allows for clock skew.
fn predates(observation: &Observation, time: i64) -> bool {
    match observation.body.role() {
        Role::Revision => {
            observation.body.created.is_some_and(|created| created.saturating_mul(SECOND) <= time - MEMORY / 2)
        }
        _ => !declares(observation),
    }
}

fn declares(observation: &Observation) -> bool {
    observation.facts().any(|fact| fact.is_declaration())
}

fn is_same_uid(a: &str, b: &str) -> bool {
    a == b || a.is_empty() || b.is_empty()
}

/// An Event with no UID may be about an earlier holder of the name.
fn gather(life: &mut Life, uid: &str, cited: &Cited) {
    if !uid.is_empty() || cited.fact.at.map(|at| at.seconds) >= life.created {
        life.gathered.notice(cited);
    }
}

/// Which object a record is about, seen from the latest one with its name.
enum Relation {
    Same,
    Successor,
    /// A removed one.
    Past,
    Unclear,
}

fn relation(life: &Life, observation: &Observation) -> Relation {
    let (body, is_revision) = (&observation.body, observation.body.role() == Role::Revision);
    let is_named_only = life.uid.is_empty() || body.uid.is_empty();
    match (is_same_uid(&life.uid, &body.uid), life.removed.is_some()) {
        (true, false) => Relation::Same,
        (true, true) if !is_named_only => Relation::Past,
        (true, true) if is_revision && body.created.is_some() && body.created <= life.created => Relation::Past,
        (true, true) => {
            if declares(observation) {
                Relation::Successor
            } else {
                Relation::Past
            }
        }
        (false, _) if is_revision => {
            if is_older(life, observation) {
                Relation::Past
            } else {
                Relation::Successor
            }
        }
        (false, is_removed) => {
            if is_removed || declares(observation) {
                Relation::Successor
            } else {
                Relation::Unclear
            }
        }
    }
}

fn is_older(life: &Life, observation: &Observation) -> bool {
    match (observation.body.created.zip(life.created), observation.body.version().zip(life.version)) {
        (Some((theirs, ours)), _) if theirs != ours => theirs < ours,
        (_, versions) => versions.is_some_and(|(theirs, ours)| theirs < ours),
    }
}

/// Returns whether the revision was news.
fn revise(life: &mut Life, observation: &Observation, listener: &mut Listener) -> bool {
    let Observation { body, time, entry, .. } = observation;
    let is_deleted = body.watch_type() == WatchType::Deleted;
    if !body.rewinds() && life.version.is_some_and(|ours| body.version().map_or(is_deleted, |theirs| theirs <= ours)) {
        // A removal can carry the version of the revision before it, or none.
        if let Some(removal) = observation.facts().find(|fact| fact.is_removal()) {
            life.removed = Some(*time);
            tell(listener, observation, life, &removal, None);
            return true;
        }
        life.seen = if body.inferred { life.seen } else { *time };
        return false;
    }
    // What is stated again moves to the front, and what is left behind it is dropped.
    let mut done = 0;
    for (at, undated) in observation.encoded_facts() {
        if let Some(known) = life.stated[done..].iter().position(|known| known.fact.is(at, undated)) {
            life.stated.swap(done, done + known);
        } else {
            let Some(fact) = Fact::decode(at, undated) else { break };
            let (cited, last) = (Cited { fact, seq: entry.seq }, life.stated.len());
            life.gathered.sandbox.add(&cited);
            life.removed = life.removed.or(cited.fact.is_removal().then_some(*time));
            life.stated.reserve(USUAL_FACTS.saturating_sub(last));
            life.stated.push(cited);
            life.stated.swap(done, last);
            if let (Some(_), [new, before @ ..]) = (&listener, &life.stated[done..]) {
                let slot = Slot::of(&new.fact);
                let previous = before.iter().find(|known| slot.holds(&known.fact));
                tell(listener, observation, life, &new.fact, previous.map(|known| &known.fact));
            }
        }
        done += 1;
    }
    life.stated.truncate(done);
    (life.created, life.version, life.seen) = (body.created.or(life.created), body.version().or(life.version), *time);
    life.patches.clear();
    let is_watched = !body.inferred && body.source() == Source::Watch;
    life.revision = Some(Revision { seq: entry.seq, time: *time, inferred: body.inferred, is_watched });
    true
}

fn amend(life: &mut Life, observation: &Observation, listener: &mut Listener) {
    life.seen = observation.time;
    if observation.body.role() == Role::Patch {
        // A watch can show a write's result, and the next one's, before the audit log has its entry.
        let is_known = |it: Revision| it.is_watched && observation.time - it.time < SECOND;
        if observation.body.source() == Source::Audit && life.revision.is_some_and(is_known) {
            return;
        }
        life.patches.push(observation.entry.seq);
    }
    for fact in observation.facts() {
        let previous = life.get(Slot::of(&fact)).map(|known| known.fact.clone());
        if life.removed.is_none() && life.amend(Cited { fact: fact.clone(), seq: observation.entry.seq }) {
            life.removed = fact.is_removal().then_some(observation.time);
            tell(listener, observation, life, &fact, previous.as_ref());
        }
    }
}

fn tell(listener: &mut Listener, observation: &Observation, life: &Life, fact: &Fact, previous: Option<&Fact>) {
    if let Some(listener) = listener {
        let inferred = observation.body.inferred;
        listener(Heard::Change(Change {
            observation,
            uid: &life.uid,
            metadata: life.metadata(),
            fact,
            previous,
            inferred,
        }));
    }
}

//! The one order of a subject's records. It depends on what they say, never on when they arrived.

use std::cmp::Ordering;

use crate::event::{Body, ContainerState, Fact, Observation, Role, Source, WatchType, What};
use crate::time::{MINUTE, SECOND, Time};

/// Orders the revisions of all the objects that have had one name: by creation, then by version.
pub type Rank = (Option<i64>, Option<u128>);

pub fn rank(body: &Body) -> Rank {
    (body.created, body.version())
}

pub fn is_guess(observation: &Observation) -> bool {
    observation.body.inferred
        && observation.body.role() == Role::Revision
        && observation.body.watch_type() != WatchType::Deleted
}

pub fn is_observed_revision(observation: &Observation) -> bool {
    !observation.body.inferred && observation.body.role() == Role::Revision
}

pub fn compare(a: &Observation, b: &Observation) -> Ordering {
    let tie = |it: &Observation| {
        (it.body.role(), rank(&it.body), it.body.watch_type() == WatchType::Deleted, it.body.inferred)
    };
    let by_content = || {
        (stage(a), progress(a))
            .cmp(&(stage(b), progress(b)))
            .then_with(|| (&a.entry.body, a.entry.time).cmp(&(&b.entry.body, b.entry.time)))
    };
    a.time.cmp(&b.time).then_with(|| tie(a).cmp(&tie(b))).then_with(by_content)
}

/// Statements that share an instant are taken in the order of a pod's life.
fn stage(observation: &Observation) -> Option<(u8, Option<u32>, i32)> {
    let first = observation.facts().next().filter(|_| observation.body.role() == Role::Statement)?;
    Some(match first.fact.as_ref()? {
        _ if first.is_declaration() => (0, None, 0),
        What::Scheduling(it) => (1, None, it.state),
        What::Sandbox(it) => (2, it.attempt, it.state),
        What::Network(it) => (3, None, it.state),
        What::Container(it) => (4, it.attempt, it.state),
        What::Deletion(it) => (6, None, it.state),
        _ => (5, None, 0),
    })
}

/// Patches that share an instant are taken by how far they show a pod's containers to have come.
fn progress(observation: &Observation) -> Option<(Option<Time>, usize)> {
    let has_begun = |fact: &Fact| matches!(&fact.fact, Some(What::Container(it)) if !matches!(it.state(), ContainerState::Waiting | ContainerState::NotReady | ContainerState::StartingUp));
    (observation.body.role() == Role::Patch)
        .then(|| (observation.facts().filter_map(|fact| fact.at).max(), observation.facts().filter(has_begun).count()))
}

/// Sorts one subject's records, after moving each guessed time past what was observed to come first.
///
/// A list has no time of its own, and its newest timestamp can be long before it was taken. If a
/// watch saw an older version later than that, or saw this version appear, the watch is right.
pub fn arrange(history: &mut [Observation]) {
    history.sort_by(compare);
    share_actors(history);
    if !history.iter().any(is_guess) {
        return;
    }
    let is_change = |body: &Body| body.source() == Source::Watch && body.watch_type() != WatchType::Added;
    let observed = history.iter().filter(|it| is_observed_revision(it) && it.body.version().is_some());
    let observed: Vec<_> = observed.map(|it| (it.time, rank(&it.body), is_change(&it.body))).collect();
    for guess in history.iter_mut().filter(|it| is_guess(it)) {
        let later = &observed[observed.partition_point(|(time, ..)| *time < guess.entry.time)..];
        for &(time, observed_rank, is_change) in later {
            match observed_rank.cmp(&rank(&guess.body)) {
                Ordering::Less => guess.time = time,
                // Otherwise this is only a second look at what had long been so.
                Ordering::Equal if is_change || time - guess.time <= MINUTE => {
                    guess.time = time;
                    break;
                }
                _ => break,
            }
        }
    }
    history.sort_by(compare);
}

/// A watch and an audit log see one write moments apart, and only the log says who made it. An
/// entry much later is another request, which changed nothing.
fn share_actors(history: &mut [Observation]) {
    for at in 1..history.len() {
        let (earlier, [entry, ..]) = history.split_at_mut(at) else { continue };
        if entry.body.request().actor.is_empty() || entry.body.role() != Role::Revision {
            continue;
        }
        for twin in earlier.iter_mut().rev().take_while(|it| entry.time - it.time < SECOND) {
            if twin.body.request().actor.is_empty()
                && twin.body.role() == Role::Revision
                && rank(&twin.body) == rank(&entry.body)
            {
                twin.body.request.clone_from(&entry.body.request);
            }
        }
    }
}

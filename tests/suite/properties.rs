//! Invariant 2: the order of arrival does not matter. Invariant 3: checkpoint plus tail, replay from
//! the start and the live views all agree.

use std::sync::Arc;

use fastrand::Rng;
use kubetwin::api::Change;
use kubetwin::twin::Twin;
use kubetwin_storage::MemoryDisk;
use serde_json::{Value, json};

use crate::support::objects::{at, lines, pod, seen, time, version, with};
use crate::support::twin::{changes, objects, records, twin_of};
use crate::support::world::*;
use crate::support::{assert_same, for_each_seed};

/// In order, nearly in order, or shuffled; in overlapping parts; with checkpoints made in between.
fn deliver(rng: &mut Rng, documents: &[Value], mut after_each_part: impl FnMut(&Twin, &[Value])) -> Twin {
    let twin = Twin::open_for_writing(Arc::new(MemoryDisk::default()), tiny_tuning(rng)).unwrap();
    twin.keep_views_live().unwrap();
    let (mut documents, disorder) = (documents.to_vec(), [1, 6, 1000][rng.usize(..3)]);
    documents.chunks_mut(disorder).for_each(|part| rng.shuffle(part));
    let mut done = 0;
    while done < documents.len() {
        let end = documents.len().min(done + rng.usize(1..25));
        let part = &documents[done.saturating_sub(rng.usize(..5))..end];
        if rng.bool() {
            twin.import(lines(part).as_bytes(), None).unwrap();
        } else {
            twin.append(records(&twin, part)).unwrap();
        }
        if rng.bool() {
            twin.maintain().unwrap();
        }
        done = end;
        after_each_part(&twin, &documents[..done]);
    }
    twin
}

#[test]
fn any_order_of_arrival_gives_the_plain_models_answers() {
    for_each_seed(30, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let history = history(rng);
        let twin = deliver(rng, &history, |_, _| {});
        let (start, end) = range(&twin).unwrap();
        let boundaries = (0..8).map(|_| {
            crate::support::objects::second(
                history[rng.usize(..history.len())]["time"].as_str().unwrap().parse().unwrap(),
            )
        });
        for now in boundaries.flat_map(|second| [second - 1, second]).chain([start, end]).filter(|now| *now >= start) {
            assert_matches_model(&twin, &history, now);
        }
    });
}

#[test]
fn checkpoints_and_live_views_equal_replay_from_the_start() {
    let checkpoints = std::cell::Cell::new(0);
    for_each_seed(30, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let mut documents = history(rng);
        documents.extend(oddities(rng, &documents));
        documents.sort_by_key(|document| document["time"].to_string());
        let mut sampler = rng.fork();
        let twin = deliver(rng, &documents, |live, delivered| {
            if sampler.u8(..3) == 0 {
                let end = range(live).unwrap().1;
                assert_same(answers(live, end), answers(&twin_of(delivered), end), format_args!("live at {end}"));
            }
        });
        let plain = twin_of(&documents);
        assert_eq!(plain.reading().status().checkpoints, 0);
        checkpoints.set(checkpoints.get() + twin.reading().status().checkpoints);

        let (start, end) = range(&plain).unwrap();
        for now in (0..10).map(|_| rng.i64(start..=end)).chain([end]) {
            assert_same(answers(&twin, now), answers(&plain, now), format_args!("at {now}"));
        }
        let unnumbered =
            |changes: Vec<Change>| changes.into_iter().map(|it| Change { seq: 0, ..it }).collect::<Vec<_>>();
        for from in [None, at(rng.i64(start..=end))] {
            let (ours, theirs) = (unnumbered(changes(&twin, from, None)), unnumbered(changes(&plain, from, None)));
            assert_same(ours, theirs, format_args!("replay from {from:?}"));
        }
    });
    assert!(checkpoints.get() > 0, "the histories were too short to be checkpointed");
}

#[test]
fn a_guess_that_was_too_old_counts_once_a_later_record_has_moved_it() {
    let revision = |second, uid: &str, created, number| {
        let metadata = json!({"metadata": {"uid": uid, "creationTimestamp": time(created)}});
        seen(second, "MODIFIED", &with(version(pod("web"), number), metadata))
    };
    let guess = with(revision(10, "guessed", 5, 9), json!({"inferred": true}));
    let documents = [revision(0, "misdated", 900, 1), guess, revision(20, "", 1, 2)];
    let live = Twin::in_memory().unwrap();
    live.keep_views_live().unwrap();
    documents.chunks(1).for_each(|part| drop(live.append(records(&live, part)).unwrap()));
    for twin in [&live, &twin_of(&documents)] {
        assert_eq!(objects(twin, "pods", None)[0]["metadata"]["uid"], "guessed");
    }
}

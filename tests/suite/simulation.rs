//! The real storage code on a simulated disk, through crashes, torn writes, a full disk and failed
//! syncs. A checker outside it remembers what was promised.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kubetwin::twin::{Retention, Twin};
use serde_json::Value;

use crate::support::objects::{lines, second, seen, time};
use crate::support::simulated_disk::SimulatedDisk;
use crate::support::twin::records;
use crate::support::world::*;
use crate::support::{for_each_seed, text};

#[derive(Default)]
struct Promises {
    may_expire: bool,
    /// Everything ever sent, by its text.
    sent: BTreeMap<String, Value>,
    /// What was acknowledged, with its number where the receipt gave one.
    acknowledged: BTreeMap<String, Option<u64>>,
    /// What only an import brought, and so may never expire.
    imported: BTreeSet<String>,
    /// What was in the log at the last check, acknowledged or not.
    sighted: BTreeSet<String>,
}

fn simulate(seed: u64, ignored_syncs: Option<&'static str>) {
    let rng = &mut Rng::with_seed(seed);
    // The plain model knows nothing of guessed times.
    let mut pending: Vec<_> = history(rng).into_iter().filter(|document| document["inferred"] != true).collect();
    let may_expire = rng.bool();
    if may_expire {
        // An expired removal cannot stop an echo that comes hours later, and nor could it be shown.
        let mut revisions = BTreeSet::new();
        pending.retain(|document| revisions.insert(document["object"].to_string()));
    } else {
        pending.chunks_mut([1, 10, 1000][rng.usize(..3)]).for_each(|part| rng.shuffle(part));
    }
    let (disk, tuning) = (SimulatedDisk::new(rng.fork()), tiny_tuning(rng));
    let mut promises = Promises { may_expire, ..Promises::default() };
    disk.state().ignored_syncs = ignored_syncs;

    while !pending.is_empty() {
        {
            let mut disk = disk.state();
            disk.writes_until_crash = Some(rng.u32(1..90));
            disk.failure_odds = rng.bool().then(|| rng.u32(5..40));
            disk.capacity = if rng.u8(..4) == 0 { disk.used() + rng.usize(..6000) } else { usize::MAX };
        }
        if let Ok(twin) = Twin::open_for_writing(Arc::new(disk.clone()), tuning) {
            twin.keep_views_live().unwrap();
            for _ in 0..25 {
                if pending.is_empty() || disk.state().writes_until_crash == Some(0) {
                    break;
                }
                step(rng, &twin, &mut pending, &mut promises);
                if rng.u8(..6) == 0 {
                    disk.state().capacity = usize::MAX;
                }
            }
            if disk.state().writes_until_crash != Some(0) {
                check(rng, &twin, &mut promises);
            }
        }
        disk.state().heal();
        // Otherwise only the process dies, and what it did not sync is still at risk.
        if rng.u8(..3) > 0 || pending.is_empty() {
            disk.state().lose_power();
        }
        match Twin::open_for_reading(Arc::new(disk.clone()), tuning) {
            Ok(twin) => check(rng, &twin, &mut promises),
            Err(error) => assert!(promises.sent.is_empty() && error.message.contains("no store"), "{error}"),
        }
    }
}

/// What is not acknowledged stays pending, and is sent again.
fn step(rng: &mut Rng, twin: &Twin, pending: &mut Vec<Value>, promises: &mut Promises) {
    let part = pending[..rng.usize(1..=pending.len().min(8))].to_vec();
    let numbers = match rng.u8(..8) {
        0 => return drop(twin.seal()),
        2 if rng.u8(..3) == 0 => return drop(twin.compact()),
        1 | 2 => return drop(twin.maintain()),
        3 if promises.may_expire => {
            let limits = [
                Retention { age: Some(Duration::from_secs(rng.u64(600..7200))), bytes: None },
                Retention { age: None, bytes: Some(rng.u64(..40_000)) },
            ];
            return drop(twin.expire(limits[rng.usize(..2)], time(rng.i64(0..2 * DURATION))));
        }
        4 => twin.import(lines(&part).as_bytes(), None).map(|_| vec![None; part.len()]),
        _ => twin.append(records(twin, &part)).map(|appended| appended.iter().map(|it| Some(it.seq)).collect()),
    };
    if matches!(numbers.as_deref(), Ok([None, ..])) {
        promises.imported.extend(part.iter().map(Value::to_string).filter(|line| !promises.sent.contains_key(line)));
    }
    promises.sent.extend(part.iter().map(|document| (document.to_string(), document.clone())));
    if let Ok(numbers) = numbers {
        for (document, seq) in pending.drain(..part.len()).zip(numbers) {
            let promised = promises.acknowledged.entry(document.to_string()).or_default();
            assert!(promised.zip(seq).is_none_or(|(first, again)| first == again), "a record changed its number");
            *promised = promised.or(seq);
        }
    }
}

fn check(rng: &mut Rng, twin: &Twin, promises: &mut Promises) {
    let report = twin.verify(|| true).unwrap();
    assert_eq!(report.damage.iter().map(|damage| damage.records).sum::<u64>(), 0, "{report:?}");
    let Some((start, end)) = range(twin) else { return assert!(promises.acknowledged.is_empty(), "the log is empty") };

    let (horizon, mut stored) = (twin.reading().status().expired_until.map(second), BTreeMap::new());
    for seq in 1..=twin.reading().last_seq() {
        let record = match twin.reading().record(seq) {
            Ok(record) if record.json.is_empty() => continue,
            Ok(record) => record,
            Err(error) if horizon.is_some() && error.message.contains("expired") => continue,
            Err(error) => panic!("{error}"),
        };
        let line = seen(second(record.time.unwrap()), &record.r#type, &record.json.parse().unwrap()).to_string();
        assert!(promises.sent.contains_key(&line), "invented: {line}");
        assert_eq!(stored.insert(line, record.seq), None, "stored twice");
    }
    for (line, seq) in &promises.acknowledged {
        let when = second(text(&promises.sent[line]["time"]).parse().unwrap());
        match stored.get(line) {
            Some(found) => assert!(seq.is_none_or(|seq| seq == *found), "record {seq:?} is now {found}"),
            None => assert!(Some(when) <= horizon && !promises.imported.contains(line), "lost: the record at {when}"),
        }
    }
    // What has expired still counts, because the state from the horizon on must be whole.
    let is_expired = |line: &String| {
        promises.sighted.contains(line) && Some(second(text(&promises.sent[line]["time"]).parse().unwrap())) <= horizon
    };
    let is_history =
        |line: &&String| stored.contains_key(*line) || promises.acknowledged.contains_key(*line) || is_expired(line);
    let history: Vec<_> = promises.sent.keys().filter(is_history).map(|line| promises.sent[line].clone()).collect();
    let start = start.max(horizon.unwrap_or(start));
    for now in [start, rng.i64(start..=end), end] {
        assert_matches_model(twin, &history, now);
    }
    promises.sighted = history.iter().map(Value::to_string).filter(|_| promises.may_expire).collect();
}

#[test]
fn no_crash_loses_or_invents_a_record() {
    for_each_seed(40, |seed| simulate(seed, None));
}

#[test]
fn no_checkpoint_outlives_its_records_when_an_expiry_fails_half_way() {
    [1718, 2007, 7910].into_iter().for_each(|seed| simulate(seed, None));
}

#[test]
fn the_simulation_notices_any_missing_sync() {
    for ignored in [".wal", ".seg", "log/ folder", "identity"] {
        let is_caught = (0..40).any(|seed| std::panic::catch_unwind(|| simulate(seed, Some(ignored))).is_err());
        assert!(is_caught, "nothing went wrong without the syncs of {ignored}");
    }
}

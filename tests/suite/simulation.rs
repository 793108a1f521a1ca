//! The real storage code on a simulated disk, through crashes, torn writes, a full disk and failed
//! syncs. A checker outside it remembers what was promised.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use kubetwin::api::ExportRequest;
use kubetwin::twin::Twin;
use serde_json::Value;

use crate::support::objects::{lines, second, seen, with};
use crate::support::simulated_disk::SimulatedDisk;
use crate::support::twin::{all, records};
use crate::support::world::*;
use crate::support::{for_each_seed, text};

#[derive(Default)]
struct Promises {
    /// Everything ever sent, by its text.
    sent: BTreeMap<String, Value>,
    /// What was acknowledged, with its number where the receipt gave one.
    acknowledged: BTreeMap<String, Option<u64>>,
}

fn simulate(seed: u64, ignored_syncs: Option<&'static str>) {
    let rng = &mut Rng::with_seed(seed);
    // The plain model knows nothing of guessed times.
    let mut pending: Vec<_> = history(rng).into_iter().filter(|document| document["inferred"] != true).collect();
    pending.chunks_mut([1, 10, 1000][rng.usize(..3)]).for_each(|part| rng.shuffle(part));
    let (disk, tuning, mut promises) = (SimulatedDisk::new(rng.fork()), tiny_tuning(rng), Promises::default());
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
                check(rng, &twin, &promises);
            }
        }
        disk.state().heal();
        // Otherwise only the process dies, and what it did not sync is still at risk.
        if rng.u8(..3) > 0 || pending.is_empty() {
            disk.state().lose_power();
        }
        match Twin::open_for_reading(Arc::new(disk.clone()), tuning) {
            Ok(twin) => check(rng, &twin, &promises),
            Err(error) => assert!(promises.sent.is_empty() && error.message.contains("no store"), "{error}"),
        }
    }
}

/// What is not acknowledged stays pending, and is sent again.
fn step(rng: &mut Rng, twin: &Twin, pending: &mut Vec<Value>, promises: &mut Promises) {
    let part = pending[..rng.usize(1..=pending.len().min(8))].to_vec();
    let numbers = match rng.u8(..8) {
        0 => return drop(twin.seal()),
        1 | 2 => return drop(twin.maintain()),
        3 => twin.import(lines(&part).as_bytes(), None).map(|_| vec![None; part.len()]),
        _ => twin.append(records(twin, &part)).map(|appended| appended.iter().map(|it| Some(it.seq)).collect()),
    };
    promises.sent.extend(part.iter().map(|document| (document.to_string(), document.clone())));
    if let Ok(numbers) = numbers {
        for (document, seq) in pending.drain(..part.len()).zip(numbers) {
            let promised = promises.acknowledged.entry(document.to_string()).or_default();
            assert!(promised.zip(seq).is_none_or(|(first, again)| first == again), "a record changed its number");
            *promised = promised.or(seq);
        }
    }
}

fn check(rng: &mut Rng, twin: &Twin, promises: &Promises) {
    let report = twin.verify(|| true).unwrap();
    assert_eq!(report.damage.iter().map(|damage| damage.records).sum::<u64>(), 0, "{report:?}");
    let Some((start, end)) = range(twin) else { return assert!(promises.acknowledged.is_empty(), "the log is empty") };

    let mut stored = BTreeMap::new();
    for record in all(twin.reading().export(ExportRequest::default())) {
        let line = seen(second(record.time.unwrap()), &record.r#type, &Value::Null);
        let line = with(line, serde_json::json!({"object": record.json.parse::<Value>().unwrap()})).to_string();
        assert!(promises.sent.contains_key(&line), "invented: {line}");
        assert_eq!(stored.insert(line, record.seq), None, "stored twice");
    }
    for (line, seq) in &promises.acknowledged {
        let found =
            stored.get(line).unwrap_or_else(|| panic!("lost: the record at {}", text(&promises.sent[line]["time"])));
        assert!(seq.is_none_or(|seq| seq == *found), "record {seq:?} is now {found}");
    }
    let history: Vec<_> = stored.keys().map(|line| promises.sent[line].clone()).collect();
    for now in [rng.i64(start..=end), end] {
        assert_matches_model(twin, &history, now);
    }
}

#[test]
fn no_crash_loses_or_invents_a_record() {
    for_each_seed(40, |seed| simulate(seed, None));
}

#[test]
fn the_simulation_notices_any_missing_sync() {
    for ignored in [".wal", ".seg", "log/ folder", "identity"] {
        let is_caught = (0..40).any(|seed| std::panic::catch_unwind(|| simulate(seed, Some(ignored))).is_err());
        assert!(is_caught, "nothing went wrong without the syncs of {ignored}");
    }
}

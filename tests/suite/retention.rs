//! What expiry keeps. The simulation has it under crashes.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kubetwin::twin::{Retention, Tuning, Twin};
use kubetwin_storage::{Disk, MemoryDisk};

use crate::support::objects::*;
use crate::support::twin::{objects, records, twin_of};
use crate::support::world::*;
use crate::support::{assert_same, for_each_seed, json_lines, recorded};

#[test]
fn every_answer_from_the_horizon_on_stays_as_it_was() {
    let expired = std::cell::Cell::new(0);
    for_each_seed(20, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let (mut documents, mut revisions) = (history(rng), std::collections::BTreeSet::new());
        documents.retain(|document| document["inferred"] != true && revisions.insert(document["object"].to_string()));
        let twin = Twin::open_for_writing(Arc::new(MemoryDisk::default()), tiny_tuning(rng)).unwrap();
        let retention = Retention { age: Some(Duration::from_secs(rng.u64(600..3600))), bytes: None };
        for part in documents.chunks(rng.usize(3..12)) {
            twin.append(records(&twin, part)).unwrap();
            twin.maintain().unwrap();
            twin.expire(retention, time(range(&twin).unwrap().1)).unwrap();
        }
        let (whole, (start, end)) = (twin_of(&documents), range(&twin).unwrap());
        expired.set(expired.get() + documents.len() as u64 - twin.reading().status().records);
        for now in [start, rng.i64(start..=end), end] {
            assert_same(answers(&twin, now), answers(&whole, now), format_args!("at {now}, kept from {start}"));
        }
    });
    assert!(expired.get() > 0);
}

#[test]
fn the_real_recordings_state_outlives_its_records() {
    let (twin, watch) = (Twin::in_memory().unwrap(), json_lines(&recorded("watch.jsonl")));
    for part in watch.chunks(150) {
        twin.append(records(&twin, part)).unwrap();
        twin.seal().unwrap();
    }
    let state = || {
        (objects(&twin, "pods", None), objects(&twin, "events", None), crate::support::twin::conditions(&twin, None))
    };
    let before = state();
    twin.expire(Retention { age: None, bytes: Some(1) }, "2028-01-01T00:00:00Z".parse().unwrap()).unwrap();
    assert!(twin.reading().status().records < 1000);
    assert_same(state(), before, format_args!("after expiry"));
}

#[test]
fn a_size_limit_bounds_the_disk_while_a_reading_keeps_its_files() {
    let (disk, retention) = (Arc::new(MemoryDisk::default()), Retention { age: None, bytes: Some(100_000) });
    let twin = Twin::open_for_writing(disk.clone(), Tuning::default()).unwrap();
    let (used, mut rng) = (|| disk.list("log").unwrap().iter().map(|(_, size)| size).sum::<u64>(), Rng::with_seed(1));
    let mut grow = |round: i64| {
        let noise = serde_json::json!({"status": {"noise": std::iter::repeat_with(|| rng.alphanumeric()).take(8000).collect::<String>()}});
        twin.append(records(&twin, &[seen(round, "MODIFIED", &version(with(pod("busy"), noise), round as u64))]))
            .unwrap();
        twin.seal().unwrap();
        twin.expire(retention, time(round)).unwrap();
    };
    grow(1);
    let early = twin.reading();
    (2..100).for_each(&mut grow);
    assert!(early.record(1).unwrap().json.contains("noise"));
    drop(early);
    assert!((60_000..=100_000).contains(&used()), "{}", used());
    assert!(twin.reading().record(2).unwrap_err().message.contains("has expired"));
}

#[test]
fn a_log_written_a_few_records_at_a_time_ends_up_as_small_as_an_imported_one() {
    let (disk, watch) = (Arc::new(MemoryDisk::default()), json_lines(&recorded("watch.jsonl")));
    let twin = Twin::open_for_writing(disk.clone(), Tuning::default()).unwrap();
    for part in watch.chunks(19) {
        twin.append(records(&twin, part)).unwrap();
        twin.maintain().unwrap();
    }
    let (live, imported) = (twin.reading().status(), twin_of(&watch).reading().status());
    assert!(live.segments <= 4 && live.segment_bytes < imported.segment_bytes * 5 / 4, "{live:?} {imported:?}");
    assert_eq!(disk.list("log").unwrap().len() as u64, live.segments);
    assert_eq!(objects(&twin, "pods", None).len(), 23);
}

#[test]
fn the_size_of_a_store_counts_what_is_not_sealed_yet() {
    let disk = Arc::new(MemoryDisk::default());
    let twin = Twin::open_for_writing(disk.clone(), Tuning::default()).unwrap();
    for (second, is_sealed) in [(1, false), (2, true), (3, false), (4, false)] {
        twin.append(records(&twin, &[seen(second, "MODIFIED", &version(pod("web"), second as u64))])).unwrap();
        is_sealed.then(|| twin.seal().unwrap());
        let reader = Twin::open_for_reading(disk.clone(), Tuning::default()).unwrap();
        let used: u64 = disk.list("log").unwrap().iter().map(|(_, size)| size).sum();
        assert_eq!([&twin, &reader].map(|it| it.reading().status().store_bytes()), [used; 2]);
    }
}

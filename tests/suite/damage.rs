//! Stores whose files were changed, cut or deleted.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use kubetwin::api::{ExportRequest, GetObjectsRequest};
use kubetwin::twin::{Tuning, Twin};
use kubetwin_storage::{Disk, FORMAT_VERSION, Folder, MemoryDisk};
use serde_json::Value;

use crate::support::binary::Workspace;
use crate::support::objects::*;
use crate::support::twin::{all, objects, records};
use crate::support::world::{answers, history, range};
use crate::support::{assert_same, data, recorded};

const FIRST_KEPT_FORMAT: u32 = 3;

fn small_blocks() -> Tuning {
    Tuning { block_bytes: 1500, checkpoint_records: 20, checkpoint_records_per_subject: 0, ..Tuning::default() }
}

fn overwrite(disk: &dyn Disk, path: &str, bytes: &[u8]) {
    disk.create(path).unwrap().append(bytes).unwrap();
}

fn exported(twin: &Twin) -> BTreeSet<(u64, String)> {
    all(twin.reading().export(ExportRequest::default())).into_iter().map(|record| (record.seq, record.json)).collect()
}

#[test]
fn any_flipped_byte_in_the_log_is_found_and_costs_at_most_its_block() {
    let disk = Arc::new(MemoryDisk::default());
    let writer = Twin::open_for_writing(disk.clone(), small_blocks()).unwrap();
    let documents: Vec<_> = (0..18).map(|second| seen(second, "ADDED", &pod(&format!("p{second}")))).collect();
    for (number, part) in documents.chunks(3).enumerate() {
        writer.append(records(&writer, part)).unwrap();
        if number == 3 {
            writer.seal().unwrap();
        }
    }
    let whole = exported(&writer);
    let files = disk.list("log").unwrap();
    assert!(files[0].0.ends_with(".seg") && files[1].0.ends_with(".wal"));

    for (path, size) in files {
        let intact = disk.read(&path, 0, size as usize).unwrap();
        for at in 0..intact.len() {
            let mut flipped = intact.clone();
            flipped[at] ^= 1 << (at % 8);
            overwrite(&*disk, &path, &flipped);
            let twin = Twin::open_for_reading(disk.clone(), small_blocks()).unwrap();
            let (report, readable) = (twin.verify(|| true).unwrap(), exported(&twin));
            let context = format!("byte {at} of {path}: {report:?}");
            let lost: Vec<_> = whole.difference(&readable).map(|(seq, _)| time(*seq as i64 - 1)).collect();
            assert!(readable.is_subset(&whole) && lost.len() <= 6 && twin.reading().last_seq() == 18, "{context}");
            let [damage] = &report.damage[..] else {
                // The last receipt is the one part that a crash can tear as well.
                assert!(lost.is_empty() && report.notes[0].contains(&path), "{context}");
                continue;
            };
            assert!(damage.file == path && damage.records == lost.len() as u64, "{context}");
            assert!(lost.iter().all(|time| (damage.from..=damage.to).contains(&Some(*time))), "{context}");
            let request = GetObjectsRequest { kind: "pods".into(), ..GetObjectsRequest::default() };
            let gaps: Vec<_> =
                twin.reading().objects(request).unwrap().1.flat_map(|page| page.unwrap().moment.gaps).collect();
            assert_eq!(
                gaps.iter().any(|gap| (gap.from, gap.to) == (damage.from, damage.to)),
                !lost.is_empty(),
                "{context}"
            );
        }
        overwrite(&*disk, &path, &intact);
    }
}

#[test]
fn objects_that_changed_long_ago_are_read_from_a_checkpoint_or_else_from_the_log() {
    let disk = Arc::new(MemoryDisk::default());
    let writer =
        Twin::open_for_writing(disk.clone(), Tuning { uncopied_records_per_subject: 2, ..small_blocks() }).unwrap();
    let quiet = (0..10).map(|second| seen(second, "ADDED", &pod(&format!("quiet-{second}"))));
    let busy = (10..200).map(|second| seen(second, "MODIFIED", &version(pod("busy"), second as u64)));
    for part in Vec::from_iter(quiet.chain(busy)).chunks(10) {
        writer.import(lines(part).as_bytes(), None).unwrap();
    }
    writer.maintain().unwrap();
    let pods = objects(&writer, "pods", None);
    assert_eq!(pods.len(), 11);

    let [log, checkpoints] = ["log", "checkpoints"].map(|folder| BTreeSet::from_iter(disk.list(folder).unwrap()));
    for spoiled in [Vec::from_iter(log.first()), Vec::from_iter(&checkpoints)] {
        let twin = Twin::open_for_reading(disk.clone(), small_blocks()).unwrap();
        twin.keep_views_live().unwrap();
        let intact =
            Vec::from_iter(spoiled.iter().map(|(path, size)| (path, disk.read(path, 0, *size as usize).unwrap())));
        intact.iter().for_each(|(path, bytes)| overwrite(&*disk, path, &vec![0; bytes.len()]));
        assert_eq!(objects(&twin, "pods", None), pods);
        assert_eq!(objects(&twin, "pods", Some(time(150).into()))[1..], pods[1..]);
        intact.iter().for_each(|(path, bytes)| overwrite(&*disk, path, bytes));
    }
}

#[test]
fn a_loss_in_the_write_ahead_file_is_remembered_once_it_is_sealed() {
    let disk = Arc::new(MemoryDisk::default());
    let open = || Twin::open_for_writing(disk.clone(), small_blocks()).unwrap();
    let twin = open();
    twin.append(records(&twin, &[seen(1, "ADDED", &pod("lost"))])).unwrap();
    let (path, size) = disk.list("log").unwrap().remove(0);
    let mut bytes = disk.read(&path, 0, size as usize).unwrap();
    bytes[100] ^= 1;
    overwrite(&*disk, &path, &bytes);

    let twin = open();
    assert_eq!(
        twin.append(records(&twin, &[seen(2, "ADDED", &pod("next"))])).unwrap()[0].seq,
        2,
        "a number is never reused"
    );
    twin.seal().unwrap();
    assert_eq!(open().reading().status().gaps.iter().map(|gap| gap.from).collect::<Vec<_>>(), [Some(time(1))]);
}

#[test]
fn the_command_line_names_damage_and_an_import_mends_it() {
    let workspace = Workspace::with_recording();
    let (whole, segment) =
        (workspace.ok("get pods -A -o json"), workspace.path("store/log/000000000001-000000001216.seg"));
    let mut bytes = fs::read(&segment).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0xff;
    fs::write(&segment, bytes).unwrap();

    let (verify, get) = (workspace.run("verify"), workspace.run("get pods -A"));
    assert!(verify.status == 3 && verify.out.contains("000000001216.seg   2027-01-02 13:2"), "{}", verify.out);
    assert!(
        get.status == 0 && get.err.contains("are damaged or missing") && get.out.contains("Running"),
        "{}",
        get.err
    );
    assert!(workspace.run("get nodes").err.starts_with("As of"));
    assert!(!workspace.ok("import watch.jsonl").contains(" 0 new"));
    assert_eq!(workspace.ok("get pods -A -o json"), whole);
}

#[test]
fn a_deleted_or_cut_segment_is_a_gap() {
    for cut in [None, Some(0), Some(300)] {
        let workspace = Workspace::new();
        for (name, second) in [("a", 0), ("b", 10), ("c", 20)] {
            workspace.import(name, lines(&[seen(second, "ADDED", &pod(name))]));
        }
        let middle = workspace.path("store/log/000000000003-000000000004.seg");
        cut.map_or_else(|| fs::remove_file(&middle), |len| fs::write(&middle, &fs::read(&middle).unwrap()[..len]))
            .unwrap();
        let get = workspace.run("get pods -A -o name");
        assert!(
            get.out == "pod/a\npod/c\n" && get.err.contains("000000000003-000000000004.seg"),
            "{cut:?}: {}",
            get.err
        );
        assert_eq!(workspace.run("verify").status, 3);
    }
}

/// With enough segments for the catalog to be read.
fn long_store(path: &Path, documents: &[Value]) -> Twin {
    let twin = Twin::open_for_writing(
        Arc::new(Folder::new(path)),
        Tuning {
            run_bytes: 1,
            segment: kubetwin_storage::MergeLimits { records: 1, ..small_blocks().segment },
            ..small_blocks()
        },
    )
    .unwrap();
    let padding =
        (0..260).map(|second| seen(second, "MODIFIED", &version(object("v1", "Service", "s"), second as u64 + 1)));
    for document in documents.iter().cloned().chain(padding) {
        twin.import(lines(&[document]).as_bytes(), None).unwrap();
    }
    twin.maintain().unwrap();
    twin
}

#[test]
fn with_the_catalog_or_any_checkpoint_gone_or_garbled_the_answers_are_the_same() {
    let (workspace, rng) = (Workspace::new(), &mut Rng::with_seed(3));
    let store = workspace.path("store");
    let twin = long_store(&store, &history(rng));
    let (start, end) = range(&twin).unwrap();
    let all_answers = |twin: &Twin| [start + 250, (start + end) / 2, end].map(|now| answers(twin, now));
    let (expected, checkpoints) = (all_answers(&twin), twin.reading().status().checkpoints);
    drop(twin);
    let derived = |file: &&std::path::PathBuf| file.strip_prefix(&store).unwrap().to_str().unwrap().starts_with('c');
    let files = workspace.store_files();
    assert!(checkpoints > 10 && files.contains(&store.join("catalog/db")));

    for file in files.iter().filter(derived) {
        let Ok(mut bytes) = fs::read(file) else { continue };
        let at = rng.usize(..=bytes.len());
        match rng.u8(..3) {
            0 => fs::remove_file(file).unwrap(),
            1 => fs::write(file, &bytes[..at]).unwrap(),
            _ => {
                rng.fill(&mut bytes[at / 2..at]);
                fs::write(file, bytes).unwrap();
            }
        }
        let reader = Twin::open_for_reading(Arc::new(Folder::new(&store)), small_blocks()).unwrap();
        assert_same(all_answers(&reader), &expected, format_args!("without {}", file.display()));
    }

    let writer = Twin::open_for_writing(Arc::new(Folder::new(&store)), small_blocks()).unwrap();
    writer.verify(|| true).unwrap();
    writer.maintain().unwrap();
    assert_eq!(writer.verify(|| true).unwrap().notes, [""; 0]);
    assert!(writer.reading().status().checkpoints >= checkpoints - 1 && store.join("catalog/db").exists());
    assert_same(all_answers(&writer), &expected, format_args!("rebuilt"));
}

#[test]
fn a_store_of_a_newer_format_is_refused_untouched() {
    let workspace = Workspace::new();
    workspace.import("w", lines(&[seen(0, "ADDED", &pod("p"))]));
    let identity = fs::read_to_string(workspace.path("store/identity")).unwrap();
    workspace.write(
        "store/identity",
        identity.replace(&format!("format {FORMAT_VERSION}"), &format!("format {}", FORMAT_VERSION + 1)),
    );
    workspace.write("store/log/something-new.tmp", "kept");
    fs::remove_file(workspace.path("store/lock")).unwrap();
    let contents =
        || workspace.store_files().into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect::<Vec<_>>();
    let before = contents();
    for command in ["status", "verify", "import w", "serve --listen 127.0.0.1:0"] {
        let run = workspace.run(command);
        assert!(run.status == 1 && run.err.contains("upgrade kubetwin"), "{command}: {}", run.err);
    }
    assert_eq!(contents(), before);
}

/// Each kept store has a segment, a write-ahead file, checkpoints, and what was exported from it
/// when it was made. `tests/data/stores/README.md` says how to make one.
#[test]
fn a_store_of_every_format_opens_whole() {
    for format in FIRST_KEPT_FORMAT..=FORMAT_VERSION {
        let (workspace, kept) = (Workspace::new(), data("stores").join(format!("format-{format}")));
        assert!(
            std::process::Command::new("cp")
                .arg("-R")
                .args([&kept.join("store"), &workspace.path("store")])
                .status()
                .unwrap()
                .success()
        );
        let export =
            String::from_utf8(zstd::decode_all(&*fs::read(kept.join("export.jsonl.zst")).unwrap()).unwrap()).unwrap();
        let fresh = Workspace::new();
        fresh.import("export", &export);
        for is_sealed in [false, true] {
            assert!(
                workspace.ok("export") == export && workspace.ok("verify").contains("no damage"),
                "format {format}, sealed: {is_sealed}"
            );
            for question in
                ["conditions -A --at 13:21:02", "skew -A", "get all -A -o wide", "conditions typed -n shop -o json"]
            {
                assert_eq!(unnumbered(workspace.ok(question)), unnumbered(fresh.ok(question)), "{question}");
            }
            assert_eq!(workspace.serve().stop(), Some(0));
        }
    }
}

#[test]
#[ignore = "makes the store that the test above keeps for this format"]
fn keep_a_store_of_this_format() {
    let (workspace, kept) = (Workspace::new(), data("stores").join(format!("format-{FORMAT_VERSION}")));
    assert!(!kept.exists(), "a kept store is never replaced");
    let tuning = Tuning { checkpoint_records: 700, uncopied_records_per_subject: 0, ..Tuning::default() };
    let twin = Twin::open_for_writing(Arc::new(Folder::new(kept.join("store"))), tuning).unwrap();
    let audit: String = recorded("audit.jsonl").split_inclusive('\n').take(400).collect();
    for file in [recorded("watch.jsonl"), recorded("all.json"), audit] {
        twin.import(file.as_bytes(), None).unwrap();
    }
    twin.maintain().unwrap();
    let events = serde_json::json!([{"pod": {"containers": [{"name": "app"}]}}, {"container": {"name": "app", "state": "STATE_STARTED"}}]);
    let typed = with(stated(0, "typed", events), serde_json::json!({"time": "2027-01-02T13:21:00Z"}));
    twin.append(records(&twin, &[typed])).unwrap();
    let export = workspace.ok(&format!("export --store {}", kept.join("store").display()));
    fs::write(kept.join("export.jsonl.zst"), zstd::encode_all(export.as_bytes(), 19).unwrap()).unwrap();
    fs::remove_dir_all(kept.join("store/catalog")).unwrap();
    ["key", "lock", "catalog.lock", "catalog.seal"]
        .iter()
        .for_each(|file| fs::remove_file(kept.join("store").join(file)).unwrap());
}

fn unnumbered(text: String) -> String {
    regex::Regex::new(r#""\d+",?|\s"#).unwrap().replace_all(&text, "").into_owned()
}

//! Shipping a store to an archive, and answering from the archive alone.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use kubetwin::api::{AppendRequest, GetObjectsRequest, Scope};
use kubetwin::twin::{Retention, Tuning, Twin};
use kubetwin_storage::{Disk, DiskFile, MemoryDisk};
use serde_json::{Value, json};

use crate::support::binary::{Server, Workspace};
use crate::support::objects::*;
use crate::support::s3::S3;
use crate::support::simulated_disk::SimulatedDisk;
use crate::support::twin::{all, records, twin_of};
use crate::support::world::*;
use crate::support::{assert_same, eventually, for_each_seed, json_lines, recorded};

const QUESTIONS: [&str; 7] = [
    "get pods -A -o json --at 13:22:51",
    "why worker-6964ddc6d9-cdgv6 -n batch --at 13:22:51",
    "skew -A --from 13:21:00",
    "incidents",
    "startup -A",
    "get record 1000",
    "export",
];

fn shipping(local: Arc<dyn Disk>, archive: Arc<dyn Disk>, tuning: Tuning) -> Twin {
    lingering(local, archive, tuning, Duration::ZERO)
}

fn lingering(local: Arc<dyn Disk>, archive: Arc<dyn Disk>, tuning: Tuning, linger: Duration) -> Twin {
    Twin::open_for_writing(local, tuning).unwrap().with_archive_on(archive, "archive".into(), linger).unwrap()
}

#[test]
fn whatever_fails_and_expires_the_archive_ends_up_with_every_answer() {
    let expired = std::cell::Cell::new(0);
    for_each_seed(25, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let (mut documents, mut revisions) = (history(rng), std::collections::BTreeSet::new());
        documents.retain(|document| document["inferred"] != true && revisions.insert(document["object"].to_string()));
        let (local, archive, tuning) =
            (Arc::new(MemoryDisk::default()), SimulatedDisk::new(rng.fork()), tiny_tuning(rng));
        let linger = Duration::from_secs(seed % 2 * 3600);
        let (open, read) = (
            || lingering(local.clone(), Arc::new(archive.clone()), tuning, linger),
            || Twin::open_for_reading(Arc::new(archive.clone()), tuning).unwrap(),
        );
        let (mut twin, retention) = (open(), Retention { age: Some(Duration::from_secs(600)), bytes: None });
        let (follower, mut promised) = (read(), 0);
        for part in documents.chunks(rng.usize(1..8)) {
            archive.state().failure_odds = rng.bool().then(|| rng.u32(2..20));
            match rng.u8(..8) {
                0 => drop(twin.import(lines(part).as_bytes(), None).unwrap()),
                _ => drop(twin.append(records(&twin, part)).unwrap()),
            }
            match rng.u8(..12) {
                0 => twin = open(),
                1..4 => twin.maintain().unwrap(),
                _ => promised = twin.ship().map_or(promised, |()| twin.reading().last_seq()),
            }
            twin.expire(retention, time(range(&twin).unwrap().1)).unwrap();
            archive.state().heal();
            follower.refresh().unwrap();
            let report = follower.verify(|| true).unwrap();
            assert!(report.damage.is_empty() && follower.reading().last_seq() >= promised, "{report:?}");
        }
        twin.ship().unwrap();
        archive.state().lose_power();
        let (whole, archived) = (twin_of(&documents), read());
        expired.set(expired.get() + documents.len() as u64 - twin.reading().status().records);
        assert_eq!((range(&archived), archived.reading().status().records), (range(&whole), documents.len() as u64));
        let (start, end) = range(&whole).unwrap();
        for now in [start + 1, rng.i64(start + 1..=end), rng.i64(start + 1..=end), end] {
            assert_same(answers(&archived, now), answers(&whole, now), format_args!("at {now}"));
        }
    });
    assert!(expired.get() > 0);
}

fn grow(twin: &Twin, round: i64) {
    twin.append(records(twin, &[seen(round * 100, "MODIFIED", &version(pod("busy"), round as u64))])).unwrap();
}

fn expire(twin: &Twin) {
    twin.seal().unwrap();
    twin.expire(Retention { age: Some(Duration::from_secs(10)), bytes: None }, time(1_000_000)).unwrap();
}

#[test]
fn retention_waits_for_the_archive_which_may_start_late_and_may_not_skip() {
    let (local, archive) = (Arc::new(MemoryDisk::default()), Arc::new(MemoryDisk::default()));
    let alone = || Twin::open_for_writing(local.clone(), Tuning::default()).unwrap();
    let twin = alone();
    (1..=3).for_each(|round| grow(&twin, round));
    expire(&twin);

    let twin = shipping(local.clone(), archive.clone(), Tuning::default());
    (4..=6).for_each(|round| grow(&twin, round));
    expire(&twin);
    assert_eq!(range(&twin), Some((300, 600)));
    twin.ship().unwrap();
    expire(&twin);
    twin.ship().unwrap();
    assert_eq!(range(&twin), Some((600, 600)));
    assert_eq!(range(&Twin::open_for_reading(archive.clone(), Tuning::default()).unwrap()), Some((300, 600)));

    let twin = alone();
    (7..=8).for_each(|round| grow(&twin, round));
    expire(&twin);
    let refusal = twin.with_archive_on(archive, "archive".into(), Duration::ZERO).err().unwrap();
    assert!(refusal.message.contains("records have expired that it never got"), "{refusal}");
}

#[test]
fn many_small_shipments_leave_few_files() {
    let archive = Arc::new(MemoryDisk::default());
    let twin = shipping(Arc::new(MemoryDisk::default()), archive.clone(), Tuning::default());
    for round in 1..=255 {
        grow(&twin, round);
        twin.ship().unwrap();
    }
    assert_eq!(archive.list("log").unwrap().len(), 8);
    twin.seal().and_then(|()| twin.ship()).unwrap();
    let [(path, _)] = &archive.list("log").unwrap()[..] else { panic!() };
    archive.remove(path).unwrap();
    twin.ship().unwrap();
    assert_eq!(archive.list("log").unwrap().len(), 1, "a deleted file is shipped again");
}

#[test]
fn damage_in_the_store_does_not_replace_what_the_archive_has() {
    let (local, archive) = (Arc::new(MemoryDisk::default()), Arc::new(MemoryDisk::default()));
    let twin = shipping(local.clone(), archive.clone(), Tuning::default());
    for round in 1..=3 {
        grow(&twin, round);
        twin.ship().unwrap();
    }
    twin.seal().unwrap();
    let (path, size) = local.list("log").unwrap().remove(0);
    let mut bytes = local.read(&path, 0, size as usize).unwrap();
    bytes[size as usize / 2] ^= 1;
    local.write_whole(&path, &[&bytes]).unwrap();
    assert_eq!(twin.verify(|| true).unwrap().records, 0);
    grow(&twin, 4);
    twin.maintain().and_then(|()| twin.ship()).unwrap();
    let report = Twin::open_for_reading(archive, Tuning::default()).unwrap().verify(|| true).unwrap();
    assert_eq!((report.records, report.damage), (4, Vec::new()));
}

/// Counts the reads and their bytes.
#[derive(Default)]
struct Metered(MemoryDisk, [AtomicUsize; 2]);

impl Disk for Metered {
    fn read(&self, path: &str, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.1[0].fetch_add(1, Ordering::Relaxed);
        self.1[1].fetch_add(len, Ordering::Relaxed);
        self.0.read(path, offset, len)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        self.0.list(folder)
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn DiskFile>> {
        self.0.create(path)
    }

    fn create_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.0.remove(path)
    }

    fn sync_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_question_about_one_pod_reads_little_of_a_long_archive() {
    let archive = Arc::new(Metered::default());
    let tuning = Tuning { block_bytes: 64 << 10, checkpoint_records: 500, ..Tuning::default() };
    let twin = shipping(Arc::new(MemoryDisk::default()), archive.clone(), tuning);
    for round in 1..=60 {
        let pods =
            (0..100).map(|number| seen(round, "MODIFIED", &version(pod(&format!("pod-{number}")), round as u64)));
        twin.import(lines(&Vec::from_iter(pods)).as_bytes(), None).unwrap();
        twin.maintain().and_then(|()| twin.ship()).unwrap();
    }
    archive.1.iter().for_each(|meter| meter.store(0, Ordering::Relaxed));
    let scope = Scope { namespace: "shop".into(), name: "pod-7".into(), ..Scope::default() };
    let request = GetObjectsRequest { kind: "pod".into(), scope: Some(scope), at: at(33), ..Default::default() };
    let reading = Twin::open_for_reading(archive.clone(), tuning).unwrap().reading();
    assert!(all(reading.objects(request).map(|it| it.1))[0].json.contains(r#""resourceVersion":"33""#));
    let ([reads, bytes], status) = (archive.1.each_ref().map(|it| it.load(Ordering::Relaxed)), reading.status());
    assert!(reads < 45 && (bytes as u64) < status.segment_bytes / 8, "{reads} reads, {bytes} bytes; {status:?}");
}

#[test]
fn a_folder_is_an_archive_too_and_nothing_else_writes_to_it() {
    let workspace = Workspace::new();
    workspace.write("watch.jsonl", recorded("watch.jsonl"));
    workspace.ok("import watch.jsonl --archive shelf");
    for question in QUESTIONS {
        assert_eq!(workspace.ok(&format!("{question} --archive shelf")), workspace.ok(question), "{question}");
    }
    assert!(!workspace.path("shelf/key").exists());
    let copy = |from, to| {
        assert!(
            std::process::Command::new("cp")
                .arg("-R")
                .args([from, to].map(|it| workspace.path(it)))
                .status()
                .unwrap()
                .success()
        )
    };
    copy("store", "old");
    workspace.write("a.jsonl", lines(&[seen(1, "ADDED", &pod("a"))]));
    workspace.write("b.jsonl", lines(&[seen(1, "ADDED", &pod("b"))]));
    workspace.ok("import a.jsonl --archive shelf");
    workspace.ok("import b.jsonl --store old");
    insta::assert_snapshot!(workspace.transcript(&[
        "import a.jsonl --store shelf",
        "import a.jsonl --store other --archive shelf",
        "import a.jsonl --store old --archive shelf",
        "import a.jsonl --archive old",
        "import a.jsonl --archive .",
        "import a.jsonl --archive s3://twins/a",
        "import a.jsonl --store s3://twins/a",
        "status --archive gs://twins/a",
        "status --archive s3://",
        "status --archive shelf --store old",
    ]));

    copy("shelf", "restored");
    std::fs::remove_file(workspace.path("restored/kubetwin-archive")).unwrap();
    workspace.ok("import b.jsonl --store restored --archive shelf");
    assert_eq!(workspace.ok("export --archive shelf"), workspace.ok("export --store restored"));
}

fn append(server: &Server, documents: &[Value]) {
    let record =
        |it: &Value| new_record(&json!({"time": it["time"], "type": it["type"], "json": it["object"].to_string()}));
    let request = AppendRequest { records: documents.iter().map(record).collect() };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let receipts = server.client().await.append(futures_util::stream::iter([request])).await;
        receipts.unwrap().into_inner().message().await.unwrap().unwrap();
    })
}

#[test]
#[ignore = "needs SeaweedFS"]
fn real_s3_gets_every_record_across_an_outage_and_answers_alone() {
    let (mut s3, watch) = (S3::new(), json_lines(&recorded("watch.jsonl")));
    let (cluster, laptop, whole) = (s3.client(), s3.client(), Workspace::new());
    let start = || {
        Server::start(
            &mut cluster.command("serve --listen 127.0.0.1:0 --archive s3://twins/a/b --archive-delay 1s --retain 10s"),
        )
    };
    let archived = || laptop.json("status --archive s3://twins/a/b")["records"].clone();
    let (writer, unlimited) = (start(), whole.serve());
    watch.chunks(100).for_each(|part| append(&unlimited, part));

    watch[..500].chunks(100).for_each(|part| append(&writer, part));
    eventually("the first records are shipped", || archived() == "500");
    eventually("they expire", || cluster.json("status")["expiredUntil"].is_string());
    let (reader, horizon) = (
        Server::start(&mut laptop.command("serve --listen 127.0.0.1:0 --store s3://twins/a/b")),
        cluster.json("status")["expiredUntil"].clone(),
    );

    s3.stop();
    watch[500..1000].chunks(100).for_each(|part| append(&writer, part));
    eventually("the failure is logged", || writer.log().contains("shipping failed"));
    let down = laptop.run("get pods -A --archive s3://twins/a/b");
    assert!(down.status == 1 && down.err.contains("s3://twins/a/b") && down.err.contains("refused"), "{}", down.err);
    drop(writer);
    let writer = start();
    watch[1000..].chunks(100).for_each(|part| append(&writer, part));
    eventually("the records are sealed", || {
        cluster.store_files().iter().all(|it| it.extension().is_none_or(|it| it != "wal"))
    });
    assert!(cluster.ok("status").contains("Archive:  not reached"));
    assert_eq!(cluster.json("status")["expiredUntil"], horizon);

    s3.start();
    eventually("the rest is shipped", || writer.log().contains("shipping works again"));
    assert!(
        cluster.ok("status").contains("; 0 records to go")
            && writer.get("/metrics", &[]).contains("archived_timestamp_seconds 1")
    );
    drop((writer, cluster));
    let via_reader = format!("--server {}", reader.address);
    eventually("the reader catches up", || {
        laptop.json(&format!("status {via_reader}"))["records"] == watch.len().to_string().as_str()
    });
    for question in QUESTIONS {
        let wanted = crate::support::masked(&whole.ok(question));
        for source in ["--archive s3://twins/a/b", &via_reader] {
            assert!(
                crate::support::masked(&laptop.ok(&format!("{question} {source}"))) == wanted,
                "{question} {source}"
            );
        }
    }
    assert!(laptop.ok("verify --archive s3://twins/a/b").contains("no damage"));

    assert!(
        laptop
            .ok("export --format parquet s3://twins/tables --cluster lab=s3://twins/a/b")
            .starts_with("lab 2027-01-02: ")
    );
    let mut stranger = s3.client();
    stranger.1.push(("AWS_SECRET_ACCESS_KEY", "wrong".into()));
    for (machine, command, problem) in [
        (&stranger, "serve --listen 127.0.0.1:0 --archive s3://twins/c", "SignatureDoesNotMatch"),
        (&laptop, "serve --listen 127.0.0.1:0 --archive s3://twins/a/b", "it is another store's"),
        (&laptop, "status --archive s3://twins/nothing", "there is no store here"),
        (&laptop, "status --archive s3://twins/tables", "it holds events"),
    ] {
        let run = machine.run(command);
        assert!(run.status == 1 && run.err.contains(problem), "{command}: {}", run.err);
    }
}

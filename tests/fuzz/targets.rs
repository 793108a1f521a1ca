//! What the fuzzer runs. The test suite runs the same functions on the inputs kept in `found/`, and
//! on seeded mutations. None may panic, whatever its input.

use std::sync::Arc;

use kubetwin::api::*;
use kubetwin::ingest::{Redactor, record_from_client};
use kubetwin::twin::{Answer, Interest, Tuning, Twin};
use kubetwin::view::selector::Selector;
use kubetwin_storage::{Disk, MemoryDisk};
use prost::Message;

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 5] =
    [("import", import), ("append", append), ("store", store), ("block", block), ("text", text)];

fn tuning() -> Tuning {
    Tuning {
        block_bytes: 2000,
        checkpoint_records: 3,
        checkpoint_records_per_subject: 0,
        uncopied_records_per_subject: 0,
        ..Tuning::default()
    }
}

fn new_twin(disk: Arc<MemoryDisk>) -> Twin {
    Twin::open_for_writing(disk, tuning()).unwrap()
}

/// Any file. Whatever is taken from it can be read back.
fn import(file: &[u8]) {
    let twin = new_twin(Arc::default());
    if twin.import(file, None).is_ok_and(|summary| summary.records > 0) {
        twin.maintain().unwrap();
        ask_everything(&twin).unwrap();
    }
}

/// Any encoded `AppendRequest`.
fn append(request: &[u8]) {
    let (twin, records) = (new_twin(Arc::default()), AppendRequest::decode(request).unwrap_or_default().records);
    let redactor = twin.redactor().unwrap();
    twin.keep_views_live().unwrap();
    for record in records.into_iter().filter_map(|record| record_from_client(record, &redactor).ok()) {
        twin.append(vec![record]).unwrap();
    }
    if twin.reading().last_seq() > 0 {
        twin.maintain().unwrap();
        ask_everything(&twin).unwrap();
    }
}

/// Any bytes as a segment, a write-ahead file and a checkpoint. Errors are in order here.
fn store(file: &[u8]) {
    for path in ["log/000000000001-000000000004.seg", "log/000000000001.wal", "checkpoints/0_0_v1.ckpt"] {
        let disk = Arc::new(MemoryDisk::default());
        drop(new_twin(disk.clone()));
        disk.create(path).unwrap().append(file).unwrap();
        let twin = new_twin(disk);
        twin.verify(|| true).ok();
        ask_everything(&twin).ok();
        twin.maintain().ok();
    }
}

fn block(bytes: &[u8]) {
    kubetwin_storage::unpack_block(bytes.into());
    let part = |bytes: &[u8]| bytes.to_vec().into();
    let record = |line: &[u8]| {
        kubetwin_storage::Record::new(part(&line[..line.len().min(3)]), line.len() as i64, part(line), part(line))
    };
    let records: Vec<_> = bytes.split(|byte| *byte == b'\n').map(record).collect();
    assert_eq!(kubetwin_storage::unpack_block(kubetwin_storage::pack_block(&records)), Some(records));
}

/// Label selectors, times, and the search for credentials.
fn text(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(selector) = text.parse::<Selector>() {
        assert_eq!(selector.to_string().parse::<Selector>().unwrap(), selector);
    }
    text.parse::<kubetwin::cli::When>().ok();
    Redactor::new(&[7; 16]).scrub(&text);
}

fn ask_everything(twin: &Twin) -> kubetwin::error::Result<()> {
    fn read<T>(answer: Answer<T>) -> kubetwin::error::Result<Vec<T>> {
        answer
            .map(|page| page.map(|page| page.items))
            .collect::<Result<Vec<_>, _>>()
            .map(|pages| pages.into_iter().flatten().collect())
    }
    let reading = twin.reading();
    let status = reading.status();
    for kind in status.kinds.keys().map(String::as_str).chain(["Event"]) {
        let (kind, objects) =
            reading.objects(GetObjectsRequest { kind: kind.into(), ..GetObjectsRequest::default() })?;
        for object in read(objects)? {
            let cells = |object: kubetwin::json::Json| {
                (kubetwin::analysis::table::columns(&kind).cells)(object, status.to.unwrap_or_default())
            };
            kubetwin::json::parse(&mut object.json.into_bytes(), cells).map_err(kubetwin::error::Error::invalid)?;
        }
    }
    read(reading.conditions(GetConditionsRequest::default())?)?;
    reading.skew(GetSkewRequest::default()).map(read).unwrap_or(Ok(Vec::new()))?;
    read(reading.replay(Interest::new(&reading, "", Scope::default())?, None, None)?)?;
    let incidents = read(reading.incidents(GetIncidentsRequest::default())?)?;
    for (namespace, name) in incidents.iter().filter_map(|it| it.pods.first()?.split_once('/')) {
        let scope = Some(Scope { namespace: namespace.into(), name: name.into(), ..Scope::default() });
        reading.why(WhyRequest { scope, ..WhyRequest::default() }).ok();
    }
    read(reading.report(GetReportRequest::default())?)?;
    read(reading.startup(GetStartupRequest::default())?)?;
    read(reading.lifecycle(GetLifecycleRequest::default())?)?;
    reading.diff(GetDiffRequest::default()).map(read).unwrap_or(Ok(Vec::new()))?;
    reading.fit(GetFitRequest::default()).map(read).unwrap_or(Ok(Vec::new()))?;
    read(reading.export(ExportRequest::default())?).map(drop)
}

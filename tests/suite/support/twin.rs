//! Asks a twin in this process.

use kubetwin::api::*;
use kubetwin::error::Result;
use kubetwin::event::{Source, WatchType};
use kubetwin::ingest::{Sighting, echo_at_own_time, record_from_client, record_of};
use kubetwin::json;
use kubetwin::twin::{Answer, Interest, Twin};
use serde_json::Value;

use super::objects::{lines, new_record};

pub fn twin_of(documents: &[Value]) -> Twin {
    let twin = Twin::in_memory().unwrap();
    let summary = twin.import(lines(documents).as_bytes(), None).unwrap();
    assert_eq!(summary.problems, []);
    twin
}

pub fn all<T>(answer: Result<Answer<T>>) -> Vec<T> {
    answer.unwrap().flat_map(|page| page.unwrap().items).collect()
}

pub fn objects(twin: &Twin, kind: &str, at: Option<Point>) -> Vec<Value> {
    let answer = twin.reading().objects(GetObjectsRequest { kind: kind.into(), at, ..GetObjectsRequest::default() });
    all(answer.map(|(_, answer)| answer)).iter().map(|object| serde_json::from_str(&object.json).unwrap()).collect()
}

pub fn conditions(twin: &Twin, at: Option<Point>) -> Vec<PodConditions> {
    let encoded = all(twin.reading().conditions(GetConditionsRequest { scope: None, at }));
    encoded.into_iter().map(|pod| prost::Message::decode(pod).unwrap()).collect()
}

pub fn skew(twin: &Twin, at: Option<Point>) -> Vec<SkewGroup> {
    all(twin.reading().skew(GetSkewRequest { at, ..GetSkewRequest::default() }))
}

pub fn changes(twin: &Twin, from: Option<Point>, to: Option<Point>) -> Vec<Change> {
    let reading = twin.reading();
    all(reading.replay(Interest::new(&reading, "", Scope::default()).unwrap(), from, to))
}

/// The records that importing these lines would make, for appending instead.
pub fn records(twin: &Twin, documents: &[Value]) -> Vec<kubetwin_storage::Record> {
    let redactor = twin.redactor().unwrap();
    let record = |document: &Value| {
        let Some(watch_type) = document["type"].as_str().and_then(WatchType::named) else {
            return record_from_client(new_record(document), &redactor).unwrap();
        };
        let sighting = Sighting::new(document["time"].as_str().unwrap().parse().unwrap(), Source::Watch, watch_type);
        let sighting = Sighting { inferred: document["inferred"] == true, ..sighting };
        json::parse(&mut document["object"].to_string().into_bytes(), |it| record_of(it, sighting, &redactor))
            .unwrap()
            .unwrap()
            .0
    };
    let with_echo = |document: &Value| {
        let record = record(document);
        let echo = echo_at_own_time(&record).filter(|_| document["inferred"] == true);
        [record].into_iter().chain(echo)
    };
    documents.iter().flat_map(with_echo).collect()
}

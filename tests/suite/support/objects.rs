//! Small Kubernetes objects and records. Times are seconds after 03:00 UTC on one day.

use kubetwin::api::{NewRecord, Point};
use kubetwin::time::Time;
use serde_json::{Value, json};

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const NAMESPACE: &str = "shop";
const EPOCH: i64 = 1_767_322_800;

pub fn time(second: i64) -> Time {
    Time::from_seconds(EPOCH + second)
}

pub fn second(time: Time) -> i64 {
    time.seconds - EPOCH
}

pub fn at(second: i64) -> Option<Point> {
    Some(time(second).into())
}

/// Objects merge; anything else replaces.
pub fn with(mut base: Value, changes: Value) -> Value {
    match (&mut base, changes) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (key, change) in changes {
                let merged = with(fields.remove(&key).unwrap_or_default(), change);
                fields.extend((!merged.is_null()).then_some((key, merged)));
            }
            base
        }
        (_, changes) => changes,
    }
}

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {
        "name": name, "namespace": NAMESPACE, "uid": format!("uid-{name}"), "resourceVersion": "1", "creationTimestamp": time(0)}})
}

pub fn pod(name: &str) -> Value {
    with(
        object("v1", "Pod", name),
        json!({"spec": {"containers": [{"name": "app", "image": "app:1"}]}, "status": {"phase": "Pending"}}),
    )
}

pub fn node(name: &str, zone: &str) -> Value {
    let labels = json!({ZONE: zone, "kubernetes.io/hostname": name});
    with(
        object("v1", "Node", name),
        json!({"metadata": {"namespace": null, "labels": labels}, "status": {"conditions": [condition("Ready", "True", 0)]}}),
    )
}

pub fn condition(name: &str, status: &str, since: i64) -> Value {
    json!({"type": name, "status": status, "lastTransitionTime": time(since)})
}

pub fn version(object: Value, version: u64) -> Value {
    with(object, json!({"metadata": {"resourceVersion": version.to_string()}}))
}

/// A kubelet's Event about a pod's container `app`.
pub fn notice(pod: &Value, reason: &str, message: &str, second: i64) -> Value {
    let metadata = &pod["metadata"];
    let about = json!({"kind": "Pod", "namespace": NAMESPACE, "name": metadata["name"], "uid": metadata["uid"], "fieldPath": "spec.containers{app}"});
    let event = object("v1", "Event", &format!("{}.{reason}{second}", metadata["name"].as_str().unwrap()));
    let fields = json!({"involvedObject": about, "reason": reason, "message": message, "lastTimestamp": time(second), "count": 1});
    version(with(event, fields), 1000 + second as u64)
}

pub fn seen(second: i64, watch_type: &str, object: &Value) -> Value {
    json!({"time": time(second), "type": watch_type, "object": object})
}

/// A client's typed events about a pod, written as in JSON.
pub fn stated(second: i64, pod: &str, events: Value) -> Value {
    json!({"time": time(second), "subject": {"kind": "Pod", "namespace": NAMESPACE, "name": pod, "uid": format!("uid-{pod}")}, "events": events})
}

pub fn lines<'a>(documents: impl IntoIterator<Item = &'a Value>) -> String {
    documents.into_iter().map(|document| format!("{document}\n")).collect()
}

/// What `seen` or `stated` made, as Append takes it.
pub fn new_record(document: &Value) -> NewRecord {
    let as_text =
        document.get("object").map(|object| json!({"object": null, "inferred": null, "json": object.to_string()}));
    serde_json::from_value(with(document.clone(), as_text.unwrap_or(json!({})))).unwrap()
}

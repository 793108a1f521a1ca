//! How two revisions of an object differ, field by field, without the noise of heartbeats.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::api::FieldDiff;

const NOISE: [&str; 9] = [
    "resourceVersion",
    "managedFields",
    "generation",
    "observedGeneration",
    "lastHeartbeatTime",
    "lastProbeTime",
    "lastUpdateTime",
    "lastTransitionTime",
    "renewTime",
];
/// The fields that tell the entries of a list apart, so that a reordering is no change.
const LIST_KEYS: [&[&str]; 5] = [&["name"], &["type"], &["key", "effect"], &["ip"], &["topologyKey"]];

pub fn fields(before: &Value, after: &Value) -> Vec<FieldDiff> {
    let mut found = Vec::new();
    compare(String::new(), before, after, &mut found);
    found
}

fn compare(path: String, before: &Value, after: &Value, found: &mut Vec<FieldDiff>) {
    if before == after {
        return;
    }
    // A whole entry that came or went is one change, but a map's keys are told one by one.
    let is_entry = path.ends_with(']') && (before.is_null() || after.is_null());
    match (parts(before), parts(after)) {
        (Some(old), Some(new)) if !is_entry => {
            for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let [before, after] = [&old, &new].map(|parts| parts.get(name).copied().unwrap_or(&Value::Null));
                compare(
                    format!("{path}{}", if path.is_empty() { name.trim_start_matches('.') } else { name }),
                    before,
                    after,
                    found,
                );
            }
        }
        _ => {
            let [before, after] =
                [before, after].map(|value| if value.is_null() { String::new() } else { quiet(value).to_string() });
            found.extend((before != after).then(|| FieldDiff { path, before, after, ..FieldDiff::default() }));
        }
    }
}

fn parts(value: &Value) -> Option<BTreeMap<String, &Value>> {
    match value {
        Value::Null => Some(BTreeMap::new()),
        Value::Object(fields) => {
            let name = |key: &str| if key.contains(['.', '/']) { format!("[{key}]") } else { format!(".{key}") };
            Some(
                fields
                    .iter()
                    .filter(|(key, _)| !NOISE.contains(&key.as_str()))
                    .map(|(key, value)| (name(key), value))
                    .collect(),
            )
        }
        Value::Array(items) => LIST_KEYS.iter().find_map(|keys| {
            let name = |item: &Value| {
                Some(format!("[{}]", keys.iter().map(|key| item[key].as_str()).collect::<Option<Vec<_>>>()?.join(":")))
            };
            items
                .iter()
                .map(|item| Some((name(item)?, item)))
                .collect::<Option<BTreeMap<_, _>>>()
                .filter(|named| named.len() == items.len())
        }),
        _ => None,
    }
}

fn quiet(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| !NOISE.contains(&key.as_str()))
            .map(|(key, it)| (key.clone(), quiet(it)))
            .collect(),
        Value::Array(items) => items.iter().map(quiet).collect(),
        _ => value.clone(),
    }
}

/// Whether one path is the other, or lies inside it.
pub fn overlaps(a: &str, b: &str) -> bool {
    let is_inside = |inner: &str, outer| {
        inner.strip_prefix(outer).is_some_and(|rest: &str| rest.is_empty() || rest.starts_with(['.', '[']))
    };
    is_inside(a, b) || is_inside(b, a)
}

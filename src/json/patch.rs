//! Applies a strategic merge patch, as the kubelet and the scheduler send them.

use serde_json::{Map, Value};

/// The lists that are merged entry by entry, and the field that names an entry.
const MERGE_KEYS: [(&str, &str); 12] = [
    ("conditions", "type"),
    ("addresses", "type"),
    ("podIPs", "ip"),
    ("hostIPs", "ip"),
    ("containers", "name"),
    ("initContainers", "name"),
    ("ephemeralContainers", "name"),
    ("env", "name"),
    ("volumes", "name"),
    ("volumeMounts", "mountPath"),
    ("schedulingGates", "name"),
    ("ownerReferences", "uid"),
];

pub fn patched(mut object: Value, patch: &Value) -> Value {
    merge(&mut object, patch);
    object
}

fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else { return target.clone_from(patch) };
    if !target.is_object() || patch["$patch"] == "replace" {
        *target = Map::new().into();
    }
    let Value::Object(fields) = target else { return };
    if let Some(kept) = patch["$retainKeys"].as_array() {
        fields.retain(|name, _| kept.iter().any(|it| it == name));
    }
    for (name, change) in changes.iter().filter(|(name, _)| !name.starts_with('$') && *name != "@type") {
        let merge_key = MERGE_KEYS.iter().find(|(list, _)| list == name).map(|(_, key)| *key);
        match (change, fields.entry(name).or_insert(Value::Null)) {
            _ if change.is_null() || change["$patch"] == "delete" => drop(fields.remove(name)),
            (Value::Array(entries), list) if merge_key.is_some() => {
                merge_entries(list, entries, merge_key.unwrap_or_default())
            }
            // Only a strategic patch orders them. A plain merge patch gives the whole list.
            (Value::Array(added), Value::Array(list))
                if name == "finalizers" && changes.contains_key("$setElementOrder/finalizers") =>
            {
                let new: Vec<_> = added.iter().filter(|it| !list.contains(it)).cloned().collect();
                list.extend(new);
            }
            (_, field) => merge(field, change),
        }
    }
    for (directive, values) in
        changes.iter().filter_map(|(name, values)| Some((name.split_once('/')?, values.as_array()?)))
    {
        match (directive.0, fields.get_mut(directive.1).and_then(Value::as_array_mut)) {
            ("$deleteFromPrimitiveList", Some(list)) => list.retain(|it| !values.contains(it)),
            ("$setElementOrder", Some(list)) => {
                list.sort_by_key(|entry| values.iter().position(|name| names(name, entry)))
            }
            _ => {}
        }
    }
}

/// An element of an ordering is a whole value, or an entry with only its key.
fn names(name: &Value, entry: &Value) -> bool {
    name.as_object().map_or(name == entry, |fields| fields.iter().all(|(key, value)| entry[key] == *value))
}

fn merge_entries(list: &mut Value, changes: &[Value], key: &str) {
    let is_replaced = changes.iter().any(|change| change["$patch"] == "replace" && change.get(key).is_none());
    let mut entries = list.as_array_mut().filter(|_| !is_replaced).map(std::mem::take).unwrap_or_default();
    for change in changes.iter().filter(|change| change.get(key).is_some()) {
        let at = entries.iter().position(|entry| entry[key] == change[key]).unwrap_or_else(|| {
            entries.push(Value::Null);
            entries.len() - 1
        });
        if change["$patch"] == "delete" { drop(entries.remove(at)) } else { merge(&mut entries[at], change) }
    }
    *list = entries.into();
}

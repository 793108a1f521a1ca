//! The form in which a client wants objects: as they are, or as the rows of a table.

use serde_json::{Value, json};

use super::discovery::Resource;
use super::query::Query;
use crate::analysis::table::columns;
use crate::event::kinds;
use crate::json;
use crate::time::Time;

/// A client resumes a watch from a list's version. This one is below every object's, so that a watch
/// from it replays all that came after the moment.
pub const LIST_VERSION: &str = "1";

const CORE_EVENT_FIELDS: [(&str, &str); 7] = [
    ("regarding", "involvedObject"),
    ("note", "message"),
    ("reportingController", "reportingComponent"),
    ("deprecatedSource", "source"),
    ("deprecatedFirstTimestamp", "firstTimestamp"),
    ("deprecatedLastTimestamp", "lastTimestamp"),
    ("deprecatedCount", "count"),
];

pub struct Form {
    pub resource: Resource,
    pub is_table: bool,
    /// How much of its object a row carries.
    included: String,
}

impl Form {
    pub fn new(resource: Resource, query: &Query) -> Self {
        Self { resource, is_table: query.wants_table, included: query.get("includeObject").into() }
    }

    /// Up to where the items begin.
    pub fn opening(&self) -> String {
        let (Resource { kind, api_version, .. }, bare_kind) = (&self.resource, self.resource.bare_kind());
        if !self.is_table {
            return format!(
                r#"{{"kind":{},"apiVersion":{},"items":["#,
                json!(format!("{bare_kind}List")),
                json!(api_version)
            );
        }
        let columns = columns(kind);
        let define = |(number, heading): (usize, &&str)| {
            let (name, format) = if *heading == "NAME" { ("Name", "name") } else { (*heading, "") };
            json!({"name": name, "type": "string", "format": format, "description": "", "priority": u8::from(number >= columns.narrow)})
        };
        let definitions: Value = columns.headings.iter().enumerate().map(define).collect();
        format!(r#"{{"kind":"Table","apiVersion":"meta.k8s.io/v1","columnDefinitions":{definitions},"rows":["#)
    }

    pub fn closing(next: &str) -> String {
        format!(r#"],"metadata":{}}}"#, json!({"resourceVersion": LIST_VERSION, "continue": next}))
    }

    /// An item of a list, with ages as of `now`.
    pub fn item(&self, object: String, now: Time) -> Vec<u8> {
        let is_event = self.resource.kind == kinds::EVENT;
        let object =
            if is_event && object.contains(r#""regarding":"#) { core_event(&object) } else { object }.into_bytes();
        let row = |parsed: json::Json| {
            let cells = (columns(&self.resource.kind).cells)(parsed, now);
            let mut row = format!(r#"{{"cells":{},"object":"#, json!(cells)).into_bytes();
            match &*self.included {
                "Object" => row.extend(&object),
                "None" => row.extend(b"null"),
                _ => {
                    row.extend(br#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":"#);
                    json::write_compact(parsed.get("metadata"), &mut row);
                    row.push(b'}');
                }
            }
            row.push(b'}');
            row
        };
        self.is_table.then(|| json::parse(&mut object.clone(), row).ok()).flatten().unwrap_or(object)
    }

    /// One object by itself, which as a table is a list of one.
    pub fn single(&self, object: String, now: Time) -> Vec<u8> {
        let item = self.item(object, now);
        if self.is_table { [self.opening().as_bytes(), &item, Self::closing("").as_bytes()].concat() } else { item }
    }
}

fn core_event(text: &str) -> String {
    let Ok(Value::Object(mut event)) = text.parse() else { return text.into() };
    for (new, core) in CORE_EVENT_FIELDS {
        event.remove(new).map(|value| event.insert(core.into(), value));
    }
    event.insert("apiVersion".into(), "v1".into());
    Value::from(event).to_string()
}

//! Field selectors, with the fields that the API server allows for each kind.

use crate::error::{Error, Result};
use crate::event::kinds;
use crate::json::{self, Json};

const OF_ANY_KIND: [&str; 2] = ["metadata.name", "metadata.namespace"];

fn fields_of(kind: &str) -> &'static [&'static str] {
    match kind {
        kinds::POD => &[
            "spec.nodeName",
            "spec.restartPolicy",
            "spec.schedulerName",
            "spec.serviceAccountName",
            "spec.hostNetwork",
            "status.phase",
            "status.podIP",
            "status.nominatedNodeName",
        ],
        kinds::EVENT => &[
            "involvedObject.kind",
            "involvedObject.namespace",
            "involvedObject.name",
            "involvedObject.uid",
            "involvedObject.apiVersion",
            "involvedObject.resourceVersion",
            "involvedObject.fieldPath",
            "reason",
            "reportingComponent",
            "source",
            "type",
        ],
        kinds::NODE => &["spec.unschedulable"],
        kinds::NAMESPACE => &["status.phase"],
        kinds::REPLICA_SET | "ReplicationController" => &["status.replicas"],
        "Job" => &["status.successful"],
        "Service" => &["spec.clusterIP", "spec.type"],
        "Secret" => &["type"],
        _ => &[],
    }
}

/// Terms that must all hold. With none it selects everything.
#[derive(Clone, Default)]
pub struct FieldSelector(Vec<Term>);

#[derive(Clone)]
struct Term {
    field: String,
    is_equal: bool,
    value: String,
}

impl FieldSelector {
    pub fn parse(kind: &str, text: &str) -> Result<Self> {
        let mut is_escaped = false;
        let ends_term = |character| {
            let was_escaped = is_escaped;
            is_escaped = character == '\\' && !was_escaped;
            character == ',' && !was_escaped
        };
        let term = |term: &str| {
            let (field, value) = term.split_once('=').ok_or_else(|| {
                Error::invalid(format!("{text:?} is not a field selector")).advise("write it as in `spec.nodeName=a1`")
            })?;
            let (field, is_equal) = field.strip_suffix('!').map_or((field, true), |field| (field, false));
            let allowed = [&OF_ANY_KIND, fields_of(kind)].concat();
            if !allowed.contains(&field) {
                return Err(Error::invalid(format!("field label not supported: {field}")).hint(format!(
                    "{} have {}",
                    kinds::plural(kind),
                    allowed.join(", ")
                )));
            }
            let value = value.strip_prefix('=').unwrap_or(value).split(r"\\").map(|part| part.replace('\\', ""));
            Ok(Term { field: field.into(), is_equal, value: value.collect::<Vec<_>>().join("\\") })
        };
        text.split(ends_term).filter(|term| !term.is_empty()).map(term).collect::<Result<_>>().map(Self)
    }

    /// The value that a field must have, if there is one.
    pub fn required(&self, field: &str) -> Option<&str> {
        self.0.iter().find(|term| term.is_equal && term.field == field).map(|term| &*term.value)
    }

    pub fn matches(&self, object: Json) -> bool {
        self.0.iter().all(|term| (value_of(object, &term.field) == term.value) == term.is_equal)
    }

    pub fn matches_text(&self, object: &str) -> bool {
        self.0.is_empty() || json::parse(&mut object.as_bytes().to_vec(), |it| self.matches(it)).unwrap_or(false)
    }
}

/// An Event may be on record in the form of either API group.
fn value_of(object: Json, field: &str) -> String {
    let reporter = || object.get("reportingComponent").or(object.get("reportingController"));
    let plain = || field.split('.').fold(object, Json::get);
    match (field, field.strip_prefix("involvedObject.")) {
        (_, Some(part)) => object.get("involvedObject").or(object.get("regarding")).get(part).string(),
        ("reportingComponent", _) => reporter().string(),
        ("source", _) => plain().or(object.get("deprecatedSource")).get("component").or(reporter()).string(),
        ("spec.hostNetwork" | "spec.unschedulable", _) => plain().is_true().to_string(),
        ("status.replicas", _) => plain().count().to_string(),
        ("status.successful", _) => object.at(&["status", "succeeded"]).count().to_string(),
        _ => plain().string(),
    }
}

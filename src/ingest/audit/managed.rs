//! Takes audit entries out of the wrappers of GKE, EKS and AKS.

use std::io::Read;

use base64::Engine;
use serde_json::{Value, json};

use crate::json::{self, Json};

/// CloudWatch sends a function at most 6 MB.
const LAMBDA_BYTES_MAX: u64 = 64 << 20;

/// The JSON texts inside, or `None` if the document is no wrapper.
pub fn unwrap(document: Json) -> Option<Vec<Vec<u8>>> {
    let lists = document.get("logEvents").or(document.get("records")).or(document.get("results"));
    let lists =
        lists.or(Some(document.get("events")).filter(|_| !document.get("subject").is_object()).unwrap_or(Json::ABSENT));
    let text = [&["message"][..], &["@message"], &["properties", "log"], &["log_s"]];
    let text =
        text.iter().find_map(|path| document.at(path).as_str()).filter(|_| !document.get("metadata").is_object());
    Some(if document.get("protoPayload").is_object() {
        vec![of_gke(json::to_value(document)).to_string().into_bytes()]
    } else if document.get("AuditId").as_str().is_some() {
        vec![of_aks_table(json::to_value(document)).to_string().into_bytes()]
    } else if let Some(packed) = document.at(&["awslogs", "data"]).as_str() {
        let (packed, mut text) = (base64::engine::general_purpose::STANDARD.decode(packed).ok()?, Vec::new());
        flate2::read::GzDecoder::new(&*packed).take(LAMBDA_BYTES_MAX).read_to_end(&mut text).ok()?;
        vec![text]
    } else if document.get("@message").is_object() {
        vec![written(document.get("@message"))]
    } else if document.get("tables").is_array() {
        document.get("tables").items().flat_map(rows_of_table).collect()
    } else if lists.is_array() {
        lists.items().map(row).collect()
    } else {
        vec![text?.into()]
    })
}

fn written(value: Json) -> Vec<u8> {
    let mut text = Vec::new();
    json::write_compact(value, &mut text);
    text
}

/// Log Analytics' API names the columns once, and gives each row as a list.
fn rows_of_table(table: Json) -> impl Iterator<Item = Vec<u8>> {
    table.get("rows").items().map(move |row| {
        let names = table.get("columns").items().map(|column| column.get("name").string());
        names.zip(row.items().map(json::to_value)).collect::<Value>().to_string().into_bytes()
    })
}

/// Logs Insights writes a row as pairs of a field and a value.
fn row(row: Json) -> Vec<u8> {
    match row.items().find(|pair| pair.get("field").str() == "@message") {
        Some(pair) => pair.get("value").str().into(),
        None => written(row),
    }
}

fn of_gke(mut entry: Value) -> Value {
    let [request, response] = ["request", "response"].map(|body| plain(entry["protoPayload"][body].take()));
    let (payload, operation) = (&entry["protoPayload"], &entry["operation"]);
    let is_complete = operation["first"] != true || operation["last"] == true;
    let is_done = payload["status"]["code"].as_f64().is_none_or(|code| code == 0.0);
    let is_dry_run = !entry["labels"]["command.gke.io/dryRun"].is_null();
    json!({
        "auditID": "",
        "stage": if is_complete { "ResponseComplete" } else { "RequestReceived" },
        "stageTimestamp": entry["timestamp"],
        "verb": payload["methodName"].as_str().and_then(|method| method.rsplit('.').next()),
        "requestURI": if is_dry_run { "?dryRun=All" } else { "" },
        "user": {"username": payload["authenticationInfo"]["principalEmail"]},
        "userAgent": payload["requestMetadata"]["callerSuppliedUserAgent"],
        "objectRef": reference(payload["resourceName"].as_str().unwrap_or_default()),
        "responseStatus": {"code": if is_done { 200 } else { 500 }},
        "requestObject": request,
        "responseObject": response,
    })
}

/// From `GROUP/VERSION[/namespaces/NAMESPACE]/RESOURCE/NAME[/SUBRESOURCE]`.
fn reference(path: &str) -> Value {
    let parts: Vec<_> = path.split('/').collect();
    let (namespace, rest) = match parts.get(2..).unwrap_or_default() {
        whole @ ["namespaces", _, "status" | "finalize"] => ("", whole),
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
        whole => ("", whole),
    };
    let group = parts.first().filter(|group| **group != "core");
    json!({"apiGroup": group, "namespace": namespace, "resource": rest.first(), "name": rest.get(1), "subresource": rest.get(2)})
}

/// Cloud Logging adds a type to a body, and may write its whole numbers as floats.
fn plain(body: Value) -> Value {
    match body {
        Value::Object(fields) => {
            fields.into_iter().filter(|(name, _)| name != "@type").map(|(name, it)| (name, plain(it))).collect()
        }
        Value::Array(items) => items.into_iter().map(plain).collect(),
        Value::Number(number) if number.is_f64() && number.as_f64().is_some_and(|it| it.fract() == 0.0) => {
            json!(number.as_f64().unwrap_or_default() as i64)
        }
        other => other,
    }
}

/// A structured column may be exported as a string of JSON.
fn of_aks_table(mut row: Value) -> Value {
    const COLUMNS: [(&str, &str); 13] = [
        ("AuditId", "auditID"),
        ("Level", "level"),
        ("Stage", "stage"),
        ("Verb", "verb"),
        ("RequestUri", "requestURI"),
        ("User", "user"),
        ("ImpersonatedUser", "impersonatedUser"),
        ("UserAgent", "userAgent"),
        ("ObjectRef", "objectRef"),
        ("ResponseStatus", "responseStatus"),
        ("RequestObject", "requestObject"),
        ("ResponseObject", "responseObject"),
        ("StageReceivedTime", "stageTimestamp"),
    ];
    let field = |(column, name): (&str, &str)| {
        let value = row[column].take();
        let structured = value.as_str().filter(|it| it.starts_with('{')).and_then(|it| it.parse().ok());
        (name.to_owned(), structured.unwrap_or(value))
    };
    COLUMNS.into_iter().map(field).collect()
}

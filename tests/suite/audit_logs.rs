//! Audit logs as managed clusters write and export them.

use base64::Engine;
use serde_json::{Value, json};

use crate::formats::gzip;
use crate::support::binary::Workspace;
use crate::support::objects::*;
use crate::support::story::*;
use crate::support::{items, json_lines, recorded, text};

/// With no Events, and the kubelets' writes as patches alone.
pub fn managed_log() -> Vec<Value> {
    let reduce = |mut entry: Value| {
        if entry["objectRef"]["subresource"] == "status" && text(&entry["user"]["username"]).starts_with("system:node:")
        {
            entry.as_object_mut().unwrap().remove("responseObject");
        }
        entry
    };
    json_lines(&recorded("audit.jsonl"))
        .into_iter()
        .filter(|it| it["objectRef"]["resource"] != "events")
        .map(reduce)
        .collect()
}

pub fn of_gke(entry: &Value) -> Value {
    let (reference, code) = (&entry["objectRef"], entry["responseStatus"]["code"].as_u64().unwrap());
    let part = |name: &str| reference[name].as_str().map(|it| format!("/{it}")).unwrap_or_default();
    let namespace =
        Some(part("namespace")).filter(|it| !it.is_empty()).map(|it| format!("/namespaces{it}")).unwrap_or_default();
    let group = reference["apiGroup"].as_str().unwrap_or("core");
    json!({"timestamp": entry["stageTimestamp"], "operation": {"first": true, "last": true}, "protoPayload": {
        "methodName": format!("io.k8s.{}", text(&entry["verb"])), "status": {"code": if code < 300 { 0 } else { 10 }},
        "resourceName": format!("{group}/v1{namespace}{}{}{}", part("resource"), part("name"), part("subresource")),
        "authenticationInfo": {"principalEmail": entry["user"]["username"]},
        "requestMetadata": {"callerSuppliedUserAgent": entry["userAgent"]},
        "request": entry["requestObject"], "response": entry["responseObject"]}})
}

fn of_aks_table(entry: &Value) -> Value {
    let column = |name: &str| entry[name].to_string();
    json!({"AuditId": entry["auditID"], "Stage": entry["stage"], "Verb": entry["verb"], "RequestUri": entry["requestURI"],
        "User": column("user"), "UserAgent": entry["userAgent"], "ObjectRef": column("objectRef"), "ResponseStatus": entry["responseStatus"],
        "RequestObject": entry["requestObject"], "ResponseObject": entry["responseObject"], "StageReceivedTime": entry["stageTimestamp"]})
}

#[test]
fn status_patches_rebuild_what_kubectl_showed() {
    let workspace = Workspace::new();
    workspace.import("audit", lines(&managed_log()));
    let end = workspace.json("status")["to"].clone();
    let gist = |list: &Value| {
        let of_pod = |it: &Value| {
            let (status, conditions) = (&it["status"], it["status"]["conditions"].as_array().into_iter().flatten());
            let conditions: std::collections::BTreeMap<_, _> =
                conditions.map(|it| (text(&it["type"]), &it["status"])).collect();
            json!([
                it["metadata"]["uid"],
                it["spec"]["nodeName"],
                status["phase"],
                status["containerStatuses"],
                conditions
            ])
            .to_string()
        };
        items(&list["items"])
            .iter()
            .filter(|it| it["kind"] == "Pod")
            .map(of_pod)
            .collect::<std::collections::BTreeSet<_>>()
    };
    for snapshot in json_lines(&recorded("snapshots.jsonl")).iter().filter(|it| text(&it["at"]) <= text(&end)) {
        assert_eq!(
            gist(&workspace.json(&format!("get pods -A --at {}", text(&snapshot["at"])))),
            gist(&snapshot["list"])
        );
    }
    assert_eq!(workspace.json("why ranker -n search --at 13:23:01")["cause"], "crash-loop");
    assert!(workspace.ok("timeline catalog -n shop").contains("bound to c1 [by "));

    let copy = Workspace::new();
    copy.import("export", workspace.ok("export"));
    assert_eq!(copy.ok("get pods -A -o json --at 13:23:01"), workspace.ok("get pods -A -o json --at 13:23:01"));
}

#[test]
fn each_clouds_export_gives_the_answers_of_the_native_log() {
    let (workspace, log) = (Workspace::new(), managed_log());
    let each = |wrap: &dyn Fn(&Value) -> Value| log.iter().map(wrap).collect::<Vec<_>>();
    let mut events = each(&|it| json!({"timestamp": 1, "message": it.to_string()}));
    events.push(json!({"timestamp": 1, "message": "I0102 a line of another stream"}));
    let batches: Vec<_> =
        events.chunks(100).map(|it| json!({"messageType": "DATA_MESSAGE", "logEvents": it}).to_string()).collect();
    let packed = |batch: &String| json!({"awslogs": {"data": base64::engine::general_purpose::STANDARD.encode(gzip(batch.as_bytes()))}});
    let records = each(&|it| json!({"category": "kube-audit", "properties": {"log": it.to_string()}}));
    let columns: Vec<_> = of_aks_table(&log[0]).as_object().unwrap().keys().map(|name| json!({"name": name})).collect();
    let rows = each(&|it| of_aks_table(it).as_object().unwrap().values().cloned().collect());
    let answers = |name: &str, bytes: Vec<u8>| {
        workspace.write(name, bytes);
        ["get pods,nodes -A -o wide --at 13:23:01", "incidents", "diff node/c1 --from 13:23:40 --to 13:23:43"]
            .map(|question| workspace.ok(&format!("{question} -f {name}")))
    };
    let expected = answers("native", lines(&log).into());
    for (name, bytes) in [
        ("gke", json!(log.iter().rev().map(of_gke).collect::<Vec<_>>()).to_string().into_bytes()),
        ("firehose", batches.iter().flat_map(|it| gzip(it.as_bytes())).collect()),
        ("lambda", lines(&batches.iter().map(packed).collect::<Vec<_>>()).into()),
        ("insights-console", json!(each(&|it| json!({"@timestamp": "", "@message": it}))).to_string().into()),
        ("log-analytics", json!({"tables": [{"columns": columns, "rows": rows}]}).to_string().into()),
        ("filter-log-events", format!("{:#}", json!({"events": events})).into()),
        (
            "insights",
            json!({"results": each(&|it| json!([{"field": "@message", "value": it.to_string()}]))}).to_string().into(),
        ),
        (
            "s3",
            gzip(
                log.iter()
                    .flat_map(|it| ["2027-01-02T13:20:00.000Z ".into(), lines([it])])
                    .collect::<String>()
                    .as_bytes(),
            ),
        ),
        ("event-hubs", json!({"records": records}).to_string().into()),
        (
            "diagnostics",
            json!(each(&|it| json!({"Category": "kube-audit", "log_s": it.to_string()}))).to_string().into(),
        ),
        ("aks-table", lines(&each(&of_aks_table)).into()),
    ] {
        assert_eq!(answers(name, bytes), expected, "{name}");
    }
}

fn entry(second: i64, verb: &str, [resource, name, subresource]: [&str; 3], bodies: Value) -> Value {
    let reference = json!({"resource": resource, "namespace": NAMESPACE, "name": name, "subresource": subresource});
    let entry = json!({"auditID": "a", "stage": "ResponseComplete", "stageTimestamp": time(second), "verb": verb,
        "user": {"username": "on-call"}, "objectRef": reference, "responseStatus": {"code": 201}});
    with(entry, bodies)
}

#[test]
fn evictions_and_scaling_change_their_objects_and_name_who_asked() {
    let sized = with(object("apps/v1", "Deployment", "web"), json!({"spec": {"replicas": 2}}));
    let scale = json!({"responseObject": {"kind": "Scale", "metadata": {"uid": "uid-web"}, "spec": {}}});
    let eviction = || json!({"requestObject": {"kind": "Eviction"}, "responseObject": {"kind": "Status"}});
    let workspace = Story::with_nodes(&["a1"]).sees(1, &running(&creating("db", "a1", 0), 1)).sees(1, &sized).until(90);
    let log = [
        with(entry(10, "create", ["pods", "db", "eviction"], eviction()), json!({"responseStatus": {"code": 429}})),
        with(
            entry(11, "create", ["pods", "db", "eviction"], eviction()),
            json!({"requestObject": {"deleteOptions": {"dryRun": ["All"]}}}),
        ),
        entry(20, "create", ["pods", "db", "eviction"], eviction()),
        entry(30, "patch", ["deployments", "web", "scale"], scale),
        entry(40, "patch", ["pods", "unseen", "status"], json!({"requestObject": {"status": {"phase": "Running"}}})),
    ];
    workspace.import("audit", lines(&log));
    assert_says(&workspace, "why db --at 03:00:19", &["is ready"]);
    assert_says(&workspace, "why db --at 03:00:21", &["evicted on request"]);
    assert_says(&workspace, "timeline db", &["[by on-call]"]);
    assert_says(&workspace, "timeline deployment/web", &["Scaled: to 0 [by on-call]"]);
    assert_says(&workspace, "diff deployment/web --from 03:00:25", &["spec.replicas: 2 -> 0", "on-call"]);
    assert_says(&workspace, "timeline unseen", &["Running"]);
}

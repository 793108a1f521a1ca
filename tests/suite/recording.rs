//! The real binary against a real recording, judged by what kubectl showed at the time.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::binary::Workspace;
use crate::support::twin::{conditions, twin_of};
use crate::support::{data, items, json_lines, recorded, text};

const END: &str = "2027-01-02T13:25:53.196729Z";
const CANARY: &str = "canary-not-for-storage";

fn at(time: &Value) -> String {
    format!("--at {}", text(time).min(END))
}

fn truth() -> Vec<Value> {
    serde_json::from_slice(&std::fs::read(data("incidents/truth.json")).unwrap()).unwrap()
}

/// Everything but what redaction changes.
fn comparable(list: &Value) -> BTreeMap<String, Value> {
    let strip = |object: &Value| {
        let mut object = object.clone();
        object["metadata"]["annotations"].take();
        object["metadata"]["managedFields"].take();
        let containers = object["spec"].get_mut("containers").and_then(Value::as_array_mut);
        containers.into_iter().flatten().for_each(|container| drop(container["env"].take()));
        (text(&object["metadata"]["uid"]).to_owned(), object)
    };
    items(&list["items"]).iter().map(strip).collect()
}

fn assert_matches_snapshots(workspace: &Workspace, step: usize) {
    for snapshot in json_lines(&recorded("snapshots.jsonl")).iter().step_by(step) {
        let got = workspace.json(&format!("get pods,nodes -A {}", at(&snapshot["at"])));
        assert_eq!(comparable(&got), comparable(&snapshot["list"]), "at {}", snapshot["at"]);
    }
}

#[test]
fn get_shows_what_kubectl_showed() {
    assert_matches_snapshots(&Workspace::with_recording(), 1);
}

#[test]
fn the_audit_log_alone_shows_the_same() {
    let workspace = Workspace::new();
    workspace.import("audit.jsonl", recorded("audit.jsonl"));
    assert_matches_snapshots(&workspace, 3);
}

#[test]
fn overlapping_sources_in_any_order_show_the_same() {
    let (workspace, watch) = (Workspace::new(), recorded("watch.jsonl"));
    let watch: Vec<_> = watch.split_inclusive('\n').collect();
    workspace.import("all.json", recorded("all.json"));
    workspace.import("late.jsonl", watch[500..].concat());
    workspace.import("audit.jsonl", recorded("audit.jsonl"));
    workspace.import("early.jsonl", watch[..700].concat());
    assert!(workspace.ok("import late.jsonl").contains("715 records, 0 new"));
    assert_matches_snapshots(&workspace, 3);
}

#[test]
fn an_export_imports_to_the_same_answers() {
    let (original, copy, part) = (Workspace::with_recording(), Workspace::new(), Workspace::new());
    copy.import("export.jsonl", original.ok("export"));
    assert_eq!(copy.ok("export"), original.ok("export"));
    part.import("part.jsonl", original.ok("export -n checkout --from 13:25:00"));
    for question in ["get pods -n checkout -o json --at 13:25:10", "skew -n checkout", "get nodes -o wide"] {
        assert_eq!(part.ok(question), original.ok(question));
    }
    assert_eq!(part.ok("get namespaces -o name"), "namespace/checkout\n");
}

/// Every status that a kubelet wrote, with its reasons and messages, follows from the events.
#[test]
fn derived_conditions_are_the_kubelets_in_every_revision() {
    let watch = json_lines(&recorded("watch.jsonl"));
    let (twin, mut compared) = (twin_of(&watch), 0);
    for line in watch.iter().filter(|line| line["object"]["kind"] == "Pod" && line["type"] == "MODIFIED") {
        let pods = conditions(&twin, Some(text(&line["time"]).parse::<kubetwin::time::Time>().unwrap().into()));
        let pod = pods.iter().find(|pod| pod.uid == line["object"]["metadata"]["uid"]).unwrap();
        for it in pod.conditions.iter().filter(|it| !it.reported.is_empty()) {
            // Other controllers write Ready too, and the kubelet takes a moment to follow a gate.
            let has_other_writers =
                pod.stale || pod.terminating || line["object"]["spec"].get("readinessGates").is_some();
            if ["PodScheduled", "Initialized", "ContainersReady", "DisruptionTarget"].contains(&&*it.r#type)
                || it.r#type == "Ready" && !has_other_writers
            {
                let (derived, reported) = (
                    [&it.derived, &it.derived_reason, &it.derived_message],
                    [&it.reported, &it.reported_reason, &it.reported_message],
                );
                // The status that fails a deleted pod keeps the reasons of the one before.
                let parts = if pod.phase == "Failed" { 1 } else { 3 };
                assert_eq!(derived[..parts], reported[..parts], "{} of {} at {}", it.r#type, pod.name, line["time"]);
                compared += 1;
            }
        }
    }
    assert!(compared > 1000, "{compared}");
}

#[test]
fn reported_and_derived_part_ways_where_the_cluster_misleads() {
    let workspace = Workspace::with_recording();
    for (case, name, expected) in [
        ("slow-image-pull", "PodReadyToStartContainers", json!(["False", "True", false])),
        ("ip-exhaustion", "PodReadyToStartContainers", json!(["False", "False", false])),
        ("completed-job", "PodReadyToStartContainers", json!(["False", "False", false])),
        ("node-lost", "Ready", json!(["False", "True", true])),
    ] {
        let case = truth().into_iter().find(|it| it["case"] == case).unwrap();
        let reply = workspace.json(&format!(
            "conditions {} -n {} {}",
            text(&case["pods"][0]),
            text(&case["namespace"]),
            at(&case["at"])
        ));
        let condition = items(&reply["pods"][0]["conditions"]).iter().find(|it| it["type"] == name).unwrap();
        assert_eq!(
            json!([condition["reported"], condition["derived"], reply["pods"][0]["stale"]]),
            expected,
            "{}",
            case["case"]
        );
    }
}

#[test]
fn skew_is_what_the_injected_faults_made_it() {
    let workspace = Workspace::with_recording();
    let cases: Vec<_> = truth().into_iter().filter(|case| case.get("workload").is_some()).collect();
    assert_eq!(cases.len(), 4);
    for case in cases {
        let reply = workspace.json(&format!(
            "skew {} -n {} {}",
            text(&case["workload"]),
            text(&case["namespace"]),
            at(&case["at"])
        ));
        let [group] = items(&reply["groups"]) else { panic!("{reply}") };
        let counts: Value =
            items(&group["domains"]).iter().map(|it| (text(&it["name"]), it["count"].clone())).collect();
        assert_eq!((&counts, &group["skew"]), (&case["counts"], &case["skew"]), "{}", case["case"]);
    }
}

#[test]
fn no_source_lets_the_canary_into_a_store() {
    for name in ["watch.jsonl", "all.json", "audit.jsonl"] {
        let (workspace, source) = (Workspace::new(), recorded(name));
        assert!(source.contains(CANARY));
        workspace.import(name, source);
        let everything = workspace.ok("export") + &workspace.ok("replay -o json");
        assert!(everything.contains("DB_PASSWORD"));
        for absent in [CANARY, "last-applied-configuration", "fieldsV1\":"] {
            assert!(!everything.contains(absent), "{name} kept {absent}");
        }
    }
}

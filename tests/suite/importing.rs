//! Files as they come: whole, odd, and broken.

use std::sync::Arc;

use kubetwin::twin::{Tuning, Twin};
use kubetwin_storage::{MemoryDisk, MergeLimits};
use serde_json::{Value, json};

use crate::support::binary::{Run, Workspace};
use crate::support::objects::*;
use crate::support::twin::{objects, records, twin_of};
use crate::support::{items, json_lines, recorded, text};

fn names(workspace: &Workspace, arguments: &str) -> Vec<String> {
    let list: Value =
        serde_json::from_str(&workspace.run(format!("get pods -A -o json {arguments}").trim_end()).out).unwrap();
    items(&list["items"]).iter().map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect()
}

#[test]
fn a_bad_record_is_named_by_line_and_the_good_ones_are_kept() {
    let good = |name: &str| format!("{}\n", seen(1, "ADDED", &pod(name)));
    let cut = |name: &str, after: &str| format!("{}\n", good(name).split_inclusive(after).next().unwrap());
    let deep = format!("{{\"time\":\"{}\",\"object\":{}1{}}}\n", time(1), "[".repeat(5000), "]".repeat(5000));
    let file = [
        good("a"),
        cut("cut-in-a-string", "cut-in"),
        good("b"),
        cut("cut-after-a-comma", "\"Pod\","),
        good("c"),
        "kubectl: connection refused\n".into(),
        good("d").replace("ADDED", "EDITED"),
        good("e").replace(&time(1).to_string(), "yesterday"),
        good("").replace("\"uid-\"", "\"uid\""),
        deep,
        "{\"hello\": \"world\"}\n".into(),
        good("f"),
        good("g")[..90].into(),
    ];
    let workspace = Workspace::new();
    workspace.write("w.jsonl", file.concat());
    insta::assert_snapshot!(workspace.transcript(&["import w.jsonl", "get pods -A -o name"]));
}

#[test]
fn a_list_reads_the_same_however_it_was_saved() {
    let (workspace, saved) = (Workspace::new(), recorded("all.json"));
    let list: Value = serde_json::from_str(&saved).unwrap();
    let utf16: Vec<u8> =
        format!("\u{feff}{}", saved.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    workspace.write("clean", &saved);
    let expected = workspace.ok("get pods,nodes -A -o wide -f clean");
    for (name, bytes) in [
        ("powershell", utf16),
        ("marked", format!("\u{feff}{saved}").into()),
        ("one-line", list.to_string().into()),
        ("array", list["items"].to_string().into()),
        ("one-object-a-line", lines(items(&list["items"])).into()),
    ] {
        workspace.write(name, bytes);
        assert_eq!(workspace.ok(&format!("get pods,nodes -A -o wide -f {name}")), expected, "{name}");
    }
    let piped = Run::of(
        workspace
            .command("get pods,nodes -A -o wide -f -")
            .stdin(std::fs::File::open(workspace.path("clean")).unwrap()),
    );
    assert_eq!(piped.out, expected);
}

#[test]
fn a_list_stands_at_its_newest_timestamp_and_implies_no_deletion() {
    let doomed = with(
        pod("doomed"),
        json!({"metadata": {"deletionTimestamp": time(900), "deletionGracePeriodSeconds": 840}, "status": {"conditions": [condition("Ready", "True", 70)]}}),
    );
    let workspace = Workspace::new();
    workspace.import("watch", lines(&[seen(10, "ADDED", &pod("watched"))]));
    assert!(
        workspace
            .import("list", json!({"kind": "List", "items": [doomed]}).to_string())
            .contains("at 2026-01-02 03:01:10 UTC")
    );
    assert_eq!(names(&workspace, ""), ["doomed", "watched"]);
    assert_eq!(workspace.json("conditions doomed -n shop")["pods"][0]["inferred"], true);
    assert_eq!(names(&workspace, "--at 03:01:09"), ["watched"]);
}

#[test]
fn a_list_with_no_timestamp_needs_its_time_given() {
    let workspace = Workspace::new();
    workspace.write("pod.json", with(pod("p"), json!({"metadata": {"creationTimestamp": null}})).to_string());
    insta::assert_snapshot!(workspace.transcript(&["import pod.json", "import pod.json --at 2026-01-02T03:12:00Z"]));
}

#[test]
fn items_take_their_kind_from_a_typed_list_even_if_it_comes_last() {
    let bare = with(object("apps/v1", "Deployment", "d"), json!({"kind": null, "apiVersion": null}));
    let twin = twin_of(&[
        json!({"apiVersion": "apps/v1", "items": [bare], "kind": "DeploymentList"}),
        json!({"items": null, "kind": "PodList", "metadata": {}}),
    ]);
    assert_eq!(objects(&twin, "deploy", None), [object("apps/v1", "Deployment", "d")]);
}

#[test]
fn a_watch_overrules_the_guessed_time_of_a_list() {
    let relabelled = version(with(pod("p"), json!({"metadata": {"labels": {"new": "label"}}})), 2);
    let twin =
        twin_of(&[json!({"items": [relabelled]}), seen(0, "ADDED", &pod("p")), seen(600, "MODIFIED", &relabelled)]);
    assert_eq!(objects(&twin, "pods", at(599)), [pod("p")]);
    assert_eq!(objects(&twin, "pods", at(600)), [relabelled]);
}

#[test]
fn an_extensions_kind_is_kept_apart_from_its_namesake() {
    let (own, extension) =
        (object("apps/v1", "StatefulSet", "db"), object("apps.kruise.io/v1beta1", "StatefulSet", "db"));
    let twin = twin_of(&[seen(0, "ADDED", &own), seen(0, "ADDED", &extension)]);
    assert_eq!(objects(&twin, "sts", None), [own]);
    assert_eq!(objects(&twin, "statefulsets.apps.kruise.io", None), [extension]);
}

#[test]
fn an_event_is_listed_until_it_expires() {
    let event = notice(&pod("p"), "Pulling", "", 0);
    let twin = twin_of(&[seen(0, "ADDED", &event), seen(3700, "DELETED", &version(event.clone(), 5000))]);
    assert_eq!((objects(&twin, "events", at(3699)), objects(&twin, "events", at(3700))), (vec![event], vec![]));
}

#[test]
fn a_gap_between_files_is_said_wherever_it_bears_on_the_answer() {
    let workspace = Workspace::new();
    workspace.import("early", lines(&[seen(0, "ADDED", &pod("old")), seen(60, "ADDED", &pod("both"))]));
    workspace.import("late", lines(&[seen(3600, "ADDED", &pod("both")), seen(3660, "ADDED", &pod("new"))]));
    let questions =
        ["get pods -A --at 03:00:30", "get pods -A --at 03:30", "get pods -A", "get pod both -n shop", "get nodes"];
    insta::assert_snapshot!(workspace.transcript(&questions));
}

#[test]
fn audit_entries_that_changed_nothing_change_nothing() {
    let entry = |second, verb: &str, changes| {
        let reference = json!({"resource": "pods", "namespace": NAMESPACE, "name": "p"});
        with(
            json!({"auditID": "1", "stage": "ResponseComplete", "verb": verb, "stageTimestamp": time(second), "objectRef": reference,
            "responseStatus": {"code": 200}, "responseObject": version(pod("p"), second as u64)}),
            changes,
        )
    };
    let terminating =
        json!({"responseObject": {"metadata": {"deletionTimestamp": time(35), "deletionGracePeriodSeconds": 30}}});
    let twin = twin_of(&[
        entry(1, "create", json!({})),
        entry(2, "delete", json!({"requestURI": "/p?dryRun=All"})),
        entry(3, "delete", json!({"requestObject": {"dryRun": ["All"]}})),
        entry(4, "delete", json!({"responseStatus": {"code": 403}})),
        entry(5, "delete", terminating),
        entry(
            6,
            "delete",
            json!({"responseObject": {"kind": "Status", "metadata": null, "details": {"uid": "uid-p"}}}),
        ),
    ]);
    let versions = |now| {
        objects(&twin, "pods", at(now)).iter().map(|pod| pod["metadata"]["resourceVersion"].clone()).collect::<Vec<_>>()
    };
    assert_eq!([4, 5, 6].map(versions), [vec![json!("1")], vec![json!("5")], vec![]]);
}

#[test]
fn live_segments_are_filled_as_full_as_imported_ones() {
    let (watch, usual) = (recorded("watch.jsonl"), Tuning::default());
    let segment = MergeLimits { records: 500, ..usual.segment };
    let open =
        || Twin::open_for_writing(Arc::new(MemoryDisk::default()), Tuning { segment, run_bytes: 1, ..usual }).unwrap();
    let (live, imported) = (open(), open());
    for commit in json_lines(&watch).chunks(20) {
        live.append(records(&live, commit)).unwrap();
        live.maintain().unwrap();
    }
    live.compact().unwrap();
    imported.import(watch.as_bytes(), None).unwrap();
    let [live, imported] = [live, imported].map(|twin| twin.reading().status());
    assert_eq!((live.records, live.segments), (imported.records, 3));
    assert!(live.segment_bytes * 100 <= imported.segment_bytes * 105, "{live:?} {imported:?}");
}

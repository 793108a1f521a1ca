//! `record` against a scripted API server. `lab.rs` has it against a real one.

use std::time::Duration;

use kubetwin::time::Time;
use serde_json::{Value, json};

use crate::support::binary::Workspace;
use crate::support::mock_cluster::{MockCluster, page};
use crate::support::objects::*;
use crate::support::{eventually, items, text};

fn frame(watch_type: &str, object: Value) -> Value {
    json!({"type": watch_type, "object": object})
}

fn expired() -> Value {
    frame("ERROR", json!({"kind": "Status", "code": 410, "message": "too old resource version"}))
}

fn pods(workspace: &Workspace) -> String {
    workspace.run("get pods -A -o name").out.replace("pod/", "").replace('\n', " ")
}

/// The reasons of the gaps in pods, in order.
fn gaps(workspace: &Workspace) -> Vec<Value> {
    items(&workspace.json("status")["gaps"])
        .iter()
        .filter(|gap| items(&gap["kinds"]).contains(&json!("Pod")))
        .cloned()
        .collect()
}

fn is_whole(workspace: &Workspace) -> bool {
    items(&workspace.json("conditions -A")["moment"]["gaps"]).is_empty()
}

#[test]
fn after_a_410_it_lists_again_infers_deletions_and_stores_nothing_unchanged() {
    let (cluster, workspace) = (MockCluster::start(), Workspace::new());
    let (kept, changed) = (pod("kept"), version(pod("changed"), 7));
    cluster.script().pod_pages =
        [page(5, false, &[pod("changed"), pod("gone")]), page(5, true, std::slice::from_ref(&kept))].into();
    let _recorder = cluster.record(&workspace, "");
    assert_eq!(pods(&workspace), "changed gone kept ");

    cluster.script().pod_pages = [page(9, true, &[changed, kept])].into();
    cluster.script().pod_frames.push_back(expired());
    eventually("the list is taken in", || {
        pods(&workspace) == "changed kept " && gaps(&workspace).len() == 2 && is_whole(&workspace)
    });
    assert_eq!(workspace.json("status")["kinds"]["Pod"], "5");
    assert!(workspace.ok("timeline gone -n shop").ends_with("removed [inferred]\n"));

    let gap = &gaps(&workspace)[1];
    let inside = workspace.run(&format!(
        "get pods -A --at {}",
        Time::from_nanos(text(&gap["to"]).parse::<Time>().unwrap().as_nanos() - 1000)
    ));
    assert!(inside.err.contains("410 Gone"), "{}", inside.err);
    let requests = cluster.script().requests.clone();
    assert!(requests.iter().all(|request| request.starts_with("GET ") && request.contains("Bearer from-plugin")));
    for part in ["continue=next%26page", "resourceVersion=5&", "resourceVersion=9&"] {
        assert!(requests.iter().any(|request| request.contains(part)), "{part}");
    }
}

#[test]
fn a_list_cut_short_deletes_nothing() {
    let (cluster, workspace) = (MockCluster::start(), Workspace::new());
    cluster.script().pod_pages = [page(5, true, &[pod("a"), pod("b")])].into();
    let recorder = cluster.record(&workspace, "");
    cluster.script().pod_pages = [page(9, false, &[pod("a"), version(pod("c"), 8)]), Value::Null].into();
    cluster.script().pod_frames.push_back(expired());
    eventually("the list fails", || recorder.log().contains("status 500") && !is_whole(&workspace));
    assert_eq!(pods(&workspace), "a b c ");
}

#[test]
fn after_a_restart_it_resumes_from_the_stored_version_and_shows_the_gap() {
    let (cluster, workspace) = (MockCluster::start(), Workspace::new());
    let recorder = cluster.record(&workspace, "");
    cluster.script().pod_frames.extend([
        frame("BOOKMARK", json!({"metadata": {"resourceVersion": "6"}})),
        frame("ADDED", version(pod("a"), 8)),
    ]);
    eventually("the pod is recorded", || pods(&workspace) == "a ");
    assert_eq!(recorder.stop(), Some(0));

    cluster.script().requests.clear();
    cluster.script().pod_frames.push_back(frame("ADDED", version(pod("b"), 9)));
    let _recorder = cluster.record(&workspace, "");
    eventually("it has caught up", || {
        pods(&workspace) == "a b " && gaps(&workspace).len() == 2 && is_whole(&workspace)
    });
    assert_eq!(gaps(&workspace)[1]["reason"], "the recorder was not running");
    let requests: Vec<_> =
        cluster.script().requests.iter().filter(|request| request.contains("/pods")).cloned().collect();
    assert!(requests.len() == 1 && requests[0].contains("resourceVersion=8&"), "{requests:?}");
}

#[test]
fn after_etcd_is_restored_the_lower_versions_are_believed() {
    let (cluster, workspace) = (MockCluster::start(), Workspace::new());
    cluster.script().pod_pages =
        [page(90, true, &[version(pod("a"), 90)]), page(20, true, &[version(pod("a"), 20)])].into();
    let _recorder = cluster.record(&workspace, "");
    let too_new =
        frame("ERROR", json!({"code": 504, "message": "Timeout: Too large resource version: 90, current: 20"}));
    cluster.script().pod_frames.push_back(too_new);
    eventually("the restored revision shows", || {
        workspace.json("get pod a -n shop")["metadata"]["resourceVersion"] == "20"
    });
    cluster.script().pod_frames.push_back(frame("MODIFIED", version(pod("a"), 21)));
    eventually("the next one shows", || workspace.json("get pod a -n shop")["metadata"]["resourceVersion"] == "21");
}

#[test]
fn what_is_forbidden_or_out_of_scope_is_named_once_and_shown_as_missing() {
    let (cluster, workspace) = (MockCluster::start(), Workspace::new());
    let recorder = cluster.record(&workspace, "-n shop,web --log-format json");
    eventually("nodes were asked for again", || {
        cluster.script().requests.iter().filter(|it| it.contains("/nodes")).count() > 1
    });
    let log = crate::support::json_lines(&recorder.log());
    assert_eq!(log.iter().filter(|line| line["resource"] == "nodes" && line["level"] == "WARN").count(), 1);
    assert!(workspace.run("get nodes").err.contains("RBAC forbade reading nodes"));
    assert!(workspace.run("get pods -n other").err.contains("no source watched pods in namespace other"));
    assert!(!workspace.run("get pods -n web").err.contains("gap"));
    assert!(cluster.script().requests.iter().all(|request| !request.contains("/v1/pods")));
}

#[test]
fn of_leases_only_a_stop_and_a_resumption_are_kept() {
    let (cluster, workspace) = (MockCluster::start(), Workspace::new());
    let _recorder = cluster.record(&workspace, "");
    let renew = |second| {
        let spec = json!({"spec": {"renewTime": time(second), "leaseDurationSeconds": 8}});
        cluster
            .script()
            .lease_frames
            .push_back(frame("MODIFIED", with(object("coordination.k8s.io/v1", "Lease", "n1"), spec)));
    };
    let said = || {
        workspace
            .run("replay nodes -o json")
            .out
            .lines()
            .map(|line| text(&line.parse::<Value>().unwrap()["summary"]).to_owned())
            .collect::<Vec<_>>()
    };
    (1..4).for_each(renew);
    eventually("the stop is noticed", || !said().is_empty());
    (60..63).for_each(renew);
    eventually("the resumption is noticed", || said().len() > 1);
    assert_eq!(
        said()[..2],
        ["stopped renewing its Lease; the last renewal was at 2026-01-02T03:00:03Z", "renews its Lease again"]
    );
    assert!(workspace.json("status")["kinds"].get("Lease").is_none());
}

#[test]
fn evidence_from_another_cluster_is_refused() {
    let (cluster, workspace) = (MockCluster::start(), Workspace::new());
    assert_eq!(cluster.record(&workspace, "").stop(), Some(0));
    cluster.script().cluster_uid = "second".into();
    cluster.script().pod_frames.push_back(frame("ADDED", pod("foreign")));
    workspace.write("foreign", crate::support::recorded("watch.jsonl"));
    for command in ["record --kubeconfig kubeconfig --context mock --listen 127.0.0.1:0", "import foreign"] {
        let run = workspace.run(command);
        assert!(run.status == 1 && run.err.contains("this is another cluster"), "{}", run.err);
    }
    assert_eq!(pods(&workspace), "");
}

#[test]
fn recorded_evidence_expires_and_imported_evidence_does_not() {
    let (cluster, workspace) = (MockCluster::start(), Workspace::new());
    workspace.import("old", lines(&[seen(0, "ADDED", &node("imported", "a"))]));
    cluster.script().pod_pages = [page(5, true, &[pod("lasting")])].into();
    let _recorder = cluster.record(&workspace, "--retain 10s");
    let started = Time::now();
    std::thread::sleep(Duration::from_secs(10));
    eventually("the start expires", || {
        workspace.json("status")["expiredUntil"].as_str().is_some_and(|it| it.parse::<Time>().unwrap() > started)
    });
    let horizon = workspace.json("status")["expiredUntil"].clone();
    assert_eq!(workspace.ok(&format!("get pods -A -o name --at {}", text(&horizon))), "pod/lasting\n");
    assert_eq!(workspace.ok("get nodes -o name --at 2026-01-02T03:00:00Z"), "node/imported\n");
    assert!(workspace.run("get pods -A --at 2026-06-01T00:00:00Z").err.contains("has expired"));
}

#[test]
fn metrics_count_skew_and_sandboxes_and_keep_cluster_text_in_its_quotes() {
    use crate::skew::{constraint, replica};

    let (cluster, workspace) = (MockCluster::start(), Workspace::new());
    workspace.import("nodes", lines(&[seen(0, "ADDED", &node("a1", "a")), seen(0, "ADDED", &node("b1", "b"))]));
    let recorder = cluster.record(&workspace, "");
    let (now, hostile) = (
        second(Time::now()),
        json!({"metadata": {"ownerReferences": [{"kind": "X", "name": "a\"} 1\nb", "controller": true}]}}),
    );
    let step = |name: &str, number, conditions| {
        let status = json!({"status": {"conditions": conditions, "podIP": (number > 1).then_some("10.0.0.1")}});
        frame(
            "MODIFIED",
            version(with(with(replica(name, "a1", &constraint(json!({}))), hostile.clone()), status), number),
        )
    };
    let (bound, sandbox) = (condition("PodScheduled", "True", now - 4), |status, after| {
        condition("PodReadyToStartContainers", status, now + after)
    });
    let about = |name, reason, message| frame("ADDED", notice(&pod(name), reason, message, now));
    cluster.script().pod_frames.extend([
        step("slow", 1, json!([bound])),
        step("careless", 1, json!([bound])),
        about("slow", "FailedCreatePodSandBox", "timed out"),
        about("careless", "FailedMount", "MountVolume.SetUp failed for volume \"v\" : secret \"s\" not found"),
        step("careless", 2, json!([bound, sandbox("True", 0)])),
        step("slow", 2, json!([bound, sandbox("True", 0)])),
        step("slow", 3, json!([bound, sandbox("False", 1)])),
        step("slow", 4, json!([bound, sandbox("True", 2)])),
    ]);
    eventually("the re-creation is counted", || {
        recorder.get("/metrics", &[]).contains("kubetwin_sandbox_recreations_total{node=\"a1\"} 1")
    });
    let metrics = recorder.get("/metrics", &[]);
    for line in [
        "kubetwin_sandbox_latency_seconds_sum 4.0\nkubetwin_sandbox_latency_seconds_count 1\n",
        "kubetwin_sandbox_failures_total{node=\"a1\"} 1\n",
        "kubetwin_spread_skew{namespace=\"shop\",workload=\"a_} 1_b\",topology_key=\"topology.kubernetes.io/zone\"} 2\n",
        "kubetwin_spread_violations 1\n",
        "kubetwin_watch_up{kind=\"Node\"} 0\n",
        "kubetwin_watch_up{kind=\"Pod\"} 1\n",
    ] {
        assert!(metrics.contains(line), "{line} is not in {metrics}");
    }
}

//! The scheduler twin: recorded verdicts, reported spread faults, and what-if.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::skew::constraint;
use crate::support::binary::Workspace;
use crate::support::objects::*;
use crate::support::story::*;
use crate::support::{data, items, json_lines, text};

const HOST: &str = "kubernetes.io/hostname";

#[test]
fn every_verdict_of_the_real_scheduler_is_matched() {
    let packed = std::fs::read(data("scheduler.jsonl.zst")).unwrap();
    let (workspace, mut compared) = (Workspace::new(), 0);
    for case in json_lines(&String::from_utf8(zstd::decode_all(&*packed).unwrap()).unwrap()) {
        workspace.write("cluster.json", case["cluster"].to_string());
        let reply = workspace.json("fit -A -f cluster.json");
        for verdict in items(&case["verdicts"]) {
            let is_judged = |it: &&Value| (&it["namespace"], &it["name"]) == (&verdict["namespace"], &verdict["pod"]);
            let pod = items(&reply["pods"]).iter().find(is_judged).unwrap();
            let mut reasons = BTreeMap::<_, u32>::new();
            for reason in items(&pod["nodes"]).iter().flat_map(|node| items(&node["reasons"])) {
                *reasons.entry(text(reason)).or_default() += 1;
            }
            assert_eq!(
                json!([feasible(pod), reasons]),
                json!([verdict["feasible"], verdict["reasons"]]),
                "{}",
                verdict["pod"]
            );
            compared += 1;
        }
    }
    assert_eq!(compared, 3000);
}

fn feasible(pod: &Value) -> Vec<String> {
    let fitting = items(&pod["nodes"]).iter().filter(|node| items(&node["reasons"]).is_empty());
    let mut names: Vec<_> = fitting.map(|node| text(&node["name"]).to_owned()).collect();
    names.sort();
    names
}

fn fits(workspace: &Workspace, arguments: &str) -> Vec<String> {
    feasible(&workspace.json(&format!("fit -n shop {arguments}"))["pods"][0])
}

/// A ready pod of Deployment `web`. Its name starts with its revision.
fn replica(name: &str, node: &str, second: i64, constraint: &Value) -> Value {
    let revision = &name[..3];
    let pod = owned(&running(&creating(name, node, second), second), "ReplicaSet", &format!("web-{revision}"));
    with(
        pod,
        json!({"metadata": {"labels": {"app": "web", "pod-template-hash": revision}}, "spec": {"topologySpreadConstraints": [constraint]}}),
    )
}

/// Replicas are placed a second apart.
fn placed(nodes: &[&str], hosts: &[&str], constraint: &Value) -> Story {
    let mut story = Story::with_nodes(nodes);
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "app"}], "topologySpreadConstraints": [constraint]}});
    story.sees(0, &with(object("apps/v1", "Deployment", "web"), json!({"spec": {"replicas": hosts.len(), "selector": {"matchLabels": {"app": "web"}}, "template": template}})));
    for (second, host) in (1..).zip(hosts) {
        story.binds(second, &replica(&format!("old-{second}"), host, second, constraint));
    }
    story
}

fn refused(constraint: &Value, reasons: &str) -> Value {
    unschedulable(&replica("old-next", "", 20, constraint), 20, &format!("0/3 nodes are available: {reasons}."))
}

#[test]
fn a_drained_node_pins_the_minimum_until_taints_are_honoured_or_it_is_deleted() {
    let by_host = constraint(json!({"topologyKey": HOST}));
    let cordon = json!({"spec": {"unschedulable": true, "taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]}});
    let (mut story, drained) =
        (placed(&["n1", "n2", "n3"], &["n1", "n2", "n1"], &by_host), with(roomy_node("n3"), cordon));
    let reasons = "1 node(s) were unschedulable, 2 node(s) didn't match pod topology spread constraints";
    let workspace = story.sees(10, &drained).sees(20, &refused(&by_host, reasons)).loses(60, &drained).until(90);
    let before = &workspace.json("fit -n shop old-next --at 03:00:30")["pods"][0];
    assert_eq!(
        (text(&before["message"]), &before["disagrees"]),
        (&*format!("0/3 nodes are available: {reasons}."), &json!(false))
    );
    assert_eq!(fits(&workspace, "old-next --at 03:00:30 --set nodeTaintsPolicy=Honor"), ["n2"]);
    assert_eq!(fits(&workspace, "old-next --at 03:00:30 --set nodeTaintsPolicy=Honor --set minDomains=3"), [""; 0]);
    assert_eq!(fits(&workspace, "old-next"), ["n2"]);
    assert_says(&workspace, "fit old-next", &["0/3 nodes are available"]);
}

#[test]
fn a_tainted_node_holds_the_minimum_at_zero() {
    let (zonal, taint) =
        (constraint(json!({})), json!({"key": "node_group", "value": "special", "effect": "NoSchedule"}));
    for refusal in ["had taint {node_group: special}, that the pod didn't tolerate", "had untolerated taint(s)"] {
        let mut story = placed(&["a1", "b1", "c1"], &["a1", "b1"], &zonal);
        story.sees(10, &with(roomy_node("c1"), json!({"spec": {"taints": [taint]}})));
        story.sees(
            20,
            &refused(&zonal, &format!("2 node(s) didn't match pod topology spread constraints, 1 node(s) {refusal}")),
        );
        let workspace = story.until(90);
        assert_says(
            &workspace,
            "why old-next",
            &["unschedulable-spread", "c1, is tainted", "With nodeTaintsPolicy: Honor this pod fits on a1 and b1"],
        );
        assert_says(&workspace, "fit old-next", &["a=1, b=1 and c=0"]);
    }
}

#[test]
fn too_few_domains_cap_each_at_max_skew() {
    let zonal = constraint(json!({"minDomains": 2}));
    let mut story = placed(&["a1", "a2", "a3"], &["a1"], &zonal);
    let workspace =
        story.sees(20, &refused(&zonal, "3 node(s) didn't match pod topology spread constraints")).until(90);
    assert_says(
        &workspace,
        "why old-next",
        &["1 eligible domain and minDomains is 2", "capped at 1 pod", "a node in a new domain"],
    );
}

#[test]
fn skew_after_a_rolling_update_is_blamed_on_the_old_pods_leaving() {
    let by_host = constraint(json!({"topologyKey": HOST}));
    let hosts = ["n3", "n2", "n1", "n3", "n2"];
    let mut story = placed(&["n1", "n2", "n3"], &hosts, &by_host);
    let steps = [("n1", 3), ("n1", 2), ("n2", 5), ("n2", 1), ("n1", 4)];
    for ((host, old), second) in steps.into_iter().zip((100..).step_by(10)) {
        story.binds(second, &replica(&format!("new-{second}"), host, second, &by_host));
        story.loses(
            if host == "n2" && old == 1 { 145 } else { second + 5 },
            &replica(&format!("old-{old}"), hosts[old as usize - 1], old, &by_host),
        );
    }
    let workspace = story.until(400);
    assert_says(
        &workspace,
        "skew --from 03:00:00",
        &["n1=3 n2=2 n3=0", "rollout", "Every placement was legal", "matchLabelKeys"],
    );
}

#[test]
fn skew_after_a_scale_down_is_not_the_schedulers_fault() {
    let (zonal, hosts) = (constraint(json!({})), ["a1", "b1", "c1"].repeat(3));
    let mut story = placed(&["a1", "b1", "c1"], &hosts, &zonal);
    story.sees(100, &with(object("apps/v1", "Deployment", "web"), json!({"spec": {"replicas": 7}})));
    for number in [3, 6] {
        story.loses(100 + number, &replica(&format!("old-{number}"), "c1", number, &zonal));
    }
    let workspace = story.until(400);
    assert_says(
        &workspace,
        "skew --from 03:00:00",
        &["Above from 03:01:46", "a=3 b=3 c=1", "scale-down", "old-6", "Every placement was legal"],
    );
    assert_eq!(incidents(&workspace), ["skew-exceeded  0"]);
}

#[test]
fn a_placement_that_broke_the_constraint_is_named() {
    let workspace = placed(&["a1", "b1"], &["a1", "a1"], &constraint(json!({}))).until(400);
    assert_says(&workspace, "skew --from 03:00:00", &["binding", "old-2"]);
    assert!(!workspace.ok("skew -A --from 03:00:00").contains("Every placement was legal"));
}

#[test]
fn a_soft_constraint_scores_emptier_domains_higher() {
    let soft = constraint(json!({"whenUnsatisfiable": "ScheduleAnyway"}));
    let workspace = placed(&["a1", "b1", "c1"], &["a1", "a1", "a1", "b1"], &soft).until(30);
    let manifest =
        "apiVersion: v1\nkind: Pod\nmetadata: {name: new, labels: {app: web}}\nspec:\n  containers: [{name: app}]";
    workspace.write("new.yaml", format!("{manifest}\n  topologySpreadConstraints: [{soft}]\n"));
    let reply = workspace.json("fit -n shop --manifest new.yaml");
    let scores: Vec<_> = items(&reply["pods"][0]["nodes"]).iter().map(|node| &node["spreadScore"]).collect();
    assert_eq!(json!(scores), json!([0, 60, 100]));
}

#[test]
fn a_bound_volume_ties_its_pod_to_its_nodes() {
    let terms = json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}]);
    let volume =
        json!({"metadata": {"namespace": null}, "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}});
    let claim = json!({"spec": {"volumeName": "disk"}, "status": {"phase": "Bound"}});
    let mut story = Story::with_nodes(&["a1", "b1"]);
    story
        .sees(1, &with(object("v1", "PersistentVolume", "disk"), volume))
        .sees(1, &with(object("v1", "PersistentVolumeClaim", "data"), claim));
    story.sees(
        2,
        &with(pod("db"), json!({"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}})),
    );
    assert_eq!(fits(&story.until(9), "db"), ["b1"]);
}

#[test]
fn what_if_places_displaced_pods_the_same_way_each_time_and_writes_nothing() {
    let workspace = placed(&["a1", "b1", "c1"], &["a1", "b1", "c1"].repeat(2), &constraint(json!({}))).until(30);
    let status = workspace.json("status");
    let outcome = |changes: &str| {
        let command = format!("whatif -n shop {changes}");
        let reply = workspace.json(&command);
        assert_eq!(reply, workspace.json(&command));
        let web = &reply["workloads"][0];
        json!([web["pending"], web["runningAfter"], web["skew"][0]["after"]])
    };
    assert_eq!(outcome("--lose-zone c"), json!([2, 4, 2]));
    assert_eq!(outcome("--drain c1 --set web nodeTaintsPolicy=Honor"), json!([0, 6, 0]));
    assert_eq!(outcome("--taint c1 k=v:NoSchedule --scale web=12"), json!([4, 8, 1]));
    assert_eq!(outcome("--taint c1 k=v:NoSchedule --scale web=12 --set web maxSkew=3"), json!([0, 12, 3]));
    assert_eq!(outcome("--drain c1 --add-nodes c1:1"), json!([0, 6, 0]));
    assert_eq!(outcome("--roll web")[1], 6);
    assert_eq!(workspace.json("status"), status);
}

#[test]
fn a_pod_that_is_being_shrunk_holds_what_its_node_still_allocates() {
    let container =
        |name: &str, cpu: &str| json!({"name": name, "image": "app:1", "resources": {"requests": {"cpu": cpu}}});
    let small = with(node("a", "zone-a"), json!({"status": {"allocatable": {"cpu": "4", "pods": "9"}}}));
    let waiting = with(pod("waiting"), json!({"spec": {"containers": [container("app", "1")]}}));
    let sidecar = with(container("proxy", "500m"), json!({"restartPolicy": "Always"}));
    let spec = json!({"nodeName": "a", "initContainers": [sidecar], "containers": [container("app", "1")]});
    for (proxy, app, expected) in [("500m", "1", &["a"][..]), ("500m", "3", &[]), ("2500m", "1", &[])] {
        let status = |name: &str, cpu: &str| json!([{"name": name, "allocatedResources": {"cpu": cpu}}]);
        let status = json!({"initContainerStatuses": status("proxy", proxy), "containerStatuses": status("app", app)});
        let (workspace, shrunk) = (Workspace::new(), with(pod("shrunk"), json!({"spec": spec, "status": status})));
        workspace.write("watch.jsonl", lines(&[&small, &shrunk, &waiting].map(|it| seen(1, "ADDED", it))));
        assert_eq!(fits(&workspace, "waiting -f watch.jsonl"), expected, "{proxy} and {app}");
    }
}

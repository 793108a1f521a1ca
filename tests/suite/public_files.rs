//! Files from other people's clusters, which are not part of this project. `PUBLIC_FILES` names their folder.

use serde_json::json;

use crate::support::binary::Workspace;
use crate::support::story::incidents;
use crate::support::{items, text};

fn importing(path: &str) -> (Workspace, String) {
    let workspace = Workspace::new();
    let summary = workspace.ok(&format!("import {}/{path}", std::env::var("PUBLIC_FILES").unwrap()));
    (workspace, summary)
}

fn count(workspace: &Workspace, kind: &str) -> usize {
    items(&workspace.json(&format!("get {kind} -A"))["items"]).len()
}

#[test]
#[ignore = "needs PUBLIC_FILES"]
fn each_public_file_gives_its_known_answer() {
    let (bundle, _) = importing("troubleshoot/baseline.tar.gz");
    assert_eq!(["pods", "nodes", "events"].map(|kind| count(&bundle, kind)), [9, 1, 107]);
    assert_eq!(incidents(&bundle), [""; 0]);
    let startup = bundle.json("startup -n kube-system");
    let mut running = items(&startup["pods"]).iter().filter(|pod| pod["readySeconds"].is_number());
    assert!(
        running.clone().count() == 5
            && running.all(|it| it["sandboxSeconds"].as_f64() < it["reportedSeconds"].as_f64())
    );

    let (mount, _) = importing("troubleshoot/failed-mount-pods.json");
    mount.ok(&format!("import {}/troubleshoot/failed-mount-events.json", std::env::var("PUBLIC_FILES").unwrap()));
    assert!(incidents(&mount).iter().any(|it| it.starts_with("volume-mount")));

    let (timeouts, _) = importing("kubescout");
    assert_eq!(incidents(&timeouts), ["sandbox-runtime node-pool--19cbb605-wlhm 7"]);
    assert!(timeouts.ok("report").contains(
        "Each of 6 pods on node node-pool--19cbb605-wlhm has no sandbox: the node's container runtime timed out"
    ));

    let (finished, _) = importing("nri-kubernetes");
    assert_eq!(["pods", "nodes"].map(|kind| count(&finished, kind)), [25, 1]);
    assert!(!incidents(&finished).iter().any(|it| it.starts_with("sandbox") || it.starts_with("unknown")));

    assert_eq!(["pods", "nodes"].map(|kind| count(&importing("static-kas").0, kind)), [1, 1]);

    let (insights, _) = importing("insights-operator");
    assert_eq!(count(&insights, "nodes"), 6);
    assert_eq!(
        insights.json("why router-default-7bbdcfcf9b-7xdln -n openshift-ingress")["cause"],
        "unschedulable-ports"
    );

    let pods = importing("khi").0.json("get pods -A");
    let states =
        items(&pods["items"][0]["status"]["containerStatuses"]).iter().map(|it| (text(&it["name"]), &it["ready"]));
    assert_eq!(json!(states.collect::<Vec<_>>()), json!([["late-startup", false], ["nginx", true]]));

    assert!(
        importing("audit2rbac/demo.log")
            .1
            .contains("at level Metadata (replay needs writes at level RequestResponse): 37")
    );

    let (renamed, _) = importing("cloud-ready-checks");
    assert_ne!(renamed.json("why foo --at 19:59:10")["uid"], renamed.json("why foo")["uid"]);

    assert!(importing("kspan").1.contains("Deployment 1, Event 19, Pod 4, ReplicaSet 2"));
}

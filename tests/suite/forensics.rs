//! `why`, `incidents`, `report`, `startup` and `diff`, through the binary.

use kubetwin::api::{AppendRequest, WatchIncidentsRequest};
use serde_json::{Value, json};

use crate::support::binary::Workspace;
use crate::support::objects::*;
use crate::support::story::*;
use crate::support::{data, items, recorded, text};

const NO_PLUGIN: &str = "Failed to create pod sandbox: rpc error: code = Unknown desc = failed to setup network for \
    sandbox \"9f2c\": plugin type=\"calico\" failed (add): failed to find plugin \"calico\" in path [/opt/cni/bin]";

#[test]
fn every_injected_fault_gets_its_cause_and_evidence_from_either_source() {
    let truth: Value = std::fs::read_to_string(data("incidents/truth.json")).unwrap().parse().unwrap();
    for source in ["watch.jsonl", "audit.jsonl"] {
        let workspace = Workspace::new();
        workspace.import(source, recorded(source));
        for case in items(&truth) {
            for pod in items(&case["pods"]).iter().map(text) {
                let reply =
                    workspace.json(&format!("why {pod} -n {} --at {}", text(&case["namespace"]), text(&case["at"])));
                let cause = case["cause"].as_str().unwrap_or_default();
                assert_eq!(reply["cause"], cause, "{source} {} {pod}", case["case"]);
                assert!(cause.is_empty() || !items(&reply["evidence"]).is_empty(), "{reply}");
            }
        }
    }
}

#[test]
fn the_recorded_outage_reads_like_this() {
    let workspace = Workspace::with_recording();
    let worst = workspace.json("incidents")["incidents"][0]["id"].as_str().unwrap().to_owned();
    insta::assert_snapshot!(workspace.transcript(&[
        "incidents",
        &format!("report {worst}"),
        "why node/b1 --at 13:25:30",
        "why deployment/cart -n checkout",
        "why invoices -n billing --at 13:21:00",
        "why 10.99.4.3 --at 13:22:40",
        "why ignoring-5cbc6c8555-f2jjb -n web --at 13:23:50",
        "fit ignoring-5cbc6c8555-f2jjb -n web --at 13:23:50",
        "startup -n ml",
        "startup -n edge --by zone --objective 10s",
        "lifecycle -n games --at 13:21:03",
        "diff nodes --from 13:23:40 --to 13:23:43",
        "skew -n checkout --from 13:24:00",
        "whatif --lose-zone zone-a --at 13:25:00",
    ]));
}

#[test]
fn fail_on_sets_the_exit_status_by_severity_or_cause() {
    let workspace = Workspace::with_recording();
    let status = |arguments: &str| workspace.run(&format!("incidents {arguments}")).status;
    assert_eq!(status("--fail-on critical"), 3);
    assert_eq!(status("-n billing --to 13:22:00 --fail-on critical"), 0);
    assert_eq!(status("-n billing --fail-on volume-source-missing"), 3);
    assert_eq!(status("-n ml --fail-on minor"), 0);
    assert_eq!(status("--fail-on criticl"), 1);
}

#[test]
fn the_audit_log_names_who_made_a_change() {
    let workspace = Workspace::new();
    workspace.import("audit.jsonl", recorded("audit.jsonl"));
    let said = workspace.ok("diff node/c1 --from 13:23:40 --to 13:23:43");
    assert!(said.contains("maintenance") && said.contains("kubectl") && !said.contains("Heartbeat"), "{said}");
}

#[test]
fn cluster_text_in_a_report_stays_text() {
    let (mut story, pod) = (Story::with_nodes(&["a1"]), creating("web", "a1", 10));
    let message = "MountVolume.SetUp failed for volume \"v\" : <img src=x> | [a](b) `c`\n# d \u{1b}[2J";
    let report = story.sees(10, &pod).hears(12, &pod, "FailedMount", message).until(200).ok("report");
    assert!(report.contains("img src"), "{report}");
    for raw in [" <img", " [a](b)", "> | ", " `c`", "\n# d", "\u{1b}"] {
        assert!(!report.contains(raw), "{raw:?} in {report}");
    }
}

#[test]
fn a_dump_is_no_older_than_a_deletion_that_it_shows() {
    let workspace = Workspace::new();
    workspace.import("pods.json", terminating(&creating("web", "a1", 10), 300).to_string());
    assert_eq!(workspace.json("status")["to"], json!(time(300)));
}

#[test]
fn a_wait_that_a_later_event_reaches_back_over_is_no_incident_of_its_own() {
    let pod = creating("web", "a1", 10);
    let event =
        with(notice(&pod, "FailedCreatePodSandBox", NO_PLUGIN, 3000), json!({"firstTimestamp": time(12), "count": 40}));
    assert_eq!(
        incidents(&Story::with_nodes(&["a1"]).sees(10, &pod).sees(3000, &event).until(3010)),
        ["network-plugin a1 1"]
    );
}

#[test]
fn a_node_says_why_it_went_away_and_only_a_surprise_is_an_incident() {
    let tainted = |key: &str| json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
    let silent = json!({"status": {"conditions": [condition("Ready", "Unknown", 60)]}});
    for (last_state, says, count) in [
        (json!({"spec": {"unschedulable": true}}), "as in a drain", 0),
        (tainted("karpenter.sh/disrupted"), "Karpenter", 0),
        (tainted("ToBeDeletedByClusterAutoscaler"), "cluster autoscaler", 0),
        (tainted("aws-node-termination-handler/spot-itn"), "spot instance", 1),
        (silent, "went silent", 1),
    ] {
        let node = with(roomy_node("a1"), last_state);
        let workspace = Story::with_nodes(&["a1"]).sees(60, &node).loses(120, &node).until(200);
        assert_says(&workspace, "why node/a1", &[says]);
        assert_eq!(incidents(&workspace).len(), count, "{says}");
    }
}

#[test]
fn a_drain_that_a_budget_blocks_names_the_budget() {
    let budget = json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}},
        "status": {"disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1}});
    let pod = with(
        owned(&running(&creating("db-0", "a1", 0), 1), "StatefulSet", "db"),
        json!({"metadata": {"labels": {"app": "db"}}}),
    );
    let mut story = Story::with_nodes(&["a1", "b1"]);
    story.sees(1, &pod).sees(2, &with(object("policy/v1", "PodDisruptionBudget", "keep-db"), budget));
    assert_says(&story.until(30), "whatif --drain a1", &["keep-db"]);
    story.sees(60, &with(roomy_node("a1"), json!({"spec": {"unschedulable": true}})));
    assert_says(&story.until(900), "why node/a1", &["keep-db"]);
}

#[test]
fn a_workload_says_who_scaled_it_and_which_pods_were_never_created() {
    let sized = |desired: u32| {
        with(
            object("apps/v1", "StatefulSet", "db"),
            json!({"spec": {"replicas": desired}, "status": {"replicas": 1, "readyReplicas": 1}}),
        )
    };
    let target = json!({"spec": {"scaleTargetRef": {"kind": "StatefulSet", "name": "db"}, "maxReplicas": 9}, "status": {"desiredReplicas": 3, "lastScaleTime": time(60)}});
    let autoscaler = with(object("autoscaling/v2", "HorizontalPodAutoscaler", "db-auto"), target);
    let mut story = Story::with_nodes(&["a1"]);
    story.sees(1, &sized(1)).sees(1, &owned(&running(&creating("db-0", "a1", 0), 1), "StatefulSet", "db"));
    story
        .sees(60, &autoscaler)
        .hears(60, &autoscaler, "SuccessfulRescale", "New size: 3; reason: cpu above target")
        .sees(60, &sized(3));
    story.hears(
        61,
        &sized(3),
        "FailedCreate",
        "create Pod db-1 in StatefulSet db failed error: pods \"db-1\" is forbidden: exceeded quota: small",
    );
    let workspace = story.until(200);
    assert_says(&workspace, "why statefulset/db", &["1 of 3", "exceeded quota", "db-auto"]);
    assert_eq!(incidents(&workspace), ["create-failed  0"]);
}

#[test]
fn a_brief_wait_for_a_new_node_is_no_incident() {
    let (mut story, bound) = (Story::with_nodes(&["a1"]), creating("web", "a2", 150));
    story.sees(10, &unschedulable(&pod("web"), 10, "0/1 nodes are available: 1 Insufficient cpu."));
    story.sees(140, &with(roomy_node("a2"), json!({"metadata": {"creationTimestamp": time(140)}})));
    assert_eq!(incidents(&story.sees(150, &bound).sees(155, &running(&bound, 155)).until(900)), [""; 0]);
}

#[tokio::test]
async fn incidents_are_streamed_as_they_begin_and_end() {
    let pod = creating("web", "a1", 10);
    let workspace = Story::with_nodes(&["a1"]).sees(10, &pod).until(11);
    let server = workspace.serve();
    let mut client = server.client().await;
    let mut stream = client.watch_incidents(WatchIncidentsRequest::default()).await.unwrap().into_inner();
    let failure = notice(&pod, "FailedCreatePodSandBox", NO_PLUGIN, 12);
    let begins = vec![seen(12, "ADDED", &failure), seen(80, "MODIFIED", &version(roomy_node("a1"), 90))];
    for (documents, outcome) in
        [(begins, ""), (vec![seen(90, "MODIFIED", &version(running(&pod, 90), 99))], "recovered")]
    {
        let request = AppendRequest { records: documents.iter().map(new_record).collect() };
        client.append(futures_util::stream::iter([request])).await.unwrap().into_inner().message().await.unwrap();
        let incident = loop {
            let page = tokio::time::timeout(std::time::Duration::from_secs(30), stream.message()).await;
            if let Some(incident) = page.unwrap().unwrap().unwrap().incidents.pop() {
                break incident;
            }
        };
        assert_eq!((&*incident.cause, &*incident.outcome), ("network-plugin", outcome));
    }
}

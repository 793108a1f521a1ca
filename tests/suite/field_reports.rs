//! Sandbox, condition and CloneSet faults that people have reported, and the answer that helps.

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::story::*;

const FAILED: &str = "FailedCreatePodSandBox";
const TIMEOUT: &str =
    "Failed to create pod sandbox: rpc error: code = DeadlineExceeded desc = context deadline exceeded";
const SANDBOX_CHANGED: &str = "Pod sandbox changed, it will be killed and re-created.";

fn failure(detail: &str) -> String {
    format!("Failed to create pod sandbox: rpc error: code = Unknown desc = {detail}")
}

fn network_failure(plugin: &str, detail: &str) -> String {
    failure(&format!("failed to setup network for sandbox \"9f2c\": plugin type=\"{plugin}\" failed (add): {detail}"))
}

fn stuck_on(message: &str) -> Story {
    let (mut story, pod) = (Story::with_nodes(&["a1"]), creating("web", "a1", 10));
    story.sees(10, &pod).hears(12, &pod, FAILED, message);
    story
}

#[test]
fn the_aws_cni_gives_no_address_although_the_subnet_has_some() {
    let mut story = stuck_on(&network_failure("aws-cni", "add cmd: failed to assign an IP address to container"));
    let phrases = ["network-ip-exhausted", "ipamd", "cannot tell a full subnet from a fragmented one"];
    assert_says(&story.until(90), "why web", &phrases);
    let agent = json!({"metadata": {"namespace": "kube-system", "labels": {"k8s-app": "aws-node"}},
        "spec": {"containers": [{"name": "aws-node", "env": [{"name": "ENABLE_PREFIX_DELEGATION", "value": "true"}]}]}});
    story.sees(1, &with(running(&creating("aws-node-x", "a1", 0), 1), agent));
    assert_says(&story.until(90), "why web", &["prefix delegation"]);
}

#[test]
fn a_full_range_with_few_pods_is_a_leak() {
    let detail = "failed to delegate add: failed to allocate for range 0: no IP addresses available in range set: 10.0.0.1-10.0.0.254";
    let mut story = stuck_on(&network_failure("flannel", detail));
    story.sees(1, &running(&creating("old", "a1", 0), 1));
    assert_says(&story.until(90), "why web", &["network-ip-exhausted", "254 addresses", "1 pod", "leak"]);
}

#[test]
fn a_timeout_outranks_the_reserved_names_that_follow() {
    let sequels = [
        "failed to reserve sandbox name \"web_shop_u_0\": name \"web_shop_u_0\" is reserved for \"9f2c\"",
        "error reserving pod name k8s_web_shop_u_0 for id 9f2c",
    ];
    for sequel in sequels {
        let mut story = Story::with_nodes(&["a1"]);
        for pod in ["web", "api", "db"].map(|name| creating(name, "a1", 10)) {
            story.sees(10, &pod).hears(250, &pod, FAILED, TIMEOUT).hears(262, &pod, FAILED, &failure(sequel));
        }
        let workspace = story.until(300);
        assert_says(&workspace, "why web", &["sandbox-runtime", "timed out", "follow from that", "2 pods on node a1"]);
        assert_eq!(incidents(&workspace), ["sandbox-runtime a1 3"]);
    }
}

#[test]
fn a_hung_runtime_is_one_incident_whether_it_fails_sandboxes_or_containers() {
    let mut story = Story::with_nodes(&["a1"]);
    let waiting = json!({"waiting": {"reason": "CreateContainerError", "message": "context deadline exceeded"}});
    let mut restarting = running(&creating("api", "a1", 0), 1);
    restarting["status"]["containerStatuses"] =
        json!([{"name": "app", "ready": false, "restartCount": 1, "state": waiting}]);
    let late = creating("web", "a1", 10);
    story.sees(5, &restarting).sees(10, &late).hears(250, &late, FAILED, TIMEOUT);
    let workspace = story.until(400);
    assert_eq!(incidents(&workspace), ["sandbox-runtime a1 2"]);
    assert_says(&workspace, "report", &["timed out", "The same fault affects 1 other pod."]);
}

#[test]
fn a_memory_limit_in_thousandths_is_not_a_network_fault() {
    let limits = json!({"spec": {"containers": [{"name": "app", "resources": {"limits": {"memory": "3500m"}}}]}});
    let (mut story, pod) = (Story::with_nodes(&["a1"]), with(creating("web", "a1", 10), limits));
    let message = "Failed create pod sandbox: rpc error: code = Unknown desc = failed to start sandbox container for pod \"web\": \
        Error response from daemon: OCI runtime create failed: read init-p: connection reset by peer";
    story.sees(10, &pod).hears(12, &pod, FAILED, message).hears(13, &pod, "SandboxChanged", SANDBOX_CHANGED);
    assert_says(&story.until(90), "why web", &["about 4 bytes", "3500Mi", "not a network fault"]);
}

#[test]
fn unrelated_pods_that_keep_losing_sandboxes_point_to_the_node() {
    let mut story = Story::with_nodes(&["a1"]);
    for pod in ["etcd", "proxy", "dns"].map(|name| creating(name, "a1", 0)) {
        story.sees(1, &running(&pod, 1));
        for second in [60, 120, 180] {
            story.hears(second, &pod, "Killing", "Stopping container app");
            story.hears(second + 1, &pod, "SandboxChanged", SANDBOX_CHANGED);
            story.sees(second + 4, &running(&pod, second + 4));
        }
    }
    let workspace = story.until(200);
    assert_says(
        &workspace,
        "why dns --at 03:03:02",
        &["sandbox-recreated", "not an application crash", "cgroup driver", "2 pods on node a1"],
    );
    assert_eq!(incidents(&workspace), ["sandbox-recreated a1 3"]);
}

#[test]
fn an_extra_sandbox_after_a_job_succeeded_is_harmless() {
    let pod = with(creating("job", "a1", 0), json!({"spec": {"restartPolicy": "OnFailure"}}));
    let exit =
        json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": time(2), "finishedAt": time(5)}});
    let done = json!({"status": {"phase": "Succeeded", "containerStatuses": [{"name": "app", "ready": false, "state": exit}]}});
    let mut story = Story::with_nodes(&["a1"]);
    story.sees(0, &pod).sees(2, &running(&pod, 2)).sees(6, &with(running(&pod, 2), done));
    let workspace = story.hears(7, &pod, "SandboxChanged", SANDBOX_CHANGED).until(900);
    assert_says(&workspace, "why job", &["ran to completion"]);
    assert_eq!(incidents(&workspace), [""; 0]);
    let startup = &workspace.json("startup -A")["pods"][0];
    assert_eq!((startup["sandboxSeconds"].as_f64(), startup["recreationSeconds"].get(0)), (Some(2.0), None));
}

#[test]
fn a_condition_that_turns_true_after_the_pull_is_not_network_time() {
    let (mut story, pod) = (Story::with_nodes(&["a1"]), creating("web", "a1", 10));
    story.sees(10, &pod).hears(12, &pod, "Pulling", "Pulling image \"app:1\"");
    story.hears(70, &pod, "Pulled", "Successfully pulled image \"app:1\" in 58s").sees(71, &running(&pod, 71));
    let workspace = story.until(90);
    let startup = &workspace.json("startup -A")["pods"][0];
    assert_eq!((startup["sandboxSeconds"].as_f64(), startup["reportedSeconds"].as_f64()), (Some(2.0), Some(61.0)));
    assert_says(&workspace, "why web --at 03:00:40", &["has its sandbox, and is still pulling"]);
}

#[test]
fn a_false_condition_with_no_reason_is_explained_by_events_or_not_at_all() {
    let (mut story, pod) = (Story::with_nodes(&["a1"]), creating("web", "a1", 10));
    assert_says(&story.sees(10, &pod).until(60), "why web", &["the record does not say why", "since 03:00:10"]);
    story.hears(130, &pod, "FailedAttachVolume", "AttachVolume.Attach failed for volume \"pv-1\" : disk is busy");
    assert_says(&story.until(140), "why web", &["volume-mount", "disk is busy"]);
}

#[test]
fn an_expired_credential_explains_pods_that_can_neither_start_nor_stop() {
    let refusal = "error getting ClusterInformation: connection is unauthorized: Unauthorized";
    let (mut story, old) = (stuck_on(&network_failure("calico", refusal)), running(&creating("old", "a1", 0), 1));
    let message = format!(
        "error killing pod: failed to \"KillPodSandbox\" for \"u\" with KillPodSandboxError: \"rpc error: code = Unknown \
         desc = failed to destroy network for sandbox \\\"9f2c\\\": plugin type=\\\"calico\\\" failed (delete): {refusal}\""
    );
    story.sees(1, &old).sees(20, &terminating(&old, 20)).hears(22, &old, "FailedKillPod", &message);
    let workspace = story.until(200);
    assert_says(&workspace, "why old", &["cannot be stopped", "cannot authenticate", "shop/web"]);
    assert_eq!(incidents(&workspace), ["network-plugin a1 2"]);
}

fn clone_set(revision: &str, lifecycle: Value) -> Value {
    let status = json!({"replicas": 1, "updateRevision": format!("game-{revision}")});
    with(
        object("apps.kruise.io/v1alpha1", "CloneSet", "game"),
        json!({"spec": {"replicas": 1, "lifecycle": lifecycle}, "status": status}),
    )
}

fn in_state(pod: &Value, state: &str, second: i64) -> Value {
    let labels =
        json!({"lifecycle.apps.kruise.io/state": state, "controller-revision-hash": "game-one", "in-lb": "true"});
    let annotations = json!({"lifecycle.apps.kruise.io/timestamp": time(second)});
    with(owned(pod, "CloneSet", "game"), json!({"metadata": {"labels": labels, "annotations": annotations}}))
}

#[test]
fn normal_before_the_containers_are_ready_is_a_finding_and_no_incident() {
    let (mut story, bound) = (Story::with_nodes(&["a1"]), creating("game-x", "a1", 3));
    story.sees(0, &clone_set("one", json!(null))).sees(1, &in_state(&pod("game-x"), "PreparingNormal", 1));
    story.sees(2, &in_state(&pod("game-x"), "Normal", 2)).sees(3, &in_state(&bound, "Normal", 2));
    let rejected = "binding rejected: running Bind plugin \"DefaultBinder\": Operation cannot be fulfilled on pods/binding \
        \"game-x\": pod game-x is already assigned to node \"a1\"";
    story.hears(4, &bound, "FailedScheduling", rejected).sees(14, &in_state(&running(&bound, 14), "Normal", 2));
    let workspace = story.until(900);
    assert_says(&workspace, "lifecycle", &["game-x (12s)", "no fault"]);
    assert_says(&workspace, "why game-x --at 03:00:05", &["has no sandbox yet"]);
    assert_eq!(incidents(&workspace), [""; 0]);
}

#[test]
fn a_rollback_leaves_a_pod_preparing_for_an_update_that_is_not_coming() {
    let hook = || json!({"inPlaceUpdate": {"labelsHandler": {"in-lb": "true"}}});
    let (mut story, pod) = (Story::with_nodes(&["a1"]), running(&creating("game-x", "a1", 0), 1));
    story.sees(0, &clone_set("one", hook())).sees(1, &in_state(&pod, "Normal", 1));
    story.sees(60, &clone_set("two", hook())).sees(61, &in_state(&pod, "PreparingUpdate", 61));
    let workspace = story.sees(120, &clone_set("one", hook())).until(900);
    assert_says(&workspace, "why game-x --at 03:01:30", &["until label in-lb=true is removed"]);
    assert_says(&workspace, "why game-x", &["PreparingUpdate", "since 03:01:01", "no update is coming"]);
}

#[test]
fn a_gate_that_opens_only_after_normal_would_deadlock_a_rule_on_ready() {
    let gated = with(
        running(&creating("game-x", "a1", 0), 1),
        json!({"spec": {"readinessGates": [{"conditionType": "lb/in"}]}}),
    );
    let mut opened = gated.clone();
    opened["status"]["conditions"].as_array_mut().unwrap().push(condition("lb/in", "True", 9));
    let mut story = Story::with_nodes(&["a1"]);
    story.sees(0, &clone_set("one", json!(null))).sees(1, &in_state(&gated, "PreparingNormal", 1));
    story.sees(5, &in_state(&gated, "Normal", 5)).sees(9, &in_state(&opened, "Normal", 5));
    assert_says(&story.until(20), "lifecycle", &["lb/in", "deadlock"]);
}

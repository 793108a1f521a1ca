//! Conditions from typed events alone, and from clusters that report too little.

use kubetwin::api::PodCondition;
use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::twin::{conditions, twin_of};

const SANDBOX: &str = "PodReadyToStartContainers";

/// The condition of the only pod at each second on which the record has something, where it changed.
fn transitions(documents: &[Value], name: &str, show: fn(&PodCondition) -> String) -> Vec<String> {
    let twin = twin_of(documents);
    let mut seconds: Vec<_> =
        documents.iter().map(|it| second(it["time"].as_str().unwrap().parse().unwrap())).collect();
    seconds.sort_unstable();
    let at_second = |now| match &conditions(&twin, at(now))[..] {
        [] => (now, "gone".into()),
        [pod] => (now, show(pod.conditions.iter().find(|it| it.r#type == name).unwrap())),
        pods => panic!("{pods:?}"),
    };
    let mut states: Vec<(i64, String)> = seconds.into_iter().map(at_second).collect();
    states.dedup_by(|next, kept| next.1 == kept.1);
    states.into_iter().map(|(now, state)| format!("{now}: {state}").trim_end().into()).collect()
}

fn since(condition: &PodCondition) -> String {
    format!("{} since {}", condition.derived, condition.derived_since.map_or("?".into(), |it| second(it).to_string()))
}

fn reason(condition: &PodCondition) -> String {
    format!("{} {} {}", condition.derived, condition.derived_reason, condition.derived_message).trim_end().into()
}

fn typed(declared: Value, steps: &[(i64, Value)]) -> Vec<Value> {
    let bound = stated(0, "p", json!([{"pod": declared}, {"scheduling": {"state": "STATE_BOUND", "node": "n1"}}]));
    [bound].into_iter().chain(steps.iter().map(|(second, event)| stated(*second, "p", json!([event])))).collect()
}

fn sandbox(state: &str, attempt: u32) -> Value {
    json!({"sandbox": {"state": format!("STATE_{state}"), "attempt": attempt}})
}

fn container(name: &str, state: &str) -> Value {
    json!({"container": {"name": name, "state": format!("STATE_{state}")}})
}

fn exit(name: &str, code: i32) -> Value {
    with(container(name, "EXITED"), json!({"container": {"exitCode": code}}))
}

/// The scenarios of KEP-3085. Second 0 is when the pod was scheduled.
fn kep(steps: &[(i64, Value)]) -> Vec<String> {
    transitions(&typed(json!({"containers": [{"name": "app"}]}), steps), SANDBOX, since)
}

/// A storage driver, a network plugin and a runtime that each fail twice.
fn delays() -> [Vec<(i64, Value)>; 3] {
    let network_failure = json!({"network": {"state": "STATE_SETUP_FAILED"}, "message": "IPAM timed out"});
    [
        vec![(1, sandbox("CREATING", 0)), (2, sandbox("VOLUME_FAILED", 0)), (5, sandbox("VOLUME_FAILED", 0))],
        vec![(1, sandbox("CREATING", 0)), (4, network_failure.clone()), (7, network_failure)],
        vec![
            (1, sandbox("CREATING", 0)),
            (3, sandbox("FAILED", 0)),
            (4, sandbox("CREATING", 1)),
            (6, sandbox("FAILED", 1)),
        ],
    ]
}

#[test]
fn kep_1_a_healthy_pod_has_its_sandbox_after_three_seconds() {
    let steps = [(1, sandbox("CREATING", 0)), (3, sandbox("READY", 0)), (4, container("app", "STARTED"))];
    assert_eq!(kep(&steps), ["0: False since 0", "1: False since 1", "3: True since 3"]);
}

#[test]
fn kep_2_retries_delay_the_sandbox_to_ten_seconds() {
    for mut steps in delays() {
        steps.push((10, sandbox("READY", 2)));
        assert_eq!(kep(&steps), ["0: False since 0", "1: False since 1", "10: True since 10"]);
    }
}

#[test]
fn kep_3_a_fault_that_never_clears_leaves_it_false() {
    for mut steps in delays() {
        steps.push((3600, container("app", "WAITING")));
        assert_eq!(kep(&steps), ["0: False since 0", "1: False since 1"]);
    }
}

#[test]
fn kep_4_a_lost_sandbox_is_false_until_its_replacement_is_ready() {
    let steps = [
        (6, sandbox("READY", 0)),
        (7200, sandbox("LOST", 0)),
        (7201, sandbox("CREATING", 1)),
        (7206, sandbox("READY", 1)),
    ];
    assert_eq!(kep(&steps), ["0: False since 0", "6: True since 6", "7200: False since 7200", "7206: True since 7206"]);
}

#[test]
fn kep_5_a_deleted_pod_keeps_its_sandbox_until_it_is_stopped() {
    let deletion = |state: &str| json!({"deletion": {"state": state}});
    let steps = [
        (2, sandbox("READY", 0)),
        (10_801, deletion("STATE_REQUESTED")),
        (10_803, sandbox("STOPPED", 0)),
        (10_804, deletion("STATE_REMOVED")),
    ];
    assert_eq!(kep(&steps), ["0: False since 0", "2: True since 2", "10803: False since 10803", "10804: gone"]);
}

#[test]
fn kep_6_a_missing_secret_or_config_map_means_no_sandbox() {
    for source in ["secret", "configmap"] {
        let failure = with(sandbox("VOLUME_FAILED", 0), json!({"message": format!("{source} \"settings\" not found")}));
        assert_eq!(
            kep(&[(1, container("app", "WAITING")), (2, failure.clone()), (600, failure)]),
            ["0: False since 0"]
        );
    }
}

#[test]
fn init_containers_sidecars_probes_and_gates_each_hold_their_condition() {
    let declared = json!({"readinessGates": ["lb"], "containers": [
        {"name": "migrate", "kind": "CONTAINER_KIND_INIT"},
        {"name": "proxy", "kind": "CONTAINER_KIND_SIDECAR", "hasStartupProbe": true, "hasReadinessProbe": true},
        {"name": "app"}]});
    let gate = |status: &str| json!({"condition": {"type": "lb", "status": status}});
    let steps = [
        (1, container("migrate", "STARTED")),
        (2, exit("migrate", 0)),
        (3, container("proxy", "STARTED")),
        (4, container("proxy", "NOT_READY")),
        (5, container("app", "STARTED")),
        (6, container("proxy", "READY")),
        (7, gate("False")),
        (8, gate("True")),
        (9, exit("proxy", 1)),
    ];
    let documents = typed(declared, &steps);
    assert_eq!(
        transitions(&documents, "Initialized", reason),
        [
            "0: False UnknownContainerStatuses",
            "1: False ContainersNotInitialized containers with unknown status: [proxy], containers with incomplete status: [migrate]",
            "2: False ContainersNotInitialized containers with unknown status: [proxy]",
            "3: False ContainersNotInitialized containers with incomplete status: [proxy]",
            "4: True",
        ]
    );
    assert_eq!(
        transitions(&documents, "Ready", reason)[2..],
        [
            "3: False ContainersNotReady containers with unknown status: [app], containers with unready status: [proxy]",
            "5: False ContainersNotReady containers with unready status: [proxy]",
            "6: False ReadinessGatesNotReady corresponding condition of pod readiness gate \"lb\" does not exist.",
            "7: False ReadinessGatesNotReady the status of pod readiness gate \"lb\" is not \"True\", but False",
            "8: True",
            "9: False ContainersNotReady containers with unready status: [proxy]",
        ]
    );
}

#[test]
fn a_pod_that_does_not_restart_ends_by_its_exit_codes() {
    for (policy, code, last) in [
        ("Never", 0, "PodCompleted"),
        ("Never", 1, "PodFailed"),
        ("OnFailure", 1, "ContainersNotReady"),
        ("Always", 0, "ContainersNotReady"),
    ] {
        let declared = json!({"restartPolicy": policy, "containers": [{"name": "app"}]});
        let documents = typed(declared, &[(1, container("app", "STARTED")), (2, exit("app", code))]);
        let reasons = transitions(&documents, "ContainersReady", |it| it.derived_reason.clone());
        assert_eq!(reasons, ["0: UnknownContainerStatuses", "1:", &format!("2: {last}")], "{policy} {code}");
    }
}

#[test]
fn news_of_an_earlier_attempt_does_not_undo_a_later_one() {
    let attempt = |event, attempt: u32| with(event, json!({"container": {"attempt": attempt}}));
    let steps = [(1, attempt(container("app", "STARTED"), 1)), (2, attempt(exit("app", 1), 0))];
    let documents = typed(json!({"containers": [{"name": "app"}]}), &steps);
    assert_eq!(transitions(&documents, "Ready", since), ["0: False since ?", "1: True since 1"]);
}

#[test]
fn scheduling_and_disruption_follow_their_events() {
    let step = |second, state: &str| {
        stated(second, "p", json!([{"scheduling": {"state": format!("STATE_{state}"), "node": "n1"}}]))
    };
    let documents = [
        stated(0, "p", json!([{"pod": {}}])),
        step(1, "GATED"),
        step(2, "UNSCHEDULABLE"),
        step(3, "BOUND"),
        step(4, "PREEMPTED"),
    ];
    let brief = |it: &PodCondition| format!("{} {}", it.derived, it.derived_reason).trim().into();
    assert_eq!(
        transitions(&documents, "PodScheduled", brief),
        ["0:", "1: False SchedulingGated", "2: False Unschedulable", "3: True"]
    );
    assert_eq!(transitions(&documents, "DisruptionTarget", brief), ["0:", "4: True PreemptionByScheduler"]);
    assert_eq!(transitions(&documents, "Initialized", brief), ["0:", "3: True"]);
}

fn bound_pod(version_number: u64, status: Value) -> Value {
    version(with(pod("p"), json!({"spec": {"nodeName": "n1"}, "status": status})), version_number)
}

fn both(condition: &PodCondition) -> String {
    format!("{}/{}", condition.reported, condition.derived)
}

#[test]
fn a_cluster_too_old_to_report_the_sandbox_gets_it_derived() {
    let waiting =
        |reason: &str| json!({"containerStatuses": [{"name": "app", "state": {"waiting": {"reason": reason}}}]});
    let running = |second| json!({"phase": "Running", "podIP": "10.0.0.7", "containerStatuses": [{"name": "app", "state": {"running": {"startedAt": time(second)}}}]});
    let documents = [
        seen(0, "ADDED", &bound_pod(1, waiting("ContainerCreating"))),
        seen(5, "MODIFIED", &bound_pod(2, waiting("ImagePullBackOff"))),
        seen(9, "MODIFIED", &bound_pod(3, running(9))),
        seen(20, "ADDED", &notice(&pod("p"), "SandboxChanged", "", 20)),
        seen(23, "MODIFIED", &bound_pod(4, running(22))),
        seen(30, "MODIFIED", &bound_pod(5, with(running(22), json!({"phase": "Succeeded"})))),
    ];
    assert_eq!(
        transitions(&documents, SANDBOX, both),
        ["0: /False", "5: /True", "20: /False", "23: /True", "30: /False"]
    );
}

#[test]
fn the_older_name_is_read_unless_the_newer_stands_beside_it() {
    let old = condition("PodHasNetwork", "True", 1);
    let documents = [
        seen(1, "ADDED", &bound_pod(1, json!({"conditions": [old]}))),
        seen(9, "MODIFIED", &bound_pod(2, json!({"conditions": [old, condition(SANDBOX, "False", 9)]}))),
    ];
    assert_eq!(transitions(&documents, SANDBOX, both), ["1: True/True", "9: False/False"]);
}

#[test]
fn a_pull_proves_the_sandbox_and_an_old_event_listed_again_does_not_undo_it() {
    let unready = json!({"conditions": [condition(SANDBOX, "False", 0)]});
    let documents = [
        seen(0, "ADDED", &bound_pod(1, unready.clone())),
        seen(4, "ADDED", &notice(&pod("p"), "Pulling", "", 4)),
        seen(6, "MODIFIED", &with(bound_pod(2, unready), json!({"metadata": {"labels": {"new": "label"}}}))),
        seen(60, "ADDED", &notice(&pod("p"), "FailedCreatePodSandBox", "", 2)),
    ];
    assert_eq!(transitions(&documents, SANDBOX, both), ["0: False/False", "4: False/True"]);
}

#[test]
fn an_event_alone_makes_no_pod_and_one_about_its_namesake_does_not_touch_it() {
    let namesake = with(pod("p"), json!({"metadata": {"uid": "earlier"}}));
    let documents =
        [seen(0, "ADDED", &notice(&namesake, "Pulling", "", 0)), seen(5, "ADDED", &bound_pod(1, json!({})))];
    assert_eq!(transitions(&documents, SANDBOX, both), ["0: gone", "5: /False"]);
}

#[test]
fn both_api_groups_of_an_event_say_the_same() {
    let old = notice(&pod("p"), "Pulling", "", 4);
    let renamed = json!({"apiVersion": "events.k8s.io/v1", "involvedObject": null, "lastTimestamp": null, "message": null,
        "regarding": old["involvedObject"], "deprecatedLastTimestamp": old["lastTimestamp"], "note": ""});
    let documents = [seen(0, "ADDED", &bound_pod(1, json!({}))), seen(6, "ADDED", &with(old, renamed))];
    assert_eq!(transitions(&documents, SANDBOX, since), ["0: False since ?", "6: True since 4"]);
}

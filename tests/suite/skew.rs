//! Spread, case by case, as the scheduler counts it.

use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::twin::{skew, twin_of};

pub fn constraint(changes: Value) -> Value {
    with(
        json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "web"}}}),
        changes,
    )
}

pub fn replica(name: &str, node: &str, constraint: &Value) -> Value {
    let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-abc", "controller": true}]);
    let metadata = json!({"labels": {"app": "web", "pod-template-hash": "abc"}, "ownerReferences": owner});
    let status = json!({"phase": "Running", "conditions": [condition("Ready", "True", 0)]});
    with(
        pod(name),
        json!({"metadata": metadata, "spec": {"nodeName": node, "topologySpreadConstraints": [constraint]}, "status": status}),
    )
}

/// Two replicas on a1 and one on b1. Zone c has only c1.
fn cluster(changes: Value, edit_pods: Value, edit_c1: Value) -> Vec<Value> {
    let pods = [("p1", "a1"), ("p2", "a1"), ("p3", "b1")]
        .map(|(name, node)| with(replica(name, node, &constraint(changes.clone())), edit_pods.clone()));
    [node("a1", "a"), node("b1", "b"), with(node("c1", "c"), edit_c1)].into_iter().chain(pods).collect()
}

fn counted(objects: &[Value]) -> Vec<String> {
    let twin = twin_of(&objects.iter().map(|object| seen(0, "ADDED", object)).collect::<Vec<_>>());
    let show = |group: kubetwin::api::SkewGroup| {
        let domains: String =
            group.domains.iter().map(|it| format!(" {}={}/{}", it.name, it.ready, it.count)).collect();
        let excluded: String =
            group.excluded.iter().map(|it| format!("; {} {}", it.nodes.join(","), it.reason)).collect();
        format!("{} {}:{domains}{excluded}", group.workload, group.skew)
    };
    skew(&twin, None).into_iter().map(show).collect()
}

const ALL_THREE: &str = "web 2: a=2/2 b=1/1 c=0/0";

#[test]
fn a_tainted_node_counts_unless_taints_are_honoured_and_not_tolerated() {
    let tainted = |effect: &str| json!({"spec": {"taints": [{"key": "repair", "value": "disk", "effect": effect}]}});
    let honor = || json!({"nodeTaintsPolicy": "Honor"});
    let tolerating = |toleration| json!({"spec": {"tolerations": [toleration]}});
    let left_out = "web 1: a=2/2 b=1/1; c1 untolerated taint repair=disk:NoSchedule";
    assert_eq!(counted(&cluster(json!({}), json!({}), tainted("NoSchedule"))), [ALL_THREE]);
    assert_eq!(counted(&cluster(honor(), json!({}), tainted("PreferNoSchedule"))), [ALL_THREE]);
    assert_eq!(counted(&cluster(honor(), json!({}), json!({"spec": {"unschedulable": true}}))), [ALL_THREE]);
    for (toleration, expected) in [
        (json!({"operator": "Exists"}), ALL_THREE),
        (json!({"key": "repair", "value": "disk"}), ALL_THREE),
        (json!({"key": "repair"}), left_out),
        (json!({"key": "repair", "operator": "Exists", "effect": "NoExecute"}), left_out),
    ] {
        assert_eq!(
            counted(&cluster(honor(), tolerating(toleration.clone()), tainted("NoSchedule"))),
            [expected],
            "{toleration}"
        );
    }
}

#[test]
fn node_affinity_leaves_nodes_out_unless_it_is_ignored() {
    let terms = |terms| json!({"spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}}});
    let not_c = json!({"matchExpressions": [{"key": ZONE, "operator": "NotIn", "values": ["c"]}]});
    let named_c1 = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["c1"]}]});
    let left_out = "web 1: a=2/2 b=1/1; c1 outside the pod's node selector or affinity";
    assert_eq!(counted(&cluster(json!({}), terms(json!([not_c, {}])), json!({}))), [left_out]);
    assert_eq!(counted(&cluster(json!({}), terms(json!([not_c, named_c1])), json!({}))), [ALL_THREE]);
    assert_eq!(
        counted(&cluster(json!({"nodeAffinityPolicy": "Ignore"}), terms(json!([not_c])), json!({}))),
        [ALL_THREE]
    );
}

#[test]
fn with_fewer_domains_than_min_domains_the_minimum_is_zero() {
    let unlabelled = || json!({"metadata": {"labels": {ZONE: null}}});
    let left_out = format!("a=2/2 b=1/1; c1 no label {ZONE}");
    assert_eq!(counted(&cluster(json!({"minDomains": 2}), json!({}), unlabelled())), [format!("web 1: {left_out}")]);
    assert_eq!(counted(&cluster(json!({"minDomains": 3}), json!({}), unlabelled())), [format!("web 2: {left_out}")]);
}

#[test]
fn a_node_needs_the_keys_of_all_equally_strict_constraints() {
    let by_rack = |mode: &str| constraint(json!({"topologyKey": "rack", "whenUnsatisfiable": mode}));
    let beside = |other| json!({"spec": {"topologySpreadConstraints": [constraint(json!({})), other]}});
    let racked = || json!({"metadata": {"labels": {"rack": "r1"}}});
    assert_eq!(
        counted(&cluster(json!({}), beside(by_rack("DoNotSchedule")), racked()))[1],
        "web 0: c=0/0; a1,b1 no label rack"
    );
    assert_eq!(counted(&cluster(json!({}), beside(by_rack("ScheduleAnyway")), racked()))[1], ALL_THREE);
}

#[test]
fn only_bound_living_matching_pods_of_the_namespace_count() {
    let on_c1 = |changes| with(replica("extra", "c1", &constraint(json!({}))), changes);
    let foreign = json!({"metadata": {"ownerReferences": null}, "spec": {"topologySpreadConstraints": null}});
    for (extra, expected) in [
        (json!({"status": {"conditions": [condition("Ready", "False", 0)]}}), "web 1: a=2/2 b=1/1 c=0/1"),
        (foreign.clone(), "web 1: a=2/2 b=1/1 c=1/1"),
        (with(foreign.clone(), json!({"metadata": {"namespace": "other"}})), ALL_THREE),
        (with(foreign, json!({"metadata": {"labels": {"app": "other"}}})), ALL_THREE),
        (json!({"metadata": {"deletionTimestamp": time(9)}}), ALL_THREE),
        (json!({"status": {"phase": "Succeeded"}}), ALL_THREE),
        (json!({"spec": {"nodeName": null}}), ALL_THREE),
        (json!({"spec": {"nodeName": "gone"}}), ALL_THREE),
    ] {
        assert_eq!(
            counted(&[cluster(json!({}), json!({}), json!({})), vec![on_c1(extra.clone())]].concat()),
            [expected],
            "{extra}"
        );
    }
}

#[test]
fn an_absent_or_empty_selector_counts_nothing() {
    for selector in [json!(null), json!({"matchLabels": null})] {
        assert_eq!(
            counted(&cluster(json!({"labelSelector": selector}), json!({}), json!({}))),
            ["web 0: a=0/0 b=0/0 c=0/0"]
        );
    }
}

#[test]
fn match_label_keys_count_each_revision_apart() {
    let next = |changes| {
        let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-def", "controller": true}]);
        with(
            replica("p4", "c1", &constraint(changes)),
            json!({"metadata": {"labels": {"pod-template-hash": "def"}, "ownerReferences": owner}}),
        )
    };
    let rollout = |changes: Value| [cluster(changes.clone(), json!({}), json!({})), vec![next(changes)]].concat();
    assert_eq!(counted(&rollout(json!({}))), ["web 1: a=2/2 b=1/1 c=1/1"]);
    let keyed = json!({"matchLabelKeys": ["pod-template-hash", "absent"]});
    assert_eq!(counted(&rollout(keyed.clone())), [ALL_THREE, "web 1: a=0/0 b=0/0 c=1/1"]);

    let merged = json!({"labelSelector": {"matchExpressions": [{"key": "pod-template-hash", "operator": "In", "values": ["abc"]}]}});
    let from_newer_server = replica("p4", "c1", &constraint(with(keyed.clone(), merged)));
    assert_eq!(
        counted(&[cluster(keyed, json!({}), json!({})), vec![from_newer_server]].concat()),
        ["web 1: a=2/2 b=1/1 c=1/1"]
    );
}

#[test]
fn the_workload_is_the_top_owner_on_record() {
    let owned_by =
        |owner| with(object("apps/v1", "ReplicaSet", "web-abc"), json!({"metadata": {"ownerReferences": owner}}));
    let rollout =
        json!([{"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "canary", "controller": true}]);
    for (replica_set, name) in [(owned_by(rollout), "canary "), (owned_by(json!([])), "web-abc ")] {
        assert!(counted(&[cluster(json!({}), json!({}), json!({})), vec![replica_set]].concat())[0].starts_with(name));
    }
}

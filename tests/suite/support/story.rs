//! A cluster's history, written line by line, and pods at each stage of their life.

use serde_json::{Value, json};

use super::binary::Workspace;
use super::objects::*;

#[derive(Default)]
pub struct Story(Vec<Value>);

impl Story {
    /// Each node is named by its zone's letter and a digit.
    pub fn with_nodes(names: &[&str]) -> Self {
        let mut story = Self::default();
        for name in names {
            story.sees(0, &roomy_node(name));
        }
        story
    }

    pub fn sees(&mut self, second: i64, object: &Value) -> &mut Self {
        self.line(second, "MODIFIED", object)
    }

    pub fn loses(&mut self, second: i64, object: &Value) -> &mut Self {
        self.line(second, "DELETED", object)
    }

    /// The pod is created, and bound in the same second.
    pub fn binds(&mut self, second: i64, pod: &Value) -> &mut Self {
        self.sees(second, &with(pod.clone(), json!({"spec": {"nodeName": null}, "status": null}))).sees(second, pod)
    }

    /// An Event about any object.
    pub fn hears(&mut self, second: i64, about: &Value, reason: &str, message: &str) -> &mut Self {
        let subject = json!({"kind": about["kind"], "namespace": about["metadata"]["namespace"]});
        let is_about_container = matches!(reason, "Pulling" | "Pulled" | "Killing" | "Started");
        let mut event = with(
            notice(about, reason, message, second),
            json!({"involvedObject": subject, "type": if reason.starts_with("Failed") { "Warning" } else { "Normal" }}),
        );
        if !is_about_container {
            event["involvedObject"].as_object_mut().unwrap().remove("fieldPath");
        }
        self.line(second, "ADDED", &event)
    }

    fn line(&mut self, second: i64, watch_type: &str, object: &Value) -> &mut Self {
        self.0.push(seen(second, watch_type, &version(object.clone(), self.0.len() as u64 + 1)));
        self
    }

    /// In a store whose record ends at this second.
    pub fn until(&mut self, second: i64) -> Workspace {
        let workspace = Workspace::new();
        self.sees(second, &object("v1", "Namespace", NAMESPACE));
        workspace.import("story.jsonl", lines(&self.0));
        workspace
    }
}

pub fn roomy_node(name: &str) -> Value {
    let room = json!({"allocatable": {"cpu": "4", "memory": "8Gi", "pods": "110"}});
    with(node(name, &name[..1]), json!({"metadata": {"creationTimestamp": time(-3600)}, "status": room}))
}

/// Bound at this second, with no sandbox yet.
pub fn creating(name: &str, node: &str, second: i64) -> Value {
    let conditions = [
        ("PodScheduled", "True"),
        ("PodReadyToStartContainers", "False"),
        ("Initialized", "True"),
        ("ContainersReady", "False"),
        ("Ready", "False"),
    ];
    let container = json!({"name": "app", "ready": false, "restartCount": 0, "state": {"waiting": {"reason": "ContainerCreating"}}});
    let status = json!({"conditions": conditions.map(|(name, status)| condition(name, status, second)), "containerStatuses": [container]});
    with(
        pod(name),
        json!({"metadata": {"creationTimestamp": time(second)}, "spec": {"nodeName": node}, "status": status}),
    )
}

/// The same pod, ready since this second.
pub fn running(pod: &Value, second: i64) -> Value {
    let bound =
        json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": pod["metadata"]["creationTimestamp"]});
    let mut conditions = vec![bound];
    conditions.extend(
        ["PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"]
            .map(|name| condition(name, "True", second)),
    );
    let container = json!({"name": "app", "ready": true, "started": true, "restartCount": 0, "state": {"running": {"startedAt": time(second)}}});
    with(
        pod.clone(),
        json!({"status": {"phase": "Running", "podIP": "10.0.0.9", "conditions": conditions, "containerStatuses": [container]}}),
    )
}

/// The same pod, refused by the scheduler since this second.
pub fn unschedulable(pod: &Value, second: i64, message: &str) -> Value {
    let refusal =
        with(condition("PodScheduled", "False", second), json!({"reason": "Unschedulable", "message": message}));
    let status = json!({"phase": "Pending", "conditions": [refusal], "containerStatuses": null, "podIP": null});
    with(pod.clone(), json!({"spec": {"nodeName": null}, "status": status}))
}

pub fn terminating(pod: &Value, second: i64) -> Value {
    with(pod.clone(), json!({"metadata": {"deletionTimestamp": time(second + 30), "deletionGracePeriodSeconds": 30}}))
}

pub fn owned(pod: &Value, kind: &str, owner: &str) -> Value {
    let group = if kind == "CloneSet" { "apps.kruise.io/v1alpha1" } else { "apps/v1" };
    let owner =
        json!({"apiVersion": group, "kind": kind, "name": owner, "uid": format!("uid-{owner}"), "controller": true});
    with(pod.clone(), json!({"metadata": {"ownerReferences": [owner]}}))
}

/// Asserts on a command's words, however its lines were wrapped.
#[track_caller]
pub fn assert_says(workspace: &Workspace, command: &str, phrases: &[&str]) {
    let said = workspace.ok(&format!("{command} -n {NAMESPACE}"));
    let flat = said.split_whitespace().collect::<Vec<_>>().join(" ");
    let missing: Vec<_> = phrases.iter().filter(|phrase| !flat.contains(**phrase)).collect();
    assert!(missing.is_empty(), "`{command}` does not say {missing:?}:\n{said}");
}

/// Each incident's cause, node and number of pods.
pub fn incidents(workspace: &Workspace) -> Vec<String> {
    let show = |it: &Value| {
        let (node, pods) = (it["node"].as_str().unwrap_or_default(), it["podCount"].as_u64().unwrap_or_default());
        format!("{} {node} {pods}", super::text(&it["cause"]))
    };
    workspace.json("incidents")["incidents"].as_array().into_iter().flatten().map(show).collect()
}

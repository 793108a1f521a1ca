//! The events that a Deployment, ReplicaSet, StatefulSet, DaemonSet, Job or CloneSet states, and a disruption budget.

use super::Events;
use super::placement::label_selector;
use crate::api::{Budget, LifecycleHook, Replicas, WorkloadDeclared};
use crate::event::What;
use crate::json::Json;

pub(super) fn translate(metadata: Json, spec: Json, status: Json, events: &mut Events) {
    let strategy = spec.get("strategy").or(spec.get("updateStrategy"));
    let rolling = strategy.get("rollingUpdate").or(strategy);
    let desired = spec.get("replicas").or(spec.get("parallelism")).or(status.get("desiredNumberScheduled"));
    let containers = spec.at(&["template", "spec", "containers"]);
    let hook = |hook: Json| LifecycleHook {
        labels: hook.get("labelsHandler").string_map(),
        finalizers: hook.get("finalizersHandler").strings(),
        mark_pod_not_ready: hook.get("markPodNotReady").is_true(),
    };
    let hooks = spec.get("lifecycle").fields().filter(|(_, value)| value.is_object());
    let declared = WorkloadDeclared {
        replicas: desired.present().map(Json::count),
        selector: label_selector(spec.get("selector")),
        images: containers.items().map(|container| container.get("image").string()).collect(),
        revision: status
            .get("updateRevision")
            .or(metadata.at(&["annotations", "deployment.kubernetes.io/revision"]))
            .string(),
        paused: spec.get("paused").or(spec.get("suspend")).or(rolling.get("paused")).is_true(),
        min_ready_seconds: spec.get("minReadySeconds").count(),
        max_unavailable: rolling.get("maxUnavailable").string(),
        max_surge: rolling.get("maxSurge").string(),
        partition: rolling.get("partition").string(),
        hooks: hooks.map(|(name, value)| (name.to_owned(), hook(value))).collect(),
    };
    events.state(What::Workload(declared.into()), None);

    let count = |names: &[&str]| names.iter().fold(Json::ABSENT, |found, name| found.or(status.get(name))).count();
    let replicas = Replicas {
        current: count(&["replicas", "currentNumberScheduled", "active"]),
        ready: count(&["readyReplicas", "numberReady", "ready"]),
        available: count(&["availableReplicas", "numberAvailable"]),
        updated: count(&["updatedReplicas", "updatedNumberScheduled"]),
        succeeded: count(&["succeeded"]),
        failed: count(&["failed"]),
    };
    events.state(What::Replicas(replicas), None);
}

pub(super) fn translate_budget(spec: Json, status: Json, events: &mut Events) {
    let budget = Budget {
        selector: label_selector(spec.get("selector")),
        disruptions_allowed: status.get("disruptionsAllowed").count(),
        healthy: status.get("currentHealthy").count(),
        healthy_required: status.get("desiredHealthy").count(),
    };
    events.state(What::Budget(budget.into()), None);
}

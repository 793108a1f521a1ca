//! The scheduling rules in a pod's spec.

use crate::api::{
    LabelSelector, NodeAffinity, NodeSelectorTerm, Placement, PodAffinityTerm, Requirement, SpreadConstraint,
    Toleration,
};
use crate::json::Json;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub(super) fn placement(spec: Json) -> Placement {
    let affinity = spec.get("affinity");
    let pod_terms = |kind| affinity.at(&[kind, REQUIRED]).items().map(pod_affinity_term).collect();
    Placement {
        node_selector: spec.get("nodeSelector").string_map(),
        node_affinity: affinity.at(&["nodeAffinity", REQUIRED]).present().map(node_affinity),
        tolerations: spec.get("tolerations").items().map(toleration).collect(),
        spread: spec.get("topologySpreadConstraints").items().map(spread_constraint).collect(),
        pod_affinity: pod_terms("podAffinity"),
        pod_anti_affinity: pod_terms("podAntiAffinity"),
        priority: spec.get("priority").int().unwrap_or_default() as i32,
        scheduler_name: spec.get("schedulerName").string(),
        overhead: spec.get("overhead").string_map(),
        requests: spec.at(&["resources", "requests"]).string_map(),
        claims: (spec.get("volumes").items())
            .filter_map(|volume| volume.at(&["persistentVolumeClaim", "claimName"]).as_str().map(String::from))
            .collect(),
    }
}

pub(super) fn label_selector(selector: Json) -> Option<LabelSelector> {
    selector.present().map(|selector| LabelSelector {
        match_labels: selector.get("matchLabels").string_map(),
        match_expressions: requirements(selector.get("matchExpressions")),
    })
}

fn requirements(list: Json) -> Vec<Requirement> {
    let requirement = |it: Json| Requirement {
        key: it.get("key").string(),
        operator: it.get("operator").string(),
        values: it.get("values").strings(),
    };
    list.items().map(requirement).collect()
}

pub(super) fn node_affinity(required: Json) -> NodeAffinity {
    let term = |term: Json| NodeSelectorTerm {
        match_expressions: requirements(term.get("matchExpressions")),
        match_fields: requirements(term.get("matchFields")),
    };
    NodeAffinity { terms: required.get("nodeSelectorTerms").items().map(term).collect() }
}

fn toleration(toleration: Json) -> Toleration {
    Toleration {
        key: toleration.get("key").string(),
        operator: toleration.get("operator").string(),
        value: toleration.get("value").string(),
        effect: toleration.get("effect").string(),
        seconds: toleration.get("tolerationSeconds").int(),
    }
}

fn spread_constraint(constraint: Json) -> SpreadConstraint {
    SpreadConstraint {
        max_skew: constraint.get("maxSkew").count(),
        topology_key: constraint.get("topologyKey").string(),
        when_unsatisfiable: constraint.get("whenUnsatisfiable").string(),
        label_selector: label_selector(constraint.get("labelSelector")),
        min_domains: constraint.get("minDomains").count(),
        node_affinity_policy: constraint.get("nodeAffinityPolicy").string(),
        node_taints_policy: constraint.get("nodeTaintsPolicy").string(),
        match_label_keys: constraint.get("matchLabelKeys").strings(),
    }
}

fn pod_affinity_term(term: Json) -> PodAffinityTerm {
    PodAffinityTerm {
        topology_key: term.get("topologyKey").string(),
        label_selector: label_selector(term.get("labelSelector")),
        namespaces: term.get("namespaces").strings(),
        namespace_selector: label_selector(term.get("namespaceSelector")),
    }
}

//! The names of kinds: the one that the log uses, and those that people type.

pub const POD: &str = "Pod";
pub const NODE: &str = "Node";
pub const EVENT: &str = "Event";
pub const NAMESPACE: &str = "Namespace";
pub const REPLICA_SET: &str = "ReplicaSet";
pub const DEPLOYMENT: &str = "Deployment";
pub const CLONE_SET: &str = "CloneSet";
pub const BUDGET: &str = "PodDisruptionBudget";
pub const CLAIM: &str = "PersistentVolumeClaim";
pub const VOLUME: &str = "PersistentVolume";
pub const AUTOSCALER: &str = "HorizontalPodAutoscaler";
pub const WORKLOADS: [&str; 6] = [DEPLOYMENT, REPLICA_SET, "StatefulSet", "DaemonSet", "Job", CLONE_SET];

pub struct Known {
    pub kind: &'static str,
    pub api_version: &'static str,
    pub short_name: &'static str,
    pub namespaced: bool,
}

const fn known(kind: &'static str, api_version: &'static str, short_name: &'static str, namespaced: bool) -> Known {
    Known { kind, api_version, short_name, namespaced }
}

pub const KNOWN: &[Known] = &[
    known(POD, "v1", "po", true),
    known(NODE, "v1", "no", false),
    known(EVENT, "v1", "ev", true),
    known(NAMESPACE, "v1", "ns", false),
    known(DEPLOYMENT, "apps/v1", "deploy", true),
    known(REPLICA_SET, "apps/v1", "rs", true),
    known("StatefulSet", "apps/v1", "sts", true),
    known("DaemonSet", "apps/v1", "ds", true),
    known("Job", "batch/v1", "", true),
    known("CronJob", "batch/v1", "cj", true),
    known(CLONE_SET, "apps.kruise.io/v1alpha1", "clone", true),
    known("ReplicationController", "v1", "rc", true),
    known("Service", "v1", "svc", true),
    known("Endpoints", "v1", "ep", true),
    known("ConfigMap", "v1", "cm", true),
    known("Secret", "v1", "", true),
    known("ServiceAccount", "v1", "sa", true),
    known("ResourceQuota", "v1", "quota", true),
    known(CLAIM, "v1", "pvc", true),
    known(VOLUME, "v1", "pv", false),
    known("StorageClass", "storage.k8s.io/v1", "sc", false),
    known(BUDGET, "policy/v1", "pdb", true),
    known(AUTOSCALER, "autoscaling/v2", "hpa", true),
    known("Ingress", "networking.k8s.io/v1", "ing", true),
    known("Lease", "coordination.k8s.io/v1", "", true),
];

pub fn lookup(kind: &str) -> Option<&'static Known> {
    KNOWN.iter().find(|known| known.kind == kind)
}

/// Kubernetes' own kinds go by their bare name, whichever group serves them. Others carry their
/// group, because names such as `StatefulSet` and `Service` are also used by extensions.
pub fn qualified(api_version: &str, kind: &str) -> String {
    let group = &api_version[..api_version.bytes().rposition(|byte| byte == b'/').unwrap_or_default()];
    let is_bare = group.bytes().all(|byte| byte != b'.') || group == "events.k8s.io" || kind.is_empty();
    if is_bare || lookup(kind).is_some_and(|known| group_of(known) == group) {
        kind.to_owned()
    } else {
        format!("{kind}.{group}")
    }
}

pub fn group_of(known: &Known) -> &'static str {
    known.api_version.rsplit_once('/').map_or("", |(group, _)| group)
}

/// The resource name: `pods`, `ingresses`, `networkpolicies`.
pub fn plural(kind: &str) -> String {
    let singular = kind.split('.').next().unwrap_or_default().to_lowercase();
    match singular.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'o', 'u'])) {
        Some(stem) => format!("{stem}ies"),
        None if singular == "endpoints" => singular,
        None if singular.ends_with(['s', 'x']) => singular + "es",
        None => singular + "s",
    }
}

/// Whether a word such as `po`, `pods` or `deployments.apps` names the kind.
pub fn is_named(kind: &str, word: &str) -> bool {
    let word = word.to_lowercase();
    let (resource, wanted_group) = word.split_once('.').unwrap_or((&word, ""));
    let known = lookup(kind);
    let (name, group) = kind.split_once('.').unwrap_or((kind, known.map_or("", group_of)));
    let is_short = known.is_some_and(|known| !resource.is_empty() && known.short_name == resource);
    let in_group = [group, ""].contains(&wanted_group)
        || wanted_group.starts_with('v') && wanted_group.split_once('.').map_or("", |(_, group)| group) == group
        || kind == EVENT && wanted_group.ends_with("events.k8s.io");
    in_group && (is_short || name.eq_ignore_ascii_case(resource) || plural(name) == resource)
}

/// As kubectl writes a kind before a name: `Pod`, `Deployment.apps`.
pub fn with_group(kind: &str) -> String {
    lookup(kind).map(group_of).filter(|group| !group.is_empty()).map_or(kind.into(), |group| format!("{kind}.{group}"))
}

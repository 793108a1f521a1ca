//! The columns that kubectl shows for an object, with ages as of a past moment.

use crate::event::kinds;
use crate::json::Json;
use crate::time::{self, Time};

const NONE: &str = "<none>";

pub struct Columns {
    pub headings: &'static [&'static str],
    /// How many of them are shown without `-o wide`.
    pub narrow: usize,
    pub cells: fn(Json, Time) -> Vec<String>,
}

pub fn columns(kind: &str) -> Columns {
    let (headings, narrow, cells): (&[_], _, fn(Json, Time) -> _) = match kind {
        kinds::POD => {
            (&["NAME", "READY", "STATUS", "RESTARTS", "AGE", "IP", "NODE", "NOMINATED NODE", "READINESS GATES"], 5, pod)
        }
        kinds::NODE => (
            &[
                "NAME",
                "STATUS",
                "ROLES",
                "AGE",
                "VERSION",
                "INTERNAL-IP",
                "EXTERNAL-IP",
                "OS-IMAGE",
                "KERNEL-VERSION",
                "CONTAINER-RUNTIME",
            ],
            5,
            node,
        ),
        kinds::EVENT => {
            (&["LAST SEEN", "TYPE", "REASON", "OBJECT", "MESSAGE", "FIRST SEEN", "COUNT", "NAME"], 5, event)
        }
        kinds::NAMESPACE => (&["NAME", "STATUS", "AGE"], 3, |it, now| {
            vec![name(it), it.at(&["status", "phase"]).string(), age(it, now)]
        }),
        kinds::DEPLOYMENT => {
            (&["NAME", "READY", "UP-TO-DATE", "AVAILABLE", "AGE", "CONTAINERS", "IMAGES"], 5, |it, now| {
                workload(
                    it,
                    now,
                    [
                        fraction(it, "readyReplicas", "replicas"),
                        status(it, "updatedReplicas"),
                        status(it, "availableReplicas"),
                    ],
                )
            })
        }
        kinds::REPLICA_SET => {
            (&["NAME", "DESIRED", "CURRENT", "READY", "AGE", "CONTAINERS", "IMAGES"], 5, |it, now| {
                workload(it, now, [spec(it, "replicas"), status(it, "replicas"), status(it, "readyReplicas")])
            })
        }
        "StatefulSet" => (&["NAME", "READY", "AGE", "CONTAINERS", "IMAGES"], 3, |it, now| {
            workload(it, now, [fraction(it, "readyReplicas", "replicas")])
        }),
        "DaemonSet" => (
            &["NAME", "DESIRED", "CURRENT", "READY", "UP-TO-DATE", "AVAILABLE", "AGE", "CONTAINERS", "IMAGES"],
            7,
            |it, now| {
                let fields = [
                    "desiredNumberScheduled",
                    "currentNumberScheduled",
                    "numberReady",
                    "updatedNumberScheduled",
                    "numberAvailable",
                ];
                workload(it, now, fields.map(|field| status(it, field)))
            },
        ),
        "Job" => (&["NAME", "STATUS", "COMPLETIONS", "DURATION", "AGE", "CONTAINERS", "IMAGES"], 5, job),
        kinds::CLONE_SET => (
            &["NAME", "DESIRED", "UPDATED", "UPDATED_READY", "READY", "TOTAL", "AGE", "CONTAINERS", "IMAGES"],
            7,
            |it, now| {
                let [a, b, c, d] = ["updatedReplicas", "updatedReadyReplicas", "readyReplicas", "replicas"]
                    .map(|field| status(it, field));
                workload(it, now, [spec(it, "replicas"), a, b, c, d])
            },
        ),
        _ => (&["NAME", "AGE"], 2, |it, now| vec![name(it), age(it, now)]),
    };
    Columns { headings, narrow, cells }
}

fn name(object: Json) -> String {
    object.at(&["metadata", "name"]).string()
}

fn since(time: Option<Time>, now: Time) -> String {
    time.map_or("<unknown>".into(), |time| time::age((now.as_nanos() - time.as_nanos()) / time::SECOND))
}

fn age(object: Json, now: Time) -> String {
    since(object.at(&["metadata", "creationTimestamp"]).time(), now)
}

fn spec(object: Json, field: &str) -> String {
    object.at(&["spec", field]).int().unwrap_or(1).to_string()
}

fn status(object: Json, field: &str) -> String {
    object.at(&["status", field]).count().to_string()
}

fn fraction(object: Json, have: &str, want: &str) -> String {
    format!("{}/{}", status(object, have), spec(object, want))
}

fn or_none(text: &str) -> String {
    if text.is_empty() { NONE } else { text }.into()
}

fn condition<'a>(object: Json<'a>, name: &str) -> Json<'a> {
    object.at(&["status", "conditions"]).items().find(|it| it.get("type").str() == name).unwrap_or(Json::ABSENT)
}

fn holds(object: Json, name: &str) -> bool {
    condition(object, name).get("status").str() == "True"
}

fn is_deleted(object: Json) -> bool {
    object.at(&["metadata", "deletionTimestamp"]).present().is_some()
}

fn workload(object: Json, now: Time, counts: impl IntoIterator<Item = String>) -> Vec<String> {
    let containers = object.at(&["spec", "template", "spec", "containers"]);
    let each = |field| containers.items().map(|container| container.get(field).str()).collect::<Vec<_>>().join(",");
    [name(object)].into_iter().chain(counts).chain([age(object, now), each("name"), each("image")]).collect()
}

fn job(job: Json, now: Time) -> Vec<String> {
    let ended =
        ["Complete", "Failed"].into_iter().find(|state| holds(job, state)).or(is_deleted(job).then_some("Terminating"));
    let state =
        ended.or(["Suspended", "FailureTarget", "SuccessCriteriaMet"].into_iter().find(|state| holds(job, state)));
    let (start, end) = (job.at(&["status", "startTime"]).time(), job.at(&["status", "completionTime"]).time());
    let duration = if start.is_some() { since(start, end.unwrap_or(now)) } else { String::new() };
    workload(job, now, [state.unwrap_or("Running").into(), fraction(job, "succeeded", "completions"), duration])
}

fn node(node: Json, now: Time) -> Vec<String> {
    let state = match condition(node, "Ready").get("status").str() {
        "True" => "Ready",
        "" => "Unknown",
        _ => "NotReady",
    };
    let cordon = if node.at(&["spec", "unschedulable"]).is_true() { ",SchedulingDisabled" } else { "" };
    let role = |(key, value): (&str, Json)| match key {
        "kubernetes.io/role" => Some(value.string()),
        _ => key.strip_prefix("node-role.kubernetes.io/").map(String::from),
    };
    let roles: std::collections::BTreeSet<_> = node.at(&["metadata", "labels"]).fields().filter_map(role).collect();
    let address = |kind| {
        let found = node.at(&["status", "addresses"]).items().find(|address| address.get("type").str() == kind);
        or_none(found.map_or("", |address| address.get("address").str()))
    };
    let info = |field| node.at(&["status", "nodeInfo", field]).string();
    vec![
        name(node),
        format!("{state}{cordon}"),
        or_none(&Vec::from_iter(roles).join(",")),
        age(node, now),
        info("kubeletVersion"),
        address("InternalIP"),
        address("ExternalIP"),
        info("osImage"),
        info("kernelVersion"),
        info("containerRuntimeVersion"),
    ]
}

fn event(event: Json, now: Time) -> Vec<String> {
    let field = |old: &str, new: &str| event.get(old).or(event.get(new));
    let first = field("firstTimestamp", "deprecatedFirstTimestamp").or(event.get("eventTime"));
    let last =
        event.at(&["series", "lastObservedTime"]).or(field("lastTimestamp", "deprecatedLastTimestamp")).or(first);
    let about = field("involvedObject", "regarding");
    vec![
        since(last.time(), now),
        event.get("type").string(),
        event.get("reason").string(),
        format!("{}/{}", about.get("kind").str().to_lowercase(), about.get("name").str()),
        field("message", "note").str().trim().into(),
        since(first.time(), now),
        event.at(&["series", "count"]).or(field("count", "deprecatedCount")).count().max(1).to_string(),
        name(event),
    ]
}

#[derive(Clone, Copy, Default)]
struct Restarts {
    count: u32,
    last: Option<Time>,
}

impl Restarts {
    fn add(&mut self, status: Json) {
        self.count = self.count.saturating_add(status.get("restartCount").count());
        self.last = self.last.max(status.at(&["lastState", "terminated", "finishedAt"]).time());
    }
}

/// Why a container is not running, in a word.
fn trouble(status: Json) -> Option<String> {
    let (waiting, exit) = (status.at(&["state", "waiting", "reason"]).str(), status.at(&["state", "terminated"]));
    match (exit.get("reason").str(), exit.get("signal").count()) {
        _ if !waiting.is_empty() => Some(waiting.into()),
        _ if !exit.is_object() => None,
        ("", 0) => Some(format!("ExitCode:{}", exit.get("exitCode").int().unwrap_or_default())),
        ("", signal) => Some(format!("Signal:{signal}")),
        (reason, _) => Some(reason.into()),
    }
}

/// Follows the API server's `printPod`.
fn pod(pod: Json, now: Time) -> Vec<String> {
    let (spec, status) = (pod.get("spec"), pod.get("status"));
    let init = spec.get("initContainers");
    let sidecars = init.items().filter(|it| it.get("restartPolicy").str() == "Always");
    let sidecars: Vec<_> = sidecars.map(|it| it.get("name").str()).collect();
    let phase = status.get("phase").str();
    let mut state = Some(status.get("reason").str()).filter(|reason| !reason.is_empty()).unwrap_or(phase).to_owned();
    if condition(pod, "PodScheduled").get("reason").str() == "SchedulingGated" {
        state = "SchedulingGated".into();
    }
    let (mut ready, mut restarts, mut lasting_restarts, mut is_initializing) =
        (0, Restarts::default(), Restarts::default(), false);
    for (number, container) in status.get("initContainerStatuses").items().enumerate() {
        let is_sidecar = sidecars.contains(&container.get("name").str());
        restarts.add(container);
        if is_sidecar {
            lasting_restarts.add(container);
        }
        if container.at(&["state", "terminated", "exitCode"]).int() == Some(0) {
            continue;
        } else if is_sidecar && container.get("started").is_true() {
            ready += u32::from(container.get("ready").is_true());
            continue;
        }
        let trouble = trouble(container).filter(|reason| reason != "PodInitializing");
        state = format!("Init:{}", trouble.unwrap_or_else(|| format!("{number}/{}", init.items().count())));
        is_initializing = true;
        break;
    }
    if !is_initializing || holds(pod, "Initialized") {
        let containers: Vec<_> = status.get("containerStatuses").items().collect();
        let is_serving = |it: &&Json| it.get("ready").is_true() && it.at(&["state", "running"]).is_object();
        let serving = containers.iter().filter(is_serving).count() as u32;
        restarts = lasting_restarts;
        containers.iter().for_each(|container| restarts.add(*container));
        ready += serving;
        state = containers.iter().find_map(|container| trouble(*container)).unwrap_or(state);
        if state == "Completed" {
            let mut failed = containers
                .iter()
                .filter(|it| it.at(&["state", "terminated", "exitCode"]).int().is_some_and(|code| code != 0));
            state = match failed.find_map(|container| trouble(*container)) {
                _ if serving > 0 && holds(pod, "Ready") => "Running".into(),
                Some(error) => error,
                None if serving > 0 => "NotReady".into(),
                None => state,
            };
        }
    }
    if is_deleted(pod) && status.get("reason").str() == "NodeLost" {
        state = "Unknown".into();
    } else if is_deleted(pod) && !matches!(phase, "Succeeded" | "Failed") {
        state = "Terminating".into();
    }
    let gates: Vec<_> =
        spec.get("readinessGates").items().map(|gate| holds(pod, gate.get("conditionType").str())).collect();
    vec![
        name(pod),
        format!("{ready}/{}", spec.get("containers").items().count() + sidecars.len()),
        state,
        match restarts {
            Restarts { count: count @ 1.., last: last @ Some(_) } => format!("{count} ({} ago)", since(last, now)),
            Restarts { count, .. } => count.to_string(),
        },
        age(pod, now),
        or_none(status.get("podIP").str()),
        or_none(spec.get("nodeName").str()),
        or_none(status.get("nominatedNodeName").str()),
        if gates.is_empty() {
            NONE.into()
        } else {
            format!("{}/{}", gates.iter().filter(|open| **open).count(), gates.len())
        },
    ]
}

//! A seeded cluster history as several unreliable sources saw it, and a plain model of the truth.

use std::collections::BTreeMap;

use fastrand::Rng;
use kubetwin::twin::{Tuning, Twin};
use serde_json::{Value, json};

use super::objects::*;
use super::{assert_same, items, text, twin};

const ZONES: [&str; 3] = ["a", "b", "c"];
const NODES: usize = 4;
/// Many times as long as the fold remembers a removal.
pub const DURATION: i64 = 3 * 3600;

/// So small that a few hundred records fill many blocks, segments, checkpoints and windows.
pub fn tiny_tuning(rng: &mut Rng) -> Tuning {
    Tuning {
        block_bytes: rng.usize(300..6000),
        run_bytes: rng.usize(2_000..40_000),
        segment: kubetwin_storage::MergeLimits { records: rng.u64(1..60), bytes: u64::MAX, span: u64::MAX },
        seal_bytes: rng.u64(2_000..30_000),
        checkpoint_records: rng.u64(8..40),
        checkpoint_records_per_subject: rng.u64(0..2),
        uncopied_records_per_subject: rng.u64(0..6),
        late_records_max: [0, 5, 1000][rng.usize(..3)],
        window_records: rng.u64(5..80),
    }
}

/// Lines of a timed watch stream, in order of time. A watch sees every revision. Another source
/// repeats some, up to hours later, and lists hold some at a guessed time that is too early.
pub fn history(rng: &mut Rng) -> Vec<Value> {
    let mut documents = Vec::new();
    for number in 0..NODES {
        let mut revise = |rng: &mut Rng, _: usize, _: i64| {
            let taints = rng.bool().then(|| json!([{"key": "repair", "effect": "NoSchedule"}]));
            let ready = condition("Ready", ["True", "True", "Unknown"][rng.usize(..3)], 0);
            with(
                node(&format!("n{number}"), ZONES[rng.usize(..3)]),
                json!({"spec": {"taints": taints}, "status": {"conditions": [ready]}}),
            )
        };
        life(rng, &mut documents, &format!("n{number}"), (0, DURATION), number > 0, &mut revise);
    }
    for number in 0..rng.usize(2..7) {
        let (name, mut born) = (format!("web-{number}"), rng.i64(0..DURATION / 3));
        while born < DURATION {
            let (died, node) = (born + rng.i64(60..DURATION / 2), format!("n{}", rng.usize(..NODES)));
            let first = documents.len();
            life(rng, &mut documents, &format!("{name}-{born}"), (born, died), true, &mut |rng, step, now| {
                web_pod(rng, &name, &node, step, now)
            });
            let pod = documents[first]["object"].clone();
            for _ in 0..rng.usize(..4) {
                let (reason, now) =
                    (["Pulling", "SandboxChanged", "Started", "Preempted"][rng.usize(..4)], rng.i64(born..died + 2000));
                let event = notice(&pod, reason, "", now);
                documents.push(seen(now, "ADDED", &event));
                documents.extend(rng.bool().then(|| seen(now + rng.i64(0..3600), "ADDED", &event)));
            }
            born = died + rng.i64(1..3000);
        }
    }
    documents.sort_by(|a, b| text(&a["time"]).cmp(text(&b["time"])));
    documents
}

fn web_pod(rng: &mut Rng, name: &str, node: &str, step: usize, now: i64) -> Value {
    let spread = json!([{"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": "Honor", "labelSelector": {"matchLabels": {"app": "web"}}}]);
    let owner = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web", "controller": true}]);
    let is_ready = step > 1 && rng.bool();
    let container = json!({"name": "app", "ready": is_ready, "started": true, "restartCount": 0, "state": {"running": {"startedAt": time(now)}}});
    let status = (step > 1).then(|| json!({"phase": "Running", "containerStatuses": [container], "conditions": [condition("Ready", if is_ready { "True" } else { "False" }, now)]}));
    let metadata =
        json!({"labels": {"app": "web"}, "ownerReferences": owner, "deletionTimestamp": (step > 4).then(|| time(now))});
    with(
        pod(name),
        json!({"metadata": metadata, "spec": {"nodeName": (step > 0).then_some(node), "topologySpreadConstraints": spread}, "status": status}),
    )
}

fn life(
    rng: &mut Rng,
    documents: &mut Vec<Value>,
    uid: &str,
    (born, died): (i64, i64),
    may_end: bool,
    revise: &mut impl FnMut(&mut Rng, usize, i64) -> Value,
) {
    let mut times: Vec<_> = (0..rng.usize(1..7)).map(|_| rng.i64(born..died)).chain([born]).collect();
    times.sort_unstable();
    let is_removal_seen = may_end && rng.u8(..4) > 0;
    for (step, &now) in times.iter().enumerate() {
        let identity = json!({"metadata": {"uid": uid, "creationTimestamp": time(born)}});
        let object = version(with(revise(rng, step, now), identity), 10 * now as u64 + step as u64 + 1);
        let watch_type = match step {
            0 => "ADDED",
            _ if step + 1 == times.len() && is_removal_seen => "DELETED",
            _ => "MODIFIED",
        };
        documents.push(seen(now, watch_type, &object));
        if rng.u8(..4) == 0 {
            documents.push(seen(now + [0, 2, 40, 7200][rng.usize(..4)], watch_type, &object));
        }
        if watch_type != "DELETED" && rng.u8(..8) == 0 {
            documents.push(with(seen(rng.i64(born..=now), "ADDED", &object), json!({"inferred": true})));
        }
    }
}

/// Records that no sane source would send, to be taken in some order or other but always the same.
pub fn oddities(rng: &mut Rng, history: &[Value]) -> Vec<Value> {
    let mut odd = Vec::new();
    for _ in 0..rng.usize(10..40) {
        let (name, now) = (format!("web-{}", rng.usize(..8)), rng.i64(..).rem_euclid(DURATION) / 600 * 600);
        let attempt = rng.bool().then(|| rng.u32(..3));
        let event = match rng.u8(..6) {
            0 => json!({"pod": {"containers": [{"name": "app"}]}}),
            1 => json!({"sandbox": {"state": rng.u8(1..6), "attempt": attempt}}),
            2 | 3 => json!({"container": {"name": "app", "state": rng.u8(1..13), "attempt": attempt}}),
            4 => json!({"scheduling": {"state": rng.u8(1..7), "node": "n0"}}),
            _ => json!({"deletion": {"state": rng.u8(1..3)}}),
        };
        let mut statement = stated(now, &name, json!([event]));
        let other = &history[rng.usize(..history.len())];
        statement["subject"]["uid"] =
            [json!(""), json!("typed"), json!(text(&other["object"]["metadata"]["uid"]))][rng.usize(..3)].clone();
        let stripped = ["uid", "resourceVersion", "creationTimestamp", "labels"][rng.usize(..4)];
        let changes = json!({"time": time(now), "inferred": rng.u8(..4) == 0, "object": {"metadata": {stripped: null}, "involvedObject": {"uid": null}}});
        odd.push(if rng.bool() { statement } else { with(other.clone(), changes) });
    }
    odd
}

/// The objects of a kind that existed at a time, by name: for each name the youngest object,
/// unless it was seen removed, in the highest version seen.
pub fn model(history: &[Value], kind: &str, now: i64) -> BTreeMap<String, Value> {
    let (now, mut by_name) = (time(now).to_string(), BTreeMap::<_, Vec<&Value>>::new());
    for line in
        history.iter().filter(|it| it["object"]["kind"] == kind && it["inferred"] != true && *text(&it["time"]) <= *now)
    {
        by_name.entry(text(&line["object"]["metadata"]["name"]).to_owned()).or_default().push(line);
    }
    let newest = |(name, lines): (String, Vec<&Value>)| {
        let line = lines
            .into_iter()
            .max_by_key(|it| text(&it["object"]["metadata"]["resourceVersion"]).parse::<u64>().unwrap())?;
        (line["type"] != "DELETED").then(|| (name, line["object"].clone()))
    };
    by_name.into_iter().filter_map(newest).collect()
}

/// Compares objects, conditions and skew at one time with the model's.
pub fn assert_matches_model(subject: &Twin, history: &[Value], now: i64) {
    let (pods, nodes) = (model(history, "Pod", now), model(history, "Node", now));
    assert_same(twin::objects(subject, "pods", at(now)), Vec::from_iter(pods.values()), format_args!("pods at {now}"));
    assert_same(
        twin::objects(subject, "nodes", at(now)),
        Vec::from_iter(nodes.values()),
        format_args!("nodes at {now}"),
    );

    let ready = |pod: &Value| text(&pod["status"]["conditions"][0]["status"]).to_owned();
    let reported: Vec<_> = twin::conditions(subject, at(now))
        .iter()
        .map(|pod| (pod.name.clone(), pod.conditions[4].reported.clone()))
        .collect();
    assert_eq!(
        reported,
        Vec::from_iter(pods.iter().map(|(name, pod)| (name.clone(), ready(pod)))),
        "conditions at {now}"
    );

    let counted: Vec<_> = pods.values().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect();
    let mut zones = BTreeMap::<_, (u32, u32)>::new();
    for (name, node) in nodes.iter().filter(|(_, node)| items(&node["spec"]["taints"]).is_empty()) {
        let zone = zones.entry(text(&node["metadata"]["labels"][ZONE]).to_owned()).or_default();
        for pod in counted.iter().filter(|pod| pod["spec"]["nodeName"] == **name) {
            *zone = (zone.0 + 1, zone.1 + u32::from(ready(pod) == "True"));
        }
    }
    if !nodes.is_empty() {
        let found = twin::skew(subject, at(now))
            .into_iter()
            .map(|it| it.domains.into_iter().map(|it| (it.name, (it.count, it.ready))).collect());
        assert_eq!(
            found.collect::<Vec<BTreeMap<_, _>>>(),
            Vec::from_iter((!counted.is_empty()).then_some(zones)),
            "skew at {now}"
        );
    }
}

/// Every answer at one time, less the sequence numbers.
pub fn answers(subject: &Twin, now: i64) -> Value {
    let mut conditions = twin::conditions(subject, at(now));
    conditions.iter_mut().flat_map(|pod| &mut pod.conditions).for_each(|condition| condition.evidence.clear());
    let has_nodes = conditions.is_empty()
        || subject.reading().skew(kubetwin::api::GetSkewRequest { at: at(now), ..Default::default() }).is_ok();
    let mut skew = if has_nodes { twin::skew(subject, at(now)) } else { Vec::new() };
    skew.iter_mut().for_each(|group| group.seq = 0);
    json!({"objects": (["pods", "nodes", "events"].map(|kind| twin::objects(subject, kind, at(now)))), "conditions": conditions, "skew": skew})
}

/// The first and the last second of a twin's record.
pub fn range(subject: &Twin) -> Option<(i64, i64)> {
    let status = subject.reading().status();
    Some((second(status.from?), second(status.to?)))
}

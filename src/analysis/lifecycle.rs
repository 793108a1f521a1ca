//! OpenKruise CloneSets: each pod's states, what holds it, and why a rollout is stalled.

use std::collections::BTreeMap;

use super::cause::{Cause, Trouble};
use super::words::{listed, seconds};
use crate::api::{CloneSetRollout, LifecycleHook, LifecycleState, PodLifecycle};
use crate::event::key::Key;
use crate::event::kinds::CLONE_SET;
use crate::time::{MINUTE, SECOND, Time};
use crate::view::conditions::{are_containers_ready, is_ready, is_terminal};
use crate::view::{Cluster, Life, Slot, Step};

const KRUISE_GATE: &str = "KruisePodReady";
const UPDATE_GATE: &str = "InPlaceUpdateReady";

fn clone_set_name(pod: &Life) -> Option<&str> {
    Some(&pod.metadata()?.owner.as_ref().filter(|owner| owner.kind == CLONE_SET)?.name)
}

/// Only the part after the last dash is comparable.
fn is_updated(pod: &Life, clone_set: &Life) -> bool {
    let hash = |revision: &str| revision.rsplit('-').next().map(String::from);
    pod.lifecycle().zip(clone_set.workload()).is_some_and(|(pod, set)| hash(&pod.revision) == hash(&set.revision))
}

/// The hook's markers that the pod has, or those that it lacks.
fn markers(hook: &LifecycleHook, pod: &Life, present: bool) -> Vec<String> {
    let labels = hook.labels.iter().filter(|(key, value)| (pod.labels().get(*key) == Some(value)) == present);
    let finalizers =
        hook.finalizers.iter().filter(|it| pod.metadata().is_some_and(|pod| pod.finalizers.contains(it)) == present);
    labels
        .map(|(key, value)| format!("label {key}={value}"))
        .chain(finalizers.map(|name| format!("finalizer {name}")))
        .collect()
}

/// What keeps a CloneSet pod from moving on, if anything does.
pub fn hold(namespace: &str, pod: &Life, cluster: &Cluster) -> Option<Trouble> {
    let (state, cited) = (&*pod.lifecycle()?.state, pod.get(Slot::Lifecycle)?);
    let clone_set = clone_set_name(pod).and_then(|name| cluster.get(Key::new(CLONE_SET, namespace, name)));
    let gate = pod
        .condition(KRUISE_GATE)
        .filter(|gate| gate.status() != "True" && gate.fact.message.contains("\"Lifecycle\""));
    // Markers are added to enter Normal, and removed to allow an update or a deletion.
    let (name, waits_for_removal) = match state {
        "PreparingNormal" => ("preNormal", false),
        "PreparingUpdate" => ("inPlaceUpdate", true),
        "Updated" => ("inPlaceUpdate", false),
        "PreparingDelete" => ("preDelete", true),
        _ => {
            let says = format!("is {state}, and the gate {KRUISE_GATE} is still closed by a lifecycle hook");
            return gate.map(|gate| held(says).since(gate.fact.at).citing([gate]));
        }
    };
    let hook = clone_set.and_then(Life::workload).and_then(|it| it.hooks.get(name));
    let waiting = hook.map(|hook| markers(hook, pod, waits_for_removal)).unwrap_or_default();
    let says = match clone_set {
        Some(set) if state == "PreparingUpdate" && is_updated(pod, set) => {
            "is in PreparingUpdate, but its revision already is the target, as after a rollback, so no update is coming"
                .into()
        }
        None if waits_for_removal => format!("is held in {state} by its {name} hook"),
        _ if waiting.is_empty() => return None,
        _ => format!(
            "is held in {state} by its {name} hook, until {} is {}",
            listed(waiting, 4),
            if waits_for_removal { "removed" } else { "added" }
        ),
    };
    let says =
        if gate.is_some() { format!("{says}; markPodNotReady keeps it out of service on purpose") } else { says };
    Some(held(says).since(cited.fact.at).citing([cited]).citing(gate))
}

fn held(says: String) -> Trouble {
    Trouble::new(Cause::LifecycleHook, 5 * MINUTE, says, "Check the controller that answers the hook.")
}

/// Follows CloneSet pods step by step.
#[derive(Default)]
pub struct Lifecycles(BTreeMap<(String, String, String), Followed>);

struct Followed {
    pod: PodLifecycle,
    last: Life,
    /// When it became Normal ahead of its containers, until they are ready.
    early_since: Option<i64>,
    /// Its closed gates when it became Normal.
    closed_gates: Vec<String>,
}

impl Lifecycles {
    pub fn step(&mut self, step: &Step) {
        let (key, now) = (step.key(), step.time);
        let namesakes = self.0.range_mut((key.namespace.into(), key.name.into(), String::new())..);
        for (_, other) in
            namesakes.take_while(|((namespace, name, _), _)| (&**namespace, &**name) == (key.namespace, key.name))
        {
            other.pod.removed = step.life().is_none_or(|life| life.uid != other.last.uid);
            other
                .early_since
                .take_if(|_| other.pod.removed)
                .into_iter()
                .for_each(|since| other.pod.normal_before_ready_seconds = seconds(now - since));
        }
        let Some((life, lifecycle)) = step.life().and_then(|life| Some((life, life.lifecycle()?))) else { return };
        let new = || Followed {
            pod: PodLifecycle::default(),
            last: life.clone(),
            early_since: None,
            closed_gates: Vec::new(),
        };
        let Followed { pod, last, early_since, closed_gates } =
            self.0.entry((key.namespace.into(), key.name.into(), life.uid.clone())).or_insert_with(new);
        if pod.state != lifecycle.state {
            if (&*pod.state, &*lifecycle.state) == ("PreparingNormal", "Normal") {
                *early_since = (!are_containers_ready(life)).then_some(now);
                pod.normal_before_ready |= early_since.is_some();
                // Kruise opens its own gates whatever the state, unless a hook holds one.
                let waits = |gate: &&String| {
                    *gate != UPDATE_GATE
                        && (*gate != KRUISE_GATE || last.condition(gate).is_some_and(|it| it.status() == "False"))
                };
                *closed_gates = life
                    .pod()
                    .into_iter()
                    .flat_map(|it| &it.readiness_gates)
                    .filter(|gate| !last.holds(gate))
                    .filter(waits)
                    .cloned()
                    .collect();
            }
            let cited = life.get(Slot::Lifecycle);
            let since =
                cited.and_then(|it| it.fact.at).filter(|_| pod.states.is_empty()).unwrap_or(Time::from_nanos(now));
            pod.states.push(LifecycleState {
                state: lifecycle.state.clone(),
                since: Some(since),
                seq: cited.map_or(step.seq, |it| it.seq),
            });
            pod.state.clone_from(&lifecycle.state);
        }
        if let Some(since) = early_since.take_if(|_| are_containers_ready(life)) {
            pod.normal_before_ready_seconds = seconds(now - since);
        }
        pod.gates_waiting_for_normal
            .extend(closed_gates.extract_if(.., |gate| life.holds(gate)).filter(|_| !pod.normal_before_ready));
        last.clone_from(life);
    }

    pub fn finish(self, cluster: &Cluster, now: i64) -> Vec<PodLifecycle> {
        let describe =
            |((namespace, name, _), Followed { pod, last, early_since, .. }): ((String, String, String), _)| {
                let clone_set = clone_set_name(&last).unwrap_or_default().to_owned();
                let set = cluster.get(Key::new(CLONE_SET, &namespace, &clone_set));
                let is_active = !pod.removed && !last.is_terminating() && !is_terminal(&last);
                let ready = is_active
                    && is_ready(&last)
                    && last.condition(UPDATE_GATE).is_none_or(|gate| gate.status() == "True");
                let settling = i64::from(set.and_then(Life::workload).map_or(0, |it| it.min_ready_seconds)) * SECOND;
                let has_settled = settling == 0
                    || last
                        .condition("Ready")
                        .and_then(|it| it.fact.at)
                        .is_some_and(|at| now - at.as_nanos() >= settling);
                let closed = last.pod().into_iter().flat_map(|it| &it.readiness_gates).filter(|gate| !last.holds(gate));
                let by_gate = Some(listed(closed, 3))
                    .filter(|gates| !gates.is_empty())
                    .map(|gates| format!("waits for the gate {gates}"));
                PodLifecycle {
                    held_by: hold(&namespace, &last, cluster)
                        .map(|it| it.says)
                        .or(by_gate)
                        .filter(|_| is_active)
                        .unwrap_or_default(),
                    ready,
                    available: ready && has_settled && pod.state == "Normal",
                    updated: is_active && set.is_some_and(|set| is_updated(&last, set)),
                    normal_before_ready_seconds: early_since
                        .map_or(pod.normal_before_ready_seconds, |since| seconds(now - since)),
                    namespace,
                    name,
                    clone_set,
                    ..pod
                }
            };
        self.0.into_iter().map(describe).collect()
    }
}

pub fn rollout(key: Key, clone_set: &Life, all_pods: &[PodLifecycle]) -> CloneSetRollout {
    let pods =
        all_pods.iter().filter(|pod| (&*pod.namespace, &*pod.clone_set) == (key.namespace, key.name) && !pod.removed);
    let how_many = |test: fn(&PodLifecycle) -> bool| pods.clone().filter(|pod| test(pod)).count() as u32;
    let (spec, updated) = (clone_set.workload().cloned().unwrap_or_default(), how_many(|pod| pod.updated));
    let desired = spec.replicas.unwrap_or(1);
    let amount =
        |text: &str, rounds_up: bool| match text.strip_suffix('%').and_then(|percent| percent.parse::<u32>().ok()) {
            Some(percent) => ((u64::from(desired) * u64::from(percent) + if rounds_up { 99 } else { 0 }) / 100) as u32,
            None => text.parse().unwrap_or_default(),
        };
    let max_unavailable = amount(
        if spec.max_unavailable.is_empty() { "20%" } else { &spec.max_unavailable },
        amount(&spec.max_surge, true) == 0,
    );
    let budget = max_unavailable.saturating_add(how_many(|_| true)).saturating_sub(desired);
    let (partition, unavailable) =
        (amount(&spec.partition, true), Vec::from_iter(pods.clone().filter(|pod| !pod.available)));
    let why = |pod: &&PodLifecycle| {
        format!("{} {}", pod.name, if pod.held_by.is_empty() { "is not available" } else { &pod.held_by })
    };
    let stalled = match () {
        _ if updated >= desired => String::new(),
        _ if spec.paused => "it is paused".into(),
        _ if updated >= desired.saturating_sub(partition) => {
            format!("its partition keeps {partition} at the old revision")
        }
        _ if unavailable.len() as u32 >= budget => {
            format!("its budget of {budget} unavailable is used up: {}", listed(unavailable.iter().map(why), 2))
        }
        _ => String::new(),
    };
    let (ready, available) = (how_many(|pod| pod.ready), how_many(|pod| pod.available));
    CloneSetRollout {
        namespace: key.namespace.into(),
        name: key.name.into(),
        desired,
        ready,
        available,
        updated,
        stalled,
    }
}

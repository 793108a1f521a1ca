//! The stages that pods and nodes went through, as stretches of time.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::cause::Cause;
use super::incidents::Episodes;
use super::stage::{self, READY};
use super::words::clipped;
use crate::api::{Episode, Lane, Stretch, Track};
use crate::event::key::Key;
use crate::event::kinds::{NODE, POD};
use crate::time::Time;
use crate::view::pod::{Container, Pod};
use crate::view::{Life, Step, skew};

/// Past this many, stretches too short to draw are merged.
const EXACT_STRETCHES: usize = 400;
const PIXELS: i64 = 1_000;
const TROUBLES_MAX: usize = 50;

pub struct Lanes {
    span: (i64, i64),
    has_details: bool,
    episodes: Episodes,
    lanes: BTreeMap<Bytes, Lane>,
}

impl Lanes {
    pub fn new(span: (i64, i64), has_details: bool) -> Self {
        Self { span, has_details, episodes: Episodes::default(), lanes: BTreeMap::new() }
    }

    pub fn step(&mut self, step: &Step) {
        self.episodes.step(step);
        let (key, life) = (step.key(), step.life());
        if ![POD, NODE].contains(&key.kind) || life.is_none() && !self.lanes.contains_key(&step.key) {
            return;
        }
        let (lane, pixel) = (self.lanes.entry(step.key.clone()).or_default(), (self.span.1 - self.span.0) / PIXELS);
        let stretch = |(state, detail): (&str, String), seq| Stretch {
            start: Some(Time::from_nanos(step.time)),
            state: state.into(),
            detail,
            seq,
        };
        let stage = match life {
            Some(node) if key.kind == NODE => (stage::of_node(node), stage::taints(node).join(", ")),
            Some(pod) => (stage::of_pod(pod), String::new()),
            None => Default::default(),
        };
        extend(&mut lane.stages, stretch(stage, step.seq), pixel);
        lane.subject = life.map(|life| key.subject(&life.uid)).or(lane.subject.take());
        if let Some(pod) = life.filter(|_| key.kind == POD) {
            let workload = skew::Pod::in_any_state(key, pod).workload(key.namespace, self.episodes.owners());
            lane.workload = Some(Key::new(&workload.kind, key.namespace, &workload.name).subject(""));
            pod.node_name().clone_into(&mut lane.node);
        }
        if self.has_details && key.kind == POD {
            let mut states = life.map(details).unwrap_or_default();
            for track in &mut lane.details {
                let (state, seq) = states.remove(&track.name).unwrap_or_default();
                extend(&mut track.stretches, stretch(state, seq), pixel);
            }
            let new =
                states.into_iter().map(|(name, (state, seq))| Track { name, stretches: vec![stretch(state, seq)] });
            lane.details.extend(new);
        }
    }

    /// By key.
    pub fn finish(mut self) -> BTreeMap<Bytes, Lane> {
        let (from, to) = self.span;
        for episode in self.episodes.all().filter(|it| it.has_lasted(to) && it.trouble.cause != Cause::Unknown) {
            let end = episode.end_by(to).map(|(end, _)| end);
            let lane = self.lanes.get_mut(&episode.key).filter(|lane| lane.troubles.len() < TROUBLES_MAX);
            if let Some(lane) = lane.filter(|_| end.is_none_or(|end| end >= from)) {
                lane.troubles.push(Episode {
                    cause: episode.trouble.cause.code().into(),
                    start: Some(Time::from_nanos(episode.start)),
                    end: end.map(Time::from_nanos),
                    summary: format!("It {}.", clipped(&episode.trouble.says, 200)),
                });
            }
        }
        self.lanes.values_mut().for_each(|lane| lane.details.sort_by_key(|track| rank(&track.name)));
        self.lanes
    }
}

/// Conditions in the order in which a pod meets them, then containers.
fn rank(track: &str) -> (bool, usize) {
    let order = ["PodScheduled", crate::event::SANDBOX_CONDITION, "Initialized", "ContainersReady", "Ready"];
    (track.starts_with("container "), order.iter().position(|it| *it == track).unwrap_or(order.len()))
}

fn extend(stretches: &mut Vec<Stretch>, new: Stretch, pixel: i64) {
    let (start, is_crowded) = (new.start.unwrap_or_default().as_nanos(), stretches.len() > EXACT_STRETCHES);
    stretches.pop_if(|last| last.start == new.start);
    match &mut stretches[..] {
        [.., last] if (&last.state, &last.detail) == (&new.state, &new.detail) => {}
        // What is left of a crowded pixel is its trouble, and the state that it ends in.
        [.., before, last] if is_crowded && start - before.start.unwrap_or_default().as_nanos() < pixel => {
            let brief = std::mem::replace(last, new);
            if before.state == READY {
                *before = Stretch { start: before.start, ..brief };
            }
        }
        _ => stretches.push(new),
    }
}

/// For each condition and container: its state and the words on it, and the record that says so.
fn details(life: &Life) -> BTreeMap<String, ((&str, String), u64)> {
    let conditions = life.stated().iter().filter_map(|cited| {
        let Some(crate::event::What::Condition(condition)) = &cited.fact.fact else { return None };
        Some((condition.r#type.clone(), ((&*condition.status, cited.fact.reason.clone()), cited.seq)))
    });
    let container = |it: &Container| {
        let state = match it.exit_code() {
            Some(code) => (if code == 0 { "completed" } else { "failed" }, format!("exit code {code}")),
            None if it.is_ready() && it.is_running() => (READY, String::new()),
            None if it.is_running() => ("running", String::new()),
            None => ("waiting", it.run?.fact.reason.clone()),
        };
        Some((format!("container {}", it.name), (state, it.facts().map(|cited| cited.seq).max()?)))
    };
    conditions.chain(Pod::new(life).containers.iter().filter_map(container)).collect()
}

//! How long each stage of a pod's start-up took, by the definitions of KEP-3085.

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::HashMap;

use super::cause::messages::is_missing_volume_source;
use super::words::seconds;
use crate::api::{ContainerKind, Percentiles, PodStartup, Stage, StartupGroup};
use crate::event::{
    ContainerState, NetworkState, OLD_SANDBOX_CONDITION, SANDBOX_CONDITION, SandboxState, SchedulingState, What,
};
use crate::time::{SECOND, Time};
use crate::view::conditions::{has_sandbox, is_ready};
use crate::view::pod::Pod;
use crate::view::{Cited, Life, MEMORY, Slot, Step};

/// The times in one pod's life, in nanoseconds.
#[derive(Clone, Default)]
pub struct Milestones {
    created: i64,
    ungated: Option<i64>,
    is_gated: bool,
    bound: Option<i64>,
    /// Whether a volume held it up, and until when at the most.
    waited_on_volumes: bool,
    first_attempt: Option<i64>,
    sandbox: Option<(i64, &'static str)>,
    reported: Option<i64>,
    /// The pull under way, and those that are over.
    pulling_since: Option<i64>,
    pulls: Vec<(i64, i64)>,
    initialized: Option<i64>,
    ready: Option<i64>,
    is_finished: bool,
    is_user_error: bool,
    is_uncertain: bool,
    first_seen: i64,
    /// Only Events tell of it so far, and they do not say when it became ready.
    is_hearsay: bool,
    has_sandbox: bool,
    /// The kubelet's stamp on the present sandbox.
    stamp: Option<i64>,
    lost: Option<i64>,
    pub sandboxes: u32,
    recreations: Vec<i64>,
    deletion: Option<i64>,
    stopped: Option<i64>,
}

fn nanos(cited: &Cited) -> Option<i64> {
    cited.fact.at.map(Time::as_nanos)
}

impl Milestones {
    pub fn new(life: &Life, now: i64) -> Self {
        let has_restarted = life.stated().iter().filter_map(Cited::container).any(|it| it.attempt > Some(0));
        Self {
            created: life.get(Slot::Placed).and_then(nanos).unwrap_or(now),
            is_uncertain: has_restarted,
            first_seen: now,
            ..Self::default()
        }
    }

    pub fn step(&mut self, life: &Life, now: i64) {
        let pod = Pod::new(life);
        self.created = life.created.map_or(self.created, |created| created * SECOND);
        self.is_hearsay = life.get(Slot::Declared).is_none();
        let placed = life.get(Slot::Placed);
        let is_gated = placed.is_some_and(|it| matches!(&it.fact.fact, Some(What::Scheduling(it)) if it.state() == SchedulingState::Gated && !it.gates.is_empty()));
        // Removing the last gate leaves no time in the object.
        self.ungated = self.ungated.or((self.is_gated && !is_gated).then_some(now));
        self.is_gated = is_gated;
        if pod.is_bound() {
            self.bound = placed.and_then(nanos).or(self.bound).or(Some(self.created));
            self.follow_sandbox(&pod, now);
        }
        if self.ready.is_none() && !self.is_finished {
            self.follow_start(&pod, now);
        }
        self.deletion = self.deletion.or(life.get(Slot::Deletion).and_then(nanos));
    }

    fn follow_sandbox(&mut self, pod: &Pod, now: i64) {
        let (life, had_sandbox) = (pod.life, std::mem::replace(&mut self.has_sandbox, has_sandbox(pod)));
        let verdict = life.sandbox();
        let since = verdict.as_ref().and_then(|verdict| nanos(verdict.first)).unwrap_or(now);
        let reported = life
            .condition(SANDBOX_CONDITION)
            .or(life.condition(OLD_SANDBOX_CONDITION))
            .filter(|it| it.status() == "True")
            .and_then(nanos);
        self.reported = self.reported.or(reported);
        // Status writes are coalesced, so a new stamp can be the only trace of a loss.
        let was_replaced_unseen = had_sandbox
            && self.has_sandbox
            && self.stamp.zip(reported).is_some_and(|(old, new)| old < new && since <= old);
        if self.has_sandbox && !had_sandbox || was_replaced_unseen {
            self.sandboxes += 1;
            self.recreations.extend(self.lost.take().map(|lost| since - lost));
        } else if had_sandbox && !self.has_sandbox {
            *if life.is_terminating() || pod.is_terminal() { &mut self.stopped } else { &mut self.lost } = Some(since);
        }
        self.stamp = if self.has_sandbox { reported.or(self.stamp) } else { None };
        // A better sign of the same sandbox can arrive later.
        if self.has_sandbox && self.sandboxes == 1 {
            let new = (since, verdict.map_or("the pod's address or containers", |verdict| evidence(verdict.first)));
            let is_better = |(known, how): (i64, &str)| how != RUNTIME && (new.0 < known || new.1 == RUNTIME);
            self.sandbox = self.sandbox.filter(|known| !is_better(*known)).or(Some(new));
        }
        if let Some(exact) =
            life.sandbox_by_runtime().filter(|_| self.sandboxes == 1 && self.has_sandbox).and_then(nanos)
        {
            self.sandbox = Some((exact, RUNTIME));
        }
    }

    fn follow_start(&mut self, pod: &Pod, now: i64) {
        let (life, mut pulling) = (pod.life, None);
        for complaint in life.complaints().all() {
            let (event, since) = (&complaint.last.fact, complaint.since().map(Time::as_nanos));
            match &event.fact {
                Some(What::Sandbox(it))
                    if it.state() == SandboxState::VolumeFailed && since <= self.sandbox.map(|it| it.0).or(since) =>
                {
                    self.waited_on_volumes = true;
                    self.is_user_error |= is_missing_volume_source(&event.message);
                }
                Some(What::Sandbox(it)) if it.state() == SandboxState::Failed => {
                    self.first_attempt = self.first_attempt.or(since)
                }
                Some(What::Network(it)) if it.state() == NetworkState::SetupFailed => {
                    self.first_attempt = self.first_attempt.or(since)
                }
                Some(What::Container(it)) if it.state() == ContainerState::Pulling => pulling = pulling.or(since),
                _ => {}
            }
        }
        let began = life.get(Slot::Volumes).into_iter().chain(life.sandbox().map(|verdict| verdict.last));
        let is_attempt = |it: &&Cited| matches!(&it.fact.fact, Some(What::Sandbox(it)) if matches!(it.state(), SandboxState::VolumesReady | SandboxState::Creating));
        self.first_attempt =
            self.first_attempt.or(began.filter(is_attempt).find_map(nanos).filter(|_| self.sandbox.is_none()));
        if let Some(since) = self.pulling_since.take_if(|since| Some(*since) != pulling) {
            self.pulls.push((since, life.sandbox().and_then(|verdict| nanos(verdict.last)).unwrap_or(now).max(since)));
        }
        // A list can show a pull again after it has ended.
        self.pulling_since = pulling.filter(|since| self.pulls.iter().all(|(start, _)| start != since));
        let stamp = |name| life.condition(name).and_then(nanos).unwrap_or(now);
        let has_init = pod.containers.iter().any(|container| container.is_init());
        let has_begun =
            pod.of_kind(ContainerKind::Regular).any(|container| container.is_running() || container.exit.is_some());
        self.initialized =
            self.initialized.or((has_init && (life.holds("Initialized") || has_begun)).then(|| stamp("Initialized")));
        self.initialized = self.initialized.or(self.sandbox.map(|it| it.0).filter(|_| !has_init && !self.is_hearsay));
        self.ready = is_ready(life).then(|| stamp("Ready"));
        self.is_finished = pod.is_terminal() || life.is_terminating();
    }

    /// The stages that it has finished, and the one that it is in.
    fn stages(&self, now: i64) -> (Vec<Stage>, &'static str) {
        let sandbox = self.sandbox.map(|it| it.0);
        let volumes = self
            .first_attempt
            .or(sandbox.filter(|_| self.waited_on_volumes))
            .or(self.bound.filter(|_| !self.waited_on_volumes));
        let ungated = self.ungated.or((!self.is_gated).then_some(self.created));
        let ends = [
            ("gated", ungated),
            ("unscheduled", self.bound),
            ("volumes", volumes),
            ("sandbox", sandbox),
            ("init", self.initialized.or(sandbox.filter(|_| self.is_hearsay))),
            ("starting", self.ready),
        ];
        let pulls = self.pulls.iter().copied().chain(self.pulling_since.map(|since| (since, now)));
        let pulled =
            |from: i64, to: i64| pulls.clone().map(|(start, end)| (end.min(to) - start.max(from)).max(0)).sum::<i64>();
        let (mut stages, mut start) = (Vec::new(), self.created);
        for (name, end) in ends {
            let Some(end) = end.map(|end| end.max(start)) else {
                return (
                    stages,
                    if self.is_finished || self.is_hearsay && name == "starting" && self.pulling_since.is_none() {
                        ""
                    } else if self.pulling_since.is_some() {
                        "pulling"
                    } else {
                        name
                    },
                );
            };
            let pulling = if matches!(name, "init" | "starting") { pulled(start, end) } else { 0 };
            stages.extend(
                (name == "init").then(|| Stage {
                    name: "pulling".into(),
                    seconds: seconds(pulled(start, self.ready.unwrap_or(now))),
                }),
            );
            stages.push(Stage { name: name.into(), seconds: seconds(end - start - pulling) });
            start = end;
        }
        (stages, "")
    }
}

const RUNTIME: &str = "the runtime";

fn evidence(sign: &Cited) -> &'static str {
    match &sign.fact.fact {
        Some(What::Sandbox(it)) if it.attempt.is_some() => RUNTIME,
        Some(What::Container(_)) if sign.fact.count > 0 => "the first pull or start Event",
        Some(What::Container(_)) => "the first container's start",
        _ => "the kubelet's condition, which before 1.36 includes the image pull",
    }
}

/// Follows pods step by step.
#[derive(Default)]
pub struct Startups {
    living: HashMap<Bytes, (PodStartup, Milestones)>,
    done: Vec<(PodStartup, Milestones, i64)>,
}

impl Startups {
    /// `describe` gives a pod's group, or `None` to leave it out.
    pub fn step(&mut self, step: &Step, describe: impl FnOnce(&Life) -> Option<String>) {
        let (key, now) = (step.key(), step.time);
        // A list repeats old Events, whose pod has been followed at their own time.
        let is_news = |it: &Life| {
            self.living.contains_key(&step.key)
                || it.get(Slot::Placed).and_then(nanos).is_some_and(|at| now - at < MEMORY / 2)
        };
        let hearsay = step.after.state.hearsay().filter(is_news);
        let life = step.life().or(hearsay.as_ref());
        if self.living.get(&step.key).is_some_and(|(pod, _)| life.is_none_or(|life| life.uid != pod.uid)) {
            self.done.extend(self.living.remove(&step.key).map(|(pod, milestones)| (pod, milestones, now)));
        }
        let Some((life, group)) = life.and_then(|life| Some((life, describe(life)?))) else { return };
        let (pod, milestones) = self.living.entry(step.key.clone()).or_insert_with(|| {
            let pod = PodStartup {
                namespace: key.namespace.into(),
                name: key.name.into(),
                uid: life.uid.clone(),
                ..PodStartup::default()
            };
            (pod, Milestones::new(life, now))
        });
        if !life.node_name().is_empty() {
            life.node_name().clone_into(&mut pod.node);
        }
        pod.group = group;
        milestones.step(life, now);
    }

    /// The pods that are picked by when they were created and first seen, in order of creation, and their percentiles.
    pub fn finish(
        mut self,
        is_picked: impl Fn(i64, i64) -> bool,
        now: i64,
        objective: Option<f64>,
    ) -> (Vec<PodStartup>, Vec<StartupGroup>) {
        self.done.extend(self.living.into_values().map(|(pod, milestones)| (pod, milestones, now)));
        self.done.retain(|(_, milestones, _)| is_picked(milestones.created, milestones.first_seen));
        self.done.sort_by(|(a, x, _), (b, y, _)| {
            (x.created, &a.namespace, &a.name).cmp(&(y.created, &b.namespace, &b.name))
        });
        let mut groups = BTreeMap::<String, Samples>::new();
        let measure = |(pod, it, end): (PodStartup, Milestones, i64)| {
            let (since_bound, (stages, waiting_in)) =
                (|time: Option<i64>| Some(seconds(time? - it.bound?)), it.stages(end));
            let pod = PodStartup {
                created: Some(Time::from_nanos(it.created)),
                stages,
                waiting_in: waiting_in.into(),
                sandbox_seconds: since_bound(it.sandbox.map(|it| it.0)),
                reported_seconds: since_bound(it.reported),
                sandbox_evidence: it.sandbox.map_or("", |it| it.1).into(),
                ready_seconds: it.ready.map(|ready| seconds(ready - it.created)),
                user_error: it.is_user_error,
                uncertain: it.is_uncertain,
                recreation_seconds: it.recreations.iter().map(|nanos| seconds(*nanos)).collect(),
                termination_seconds: it
                    .stopped
                    .zip(it.deletion)
                    .filter(|(stopped, asked)| stopped >= asked)
                    .map(|(stopped, asked)| seconds(stopped - asked)),
                ..pod
            };
            groups.entry(pod.group.clone()).or_default().add(&pod, since_bound(Some(end)), objective);
            pod
        };
        let pods = self.done.into_iter().map(measure).collect();
        (pods, groups.into_iter().map(|(name, samples)| samples.summarize(name)).collect())
    }
}

#[derive(Default)]
struct Samples {
    group: StartupGroup,
    measures: Vec<(String, Vec<f64>)>,
    verdicts: Vec<bool>,
}

impl Samples {
    fn add(&mut self, pod: &PodStartup, bound_seconds: Option<f64>, objective: Option<f64>) {
        self.group.pods += 1;
        let is_excluded = pod.user_error || pod.uncertain;
        let first = [("sandbox", pod.sandbox_seconds), ("ready", pod.ready_seconds)]
            .map(|(name, value)| (name.to_owned(), value));
        let stages = pod.stages.iter().map(|stage| (format!("stage {}", stage.name), Some(stage.seconds)));
        let later = pod
            .recreation_seconds
            .iter()
            .map(|it| ("recreation".into(), Some(*it)))
            .chain([("termination".into(), pod.termination_seconds)]);
        for (name, value) in first.into_iter().chain(stages).filter(|_| !is_excluded).chain(later) {
            let at = self.measures.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
                self.measures.push((name, Vec::new()));
                self.measures.len() - 1
            });
            self.measures[at].1.extend(value);
        }
        if is_excluded {
            self.group.excluded += 1;
            return;
        } else if pod.sandbox_seconds.is_some() {
            *self.group.evidence.entry(pod.sandbox_evidence.clone()).or_default() += 1;
        }
        let overdue = |objective: f64| bound_seconds.filter(|waited| *waited >= objective);
        self.verdicts
            .extend(objective.and_then(|objective| Some(pod.sandbox_seconds.or(overdue(objective))? < objective)));
    }

    fn summarize(self, name: String) -> StartupGroup {
        let percentiles = |(name, mut values): (String, Vec<f64>)| {
            values.sort_by(f64::total_cmp);
            let [p50, p90, p99, max] = [50, 90, 99, 100].map(|rank| values[(values.len() * rank).div_ceil(100) - 1]);
            Percentiles { name, count: values.len() as u32, p50, p90, p99, max }
        };
        let met = self.verdicts.iter().filter(|met| **met).count() as f64 / self.verdicts.len() as f64;
        let measures = self.measures.into_iter().filter(|(_, values)| !values.is_empty()).map(percentiles).collect();
        StartupGroup { name, measures, objective_met: Some(met).filter(|share| share.is_finite()), ..self.group }
    }
}

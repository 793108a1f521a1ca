//! Why a workload has fewer ready pods than it wants.

use std::collections::BTreeMap;

use super::answer;
use crate::analysis::cause::{Cause, Trouble, diagnose};
use crate::analysis::incidents::creation_failure;
use crate::analysis::words::count;
use crate::api::{Availability, Company, SkewGroup, WhyResponse};
use crate::event::key::Key;
use crate::event::kinds;
use crate::time::{SECOND, Time};
use crate::view::owner::belongs_to;
use crate::view::{Cluster, Life, Slot, Step};

/// An autoscaler's Event comes this close to the change that it made.
const RESCALE_REACH: i64 = 10 * SECOND;

/// One workload, and the autoscalers of its namespace, followed step by step.
#[derive(Default)]
pub struct WorkloadStory {
    pub availability: Vec<Availability>,
    /// When an autoscaler announced which size, and its words.
    rescales: Vec<(i64, u32, String)>,
}

impl WorkloadStory {
    pub fn step(&mut self, step: &Step) {
        let (hearsay, time) = (step.after.state.hearsay(), Some(Time::from_nanos(step.time)));
        let Some(life) = step.life().or(hearsay.as_ref()) else { return };
        for notice in life
            .complaints()
            .all()
            .map(|it| &it.last)
            .filter(|it| it.seq == step.seq && it.fact.reason == "SuccessfulRescale")
        {
            let (size, reason) =
                notice.fact.message.trim_start_matches("New size: ").split_once("; reason: ").unwrap_or_default();
            self.rescales.extend(
                size.parse().ok().map(|size| (step.time, size, format!("autoscaler {}: {reason}", step.key().name))),
            );
        }
        if let Some((spec, status)) = life.workload().zip(life.replicas()) {
            let (ready, desired) = (status.ready, spec.replicas.unwrap_or(1));
            if self.availability.last().is_none_or(|last| (last.ready, last.desired) != (ready, desired)) {
                self.availability.push(Availability { time, ready, desired, seq: step.seq, scaled_by: String::new() });
            }
        }
    }

    /// `actor` gives the author of the scaling that a record shows.
    pub fn finish(mut self, actor: impl Fn(u64) -> String) -> Vec<Availability> {
        for at in 1..self.availability.len() {
            let [before, point] = &mut self.availability[at - 1..=at] else { continue };
            let is_this = |(time, size, _): &&(i64, u32, String)| {
                *size == point.desired && (time - point.time.unwrap_or_default().as_nanos()).abs() < RESCALE_REACH
            };
            if before.desired != point.desired {
                point.scaled_by =
                    self.rescales.iter().find(is_this).map_or_else(|| actor(point.seq), |(.., words)| words.clone());
            }
        }
        self.availability
    }
}

pub fn workload(key: Key, life: &Life, cluster: &Cluster, spread: &[SkewGroup], now: i64) -> WhyResponse {
    let own = |kind| {
        cluster
            .all(kind, key.namespace)
            .filter(move |(_, it)| it.metadata().is_some_and(|it| belongs_to(it, key.kind, key.name)))
    };
    let mut troubled = BTreeMap::<_, Vec<_>>::new();
    for (pod, life) in own(kinds::POD) {
        if let Some(trouble) = diagnose(key.namespace, life, cluster).filter(|it| it.holds_at(now)) {
            troubled.entry(trouble.cause).or_default().push((pod, trouble));
        }
    }
    let (ready, desired) =
        (life.replicas().map_or(0, |it| it.ready), life.workload().and_then(|it| it.replicas).unwrap_or(1));
    let standing = match life.replicas().filter(|_| key.kind == "Job") {
        Some(job) => format!("has {} running, {} succeeded and {} failed", job.current, job.succeeded, job.failed),
        None => format!("has {ready} of {} ready", count(desired, "pod")),
    };
    let uncreated = own(kinds::REPLICA_SET).map(|(_, life)| life).chain([life]).find_map(creation_failure);
    let worst =
        troubled.iter().max_by_key(|(cause, pods)| (**cause != Cause::Unknown, pods.len())).map(|(_, pods)| pods);
    let uneven = spread.iter().find(|group| group.skew > group.max_skew && group.when_unsatisfiable == "DoNotSchedule");
    let trouble = match (
        uncreated,
        worst.and_then(|pods| Some((pods.len(), pods.iter().min_by_key(|(_, it)| it.since)?))),
        uneven,
    ) {
        (Some(failure), ..) => Some(Trouble { says: format!("{standing}, and {}", failure.says), ..failure }),
        (_, Some((pods, (pod, trouble))), _) => {
            let who = if pods == 1 {
                format!("Pod {}", pod.name)
            } else {
                format!("Each of {pods} pods, such as {},", pod.name)
            };
            Some(Trouble { says: format!("{standing}. {who} {}", trouble.says), ..trouble.clone() })
        }
        (.., Some(group)) => {
            let says = format!(
                "{standing}, with a skew of {} over {}, above its maxSkew of {}",
                group.skew, group.topology_key, group.max_skew
            );
            Some(
                Trouble::new(
                    Cause::SkewExceeded,
                    0,
                    says,
                    "Run `kubetwin skew` on it with --from, for the event that began this.",
                )
                .citing(life.get(Slot::Replicas)),
            )
        }
        _ => None,
    };
    let company = |(cause, pods): (&Cause, &Vec<(Key, Trouble)>)| Company {
        relation: format!("with {}", cause.code()),
        count: pods.len() as u32,
        pods: pods.iter().take(5).map(|(pod, _)| format!("{}/{}", pod.namespace, pod.name)).collect(),
    };
    WhyResponse {
        others: troubled.iter().map(company).collect(),
        ..answer(key, &life.uid, trouble.as_ref(), || standing)
    }
}

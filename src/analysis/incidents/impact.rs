//! What workloads and nodes went through: how many pods were ready, and what was changed.

use foldhash::HashMap;

use crate::analysis::describe::describe;
use crate::analysis::words::seconds;
use crate::api::{Citation, Impact};
use crate::event::key::Key;
use crate::event::kinds;
use crate::time::{MINUTE, SECOND, Time};
use crate::view::{Life, Slot, Step};

/// How long before an incident a change can be its trigger.
const TRIGGER_REACH: i64 = 2 * MINUTE;

#[derive(Default)]
pub(super) struct Ledger {
    /// For each workload: times, with its ready and desired pods from then on.
    availability: HashMap<Vec<u8>, Vec<(i64, u32, u32)>>,
    /// In order of time, each with its subject.
    changes: Vec<(Vec<u8>, Citation)>,
}

impl Ledger {
    pub fn step(&mut self, step: &Step, before: Option<&Life>) {
        let (key, now) = (step.key(), step.time);
        let Some(life) = step.life() else { return };
        if let Some((spec, status)) = life.workload().zip(life.replicas()).filter(|_| key.kind != "Job") {
            let (series, figures) =
                (self.availability.entry(key.encode()).or_default(), (status.ready, spec.replicas.unwrap_or(1)));
            if series.last().is_none_or(|&(_, ready, desired)| (ready, desired) != figures) {
                series.push((now, figures.0, figures.1));
            }
        }
        let (old, new) = (before.and_then(|it| it.get(Slot::Declared)), life.get(Slot::Declared));
        let is_new = before.is_none() && life.created.is_some_and(|created| now - created * SECOND < 5 * SECOND);
        let change = match old.zip(new).filter(|(old, new)| old.fact != new.fact) {
            Some((old, new)) => describe(&new.fact, Some(&old.fact)),
            None if is_new && new.is_some() => "created".into(),
            None => return,
        };
        // These taints are the control plane's answer to a fault, and the first revision is no rollout.
        if !change.starts_with("taint node.kubernetes.io/")
            && (!change.starts_with("revision ") || change.contains("->"))
        {
            self.changes.push((
                key.encode(),
                Citation { seq: step.seq, time: Some(Time::from_nanos(now)), text: format!("{key}: {change}") },
            ));
        }
    }

    pub fn forget(&mut self, before: i64) {
        self.changes.retain(|(_, change)| change.time >= Some(Time::from_nanos(before)));
        for series in self.availability.values_mut() {
            series.drain(..series.partition_point(|(time, ..)| *time < before).saturating_sub(1));
        }
    }

    pub fn impact(&self, workload: Key, (from, to): (i64, i64)) -> Impact {
        let series = self.availability.get(&workload.encode()).map_or(&[][..], Vec::as_slice);
        let ends = series.iter().skip(1).map(|(time, ..)| *time).chain([i64::MAX]);
        let during = series
            .iter()
            .zip(ends)
            .map(|(&(start, ready, desired), end)| (end.min(to) - start.max(from), ready, desired))
            .filter(|it| it.0 > 0);
        // A moment's dip, as while new pods start, is not the incident's.
        let lasting = during.clone().filter(|(length, ..)| *length >= (5 * SECOND).min((to - from) / 2));
        let worst = lasting.min_by_key(|(_, ready, desired)| i64::from(*ready) - i64::from(*desired));
        Impact {
            workload: Some(workload.subject("")),
            ready: worst.map(|(_, ready, _)| ready),
            desired: worst.map_or(0, |(.., desired)| desired),
            degraded_seconds: seconds(
                during.filter(|(_, ready, desired)| ready < desired).map(|(length, ..)| length).sum(),
            ),
        }
    }

    /// The last change to a suspect just before a time. For pods that fit nowhere, any node is one.
    pub fn trigger<'a>(&self, suspects: impl Iterator<Item = Key<'a>>, start: i64, any_node: bool) -> Option<Citation> {
        let suspects: Vec<_> = suspects.map(Key::encode).collect();
        let end = self.changes.partition_point(|(_, change)| change.time <= Some(Time::from_nanos(start + SECOND)));
        let recent = self.changes[..end]
            .iter()
            .rev()
            .take_while(|(_, change)| change.time >= Some(Time::from_nanos(start - TRIGGER_REACH)));
        let is_taint = |key: &[u8], change: &Citation| {
            any_node && Key::decode(key).kind == kinds::NODE && !change.text.ends_with("created")
        };
        let mut found =
            recent.filter(|(key, change)| suspects.contains(key) || is_taint(key, change)).map(|(_, change)| change);
        let first = found.clone().next();
        found.find(|change| !change.text.ends_with("created")).or(first).cloned()
    }
}

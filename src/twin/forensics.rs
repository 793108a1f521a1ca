//! Gathers what the analyses of a span need: start-up, lifecycle, skew history, incidents and reports.

use std::sync::Arc;

use foldhash::HashMap;
use imbl::ordmap::DiffItem;
use kubetwin_storage::KeyRange;

use super::steps::Walk;
use super::{Answer, Page, Reading};
use crate::analysis::incidents::Incidents;
use crate::analysis::lifecycle::{Lifecycles, rollout};
use crate::analysis::report;
use crate::analysis::skew_history::SkewTracker;
use crate::analysis::startup::Startups;
use crate::api::*;
use crate::error::{Error, ErrorKind, Result};
use crate::event::key::Key;
use crate::event::kinds::{self, CLONE_SET, NODE, POD};
use crate::time::{HOUR, SECOND, Time};
use crate::view::owner::Owners;
use crate::view::selector::{Labels, Selector};
use crate::view::skew::{self, Measure};
use crate::view::{Cluster, Life, Step, Tracked};

/// An answer that ends with items of another kind.
pub enum Either<A, B> {
    Item(A),
    Summary(B),
}

impl<A, B> Either<A, B> {
    pub fn split(all: Vec<Self>) -> (Vec<A>, Vec<B>) {
        let (mut items, mut summaries) = (Vec::new(), Vec::new());
        for either in all {
            match either {
                Self::Item(item) => items.push(item),
                Self::Summary(summary) => summaries.push(summary),
            }
        }
        (items, summaries)
    }
}

/// The API server's clock may be this far ahead of the recorder's.
const CLOCKS_APART: i64 = 60 * SECOND;

fn then<A, B>((items, summaries): (Vec<A>, Vec<B>)) -> Vec<Either<A, B>> {
    items.into_iter().map(Either::Item).chain(summaries.into_iter().map(Either::Summary)).collect()
}

#[derive(Default)]
struct Grouped {
    startups: Startups,
    owners: Owners,
    /// Each node's labels and kubelet version.
    nodes: HashMap<String, (Labels, String)>,
}

impl Grouped {
    fn step(&mut self, step: &Step, by: &str, is_picked: impl Fn(Key, &Life) -> bool) {
        let (key, Self { startups, owners, nodes }) = (step.key(), self);
        match step.life() {
            Some(node) if key.kind == NODE => {
                let version = node.node().map(|it| it.kubelet_version.clone()).unwrap_or_default();
                nodes.insert(key.name.into(), (node.labels().clone(), version));
            }
            Some(life) if key.kind != POD => owners.update(key, life),
            _ if key.kind == POD => startups.step(step, |pod| {
                let (node, label) =
                    (nodes.get(pod.node_name()), if by == "zone" { "topology.kubernetes.io/zone" } else { by });
                is_picked(key, pod).then(|| match by {
                    "node" => pod.node_name().into(),
                    "namespace" => key.namespace.into(),
                    "workload" => format!(
                        "{}/{}",
                        key.namespace,
                        skew::Pod::in_any_state(key, pod).workload(key.namespace, owners).name
                    ),
                    "runtime-class" => pod.pod().map(|it| it.runtime_class.clone()).unwrap_or_default(),
                    "kubelet" => node.map(|(_, version)| version.clone()).unwrap_or_default(),
                    _ => pod.labels().get(label).or_else(|| node?.0.get(label)).cloned().unwrap_or_default(),
                })
            }),
            _ => {}
        }
    }
}

impl Reading {
    /// Pods, and everything that they run on or belong to.
    fn workload_keys(&self, namespace: &str) -> Vec<KeyRange> {
        self.keys_of(&[&[POD, NODE][..], &kinds::WORKLOADS].concat(), namespace)
    }

    pub fn startup(self: &Arc<Self>, request: GetStartupRequest) -> Result<Answer<Either<PodStartup, StartupGroup>>> {
        let (scope, span) = (request.scope.unwrap_or_default(), self.resolve_span(request.from, request.to)?);
        let (selector, objective) =
            (scope.label_selector.parse::<Selector>()?, Some(request.objective_seconds).filter(|it| *it > 0.0));
        // With no start given, that includes the pods that were there already.
        let (from, until) = (request.from.map_or(i64::MIN, |_| span.0), request.first_seen_until.map(Time::as_nanos));
        let is_in_span =
            move |created, seen| until.map_or(created + SECOND > from, |until| (from..=until).contains(&seen));
        // The pods that are there when a walk starts count as first seen then.
        let walked = (span.0 - i64::from(until.is_some()), span.1);
        let mut ranges = self.keys(POD, &scope.namespace, &scope.name);
        ranges.extend(
            self.keys_of(&[NODE, kinds::REPLICA_SET, "Job"], &scope.namespace)
                .into_iter()
                .filter(|_| !request.group_by.is_empty()),
        );
        let (reading, wanted, namespace) = (self.clone(), scope.clone(), scope.namespace.clone());
        let is_picked =
            move |key: Key, pod: &Life| [key.name, ""].contains(&&*scope.name) && pod.is_selected_by(&selector);
        let finish = move |state: Grouped, _: &Cluster| match state.startups.finish(is_in_span, span.1, objective) {
            (pods, _) if pods.is_empty() && !wanted.name.is_empty() => {
                Err(reading.missing(Key::new(POD, &wanted.namespace, &wanted.name), span))
            }
            found => Ok(then(found)),
        };
        Ok(Walk::new(self, ranges, walked).answer(
            &namespace,
            Grouped::default(),
            move |state, steps| steps.iter().for_each(|step| state.step(step, &request.group_by, &is_picked)),
            finish,
        ))
    }

    pub fn lifecycle(
        self: &Arc<Self>,
        request: GetLifecycleRequest,
    ) -> Result<Answer<Either<PodLifecycle, CloneSetRollout>>> {
        let (scope, at) = (request.scope.unwrap_or_default(), self.resolve(request.at)?);
        let (selector, (start, _)) =
            (scope.label_selector.parse::<Selector>()?, self.resolve_span(request.from, request.at)?);
        let (mut ranges, mut from) = (self.keys(CLONE_SET, &scope.namespace, ""), start);
        if request.from.is_some() {
            ranges.extend(self.keys(POD, &scope.namespace, ""));
        } else {
            let born = |key: Key, pod: &Life| {
                pod.lifecycle()
                    .map(|_| (KeyRange::only(&key.encode()), pod.created.unwrap_or_default() * SECOND - CLOCKS_APART))
            };
            let (pods, births): (Vec<_>, Vec<_>) =
                self.collect(&self.keys(POD, &scope.namespace, ""), at, born)?.items.into_iter().unzip();
            ranges.extend(pods);
            from = births.into_iter().min().unwrap_or(at).clamp(start, at);
        }
        let (reading, namespace) = (self.clone(), scope.namespace.clone());
        let finish = move |lifecycles: Lifecycles, cluster: &Cluster| {
            let mut pods = lifecycles.finish(cluster, at);
            pods.retain(|pod| !pod.removed || request.from.is_some());
            let mut sets: Vec<_> =
                cluster.all(CLONE_SET, &scope.namespace).map(|(key, life)| rollout(key, life, &pods)).collect();
            let is_selected = |pod: &PodLifecycle| {
                cluster
                    .get(Key::new(POD, &pod.namespace, &pod.name))
                    .map_or(selector.is_empty(), |it| selector.matches(it.labels()))
            };
            pods.retain(|pod| [&pod.name, &pod.clone_set, ""].contains(&&*scope.name) && is_selected(pod));
            sets.retain(|set| [&set.name, ""].contains(&&*scope.name));
            match pods.is_empty() && sets.is_empty() && !scope.name.is_empty() {
                true => Err(reading.missing(Key::new(CLONE_SET, &scope.namespace, &scope.name), (at, at))),
                false => Ok(then((pods, sets))),
            }
        };
        let visit = |lifecycles: &mut Lifecycles, steps: &[Step]| {
            steps.iter().filter(|step| step.key().kind == POD).for_each(|step| lifecycles.step(step))
        };
        Ok(Walk::new(self, ranges, (from, at)).answer(&namespace, Lifecycles::default(), visit, finish))
    }

    pub(super) fn skew_history(
        self: &Arc<Self>,
        scope: &Scope,
        measure: Measure,
        span: (i64, i64),
    ) -> Result<Answer<SkewGroup>> {
        let finish = move |mut tracker: SkewTracker, cluster: &Cluster| {
            tracker.settle();
            let groups = tracker.groups(|_| true);
            if !groups.is_empty() && cluster.all(NODE, "").next().is_none() {
                Err(super::skew::no_nodes(span.1))
            } else {
                Ok(groups)
            }
        };
        Ok(Walk::new(self, self.workload_keys(&scope.namespace), span).answer(
            &scope.namespace,
            SkewTracker::new(measure),
            |tracker, steps| steps.iter().for_each(|step| tracker.step(step)),
            finish,
        ))
    }

    pub fn incidents(self: &Arc<Self>, request: GetIncidentsRequest) -> Result<Answer<Incident>> {
        let (scope, span) = (request.scope.unwrap_or_default(), self.resolve_span(request.from, request.to)?);
        if !scope.label_selector.is_empty() {
            return Err(Error::invalid("incidents are picked by namespace or by name, not by label"));
        }
        let namespace = scope.namespace.clone();
        let finish = move |mut incidents: Incidents, _: &Cluster| {
            let mut found = incidents.list(span.1, |key| touches(&scope, key));
            found.retain(|incident| incident.end.is_none_or(|end| end.as_nanos() >= span.0));
            Ok(found)
        };
        // A node's incident is whole only with the pods of every namespace.
        Ok(Walk::new(self, self.workload_keys(""), span).answer(
            &namespace,
            Incidents::default(),
            Incidents::follow,
            finish,
        ))
    }

    /// The answer has one item, at its end.
    pub fn report(self: &Arc<Self>, request: GetReportRequest) -> Result<Answer<String>> {
        let GetReportRequest { incident: id, scope, from, to } = request;
        let (span, mut pages) =
            (self.resolve_span(from, to)?, self.incidents(GetIncidentsRequest { scope, from, to })?.peekable());
        Ok(Box::new(std::iter::from_fn(move || {
            let (page, is_last) = (pages.next()?, pages.peek().is_none());
            Some(page.and_then(|Page { mut moment, items: all }| {
                let picked: Vec<_> = all.iter().filter(|it| [&it.id, ""].contains(&&*id)).cloned().collect();
                if is_last && picked.is_empty() && !id.is_empty() {
                    return Err(Error::not_found(format!("there is no incident {id} in that span"))
                        .advise("`kubetwin incidents` lists them"));
                } else if let ([only], false) = (&picked[..], id.is_empty()) {
                    moment.gaps.retain(|gap| gap.to >= only.start && only.end.is_none_or(|end| gap.from <= Some(end)));
                }
                let write =
                    || report::write(&picked, &all, (Time::from_nanos(span.0), Time::from_nanos(span.1)), &moment.gaps);
                Ok(Page { items: is_last.then(write).into_iter().collect(), moment })
            }))
        })))
    }
}

fn touches(scope: &Scope, key: Key) -> bool {
    [key.name, ""].contains(&&*scope.name)
        && ([key.namespace, ""].contains(&&*scope.namespace) || key.kind == NODE && !scope.name.is_empty())
}

/// Keeps incidents up from the live views, and tells of those that changed.
#[derive(Default)]
pub struct IncidentWatcher {
    pub scope: Scope,
    incidents: Incidents,
    seen: Option<Cluster>,
    told: HashMap<String, Incident>,
    now: i64,
}

impl IncidentWatcher {
    pub fn new(scope: Scope) -> Self {
        Self { scope, ..Self::default() }
    }

    /// `None` if there is nothing to tell.
    pub fn update(&mut self, reading: &Reading) -> Result<Option<Page<Incident>>> {
        let live = &reading
            .live
            .as_ref()
            .ok_or_else(|| Error::new(ErrorKind::Precondition, "only a running server can be watched"))?
            .cluster;
        let (seen, before) = (self.seen.replace(live.clone()), self.now);
        self.now = reading.range().map_or(0, |(_, end)| end);
        let step = |item: DiffItem<_, Arc<Tracked>>| {
            let (DiffItem::Add(key, it) | DiffItem::Update { new: (key, it), .. }) = item else { return None };
            Some(Step {
                key: bytes::Bytes::clone(key),
                seq: it.state.grounds().max().unwrap_or_default(),
                time: it.applied_until.clamp(before.min(self.now), self.now),
                after: Arc::clone(it),
            })
        };
        let mut steps = seen.as_ref().map_or_else(
            || live.as_steps(self.now),
            |seen| seen.subjects.diff(&live.subjects).filter_map(step).collect(),
        );
        steps.sort_by_key(|step| (step.time, step.key().kind == POD));
        self.incidents.follow(&steps);

        let current = self.incidents.list(self.now, |key| touches(&self.scope, key));
        let gist = |it: &Incident| (it.end, it.pod_count, it.severity.clone(), it.summary.clone());
        let items: Vec<_> = current
            .iter()
            .filter(|it| {
                self.told
                    .get(&it.id)
                    .map_or(seen.is_some() || it.end.is_none(), |told| told.end.is_none() && gist(told) != gist(it))
            })
            .cloned()
            .collect();
        // One that fell below the bar as it ended has ended all the same.
        let vanished =
            self.told.values().filter(|told| told.end.is_none() && !current.iter().any(|it| it.id == told.id));
        let vanished: Vec<_> = vanished
            .map(|told| Incident { end: Some(Time::from_nanos(self.now)), outcome: "recovered".into(), ..told.clone() })
            .collect();
        self.told = current.into_iter().map(|it| (it.id.clone(), it)).collect();
        self.incidents.forget(self.now - HOUR);
        let moment = reading.span_moment((self.now, self.now), ("", ""), &Default::default());
        Ok(Some(Page { moment, items: [items, vanished].concat() })
            .filter(|page| seen.is_none() || !page.items.is_empty()))
    }
}

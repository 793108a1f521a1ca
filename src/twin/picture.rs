//! Gathers what the web page draws, reading no more than is on its screen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use kubetwin_storage::KeyRange;

use super::Reading;
use super::cursor::Cursor;
use super::pieces::{self, Wave};
use super::steps::Walk;
use crate::analysis::lanes::Lanes;
use crate::analysis::map;
use crate::analysis::scheduler::with_spread_set;
use crate::api::*;
use crate::error::{Error, Result};
use crate::event::key::Key;
use crate::event::kinds::{NODE, POD};
use crate::time::Time;
use crate::view::owner::Owners;
use crate::view::selector::Selector;
use crate::view::skew::{self, Nodes, Spread};
use crate::view::{Heard, Life};

const ACTIVITY_PARTS: usize = 120;
const LANES_MAX: usize = 200;

/// What is needed of a pod to put it on a page.
struct Member {
    node: String,
    owner: Option<Vec<u8>>,
}

impl Reading {
    pub fn overview(&self) -> GetOverviewResponse {
        let (span, mut activity) = (self.snapshot.span(), vec![0.0; ACTIVITY_PARTS]);
        let (start, end) = span.unwrap_or_default();
        let part =
            |time: i64| (time.clamp(start, end) - start) as f64 / (end - start + 1) as f64 * ACTIVITY_PARTS as f64;
        for ((from, to), records) in self.snapshot.activity() {
            let parts = &mut activity
                [(part(from) as usize).min(ACTIVITY_PARTS - 1)..=(part(to) as usize).min(ACTIVITY_PARTS - 1)];
            let share = records as f64 / parts.len() as f64;
            parts.iter_mut().for_each(|part| *part += share);
        }
        let (from, to) = span.map(|(from, to)| (Time::from_nanos(from), Time::from_nanos(to))).unzip();
        GetOverviewResponse { from, to, last_seq: self.last_seq(), gaps: self.all_gaps(), activity }
    }

    pub fn lanes(self: &Arc<Self>, request: GetLanesRequest) -> Result<GetLanesResponse> {
        let (span, namespace) =
            (self.resolve_span(request.from, request.to)?, request.scope.clone().unwrap_or_default().namespace);
        let mut members = self.page_of_pods(&request, span)?;
        let has_more = members.len() > LANES_MAX;
        members.truncate(LANES_MAX);
        let next = members
            .last()
            .filter(|_| has_more)
            .map(|(group, key, _)| format!("{group}\0{}", String::from_utf8_lossy(key)));

        let mut keys: BTreeSet<_> = members.iter().map(|(_, key, _)| key.to_vec()).collect();
        for (.., Member { node, owner }) in &members {
            keys.extend(owner.clone().into_iter().chain((!node.is_empty()).then(|| Key::new(NODE, "", node).encode())));
        }
        if request.after.is_empty() && !request.details {
            let mut nodes = BTreeMap::new();
            for wave in pieces::waves(self.pieces_of_span(&self.keys(NODE, "", ""), span)?, Wave::OfObjects) {
                nodes.extend(self.roster(&wave, span, |_, _| Some(()))?);
                if nodes.len() > LANES_MAX {
                    break;
                }
            }
            keys.extend(nodes.keys().filter(|_| nodes.len() <= LANES_MAX).map(|key| key.to_vec()));
        }
        let (mut walk, mut lanes) = (
            Walk::new(self, keys.iter().map(|key| KeyRange::only(key)).collect(), span),
            Lanes::new(span, request.details),
        );
        walk.run(|step| lanes.step(step))?;

        let mut lanes = lanes.finish();
        let pods = members.into_iter().filter_map(|(group, key, _)| {
            let lane = lanes.remove(&key)?;
            let workload = lane.workload.as_ref().filter(|_| matches!(&*request.group_by, "" | "workload"));
            Some(Lane { group: workload.map_or(group, |it| format!("{}/{}", it.namespace, it.name)), ..lane })
        });
        let (pods, nodes) = (pods.collect(), lanes.into_values().collect());
        Ok(GetLanesResponse { moment: Some(walk.moment(&namespace)), pods, nodes, next: next.unwrap_or_default() })
    }

    /// In order of group and key. It has more than a page if there is a next one.
    fn page_of_pods(&self, request: &GetLanesRequest, span: (i64, i64)) -> Result<Vec<(String, Bytes, Member)>> {
        let scope = request.scope.clone().unwrap_or_default();
        let (selector, text) = (scope.label_selector.parse::<Selector>()?, request.text.to_lowercase());
        let (after_group, after_key) = request.after.split_once('\0').unwrap_or_default();
        let mut ranges = self.pod_keys(&request.pods, &scope.namespace, &scope.name);
        let mut zones = HashMap::default();
        let is_in_key_order = match &*request.group_by {
            "" | "workload" => true,
            "node" => false,
            "zone" => {
                let nodes = self.roster(&self.keys(NODE, "", ""), span, |_, node| Some(map::zone_of(node)))?;
                zones.extend(nodes.into_iter().map(|(key, zone)| (Key::decode(&key).name.to_owned(), zone)));
                false
            }
            other => {
                return Err(Error::invalid(format!("lanes are grouped by workload, node or zone, not by {other:?}")));
            }
        };
        if is_in_key_order {
            ranges =
                ranges.iter().filter_map(|range| range.from(&Bytes::copy_from_slice(after_key.as_bytes()))).collect();
        }
        let member = |key: Key, pod: &Life| {
            let is_picked = [key.namespace, ""].contains(&&*scope.namespace)
                && [key.name, ""].contains(&&*scope.name)
                && [pod.node_name(), ""].contains(&&*request.node)
                && (text.is_empty() || format!("{}/{} {}", key.namespace, key.name, pod.node_name()).contains(&text))
                && pod.is_selected_by(&selector);
            let owner =
                || Some(pod.metadata()?.owner.as_ref()?).map(|it| Key::new(&it.kind, key.namespace, &it.name).encode());
            is_picked.then(|| Member { node: pod.node_name().into(), owner: owner() })
        };
        let group_of = |member: &Member| match &*request.group_by {
            "node" => member.node.clone(),
            _ => zones.get(&member.node).cloned().unwrap_or_default(),
        };
        let mut members = Vec::new();
        for wave in pieces::waves(self.pieces_of_span(&ranges, span)?, Wave::OfObjects) {
            let found =
                self.roster(&wave, span, member)?.into_iter().map(|(key, member)| (group_of(&member), key, member));
            members.extend(found.filter(|(group, key, _)| (&**group, &**key) > (after_group, after_key.as_bytes())));
            members.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
            members.truncate(LANES_MAX + 1);
            if is_in_key_order && members.len() > LANES_MAX {
                break;
            }
        }
        Ok(members)
    }

    /// Those of the pods that are listed as namespace/name, if any are.
    fn pod_keys(&self, listed: &[String], namespace: &str, name: &str) -> Vec<KeyRange> {
        let named: BTreeSet<_> = listed.iter().filter_map(|pod| pod.split_once('/')).collect();
        let only = |(namespace, name)| KeyRange::only(&Key::new(POD, namespace, name).encode());
        if listed.is_empty() { self.keys(POD, namespace, name) } else { named.into_iter().map(only).collect() }
    }

    fn pieces_of_span(&self, ranges: &[KeyRange], (from, to): (i64, i64)) -> Result<Vec<KeyRange>> {
        pieces::since(&self.snapshot, ranges, from - 1, to)
    }

    /// The last description of each object that had one at some time in a span.
    fn roster<T: Send>(
        &self,
        ranges: &[KeyRange],
        span: (i64, i64),
        describe: impl Fn(Key, &Life) -> Option<T> + Sync,
    ) -> Result<BTreeMap<Bytes, T>> {
        let mut cursor = Cursor::at(&self.snapshot, ranges, span.0 - 1)?;
        let first = cursor.cluster.subjects.iter();
        let mut roster: BTreeMap<_, _> = first
            .filter_map(|(key, it)| Some((key.clone(), describe(Key::decode(key), it.state.living()?)?)))
            .collect();
        let later = |heard: Heard| {
            let Heard::Applied(record, state) = heard else { return None };
            describe(record.key(), state.living()?).map(|it| (Bytes::copy_from_slice(&record.entry.key), it))
        };
        for window in self.windows_of(ranges, span) {
            roster.extend(cursor.advance(&self.snapshot, ranges, window, later)?);
        }
        Ok(roster)
    }

    pub fn map(self: &Arc<Self>, request: GetMapRequest) -> Result<GetMapResponse> {
        let (scope, at) = (request.scope.unwrap_or_default(), self.resolve(request.at)?);
        let measure = self.measure(&scope, "", "")?;
        if !scope.name.is_empty() && scope.namespace.is_empty() {
            return Err(Error::invalid("a workload's map needs its namespace"));
        }
        let owners = if scope.name.is_empty() { Owners::default() } else { self.owners(&scope.namespace, at)? };
        let node = |key: Key, life: &Life| Some((map::node(key, life), skew::Node::new(key, life)));
        let nodes = self.collect(&self.keys(NODE, "", ""), at, node)?;
        let pod = |key: Key, life: &Life| {
            let is_own = || skew::Pod::in_any_state(key, life).workload(key.namespace, &owners).name == scope.name;
            let is_shown = life.is_selected_by(&measure.selector) && (scope.name.is_empty() || is_own());
            Some((is_shown.then(|| map::pod(key, life)), skew::Pod::new(key, life).filter(|_| !scope.name.is_empty())))
        };
        let pods = self.collect(&self.pod_keys(&request.pods, &scope.namespace, ""), at, pod)?;
        let moment = self.moment(at, &scope.namespace, &[(POD, &pods.doubts), (NODE, &nodes.doubts)]);

        let ((drawn_nodes, nodes), (drawn_pods, pods)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) =
            (nodes.items.into_iter().unzip(), pods.items.into_iter().unzip());
        let policy = [format!("nodeTaintsPolicy={}", request.node_taints_policy)];
        let has_spread = |pod: &skew::Pod| pod.placement().is_some_and(|it| !it.spread.is_empty());
        let altered = |pod: skew::Pod| match request.node_taints_policy.is_empty() || !has_spread(&pod) {
            true => Ok(pod),
            false => with_spread_set(&pod, &policy),
        };
        let pods: Vec<_> = pods.into_iter().flatten().map(altered).collect::<Result<_>>()?;
        let groups = Spread::new(&scope.namespace, pods, Nodes::new(nodes).into(), &owners, &measure).into_groups();
        let map = map::draw(drawn_nodes, drawn_pods.into_iter().flatten().collect(), groups.collect());
        Ok(GetMapResponse { moment: Some(moment), ..map })
    }
}

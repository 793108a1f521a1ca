//! The views as they change. A watcher compares the reading that its client last saw with the
//! newest one, so a slow client skips states and costs the writer nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::ordmap::DiffItem;

use super::reading::Doubts;
use super::skew::page_of;
use super::{Reading, cursor::Cursor};
use crate::api::{Moment, Scope, WatchRequest, WatchResponse};
use crate::error::{Error, ErrorKind, Result};
use crate::event::key::Key;
use crate::event::kinds::{NODE, POD};
use crate::view::Life;
use crate::view::Tracked;
use crate::view::conditions::{encode_conditions, is_silent};
use crate::view::owner::INTERMEDIATE_KINDS;
use crate::view::selector::Selector;
use crate::view::skew::{self, Nodes, Spread};

const PODS_PER_PAGE: usize = 1_000;

pub struct ViewWatcher {
    scope: Scope,
    selector: Selector,
    wants_conditions: bool,
    wants_skew: bool,
    seen: Option<Cursor>,
    nodes: Option<Arc<Nodes>>,
}

/// What differs between two readings.
#[derive(Default)]
struct Difference {
    /// The pods whose conditions to send, and the last state of those that are gone.
    pods: BTreeSet<Vec<u8>>,
    removed: Vec<crate::api::Subject>,
    namespaces: BTreeSet<String>,
    have_nodes_changed: bool,
    hushed_or_woken_nodes: BTreeSet<String>,
}

type Pages = Box<dyn Iterator<Item = Result<WatchResponse>> + Send>;

impl ViewWatcher {
    pub fn new(request: WatchRequest) -> Result<Self> {
        let scope = request.scope.unwrap_or_default();
        let (wants_conditions, wants_skew) = (request.conditions || !request.skew, request.skew || !request.conditions);
        Ok(Self {
            selector: scope.label_selector.parse()?,
            scope,
            wants_conditions,
            wants_skew,
            seen: None,
            nodes: None,
        })
    }

    /// The pages that bring the client up to the reading. None, if nothing that it watches changed.
    pub fn update(&mut self, reading: &Arc<Reading>) -> Result<Pages> {
        let live = reading
            .live
            .clone()
            .ok_or_else(|| Error::new(ErrorKind::Precondition, "only a running server can be watched"))?;
        let (is_first, at) = (self.seen.is_none(), reading.range().map_or(0, |(_, end)| end));
        let difference = self.compare(&self.seen.clone().unwrap_or_default(), &live);
        self.seen = Some(live.clone());
        if difference.have_nodes_changed || is_first {
            self.nodes = self.wants_skew.then(|| reading.nodes(at)).transpose()?.map(|(nodes, _)| nodes);
        }
        let Difference { pods, removed, namespaces, .. } = difference;
        if !is_first && pods.is_empty() && removed.is_empty() && namespaces.is_empty() {
            return Ok(Box::new(std::iter::empty()));
        }

        let moment = Some(reading.moment(at, &self.scope.namespace, &[(POD, &Doubts::default())]))
            .filter(|_| reading.range().is_ok());
        let blank = WatchResponse { moment: moment.or(Some(Moment::default())), ..WatchResponse::default() };
        let removed =
            in_pages(removed).map(|removed_pods| Ok(WatchResponse { removed_pods, ..WatchResponse::default() }));
        let for_pods = reading.clone();
        let pods = in_pages(Vec::from_iter(pods)).map(move |keys| {
            let of = |key| Some((Key::decode(key), live.cluster.subjects.get(key)?.state.living()?));
            let pods: Vec<_> = keys.iter().map(Vec::as_slice).filter_map(of).collect();
            let heard = for_pods.heard_nodes_of(pods.iter().map(|(_, pod)| *pod), at)?;
            let pods =
                pods.into_iter().map(|(key, pod)| conditions(key, pod, heard.lack_that_of(pod)).into()).collect();
            Ok(WatchResponse { pods, ..WatchResponse::default() })
        });
        let mut spreads = Vec::new();
        for (namespace, nodes) in namespaces.iter().zip(self.nodes.iter().cycle()) {
            spreads.extend(reading.spreads(namespace, &reading.measure(&self.scope, "", "")?, nodes, at)?.items);
        }
        let recounted = in_pages(Vec::from_iter(namespaces))
            .map(|it| Ok(WatchResponse { recounted_namespaces: it, ..WatchResponse::default() }));
        let mut groups = spreads.into_iter().flat_map(Spread::into_groups);
        let groups = std::iter::from_fn(move || Some(page_of(&mut groups)).filter(|page| !page.is_empty()));
        let groups = groups.map(|groups| Ok(WatchResponse { groups, ..WatchResponse::default() }));
        let pages = removed
            .chain(pods)
            .chain(recounted)
            .chain(groups)
            .chain([Ok(WatchResponse { synced: true, ..blank.clone() })]);
        Ok(Box::new(pages.map(move |page| page.map(|page| WatchResponse { moment: blank.moment.clone(), ..page }))))
    }

    fn compare(&self, old: &Cursor, new: &Cursor) -> Difference {
        fn living(tracked: &Tracked) -> Option<&Life> {
            tracked.state.living()
        }
        let mut difference = Difference::default();
        for item in old.cluster.subjects.diff(&new.cluster.subjects) {
            let (key, before, after) = match item {
                DiffItem::Add(key, after) => (key, None, living(after)),
                DiffItem::Update { old: (key, before), new: (_, after) } => (key, living(before), living(after)),
                DiffItem::Remove(key, before) => (key, living(before), None),
            };
            self.note(Key::decode(key), before, after, &mut difference);
        }
        if difference.have_nodes_changed || !difference.hushed_or_woken_nodes.is_empty() {
            let pods =
                new.cluster.subjects.iter().map(|(key, it)| (Key::decode(key), it)).filter(|(key, _)| key.kind == POD);
            for (key, pod) in
                pods.filter_map(|(key, it)| Some((key, living(it)?))).filter(|(key, _)| self.is_here(*key))
            {
                if self.wants_skew && difference.have_nodes_changed && !difference.namespaces.contains(key.namespace) {
                    difference.namespaces.insert(key.namespace.into());
                }
                if self.shows(key, pod) && difference.hushed_or_woken_nodes.contains(pod.node_name()) {
                    difference.pods.insert(key.encode());
                }
            }
        }
        difference
    }

    fn note(&self, key: Key, before: Option<&Life>, after: Option<&Life>, difference: &mut Difference) {
        if key.kind == NODE {
            let [was, is] = [before, after].map(|node| node.map(|node| skew::Node::new(key, node)));
            difference.have_nodes_changed |= was != is;
            if before.is_none_or(is_silent) != after.is_none_or(is_silent) {
                difference.hushed_or_woken_nodes.insert(key.name.into());
            }
        }
        let affects_skew = match key.kind {
            POD => before.and_then(|pod| skew::Pod::new(key, pod)) != after.and_then(|pod| skew::Pod::new(key, pod)),
            kind => INTERMEDIATE_KINDS.contains(&kind) && before.map(Life::metadata) != after.map(Life::metadata),
        };
        if affects_skew && self.wants_skew && self.is_here(key) {
            difference.namespaces.insert(key.namespace.into());
        }
        match [before, after].map(|pod| pod.filter(|pod| self.shows(key, pod))) {
            [Some(was), None] => difference.removed.push(key.subject(&was.uid)),
            [was, Some(is)] if was.is_none_or(|was| conditions(key, was, false) != conditions(key, is, false)) => {
                difference.pods.insert(key.encode());
            }
            _ => {}
        }
    }

    fn is_here(&self, key: Key) -> bool {
        [key.namespace, ""].contains(&&*self.scope.namespace)
    }

    fn shows(&self, key: Key, pod: &Life) -> bool {
        let is_named = [key.name, ""].contains(&&*self.scope.name);
        self.wants_conditions && key.kind == POD && self.is_here(key) && is_named && pod.is_selected_by(&self.selector)
    }
}

fn conditions(key: Key, pod: &Life, is_node_lost: bool) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(512);
    encode_conditions(key, pod, is_node_lost, &mut encoded);
    encoded
}

fn in_pages<T>(items: Vec<T>) -> impl Iterator<Item = Vec<T>> {
    let mut items = items.into_iter();
    std::iter::from_fn(move || (items.len() > 0).then(|| items.by_ref().take(PODS_PER_PAGE).collect()))
}

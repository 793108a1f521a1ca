//! Pod conditions and spread skew at a moment.

use std::sync::Arc;

use foldhash::HashSet;
use kubetwin_storage::{KeyRange, Reader};
use rayon::prelude::*;

use super::reading::{Doubts, Found};
use super::{Answer, Page, Reading};
use crate::api::{GetConditionsRequest, GetSkewRequest, PodConditions, Scope, SkewGroup};
use crate::error::{Error, ErrorKind, Result};
use crate::event::key::Key;
use crate::event::kinds::{self, NODE, POD};
use crate::time::Time;
use crate::view::Life;
use crate::view::conditions::{conditions, is_silent};
use crate::view::owner::{INTERMEDIATE_KINDS, Owners};
use crate::view::skew::{self, Measure, Nodes, Spread};

/// A page ends once its groups list this many domains and nodes.
const DOMAINS_PER_PAGE: usize = 50_000;

impl Reading {
    pub fn conditions(self: &Arc<Self>, request: GetConditionsRequest) -> Result<Answer<PodConditions>> {
        self.conditions_at(&request.scope.unwrap_or_default(), self.resolve(request.at)?)
    }

    pub(super) fn conditions_at(self: &Arc<Self>, scope: &Scope, at: i64) -> Result<Answer<PodConditions>> {
        let pod = |_: &mut Reader, key: &[u8], life: &Life| Ok(Some(conditions(Key::decode(key), life)));
        let (reading, mut heard) = (self.clone(), None::<HashSet<String>>);
        Ok(Box::new(self.select(POD, scope, &self.keys(POD, &scope.namespace, &scope.name), at, pod)?.map(
            move |page| {
                let mut page = page?;
                match (&mut page.items[..], &heard) {
                    (pods @ ([] | [_]), None) => reading.mark_stale(pods, at)?,
                    (pods, Some(heard)) => reading.mark_stale_among(pods, heard),
                    (pods, None) => reading
                        .mark_stale_among(pods, heard.insert(reading.heard_nodes(&reading.keys(NODE, "", ""), at)?)),
                }
                Ok(page)
            },
        )))
    }

    /// Looks up only these pods' nodes.
    pub(super) fn mark_stale(self: &Arc<Self>, pods: &mut [PodConditions], at: i64) -> Result<()> {
        let nodes: std::collections::BTreeSet<_> =
            pods.iter().map(|pod| &pod.node).filter(|node| !node.is_empty()).collect();
        let keys: Vec<_> = nodes.into_iter().flat_map(|node| self.keys(NODE, "", node)).collect();
        self.mark_stale_among(pods, &self.heard_nodes(&keys, at)?);
        Ok(())
    }

    /// A record with no Nodes at all cannot tell which are silent.
    fn mark_stale_among(&self, pods: &mut [PodConditions], heard: &HashSet<String>) {
        let has_nodes = self.snapshot.families().contains_key(NODE);
        for pod in pods.iter_mut().filter(|pod| !pod.node.is_empty() && !matches!(&*pod.phase, "Succeeded" | "Failed"))
        {
            pod.stale = has_nodes && !heard.contains(&pod.node);
        }
    }

    fn heard_nodes(self: &Arc<Self>, keys: &[KeyRange], at: i64) -> Result<HashSet<String>> {
        let heard = self.collect(keys, at, |key, node| (!is_silent(node)).then(|| key.name.to_owned()))?;
        Ok(heard.items.into_iter().collect())
    }

    /// The node of a pod that exists now, if the views are live.
    pub fn node_of(&self, pod: Key) -> Option<&str> {
        Some(self.live.as_ref()?.cluster.subjects.get(&*pod.encode())?.state.living()?.node_name())
    }

    pub fn skew(self: &Arc<Self>, request: GetSkewRequest) -> Result<Answer<SkewGroup>> {
        let scope = request.scope.unwrap_or_default();
        let measure = self.measure(&scope, &request.kind, &request.topology_key)?;
        if request.from.is_some() {
            return self.skew_history(&scope, measure, self.resolve_span(request.from, request.at)?);
        }
        let at = self.resolve(request.at)?;
        let (nodes, node_doubts) = self.nodes(at)?;
        let Found { items: spreads, doubts } = self.spreads(&scope.namespace, &measure, &nodes, at)?;
        if nodes.is_empty() && !spreads.is_empty() {
            return Err(no_nodes(at));
        }
        if spreads.is_empty() && !scope.name.is_empty() {
            return Err(self.no_spread(&scope, &nodes, at)?);
        }
        let moment = self.moment(at, &scope.namespace, &[(POD, &doubts), (NODE, &node_doubts)]);
        let mut groups = spreads.into_iter().flat_map(Spread::into_groups).peekable();
        let mut is_first = true;
        Ok(Box::new(std::iter::from_fn(move || {
            (std::mem::take(&mut is_first) || groups.peek().is_some())
                .then(|| Ok(Page { moment: moment.clone(), items: page_of(&mut groups) }))
        })))
    }

    pub(super) fn nodes(self: &Arc<Self>, at: i64) -> Result<(Arc<Nodes>, Doubts)> {
        let found = self.collect(&self.keys(NODE, "", ""), at, |key, node| Some(skew::Node::new(key, node)))?;
        Ok((Nodes::new(found.items).into(), found.doubts))
    }

    pub(super) fn measure(&self, scope: &Scope, kind: &str, topology_key: &str) -> Result<Measure> {
        let kind = if kind.is_empty() { String::new() } else { self.kind_named(kind)? };
        Ok(Measure {
            kind,
            name: scope.name.clone(),
            selector: scope.label_selector.parse()?,
            topology_key: topology_key.into(),
        })
    }

    pub(super) fn owners(self: &Arc<Self>, namespace: &str, at: i64) -> Result<Owners> {
        let between = self.keys_of(&INTERMEDIATE_KINDS, namespace);
        Ok(self.collect(&between, at, |key, life| Some(Owners::entry(key, life)))?.items.into_iter().collect())
    }

    /// One for each namespace in which the measure picks a group.
    pub(super) fn spreads(
        self: &Arc<Self>,
        namespace: &str,
        measure: &Measure,
        nodes: &Arc<Nodes>,
        at: i64,
    ) -> Result<Found<Spread>> {
        let owners = self.owners(namespace, at)?;
        let pod = |key: Key, life: &Life| Some((key.namespace.to_owned(), skew::Pod::new(key, life)?));
        let Found { items: pods, doubts } = self.collect(&self.keys(POD, namespace, ""), at, pod)?;
        let (mut pods, mut namespaces) = (pods.into_iter().peekable(), Vec::new());
        while let Some(namespace) = pods.peek().map(|(namespace, _)| namespace.clone()) {
            let inside = std::iter::from_fn(|| pods.next_if(|(other, _)| *other == namespace).map(|(_, pod)| pod));
            namespaces.push((inside.collect::<Vec<_>>(), namespace));
        }
        let spread = |(pods, namespace): (_, String)| Spread::new(&namespace, pods, nodes.clone(), &owners, measure);
        let spreads = namespaces.into_par_iter().map(spread).filter(|spread| !spread.is_empty()).collect();
        Ok(Found { items: spreads, doubts })
    }

    fn no_spread(self: &Arc<Self>, scope: &Scope, nodes: &Arc<Nodes>, at: i64) -> Result<Error> {
        let spreads = self.spreads("", &Measure::default(), nodes, at)?.items;
        let all: Vec<_> = spreads.iter().flat_map(Spread::workloads).collect();
        let near = super::missing::nearest(&scope.name, all.iter().map(|key| key.name));
        let hint =
            all.iter().filter(|key| Some(key.name) == near).min_by_key(|key| key.namespace != scope.namespace).map(
                |key| format!("did you mean {}/{}, with -n {}?", kinds::plural(key.kind), key.name, key.namespace),
            );
        let message =
            format!("no pod of a workload {} had a spread constraint at {}", scope.name, Time::from_nanos(at));
        Ok(Error::not_found(message).hint(hint))
    }
}

pub(super) fn page_of(groups: &mut impl Iterator<Item = SkewGroup>) -> Vec<SkewGroup> {
    let (mut page, mut listed) = (Vec::new(), 0);
    while listed < DOMAINS_PER_PAGE
        && let Some(group) = groups.next()
    {
        listed += 1 + group.domains.len() + group.excluded.iter().map(|it| it.nodes.len()).sum::<usize>();
        page.push(group);
    }
    page
}

pub(super) fn no_nodes(at: i64) -> Error {
    let message = format!("this needs the cluster's nodes, and the record has none at {}", Time::from_nanos(at));
    Error::new(ErrorKind::Precondition, message).advise("add the output of `kubectl get nodes -o json`")
}

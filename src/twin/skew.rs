//! Spread skew at a moment.

use std::sync::Arc;

use kubetwin_storage::Reader;
use rayon::prelude::*;

use super::reading::{Doubts, Found};
use super::{Answer, Page, Reading};
use crate::api::{GetSkewRequest, Scope, SkewGroup};
use crate::error::{Error, ErrorKind, Result};
use crate::event::key::Key;
use crate::event::kinds::{self, NODE, POD};
use crate::time::Time;
use crate::view::Life;
use crate::view::owner::{INTERMEDIATE_KINDS, Owners};
use crate::view::skew::{self, Measure, Nodes, Replicas, Spread};

/// A page ends once its groups list this many domains and nodes.
const DOMAINS_PER_PAGE: usize = 50_000;

impl Reading {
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
        let gather = |found: &mut Vec<(String, Replicas)>, _: &mut Reader, key: &[u8], life: &Life| {
            let (key, is_counted) = (Key::decode(key), skew::Pod::is_counted(life));
            let last = found.last_mut().filter(|(namespace, _)| namespace == key.namespace);
            if is_counted && !last.is_some_and(|(_, replicas)| replicas.take_in(life, nodes)) {
                found.push((key.namespace.into(), Replicas::of(skew::Pod::in_any_state(key, life), nodes)));
            }
            Ok(is_counted)
        };
        let Found { items: pods, doubts } = self.scan_all(&self.keys(POD, namespace, ""), at, gather)?;
        let (mut pods, mut namespaces) = (pods.into_iter().peekable(), Vec::new());
        while let Some(namespace) = pods.peek().map(|(namespace, _)| namespace.clone()) {
            let inside = std::iter::from_fn(|| pods.next_if(|(other, _)| *other == namespace).map(|(_, pod)| pod));
            namespaces.push((inside.collect::<Vec<_>>(), namespace));
        }
        let spread =
            |(pods, namespace): (_, String)| Spread::of_replicas(&namespace, pods, nodes.clone(), &owners, measure);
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

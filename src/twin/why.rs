//! Gathers what `why` needs: the subject's history, and the cluster around it.

use std::net::IpAddr;
use std::sync::Arc;

use kubetwin_storage::Window;

use super::steps::Walk;
use super::{Interest, Reading, fold};
use crate::analysis::why::{self, PodStory, WorkloadStory};
use crate::analysis::{authorship, scheduler};
use crate::api::{Change, GetSkewRequest, Scope, WhyRequest, WhyResponse};
use crate::error::{Error, Result};
use crate::event::key::Key;
use crate::event::kinds::{self, NODE, POD};
use crate::event::{NetworkState, Role, What};
use crate::time::{HOUR, MINUTE, SECOND, Time};
use crate::view::{Life, Slot};

/// How far back changes and a long-lived subject's own history are looked at.
const JUST_BEFORE: i64 = 5 * MINUTE;
const POD_HISTORY_MAX: i64 = 24 * HOUR;
const CHANGES_SHOWN: usize = 4;

impl Reading {
    pub fn why(self: &Arc<Self>, request: WhyRequest) -> Result<WhyResponse> {
        let (mut scope, at) = (request.scope.unwrap_or_default(), self.resolve(request.at)?);
        let kind = if request.kind.is_empty() { POD.into() } else { self.kind_named(&request.kind)? };
        if kind == POD && scope.name.parse::<IpAddr>().is_ok() {
            (scope.namespace, scope.name) = self.holder_of(&scope.name, at)?;
        } else if scope.namespace.is_empty() && kind != NODE {
            let home = |key: Key, _: &Life| (key.name == scope.name).then(|| key.namespace.to_owned());
            scope.namespace =
                self.collect(&self.keys(&kind, "", ""), at, home)?.items.pop().unwrap_or_else(|| "default".into());
        }
        let key = Key::new(&kind, if kind == NODE { "" } else { &scope.namespace }, &scope.name);
        let (reply, suspects) = match &*kind {
            _ if scope.name.is_empty() => return Err(Error::invalid("name a pod, a workload or a node")),
            POD => self.why_pod(key, at)?,
            NODE => self.why_node(key, at)?,
            _ if kinds::WORKLOADS.contains(&&*kind) => self.why_workload(key, at)?,
            _ => return Err(Error::invalid(format!("why is for pods, workloads and nodes, not for a {kind}"))),
        }
        .ok_or_else(|| self.missing(key, (at, at)))?;
        let onset = reply.since.map_or(at, |since| since.as_nanos().min(at));
        let before = if reply.cause.is_empty() { Vec::new() } else { self.changes_before(&suspects, onset, at)? };
        let mut moment = self.moment(at, key.namespace, &[(&kind, &Default::default())]);
        moment.gaps.extend(self.span_moment((onset, at), (&kind, key.namespace), &Default::default()).gaps);
        moment.gaps.extend(self.coverage().other_namespaces((POD, "")).filter(|_| !reply.cause.is_empty()));
        moment.gaps.dedup();
        Ok(WhyResponse { moment: Some(moment), before, ..reply })
    }

    fn holder_of(self: &Arc<Self>, address: &str, at: i64) -> Result<(String, String)> {
        let is_it = |held: &String| held.parse::<IpAddr>() == address.parse();
        let holder = |key: Key, pod: &Life| match &pod.get(Slot::Network)?.fact.fact {
            Some(What::Network(it)) if it.state() == NetworkState::Assigned && it.addresses.iter().any(is_it) => {
                Some((pod.get(Slot::Network)?.seq, (key.namespace.to_owned(), key.name.to_owned())))
            }
            _ => None,
        };
        let holders = self.collect(&self.keys(POD, "", ""), at, holder)?.items;
        holders
            .into_iter()
            .max()
            .map(|(_, name)| name)
            .ok_or_else(|| Error::not_found(format!("no pod held {address} at {}", Time::from_nanos(at))))
    }

    /// When the name's latest holder was created, and when it was last heard of. For one that is
    /// gone, that takes a look through the record.
    fn last_life(self: &Arc<Self>, key: Key, at: i64) -> Result<Option<(i64, i64)>> {
        let keys = self.keys(key.kind, key.namespace, key.name);
        if let Some(created) = self.collect(&keys, at, |_, life| Some(life.created))?.items.pop() {
            return Ok(Some((created.map_or(i64::MIN, |it| it * SECOND - MINUTE), at)));
        }
        let records = fold::observations(self.snapshot.reader().scan(&keys[0], Window::until(at))?)?;
        let last =
            records.iter().rfind(|it| matches!(it.body.role(), Role::Revision | Role::Statement)).or(records.last());
        Ok(last.map(|it| (it.body.created.map_or(i64::MIN, |it| it * SECOND - MINUTE).min(it.time), it.time)))
    }

    fn why_pod(self: &Arc<Self>, key: Key, at: i64) -> Result<Option<(WhyResponse, Vec<Vec<u8>>)>> {
        let Some((born, last_heard)) = self.last_life(key, at)? else { return Ok(None) };
        let span = (born.max(last_heard - POD_HISTORY_MAX).max(self.range()?.0).min(last_heard), last_heard);
        let follow = |ranges| {
            let mut story = PodStory::default();
            Walk::new(self, ranges, span).run(|step| story.step(step)).map(|_| story)
        };
        let mut ranges = self.keys(POD, key.namespace, key.name);
        let Some(life) = follow(ranges.clone())?.last().cloned() else { return Ok(None) };
        let (node, owner) = (Key::new(NODE, "", life.node_name()), life.metadata().and_then(|it| it.owner.as_ref()));
        let owner = owner.map(|owner| Key::new(&owner.kind, key.namespace, &owner.name));
        let around = [Some(node).filter(|it| !it.name.is_empty()), owner].into_iter().flatten();
        ranges.extend(around.clone().flat_map(|it| self.keys(it.kind, it.namespace, it.name)));
        let story = follow(ranges)?;
        let cluster =
            story.is_troubled(key, at).then(|| self.cluster(&self.keys_of(&scheduler::KINDS, ""), at)).transpose()?;
        let top = life
            .metadata()
            .zip(cluster.as_ref())
            .and_then(|(it, (cluster, _))| cluster.owners(key.namespace).top(key.namespace, it));
        let top = top.as_ref().map(|it| Key::new(&it.kind, key.namespace, &it.name)).or(owner);
        // A pod with no node could have been kept off any.
        let suspects = [Some(node), top].into_iter().flatten().map(Key::encode).collect();
        let has_all_pods = self.coverage().other_namespaces((POD, "")).is_none();
        let reply = why::pod(key, &story, cluster.as_ref().map(|(cluster, _)| cluster), has_all_pods, at);
        Ok(reply.map(|reply| (reply, suspects)))
    }

    fn why_node(self: &Arc<Self>, key: Key, at: i64) -> Result<Option<(WhyResponse, Vec<Vec<u8>>)>> {
        let Some((_, last_heard)) = self.last_life(key, at)? else { return Ok(None) };
        let (mut last, mut removed) = (None, None);
        Walk::new(self, self.keys(NODE, "", key.name), (last_heard - MINUTE, last_heard)).run(|step| {
            match step.life() {
                Some(life) => (last, removed) = (Some(life.clone()), None),
                None => removed = removed.or(Some(Time::from_nanos(step.time))),
            }
        })?;
        let (cluster, _) = self.cluster(&self.keys_of(&[POD, kinds::BUDGET], ""), at)?;
        Ok(last.map(|life| (why::node(key, &life, removed, &cluster), vec![key.encode()])))
    }

    fn why_workload(self: &Arc<Self>, key: Key, at: i64) -> Result<Option<(WhyResponse, Vec<Vec<u8>>)>> {
        let (cluster, _) =
            self.cluster(&self.keys_of(&[key.kind, POD, NODE, kinds::REPLICA_SET], key.namespace), at)?;
        let Some(life) = cluster.get(key) else { return Ok(None) };
        let scope = Scope { namespace: key.namespace.into(), name: key.name.into(), ..Scope::default() };
        let skew = self.skew(GetSkewRequest {
            scope: Some(scope),
            at: Some(Time::from_nanos(at).into()),
            ..GetSkewRequest::default()
        });
        let spread: Vec<_> = skew.into_iter().flatten().flatten().flat_map(|page| page.items).collect();
        let (mut story, own) = (WorkloadStory::default(), self.keys(key.kind, key.namespace, key.name));
        let span = ((at - HOUR).max(self.range()?.0), at);
        Walk::new(self, [own.clone(), self.keys(kinds::AUTOSCALER, key.namespace, "")].concat(), span)
            .run(|step| story.step(step))?;
        let mut records = fold::observations(self.snapshot.reader().scan(&own[0], Window::between(span.0, span.1))?)?;
        crate::view::order::arrange(&mut records);
        let actor = |seq| {
            records
                .iter()
                .find(|it| it.entry.seq == seq)
                .map(|it| authorship::of_field(&it.body, "spec.replicas"))
                .unwrap_or_default()
        };
        Ok(Some((
            WhyResponse { availability: story.finish(actor), ..why::workload(key, life, &cluster, &spread, at) },
            vec![key.encode()],
        )))
    }

    /// What was done to a node or a workload, as opposed to what it reported.
    fn changes_before(self: &Arc<Self>, suspects: &[Vec<u8>], onset: i64, at: i64) -> Result<Vec<Change>> {
        let (mut changes, span) = (Vec::new(), (onset - JUST_BEFORE, at.min(onset + SECOND)));
        for key in suspects.iter().map(|key| Key::decode(key)) {
            let scope = Scope { namespace: key.namespace.into(), name: key.name.into(), ..Scope::default() };
            let Ok(interest) = Interest::new(self, key.kind, scope) else { continue };
            for page in self.changes(interest.without_dependents(), span)? {
                changes.extend(page?.items.into_iter().filter(|change| change.is_edit));
            }
        }
        changes.sort_by_key(|change| change.time);
        Ok(changes.split_off(changes.len().saturating_sub(CHANGES_SHOWN)))
    }
}

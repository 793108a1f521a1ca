//! Gathers what the scheduler's twin needs: the whole cluster at one moment.

use std::sync::Arc;

use super::skew::no_nodes;
use super::{Answer, Page, Reading};
use crate::analysis::scheduler::{self, Scheduler, fit, with_spread_set};
use crate::api::{GetFitRequest, Moment, PodFit, WhatIfRequest, WorkloadOutcome};
use crate::error::{Error, Result};
use crate::event::key::Key;
use crate::event::kinds::{NODE, POD};
use crate::ingest;
use crate::view::Cluster;
use crate::view::conditions::is_terminal;
use crate::view::selector::Selector;
use crate::view::skew::Pod;

impl Reading {
    fn whole_cluster(&self, at: i64) -> Result<(Cluster, Moment)> {
        let (cluster, doubts) = self.cluster(&self.keys_of(&scheduler::KINDS, ""), at)?;
        if cluster.all(NODE, "").next().is_none() {
            return Err(no_nodes(at));
        }
        Ok((cluster, self.moment(at, "", &[(POD, &doubts), (NODE, &doubts)])))
    }

    pub fn fit(self: &Arc<Self>, request: GetFitRequest) -> Result<Answer<PodFit>> {
        let (scope, at) = (request.scope.unwrap_or_default(), self.resolve(request.at)?);
        let ((cluster, moment), selector) = (self.whole_cluster(at)?, scope.label_selector.parse::<Selector>()?);
        let mut pods = Vec::new();
        if request.manifest.is_empty() {
            for (key, life) in cluster.all(POD, &scope.namespace).filter(|(_, life)| selector.matches(life.labels())) {
                let is_waiting = life.node_name().is_empty() && !life.is_terminating() && !is_terminal(life);
                if key.name == scope.name || scope.name.is_empty() && is_waiting {
                    pods.push((key.namespace.to_owned(), Pod::in_any_state(key, life)));
                }
            }
        } else {
            let draft = ingest::draft_pod(&request.manifest)
                .map_err(|problem| Error::invalid(format!("the manifest cannot be used: {problem}")))?;
            let namespace = [&draft.namespace, &scope.namespace, "default"]
                .into_iter()
                .find(|it| !it.is_empty())
                .unwrap_or_default()
                .into();
            let (metadata, declared) = (Some(draft.metadata.into()), Some(draft.declared.into()));
            pods.push((
                namespace,
                Pod { name: draft.name, node: draft.node, metadata, declared, seq: 0, is_ready: false },
            ));
        }
        if pods.is_empty() && !scope.name.is_empty() {
            return Err(self.missing(Key::new(POD, &scope.namespace, &scope.name), (at, at)));
        }
        let (scheduler, first) = (Scheduler::new(&cluster), Page { moment: moment.clone(), items: Vec::new() });
        let judge = move |(namespace, pod): (String, Pod)| {
            let verdict = fit(&scheduler, &namespace, &with_spread_set(&pod, &request.set)?, !request.set.is_empty());
            Ok(Page { moment: moment.clone(), items: vec![verdict] })
        };
        Ok(Box::new([Ok(first)].into_iter().chain(pods.into_iter().map(judge))))
    }

    pub fn what_if(self: &Arc<Self>, request: WhatIfRequest) -> Result<Answer<WorkloadOutcome>> {
        let (cluster, moment) = self.whole_cluster(self.resolve(request.at)?)?;
        let items = scheduler::what_if(&cluster, &request.namespace, &request.alterations)?;
        Ok(Box::new([Ok(Page { moment, items })].into_iter()))
    }
}

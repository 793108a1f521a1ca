//! Pod conditions at a moment.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;
use kubetwin_storage::{KeyRange, Reader};
use smallvec::SmallVec;

use super::pieces::Wave;
use super::{Answer, Page, Reading};
use crate::api::GetConditionsRequest;
use crate::error::Result;
use crate::event::key::Key;
use crate::event::kinds::{NODE, POD};
use crate::view::Life;
use crate::view::conditions::{encode_conditions, is_silent};

const SHEET_BYTES: usize = 60 << 10;

/// Encoded pods that share their memory.
struct Sheet {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Sheet {
    fn into_pods(self) -> impl Iterator<Item = Bytes> {
        let (bytes, mut start) = (Bytes::from(self.bytes), 0);
        self.ends.into_iter().map(move |end| bytes.slice(std::mem::replace(&mut start, end)..end))
    }
}

/// `None` for a record with no Nodes at all, which cannot tell which are silent.
pub(super) struct HeardNodes(Option<HashSet<SmallVec<[u8; 48]>>>);

impl HeardNodes {
    pub fn lack_that_of(&self, pod: &Life) -> bool {
        self.0.as_ref().is_some_and(|heard| !heard.contains(pod.node_name().as_bytes()))
    }
}

impl Reading {
    /// Each item is an encoded `PodConditions`.
    pub fn conditions(self: &Arc<Self>, request: GetConditionsRequest) -> Result<Answer<Bytes>> {
        let (scope, at, reading) = (request.scope.unwrap_or_default(), self.resolve(request.at)?, self.clone());
        let all_heard = scope.name.is_empty().then(|| self.heard_nodes(&self.keys(NODE, "", ""), at)).transpose()?;
        let add = move |sheets: &mut Vec<Sheet>, _: &mut Reader, key: &[u8], life: &Life| {
            let is_node_lost = match &all_heard {
                Some(heard) => heard.lack_that_of(life),
                None => reading.heard_nodes_of([life], at)?.lack_that_of(life),
            };
            let sheet = match sheets.last_mut() {
                Some(sheet) if sheet.bytes.len() < SHEET_BYTES => sheet,
                _ => sheets
                    .push_mut(Sheet { bytes: Vec::with_capacity(SHEET_BYTES + 4096), ends: Vec::with_capacity(256) }),
            };
            encode_conditions(Key::decode(key), life, is_node_lost, &mut sheet.bytes);
            sheet.ends.push(sheet.bytes.len());
            Ok(true)
        };
        let pages =
            self.select(POD, &scope, &self.keys(POD, &scope.namespace, &scope.name), (at, Wave::OfSummaries), add)?;
        let cut =
            |Page { moment, items }| Page { moment, items: Vec::into_iter(items).flat_map(Sheet::into_pods).collect() };
        Ok(Box::new(pages.map(move |page| page.map(cut))))
    }

    /// Looks up only these pods' nodes.
    pub(super) fn heard_nodes_of<'a>(
        self: &Arc<Self>,
        pods: impl IntoIterator<Item = &'a Life>,
        at: i64,
    ) -> Result<HeardNodes> {
        let nodes: BTreeSet<_> = pods.into_iter().map(Life::node_name).filter(|node| !node.is_empty()).collect();
        self.heard_nodes(&Vec::from_iter(nodes.into_iter().flat_map(|node| self.keys(NODE, "", node))), at)
    }

    fn heard_nodes(self: &Arc<Self>, keys: &[KeyRange], at: i64) -> Result<HeardNodes> {
        let heard = self.collect(keys, at, |key, node| (!is_silent(node)).then(|| key.name.as_bytes().into()))?;
        Ok(HeardNodes(self.snapshot.families().contains_key(NODE).then(|| heard.items.into_iter().collect())))
    }
}

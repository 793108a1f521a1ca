//! The states of many subjects at one moment. A copy is cheap, and shares all that has not changed.

use std::sync::Arc;

use bytes::Bytes;
use imbl::OrdMap;

use super::owner::{INTERMEDIATE_KINDS, Owners};
use super::{Life, SubjectState};
use crate::event::key::Key;
use crate::event::kinds;

pub struct Tracked {
    pub state: SubjectState,
    /// The time of the last record that it has taken in, or a later one.
    pub applied_until: i64,
}

/// The same allocation, which is what lets a diff of two clusters skip it.
impl PartialEq for Tracked {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

#[derive(Clone, Default)]
pub struct Cluster {
    pub subjects: OrdMap<Bytes, Arc<Tracked>>,
}

/// A subject's state after one record.
#[derive(Clone)]
pub struct Step {
    pub key: Bytes,
    pub seq: u64,
    pub time: i64,
    pub after: Arc<Tracked>,
}

impl Step {
    pub fn key(&self) -> Key<'_> {
        Key::decode(&self.key)
    }

    pub fn life(&self) -> Option<&Life> {
        self.after.state.living()
    }
}

impl Cluster {
    pub fn get(&self, key: Key) -> Option<&Life> {
        self.subjects.get(&*key.encode())?.state.living()
    }

    pub fn node(&self, name: &str) -> Option<&Life> {
        self.get(Key::new(kinds::NODE, "", name))
    }

    /// The objects of a kind, in order. An empty namespace stands for all.
    pub fn all<'a>(&'a self, kind: &str, namespace: &str) -> impl Iterator<Item = (Key<'a>, &'a Life)> + use<'a> {
        let range = Key::new(kind, namespace, "").range(true);
        let from = self.subjects.range(range.start.clone()..).take_while(move |(key, _)| range.contains(key));
        from.filter_map(|(key, tracked)| Some((Key::decode(key), tracked.state.living()?)))
    }

    pub fn owners(&self, namespace: &str) -> Owners {
        INTERMEDIATE_KINDS
            .iter()
            .flat_map(|kind| self.all(kind, namespace))
            .map(|(key, life)| Owners::entry(key, life))
            .collect()
    }

    /// Its subjects as steps at one time, nodes and owners before pods.
    pub fn as_steps(&self, time: i64) -> Vec<Step> {
        let step = |(key, it): (&Bytes, &Arc<Tracked>)| Step {
            key: key.clone(),
            seq: it.state.living().and_then(|life| life.revision).map_or(0, |revision| revision.seq),
            time,
            after: it.clone(),
        };
        let mut steps: Vec<_> = self.subjects.iter().map(step).collect();
        steps.sort_by_key(|step| step.key().kind == kinds::POD);
        steps
    }
}

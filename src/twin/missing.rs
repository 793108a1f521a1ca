//! Explains why nothing had a name, and what was probably meant.

use std::collections::BTreeSet;
use std::sync::Arc;

use kubetwin_storage::Window;

use super::{Reading, fold};
use crate::error::{Error, Result};
use crate::event::key::Key;
use crate::event::{Observation, Role, kinds};
use crate::time::Time;

impl Reading {
    /// `span` is a single moment if both its ends are the same.
    pub(super) fn missing(self: &Arc<Self>, wanted: Key, span: (i64, i64)) -> Error {
        let namespaced = kinds::lookup(wanted.kind).is_none_or(|known| known.namespaced);
        let wanted = Key { namespace: if namespaced { wanted.namespace } else { "" }, ..wanted };
        let (from, to) = (Time::from_nanos(span.0), Time::from_nanos(span.1));
        let when = if from == to { format!("at {to}") } else { format!("between {from} and {to}") };
        let hint = self.lifetime(wanted, span.1).transpose().or_else(|| self.namesake(wanted, span).transpose());
        Error::not_found(format!("no {wanted} existed {when}")).hint(hint.and_then(Result::ok))
    }

    /// Of the object with that name that lived nearest to the time.
    fn lifetime(&self, wanted: Key, at: i64) -> Result<Option<String>> {
        let mut history = Vec::new();
        for range in self.keys(wanted.kind, wanted.namespace, wanted.name) {
            history.extend(fold::observations(self.snapshot.reader().scan(&range, Window::ALL)?)?);
        }
        history.retain(|it| it.key().name == wanted.name);
        let is_known_from_events = !history.is_empty();
        history.retain(|it| it.body.role() != Role::Notice);
        let Some(nearest) = history.iter().min_by_key(|it| it.time.abs_diff(at)) else {
            return Ok(is_known_from_events.then(|| "only Events speak of it; `kubetwin timeline` shows them".into()));
        };
        let life = history.iter().filter(|it| it.body.uid == nearest.body.uid && it.entry.key == nearest.entry.key);
        let is_removal = |it: &&Observation| it.facts().any(|fact| fact.is_removal());
        let (first, removal) = (life.clone().next().unwrap_or(nearest), life.clone().find(is_removal));
        let last = life.take_while(|it| !is_removal(it)).last().unwrap_or(first);
        let [first_time, last_time] = [first, last].map(|it| Time::from_nanos(it.time));
        Ok(Some(match removal.map(|it| Time::from_nanos(it.time)) {
            Some(end) if last.time == end.as_nanos() => format!("only its removal at {end} is in the record"),
            Some(end) => format!("it lived from {first_time} to {end}; try --at {last_time}"),
            None => format!("it was first seen at {first_time}; try --at {first_time}"),
        }))
    }

    fn namesake(self: &Arc<Self>, wanted: Key, span: (i64, i64)) -> Result<Option<String>> {
        let everywhere = self.keys(wanted.kind, "", "");
        let mut keys = BTreeSet::from_iter(self.collect(&everywhere, span.1, |key, _| Some(key.encode()))?.items);
        for range in self.keys(wanted.kind, wanted.namespace, "").iter().filter(|_| span.0 < span.1) {
            keys.extend(
                self.snapshot.reader().scan(range, Window::between(span.0, span.1))?.iter().map(|it| it.key.to_vec()),
            );
        }
        let keys: Vec<_> = keys.iter().map(|key| Key::decode(key)).collect();
        let (here, elsewhere): (Vec<Key>, Vec<Key>) = keys
            .into_iter()
            .partition(|key| [wanted.namespace, key.namespace].contains(&"") || key.namespace == wanted.namespace);
        let near = |keys: &[Key]| {
            let name = nearest(wanted.name, keys.iter().map(|key| key.name))?;
            keys.iter().find(|key| key.name == name).map(|key| (key.namespace.to_owned(), name.to_owned()))
        };
        Ok(match (elsewhere.iter().find(|key| key.name == wanted.name), near(&here)) {
            (Some(key), _) => Some(format!("namespace {0} has one; add -n {0}", key.namespace)),
            (None, Some((_, name))) => Some(format!("did you mean {name}?")),
            (None, None) => {
                near(&elsewhere).map(|(namespace, name)| format!("did you mean {name}, with -n {namespace}?"))
            }
        })
    }
}

/// The name that a typing slip, or leaving off a generated suffix, would turn into `typed`.
pub(super) fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let slips_max = (typed.len() / 4).clamp(1, 4);
    let distance = |name: &str| {
        let slips = (name.len().abs_diff(typed.len()) <= slips_max).then(|| strsim::osa_distance(typed, name));
        slips.filter(|slips| *slips <= slips_max).or_else(|| name.starts_with(typed).then_some(slips_max + 1))
    };
    names.filter_map(|name| Some((distance(name)?, name))).min().map(|(_, name)| name)
}

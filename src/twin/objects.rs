//! Objects as they were, read from the evidence that the views point to.

use std::collections::BTreeMap;
use std::sync::Arc;

use kubetwin_storage::{KeyRange, Reader, Window};
use rayon::prelude::*;

use super::fold;
use super::pieces::{self, Wave};
use super::reading::{Doubts, Found};
use super::scan::Gather;
use super::{Answer, Page, Reading};
use crate::analysis::fields::FieldSelector;
use crate::api::{GetObjectsRequest, Object, Scope, Subject};
use crate::error::{Error, Result};
use crate::event::key::Key;
use crate::event::{Observation, Source, WatchType, kinds};
use crate::json;
use crate::time::{HOUR, Time};
use crate::view::selector::Selector;
use crate::view::{Life, order};

/// The API server's default for keeping an Event after its last write. Only a watch sees one expire.
const EVENT_LIFETIME: i64 = HOUR;
/// OpenShift's setting, and the longest in common use. It bounds the read.
pub(super) const EVENT_LIFETIME_MAX: i64 = 3 * HOUR;

impl Reading {
    /// Also returns the kind that the request's was taken to mean.
    pub fn objects(self: &Arc<Self>, request: GetObjectsRequest) -> Result<(String, Answer<Object>)> {
        let (kind, at) = (self.kind_named(&request.kind)?, self.resolve(request.at)?);
        let (scope, fields) =
            (request.scope.unwrap_or_default(), FieldSelector::parse(&kind, &request.field_selector)?);
        if kind == kinds::EVENT {
            let Found { mut items, doubts } = self.events(&scope, &fields, at)?;
            if items.is_empty() && !scope.name.is_empty() {
                return Err(Error::not_found(format!("no Event {} existed at {}", scope.name, Time::from_nanos(at))));
            }
            let place = |it: &Subject| (it.namespace.clone(), it.name.clone());
            items.retain(|it| it.subject.as_ref().map(place) > request.after.as_ref().map(place));
            let page = Page { moment: self.moment(at, &scope.namespace, &[(&kind, &doubts)]), items };
            return Ok((kind, Box::new([Ok(page)].into_iter())));
        }
        let name = fields.required("metadata.name").filter(|_| scope.name.is_empty()).unwrap_or(&scope.name).to_owned();
        let object = move |objects: &mut Vec<Object>, reader: &mut Reader, key: &[u8], life: &Life| {
            let is_on_node = fields.required("spec.nodeName").is_none_or(|node| node == life.node_name());
            let Some(revision) = life.revision.filter(|_| is_on_node) else { return Ok(false) };
            let Some(json) = object_json(reader, key, life)?.filter(|json| fields.matches_text(json)) else {
                return Ok(false);
            };
            objects.push(Object {
                subject: Some(Key::decode(key).subject(&life.uid)),
                json,
                seq: revision.seq,
                time: Some(Time::from_nanos(revision.time)),
                inferred: revision.inferred,
            });
            Ok(true)
        };
        let mut ranges = self.keys(&kind, &scope.namespace, &name);
        if let Some(after) = &request.after {
            let start =
                KeyRange::only(&Key::new(&kind, &after.namespace, &after.name).encode()).end.unwrap_or_default();
            ranges = ranges.iter().filter_map(|range| range.from(&start)).collect();
        }
        let answer = self.select(&kind, &scope, &ranges, (at, Wave::OfObjects), object)?;
        Ok((kind, answer))
    }

    /// Gathers the objects of a kind that the scope picks. A name that picks none is an error.
    pub(super) fn select<T: Send + 'static>(
        self: &Arc<Self>,
        kind: &str,
        scope: &Scope,
        ranges: &[KeyRange],
        (at, wave): (i64, Wave),
        gather: impl Gather<T> + 'static,
    ) -> Result<Answer<T>> {
        let (name, selector) = (scope.name.clone(), scope.label_selector.parse::<Selector>()?);
        let mut found =
            self.scan(ranges, (at, wave), move |items: &mut Vec<T>, reader: &mut Reader, key: &[u8], life: &Life| {
                let is_picked = (name.is_empty() || Key::decode(key).name == name) && life.is_selected_by(&selector);
                Ok(is_picked && gather(items, reader, key, life)?)
            })?;
        let (reading, owned_kind, namespace) = (self.clone(), kind.to_owned(), scope.namespace.clone());
        let page = move |Found { items, doubts }| Page {
            moment: reading.moment(at, &namespace, &[(&owned_kind, &doubts)]),
            items,
        };
        if scope.name.is_empty() {
            return Ok(Box::new(found.map(move |found| found.map(&page))));
        }
        let named: Found<T> = found.by_ref().collect::<Result<_>>()?;
        if named.items.is_empty() && named.doubts.losses.is_empty() {
            let error = self.missing(Key::new(kind, &scope.namespace, &scope.name), (at, at));
            let doubt = page(named).moment.gaps.first().map(|gap| format!(", as far as is known: {}", gap.reason));
            return Err(Error { message: error.message + &doubt.unwrap_or_default(), ..error });
        }
        Ok(Box::new([Ok(page(named))].into_iter()))
    }

    /// Events are filed under what they are about, and live so briefly that no checkpoint lists them.
    fn events(&self, scope: &Scope, fields: &FieldSelector, at: i64) -> Result<Found<Object>> {
        let (window, selector) =
            (Window::between(at - EVENT_LIFETIME_MAX, at), scope.label_selector.parse::<Selector>()?);
        let is_picked = |(namespace, name): (&str, &str)| {
            [namespace, ""].contains(&&*scope.namespace) && [name, ""].contains(&&*scope.name)
        };
        let read = |piece: &KeyRange| {
            let mut reader = self.snapshot.reader();
            let mut notices = fold::observations(reader.scan(piece, window)?)?;
            notices.retain(|it| it.notice().is_some_and(is_picked));
            let mut items = Vec::new();
            for same_subject in notices.chunk_by_mut(|a, b| a.entry.key == b.entry.key) {
                for newest in unexpired(same_subject, at) {
                    items.extend(event_object(&mut reader, newest, &selector, fields)?);
                }
            }
            Ok(Found { items, doubts: Doubts { losses: reader.take_losses(), ..Doubts::default() } })
        };
        let pieces = pieces::of_window(&self.snapshot, &self.event_keys(&scope.namespace, fields), window)?;
        let mut found: Found<_> = pieces.par_iter().map(read).collect::<Result<Vec<_>>>()?.into_iter().collect();
        found.items.sort_by(|a, b| a.subject.as_ref().map(|it| it.key()).cmp(&b.subject.as_ref().map(|it| it.key())));
        Ok(found)
    }

    /// Where the Events of a namespace are filed, or those about the name that the fields require.
    pub(super) fn event_keys(&self, namespace: &str, fields: &FieldSelector) -> Vec<KeyRange> {
        let Some(name) = fields.required("involvedObject.name") else { return self.namespace_keys(namespace) };
        let is_meant =
            |kind: &&str| fields.required("involvedObject.kind").is_none_or(|it| kind.split('.').next() == Some(it));
        self.stored_kinds().filter(is_meant).flat_map(|kind| self.keys(kind, namespace, name)).collect()
    }

    /// The keys of everything in a namespace, and of everything that is in none.
    pub(super) fn namespace_keys(&self, namespace: &str) -> Vec<KeyRange> {
        self.stored_kinds().flat_map(|kind| self.keys(kind, namespace, "")).collect()
    }
}

/// The last sighting of the newest revision of each Event that still existed.
pub(super) fn unexpired(notices: &mut [Observation], at: i64) -> impl Iterator<Item = &Observation> {
    notices.sort_by(order::compare);
    let mut newest = BTreeMap::<_, &Observation>::new();
    for notice in &*notices {
        let known = newest.entry(notice.notice()).or_insert(notice);
        let rank = |it: &Observation| {
            (it.body.version(), it.body.watch_type() == WatchType::Deleted, it.body.source() == Source::Watch)
        };
        if notice.body.version().is_none() || rank(notice) >= rank(known) {
            *known = notice;
        }
    }
    let is_alive = move |it: &&Observation| {
        at - it.time <= if it.body.source() == Source::Watch { EVENT_LIFETIME_MAX } else { EVENT_LIFETIME }
    };
    newest.into_values().filter(|it| it.body.watch_type() != WatchType::Deleted).filter(is_alive)
}

fn event_object(
    reader: &mut Reader,
    notice: &Observation,
    selector: &Selector,
    fields: &FieldSelector,
) -> Result<Option<Object>> {
    let Some(json) = evidence(reader, &notice.entry.key, notice.entry.seq)? else { return Ok(None) };
    let read = |event: json::Json| {
        let metadata = event.get("metadata");
        let key = Key::new(kinds::EVENT, metadata.get("namespace").str(), metadata.get("name").str());
        (selector.matches(&metadata.get("labels").string_map()) && fields.matches(event))
            .then(|| key.subject(metadata.get("uid").str()))
    };
    let subject = json::parse(&mut json.clone().into_bytes(), read).ok().flatten();
    let (seq, time, inferred) = (notice.entry.seq, Some(Time::from_nanos(notice.time)), notice.body.inferred);
    Ok(subject.is_some().then_some(Object { subject, json, seq, time, inferred }))
}

pub(super) fn evidence(reader: &mut Reader, key: &[u8], seq: u64) -> Result<Option<String>> {
    Ok(reader.evidence(key, seq)?.and_then(|bytes| String::from_utf8(bytes.to_vec()).ok()))
}

/// Its newest revision, with the patches since.
pub(super) fn object_json(reader: &mut Reader, key: &[u8], life: &Life) -> Result<Option<String>> {
    let revision = life.revision.map(|revision| evidence(reader, key, revision.seq)).transpose()?.flatten();
    let Some(mut object) = revision.as_ref().filter(|_| !life.patches.is_empty()).and_then(|it| it.parse().ok()) else {
        return Ok(revision);
    };
    for &seq in &life.patches {
        object = json::patched(
            object,
            &evidence(reader, key, seq)?.and_then(|patch| patch.parse().ok()).unwrap_or(serde_json::json!({})),
        );
    }
    Ok(Some(object.to_string()))
}

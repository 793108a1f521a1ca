//! Gathers what a diff needs: each object at both moments, and the revisions between them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use kubetwin_storage::{KeyRange, Reader, Window};
use rayon::prelude::*;
use serde_json::Value;

use super::objects::{evidence, object_json};
use super::pieces::{self, Wave};
use super::{Answer, Page, Reading, fold};
use crate::analysis::{authorship, diff};
use crate::api::{GetDiffRequest, ObjectDiff};
use crate::error::Result;
use crate::event::key::Key;
use crate::event::{Observation, Role, WatchType};
use crate::view::selector::Selector;
use crate::view::{Life, SubjectState, order};

impl Reading {
    pub fn diff(self: &Arc<Self>, request: GetDiffRequest) -> Result<Answer<ObjectDiff>> {
        let (scope, span) = (request.scope.unwrap_or_default(), self.resolve_span(request.from, request.to)?);
        let (kind, selector) = (
            Some(&request.kind).filter(|it| !it.is_empty()).map(|it| self.kind_named(it)).transpose()?,
            scope.label_selector.parse::<Selector>()?,
        );
        let ranges = kind.as_ref().map_or_else(
            || self.namespace_keys(&scope.namespace),
            |kind| self.keys(kind, &scope.namespace, &scope.name),
        );
        if let Some(kind) = kind.as_ref().filter(|_| !scope.name.is_empty()) {
            self.require(kind, &scope, (span.0, span.0)).or_else(|_| self.require(kind, &scope, span))?;
        }
        let pieces = pieces::at(&self.snapshot, &ranges, span.1)?;
        let reading = self.clone();
        let page = move |wave: Vec<KeyRange>| {
            let is_picked = |key: Key, life: &Life| {
                let is_here = kind.is_some() || [key.namespace, ""].contains(&&*scope.namespace);
                is_here && [key.name, ""].contains(&&*scope.name) && selector.matches(life.labels())
            };
            let compare = |piece: &KeyRange| {
                let mut reader = reading.snapshot.reader();
                Ok((compare_piece(&mut reader, piece, span, is_picked)?, reader.take_losses()))
            };
            let (items, losses): (Vec<_>, Vec<_>) = wave.par_iter().map(compare).collect::<Result<_>>()?;
            let losses = losses.into_iter().flatten().collect();
            Ok(Page {
                moment: reading.span_moment(span, (kind.as_deref().unwrap_or_default(), &scope.namespace), &losses),
                items: items.concat(),
            })
        };
        Ok(Box::new([Vec::new()].into_iter().chain(pieces::waves(pieces, Wave::OfObjects)).map(page)))
    }
}

fn compare_piece(
    reader: &mut Reader,
    piece: &KeyRange,
    span: (i64, i64),
    is_picked: impl Fn(Key, &Life) -> bool,
) -> Result<Vec<ObjectDiff>> {
    let mut states = BTreeMap::<Bytes, [SubjectState; 2]>::new();
    for (side, time) in [span.0, span.1].into_iter().enumerate() {
        fold::states(reader, piece, time)?
            .into_iter()
            .for_each(|(key, state)| states.entry(key).or_default()[side] = state);
    }
    let mut found = Vec::new();
    for (key, states) in &states {
        let [before, after] = states.each_ref().map(|state| state.living().filter(|life| life.revision.is_some()));
        let Some(life) = after.or(before).filter(|life| is_picked(Key::decode(key), life)) else { continue };
        if before.map(|it| (it.revision, &it.patches)) == after.map(|it| (it.revision, &it.patches)) {
            continue;
        }
        let mut writes = fold::observations(reader.scan(&KeyRange::only(key), Window::between(span.0 + 1, span.1))?)?;
        order::arrange(&mut writes);
        writes.retain(|it| {
            matches!(it.body.role(), Role::Revision | Role::Patch) && [&life.uid, ""].contains(&&*it.body.uid)
        });
        let whole = |change: &str, watch_type| {
            let write = writes.iter().find(|it| it.body.watch_type() == watch_type);
            let (seq, actor) =
                write.map(|it| (it.entry.seq, authorship::of_field(&it.body, "metadata"))).unwrap_or_default();
            Some(ObjectDiff { change: change.into(), seq, actor, ..ObjectDiff::default() })
        };
        let difference = match (before, after) {
            (None, _) => whole("added", WatchType::Added),
            (_, None) => whole("removed", WatchType::Deleted),
            (Some(before), Some(after)) if before.uid != after.uid => whole("replaced", WatchType::Added),
            (Some(before), Some(after)) => changed(reader, key, before, after, &writes)?,
        };
        found.extend(difference.map(|it| ObjectDiff { subject: Some(Key::decode(key).subject(&life.uid)), ..it }));
    }
    Ok(found)
}

fn changed(
    reader: &mut Reader,
    key: &[u8],
    before: &Life,
    after: &Life,
    writes: &[Observation],
) -> Result<Option<ObjectDiff>> {
    let parse = |json: Option<String>| json.and_then(|json| json.parse::<Value>().ok());
    let Some((mut current, last)) =
        parse(object_json(reader, key, before)?).zip(parse(object_json(reader, key, after)?))
    else {
        return Ok(None);
    };
    let (mut fields, mut version) = (diff::fields(&current, &last), before.version());
    for write in writes.iter().filter(|_| !fields.is_empty()).collect::<Vec<_>>() {
        let Some(mut next) = parse(evidence(reader, key, write.entry.seq)?)
            .filter(|_| write.body.version().is_none_or(|it| Some(it) > version))
        else {
            continue;
        };
        if write.body.role() == Role::Patch {
            next = crate::json::patched(current.clone(), &next);
        }
        for step in diff::fields(&current, &next) {
            for field in fields.iter_mut().filter(|field| diff::overlaps(&field.path, &step.path)) {
                (field.seq, field.actor) = (write.entry.seq, authorship::of_field(&write.body, &field.path));
            }
        }
        (current, version) = (next, write.body.version().or(version));
    }
    let seq = after.revision.map_or(0, |revision| revision.seq);
    Ok((!fields.is_empty()).then(|| ObjectDiff { change: "changed".into(), fields, seq, ..ObjectDiff::default() }))
}

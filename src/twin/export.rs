//! Records as they came in.

use std::sync::Arc;

use kubetwin_storage::{KeyRange, Reader, Window};
use rayon::prelude::*;

use super::objects::{evidence, object_json};
use super::reading::{Doubts, Found};
use super::{Answer, Page, Reading, fold};
use crate::api::{ExportRequest, Record};
use crate::error::Result;
use crate::event::key::Key;
use crate::event::{Observation, PATCHED, Role, Source, WatchType, kinds};
use crate::time::Time;
use crate::view::{Life, order};

impl Reading {
    pub fn record(&self, seq: u64) -> Result<Record> {
        let observation = self.observation(seq)?;
        let events = observation.facts().map(|fact| fact.to_event()).collect();
        Ok(Record {
            events,
            ..record_of(&mut self.snapshot.reader(), &observation)?.unwrap_or_else(|| heading(&observation))
        })
    }

    pub fn export(self: &Arc<Self>, request: ExportRequest) -> Result<Answer<Record>> {
        let span @ (from, _) = self.resolve_span(request.from, request.to)?;
        let (ranges, namespace) = (self.namespace_keys(&request.namespace), request.namespace);
        let existing = self.scan(&ranges, from - 1, move |reader: &mut Reader, key: &[u8], life: &Life| {
            let Some(revision) = life.revision else { return Ok(None) };
            Ok(object_json(reader, key, life)?.map(|json| Record {
                seq: revision.seq,
                time: Some(Time::from_nanos(from)),
                subject: Some(Key::decode(key).subject(&life.uid)),
                source: Source::List.name().into(),
                r#type: WatchType::Added.name().into(),
                inferred: revision.inferred,
                json,
                ..Record::default()
            }))
        })?;
        let (scanned, paged) = (self.clone(), self.clone());
        // What was worked out from a list is worked out again when the list is imported.
        let is_evidence =
            |it: &Observation| !it.body.inferred || matches!(it.body.role(), Role::Revision | Role::Notice);
        let windows =
            self.windows_of(&ranges, span).into_iter().map(move |window| scanned.records(&ranges, window, is_evidence));
        Ok(Box::new(existing.chain(windows).map(move |found| {
            let Found { mut items, doubts } = found?;
            let is_other_namespace = |key: Key| key.kind == kinds::NAMESPACE && ![key.name, ""].contains(&&*namespace);
            items.retain(|record| !record.subject.as_ref().is_some_and(|subject| is_other_namespace(subject.key())));
            Ok(Page { moment: paged.span_moment(span, ("", &namespace), &doubts.losses), items })
        })))
    }

    pub(super) fn records(
        &self,
        ranges: &[KeyRange],
        (from, to): (i64, i64),
        is_wanted: impl Fn(&Observation) -> bool + Sync,
    ) -> Result<Found<Record>> {
        let window = Window::between(from, to);
        let read = |piece: &KeyRange| {
            let mut reader = self.snapshot.reader();
            let mut observations = fold::observations(reader.scan(piece, window)?)?;
            observations.retain(&is_wanted);
            observations.sort_by(|a, b| a.entry.key.cmp(&b.entry.key).then_with(|| order::compare(a, b)));
            let items =
                observations.iter().filter_map(|it| record_of(&mut reader, it).transpose()).collect::<Result<_>>()?;
            Ok(Found { items, doubts: Doubts { losses: reader.take_losses(), ..Doubts::default() } })
        };
        let pieces = ranges
            .iter()
            .map(|range| fold::pieces_of_window(&self.snapshot, range, window))
            .collect::<Result<Vec<_>>>()?;
        let mut found: Found<Record> =
            pieces.concat().par_iter().map(read).collect::<Result<Vec<_>>>()?.into_iter().collect();
        found.items.sort_by_cached_key(|record| record.time);
        Ok(found)
    }
}

/// `None` if its evidence is lost.
fn record_of(reader: &mut Reader, observation: &Observation) -> Result<Option<Record>> {
    Ok(evidence(reader, &observation.entry.key, observation.entry.seq)?.map(|json| match &*json {
        "" => Record { events: observation.facts().map(|fact| fact.to_event()).collect(), ..heading(observation) },
        _ if observation.body.role() == Role::Patch => Record { r#type: PATCHED.into(), json, ..heading(observation) },
        _ => Record { r#type: observation.body.watch_type().name().into(), json, ..heading(observation) },
    }))
}

fn heading(observation: &Observation) -> Record {
    let Observation { entry, body, .. } = observation;
    Record {
        seq: entry.seq,
        time: Some(Time::from_nanos(entry.time)),
        subject: Some(observation.key().subject(&body.uid)),
        source: body.source().name().into(),
        actor: body.actor.clone(),
        inferred: body.inferred,
        remark: body.role() == Role::Remark,
        ..Record::default()
    }
}

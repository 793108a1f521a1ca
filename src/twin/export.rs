//! Records as they came in, and all that another twin needs to answer about a span as this one does.

use std::collections::BTreeSet;
use std::sync::Arc;

use kubetwin_storage::{KeyRange, Loss, Reader, Window};
use rayon::prelude::*;

use super::cut::Cut;
use super::objects::evidence;
use super::pieces::{self, Wave};
use super::reading::{Doubts, Found, gap_of};
use super::{Answer, Page, Reading, fold};
use crate::api::{Coverage, Event, ExportRequest, Record};
use crate::error::Result;
use crate::event::key::Key;
use crate::event::{CoverageState, Observation, PATCHED, Request, Role, What, kinds};
use crate::json::{self, Json};
use crate::time::Time;
use crate::view::order;

/// Keeps a record well inside a page.
const CLAIMS_PER_RECORD: usize = 500;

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
        let span @ (from, to) = self.resolve_span(request.from, request.to)?;
        let (ranges, namespace) = (self.namespace_keys(&request.namespace), request.namespace);
        let claims = self.coverage().cut(self.claims().iter().map(|fact| &**fact), span, &namespace);
        let opening = claims.chunks(CLAIMS_PER_RECORD).chain(claims.is_empty().then_some(&[][..]));
        let opening = Found { items: opening.map(|it| claim(from, it.to_vec())).collect(), doubts: Doubts::default() };

        let pieces = pieces::at(&self.snapshot, &ranges, from - 1)?;
        let ([earlier, during, reading], cut) = ([self; 3].map(Arc::clone), Arc::new(Cut::new(span)));
        let grounds = pieces::waves(pieces, Wave::OfObjects).map({
            let cut = cut.clone();
            move |wave| earlier.read_pieces(&wave, |reader, piece| cut.grounds(reader, piece))
        });
        let windows = (self.windows_of(&ranges, span).into_iter())
            .map(move |window| during.read_window(&ranges, window, |reader, records| cut.complete(reader, records)));

        let (mut parts, mut losses) = ([Ok(opening)].into_iter().chain(grounds).chain(windows), Some(BTreeSet::new()));
        Ok(Box::new(std::iter::from_fn(move || {
            let (met, mut items) = match parts.next() {
                Some(Err(error)) => return Some(Err(error)),
                Some(Ok(Found { items, doubts })) => {
                    losses.as_mut()?.extend(doubts.losses.clone());
                    (doubts.losses, items)
                }
                None => (BTreeSet::new(), vec![claim(to, reading.missed(losses.take()?, span))]),
            };
            items.retain(|record| namespace.is_empty() || !is_of_another(record, &namespace));
            Some(Ok(Page { moment: reading.span_moment(span, ("", &namespace), &met), items }))
        })))
    }

    /// A lost record bears on every later moment, because it may have been its subject's last.
    fn missed(&self, mut losses: BTreeSet<Loss>, (from, to): (i64, i64)) -> Vec<Event> {
        losses.extend(self.snapshot.losses().cloned());
        let missed = |loss: &Loss| {
            let claim = Coverage {
                state: CoverageState::Missed.into(),
                from: Some(Time::from_nanos(loss.first_time.max(from))),
                to: Some(Time::from_nanos(to)),
                kinds: self.stored_kinds().chain([kinds::EVENT]).map(String::from).collect(),
                ..Coverage::default()
            };
            Event { reason: gap_of(loss).reason, ..What::Coverage(claim.into()).at(None) }
        };
        losses.iter().filter(|loss| loss.first_time <= to).take(CLAIMS_PER_RECORD).map(missed).collect()
    }

    /// In order of time.
    pub(super) fn records(
        &self,
        ranges: &[KeyRange],
        span: (i64, i64),
        is_wanted: impl Fn(&Observation) -> bool + Sync,
    ) -> Result<Found<Record>> {
        self.read_window(ranges, span, |_, records| Ok(records.into_iter().filter(&is_wanted).collect()))
    }

    fn read_window(
        &self,
        ranges: &[KeyRange],
        (from, to): (i64, i64),
        pick: impl Fn(&mut Reader, Vec<Observation>) -> Result<Vec<Observation>> + Sync,
    ) -> Result<Found<Record>> {
        let window = Window::between(from, to);
        let pieces = pieces::of_window(&self.snapshot, ranges, window)?;
        let mut found = self.read_pieces(&pieces, |reader, piece| {
            let records = fold::observations(reader.scan(piece, window)?)?;
            pick(reader, records)
        })?;
        found.items.sort_by_cached_key(|record| record.time);
        Ok(found)
    }

    fn read_pieces(
        &self,
        pieces: &[KeyRange],
        pick: impl Fn(&mut Reader, &KeyRange) -> Result<Vec<Observation>> + Sync,
    ) -> Result<Found<Record>> {
        let read = |piece: &KeyRange| {
            let mut reader = self.snapshot.reader();
            let mut observations = pick(&mut reader, piece)?;
            observations.sort_by(|a, b| a.entry.key.cmp(&b.entry.key).then_with(|| order::compare(a, b)));
            let items =
                observations.iter().filter_map(|it| record_of(&mut reader, it).transpose()).collect::<Result<_>>()?;
            Ok(Found { items, doubts: Doubts { losses: reader.take_losses(), ..Doubts::default() } })
        };
        Ok(pieces.par_iter().map(read).collect::<Result<Vec<_>>>()?.into_iter().collect())
    }
}

/// For a record under a cluster-scoped key: whether it tells of some other namespace.
fn is_of_another(record: &Record, namespace: &str) -> bool {
    let Some(key) = record.subject.as_ref().map(|it| it.key()).filter(|key| key.namespace.is_empty()) else {
        return false;
    };
    // Events about nodes and volumes go to `default`, and do not say whose the volume is.
    let is_others_event = |home: &str| key.kind == kinds::VOLUME || !["", "default", namespace].contains(&home);
    let is_other = |object: Json| match object.get("kind").str() {
        kinds::EVENT => is_others_event(object.at(&["metadata", "namespace"]).str()),
        _ => !["", namespace].contains(&object.at(&["spec", "claimRef", "namespace"]).str()),
    };
    key.kind == kinds::NAMESPACE && key.name != namespace
        || record.echoed.as_ref().is_some_and(|it| is_others_event(&it.namespace))
        || json::parse(&mut record.json.clone().into_bytes(), is_other).unwrap_or_default()
}

fn claim(time: i64, events: Vec<Event>) -> Record {
    Record { time: Some(Time::from_nanos(time)), events, ..Record::default() }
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
    let Request { actor, user_agent, subresource } = body.request().clone();
    let is_echo = body.role() == Role::Remark && !body.notice_name.is_empty();
    Record {
        seq: entry.seq,
        time: Some(Time::from_nanos(entry.time)),
        subject: Some(observation.key().subject(&body.uid)),
        source: body.source().name().into(),
        r#type: if is_echo { body.watch_type().name().into() } else { String::new() },
        actor,
        user_agent,
        subresource,
        inferred: body.inferred,
        rewinds: body.rewinds(),
        remark: body.role() == Role::Remark,
        echoed: is_echo.then(|| Key::new(kinds::EVENT, &body.notice_namespace, &body.notice_name).subject("")),
        echoed_version: body.version().filter(|_| is_echo).map(|it| it.to_string()).unwrap_or_default(),
        ..Record::default()
    }
}

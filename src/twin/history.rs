//! The changes of a span, for timelines and replays, and of new arrivals, for following.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use kubetwin_storage::{KeyRange, Origin, Window};

use super::cursor::Cursor;
use super::{Answer, Page, Reading};
use crate::analysis::authorship;
use crate::analysis::describe::describe;
use crate::api::{self, GetTimelineRequest, Point, Scope};
use crate::error::{Error, Result};
use crate::event::key::{self, Key};
use crate::event::{Fact, kinds};
use crate::time::{HOUR, Time};
use crate::view::owner::{INTERMEDIATE_KINDS, belongs_to};
use crate::view::selector::Selector;
use crate::view::{Change, Heard};

const CHANGES_PER_PAGE: usize = 2_000;
const REORDERED_MAX: usize = 50_000;
/// Longer than an Event lives, and so longer than it can be listed again.
const ECHO_MEMORY: i64 = 4 * HOUR;

pub fn check_speed(speed: f64) -> Result<f64> {
    let is_usable = speed == 0.0 || (1e-3..f64::INFINITY).contains(&speed);
    is_usable.then_some(speed).ok_or_else(|| Error::invalid("the speed must be 0, or at least 0.001"))
}

/// Which changes someone wants.
#[derive(Clone)]
pub struct Interest {
    /// Empty for any.
    kind: String,
    namespace: String,
    name: String,
    selector: Selector,
    is_alone: bool,
}

impl Interest {
    pub fn new(reading: &Reading, kind: &str, scope: Scope) -> Result<Self> {
        let kind = if kind.is_empty() { String::new() } else { reading.kind_named(kind)? };
        if kind == kinds::EVENT {
            return Err(Error::invalid("Events are part of the history of what they are about")
                .advise("name that object, or use `get events`"));
        }
        let selector = scope.label_selector.parse()?;
        Ok(match kinds::lookup(&kind) {
            _ if kind == kinds::NAMESPACE && !scope.name.is_empty() => {
                Self { kind: String::new(), namespace: scope.name, name: String::new(), selector, is_alone: false }
            }
            Some(known) if !known.namespaced => {
                Self { kind, namespace: String::new(), name: scope.name, selector, is_alone: false }
            }
            _ => Self { kind, namespace: scope.namespace, name: scope.name, selector, is_alone: false },
        })
    }

    pub(super) fn without_dependents(self) -> Self {
        Self { is_alone: true, ..self }
    }

    fn has_dependents(&self) -> bool {
        !self.is_alone && !self.name.is_empty() && ![kinds::POD, kinds::NODE, ""].contains(&&*self.kind)
    }

    fn ranges(&self, reading: &Reading) -> Vec<KeyRange> {
        if self.kind.is_empty() {
            return if self.namespace.is_empty() {
                vec![key::all_subjects()]
            } else {
                reading.namespace_keys(&self.namespace)
            };
        }
        let dependents = INTERMEDIATE_KINDS
            .into_iter()
            .chain([kinds::POD])
            .filter(|kind| self.has_dependents() && *kind != self.kind);
        let mut ranges = reading.keys(&self.kind, &self.namespace, &self.name);
        ranges.extend(dependents.flat_map(|kind| reading.keys(kind, &self.namespace, "")));
        ranges
    }

    fn keep(&self, heard: Heard) -> Option<Noted> {
        let Heard::Change(change) = heard else { return None };
        let key = change.observation.key();
        let home = if key.kind == kinds::NAMESPACE { key.name } else { key.namespace };
        let is_here = [home, ""].contains(&&*self.namespace) || home.is_empty() && !self.kind.is_empty();
        let is_named = [key.kind, ""].contains(&&*self.kind) && [key.name, ""].contains(&&*self.name);
        let is_dependent =
            || self.has_dependents() && change.metadata.is_some_and(|it| belongs_to(it, &self.kind, &self.name));
        (is_here && (is_named || is_dependent()) && self.selector.selects(change.metadata)).then(|| Noted::new(change))
    }
}

/// A change, kept small until its page is asked for.
struct Noted {
    time: i64,
    seq: u64,
    key: Bytes,
    uid: Box<str>,
    actor: Box<str>,
    fact: Fact,
    previous: Option<Fact>,
    inferred: bool,
    created: Option<i64>,
    /// Which revision of a Kubernetes Event stated it.
    notice_version: Option<u128>,
}

impl Noted {
    fn new(change: Change) -> Self {
        let Change { observation, uid, fact, previous, inferred, .. } = change;
        Self {
            time: observation.time,
            seq: observation.entry.seq,
            key: Bytes::copy_from_slice(&observation.entry.key),
            uid: uid.into(),
            actor: authorship::of_event(&observation.body, fact).into(),
            fact: fact.clone(),
            previous: previous.cloned(),
            inferred,
            created: observation.body.created,
            notice_version: observation.body.version().filter(|_| !observation.body.notice_name.is_empty()),
        }
    }

    fn into_api(self) -> api::Change {
        let mut event = self.fact.to_event();
        if self.inferred && self.previous.is_none() && self.fact.is_declaration() {
            event.at = self.created.map(Time::from_seconds);
        }
        api::Change {
            time: Some(Time::from_nanos(self.time)),
            seq: self.seq,
            subject: Some(Key::decode(&self.key).subject(&self.uid)),
            family: self.fact.family().into(),
            summary: describe(&event, self.previous.as_deref()),
            event: Some(event),
            is_edit: self.previous.is_some() && self.fact.is_declaration(),
            inferred: self.inferred,
            actor: self.actor.into(),
        }
    }
}

/// The fold keeps no list of Events, so one that two sources saw is dropped here.
#[derive(Default)]
struct Echoes(HashMap<(Bytes, u128), i64>);

impl Echoes {
    fn drop_from(&mut self, changes: &mut Vec<Noted>) {
        let mut is_news = |it: &Noted, version| {
            self.0.insert((it.key.clone(), version), it.time).is_none_or(|last| it.time - last > ECHO_MEMORY)
        };
        changes.retain(|it| it.notice_version.is_none_or(|version| is_news(it, version)));
        if let Some(last) = changes.last().filter(|_| self.0.len() > self.0.capacity() / 4 * 3) {
            self.0.retain(|_, time| last.time - *time <= ECHO_MEMORY);
            self.0.reserve(self.0.len());
        }
    }
}

/// A dump shows everything at one moment, but its facts say when they came about.
fn at_own_times(mut pages: Answer<api::Change>) -> Answer<api::Change> {
    let (mut held, mut ready, mut moment) = (Vec::<api::Change>::new(), Vec::new().into_iter(), None);
    Box::new(std::iter::from_fn(move || {
        if ready.len() == 0 {
            let is_last = match pages.next() {
                Some(Ok(page)) => {
                    held.extend(page.items);
                    moment = Some(page.moment);
                    false
                }
                Some(Err(error)) => return Some(Err(error)),
                None if held.is_empty() => return None,
                None => true,
            };
            if is_last || held.len() >= REORDERED_MAX {
                for change in held.iter_mut().filter(|change| change.inferred) {
                    change.time = change.event.as_ref().and_then(|it| it.at).into_iter().chain(change.time).min();
                }
                held.sort_by_key(|change| change.time);
                ready = std::mem::take(&mut held).into_iter();
            }
        }
        Some(Ok(Page { moment: moment.clone()?, items: ready.by_ref().take(CHANGES_PER_PAGE).collect() }))
    }))
}

impl Reading {
    pub fn timeline(self: &Arc<Self>, request: GetTimelineRequest) -> Result<Answer<api::Change>> {
        let scope = request.scope.unwrap_or_default();
        let interest = Interest::new(self, &request.kind, scope.clone())?;
        let span = self.resolve_span(request.from, request.to)?;
        let (reading, mut pages, mut is_empty) = (self.clone(), at_own_times(self.changes(interest, span)?), true);
        Ok(Box::new(std::iter::from_fn(move || match pages.next() {
            Some(page) => Some(page.inspect(|page| is_empty &= page.items.is_empty())),
            // Something that existed and did not change has an empty timeline.
            None if std::mem::take(&mut is_empty) => reading.require(&request.kind, &scope, span).err().map(Err),
            None => None,
        })))
    }

    /// Fails if the scope names an object that did not exist at the end of the span.
    pub(super) fn require(self: &Arc<Self>, kind: &str, scope: &Scope, span: (i64, i64)) -> Result<()> {
        if scope.name.is_empty() || kind.is_empty() {
            return Ok(());
        }
        let kind = self.kind_named(kind)?;
        let is_named = |key: Key, _: &_| (key.name == scope.name).then_some(());
        let found = self.collect(&self.keys(&kind, &scope.namespace, &scope.name), span.1, is_named)?;
        if found.items.is_empty() {
            Err(self.missing(Key::new(&kind, &scope.namespace, &scope.name), span))
        } else {
            Ok(())
        }
    }

    pub fn replay(
        self: &Arc<Self>,
        interest: Interest,
        from: Option<Point>,
        to: Option<Point>,
    ) -> Result<Answer<api::Change>> {
        self.changes(interest, self.resolve_span(from, to)?)
    }

    pub(super) fn changes(self: &Arc<Self>, interest: Interest, span: (i64, i64)) -> Result<Answer<api::Change>> {
        let (reading, ranges) = (self.clone(), interest.ranges(self));
        let mut cursor = Cursor::at(&self.snapshot, &ranges, span.0 - 1)?;
        let (mut windows, mut echoes) = (self.windows_of(&ranges, span).into_iter(), Echoes::default());
        let mut waiting = Vec::new().into_iter();
        Ok(Box::new(std::iter::from_fn(move || {
            if waiting.len() == 0 {
                let mut changes =
                    match cursor.advance(&reading.snapshot, &ranges, windows.next()?, |heard| interest.keep(heard)) {
                        Ok(changes) => changes,
                        Err(error) => return Some(Err(error)),
                    };
                changes.sort_by(|a, b| (a.time, &a.key).cmp(&(b.time, &b.key)));
                echoes.drop_from(&mut changes);
                waiting = changes.into_iter();
            }
            let items = waiting.by_ref().take(CHANGES_PER_PAGE).map(Noted::into_api).collect();
            Some(Ok(Page {
                moment: reading.span_moment(span, (&interest.kind, &interest.namespace), &cursor.losses),
                items,
            }))
        })))
    }

    /// Cuts a span into spans that each hold a bounded number of the ranges' records.
    pub(super) fn windows_of(&self, ranges: &[KeyRange], (from, to): (i64, i64)) -> Vec<(i64, i64)> {
        let (mut windows, mut start, mut records) = (Vec::new(), from, 0.0);
        let share = self.snapshot.share_of(ranges, Window::between(from, to));
        for (time, weight) in self.snapshot.density(Window::between(from, to - 1)) {
            records += weight as f64 * share;
            if records >= self.tuning.window_records as f64 && time >= start {
                windows.push((start, time));
                (start, records) = (time + 1, 0.0);
            }
        }
        windows.push((start, to));
        windows
    }
}

/// Reports what each new record changed, in order of arrival.
pub struct Follower {
    interest: Interest,
    cursor: Cursor,
    echoes: Echoes,
}

impl Follower {
    /// Goes on from just after record `seq`.
    pub fn after(reading: &Reading, interest: Interest, seq: u64) -> Result<Self> {
        if seq > 0 && seq != reading.last_seq() {
            reading.observation(seq)?;
        }
        let cursor = reading.live.clone().filter(|live| live.seq == seq).unwrap_or_else(|| Cursor::unknowing(seq));
        Ok(Self { interest, cursor, echoes: Echoes::default() })
    }

    /// Passes over everything so far if a file was imported meanwhile, for a follower that wants only what is happening.
    pub fn skip_imports(&mut self, reading: &Reading) {
        if reading.snapshot.summaries().any(|it| it.origin() == Origin::Imported && it.last_seq > self.cursor.seq) {
            self.cursor = reading.live.clone().unwrap_or_else(|| Cursor::unknowing(reading.last_seq()));
        }
    }

    /// `None` once it has caught up with the reading.
    pub fn next(&mut self, reading: &Reading) -> Result<Option<Page<api::Change>>> {
        let last_seq = reading.last_seq().min(self.cursor.seq + reading.tuning.window_records);
        if last_seq <= self.cursor.seq {
            return Ok(None);
        }
        if last_seq < reading.last_seq() {
            self.cursor = Cursor::unknowing(self.cursor.seq);
        }
        let mut changes =
            self.cursor.follow(&reading.snapshot, last_seq, Some(|heard: Heard| self.interest.keep(heard)))?;
        changes.sort_by_key(|change| change.seq);
        self.echoes.drop_from(&mut changes);
        let end = reading.range()?.1;
        let moment = api::Moment { last_seq, ..reading.span_moment((end, end), ("", ""), &self.cursor.losses) };
        self.cursor =
            reading.live.clone().filter(|live| live.seq == last_seq).unwrap_or_else(|| Cursor::unknowing(last_seq));
        Ok(Some(Page { moment, items: changes.into_iter().map(Noted::into_api).collect() }))
    }
}

//! The twin as of one commit. A query holds one reading throughout, and makes its answer lazily.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use kubetwin_storage::{FORMAT_VERSION, KeyRange, Loss, Snapshot};

use super::cursor::Cursor;
use super::{Tuning, fold};
use crate::api::point::Point as PointKind;
use crate::api::{Gap, Moment, Point, StatusResponse};
use crate::error::{Error, ErrorKind, Result};
use crate::event::key::Key;
use crate::event::{Fact, Observation, kinds};
use crate::time::Time;
use crate::view::Cluster;
use crate::view::coverage::{self, About, Coverage};

pub struct Reading {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) live: Option<Cursor>,
    pub(super) tuning: Tuning,
    store_id: u64,
    coverage: OnceLock<Coverage>,
}

pub struct Page<T> {
    pub moment: Moment,
    pub items: Vec<T>,
}

/// Has at least one page. The work for a page is done when it is asked for.
pub type Answer<T> = Box<dyn Iterator<Item = Result<Page<T>>> + Send>;

/// What some subjects gave, and what is doubtful about it.
pub(super) struct Found<T> {
    pub items: Vec<T>,
    pub doubts: Doubts,
}

#[derive(Clone)]
pub(super) struct Doubts {
    pub losses: BTreeSet<Loss>,
    pub oldest_sighting: i64,
}

impl Default for Doubts {
    fn default() -> Self {
        Self { losses: BTreeSet::new(), oldest_sighting: i64::MAX }
    }
}

impl Doubts {
    pub fn merge(&mut self, other: Self) {
        self.losses.extend(other.losses);
        self.oldest_sighting = self.oldest_sighting.min(other.oldest_sighting);
    }
}

impl<T> FromIterator<Found<T>> for Found<T> {
    fn from_iter<I: IntoIterator<Item = Found<T>>>(parts: I) -> Self {
        let mut all = Self { items: Vec::new(), doubts: Doubts::default() };
        for part in parts {
            all.items.extend(part.items);
            all.doubts.merge(part.doubts);
        }
        all
    }
}

impl StatusResponse {
    pub fn store_bytes(&self) -> u64 {
        self.segment_bytes + self.checkpoint_bytes + self.write_ahead_bytes
    }
}

impl Reading {
    pub(super) fn new(snapshot: Arc<Snapshot>, live: Option<Cursor>, tuning: Tuning, store_id: u64) -> Arc<Self> {
        Arc::new(Self { snapshot, live, tuning, store_id, coverage: OnceLock::new() })
    }

    pub fn last_seq(&self) -> u64 {
        self.snapshot.last_seq()
    }

    pub fn is_live(&self) -> bool {
        self.live.is_some()
    }

    /// Its range, and how many records each kind has.
    pub(super) fn extent(&self) -> (Option<Time>, Option<Time>, BTreeMap<String, u64>) {
        let (from, to) = self.snapshot.span().unzip();
        let subjects = self.snapshot.families().into_iter().filter(|(kind, _)| !kind.is_empty());
        let kinds = subjects.map(|(kind, records)| (kind.to_owned(), records)).collect();
        (from.map(Time::from_nanos), to.map(Time::from_nanos), kinds)
    }

    pub fn status(&self) -> StatusResponse {
        let (snapshot, (from, to, kinds)) = (&self.snapshot, self.extent());
        StatusResponse {
            from,
            to,
            records: kinds.values().sum(),
            last_seq: snapshot.last_seq(),
            kinds,
            gaps: self.all_gaps(),
            segments: snapshot.summaries().count() as u64,
            segment_bytes: snapshot.segment_bytes(),
            checkpoints: snapshot.checkpoints().len() as u64,
            checkpoint_bytes: snapshot.checkpoint_bytes(),
            write_ahead_bytes: snapshot.write_ahead_bytes(),
            expired_until: snapshot.horizon().map(Time::from_nanos),
            format: FORMAT_VERSION,
            store_id: format!("{:016x}", self.store_id),
            ..StatusResponse::default()
        }
    }

    pub(super) fn all_gaps(&self) -> Vec<Gap> {
        self.coverage().gaps(("", "")).into_iter().chain(self.snapshot.losses().map(gap_of)).collect()
    }

    pub fn range(&self) -> Result<(i64, i64)> {
        let empty =
            || Error::new(ErrorKind::OutOfRange, "the record is empty").advise("import or append something first");
        self.snapshot.span().ok_or_else(empty)
    }

    /// The end of the record, if no point is given.
    pub fn resolve(&self, point: Option<Point>) -> Result<i64> {
        let (start, end) = self.range()?;
        let time = self.time_of(point)?.unwrap_or(end);
        if (start..=end).contains(&time) { Ok(time) } else { Err(self.outside(time)) }
    }

    /// A span may reach past the record, as long as they overlap.
    pub(super) fn resolve_span(&self, from: Option<Point>, to: Option<Point>) -> Result<(i64, i64)> {
        let (start, end) = self.range()?;
        match (self.time_of(from)?, self.time_of(to)?) {
            (Some(from), Some(to)) if from > to => {
                let (from, to) = (Time::from_nanos(from), Time::from_nanos(to));
                Err(Error::invalid(format!("the span ends at {to}, before it starts at {from}")))
            }
            (Some(from), _) if from > end => Err(self.outside(from)),
            (_, Some(to)) if to < start => Err(self.outside(to)),
            (from, to) => Ok((from.unwrap_or(start).max(start), to.unwrap_or(end).min(end))),
        }
    }

    fn time_of(&self, point: Option<Point>) -> Result<Option<i64>> {
        Ok(match point.and_then(|point| point.point) {
            Some(PointKind::Time(time)) => Some(time.as_nanos()),
            Some(PointKind::Seq(seq)) => Some(self.observation(seq)?.time),
            None => None,
        })
    }

    fn outside(&self, time: i64) -> Error {
        let (start, end) = self.snapshot.span().unwrap_or_default();
        outside_record(Time::from_nanos(time), (Time::from_nanos(start), Time::from_nanos(end)))
    }

    pub(super) fn observation(&self, seq: u64) -> Result<Observation> {
        let last = self.last_seq();
        fold::observations(self.snapshot.reader().arrivals(seq, seq)?)?.pop().ok_or_else(|| match seq {
            1.. if seq <= self.snapshot.expired_seq() => {
                Error::new(ErrorKind::OutOfRange, format!("record {seq} has expired"))
            }
            1.. if seq <= last => {
                Error::new(ErrorKind::DataLoss, format!("record {seq} is lost")).advise("run `kubetwin verify`")
            }
            _ => Error::new(ErrorKind::OutOfRange, format!("there is no record {seq}; the last is {last}")),
        })
    }

    pub fn stored_kinds(&self) -> impl Iterator<Item = &str> {
        self.snapshot.families().into_keys().filter(|kind| !kind.is_empty())
    }

    /// The kind that a word such as `po` names.
    pub(super) fn kind_named(&self, word: &str) -> Result<String> {
        let all: Vec<_> = kinds::KNOWN.iter().map(|known| known.kind).chain(self.stored_kinds()).collect();
        let found =
            all.iter().find(|kind| **kind == word).or_else(|| all.iter().find(|kind| kinds::is_named(kind, word)));
        found.map(|&kind| kind.into()).ok_or_else(|| {
            let plurals: Vec<_> = all.iter().map(|kind| kinds::plural(kind)).collect();
            let near = super::missing::nearest(word, plurals.iter().map(String::as_str));
            Error::not_found(format!("the record has no kind {word:?}")).hint(
                near.map_or("`kubetwin status` lists the kinds that it has".into(), |near| {
                    format!("did you mean {near}?")
                }),
            )
        })
    }

    /// The keys of a kind's objects. An empty namespace or name stands for all.
    pub(super) fn keys(&self, kind: &str, namespace: &str, name: &str) -> Vec<KeyRange> {
        let (scoped, unscoped) = (Key::new(kind, namespace, name).range(true), Key::new(kind, "", name).range(false));
        match kinds::lookup(kind).map(|known| known.namespaced) {
            Some(false) => vec![unscoped],
            None if !namespace.is_empty() => vec![unscoped, scoped],
            _ => vec![scoped],
        }
    }

    /// The state of some ranges of subjects at a time. It may hold others too.
    pub(super) fn cluster(&self, ranges: &[KeyRange], at: i64) -> Result<(Cluster, Doubts)> {
        let cursor = self.live_at(at).cloned().map_or_else(|| Cursor::at(&self.snapshot, ranges, at), Ok)?;
        Ok((cursor.cluster, Doubts { losses: (*cursor.losses).clone(), ..Doubts::default() }))
    }

    /// The node of a pod that exists now, if the views are live.
    pub fn node_of(&self, pod: Key) -> Option<&str> {
        Some(self.live.as_ref()?.cluster.subjects.get(&*pod.encode())?.state.living()?.node_name())
    }

    pub(super) fn keys_of(&self, kinds: &[&str], namespace: &str) -> Vec<KeyRange> {
        kinds.iter().flat_map(|kind| self.keys(kind, namespace, "")).collect()
    }

    pub(super) fn live_at(&self, at: i64) -> Option<&Cursor> {
        self.live.as_ref().filter(|_| self.snapshot.span().is_none_or(|(_, end)| at >= end))
    }

    /// For an answer about one moment that rests on objects of these kinds.
    pub(super) fn moment(&self, at: i64, namespace: &str, kinds: &[(&str, &Doubts)]) -> Moment {
        let (coverage, mut gaps) = (self.coverage(), Vec::new());
        for &(kind, doubts) in kinds {
            let about = (kind, if kinds::lookup(kind).is_some_and(|known| !known.namespaced) { "" } else { namespace });
            let is_appended = || !coverage.knows((kind, "")) && self.snapshot.families().contains_key(kind);
            if coverage.knows(about) || is_appended() {
                gaps.extend(coverage.gaps_at(about, at, doubts.oldest_sighting));
                gaps.extend(coverage.other_namespaces(about));
            } else {
                gaps.extend(self.snapshot.span().map(|(start, end)| coverage::unwatched(about, start, end)));
            }
        }
        self.moment_with(at, gaps, kinds.iter().flat_map(|(_, doubts)| &doubts.losses))
    }

    pub(super) fn span_moment<'a>(&'a self, (from, to): (i64, i64), about: About, met: &'a BTreeSet<Loss>) -> Moment {
        let mut gaps = self.coverage().gaps(about);
        gaps.retain(|gap| gap.nanos().0 < to && gap.nanos().1 > from);
        gaps.extend(self.coverage().other_namespaces(about));
        self.moment_with(to, gaps, met)
    }

    /// A lost record bears on every later moment, because it may have been its subject's last.
    fn moment_with<'a>(&'a self, at: i64, mut gaps: Vec<Gap>, met: impl IntoIterator<Item = &'a Loss>) -> Moment {
        // The end of the record would lie later without a loss that comes after it.
        let is_at_end = self.snapshot.span().is_none_or(|(_, end)| at >= end);
        let losses: BTreeSet<_> =
            self.snapshot.losses().chain(met).filter(|loss| loss.first_time <= at || is_at_end).collect();
        gaps.extend(losses.into_iter().map(gap_of));
        Moment { time: Some(Time::from_nanos(at)), last_seq: self.last_seq(), gaps }
    }

    /// What sources have said of what they saw.
    pub(super) fn claims(&self) -> Vec<Fact> {
        let pinned = self.snapshot.pinned().into_iter().filter_map(Observation::decode);
        pinned.flat_map(|observation| observation.facts().collect::<Vec<_>>()).collect()
    }

    pub(super) fn coverage(&self) -> &Coverage {
        let (range, horizon) = (|| self.snapshot.span().unwrap_or_default(), self.snapshot.horizon());
        self.coverage.get_or_init(|| Coverage::new(range(), horizon, self.claims().iter().map(|fact| &**fact)))
    }
}

pub fn outside_record(time: Time, (start, end): (Time, Time)) -> Error {
    let side = if time < start { "before" } else { "after" };
    Error::new(ErrorKind::OutOfRange, format!("{time} is {side} the record, which runs from {start} to {end}"))
}

pub(super) fn gap_of(loss: &Loss) -> Gap {
    let known = |time: i64| Some(Time::from_nanos(time)).filter(|time| time.is_recordable());
    let reason = format!("{} records in {} are damaged or missing", loss.records, loss.file);
    Gap { from: known(loss.first_time), to: known(loss.last_time), kinds: Vec::new(), reason }
}

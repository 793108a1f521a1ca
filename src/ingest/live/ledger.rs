//! What each watch saw and missed, written to the log every few seconds.
//!
//! A watch is always in one span, watched or missed. Restating the open spans tells a quiet cluster
//! from a dead recorder, and says where each watch can resume.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::Notify;

use super::Sink;
use crate::api::{Coverage, Event};
use crate::error::Result;
use crate::event::{Body, CoverageState, Role, Source, What, key};
use crate::time::Time;

const INTERVAL: Duration = Duration::from_secs(5);
/// One outage changes many spans at once.
const SETTLE: Duration = Duration::from_millis(100);

/// A resource and a namespace.
pub(super) type SourceId = (String, String);

pub struct Ledger {
    book: Mutex<Book>,
    changed: Notify,
    /// Seconds from receiving a change to its being durable and in the views.
    pub lag: Histogram,
}

#[derive(Default)]
struct Book {
    open: BTreeMap<SourceId, Span>,
    /// Ended, and not yet written.
    closed: Vec<Event>,
    /// Only the newest record of a name is looked at, so a name ends with a record that closes a span.
    name: Option<Time>,
    gaps: BTreeMap<String, u64>,
}

struct Span {
    kind: String,
    from: Time,
    /// Why it is missed.
    reason: Option<String>,
    resource_version: String,
    /// Its watch is still on its first try since the recorder started.
    is_starting: bool,
}

pub struct Health {
    pub kind: String,
    pub is_watched: bool,
    pub gaps: u64,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            book: Mutex::default(),
            changed: Notify::new(),
            lag: Histogram::new(exponential_buckets(0.001, 2.5, 10)),
        }
    }
}

impl Span {
    fn claim(&self, (resource, namespace): &SourceId, to: Time) -> Event {
        let claim = Coverage {
            state: if self.reason.is_some() { CoverageState::Missed } else { CoverageState::Watched }.into(),
            from: Some(self.from),
            to: Some(to.max(self.from)),
            kinds: vec![self.kind.clone()],
            namespaces: (!namespace.is_empty()).then(|| namespace.clone()).into_iter().collect(),
            resource: resource.clone(),
            resource_version: self.resource_version.clone(),
        };
        Event { reason: self.reason.clone().unwrap_or_default(), ..What::Coverage(claim.into()).at(None) }
    }
}

impl Ledger {
    /// Ready once every watch has caught up or has failed to. An outage is when the twin is needed most.
    pub fn is_ready(&self) -> bool {
        let book = self.book.lock();
        !book.open.is_empty() && !book.open.values().any(|span| span.is_starting)
    }

    pub fn health(&self) -> Vec<Health> {
        let book = self.book.lock();
        let mut kinds = BTreeMap::new();
        book.open.values().for_each(|span| *kinds.entry(&span.kind).or_insert(true) &= span.reason.is_none());
        let health = |(kind, is_watched): (&String, _)| Health {
            kind: kind.clone(),
            is_watched,
            gaps: book.gaps.get(kind).copied().unwrap_or_default(),
        };
        kinds.into_iter().map(health).collect()
    }

    /// Opens a source's first span, which is missed until its watch has caught up.
    pub(super) fn begin(&self, id: &SourceId, kind: &str, from: Time, reason: &str, resource_version: &str) {
        let span = Span {
            kind: kind.into(),
            from,
            reason: Some(reason.into()),
            resource_version: resource_version.into(),
            is_starting: true,
        };
        self.book.lock().open.entry(id.clone()).or_insert(span);
    }

    /// Call it only once everything up to that version is durable.
    pub(super) fn advance(&self, id: &SourceId, resource_version: &str) {
        self.book
            .lock()
            .open
            .get_mut(id)
            .into_iter()
            .for_each(|span| resource_version.clone_into(&mut span.resource_version));
    }

    /// With no reason the source is watched from that time on. Returns whether that is a change.
    pub(super) fn turn(&self, id: &SourceId, at: Time, reason: Option<&str>) -> bool {
        let Book { open, closed, gaps, .. } = &mut *self.book.lock();
        let Some(span) = open.get_mut(id) else { return false };
        span.is_starting = false;
        if span.reason.as_deref() == reason {
            return false;
        }
        if span.reason.is_none() {
            *gaps.entry(span.kind.clone()).or_default() += 1;
        }
        closed.push(span.claim(id, at));
        (span.from, span.reason) = (at.max(span.from), reason.map(String::from));
        self.changed.notify_one();
        true
    }

    /// For a resource that the cluster does not have: there is nothing to miss.
    pub(super) fn end(&self, id: &SourceId) {
        let Book { open, closed, .. } = &mut *self.book.lock();
        closed.extend(open.remove(id).filter(|span| !span.is_starting).map(|span| span.claim(id, Time::now())));
    }

    pub(super) async fn keep(&self, sink: &impl Sink) {
        loop {
            tokio::time::timeout(INTERVAL, self.changed.notified()).await.ok();
            tokio::time::sleep(SETTLE).await;
            // What cannot be written now is written with the next.
            self.write(sink).await.ok();
        }
    }

    pub(super) async fn write(&self, sink: &impl Sink) -> Result<()> {
        let now = Time::now();
        let (name, closed, events) = {
            let book = &mut *self.book.lock();
            let open = book.open.iter().map(|(id, span)| span.claim(id, now));
            (
                *book.name.get_or_insert(now),
                book.closed.len(),
                book.closed.iter().cloned().chain(open).collect::<Vec<_>>(),
            )
        };
        let body = Body::new(Role::Statement, Source::Watch);
        sink.commit(vec![body.into_record(
            &key::coverage(&format!("recorder {name}")),
            now,
            &events.into_iter().collect(),
        )])
        .await?;
        let mut book = self.book.lock();
        book.closed.drain(..closed);
        book.name.take_if(|_| closed > 0);
        Ok(())
    }
}

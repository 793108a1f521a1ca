//! The watch of one resource in one namespace, or in all. Every way to recover is in `step`.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use kubetwin_storage::Record;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::api_server::{Failure, Resource, escape, silence};
use super::intake::read_available;
use super::leases::Leases;
use super::ledger::SourceId;
use super::{Recorder, Sink};
use crate::api::Coverage;
use crate::error::{Error, ErrorKind, Result};
use crate::event::key::Key;
use crate::event::{self, CoverageState, WatchType, kinds};
use crate::ingest::translate::record_of_removal;
use crate::ingest::{Sighting, record_of};
use crate::json::{self, Json};
use crate::time::Time;

const PAGE_OBJECTS: usize = 500;
/// As client-go backs off.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(800), Duration::from_secs(30));
const LOOK_AGAIN: Duration = Duration::from_secs(10);
/// Short, because the end of a watch is the only sign that a quiet connection is alive.
const WATCH_SECONDS: std::ops::Range<u64> = 60..90;
const WATCH_GRACE: Duration = Duration::from_secs(10);
/// A resumed watch has caught up at its first pause this long, and is taken to after ten times that.
const LULL: Duration = Duration::from_millis(200);

const NOT_RUNNING: &str = "the recorder was not running";
const UNREADABLE: &str = "the API server could not be read";
const FIRST_LIST: &str = "the first list was being read";
const EXPIRED: &str = "the API server no longer had the changes (410 Gone), so only their outcome is known";

enum State {
    Discovering,
    Listing(Resource),
    Watching(Resource),
}

enum Trouble {
    Server(Failure),
    Store(Error),
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Server(failure)
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

pub(super) struct Source<S> {
    recorder: Arc<Recorder<S>>,
    id: SourceId,
    /// Everything up to this version is durable. Empty before the first list.
    version: String,
    /// When the last run last knew this source's state.
    last_run: Option<Time>,
    /// Since when nothing is known to have arrived, if that was before the failure showed.
    deaf_since: Option<Time>,
    failures: u32,
    /// How many more refusals to take for the API server's starting up, which has it refuse everything.
    refusals_excused: u32,
    leases: Option<Leases>,
}

impl<S: Sink> Source<S> {
    pub fn new(
        recorder: Arc<Recorder<S>>,
        resource: &str,
        namespace: &str,
        claims: &[Coverage],
        is_leases: bool,
    ) -> Self {
        let is_ours =
            |claim: &&Coverage| claim.resource == resource && claim.namespaces.first().map_or("", |it| it) == namespace;
        let last = claims
            .iter()
            .filter(is_ours)
            .max_by_key(|claim| (claim.to, claim.from, claim.state() == CoverageState::Watched));
        let version = last.filter(|_| !is_leases).map(|claim| claim.resource_version.clone()).unwrap_or_default();
        let (id, last_run) = ((resource.into(), namespace.into()), last.and_then(|claim| claim.to));
        let source = Self {
            recorder,
            id,
            version,
            last_run,
            deaf_since: None,
            failures: 0,
            refusals_excused: 0,
            leases: is_leases.then(Leases::default),
        };
        let known =
            kinds::KNOWN.iter().find(|known| known.kind != kinds::CLONE_SET && kinds::is_named(known.kind, resource));
        if let Some(kind) =
            last.and_then(|claim| claim.kinds.first().map(String::as_str)).or(known.map(|known| known.kind))
        {
            source.begin(kind);
        }
        source
    }

    fn begin(&self, kind: &str) {
        let (from, reason) = self.last_run.map_or((Time::now(), FIRST_LIST), |time| (time, NOT_RUNNING));
        self.recorder.ledger.begin(&self.id, kind, from, reason, &self.version);
    }

    /// Of the sources for one resource, only the first goes on if it turns out to have no namespaces.
    pub async fn run(mut self, is_first: bool) -> Result<()> {
        let mut state = State::Discovering;
        loop {
            state = self.step(state).await?;
            if let State::Listing(resource) | State::Watching(resource) = &state
                && !resource.namespaced
                && !is_first
            {
                self.recorder.ledger.end(&self.id);
                return Ok(());
            }
        }
    }

    async fn step(&mut self, state: State) -> Result<State> {
        let outcome = match &state {
            State::Discovering => self.discover().await,
            State::Listing(resource) => self.list(resource).await.map(|()| State::Watching(resource.clone())),
            State::Watching(resource) => self.watch(resource).await.map(|()| State::Watching(resource.clone())),
        };
        let trouble = match outcome {
            Ok(next) => return Ok(next),
            Err(trouble) => trouble,
        };
        let name = self.id.0.clone();
        let (reason, detail) = match (trouble, state) {
            (Trouble::Server(Failure::Expired), State::Listing(resource) | State::Watching(resource)) => {
                self.miss(EXPIRED, "listing again");
                if self.failures > 0 {
                    self.back_off().await;
                }
                self.failures += 1;
                return Ok(State::Listing(resource));
            }
            (Trouble::Server(Failure::Forbidden | Failure::NotFound), _) if self.refusals_excused > 0 => {
                self.refusals_excused -= 1;
                (UNREADABLE.into(), "it refused the request".into())
            }
            (Trouble::Server(Failure::NotFound), _) => {
                if std::mem::take(&mut self.failures) == 0 && !super::DEFAULT_RESOURCES.contains(&&*name) {
                    warn!(resource = name, "the cluster has no such resource; it is recorded if it appears");
                }
                self.recorder.ledger.end(&self.id);
                (self.last_run, self.failures) = (None, 1);
                self.version.clear();
                sleep(LOOK_AGAIN).await;
                return Ok(State::Discovering);
            }
            (Trouble::Server(Failure::Forbidden), _) => {
                (format!("RBAC forbade reading {name}"), "grant list and watch".into())
            }
            (Trouble::Server(Failure::Other(detail)), _) => (UNREADABLE.into(), detail),
            (Trouble::Server(Failure::Expired), _) => (UNREADABLE.into(), "status 410".into()),
            (Trouble::Store(error), _) if error.kind == ErrorKind::Precondition => return Err(error),
            (Trouble::Store(error), _) if error.kind == ErrorKind::Exhausted => {
                ("the disk was full".into(), error.message)
            }
            (Trouble::Store(error), _) => ("the store could not be written".into(), error.message),
        };
        self.miss(&reason, &detail);
        self.back_off().await;
        self.failures += 1;
        // What was learnt of Leases may not have been stored, and their timers have run on.
        if let Some(leases) = &mut self.leases {
            (*leases, self.version) = Default::default();
        }
        Ok(State::Discovering)
    }

    /// Logs only a change, so that a forbidden resource is named once.
    fn miss(&mut self, reason: &str, detail: &str) {
        if self.recorder.ledger.turn(&self.id, self.deaf_since.take().unwrap_or_else(Time::now), Some(reason)) {
            warn!(resource = self.id.0, namespace = self.id.1, detail, "a gap begins: {reason}");
        }
    }

    fn catch_up(&mut self) {
        if self.recorder.ledger.turn(&self.id, Time::now(), None) {
            info!(resource = self.id.0, namespace = self.id.1, "watching");
        }
    }

    async fn back_off(&self) {
        let ceiling = BACKOFF.0.saturating_mul(1 << self.failures.min(8)).min(BACKOFF.1);
        sleep(ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }

    async fn discover(&mut self) -> Result<State, Trouble> {
        self.recorder.sink.check_room()?;
        let resource = self.recorder.server.discover(&self.id.0).await?;
        self.begin(&kinds::qualified(&resource.api_version, &resource.kind));
        self.identify_cluster().await?;
        Ok(if self.version.is_empty() { State::Listing(resource) } else { State::Watching(resource) })
    }

    /// The store refuses a `kube-system` that is not the one it has. The same address can come to
    /// serve another cluster, so this runs after every break.
    async fn identify_cluster(&self) -> Result<(), Trouble> {
        let sighting = Sighting::new(Time::now(), event::Source::Watch, WatchType::Added);
        match self
            .recorder
            .server
            .get("/api/v1/namespaces/kube-system", |namespace| self.changed(namespace, kinds::NAMESPACE, sighting))
            .await
        {
            Ok(record) => self.commit(record.into_iter().collect()).await,
            Err(Failure::Forbidden | Failure::NotFound) => Ok(()),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn commit(&self, records: Vec<Record>) -> Result<(), Trouble> {
        if !records.is_empty() {
            self.recorder.sink.check_room()?;
            self.recorder.sink.commit(records).await?;
        }
        Ok(())
    }

    fn translate(&self, object: Json, sighting: Sighting) -> Option<Record> {
        let name = object.at(&["metadata", "name"]).str();
        let record = record_of(object, sighting, &self.recorder.redactor);
        record
            .inspect_err(|problem| warn!(resource = self.id.0, name, "an object is left out: {problem}"))
            .ok()
            .map(|it| it.0)
    }

    /// The record of a listed object, unless the store has that revision.
    fn changed(&self, object: Json, kind: &str, sighting: Sighting) -> Option<Record> {
        let metadata = object.get("metadata");
        let version = metadata.get("resourceVersion").str().parse::<u128>().ok();
        let known =
            self.recorder.sink.known(Key::new(kind, metadata.get("namespace").str(), metadata.get("name").str()));
        let known = known.filter(|known| known.uid == metadata.get("uid").str()).and_then(|known| known.version);
        // The views keep no Events, but the watch saw all of them up to its last version.
        let is_seen_event =
            kind == kinds::EVENT && version.zip(self.version.parse().ok()).is_some_and(|(it, seen)| it <= seen);
        if is_seen_event || version.is_some() && version == known {
            return None;
        }
        self.translate(
            object,
            Sighting { rewinds: version.is_some() && version < known && kind != kinds::NAMESPACE, ..sighting },
        )
    }

    /// Stores each page as it comes, because a whole list can be larger than memory. The gap stays
    /// open meanwhile, and only a whole list proves a deletion.
    async fn list(&mut self, resource: &Resource) -> Result<(), Trouble> {
        let (recorder, kind) = (self.recorder.clone(), kinds::qualified(&resource.api_version, &resource.kind));
        let sighting = || Sighting {
            api_version: &resource.api_version,
            kind: &resource.kind,
            ..Sighting::new(Time::now(), event::Source::Watch, WatchType::Added)
        };
        let (mut listed, mut token, mut version) = (HashSet::new(), String::new(), String::new());
        while version.is_empty() || !token.is_empty() {
            let path = format!("{}?limit={PAGE_OBJECTS}&continue={}", resource.path(&self.id.1), escape(&token));
            let read = |page: Json| {
                (token, version) =
                    (page.at(&["metadata", "continue"]).string(), page.at(&["metadata", "resourceVersion"]).string());
                let (sighting, mut records) = (sighting(), Vec::new());
                for object in page.get("items").items() {
                    let metadata = object.get("metadata");
                    listed
                        .insert(Key::new(&kind, metadata.get("namespace").str(), metadata.get("name").str()).encode());
                    records.extend(match &mut self.leases {
                        Some(leases) => leases.see(object, WatchType::Added, &recorder.sink),
                        None => self.changed(object, &kind, sighting),
                    });
                }
                records
            };
            let records = recorder.server.get(&path, read).await?;
            if version.is_empty() {
                return Err(Failure::Other("its list has no resourceVersion".into()).into());
            }
            self.commit(records).await?;
        }
        if self.leases.is_none() {
            let vanished = recorder.sink.living(&kind, &self.id.1, |key| !listed.contains(&key.encode()))?;
            let inferred = Sighting { inferred: true, ..sighting() };
            let removals =
                vanished.iter().filter_map(|subject| record_of_removal(subject, inferred, &recorder.redactor).ok());
            self.commit(removals.map(|(record, _)| record).collect()).await?;
        }
        self.advance(version);
        Ok(())
    }

    fn advance(&mut self, version: String) {
        self.recorder.ledger.advance(&self.id, &version);
        self.version = version;
    }

    /// Returns when the server ends the watch, as it routinely does.
    async fn watch(&mut self, resource: &Resource) -> Result<(), Trouble> {
        let (seconds, version) = (fastrand::u64(WATCH_SECONDS), escape(&self.version));
        let query = format!("watch=true&allowWatchBookmarks=true&resourceVersion={version}&timeoutSeconds={seconds}");
        self.deaf_since = Some(Time::now());
        let mut stream = self.recorder.server.open(&format!("{}?{query}", resource.path(&self.id.1))).await?;
        let (opened, mut heard, mut pending) = (Instant::now(), self.deaf_since.take(), Vec::new());
        let mut is_caught_up = false;
        loop {
            let patience = if is_caught_up { Duration::from_secs(1) } else { LULL };
            let arrived = read_available(&mut stream, &mut pending, patience).await;
            if arrived.is_some() {
                let received = (Time::now(), Instant::now());
                self.deaf_since = Some(received.0);
                self.store(&mut pending, resource, received).await?;
                heard = self.deaf_since.take();
            }
            let arrived = arrived.transpose()?;
            if arrived == Some(false) {
                // A server that hangs up at once is not to be called again at once.
                return if opened.elapsed() < LULL * 5 && !is_caught_up {
                    Err(Failure::Other("it ended the watch".into()).into())
                } else {
                    Ok(())
                };
            } else if opened.elapsed() > Duration::from_secs(seconds) + WATCH_GRACE {
                self.deaf_since = heard;
                return Err(silence().into());
            } else if !is_caught_up && (arrived.is_none() || opened.elapsed() > LULL * 10) {
                (is_caught_up, self.failures, self.refusals_excused) = (true, 0, 3);
                self.catch_up();
            }
            let stopped = self.leases.as_mut().map(Leases::newly_stopped).unwrap_or_default();
            self.commit(stopped).await?;
        }
    }

    /// Takes the whole lines out of `pending`, and stores their changes.
    async fn store(
        &mut self,
        pending: &mut Vec<u8>,
        resource: &Resource,
        (time, instant): (Time, Instant),
    ) -> Result<(), Trouble> {
        let whole = memchr::memrchr(b'\n', pending).map_or(0, |end| end + 1);
        let (mut records, mut version, mut failure) = (Vec::new(), None, None);
        let mut read = |frame: Json| {
            let (object, name) = (frame.get("object"), frame.get("type").str());
            if name == "ERROR" {
                return Some(Failure::of(object.get("code").count(), object));
            }
            version = object.at(&["metadata", "resourceVersion"]).as_str().map(String::from).or(version.take());
            let sighting = Sighting::new(time, event::Source::Watch, WatchType::named(name)?);
            records.extend(match &mut self.leases {
                Some(leases) => leases.see(object, sighting.watch_type, &self.recorder.sink),
                None => self.translate(
                    object,
                    Sighting { api_version: &resource.api_version, kind: &resource.kind, ..sighting },
                ),
            });
            None
        };
        for line in pending[..whole].split_mut(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            // Resuming would meet the same line again. A list gets past it.
            failure = json::parse(line, &mut read).unwrap_or(Some(Failure::Expired));
            if failure.is_some() {
                break;
            }
        }
        pending.drain(..whole);
        let has_records = !records.is_empty();
        self.commit(records).await?;
        if has_records {
            self.recorder.ledger.lag.observe(instant.elapsed().as_secs_f64());
        }
        version.into_iter().for_each(|version| self.advance(version));
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }
}

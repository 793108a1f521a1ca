//! Reads one file or archive into runs of records: one thread frames, all cores translate, one gathers, one stores.

use std::io::Read;
use std::mem;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use kubetwin_storage::{PINNED_PREFIX, Record};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::document::{Harvest, PROBLEMS_LISTED_MAX, Seen};
use super::dump::{Dump, Pack};
use super::feed::{Fed, Finding, feed};
use super::node_log::Clock;
use super::{Redactor, Sighting, lean};
use crate::api::{ImportResponse, Problem};
use crate::error::Result;
use crate::event::{CoverageState, Observation, Source, WatchType};
use crate::json;
use crate::time::Time;

/// Enough to keep the cores busy while the thread that frames waits for one.
const CHUNKS_AHEAD: usize = 8;
/// One thread reads the file, and cannot feed more than these. Each further one would only take memory.
const CORES_MAX: usize = 8;
const OTHER_FILES: &str = "files that hold no objects, audit entries or node logs";

pub struct ImportOptions {
    /// When the file's lists were taken, if that is known.
    pub listed_at: Option<Time>,
    /// The memory of the records in one run.
    pub run_bytes: usize,
}

pub struct Run {
    pub records: Vec<Record>,
    /// The earliest moment that they show. Records before it are only the grounds of the state then.
    pub opens: i64,
    pub is_last: bool,
}

/// The summary does not say how many records were new.
pub fn import(
    file: impl Read + Send,
    options: &ImportOptions,
    redactor: &Redactor,
    mut store: impl FnMut(Run) -> Result<()> + Send,
) -> Result<ImportResponse> {
    let cores = ThreadPoolBuilder::new().num_threads(rayon::current_num_threads().min(CORES_MAX)).build();
    let cores = &cores.map_err(std::io::Error::other)?;
    thread::scope(|scope| {
        let (runs, to_store) = mpsc::sync_channel::<Run>(0);
        let storer = scope.spawn(move || to_store.into_iter().try_for_each(|run| cores.install(|| store(run))));
        let clock = Clock::until(options.listed_at.unwrap_or_else(Time::now));
        let (fed, to_gather) = mpsc::sync_channel(CHUNKS_AHEAD);
        let gatherer = scope.spawn(move || {
            let mut importer = Importer::new(options, redactor, cores, clock, runs);
            to_gather.into_iter().try_for_each(|fed| importer.take(fed))?;
            importer.finish()
        });
        let read = feed(file, clock, redactor, cores, fed);
        let summary = gatherer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        storer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        read?;
        Ok(summary.expect("it stops early only when storing fails"))
    })
}

/// As opposed to the coverage and the history that are worked out from it.
pub fn is_read_from_file(record: &Record) -> bool {
    let is_inferred = || Observation::decode(record.entry.clone()).is_some_and(|it| it.body.inferred);
    !record.evidence.is_empty() || record.entry.key[0] != PINNED_PREFIX && !is_inferred()
}

struct Importer<'a> {
    options: &'a ImportOptions,
    redactor: &'a Redactor,
    cores: &'a ThreadPool,
    runs: SyncSender<Run>,
    run: Vec<Record>,
    run_bytes: usize,
    run_grounds: Vec<(Record, Time)>,
    clock: Clock,
    file: OpenFile,
    dump: Dump,
    watched: Seen,
    all: Seen,
    summary: ImportResponse,
}

#[derive(Default)]
struct OpenFile {
    path: Arc<str>,
    /// The items of the open list, and the untimed documents outside any list.
    items: Vec<Pack>,
    loose: Vec<Pack>,
    /// In a bundle, only a file with some evidence in it can have bad records.
    has_evidence: bool,
    rejected: u64,
    problems: Vec<Problem>,
}

impl OpenFile {
    fn note(&mut self, rejected: u64, problems: impl IntoIterator<Item = Problem>) {
        self.rejected += rejected;
        self.problems.extend(problems);
        self.problems.truncate(PROBLEMS_LISTED_MAX);
    }
}

impl<'a> Importer<'a> {
    fn new(
        options: &'a ImportOptions,
        redactor: &'a Redactor,
        cores: &'a ThreadPool,
        clock: Clock,
        runs: SyncSender<Run>,
    ) -> Self {
        let (run, file, dump, watched, all, summary) = Default::default();
        Self {
            options,
            redactor,
            cores,
            runs,
            run,
            run_bytes: 0,
            run_grounds: Vec::new(),
            clock,
            file,
            dump,
            watched,
            all,
            summary,
        }
    }

    /// Like the methods below, returns `None` once nobody takes runs any more.
    fn take(&mut self, fed: Fed) -> Option<()> {
        match fed {
            Fed::File(path) => {
                self.end_file()?;
                self.file.path = path;
            }
            Fed::Chunk(findings) => findings.recv().ok()?.into_iter().try_for_each(|finding| self.read(finding))?,
            Fed::OtherFile => self.skip(OTHER_FILES, 1),
        }
        Some(())
    }

    fn read(&mut self, finding: Finding) -> Option<()> {
        match finding {
            Finding::ListEnd(list) => self.end_list(list),
            Finding::Broken { line, problem } => {
                self.file.note(1, [Problem { line, message: problem, file: String::new() }]);
                self.end_list(Vec::new())
            }
            Finding::Documents { mut harvest, untimed, are_items } => {
                self.file.has_evidence |=
                    untimed.is_some() || !harvest.records.is_empty() || !harvest.skipped.is_empty();
                self.file.note(harvest.rejected, mem::take(&mut harvest.problems));
                if are_items { &mut self.file.items } else { &mut self.file.loose }.extend(untimed);
                self.gather(*harvest)
            }
        }
    }

    fn end_list(&mut self, mut list: Vec<u8>) -> Option<()> {
        let names = json::parse(&mut list, |list| (list.get("apiVersion").string(), list.get("kind").string()));
        let (api_version, kind) = names.unwrap_or_default();
        let mut items = mem::take(&mut self.file.items);
        if let Some(kind) = kind.strip_suffix("List").filter(|kind| !kind.is_empty()) {
            items.iter_mut().for_each(|pack| (pack.api_version, pack.kind) = (api_version.clone(), kind.into()));
        }
        let dated = self.dump.add(items);
        self.release(dated)
    }

    fn end_file(&mut self) -> Option<()> {
        self.end_list(Vec::new())?;
        let OpenFile { path, loose, has_evidence, rejected, problems, .. } = mem::take(&mut self.file);
        if has_evidence || path.is_empty() {
            self.reject(&path, rejected, problems);
        } else {
            self.skip(OTHER_FILES, 1);
        }
        let dated = self.dump.add(loose);
        self.release(dated)
    }

    fn release(&mut self, packs: Vec<Pack>) -> Option<()> {
        let (redactor, clock, listed_at) = (self.redactor, self.clock, self.options.listed_at);
        let unpack = |pack: &Pack| {
            let mut harvest = Harvest::new(redactor, clock);
            pack.for_each(|document, text| {
                let read = listed_at
                    .or(document.untimed.newest)
                    .ok_or_else(|| {
                        "nothing in it says when it was seen; give that time with `kubetwin import --at`".to_owned()
                    })
                    .and_then(|time| {
                        let sighting = Sighting {
                            inferred: listed_at.is_none(),
                            api_version: &pack.api_version,
                            kind: &pack.kind,
                            ..Sighting::new(time, Source::List, WatchType::Added)
                        };
                        lean::parse(text, |document, verbatim| {
                            harvest.read_listed(document, Sighting { verbatim, ..sighting })
                        })
                        .flatten()
                    });
                read.unwrap_or_else(|problem| harvest.reject(document.line, problem));
            });
            harvest
        };
        let mut listed = Seen::default();
        for packs in packs.chunks(64) {
            let harvests: Vec<_> = self.cores.install(|| packs.par_iter().map(unpack).collect());
            for (mut harvest, pack) in harvests.into_iter().zip(packs) {
                match pack.file.is_empty() || !harvest.records.is_empty() {
                    true => self.reject(&pack.file, harvest.rejected, mem::take(&mut harvest.problems)),
                    false => {
                        self.skip("documents that are not objects with a kind, a name and a time", harvest.rejected)
                    }
                }
                listed.merge(&harvest.listed);
                self.gather(harvest)?;
            }
        }
        self.run.extend(listed.coverage(CoverageState::Listed));
        Some(())
    }

    fn skip(&mut self, reason: &str, count: u64) {
        if count > 0 {
            *self.summary.skipped.entry(reason.into()).or_default() += count;
        }
    }

    fn reject(&mut self, file: &str, count: u64, problems: Vec<Problem>) {
        self.summary.rejected += count;
        self.summary.problems.extend(problems.into_iter().map(|problem| Problem { file: file.into(), ..problem }));
        self.summary.problems.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        self.summary.problems.truncate(PROBLEMS_LISTED_MAX);
    }

    fn gather(&mut self, harvest: Harvest) -> Option<()> {
        self.watched.merge(&harvest.watched);
        [&harvest.watched, &harvest.listed, &harvest.logged].into_iter().for_each(|seen| self.all.merge(seen));
        harvest.skipped.into_iter().for_each(|(reason, count)| self.skip(reason, count));
        let records = harvest.records.iter().chain(harvest.grounds.iter().map(|(record, _)| record));
        self.run_bytes += records.map(|record| record.size() + size_of::<Record>()).sum::<usize>();
        self.run.extend(harvest.records);
        self.run_grounds.extend(harvest.grounds);
        if self.run_bytes >= self.options.run_bytes { self.flush(false) } else { Some(()) }
    }

    fn flush(&mut self, is_last: bool) -> Option<()> {
        self.run_bytes = 0;
        let starts = self.run_grounds.iter().map(|(_, start)| start.as_nanos());
        let opens = self.run.iter().map(|record| record.entry.time).chain(starts).min().unwrap_or(i64::MAX);
        self.run.splice(..0, self.run_grounds.drain(..).map(|(record, _)| record));
        self.runs.send(Run { records: mem::take(&mut self.run), opens, is_last }).ok()
    }

    fn finish(mut self) -> Option<ImportResponse> {
        self.end_file()?;
        let dated = self.dump.end();
        self.release(dated)?;
        self.run.extend(self.watched.coverage(CoverageState::Watched));
        self.flush(true)?;
        let (from, to) = self.all.span.unzip();
        Some(ImportResponse { records: self.all.kinds.values().sum(), kinds: self.all.kinds, from, to, ..self.summary })
    }
}

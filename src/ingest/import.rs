//! Reads one file into batches of records: one thread frames, all cores translate, one commits.

use std::io::{BufRead, BufReader, Read};
use std::mem;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use encoding_rs_io::DecodeReaderBytesBuilder;
use kubetwin_storage::{PINNED_PREFIX, Record};
use rayon::prelude::*;

use super::document::{Harvest, PROBLEMS_LISTED_MAX, Seen};
use super::framing::{Chunk, Framer, Piece, PieceKind};
use super::{Redactor, Sighting};
use crate::api::ImportResponse;
use crate::error::{Error, Result};
use crate::event::{CoverageState, Observation, Source, WatchType};
use crate::json;
use crate::time::Time;

/// Documents that one core takes at a time.
const TASK_DOCUMENTS: usize = 32;

pub struct ImportOptions {
    /// When the file's lists were taken, if that is known.
    pub listed_at: Option<Time>,
    /// The memory of the records in one batch.
    pub batch_bytes: usize,
}

/// `commit` makes a batch durable, and says which of its records were new.
pub fn import(
    file: impl Read + Send,
    options: &ImportOptions,
    redactor: &Redactor,
    mut commit: impl FnMut(Vec<Record>) -> Result<Vec<bool>> + Send,
) -> Result<ImportResponse> {
    let mut text = BufReader::with_capacity(64 << 10, DecodeReaderBytesBuilder::new().strip_bom(true).build(file));
    let mut head = Vec::new();
    text.by_ref().take(4096).read_to_end(&mut head)?;
    refuse_other_formats(&head, text.fill_buf()?)?;
    let mut framer = Framer::new(head.as_slice().chain(text));

    thread::scope(|scope| {
        let (batches, to_commit) = mpsc::sync_channel::<Vec<Record>>(0);
        let committer = scope.spawn(move || {
            to_commit.into_iter().try_fold(0, |added, batch| {
                let is_evidence: Vec<_> = batch.iter().map(|record| is_read_from_file(record)).collect();
                let are_new = commit(batch)?;
                Ok::<_, Error>(
                    added + is_evidence.iter().zip(are_new).filter(|(counts, is_new)| **counts && *is_new).count(),
                )
            })
        });
        let (chunks, to_translate) = mpsc::sync_channel::<Chunk>(2);
        let translator = scope.spawn(move || {
            let mut importer = Importer::new(options, redactor, batches);
            to_translate.into_iter().try_for_each(|chunk| importer.read(chunk))?;
            importer.finish()
        });
        let mut read = || {
            while framer.next_chunk()?.is_some_and(|chunk| chunks.send(chunk).is_ok()) {}
            Ok::<_, Error>(())
        };
        let read = read();
        drop(chunks);
        let summary = translator.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let added = committer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        read?;
        Ok(ImportResponse { added: added as u64, ..summary.expect("it stops early only when a commit fails") })
    })
}

/// As opposed to the coverage and the history that are worked out from it.
fn is_read_from_file(record: &Record) -> bool {
    let is_inferred = || Observation::decode(record.entry.clone()).is_some_and(|it| it.body.inferred);
    !record.evidence.is_empty() || record.entry.key[0] != PINNED_PREFIX && !is_inferred()
}

fn refuse_other_formats(head: &[u8], more: &[u8]) -> Result<()> {
    let text = [head, more].concat();
    let has = |part: &[u8]| memchr::memmem::find(&text, part).is_some();
    let start = text.trim_ascii_start();
    let (what, hint) = match start {
        [] => return Err(Error::invalid("it is empty")),
        [b'{' | b'[', ..] => return Ok(()),
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'P', b'K', ..] => {
            ("compressed", "unpack it first, as in `zcat FILE | kubetwin import -`")
        }
        // Only the first line is broken, as when a file was cut at the front.
        _ if has(b"\n{") => return Ok(()),
        _ if has(b"apiVersion:") => ("YAML", "save it with `kubectl get ... -o json`"),
        _ => ("not JSON", "give it a timed watch stream, an audit log, or the output of `kubectl get ... -o json`"),
    };
    Err(Error::invalid(format!("it is {what}")).advise(hint))
}

/// Documents that wait for their list's moment, compressed so that a huge list stays small.
#[derive(Default)]
struct Waiting {
    packs: Vec<Pack>,
    newest: Option<Time>,
}

struct Pack {
    compressed: Vec<u8>,
    /// The line and length of each document.
    documents: Vec<(u64, usize)>,
}

struct Importer<'a> {
    options: &'a ImportOptions,
    redactor: &'a Redactor,
    batches: SyncSender<Vec<Record>>,
    batch: Vec<Record>,
    batch_bytes: usize,
    /// The items of the open list, and the untimed documents outside any list.
    items: Waiting,
    loose: Waiting,
    watched: Seen,
    all: Seen,
    summary: ImportResponse,
}

impl<'a> Importer<'a> {
    fn new(options: &'a ImportOptions, redactor: &'a Redactor, batches: SyncSender<Vec<Record>>) -> Self {
        let (batch, items, loose, watched, all, summary) = Default::default();
        Self { options, redactor, batches, batch, batch_bytes: 0, items, loose, watched, all, summary }
    }

    /// Like the methods below, returns `None` once nobody takes batches any more.
    fn read(&mut self, chunk: Chunk) -> Option<()> {
        let Chunk { bytes, pieces } = chunk;
        let same_run = |a: &Piece, b: &Piece| {
            matches!(
                (&a.kind, &b.kind),
                (PieceKind::Document, PieceKind::Document) | (PieceKind::Item, PieceKind::Item)
            )
        };
        for run in pieces.chunk_by(same_run) {
            match &run[0].kind {
                PieceKind::ListEnd(list) => self.end_list(list.clone())?,
                PieceKind::Broken(problem) => {
                    let mut harvest = Harvest::new(self.redactor);
                    harvest.reject(run[0].line, problem.clone());
                    self.gather(harvest)?;
                    self.end_list(Vec::new())?;
                }
                kind => {
                    let read: Vec<_> =
                        run.par_chunks(TASK_DOCUMENTS).map(|task| self.translate(&bytes, task)).collect();
                    for (harvest, untimed) in read {
                        self.gather(harvest)?;
                        let waiting = if matches!(kind, PieceKind::Item) { &mut self.items } else { &mut self.loose };
                        waiting.newest = waiting.newest.max(untimed.newest);
                        waiting.packs.extend(untimed.packs);
                    }
                }
            }
        }
        Some(())
    }

    fn translate(&self, bytes: &[u8], pieces: &[Piece]) -> (Harvest<'a>, Waiting) {
        let (mut harvest, mut waiting) = (Harvest::new(self.redactor), Waiting::default());
        let (mut scratch, mut untimed, mut documents) = (Vec::new(), Vec::new(), Vec::new());
        for piece in pieces {
            let text = &bytes[piece.range.clone()];
            scratch.clear();
            scratch.extend_from_slice(text);
            match json::parse(&mut scratch, |document| harvest.read(document)).flatten() {
                Ok(None) => {}
                Ok(Some(document)) => {
                    waiting.newest = waiting.newest.max(document.newest);
                    untimed.extend_from_slice(text);
                    documents.push((piece.line, text.len()));
                }
                Err(problem) => harvest.reject(piece.line, problem),
            }
        }
        if !documents.is_empty() {
            let mut compressed = zstd::bulk::compress(&untimed, 1).expect("compressing in memory");
            compressed.shrink_to_fit();
            waiting.packs.push(Pack { compressed, documents });
        }
        (harvest, waiting)
    }

    fn end_list(&mut self, mut list: Vec<u8>) -> Option<()> {
        let names = json::parse(&mut list, |list| (list.get("apiVersion").string(), list.get("kind").string()));
        let (api_version, kind) = names.unwrap_or_default();
        let kind = kind.strip_suffix("List").unwrap_or_default();
        let items = mem::take(&mut self.items);
        self.release(items, if kind.is_empty() { "" } else { &api_version }, kind)
    }

    fn release(&mut self, waiting: Waiting, api_version: &str, kind: &str) -> Option<()> {
        let redactor = self.redactor;
        let moment = self.options.listed_at.or(waiting.newest);
        let inferred = self.options.listed_at.is_none();
        let sighting = moment.map(|time| Sighting {
            inferred,
            api_version,
            kind,
            ..Sighting::new(time, Source::List, WatchType::Added)
        });
        let unpack = |pack: &Pack| {
            let mut harvest = Harvest::new(redactor);
            let mut bytes = zstd::decode_all(&*pack.compressed).expect("compressed just now");
            let mut rest = &mut bytes[..];
            for &(line, len) in &pack.documents {
                let text = rest.split_off_mut(..len).expect("as long as when it was packed");
                let read = sighting
                    .ok_or_else(|| "nothing in it says when it was seen; give that time with --at".to_owned())
                    .and_then(|sighting| {
                        json::parse(text, |document| harvest.read_listed(document, sighting)).flatten()
                    });
                read.unwrap_or_else(|problem| harvest.reject(line, problem));
            }
            harvest
        };
        let mut listed = Seen::default();
        for packs in waiting.packs.chunks(64) {
            for harvest in packs.par_iter().map(unpack).collect::<Vec<_>>() {
                listed.merge(&harvest.listed);
                self.gather(harvest)?;
            }
        }
        self.batch.extend(listed.coverage(CoverageState::Listed));
        Some(())
    }

    fn gather(&mut self, harvest: Harvest) -> Option<()> {
        self.watched.merge(&harvest.watched);
        self.all.merge(&harvest.watched);
        self.all.merge(&harvest.listed);
        for (reason, count) in harvest.skipped {
            *self.summary.skipped.entry(reason.into()).or_default() += count;
        }
        self.summary.rejected += harvest.rejected;
        self.summary.problems.extend(harvest.problems);
        self.summary.problems.sort_by_key(|problem| problem.line);
        self.summary.problems.truncate(PROBLEMS_LISTED_MAX);
        self.batch_bytes += harvest.records.iter().map(|record| record.size() + size_of::<Record>()).sum::<usize>();
        self.batch.extend(harvest.records);
        if self.batch_bytes >= self.options.batch_bytes { self.flush() } else { Some(()) }
    }

    fn flush(&mut self) -> Option<()> {
        self.batch_bytes = 0;
        self.batches.send(mem::take(&mut self.batch)).ok()
    }

    fn finish(mut self) -> Option<ImportResponse> {
        self.end_list(Vec::new())?;
        let loose = mem::take(&mut self.loose);
        self.release(loose, "", "")?;
        self.batch.extend(self.watched.coverage(CoverageState::Watched));
        self.flush()?;
        let (from, to) = self.all.span.unzip();
        Some(ImportResponse { records: self.all.kinds.values().sum(), kinds: self.all.kinds, from, to, ..self.summary })
    }
}

//! Cuts a file or an archive into chunks for the cores to translate. What they make comes out in the file's order.

use std::io::{self, Read};
use std::mem;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};

use rayon::ThreadPool;
use rayon::prelude::*;

use super::document::Harvest;
use super::dump::Pack;
use super::framing::{self, CHUNK_BYTES, Chunk, Piece, PieceKind, Syntax};
use super::node_log::Clock;
use super::{Redactor, unpack};
use crate::error::{Error, Result};

/// Documents that one core takes at a time.
const TASK_DOCUMENTS: usize = 64;

pub(super) enum Fed<'a> {
    /// What follows is from this path inside an archive.
    File(Arc<str>),
    /// Sent as soon as the work on it begins.
    Chunk(Receiver<Vec<Finding<'a>>>),
    OtherFile,
}

pub(super) enum Finding<'a> {
    Documents {
        harvest: Box<Harvest<'a>>,
        untimed: Option<Pack>,
        are_items: bool,
    },
    /// The items before this belonged together. It holds the rest of their list, as JSON.
    ListEnd(Vec<u8>),
    Broken {
        line: u64,
        problem: String,
    },
}

/// Each file's log lines start from `clock`.
pub(super) fn feed<'a>(
    file: impl Read,
    clock: Clock,
    redactor: &'a Redactor,
    cores: &ThreadPool,
    to: SyncSender<Fed<'a>>,
) -> Result<()> {
    let (mut place, send) = (String::new(), |it| to.send(it).map_err(|_| io::Error::from(io::ErrorKind::Interrupted)));
    let read = cores.in_place_scope(|tasks| {
        unpack::for_each_file(file, &mut |path, file| {
            place = path.into();
            let chunks = match framing::chunks(file)? {
                Ok(chunks) if !is_pod_log(path) => chunks,
                Err(refusal) if path.is_empty() => return Err(io::Error::other(refusal)),
                _ => return send(Fed::OtherFile),
            };
            let mut translator = Translator { path: path.into(), clock, redactor };
            send(Fed::File(path.into()))?;
            for chunk in chunks {
                let (chunk, (found, findings)) = (chunk?, mpsc::sync_channel(1));
                if chunk.syntax == Syntax::Lines {
                    translator.clock.learn(&chunk.bytes);
                }
                // A long document takes many times its size to parse, so only one is parsed at a time.
                let (is_long, translator) = (chunk.bytes.len() > 4 * CHUNK_BYTES, translator.clone());
                let task = move || drop(found.send(translator.chunk(&chunk)));
                if is_long {
                    cores.install(task)
                } else {
                    tasks.spawn(move |_| task())
                }
                send(Fed::Chunk(findings))?;
            }
            Ok(())
        })
    });
    read.map_err(|error| {
        let damaged = |error| Error::invalid(format!("it is cut short or damaged ({error})"));
        let error = error.downcast::<Error>().unwrap_or_else(damaged);
        if place.is_empty() { error } else { error.about(format!("at {place}")) }
    })
}

/// What an application printed is no evidence, however much it looks like some.
fn is_pod_log(path: &str) -> bool {
    let parts = || path.split('/');
    parts().next_back() == Some("logs.txt")
        || parts().skip_while(|it| !matches!(*it, "pods" | "pod")).any(|it| it == "logs")
}

#[derive(Clone)]
struct Translator<'a> {
    path: Arc<str>,
    clock: Clock,
    redactor: &'a Redactor,
}

impl<'a> Translator<'a> {
    fn chunk(&self, chunk: &Chunk) -> Vec<Finding<'a>> {
        let same_kind = |a: &Piece, b: &Piece| {
            matches!(
                (&a.kind, &b.kind),
                (PieceKind::Document, PieceKind::Document) | (PieceKind::Item, PieceKind::Item)
            )
        };
        let tasks: Vec<_> = chunk.pieces.chunk_by(same_kind).flat_map(|it| it.chunks(TASK_DOCUMENTS)).collect();
        tasks.into_par_iter().map(|pieces| self.pieces(chunk, pieces)).collect()
    }

    fn pieces(&self, chunk: &Chunk, pieces: &[Piece]) -> Finding<'a> {
        match &pieces[0].kind {
            PieceKind::ListEnd(list) => Finding::ListEnd(list.clone()),
            PieceKind::Broken(problem) => Finding::Broken { line: pieces[0].line, problem: problem.clone() },
            kind => {
                let mut harvest = Box::new(Harvest::new(self.redactor, self.clock));
                harvest.waiting.file = self.path.clone();
                pieces.iter().for_each(|it| harvest.read_piece(chunk.syntax, it.line, &chunk.bytes[it.range.clone()]));
                let untimed = mem::take(&mut harvest.waiting).close();
                Finding::Documents { harvest, untimed, are_items: matches!(kind, PieceKind::Item) }
            }
        }
    }
}

//! Tells a text's format from its start, and cuts it into pieces that can be read on any core.

mod json;
mod lines;
mod yaml;

use std::io::{self, BufReader, Read};
use std::ops::Range;

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem;
pub(super) use yaml::to_json as yaml_to_json;

use super::node_log;
use crate::error::{Error, Result};

/// An audit entry holds an object twice, and kubectl's indentation can triple one.
const DOCUMENT_BYTES_MAX: usize = 32 << 20;
pub(super) const CHUNK_BYTES: usize = 1 << 20;
const HEAD_BYTES: u64 = 64 << 10;
/// `kubectl cluster-info dump` puts each container's log between these.
const POD_LOG_STARTS: &[u8] = b"==== START logs for container";
const POD_LOG_ENDS: &[u8] = b"==== END logs for container";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    Json,
    Yaml,
    /// A node's log, or audit entries that each follow a timestamp.
    Lines,
}

pub(super) struct Chunk {
    pub syntax: Syntax,
    pub bytes: Vec<u8>,
    /// In order, and not overlapping.
    pub pieces: Vec<Piece>,
}

pub(super) struct Piece {
    pub range: Range<usize>,
    pub line: u64,
    pub kind: PieceKind,
}

pub(super) enum PieceKind {
    Document,
    Item,
    /// The items before this piece belonged together. It holds the rest of their list, as JSON.
    ListEnd(Vec<u8>),
    Broken(String),
}

pub(super) type Chunks<'a> = Box<dyn Iterator<Item = io::Result<Chunk>> + 'a>;

/// The inner error says what the file is instead, if it has no format that can be read.
pub(super) fn chunks<'a>(file: impl Read + 'a) -> io::Result<Result<Chunks<'a>>> {
    let mut text = DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let syntax = syntax_of(&head);
    let (text, buffered) =
        (io::Cursor::new(head).chain(text), |text| BufReader::with_capacity(HEAD_BYTES as usize, text));
    Ok(syntax.map(|syntax| match syntax {
        Syntax::Json => repeat(json::Framer::new(text), json::Framer::next_chunk),
        Syntax::Yaml => repeat(yaml::Framer::new(buffered(text)), yaml::Framer::next_chunk),
        Syntax::Lines => repeat(lines::Lines::new(buffered(text)), lines::Lines::next_chunk),
    }))
}

fn repeat<'a, F: 'a>(mut framer: F, next: fn(&mut F) -> io::Result<Option<Chunk>>) -> Chunks<'a> {
    Box::new(std::iter::from_fn(move || next(&mut framer).transpose()))
}

fn syntax_of(head: &[u8]) -> Result<Syntax> {
    let start = head.trim_ascii_start();
    let has_line = |prefix: &str| start.split(|byte| *byte == b'\n').any(|line| line.starts_with(prefix.as_bytes()));
    let printed = |what: &str| {
        Error::invalid(format!("it is {what}, which leaves out most of each object"))
            .advise("run `kubectl get pods,nodes,events,deployments,replicasets -A -o json` instead")
    };
    match start {
        [] => Err(Error::invalid("it is empty")),
        [b'{' | b'[', ..] => Ok(Syntax::Json),
        _ if !start.contains(&0) && start.trim_ascii_end().contains(&b'\r') && !start.contains(&b'\n') => {
            Err(Error::invalid("its lines end in a carriage return alone").advise(r"pass it through `tr '\r' '\n'`"))
        }
        _ if ["NAME ", "NAMESPACE ", "LAST SEEN "].iter().any(|it| start.starts_with(it.as_bytes())) => {
            Err(printed("a table that kubectl printed"))
        }
        _ if start.starts_with(b"Name:  ") => Err(printed("what `kubectl describe` prints")),
        _ if [
            "apiVersion:",
            "items:",
            "metadata:",
            "- apiVersion:",
            "- metadata:",
            "insertId:",
            "protoPayload:",
            "object:",
        ]
        .into_iter()
        .any(has_line) =>
        {
            Ok(Syntax::Yaml)
        }
        _ if node_log::is_log(start) || lines::stamped_json(start).is_some() => Ok(Syntax::Lines),
        // Only the first line is broken, as when a file was cut at the front.
        _ if memmem::find(start, b"\n{").is_some() => Ok(Syntax::Json),
        _ => Err(Error::invalid("it holds no Kubernetes objects, audit entries or node logs")
            .advise("give it the output of `kubectl get ... -o json`, a dump, an audit log, or containerd's log")),
    }
}

fn too_large() -> String {
    format!("over the limit of {} MiB for one document", DOCUMENT_BYTES_MAX >> 20)
}

pub(super) use lines::stamped_json;

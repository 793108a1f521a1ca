//! Cuts YAML into documents and list items by its indentation, so that no list is held whole.

use std::io::{self, BufRead};
use std::mem;

use memchr::memmem;

use super::lines::Lines;
use super::{
    CHUNK_BYTES, Chunk, DOCUMENT_BYTES_MAX, POD_LOG_ENDS, POD_LOG_STARTS, Piece, PieceKind, Syntax, too_large,
};

/// An error holds the line, counted from 0, and never the text, which may be secret.
pub fn to_json(yaml: &[u8]) -> Result<Vec<u8>, (u64, String)> {
    let value: serde_json::Value = serde_saphyr::from_slice(yaml).map_err(|error| {
        let line = error.location().map_or(1, |it| it.line()).saturating_sub(1);
        let problem = match yaml.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"\t")) {
            true => "not valid YAML, which is indented with spaces and never with tabs",
            false => "not valid YAML, or past a limit on its nesting, size or aliases",
        };
        (line, problem.to_owned())
    })?;
    Ok(value.to_string().into_bytes())
}

/// Lines that belong together, and the number of the first.
#[derive(Default)]
struct Block {
    text: Vec<u8>,
    line: u64,
}

impl Block {
    fn push(&mut self, line: &[u8], number: u64) {
        if self.text.is_empty() {
            self.line = number;
        }
        if self.text.len() <= DOCUMENT_BYTES_MAX {
            self.text.extend_from_slice(line);
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Document,
    /// Just after `items:`.
    ListOpens,
    /// The column of each item's dash.
    Items(usize),
    PodLog,
}

pub(super) struct Framer<R> {
    lines: Lines<R>,
    place: Place,
    /// The open document, less its items.
    document: Block,
    item: Block,
    is_list: bool,
    bytes: Vec<u8>,
    pieces: Vec<Piece>,
}

impl<R: BufRead> Framer<R> {
    pub fn new(reader: R) -> Self {
        let (place, document, item, is_list, bytes, pieces) = Default::default();
        Self { lines: Lines::new(reader), place, document, item, is_list, bytes, pieces }
    }

    pub fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        let mut line = Vec::new();
        while self.bytes.len() + self.pieces.len() * size_of::<Piece>() < CHUNK_BYTES {
            line.clear();
            if self.lines.read(&mut line)? == 0 {
                self.end_document();
                break;
            }
            self.take(&mut line);
        }
        let (bytes, pieces) = (mem::take(&mut self.bytes), mem::take(&mut self.pieces));
        Ok((!pieces.is_empty()).then_some(Chunk { syntax: Syntax::Yaml, bytes, pieces }))
    }

    fn take(&mut self, line: &mut [u8]) {
        let (indent, number) = (line.iter().take_while(|byte| **byte == b' ').count(), self.lines.number);
        let words = line.trim_ascii();
        let (is_dash, is_blank) = (words == b"-" || words.starts_with(b"- "), matches!(words, [] | [b'#', ..]));
        let is_marker = matches!(words, b"---" | b"...") || words.starts_with(b"--- ");
        match self.place {
            Place::PodLog if memmem::find(line, POD_LOG_ENDS).is_some() => self.place = Place::Document,
            Place::PodLog => {}
            _ if line.starts_with(POD_LOG_STARTS) => {
                self.end_document();
                self.place = Place::PodLog;
            }
            _ if indent == 0 && is_marker => self.end_document(),
            Place::Document | Place::ListOpens if is_blank && (self.is_list || self.document.text.is_empty()) => {}
            Place::Document if indent == 0 && words == b"items:" => {
                (self.place, self.is_list) = (Place::ListOpens, true)
            }
            place
                if is_dash
                    && (place == Place::ListOpens
                        || place == Place::Items(indent)
                        || place == Place::Document && self.document.text.is_empty()) =>
            {
                self.emit_item();
                // Without its dash, an item is a document.
                line[indent] = b' ';
                (self.place, self.is_list) = (Place::Items(indent), true);
                self.item.push(line, number);
            }
            Place::Items(_) if indent > 0 || is_blank => self.item.push(line, number),
            _ => {
                self.emit_item();
                self.place = Place::Document;
                self.document.push(line, number);
            }
        }
    }

    fn emit_item(&mut self) {
        let item = mem::take(&mut self.item);
        self.emit(item, PieceKind::Item);
    }

    fn end_document(&mut self) {
        self.emit_item();
        let document = mem::take(&mut self.document);
        self.place = Place::Document;
        if mem::take(&mut self.is_list) {
            let kind = PieceKind::ListEnd(to_json(&document.text).unwrap_or_default());
            self.pieces.push(Piece { range: 0..0, line: document.line, kind });
        } else {
            self.emit(document, PieceKind::Document);
        }
    }

    fn emit(&mut self, Block { text, line }: Block, kind: PieceKind) {
        let start = self.bytes.len();
        match text.len() {
            0 => {}
            len if len > DOCUMENT_BYTES_MAX => {
                self.pieces.push(Piece { range: 0..0, line, kind: PieceKind::Broken(too_large()) })
            }
            len => {
                self.bytes.extend(text);
                self.pieces.push(Piece { range: start..start + len, line, kind });
            }
        }
    }
}

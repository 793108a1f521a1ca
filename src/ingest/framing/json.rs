//! Cuts a stream of JSON into documents, without parsing them and without holding a whole list.
//!
//! The items of a list come out one by one, and after them the list itself with no items. A broken
//! document costs only itself: reading resumes at the next line that starts with `{`.

use std::io::{self, Read};

use memchr::{memchr, memchr_iter, memchr3, memmem};

use super::{
    CHUNK_BYTES, Chunk, DOCUMENT_BYTES_MAX, POD_LOG_ENDS, POD_LOG_STARTS, Piece, PieceKind, Syntax, too_large,
};
use crate::json::{DEPTH_MAX, too_deep};

/// A longer line is scanned like an indented document, in case it is a whole list.
const LINE_BYTES_MAX: usize = 256 << 10;

pub(super) struct Framer<R> {
    reader: R,
    /// What was read and is not framed yet.
    rest: Vec<u8>,
    line: u64,
    mode: Mode,
    /// The fields of the open list that came before its items.
    list_head: Vec<u8>,
    ended: bool,
    /// The last step has no line break to count.
    was_one_line: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Top,
    /// Inside a top-level array, or a list's `items`.
    Items,
    /// After a list's `items`.
    ListTail,
    /// Passing over something broken.
    Skipping,
    PodLog,
}

enum Scanned {
    /// The value ends just before this offset.
    Whole(usize),
    /// It is a list, whose first item may start at this offset.
    ListOpens(usize),
    Broken,
    TooDeep,
    Incomplete,
}

impl<R: Read> Framer<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader,
            rest: Vec::new(),
            line: 1,
            mode: Mode::Top,
            list_head: Vec::new(),
            ended: false,
            was_one_line: false,
        }
    }

    pub fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        if self.ended {
            return Ok(None);
        }
        let mut bytes = std::mem::take(&mut self.rest);
        // Doubling keeps the rescans of one long document linear.
        let wanted = CHUNK_BYTES.max(bytes.len());
        bytes.reserve_exact(wanted);
        self.ended = self.reader.by_ref().take(wanted as u64).read_to_end(&mut bytes)? < wanted;
        let (mut pieces, mut at) = (Vec::new(), 0);
        while let Some((len, kind)) = self.step(&bytes[at..]) {
            pieces.extend(kind.map(|kind| Piece { range: at..at + len, line: self.line, kind }));
            if !std::mem::take(&mut self.was_one_line) {
                self.line += memchr_iter(b'\n', &bytes[at..at + len]).count() as u64;
            }
            at += len;
        }
        self.rest = bytes[at..].to_vec();
        Ok(Some(Chunk { syntax: Syntax::Json, bytes, pieces }))
    }

    /// How many bytes to move on by, and what they were. `None` if more must be read first.
    fn step(&mut self, text: &[u8]) -> Option<(usize, Option<PieceKind>)> {
        let is_filler = |byte: &&u8| byte.is_ascii_whitespace() || **byte == b',' && self.mode == Mode::Items;
        let filler = text.iter().take_while(is_filler).count();
        match (self.mode, text.first()) {
            (Mode::Skipping, _) => self.skip(text),
            (Mode::PodLog, _) => self.skip_pod_log(text),
            (Mode::Top, None) => None,
            _ if filler > 0 => Some((filler, None)),
            (Mode::Top, Some(b'[')) => self.enter(Mode::Items, 1, None),
            (Mode::Top, Some(b'=')) if text.len() < POD_LOG_STARTS.len() && !self.ended => None,
            (Mode::Top, _) if text.starts_with(POD_LOG_STARTS) => self.enter(Mode::PodLog, 1, None),
            // Where files were joined, a byte-order mark starts a line.
            (Mode::Top, _) if text.starts_with("\u{feff}".as_bytes()) => Some((3, None)),
            (Mode::Top, Some(b'{')) => match single_line(text) {
                Some(len) => {
                    self.was_one_line = true;
                    Some((len, Some(PieceKind::Document)))
                }
                None => self.value(text, scan(text, 0, true)),
            },
            (Mode::Items, Some(b']')) if self.list_head.is_empty() => self.end_list(1, &[]),
            (Mode::Items, Some(b']')) => self.enter(Mode::ListTail, 1, None),
            (Mode::Items, Some(b'{')) => self.value(text, scan(text, 0, false)),
            (Mode::ListTail, _) => self.value(text, scan(text, 1, false)),
            (_, None) => self.value(text, Scanned::Incomplete),
            _ if text.len() < 3 && !self.ended => None,
            _ => self.broken("not valid JSON"),
        }
    }

    fn value(&mut self, text: &[u8], scanned: Scanned) -> Option<(usize, Option<PieceKind>)> {
        match scanned {
            Scanned::Whole(len) if len > DOCUMENT_BYTES_MAX => self.broken(&too_large()),
            Scanned::Whole(len) if self.mode == Mode::ListTail => self.end_list(len, &text[..len]),
            Scanned::Whole(len) => {
                Some((len, Some(if self.mode == Mode::Top { PieceKind::Document } else { PieceKind::Item })))
            }
            Scanned::ListOpens(len) => {
                self.list_head = text[..len].to_vec();
                self.enter(Mode::Items, len, None)
            }
            Scanned::Incomplete if text.len() > DOCUMENT_BYTES_MAX => self.broken(&too_large()),
            Scanned::TooDeep => self.broken(&too_deep()),
            Scanned::Incomplete if !self.ended => None,
            Scanned::Incomplete | Scanned::Broken => self.broken("cut short"),
        }
    }

    fn enter(&mut self, mode: Mode, len: usize, kind: Option<PieceKind>) -> Option<(usize, Option<PieceKind>)> {
        self.mode = mode;
        Some((len, kind))
    }

    fn end_list(&mut self, len: usize, tail: &[u8]) -> Option<(usize, Option<PieceKind>)> {
        let head = std::mem::take(&mut self.list_head);
        let list = if head.is_empty() { Vec::new() } else { [&head, &b"]"[..], tail].concat() };
        self.enter(Mode::Top, len, Some(PieceKind::ListEnd(list)))
    }

    fn broken(&mut self, problem: &str) -> Option<(usize, Option<PieceKind>)> {
        self.list_head.clear();
        self.enter(Mode::Skipping, 0, Some(PieceKind::Broken(problem.into())))
    }

    fn skip_pod_log(&mut self, text: &[u8]) -> Option<(usize, Option<PieceKind>)> {
        match memmem::find(text, POD_LOG_ENDS) {
            Some(0) => self.enter(Mode::Top, memchr(b'\n', text)?, None),
            Some(at) => Some((at, None)),
            None => (text.len() > POD_LOG_ENDS.len()).then(|| (text.len() - POD_LOG_ENDS.len(), None)),
        }
    }

    fn skip(&mut self, text: &[u8]) -> Option<(usize, Option<PieceKind>)> {
        match memmem::find(text, b"\n{") {
            Some(at) => self.enter(Mode::Top, at + 1, None),
            None => (text.len() > 1).then(|| (text.len() - 1, None)),
        }
    }
}

/// The length of a document that fills its line, as in JSON lines. This is the common case, and it
/// needs no look at the bytes between.
fn single_line(text: &[u8]) -> Option<usize> {
    let line = text[..memchr(b'\n', &text[..text.len().min(LINE_BYTES_MAX)])?].trim_ascii_end();
    let starts_like = |prefix: &[u8]| line.starts_with(prefix);
    let is_entry = starts_like(br#"{"time":"#) || starts_like(br#"{"kind":"Event""#);
    (is_entry && line.ends_with(b"}")).then_some(line.len())
}

/// A client's own record has `events` too, but CloudWatch's come first.
fn holds_items(text: &[u8], key: std::ops::Range<usize>) -> bool {
    match &text[key.clone()] {
        b"items" | b"records" | b"logEvents" => true,
        b"events" => {
            text[..key.start - 1].trim_ascii() == b"{"
                && memmem::find(&text[..text.len().min(512)], b"\"timestamp\"").is_some()
        }
        _ => false,
    }
}

/// Follows brackets and strings from `depth` back to the top.
fn scan(text: &[u8], mut depth: usize, finds_items: bool) -> Scanned {
    let (mut at, mut last_string) = (0, 0..0);
    while let Some(&byte) = text.get(at) {
        at += 1;
        match byte {
            b'"' => {
                let start = at;
                loop {
                    let Some(found) = text.get(at..).and_then(|rest| memchr3(b'"', b'\\', b'\n', rest)) else {
                        return Scanned::Incomplete;
                    };
                    at += found + 1;
                    match text[at - 1] {
                        b'"' => break,
                        b'\\' if text.get(at) != Some(&b'\n') => at += 1,
                        _ => return Scanned::Broken,
                    }
                }
                last_string = start..at - 1;
            }
            b'[' if finds_items && depth == 1 && holds_items(text, last_string.clone()) => {
                return Scanned::ListOpens(at);
            }
            b'{' if at > 1
                && text[at - 2] == b'\n'
                && !matches!(text[..at - 1].trim_ascii_end().last(), Some(b'[' | b',' | b':')) =>
            {
                return Scanned::Broken;
            }
            b'{' | b'[' if depth > DEPTH_MAX => return Scanned::TooDeep,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth <= 1 => return Scanned::Whole(at),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    Scanned::Incomplete
}

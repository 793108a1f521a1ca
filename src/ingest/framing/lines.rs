//! Reads text a line at a time, holding no more of one than a document may have.

use std::io::{self, BufRead, Read};

use super::{CHUNK_BYTES, Chunk, DOCUMENT_BYTES_MAX, Piece, PieceKind, Syntax, too_large};

pub(super) struct Lines<R> {
    reader: R,
    /// Of the last line read, from 1.
    pub number: u64,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, number: 0 }
    }

    /// Adds the next line to `bytes`, cut just past the limit. Returns its length, which is 0 at the end.
    pub fn read(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let len = self.reader.by_ref().take(DOCUMENT_BYTES_MAX as u64 + 1).read_until(b'\n', bytes)?;
        if len > DOCUMENT_BYTES_MAX && bytes.last() != Some(&b'\n') {
            self.reader.skip_until(b'\n')?;
        }
        self.number += 1;
        Ok(len)
    }

    pub fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        let (mut bytes, mut pieces) = (Vec::new(), Vec::new());
        while bytes.len() < CHUNK_BYTES {
            let start = bytes.len();
            let kind = match self.read(&mut bytes)? {
                0 => break,
                len if len > DOCUMENT_BYTES_MAX => PieceKind::Broken(too_large()),
                _ => PieceKind::Document,
            };
            pieces.push(Piece { range: start..bytes.len(), line: self.number, kind });
        }
        Ok((!pieces.is_empty()).then_some(Chunk { syntax: Syntax::Lines, bytes, pieces }))
    }
}

/// The JSON after a timestamp and a space, as CloudWatch exports it to S3.
pub fn stamped_json(line: &[u8]) -> Option<&[u8]> {
    let (stamp, rest) = line.split_at(memchr::memchr(b' ', line)?);
    (stamp.first()?.is_ascii_digit() && stamp.ends_with(b"Z") && rest.starts_with(b" {")).then(|| &rest[1..])
}

//! Protobuf's fields with one-byte tags, read in a known order and written in one pass.

use kubetwin_storage::{get_varint, put_tagged, put_varint};

use crate::time::Time;

/// Each method takes the next field, if it has that number.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline(always)]
    pub fn number(&mut self, field: u8) -> Option<u64> {
        self.head(field << 3)
    }

    #[inline(always)]
    pub fn bytes(&mut self, field: u8) -> Option<&'a [u8]> {
        let len = self.head(field << 3 | 2)?;
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    #[inline(always)]
    fn head(&mut self, tag: u8) -> Option<u64> {
        let rest = self.0.split_first().filter(|(first, _)| **first == tag)?.1;
        let (number, len) = get_varint(rest)?;
        self.0 = &rest[len..];
        Some(number)
    }
}

#[inline]
pub fn put_number(field: u8, number: u64, out: &mut Vec<u8>) {
    put_tagged(field << 3, number, out);
}

#[inline]
pub fn put_length(field: u8, len: usize, out: &mut Vec<u8>) {
    put_tagged(field << 3 | 2, len as u64, out);
}

#[inline]
pub fn put_bytes(field: u8, bytes: &[u8], out: &mut Vec<u8>) {
    put_length(field, bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// As protobuf does, it leaves out what is empty.
#[inline]
pub fn put_text(field: u8, text: &str, out: &mut Vec<u8>) {
    if !text.is_empty() {
        put_bytes(field, text.as_bytes(), out);
    }
}

#[inline]
pub fn put_time(field: u8, time: Option<Time>, out: &mut Vec<u8>) {
    let Some(Time { seconds, nanos }) = time else { return };
    put_nested(field, out, |out| {
        put_number(1, seconds as u64, out);
        if nanos != 0 {
            put_number(2, nanos as u64, out);
        }
    });
}

/// A field whose length is known only once it is written.
#[inline]
pub fn put_nested(field: u8, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    put_length(field, 0, out);
    let start = out.len();
    write(out);
    let (len, end) = (out.len() - start, out.len());
    if len < 0x80 {
        out[start - 1] = len as u8;
    } else {
        put_varint(len as u64, out);
        let length_bytes = out.len() - end;
        out[start..].rotate_right(length_bytes);
        out.remove(start - 1);
    }
}

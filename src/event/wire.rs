//! Protobuf's fields with one-byte tags, read in a known order and without copying.

use kubetwin_storage::{get_varint, put_varint};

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
    out.push(field << 3);
    put_varint(number, out);
}

#[inline]
pub fn put_length(field: u8, len: usize, out: &mut Vec<u8>) {
    out.push(field << 3 | 2);
    put_varint(len as u64, out);
}

#[inline]
pub fn put_bytes(field: u8, bytes: &[u8], out: &mut Vec<u8>) {
    put_length(field, bytes.len(), out);
    out.extend_from_slice(bytes);
}

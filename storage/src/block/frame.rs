//! zstd frames, and the variable-length numbers between and inside them.

use std::cell::RefCell;

use bytes::Bytes;
use wide::u8x16;
use zstd::bulk::Compressor;
use zstd::zstd_safe::{self, DCtx};

use crate::record::RECORD_BYTES_MAX;

/// Bounds what a frame or a block may claim to hold. Writers stay far below it.
pub(super) const UNPACKED_BYTES_MAX: usize = 8 * RECORD_BYTES_MAX;
const LEVEL: i32 = 3;
/// Below this, a frame's own header is more than it could save.
const WORTH_COMPRESSING: usize = 64;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(Compressor::new(LEVEL).expect("a valid level"));
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// A dictionary must not start as zstd's own do.
pub(crate) fn compress(bytes: &[u8], dictionary: &[u8]) -> Vec<u8> {
    let frame = COMPRESSOR.with_borrow_mut(|compressor| compressor.compress_with_prefix(bytes, dictionary));
    frame.expect("compressing into a large enough buffer cannot fail")
}

pub(crate) fn decompress(frame: &[u8], dictionary: &[u8]) -> Option<Bytes> {
    let size = usize::try_from(zstd_safe::get_frame_content_size(frame).ok()??).ok()?;
    let mut bytes = Vec::with_capacity((size <= UNPACKED_BYTES_MAX).then_some(size)?);
    DECOMPRESSOR.with_borrow_mut(|context| context.decompress_using_dict(&mut bytes, frame, dictionary)).ok()?;
    Some(bytes.into())
}

/// One stream of a block: its length, whether it is compressed, and its bytes.
pub(super) struct Frame {
    bytes: Bytes,
    is_compressed: bool,
}

impl Frame {
    /// With no dictionary, not even an empty one, the bytes are left as they are.
    pub fn write(bytes: &[u8], dictionary: Option<&[u8]>, out: &mut Vec<u8>) {
        let compressed = dictionary.filter(|_| bytes.len() >= WORTH_COMPRESSING).map(|it| compress(bytes, it));
        let stored = compressed.as_deref().unwrap_or(bytes);
        put((stored.len() as u64) << 1 | u64::from(compressed.is_some()), out);
        out.extend_from_slice(stored);
    }

    pub fn read(block: &mut Cursor) -> Option<Self> {
        let head = block.number()?;
        let range = block.range(head >> 1)?;
        Some(Self { bytes: block.bytes.slice(range), is_compressed: head & 1 == 1 })
    }

    pub fn open(&self, dictionary: &[u8]) -> Option<Cursor> {
        Some(Cursor::new(if self.is_compressed { decompress(&self.bytes, dictionary)? } else { self.bytes.clone() }))
    }
}

#[derive(Clone)]
pub(super) struct Cursor {
    pub bytes: Bytes,
    at: usize,
}

impl Cursor {
    pub fn new(bytes: Bytes) -> Self {
        Self { bytes, at: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.at == self.bytes.len()
    }

    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        let byte = *self.bytes.get(self.at)?;
        self.at += 1;
        Some(byte)
    }

    #[inline]
    pub fn number(&mut self) -> Option<u64> {
        let (number, len) = get(&self.bytes[self.at..])?;
        self.at += len;
        Some(number)
    }

    #[inline]
    pub fn size(&mut self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    #[inline]
    pub fn range(&mut self, len: u64) -> Option<std::ops::Range<usize>> {
        let range = self.at..self.at.checked_add(len.try_into().ok()?).filter(|end| *end <= self.bytes.len())?;
        self.at = range.end;
        Some(range)
    }

    #[inline]
    pub fn take(&mut self, len: u64) -> Option<&[u8]> {
        self.range(len).map(|range| &self.bytes[range])
    }
}

/// Protobuf's varint.
#[inline]
pub fn put(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// The same, after a byte.
#[inline(always)]
pub fn put_tagged(tag: u8, number: u64, out: &mut Vec<u8>) {
    if number < 0x80 {
        out.extend_from_slice(&[tag, number as u8]);
    } else {
        out.push(tag);
        put(number, out);
    }
}

/// A varint and its length, if it is written as `put` would write it.
#[inline]
pub fn get(bytes: &[u8]) -> Option<(u64, usize)> {
    if let [byte @ ..0x80, ..] = bytes {
        return Some((u64::from(*byte), 1));
    }
    let mut number = 0;
    for (at, &byte) in bytes.iter().take(10).enumerate() {
        number |= u64::from(byte & 0x7f) << (7 * at);
        if byte < 0x80 {
            return (at == 0 || byte > 0 && (at < 9 || byte == 1)).then_some((number, at + 1));
        }
    }
    None
}

/// The step from one number to another, as a small number if they are near.
#[inline]
pub fn step(from: u64, to: u64) -> u64 {
    let difference = to.wrapping_sub(from) as i64;
    ((difference << 1) ^ (difference >> 63)) as u64
}

#[inline]
pub fn after_step(from: u64, step: u64) -> u64 {
    from.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg())
}

#[inline]
pub fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let mut same = 0;
    for (a, b) in a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0) {
        match u8x16::from_array(*a).simd_eq(u8x16::from_array(*b)).to_bitmask().trailing_ones() {
            16 => same += 16,
            some => return same + some as usize,
        }
    }
    same + a[same..].iter().zip(&b[same..]).take_while(|(a, b)| a == b).count()
}

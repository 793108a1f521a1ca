//! A run of records, packed as two zstd frames: entries, and evidence.
//!
//! Replay unpacks only the first. The second uses the first as its dictionary, because evidence
//! repeats the random names and identifiers of its entry.

use std::cell::RefCell;

use bytes::{Buf, Bytes};
use prost::encoding::{decode_varint, encode_varint};
use zstd::bulk::Compressor;
use zstd::zstd_safe::{self, CParameter, DCtx};

use crate::record::{Entry, KeyRange, RECORD_BYTES_MAX, Record};

/// Bounds what a frame may claim to hold. Writers stay far below it.
const UNPACKED_BYTES_MAX: usize = 8 * RECORD_BYTES_MAX;
const LEVEL: i32 = 3;
/// Also keeps zstd from mistaking the entries for one of its own dictionaries.
const LAYOUT: u8 = 1;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(compressor().expect("valid parameters"));
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

fn compressor() -> std::io::Result<Compressor<'static>> {
    let mut compressor = Compressor::new(LEVEL)?;
    // Shorter matches are mostly chance ones inside random identifiers, and cost more than they save.
    compressor.set_parameter(CParameter::MinMatch(6))?;
    Ok(compressor)
}

pub(crate) struct Packed {
    pub frames: Vec<u8>,
    /// The length of the first.
    pub entries_bytes: u32,
}

impl Packed {
    pub fn new(entries: &[u8], evidence: &[u8]) -> Self {
        let frames = [compress(entries, &[]), compress(evidence, entries)];
        Self { entries_bytes: frames[0].len() as u32, frames: frames.concat() }
    }

    pub fn evidence_bytes(&self) -> u32 {
        self.frames.len() as u32 - self.entries_bytes
    }
}

pub(crate) fn pack(records: &[&Record]) -> Packed {
    let time_unit = [1_000_000_000, 1_000, 1]
        .into_iter()
        .find(|unit| records.iter().all(|record| record.entry.time % unit == 0))
        .unwrap_or(1);
    let (mut numbers, mut text) = (Vec::new(), Vec::new());
    let mut evidence = Vec::with_capacity(records.iter().map(|record| record.evidence.len() + 1).sum());
    let (mut key, mut time, mut seq) = (None, 0i64, 0u64);
    for Record { entry, evidence: bytes } in records.iter().copied() {
        if key.replace(&entry.key) == Some(&entry.key) {
            encode_varint(0, &mut text);
        } else {
            encode_varint(entry.key.len() as u64 + 1, &mut text);
            text.extend_from_slice(&entry.key);
        }
        encode_varint(entry.body.len() as u64, &mut text);
        text.extend_from_slice(&entry.body);
        encode_varint(zigzag((entry.time / time_unit).wrapping_sub(time)), &mut numbers);
        encode_varint(zigzag(entry.seq.wrapping_sub(seq) as i64), &mut numbers);
        (time, seq) = (entry.time / time_unit, entry.seq);
        evidence.extend_from_slice(bytes);
        evidence.push(0);
    }
    let mut entries = vec![LAYOUT];
    encode_varint(time_unit as u64, &mut entries);
    encode_varint(numbers.len() as u64, &mut entries);
    entries.extend(numbers);
    entries.extend(text);
    Packed::new(&entries, &evidence)
}

pub(crate) struct Block {
    pub entries: Vec<Entry>,
    unpacked: Bytes,
    evidence_frame: Bytes,
}

impl Block {
    /// `None` if the bytes are not a block.
    pub fn unpack(mut frames: Bytes, entries_bytes: usize) -> Option<Self> {
        let unpacked = decompress(&take(&mut frames, entries_bytes as u64)?, &[])?;
        let mut text = unpacked.clone();
        (text.try_get_u8().ok()? == LAYOUT).then_some(())?;
        let time_unit = decode_varint(&mut text).ok()? as i64;
        let mut numbers = &*take_sized(&mut text)?;
        let mut entries = Vec::new();
        let (mut key, mut time, mut seq) = (Bytes::new(), 0i64, 0u64);
        while !numbers.is_empty() {
            time = time.wrapping_add(unzigzag(decode_varint(&mut numbers).ok()?));
            seq = seq.wrapping_add(unzigzag(decode_varint(&mut numbers).ok()?) as u64);
            if let Some(len) = decode_varint(&mut text).ok()?.checked_sub(1) {
                key = take(&mut text, len)?;
            }
            let body = take_sized(&mut text)?;
            entries.push(Entry { key: key.clone(), time: time.checked_mul(time_unit)?, seq, body });
        }
        text.is_empty().then_some(Self { entries, unpacked, evidence_frame: frames })
    }

    pub fn entries_in<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = &'a Entry> {
        let first = self.entries.partition_point(|entry| entry.key < range.start);
        self.entries[first..].iter().take_while(|entry| range.ends_after(&entry.key))
    }

    /// The evidence of each entry, in order.
    pub fn unpack_evidence(&self) -> Option<Vec<Bytes>> {
        let mut bytes = decompress(&self.evidence_frame, &self.unpacked)?;
        let next = |_| {
            let len = memchr::memchr(0, &bytes)?;
            Some(bytes.split_to(len + 1).split_to(len))
        };
        let evidence = self.entries.iter().map(next).collect::<Option<_>>()?;
        bytes.is_empty().then_some(evidence)
    }
}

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

fn take(bytes: &mut Bytes, len: u64) -> Option<Bytes> {
    (len <= bytes.len() as u64).then(|| bytes.split_to(len as usize))
}

fn take_sized(bytes: &mut Bytes) -> Option<Bytes> {
    let len = decode_varint(bytes).ok()?;
    take(bytes, len)
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

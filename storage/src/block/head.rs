//! A block's keys, times and numbers, which can be read without the rest.

use std::ops::Range;

use bytes::Bytes;

use super::frame::{Cursor, Frame, after_step, common_prefix, put, step};
use crate::record::{KeyRange, Record};

pub(super) struct Head {
    /// Each with the positions of its records.
    pub keys: Vec<(Bytes, Range<usize>)>,
    pub times: Vec<i64>,
    pub seqs: Vec<u64>,
}

pub(super) fn write(records: &[&Record], out: &mut Vec<u8>) {
    let divides = |unit: &i64| records.iter().all(|record| record.entry.time % unit == 0);
    let unit = [1_000_000_000, 1_000].into_iter().find(divides).unwrap_or(1);
    let (mut keys, mut numbers, mut key) = (Vec::new(), Vec::new(), &[][..]);
    put(unit as u64, &mut numbers);
    for run in records.chunk_by(|a, b| a.entry.key == b.entry.key) {
        let shared = common_prefix(key, &run[0].entry.key);
        for number in [key.len() - shared, run[0].entry.key.len() - shared, run.len()] {
            put(number as u64, &mut numbers);
        }
        key = &run[0].entry.key;
        keys.extend_from_slice(&key[shared..]);
    }
    let (mut steps, mut time, mut seq) = (Vec::with_capacity(6 * records.len()), 0, 0);
    for Record { entry, .. } in records.iter().copied() {
        put(step(time, (entry.time / unit) as u64), &mut steps);
        put(step(seq, entry.seq), &mut steps);
        (time, seq) = ((entry.time / unit) as u64, entry.seq);
    }
    [numbers, keys, steps].iter().for_each(|stream| Frame::write(stream, Some(&[]), out));
}

impl Head {
    pub fn read(block: &mut Cursor) -> Option<Self> {
        let mut open = || Frame::read(block)?.open(&[]);
        let (mut numbers, mut suffixes, mut steps) = (open()?, open()?, open()?);
        let (unit, mut text, mut places, mut records) = (numbers.number()? as i64, Vec::new(), Vec::new(), 0usize);
        while !numbers.is_empty() {
            let (before, start) = (places.last().map_or(0..0, |(key, _): &(Range<usize>, _)| key.clone()), text.len());
            text.extend_from_within(before.start..before.start + before.len().checked_sub(numbers.size()?)?);
            text.extend_from_slice(suffixes.take(numbers.number()?)?);
            super::has_room(&text)?;
            let end =
                records.checked_add(numbers.size()?).filter(|end| (records + 1..=steps.bytes.len()).contains(end))?;
            places.push((start..text.len(), std::mem::replace(&mut records, end)..end));
        }
        let (mut times, mut seqs, mut time, mut seq) = (Vec::with_capacity(records), Vec::with_capacity(records), 0, 0);
        for _ in 0..records {
            (time, seq) = (after_step(time, steps.number()?), after_step(seq, steps.number()?));
            times.push((time as i64).checked_mul(unit)?);
            seqs.push(seq);
        }
        let text = Bytes::from(text);
        Some(Self { keys: places.into_iter().map(|(key, records)| (text.slice(key), records)).collect(), times, seqs })
    }

    /// For a block that is sorted, or for all keys.
    pub fn keys_in<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = &'a (Bytes, Range<usize>)> {
        let first = self.keys.partition_point(|(key, _)| *key < range.start);
        self.keys[first..].iter().take_while(|(key, _)| range.ends_after(key))
    }
}

//! Reads a snapshot. What is damaged is left out, and listed as a loss.

use std::collections::BTreeSet;

use bytes::Bytes;
use foldhash::HashMap;

use crate::block::Block;
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::record::{Entry, KeyRange, Record, Window};
use crate::snapshot::Snapshot;
use crate::summary::Loss;
use crate::table::{BlockInfo, Opened, Table};

const RECORDS_IN_CACHE: usize = 128;

/// Fastest when asked in ascending order of key, because it keeps the last block of each segment.
pub struct Reader<'a> {
    snapshot: &'a Snapshot,
    blocks: LastBlocks<'a>,
    /// The times whose copies of evidence are looked at before the log.
    moments: BTreeSet<i64>,
    losses: BTreeSet<Loss>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, blocks: LastBlocks::default(), moments: BTreeSet::new(), losses: BTreeSet::new() }
    }

    pub fn snapshot(&self) -> &'a Snapshot {
        self.snapshot
    }

    /// In order of key, time and sequence number.
    pub fn scan(&mut self, range: &KeyRange, window: Window) -> Result<Vec<Entry>> {
        let (mut entries, mut sources) = (Vec::new(), 0);
        for segment in self.snapshot.segments.iter().filter(|segment| segment.may_touch(window)) {
            let (Some(opened), before) = (self.index(segment)?, entries.len()) else { continue };
            for (number, info) in opened.index.select(range, window) {
                let read =
                    |block: &mut Block| block.entries(range, |time, seq| window.contains(time, seq), &mut entries);
                self.read(segment, &opened, number, info, read)?;
            }
            sources += usize::from(entries.len() > before);
        }
        let sealed = entries.len();
        for (memtable, extent) in &self.snapshot.unsealed {
            if extent.may_touch(window) {
                memtable.scan(range, |it| it.seq <= extent.last_seq && window.contains(it.time, it.seq), &mut entries);
            }
        }
        Ok(if sources > 1 || entries.len() > sealed { in_order(entries) } else { entries })
    }

    /// Cuts a slice into parts whose entries stay in a core's cache. Damage is left for the reads to find.
    pub fn narrow(&mut self, slice: &KeyRange, window: Window, checkpoint: Option<&'a Checkpoint>) -> Vec<KeyRange> {
        let mut cuts = || {
            let segment = || self.snapshot.segments.iter().rfind(|it| it.may_touch(window)).map(|it| &**it);
            let table = checkpoint.map_or_else(segment, |it| it.table().ok()).filter(|_| !slice.is_single())?;
            let opened = table.index().ok()??;
            let (number, info) =
                opened.index.select(slice, if checkpoint.is_some() { Window::ALL } else { window }).next()?;
            self.blocks
                .read(table, &opened, number, info, |block| Some(block.sample_keys(slice, RECORDS_IN_CACHE)))
                .ok()?
        };
        slice.cut_at(cuts().unwrap_or_default())
    }

    /// The keys and values that a checkpoint has in a range, as entries.
    pub fn restore(&mut self, checkpoint: &'a Checkpoint, range: &KeyRange) -> Result<Vec<Entry>> {
        let table = checkpoint.table()?;
        let opened = table.index().ok().flatten().ok_or_else(|| checkpoint.condemn())?;
        self.losses.extend(table.summary.losses.iter().cloned());
        self.expect_objects_of(checkpoint.time);
        let mut entries = Vec::new();
        for (number, info) in opened.index.select(range, Window::ALL) {
            let read =
                self.blocks.read(table, &opened, number, info, |block| block.entries(range, |_, _| true, &mut entries));
            read.ok().flatten().ok_or_else(|| checkpoint.condemn())?;
        }
        Ok(entries)
    }

    /// The evidence for what existed at a time lies all over the log, and together in a checkpoint that has copies.
    pub fn expect_objects_of(&mut self, time: i64) {
        self.moments.insert(time);
    }

    /// The records numbered `first_seq` to `last_seq`, in that order.
    pub fn arrivals(&mut self, first_seq: u64, last_seq: u64) -> Result<Vec<Entry>> {
        let overlaps = |first: u64, last: u64| first <= last_seq && last >= first_seq;
        let mut entries = Vec::new();
        for segment in self.snapshot.segments.iter().filter(|it| overlaps(it.summary.first_seq, it.summary.last_seq)) {
            let Some(opened) = self.index(segment)? else { continue };
            for (number, info) in
                opened.index.blocks.iter().enumerate().filter(|(_, it)| overlaps(it.first_seq, it.last_seq))
            {
                let read =
                    |block: &mut Block| block.entries(&KeyRange::all(), |_, seq| overlaps(seq, seq), &mut entries);
                self.read(segment, &opened, number, info, read)?;
            }
        }
        for (memtable, extent) in &self.snapshot.unsealed {
            entries.extend(memtable.records(first_seq, last_seq.min(extent.last_seq)).into_iter().map(|it| it.entry));
        }
        entries.sort_unstable_by_key(|entry| entry.seq);
        Ok(entries)
    }

    /// `None` if the record is lost or was never there.
    pub fn evidence(&mut self, key: &[u8], seq: u64) -> Result<Option<Bytes>> {
        let read = |block: &mut Block, key: &KeyRange| block.evidence(block.position(key, seq).as_slice());
        for checkpoint in
            self.moments.iter().filter_map(|time| self.snapshot.copies_at(*time)).filter(|it| seq <= it.seq)
        {
            let (range, table) = (KeyRange::only(key), checkpoint.table()?);
            let Ok(Some(opened)) = table.index() else { continue };
            for (number, info) in opened.index.select(&range, Window::ALL) {
                match self.blocks.read(table, &opened, number, info, |block| read(block, &range)) {
                    Ok(Some(mut found)) if found.iter().any(|copy| !copy.is_empty()) => return Ok(found.pop()),
                    Ok(Some(_)) => {}
                    _ => drop(checkpoint.condemn()),
                }
            }
        }
        self.find(key, seq, |record| record.evidence, read)
    }

    /// The same for the rest of the record.
    pub fn entry(&mut self, key: &[u8], seq: u64) -> Result<Option<Entry>> {
        let read = |block: &mut Block, key: &KeyRange| {
            let mut entries = Vec::new();
            block.entries(key, |_, other| other == seq, &mut entries).map(|()| entries)
        };
        self.find(key, seq, |record| record.entry, read)
    }

    fn find<T>(
        &mut self,
        key: &[u8],
        seq: u64,
        of_unsealed: fn(Record) -> T,
        of_block: impl Fn(&mut Block, &KeyRange) -> Option<Vec<T>>,
    ) -> Result<Option<T>> {
        for (memtable, extent) in &self.snapshot.unsealed {
            if (memtable.first_seq..=extent.last_seq).contains(&seq) {
                return Ok(memtable.records(seq, seq).pop().map(of_unsealed));
            }
        }
        let range = KeyRange::only(key);
        let holds = |first: u64, last: u64| (first..=last).contains(&seq);
        for segment in self.snapshot.segments.iter().filter(|it| holds(it.summary.first_seq, it.summary.last_seq)) {
            let Some(opened) = self.index(segment)? else { continue };
            for (number, info) in
                opened.index.select(&range, Window::ALL).filter(|(_, it)| holds(it.first_seq, it.last_seq))
            {
                let read = |block: &mut Block| of_block(block, &range);
                if let Some(found) = self.read(segment, &opened, number, info, read)?.and_then(|mut it| it.pop()) {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    /// The damage that the reads have met since it was last taken.
    pub fn take_losses(&mut self) -> BTreeSet<Loss> {
        std::mem::take(&mut self.losses)
    }

    fn index(&mut self, segment: &Table) -> Result<Option<std::sync::Arc<Opened>>> {
        let opened = segment.index()?;
        self.losses.extend(opened.is_none().then(|| segment.loss_of_all()));
        Ok(opened)
    }

    fn read<T>(
        &mut self,
        segment: &'a Table,
        opened: &Opened,
        number: usize,
        info: &BlockInfo,
        read: impl FnOnce(&mut Block) -> Option<T>,
    ) -> Result<Option<T>> {
        let found = self.blocks.read(segment, opened, number, info, read)?;
        self.losses.extend(found.is_none().then(|| segment.loss_of_block(info)));
        Ok(found)
    }
}

/// A key's entries come in runs, so it is those that are sorted. The stable sort merges what is already in order.
fn in_order(mut entries: Vec<Entry>) -> Vec<Entry> {
    let mut sorted = Vec::with_capacity(entries.len());
    let mut runs = Vec::from_iter(entries.chunk_by_mut(|a, b| std::ptr::eq(&*a.key, &*b.key)));
    runs.sort_by(|a, b| a[0].key.cmp(&b[0].key));
    for same_key in runs.chunk_by_mut(|a, b| a[0].key == b[0].key) {
        let start = sorted.len();
        same_key.iter_mut().for_each(|run| sorted.extend(run.iter_mut().map(std::mem::take)));
        sorted[start..].sort_by_key(|entry| (entry.time, entry.seq));
    }
    sorted
}

/// The block last read from each table, with its number. A damaged one is absent.
#[derive(Default)]
struct LastBlocks<'a>(HashMap<&'a str, (usize, Option<Block>)>);

impl<'a> LastBlocks<'a> {
    fn read<T>(
        &mut self,
        table: &'a Table,
        opened: &Opened,
        number: usize,
        info: &BlockInfo,
        read: impl FnOnce(&mut Block) -> Option<T>,
    ) -> Result<Option<T>> {
        let (last, block) = self.0.entry(&table.path).or_insert((usize::MAX, None));
        if *last != number {
            (*block, *last) = (table.block(opened, info)?, number);
        }
        let found = block.as_mut().and_then(read);
        block.take_if(|_| found.is_none());
        Ok(found)
    }
}

//! Reads a snapshot. What is damaged is left out, and listed as a loss.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;

use crate::block::Block;
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::record::{Entry, KeyRange, Window};
use crate::snapshot::Snapshot;
use crate::summary::Loss;
use crate::table::{BlockInfo, Opened, Table};

/// Fastest when asked in ascending order of key, because it keeps the last block of each segment.
pub struct Reader<'a> {
    snapshot: &'a Snapshot,
    blocks: LastBlocks<'a>,
    losses: BTreeSet<Loss>,
}

struct Unpacked {
    number: usize,
    block: Option<Block>,
    evidence: Option<Option<Vec<Bytes>>>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, blocks: LastBlocks::default(), losses: BTreeSet::new() }
    }

    pub fn snapshot(&self) -> &'a Snapshot {
        self.snapshot
    }

    /// In order of key, time and sequence number.
    pub fn scan(&mut self, range: &KeyRange, window: Window) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for segment in self.snapshot.segments.iter().filter(|segment| segment.may_touch(window)) {
            let Some(opened) = self.index(segment)? else { continue };
            for (number, info) in opened.index.select(range, window) {
                let Some(block) = &self.unpack(segment, &opened, number, info)?.block else { continue };
                entries.extend(block.entries_in(range).filter(|entry| window.contains(entry)).cloned());
            }
        }
        for (memtable, extent) in &self.snapshot.unsealed {
            if extent.span.is_some_and(|(first, last)| window.may_touch(first, last, extent.last_seq)) {
                memtable.scan(range, |entry| entry.seq <= extent.last_seq && window.contains(entry), &mut entries);
            }
        }
        // The stable sort merges the runs, which are already in order.
        entries.sort_by(|a, b| a.position().cmp(&b.position()));
        Ok(entries)
    }

    /// The keys and values that a checkpoint has in a range, as entries.
    pub fn restore(&mut self, checkpoint: &'a Checkpoint, range: &KeyRange) -> Result<Vec<Entry>> {
        let table = checkpoint.table()?;
        let opened = table.index().ok().flatten().ok_or_else(|| checkpoint.condemn())?;
        self.losses.extend(table.summary.losses.iter().cloned());
        let mut entries = Vec::new();
        for (number, info) in opened.index.select(range, Window::ALL) {
            let block = self.blocks.unpack(table, &opened, number, info).ok().and_then(|it| it.block.as_ref());
            entries.extend(block.ok_or_else(|| checkpoint.condemn())?.entries_in(range).cloned());
        }
        Ok(entries)
    }

    /// The records numbered `first_seq` to `last_seq`, in that order.
    pub fn arrivals(&mut self, first_seq: u64, last_seq: u64) -> Result<Vec<Entry>> {
        let overlaps = |first: u64, last: u64| first <= last_seq && last >= first_seq;
        let mut entries = Vec::new();
        for segment in self.snapshot.segments.iter().filter(|it| overlaps(it.summary.first_seq, it.summary.last_seq)) {
            let Some(opened) = self.index(segment)? else { continue };
            for (number, info) in opened.index.blocks.iter().enumerate() {
                if overlaps(info.first_seq, info.last_seq) {
                    let block = self.unpack(segment, &opened, number, info)?.block.iter().flat_map(|it| &it.entries);
                    entries.extend(block.filter(|entry| overlaps(entry.seq, entry.seq)).cloned());
                }
            }
        }
        for (memtable, extent) in &self.snapshot.unsealed {
            entries.extend(memtable.records(first_seq, last_seq.min(extent.last_seq)).into_iter().map(|it| it.entry));
        }
        entries.sort_unstable_by_key(|entry| entry.seq);
        Ok(entries)
    }

    /// `None` if the record is lost or was never there. The bytes share their block's memory.
    pub fn evidence(&mut self, key: &[u8], seq: u64) -> Result<Option<Bytes>> {
        for (memtable, extent) in &self.snapshot.unsealed {
            if (memtable.first_seq..=extent.last_seq).contains(&seq) {
                return Ok(memtable.records(seq, seq).pop().map(|record| record.evidence));
            }
        }
        let range = KeyRange::only(key);
        let holds = |first: u64, last: u64| (first..=last).contains(&seq);
        for segment in self.snapshot.segments.iter().filter(|it| holds(it.summary.first_seq, it.summary.last_seq)) {
            let Some(opened) = self.index(segment)? else { continue };
            for (number, info) in opened.index.select(&range, Window::ALL) {
                if !holds(info.first_seq, info.last_seq) {
                    continue;
                }
                let unpacked = self.unpack(segment, &opened, number, info)?;
                let Some(block) = &unpacked.block else { continue };
                let Some(at) = block.entries.iter().position(|entry| entry.seq == seq) else { continue };
                let evidence = match &mut unpacked.evidence {
                    Some(evidence) => evidence,
                    empty => empty.insert(block.unpack_evidence()),
                };
                let found = evidence.as_ref().map(|evidence| evidence[at].clone());
                self.losses.extend(found.is_none().then(|| segment.loss_of_block(info)));
                return Ok(found);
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

    fn unpack(
        &mut self,
        segment: &'a Table,
        opened: &Opened,
        number: usize,
        info: &BlockInfo,
    ) -> Result<&mut Unpacked> {
        let unpacked = self.blocks.unpack(segment, opened, number, info)?;
        self.losses.extend(unpacked.block.is_none().then(|| segment.loss_of_block(info)));
        Ok(unpacked)
    }
}

/// The block last read from each table.
#[derive(Default)]
struct LastBlocks<'a>(HashMap<&'a str, Unpacked>);

impl<'a> LastBlocks<'a> {
    fn unpack(&mut self, table: &'a Table, opened: &Opened, number: usize, info: &BlockInfo) -> Result<&mut Unpacked> {
        if self.0.get(&*table.path).is_none_or(|last| last.number != number) {
            self.0.insert(&table.path, Unpacked { number, block: table.block(opened, info)?, evidence: None });
        }
        Ok(self.0.get_mut(&*table.path).expect("just inserted"))
    }
}

//! Packs sorted records into the blocks of a table. Each core can build its own part, and the parts are then joined.

use std::sync::Arc;

use bytes::Bytes;

use crate::error::Result;
use crate::record::Record;
use crate::summary::Summary;
use crate::table::{BlockInfo, Files, Index, Table};
use crate::{block, checksum};

pub(crate) struct TableBuilder {
    block_bytes: usize,
    /// What comes before the next record in the whole table, and in its block, before packing.
    added: usize,
    filled: usize,
    open: Vec<Record>,
    blocks: Vec<(BlockInfo, Box<[u8]>)>,
}

impl TableBuilder {
    pub fn new(block_bytes: usize, bytes_before: usize) -> Self {
        Self { block_bytes, added: bytes_before, filled: 0, open: Vec::new(), blocks: Vec::new() }
    }

    /// It sorts after all those before it.
    pub fn push(&mut self, record: Record) {
        if let Some(Record { entry: last, .. }) = self.open.last() {
            // A small table gets small blocks, so that one flaw does not cost most of it.
            let usual = (self.added / 4).clamp(self.block_bytes / 8, self.block_bytes);
            // A key's records resemble each other, so a block runs over to keep them together.
            let is_full = self.filled >= 2 * usual || self.filled >= usual && last.key != record.entry.key;
            if is_full || last.family() != record.entry.family() {
                self.close_block();
            }
        }
        (self.filled, self.added) = (self.filled + record.size() + 1, self.added + record.size());
        self.open.push(record);
    }

    pub fn close_block(&mut self) {
        let (Some(first), Some(last)) = (self.open.first(), self.open.last()) else { return };
        let packed = block::pack(&Vec::from_iter(&self.open));
        let (times, seqs) = (self.open.iter().map(|it| it.entry.time), self.open.iter().map(|it| it.entry.seq));
        let info = BlockInfo {
            first_key: Bytes::copy_from_slice(&first.entry.key),
            last_key: Bytes::copy_from_slice(&last.entry.key),
            first_time: times.clone().min().unwrap_or_default(),
            last_time: times.max().unwrap_or_default(),
            first_seq: seqs.clone().min().unwrap_or_default(),
            last_seq: seqs.max().unwrap_or_default(),
            records: self.open.len() as u32,
            offset: 0,
            bytes: packed.len() as u32,
            crc: checksum(&packed),
        };
        self.blocks.push((info, packed[..].into()));
        self.open.clear();
        self.filled = 0;
    }

    pub fn append(&mut self, mut later: Self) {
        self.close_block();
        later.close_block();
        self.blocks.append(&mut later.blocks);
    }

    /// The summary gets its count of records here.
    pub fn write(mut self, files: &Arc<Files>, path: String, mut summary: Summary) -> Result<Table> {
        self.close_block();
        let ((mut blocks, frames), mut offset): ((Vec<_>, Vec<_>), _) = (self.blocks.into_iter().unzip(), 0);
        for info in &mut blocks {
            (info.offset, offset) = (offset, offset + u64::from(info.bytes));
        }
        summary.records = blocks.iter().map(|info| u64::from(info.records)).sum();
        Table::write(files, path, summary, &Index { blocks }, &frames)
    }
}

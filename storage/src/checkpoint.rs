//! A table of one value for each key, valid for the records up to a time and a sequence number.
//!
//! Each value is a record's body. It may come with a copy of the evidence that the log has under its key and number.
//!
//! Checkpoints are derived. A damaged one is an error of its own, so that the caller can go on
//! without it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::error::{Error, Result};
use crate::record::{Record, Window};
use crate::summary::{Loss, Summary};
use crate::table::{Files, Table};
use crate::table_builder::TableBuilder;

pub(crate) const FOLDER: &str = "checkpoints";

pub struct Checkpoint {
    pub time: i64,
    pub seq: u64,
    pub(crate) path: String,
    pub(crate) size: u64,
    files: Arc<Files>,
    table: OnceLock<Option<Table>>,
    damaged: AtomicBool,
}

fn path(time: i64, seq: u64, state_version: u32) -> String {
    format!("{FOLDER}/{time}_{seq}_v{state_version}.ckpt")
}

impl Checkpoint {
    /// `None` for any other file, and for a checkpoint whose values another version of the code wrote.
    pub(crate) fn named(files: &Arc<Files>, name: &str, size: u64, state_version: u32) -> Option<Self> {
        let mut fields = name.strip_prefix(FOLDER)?.strip_prefix('/')?.split('_');
        let (time, seq) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        (name == path(time, seq, state_version)).then(|| Self {
            time,
            seq,
            path: name.to_owned(),
            size,
            files: files.clone(),
            table: OnceLock::new(),
            damaged: AtomicBool::new(false),
        })
    }

    /// The records that it does not cover, up to a time.
    pub fn tail(&self, until: i64) -> Window {
        Window { covered_time: self.time, covered_seq: self.seq, until }
    }

    pub fn keys(&self) -> Result<u64> {
        Ok(self.table()?.summary.records)
    }

    pub fn is_damaged(&self) -> bool {
        self.damaged.load(Ordering::Relaxed)
    }

    /// Takes it out of use, and returns the error that says so.
    pub fn condemn(&self) -> Error {
        self.damaged.store(true, Ordering::Relaxed);
        Error::DamagedCheckpoint(self.path.clone())
    }

    pub(crate) fn table(&self) -> Result<&Table> {
        let table = self.table.get_or_init(|| Table::open(&self.files, &self.path, self.size).ok().flatten());
        let is_this_one = |table: &&Table| table.summary.last_seq == self.seq && table.summary.times == [self.time];
        table.as_ref().filter(is_this_one).ok_or_else(|| self.condemn())
    }
}

/// Builds a checkpoint, or a part of one.
pub struct CheckpointBuilder {
    table: TableBuilder,
    summary: Summary,
    time: i64,
}

impl CheckpointBuilder {
    pub(crate) fn new(time: i64, seq: u64, has_copies: bool, block_bytes: usize) -> Self {
        let mut summary = Summary::default();
        (summary.last_seq, summary.times, summary.has_copies) = (seq, vec![time], has_copies);
        // Damage costs only time here, so blocks are full from the start.
        Self { table: TableBuilder::new(block_bytes, 4 * block_bytes), summary, time }
    }

    /// Keys ascend.
    pub fn push(&mut self, record: Record) {
        self.table.push(record);
    }

    /// Takes what was unreadable in the log. Whoever restores from the checkpoint is told.
    pub fn end_part(&mut self, losses: impl IntoIterator<Item = Loss>) {
        self.table.close_block();
        self.summary.losses.extend(losses);
        self.summary.losses.sort();
        self.summary.losses.dedup();
    }

    pub fn append(&mut self, later: Self) {
        self.table.append(later.table);
        self.end_part(later.summary.losses);
    }

    pub(crate) fn write(self, files: &Arc<Files>, state_version: u32) -> Result<Checkpoint> {
        let name = path(self.time, self.summary.last_seq, state_version);
        let table = self.table.write(files, name, self.summary)?;
        Ok(Checkpoint::named(files, &table.path, table.size, state_version).expect("a name made by `path`"))
    }
}

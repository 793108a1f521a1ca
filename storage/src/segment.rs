//! Builds a segment: a table of records, with the summary that describes them.

use std::sync::Arc;

use crate::error::Result;
use crate::record::Record;
use crate::summary::{Summarizer, Summary};
use crate::table::{Files, Table};
use crate::table_builder::TableBuilder;

pub struct SegmentBuilder {
    pub(crate) table: TableBuilder,
    summarizer: Summarizer,
}

impl SegmentBuilder {
    pub(crate) fn new(block_bytes: usize, bytes_before: usize) -> Self {
        Self { table: TableBuilder::new(block_bytes, bytes_before), summarizer: Summarizer::default() }
    }

    /// Adds records in any order, which all sort after those added before.
    pub fn extend(&mut self, mut records: Vec<Record>) {
        records.sort_unstable_by(|a, b| a.entry.position().cmp(&b.entry.position()));
        records.into_iter().for_each(|record| self.push(record));
    }

    pub(crate) fn push(&mut self, record: Record) {
        self.summarizer.add(&record.entry);
        self.table.push(record);
    }

    pub(crate) fn append(&mut self, later: Self) {
        self.table.append(later.table);
        self.summarizer.append(later.summarizer);
    }

    pub(crate) fn write(
        self,
        files: &Arc<Files>,
        path: String,
        describe: impl FnOnce(&mut Summary),
    ) -> Result<Arc<Table>> {
        let mut summary = self.summarizer.finish();
        describe(&mut summary);
        self.table.write(files, path, summary).map(Arc::new)
    }
}

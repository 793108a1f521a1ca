//! Builds a segment: a table of records, with the summary that describes them.

use std::sync::Arc;

use rayon::prelude::*;

use crate::error::Result;
use crate::record::Record;
use crate::summary::{Summarizer, Summary};
use crate::table::{Files, Table, TableBuilder};

pub struct SegmentBuilder {
    table: TableBuilder,
    summarizer: Summarizer,
}

impl SegmentBuilder {
    pub(crate) fn new(block_bytes: usize) -> Self {
        Self { table: TableBuilder::new(block_bytes), summarizer: Summarizer::default() }
    }

    /// How much to add at a time, to fill whole blocks on every core.
    pub(crate) fn wave_bytes(&self) -> usize {
        self.table.block_bytes * 2 * rayon::current_num_threads()
    }

    /// Adds records in any order, which all sort after those added before.
    pub fn extend(&mut self, records: &[Record]) {
        let mut sorted: Vec<_> = records.iter().collect();
        sorted.par_sort_unstable_by(|a, b| a.entry.position().cmp(&b.entry.position()));
        self.summarizer.extend(&sorted);
        self.table.extend(&sorted);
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

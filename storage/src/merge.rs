//! Joins small segments, so that a log written a few records at a time ends up as if it had been imported.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::error::Result;
use crate::record::Record;
use crate::segment::SegmentBuilder;
use crate::summary::{Loss, Origin};
use crate::table::{Opened, Table};

/// A segment is full once it has this many records. A joined one stays within the bytes and the span.
/// Retention deletes whole segments, and a query reads whole blocks.
#[derive(Clone, Copy, Debug)]
pub struct MergeLimits {
    pub records: u64,
    pub bytes: u64,
    pub span: u64,
}

/// How large a segment may be, as a percentage of those after it, and still be joined to them.
#[derive(Clone, Copy)]
pub enum Eagerness {
    /// A record is then rewritten only a few times.
    WhileWriting = 150,
    AtTheEnd = 5000,
}

/// The newest live segments: as many as fill one, or else those of like size.
pub(crate) fn choose(segments: &[Arc<Table>], limits: MergeLimits, eagerness: Eagerness) -> &[Arc<Table>] {
    let (mut records, mut bytes, mut span) = (0, 0, (i64::MAX, i64::MIN));
    let mut first = segments.len();
    for (at, segment) in segments.iter().enumerate().rev() {
        let (summary, later) = (&segment.summary, segments.get(at + 1).map(|it| &it.summary));
        let is_open = summary.origin() == Origin::Live && summary.records < limits.records;
        let adjoins = later
            .is_none_or(|later| (summary.last_seq + 1, summary.body_version) == (later.first_seq, later.body_version));
        let is_alike = later.is_none() || first == at + 1 && 100 * summary.records <= eagerness as u64 * records;
        (records, bytes) = (records + summary.records, bytes + segment.size);
        span = summary.span().map_or(span, |(from, to)| (span.0.min(from), span.1.max(to)));
        if !is_open || !adjoins || bytes > limits.bytes || span.1.abs_diff(span.0) > limits.span {
            break;
        } else if records >= limits.records {
            first = at;
            break;
        } else if is_alike {
            first = at;
        }
    }
    Some(&segments[first..]).filter(|chosen| chosen.len() > 1).unwrap_or_default()
}

/// One segment's records, a block at a time.
struct Source<'a> {
    table: &'a Table,
    opened: Arc<Opened>,
    next_block: usize,
    records: VecDeque<Record>,
}

impl Source<'_> {
    fn fill(&mut self, losses: &mut Vec<Loss>) -> Result<()> {
        while self.records.is_empty()
            && let Some(info) = self.opened.index.blocks.get(self.next_block)
        {
            let records = self.table.block(&self.opened, info)?.and_then(|block| block.into_records());
            losses.extend(records.is_none().then(|| self.table.loss_of_block(info)));
            (self.records, self.next_block) = (records.unwrap_or_default().into(), self.next_block + 1);
        }
        Ok(())
    }
}

/// Copies the records from number `first_seq` on. Returns what is lost of the segments.
pub(crate) fn copy(segments: &[Arc<Table>], first_seq: u64, into: &mut SegmentBuilder) -> Result<Vec<Loss>> {
    let (mut sources, mut losses) = (Vec::new(), Vec::new());
    for table in segments {
        losses.extend(table.summary.losses.iter().cloned());
        match table.index()? {
            Some(opened) => sources.push(Source { table, opened, next_block: 0, records: VecDeque::new() }),
            None => losses.push(table.loss_of_all()),
        }
    }
    loop {
        sources.iter_mut().try_for_each(|source| source.fill(&mut losses))?;
        sources.retain(|source| !source.records.is_empty());
        let next = sources.iter_mut().min_by(|a, b| a.records[0].entry.position().cmp(&b.records[0].entry.position()));
        let Some(record) = next.and_then(|source| source.records.pop_front()) else { break };
        if record.entry.seq >= first_seq {
            into.push(record);
        }
    }
    Ok(losses)
}

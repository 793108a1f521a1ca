//! The log as it stood at one commit. Later commits, seals and checkpoints do not change it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;

use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::memtable::{Extent, Memtable};
use crate::reader::Reader;
use crate::record::{Entry, KeyRange, PINNED_PREFIX, Window};
use crate::summary::{Loss, Origin, Summary};
use crate::table::Table;

/// About as many keys as a block holds.
const UNSEALED_KEYS_PER_BLOCK: usize = 128;
const COPIES_SOUGHT_MAX: usize = 8;

#[derive(Clone, Default)]
pub struct Snapshot {
    pub(crate) segments: Arc<Vec<Arc<Table>>>,
    pub(crate) unsealed: Vec<(Arc<Memtable>, Extent)>,
    /// In order of time.
    pub(crate) checkpoints: Arc<Vec<Arc<Checkpoint>>>,
    /// Whole files that are gone or unreadable.
    pub(crate) missing: Arc<Vec<Loss>>,
    pub(crate) last_seq: u64,
}

impl Snapshot {
    pub fn reader(&self) -> Reader<'_> {
        Reader::new(self)
    }

    pub fn last_seq(&self) -> u64 {
        self.last_seq
    }

    /// The earliest and the latest time of any record. A segment with a horizon counts only from there.
    pub fn span(&self) -> Option<(i64, i64)> {
        let from_horizon = |summary: &Summary| match summary.horizon {
            Some(horizon) => Some((horizon, summary.span().map_or(horizon, |(_, last)| last.max(horizon)))),
            None if summary.origin() == Origin::Live => self.past_horizon(summary.span()),
            None => summary.span(),
        };
        let spans = self
            .summaries()
            .map(from_horizon)
            .chain(self.unsealed.iter().map(|(_, extent)| self.past_horizon(extent.span)));
        spans.flatten().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// The time up to which live records have expired, if any have.
    pub fn horizon(&self) -> Option<i64> {
        self.base()?.horizon
    }

    /// The last number that may have expired.
    pub fn expired_seq(&self) -> u64 {
        self.base().map_or(0, |base| base.last_seq)
    }

    fn base(&self) -> Option<&Summary> {
        self.summaries().next().filter(|it| it.origin() == Origin::Base)
    }

    fn past_horizon(&self, span: Option<(i64, i64)>) -> Option<(i64, i64)> {
        let horizon = self.horizon().unwrap_or(i64::MIN);
        span.map(|(first, last)| (first.max(horizon), last.max(horizon)))
    }

    /// The same log with only some of its segments.
    pub fn only(&self, is_wanted: impl Fn(&Summary) -> bool) -> Self {
        let segments: Vec<_> = self.segments.iter().filter(|segment| is_wanted(&segment.summary)).cloned().collect();
        Self { segments: segments.into(), last_seq: self.last_seq, ..Self::default() }
    }

    /// Each segment with its size, in order of arrival.
    pub fn segments(&self) -> impl Iterator<Item = (&Summary, u64)> {
        self.segments.iter().map(|segment| (&segment.summary, segment.size))
    }

    /// The first number that is not sealed yet.
    pub fn first_unsealed_seq(&self) -> u64 {
        self.unsealed.first().map_or(self.last_seq + 1, |(memtable, _)| memtable.first_seq)
    }

    pub fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.segments.iter().map(|segment| &segment.summary)
    }

    /// How many records each family of keys has.
    pub fn families(&self) -> BTreeMap<&str, u64> {
        let counts = self.summaries().map(|summary| &summary.families);
        let mut families = BTreeMap::new();
        for (family, count) in counts.chain(self.unsealed.iter().map(|(_, extent)| &extent.families)).flatten() {
            *families.entry(family.as_str()).or_default() += count;
        }
        families
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size).sum()
    }

    pub fn checkpoint_bytes(&self) -> u64 {
        self.checkpoints.iter().map(|checkpoint| checkpoint.size).sum()
    }

    pub fn write_ahead_bytes(&self) -> u64 {
        self.unsealed.iter().map(|(_, extent)| extent.file_bytes).sum()
    }

    /// The memory that records take until they are sealed.
    pub fn unsealed_bytes(&self) -> u64 {
        self.unsealed.iter().map(|(_, extent)| extent.bytes).sum()
    }

    /// In order of time, damaged ones included.
    pub fn checkpoints(&self) -> &[Arc<Checkpoint>] {
        &self.checkpoints
    }

    /// The latest usable checkpoint at or before a time.
    pub fn checkpoint_at(&self, time: i64) -> Option<&Arc<Checkpoint>> {
        let after = self.checkpoints.partition_point(|checkpoint| checkpoint.time <= time);
        self.checkpoints[..after].iter().rfind(|checkpoint| checkpoint.table().is_ok() && !checkpoint.is_damaged())
    }

    /// The latest usable checkpoint at or before a time that has copies of evidence, if it is among the last few.
    pub fn copies_at(&self, time: i64) -> Option<&Arc<Checkpoint>> {
        let after = self.checkpoints.partition_point(|checkpoint| checkpoint.time <= time);
        let mut latest = self.checkpoints[..after].iter().rev().take(COPIES_SOUGHT_MAX);
        latest.find(|checkpoint| checkpoint.table().is_ok_and(|it| it.summary.has_copies) && !checkpoint.is_damaged())
    }

    /// The losses that are known without reading any block.
    pub fn losses(&self) -> impl Iterator<Item = &Loss> {
        let sealed = self.summaries().flat_map(|summary| &summary.losses);
        self.missing.iter().chain(sealed).chain(self.unsealed.iter().flat_map(|(memtable, _)| &memtable.losses))
    }

    /// The newest record of each pinned key, in order of key.
    pub fn pinned(&self) -> Vec<Entry> {
        let mut entries: Vec<_> = self.summaries().flat_map(Summary::pinned).collect();
        for (memtable, extent) in &self.unsealed {
            memtable.scan(&KeyRange::prefix(&[PINNED_PREFIX]), |entry| entry.seq <= extent.last_seq, &mut entries);
        }
        entries.sort_by(|a, b| a.key.cmp(&b.key).then((b.time, b.seq).cmp(&(a.time, a.seq))));
        entries.dedup_by(|older, newer| older.key == newer.key);
        entries
    }

    /// Ascending times in a window, each with about how many sealed records lead up to it.
    pub fn density(&self, window: Window) -> Vec<(i64, u64)> {
        let mut times = Vec::new();
        for segment in self.segments.iter().filter(|segment| segment.may_touch(window)) {
            let inside = |(time, _): &(i64, u64)| window.may_touch(*time, *time, segment.summary.first_seq);
            times.extend(segment.summary.weighted_times().filter(inside));
        }
        times.sort_unstable();
        times
    }

    /// About what share of a window's sealed records lies in some ranges, going by its largest segment.
    pub fn share_of(&self, ranges: &[KeyRange], window: Window) -> f64 {
        let largest = self.segments.iter().filter(|it| it.may_touch(window)).max_by_key(|it| it.summary.records);
        let Some(opened) = largest.and_then(|segment| segment.index().ok().flatten()) else { return 1.0 };
        let blocks = ranges.iter().flat_map(|range| opened.index.select(range, Window::ALL)).map(|(number, _)| number);
        blocks.collect::<BTreeSet<_>>().len().max(1) as f64 / opened.index.blocks.len().max(1) as f64
    }

    /// Spans, each with about how many records it holds. They may overlap.
    pub fn activity(&self) -> impl Iterator<Item = ((i64, i64), u64)> {
        let sealed = self.summaries().flat_map(|summary| {
            let starts = summary.times.first().into_iter().chain(&summary.times);
            starts.zip(summary.weighted_times()).map(|(start, (end, records))| ((*start, end), records))
        });
        sealed.chain(self.unsealed.iter().filter_map(|(_, extent)| Some((extent.span?, extent.records))))
    }

    /// Cuts a range into pieces of about `blocks` blocks each, which can be read apart. The first are smaller,
    /// for a reader that wants only the start.
    pub fn split(
        &self,
        range: &KeyRange,
        window: Window,
        checkpoint: Option<&Checkpoint>,
        blocks: usize,
    ) -> Result<Vec<KeyRange>> {
        let (keys, tables) = self.block_starts(range, window, checkpoint)?;
        // Each cut makes every table unpack one block twice.
        let (step, first_step) = (blocks.max(4 * tables), tables.max(1));
        let steps = std::iter::successors(Some(first_step), |last| Some(step.min(2 * last)));
        let mut rest = &keys[..];
        let cut = |step: usize| {
            // A segment's block costs the more, so a cut waits a little for one to begin.
            let at = step - 1 + rest.get(step - 1..)?.iter().take(step).position(|it| !it.1).unwrap_or_default();
            let ((key, _), later) = rest[at..].split_first()?;
            rest = later;
            Some(key.clone())
        };
        Ok(range.cut_at(steps.map_while(cut).collect()))
    }

    /// Cuts a range wherever a block begins, so that a reader has each block at hand for as long as it is used.
    pub fn slices(&self, range: &KeyRange, window: Window, checkpoint: Option<&Checkpoint>) -> Result<Vec<KeyRange>> {
        Ok(range.cut_at(self.block_starts(range, window, checkpoint)?.0.into_iter().map(|(key, _)| key).collect()))
    }

    /// The keys in a range that begin a block, each with whether it is the checkpoint's, and the number of tables.
    fn block_starts(
        &self,
        range: &KeyRange,
        window: Window,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<(Vec<(Bytes, bool)>, usize)> {
        if range.is_single() {
            return Ok(Default::default());
        }
        let segments = self.segments.iter().filter(|segment| segment.may_touch(window));
        let tables = segments.map(|segment| (&**segment, window));
        let tables: Vec<_> = tables.chain(checkpoint.and_then(|it| Some((it.table().ok()?, Window::ALL)))).collect();
        let mut keys = Vec::new();
        for (table, window) in &tables {
            if let Some(opened) = table.index()? {
                let is_checkpoint = checkpoint.is_some_and(|it| it.path == table.path);
                keys.extend(opened.index.select(range, *window).map(|(_, it)| (it.first_key.clone(), is_checkpoint)));
            }
        }
        for (memtable, extent) in &self.unsealed {
            if extent.may_touch(window) {
                keys.extend(memtable.sample_keys(range, UNSEALED_KEYS_PER_BLOCK).into_iter().map(|key| (key, false)));
            }
        }
        keys.retain(|(key, _)| *key > range.start);
        keys.sort_unstable();
        keys.dedup_by(|a, b| a.0 == b.0);
        Ok((keys, tables.len()))
    }
}

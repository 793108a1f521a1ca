//! The one writer, and the views now and at any time.

mod checkpoints;
mod commit_queue;
mod conditions;
mod cursor;
mod cut;
mod diff;
mod export;
mod fleet;
mod fold;
mod forensics;
mod history;
mod missing;
mod object_changes;
mod objects;
mod picture;
mod pieces;
mod reading;
mod recording;
mod retention;
mod scan;
mod scheduling;
mod shelf;
mod shipping;
mod skew;
mod steps;
mod watch;
mod why;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

pub use commit_queue::CommitQueue;
pub use fleet::{Fleet, Member};
pub use forensics::{Either, IncidentWatcher};
pub use history::{Follower, Interest, check_speed};
use kubetwin_storage::{
    self as storage, Appended, Batch, Disk, Eagerness, Folder, KeyRange, Log, MemoryDisk, MergeLimits, Record, Window,
};
pub use object_changes::ObjectChange;
use parking_lot::Mutex;
pub use reading::{Answer, Page, Reading, outside_record};
pub use recording::RecorderSink;
pub use retention::Retention;
pub use shelf::Shelf;
use tokio::sync::watch as latest;
pub use watch::ViewWatcher;

use self::cursor::Cursor;
use self::shipping::Shipping;
use crate::api::{Damage, ImportResponse, VerifyResponse};
use crate::error::{Error, ErrorKind, Result};
use crate::event::key::Key;
use crate::event::kinds;
use crate::ingest::{self, ImportOptions, Redactor, Run, TRANSLATOR_VERSION};
use crate::time::Time;
use crate::view::STATE_VERSION;

/// Sizes that trade speed against space and memory. No answer depends on them.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub block_bytes: usize,
    /// How much an import sorts at a time, and how much the write-ahead file gathers for one segment.
    pub run_bytes: usize,
    pub seal_bytes: u64,
    /// What an import fills a segment to, and what sealed segments are joined up to.
    pub segment: MergeLimits,
    /// A checkpoint follows the one before after this many records, or this many for each of its subjects.
    pub checkpoint_records: u64,
    pub checkpoint_records_per_subject: u64,
    /// After this many records for each subject, the next checkpoint carries copies of the objects.
    pub uncopied_records_per_subject: u64,
    /// A checkpoint is made again once this many later arrivals lie before it.
    pub late_records_max: u64,
    /// How many records a replay or an export holds at a time.
    pub window_records: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            block_bytes: 4 << 20,
            run_bytes: 24 << 20,
            segment: MergeLimits { records: 1 << 18, bytes: 256 << 20, span: u64::MAX },
            seal_bytes: 32 << 20,
            checkpoint_records: 150_000,
            checkpoint_records_per_subject: 2,
            uncopied_records_per_subject: 8,
            late_records_max: 1_000,
            window_records: 50_000,
        }
    }
}

pub struct Twin {
    log: Log,
    tuning: Tuning,
    readings: latest::Sender<Arc<Reading>>,
    /// The views at the end of the record, if they are being kept up.
    live: Mutex<Option<Cursor>>,
    maintaining: Mutex<()>,
    shipping: Option<Shipping>,
}

impl Twin {
    /// Takes no lock, and sees the store as it is now.
    pub fn open_for_reading(disk: Arc<dyn Disk>, tuning: Tuning) -> Result<Self> {
        Ok(Self::new(Log::open_for_reading(disk, log_options(tuning))?, tuning))
    }

    /// Creates the store if there is none.
    pub fn open_for_writing(disk: Arc<dyn Disk>, tuning: Tuning) -> Result<Self> {
        Ok(Self::new(Log::open_for_writing(disk, log_options(tuning))?, tuning))
    }

    /// A folder, or an archive in a bucket.
    pub fn read_from(location: &Path) -> Result<Self> {
        let open = || Self::open_for_reading(storage::disk_at(location)?, Tuning::default());
        open().map_err(|error| error.about(location.display()))
    }

    pub fn write_folder(path: &Path, tuning: Tuning) -> Result<Self> {
        let open = || match Self::is_folder(path) {
            true => Self::open_for_writing(Arc::new(Folder::new(path)), tuning),
            false => Err(storage::Error::IsArchive.into()),
        };
        open().map_err(|error| error.about(path.display()))
    }

    pub fn is_folder(location: &Path) -> bool {
        !location.to_string_lossy().contains("://")
    }

    pub fn is_archive(location: &Path) -> bool {
        !Self::is_folder(location) || Folder::new(location).is_archive()
    }

    pub fn in_memory() -> Result<Self> {
        Self::open_for_writing(Arc::new(MemoryDisk::default()), Tuning::default())
    }

    /// Whether another process has the store open for writing.
    pub fn is_held(path: &Path) -> bool {
        Folder::new(path).is_held()
    }

    fn new(log: Log, tuning: Tuning) -> Self {
        let readings = latest::Sender::new(Reading::new(log.snapshot(), None, tuning, log.store_id()));
        Self { log, tuning, readings, live: Mutex::new(None), maintaining: Mutex::new(()), shipping: None }
    }

    /// Loads the views at the end of the record, and keeps them up from now on.
    pub fn keep_views_live(&self) -> Result<()> {
        if let live @ None = &mut *self.live.lock() {
            *live = Some(Cursor::at_end(&self.log.snapshot())?);
        }
        self.publish()
    }

    /// For a twin that only reads: takes in what the writer has added.
    pub fn refresh(&self) -> Result<()> {
        self.log.refresh()?;
        self.publish()
    }

    /// The twin as of its last commit. It stays as it is, whatever is written later.
    pub fn reading(&self) -> Arc<Reading> {
        self.readings.borrow().clone()
    }

    pub fn readings(&self) -> latest::Receiver<Arc<Reading>> {
        self.readings.subscribe()
    }

    pub fn redactor(&self) -> Result<Redactor> {
        Ok(Redactor::new(&self.log.secret_key()?))
    }

    /// Refuses evidence from another cluster. A cluster is told by the UID of its `kube-system`.
    /// `ours` remembers it for records that are admitted and not yet stored.
    pub fn admit(&self, records: &[Record], ours: &mut Option<String>) -> Result<()> {
        let key = Key::new(kinds::NAMESPACE, "", "kube-system").encode();
        let mut entries: Vec<_> =
            records.iter().filter(|record| record.entry.key == key).map(|it| it.entry.clone()).collect();
        if entries.is_empty() {
            return Ok(());
        }
        entries.splice(..0, self.log.snapshot().reader().scan(&KeyRange::only(&key), Window::ALL)?);
        let uids = fold::observations(entries)?.into_iter().map(|it| it.body.uid).filter(|uid| !uid.is_empty());
        let mut uids: Vec<_> = ours.take().into_iter().chain(uids).collect();
        uids.dedup();
        *ours = uids.first().cloned();
        let [ours, theirs, ..] = &uids[..] else { return Ok(()) };
        let message =
            format!("this is another cluster: its kube-system namespace has UID {theirs}, and the store's has {ours}");
        Err(Error::new(ErrorKind::Precondition, message).advise("give each cluster a store of its own, with --store"))
    }

    /// Returns once the records are durable and in the views.
    pub fn append(&self, records: Vec<Record>) -> Result<Vec<Appended>> {
        // Sealing normally happens in the background. If it falls behind, writers wait for it.
        if self.log.snapshot().unsealed_bytes() > 3 * self.tuning.seal_bytes {
            self.log.seal()?;
        }
        let appended = self.log.append(records);
        self.publish()?;
        Ok(appended?)
    }

    pub fn import(&self, file: impl Read + Send, listed_at: Option<Time>) -> Result<ImportResponse> {
        let Tuning { run_bytes, segment, .. } = self.tuning;
        let (mut batch, mut counted, mut added, mut cluster) = (Batch::default(), Vec::new(), 0, None);
        let mut opens = i64::MAX;
        let store = |run: Run| {
            opens = opens.min(run.opens);
            self.admit(&run.records, &mut cluster)?;
            counted.extend(run.records.iter().map(ingest::is_read_from_file));
            batch.add_run(&run.records)?;
            if run.is_last || batch.is_full(segment) {
                let appended =
                    self.log.append_segment(std::mem::take(&mut batch), std::mem::replace(&mut opens, i64::MAX))?;
                added += appended.iter().zip(counted.drain(..)).filter(|(it, counts)| it.is_new && *counts).count();
            }
            Ok(())
        };
        let summary = ingest::import(file, &ImportOptions { listed_at, run_bytes }, &self.redactor()?, store);
        let summary = summary.map(|summary| ImportResponse { added: added as u64, ..summary });
        self.publish()?;
        summary
    }

    /// Whether `maintain` has something to do.
    pub fn needs_maintenance(&self) -> bool {
        let snapshot = self.log.snapshot();
        snapshot.unsealed_bytes() > self.tuning.seal_bytes || checkpoints::are_due(&snapshot, self.tuning)
    }

    /// Seals the write-ahead file, joins small segments, and brings the checkpoints and the catalog up to date.
    pub fn maintain(&self) -> Result<()> {
        let _one_at_a_time = self.maintaining.lock();
        self.log.seal()?;
        self.join_segments(Eagerness::WhileWriting)?;
        checkpoints::update(&self.log, self.tuning)?;
        self.publish()
    }

    /// Drops the oldest recorded evidence, if there is more than `retention` allows and any archive has it.
    pub fn expire(&self, retention: Retention, now: Time) -> Result<()> {
        let _one_at_a_time = self.maintaining.lock();
        let shipped_seq = self.shipment().map_or(u64::MAX, |shipment| shipment.last_seq);
        if retention::expire(&self.log, retention, now.as_nanos(), shipped_seq)? {
            self.log.update_catalog();
            self.publish()?;
        }
        Ok(())
    }

    /// For when writing ends: leaves the sealed records as compact as an import would have.
    /// It does nothing rather than wait for upkeep, which can take long.
    pub fn compact(&self) -> Result<()> {
        let Some(_one_at_a_time) = self.maintaining.try_lock() else { return Ok(()) };
        self.join_segments(Eagerness::AtTheEnd)
    }

    fn join_segments(&self, eagerness: Eagerness) -> Result<()> {
        self.log.merge(self.tuning.segment, eagerness)?;
        self.log.update_catalog();
        self.publish()
    }

    pub fn seal(&self) -> Result<()> {
        self.log.seal()?;
        self.log.update_catalog();
        self.publish()
    }

    /// For a twin that only reads: makes again the checkpoints that are missing or proved damaged.
    pub fn repair(&self, path: &Path) -> Result<()> {
        let snapshot = self.log.snapshot();
        if !checkpoints::are_due(&snapshot, self.tuning) || Self::is_held(path) || Self::is_archive(path) {
            return Ok(());
        }
        let writer = Self::write_folder(path, self.tuning)?;
        let damaged = snapshot.checkpoints().iter().filter(|checkpoint| checkpoint.is_damaged());
        writer.log.remove_checkpoints(|it| damaged.clone().any(|bad| (bad.time, bad.seq) == (it.time, it.seq)))?;
        writer.maintain()
    }

    /// Stops early, with what it has, once `is_wanted` is false.
    pub fn verify(&self, is_wanted: impl Fn() -> bool) -> Result<VerifyResponse> {
        let storage::Verification { files, records, damage, damaged_checkpoints, torn } =
            self.log.verify(&is_wanted)?;
        // As in `status`, the twin's own notes on coverage are not counted.
        let records = records.saturating_sub(self.log.snapshot().families().get("").copied().unwrap_or_default());
        let damage = damage.iter().map(|loss| {
            let gap = reading::gap_of(loss);
            Damage { file: loss.file.clone(), from: gap.from, to: gap.to, records: loss.records }
        });
        let checkpoints =
            damaged_checkpoints.iter().map(|file| format!("{file} is damaged; it is made again from the log"));
        let torn =
            torn.iter().map(|(file, bytes)| format!("{file} ends in {bytes} bytes that hold no acknowledged record"));
        Ok(VerifyResponse { files, records, damage: damage.collect(), notes: checkpoints.chain(torn).collect() })
    }

    fn publish(&self) -> Result<()> {
        let mut live = self.live.lock();
        let snapshot = self.log.snapshot();
        if let Some(cursor) = &mut *live {
            cursor.catch_up(&snapshot, Time::now().as_nanos())?;
        }
        self.readings.send_replace(Reading::new(snapshot, live.clone(), self.tuning, self.log.store_id()));
        Ok(())
    }
}

fn log_options(tuning: Tuning) -> storage::Options {
    storage::Options { block_bytes: tuning.block_bytes, body_version: TRANSLATOR_VERSION, state_version: STATE_VERSION }
}

//! The writing side: commits, seals and checkpoints, each published as a new snapshot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::batch::Batch;
use crate::checkpoint::{self, Checkpoint, CheckpointBuilder};
use crate::disk::{Disk, Folder, WriterLock};
use crate::error::{During, Error, Result};
use crate::memtable::{Extent, Memtable};
use crate::merge::{self, Eagerness, MergeLimits};
use crate::numbering::{Appended, Identity, check_sizes, number};
use crate::record::{Entry, RECORD_BYTES_MAX, Record};
use crate::recover::{LOG_FOLDER, Recovered, base_path, recover, segment_path, wal_path};
use crate::segment::SegmentBuilder;
use crate::snapshot::Snapshot;
use crate::summary::{Loss, Origin, Summary};
use crate::table::{Files, Table};
use crate::verify::{self, Verification};
use crate::wal::WalWriter;
use crate::{catalog, identity};

/// Long enough for a reader's glance at the lock, and for a killed process to be reaped.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);
/// Keeps every frame of the write-ahead file within what a reader will unpack.
const COMMIT_BYTES_MAX: usize = 2 * RECORD_BYTES_MAX;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The size of a block before compression.
    pub block_bytes: usize,
    /// Stamped on each segment, so that old bodies can be told from new ones.
    pub body_version: u32,
    /// Checkpoints of any other version are dropped.
    pub state_version: u32,
}

pub struct Log {
    pub(crate) files: Arc<Files>,
    pub(crate) options: Options,
    store_id: u64,
    current: RwLock<Arc<Snapshot>>,
    writing: Option<Writing>,
}

struct Writing {
    key: [u8; 16],
    /// Taken before `appender`, and held through a seal while commits go on.
    sealing: Mutex<()>,
    appender: Mutex<Appender>,
    _lock: Option<WriterLock>,
}

#[derive(Default)]
struct Appender {
    /// Belongs to the last unsealed memtable.
    wal: Option<WalWriter>,
    /// Files that may hold numbers which were never acknowledged, or data that only seems durable.
    /// After a failed fsync the system can show bytes that the disk does not have, so such a file
    /// is never trusted again: what it acknowledged is sealed afresh, and it is removed.
    doubtful: Vec<String>,
}

impl Log {
    /// Takes no lock, and sees the log as it is now.
    pub fn open_for_reading(disk: Arc<dyn Disk>, options: Options) -> Result<Self> {
        let store_id = identity::read_id(&*disk)?;
        let files = Files::new(disk, true);
        let snapshot = recover(&files, store_id, options.state_version, None)?.snapshot;
        Ok(Self { files, options, store_id, current: RwLock::new(snapshot.into()), writing: None })
    }

    /// Creates the store if there is none.
    pub fn open_for_writing(disk: Arc<dyn Disk>, options: Options) -> Result<Self> {
        match identity::read_id(&*disk) {
            _ if identity::is_archive(&*disk)? => return Err(Error::IsArchive),
            Err(Error::NoStore) => disk.create_folder("").during("create", "the store")?,
            other => drop(other?),
        }
        let lock = disk.location().map(|path| lock(&Folder::new(path))).transpose()?;
        let store_id = identity::read_or_create_id(&*disk)?;
        let key = identity::read_or_create_key(&*disk)?;
        disk.create_folder(LOG_FOLDER).during("create", LOG_FOLDER)?;
        // A killed process can leave names that are visible and not yet durable.
        for folder in ["", LOG_FOLDER] {
            disk.sync_folder(folder).during("sync", "the store")?;
        }
        let files = Files::new(disk, false);
        let Recovered { snapshot, litter } = recover(&files, store_id, options.state_version, None)?;
        for path in &litter {
            files.disk.remove_if_present(path)?;
        }
        // A checkpoint that ran ahead of the log must not come back once the log has caught up.
        if litter.iter().any(|path| path.starts_with(checkpoint::FOLDER)) {
            files.disk.sync_folder(checkpoint::FOLDER).during("sync", checkpoint::FOLDER)?;
        }
        let doubtful = snapshot.unsealed.iter().map(|(memtable, _)| memtable.path.clone()).collect();
        let appender = Mutex::new(Appender { wal: None, doubtful });
        let writing = Some(Writing { key, sealing: Mutex::new(()), appender, _lock: lock });
        Ok(Self { files, options, store_id, current: RwLock::new(snapshot.into()), writing })
    }

    /// For a log that only reads: sees it as it is now.
    pub fn refresh(&self) -> Result<()> {
        let (known, id) = (self.snapshot(), identity::read_id(&*self.files.disk)?);
        let snapshot = recover(&self.files, id, self.options.state_version, Some(&known))?.snapshot;
        if id != self.store_id || snapshot.last_seq < known.last_seq {
            return Err(Error::OtherStore);
        }
        *self.current.write() = snapshot.into();
        Ok(())
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.current.read().clone()
    }

    pub fn store_id(&self) -> u64 {
        self.store_id
    }

    /// Random bytes that belong to this store alone.
    pub fn secret_key(&self) -> Result<[u8; 16]> {
        Ok(self.writing()?.key)
    }

    /// Stops early, with what it has, once `is_wanted` is false.
    pub fn verify(&self, is_wanted: &dyn Fn() -> bool) -> Result<Verification> {
        verify::verify(&self.files, &self.snapshot(), self.store_id, is_wanted)
    }

    /// Commits to the write-ahead file, and returns once every record is durable.
    pub fn append(&self, records: Vec<Record>) -> Result<Vec<Appended>> {
        let mut appender = self.sound_appender()?;
        check_sizes(&records)?;
        let identities =
            records.iter().zip(0..).map(|(it, arrival)| Identity::of(it, it.entry.key.clone(), arrival, ()));
        let (appended, _) = number(&self.snapshot(), &Vec::from_iter(identities))?;
        let numbered = |(Record { entry, evidence }, it): (Record, &Appended)| Record {
            entry: Entry { seq: it.seq, ..entry },
            evidence,
        };
        let fresh: Vec<_> = records.into_iter().zip(&appended).filter(|(_, it)| it.is_new).map(numbered).collect();
        let mut bytes = 0;
        let commits = fresh.chunk_by(|record, _| {
            bytes = if bytes + record.size() < COMMIT_BYTES_MAX { bytes + record.size() + 1 } else { 0 };
            bytes > 0
        });
        for commit in commits {
            self.commit(&mut appender, commit)?;
        }
        Ok(appended)
    }

    /// Writes the records as one segment of their own, and returns once it is durable. Those before `opens`
    /// do not count towards the log's span.
    pub fn append_segment(&self, batch: Batch, opens: i64) -> Result<Vec<Appended>> {
        let (mut appender, snapshot) = (self.sound_appender()?, self.snapshot());
        let (appended, sorted) = number(&snapshot, batch.identities())?;
        let Some(last_seq) = appended.iter().rfind(|it| it.is_new).map(|it| it.seq) else { return Ok(appended) };
        let (first_seq, builder) = (snapshot.last_seq + 1, batch.pack(&sorted, &appended, self.options.block_bytes));
        appender.wal = None;
        let describe = |summary: &mut Summary| {
            summary.set_origin(Origin::Imported);
            summary.horizon = summary.span().is_some_and(|(first, _)| first < opens).then_some(opens);
        };
        let segment = self
            .write_segment(builder, first_seq, last_seq, describe)
            .inspect_err(|_| appender.doubtful.push(segment_path(first_seq, last_seq)))?;
        self.publish(|snapshot| {
            Arc::make_mut(&mut snapshot.segments).push(segment);
            snapshot.last_seq = last_seq;
        });
        Ok(appended)
    }

    /// Turns everything committed so far into segments. Commits go on meanwhile.
    pub fn seal(&self) -> Result<()> {
        let writing = self.writing()?;
        let _sealing = writing.sealing.lock();
        let (snapshot, doubtful) = {
            let mut appender = writing.appender.lock();
            appender.wal = None;
            (self.snapshot(), appender.doubtful.clone())
        };
        for (memtable, extent) in &snapshot.unsealed {
            let segment = self.write_memtable(memtable, extent)?;
            self.publish(|snapshot| {
                snapshot.unsealed.retain(|(other, _)| !Arc::ptr_eq(other, memtable));
                let segments = Arc::make_mut(&mut snapshot.segments);
                segments.extend(segment);
                segments.sort_by_key(|segment| segment.summary.first_seq);
            });
            self.files.disk.remove_if_present(&memtable.path)?;
        }
        if !doubtful.is_empty() {
            doubtful.iter().try_for_each(|path| self.files.disk.remove_if_present(path))?;
            self.files.disk.sync_folder(LOG_FOLDER).during("sync", LOG_FOLDER)?;
            writing.appender.lock().doubtful.clear();
        }
        Ok(())
    }

    /// Joins the newest live segments, if that is due.
    pub fn merge(&self, limits: MergeLimits, eagerness: Eagerness) -> Result<()> {
        drop(self.sound_appender()?);
        let writing = self.writing()?;
        let (_sealing, snapshot) = (writing.sealing.lock(), self.snapshot());
        let parts @ [first, .., last] = merge::choose(&snapshot.segments, limits, eagerness) else { return Ok(()) };
        let (first_seq, last_seq, mut builder) = (first.summary.first_seq, last.summary.last_seq, self.start_segment());
        let losses = merge::copy(parts, first_seq, &mut builder)?;
        let describe =
            |summary: &mut Summary| (summary.losses, summary.body_version) = (losses, first.summary.body_version);
        let whole = self.write_segment(builder, first_seq, last_seq, describe);
        let whole = whole.inspect_err(|_| writing.appender.lock().doubtful.push(segment_path(first_seq, last_seq)))?;
        self.publish(|snapshot| {
            let segments = Arc::make_mut(&mut snapshot.segments);
            let at = segments.iter().position(|segment| Arc::ptr_eq(segment, first)).expect("kept by the lock");
            segments.splice(at..at + parts.len(), [whole]);
        });
        parts.iter().for_each(|part| part.remove_when_unused());
        Ok(())
    }

    pub fn start_segment(&self) -> SegmentBuilder {
        SegmentBuilder::new(self.options.block_bytes, 0)
    }

    /// Replaces the base, and the live segments numbered up to `last_seq`, by a new base. `losses`
    /// are what could not be read of them.
    pub fn expire(&self, last_seq: u64, horizon: i64, base: SegmentBuilder, losses: Vec<Loss>) -> Result<()> {
        drop(self.sound_appender()?);
        let writing = self.writing()?;
        let _sealing = writing.sealing.lock();
        let is_expired =
            |segment: &Table| segment.summary.origin() != Origin::Imported && segment.summary.last_seq <= last_seq;
        let expired: Vec<_> = self.snapshot().segments.iter().filter(|segment| is_expired(segment)).cloned().collect();
        // These checkpoints point to records that are about to go, or have not seen them yet.
        let oldest = expired.iter().filter_map(|segment| segment.summary.span()).min().map_or(horizon, |span| span.0);
        self.remove_checkpoints(|it| it.time >= oldest && (it.time < horizon || it.seq < last_seq))?;
        self.remove_stray_checkpoints()?;
        self.sync_checkpoints()?;
        let base = base.write(&self.files, base_path(last_seq), |summary| {
            (summary.first_seq, summary.last_seq, summary.horizon, summary.losses) =
                (1, last_seq, Some(horizon), losses);
            summary.body_version = expired.iter().map(|segment| segment.summary.body_version).min().unwrap_or_default();
            summary.set_origin(Origin::Base);
        });
        let base = base.inspect_err(|_| writing.appender.lock().doubtful.push(base_path(last_seq)))?;
        self.publish(|snapshot| {
            let segments = Arc::make_mut(&mut snapshot.segments);
            segments.retain(|segment| !is_expired(segment));
            segments.insert(0, base);
        });
        expired.iter().for_each(|segment| segment.remove_when_unused());
        Ok(())
    }

    pub fn update_catalog(&self) {
        catalog::store(&*self.files.disk, &self.snapshot().segments);
    }

    pub fn start_checkpoint(&self, time: i64, seq: u64, has_copies: bool) -> CheckpointBuilder {
        // A state takes far longer to unpack than evidence of its size.
        let block_bytes = self.options.block_bytes / if has_copies { 1 } else { 4 };
        CheckpointBuilder::new(time, seq, has_copies, block_bytes)
    }

    /// Replaces any checkpoint of the same time.
    pub fn add_checkpoint(&self, builder: CheckpointBuilder) -> Result<()> {
        // A base that may have reached the disk would take away the records that this rests on.
        drop(self.sound_appender()?);
        self.files.disk.create_folder(checkpoint::FOLDER).during("create", checkpoint::FOLDER)?;
        let added = Arc::new(builder.write(&self.files, self.options.state_version)?);
        self.publish(|snapshot| {
            let checkpoints = Arc::make_mut(&mut snapshot.checkpoints);
            checkpoints.retain(|other| other.path != added.path);
            checkpoints.push(added.clone());
            checkpoints.sort_by_key(|checkpoint| (checkpoint.time, checkpoint.seq));
        });
        self.remove_checkpoints(|other| other.time == added.time && other.seq != added.seq)
    }

    /// One whose writing or removal failed is out of use, and would be found again after a restart.
    fn remove_stray_checkpoints(&self) -> Result<()> {
        let (disk, snapshot) = (&self.files.disk, self.snapshot());
        for (path, _) in disk.list(checkpoint::FOLDER).during("list", checkpoint::FOLDER)? {
            if snapshot.checkpoints.iter().all(|it| it.path != path) {
                disk.remove(&path).during("remove", &path)?;
            }
        }
        Ok(())
    }

    pub fn remove_checkpoints(&self, unwanted: impl Fn(&Checkpoint) -> bool) -> Result<()> {
        self.writing()?;
        for checkpoint in self.snapshot().checkpoints.iter().filter(|checkpoint| unwanted(checkpoint)) {
            self.publish(|snapshot| Arc::make_mut(&mut snapshot.checkpoints).retain(|it| !Arc::ptr_eq(it, checkpoint)));
            self.files.disk.remove_if_present(&checkpoint.path)?;
        }
        Ok(())
    }

    fn sync_checkpoints(&self) -> Result<()> {
        let disk = &self.files.disk;
        disk.create_folder(checkpoint::FOLDER)
            .and_then(|()| disk.sync_folder(checkpoint::FOLDER))
            .during("sync", checkpoint::FOLDER)
    }

    fn writing(&self) -> Result<&Writing> {
        self.writing.as_ref().ok_or(Error::ReadOnly)
    }

    fn sound_appender(&self) -> Result<MutexGuard<'_, Appender>> {
        loop {
            let appender = self.writing()?.appender.lock();
            if appender.doubtful.is_empty() {
                return Ok(appender);
            }
            drop(appender);
            self.seal()?;
        }
    }

    fn commit(&self, appender: &mut Appender, records: &[Record]) -> Result<()> {
        let (first_seq, body_version) = (records[0].entry.seq, self.options.body_version);
        let (memtable, mut extent) = match self.snapshot().unsealed.last().filter(|_| appender.wal.is_some()) {
            Some(open) => open.clone(),
            None => (Memtable::new(wal_path(first_seq), first_seq, body_version, Vec::new()).into(), Extent::default()),
        };
        let create = || WalWriter::create(&*self.files.disk, LOG_FOLDER, &memtable.path, self.store_id, body_version);
        let written = appender.wal.take().map_or_else(create, Ok).and_then(|mut wal| {
            extent.file_bytes += wal.commit(&records.iter().collect::<Vec<_>>())?;
            Ok(wal)
        });
        appender.wal = Some(written.inspect_err(|_| appender.doubtful.push(memtable.path.clone()))?);
        memtable.extend(records.iter().cloned(), &mut extent);
        self.publish(|snapshot| {
            snapshot.last_seq = extent.last_seq;
            snapshot.unsealed.pop_if(|(other, _)| Arc::ptr_eq(other, &memtable));
            snapshot.unsealed.push((memtable, extent));
        });
        Ok(())
    }

    fn write_memtable(&self, memtable: &Memtable, extent: &Extent) -> Result<Option<Arc<Table>>> {
        if extent.last_seq < memtable.first_seq {
            return Ok(None);
        }
        let mut builder = self.start_segment();
        builder.extend(memtable.records(memtable.first_seq, extent.last_seq));
        self.write_segment(builder, memtable.first_seq, extent.last_seq, |summary| memtable.describe(summary)).map(Some)
    }

    fn write_segment(
        &self,
        builder: SegmentBuilder,
        first_seq: u64,
        last_seq: u64,
        describe: impl FnOnce(&mut Summary),
    ) -> Result<Arc<Table>> {
        builder.write(&self.files, segment_path(first_seq, last_seq), |summary| {
            (summary.first_seq, summary.last_seq, summary.body_version) =
                (first_seq, last_seq, self.options.body_version);
            describe(summary);
        })
    }

    fn publish(&self, change: impl FnOnce(&mut Snapshot)) {
        change(Arc::make_mut(&mut self.current.write()));
    }
}

fn lock(folder: &Folder) -> Result<WriterLock> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match folder.try_lock() {
            Err(Error::Held) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
            other => return other,
        }
    }
}

//! Ships a log to another disk, where it is laid out as a store and nothing expires.
//!
//! What is not sealed yet goes as small segments. Any two segments there are apart, or one holds the
//! other, so the archive is whole after every single write:
//!
//! ```text
//! 1-90  91-94  95-96          a sealed segment, and two shipments since
//! 1-90  91-98                 the next, which takes in those no larger than itself
//! 1-90  91-120                the store seals 91-120
//! ```

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::disk::Disk;
use crate::error::{During, Error, Result};
use crate::log::Log;
use crate::memtable::Memtable;
use crate::recover::{LOG_FOLDER, Recovered, recover, segment_path};
use crate::segment::SegmentBuilder;
use crate::snapshot::Snapshot;
use crate::summary::{Origin, Summary};
use crate::table::{Files, Table};
use crate::{catalog, checkpoint, identity, merge};

/// The very last record is often a note on coverage, which says little.
const RECORDS_COMPARED: u64 = 32;

pub struct Archive {
    files: Arc<Files>,
    /// How long a replaced file stays, for the readers that have listed it.
    linger: Duration,
    /// Forgotten after a failure, which may have left a file there or not.
    contents: Option<Contents>,
    /// Since when.
    unwanted: HashMap<String, Instant>,
}

struct Contents {
    segments: Vec<Arc<Table>>,
    replaced: Vec<String>,
    /// Their times, by path.
    checkpoints: HashMap<String, i64>,
    cataloged: HashSet<String>,
    surveyed: Instant,
}

impl Contents {
    fn last_seq(&self) -> u64 {
        self.segments.iter().map(|it| it.summary.last_seq).max().unwrap_or_default()
    }

    fn add(&mut self, table: Arc<Table>) {
        let parts = self.segments.extract_if(.., |other| table.summary.holds(&other.summary));
        self.replaced.extend(parts.map(|part| part.path.clone()));
        self.segments.push(table);
    }
}

impl Archive {
    pub fn new(disk: Arc<dyn Disk>, linger: Duration) -> Self {
        Self { files: Files::new(disk, true), linger, contents: None, unwanted: HashMap::new() }
    }

    /// Fails if the archive is not this log's to add to.
    pub fn connect(&mut self, log: &Log) -> Result<()> {
        self.contents = Some(self.survey(log)?);
        Ok(())
    }

    /// Returns the number up to which the archive now has every record.
    pub fn ship(&mut self, log: &Log) -> Result<u64> {
        // What someone else has deleted there is shipped again, while the store still has it.
        let known = self.contents.take().filter(|it| it.surveyed.elapsed() < self.linger / 2);
        let mut contents = known.map_or_else(|| self.survey(log), Ok)?;
        let snapshot = log.snapshot();
        self.ship_records(log, &snapshot, &mut contents)?;
        self.ship_checkpoints(log, &snapshot, &mut contents)?;
        if contents.segments.iter().filter(|it| !contents.cataloged.contains(&it.path)).count()
            > catalog::UNCATALOGED_MAX
        {
            catalog::store_in_archive(&*self.files.disk, &contents.segments)?;
            contents.cataloged = contents.segments.iter().map(|it| it.path.clone()).collect();
        }
        self.tidy(&snapshot, &mut contents)?;
        self.contents = Some(contents);
        Ok(snapshot.last_seq)
    }

    fn survey(&self, log: &Log) -> Result<Contents> {
        let (disk, local) = (&*self.files.disk, log.snapshot());
        match identity::read_id(disk) {
            Err(Error::NoStore) => {
                disk.create_folder("").during("create", "the archive")?;
                catalog::store_in_archive(disk, &[])?;
                identity::write_id(disk, log.store_id())?;
            }
            Err(Error::NotAStore(_)) => return Err(Error::OtherArchive("it holds other files")),
            Ok(id) if id != log.store_id() => return Err(Error::OtherArchive("it is another store's")),
            Ok(_) if !identity::is_archive(disk)? => return Err(Error::OtherArchive("it is a store itself")),
            other => drop(other?),
        }
        // A failed write can leave a name that is visible and not yet durable.
        for folder in ["", LOG_FOLDER, checkpoint::FOLDER] {
            disk.create_folder(folder).and_then(|()| disk.sync_folder(folder)).during("create", "the archive")?;
        }
        let Recovered { snapshot, litter } = recover(&self.files, log.store_id(), log.options.state_version, None)?;
        let (seq, expired_seq) = (snapshot.last_seq, local.expired_seq());
        // A store that was restored from an older copy gives the same numbers to other records.
        let last = |of: &Snapshot| of.reader().arrivals(seq.saturating_sub(RECORDS_COMPARED), seq);
        let (theirs, ours) = (last(&snapshot)?, last(&local)?);
        if seq > local.last_seq || theirs.iter().any(|a| ours.iter().any(|b| a.seq == b.seq && a != b)) {
            return Err(Error::OtherArchive("it has records that the store lacks"));
        } else if seq < expired_seq && snapshot.summaries().any(|it| it.origin() != Origin::Imported) {
            return Err(Error::OtherArchive("records have expired that it never got"));
        }
        Ok(Contents {
            segments: snapshot.segments.to_vec(),
            replaced: litter,
            checkpoints: snapshot.checkpoints.iter().map(|it| (it.path.clone(), it.time)).collect(),
            cataloged: HashSet::new(),
            surveyed: Instant::now(),
        })
    }

    /// In order of number, so that the archive never lacks a record before its last.
    fn ship_records(&self, log: &Log, snapshot: &Snapshot, contents: &mut Contents) -> Result<()> {
        let there: HashSet<_> = contents.segments.iter().map(|it| &it.path).collect();
        let mut due: Vec<_> = snapshot.segments.iter().filter(|it| !there.contains(&it.path)).collect();
        // Until the base is there, a reader is told that the records among the imported ones are missing.
        due.sort_by_key(|it| (it.summary.last_seq, it.summary.origin() == Origin::Base));
        let mut due = due.into_iter().peekable();
        for (memtable, extent) in &snapshot.unsealed {
            while let Some(segment) = due.next_if(|it| it.summary.last_seq < memtable.first_seq) {
                self.ship_segment(log, segment, contents)?;
            }
            self.ship_unsealed(log, memtable, extent.last_seq, contents)?;
        }
        due.try_for_each(|segment| self.ship_segment(log, segment, contents))
    }

    fn ship_segment(&self, log: &Log, segment: &Arc<Table>, contents: &mut Contents) -> Result<()> {
        let (summary, shipped) = (&segment.summary, contents.last_seq());
        let is_there = match summary.origin() {
            Origin::Base => contents.segments.iter().any(|it| it.summary.origin() != Origin::Imported),
            _ => contents.segments.iter().any(|it| it.summary.holds(summary)),
        };
        if is_there {
            return Ok(());
        }
        // Damage here must not replace what arrived there sound.
        let is_repeat = summary.origin() == Origin::Live && summary.first_seq <= shipped;
        if !is_repeat || summary.losses.is_empty() && segment.is_intact()? {
            self.copy(log, &segment.path, segment.size)?;
            contents.add(Table::new(&self.files, segment.path.clone(), segment.size, summary.clone()).into());
        } else if summary.last_seq > shipped {
            let mut builder = log.start_segment();
            let losses = merge::copy(std::slice::from_ref(segment), shipped + 1, &mut builder)?;
            let describe = |it: &mut Summary| (it.losses, it.body_version) = (losses, summary.body_version);
            contents.add(self.write(builder, (shipped + 1, summary.last_seq), describe)?);
        }
        Ok(())
    }

    fn ship_unsealed(&self, log: &Log, memtable: &Memtable, last_seq: u64, contents: &mut Contents) -> Result<()> {
        let mut first_seq = memtable.first_seq.max(contents.last_seq() + 1);
        if first_seq > last_seq {
            return Ok(());
        }
        while let Some(before) = contents.segments.iter().map(|it| &it.summary).find(|it| it.last_seq + 1 == first_seq)
            && before.first_seq >= memtable.first_seq
            && before.last_seq - before.first_seq <= last_seq - first_seq
            && memtable.losses.is_empty()
        {
            first_seq = before.first_seq;
        }
        let mut builder = log.start_segment();
        builder.extend(memtable.records(first_seq, last_seq));
        contents.add(self.write(builder, (first_seq, last_seq), |summary| memtable.describe(summary))?);
        Ok(())
    }

    fn write(
        &self,
        builder: SegmentBuilder,
        seqs: (u64, u64),
        describe: impl FnOnce(&mut Summary),
    ) -> Result<Arc<Table>> {
        builder.write(&self.files, segment_path(seqs.0, seqs.1), |summary| {
            (summary.first_seq, summary.last_seq) = seqs;
            describe(summary);
        })
    }

    /// One from before the horizon may have been made without the records that have expired.
    fn ship_checkpoints(&self, log: &Log, snapshot: &Snapshot, contents: &mut Contents) -> Result<()> {
        for it in snapshot.checkpoints.iter().filter(|it| Some(it.time) >= snapshot.horizon()) {
            if contents.checkpoints.contains_key(&it.path) || !it.table().is_ok_and(|it| it.summary.losses.is_empty()) {
                continue;
            }
            match self.copy(log, &it.path, it.size) {
                Err(Error::Replaced(_)) => {}
                copied => drop(copied.map(|()| contents.checkpoints.insert(it.path.clone(), it.time))?),
            }
        }
        Ok(())
    }

    fn copy(&self, log: &Log, path: &str, size: u64) -> Result<()> {
        match log.files.disk.read(path, 0, size as usize) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(Error::Replaced(path.into())),
            bytes => self.files.disk.write_atomically(path, &[bytes.during("read", path)?]),
        }
    }

    /// Removes the segments that others hold, and the checkpoints that the store has made again.
    fn tidy(&mut self, snapshot: &Snapshot, contents: &mut Contents) -> Result<()> {
        let is_kept = |path: &String| snapshot.checkpoints.iter().any(|it| it.path == *path);
        let outdated =
            contents.checkpoints.iter().filter(|(path, time)| Some(**time) >= snapshot.horizon() && !is_kept(path));
        let since = |path: &String| (path.clone(), self.unwanted.get(path).copied().unwrap_or_else(Instant::now));
        let is_in_use = |path: &&String| contents.segments.iter().any(|it| it.path == **path) || is_kept(path);
        let unwanted = contents.replaced.iter().filter(|path| !is_in_use(path)).chain(outdated.map(|(path, _)| path));
        self.unwanted = unwanted.map(since).collect();
        for (path, _) in self.unwanted.iter().filter(|(_, since)| since.elapsed() >= self.linger) {
            self.files.disk.remove_if_present(path)?;
            contents.replaced.retain(|other| other != path);
            contents.checkpoints.remove(path);
        }
        Ok(())
    }
}

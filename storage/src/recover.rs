//! Finds out what a store holds from its files, without changing any record.

use std::collections::HashMap;
use std::sync::Arc;

use crate::checkpoint::{self, Checkpoint};
use crate::disk::TEMPORARY;
use crate::error::{During, Error, Result};
use crate::memtable::{Extent, Memtable};
use crate::snapshot::Snapshot;
use crate::summary::{Loss, Origin};
use crate::table::{Files, Table};
use crate::{catalog, wal};

pub(crate) const LOG_FOLDER: &str = "log";

pub(crate) fn segment_path(first_seq: u64, last_seq: u64) -> String {
    format!("{LOG_FOLDER}/{first_seq:012}-{last_seq:012}.seg")
}

pub(crate) fn base_path(last_seq: u64) -> String {
    format!("{LOG_FOLDER}/{last_seq:012}.base")
}

pub(crate) fn wal_path(first_seq: u64) -> String {
    format!("{LOG_FOLDER}/{first_seq:012}.wal")
}

pub(crate) enum LogFile {
    Segment { first_seq: u64, last_seq: u64 },
    Wal { first_seq: u64 },
    Base { last_seq: u64 },
}

impl LogFile {
    pub fn named(path: &str) -> Option<Self> {
        let (stem, extension) = path.strip_prefix(LOG_FOLDER)?.strip_prefix('/')?.split_once('.')?;
        let number = |digits: &str| digits.parse().ok().filter(|seq| (1..1 << 62).contains(seq));
        match (stem.split_once('-'), extension) {
            (Some((first, last)), "seg") => Some(Self::Segment { first_seq: number(first)?, last_seq: number(last)? }),
            (None, "base") => Some(Self::Base { last_seq: number(stem)? }),
            (None, "wal") => Some(Self::Wal { first_seq: number(stem)? }),
            _ => None,
        }
    }
}

pub(crate) struct Recovered {
    pub snapshot: Snapshot,
    /// Files that hold nothing of value: half written, already sealed, or outdated.
    pub litter: Vec<String>,
}

/// What is already `known` is not read again.
pub(crate) fn recover(
    files: &Arc<Files>,
    store_id: u64,
    state_version: u32,
    known: Option<&Snapshot>,
) -> Result<Recovered> {
    loop {
        let listing = files.disk.list(LOG_FOLDER).during("list", LOG_FOLDER)?;
        let recovered = read_log(files, &listing, store_id, known);
        // A reader takes no lock, so a writer may have sealed a file between the listing and the read.
        let again = files.disk.list(LOG_FOLDER).during("list", LOG_FOLDER)?;
        if !log_names(&listing).eq(log_names(&again)) {
            continue;
        }
        let Recovered { mut snapshot, mut litter } = recovered?;
        let usable = known.iter().flat_map(|known| known.checkpoints.iter()).filter(|it| !it.is_damaged());
        let (mut checkpoints, usable) = (Vec::new(), HashMap::<_, _>::from_iter(usable.map(|it| (&it.path, it))));
        for (path, size) in files.disk.list(checkpoint::FOLDER).unwrap_or_default() {
            match Checkpoint::named(files, &path, size, state_version).filter(|it| it.seq <= snapshot.last_seq) {
                Some(new) => checkpoints.push(usable.get(&path).map_or_else(|| Arc::new(new), |it| Arc::clone(it))),
                None => litter.push(path),
            }
        }
        checkpoints.sort_by_key(|checkpoint| (checkpoint.time, checkpoint.seq));
        snapshot.checkpoints = checkpoints.into();
        return Ok(Recovered { snapshot, litter });
    }
}

fn log_names(listing: &[(String, u64)]) -> impl Iterator<Item = &String> {
    listing.iter().map(|(path, _)| path).filter(|path| LogFile::named(path).is_some())
}

fn read_log(
    files: &Arc<Files>,
    listing: &[(String, u64)],
    store_id: u64,
    known: Option<&Snapshot>,
) -> Result<Recovered> {
    let mut cataloged = if known.is_none() { catalog::load(&*files.disk, listing.len()) } else { HashMap::new() };
    let opened: HashMap<_, _> =
        known.iter().flat_map(|it| it.segments.iter()).map(|it| ((&it.path, it.size), it)).collect();
    let (mut segments, mut unsealed, mut litter) = (Vec::new(), Vec::new(), Vec::new());
    let mut open = |path: &String, size: u64, seqs: (u64, u64)| {
        let table = match (opened.get(&(path, size)), cataloged.remove(&catalog::key(path, size))) {
            (Some(table), _) => Some(Arc::clone(table)),
            (None, Some(summary)) => Some(Table::new(files, path.clone(), size, summary).into()),
            (None, None) => Table::open(files, path, size)?.map(Arc::new),
        };
        Ok::<_, Error>(table.filter(|table| (table.summary.first_seq, table.summary.last_seq) == seqs))
    };
    let bases = listing.iter().filter_map(|(path, _)| match LogFile::named(path)? {
        LogFile::Base { last_seq } => Some(last_seq),
        _ => None,
    });
    let expired_seq = bases.max().unwrap_or_default();
    let mut chain = Chain { last_seq: expired_seq, ..Chain::default() };
    let unreadable =
        |path: &String, records| Loss { file: path.clone(), first_time: i64::MIN, last_time: i64::MAX, records };
    let mut missing = Vec::new();
    let mut joined = Vec::new();
    for (path, size) in listing {
        if let Some(LogFile::Segment { first_seq, last_seq }) = LogFile::named(path) {
            joined.push((first_seq, last_seq, path, *size));
        }
    }
    // The parts of a joined segment can outlast a crash, and linger in an archive.
    joined.sort_by_key(|(first_seq, last_seq, ..)| (*first_seq, std::cmp::Reverse(*last_seq)));
    let (mut tables, mut reach) = (HashMap::new(), 0);
    for (first_seq, last_seq, path, size) in
        joined.into_iter().filter(|(first_seq, last_seq, ..)| first_seq <= last_seq)
    {
        if last_seq > reach {
            let table = open(path, size, (first_seq, last_seq))?;
            reach = if table.is_some() { last_seq } else { reach };
            tables.insert(path, table);
        }
    }
    // The listing is in order of first number, and a segment comes before the file it was sealed from.
    for (path, size) in listing {
        match LogFile::named(path) {
            Some(LogFile::Base { last_seq }) if last_seq == expired_seq => match open(path, *size, (1, last_seq))? {
                Some(base) => segments.insert(0, base),
                None => missing.push(unreadable(path, last_seq)),
            },
            Some(LogFile::Segment { first_seq, last_seq }) if first_seq <= last_seq && !tables.contains_key(path) => {
                litter.push(path.clone())
            }
            Some(LogFile::Segment { first_seq, last_seq }) => match tables.remove(path).flatten() {
                Some(table) if last_seq <= expired_seq && table.summary.origin() == Origin::Live => {
                    litter.push(path.clone())
                }
                Some(table) => {
                    chain.link(first_seq, last_seq, table.summary.span());
                    segments.push(table);
                }
                None if last_seq <= expired_seq => {
                    missing.push(unreadable(path, last_seq.saturating_sub(first_seq) + 1))
                }
                None => chain.lose(last_seq),
            },
            Some(LogFile::Wal { first_seq }) if first_seq > chain.last_seq => {
                let bytes = files.disk.read(path, 0, *size as usize).during("read", path)?;
                let wal = wal::parse(&bytes, path, first_seq, store_id);
                let memtable = Memtable::new(path.clone(), first_seq, wal.body_version, wal.losses);
                let mut extent = Extent { last_seq: wal.next_seq - 1, file_bytes: *size, ..Extent::default() };
                memtable.extend(wal.records, &mut extent);
                chain.link(first_seq, extent.last_seq, extent.span);
                unsealed.push((Arc::new(memtable), extent));
            }
            Some(LogFile::Wal { .. } | LogFile::Base { .. }) => litter.push(path.clone()),
            None => litter.extend(path.ends_with(TEMPORARY).then(|| path.clone())),
        }
    }
    let (last_seq, missing) = (chain.last_seq, [missing, chain.missing].concat().into());
    Ok(Recovered {
        snapshot: Snapshot { segments: segments.into(), unsealed, missing, last_seq, ..Snapshot::default() },
        litter,
    })
}

/// Follows the sequence numbers from file to file. Where they jump, a file is missing, and its
/// neighbours give the best guess at its span.
#[derive(Default)]
struct Chain {
    last_seq: u64,
    last_time: Option<i64>,
    missing: Vec<Loss>,
}

impl Chain {
    fn link(&mut self, first_seq: u64, last_seq: u64, span: Option<(i64, i64)>) {
        self.lose(first_seq - 1);
        self.last_seq = self.last_seq.max(last_seq);
        let Some((first_time, last_time)) = span else { return };
        for loss in self.missing.iter_mut().filter(|loss| loss.last_time == i64::MAX) {
            (loss.first_time, loss.last_time) = (loss.first_time.min(first_time), loss.first_time.max(first_time));
        }
        self.last_time = Some(last_time);
    }

    fn lose(&mut self, last_seq: u64) {
        if last_seq > self.last_seq {
            self.missing.push(Loss {
                file: segment_path(self.last_seq + 1, last_seq),
                first_time: self.last_time.unwrap_or(i64::MIN),
                last_time: i64::MAX,
                records: last_seq - self.last_seq,
            });
            self.last_seq = last_seq;
        }
    }
}

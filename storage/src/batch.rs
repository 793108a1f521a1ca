//! Records on their way into one segment: more than would fit in memory as they are.
//!
//! They come in runs, each of which is sorted, lightly compressed and set aside in a file. Only their identities stay at
//! hand, and sorting those gives the order in which to draw from the runs.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, BufMut, Bytes};

use rayon::prelude::*;
use zstd::bulk::Compressor;

use crate::block::frame::decompress;
use crate::checksum;
use crate::disk::{Disk, DiskFile, TEMPORARY};
use crate::error::{During, Result};
use crate::numbering::{Appended, Identity, check_sizes};
use crate::record::{Entry, Record};
use crate::recover::LOG_FOLDER;
use crate::segment::SegmentBuilder;

/// One piece of each run is unpacked at a time.
const PIECE_BYTES: usize = 128 << 10;

const LEVEL: i32 = -3;

thread_local! {
    static COMPRESSOR: RefCell<(Compressor<'static>, [Vec<u8>; 2])> =
        RefCell::new((Compressor::new(LEVEL).expect("a valid level"), Default::default()));
}

pub struct Batch {
    /// In order of arrival.
    pub(crate) identities: Vec<Identity>,
    run_of: Vec<u32>,
    runs: Vec<Run>,
    disk: Arc<dyn Disk>,
    path: String,
    file: Option<Box<dyn DiskFile>>,
    bytes: u64,
}

#[derive(Default)]
struct Run {
    /// Where each lies in the file, with its checksum.
    pieces: VecDeque<(u64, usize, u32)>,
    open: Bytes,
}

impl Drop for Batch {
    fn drop(&mut self) {
        // If this fails, the next writer to open the store removes it.
        self.file.take().map(|_| self.disk.remove(&self.path));
    }
}

impl Batch {
    pub(crate) fn new(disk: Arc<dyn Disk>) -> Self {
        static BATCHES: AtomicU64 = AtomicU64::new(0);
        let path = format!("{LOG_FOLDER}/import-{}{TEMPORARY}", BATCHES.fetch_add(1, Ordering::Relaxed));
        Self { identities: Vec::new(), run_of: Vec::new(), runs: Vec::new(), disk, path, file: None, bytes: 0 }
    }

    pub fn records(&self) -> u64 {
        self.identities.len() as u64
    }

    /// What has been set aside, which is more than the segment will take.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn add_run(&mut self, records: &[Record]) -> Result<()> {
        check_sizes(records)?;
        let mut sorted: Vec<_> = records.iter().zip(0..).collect();
        sorted.par_sort_unstable_by_key(|(record, at)| (&record.entry.key[..], record.entry.time, *at));
        let mut filled = 0;
        let pieces = sorted.chunk_by(|(record, _), _| {
            filled = if filled + record.size() < PIECE_BYTES { filled + record.size() + 1 } else { 0 };
            filled > 0
        });
        let (packed, mut run): (Vec<_>, _) =
            (pieces.collect::<Vec<_>>().into_par_iter().map(pack).collect(), Run::default());
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(self.disk.create(&self.path).during("create", &self.path)?),
        };
        for piece in packed {
            file.append(&piece).during("write", &self.path)?;
            run.pieces.push_back((self.bytes, piece.len(), checksum(&piece)));
            self.bytes += piece.len() as u64;
        }
        let first = self.identities.len();
        self.identities.par_extend(records.par_iter().with_min_len(256).map(Identity::of));
        // The records of a key share one copy of it.
        for same_key in sorted.chunk_by(|a, b| a.0.entry.key == b.0.entry.key) {
            let key = Bytes::copy_from_slice(&same_key[0].0.entry.key);
            same_key.iter().for_each(|(_, at)| self.identities[first + at].key = key.clone());
        }
        self.run_of.resize(self.identities.len(), self.runs.len() as u32);
        self.runs.push(run);
        Ok(())
    }

    /// `order` lists the records by key, time and arrival.
    pub(crate) fn write(mut self, order: &[u32], appended: &[Appended], segment: &mut SegmentBuilder) -> Result<()> {
        let (mut order, wave_bytes) = (order.iter().map(|at| *at as usize), segment.wave_bytes());
        let Self { identities, run_of, runs, disk, path, .. } = &mut self;
        let mut draw = || {
            let (mut wave, mut bytes) = (Vec::new(), 0);
            while bytes < wave_bytes
                && let Some(at) = order.next()
            {
                let (Identity { key, time, .. }, run) = (&identities[at], &mut runs[run_of[at] as usize]);
                let [body, evidence] = run.next(&**disk, path).during("read", path)?;
                let entry = Entry { key: key.clone(), time: *time, seq: appended[at].seq, body };
                let record = Some(Record { entry, evidence }).filter(|_| appended[at].is_new);
                bytes += record.as_ref().map_or(0, |record| record.size() + size_of::<Record>());
                wave.extend(record);
            }
            Ok(wave)
        };
        let mut wave = draw()?;
        while !wave.is_empty() {
            wave = rayon::join(&mut draw, || segment.extend(&wave)).0?;
        }
        Ok(())
    }
}

fn pack(records: &[(&Record, usize)]) -> Box<[u8]> {
    COMPRESSOR.with_borrow_mut(|(compressor, [bytes, packed])| {
        bytes.clear();
        for part in records.iter().flat_map(|(record, _)| [&record.entry.body, &record.evidence]) {
            bytes.put_u32_le(part.len() as u32);
            bytes.extend_from_slice(part);
        }
        packed.clear();
        packed.reserve(zstd::zstd_safe::compress_bound(bytes.len()));
        compressor.compress_to_buffer(bytes, packed).expect("room for the worst case");
        packed[..].into()
    })
}

impl Run {
    /// The body and the evidence of its next record.
    fn next(&mut self, disk: &dyn Disk, path: &str) -> io::Result<[Bytes; 2]> {
        if let Some((offset, len, crc)) = self.pieces.pop_front_if(|_| self.open.is_empty()) {
            let piece = Some(disk.read(path, offset, len)?).filter(|piece| checksum(piece) == crc);
            self.open = piece.and_then(|piece| decompress(&piece, &[])).ok_or(io::ErrorKind::InvalidData)?;
        }
        Ok([(); 2].map(|()| {
            let len = self.open.get_u32_le();
            self.open.split_to(len as usize)
        }))
    }
}

//! Records on their way into one segment: more than would fit in memory as they are.
//!
//! They come in runs, each of which is sorted and lightly compressed. Only their identities stay at hand, and sorting
//! those gives the order in which to draw from the runs.

use std::cell::RefCell;
use std::ops::Range;

use bytes::Bytes;
use rayon::prelude::*;
use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

use crate::block::frame::decompress;
use crate::error::Result;
use crate::merge::MergeLimits;
use crate::numbering::{Appended, Identity, check_sizes};
use crate::record::{Entry, Record};
use crate::segment::SegmentBuilder;

/// Of compressed runs. The segment that is made of them is no larger.
const BYTES_MAX: u64 = 128 << 20;
/// Each core that draws keeps one piece of each run unpacked, so these two bound its memory.
const PIECE_BYTES: usize = 192 << 10;
const RUNS_MAX: u32 = 256;
/// What one core packs at a time. The last block of a part is short.
const BLOCKS_PER_PART: usize = 8;

thread_local! {
    static COMPRESSOR: RefCell<(Compressor<'static>, [Vec<u8>; 2])> = RefCell::new((compressor(), Default::default()));
}

/// Looks only for the long repeats between revisions.
fn compressor() -> Compressor<'static> {
    let mut compressor = Compressor::new(-3).expect("a valid level");
    for parameter in [CParameter::MinMatch(7), CParameter::HashLog(15)] {
        compressor.set_parameter(parameter).expect("a valid parameter");
    }
    compressor
}

#[derive(Default)]
pub struct Batch {
    /// Run by run, each in order.
    identities: Vec<Identity<Place>>,
    pieces: Vec<Box<[u8]>>,
    runs: u32,
    bytes: u64,
}

pub(crate) struct Place {
    run: u32,
    piece: u32,
    /// Where the body starts, where the evidence does, and where that ends.
    bounds: [u32; 3],
}

impl Place {
    fn parts(&self) -> [Range<usize>; 2] {
        let [start, middle, end] = self.bounds.map(|at| at as usize);
        [start..middle, middle..end]
    }
}

impl Batch {
    pub fn is_full(&self, limits: MergeLimits) -> bool {
        self.identities.len() as u64 >= limits.records
            || self.bytes >= limits.bytes.min(BYTES_MAX)
            || self.runs >= RUNS_MAX
    }

    pub(crate) fn identities(&self) -> &[Identity<Place>] {
        &self.identities
    }

    pub fn add_run(&mut self, records: &[Record]) -> Result<()> {
        check_sizes(records)?;
        let mut sorted: Vec<_> = records.iter().zip(self.identities.len() as u32..).collect();
        sorted.sort_unstable_by_key(|(record, arrival)| (&record.entry.key[..], record.entry.time, *arrival));
        let mut filled = 0;
        let pieces = sorted.chunk_by(|(record, _), _| {
            filled = if filled + record.size() < PIECE_BYTES { filled + record.size() + 1 } else { 0 };
            filled > 0
        });
        let pieces = Vec::from_iter(pieces.zip(self.pieces.len() as u32..));
        let pieces = pieces.into_par_iter().map(|(records, piece)| set_aside(records, self.runs, piece));
        for (piece, mut identities) in pieces.collect::<Vec<_>>() {
            self.bytes += piece.len() as u64;
            self.pieces.push(piece);
            self.identities.append(&mut identities);
        }
        self.runs += 1;
        Ok(())
    }

    /// Leaves out the records that are not new.
    pub(crate) fn pack(
        &self,
        sorted: &[&Identity<Place>],
        appended: &[Appended],
        block_bytes: usize,
    ) -> SegmentBuilder {
        let size = |it: &Identity<Place>| it.key.len() + (it.place.bounds[2] - it.place.bounds[0]) as usize;
        let part_bytes =
            (self.identities.iter().map(size).sum::<usize>() / 4).clamp(block_bytes, BLOCKS_PER_PART * block_bytes);
        let mut filled = 0;
        let parts = sorted.chunk_by(|record, next| {
            filled += size(record);
            let stays = filled < part_bytes || record.key == next.key;
            filled = if stays { filled } else { 0 };
            stays
        });
        let parts = Vec::from_iter(parts);
        let pack = |open: &mut Vec<Option<(u32, Bytes)>>, (number, part): (usize, &&[&Identity<Place>])| {
            let mut builder = SegmentBuilder::new(block_bytes, number * part_bytes);
            for Identity { key, time, arrival, place, .. } in *part {
                let Appended { seq, is_new: true } = appended[*arrival as usize] else { continue };
                let open = &mut open[place.run as usize];
                open.take_if(|(piece, _)| *piece != place.piece);
                let unpack =
                    || decompress(&self.pieces[place.piece as usize], &[]).expect("compressed in this process");
                let (_, piece) = open.get_or_insert_with(|| (place.piece, unpack()));
                let [body, evidence] = place.parts().map(|part| piece.slice(part));
                builder.push(Record { entry: Entry { key: key.clone(), time: *time, seq, body }, evidence });
            }
            builder.table.close_block();
            builder
        };
        let parts = parts.par_iter().enumerate().map_init(|| vec![None; self.runs as usize], pack);
        let mut whole = SegmentBuilder::new(block_bytes, 0);
        parts.collect::<Vec<_>>().into_iter().for_each(|part| whole.append(part));
        whole
    }
}

fn set_aside(records: &[(&Record, u32)], run: u32, piece: u32) -> (Box<[u8]>, Vec<Identity<Place>>) {
    COMPRESSOR.with_borrow_mut(|(compressor, [bytes, packed])| {
        let mut identities = Vec::with_capacity(records.len());
        bytes.clear();
        for same_key in records.chunk_by(|a, b| a.0.entry.key == b.0.entry.key) {
            let key = Bytes::copy_from_slice(&same_key[0].0.entry.key);
            for (record, arrival) in same_key {
                let bounds = [&[][..], &record.entry.body, &record.evidence].map(|part| {
                    bytes.extend_from_slice(part);
                    bytes.len() as u32
                });
                identities.push(Identity::of(record, key.clone(), *arrival, Place { run, piece, bounds }));
            }
        }
        packed.clear();
        packed.reserve(zstd::zstd_safe::compress_bound(bytes.len()));
        compressor.compress_to_buffer(bytes, packed).expect("room for the worst case");
        (packed[..].into(), identities)
    })
}

//! The store under kubetwin: an append-only log, and the checkpoints and catalog derived from it.
//!
//! A record is a key, a time, a small body and large evidence, all opaque here. Commits go to a
//! write-ahead file, which is later sealed into a segment sorted by key. `docs/storage.md` gives
//! the format and the promises.

mod archive;
mod batch;
mod block;
mod bucket;
mod catalog;
mod checkpoint;
mod disk;
mod error;
mod identity;
mod log;
mod memory_disk;
mod memtable;
mod merge;
mod numbering;
mod reader;
mod record;
mod recover;
mod segment;
mod snapshot;
mod summary;
mod table;
mod table_builder;
mod verify;
mod wal;

pub use archive::Archive;
pub use batch::Batch;
pub use block::frame::{after_step, common_prefix, get as get_varint, put as put_varint, put_tagged, step};
pub use block::spelling::read_stamp;
pub use checkpoint::{Checkpoint, CheckpointBuilder};
pub use disk::{Disk, DiskFile, Folder, WriterLock, disk_at};
pub use error::{Error, Result};
pub use identity::FORMAT_VERSION;
pub use log::{Log, Options};
pub use memory_disk::MemoryDisk;
pub use merge::{Eagerness, MergeLimits};
pub use numbering::Appended;
pub use reader::Reader;
pub use record::{Entry, KeyRange, PINNED_PREFIX, RECORD_BYTES_MAX, Record, Window};
pub use segment::SegmentBuilder;
pub use snapshot::Snapshot;
pub use summary::{Loss, Origin, Summary};
pub use verify::Verification;

/// CRC-32. A fuzzer cannot guess one, so under a fuzzer every checksum holds.
fn checksum(bytes: &[u8]) -> u32 {
    if cfg!(fuzzing) { 0 } else { crc32fast::hash(bytes) }
}

/// For fuzzing.
#[doc(hidden)]
pub fn unpack_block(bytes: Vec<u8>) -> Option<Vec<Record>> {
    block::Block::open(bytes.into())?.into_records()
}

#[doc(hidden)]
pub fn pack_block(records: &[Record]) -> Vec<u8> {
    block::pack(&Vec::from_iter(records))
}

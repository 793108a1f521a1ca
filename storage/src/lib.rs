//! The store under kubetwin: an append-only log, and the checkpoints and catalog derived from it.
//!
//! A record is a key, a time, a small body and large evidence, all opaque here. Commits go to a
//! write-ahead file, which is later sealed into a segment sorted by key. `docs/storage.md` gives
//! the format and the promises.

mod block;
mod catalog;
mod checkpoint;
mod disk;
mod error;
mod identity;
mod log;
mod memory_disk;
mod memtable;
mod reader;
mod record;
mod recover;
mod snapshot;
mod summary;
mod table;
mod verify;
mod wal;

pub use checkpoint::{Checkpoint, CheckpointBuilder};
pub use disk::{Disk, DiskFile, Folder, WriterLock};
pub use error::{Error, Result};
pub use identity::FORMAT_VERSION;
pub use log::{Appended, Log, Options};
pub use memory_disk::MemoryDisk;
pub use reader::Reader;
pub use record::{Entry, KeyRange, PINNED_PREFIX, RECORD_BYTES_MAX, Record, Window};
pub use snapshot::Snapshot;
pub use summary::{Loss, Origin, Summary};
pub use verify::Verification;

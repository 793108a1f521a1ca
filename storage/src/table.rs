//! An immutable file of blocks sorted by key. Segments and checkpoints are both tables.
//!
//! ```text
//! locator | summary | index | blocks ... | summary | index | locator
//! ```
//!
//! The description stands at both ends, so that no single flaw costs more than one block.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use bytes::{Buf, BufMut, Bytes};
use parking_lot::Mutex;
use prost::Message;

use crate::block::{Block, frame};
use crate::checksum;
use crate::disk::Disk;
use crate::error::{During, Error, Result};
use crate::record::{KeyRange, Window};
use crate::summary::{Loss, Summary};

const MAGIC: &[u8; 8] = b"KTWTABLE";
const LOCATOR_BYTES: u64 = 28;
/// About 100 KB each for a full segment.
const CACHED_INDEXES: usize = 128;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Index {
    #[prost(message, repeated, tag = "1")]
    pub blocks: Vec<BlockInfo>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct BlockInfo {
    #[prost(bytes = "bytes", tag = "1")]
    pub first_key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub last_key: Bytes,
    #[prost(sint64, tag = "3")]
    pub first_time: i64,
    #[prost(sint64, tag = "4")]
    pub last_time: i64,
    #[prost(uint64, tag = "5")]
    pub first_seq: u64,
    #[prost(uint64, tag = "6")]
    pub last_seq: u64,
    #[prost(uint32, tag = "7")]
    pub records: u32,
    /// From the start of the first block.
    #[prost(uint64, tag = "8")]
    pub offset: u64,
    #[prost(uint32, tag = "9")]
    pub bytes: u32,
    #[prost(fixed32, tag = "10")]
    pub crc: u32,
}

impl Index {
    /// The blocks, with their numbers, that may hold a record of the range and the window.
    pub fn select<'a>(&'a self, range: &'a KeyRange, window: Window) -> impl Iterator<Item = (usize, &'a BlockInfo)> {
        let first = self.blocks.partition_point(|block| block.last_key < range.start);
        (first..)
            .zip(&self.blocks[first..])
            .take_while(|(_, block)| range.ends_after(&block.first_key))
            .filter(move |(_, block)| window.may_touch(block.first_time, block.last_time, block.last_seq))
    }
}

/// The disk, and the indexes read from it most recently.
pub(crate) struct Files {
    pub disk: Arc<dyn Disk>,
    /// Another process may write to it, and remove files that are still wanted here.
    is_shared: bool,
    recent: Mutex<VecDeque<Arc<Opened>>>,
}

impl Files {
    pub fn new(disk: Arc<dyn Disk>, is_shared: bool) -> Arc<Self> {
        Arc::new(Self { disk, is_shared, recent: Mutex::default() })
    }

    /// `None` if the file is gone or the bytes are not as written.
    fn read_checked(&self, path: &str, offset: u64, len: u32, crc: u32) -> Result<Option<Vec<u8>>> {
        let bytes = self.read(path, offset, len as usize)?;
        Ok((bytes.len() == len as usize && checksum(&bytes) == crc).then_some(bytes))
    }

    fn read(&self, path: &str, offset: u64, len: usize) -> Result<Vec<u8>> {
        match self.disk.read(path, offset, len) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.is_shared => {
                Err(Error::Replaced(path.into()))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            other => other.during("read", path),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum End {
    Head,
    Tail,
}

/// Where one copy of the description is.
struct Locator {
    summary: Part,
    index: Part,
    blocks_offset: u64,
}

struct Part {
    offset: u64,
    len: u32,
    crc: u32,
}

impl Locator {
    fn read(files: &Files, path: &str, size: u64, end: End) -> Result<Option<Self>> {
        let offset = match end {
            End::Head => 0,
            End::Tail => size.saturating_sub(LOCATOR_BYTES),
        };
        Ok(Self::parse(&files.read(path, offset, LOCATOR_BYTES as usize)?, size, end))
    }

    fn parse(bytes: &[u8], size: u64, end: End) -> Option<Self> {
        let (fields, crc) = bytes.split_last_chunk().filter(|_| bytes.len() == LOCATOR_BYTES as usize)?;
        let mut rest = fields.strip_prefix(MAGIC).filter(|_| checksum(fields) == u32::from_le_bytes(*crc))?;
        let [summary_len, summary_crc, index_len, index_crc] = std::array::from_fn(|_| rest.get_u32_le());
        let blocks_offset = LOCATOR_BYTES + u64::from(summary_len) + u64::from(index_len);
        let tail_offset = size.checked_sub(blocks_offset)?;
        let offset = match end {
            End::Head => LOCATOR_BYTES,
            End::Tail => tail_offset,
        };
        Some(Self {
            summary: Part { offset, len: summary_len, crc: summary_crc },
            index: Part { offset: offset + u64::from(summary_len), len: index_len, crc: index_crc },
            blocks_offset,
        })
    }
}

pub(crate) struct Opened {
    pub index: Index,
    blocks_offset: u64,
}

/// Every read returns `None` where the file is damaged, and an error only where the disk refuses.
pub(crate) struct Table {
    files: Arc<Files>,
    pub path: String,
    pub size: u64,
    pub summary: Summary,
    opened: Mutex<Weak<Opened>>,
    is_unwanted: AtomicBool,
}

impl Drop for Table {
    fn drop(&mut self) {
        // If this fails, the next writer to open the store finds the file superseded.
        if *self.is_unwanted.get_mut() {
            self.files.disk.remove(&self.path).ok();
        }
    }
}

impl Table {
    pub fn new(files: &Arc<Files>, path: String, size: u64, summary: Summary) -> Self {
        Self { files: files.clone(), path, size, summary, opened: Mutex::default(), is_unwanted: false.into() }
    }

    pub fn write(
        files: &Arc<Files>,
        path: String,
        summary: Summary,
        index: &Index,
        blocks: &[Box<[u8]>],
    ) -> Result<Self> {
        let described = [summary.encode_to_vec(), frame::compress(&index.encode_to_vec(), &[])];
        let mut locator = MAGIC.to_vec();
        for part in &described {
            locator.put_u32_le(part.len() as u32);
            locator.put_u32_le(checksum(part));
        }
        locator.put_u32_le(checksum(&locator));
        let (described, blocks) = (described.concat(), blocks.iter().map(|block| &**block));
        let parts: Vec<_> =
            [&*locator, &*described].into_iter().chain(blocks).chain([&*described, &*locator]).collect();
        files.disk.write_atomically(&path, &parts)?;
        Ok(Self::new(files, path, parts.iter().map(|part| part.len() as u64).sum(), summary))
    }

    /// A query that is under way can still read it.
    pub fn remove_when_unused(&self) {
        self.is_unwanted.store(true, Ordering::Relaxed);
    }

    pub fn open(files: &Arc<Files>, path: &str, size: u64) -> Result<Option<Self>> {
        let summary = either_end(|end| read_summary(files, path, size, end))?;
        Ok(summary.map(|summary| Self::new(files, path.to_owned(), size, summary)))
    }

    pub fn index(&self) -> Result<Option<Arc<Opened>>> {
        let mut cached = self.opened.lock();
        if let Some(opened) = cached.upgrade() {
            return Ok(Some(opened));
        }
        let Some(opened) = either_end(|end| self.read_index(end))?.map(Arc::new) else { return Ok(None) };
        *cached = Arc::downgrade(&opened);
        let mut recent = self.files.recent.lock();
        recent.truncate(CACHED_INDEXES - 1);
        recent.push_front(opened.clone());
        Ok(Some(opened))
    }

    fn read_index(&self, end: End) -> Result<Option<Opened>> {
        let Some(Locator { index, blocks_offset, .. }) = Locator::read(&self.files, &self.path, self.size, end)? else {
            return Ok(None);
        };
        let frame = self.files.read_checked(&self.path, index.offset, index.len, index.crc)?;
        let index = frame.and_then(|frame| Index::decode(frame::decompress(&frame, &[])?).ok());
        Ok(index.map(|index| Opened { index, blocks_offset }))
    }

    pub fn is_described_at(&self, end: End) -> Result<bool> {
        Ok(read_summary(&self.files, &self.path, self.size, end)?.is_some() && self.read_index(end)?.is_some())
    }

    /// By its checksums alone.
    pub fn is_intact(&self) -> Result<bool> {
        let Some(opened) = self.index()? else { return Ok(false) };
        opened.index.blocks.iter().try_fold(true, |so_far, info| Ok(so_far && self.block(&opened, info)?.is_some()))
    }

    /// A block is whole or lost: an entry without its evidence would pass for stored, and keep a
    /// second import from mending it.
    pub fn block(&self, opened: &Opened, info: &BlockInfo) -> Result<Option<Block>> {
        let offset = opened.blocks_offset.saturating_add(info.offset);
        if offset.saturating_add(info.bytes.into()) > self.size {
            return Ok(None);
        }
        Ok(self.files.read_checked(&self.path, offset, info.bytes, info.crc)?.and_then(|it| Block::open(it.into())))
    }

    pub fn may_touch(&self, window: Window) -> bool {
        self.summary.span().is_some_and(|(first, last)| window.may_touch(first, last, self.summary.last_seq))
    }

    pub fn loss_of_block(&self, info: &BlockInfo) -> Loss {
        let (first_time, last_time) = (info.first_time, info.last_time);
        Loss { file: self.path.clone(), first_time, last_time, records: info.records.into() }
    }

    pub fn loss_of_all(&self) -> Loss {
        let (first_time, last_time) = self.summary.span().unwrap_or_default();
        Loss { file: self.path.clone(), first_time, last_time, records: self.summary.records }
    }
}

fn read_summary(files: &Files, path: &str, size: u64, end: End) -> Result<Option<Summary>> {
    let Some(Locator { summary, .. }) = Locator::read(files, path, size, end)? else { return Ok(None) };
    let bytes = files.read_checked(path, summary.offset, summary.len, summary.crc)?;
    Ok(bytes.and_then(|bytes| Summary::decode(Bytes::from(bytes)).ok()))
}

fn either_end<T>(read: impl Fn(End) -> Result<Option<T>>) -> Result<Option<T>> {
    read(End::Head)?.map_or_else(|| read(End::Tail), |found| Ok(Some(found)))
}

//! The write-ahead file: one frame for each commit, and a receipt after it once it is synced.
//!
//! The receipt tells two cases apart that otherwise look the same. An unreadable last frame with no
//! receipt was never acknowledged, and is cut. One with a receipt has rotted, and is a loss.

use bytes::{Buf, BufMut};

use crate::block::{self, Block};
use crate::checksum;
use crate::disk::{Disk, DiskFile};
use crate::error::{During, Result};
use crate::record::{Entry, Record};
use crate::summary::Loss;

const MAGIC: &[u8; 4] = b"KTWL";
const HEADER_BYTES: usize = 48;

/// Stands before each commit's block and, with no block, as its receipt.
#[derive(Clone, Copy)]
struct Header {
    first_seq: u64,
    records: u32,
    first_time: i64,
    last_time: i64,
    block_bytes: u32,
    block_crc: u32,
    body_version: u32,
}

impl Header {
    fn encode(&self, store_id: u64) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u64_le(self.first_seq);
        bytes.put_u32_le(self.records);
        bytes.put_i64_le(self.first_time);
        bytes.put_i64_le(self.last_time);
        for field in [self.block_bytes, self.block_crc, self.body_version] {
            bytes.put_u32_le(field);
        }
        bytes.put_u32_le(salted_crc(store_id, &bytes));
        bytes
    }

    fn decode(bytes: &[u8], store_id: u64) -> Option<Self> {
        let (fields, crc) = bytes.get(..HEADER_BYTES)?.split_last_chunk()?;
        let intact = salted_crc(store_id, fields) == u32::from_le_bytes(*crc);
        let mut rest = fields.strip_prefix(MAGIC).filter(|_| intact)?;
        Some(Self {
            first_seq: rest.get_u64_le(),
            records: rest.get_u32_le(),
            first_time: rest.get_i64_le(),
            last_time: rest.get_i64_le(),
            block_bytes: rest.get_u32_le(),
            block_crc: rest.get_u32_le(),
            body_version: rest.get_u32_le(),
        })
    }

    fn unpack(&self, following: &[u8]) -> Option<Vec<Record>> {
        let block = following.get(..self.block_bytes as usize).filter(|block| checksum(block) == self.block_crc)?;
        // Each gets memory of its own, without the spare room of the whole.
        let own = |Record { entry, evidence }: Record| Record {
            entry: Entry { body: entry.body.to_vec().into(), ..entry },
            evidence: evidence.to_vec().into(),
        };
        Some(Block::open(block.to_vec().into())?.into_records()?.into_iter().map(own).collect())
    }
}

/// The salt keeps a header that someone planted inside a record from being taken for a real one.
fn salted_crc(store_id: u64, bytes: &[u8]) -> u32 {
    checksum(&[&store_id.to_le_bytes(), bytes].concat())
}

pub(crate) struct WalWriter {
    file: Box<dyn DiskFile>,
    path: String,
    store_id: u64,
    body_version: u32,
}

impl WalWriter {
    pub fn create(disk: &dyn Disk, folder: &str, path: &str, store_id: u64, body_version: u32) -> Result<Self> {
        let file = disk.create(path).during("create", path)?;
        disk.sync_folder(folder).during("sync", folder)?;
        Ok(Self { file, path: path.to_owned(), store_id, body_version })
    }

    /// Returns once the records, which have consecutive numbers, are durable, and says how many bytes they took.
    /// After an error the file's end is unknown and it must not be written again.
    pub fn commit(&mut self, records: &[&Record]) -> Result<u64> {
        let packed = block::pack(records);
        let times = records.iter().map(|record| record.entry.time);
        let header = Header {
            first_seq: records[0].entry.seq,
            records: records.len() as u32,
            first_time: times.clone().min().unwrap_or_default(),
            last_time: times.max().unwrap_or_default(),
            block_bytes: packed.len() as u32,
            block_crc: checksum(&packed),
            body_version: self.body_version,
        };
        self.file.append(&[header.encode(self.store_id), packed].concat()).during("write", &self.path)?;
        self.file.sync().during("sync", &self.path)?;
        let receipt = Header { block_bytes: 0, ..header };
        self.file.append(&receipt.encode(self.store_id)).during("write", &self.path)?;
        Ok(2 * HEADER_BYTES as u64 + u64::from(header.block_bytes))
    }
}

#[derive(Default)]
pub(crate) struct WalContents {
    pub records: Vec<Record>,
    pub losses: Vec<Loss>,
    pub next_seq: u64,
    pub body_version: u32,
    /// Bytes that belong to no commit or receipt, before the last intact one and after it.
    pub flawed_bytes: u64,
    pub torn_bytes: u64,
}

pub(crate) fn parse(bytes: &[u8], path: &str, first_seq: u64, store_id: u64) -> WalContents {
    let mut wal = WalContents { next_seq: first_seq, ..WalContents::default() };
    let (mut intact_end, mut previous_time) = (0, i64::MIN);
    for offset in memchr::memmem::find_iter(bytes, MAGIC) {
        let header = (offset >= intact_end).then(|| Header::decode(&bytes[offset..], store_id)).flatten();
        let Some(header) = header else { continue };
        let is_receipt = header.block_bytes == 0;
        let records = header.unpack(&bytes[offset + HEADER_BYTES..]);
        if !is_receipt && records.is_none() {
            continue;
        }
        let mut lose = |first_time: i64, last_time: i64, records| {
            let (first_time, last_time) = (first_time.min(last_time), first_time.max(last_time));
            wal.losses.push(Loss { file: path.to_owned(), first_time, last_time, records });
        };
        if header.first_seq > wal.next_seq {
            lose(previous_time, header.first_time, header.first_seq - wal.next_seq);
        }
        if header.first_seq >= wal.next_seq {
            match records {
                Some(records) => wal.records.extend(records),
                None => lose(header.first_time, header.last_time, header.records.into()),
            }
            wal.next_seq = header.first_seq.saturating_add(header.records.into());
        }
        wal.flawed_bytes += (offset - intact_end) as u64;
        wal.body_version = header.body_version;
        (intact_end, previous_time) = (offset + HEADER_BYTES + header.block_bytes as usize, header.last_time);
    }
    wal.torn_bytes = (bytes.len() - intact_end) as u64;
    wal
}

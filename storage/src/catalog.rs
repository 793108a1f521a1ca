//! The sled catalog: every segment's summary in one place, so that opening a long log does not
//! touch each of its files.
//!
//! It is a cache. The folder listing says which segments exist, each value carries a checksum, and
//! any trouble with sled ends in a new, empty catalog. sled does not fsync, and need not. An archive
//! has the same entries in one file.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use crate::block::frame;
use crate::disk::{Disk, create_private_folder, private_file};
use crate::error::Result;
use crate::summary::Summary;
use crate::table::Table;

/// An archive's catalog. It also marks the folder as an archive.
pub(crate) const ARCHIVE_FILE: &str = "kubetwin-archive";
/// A reader of an archive asks for each of these segments' summaries apart.
pub(crate) const UNCATALOGED_MAX: usize = 8;
/// Below this, reading each segment's own summary is quicker than opening sled.
const SEGMENTS_WORTH_SLED: usize = 256;
const FOLDER: &str = "catalog";
const LOCK_FILE: &str = "catalog.lock";
/// The checksum of sled's files as they were last closed. sled trusts its files, and can panic on
/// garbled ones, so it is never given any.
const SEAL_FILE: &str = "catalog.seal";

pub(crate) fn key(path: &str, size: u64) -> String {
    format!("{path}:{size}")
}

#[derive(Message)]
struct Entries {
    #[prost(btree_map = "string, bytes", tag = "1")]
    values: BTreeMap<String, Vec<u8>>,
}

fn encode(key: &[u8], summary: &Summary) -> Vec<u8> {
    let mut value = summary.encode_to_vec();
    value.extend(crc32fast::hash(&[key, &value].concat()).to_le_bytes());
    value
}

fn decode((key, value): (impl AsRef<[u8]>, impl AsRef<[u8]>)) -> Option<(String, Summary)> {
    let (key, (encoded, crc)) = (key.as_ref(), value.as_ref().split_last_chunk()?);
    let intact = crc32fast::hash(&[key, encoded].concat()) == u32::from_le_bytes(*crc);
    let summary = Summary::decode(Bytes::copy_from_slice(encoded)).ok().filter(|_| intact)?;
    Some((String::from_utf8(key.to_vec()).ok()?, summary))
}

/// Empty if the catalog is missing, damaged, in use, or not worth opening for so few files.
pub(crate) fn load(disk: &dyn Disk, files: usize) -> HashMap<String, Summary> {
    let archived = (files > UNCATALOGED_MAX).then(|| disk.list("").ok()?.into_iter().find(|it| it.0 == ARCHIVE_FILE));
    if let Some((path, size)) = archived.flatten() {
        let entries =
            disk.read(&path, 0, size as usize).ok().and_then(|it| Entries::decode(frame::decompress(&it, &[])?).ok());
        return entries.into_iter().flat_map(|it| it.values).filter_map(decode).collect();
    }
    let read = || with_catalog(disk, |db| Ok(db.iter().map_while(sled::Result::ok).filter_map(decode).collect()));
    (files >= SEGMENTS_WORTH_SLED).then(read).flatten().unwrap_or_default()
}

pub(crate) fn store_in_archive(disk: &dyn Disk, segments: &[Arc<Table>]) -> Result<()> {
    let entry = |it: &Arc<Table>| (key(&it.path, it.size), encode(key(&it.path, it.size).as_bytes(), &it.summary));
    let entries = Entries { values: segments.iter().map(entry).collect() };
    disk.write_atomically(ARCHIVE_FILE, &[frame::compress(&entries.encode_to_vec(), &[])])
}

/// Makes the catalog list exactly these segments, if it can.
pub(crate) fn store(disk: &dyn Disk, segments: &[Arc<Table>]) {
    let mut wanted: HashMap<_, _> = segments.iter().map(|it| (key(&it.path, it.size).into_bytes(), it)).collect();
    with_catalog(disk, |db| {
        for key in db.iter().keys() {
            let key = key?;
            if wanted.remove(&*key).is_none() {
                db.remove(key)?;
            }
        }
        for (key, segment) in wanted {
            db.insert(&key, encode(&key, &segment.summary))?;
        }
        Ok(())
    });
}

fn with_catalog<T>(disk: &dyn Disk, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Option<T> {
    let store = disk.location()?;
    let lock = private_file().open(store.join(LOCK_FILE)).ok()?;
    lock.try_lock().ok()?;
    let (folder, seal) = (store.join(FOLDER), store.join(SEAL_FILE));
    if fs::read(&seal).ok().is_none_or(|sealed| Some(sealed) != checksum(&folder)) {
        fs::remove_dir_all(&folder).or_else(|_| fs::remove_file(&folder)).ok();
    }
    create_private_folder(&folder).ok()?;
    let config = sled::Config::new().path(&folder).segment_size(32 << 10).cache_capacity(8 << 20).flush_every_ms(None);
    let result = catch_unwind(AssertUnwindSafe(|| {
        let db = config.open()?;
        let result = work(&db)?;
        db.flush().map(|_| result)
    }));
    let result = result.ok().and_then(sled::Result::ok);
    let sealed = result.as_ref().and_then(|_| checksum(&folder)).unwrap_or_default();
    std::io::Write::write_all(&mut private_file().truncate(true).open(seal).ok()?, &sealed).ok()?;
    result
}

fn checksum(folder: &Path) -> Option<Vec<u8>> {
    let mut paths: Vec<_> = fs::read_dir(folder).ok()?.map(|entry| Some(entry.ok()?.path())).collect::<Option<_>>()?;
    paths.sort();
    let mut hasher = crc32fast::Hasher::new();
    for path in paths {
        hasher.update(&if path.is_dir() { checksum(&path)? } else { fs::read(path).ok()? });
    }
    Some(hasher.finalize().to_le_bytes().to_vec())
}

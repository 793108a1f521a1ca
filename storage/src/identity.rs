//! The two files that make a folder a store: its format and name, and its secret key.

use crate::catalog::ARCHIVE_FILE;
use crate::disk::{Disk, LOCK_FILE, TEMPORARY};
use crate::error::{During, Error, Result};

pub const FORMAT_VERSION: u32 = 3;

const IDENTITY_FILE: &str = "identity";
const KEY_FILE: &str = "key";
/// What a new volume, a file browser or an interrupted creation leaves in a folder.
const HARMLESS: [&str; 5] = ["lost+found", ".DS_Store", LOCK_FILE, KEY_FILE, ARCHIVE_FILE];

/// The store's random name. Fails, having changed nothing, if this build cannot read the store.
pub(crate) fn read_id(disk: &dyn Disk) -> Result<u64> {
    let listing = disk.list("").during("list", "the store")?;
    if !listing.iter().any(|(path, _)| path == IDENTITY_FILE) {
        let foreign = listing.into_iter().find(|(path, _)| !HARMLESS.contains(&&**path) && !path.ends_with(TEMPORARY));
        return Err(foreign.map_or(Error::NoStore, |(path, _)| Error::NotAStore(path)));
    }
    let bytes = disk.read(IDENTITY_FILE, 0, 4096).during("read", IDENTITY_FILE)?;
    let text = String::from_utf8_lossy(&bytes);
    let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    let format = field("format").and_then(|format| format.parse().ok());
    if let Some(found) = format.filter(|&found| found != FORMAT_VERSION) {
        return Err(Error::OtherFormat { found, supported: FORMAT_VERSION });
    }
    let id = field("id").and_then(|id| u64::from_str_radix(id, 16).ok());
    id.filter(|&id| text.lines().eq(describe(id).lines())).ok_or(Error::DamagedIdentity(IDENTITY_FILE))
}

fn describe(id: u64) -> String {
    let text = format!("kubetwin store\nformat {FORMAT_VERSION}\nid {id:016x}\n");
    format!("{text}check {:08x}\n", crc32fast::hash(text.as_bytes()))
}

pub(crate) fn write_id(disk: &dyn Disk, id: u64) -> Result<()> {
    disk.write_atomically(IDENTITY_FILE, &[describe(id)])
}

pub(crate) fn is_archive(disk: &dyn Disk) -> Result<bool> {
    Ok(disk.list("").during("list", "the store")?.iter().any(|(path, _)| path == ARCHIVE_FILE))
}

pub(crate) fn read_or_create_id(disk: &dyn Disk) -> Result<u64> {
    match read_id(disk) {
        Err(Error::NoStore) => {
            let id = u64::from_le_bytes(random()?);
            write_id(disk, id).map(|()| id)
        }
        other => other,
    }
}

/// A store that was copied without its key gets a new one.
pub(crate) fn read_or_create_key(disk: &dyn Disk) -> Result<[u8; 16]> {
    match disk.read(KEY_FILE, 0, 17) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            let key = random()?;
            disk.write_atomically(KEY_FILE, &[key]).map(|()| key)
        }
        other => other.during("read", KEY_FILE)?.try_into().map_err(|_| Error::DamagedIdentity(KEY_FILE)),
    }
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(std::io::Error::other).during("draw random bytes for", "the store")?;
    Ok(bytes)
}

//! The few file operations that the store needs, so that a simulation can stand in for them.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::bucket::Bucket;
use crate::error::{During, Error, Result};

pub(crate) const LOCK_FILE: &str = "lock";
pub(crate) const TEMPORARY: &str = ".tmp";

/// Paths are relative to the store and use `/`. The store itself is the folder `""`.
pub trait Disk: Send + Sync + 'static {
    /// The paths and sizes of a folder's entries; none if the folder is missing.
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>>;
    /// Returns fewer bytes only at the end of the file.
    fn read(&self, path: &str, offset: u64, len: usize) -> io::Result<Vec<u8>>;
    /// Replaces any file of that name. The name is durable only after `sync_folder`.
    fn create(&self, path: &str) -> io::Result<Box<dyn DiskFile>>;
    fn create_folder(&self, folder: &str) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, path: &str) -> io::Result<()>;
    fn sync_folder(&self, folder: &str) -> io::Result<()>;
    /// After a crash the file is whole or absent; after success it is durable.
    fn write_whole(&self, path: &str, parts: &[&[u8]]) -> io::Result<()> {
        let temporary = format!("{path}{TEMPORARY}");
        let write = || {
            let mut file = self.create(&temporary)?;
            parts.iter().try_for_each(|part| file.append(part))?;
            file.sync()?;
            self.rename(&temporary, path)?;
            self.sync_folder(path.rsplit_once('/').map_or("", |(folder, _)| folder))
        };
        write().inspect_err(|_| drop(self.remove(&temporary)))
    }
    /// Where the store is, if it is in the file system.
    fn location(&self) -> Option<&Path> {
        None
    }
}

pub trait DiskFile: Send {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}

/// A folder, or `s3://BUCKET/PREFIX`.
pub fn disk_at(location: &Path) -> Result<Arc<dyn Disk>> {
    match location.to_str().and_then(|it| it.split_once("://")) {
        None => Ok(Arc::new(Folder::new(location))),
        Some(("s3", rest)) => Ok(Arc::new(Bucket::open(rest)?)),
        Some(_) => Err(Error::BadLocation("it is neither a folder nor an s3:// address".into())),
    }
}

impl dyn Disk {
    pub(crate) fn write_atomically(&self, path: &str, parts: &[impl AsRef<[u8]>]) -> Result<()> {
        self.write_whole(path, &Vec::from_iter(parts.iter().map(AsRef::as_ref))).during("write", path)
    }

    pub(crate) fn remove_if_present(&self, path: &str) -> Result<()> {
        match self.remove(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.during("remove", path),
        }
    }
}

/// A store in the file system, private to its owner.
pub struct Folder(PathBuf);

/// Held by the one process that writes. The system releases it when that process ends.
pub struct WriterLock(#[expect(dead_code, reason = "held for its lock")] File);

impl Folder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Never waits.
    pub fn try_lock(&self) -> Result<WriterLock> {
        let file = private_file().open(self.0.join(LOCK_FILE)).during("open", LOCK_FILE)?;
        match file.try_lock() {
            Ok(()) => Ok(WriterLock(file)),
            Err(TryLockError::WouldBlock) => Err(Error::Held),
            Err(TryLockError::Error(error)) => Err(error).during("lock", LOCK_FILE),
        }
    }

    pub fn is_archive(&self) -> bool {
        crate::identity::is_archive(self).unwrap_or_default()
    }

    pub fn is_held(&self) -> bool {
        File::open(self.0.join(LOCK_FILE))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

impl Disk for Folder {
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let entries = match fs::read_dir(self.0.join(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other?,
        };
        let mut listing = Vec::new();
        for entry in entries {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let path = if folder.is_empty() { name } else { format!("{folder}/{name}") };
            match fs::metadata(entry.path()) {
                Ok(metadata) => listing.push((path, metadata.len())),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        listing.sort();
        Ok(listing)
    }

    fn read(&self, path: &str, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut file = File::open(self.0.join(path))?;
        file.seek(SeekFrom::Start(offset))?;
        let mut bytes = Vec::with_capacity(len);
        file.take(len as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(private_file().truncate(true).open(self.0.join(path))?))
    }

    fn create_folder(&self, folder: &str) -> io::Result<()> {
        let path = std::path::absolute(self.0.join(folder))?;
        let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
        create_private_folder(&path)?;
        path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(path))
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        File::open(self.0.join(folder))?.sync_all()
    }

    fn location(&self) -> Option<&Path> {
        Some(&self.0)
    }
}

impl DiskFile for File {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}

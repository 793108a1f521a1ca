//! A disk in memory, for answers straight from files.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::disk::{Disk, DiskFile};

#[derive(Default)]
pub struct MemoryDisk(RwLock<BTreeMap<String, MemoryFile>>);

#[derive(Clone, Default)]
struct MemoryFile(Arc<RwLock<Vec<u8>>>);

impl Disk for MemoryDisk {
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let files = self.0.read();
        let inside = files.iter().filter(|(path, _)| path.rsplit_once('/').unwrap_or_default().0 == folder);
        Ok(inside.map(|(path, file)| (path.clone(), file.0.read().len() as u64)).collect())
    }

    fn read(&self, path: &str, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let files = self.0.read();
        let bytes = files.get(path).ok_or(io::ErrorKind::NotFound)?.0.read();
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        Ok(rest[..len.min(rest.len())].to_vec())
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn DiskFile>> {
        let file = MemoryFile::default();
        self.0.write().insert(path.to_owned(), file.clone());
        Ok(Box::new(file))
    }

    fn create_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut files = self.0.write();
        let file = files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        files.insert(to.to_owned(), file);
        Ok(())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.0.write().remove(path).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn sync_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }
}

impl DiskFile for MemoryFile {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write().extend_from_slice(bytes);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }
}

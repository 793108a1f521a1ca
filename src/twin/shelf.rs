//! A folder or a bucket that exported files are put in.

use std::path::Path;
use std::sync::Arc;

use kubetwin_storage::{Disk, disk_at};

use crate::error::{Error, Result};

pub struct Shelf {
    disk: Arc<dyn Disk>,
    name: String,
}

impl Shelf {
    pub fn open(location: &Path) -> Result<Self> {
        let name = location.display().to_string();
        Ok(Self { disk: disk_at(location).map_err(|error| Error::from(error).about(&name))?, name })
    }

    /// The names of a folder's entries.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.disk.list(folder).map_err(|error| self.about(folder, error))?;
        Ok(listing.into_iter().map(|(path, _)| path[folder.len() + 1..].into()).collect())
    }

    /// A reader sees the old file or the new one.
    pub fn put(&self, folder: &str, name: &str, bytes: &[u8]) -> Result<()> {
        let written =
            self.disk.create_folder(folder).and_then(|()| self.disk.write_whole(&format!("{folder}/{name}"), &[bytes]));
        written.map_err(|error| self.about(folder, error))
    }

    pub fn remove(&self, folder: &str, name: &str) -> Result<()> {
        self.disk.remove(&format!("{folder}/{name}")).map_err(|error| self.about(folder, error))
    }

    fn about(&self, folder: &str, error: std::io::Error) -> Error {
        Error::from(error).about(format_args!("{}/{folder}", self.name.trim_end_matches('/')))
    }
}

//! Keeps an archive up with the store.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kubetwin_storage::{Archive, Disk, disk_at};
use parking_lot::Mutex;

use super::Twin;
use crate::api::Shipment;
use crate::error::{Error, ErrorKind, Result};
use crate::time::Time;

/// Longer than a query takes.
const LINGER: Duration = Duration::from_secs(600);

pub(super) struct Shipping {
    name: String,
    archive: Mutex<Archive>,
    last: Mutex<Shipment>,
}

impl Twin {
    /// Fails if the archive cannot be this store's. One that is only out of reach is tried again with each shipment.
    pub fn with_archive(self, location: &Path) -> Result<Self> {
        let name = format!("archive {}", location.display());
        let disk = disk_at(location).map_err(|error| Error::from(error).about(&name))?;
        self.with_archive_on(disk, name, LINGER)
    }

    pub fn with_archive_on(self, disk: Arc<dyn Disk>, name: String, linger: Duration) -> Result<Self> {
        let mut archive = Archive::new(disk, linger);
        match archive.connect(&self.log).map_err(Error::from) {
            Err(error) if error.kind != ErrorKind::Unavailable => Err(error.about(name)),
            _ => {
                Ok(Self { shipping: Some(Shipping { name, archive: archive.into(), last: Mutex::default() }), ..self })
            }
        }
    }

    /// Returns once any archive has every record that was acknowledged before the call.
    pub fn ship(&self) -> Result<()> {
        let Some(Shipping { name, archive, last }) = &self.shipping else { return Ok(()) };
        let (mut archive, time) = (archive.lock(), Some(Time::now()));
        let last_seq = archive.ship(&self.log).map_err(|error| Error::from(error).about(name))?;
        *last.lock() = Shipment { time, last_seq };
        Ok(())
    }

    /// `None` if there is no archive.
    pub fn shipment(&self) -> Option<Shipment> {
        self.shipping.as_ref().map(|shipping| *shipping.last.lock())
    }
}

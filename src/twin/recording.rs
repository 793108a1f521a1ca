//! What the recorder asks of the twin.

use std::path::PathBuf;
use std::sync::Arc;

use kubetwin_storage::Record;

use super::{CommitQueue, Twin};
use crate::api::{Coverage, Subject};
use crate::error::{Error, ErrorKind, Result};
use crate::event::key::Key;
use crate::event::{What, kinds};
use crate::ingest::live::{Known, Sink};
use crate::view::Life;

/// Recording pauses with this much left, or a twentieth of a small volume. The rest is for sealing,
/// for expiry, and for noting the pause itself.
const RESERVE_BYTES: u64 = 128 << 20;

pub struct RecorderSink {
    pub twin: Arc<Twin>,
    pub queue: CommitQueue,
    pub store: PathBuf,
}

impl RecorderSink {
    fn with_life<T>(&self, key: Key, read: impl FnOnce(&Life) -> Option<T>) -> Option<T> {
        read(self.twin.reading().live.as_ref()?.cluster.subjects.get(&*key.encode())?.state.living()?)
    }
}

impl Sink for RecorderSink {
    async fn commit(&self, records: Vec<Record>) -> Result<()> {
        self.queue.submit(records).await?.durable().await.map(drop)
    }

    fn check_room(&self) -> Result<()> {
        let Ok(volume) = rustix::fs::statvfs(&self.store) else { return Ok(()) };
        let [free, all] = [volume.f_bavail, volume.f_blocks].map(|blocks| blocks.saturating_mul(volume.f_frsize));
        if free < RESERVE_BYTES.min(all / 20) {
            Err(Error::new(ErrorKind::Exhausted, "the disk is full"))
        } else {
            Ok(())
        }
    }

    fn known(&self, key: Key) -> Option<Known> {
        self.with_life(key, |life| Some(Known { uid: life.uid.clone(), version: life.version() }))
    }

    fn living(
        &self,
        kind: &str,
        namespace: &str,
        is_wanted: impl Fn(Key) -> bool + Send + Sync,
    ) -> Result<Vec<Subject>> {
        let reading = self.twin.reading();
        let subject =
            |key: Key, life: &Life| (life.revision.is_some() && is_wanted(key)).then(|| key.subject(&life.uid));
        Ok(reading.collect(&reading.keys(kind, namespace, ""), i64::MAX, subject)?.items)
    }

    fn is_lease_stopped(&self, node: &str) -> bool {
        self.with_life(Key::new(kinds::NODE, "", node), |node| node.lease_stopped().map(drop)).is_some()
    }

    fn claims(&self) -> Vec<Coverage> {
        let claim = |fact: crate::event::Fact| {
            if let Some(What::Coverage(claim)) = &fact.fact { Some((**claim).clone()) } else { None }
        };
        self.twin.reading().claims().into_iter().filter_map(claim).collect()
    }
}

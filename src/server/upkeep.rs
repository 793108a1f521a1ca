//! The work in the background: sealing, checkpoints, expiry, shipping, and following what others write.
//! Only `finish` returns.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::background::as_upkeep;
use super::streaming::blocking;
use crate::error::Result;
use crate::time::Time;
use crate::twin::{Fleet, Member, Retention, Twin};

const INTERVAL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(5);
/// A store's writer removes a file as soon as it has replaced it, and a bucket charges for each look.
const FOLDER_INTERVAL: Duration = Duration::from_secs(1);
const BUCKET_INTERVAL: Duration = Duration::from_secs(10);

pub async fn keep(twin: Arc<Twin>, retention: Retention) {
    let sealed = Mutex::new(Instant::now());
    let round = move || {
        let is_due = sealed.lock().elapsed() > retention.seal_interval() || twin.needs_maintenance();
        let maintained =
            is_due.then(|| as_upkeep(|| twin.maintain()).map(|()| *sealed.lock() = Instant::now())).transpose();
        // Expiry runs even if sealing failed, because it may free the space that sealing needs.
        twin.expire(retention, Time::now()).and(maintained.map(drop))
    };
    repeat("the store's upkeep", INTERVAL, round).await
}

pub async fn ship(twin: Arc<Twin>, delay: Duration) {
    repeat("shipping", delay, move || twin.ship()).await
}

pub fn finish(twin: &Twin) -> Result<()> {
    // What cannot be sealed can still be shipped.
    twin.seal().and(twin.ship())?;
    if let Err(error) = twin.compact() {
        warn!(error = error.message, "joining the last segments failed; no record is lost");
    }
    Ok(())
}

pub async fn refresh(fleet: &Fleet) {
    let follow = |member: Arc<Member>| {
        let interval = if Twin::is_folder(member.location.as_ref()?) { FOLDER_INTERVAL } else { BUCKET_INTERVAL };
        Some(repeat("reading a cluster's record", interval, move || member.refresh()))
    };
    join_all(fleet.members().iter().cloned().filter_map(follow).collect::<Vec<_>>()).await;
    std::future::pending().await
}

/// Logs when the work begins to fail, when the reason changes, and when it works again.
async fn repeat(what: &str, interval: Duration, work: impl Fn() -> Result<()> + Send + Sync + 'static) {
    let (work, mut last_failure) = (Arc::new(work), None);
    loop {
        let (work, began) = (work.clone(), tokio::time::Instant::now());
        let failure = blocking(move || work()).await.err().map(|error| error.message);
        match &failure {
            _ if failure == last_failure => {}
            Some(error) => warn!(error, "{what} failed, and is tried again"),
            None => info!("{what} works again"),
        }
        tokio::time::sleep_until(began + if failure.is_some() { RETRY.max(interval) } else { interval }).await;
        last_failure = failure;
    }
}

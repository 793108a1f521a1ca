//! Seals, checkpoints and expires in the background.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;

use super::streaming::blocking;
use crate::error::Result;
use crate::time::Time;
use crate::twin::{Retention, Twin};

const INTERVAL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(5);

/// Never returns.
pub async fn keep(twin: Arc<Twin>, retention: Retention) {
    let (mut sealed, mut last_failure) = (Instant::now(), None);
    loop {
        let (twin, is_seal_due) = (twin.clone(), sealed.elapsed() > retention.seal_interval());
        let round = move || -> Result<bool> {
            // Expiry runs even if sealing failed, because it may free the space that sealing needs.
            let maintained = (is_seal_due || twin.needs_maintenance()).then(|| twin.maintain()).transpose();
            twin.expire(retention, Time::now())?;
            Ok(maintained?.is_some())
        };
        let outcome = blocking(round).await.map_err(|error| error.message);
        match &outcome {
            Ok(true) => sealed = Instant::now(),
            Err(error) if Some(error) != last_failure.as_ref() => {
                warn!(error, "the store's upkeep failed, and is tried again")
            }
            _ => {}
        }
        last_failure = outcome.err();
        tokio::time::sleep(if last_failure.is_some() { RETRY } else { INTERVAL }).await;
    }
}

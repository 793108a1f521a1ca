//! Takes in what a watch has sent so far.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::time::timeout;

use super::api_server::{Failure, Pieces};

const BATCH_BYTES: usize = 4 << 20;

/// Waits for some bytes, takes all that have come, and says whether the stream goes on. `None` if nothing came.
///
/// Only the wait can time out. Bytes that were taken and not reported would lie unstored until the next change.
pub(super) async fn read_available(
    stream: &mut Pieces,
    pending: &mut Vec<u8>,
    patience: Duration,
) -> Option<Result<bool, Failure>> {
    let (mut next, limit) = (Some(timeout(patience, stream.next()).await.ok()?), pending.len() + BATCH_BYTES);
    while let Some(piece) = next {
        match piece {
            Some(Ok(bytes)) => pending.extend_from_slice(&bytes),
            Some(Err(failure)) => return Some(Err(failure)),
            None => return Some(Ok(false)),
        }
        // The connection's own task has to run to pass on the next piece.
        tokio::task::yield_now().await;
        next = (pending.len() < limit).then(|| stream.next().now_or_never()).flatten();
    }
    Some(Ok(true))
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;

    /// No server can aim at this instant, so the test is here.
    #[tokio::test]
    async fn a_change_that_arrives_as_the_wait_runs_out_is_reported() {
        let (patience, mut pending) = (Duration::from_millis(1), Vec::new());
        let slow = stream::iter(["a", "b", "c", "\n"]).inspect(move |_| std::thread::sleep(3 * patience));
        let mut watch = slow.map(|piece| Ok(piece.into())).chain(stream::pending()).boxed();
        assert!(matches!(read_available(&mut watch, &mut pending, patience).await, Some(Ok(true))));
        assert_eq!(pending, b"abc\n");
        assert!(read_available(&mut watch, &mut pending, patience).await.is_none());
    }
}

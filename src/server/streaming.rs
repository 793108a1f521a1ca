//! Carries lazy answers to clients without letting any client hold the server.
//!
//! A page is computed on a blocking thread, and only when the client has room for it. A client that
//! goes away, runs out of time or stops reading ends its call, and frees what the call held.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use prost::Message;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tonic::{Request, Status};

use crate::api::Moment;
use crate::error::{Error, ErrorKind, Result};
use crate::twin::{Answer, Page};

/// A quarter of gRPC's default limit. One large object can still make a page longer.
const PAGE_BYTES: usize = 1 << 20;

pub type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))?
}

/// What all the calls of one server share.
#[derive(Clone)]
pub struct Calls {
    cores: Arc<Semaphore>,
    stopped: watch::Receiver<bool>,
}

/// One call's way to its client.
pub struct Outlet<T> {
    replies: mpsc::Sender<T>,
    calls: Calls,
}

impl Calls {
    pub fn new(stopped: watch::Receiver<bool>) -> Self {
        Self { cores: Arc::new(Semaphore::new(2 * rayon::current_num_threads())), stopped }
    }

    /// Waits for a core, so that many queries at once do not starve the writer.
    pub async fn compute<V: Send + 'static>(&self, work: impl FnOnce() -> Result<V> + Send + 'static) -> Result<V> {
        let core = self.cores.clone().acquire_owned().await;
        blocking(move || (work(), core).0).await
    }

    /// Runs `produce` until it ends, or the call does.
    pub fn stream<R, T, F>(&self, request: Request<R>, produce: impl FnOnce(R, Outlet<T>) -> F) -> Replies<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let deadline = deadline(&request);
        let (replies, mut to_send) = mpsc::channel(1);
        let (finish, outcome) = oneshot::channel();
        let (client, mut stopped) = (replies.clone(), self.stopped.clone());
        let produce = produce(request.into_inner(), Outlet { replies, calls: self.clone() });
        tokio::spawn(async move {
            let outcome = tokio::select! {
                produced = produce => produced.map_err(Status::from),
                () = client.closed() => Ok(()),
                Ok(_) = stopped.wait_for(|stopped| *stopped) => Err(Status::unavailable("the server is stopping")),
                Some(()) = async { Some(sleep_until(deadline?).await) } => Err(Status::deadline_exceeded("the deadline passed")),
            };
            finish.send(outcome).ok();
        });
        let failure =
            async { outcome.await.unwrap_or_else(|_| Err(Status::internal("the call failed"))).err().map(Err) };
        Box::pin(
            stream::poll_fn(move |context| to_send.poll_recv(context))
                .map(Ok)
                .chain(stream::once(failure).filter_map(async |it| it)),
        )
    }
}

impl<T: Send + 'static> Outlet<T> {
    pub async fn send(&self, reply: T) -> Result<()> {
        self.replies.send(reply).await.map_err(|_| Error::new(ErrorKind::Closed, "the client has gone"))
    }

    pub async fn compute<V: Send + 'static>(&self, work: impl FnOnce() -> Result<V> + Send + 'static) -> Result<V> {
        self.calls.compute(work).await
    }

    /// The next item, computed on a blocking thread.
    pub async fn pull<V, I>(&self, source: &mut Option<I>) -> Result<Option<V>>
    where
        V: Send + 'static,
        I: Iterator<Item = Result<V>> + Send + 'static,
    {
        let Some(mut iterator) = source.take() else { return Ok(None) };
        let item;
        (item, *source) =
            self.compute(move || Ok(iterator.next().transpose()?.map(|item| (item, iterator)).unzip())).await?;
        Ok(item)
    }

    /// Sends at least one reply, so that even an empty answer carries its moment.
    pub async fn send_answer<V: Message + 'static>(
        &self,
        answer: Answer<V>,
        reply: impl Fn(Moment, Vec<V>) -> T,
    ) -> Result<()> {
        let (mut answer, mut last_moment) = (Some(answer), None);
        while let Some(Page { moment, items }) = self.pull(&mut answer).await? {
            if !items.is_empty() || last_moment.as_ref() != Some(&moment) {
                self.send_page(&moment, items, &reply).await?;
            }
            last_moment = Some(moment);
        }
        Ok(())
    }

    pub async fn send_page<V: Message>(
        &self,
        moment: &Moment,
        items: Vec<V>,
        reply: &impl Fn(Moment, Vec<V>) -> T,
    ) -> Result<()> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        for item in items {
            let item_bytes = item.encoded_len();
            if bytes + item_bytes > PAGE_BYTES && !page.is_empty() {
                self.send(reply(moment.clone(), std::mem::take(&mut page))).await?;
                bytes = 0;
            }
            bytes += item_bytes;
            page.push(item);
        }
        self.send(reply(moment.clone(), page)).await
    }
}

/// tonic applies the client's timeout only until the first reply.
fn deadline<R>(request: &Request<R>) -> Option<Instant> {
    let timeout = request.metadata().get("grpc-timeout")?.to_str().ok()?;
    let (amount, unit) = timeout.split_at_checked(timeout.len().checked_sub(1)?)?;
    let units = [
        ("H", 3_600_000_000_000),
        ("M", 60_000_000_000),
        ("S", 1_000_000_000),
        ("m", 1_000_000),
        ("u", 1_000),
        ("n", 1),
    ];
    let nanos = units.into_iter().find(|(name, _)| *name == unit)?.1;
    Instant::now().checked_add(Duration::from_nanos(amount.parse::<u64>().ok()?.checked_mul(nanos)?))
}

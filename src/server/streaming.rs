//! Carries lazy answers to clients without letting any client hold the server.
//!
//! A page is computed on a blocking thread, at most one ahead of the client. Only a few
//! calls hold pages at a time. When others are waiting, one whose client has stopped reading is ended.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use futures_util::{Stream, StreamExt, stream};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tonic::{Request, Response, Status};

use crate::api::Moment;
use crate::error::{Error, ErrorKind, Result};
use crate::twin::{Answer, Either, Page};

/// Well under gRPC's default limit of 4 MiB. One large object can still make a page longer.
const PAGE_BYTES: usize = 256 << 10;
/// An open call that is idle or waits its turn costs at most three pages.
const CALLS_MAX: usize = 1024;
/// A call that is working holds some tens of megabytes in the largest clusters.
const WORKING_CALLS_MAX: usize = 16;
/// A paced replay holds as much as a working call, and for long.
const PACED_CALLS_MAX: usize = 16;
const STALL: Duration = Duration::from_millis(500);

pub type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

/// An item of an answer, with its size on the wire.
pub trait Weighed {
    fn bytes(&self) -> usize;
}

impl<M: Message> Weighed for M {
    fn bytes(&self) -> usize {
        self.encoded_len()
    }
}

impl<A: Message, B: Message> Weighed for Either<A, B> {
    fn bytes(&self) -> usize {
        match self {
            Self::Item(item) => item.encoded_len(),
            Self::Summary(summary) => summary.encoded_len(),
        }
    }
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))?
}

/// What all the calls of one server share.
#[derive(Clone)]
pub struct Calls {
    open: Arc<Semaphore>,
    working: Arc<Semaphore>,
    /// Each call that waits to start working holds a copy.
    queued: Arc<()>,
    paced: Arc<Semaphore>,
    cores: Arc<Semaphore>,
    stopped: watch::Receiver<bool>,
}

/// One call's way to its client.
pub struct Outlet<T> {
    replies: mpsc::Sender<T>,
    calls: Calls,
    working: Option<OwnedSemaphorePermit>,
}

impl Calls {
    pub fn new(stopped: watch::Receiver<bool>) -> Self {
        let [open, working, paced, cores] =
            [CALLS_MAX, WORKING_CALLS_MAX, PACED_CALLS_MAX, 2 * rayon::current_num_threads()]
                .map(|permits| Arc::new(Semaphore::new(permits)));
        Self { open, working, queued: Arc::default(), paced, cores, stopped }
    }

    /// Waits for a core, so that many queries at once do not starve the writer.
    pub async fn compute<V: Send + 'static>(&self, work: impl FnOnce() -> Result<V> + Send + 'static) -> Result<V> {
        let core = self.cores.clone().acquire_owned().await;
        blocking(move || (work(), core).0).await
    }

    /// Runs `produce` until it ends, the client goes, its deadline passes or the server stops.
    pub fn stream<R, T, F>(
        &self,
        request: Request<R>,
        produce: impl FnOnce(R, Outlet<T>) -> F,
    ) -> Result<Response<Replies<T>>, Status>
    where
        T: Send + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (open, deadline) = (take(&self.open, CALLS_MAX, "open calls")?, deadline(&request));
        let (replies, mut to_send) = mpsc::channel(1);
        let (finish, outcome) = oneshot::channel();
        let (client, mut stopped) = (replies.clone(), self.stopped.clone());
        let produce = produce(request.into_inner(), Outlet { replies, calls: self.clone(), working: None });
        tokio::spawn(async move {
            let outcome = tokio::select! {
                produced = produce => produced.map_err(Status::from),
                () = client.closed() => Ok(()),
                Ok(_) = stopped.wait_for(|stopped| *stopped) => Err(Status::unavailable("the server is stopping")),
                Some(()) = OptionFuture::from(deadline.map(sleep_until)) => Err(Status::deadline_exceeded("the deadline passed")),
            };
            finish.send(outcome).ok();
        });
        let failure = async move {
            let _open = open;
            outcome.await.unwrap_or_else(|_| Err(Status::internal("the call failed"))).err().map(Err)
        };
        let replies = stream::poll_fn(move |context| to_send.poll_recv(context)).map(Ok);
        Ok(Response::new(Box::pin(replies.chain(stream::once(failure).filter_map(async |it| it)))))
    }
}

fn take(permits: &Arc<Semaphore>, limit: usize, what: &str) -> Result<OwnedSemaphorePermit> {
    let refusal = |_| Error::new(ErrorKind::Exhausted, format!("the server has reached its limit of {limit} {what}"));
    permits.clone().try_acquire_owned().map_err(refusal)
}

impl<T: Send + 'static> Outlet<T> {
    pub async fn send(&self, reply: T) -> Result<()> {
        loop {
            match timeout(STALL, self.replies.reserve()).await {
                Ok(room) => {
                    return room
                        .map(|room| room.send(reply))
                        .map_err(|_| Error::new(ErrorKind::Closed, "the client has gone"));
                }
                Err(_) if self.working.is_some() && Arc::strong_count(&self.calls.queued) > 1 => {
                    return Err(Error::new(
                        ErrorKind::Exhausted,
                        "the answer was not being read, and other calls were waiting",
                    ));
                }
                Err(_) => {}
            }
        }
    }

    /// From here until it rests, the call counts as working.
    pub async fn compute<V: Send + 'static>(&mut self, work: impl FnOnce() -> Result<V> + Send + 'static) -> Result<V> {
        if self.working.is_none() {
            let _queued = Arc::clone(&self.calls.queued);
            self.working = self.calls.working.clone().acquire_owned().await.ok();
        }
        self.calls.compute(work).await
    }

    pub async fn rest<V>(&mut self, until: impl Future<Output = V>) -> V {
        self.working = None;
        until.await
    }

    pub fn reserve_for_pacing(&self) -> Result<OwnedSemaphorePermit> {
        take(&self.calls.paced, PACED_CALLS_MAX, "paced replays and incident watches")
    }

    /// The next item, computed on a blocking thread.
    pub async fn pull<V, I>(&mut self, source: &mut Option<I>) -> Result<Option<V>>
    where
        V: Send + 'static,
        I: Iterator<Item = Result<V>> + Send + 'static,
    {
        let Some(iterator) = source.take() else { return Ok(None) };
        let item;
        (item, *source) = self.compute(move || advance(iterator)).await?.unzip();
        Ok(item)
    }

    /// Sends at least one reply, so that even an empty answer carries its moment.
    pub async fn send_answer<V: Weighed + Send + 'static>(
        &mut self,
        answer: Answer<V>,
        reply: impl Fn(Moment, Vec<V>) -> T,
    ) -> Result<()> {
        let (mut next, mut last_moment) = (self.compute(move || advance(answer)).await?, None);
        while let Some((Page { moment, items }, rest)) = next {
            let is_news = !items.is_empty() || last_moment.as_ref() != Some(&moment);
            let sent = async { if is_news { self.send_page(&moment, items, &reply).await } else { Ok(()) } };
            let computed = async { Ok(self.calls.compute(move || advance(rest)).await) };
            next = tokio::try_join!(computed, sent)?.0?;
            last_moment = Some(moment);
        }
        Ok(())
    }

    pub async fn send_page<V: Weighed>(
        &self,
        moment: &Moment,
        items: Vec<V>,
        reply: &impl Fn(Moment, Vec<V>) -> T,
    ) -> Result<()> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        for item in items {
            let item_bytes = item.bytes();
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

/// The next item, and the rest.
fn advance<V, I: Iterator<Item = Result<V>>>(mut items: I) -> Result<Option<(V, I)>> {
    Ok(items.next().transpose()?.map(|item| (item, items)))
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

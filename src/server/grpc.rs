//! `kubetwin.v1.TwinService`: each handler hands its request to the twin and streams the answer.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tonic::{Request, Response, Status, Streaming};

use super::streaming::{Calls, Outlet, Replies, blocking};
use crate::api::twin_service_server::TwinService;
use crate::api::*;
use crate::error::{Error, ErrorKind, Result};
use crate::ingest::{Redactor, record_from_client};
use crate::twin::{Answer, CommitQueue, Follower, Interest, Page, Reading, Twin, ViewWatcher};

/// Requests of one stream that may await their fsync together.
const APPENDS_IN_FLIGHT: usize = 256;
/// A busy cluster changes all the time. Looking less often makes each look cover more.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

type Reply<T> = Result<Response<T>, Status>;

pub struct Service {
    twin: Arc<Twin>,
    calls: Calls,
    writer: Option<(CommitQueue, Redactor)>,
    /// An import takes all cores and much memory, so they run one after another.
    importing: Arc<Semaphore>,
}

impl Service {
    /// For a command that asks in its own process.
    pub fn read_only(twin: Arc<Twin>) -> Self {
        Self { twin, calls: Calls::new(watch::channel(false).1), writer: None, importing: Semaphore::new(1).into() }
    }

    pub fn new(twin: Arc<Twin>, queue: Option<CommitQueue>, stopped: watch::Receiver<bool>) -> Result<Self> {
        let writer = queue.map(|queue| twin.redactor().map(|redactor| (queue, redactor))).transpose()?;
        Ok(Self { calls: Calls::new(stopped), writer, ..Self::read_only(twin) })
    }

    fn writer(&self) -> Result<(CommitQueue, Redactor)> {
        self.writer.clone().ok_or_else(|| {
            Error::new(ErrorKind::Precondition, "this twin answers from files, and has no store to write to")
        })
    }

    fn answer<R: Send + 'static, V: Message + 'static, T: Send + 'static>(
        &self,
        request: Request<R>,
        ask: fn(&Arc<Reading>, R) -> Result<Answer<V>>,
        reply: fn(Moment, Vec<V>) -> T,
    ) -> Reply<Replies<T>> {
        let reading = self.twin.reading();
        self.calls.stream(request, async move |request, mut outlet| {
            let answer = outlet.compute(move || ask(&reading, request)).await?;
            outlet.send_answer(answer, reply).await
        })
    }
}

#[tonic::async_trait]
impl TwinService for Service {
    type AppendStream = Replies<AppendResponse>;
    type GetObjectsStream = Replies<GetObjectsResponse>;
    type GetConditionsStream = Replies<GetConditionsResponse>;
    type GetSkewStream = Replies<GetSkewResponse>;
    type GetTimelineStream = Replies<GetTimelineResponse>;
    type ReplayStream = Replies<ReplayResponse>;
    type WatchStream = Replies<WatchResponse>;
    type ExportStream = Replies<ExportResponse>;

    async fn append(&self, request: Request<Streaming<AppendRequest>>) -> Reply<Self::AppendStream> {
        let (queue, redactor) = self.writer()?;
        self.calls.stream(request, |requests, outlet| append(requests, outlet, queue, redactor))
    }

    async fn import(&self, request: Request<Streaming<ImportRequest>>) -> Reply<ImportResponse> {
        self.writer()?;
        let mut pieces = request.into_inner();
        let first = pieces.message().await?.ok_or_else(|| Error::invalid("no file was sent"))?;
        let turn = self.importing.clone().acquire_owned().await;
        let (twin, runtime) = (self.twin.clone(), tokio::runtime::Handle::current());
        let file = Upload { current: first.data, pieces, runtime };
        let summary = blocking(move || (twin.import(file, first.listed_at), turn).0).await?;
        Ok(Response::new(ImportResponse { name: first.name, ..summary }))
    }

    async fn get_objects(&self, request: Request<GetObjectsRequest>) -> Reply<Self::GetObjectsStream> {
        let reading = self.twin.reading();
        self.calls.stream(request, async move |request, mut outlet| {
            let (kind, answer) = outlet.compute(move || reading.objects(request)).await?;
            outlet
                .send_answer(answer, |moment, items| GetObjectsResponse {
                    moment: Some(moment),
                    items,
                    kind: kind.clone(),
                })
                .await
        })
    }

    async fn get_conditions(&self, request: Request<GetConditionsRequest>) -> Reply<Self::GetConditionsStream> {
        self.answer(request, Reading::conditions, |moment, pods| GetConditionsResponse { moment: Some(moment), pods })
    }

    async fn get_skew(&self, request: Request<GetSkewRequest>) -> Reply<Self::GetSkewStream> {
        self.answer(request, Reading::skew, |moment, groups| GetSkewResponse { moment: Some(moment), groups })
    }

    async fn get_timeline(&self, request: Request<GetTimelineRequest>) -> Reply<Self::GetTimelineStream> {
        self.answer(request, Reading::timeline, |moment, entries| GetTimelineResponse { moment: Some(moment), entries })
    }

    async fn export(&self, request: Request<ExportRequest>) -> Reply<Self::ExportStream> {
        self.answer(request, Reading::export, |moment, records| ExportResponse { moment: Some(moment), records })
    }

    async fn replay(&self, request: Request<ReplayRequest>) -> Reply<Self::ReplayStream> {
        let readings = self.twin.readings();
        self.calls.stream(request, |request, outlet| replay(request, outlet, readings))
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        let readings = self.twin.readings();
        self.calls.stream(request, |request, outlet| watch_views(request, outlet, readings))
    }

    async fn get_record(&self, request: Request<GetRecordRequest>) -> Reply<GetRecordResponse> {
        let reading = self.twin.reading();
        let record = self.calls.compute(move || reading.record(request.get_ref().seq)).await?;
        Ok(Response::new(GetRecordResponse { record: Some(record) }))
    }

    async fn status(&self, _: Request<StatusRequest>) -> Reply<StatusResponse> {
        Ok(Response::new(self.twin.reading().status()))
    }

    async fn verify(&self, _: Request<VerifyRequest>) -> Reply<VerifyResponse> {
        // This future is dropped, and `call` with it, when the client cancels or its deadline passes.
        let (twin, call) = (self.twin.clone(), Arc::new(()));
        let alive = Arc::downgrade(&call);
        Ok(Response::new(self.calls.compute(move || twin.verify(|| alive.strong_count() > 0)).await?))
    }
}

/// Reads ahead of the receipts, so that one stream's requests share commits too.
async fn append(
    mut requests: Streaming<AppendRequest>,
    outlet: Outlet<AppendResponse>,
    queue: CommitQueue,
    redactor: Redactor,
) -> Result<()> {
    let (submitted, mut receipts) = mpsc::channel(APPENDS_IN_FLIGHT);
    let submit = async move {
        while let Some(request) = requests.message().await? {
            let translate = |(number, record)| {
                record_from_client(record, &redactor)
                    .map_err(|problem| Error::invalid(format!("record {number} was refused: {problem}")))
            };
            let records = request.records.into_iter().enumerate().map(translate).collect::<Result<_>>()?;
            if submitted.send(queue.submit(records).await?).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let acknowledge = async move {
        while let Some(receipt) = receipts.recv().await {
            let appended = receipt.durable().await?;
            let added = appended.iter().filter(|it| it.is_new).count() as u32;
            outlet.send(AppendResponse { seqs: appended.iter().map(|it| it.seq).collect(), added }).await?;
        }
        Ok::<_, Error>(())
    };
    // A refusal waits for the receipts of the requests before it.
    tokio::try_join!(async { Ok(submit.await) }, acknowledge)?.0
}

async fn replay(
    request: ReplayRequest,
    mut outlet: Outlet<ReplayResponse>,
    mut readings: watch::Receiver<Arc<Reading>>,
) -> Result<()> {
    let ReplayRequest { kind, scope, from, to, speed, follow, after_seq } = request;
    let reading = readings.borrow_and_update().clone();
    if !(speed == 0.0 || (1e-3..f64::INFINITY).contains(&speed)) {
        return Err(Error::invalid("the speed must be 0, or at least 0.001"));
    } else if to.is_some() && follow || after_seq.is_some() && from.or(to).is_some() {
        return Err(Error::invalid("a replay that follows has no end, and one that resumes has no span"));
    } else if follow && !reading.is_live() {
        return Err(Error::new(ErrorKind::Precondition, "only a running server can be followed")
            .advise("start `kubetwin serve`"));
    }
    let interest = Interest::new(&reading, &kind, scope.unwrap_or_default())?;
    let reply = |moment, changes| ReplayResponse { moment: Some(moment), changes };
    let (seq, starting) = (after_seq.unwrap_or(reading.last_seq()), reading.clone());
    let (answer, mut follower) = outlet
        .compute(move || {
            let answer = match after_seq.is_none().then(|| starting.replay(interest.clone(), from, to)).transpose() {
                // There is nothing to replay yet, and still something to wait for.
                Err(error) if follow && error.kind == ErrorKind::OutOfRange => None,
                other => other?,
            };
            Ok((answer, Follower::after(&starting, interest, seq)?))
        })
        .await?;
    let mut reading = Some(reading);
    match answer {
        Some(answer) if speed > 0.0 => send_paced(&mut outlet, answer, speed).await?,
        Some(answer) => outlet.send_answer(answer, reply).await?,
        None => outlet.send(reply(Moment { last_seq: seq, ..Moment::default() }, Vec::new())).await?,
    }
    loop {
        let current = reading.take().unwrap_or_else(|| readings.borrow_and_update().clone());
        let page;
        (page, follower) = outlet.compute(move || Ok((follower.next(&current)?, follower))).await?;
        match page {
            Some(page) if page.items.is_empty() => {}
            Some(page) => outlet.send_page(&page.moment, page.items, &reply).await?,
            None if follow && outlet.rest(readings.changed()).await.is_ok() => {}
            None => return Ok(()),
        }
    }
}

async fn send_paced(outlet: &mut Outlet<ReplayResponse>, answer: Answer<Change>, speed: f64) -> Result<()> {
    let reply = |moment, changes| ReplayResponse { moment: Some(moment), changes };
    let _paced = outlet.reserve_for_pacing()?;
    let (mut answer, mut start) = (Some(answer), None);
    while let Some(Page { moment, items }) = outlet.pull(&mut answer).await? {
        let mut changes = items.into_iter().peekable();
        let mut due = |change: &Change| {
            let time = change.time.unwrap_or_default().as_nanos();
            let (first, began) = *start.get_or_insert((time, Instant::now()));
            began + Duration::from_secs_f64((time - first) as f64 / 1e9 / speed)
        };
        while let Some(next) = changes.peek() {
            outlet.rest(sleep_until(due(next))).await;
            let now = Instant::now();
            let ripe = std::iter::from_fn(|| changes.next_if(|change| due(change) <= now)).collect();
            outlet.send_page(&moment, ripe, &reply).await?;
        }
    }
    Ok(())
}

async fn watch_views(
    request: WatchRequest,
    mut outlet: Outlet<WatchResponse>,
    mut readings: watch::Receiver<Arc<Reading>>,
) -> Result<()> {
    let mut watcher = ViewWatcher::new(request)?;
    loop {
        let reading = readings.borrow_and_update().clone();
        let mut pages;
        (pages, watcher) = outlet.compute(move || Ok((Some(watcher.update(&reading)?), watcher))).await?;
        while let Some(page) = outlet.pull(&mut pages).await? {
            outlet.send(page).await?;
        }
        if outlet.rest(async { tokio::join!(readings.changed(), sleep(WATCH_INTERVAL)).0 }).await.is_err() {
            return Ok(());
        }
    }
}

/// A file that arrives in pieces, read from a blocking thread.
struct Upload {
    current: Bytes,
    pieces: Streaming<ImportRequest>,
    runtime: tokio::runtime::Handle,
}

impl Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            match self
                .runtime
                .block_on(self.pieces.message())
                .map_err(|status| io::Error::other(Error::from(status)))?
            {
                Some(piece) => self.current = piece.data,
                None => return Ok(0),
            }
        }
        (&*self.current.split_to(buffer.len().min(self.current.len()))).read(buffer)
    }
}

//! `kubetwin.v1.TwinService`: each handler hands its request to the twin and streams the answer.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{Semaphore, watch};
use tonic::{Request, Response, Status, Streaming};

use super::background::in_background;
use super::lasting::{append, replay, watch_incidents, watch_views};
use super::streaming::{Calls, Outlet, Replies, Weighed, blocking};
use crate::analysis::scheduler::ASSUMPTIONS;
use crate::api::twin_service_server::TwinService;
use crate::api::*;
use crate::error::{Error, ErrorKind, Result};
use crate::ingest::Redactor;
use crate::twin::{Answer, CommitQueue, Either, Fleet, Reading, Twin};
use futures_util::TryStreamExt;

type Reply<T> = Result<Response<T>, Status>;

/// The metadata that picks clusters.
pub const CLUSTER_HEADER: &str = "kubetwin-cluster";

pub struct Service {
    fleet: Arc<Fleet>,
    calls: Calls,
    /// Whether the twins are kept up, so that they can be followed.
    is_served: bool,
    writer: Option<(CommitQueue, Redactor)>,
    /// An import takes all cores and much memory, so they run one after another.
    importing: Arc<Semaphore>,
}

fn clusters<R>(request: &Request<R>) -> &str {
    request.metadata().get(CLUSTER_HEADER).map_or("", |names| names.to_str().unwrap_or("?"))
}

impl Service {
    /// For a command that asks in its own process.
    pub fn read_only(fleet: Arc<Fleet>) -> Self {
        let calls = Calls::new(watch::channel(false).1);
        Self { fleet, calls, is_served: false, writer: None, importing: Semaphore::new(1).into() }
    }

    pub(super) fn new(fleet: Arc<Fleet>, queue: Option<CommitQueue>, calls: Calls) -> Result<Self> {
        let writer = queue.zip(fleet.own()).map(|(queue, twin)| twin.redactor().map(|it| (queue, it))).transpose()?;
        Ok(Self { calls, is_served: true, writer, ..Self::read_only(fleet) })
    }

    fn twin<R>(&self, request: &Request<R>) -> Result<Arc<Twin>> {
        self.fleet.one(clusters(request))
    }

    fn writer<R>(&self, request: &Request<R>) -> Result<(CommitQueue, Redactor)> {
        let twin = self.twin(request)?;
        self.writer.clone().filter(|_| self.fleet.own().is_some_and(|own| Arc::ptr_eq(own, &twin))).ok_or_else(|| {
            Error::new(ErrorKind::Precondition, "this twin only reads that cluster's record, and cannot add to it")
        })
    }

    /// A cluster's views are loaded when they are first followed, because they take memory.
    fn lasting<R: Send + 'static, T: Send + 'static, F: Future<Output = Result<()>> + Send + 'static>(
        &self,
        request: Request<R>,
        follows: bool,
        produce: fn(R, Outlet<T>, watch::Receiver<Arc<Reading>>) -> F,
    ) -> Reply<Replies<T>> {
        let twin = self.twin(&request)?;
        let (readings, needs_views) = (twin.readings(), follows && self.is_served && !twin.reading().is_live());
        self.calls.stream(request, async move |request, mut outlet| {
            if needs_views {
                outlet.compute(move || twin.keep_views_live()).await?;
            }
            produce(request, outlet, readings).await
        })
    }

    async fn single<R: Send + 'static, T: Send + 'static>(
        &self,
        request: Request<R>,
        ask: fn(&Arc<Reading>, R) -> Result<T>,
    ) -> Reply<T> {
        let reading = self.twin(&request)?.reading();
        Ok(Response::new(self.calls.compute(move || ask(&reading, request.into_inner())).await?))
    }

    fn answer<R: Send + 'static, V: Weighed + Send + 'static, T: Send + 'static>(
        &self,
        request: Request<R>,
        ask: fn(&Arc<Reading>, R) -> Result<Answer<V>>,
        reply: fn(Moment, Vec<V>) -> T,
    ) -> Reply<Replies<T>> {
        let reading = self.twin(&request)?.reading();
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
    type GetStartupStream = Replies<GetStartupResponse>;
    type GetLifecycleStream = Replies<GetLifecycleResponse>;
    type GetIncidentsStream = Replies<GetIncidentsResponse>;
    type WatchIncidentsStream = Replies<WatchIncidentsResponse>;
    type GetDiffStream = Replies<GetDiffResponse>;
    type GetFitStream = Replies<GetFitResponse>;
    type WhatIfStream = Replies<WhatIfResponse>;

    async fn append(&self, request: Request<Streaming<AppendRequest>>) -> Reply<Self::AppendStream> {
        let (queue, redactor) = self.writer(&request)?;
        self.calls.stream(request, |requests, outlet| append(requests, outlet, queue, redactor))
    }

    async fn import(&self, request: Request<Streaming<ImportRequest>>) -> Reply<ImportResponse> {
        self.writer(&request)?;
        let (twin, mut pieces) = (self.twin(&request)?, request.into_inner());
        let first = pieces.message().await?.ok_or_else(|| Error::invalid("no file was sent"))?;
        let turn = self.importing.clone().acquire_owned().await;
        let runtime = tokio::runtime::Handle::current();
        let file = Upload { current: first.data, pieces, runtime };
        let summary = blocking(move || (twin.import(file, first.listed_at), turn).0).await?;
        Ok(Response::new(ImportResponse { name: first.name, ..summary }))
    }

    async fn get_objects(&self, request: Request<GetObjectsRequest>) -> Reply<Self::GetObjectsStream> {
        let reading = self.twin(&request)?.reading();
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
        let follows = request.get_ref().follow;
        self.lasting(request, follows, replay)
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        self.lasting(request, true, watch_views)
    }

    async fn why(&self, request: Request<WhyRequest>) -> Reply<WhyResponse> {
        self.single(request, Reading::why).await
    }

    async fn get_startup(&self, request: Request<GetStartupRequest>) -> Reply<Self::GetStartupStream> {
        self.answer(request, Reading::startup, |moment, items| {
            let (pods, groups) = Either::split(items);
            GetStartupResponse { moment: Some(moment), pods, groups }
        })
    }

    async fn get_lifecycle(&self, request: Request<GetLifecycleRequest>) -> Reply<Self::GetLifecycleStream> {
        self.answer(request, Reading::lifecycle, |moment, items| {
            let (pods, clone_sets) = Either::split(items);
            GetLifecycleResponse { moment: Some(moment), pods, clone_sets }
        })
    }

    async fn get_incidents(&self, request: Request<GetIncidentsRequest>) -> Reply<Self::GetIncidentsStream> {
        let (fleet, names, is_served) = (self.fleet.clone(), clusters(&request).to_owned(), self.is_served);
        self.calls.stream(request, async move |request, mut outlet| {
            let answer = outlet.compute(move || fleet.incidents(&names, request)).await?;
            let answer = if is_served { in_background(answer)? } else { answer };
            outlet
                .send_answer(answer, |moment, incidents| GetIncidentsResponse { moment: Some(moment), incidents })
                .await
        })
    }

    async fn watch_incidents(&self, request: Request<WatchIncidentsRequest>) -> Reply<Self::WatchIncidentsStream> {
        self.lasting(request, true, watch_incidents)
    }

    async fn get_diff(&self, request: Request<GetDiffRequest>) -> Reply<Self::GetDiffStream> {
        self.answer(request, Reading::diff, |moment, objects| GetDiffResponse { moment: Some(moment), objects })
    }

    async fn get_report(&self, request: Request<GetReportRequest>) -> Reply<GetReportResponse> {
        let reply = |moment, texts: Vec<String>| GetReportResponse { moment: Some(moment), markdown: texts.concat() };
        let pages: Vec<_> = self.answer(request, Reading::report, reply)?.into_inner().try_collect().await?;
        Ok(Response::new(pages.into_iter().next_back().unwrap_or_default()))
    }

    async fn get_fit(&self, request: Request<GetFitRequest>) -> Reply<Self::GetFitStream> {
        self.answer(request, Reading::fit, |moment, pods| GetFitResponse { moment: Some(moment), pods })
    }

    async fn what_if(&self, request: Request<WhatIfRequest>) -> Reply<Self::WhatIfStream> {
        let reply = |moment, workloads| WhatIfResponse {
            moment: Some(moment),
            workloads,
            assumptions: ASSUMPTIONS.map(String::from).into(),
        };
        self.answer(request, Reading::what_if, reply)
    }

    async fn get_overview(&self, request: Request<GetOverviewRequest>) -> Reply<GetOverviewResponse> {
        Ok(Response::new(self.twin(&request)?.reading().overview()))
    }

    async fn get_lanes(&self, request: Request<GetLanesRequest>) -> Reply<GetLanesResponse> {
        self.single(request, Reading::lanes).await
    }

    async fn get_map(&self, request: Request<GetMapRequest>) -> Reply<GetMapResponse> {
        self.single(request, Reading::map).await
    }

    async fn get_record(&self, request: Request<GetRecordRequest>) -> Reply<GetRecordResponse> {
        let reading = self.twin(&request)?.reading();
        let record = self.calls.compute(move || reading.record(request.get_ref().seq)).await?;
        Ok(Response::new(GetRecordResponse { record: Some(record) }))
    }

    async fn status(&self, request: Request<StatusRequest>) -> Reply<StatusResponse> {
        Ok(Response::new(self.fleet.status(clusters(&request))?))
    }

    async fn verify(&self, request: Request<VerifyRequest>) -> Reply<VerifyResponse> {
        // This future is dropped, and `call` with it, when the client cancels or its deadline passes.
        let (twin, call) = (self.twin(&request)?, Arc::new(()));
        let alive = Arc::downgrade(&call);
        Ok(Response::new(self.calls.compute(move || twin.verify(|| alive.strong_count() > 0)).await?))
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

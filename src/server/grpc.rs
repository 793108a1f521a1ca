//! `kubetwin.v1.TwinService`: each handler hands its request to the twin and streams the answer.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{Semaphore, watch};
use tonic::{Request, Response, Status, Streaming};

use super::lasting::{append, replay, watch_incidents, watch_views};
use super::streaming::{Calls, Replies, Weighed, blocking};
use crate::analysis::scheduler::ASSUMPTIONS;
use crate::api::twin_service_server::TwinService;
use crate::api::*;
use crate::error::{Error, ErrorKind, Result};
use crate::ingest::Redactor;
use crate::twin::{Answer, CommitQueue, Either, Reading, Twin};
use futures_util::TryStreamExt;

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

    pub(super) fn new(twin: Arc<Twin>, queue: Option<CommitQueue>, calls: Calls) -> Result<Self> {
        let writer = queue.map(|queue| twin.redactor().map(|redactor| (queue, redactor))).transpose()?;
        Ok(Self { calls, writer, ..Self::read_only(twin) })
    }

    fn writer(&self) -> Result<(CommitQueue, Redactor)> {
        self.writer.clone().ok_or_else(|| {
            Error::new(ErrorKind::Precondition, "this twin answers from files, and has no store to write to")
        })
    }

    async fn single<R: Send + 'static, T: Send + 'static>(
        &self,
        request: Request<R>,
        ask: fn(&Arc<Reading>, R) -> Result<T>,
    ) -> Reply<T> {
        let reading = self.twin.reading();
        Ok(Response::new(self.calls.compute(move || ask(&reading, request.into_inner())).await?))
    }

    fn answer<R: Send + 'static, V: Weighed + Send + 'static, T: Send + 'static>(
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
    type GetStartupStream = Replies<GetStartupResponse>;
    type GetLifecycleStream = Replies<GetLifecycleResponse>;
    type GetIncidentsStream = Replies<GetIncidentsResponse>;
    type WatchIncidentsStream = Replies<WatchIncidentsResponse>;
    type GetDiffStream = Replies<GetDiffResponse>;
    type GetFitStream = Replies<GetFitResponse>;
    type WhatIfStream = Replies<WhatIfResponse>;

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
        self.answer(request, Reading::incidents, |moment, incidents| GetIncidentsResponse {
            moment: Some(moment),
            incidents,
        })
    }

    async fn watch_incidents(&self, request: Request<WatchIncidentsRequest>) -> Reply<Self::WatchIncidentsStream> {
        let readings = self.twin.readings();
        self.calls.stream(request, |request, outlet| watch_incidents(request, outlet, readings))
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

    async fn get_overview(&self, _: Request<GetOverviewRequest>) -> Reply<GetOverviewResponse> {
        Ok(Response::new(self.twin.reading().overview()))
    }

    async fn get_lanes(&self, request: Request<GetLanesRequest>) -> Reply<GetLanesResponse> {
        self.single(request, Reading::lanes).await
    }

    async fn get_map(&self, request: Request<GetMapRequest>) -> Reply<GetMapResponse> {
        self.single(request, Reading::map).await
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

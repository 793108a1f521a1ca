//! The edges through which a twin is reached.

mod access;
mod door;
mod grpc;
mod kubernetes;
mod lasting;
mod metrics;
mod page;
mod status;
mod streaming;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

pub use access::{is_loopback, read_token};
use axum::Router;
use axum::routing::get;
pub use door::{Door, DoorOptions};
use futures_util::future::join_all;
pub use grpc::Service;
use http::StatusCode;
pub use kubernetes::{Past, serve_past};
use tokio::sync::watch;
use tonic::service::Routes;
use tonic_web::GrpcWebLayer;
use tower::Layer;

use self::metrics::Metrics;
use self::streaming::Calls;
use crate::api::DESCRIPTORS;
use crate::api::twin_service_server::TwinServiceServer;
use crate::error::Result;
use crate::ingest::live::Ledger;
use crate::twin::{CommitQueue, Retention, Twin};

/// How long open calls get to finish after a stop is asked for.
const GRACE: Duration = Duration::from_secs(3);

pub struct Server {
    /// Its views are live.
    pub twin: Arc<Twin>,
    /// `None` refuses writes.
    pub queue: Option<CommitQueue>,
    /// The recorder's, if there is one.
    pub ledger: Option<Arc<Ledger>>,
    pub retention: Retention,
}

impl Server {
    pub async fn run(self, doors: Vec<Door>, mut stopped: watch::Receiver<bool>) -> Result<()> {
        let metrics = Arc::new(Metrics::new(self.twin.clone(), self.ledger.clone()));
        let router = self.router(metrics.clone(), stopped.clone()).await?;
        let serving =
            join_all(doors.into_iter().map(|door| door.serve(router.clone(), stopped.clone())).collect::<Vec<_>>());
        let overdue = async {
            stopped.wait_for(|stopped| *stopped).await.ok();
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            _ = serving => {}
            () = overdue => {}
            () = upkeep::keep(self.twin.clone(), self.retention) => {}
            () = metrics.keep() => {}
        }
        streaming::blocking(move || self.twin.seal()).await
    }

    async fn router(&self, metrics: Arc<Metrics>, stopped: watch::Receiver<bool>) -> Result<Router> {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<TwinServiceServer<Service>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let calls = Calls::new(stopped);
        let service = Service::new(self.twin.clone(), self.queue.clone(), calls.clone())?;
        let grpc = Routes::new(GrpcWebLayer::new().layer(TwinServiceServer::new(service)))
            .add_service(health)
            .add_service(reflection().build_v1().expect("descriptors from the build"))
            .add_service(reflection().build_v1alpha().expect("descriptors from the build"));
        let ledger = self.ledger.clone();
        let readiness = async move || match ledger.is_none_or(|ledger| ledger.is_ready()) {
            true => (StatusCode::OK, "ready\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "the first lists are being read\n"),
        };
        Ok((grpc.into_axum_router())
            .merge(page::router())
            .merge(kubernetes::router(self.twin.clone(), calls))
            .route("/livez", get(async || "alive\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(async move || metrics.scrape().await)))
    }
}

//! The edges through which a twin is reached.

mod access;
mod background;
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
use futures_util::future::{OptionFuture, join_all};
pub use grpc::{CLUSTER_HEADER, Service};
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
use crate::twin::{CommitQueue, Fleet, Retention};

/// How long open calls get to finish after a stop is asked for.
const GRACE: Duration = Duration::from_secs(3);

pub struct Server {
    /// The views of its own store are live.
    pub fleet: Arc<Fleet>,
    /// `None` refuses writes.
    pub queue: Option<CommitQueue>,
    /// The recorder's, if there is one.
    pub ledger: Option<Arc<Ledger>>,
    pub retention: Retention,
    /// Between shipments to an archive.
    pub archive_delay: Duration,
}

impl Server {
    pub async fn run(self, doors: Vec<Door>, mut stopped: watch::Receiver<bool>) -> Result<()> {
        let own = self.fleet.own().cloned();
        let metrics = own.clone().map(|twin| Arc::new(Metrics::new(twin, self.ledger.clone())));
        let router = self.router(metrics.clone(), stopped.clone()).await?;
        let serving =
            join_all(doors.into_iter().map(|door| door.serve(router.clone(), stopped.clone())).collect::<Vec<_>>());
        let overdue = async {
            stopped.wait_for(|stopped| *stopped).await.ok();
            tokio::time::sleep(GRACE).await;
        };
        let upkeep = async {
            let Some((twin, metrics)) = own.clone().zip(metrics) else { return std::future::pending().await };
            tokio::join!(
                upkeep::keep(twin.clone(), self.retention),
                upkeep::ship(twin, self.archive_delay),
                metrics.keep()
            )
        };
        tokio::select! {
            _ = serving => {}
            () = overdue => {}
            _ = upkeep => {}
            () = upkeep::refresh(&self.fleet) => {}
        }
        let Some(twin) = own else { return Ok(()) };
        streaming::blocking(move || upkeep::finish(&twin)).await
    }

    async fn router(&self, metrics: Option<Arc<Metrics>>, stopped: watch::Receiver<bool>) -> Result<Router> {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<TwinServiceServer<Service>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let calls = Calls::new(stopped);
        let service = Service::new(self.fleet.clone(), self.queue.clone(), calls.clone())?;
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
            .merge(kubernetes::router(self.fleet.clone(), calls))
            .route("/livez", get(async || "alive\n"))
            .route("/readyz", get(readiness))
            .route(
                "/metrics",
                get(async move || OptionFuture::from(metrics.map(Metrics::scrape)).await.unwrap_or_default()),
            ))
    }
}

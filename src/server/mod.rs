//! The edges through which a twin is reached.

mod grpc;
mod status;
mod streaming;

use std::sync::Arc;
use std::time::Duration;

pub use grpc::Service;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::api::DESCRIPTORS;
use crate::api::twin_service_server::TwinServiceServer;
use crate::error::{Error, ErrorKind, Result};
use crate::twin::Twin;

/// How long open calls get to finish after a stop is asked for.
const GRACE: Duration = Duration::from_secs(3);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
const KEEPALIVE: Duration = Duration::from_secs(30);
const STREAMS_PER_CONNECTION_MAX: u32 = 256;

/// Serves a twin whose views are live, until `stop` resolves.
pub async fn serve(
    twin: Arc<Twin>,
    takes_writes: bool,
    listener: TcpListener,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (stopping, mut stopped) = watch::channel(false);
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<TwinServiceServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let service = Service::new(twin.clone(), takes_writes, stopped.clone())?;
    let server = Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .max_concurrent_streams(STREAMS_PER_CONNECTION_MAX)
        .add_service(health)
        .add_service(reflection().build_v1().expect("descriptors from the build"))
        .add_service(reflection().build_v1alpha().expect("descriptors from the build"))
        .add_service(TwinServiceServer::new(service))
        .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), async move {
            stopped.wait_for(|stopped| *stopped).await.ok();
        });
    let overdue = async {
        stop.await;
        stopping.send_replace(true);
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        served = server => served.map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string()))?,
        () = overdue => {}
        () = keep_maintained(twin.clone()) => {}
    }
    streaming::blocking(move || twin.seal()).await
}

async fn keep_maintained(twin: Arc<Twin>) {
    let mut last_failure = None;
    loop {
        let twin = twin.clone();
        let failure =
            streaming::blocking(move || if twin.needs_maintenance() { twin.maintain() } else { Ok(()) }).await.err();
        let failure = failure.map(|error| error.message);
        if let Some(message) = failure.as_ref().filter(|_| failure != last_failure) {
            eprintln!("warning: {message}; trying again");
        }
        last_failure = failure;
        tokio::time::sleep(MAINTENANCE_INTERVAL).await;
    }
}

//! A listening socket with its TLS and its access rules. It carries gRPC and plain HTTP alike.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{self, Next};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig, crypto};

use super::access::{Access, Holders, read_token};
use crate::error::{Error, ErrorKind, Result};

/// Leaves the store room under the common limit of 1024 open files.
const CONNECTIONS_MAX: u32 = 768;
const STREAMS_PER_CONNECTION_MAX: u32 = 256;
/// For a handshake, a request's head, and the answer to a ping.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct DoorOptions<'a> {
    pub listen: &'a str,
    /// The certificate chain and the private key.
    pub tls: Option<(&'a Path, &'a Path)>,
    pub read_token_file: Option<&'a Path>,
    pub append_token_file: Option<&'a Path>,
    pub behind_proxy: bool,
}

pub struct Door {
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    access: Access,
}

impl Door {
    pub async fn open(options: &DoorOptions<'_>) -> Result<Self> {
        let DoorOptions { listen, tls, behind_proxy, .. } = *options;
        let about_address = |error| Error::from(error).about(format_args!("cannot listen on {listen}"));
        let addresses: Vec<_> = tokio::net::lookup_host(listen).await.map_err(about_address)?.collect();
        let is_private = addresses.iter().all(|address| address.ip().is_loopback()) && !behind_proxy;
        let [read, append] =
            [options.read_token_file, options.append_token_file].map(|file| file.map(read_token).transpose());
        let (read, append) = (read?, append?);
        if !is_private && !behind_proxy && (read.is_none() || tls.is_none()) {
            let hint = "give --read-token-file, --tls-cert and --tls-key, or --behind-proxy if a proxy provides them";
            return Err(Error::invalid(format!(
                "{listen} can be reached from other machines, so it needs a token and TLS"
            ))
            .advise(hint));
        } else if read.is_some() && read == append {
            return Err(Error::invalid("the read token and the append token are the same"));
        }
        let unless_named = if is_private && read.is_none() { Holders::Anyone } else { Holders::Nobody };
        let access = Access {
            loopback_hosts_only: is_private && tls.is_none(),
            read: read.map_or(Holders::Anyone, Holders::Token),
            append: append.map_or(unless_named, Holders::Token),
        };
        let tls = tls.map(|(chain, key)| acceptor_from_files(chain, key)).transpose()?;
        let listener = TcpListener::bind(&addresses[..])
            .await
            .map_err(|error| about_address(error).advise("choose another with --listen"))?;
        Ok(Self { address: listener.local_addr()?, listener, tls, access })
    }

    /// For commands run on the store itself. Whoever can read its `directions` has every right.
    pub async fn for_owner() -> Result<Self> {
        let mut secret = [0u8; 16];
        getrandom::fill(&mut secret).map_err(std::io::Error::other)?;
        let (token, listener) =
            (format!("{:032x}", u128::from_le_bytes(secret)), TcpListener::bind("127.0.0.1:0").await?);
        let access =
            Access { read: Holders::Token(token.clone()), append: Holders::Token(token), loopback_hosts_only: true };
        Ok(Self { address: listener.local_addr()?, listener, tls: None, access })
    }

    /// The same with TLS, without which kubectl shows no token. Also returns the certificate, in PEM.
    pub async fn for_owners_kubectl() -> Result<(Self, String)> {
        let failed = |error: &dyn std::error::Error| Error::new(ErrorKind::Internal, error.to_string());
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).map_err(|error| failed(&error))?;
        let private = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let tls = acceptor(vec![made.cert.der().clone()], private).map_err(|error| failed(&error))?;
        Ok((Self { tls: Some(tls), ..Self::for_owner().await? }, made.cert.pem()))
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    pub fn read_token(&self) -> Option<&str> {
        if let Holders::Token(token) = &self.access.read { Some(token) } else { None }
    }

    /// The address and the read token, a line each.
    pub fn directions(&self) -> String {
        format!("{}\n{}\n", self.address, self.read_token().unwrap_or_default())
    }

    /// Returns once it has stopped and its connections have closed.
    pub(super) async fn serve(self, router: Router, mut stopped: watch::Receiver<bool>) {
        let access = Arc::new(self.access);
        let guard = move |request: Request, next: Next| {
            let verdict = access.check(&request);
            async move {
                match verdict {
                    Ok(()) => next.run(request).await,
                    Err(refusal) => refusal.answer(&request),
                }
            }
        };
        let (router, room) =
            (router.layer(middleware::from_fn(guard)), Arc::new(Semaphore::new(CONNECTIONS_MAX as usize)));
        loop {
            let accepted = tokio::select! {
                accepted = self.listener.accept() => accepted,
                _ = stopped.wait_for(|stopped| *stopped) => break,
            };
            match (accepted, room.clone().try_acquire_owned()) {
                (Ok((socket, _)), Ok(place)) => {
                    let connection = greet(socket, self.tls.clone(), router.clone(), stopped.clone());
                    tokio::spawn(async move { (connection.await, place).0 });
                }
                (Ok(_), Err(_)) => {}
                (Err(_), _) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        room.acquire_many(CONNECTIONS_MAX).await.ok();
    }
}

async fn greet(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    stopped: watch::Receiver<bool>,
) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    timeout(PATIENCE, socket.readable()).await.ok()?.ok()?;
    match tls {
        Some(tls) => converse(timeout(PATIENCE, tls.accept(socket)).await.ok()?.ok()?, router, stopped).await,
        None => converse(socket, router, stopped).await,
    }
}

async fn converse(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    mut stopped: watch::Receiver<bool>,
) -> Option<()> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    (builder.http2().timer(TokioTimer::new()))
        .keep_alive_interval(PATIENCE)
        .keep_alive_timeout(PATIENCE)
        .max_concurrent_streams(STREAMS_PER_CONNECTION_MAX);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(io), TowerToHyperService::new(router)));
    tokio::select! {
        ended = connection.as_mut() => return ended.ok(),
        _ = stopped.wait_for(|stopped| *stopped) => {}
    }
    connection.as_mut().graceful_shutdown();
    connection.await.ok()
}

fn acceptor_from_files(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let unusable = |path: &Path, error: &dyn std::error::Error| Error::invalid(error.to_string()).about(path.display());
    let certificates =
        CertificateDer::pem_file_iter(chain).and_then(Iterator::collect).map_err(|error| unusable(chain, &error))?;
    let private = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, &error))?;
    acceptor(certificates, private).map_err(|error| unusable(chain, &error))
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, and builds in a fraction of the time")]
fn acceptor(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<TlsAcceptor, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(crypto::ring::default_provider().into());
    let mut config =
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

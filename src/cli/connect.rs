//! Finds the twin that a command is to ask.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use tonic::body::Body;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tower::ServiceExt;
use tower::util::BoxCloneService;

use super::Outcome;
use super::args::Options;
use super::commands::import;
use super::output::{ZONE, note};
use super::when::When;
use crate::api::twin_service_client::TwinServiceClient;
use crate::api::twin_service_server::TwinServiceServer;
use crate::api::{Point, StatusRequest};
use crate::error::{Error, ErrorKind, Result, innermost};
use crate::server::{Service, is_loopback, read_token};
use crate::time::Time;
use crate::twin::Twin;

/// In a store, the address of the server that holds it, and on a second line a token for it.
pub const SERVER_FILE: &str = "server";
const PATIENCE: Duration = Duration::from_secs(3);
/// A spread group lists every node, which can pass gRPC's default limit in the largest clusters.
const REPLY_BYTES_MAX: usize = 64 << 20;

type Transport = BoxCloneService<http::Request<Body>, http::Response<Body>, tonic::Status>;
pub type Client = TwinServiceClient<Transport>;

pub struct Session {
    pub client: Client,
    pub options: Options,
    /// Whether the files given with `-f` were sound.
    pub outcome: Outcome,
    /// Absent if a server answers.
    pub twin: Option<Arc<Twin>>,
    store: Option<PathBuf>,
}

impl Session {
    pub async fn open(options: Options) -> Result<Self> {
        if options.server.is_none() && options.files.is_empty() {
            match holder(&options.store_path()?).await {
                Some(Ok(client)) => return Ok(Self::remote(client, options)),
                Some(Err(error)) => note(&format!("warning: {error}; reading the store's files instead")),
                None => {}
            }
        }
        Self::open_files_or_server(options).await
    }

    /// Reads a store itself, even while a server holds it.
    pub async fn open_files_or_server(options: Options) -> Result<Self> {
        let sources = [options.store.is_some(), options.server.is_some(), !options.files.is_empty()];
        if sources.into_iter().filter(|it| *it).count() > 1 {
            return Err(Error::invalid("give only one of --store, --server and -f"));
        } else if let Some(url) = &options.server {
            return Ok(Self::remote(remote(url, &Credentials::of(&options)?).await?, options));
        }
        let store = options.files.is_empty().then(|| options.store_path()).transpose()?;
        let (twin, outcome) = match &store {
            Some(path) => (Twin::read_folder(path)?, Outcome::Sound),
            None => import::into_memory(&options.files)?,
        };
        let twin = Arc::new(twin);
        Ok(Self { client: in_process(twin.clone()), options, outcome, twin: Some(twin), store })
    }

    fn remote(client: Client, options: Options) -> Self {
        Self { client, options, outcome: Outcome::Sound, twin: None, store: None }
    }

    /// The answer is out by now, so a store that cannot be repaired is no failure.
    pub fn close(self) {
        if let Some((twin, path)) = self.twin.zip(self.store) {
            twin.repair(&path).ok();
        }
    }

    /// For a command that answers about one moment.
    pub async fn moment(&mut self) -> Result<Option<Point>> {
        match self.span().await? {
            (Some(_), _) => Err(Error::invalid("this command answers about one moment, not a span")
                .advise("use --at, or `kubetwin timeline`")),
            (None, at) => Ok(at),
        }
    }

    /// `--at` ends a span too.
    pub async fn span(&mut self) -> Result<(Option<Point>, Option<Point>)> {
        let Options { from, to, at, .. } = self.options;
        if at.is_some() && to.is_some() {
            return Err(Error::invalid("give either --at or --to"));
        }
        let mut range = (Time::now(), Time::now());
        if [from, to, at].into_iter().flatten().any(When::needs_range) {
            let status = self.client.status(StatusRequest {}).await?.into_inner();
            range = status.from.zip(status.to).unwrap_or(range);
        }
        let from = from.map(|from| from.resolve(&ZONE, range, None)).transpose()?;
        let to = to.or(at).map(|to| to.resolve(&ZONE, range, from.and_then(Point::time))).transpose()?;
        Ok((from, to))
    }
}

fn in_process(twin: Arc<Twin>) -> Client {
    let server = TwinServiceServer::new(Service::read_only(twin));
    client(BoxCloneService::new(ServiceExt::<http::Request<Body>>::map_err(server, |never| match never {})))
}

fn client(transport: Transport) -> Client {
    TwinServiceClient::new(transport).max_decoding_message_size(REPLY_BYTES_MAX)
}

/// What a client shows to a server, and expects of it.
#[derive(Default)]
pub struct Credentials {
    pub token: Option<String>,
    pub authority: Option<Vec<u8>>,
}

impl Credentials {
    pub fn full_url(&self, url: &str) -> String {
        let scheme = if self.authority.is_some() { "https" } else { "http" };
        if url.contains("://") { url.to_owned() } else { format!("{scheme}://{url}") }
    }

    pub fn of(options: &Options) -> Result<Self> {
        let token = options.token_file.as_deref().map(read_token).transpose()?.or(std::env::var("KUBETWIN_TOKEN").ok());
        let authority = options
            .ca_file
            .as_ref()
            .map(|path| std::fs::read(path).map_err(|error| Error::from(error).about(path.display())));
        Ok(Self { token, authority: authority.transpose()? })
    }
}

/// The server that holds a store, if one does.
pub async fn holder(store: &Path) -> Option<Result<Client>> {
    let text = std::fs::read_to_string(store.join(SERVER_FILE)).ok().filter(|_| Twin::is_held(store))?;
    let mut lines = text.lines();
    let (address, credentials) =
        (lines.next()?, Credentials { token: lines.next().map(String::from), authority: None });
    Some(
        remote(address, &credentials)
            .await
            .map_err(|error| error.about(format_args!("{} is held by a server", store.display()))),
    )
}

/// Makes sure that the server answers, and that a call ends if it stops doing so.
pub async fn remote(url: &str, credentials: &Credentials) -> Result<Client> {
    let mut endpoint = Endpoint::from_shared(credentials.full_url(url))
        .map_err(|_| Error::invalid(format!("{url:?} is not a URL")))?;
    if endpoint.uri().scheme_str() == Some("https") {
        let tls = match &credentials.authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        endpoint = endpoint.tls_config(tls).map_err(|error| Error::invalid(innermost(&error)))?;
    } else if credentials.token.is_some() && !is_loopback(endpoint.uri().host().unwrap_or_default()) {
        return Err(
            Error::invalid(format!("the token would travel to {url} in the clear")).advise("use an https:// URL")
        );
    }
    let bearer = credentials.token.as_ref().map(|token| HeaderValue::try_from(format!("Bearer {}", token.trim())));
    let bearer = bearer.transpose().map_err(|_| Error::invalid("the token is not one line of plain text"))?;
    let authorize = move |mut request: http::Request<Body>| {
        request.headers_mut().extend(bearer.clone().map(|bearer| (http::header::AUTHORIZATION, bearer)));
        request
    };
    let endpoint = endpoint.http2_keep_alive_interval(5 * PATIENCE).keep_alive_timeout(5 * PATIENCE);
    let unreachable = |why: &str| Error::new(ErrorKind::Unavailable, format!("cannot reach a twin at {url}: {why}"));
    let connect = async {
        let channel = endpoint.connect().await.map_err(|error| unreachable(&innermost(&error)))?;
        let channel = channel.map_request(authorize).map_err(|error| tonic::Status::unavailable(innermost(&error)));
        let mut client = client(BoxCloneService::new(channel));
        match client.status(StatusRequest {}).await.map_err(Error::from) {
            Err(error) if error.kind == ErrorKind::Denied => {
                Err(error.advise("give the token with --token-file, or in KUBETWIN_TOKEN"))
            }
            other => other.map(|_| client).map_err(|error| unreachable(&error.message)),
        }
    };
    tokio::time::timeout(PATIENCE, connect).await.unwrap_or_else(|_| Err(unreachable("no answer in time")))
}

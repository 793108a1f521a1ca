//! Finds the twin that a command is to ask.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use tonic::body::Body;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tower::ServiceExt;
use tower::util::BoxCloneService;

use super::Outcome;
use super::args::Options;
use super::clusters;
use super::commands::import;
use super::output::{ZONE, note};
use super::when::When;
use crate::api::twin_service_client::TwinServiceClient;
use crate::api::twin_service_server::TwinServiceServer;
use crate::api::{ClusterStatus, Point, StatusRequest};
use crate::error::{Error, ErrorKind, Result, innermost};
use crate::server::{CLUSTER_HEADER, Service, is_loopback, read_token};
use crate::time::Time;
use crate::twin::{Fleet, Twin};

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
    pub fleet: Option<Arc<Fleet>>,
}

impl Session {
    pub async fn open(options: Options) -> Result<Self> {
        if sources(&options)? == 0 || options.store.is_some() {
            match holder(&options.store_path()?, &options).await {
                Some(Ok(client)) => return Ok(Self::remote(client, options)),
                Some(Err(error)) if error.kind == ErrorKind::NotFound => return Err(error),
                Some(Err(error)) => note(&format!("warning: {error}; reading the store's files instead")),
                None => {}
            }
        }
        Self::open_files_or_server(options).await
    }

    /// Reads a store itself, even while a server holds it.
    pub async fn open_files_or_server(options: Options) -> Result<Self> {
        sources(&options)?;
        let (names, mut others) = clusters::split(&options.clusters);
        if let Some(url) = &options.server {
            return Ok(Self::remote(remote(url, &Credentials::of(&options)?, &options).await?, options));
        } else if let (Some(name), true) = (names.first(), others.is_empty()) {
            return Err(Error::invalid(format!("nothing says where cluster {name} is"))
                .hint(format!("add --server, or write --cluster {name}=LOCATION")));
        }
        let (mut own, mut outcome) = (None, Outcome::Sound);
        if !options.files.is_empty() {
            let twin;
            (twin, outcome) = import::into_memory(&options.files)?;
            own = Some((Fleet::UNNAMED.into(), Arc::new(twin)));
        } else if others.is_empty() {
            others.push((Fleet::UNNAMED.into(), options.archive.clone().map_or_else(|| options.store_path(), Ok)?));
        }
        let fleet = Arc::new(Fleet::new(own, others)?);
        Ok(Self { client: in_process(fleet.clone(), &options), options, outcome, fleet: Some(fleet) })
    }

    fn remote(client: Client, options: Options) -> Self {
        Self { client, options, outcome: Outcome::Sound, fleet: None }
    }

    /// The answer is out by now, so a store that cannot be repaired is no failure.
    pub fn close(self) {
        for member in self.fleet.iter().flat_map(|fleet| fleet.members()) {
            if let (Ok(twin), Some(path)) = (member.twin(), &member.location) {
                twin.repair(path).ok();
            }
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

/// How many were named: none or one.
fn sources(options: &Options) -> Result<usize> {
    let located = options.clusters.iter().any(|it| it.location.is_some());
    let named = [
        options.store.is_some(),
        options.archive.is_some(),
        options.server.is_some(),
        !options.files.is_empty(),
        located,
    ];
    match named.into_iter().filter(|it| *it).count() {
        2.. => Err(Error::invalid("give only one of --store, --archive, --server, -f and --cluster NAME=LOCATION")),
        count => Ok(count),
    }
}

/// The clusters that the options pick, as a server takes them.
fn picked_clusters(options: &Options) -> String {
    if options.all_clusters { "*".into() } else { clusters::split(&options.clusters).0.join(",") }
}

/// A request about one cluster, whichever the options pick.
pub fn about_cluster<T>(name: &str, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    name.parse().into_iter().for_each(|name| drop(request.metadata_mut().insert(CLUSTER_HEADER, name)));
    request
}

fn in_process(fleet: Arc<Fleet>, options: &Options) -> Client {
    let server = TwinServiceServer::new(Service::read_only(fleet));
    client(BoxCloneService::new(ServiceExt::<http::Request<Body>>::map_err(server, |never| match never {})), options)
}

fn client(transport: Transport, options: &Options) -> Client {
    let names = HeaderValue::try_from(picked_clusters(options)).expect("names are plain text");
    let pick = move |mut request: http::Request<Body>| {
        request.headers_mut().entry(CLUSTER_HEADER).or_insert_with(|| names.clone());
        request
    };
    TwinServiceClient::new(BoxCloneService::new(transport.map_request(pick))).max_decoding_message_size(REPLY_BYTES_MAX)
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
pub async fn holder(store: &Path, options: &Options) -> Option<Result<Client>> {
    let text = std::fs::read_to_string(store.join(SERVER_FILE)).ok().filter(|_| Twin::is_held(store))?;
    let mut lines = text.lines();
    let (address, credentials) =
        (lines.next()?, Credentials { token: lines.next().map(String::from), authority: None });
    Some(
        remote(address, &credentials, options)
            .await
            .map_err(|error| error.about(format_args!("{} is held by a server", store.display()))),
    )
}

/// Makes sure that the server answers, and that a call ends if it stops doing so.
pub async fn remote(url: &str, credentials: &Credentials, options: &Options) -> Result<Client> {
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
        let mut client = client(BoxCloneService::new(channel), options);
        match client.status(StatusRequest {}).await.map_err(Error::from) {
            Err(error) if error.kind == ErrorKind::Denied => {
                Err(error.advise("give the token with --token-file, or in KUBETWIN_TOKEN"))
            }
            Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Precondition) => Err(error),
            Err(error) => Err(unreachable(&error.message)),
            Ok(status) => {
                let is_stale = |it: &&ClusterStatus| it.picked && it.to.is_some() && !it.problem.is_empty();
                for it in status.get_ref().clusters.iter().filter(is_stale) {
                    note(&format!("warning: the record of {} may be out of date: {}", it.name, it.problem));
                }
                Ok(client)
            }
        }
    };
    tokio::time::timeout(PATIENCE, connect).await.unwrap_or_else(|_| Err(unreachable("no answer in time")))
}

//! Reads from the API server, as raw JSON. It can only GET.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::time::timeout;

use crate::error::{self, Error, innermost};
use crate::json::{self, Json};

/// The API server gives up on a request after a minute.
const REQUEST_PATIENCE: Duration = Duration::from_secs(75);

/// As kubectl takes them.
#[derive(Clone, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

pub struct ApiServer {
    config: Config,
    /// Made again after it is turned away, because an exec plugin's certificate does not renew itself.
    client: tokio::sync::Mutex<Option<Client>>,
}

#[derive(Debug)]
pub enum Failure {
    /// The version to resume from is too old, or too new.
    Expired,
    Forbidden,
    NotFound,
    /// Why the server could not be read.
    Other(String),
}

type Result<T> = std::result::Result<T, Failure>;
pub type Pieces = BoxStream<'static, Result<Bytes>>;

/// Where a resource is served.
#[derive(Clone)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub namespaced: bool,
    plural: String,
}

impl Resource {
    pub fn path(&self, namespace: &str) -> String {
        let place = if namespace.is_empty() || !self.namespaced {
            String::new()
        } else {
            format!("/namespaces/{}", escape(namespace))
        };
        format!("{}{place}/{}", root(&self.api_version), escape(&self.plural))
    }
}

fn root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

pub fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

impl Failure {
    /// From a `Status`, whether it came as the response or inside a watch.
    pub fn of(code: u32, status: Json) -> Self {
        match (code, status.get("message").str()) {
            (410, _) => Self::Expired,
            (504, message) if message.contains("Too large resource version") => Self::Expired,
            (403, _) => Self::Forbidden,
            (404, _) => Self::NotFound,
            (_, message) => Self::Other(format!("status {code}: {message}")),
        }
    }
}

impl ApiServer {
    pub async fn connect(connection: &Connection) -> error::Result<Self> {
        let options = KubeConfigOptions { context: connection.context.clone(), ..KubeConfigOptions::default() };
        let config = match &connection.kubeconfig {
            Some(path) => match Kubeconfig::read_from(path) {
                Ok(file) => Config::from_custom_kubeconfig(file, &options).await,
                Err(error) => Err(error),
            },
            None => Config::from_kubeconfig(&options).await,
        };
        let is_unconfigured =
            connection.kubeconfig.is_none() && connection.context.is_none() && std::env::var_os("KUBECONFIG").is_none();
        let mut config = config
            .or_else(|error| Config::incluster().ok().filter(|_| is_unconfigured).ok_or(error))
            .map_err(|error| {
                // A parser's message can quote the file, and with it a credential.
                let reason = error.to_string().lines().next().unwrap_or_default().to_owned();
                Error::invalid(format!("cannot tell which cluster to record: {reason}"))
                    .advise("name one with --kubeconfig or --context")
            })?;
        // The sources back off by themselves, and have to know when they do.
        config.default_retry = false;
        let server = Self { config, client: Default::default() };
        server
            .client()
            .await
            .map_err(|reason| Error::invalid(format!("cannot use the cluster's credentials: {reason}")))?;
        Ok(server)
    }

    pub fn url(&self) -> String {
        self.config.cluster_url.to_string()
    }

    async fn client(&self) -> std::result::Result<Client, String> {
        let mut cached = self.client.lock().await;
        let is_valid = |client: &Client| client.valid_until().is_none_or(|until| until > jiff::Timestamp::now());
        if let Some(client) = cached.clone().filter(is_valid) {
            return Ok(client);
        }
        let config = self.config.clone();
        let client =
            tokio::task::spawn_blocking(|| Client::try_from(config)).await.map_err(|error| error.to_string())?;
        Ok(cached.insert(client.map_err(|error| innermost(&error))?).clone())
    }

    /// The body of a successful response, as it arrives.
    pub async fn open(&self, path: &str) -> Result<Pieces> {
        let request = http::Request::get(path)
            .header("accept", "application/json")
            .header("user-agent", concat!("kubetwin/", env!("CARGO_PKG_VERSION")));
        let request = request.body(Body::empty()).map_err(|error| Failure::Other(error.to_string()))?;
        let client = self.client().await.map_err(Failure::Other)?;
        let response = timeout(REQUEST_PATIENCE, client.send(request)).await.map_err(|_| silence())?;
        let response = response.map_err(|error| Failure::Other(innermost(&error)))?;
        let (code, body) = (response.status(), response.into_body().into_data_stream());
        let body = body.map_err(|error| Failure::Other(innermost(&error))).boxed();
        if code.is_success() {
            return Ok(body);
        } else if code == http::StatusCode::UNAUTHORIZED {
            self.client.lock().await.take();
        }
        let of = |status: Json| Failure::of(code.as_u16().into(), status);
        Err(json::parse(&mut whole(body).await?, of).unwrap_or_else(|_| of(Json::ABSENT)))
    }

    pub async fn get<T>(&self, path: &str, read: impl FnOnce(Json) -> T) -> Result<T> {
        let mut body = whole(self.open(path).await?).await?;
        json::parse(&mut body, read).map_err(|problem| Failure::Other(format!("its answer is {problem}")))
    }

    /// Finds a resource such as `deployments.apps`, in the most preferred version that serves it.
    pub async fn discover(&self, name: &str) -> Result<Resource> {
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        let versions = |group: Json| {
            let listed = [group.get("preferredVersion")].into_iter().chain(group.get("versions").items());
            listed.filter_map(|version| version.get("groupVersion").as_str().map(String::from)).collect()
        };
        let versions: Vec<String> = if group.is_empty() {
            vec!["v1".into()]
        } else {
            self.get(&format!("/apis/{}", escape(group)), versions).await?
        };
        for api_version in versions {
            let find = |list: Json| {
                let found = list.get("resources").items().find(|resource| resource.get("name").str() == plural)?;
                Some((found.get("kind").string(), found.get("namespaced").is_true()))
            };
            if let Some((kind, namespaced)) = self.get(&root(&api_version), find).await? {
                return Ok(Resource { api_version, kind, namespaced, plural: plural.into() });
            }
        }
        Err(Failure::NotFound)
    }
}

pub fn silence() -> Failure {
    Failure::Other("no answer in time".into())
}

async fn whole(mut pieces: Pieces) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(bytes) = timeout(REQUEST_PATIENCE, pieces.next()).await.map_err(|_| silence())? {
        body.extend(bytes?);
    }
    Ok(body)
}

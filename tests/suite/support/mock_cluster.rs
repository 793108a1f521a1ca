//! An API server that serves pods and Leases from a script, for the faults that a real one does not
//! produce on request.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::binary::{Server, Workspace};
use super::objects::{object, with};

#[derive(Default)]
pub struct Script {
    pub cluster_uid: String,
    /// The pages of the next lists of pods. A null is an error, and the last page stays.
    pub pod_pages: VecDeque<Value>,
    /// Each is sent once, to the watch of its kind.
    pub pod_frames: VecDeque<Value>,
    pub lease_frames: VecDeque<Value>,
    /// The method, the target and the credentials of each request.
    pub requests: Vec<String>,
}

pub struct MockCluster {
    script: Arc<Mutex<Script>>,
    url: String,
    _runtime: tokio::runtime::Runtime,
}

pub fn page(version: u64, is_last: bool, items: &[Value]) -> Value {
    let items: Vec<_> =
        items.iter().map(|item| with(item.clone(), json!({"kind": null, "apiVersion": null}))).collect();
    json!({"metadata": {"resourceVersion": version.to_string(), "continue": if is_last { "" } else { "next&page" }}, "items": items})
}

impl MockCluster {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let script = Arc::new(Mutex::new(Script {
            cluster_uid: "first".into(),
            pod_pages: [page(1, true, &[])].into(),
            ..Script::default()
        }));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(
            axum::serve(listener, axum::Router::new().fallback(answer).with_state(script.clone())).into_future(),
        );
        Self { script, url, _runtime: runtime }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    /// The user's credentials come from an exec plugin, and the current context leads nowhere.
    pub fn write_kubeconfig(&self, workspace: &Workspace) {
        let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "from-plugin"}});
        let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/echo", "args": [credential.to_string()], "interactiveMode": "Never"});
        let config = json!({"current-context": "absent", "clusters": [{"name": "mock", "cluster": {"server": self.url}}],
            "users": [{"name": "user", "user": {"exec": plugin}}], "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "user"}}]});
        workspace.write("kubeconfig", config.to_string());
    }

    pub fn record(&self, workspace: &Workspace, more: &str) -> Server {
        self.write_kubeconfig(workspace);
        let server =
            Server::start(&mut workspace.command(
                format!("record --kubeconfig kubeconfig --context mock --listen 127.0.0.1:0 {more}").trim_end(),
            ));
        super::eventually("the recorder is ready", || server.get("/readyz", &[]).contains("200 OK"));
        server
    }
}

async fn answer(State(shared): State<Arc<Mutex<Script>>>, request: Request) -> Response {
    let (path, is_watch) =
        (request.uri().path(), request.uri().query().is_some_and(|query| query.contains("watch=true")));
    let mut script = shared.lock().unwrap();
    script.requests.push(format!(
        "{} {} {:?}",
        request.method(),
        request.uri(),
        request.headers().get("authorization")
    ));
    let served = |name, kind| json!({"name": name, "kind": kind, "namespaced": name != "nodes"});
    let body = match path.rsplit('/').next().unwrap() {
        "v1" => json!({"resources": [served("pods", "Pod"), served("nodes", "Node"), served("leases", "Lease")]}),
        "coordination.k8s.io" => json!({"versions": [{"groupVersion": "coordination.k8s.io/v1"}]}),
        "kube-system" => with(
            object("v1", "Namespace", "kube-system"),
            json!({"metadata": {"namespace": null, "uid": script.cluster_uid}}),
        ),
        "nodes" => return StatusCode::FORBIDDEN.into_response(),
        resource @ ("pods" | "leases") if is_watch => {
            return Body::from_stream(frames(shared.clone(), resource == "pods")).into_response();
        }
        "pods" if script.pod_pages.len() > 1 => script.pod_pages.pop_front().unwrap(),
        "pods" => script.pod_pages[0].clone(),
        "leases" => page(1, true, &[]),
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    if body.is_null() { StatusCode::INTERNAL_SERVER_ERROR.into_response() } else { body.to_string().into_response() }
}

/// Sends each frame in two pieces, because a real connection's pieces do not follow its lines.
fn frames(script: Arc<Mutex<Script>>, is_pods: bool) -> impl futures_util::Stream<Item = Result<String, Infallible>> {
    futures_util::stream::unfold(None, move |rest: Option<String>| {
        let script = script.clone();
        async move {
            loop {
                tokio::time::sleep(Duration::from_millis(10)).await;
                let script = &mut *script.lock().unwrap();
                if let Some(rest) = rest {
                    return Some((Ok(rest), None));
                } else if let Some(frame) =
                    if is_pods { &mut script.pod_frames } else { &mut script.lease_frames }.pop_front()
                {
                    let mut line = format!("{frame}\n");
                    let rest = line.split_off(line.len() / 2);
                    return Some((Ok(line), Some(rest)));
                }
            }
        }
    })
}

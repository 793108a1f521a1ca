//! The service, through a real server and a client with default limits.

use std::time::Duration;

use futures_util::stream;
use kubetwin::api::twin_service_client::TwinServiceClient;
use kubetwin::api::*;
use serde_json::{Value, json};
use tonic::transport::Channel;
use tonic::{Code, Response, Status, Streaming};

use crate::skew::{constraint, replica};
use crate::support::binary::Workspace;
use crate::support::objects::*;

pub type Client = TwinServiceClient<Channel>;

pub fn request(documents: &[Value]) -> AppendRequest {
    AppendRequest { records: documents.iter().map(new_record).collect() }
}

pub async fn drain<T>(call: Result<Response<Streaming<T>>, Status>) -> Result<Vec<T>, Status> {
    let (mut replies, mut all) = (call?.into_inner(), Vec::new());
    while let Some(reply) = replies.message().await? {
        all.push(reply);
    }
    Ok(all)
}

pub async fn append(client: &mut Client, documents: &[Value]) -> Result<AppendResponse, Status> {
    Ok(drain(client.append(stream::iter([request(documents)])).await).await?.remove(0))
}

pub async fn next<T>(replies: &mut Streaming<T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), replies.message()).await.unwrap().unwrap().unwrap()
}

#[tokio::test]
async fn an_append_is_safe_to_retry_and_outlives_the_server() {
    let workspace = Workspace::new();
    let server = workspace.serve();
    let with_secret = with(pod("b"), json!({"spec": {"containers": [{"env": [{"name": "A", "value": "hunter2"}]}]}}));
    let documents = [stated(1, "a", json!([{"sandbox": {"state": "STATE_READY"}}])), seen(2, "ADDED", &with_secret)];
    assert_eq!(
        append(&mut server.client().await, &documents).await.unwrap(),
        AppendResponse { seqs: vec![1, 2], added: 2 }
    );
    drop(server);

    let server = workspace.serve();
    let retried = [documents[1].clone(), seen(3, "ADDED", &pod("c")), documents[0].clone()];
    assert_eq!(
        append(&mut server.client().await, &retried).await.unwrap(),
        AppendResponse { seqs: vec![2, 3, 1], added: 1 }
    );
    assert_eq!(server.stop(), Some(0));
    assert_eq!(workspace.json("conditions a -n shop --at 03:00:01")["pods"][0]["conditions"][1]["derived"], "True");
    assert!(!workspace.ok("export").contains("hunter2"));
}

#[tokio::test]
async fn a_bad_request_is_refused_whole_after_the_good_ones_are_acknowledged() {
    let workspace = Workspace::new();
    let server = workspace.serve();
    let mut client = server.client().await;
    let good = |name| seen(1, "ADDED", &pod(name));
    for (bad, complaint) in [
        (with(good("x"), json!({"time": null})), "it has no time"),
        (with(good("x"), json!({"time": "9999-01-01T00:00:00Z"})), "between 1970 and 2199"),
        (with(good("x"), json!({"object": {"metadata": {"name": null}}})), "it has no name"),
        (stated(1, "x", json!([{"sandbox": {}}])), "event 0 has no state"),
        (stated(1, "x", json!([{"container": {"state": "STATE_READY"}}])), "names no container"),
        (with(stated(1, "x", json!([{"pod": {}}])), json!({"subject": {"namespace": ""}})), "needs a namespace"),
    ] {
        let requests = [request(&[good("kept")]), request(&[good("dropped"), bad])];
        let mut replies = client.append(stream::iter(requests)).await.unwrap().into_inner();
        assert_eq!(next(&mut replies).await.seqs, [1]);
        let refusal = replies.message().await.unwrap_err();
        assert!(refusal.code() == Code::InvalidArgument && refusal.message().contains(complaint), "{refusal}");
    }
    assert_eq!(workspace.ok("get pods -A -o name"), "pod/kept\n");
}

#[tokio::test]
async fn errors_have_their_status_codes() {
    let workspace = Workspace::with_recording();
    let server = workspace.serve();
    let mut client = server.client().await;
    let scope = |name: &str, selector: &str| {
        Some(Scope { name: name.into(), label_selector: selector.into(), ..Scope::default() })
    };
    for (scope, at, code) in [
        (scope("nobody", ""), None, Code::NotFound),
        (scope("", "a b"), None, Code::InvalidArgument),
        (None, at(0), Code::OutOfRange),
    ] {
        assert_eq!(
            drain(client.get_conditions(GetConditionsRequest { scope, at }).await).await.unwrap_err().code(),
            code
        );
    }
}

#[tokio::test]
async fn large_answers_come_in_pages_that_a_default_client_takes() {
    let workspace = Workspace::new();
    let padded = |number| {
        with(
            pod(&format!("p{number:04}")),
            json!({"metadata": {"annotations": {"note": "x".repeat(if number == 7 { 3 << 20 } else { 4000 })}}}),
        )
    };
    workspace.import("w", lines(&(0..3000).map(|number| seen(1, "ADDED", &padded(number))).collect::<Vec<_>>()));
    let server = workspace.serve();
    let request = GetObjectsRequest { kind: "pods".into(), ..GetObjectsRequest::default() };
    let pages = drain(server.client().await.get_objects(request).await).await.unwrap();
    let names: Vec<_> =
        pages.iter().flat_map(|page| &page.items).map(|object| &object.subject.as_ref().unwrap().name).collect();
    assert!(pages.len() > 3 && names.len() == 3000 && names.is_sorted());
}

#[tokio::test]
async fn a_replay_goes_on_into_the_live_tail_and_can_be_resumed() {
    let workspace = Workspace::new();
    let server = workspace.serve();
    let mut client = server.client().await;
    let step = |second, state: &str| stated(second, "p", json!([{"sandbox": {"state": state}}]));
    append(&mut client, &[step(20, "STATE_READY"), step(10, "STATE_CREATING")]).await.unwrap();
    let summaries = |page: ReplayResponse| {
        page.changes.into_iter().map(|it| format!("{} {}", it.seq, it.summary)).collect::<Vec<_>>()
    };
    let mut replies =
        client.replay(ReplayRequest { follow: true, ..ReplayRequest::default() }).await.unwrap().into_inner();
    assert_eq!(summaries(next(&mut replies).await), ["2 creating the sandbox", "1 sandbox ready"]);

    append(&mut client, &[step(30, "STATE_LOST"), step(15, "STATE_FAILED")]).await.unwrap();
    let in_order_of_arrival = ["3 sandbox lost or being replaced", "4 sandbox creation failed"];
    assert_eq!(summaries(next(&mut replies).await), in_order_of_arrival);
    let resumed =
        drain(client.replay(ReplayRequest { after_seq: Some(2), ..ReplayRequest::default() }).await).await.unwrap();
    assert_eq!(resumed.into_iter().flat_map(summaries).collect::<Vec<_>>(), in_order_of_arrival);

    let stopping = tokio::task::spawn_blocking(|| server.stop());
    assert_eq!(replies.message().await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(stopping.await.unwrap(), Some(0));
}

#[tokio::test]
async fn a_watch_sends_the_views_and_then_only_what_changed() {
    let workspace = Workspace::new();
    let server = workspace.serve();
    let mut client = server.client().await;
    let mut replies = client.watch(WatchRequest::default()).await.unwrap().into_inner();
    let mut update = async || {
        let mut seen = Vec::new();
        loop {
            let page = next(&mut replies).await;
            seen.extend(page.removed_pods.iter().map(|pod| format!("-{}", pod.name)));
            let pods = page.pods.iter().map(|pod| <PodConditions as prost::Message>::decode(&**pod).unwrap());
            seen.extend(pods.map(|pod| format!("{}{}", pod.name, if pod.stale { " stale" } else { "" })));
            seen.extend(page.groups.iter().map(|group| format!("skew {}", group.skew)));
            if page.synced {
                return seen;
            }
        }
    };
    assert_eq!(update().await, [""; 0]);
    let replica = |name, node| replica(name, node, &constraint(json!({})));
    let silent =
        version(with(node("a1", "a"), json!({"status": {"conditions": [condition("Ready", "Unknown", 3)]}})), 2);
    for (documents, expected) in [
        (
            vec![
                seen(1, "ADDED", &node("a1", "a")),
                seen(1, "ADDED", &replica("p1", "a1")),
                seen(1, "ADDED", &replica("p2", "a1")),
            ],
            vec!["p1", "p2", "skew 0"],
        ),
        (vec![seen(2, "ADDED", &node("b1", "b"))], vec!["skew 2"]),
        (vec![seen(3, "MODIFIED", &silent)], vec!["p1 stale", "p2 stale"]),
        (vec![seen(4, "DELETED", &version(replica("p1", "a1"), 2))], vec!["-p1", "skew 1"]),
    ] {
        append(&mut client, &documents).await.unwrap();
        assert_eq!(update().await, expected);
    }
}

#[tokio::test]
async fn health_and_reflection_answer() {
    use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
    use tonic_reflection::pb::v1::{self, server_reflection_request::MessageRequest};

    let workspace = Workspace::new();
    let server = workspace.serve();
    let health = HealthClient::new(server.channel().await).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.into_inner().status(), ServingStatus::Serving);
    let list = v1::ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let mut reflection = v1::server_reflection_client::ServerReflectionClient::new(server.channel().await);
    let listed = drain(reflection.server_reflection_info(stream::iter([list])).await).await.unwrap();
    assert!(format!("{listed:?}").contains("kubetwin.v1.TwinService"));
}

#[test]
#[ignore = "needs Python's grpcio-tools package"]
fn real_clients_the_manuals_python_client_explains_each_incident() {
    use crate::support::{binary::Run, data, manual_blocks};
    let workspace = Workspace::with_recording();
    let server = workspace.serve();
    std::os::unix::fs::symlink(data("../../proto"), workspace.path("proto")).unwrap();
    let steps = manual_blocks("grpc.md", "sh").into_iter().find(|block| block.contains("grpc_tools")).unwrap();
    workspace.write("client.py", manual_blocks("grpc.md", "python")[0].replace("localhost:7312", &server.address));
    let steps = Vec::from_iter(steps.lines().filter(|line| !line.starts_with("pip "))).join("\n");
    let run = Run::of(std::process::Command::new("sh").args(["-ec", &steps]).current_dir(workspace.path("")));
    assert!(run.status == 0 && run.out.contains("network-ip-exhausted: Pod batch/worker-"), "{}{}", run.err, run.out);
}

//! Many clients, stalled clients, and input past the limits.

use std::time::Duration;

use futures_util::stream;
use kubetwin::api::*;
use serde_json::json;
use tonic::Code;

use crate::grpc::{append, drain, next};
use crate::support::binary::{Server, Workspace};
use crate::support::objects::*;

const PODS: usize = 3000;

/// About 12 MB as one answer.
fn large_workspace() -> Workspace {
    let (workspace, padding) = (Workspace::new(), json!({"status": {"padding": "x".repeat(4000)}}));
    workspace.import(
        "w",
        lines(
            &(0..PODS)
                .map(|it| seen(it as i64, "ADDED", &with(pod(&format!("p{it}")), padding.clone())))
                .collect::<Vec<_>>(),
        ),
    );
    workspace
}

fn all_pods() -> GetObjectsRequest {
    GetObjectsRequest { kind: "pods".into(), ..GetObjectsRequest::default() }
}

fn peak_megabytes(server: &Server) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).ok()?;
    Some(status.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse::<u64>().ok()? / 1024)
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_clients_stop_neither_appends_nor_other_queries_and_hold_little() {
    let workspace = large_workspace();
    let server = workspace.serve();
    let narrow = tonic::transport::Channel::from_shared(format!("http://{}", server.address))
        .unwrap()
        .initial_stream_window_size(65_535);
    let (mut lists, mut watches, mut uploads) = (Vec::new(), Vec::new(), Vec::new());
    for number in 0..300 {
        let mut client = twin_service_client::TwinServiceClient::new(narrow.connect().await.unwrap());
        match number % 3 {
            0 => lists.push(client.get_objects(all_pods()).await.unwrap()),
            1 => {
                watches.push(client.watch(WatchRequest { skew: number > 30, ..WatchRequest::default() }).await.unwrap())
            }
            _ => uploads.push(client.append(stream::pending()).await.unwrap()),
        }
    }
    let mut client = server.client().await;
    for number in 0..50 {
        assert_eq!(
            append(&mut client, &[seen(5000 + number, "ADDED", &pod(&format!("new{number}")))]).await.unwrap().added,
            1
        );
    }
    let pages = drain(client.get_objects(all_pods()).await).await.unwrap();
    assert_eq!(pages.iter().map(|page| page.items.len()).sum::<usize>(), PODS + 50);
    // Holding the hundred stalled answers would take 1,200 MB.
    assert!(peak_megabytes(&server).is_none_or(|peak| peak < 700), "{:?} MB", peak_megabytes(&server));
    assert_eq!(drain(Ok(lists.remove(0))).await.unwrap_err().code(), Code::ResourceExhausted);
    assert_eq!(server.stop(), Some(0));
}

#[tokio::test]
async fn a_deadline_or_a_cancellation_ends_a_long_call_and_frees_its_place() {
    let workspace = Workspace::with_recording();
    let server = workspace.serve();
    let mut client = server.client().await;
    let slow = || ReplayRequest { speed: 0.001, ..ReplayRequest::default() };
    let mut limited = tonic::Request::new(slow());
    limited.set_timeout(Duration::from_millis(1500));
    assert_eq!(drain(client.replay(limited).await).await.unwrap_err().code(), Code::DeadlineExceeded);

    let mut open = Vec::new();
    for _ in 0..16 {
        open.push(client.replay(slow()).await.unwrap().into_inner());
        next(open.last_mut().unwrap()).await;
    }
    assert_eq!(drain(client.replay(slow()).await).await.unwrap_err().code(), Code::ResourceExhausted);
    open.pop();
    let mut is_admitted = async || client.replay(slow()).await.unwrap().into_inner().message().await.is_ok();
    tokio::time::timeout(Duration::from_secs(60), async { while !is_admitted().await {} }).await.unwrap();
}

#[tokio::test]
async fn input_past_a_limit_is_refused_and_input_at_it_can_be_read_back() {
    let workspace = Workspace::new();
    let server = workspace.serve();
    let mut client = server.client().await;
    let nested =
        |depth: usize| with(pod("deep"), json!({"status": (2..depth).fold(json!([]), |inner, _| json!([inner]))}));
    let padded = |bytes| with(pod("large"), json!({"status": {"padding": "x".repeat(bytes)}}));
    let crowded = |count| {
        with(
            pod("crowded"),
            json!({"status": {"conditions": (0..count).map(|it| condition(&format!("c{it}"), "True", 0)).collect::<Vec<_>>()}}),
        )
    };
    let of_containers = |count| {
        let named = Vec::from_iter((0..count).map(|it| json!({"name": format!("c{it}")})));
        with(pod("crowded"), json!({"spec": {"containers": named}, "status": {"containerStatuses": named}}))
    };
    for (object, code, complaint) in [
        (of_containers(80_000), Code::InvalidArgument, "limit of 2000"),
        (nested(101), Code::InvalidArgument, "limit of 100 levels"),
        (padded(3600 << 10), Code::InvalidArgument, "limit of 3584 KiB"),
        (padded(5 << 20), Code::OutOfRange, "too large"),
        (crowded(2000), Code::InvalidArgument, "limit of 2000"),
        (pod(&"n".repeat(2000)), Code::InvalidArgument, "limit of 1024 bytes"),
    ] {
        let refusal = append(&mut client, &[seen(0, "ADDED", &object)]).await.unwrap_err();
        assert!(refusal.code() == code && refusal.message().contains(complaint), "{refusal}");
    }
    for object in [nested(100), padded(3580 << 10), crowded(1990), of_containers(995)] {
        append(&mut client, &[seen(0, "ADDED", &object)]).await.unwrap();
    }
    assert_eq!(
        drain(client.get_objects(all_pods()).await).await.unwrap().iter().flat_map(|page| &page.items).count(),
        3
    );
    for command in
        ["get pods -A -o yaml", "get pods -A -o json", "conditions -A -o json", "replay", "export", "get record 1"]
    {
        assert!(!workspace.ok(command).is_empty());
    }
}

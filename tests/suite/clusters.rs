//! One server, or one command, for several clusters.

use crate::support::binary::{Server, Workspace};
use crate::support::objects::*;
use crate::support::story::{creating, roomy_node, unschedulable};
use crate::support::{eventually, items, text};

/// The store has the recording, and `edge` one unschedulable pod.
fn two_clusters() -> Workspace {
    let (workspace, start) = (Workspace::with_recording(), second("2027-01-02T13:22:00Z".parse().unwrap()));
    let stuck = unschedulable(&creating("stuck", "", start), start, "0/1 nodes are available: 1 Insufficient cpu.");
    let lines = lines(&[
        seen(start, "ADDED", &roomy_node("e1")),
        seen(start, "ADDED", &stuck),
        seen(start + 90, "ADDED", &roomy_node("e2")),
    ]);
    workspace.write("edge.jsonl", lines);
    workspace.ok("import edge.jsonl --store edge-store --archive edge");
    workspace
}

#[test]
fn a_server_answers_for_each_cluster_and_incidents_span_them() {
    let workspace = two_clusters();
    let server =
        Server::start(&mut workspace.command("serve --listen 127.0.0.1:0 --cluster lab=store --cluster edge=edge"));
    let remote = format!("--server {}", server.address);
    for question in ["get nodes", "incidents", "conditions -A -o json", "get record 2"] {
        for (name, store) in [("lab", "store"), ("edge", "edge")] {
            let wanted = workspace.ok(&format!("{question} --store {store}"));
            assert_eq!(workspace.ok(&format!("{question} {remote} --cluster {name}")), wanted, "{question}");
        }
    }
    let all = workspace.json(&format!("incidents {remote}"));
    assert_eq!(all, workspace.json("incidents --cluster lab=store --cluster edge=edge"));
    assert_eq!(items(&all["incidents"]).len(), items(&workspace.json("incidents")["incidents"]).len() + 1);
    assert!(items(&all["incidents"]).is_sorted_by_key(|it| text(&it["severity"])));
    assert!(server.get("/clusters/edge/at/2027-01-02T13:22:30Z/api/v1/pods", &[]).contains("stuck"));

    let commands = [
        "status",
        "incidents -n shop",
        "incidents --from 13:25:00 -n checkout",
        "incidents --from seq:5",
        "get pods",
        "get pods --cluster labs",
        "import edge.jsonl --cluster edge",
    ];
    let transcript =
        workspace.transcript(&Vec::from_iter(commands.map(|it| format!("{it} {remote}")).iter().map(String::as_str)));
    let misuse = [
        "get pods --cluster edge",
        "status --cluster a=edge --cluster a=store",
        "status --cluster a=nowhere",
        "status --cluster a/b",
    ];
    insta::assert_snapshot!(transcript.replace(&server.address, "HOST") + "\n" + &workspace.transcript(&misuse));
}

#[test]
fn a_server_writes_its_own_store_and_follows_the_others() {
    let workspace = two_clusters();
    let server =
        Server::start(&mut workspace.command("serve --listen 127.0.0.1:0 --cluster lab --cluster edge=edge-store"));
    let remote = format!("--server {}", server.address);
    assert_eq!(workspace.ok(&format!("incidents {remote}")), workspace.ok("incidents --cluster lab"));
    assert!(workspace.ok(&format!("incidents {remote} --all-clusters")).starts_with("CLUSTER"));

    let mut following = workspace.command(&format!("replay --follow {remote} --cluster edge"));
    let mut following = following.stdout(std::fs::File::create(workspace.path("followed")).unwrap()).spawn().unwrap();
    let followed = || std::fs::read_to_string(workspace.path("followed")).unwrap();
    eventually("the past is replayed", || followed().contains("e2"));
    workspace
        .write("more", lines(&[seen(second("2027-01-02T13:30:00Z".parse().unwrap()), "ADDED", &roomy_node("e3"))]));
    workspace.ok("import more --store edge-store");
    eventually("another writer's record is followed", || followed().contains("e3"));
    following.kill().and_then(|()| following.wait()).unwrap();

    std::fs::remove_dir_all(workspace.path("edge-store")).unwrap();
    eventually("the loss is shown", || workspace.ok("status").contains("edge-store: "));
    let run = workspace.run(&format!("incidents {remote} --all-clusters"));
    assert!(run.out.contains("network-ip-exhausted") && run.err.contains("edge: "), "{}", run.err);
}

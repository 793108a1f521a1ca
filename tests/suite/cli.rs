//! What someone at a terminal sees.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::binary::{Run, Workspace};
use crate::support::objects::*;
use crate::support::{json_lines, recorded};

#[test]
fn tables() {
    insta::assert_snapshot!(Workspace::with_recording().transcript(&[
        "get pods -n search -o wide --at 13:23:01",
        "get po/catalog -n shop --at 13:20:20",
        "get nodes,deploy,clone,sts,job -A --at 13:25:30",
        "get pods -A -l app~in~(cart,lobby),pod-template-hash!=859bf4bc8d --show-labels --no-headers",
        "get events -n billing --at 13:20:40",
        "conditions -n search --at 13:23:01",
        "conditions pod/embedder -n ml --at 13:20:33",
        "skew -A --at 13:23:50",
        "skew honoring -n web --at 13:23:50",
        "skew quorum -n analytics --at 13:22:37",
        "timeline pod/redis-0 -n cache --from 13:20:30 --to 13:20:45.270",
        "timeline deploy/cart -n checkout --from 13:25:43 --to 13:25:43.310",
        "timeline ns/billing --to 13:20:21",
    ]));
}

#[test]
fn errors_name_the_cause_and_the_way_out() {
    let workspace = Workspace::with_recording();
    workspace.write("table.txt", "NAME   READY\nweb    1/1\n");
    insta::assert_snapshot!(workspace.transcript(&[
        "get pod redis0 -n cache",
        "get pod redis-0",
        "get pod snapshotter -n backup",
        "conditions indexer -n search --at 13:21",
        "timeline pod/crawlr -n search",
        "skew crat -n checkout",
        "get podz",
        "get pods",
        "get pods --at 03:12",
        "get pods --at seq:99999",
        "get pods --at soon",
        "get pods -l a=b=c",
        "timeline node/b1 --from 2027-01-02T13:25:00Z --to 2027-01-02T13:21:00Z",
        "replay --follow",
        "status --store nowhere",
        "import table.txt --store .",
        "import missing.json",
        "import table.txt",
    ]));
    assert!(!workspace.path("nowhere").exists());
}

#[test]
fn every_way_to_write_a_time_means_the_same() {
    let workspace = Workspace::with_recording();
    let moment = |zone: &str, time: &str| {
        let run = Run::of(workspace.command(&format!("--at {time} conditions -o json")).env("TZ", zone));
        serde_json::from_str::<serde_json::Value>(&run.out).unwrap_or_else(|_| panic!("{}", run.err))["moment"]["time"]
            .clone()
    };
    for time in [
        "2027-01-02T13:23:00Z",
        "2027-01-02T14:23+01:00",
        "2027-01-02~13:23:00~UTC",
        "2027-01-03~03:23",
        "03:23",
        "3:23:00",
    ] {
        assert_eq!(moment("<+14>-14", time), "2027-01-02T13:23:00Z", "{time}");
    }
    assert_eq!(moment("UTC", "seq:700"), json_lines(&recorded("watch.jsonl"))[699]["time"]);
    let repeated_hour =
        Run::of(workspace.command("get pods --at 2026-10-25~02:30").env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3"));
    assert!(repeated_hour.err.contains("the clocks changed"), "{}", repeated_hour.err);

    let (recent, now) = (Workspace::new(), second(kubetwin::time::Time::now()));
    recent.import("w", lines(&[seen(now - 3600, "ADDED", &pod("old")), seen(now - 60, "ADDED", &pod("new"))]));
    assert_eq!(recent.ok("get pods -A -o name --at 15m~ago"), "pod/old\n");
}

#[test]
fn get_prints_json_and_yaml_as_kubectl_does() {
    let (workspace, saved) = (Workspace::new(), recorded("all.json"));
    workspace.import("all.json", &saved);
    let node = workspace.ok("get node a1 -o json");
    let indented: String = node.lines().map(|line| format!("        {line}\n")).collect();
    assert!(saved.contains(indented.trim_end()), "{node}");
    assert!(workspace.ok("get nodes -o json").ends_with(&saved[saved.len() - 90..]));
    let from_yaml: serde_json::Value = serde_saphyr::from_str(&workspace.ok("get pods -A -o yaml")).unwrap();
    assert_eq!(from_yaml, workspace.json("get pods -A"));
    let from_yaml: serde_json::Value = serde_saphyr::from_str(&workspace.ok("conditions -A -o yaml")).unwrap();
    assert_eq!(from_yaml, workspace.json("conditions -A"));
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let hostile = "x\u{1b}]0;owned\u{7}\u{9b}2J\u{7f}\r\ny";
    let pod = with(
        pod(hostile),
        json!({"metadata": {"labels": {hostile: hostile}}, "status": {"phase": hostile, "conditions": [{"type": hostile, "status": hostile}]}}),
    );
    let workspace = Workspace::new();
    workspace.import(
        "w",
        lines(&[
            seen(0, "ADDED", &pod),
            seen(1, "ADDED", &notice(&pod, hostile, hostile, 1)),
            seen(1, "ADDED", &object("v1", hostile, "k")),
        ]),
    );
    let commands = [
        "get pods --show-labels",
        "get events",
        "get record 1",
        "conditions",
        "timeline ns/shop",
        "replay",
        "status",
        "get pod x",
    ];
    let all = commands
        .into_iter()
        .flat_map(|it| ["wide", "json", "yaml", "name"].map(|format| format!("{it} -n shop -o {format}")));
    for command in all.chain(["export".into(), "import w".into()]) {
        let Run { out, err, .. } = workspace.run(&command);
        assert!(!(out.clone() + &err).contains(|it: char| it.is_control() && it != '\n'), "{command}: {out:?} {err:?}");
    }
    assert_eq!(workspace.json("get pods -A")["items"][0]["metadata"]["name"], hostile);
    let from_yaml: serde_json::Value = serde_saphyr::from_str(&workspace.ok("get pods -A -o yaml")).unwrap();
    assert_eq!(from_yaml["items"][0]["metadata"]["name"], hostile);
}

#[test]
fn replay_keeps_the_pace_and_the_order() {
    let workspace = Workspace::with_recording();
    let changes = json_lines(&workspace.ok("replay -o json"));
    assert!(
        changes.len() > 1500
            && changes.is_sorted_by_key(|change| change["time"]
                .as_str()
                .unwrap()
                .parse::<kubetwin::time::Time>()
                .unwrap())
    );
    let started = Instant::now();
    assert_eq!(json_lines(&workspace.ok("replay -o json --speed 1000")), changes);
    assert!(started.elapsed() > Duration::from_millis(340), "the recording lasts 344 s");
}

#[test]
fn a_cited_record_can_be_shown() {
    let workspace = Workspace::with_recording();
    let sandbox = &workspace.json("conditions embedder -n ml --at 13:20:33")["pods"][0]["conditions"][1];
    let cited = sandbox["evidence"].as_array().unwrap().last().unwrap().as_str().unwrap();
    let record = workspace.json(&format!("get record {cited}"))["record"].take();
    assert_eq!(
        (&record["subject"]["name"], &record["events"][0]["container"]["state"]),
        (&json!("embedder"), &json!("STATE_PULLING"))
    );
    assert!(workspace.ok(&format!("get record {cited}")).contains("reason: Pulling"));
}

#[test]
fn the_demo_runs_twice_and_its_suggestions_work() {
    let workspace = Workspace::new();
    let tour = workspace.ok("demo");
    assert_eq!(workspace.ok("demo"), tour);
    assert!(tour.contains("With nodeTaintsPolicy"));
    assert!(!workspace.path("store").exists(), "the demo stays out of the user's own store");
    let store = tour.split('\'').nth_back(1).unwrap();
    for command in tour.lines().filter_map(|line| line.strip_prefix("kubetwin ")) {
        assert!(
            !workspace.ok(&format!("{} --store {store}", command.replace("--speed 10", "--speed 1000"))).is_empty()
        );
    }
}

#[test]
fn a_held_store_answers_through_its_server() {
    let workspace = Workspace::with_recording();
    let (direct, server) = (workspace.ok("conditions -A -o json --at 13:23"), workspace.serve());
    assert_eq!(workspace.ok("conditions -A -o json --at 13:23"), direct);
    assert_eq!(workspace.ok(&format!("conditions -A -o json --at 13:23 --server {}", server.address)), direct);
    assert!(workspace.import("more", lines(&[seen(0, "ADDED", &pod("more"))])).contains("1 new"));
    let second_server = workspace.run("serve --listen 127.0.0.1:0");
    assert_eq!(
        (second_server.status, second_server.err.lines().next()),
        (1, Some("error: store: another process is writing to the store"))
    );

    server.signal("STOP");
    let (read, write) = (workspace.run("get pod more -n shop -o name"), workspace.run("import more"));
    assert_eq!((read.status, &*read.out), (0, "pod/more\n"), "{}", read.err);
    assert!(write.status == 1 && write.err.contains("no answer in time"), "{}", write.err);
    drop(server);
    assert!(workspace.ok("import more").contains("0 new"));
}

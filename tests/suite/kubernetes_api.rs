//! The Kubernetes API of the past: over plain HTTP, and through the real kubectl and Python client.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::binary::{Run, Server, Workspace};
use crate::support::{items, json_lines, text};

const PENDING: &str = "2027-01-02T13:23:49Z";

fn ask(server: &Server, path: &str, headers: &[&str]) -> (String, Vec<Value>) {
    let response = server.get(path, headers);
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.into(), json_lines(body))
}

fn names(list: &Value) -> Vec<String> {
    items(&list["items"])
        .iter()
        .map(|it| format!("{}/{}", it["metadata"]["namespace"], it["metadata"]["name"]))
        .collect()
}

#[test]
fn pages_of_any_size_add_up_to_the_list() {
    let workspace = Workspace::with_recording();
    let server = workspace.serve();
    for (resource, limit) in [("pods", 1), ("pods", 7), ("nodes", 5), ("events", 100)] {
        let (mut listed, mut next) = (Vec::new(), String::new());
        loop {
            let page = ask(&server, &format!("/at/{PENDING}/api/v1/{resource}?limit={limit}&continue={next}"), &[])
                .1
                .remove(0);
            assert!((1..=limit).contains(&names(&page).len()));
            listed.extend(names(&page));
            next = text(&page["metadata"]["continue"]).into();
            if next.is_empty() {
                break;
            }
        }
        assert_eq!(listed, names(&workspace.json(&format!("get {resource} -A --at {PENDING}"))));
    }
}

#[test]
fn a_watch_from_a_list_leads_to_the_list_at_the_end_even_with_two_sources_and_a_selector() {
    let workspace = Workspace::with_recording();
    workspace.import("audit", crate::support::recorded("audit.jsonl"));
    let (server, end) = (workspace.serve(), workspace.json("status")["to"].take());
    for query in
        ["pods?", "pods?fieldSelector=status.phase%3DRunning&", "pods?labelSelector=app!%3Dcart&", "nodes?", "events?"]
    {
        let list = |at: &str| ask(&server, &format!("/at/{at}/api/v1/{query}"), &[]).1.remove(0);
        let by_uid = |list: &Value| -> BTreeMap<_, _> {
            items(&list["items"])
                .iter()
                .map(|it| (it["metadata"]["uid"].to_string(), it["metadata"]["resourceVersion"].clone()))
                .collect()
        };
        let first = list("2027-01-02T13:22:00Z");
        let (mut cache, version) = (by_uid(&first), text(&first["metadata"]["resourceVersion"]));
        let path = format!("/at/2027-01-02T13:22:00Z/speed/0/api/v1/{query}watch=true&resourceVersion={version}");
        for change in ask(&server, &path, &[]).1 {
            let metadata = &change["object"]["metadata"];
            let known = match text(&change["type"]) {
                "DELETED" => cache.remove(&metadata["uid"].to_string()),
                _ => cache.insert(metadata["uid"].to_string(), metadata["resourceVersion"].clone()),
            };
            assert_eq!(known.is_none(), change["type"] == "ADDED", "{query}: {change}");
        }
        assert_eq!(cache, by_uid(&list(text(&end))), "{query}");
    }
}

#[test]
fn a_watch_resumes_after_a_version_and_can_begin_with_the_objects_of_the_moment() {
    let workspace = Workspace::with_recording();
    let server = workspace.serve();
    let watch =
        |more: &str| ask(&server, &format!("/at/{PENDING}/speed/0/api/v1/namespaces/web/pods?watch=1&{more}"), &[]).1;
    let changes = watch("resourceVersion=1");
    let resumed = watch(&format!("resourceVersion={}", text(&changes[9]["object"]["metadata"]["resourceVersion"])));
    assert_eq!(resumed, changes[10..]);
    let whole = watch("sendInitialEvents=true");
    let pods = names(&workspace.json(&format!("get pods -n web --at {PENDING}"))).len();
    assert!(whole[..pods].iter().all(|it| it["type"] == "ADDED") && whole[pods]["type"] == "BOOKMARK");
    assert_eq!(whole[pods + 1..], changes);
}

#[test]
fn what_cannot_be_answered_gets_a_status_and_a_gap_gets_a_warning() {
    let workspace = Workspace::with_recording();
    let server = workspace.serve();
    for (path, code, words) in [
        ("/at/2020-01-01T00:00:00Z/api/v1/pods".into(), 400, "before the record"),
        ("/at/noon/api".into(), 400, "RFC 3339"),
        (format!("/at/{PENDING}/speed/-1/api"), 400, "speed"),
        (format!("/at/{PENDING}/api/v1/pods?fieldSelector=spec.colour%3Dred"), 400, "field label not supported"),
        (format!("/at/{PENDING}/api/v1/pods?limit=some"), 400, "limit"),
        (format!("/at/{PENDING}/api/v1/namespaces/web/pods/none"), 404, "no Pod web/none"),
        (format!("/at/{PENDING}/apis/apps/v1/pods"), 404, "no pods in apps/v1"),
    ] {
        let status = ask(&server, &path, &[]).1.remove(0);
        assert_eq!((&status["kind"], &status["code"]), (&json!("Status"), &json!(code)), "{path}");
        assert!(text(&status["message"]).contains(words), "{status}");
    }
    assert!(ask(&server, &format!("/at/{PENDING}/api/v1/services"), &[]).0.contains("no source watched services"));
}

#[test]
fn an_extensions_kinds_are_discovered_and_events_of_the_newer_group_are_served_as_core_ones() {
    let (workspace, time) = (Workspace::new(), "2027-01-02T03:00:00Z");
    let metadata = json!({"name": "a", "namespace": "shop", "creationTimestamp": time});
    let event = json!({"apiVersion": "events.k8s.io/v1", "kind": "Event", "metadata": metadata, "note": "hello",
        "regarding": {"kind": "Pod", "namespace": "shop", "name": "web"}});
    workspace.import(
        "objects",
        json!([{"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "metadata": metadata}, event]).to_string(),
    );
    let server = workspace.serve();
    let get = |path: &str| ask(&server, &format!("/at/{time}/{path}"), &[]).1.remove(0);
    assert_eq!(get("apis/argoproj.io/v1alpha1")["resources"][0]["name"], "rollouts");
    assert_eq!(get("apis/argoproj.io/v1alpha1/namespaces/shop/rollouts/a")["kind"], "Rollout");
    assert_eq!(get("api/v1/events?fieldSelector=involvedObject.name%3Dweb")["items"][0]["message"], "hello");
}

fn with_path(mut command: Command) -> Command {
    command.env("PATH", std::env::var_os("PATH").unwrap());
    command
}

#[test]
#[ignore = "needs kubectl"]
fn real_clients_kubectl_reads_the_past_and_cannot_change_it() {
    let workspace = Workspace::with_recording();
    let kubectl =
        |words: &str| Run::of(&mut with_path(workspace.command(&format!("kubectl --at {PENDING} -- {words}"))));
    for question in
        ["get pods -A", "get pods -A -o wide", "get nodes -o wide", "get deploy -n web", "get pods -A -l app=worker"]
    {
        assert_eq!(kubectl(question).out, workspace.ok(&format!("{question} --at {PENDING}")), "{question}");
    }
    for (question, answer) in [
        ("get pods -n web -w", "ignoring-5cbc6c8555-f2jjb   1/1     Running             0          12s"),
        ("describe pod ignoring-5cbc6c8555-f2jjb -n web", "1 node(s) had untolerated taint"),
        ("describe node c1", "maintenance=true:NoSchedule"),
        ("describe node c1", "(3 in total)"),
        ("events -n web --for pod/ignoring-5cbc6c8555-f2jjb", "FailedScheduling"),
        ("get pods -A --sort-by .spec.nodeName --field-selector spec.nodeName=c1", "redis-0"),
    ] {
        let run = kubectl(question);
        assert!(run.status == 0 && run.out.contains(answer), "{question}: {}{}", run.err, run.out);
    }
    for write in [
        "delete pod redis-0 -n cache",
        "cordon a1",
        "create namespace new",
        "scale deploy/ignoring -n web --replicas 1",
    ] {
        let run = kubectl(write);
        assert!((run.err.clone() + &run.out).contains("cannot be changed"), "{write}: {}", run.err);
    }
    assert_eq!(kubectl("get pod none").status, 1);
}

#[test]
#[ignore = "needs Python's kubernetes package"]
fn real_clients_the_python_client_lists_pods_with_either_kind_of_kubeconfig() {
    const PROGRAM: &str = "from kubernetes import client, config
config.load_kube_config('config')
print(sum(it.status.phase == 'Pending' for it in client.CoreV1Api().list_pod_for_all_namespaces().items))";
    let workspace = Workspace::with_recording();
    let pending = || Run::of(Command::new("python3").args(["-c", PROGRAM]).current_dir(workspace.path("")));
    let file = std::fs::File::create(workspace.path("config")).unwrap();
    let mut own =
        workspace.command(&format!("kubeconfig --at {PENDING}")).stdout(file).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(own.stderr.as_mut().unwrap())
        .lines()
        .find(|line| line.as_ref().unwrap().contains("until"))
        .unwrap()
        .unwrap();
    let run = pending();
    own.kill().and_then(|()| own.wait()).unwrap();
    assert_eq!(run.out, "4\n", "{}", run.err);

    let server = workspace.serve();
    workspace.write("config", workspace.ok(&format!("kubeconfig --at {PENDING} --server {}", server.address)));
    assert_eq!(pending().out, "4\n");
}

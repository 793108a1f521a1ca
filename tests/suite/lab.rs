//! `record` against a real cluster. These need the lab: `tests/lab/test` starts it and runs them.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use kubetwin::time::Time;
use serde_json::{Value, json};

use crate::support::binary::{Run, Server, Workspace};
use crate::support::{data, eventually, items, manual_blocks, text};

/// Runs a shell command, in which `lab` controls the cluster.
pub fn sh(command: &str) -> String {
    // Anywhere else, kubectl would change whichever cluster is current.
    let of_lab = std::env::var("LAB").map(|lab| format!("{lab}/kubeconfig"));
    assert!(of_lab.is_ok() && of_lab == std::env::var("KUBECONFIG"), "this test runs only under tests/lab/test");
    let script = format!("lab() {{ '{}' \"$@\"; }}; set -eo pipefail; {command}", data("../lab/cluster").display());
    let run = Run::of(Command::new("bash").args(["-c", &script]).current_dir(env!("CARGO_MANIFEST_DIR")));
    assert_eq!(run.status, 0, "{command}: {}{}", run.out, run.err);
    run.out
}

pub fn apply(object: Value) {
    sh(&format!("kubectl apply -f - <<'END'\n{object}\nEND"));
}

/// With exactly the rights that `deploy/` grants.
pub fn record(workspace: &Workspace, more: &str) -> Server {
    if !workspace.path("kubeconfig").exists() {
        sh("kubectl apply -k deploy && kubectl -n kubetwin scale statefulset kubetwin --replicas=0");
        let mut config: Value = sh("kubectl config view --raw -o json").parse().unwrap();
        config["users"][0]["user"] = json!({"token": sh("kubectl -n kubetwin create token kubetwin").trim()});
        workspace.write("kubeconfig", config.to_string());
    }
    let recorder = Server::start(
        &mut workspace.command(format!("record --kubeconfig kubeconfig --listen 127.0.0.1:0 {more}").trim_end()),
    );
    eventually("the recorder is ready", || recorder.get("/readyz", &[]).contains("200 OK"));
    recorder
}

fn revisions(list: &Value) -> BTreeSet<String> {
    let revision = |it: &Value| {
        json!([it["kind"], it["metadata"]["uid"], it["metadata"]["resourceVersion"], it["status"]]).to_string()
    };
    items(&list["items"]).iter().map(revision).collect()
}

const KINDS: &str = "pods,nodes,deployments,replicasets,namespaces";

pub fn is_watching(recorder: &Server) -> bool {
    !recorder.get("/metrics", &[]).lines().any(|line| line.starts_with("kubetwin_watch_up") && line.ends_with(" 0"))
}

/// A moment at which nothing changed for a while, and what kubectl showed then.
fn quiet_moment(recorder: &Server) -> (Time, BTreeSet<String>) {
    let look = || revisions(&sh(&format!("kubectl get {KINDS} -A -o json")).parse().unwrap());
    eventually("every watch is back", || is_watching(recorder));
    loop {
        let before = look();
        std::thread::sleep(Duration::from_secs(1));
        let moment = Time::now();
        if look() == before {
            return (moment, before);
        }
    }
}

#[test]
#[ignore = "needs the lab: run tests/lab/test"]
fn a_recording_across_every_kind_of_outage_shows_what_kubectl_showed() {
    let workspace = Workspace::new();
    let mut recorder = record(&workspace, "");
    let kubectl = |arguments: &str| sh(&format!("kubectl -n outages {arguments}"));
    let roll_out = |change: &str| drop((kubectl(change), kubectl("rollout status deployment/web --timeout=120s")));
    sh("kubectl create namespace outages");
    roll_out("create deployment web --image=lab.test/app:1 --replicas=4");
    let mut moments = vec![quiet_moment(&recorder)];

    roll_out("set image deployment/web app=lab.test/app:2");
    moments.push(quiet_moment(&recorder));

    let killed = Time::now();
    sh("lab stop kubelet-b1 && kubectl wait node/b1 --for=condition=Ready=Unknown --timeout=120s");
    moments.push(quiet_moment(&recorder));
    let timeline = workspace.json("timeline node/b1");
    let stop = items(&timeline["entries"])
        .iter()
        .rfind(|entry| entry["event"]["heartbeat"]["stopped"] == true)
        .expect("a stopped Lease");
    assert!(
        (-1..12).contains(&(killed.seconds - text(&stop["event"]["at"]).parse::<Time>().unwrap().seconds)),
        "{stop}"
    );
    sh("lab start kubelet-b1 && kubectl wait node/b1 --for=condition=Ready --timeout=120s");

    sh("lab stop apiserver");
    eventually("the outage shows while it lasts", || {
        workspace.run("get pods -A").err.contains("the API server could not be read")
    });
    sh("lab start apiserver");
    roll_out("scale deployment/web --replicas=3");
    moments.push(quiet_moment(&recorder));

    // The deletion falls into the part of the history that is then thrown away.
    recorder.signal("STOP");
    sh("lab stop apiserver && lab start apiserver");
    roll_out("scale deployment/web --replicas=2");
    eventually("the pod is gone", || kubectl("get pods -o name").lines().count() == 2);
    sh("lab expire-watches");
    recorder.signal("CONT");
    eventually("the deletion is inferred", || {
        workspace.ok("timeline deployment/web -n outages").contains("removed [inferred]")
    });
    moments.push(quiet_moment(&recorder));

    drop(recorder);
    roll_out("scale deployment/web --replicas=5");
    recorder = record(&workspace, "");
    moments.push(quiet_moment(&recorder));

    workspace.write("metrics", recorder.get("/metrics", &[]).split_once("\r\n\r\n").unwrap().1);
    sh(&format!("promtool check metrics < {}", workspace.path("metrics").display()));
    assert!(!recorder.log().contains("RBAC"));
    assert_eq!(recorder.stop(), Some(0));
    for (number, (moment, shown)) in moments.iter().enumerate() {
        let recorded = revisions(&workspace.json(&format!("get {KINDS} -A --at {moment}")));
        let [only_recorded, only_shown] = [&recorded - shown, shown - &recorded];
        assert!(
            recorded == *shown,
            "moment {number}, at {moment}: the twin had {only_recorded:?}, and kubectl {only_shown:?}"
        );
    }
    let status = workspace.ok("status");
    for reason in ["the API server could not be read", "410 Gone", "the recorder was not running"] {
        assert!(status.contains(reason), "{status}");
    }
    assert!(!status.contains("RBAC"), "{status}");
    sh("kubectl delete namespace outages --wait=false");
}

#[test]
#[ignore = "needs the lab: run tests/lab/test"]
fn a_kind_is_picked_up_when_its_definition_appears_and_a_forbidden_one_is_named() {
    let workspace = Workspace::new();
    let recorder = record(&workspace, "--kinds svc");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    apply(
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "clonesets.apps.kruise.io"},
        "spec": {"group": "apps.kruise.io", "scope": "Namespaced", "names": {"kind": "CloneSet", "plural": "clonesets"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}]}}),
    );
    sh("kubectl wait crd/clonesets.apps.kruise.io --for=condition=Established");
    apply(
        json!({"apiVersion": "apps.kruise.io/v1alpha1", "kind": "CloneSet", "metadata": {"name": "arena"}, "spec": {"replicas": 2}}),
    );
    eventually("the CloneSet is recorded", || workspace.run("get clonesets -o name").out.contains("arena"));
    sh("kubectl delete crd clonesets.apps.kruise.io");
    eventually("it is gone again", || workspace.run("get clonesets -o name").out.is_empty());
    assert_eq!(recorder.log().matches("RBAC forbade reading services").count(), 1);
    assert!(workspace.run("get services").err.contains("RBAC forbade"));
}

#[test]
#[ignore = "needs the lab: run tests/lab/test"]
fn on_a_full_disk_recording_pauses_as_a_gap_and_resumes_by_itself() {
    let workspace = Workspace::new();
    let store = workspace.path("store").display().to_string();
    sh(&format!("mkdir {store} && mount -t tmpfs -o size=20m none {store}"));
    let recorder = record(&workspace, "");
    sh(&format!("cat /dev/zero > {store}/filler || true; kubectl create namespace while-full"));
    eventually("it pauses", || recorder.log().contains("the disk was full"));
    assert!(workspace.ok("get nodes").contains("a1"));

    sh(&format!("rm {store}/filler"));
    eventually("it resumes", || workspace.ok("get namespaces").contains("while-full") && is_watching(&recorder));
    assert_eq!(recorder.stop(), Some(0));
    assert!(workspace.ok("status").contains("the disk was full") && workspace.ok("verify").contains("no damage"));
    sh(&format!("umount {store}; kubectl delete namespace while-full --wait=false"));
}

#[test]
#[ignore = "needs the lab: run tests/lab/test"]
fn the_manifests_pass_the_restricted_standard_and_the_rules_pass_promtool() {
    sh("kubectl apply -k deploy --warnings-as-errors && kubectl -n kubetwin scale statefulset kubetwin --replicas=0");
    assert!(sh("promtool check rules deploy/alerts.yaml").contains("SUCCESS"));
    let rights = sh("kubectl auth can-i --list --as=system:serviceaccount:kubetwin:kubetwin | grep -v selfsubject");
    assert!(
        rights.contains("pods")
            && !["secrets", "configmaps", "create", "update", "patch", "delete"].iter().any(|it| rights.contains(it)),
        "{rights}"
    );
}

/// The calls are those in the manual.
#[test]
#[ignore = "needs the lab: run tests/lab/test"]
fn grpcurl_appends_and_reads_the_past_by_reflection_alone() {
    let workspace = Workspace::new();
    let server = workspace.serve();
    let calls = manual_blocks("grpc.md", "sh").into_iter().filter(|block| block.starts_with("grpcurl"));
    let replies: Vec<Value> =
        calls.map(|call| sh(&call.replace("localhost:7312", &server.address)).parse().unwrap()).collect();
    let [appended, conditions, skew] = &replies[..] else { panic!("{replies:?}") };
    assert_eq!(appended["added"], 5);
    assert_eq!([1, 4].map(|at| &conditions["pods"][0]["conditions"][at]["derived"]), ["True", "False"]);
    assert_eq!(skew["groups"][0]["skew"], 1);
}

#[test]
#[ignore = "needs the lab: run tests/lab/test"]
fn what_if_predicts_what_the_real_scheduler_then_does() {
    let workspace = Workspace::new();
    let recorder = record(&workspace, "");
    let ask = |question: &str| workspace.json(&format!("{question} -n whatif"));
    let scale = "kubectl -n whatif scale deployment --all --replicas=9";
    let changes = [
        ("--taint c1 repair=true:NoExecute", "kubectl taint node c1 repair=true:NoExecute".to_owned()),
        ("--drain c1", "kubectl drain c1 --pod-selector=trial=whatif".to_owned()),
        (
            "--taint c1 repair=true:NoSchedule --scale ignore=9 --scale honor=9",
            format!("kubectl taint node c1 repair=true:NoSchedule && {scale}"),
        ),
    ];
    sh("kubectl create namespace whatif");
    for (imagined, real) in changes {
        for (name, policy) in [("ignore", "Ignore"), ("honor", "Honor")] {
            let (labels, selector) = (json!({"app": name, "trial": "whatif"}), json!({"matchLabels": {"app": name}}));
            let spread = crate::skew::constraint(json!({"labelSelector": selector, "nodeTaintsPolicy": policy}));
            let containers = json!([{"name": "app", "image": "lab.test/app:1"}]);
            let spec = json!({"terminationGracePeriodSeconds": 1, "topologySpreadConstraints": [spread], "containers": containers});
            apply(
                json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": "whatif"},
                "spec": {"replicas": 3, "selector": selector, "template": {"metadata": {"labels": labels}, "spec": spec}}}),
            );
        }
        sh("kubectl -n whatif wait deployment --all --for=jsonpath={.status.readyReplicas}=3 --timeout=120s");
        quiet_moment(&recorder);
        let predicted: BTreeSet<_> = items(&ask(&format!("whatif {imagined}"))["workloads"])
            .iter()
            .filter(|it| it["workload"]["namespace"] == "whatif")
            .map(|it| json!([it["workload"]["name"], it["pending"], it["skew"][0]["after"]]).to_string())
            .collect();
        assert_eq!(predicted.len(), 2);

        sh(&format!("{real} && sleep 4"));
        quiet_moment(&recorder);
        let happened: BTreeSet<_> = items(&ask("skew")["groups"])
            .iter()
            .map(|it| json!([it["workload"], it["pending"], it["skew"]]).to_string())
            .collect();
        assert_eq!(predicted, happened, "{imagined}");
        sh(
            "kubectl -n whatif delete deployment --all --cascade=foreground; kubectl uncordon c1; kubectl taint node c1 repair- || true",
        );
    }
}

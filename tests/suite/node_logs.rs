//! containerd's and the kubelet's logs, from a file and as they are written.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::support::binary::Workspace;
use crate::support::eventually;
use crate::support::story::*;

pub const POD: &str = "&PodSandboxMetadata{Name:web,Uid:uid-web,Namespace:shop,Attempt:0,}";

pub fn containerd(pod: &str) -> [String; 4] {
    let error =
        r#"failed to setup network for sandbox \"9f\": failed to find plugin \"calico\" in path [/opt/cni/bin]"#;
    [
        format!(r#"time="2026-01-02T04:00:10.25+01:00" level=info msg="RunPodSandbox for {pod}""#),
        format!(
            r#"time="2026-01-02T03:00:10.5Z" level=error msg="RunPodSandbox for {pod} failed, error" error="{error}""#
        ),
        r#"time="2026-01-02T03:00:11Z" level=info msg="shim disconnected""#.into(),
        format!(
            r#"time="2026-01-02T03:00:22.123456789Z" level=info msg="RunPodSandbox for {pod} returns sandbox id \"a1\"""#
        ),
    ]
}

fn slow_pod() -> Workspace {
    let pod = creating("web", "a1", 10);
    Story::with_nodes(&["a1"]).sees(10, &pod).sees(60, &running(&pod, 60)).until(90)
}

#[test]
fn the_runtimes_own_times_outrank_the_kubelets_condition_in_every_layout() {
    let layouts: [fn(&String) -> String; 3] = [
        |line| format!("{line}\r\n"),
        |line| format!("Jan 02 03:00:10 a1 containerd[812]: {line}\n"),
        |line| format!("{}\n", json!({"__REALTIME_TIMESTAMP": "1767322810000000", "MESSAGE": line})),
    ];
    for (layout, pod) in layouts.into_iter().zip([POD, r#"name:\"web\"  uid:\"uid-web\"  namespace:\"shop\""#, POD]) {
        let workspace = slow_pod();
        workspace.import("log", containerd(pod).iter().map(layout).collect::<String>());
        let startup = &workspace.json("startup -A")["pods"][0];
        assert_eq!(
            (startup["sandboxSeconds"].as_f64(), startup["reportedSeconds"].as_f64()),
            (Some(12.123456789), Some(50.0))
        );
        assert_says(&workspace, "why web --at 03:00:15", &["network-plugin", "plugin that is not installed"]);
        assert!(workspace.ok("import log").contains("3 records, 0 new"));
    }
}

#[test]
fn a_log_does_not_show_that_a_pod_still_exists_nor_does_its_export() {
    let (workspace, copy) = (Workspace::new(), Workspace::new());
    workspace.import("log", containerd(POD).join("\n"));
    copy.import("export", workspace.ok("export"));
    assert_eq!(copy.json("get pods -A")["items"], json!([]));
    assert_says(&copy, "timeline web", &["03:00:22.123", "ready"]);
}

#[test]
fn a_kubelets_line_takes_its_year_and_zone_from_the_journal_or_from_the_given_time() {
    let line = |clock: &str| {
        let error =
            r#"failed to \"CreatePodSandbox\" for \"web\" with CreatePodSandboxError: \"context deadline exceeded\""#;
        format!(
            r#"E0102 {clock}.250000 132 pod_workers.go:1324] "Error syncing pod, skipping" err="{error}" pod="shop/web" podUID="uid-web""#
        )
    };
    let journal = format!("2026-01-02T08:30:12+0530 a1 kubelet[132]: {}", line("08:30:12"));
    for (log, more) in [(journal, ""), (line("03:00:12"), " --at 2026-12-30T00:00:00Z")] {
        let workspace = slow_pod();
        workspace.write("log", log);
        workspace.ok(&format!("import log{more}"));
        assert_says(&workspace, "why web --at 03:00:30", &["sandbox-runtime", "since 03:00:12"]);
    }
}

#[test]
fn a_followed_log_reaches_the_server_line_by_line_and_keeps_no_import_waiting() {
    let workspace = slow_pod();
    let server = workspace.serve();
    let mut command = workspace.command(&format!("import - --server http://{}", server.address));
    let mut agent = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut log = agent.stdin.take().unwrap();
    writeln!(log, "{}", containerd(POD)[1]).unwrap();
    eventually("the failure shows", || workspace.ok("why web -n shop --at 03:00:15").contains("network-plugin"));
    workspace.import("other", creating("db", "a1", 20).to_string());
    drop(log);
    assert!(agent.wait().unwrap().success());
}

#[test]
fn a_kubelets_line_takes_its_year_and_zone_from_containerds_in_the_same_log_and_in_its_old_form() {
    let old = r#"E0102 11:00:12.250000 132 pod_workers.go:191] Error syncing pod uid-web ("web_shop(uid-web)"), skipping: failed to "CreatePodSandbox" for "web_shop(uid-web)" with CreatePodSandboxError: "context deadline exceeded""#;
    let workspace = Workspace::new();
    workspace
        .import("log", format!("{old}\ntime=\"2021-01-02T11:00:13+08:00\" level=info msg=\"shim disconnected\"\n"));
    let entry = &workspace.json("timeline web -n shop")["entries"][0];
    assert_eq!(
        (&entry["time"], &entry["event"]["message"]),
        (&json!("2021-01-02T03:00:12.250Z"), &json!("context deadline exceeded"))
    );
}

#[test]
fn a_line_that_a_pager_cut_is_named() {
    let workspace = Workspace::new();
    workspace.write("log", format!("{}>\n", &containerd(POD)[0][..110]));
    let run = workspace.run("import log");
    assert!(run.status == 3 && run.err.contains("log:1: the line is cut short"), "{}", run.err);
}

//! One dump in each form that people save it in, whole and damaged.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::binary::Workspace;
use crate::support::objects::*;
use crate::support::story::*;
use crate::support::{items, recorded, text};

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn tar(files: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, &**bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

/// Written as a stream, with each size after its file.
fn zip(files: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new_stream(Vec::new());
    for (name, bytes) in files {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// A list for each kind, as the API server sends them: the items do not repeat it.
fn typed_lists(objects: &[Value]) -> Vec<Value> {
    let list = |run: &[Value]| {
        let bare: Vec<_> = run.iter().map(|it| with(it.clone(), json!({"kind": null, "apiVersion": null}))).collect();
        json!({"kind": format!("{}List", text(&run[0]["kind"])), "apiVersion": run[0]["apiVersion"], "items": bare})
    };
    objects.chunk_by(|a, b| a["kind"] == b["kind"]).map(list).collect()
}

#[test]
fn a_dump_gives_the_same_answers_however_it_was_saved() {
    let clean = recorded("all.json");
    let dump: Value = clean.parse().unwrap();
    let (objects, lists) = (items(&dump["items"]), typed_lists(items(&dump["items"])));
    let forged = seen(0, "ADDED", &pod("forged"));
    let pod_log = format!(
        "==== START logs for container app of pod a/b ====\n{forged}\nkind: x==== END logs for container app of pod a/b ====\n"
    );
    let mut files: Vec<_> = (0..)
        .zip(&lists)
        .map(|(number, list)| (format!("dump/{number}.json"), list.to_string().into_bytes()))
        .collect();
    files.push(("dump/shop/web/logs.txt".into(), forged.to_string().into()));
    files.push(("dump/analysis.json".into(), br#"[{"insight": {"severity": "debug"}}]"#.into()));
    files.push(("dump/picture.png".into(), vec![0x89, 0, 0xff]));
    let indented: String = yaml(&dump["items"]).lines().map(|line| format!("    {line}\n")).collect();

    let workspace = Workspace::new();
    let answers = |name: &str| {
        let questions =
            ["get pods,nodes,deployments -A -o wide", "incidents", "startup -A", "timeline catalog -n shop -o json"];
        let numbers = regex::Regex::new(r#""seq": "\d+""#).unwrap();
        numbers.replace_all(&questions.map(|it| workspace.ok(&format!("{it} -f {name}"))).concat(), "").into_owned()
    };
    workspace.write("clean", &clean);
    let expected = answers("clean");
    assert!(expected.contains("network-ip-exhausted") && expected.contains("catalog"), "{expected}");
    for (name, bytes) in [
        ("array", dump["items"].to_string().into_bytes()),
        ("quoted-numbers", clean.replace("\"exitCode\": 0", "\"exitCode\": \"0\"").into()),
        ("lines", lines(objects).into()),
        ("list.yaml", yaml(&dump).into()),
        ("indented.yaml", format!("# saved by hand\n---\nkind: List\nitems:\n\n{indented}apiVersion: v1\n").into()),
        ("documents.json", objects.iter().flat_map(|it| ["---\n".into(), yaml(it)]).collect::<String>().into()),
        ("powershell.yaml", utf16(&yaml(&dump))),
        ("cluster-info", lists.iter().flat_map(|it| [format!("{it:#}\n"), pod_log.clone()]).collect::<String>().into()),
        (
            "cluster-info.yaml",
            lists.iter().flat_map(|it| ["---\n".into(), yaml(it), pod_log.clone()]).collect::<String>().into(),
        ),
        ("gzip.txt", gzip(&utf16(&clean))),
        ("zstd", zstd::encode_all(clean.as_bytes(), 1).unwrap()),
        ("tgz", gzip(&tar(&files))),
        ("zip", zip(&files)),
        ("nested", zip(&[("bundle.tgz".into(), gzip(&tar(&files)))])),
    ] {
        workspace.write(name, bytes);
        assert_eq!(answers(name), expected, "{name}");
    }
    std::fs::create_dir_all(workspace.path("dump/shop/web")).unwrap();
    files.iter().for_each(|(name, bytes)| workspace.write(name, bytes));
    assert_eq!(answers("dump"), expected);

    let server = workspace.serve();
    assert!(workspace.ok("import dump").contains(&format!("{0} records, {0} new", objects.len())));
    assert!(workspace.ok("import tgz").contains(" 0 new"));
    drop(server);
}

#[test]
fn watch_output_and_joined_dumps_keep_their_order() {
    let (pending, other) = (creating("web", "a1", 10), creating("db", "a1", 5));
    let ready = version(running(&pending, 40), 2);
    let framed = |it: &Value| json!({"type": "MODIFIED", "object": it});
    let listed = |it: &Value| json!({"kind": "List", "items": [it, other]});
    for documents in [[pending.clone(), ready.clone()], [&pending, &ready].map(framed), [&pending, &ready].map(listed)]
    {
        let workspace = Workspace::new();
        workspace.import("saved", lines(&documents));
        assert_says(&workspace, "why web --at 03:00:39", &["has no sandbox yet"]);
        assert_says(&workspace, "why web", &["is ready"]);
    }
}

#[test]
fn events_alone_give_a_timeline_start_up_times_and_incidents_however_they_were_exported() {
    let (web, stuck) = (pod("web"), pod("stuck"));
    let events = [
        notice(&web, "Scheduled", "Successfully assigned shop/web to a1", 10),
        notice(&web, "Pulling", "Pulling image \"app:1\"", 13),
        notice(&web, "Pulled", "Successfully pulled image \"app:1\" in 20s", 33),
        notice(&stuck, "Scheduled", "Successfully assigned shop/stuck to a1", 11),
        notice(&stuck, "FailedCreatePodSandBox", "Failed to create pod sandbox: context deadline exceeded", 20),
        notice(&web, "Started", "Started container app", 200),
    ];
    let wrappers: [fn(&Value) -> Value; 3] = [
        |event| with(event.clone(), json!({"kind": null, "apiVersion": null})),
        |event| json!({"verb": "ADDED", "event": event}),
        |event| json!({"logName": "projects/p/logs/events", "jsonPayload": event}),
    ];
    for wrap in wrappers {
        let workspace = Workspace::new();
        workspace.import("events", lines(&events.each_ref().map(wrap)));
        assert_says(&workspace, "timeline web", &["03:00:13.000", "Pulling image"]);
        assert_says(&workspace, "startup web", &["web 0s 0s 0s 3s 20s"]);
        assert_eq!(incidents(&workspace), ["sandbox-runtime a1 1"]);
    }
}

#[test]
fn a_dumps_timeline_has_each_fact_at_its_own_time_until_a_watch_knows_better() {
    let (workspace, pod) = (Workspace::new(), running(&creating("web", "a1", 10), 40));
    workspace.import("dump", lines(&[pod.clone(), creating("later", "a1", 500)]));
    assert_says(
        &workspace,
        "timeline web",
        &["03:00:10.000 1 bound to a1 [inferred]", "03:00:40.000 1 container app started [inferred]"],
    );
    workspace.import("watch", lines(&[seen(41, "MODIFIED", &pod)]));
    assert!(!workspace.ok("timeline web -n shop").contains("inferred"));
}

#[test]
fn what_cannot_be_read_is_named_with_its_place() {
    let workspace = Workspace::new();
    let good = yaml(&json!({"items": [pod("a"), pod("b")]}));
    let packed = gzip(recorded("watch.jsonl").as_bytes());
    let bomb = zstd::encode_all(std::io::Read::take(std::io::repeat(b' '), 400 << 20), 1).unwrap();
    let laughs: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    for (name, bytes, status, says) in [
        ("table", b"NAME   READY\nweb    1/1\n".to_vec(), 1, "kubectl get pods,nodes"),
        ("describe", b"Name:         web\nNamespace:    shop\n".into(), 1, "`kubectl describe`"),
        ("old-mac", b"apiVersion: v1\rkind: Pod\r".into(), 1, "carriage return alone"),
        ("bad.yaml", format!("{good}---\nmetadata:\n  name: [hunter2\n").into(), 3, "not valid YAML"),
        ("tabs.yaml", b"apiVersion: v1\nmetadata:\n\tname: hunter2\n".into(), 3, "never with tabs"),
        ("aliases.yaml", format!("apiVersion: v1\na0: &a0 x\n{laughs}").into(), 3, "aliases.yaml:"),
        (
            "in.tar",
            tar(&[("a/pods.json".into(), format!("{}\n{{\"kind\": tru}}\n", pod("a")).into())]),
            3,
            "in.tar/a/pods.json:2: ",
        ),
        ("cut.gz", packed[..packed.len() / 2].into(), 1, "cut.gz: it is cut short or damaged"),
        ("deep.gz", (0..5).fold(good.clone().into_bytes(), |bytes, _| gzip(&bytes)), 1, "4 levels"),
        ("bomb.zst", [zstd::encode_all(&b"["[..], 1).unwrap(), bomb].concat(), 1, "1000 times its size"),
    ] {
        workspace.write(name, bytes);
        let run = workspace.run(&format!("import {name}"));
        assert!(
            run.status == status && run.err.contains(says) && !run.err.contains("hunter2"),
            "{name}: {} {}",
            run.status,
            run.err
        );
    }
    assert_says(&workspace, "get pods --at 2026-01-02T03:00:00Z", &["a 0/1", "b 0/1"]);
}

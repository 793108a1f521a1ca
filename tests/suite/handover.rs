//! A span or a namespace, cut into one file.

use fastrand::Rng;
use serde_json::Value;

use crate::support::binary::Workspace;
use crate::support::objects::*;
use crate::support::twin::twin_of;
use crate::support::world::*;
use crate::support::{assert_same, for_each_seed, items, recorded, text, unnumbered};

fn assert_same_answers(original: &Workspace, file: &str, questions: &[&str]) {
    let elsewhere = Workspace::new();
    std::fs::copy(original.path(file), elsewhere.path(file)).unwrap();
    for question in questions {
        let answer = unnumbered(elsewhere.json(&format!("{question} -f {file}")));
        assert_same(answer, unnumbered(original.json(question)), format_args!("{question} from {file}"));
    }
}

#[test]
fn a_whole_export_keeps_actors_guesses_and_gaps_and_adds_nothing_to_its_own_store() {
    for files in [&["audit.jsonl"][..], &["all.json"], &["watch.jsonl", "audit.jsonl", "all.json"]] {
        let original = Workspace::new();
        files.iter().for_each(|file| drop(original.import(file, recorded(file))));
        original.ok("export all.jsonl.zst");
        let questions =
            ["timeline ns/batch", "timeline node/c1", "incidents", "startup -A", "diff", "get events -A", "skew -A"];
        assert_same_answers(&original, "all.jsonl.zst", &questions);
        assert!(original.ok("import all.jsonl.zst").contains(", 0 new"), "{files:?}");
    }
}

#[test]
fn a_span_answers_as_its_store_does_and_refuses_other_times() {
    let original = Workspace::with_recording();
    original.import("audit.jsonl", recorded("audit.jsonl"));
    original.ok("export cut.jsonl --from 13:22:40 --to 13:24:30");
    let span = "--from 13:22:40 --to 13:24:30";
    let of_span = ["incidents", "timeline ns/batch", "startup -A", "diff", "skew -A"].map(|it| format!("{it} {span}"));
    let of_moments = ["get pods -A", "get events -A", "conditions -A", "skew -A", "fit -A"]
        .map(|it| ["13:22:40", "13:23:49", "13:24:30"].map(|at| format!("{it} --at {at}")));
    let questions = Vec::from_iter(of_span.iter().chain(of_moments.as_flattened()).map(String::as_str));
    assert_same_answers(&original, "cut.jsonl", &questions);
    let why = |source| original.json(&format!("why worker-6964ddc6d9-cdgv6 -n batch --at 13:22:51 {source}"));
    for field in ["cause", "since", "summary", "next", "others"] {
        assert_eq!(why("-f cut.jsonl")[field], why("--store store")[field]);
    }
    insta::assert_snapshot!(original.transcript(&[
        "get pods -A --at 2027-01-02T13:22:39Z -f cut.jsonl",
        "get pods -A --at 2027-01-02T13:24:31Z -f cut.jsonl",
        "export cut.jsonl",
        "export nowhere/cut.jsonl",
    ]));
}

#[test]
fn a_namespace_holds_no_other_and_says_so_where_that_matters() {
    let original = Workspace::with_recording();
    original.ok("export batch.jsonl -n batch");
    let cut = std::fs::read_to_string(original.path("batch.jsonl")).unwrap();
    assert!(cut.contains("worker-") && !cut.contains("redis-0") && !cut.contains("checkout"));
    let questions = ["get pods --at 13:22:51", "conditions --at 13:22:51", "timeline deploy/worker", "startup", "diff"];
    let questions = questions.map(|it| format!("{it} -n batch"));
    assert_same_answers(&original, "batch.jsonl", &Vec::from_iter(questions.iter().map(String::as_str)));
    for question in ["get pods -A", "fit -n batch", "why worker-6964ddc6d9-cdgv6 -n batch"] {
        let run = original.run(&format!("{question} --at 13:22:51 -f batch.jsonl"));
        assert!(run.err.contains("only the pods in batch are on record"), "{question}: {}", run.err);
        assert!(!run.out.contains("points to leaked"));
    }
    assert!(original.run("get pods -n web -f batch.jsonl").err.contains("no source watched pods in namespace web"));
}

#[test]
fn a_gap_is_still_a_gap_in_a_cut_that_lies_inside_it_or_after_it() {
    let original = Workspace::new();
    original.import("a", lines(&[seen(0, "ADDED", &pod("a")), seen(10, "ADDED", &pod("b"))]));
    original.import("b", lines(&[seen(3000, "ADDED", &pod("c")), seen(3300, "ADDED", &pod("d"))]));
    for from in [1000, 3100] {
        original.write("cut", original.ok(&format!("export --from {} --to {}", time(from), time(from + 30))));
        let gaps = |source| {
            let answer: Value = original.json(&format!("conditions -n shop --at {} {source}", time(from + 10)));
            Vec::from_iter(
                items(&answer["moment"]["gaps"]).iter().map(|it| format!("{} {}", text(&it["from"]), it["reason"])),
            )
        };
        assert_eq!((gaps("-f cut").len(), gaps("-f cut")), (1, gaps("--store store")));
    }
}

#[test]
fn a_namespace_takes_no_volume_or_event_of_another_along() {
    let (workspace, json) = (Workspace::new(), |text: &str| text.parse::<Value>().unwrap());
    let volume = |owner: &str| {
        let claimed = serde_json::json!({"metadata": {"namespace": null}, "spec": {"claimRef": {"namespace": owner}}});
        with(object("v1", "PersistentVolume", &format!("of-{owner}")), claimed)
    };
    let event = with(
        notice(&node("a1", "a"), "Seen", "by payroll", 1),
        json(r#"{"metadata": {"namespace": "payroll"}, "involvedObject": {"kind": "Node"}}"#),
    );
    let objects = [pod("a"), volume("shop"), volume("payroll"), event];
    workspace.import("all", lines(&objects.map(|it| seen(1, "ADDED", &it))));
    let cut = workspace.ok("export -n shop");
    assert!(cut.contains("of-shop") && !cut.contains("payroll"), "{cut}");
    assert!(
        workspace.run("export cut -n shoop").err.contains("nothing in namespace shoop")
            && !workspace.path("cut").exists()
    );
}

#[test]
fn any_span_of_any_history_gives_the_same_answers() {
    for_each_seed(12, |seed| {
        let (rng, workspace) = (&mut Rng::with_seed(seed), Workspace::new());
        let documents = history(rng);
        workspace.import("all", lines(&documents));
        let whole = twin_of(&documents);
        let (start, end) = range(&whole).unwrap();
        let from = rng.i64(start + 1..=end);
        let (to, cut) = (rng.i64(from..=end), kubetwin::twin::Twin::in_memory().unwrap());
        cut.import(workspace.ok(&format!("export --from {} --to {}", time(from), time(to))).as_bytes(), None).unwrap();
        assert_eq!(range(&cut), Some((from, to)));
        for now in [from, rng.i64(from..=to), to] {
            assert_same(
                unnumbered(answers(&cut, now)),
                unnumbered(answers(&whole, now)),
                format_args!("at {now} of {from} to {to}"),
            );
        }
    });
}

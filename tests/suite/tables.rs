//! Parquet tables, as other engines read them.

use std::process::Command;

use parquet::file::reader::SerializedFileReader;
use serde_json::Value;

use crate::support::binary::{Run, Server, Workspace};
use crate::support::objects::*;
use crate::support::story::{creating, roomy_node, running};
use crate::support::{eventually, items, manual_blocks, recorded};

fn rows(workspace: &Workspace, partition: &str) -> Vec<String> {
    let file = std::fs::File::open(workspace.path(&format!("tables/{partition}/part-0.parquet"))).unwrap();
    SerializedFileReader::new(file).unwrap().into_iter().map(|row| row.unwrap().to_string()).collect()
}

#[test]
fn a_pod_that_starts_across_midnight_has_one_row_and_quiet_days_have_no_folder() {
    let (workspace, midnight) = (Workspace::new(), second("2027-03-01T00:00:00Z".parse().unwrap()));
    let late = creating("late", "a1", midnight - 5);
    let history = [
        seen(midnight - 100, "ADDED", &roomy_node("a1")),
        seen(midnight - 5, "ADDED", &version(late.clone(), 1)),
        seen(midnight + 7, "MODIFIED", &version(running(&late, midnight + 7), 2)),
        seen(midnight + 40 * 86_400, "ADDED", &roomy_node("a2")),
        seen(midnight + 40 * 86_400, "ADDED", &creating("missed", "a1", midnight + 86_400)),
    ];
    workspace.import("history", lines(&history));
    let first = workspace.ok("export --format parquet tables");
    assert_eq!(
        Vec::from_iter(first.lines().map(|line| &line[..18])),
        ["default 2027-02-28", "default 2027-03-01", "default 2027-04-10"]
    );
    let [row] = &rows(&workspace, "startups/cluster=default/day=2027-02-28")[..] else { panic!() };
    assert!(row.contains(r#"name: "late""#) && row.contains("ready_seconds: 12"), "{row}");
    assert_eq!(rows(&workspace, "startups/cluster=default/day=2027-03-01"), [""; 0]);
    assert_eq!(rows(&workspace, "startups/cluster=default/day=2027-04-10").len(), 1);
    assert!(workspace.run("export --format parquet tables -f history").err.contains("is from another store"));

    workspace.write("tables/events/cluster=default/day=2027-03-01/part-1.parquet", "of an earlier, larger export");
    let again = workspace.ok("export --format parquet tables --from 2027-03-01T12:00:00Z --to 2027-03-01T13:00:00Z");
    assert_eq!(again.trim_end(), first.lines().nth(1).unwrap());
    assert!(!workspace.path("tables/events/cluster=default/day=2027-03-01/part-1.parquet").exists());
    let events = ["02-28", "03-01", "04-10"]
        .map(|day| rows(&workspace, &format!("events/cluster=default/day=2027-{day}")).len());
    assert_eq!(events.iter().sum::<usize>(), workspace.ok("replay -o json").lines().count());
}

#[test]
fn a_day_that_has_partly_expired_does_not_replace_its_fuller_export() {
    let workspace = Workspace::new();
    let twin = kubetwin::twin::Twin::write_folder(&workspace.path("store"), Default::default()).unwrap();
    twin.append(crate::support::twin::records(&twin, &crate::support::json_lines(&recorded("watch.jsonl")))).unwrap();
    drop(twin);
    workspace.ok("export --format parquet tables");
    let before = rows(&workspace, "events/cluster=default/day=2027-01-02");
    let _server = Server::start(&mut workspace.command("serve --listen 127.0.0.1:0 --retain 10s"));
    eventually("the day expires", || workspace.json("status")["expiredUntil"].is_string());
    workspace
        .import("later", lines(&[seen(second("2027-01-02T23:00:00Z".parse().unwrap()), "ADDED", &roomy_node("z"))]));
    assert!(workspace.run("export --format parquet tables").out.contains("left as it is"));
    assert_eq!(rows(&workspace, "events/cluster=default/day=2027-01-02"), before);
}

fn with_tables() -> Workspace {
    let workspace = Workspace::with_recording();
    workspace.ok("export --format parquet tables --cluster east=store --cluster west=store");
    workspace
}

/// `run` gives the rows of one of the manual's queries.
fn assert_the_manuals_queries_agree_with_the_twin(workspace: &Workspace, run: impl Fn(&str) -> Value) {
    let [_, failures, slowest, skewed] = &manual_blocks("clusters.md", "sql")[..] else { panic!() };
    let replay = workspace.ok("replay -o json");
    let failed = replay.lines().filter(|line| line.contains("STATE_SETUP_FAILED")).count() as u64;
    let failures = run(failures);
    assert_eq!(items(&failures).iter().map(|row| row["failures"].as_u64().unwrap()).sum::<u64>(), 2 * failed);
    assert!(failed > 0 && failures[0]["day"] == "2027-01-02", "{failures}");

    let (startup, slowest) = (workspace.json("startup -A"), run(slowest));
    let sandbox = items(&startup["groups"][0]["measures"]).iter().find(|it| it["name"] == "sandbox").unwrap();
    assert_eq!(
        (&slowest[1]["cluster"], &slowest[1]["pods"], &slowest[1]["worst"]),
        (&"west".into(), &sandbox["count"], &sandbox["max"])
    );

    let skewed = run(skewed);
    assert!(
        items(&skewed).iter().any(|row| row["cluster"] == "east" && row["workload"] == "cart" && row["peak"] == 3),
        "{skewed}"
    );
}

#[test]
#[ignore = "needs DuckDB"]
fn real_duckdb_runs_the_manuals_queries() {
    let (workspace, views) = (with_tables(), manual_blocks("clusters.md", "sql").remove(0));
    assert_the_manuals_queries_agree_with_the_twin(&workspace, |query| {
        let run = Run::of(
            Command::new("duckdb").args(["-json", "-c", &format!("{views}{query}")]).current_dir(workspace.path("")),
        );
        run.out.parse().unwrap_or_else(|_| panic!("{}", run.err))
    });
}

#[test]
#[ignore = "needs pyspark and Java"]
fn spark_runs_the_manuals_queries() {
    let (workspace, views) = (with_tables(), manual_blocks("clusters.md", "python").remove(0));
    assert_the_manuals_queries_agree_with_the_twin(&workspace, |query| {
        let program =
            format!("{views}import sys\nprint('[' + ','.join(spark.sql(sys.argv[1]).toJSON().collect()) + ']')");
        let mut python = Command::new("python3");
        let run = Run::of(
            python.args(["-c", &program, query]).env("SPARK_LOCAL_IP", "127.0.0.1").current_dir(workspace.path("")),
        );
        run.out.parse().unwrap_or_else(|_| panic!("{}", run.err))
    });
}

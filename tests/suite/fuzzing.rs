//! The fuzz targets, on what fuzzing has found and on seeded mutations of sound input.

#[path = "../fuzz/targets.rs"]
mod targets;

use std::sync::Arc;

use fastrand::Rng;
use kubetwin::twin::Twin;
use kubetwin_storage::{Disk, MemoryDisk};
use prost::Message;
use serde_json::{Value, json};

use crate::support::objects::lines;
use crate::support::twin::records;
use crate::support::world::{history, oddities};
use crate::support::{data, for_each_seed, json_lines, recorded};

fn samples(target: &str) -> Vec<Vec<u8>> {
    let rng = &mut Rng::with_seed(0);
    let made_up = history(rng);
    match target {
        "import" => {
            let (watch, audit) = (json_lines(&recorded("watch.jsonl")), json_lines(&recorded("audit.jsonl")));
            let list = |part: &[Value]| {
                format!(
                    "{:#}",
                    json!({"kind": "List", "items": part.iter().map(|it| &it["object"]).collect::<Vec<_>>()})
                )
            };
            let parts =
                watch.chunks(2).step_by(15).chain(audit.chunks(1).step_by(60)).chain(made_up.chunks(6)).map(lines);
            let yaml = |part: &[Value]| serde_saphyr::to_string(&list(part).parse::<Value>().unwrap()).unwrap();
            let managed = crate::audit_logs::managed_log();
            let of_clouds = |it: &Value| {
                lines(&[it.clone(), crate::audit_logs::of_gke(it), json!({"logEvents": [{"message": it.to_string()}]})])
            };
            let workspace = crate::support::binary::Workspace::new();
            workspace.import("dump", recorded("all.json"));
            let exported = workspace.ok("export");
            let node_log = crate::node_logs::containerd(crate::node_logs::POD).join("\n");
            parts
                .chain(watch.chunks(2).step_by(100).flat_map(|part| [list(part), yaml(part), node_log.clone()]))
                .chain(exported.split_inclusive('\n').step_by(12).map(String::from))
                .chain(managed.iter().step_by(40).map(of_clouds))
                .map(String::into_bytes)
                .collect()
        }
        "append" => [oddities(rng, &made_up), made_up]
            .concat()
            .chunks(5)
            .map(|part| crate::grpc::request(part).encode_to_vec())
            .collect(),
        "store" | "block" => {
            let disk = Arc::new(MemoryDisk::default());
            let twin = Twin::open_for_writing(disk.clone(), Default::default()).unwrap();
            let file = || disk.read(&disk.list("log").unwrap()[0].0, 0, usize::MAX).unwrap();
            twin.append(records(&twin, &made_up[..4])).unwrap();
            let wal = file();
            twin.seal().unwrap();
            let block = kubetwin_storage::pack_block(&records(&twin, &made_up[..4]));
            vec![wal, file(), block, br#"{"at":"2027-01-02T03:12:00Z","n":1200,"id":"sha256:00ff00ff00"}"#.repeat(2)]
        }
        _ => ["a=b,c in (d, e),!f,g>1", "15m ago", "2027-01-02 03:12", "seq:7", "sh -c 'x --password \"é\" a://b:c@d'"]
            .map(Vec::from)
            .into(),
    }
}

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let odd: [&[u8]; 10] = [
        b"null",
        b"[]",
        b"{}",
        b"-1",
        b"4294967295",
        b"\"\"",
        b"\n{",
        b"\\",
        b"\"9999-12-31T23:59:59Z\"",
        b"\xff\xff\xff\xff\xff\xff\xff\xff\x7f",
    ];
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        // Replacing a whole JSON value gets past the parser, to the code behind it.
        let value = bytes[at..].windows(2).position(|pair| pair == b"\":").map(|start| at + start + 2);
        let value =
            value.and_then(|start| Some(start..start + bytes[start..].iter().position(|byte| b",}".contains(byte))?));
        let range = value.filter(|_| rng.bool()).unwrap_or(at..bytes.len().min(at + rng.usize(..3)));
        let replacement =
            if rng.bool() { odd[rng.usize(..odd.len())].to_vec() } else { range.clone().map(|_| rng.u8(..)).collect() };
        bytes.splice(range, replacement);
    }
}

#[test]
fn mutated_input_never_panics() {
    for (name, target) in targets::TARGETS {
        let samples = samples(name);
        for_each_seed(150, |seed| {
            let rng = &mut Rng::with_seed(seed);
            let mut input = samples[rng.usize(..samples.len())].clone();
            mutate(rng, &mut input);
            target(&input);
        });
    }
}

#[test]
fn what_fuzzing_found_stays_fixed() {
    let found: Vec<_> = std::fs::read_dir(data("../fuzz/found")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!found.is_empty());
    for path in found {
        let name = path.file_name().unwrap().to_str().unwrap();
        let (_, target) = targets::TARGETS.iter().find(|(target, _)| name.starts_with(target)).unwrap();
        println!("{name}");
        target(&std::fs::read(&path).unwrap());
    }
}

#[test]
#[ignore = "writes the fuzzer's starting inputs, for tests/fuzz/run"]
fn write_corpus() {
    for (name, _) in targets::TARGETS {
        let folder = data("../fuzz/target/corpus").join(name);
        std::fs::create_dir_all(&folder).unwrap();
        samples(name)
            .iter()
            .enumerate()
            .for_each(|(number, sample)| std::fs::write(folder.join(number.to_string()), sample).unwrap());
    }
}

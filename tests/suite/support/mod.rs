pub mod binary;
pub mod mock_cluster;
pub mod objects;
pub mod s3;
pub mod simulated_disk;
pub mod story;
pub mod twin;
pub mod world;

use std::path::PathBuf;

use serde_json::Value;

/// A file of the recorded outage, unpacked.
pub fn recorded(name: &str) -> String {
    let packed = std::fs::read(data("incidents").join(format!("{name}.zst"))).unwrap();
    String::from_utf8(zstd::decode_all(&*packed).unwrap()).unwrap()
}

pub fn data(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "data", name].iter().collect()
}

/// The code blocks of one language in a page of the manual.
pub fn manual_blocks(page: &str, language: &str) -> Vec<String> {
    let manual = std::fs::read_to_string(data("../../docs").join(page)).unwrap();
    manual.split(&format!("```{language}\n")).skip(1).map(|block| block.split("```").next().unwrap().into()).collect()
}

/// Without what each store has of its own: the numbers of records, and digests.
pub fn unnumbered(mut answer: Value) -> Value {
    fn clear(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|name, it| {
                    !matches!(&**name, "seq" | "lastSeq") && (name != "evidence" || !it[0].is_string())
                });
                fields.values_mut().for_each(clear)
            }
            Value::Array(items) => items.iter_mut().for_each(clear),
            _ => {}
        }
    }
    clear(&mut answer);
    masked(&answer).parse().unwrap()
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `SEEDS=100..200` or `SEEDS=17` replaces a test's own seeds. A failure names its seed.
pub fn for_each_seed(default: u64, test: impl Fn(u64)) {
    let seeds = std::env::var("SEEDS").map_or(0..default, |seeds| match seeds.split_once("..") {
        Some((first, end)) => first.parse().unwrap()..end.parse().unwrap(),
        None => seeds.parse().unwrap()..seeds.parse::<u64>().unwrap() + 1,
    });
    for seed in seeds {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(seed)));
        assert!(outcome.is_ok(), "failed with SEEDS={seed}");
    }
}

/// Shows only the innermost part that differs.
#[track_caller]
pub fn assert_same(got: impl serde::Serialize, want: impl serde::Serialize, context: std::fmt::Arguments) {
    let (got, want) = (serde_json::json!(got), serde_json::json!(want));
    let (mut got, mut want, mut path) = (&got, &want, String::new());
    while got != want {
        let keys = got.as_object().into_iter().flatten().map(|(key, _)| key.clone());
        let mut steps = keys
            .chain((0..items(got).len().max(items(want).len())).map(|at| at.to_string()))
            .map(|step| format!("/{step}"));
        let step = steps.find(|step| got.pointer(step) != want.pointer(step)).unwrap_or_default();
        match got
            .pointer(&step)
            .zip(want.pointer(&step))
            .filter(|(inner, _)| !step.is_empty() && (inner.is_object() || inner.is_array()))
        {
            Some(inner) => (got, want) = inner,
            None => panic!("{context}: {path}{step} differs\n got: {got}\nwant: {want}"),
        }
        path += &step;
    }
}

/// With `#` for each digest, because those depend on the store's key.
pub fn masked(text: &impl ToString) -> String {
    regex::Regex::new("redacted-[0-9a-f]{4}-[0-9a-f]{8}").unwrap().replace_all(&text.to_string(), "#").into()
}

/// Waits for something that should happen soon. The limit only keeps a failure from hanging.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(75);
    while !holds() {
        assert!(std::time::Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

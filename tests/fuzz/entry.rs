#![no_main]

mod targets;

use std::sync::LazyLock;

static TARGET: LazyLock<targets::Target> = LazyLock::new(|| {
    let wanted = std::env::var("TARGET").expect("TARGET names what to fuzz");
    targets::TARGETS.iter().find(|(name, _)| *name == wanted).expect("a known target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

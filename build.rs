use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

const TIMESTAMP: (&str, &str) = (".google.protobuf.Timestamp", "crate::time::Time");

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(["kubetwin/v1/service.proto"], ["proto"])?;
    let encoded = descriptors.encode_to_vec();
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), &encoded)?;
    tonic_prost_build::configure()
        .compile_well_known_types(true)
        .extern_path(TIMESTAMP.0, TIMESTAMP.1)
        .btree_map(".")
        .bytes(".")
        // Most events are small, and would otherwise take the room of the largest.
        .boxed("Event.fact.metadata")
        .boxed("Event.fact.pod")
        .boxed("Event.fact.node")
        .boxed("Event.fact.workload")
        .boxed("Event.fact.coverage")
        .boxed("Event.fact.budget")
        .compile_fds(descriptors)?;
    pbjson_build::Builder::new()
        .register_descriptors(&encoded)?
        .extern_path(TIMESTAMP.0, TIMESTAMP.1)
        .btree_map(["."])
        .emit_fields()
        .build(&[".kubetwin"])?;
    Ok(())
}

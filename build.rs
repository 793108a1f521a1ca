use std::path::PathBuf;
use std::{env, fs};

use prost::Message;
use protox::prost_reflect::prost_types::field_descriptor_proto::Type;

const TIMESTAMP: (&str, &str) = (".google.protobuf.Timestamp", "crate::time::Time");
/// In Rust, `pods` in these holds encoded messages, which is the same on the wire. Each core then encodes what it made.
const WITH_ENCODED_PODS: [&str; 2] = ["GetConditionsResponse", "WatchResponse"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let mut descriptors = protox::compile(["kubetwin/v1/service.proto"], ["proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    let messages = descriptors.file.iter_mut().flat_map(|file| &mut file.message_type);
    let fields =
        messages.filter(|message| WITH_ENCODED_PODS.contains(&message.name())).flat_map(|message| &mut message.field);
    for field in fields.filter(|field| field.name() == "pods") {
        field.set_type(Type::Bytes);
        field.type_name = None;
    }
    let encoded = descriptors.encode_to_vec();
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

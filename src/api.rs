//! The messages and service stubs generated from `proto/`.

#![allow(clippy::all, reason = "generated code")]

include!(concat!(env!("OUT_DIR"), "/kubetwin.v1.rs"));
include!(concat!(env!("OUT_DIR"), "/kubetwin.v1.serde.rs"));

pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

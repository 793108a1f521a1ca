//! A flight recorder and digital twin for a Kubernetes cluster. `docs/architecture.md` is the map.

pub mod analysis;
pub mod api;
pub mod cli;
pub mod error;
pub mod event;
pub mod ingest;
pub mod json;
pub mod server;
pub mod time;
pub mod twin;
pub mod view;

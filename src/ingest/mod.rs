//! Turns files and clients' messages into redacted records. Nothing here keeps state between records.

mod audit;
mod document;
mod dump;
pub mod exported;
mod feed;
mod framing;
mod import;
mod lean;
pub mod live;
mod memo;
pub mod node_log;
mod redact;
mod scrub;
mod translate;
mod typed;
mod unpack;

pub use import::{ImportOptions, Run, import, is_read_from_file};
pub use redact::Redactor;
pub use translate::{Sighting, draft_pod, echo_at_own_time, record_of};
pub use typed::record_from_client;

/// Stamped on each segment. Raise it when the same evidence would give other events.
pub const TRANSLATOR_VERSION: u32 = 1;

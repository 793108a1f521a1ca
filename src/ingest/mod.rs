//! Turns files and clients' messages into redacted records. Nothing here keeps state between records.

mod audit;
mod document;
mod framing;
mod import;
pub mod live;
mod redact;
mod scrub;
mod translate;
mod typed;

pub use import::{ImportOptions, import};
pub use redact::Redactor;
pub use translate::{Sighting, draft_pod, record_of};
pub use typed::record_from_client;

/// Stamped on each segment. Raise it when the same evidence would give other events.
pub const TRANSLATOR_VERSION: u32 = 1;

//! Pure folds over records, and what follows from their state. No clock, no I/O.

mod cluster;
mod complaints;
pub mod conditions;
pub mod coverage;
mod life;
pub mod order;
pub mod owner;
mod packed;
pub mod placement;
pub mod pod;
mod sandbox;
pub mod selector;
pub mod skew;
mod slot;
mod subject;

pub use cluster::{Cluster, Step, Tracked};
pub use complaints::{Complaint, Complaints};
pub use life::{Cited, Life, Revision};
pub use sandbox::proves_sandbox;
pub use slot::Slot;
pub use subject::{Change, Heard, Listener, MEMORY, SubjectState};

/// Names checkpoints. Raise it whenever a fold or the encoding of its state changes.
pub const STATE_VERSION: u32 = 1;

//! Pure folds over records, and what follows from their state. No clock, no I/O.

pub mod conditions;
pub mod coverage;
mod life;
pub mod order;
pub mod owner;
pub mod placement;
mod sandbox;
pub mod selector;
pub mod skew;
mod slot;
mod subject;

pub use life::{Cited, Life, Revision};
pub use sandbox::proves_sandbox;
pub use subject::{Change, Listener, MEMORY, SubjectState};

/// Names checkpoints. Raise it whenever a fold or the encoding of its state changes.
pub const STATE_VERSION: u32 = 1;

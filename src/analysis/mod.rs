//! Pure functions of views and histories.

pub mod describe;
pub mod messages;
pub mod sandbox_meter;
pub mod table;

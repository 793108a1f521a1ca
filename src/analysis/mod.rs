//! Pure functions of views and histories.

pub mod describe;
pub mod table;

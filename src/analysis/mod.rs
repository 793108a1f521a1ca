//! Pure functions of views and histories.

pub mod authorship;
pub mod cause;
pub mod describe;
pub mod diff;
pub mod fields;
pub mod incidents;
pub mod lanes;
pub mod lifecycle;
pub mod map;
pub mod report;
pub mod sandbox_meter;
pub mod scheduler;
pub mod skew_history;
pub mod stage;
pub mod startup;
pub mod table;
pub mod why;
pub mod words;

//! One test binary, so that the product is linked once.

mod access;
mod audit_logs;
mod cli;
mod conditions;
mod crashes;
mod damage;
mod field_reports;
mod forensics;
mod formats;
mod fuzzing;
mod grpc;
mod importing;
mod lab;
mod node_logs;
mod overload;
mod properties;
mod public_files;
mod recorder;
mod recording;
mod redaction;
mod retention;
mod scheduling;
mod simulation;
mod skew;
mod support;

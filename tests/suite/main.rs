//! One test binary, so that the product is linked once.

mod access;
mod cli;
mod conditions;
mod crashes;
mod damage;
mod fuzzing;
mod grpc;
mod importing;
mod lab;
mod overload;
mod properties;
mod recorder;
mod recording;
mod redaction;
mod retention;
mod simulation;
mod skew;
mod support;

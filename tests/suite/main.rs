//! One test binary, so that the product is linked once.

mod cli;
mod conditions;
mod crashes;
mod damage;
mod fuzzing;
mod grpc;
mod importing;
mod overload;
mod properties;
mod recording;
mod redaction;
mod simulation;
mod skew;
mod support;

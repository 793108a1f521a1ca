//! Arguments and rendering. Every command is a client of the gRPC service, in this process or remote.

mod args;
mod clusters;
mod commands;
mod connect;
mod limits;
mod memory;
mod output;
mod parquet;
mod table;
mod when;

use std::process::ExitCode;

use clap::Parser;

use self::args::{Cli, Command};
pub use self::when::When;
use crate::error::ErrorKind;

/// The command ran, and found something wrong with its input or its store.
const EXIT_FLAWED: u8 = 3;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    match cli.command {
        Command::Record { .. } => memory::favour_size_over_speed(),
        Command::Import { .. } | Command::Get { .. } => memory::do_without_huge_pages(),
        _ => {}
    }
    let outcome =
        tokio::runtime::Builder::new_multi_thread().enable_all().build().map_err(Into::into).and_then(|runtime| {
            let outcome = runtime.block_on(commands::run(cli));
            // A read of standard input cannot be interrupted, so nothing is waited for.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(Outcome::Sound) => ExitCode::SUCCESS,
        Ok(Outcome::Passed(status)) => status.into(),
        Ok(Outcome::Flawed) => EXIT_FLAWED.into(),
        Err(error) if error.kind == ErrorKind::Closed => ExitCode::SUCCESS,
        Err(error) => {
            output::complain(&error);
            ExitCode::FAILURE
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Sound,
    Flawed,
    /// The exit status of a program that the command ran.
    Passed(u8),
}

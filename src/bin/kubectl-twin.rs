//! kubectl runs a program of this name for `kubectl twin`. It hands over to the `kubetwin` beside it.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let kubetwin =
        std::env::current_exe().and_then(std::fs::canonicalize).unwrap_or_default().with_file_name("kubetwin");
    let error = Command::new(&kubetwin).arg0("kubectl twin").args(std::env::args_os().skip(1)).exec();
    eprintln!("error: cannot run {}: {error}", kubetwin.display());
    ExitCode::FAILURE
}

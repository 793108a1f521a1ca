//! One file for each command.

mod conditions;
mod demo;
mod export;
mod get;
mod history;
pub(super) mod import;
mod serve;
mod skew;
mod store;

use super::Outcome;
use super::args::{Cli, Command, Options};
use super::connect::Session;
use super::output::note;
use crate::error::Result;
use crate::ingest::live::Connection;

pub async fn run(Cli { command, options }: Cli) -> Result<Outcome> {
    match command {
        Command::Demo => demo::run(&options).await,
        Command::Import { paths } => import::run(&paths, &options).await,
        Command::Serve { serving } => serve::run(&serving, None, &options).await,
        Command::Record { kubeconfig, context, kinds, serving } => {
            serve::run(
                &serving,
                Some(serve::Recording { connection: Connection { kubeconfig, context }, kinds }),
                &options,
            )
            .await
        }
        reading => read(reading, options).await,
    }
}

async fn read(command: Command, options: Options) -> Result<Outcome> {
    let mut session = Session::open(options).await?;
    match command {
        Command::Get { what, show_managed_fields, show_labels } => {
            get::run(&mut session, &what, get::Extras { managed_fields: show_managed_fields, labels: show_labels })
                .await?;
        }
        Command::Conditions { pod } => conditions::run(&mut session, &pod).await?,
        Command::Skew { workload } => skew::run(&mut session, &workload).await?,
        Command::Timeline { subject } => history::timeline(&mut session, &subject).await?,
        Command::Replay { subject, speed, follow } => history::replay(&mut session, &subject, speed, follow).await?,
        Command::Export => export::run(&mut session).await?,
        Command::Status => store::status(&mut session).await?,
        Command::Verify => store::verify(&mut session).await?,
        Command::Demo | Command::Import { .. } | Command::Serve { .. } | Command::Record { .. } => {
            unreachable!("these write")
        }
    }
    let outcome = session.outcome;
    session.close();
    Ok(outcome)
}

fn report_none(what: &str, options: &Options) {
    note(&match (&options.namespace, options.all_namespaces) {
        (_, true) => format!("No {what} found."),
        (Some(namespace), _) => format!("No {what} found in namespace {namespace}."),
        (None, _) => format!("No {what} found in namespace default. Add -A to look in all."),
    });
}

//! One file for each command.

mod conditions;
mod demo;
mod diff;
mod export;
mod fit;
mod folder;
mod get;
mod history;
pub(super) mod import;
mod incidents;
mod kubectl;
mod lifecycle;
mod node_agent;
mod serve;
mod skew;
mod startup;
mod store;
mod tables;
mod what_if;
mod why;

use super::Outcome;
use super::args::{Cli, Command, ExportFormat, Options};
use super::connect::Session;
use super::output::note;
use crate::error::Result;
use crate::ingest::live::Connection;

pub async fn run(Cli { command, options }: Cli) -> Result<Outcome> {
    match command {
        Command::Demo { listen } => demo::run(listen, &options).await,
        Command::Kubectl { speed, arguments } => kubectl::run(options, speed, arguments).await,
        Command::Kubeconfig { speed } => kubectl::print_config(options, speed).await,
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
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut <Cli as clap::CommandFactory>::command(), "kubetwin", &mut script);
            std::io::Write::write_all(&mut std::io::stdout(), &script)?;
            Ok(Outcome::Sound)
        }
        reading => read(reading, options).await,
    }
}

async fn read(command: Command, options: Options) -> Result<Outcome> {
    let mut session = Session::open(options).await?;
    match command {
        Command::Get { what, show_managed_fields, show_labels, field_selector } => {
            get::run(
                &mut session,
                &what,
                &field_selector.unwrap_or_default(),
                get::Extras { managed_fields: show_managed_fields, labels: show_labels },
            )
            .await?;
        }
        Command::Conditions { pod } => conditions::run(&mut session, &pod).await?,
        Command::Skew { workload, topology_key } => skew::run(&mut session, &workload, topology_key).await?,
        Command::Why { subject } => why::run(&mut session, &subject).await?,
        Command::Incidents { follow: true, subject, .. } => incidents::follow(&mut session, &subject).await?,
        Command::Incidents { subject, fail_on, .. } => incidents::run(&mut session, &subject, &fail_on).await?,
        Command::Report { incident } => incidents::report(&mut session, incident).await?,
        Command::Startup { pod, by, objective } => startup::run(&mut session, &pod, by, objective).await?,
        Command::Lifecycle { subject } => lifecycle::run(&mut session, &subject).await?,
        Command::Diff { subject } => diff::run(&mut session, &subject).await?,
        Command::Fit { pod, manifest, set } => fit::run(&mut session, &pod, manifest, set).await?,
        Command::Whatif(changes) => what_if::run(&mut session, &changes).await?,
        Command::Timeline { subject } => history::timeline(&mut session, &subject).await?,
        Command::Replay { subject, speed, follow } => history::replay(&mut session, &subject, speed, follow).await?,
        Command::Export { destination: Some(shelf), format: ExportFormat::Parquet } => {
            tables::run(&mut session, &shelf).await?
        }
        Command::Export { destination, .. } => export::run(&mut session, destination).await?,
        Command::Status => store::status(&mut session).await?,
        Command::Verify => store::verify(&mut session).await?,
        _ => unreachable!("`run` takes the others"),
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

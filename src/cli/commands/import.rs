//! `import`, and reading the files of `-f`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::mpsc;

use super::folder::Folder;
use super::node_agent;
use crate::api::{ImportRequest, ImportResponse};
use crate::cli::Outcome;
use crate::cli::args::Options;
use crate::cli::connect::{self, Client};
use crate::cli::output::{self, Syntax, ZONE, count, full, note};
use crate::cli::table::say;
use crate::error::{Error, ErrorKind, Result};
use crate::time::Time;
use crate::twin::Twin;

const UPLOAD_BYTES: u64 = 1 << 20;

enum Target {
    Local(Box<Twin>),
    Remote(Client),
}

pub async fn run(paths: &[PathBuf], options: &Options) -> Result<Outcome> {
    if !options.files.is_empty()
        || options.from.or(options.to).is_some()
        || options.namespace.is_some()
        || options.selector.is_some()
    {
        return Err(Error::invalid("import takes whole files by path, with no -f, -n, -l, --from or --to"));
    }
    let now = Time::now();
    let listed_at =
        options.at.map(|at| at.resolve(&ZONE, (Time::from_seconds(now.seconds - 86_400), now), None)).transpose()?;
    let listed_at = listed_at
        .map(|at| at.time().ok_or_else(|| Error::invalid("import's --at takes a time, not a record")))
        .transpose()?;
    let syntax = Syntax::of(options)?;
    // A mistyped path should not leave a new, empty store behind.
    for path in paths.iter().filter(|path| *path != "-") {
        std::fs::metadata(path).map_err(|error| Error::from(error).about(name(path)))?;
    }
    let mut target = target(options).await?;

    let (mut summaries, mut failure) = (Vec::new(), None);
    for path in paths {
        let file = open(path)?;
        let imported = match &mut target {
            Target::Local(twin) => twin.import(file, listed_at),
            Target::Remote(client) if path == "-" && node_agent::is_on_standard_input()? => {
                node_agent::run(client, listed_at).await
            }
            Target::Remote(client) => upload(client, file, listed_at).await,
        };
        match imported.map_err(|error| error.about(name(path))) {
            Ok(summary) => {
                let summary = ImportResponse { name: name(path), ..summary };
                report_problems(&summary);
                syntax.is_none().then(|| describe(&summary)).transpose()?;
                summaries.push(summary);
            }
            // One unreadable file does not keep the others out.
            Err(error) if error.kind == ErrorKind::Invalid => failure.replace(error).iter().for_each(output::complain),
            Err(error) => return Err(error),
        }
    }
    if let Target::Local(twin) = &target {
        twin.maintain()?;
        twin.ship()?;
    }
    syntax.map(|syntax| syntax.print(&std::collections::BTreeMap::from([("files", &summaries)]))).transpose()?;
    failure.map_or_else(|| Ok(summaries.iter().map(outcome).max().unwrap_or(Outcome::Sound)), Err)
}

pub fn into_memory(paths: &[PathBuf]) -> Result<(Twin, Outcome)> {
    let (twin, mut worst) = (Twin::in_memory()?, Outcome::Sound);
    for path in paths {
        let summary = ImportResponse {
            name: name(path),
            ..twin.import(open(path)?, None).map_err(|error| error.about(name(path)))?
        };
        report_problems(&summary);
        if summary.records == 0 {
            summary
                .skipped
                .iter()
                .for_each(|(reason, count)| note(&format!("{}: skipped {reason}: {count}", summary.name)));
        }
        worst = worst.max(outcome(&summary));
    }
    Ok((twin, worst))
}

async fn target(options: &Options) -> Result<Target> {
    let server = match &options.server {
        Some(url) => Some(connect::remote(url, &connect::Credentials::of(options)?, options).await),
        None => connect::holder(&options.store_path()?, options).await,
    };
    match server {
        _ if options.clusters.iter().any(|it| it.location.is_some())
            || server.is_none() && !options.clusters.is_empty() =>
        {
            Err(Error::invalid("import takes --cluster only to name a server's").advise("name a store with --store"))
        }
        Some(_) if options.archive.is_some() => {
            Err(Error::invalid("a server writes this store").advise("give --archive to that server"))
        }
        Some(server) => server.map(Target::Remote),
        None => Ok(Target::Local(
            super::serve::take_store(&options.store_path()?, options.archive.as_deref(), Default::default())?.into(),
        )),
    }
}

fn name(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

/// Draws its progress on a terminal as it is read.
fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    let named = |error: io::Error| Error::from(error).about(name(path));
    let (file, size): (Box<dyn Read + Send>, _) = if path == "-" {
        (Box::new(io::stdin()), None)
    } else {
        let metadata = std::fs::metadata(path).map_err(named)?;
        match metadata.is_dir() {
            true => (Box::new(Folder::open(path.into()).map_err(named)?), None),
            false => (Box::new(File::open(path).map_err(named)?), metadata.is_file().then_some(metadata.len())),
        }
    };
    let template = if size.is_some() {
        "{msg} {wide_bar} {binary_bytes}/{binary_total_bytes}, {eta} left"
    } else {
        "{msg} {binary_bytes}"
    };
    let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new).with_finish(ProgressFinish::AndClear);
    let bar = bar.with_style(ProgressStyle::with_template(template).expect("a valid template"));
    Ok(Box::new(bar.with_message(output::plain(&name(path)).into_owned()).wrap_read(file)))
}

async fn upload(
    client: &mut Client,
    mut file: Box<dyn Read + Send>,
    listed_at: Option<Time>,
) -> Result<ImportResponse> {
    let (pieces, mut to_send) = mpsc::channel(4);
    let keep_open = pieces.clone();
    let reader = tokio::task::spawn_blocking(move || {
        loop {
            let mut data = Vec::new();
            let is_last = (file.by_ref().take(UPLOAD_BYTES).read_to_end(&mut data)? as u64) < UPLOAD_BYTES;
            if pieces.blocking_send(ImportRequest { data: data.into(), name: String::new(), listed_at }).is_err()
                || is_last
            {
                return io::Result::Ok(());
            }
        }
    });
    // A file that cannot be read must break off the call, not end it as if the file were whole.
    let read = async {
        reader.await.map_err(io::Error::other)??;
        drop(keep_open);
        std::future::pending().await
    };
    tokio::select! {
        reply = client.import(futures_util::stream::poll_fn(move |context| to_send.poll_recv(context))) => Ok(reply?.into_inner()),
        failure = read => failure,
    }
}

fn outcome(summary: &ImportResponse) -> Outcome {
    if summary.rejected > 0 { Outcome::Flawed } else { Outcome::Sound }
}

fn report_problems(summary: &ImportResponse) {
    for problem in &summary.problems {
        let slash = if problem.file.is_empty() || summary.name.ends_with('/') { "" } else { "/" };
        note(&format!("{}{slash}{}:{}: {}", summary.name, problem.file, problem.line, problem.message));
    }
    if let unlisted @ 1.. = summary.rejected.saturating_sub(summary.problems.len() as u64) {
        note(&format!("{}: and {unlisted} more bad records", summary.name));
    }
}

fn describe(summary: &ImportResponse) -> Result<()> {
    let when = match (summary.from, summary.to) {
        (None, _) => String::new(),
        (from, to) if from == to => format!(", at {}", full(from)),
        (from, to) => format!(", from {} to {}", full(from), full(to)),
    };
    say(&format!("{}: {}, {} new{when}", summary.name, count(summary.records, "record"), summary.added))?;
    let kinds: Vec<_> = summary.kinds.iter().map(|(kind, records)| format!("{kind} {records}")).collect();
    (!kinds.is_empty()).then(|| say(&format!("  {}", kinds.join(", ")))).transpose()?;
    summary.skipped.iter().try_for_each(|(reason, count)| say(&format!("  skipped {reason}: {count}")))?;
    (summary.rejected > 0)
        .then(|| say(&format!("  rejected {}", count(summary.rejected, "bad record"))))
        .transpose()
        .map(drop)
}

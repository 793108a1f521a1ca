//! `serve` and `record`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::{Level, info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::import;
use crate::cli::Outcome;
use crate::cli::args::{LogFormat, Options, Serving};
use crate::cli::clusters;
use crate::cli::connect::SERVER_FILE;
use crate::error::{Error, Result};
use crate::ingest::live::{ApiServer, Connection, Ledger, Recorder};
use crate::server::{Door, DoorOptions, Server};
use crate::twin::{CommitQueue, Fleet, RecorderSink, Retention, Tuning, Twin};

const RECORDER_RETENTION: Retention = Retention { age: Some(Duration::from_secs(7 * 86_400)), bytes: Some(4 << 30) };

pub struct Recording {
    pub connection: Connection,
    pub kinds: Vec<String>,
}

pub async fn run(serving: &Serving, recording: Option<Recording>, options: &Options) -> Result<Outcome> {
    if options.server.is_some() || recording.is_some() && (!options.files.is_empty() || options.selector.is_some()) {
        return Err(Error::invalid("a server takes no --server, and a recorder no -f or -l"));
    }
    start_logging(serving.log_format);
    let defaults = if recording.is_some() { RECORDER_RETENTION } else { Retention::default() };
    let retention = Retention {
        age: serving.retain.map_or(defaults.age, |it| it.0),
        bytes: serving.retain_size.map_or(defaults.bytes, |it| it.0),
    };
    let door = Door::open(&DoorOptions {
        listen: &serving.listen,
        tls: serving.tls_cert.as_deref().zip(serving.tls_key.as_deref()),
        read_token_file: serving.read_token_file.as_deref(),
        append_token_file: serving.append_token_file.as_deref(),
        behind_proxy: serving.behind_proxy,
    })
    .await?;
    let api_server =
        OptionFuture::from(recording.as_ref().map(|it| ApiServer::connect(&it.connection))).await.transpose()?;
    let (fleet, store) = open_clusters(options, recording.is_some(), retention)?;
    let twin = fleet.own().cloned();

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let signalled = async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        info!("Stopping");
    };
    let owners_door = Door::for_owner().await?;
    let server_file = store.as_ref().map(|store| store.join(SERVER_FILE));
    if let Some(Err(error)) = server_file.as_ref().map(|file| write_private(file, &owners_door.directions())) {
        warn!(%error, "other commands will need --server, because the store's folder cannot be written");
    }
    let own = twin.as_ref().map(|_| store.as_ref().map_or("the files".into(), |store| store.display().to_string()));
    let others = fleet.members().iter().filter_map(|it| Some(it.location.as_ref()?.display().to_string()));
    info!("Serving {} on {}", Vec::from_iter(own.into_iter().chain(others)).join(", "), door.url());

    let (queue, ledger) = (
        twin.clone().filter(|_| store.is_some()).map(CommitQueue::start),
        recording.is_some().then(Arc::<Ledger>::default),
    );
    let server =
        Server { fleet, queue: queue.clone(), ledger: ledger.clone(), retention, archive_delay: serving.archive_delay };
    // The server stops last, so that the recorder's last word is sealed with the rest.
    let (stopping, stopped) = watch::channel(false);
    let record = async {
        let _stop_server = StopOnDrop(stopping);
        let (Some(recording), Some(server), Some(twin), Some(queue), Some(store), Some(ledger)) =
            (recording, api_server, twin, queue, store, ledger)
        else {
            signalled.await;
            return Ok(());
        };
        info!(cluster = server.url(), "Recording");
        let namespaces = options.namespace.iter().filter(|_| !options.all_namespaces).flat_map(|list| list.split(','));
        let recorder =
            Recorder { server, redactor: twin.redactor()?, sink: RecorderSink { twin, queue, store }, ledger };
        recorder.run(&recording.kinds, &namespaces.map(String::from).collect::<Vec<_>>(), signalled).await
    };
    let (served, recorded) = tokio::join!(server.run(vec![door, owners_door], stopped), record);
    server_file.map(fs::remove_file);
    recorded.and(served).map(|()| Outcome::Sound)
}

/// Also returns the store that the server writes, if there is one. An archive named as the store is only read.
fn open_clusters(options: &Options, is_recording: bool, retention: Retention) -> Result<(Arc<Fleet>, Option<PathBuf>)> {
    let (names, mut others) = clusters::split(&options.clusters);
    let name = match &names[..] {
        [] => Fleet::UNNAMED.into(),
        [name] => name.clone(),
        _ => return Err(Error::invalid("a server has one store of its own").advise("give the others as NAME=LOCATION")),
    };
    let has_store = is_recording || options.store.is_some() || others.is_empty() || !names.is_empty();
    let mut store = (has_store && options.files.is_empty()).then(|| options.store_path()).transpose()?;
    others.splice(..0, store.take_if(|path| !is_recording && Twin::is_archive(path)).map(|path| (name.clone(), path)));
    let twin = match &store {
        Some(path) => Some(take_store(path, options.archive.as_deref(), retention.tune(Tuning::default()))?),
        None if options.archive.is_some() => {
            return Err(Error::invalid("this server writes no store to ship to --archive"));
        }
        None if options.files.is_empty() => None,
        None => Some(import::into_memory(&options.files)?.0),
    };
    twin.iter().try_for_each(Twin::keep_views_live)?;
    Ok((Fleet::new(twin.map(|twin| (name, twin.into())), others)?.into(), store))
}

struct StopOnDrop(watch::Sender<bool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.send_replace(true);
    }
}

/// Opens a store for writing, and removes the address that a killed server may have left in it.
pub fn take_store(path: &Path, archive: Option<&Path>, tuning: Tuning) -> Result<Twin> {
    let twin = Twin::write_folder(path, tuning)?;
    fs::remove_file(path.join(SERVER_FILE)).ok();
    archive.into_iter().try_fold(twin, Twin::with_archive)
}

fn write_private(path: &Path, text: &str) -> std::io::Result<()> {
    fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?.write_all(text.as_bytes())
}

/// Only this crate's own lines: a library's could quote a request.
fn start_logging(format: LogFormat) {
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines = if format == LogFormat::Json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines.with_filter(Targets::new().with_target("kubetwin", Level::INFO))).init();
}

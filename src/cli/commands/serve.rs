//! `serve`.

use std::fs;
use std::path::Path;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::import;
use crate::cli::Outcome;
use crate::cli::args::Options;
use crate::cli::connect::SERVER_FILE;
use crate::cli::output::note;
use crate::error::{Error, Result};
use crate::server;
use crate::twin::Twin;

pub async fn run(listen: &str, options: &Options) -> Result<Outcome> {
    let about_address = |error| Error::from(error).about(format_args!("cannot listen on {listen}"));
    let addresses: Vec<_> = tokio::net::lookup_host(listen).await.map_err(about_address)?.collect();
    if addresses.iter().any(|address| !address.ip().is_loopback()) {
        let message = format!("{listen} is not a loopback address, and this server has no access control");
        return Err(Error::invalid(message).advise("listen on 127.0.0.1, and reach it through a tunnel or a proxy"));
    }
    let store = options.files.is_empty().then(|| options.store_path()).transpose()?;
    let twin = match &store {
        Some(path) => take_store(path)?,
        None => import::into_memory(&options.files)?.0,
    };
    let listener = TcpListener::bind(&addresses[..])
        .await
        .map_err(|error| about_address(error).advise("choose another with --listen"))?;
    twin.keep_views_live()?;

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    let (address, server_file) = (listener.local_addr()?, store.as_ref().map(|store| store.join(SERVER_FILE)));
    if let Some(Err(error)) = server_file.as_ref().map(|file| fs::write(file, format!("{address}\n"))) {
        note(&format!(
            "warning: other commands will need --server, because the store's folder cannot be written: {error}"
        ));
    }
    note(&format!(
        "Serving {} on {address}",
        store.as_ref().map_or("the files".into(), |store| store.display().to_string())
    ));
    let twin = std::sync::Arc::new(twin);
    let served = server::serve(twin.clone(), store.is_some(), listener, stop).await;
    server_file.map(fs::remove_file);
    served.map(|()| Outcome::Sound)
}

/// Opens a store for writing, and removes the address that a killed server may have left in it.
pub fn take_store(path: &Path) -> Result<Twin> {
    let twin = Twin::write_folder(path)?;
    fs::remove_file(path.join(SERVER_FILE)).ok();
    Ok(twin)
}

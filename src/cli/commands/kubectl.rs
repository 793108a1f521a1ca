//! `kubectl` and `kubeconfig`: other clients, pointed at a past moment.

use std::ffi::OsString;
use std::io::Write;
use std::process::Command;

use base64::Engine;
use serde_json::{Value, json};

use crate::api::{GetRecordRequest, StatusRequest, point};
use crate::cli::Outcome;
use crate::cli::args::Options;
use crate::cli::connect::{Credentials, Session};
use crate::cli::output::{Syntax, full, note};
use crate::error::{Error, ErrorKind, Result};
use crate::server::{Door, Past, serve_past};
use crate::twin::{check_speed, outside_record};

pub async fn run(options: Options, speed: f64, arguments: Vec<OsString>) -> Result<Outcome> {
    let (folder, passed_on) = (tempfile::tempdir()?, passed_on(&options));
    let (config, _) = configure(options, speed).await?;
    if arguments.iter().any(|word| word == "describe" || word == "events") {
        note("kubectl itself counts these ages, from the present. `get events` counts them from that moment.");
    }
    let path = folder.path().join("kubeconfig");
    std::fs::write(&path, config.to_string())?;
    let mut kubectl = Command::new("kubectl");
    kubectl.args(arguments).args(passed_on).env("KUBECONFIG", path).env("KUBECACHEDIR", folder.path());
    // Ctrl-C reaches kubectl too, and the folder is removed once it has gone.
    let _interrupts = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())?;
    let status = tokio::task::block_in_place(|| kubectl.status()).map_err(|error| {
        Error::from(error).about("cannot run kubectl").advise("put kubectl on the PATH, or use `kubetwin get`")
    })?;
    Ok(Outcome::Passed(status.code().map_or(130, |code| code as u8)))
}

/// kubectl's own flags, where they were written before the `--`.
fn passed_on(options: &Options) -> Vec<String> {
    let format = options.output.and_then(|format| clap::ValueEnum::to_possible_value(&format));
    let flags = [
        options.all_namespaces.then(|| "--all-namespaces".into()),
        options.no_headers.then(|| "--no-headers".into()),
        options.selector.as_ref().map(|selector| format!("--selector={selector}")),
        format.map(|format| format!("--output={}", format.get_name())),
    ];
    flags.into_iter().flatten().collect()
}

pub async fn print_config(options: Options, speed: f64) -> Result<Outcome> {
    let syntax = Syntax::of(&options)?.unwrap_or(Syntax::Yaml);
    let (config, is_served_here) = configure(options, speed).await?;
    syntax.print(&config)?;
    std::io::stdout().flush()?;
    if is_served_here {
        note(
            "The kubeconfig works until this command is stopped. One made with --server lasts as long as that server.",
        );
        tokio::signal::ctrl_c().await?;
    }
    Ok(Outcome::Sound)
}

/// Also returns whether this process serves what it points to.
async fn configure(options: Options, speed: f64) -> Result<(Value, bool)> {
    let mut session = Session::open_files_or_server(options).await?;
    let status = session.client.status(StatusRequest {}).await?.into_inner();
    let picked = match Vec::from_iter(status.clusters.iter().filter(|it| it.picked))[..] {
        [_] if status.clusters.len() == 1 => String::new(),
        [only] => format!("/clusters/{}", only.name),
        _ => return Err(Error::invalid("kubectl shows one cluster").advise("name it with --cluster")),
    };
    let range = status.from.zip(status.to).ok_or_else(|| Error::new(ErrorKind::OutOfRange, "the record is empty"))?;
    let at = match session.moment().await?.and_then(|at| at.point) {
        Some(point::Point::Time(time)) if !(range.0..=range.1).contains(&time) => {
            return Err(outside_record(time, range));
        }
        Some(point::Point::Time(time)) => time,
        Some(point::Point::Seq(seq)) => {
            let record = session.client.get_record(GetRecordRequest { seq }).await?.into_inner().record;
            record.and_then(|record| record.time).unwrap_or(range.1)
        }
        None => range.1,
    };
    let past = Past { at, speed: check_speed(speed)? };
    let (url, Credentials { token, authority }) = match (session.fleet.clone(), &session.options.server) {
        (Some(fleet), _) => {
            let (door, certificate) = Door::for_owners_kubectl().await?;
            let found = (
                door.url(),
                Credentials { token: door.read_token().map(String::from), authority: Some(certificate.into()) },
            );
            tokio::spawn(serve_past(fleet, door));
            found
        }
        (None, url) => {
            let credentials = Credentials::of(&session.options)?;
            (credentials.full_url(url.as_deref().unwrap_or_default()), credentials)
        }
    };
    if token.is_some() && !url.starts_with("https:") {
        return Err(Error::invalid("kubectl shows a token only over TLS").advise("use an https:// URL, or --store"));
    }
    note(&format!("As of {}", full(Some(at))));
    let authority = authority.map(|pem| base64::engine::general_purpose::STANDARD.encode(pem));
    let mut cluster = json!({"server": format!("{}{picked}{past}", url.trim_end_matches('/'))});
    authority.into_iter().for_each(|authority| cluster["certificate-authority-data"] = authority.into());
    let user = token.map_or(json!({}), |token| json!({"token": token.trim()}));
    let context = json!({"cluster": "kubetwin", "user": "kubetwin", "namespace": session.options.namespace.as_deref().unwrap_or("default")});
    let config = json!({"apiVersion": "v1", "kind": "Config", "current-context": "kubetwin",
        "clusters": [{"name": "kubetwin", "cluster": cluster}],
        "users": [{"name": "kubetwin", "user": user}],
        "contexts": [{"name": "kubetwin", "context": context}]});
    Ok((config, session.fleet.is_some()))
}

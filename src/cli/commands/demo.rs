//! `demo`: imports a recording that ships with the binary, and runs real commands against it.

use std::io::IsTerminal;

use clap::Parser;

use crate::cli::Outcome;
use crate::cli::args::{Cli, Options};
use crate::cli::table::say;
use crate::error::Result;
use crate::twin::Twin;

const RECORDING: &[u8] = include_bytes!("../../../tests/data/incidents/watch.jsonl.zst");

const TOUR: [(&str, &str); 3] = [
    ("What went wrong?", "incidents"),
    (
        "Why were these pods Pending at 13:23:49 UTC? They have since been deleted.",
        "why pod/ignoring-5cbc6c8555-f2jjb -n web --at 2027-01-02T13:23:49Z",
    ),
    ("And what did a node's outage leave behind?", "skew deployment/cart -n checkout --from 2027-01-02T13:24:00Z"),
];

const FURTHER: [&str; 7] = [
    "why deployment/worker -n batch --at 2027-01-02T13:22:51Z",
    "get pods -A --at 2027-01-02T13:23:01Z",
    "timeline pod/redis-0 -n cache",
    "startup -A",
    "lifecycle -n games --at 2027-01-02T13:21:02Z",
    "whatif --lose-zone zone-a",
    "report",
];

pub async fn run(listen: Option<String>, options: &Options) -> Result<Outcome> {
    let cache = || dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("kubetwin").join("demo");
    let store = options.store.clone().unwrap_or_else(cache);
    // A server that holds the demo's store has the recording already.
    if options.store.is_some() || !Twin::is_held(&store) {
        let twin = super::serve::take_store(&store, None, Default::default())?;
        twin.import(RECORDING, None)?;
        twin.maintain()?;
    }
    say("This is six minutes of a real five-node cluster, recorded while faults were injected.")?;
    for (story, command) in TOUR {
        say("")?;
        say(&format!("# {story}"))?;
        say(&format!("$ kubetwin {command}"))?;
        let Cli { command, options } = Cli::parse_from(["kubetwin"].into_iter().chain(command.split(' ')));
        super::read(command, Options { store: Some(store.clone()), ..options }).await?;
    }
    say("")?;
    say("# There is more in the recording. Go on from here:")?;
    say(&format!("export KUBETWIN_STORE='{}'", store.display().to_string().replace('\'', r"'\''")))?;
    FURTHER.iter().try_for_each(|command| say(&format!("kubetwin {command}")))?;
    let listen = listen.or(std::io::stdout().is_terminal().then(|| "127.0.0.1:0".into()));
    let Some(listen) = listen.filter(|_| !Twin::is_held(&store)) else {
        return say("# For the web page: kubetwin serve").map(|()| Outcome::Sound);
    };
    say("")?;
    say("# The web page is served until you press Ctrl-C.")?;
    let Cli { command, options } = Cli::parse_from(["kubetwin", "serve", &format!("--listen={listen}")]);
    Box::pin(super::run(Cli { command, options: Options { store: Some(store), ..options } })).await
}

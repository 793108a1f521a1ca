//! `demo`: imports a recording that ships with the binary, and runs real commands against it.

use clap::Parser;

use crate::cli::Outcome;
use crate::cli::args::{Cli, Options};
use crate::cli::table::say;
use crate::error::Result;
use crate::twin::Twin;

const RECORDING: &[u8] = include_bytes!("../../../tests/data/incidents/watch.jsonl.zst");

const TOUR: [(&str, &str); 4] = [
    (
        "At 13:25:30 UTC two of the six checkout pods were not ready. They have since been deleted.",
        "get pods -n checkout -o wide --at 2027-01-02T13:25:30Z",
    ),
    (
        "Nothing says that their containers failed. Their node had gone silent.",
        "conditions -n checkout --at 2027-01-02T13:25:30Z",
    ),
    ("This is what happened to that node.", "timeline node/b1 --from 2027-01-02T13:25:00Z"),
    ("The pods were replaced in the other zones, and b1 came back empty.", "skew deployment/cart -n checkout"),
];

const FURTHER: [&str; 4] = [
    "get pods -A --at 2027-01-02T13:23:01Z",
    "timeline pod/redis-0 -n cache",
    "conditions pod/embedder -n ml --at 2027-01-02T13:20:33Z",
    "replay -n batch --speed 10",
];

pub async fn run(options: &Options) -> Result<Outcome> {
    let cache = || dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("kubetwin").join("demo");
    let store = options.store.clone().unwrap_or_else(cache);
    // A server that holds the demo's store has the recording already.
    if options.store.is_some() || !Twin::is_held(&store) {
        let twin = super::serve::take_store(&store, Default::default())?;
        twin.import(zstd::Decoder::new(RECORDING)?, None)?;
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
    Ok(Outcome::Sound)
}

//! `status` and `verify`.

use indicatif::BinaryBytes;

use crate::api::{Shipment, StatusRequest, StatusResponse, VerifyRequest};
use crate::cli::Outcome;
use crate::cli::connect::Session;
use crate::cli::output::{self, Syntax, count, full};
use crate::cli::table::{Table, say};
use crate::error::Result;
use crate::time;

pub async fn status(session: &mut Session) -> Result<()> {
    let status = session.client.status(StatusRequest {}).await?.into_inner();
    if let Some(syntax) = Syntax::of(&session.options)? {
        return syntax.print(&status);
    }
    if status.clusters.iter().filter(|it| it.picked).count() == 1 {
        describe(&status)?;
    }
    let mut table = Table::new(&session.options, &["CLUSTER", "FROM", "TO", "RECORDS", "PROBLEM"]);
    for it in status.clusters.iter().filter(|it| status.clusters.len() > 1 || !it.problem.is_empty()) {
        let [from, to] = [it.from, it.to].map(|time| time.map(|time| full(Some(time))).unwrap_or_default());
        table.push([it.name.clone(), from, to, it.records.to_string(), it.problem.clone()]);
    }
    table.print()
}

fn describe(status: &StatusResponse) -> Result<()> {
    match status.from.zip(status.to) {
        Some((from, to)) => say(&format!(
            "Range:    {} to {} ({})",
            full(Some(from)),
            full(Some(to)),
            time::age(to.seconds - from.seconds)
        )),
        None => say("Range:    empty"),
    }?;
    let kinds: Vec<_> = status.kinds.iter().map(|(kind, records)| format!("{kind} {records}")).collect();
    say(format!("Records:  {}{}{}", status.records, if kinds.is_empty() { "" } else { ", about " }, kinds.join(", "))
        .trim_end())?;
    let (segments, checkpoints) = (count(status.segments, "segment"), count(status.checkpoints, "checkpoint"));
    let (size, unsealed) =
        (BinaryBytes(status.store_bytes()), if status.write_ahead_bytes > 0 { "the write-ahead file, " } else { "" });
    say(&format!("Size:     {size} in {unsealed}{segments} and {checkpoints}, format {}", status.format))?;
    status
        .expired_until
        .map(|time| say(&format!("Expired:  what was recorded before {}", full(Some(time)))))
        .transpose()?;
    match status.archived {
        Some(Shipment { time: None, .. }) => say("Archive:  not reached since the server started")?,
        Some(Shipment { time, last_seq }) => {
            let waiting = count(status.last_seq.saturating_sub(last_seq), "record");
            say(&format!("Archive:  has everything from before {}; {waiting} to go", full(time)))?
        }
        None => {}
    }
    say(&format!("Gaps:     {}", if status.gaps.is_empty() { "none".into() } else { status.gaps.len().to_string() }))?;
    status.gaps.iter().try_for_each(|gap| say(&format!("  {}", output::gap(gap))))
}

pub async fn verify(session: &mut Session) -> Result<()> {
    let report = session.client.verify(VerifyRequest {}).await?.into_inner();
    if !report.damage.is_empty() {
        session.outcome = Outcome::Flawed;
    }
    if let Some(syntax) = Syntax::of(&session.options)? {
        return syntax.print(&report);
    }
    let verdict = if report.damage.is_empty() { "no damage" } else { "the log is damaged" };
    say(&format!("Read {} in {}: {verdict}.", count(report.records, "record"), count(report.files, "file")))?;
    let mut table = Table::new(&session.options, &["FILE", "FROM", "TO", "RECORDS LOST"]);
    for damage in report.damage {
        table.push([damage.file, full(damage.from), full(damage.to), damage.records.to_string()]);
    }
    table.print()?;
    report.notes.iter().try_for_each(|note| say(&format!("Note: {note}.")))
}

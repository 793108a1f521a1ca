//! `why`.

use crate::analysis::words::{duration, listed};
use crate::api::{WhyRequest, WhyResponse};
use crate::cli::args::kind_and_name;
use crate::cli::connect::Session;
use crate::cli::output::{Standing, Syntax, clock, count};
use crate::cli::table::{say, say_wrapped};
use crate::error::Result;
use crate::time::Time;

const AVAILABILITY_SHOWN: usize = 8;

pub async fn run(session: &mut Session, words: &[String]) -> Result<()> {
    let ((kind, name), at) = (kind_and_name(words), session.moment().await?);
    let reply = session
        .client
        .why(WhyRequest { kind: kind.into(), scope: Some(session.options.scope(name)), at })
        .await?
        .into_inner();
    let mut standing = Standing::default();
    standing.add(reply.moment.clone());
    if let Some(syntax) = Syntax::of(&session.options)? {
        return syntax.print(&reply);
    }
    standing.announce();
    print(&reply, standing.time())
}

fn section(title: &str, rows: impl IntoIterator<Item = (String, String)>) -> Result<()> {
    for (number, (lead, text)) in rows.into_iter().enumerate() {
        (number == 0).then(|| say("").and_then(|()| say(title))).transpose()?;
        say_wrapped(&format!("  {lead}"), &text)?;
    }
    Ok(())
}

fn print(reply: &WhyResponse, now: Time) -> Result<()> {
    let at = |time| format!("{:8}  ", clock(time, now));
    let between = |start: Option<Time>, end: Option<Time>| {
        duration(end.unwrap_or(now).as_nanos() - start.unwrap_or(now).as_nanos())
    };
    say_wrapped("", &reply.summary)?;
    if !reply.cause.is_empty() {
        let since =
            reply.since.map(|_| format!(", since {} ({} ago)", clock(reply.since, now), between(reply.since, None)));
        say("")?;
        say(&format!("Cause: {}{}", reply.cause, since.unwrap_or_default()))?;
        let outside = if reply.cause_lies_outside { "The record does not show what is behind this. " } else { "" };
        say_wrapped("Next:  ", &format!("{outside}{}", reply.next))?;
        section(
            "Evidence:",
            reply.evidence.iter().map(|it| (at(it.time), format!("{} [record {}]", it.text, it.seq))),
        )?;
    }
    let names = |it: &crate::api::Company| {
        listed(
            it.pods.iter().map(String::as_str).chain(std::iter::repeat("")).take(it.count as usize),
            it.pods.len().min(3),
        )
    };
    section(
        "Affected at the time:",
        reply
            .others
            .iter()
            .map(|it| (String::new(), format!("{} {}: {}", count(it.count, "pod"), it.relation, names(it)))),
    )?;
    let by = |actor: &str| if actor.is_empty() { String::new() } else { format!(", by {actor}") };
    let changes = reply.before.iter().filter_map(|it| {
        Some((
            at(it.time),
            format!("{}: {}{} [record {}]", it.subject.as_ref()?.key(), it.summary, by(&it.actor), it.seq),
        ))
    });
    section("Changed just before:", changes)?;
    section(
        "Earlier:",
        reply
            .earlier
            .iter()
            .map(|it| (at(it.start), format!("{} for {}. {}", it.cause, between(it.start, it.end), it.summary))),
    )?;
    let recent = reply
        .availability
        .iter()
        .enumerate()
        .filter(|(at, it)| at + AVAILABILITY_SHOWN >= reply.availability.len() || !it.scaled_by.is_empty());
    let scaled = |by_whom: &str| if by_whom.is_empty() { String::new() } else { format!(", scaled by {by_whom}") };
    section(
        "Ready against desired:",
        recent.map(|(_, it)| (at(it.time), format!("{}/{}{}", it.ready, it.desired, scaled(&it.scaled_by)))),
    )
}

//! `incidents` and `report`.

use std::io::Write;

use crate::analysis::cause::Cause;
use crate::analysis::words::{clipped, duration};
use crate::api::{GetIncidentsRequest, GetReportRequest, Incident, WatchIncidentsRequest};
use crate::cli::Outcome;
use crate::cli::args::{Options, kind_and_name};
use crate::cli::connect::Session;
use crate::cli::output::{self, Standing, Syntax, clock, joined, note};
use crate::cli::table::{Table, say};
use crate::error::{Error, Result};
use crate::time::Time;

const SEVERITIES: [&str; 3] = ["critical", "major", "minor"];
const HEADINGS: [&str; 7] = ["ID", "SEVERITY", "START", "FOR", "ENDED", "CAUSE", "SUMMARY"];

pub async fn run(session: &mut Session, words: &[String], fail_on: &[String]) -> Result<()> {
    let is_known =
        |word: &&String| SEVERITIES.contains(&word.as_str()) || Cause::ALL.iter().any(|cause| cause.code() == *word);
    if let Some(word) = fail_on.iter().find(|word| !is_known(word)) {
        return Err(Error::invalid(format!("{word:?} is neither a severity nor a cause"))
            .advise("use critical, major, minor, or a cause such as crash-loop"));
    }
    let ((from, to), options) = (session.span().await?, session.options.everywhere_by_default());
    let request = GetIncidentsRequest { scope: Some(options.scope(kind_and_name(words).1)), from, to };
    let (reply, standing) = joined(session.client.get_incidents(request).await, |it| &mut it.moment).await?;
    let rank = |severity: &str| SEVERITIES.iter().position(|it| *it == severity);
    if reply.incidents.iter().any(|it| fail_on.iter().any(|word| *word == it.cause || rank(word) >= rank(&it.severity)))
    {
        session.outcome = Outcome::Flawed;
    }
    if let Some(syntax) = Syntax::of(&options)? {
        return syntax.print(&reply);
    }
    standing.announce();
    let spans_clusters = reply.incidents.iter().any(|it| !it.cluster.is_empty());
    let mut table =
        Table::new(&options, &Vec::from_iter(spans_clusters.then_some("CLUSTER").into_iter().chain(HEADINGS)));
    for incident in &reply.incidents {
        let cluster = spans_clusters.then(|| incident.cluster.clone());
        table.push(cluster.into_iter().chain(row(incident, standing.time(), &options)));
    }
    table.print()?;
    note(if reply.incidents.is_empty() {
        "No incidents."
    } else if spans_clusters {
        "`kubetwin report ID --cluster NAME` writes one up."
    } else {
        "`kubetwin report ID` writes one up; `kubetwin why` explains a pod, workload or node."
    });
    Ok(())
}

fn row(incident: &Incident, now: Time, options: &Options) -> [String; 7] {
    let follows = if incident.follows.is_empty() { String::new() } else { format!("After {}: ", incident.follows) };
    [
        incident.id.clone(),
        incident.severity.clone(),
        clock(incident.start, now),
        duration(incident.end.or(incident.as_of).unwrap_or(now).as_nanos() - incident.start.unwrap_or(now).as_nanos()),
        if incident.end.is_none() { "open".into() } else { incident.outcome.clone() },
        incident.cause.clone(),
        clipped(&(follows + &incident.summary), if options.is_wide() { usize::MAX } else { 100 }),
    ]
}

pub async fn follow(session: &mut Session, words: &[String]) -> Result<()> {
    let options = session.options.everywhere_by_default();
    let request = WatchIncidentsRequest { scope: Some(options.scope(kind_and_name(words).1)) };
    let mut pages = session.client.watch_incidents(request).await?.into_inner();
    let (mut table, mut standing) = (Table::new(&options, &HEADINGS), Standing::default());
    while let Some(page) = pages.message().await? {
        standing.add(page.moment);
        for incident in &page.incidents {
            match Syntax::of(&options)? {
                Some(_) => std::io::stdout().write_all(output::json_line(incident)?.as_bytes())?,
                None => table.push(row(incident, standing.time(), &options)),
            }
        }
        table.print()?;
    }
    Ok(())
}

pub async fn report(session: &mut Session, incident: Option<String>) -> Result<()> {
    let ((from, to), options) = (session.span().await?, session.options.everywhere_by_default());
    let request = GetReportRequest { incident: incident.unwrap_or_default(), scope: Some(options.scope("")), from, to };
    let reply = session.client.get_report(request).await?.into_inner();
    match Syntax::of(&options)? {
        Some(syntax) => syntax.print(&reply),
        None => reply.markdown.lines().try_for_each(say),
    }
}

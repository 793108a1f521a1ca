//! `timeline` and `replay`: changes, oldest first.

use std::io::Write;

use crate::analysis::describe::describe;
use crate::api::{Change, Event, GetTimelineRequest, ReplayRequest};
use crate::cli::args::{Options, kind_and_name, kind_or_both};
use crate::cli::connect::Session;
use crate::cli::output::{self, Document, Standing, Syntax, note};
use crate::cli::table::Table;
use crate::error::Result;
use crate::event::kinds;

pub async fn timeline(session: &mut Session, words: &[String]) -> Result<()> {
    let (kind, name) = kind_and_name(words);
    let kind = if kind.is_empty() { kinds::POD } else { kind };
    let ((from, to), options) = (session.span().await?, &session.options);
    let request = GetTimelineRequest { kind: kind.into(), scope: Some(options.scope(name)), from, to };
    let mut pages = session.client.get_timeline(request).await?.into_inner();
    let mut document = Syntax::of(options)?.map(|syntax| Document::new(syntax, "entries"));
    let is_one_object = [kinds::POD, kinds::NODE].into_iter().any(|single| kinds::is_named(single, kind));
    let (mut rows, mut standing) = (Rows::new(options, !is_one_object || options.all_namespaces), Standing::default());
    while let Some(page) = pages.message().await? {
        standing.add(page.moment);
        match &mut document {
            Some(document) => document.extend(&page.entries)?,
            None => rows.print(&page.entries)?,
        }
    }
    match document {
        Some(document) => return document.finish(&standing),
        None if rows.day.is_none() => note("Nothing changed in that span."),
        None => {}
    }
    Ok(())
}

pub async fn replay(session: &mut Session, words: &[String], speed: Option<f64>, follow: bool) -> Result<()> {
    let (kind, name) = kind_or_both(words);
    let ((from, to), options) = (session.span().await?, session.options.everywhere_by_default());
    let (scope, speed) = (Some(options.scope(name)), speed.unwrap_or_default());
    let request = ReplayRequest { kind: kind.into(), scope, from, to, speed, follow, after_seq: None };
    let mut pages = session.client.replay(request).await?.into_inner();
    let (syntax, mut rows, mut standing) = (Syntax::of(&options)?, Rows::new(&options, true), Standing::default());
    let mut out = output::stdout();
    while let Some(page) = pages.message().await? {
        standing.add(page.moment);
        match syntax {
            Some(Syntax::Json) => page
                .changes
                .iter()
                .try_for_each(|it| Result::<_>::Ok(out.write_all(output::json_line(it)?.as_bytes())?))?,
            Some(yaml) => {
                page.changes.iter().try_for_each(|it| Result::<_>::Ok(write!(out, "---\n{}", yaml.render(it)?)?))?
            }
            None => rows.print(&page.changes)?,
        }
        out.flush()?;
    }
    Ok(())
}

struct Rows<'a> {
    options: &'a Options,
    names_objects: bool,
    table: Table,
    /// Of the last row.
    day: Option<String>,
}

impl<'a> Rows<'a> {
    fn new(options: &'a Options, names_objects: bool) -> Self {
        let headings =
            [Some("TIME"), Some("RECORD"), names_objects.then_some("OBJECT"), options.is_wide().then_some("UID")];
        let headings: Vec<_> = headings.into_iter().flatten().chain(["WHAT"]).collect();
        Self { options, names_objects, table: Table::new(options, &headings), day: None }
    }

    fn print(&mut self, changes: &[Change]) -> Result<()> {
        let is_condition = |change: &Change| change.family == "condition" && !self.options.is_wide();
        for row in changes.chunk_by(|a, b| a.seq == b.seq && is_condition(a) && is_condition(b)) {
            let change = &row[0];
            let (time, subject) = (change.time.unwrap_or_default(), change.subject.clone().unwrap_or_default());
            let day = Some(output::local(time, "%F (%Z)"));
            if day != self.day {
                self.table.print()?;
                note(&format!("On {}", day.as_deref().unwrap_or_default()));
                self.day = day;
            }
            let mut object = format!("{}/{}", subject.kind.to_lowercase(), subject.name);
            if self.options.all_namespaces && !subject.namespace.is_empty() {
                object = format!("{} {object}", subject.namespace);
            }
            let mut what = if row.len() > 1 { without_messages(row) } else { change.summary.clone() };
            what.extend((!change.actor.is_empty()).then(|| format!(" [by {}]", change.actor)));
            what.extend(change.inferred.then_some(" [inferred]"));
            let cells = [Some(output::local(time, "%T%.3f")), Some(change.seq.to_string())];
            let optional = [self.names_objects.then_some(object), self.options.is_wide().then_some(subject.uid)];
            self.table.push(cells.into_iter().chain(optional).flatten().chain([what]));
        }
        self.table.print()
    }
}

/// The conditions that one write changed, on one line.
fn without_messages(changes: &[Change]) -> String {
    let brief =
        |change: &Change| change.event.clone().map(|event| describe(&Event { message: String::new(), ..event }, None));
    changes.iter().filter_map(brief).collect::<Vec<_>>().join(", ")
}

//! `get`: objects as kubectl would have printed them.

use std::io::Write;

use rayon::prelude::*;

use super::report_none;
use crate::analysis::describe::describe;
use crate::analysis::table::columns;
use crate::api::{GetObjectsRequest, GetObjectsResponse, GetRecordRequest, Object};
use crate::cli::args::{Format, Options};
use crate::cli::connect::Session;
use crate::cli::output::{self, Standing, Syntax, note};
use crate::cli::table::{Table, say};
use crate::error::{Error, ErrorKind, Result};
use crate::event::kinds;
use crate::json::{self, Json, LikeKubectl};

const ALL: &str = "pods,services,daemonsets,deployments,replicasets,statefulsets,cronjobs,jobs,clonesets";
const MANAGED_FIELDS: &[&str] = &["metadata", "managedFields"];

#[derive(Clone, Copy)]
pub struct Extras {
    pub managed_fields: bool,
    pub labels: bool,
}

pub async fn run(session: &mut Session, words: &[String], field_selector: &str, extras: Extras) -> Result<()> {
    let wanted = kinds_and_names(words)?;
    if let [("record" | "records", number)] = wanted[..] {
        return record(session, number).await;
    }
    let (at, options) = (session.moment().await?, session.options.clone());
    let is_single = matches!(wanted[..], [(_, name)] if !name.is_empty()) && !options.all_namespaces;
    let has_several_kinds = wanted.iter().any(|(kind, _)| *kind != wanted[0].0);
    let mut printer = Printer {
        options: &options,
        extras,
        is_single,
        has_several_kinds,
        is_namespaced: false,
        printed: 0,
        tables: Vec::new(),
    };
    let mut standing = Standing::default();
    for (kind, name) in wanted {
        let request = GetObjectsRequest {
            kind: kind.into(),
            scope: Some(options.scope(name)),
            at,
            field_selector: field_selector.into(),
            after: None,
        };
        let mut pages = session.client.get_objects(request).await?.into_inner();
        while let Some(GetObjectsResponse { mut moment, items, kind }) = pages.message().await? {
            if items.is_empty() && words == ["all"] {
                moment.iter_mut().for_each(|moment| moment.gaps.retain(|gap| gap.kinds.is_empty()));
            }
            standing.add(moment);
            printer.add(&kind, items, &standing)?;
        }
    }
    printer.finish(&standing)
}

fn kinds_and_names(words: &[String]) -> Result<Vec<(&str, &str)>> {
    if words.iter().any(|word| word.contains('/')) {
        let pairs =
            words.iter().map(|word| word.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty()));
        return pairs
            .collect::<Option<_>>()
            .ok_or_else(|| Error::invalid("write either KIND NAME or KIND/NAME, not both"));
    }
    let names: Vec<_> = if words.len() > 1 { words[1..].iter().map(String::as_str).collect() } else { vec![""] };
    let kinds = if words[0] == "all" { ALL } else { &words[0] }.split(',');
    Ok(kinds.flat_map(|kind| names.iter().map(move |name| (kind, *name))).collect())
}

struct Printer<'a> {
    options: &'a Options,
    extras: Extras,
    /// kubectl prints one named object bare, and anything else as a List.
    is_single: bool,
    has_several_kinds: bool,
    is_namespaced: bool,
    printed: usize,
    tables: Vec<(String, Table)>,
}

impl Printer<'_> {
    fn add(&mut self, kind: &str, items: Vec<Object>, standing: &Standing) -> Result<()> {
        let (hidden, is_single) = (if self.extras.managed_fields { &[] } else { MANAGED_FIELDS }, self.is_single);
        self.is_namespaced |= kinds::lookup(kind).is_none_or(|known| known.namespaced);
        let (count, mut out) = (items.len(), output::stdout());
        let as_json = |printer: &mut LikeKubectl, object: Object, lead: &str| {
            let mut text = Vec::with_capacity(3 * object.json.len());
            text.extend(lead.bytes());
            printer.write(object.json, &mut text).map(|()| text).map_err(|_| undecodable())
        };
        let alone = |object| as_json(&mut LikeKubectl::new(0, hidden), object, "");
        let as_yaml = |object| {
            let value: serde_json::Value = serde_json::from_slice(&alone(object)?).map_err(|_| undecodable())?;
            Ok(if is_single { Syntax::Yaml.render(&value) } else { Syntax::Yaml.render(&[value]) }?.into_bytes())
        };
        let (opening, texts): (_, Result<Vec<_>>) = match self.options.output {
            Some(Format::Json) if is_single => ("", items.into_iter().map(alone).collect()),
            Some(Format::Json) => {
                let lead = |number: usize| if self.printed + number == 0 { "\n        " } else { ",\n        " };
                let texts = items.into_par_iter().with_min_len(24).enumerate().map_init(
                    || LikeKubectl::new(2, hidden),
                    |printer, (number, it)| as_json(printer, it, lead(number)),
                );
                ("{\n    \"apiVersion\": \"v1\",\n    \"items\": [", texts.collect())
            }
            Some(Format::Yaml) => {
                (if is_single { "" } else { "apiVersion: v1\nitems:\n" }, items.into_par_iter().map(as_yaml).collect())
            }
            Some(Format::Name) => (
                "",
                items.iter().map(|it| Ok(format!("{}\n", output::plain(&qualified_name(it))).into_bytes())).collect(),
            ),
            Some(Format::Wide) | None => ("", self.tabulate(kind, items, standing).map(|()| Vec::new())),
        };
        if self.printed == 0 && count > 0 {
            out.write_all(opening.as_bytes())?;
        }
        self.printed += count;
        texts?.iter().try_for_each(|text| out.write_all(text))?;
        Ok(out.flush()?)
    }

    fn tabulate(&mut self, kind: &str, items: Vec<Object>, standing: &Standing) -> Result<()> {
        let columns = columns(kind);
        let shown = if self.options.is_wide() { columns.headings.len() } else { columns.narrow };
        let Some(first) = items.first().and_then(|first| first.subject.as_ref()) else { return Ok(()) };
        if self.tables.last().is_none_or(|(last, _)| last != kind) {
            let headings: Vec<_> =
                columns.headings[..shown].iter().copied().chain(self.extras.labels.then_some("LABELS")).collect();
            let is_namespaced = kinds::lookup(kind).map_or(!first.namespace.is_empty(), |known| known.namespaced);
            let new = if is_namespaced { Table::namespaced } else { Table::new };
            self.tables.push((kind.into(), new(self.options, &headings)));
        }
        let row = |object: Object| {
            let (subject, name) = (object.subject.clone().unwrap_or_default(), qualified_name(&object));
            read(object, |object| {
                let mut cells = (columns.cells)(object, standing.time());
                cells.truncate(shown);
                if self.has_several_kinds && kind != kinds::EVENT {
                    cells[0] = name;
                }
                cells.extend(self.extras.labels.then(|| labels(object)));
                (subject.namespace, cells)
            })
        };
        let rows = items.into_par_iter().with_min_len(16).map(row).collect::<Result<Vec<_>>>()?;
        for (_, table) in self.tables.last_mut().into_iter() {
            rows.iter().for_each(|(namespace, cells)| table.push_in(namespace, cells));
        }
        Ok(())
    }

    fn finish(self, standing: &Standing) -> Result<()> {
        const JSON_END: &str =
            "],\n    \"kind\": \"List\",\n    \"metadata\": {\n        \"resourceVersion\": \"\"\n    }\n}\n";
        const YAML_END: &str = "kind: List\nmetadata:\n  resourceVersion: \"\"\n";
        let mut out = std::io::stdout();
        match (self.options.output, self.printed) {
            (_, 0) if self.is_single => {
                return Err(Error::new(ErrorKind::DataLoss, "it may be among the damaged records"));
            }
            (Some(Format::Json), _) if self.is_single => writeln!(out)?,
            (Some(Format::Json), 0) => write!(out, "{{\n    \"apiVersion\": \"v1\",\n    \"items\": [{JSON_END}")?,
            (Some(Format::Json), _) => write!(out, "\n    {JSON_END}")?,
            (Some(Format::Yaml), 0) => write!(out, "apiVersion: v1\nitems: []\n{YAML_END}")?,
            (Some(Format::Yaml), _) if !self.is_single => write!(out, "{YAML_END}")?,
            (Some(Format::Yaml | Format::Name), _) => {}
            (Some(Format::Wide) | None, printed) => {
                standing.announce();
                if printed == 0 {
                    report_none(
                        "resources",
                        &Options {
                            all_namespaces: self.options.all_namespaces || !self.is_namespaced,
                            ..self.options.clone()
                        },
                    );
                }
                for (number, (_, mut table)) in self.tables.into_iter().enumerate() {
                    out.write_all(if number == 0 { b"" } else { b"\n" })?;
                    table.print()?;
                }
            }
        }
        Ok(out.flush()?)
    }
}

fn read<T>(object: Object, read: impl FnOnce(Json) -> T) -> Result<T> {
    json::parse(&mut object.json.into_bytes(), read).map_err(|_| undecodable())
}

fn undecodable() -> Error {
    Error::new(ErrorKind::DataLoss, "the twin sent an object that is not valid JSON")
}

fn qualified_name(object: &Object) -> String {
    object
        .subject
        .as_ref()
        .map(|it| format!("{}/{}", kinds::with_group(&it.kind).to_lowercase(), it.name))
        .unwrap_or_default()
}

fn labels(object: Json) -> String {
    let labels = object.at(&["metadata", "labels"]).string_map();
    let pairs: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    if pairs.is_empty() { "<none>".into() } else { pairs.join(",") }
}

async fn record(session: &mut Session, number: &str) -> Result<()> {
    let seq = number
        .trim_start_matches("seq:")
        .parse()
        .map_err(|_| Error::invalid("name a record by its number: `get record 42`"))?;
    let reply = session.client.get_record(GetRecordRequest { seq }).await?.into_inner();
    if let Some(syntax) = Syntax::of(&session.options)? {
        return syntax.print(&reply);
    }
    let record = reply.record.unwrap_or_default();
    let time = record.time.map(|time| output::local(time, "%F %T%.f %Z")).unwrap_or_default();
    say(&format!("Record {seq}, at {time}{}", if record.inferred { " (inferred)" } else { "" }))?;
    let by = if record.actor.is_empty() { String::new() } else { format!(", by {}", record.actor) };
    say(format!("{}, from {}{by} {}", record.subject.unwrap_or_default().key(), record.source, record.r#type)
        .trim_end())?;
    let mut events = record.events.iter().filter(|event| record.json.is_empty() || !event.is_declaration());
    events.try_for_each(|event| say(&format!("  {:11}{}", event.family(), describe(event, None))))?;
    if !record.json.is_empty() {
        let value: serde_json::Value = serde_json::from_str(&record.json).map_err(|_| undecodable())?;
        say("")?;
        Syntax::Yaml.print(&value)?;
    } else {
        note("It holds no object.");
    }
    Ok(())
}

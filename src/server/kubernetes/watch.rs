//! A watch: what came after the moment, up to the end of the record.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::form::{Form, LIST_VERSION};
use super::query::{Query, Target};
use super::{Part, discovery};
use crate::analysis::fields::FieldSelector;
use crate::api::Object;
use crate::error::Result;
use crate::event::WatchType;
use crate::event::key::Key;
use crate::json;
use crate::server::streaming::Outlet;
use crate::time::Time;
use crate::twin::{ObjectChange, Page, Reading};
use crate::view::selector::Selector;

const TIMEOUT_SECONDS_MAX: u64 = 86_400;

/// The lines to send, each with the time at which it happened.
type Lines = Vec<(Time, Vec<u8>)>;

pub async fn replay(reading: Arc<Reading>, query: Query, target: Target, mut outlet: Outlet<Part>) -> Result<()> {
    let (past, timeout) = (query.past, query.number("timeoutSeconds")?.map(|it| it.min(TIMEOUT_SECONDS_MAX)));
    let (began, is_resumed) = (Instant::now(), !matches!(query.get("resourceVersion"), "" | "0" | LIST_VERSION));
    let mut pages = Some(outlet.compute(move || lines(&reading, &query, target)).await?);
    let send = async {
        // This sends the response's head, which a client waits for.
        outlet.send(Part::default()).await?;
        let mut origin = (!is_resumed).then_some(past.at);
        while let Some(lines) = outlet.pull(&mut pages).await? {
            for (time, text) in lines {
                if past.speed > 0.0 {
                    let passed = (time.as_nanos() - origin.get_or_insert(time).as_nanos()) as f64 / 1e9;
                    outlet.rest(sleep_until(began + Duration::from_secs_f64(passed.max(0.0) / past.speed))).await;
                }
                outlet.send(Part { text, ..Part::default() }).await?;
            }
        }
        // A client that keeps a cache would otherwise ask again at once.
        if timeout.is_some() {
            outlet.rest(std::future::pending::<()>()).await;
        }
        Ok(())
    };
    match timeout {
        Some(seconds) => timeout_at(began + Duration::from_secs(seconds), send).await.unwrap_or(Ok(())),
        None => send.await,
    }
}

fn lines(reading: &Arc<Reading>, query: &Query, target: Target) -> Result<impl Iterator<Item = Result<Lines>> + use<>> {
    let (at, form) = (query.past.at, Form::new(discovery::find(reading, query.past.at, &target)?, query));
    let fields = FieldSelector::parse(&form.resource.kind, query.get("fieldSelector"))?;
    let name = fields.required("metadata.name").unwrap_or(&target.name).to_owned();
    let existing =
        reading.objects(query.objects(&form.resource.kind, &Target { name: String::new(), ..target.clone() }))?.1;
    let changes =
        reading.object_changes(Key::new(&form.resource.kind, &target.namespace, &name), &fields, at.as_nanos())?;

    let announces = query.is_set("sendInitialEvents");
    let bookmark = json!({"kind": form.resource.bare_kind(), "apiVersion": form.resource.api_version,
        "metadata": {"resourceVersion": LIST_VERSION, "annotations": {"k8s.io/initial-events-end": "true"}}});
    let mut bookmark = announces.then(|| (at, line("BOOKMARK", bookmark.to_string().as_bytes())));
    let version = query.get("resourceVersion").parse().ok().filter(|version| *version > 0 && !announces);
    let mut client =
        Client { form, labels: query.get("labelSelector").parse()?, fields, name, version, known: HashMap::default() };

    let as_change = move |it: Object| ObjectChange {
        time: at,
        subject: it.subject.unwrap_or_default(),
        json: it.json,
        is_removal: false,
    };
    let existing = existing.map(move |page| Ok((true, page?.items.into_iter().map(as_change).collect())));
    let changes = changes.map(|page| page.map(|Page { items, .. }| (false, items)));
    Ok(existing.chain([Ok((false, Vec::new()))]).chain(changes).map(move |page| {
        let (is_initial, changes) = page?;
        let mut lines: Lines = bookmark.take_if(|_| !is_initial).into_iter().collect();
        changes.into_iter().for_each(|change| client.tell(change, is_initial, &mut lines));
        Ok(lines)
    }))
}

/// What one client watches, and has been told.
struct Client {
    form: Form,
    labels: Selector,
    fields: FieldSelector,
    name: String,
    /// It has the objects of the moment, and their changes up to this version.
    version: Option<u128>,
    /// By namespace and name: the UID, and a hash of the content.
    known: HashMap<(String, String), (String, u64)>,
}

impl Client {
    fn tell(&mut self, change: ObjectChange, is_initial: bool, lines: &mut Lines) {
        let ObjectChange { time, subject, json: text, is_removal } = change;
        let read = |object: json::Json| {
            let metadata = object.get("metadata");
            let matches = self.labels.matches(&metadata.get("labels").string_map()) && self.fields.matches(object);
            (matches, metadata.get("resourceVersion").str().parse::<u128>().ok())
        };
        let (matches, version) = json::parse(&mut text.clone().into_bytes(), read).unwrap_or_default();
        let is_shown = matches && !is_removal && [&subject.name, ""].contains(&&*self.name);
        let (place, mark) = ((subject.namespace, subject.name), foldhash::fast::FixedState::default().hash_one(&text));
        let before = match is_shown {
            true => self.known.insert(place.clone(), (subject.uid.clone(), mark)),
            false => self.known.remove(&place),
        };
        if self.version.is_some_and(|seen| is_initial || version.is_some_and(|version| version <= seen)) {
            return;
        }
        let stub = |uid: &str| {
            let metadata = json!({"namespace": place.0, "name": place.1, "uid": uid});
            json!({"kind": self.form.resource.bare_kind(), "apiVersion": self.form.resource.api_version, "metadata": metadata})
        };
        let mut send =
            |kind: WatchType, text: String| lines.push((time, line(kind.name(), &self.form.single(text, time))));
        match before {
            None if is_shown => send(WatchType::Added, text),
            None => {}
            Some((uid, _)) if !is_shown => {
                send(WatchType::Deleted, if text.is_empty() { stub(&uid).to_string() } else { text })
            }
            // The removal of the name's earlier holder was not seen.
            Some((uid, _)) if uid != subject.uid => {
                send(WatchType::Deleted, stub(&uid).to_string());
                send(WatchType::Added, text);
            }
            Some((_, known)) if known == mark => {}
            Some(_) => send(WatchType::Modified, text),
        }
    }
}

fn line(kind: &str, object: &[u8]) -> Vec<u8> {
    [format!(r#"{{"type":"{kind}","object":"#).as_bytes(), object, b"}\n"].concat()
}

//! Each new form that the objects of a kind took after a moment, as a watch would have shown them.

use std::sync::Arc;

use super::objects::{evidence, object_json};
use super::steps::Walk;
use super::{Answer, Page, Reading};
use crate::analysis::fields::FieldSelector;
use crate::api::{Record, Subject};
use crate::error::Result;
use crate::event::key::Key;
use crate::event::{Observation, WatchType, kinds};
use crate::json;
use crate::time::Time;
use crate::view::Step;

/// The same form can come twice, as when two sources saw it.
pub struct ObjectChange {
    pub time: Time,
    pub subject: Subject,
    /// Can be empty for a removal.
    pub json: String,
    pub is_removal: bool,
}

impl Reading {
    /// The fields only narrow what is read.
    pub fn object_changes(
        self: &Arc<Self>,
        wanted: Key,
        fields: &FieldSelector,
        after: i64,
    ) -> Result<Answer<ObjectChange>> {
        let (span, reading) = ((after + 1, self.range()?.1), self.clone());
        if wanted.kind == kinds::EVENT {
            return Ok(self.event_changes(wanted.namespace, fields, span));
        }
        let gather = move |mut steps: Vec<Step>| {
            // Evidence is read fastest in order of key.
            steps.sort_by(|a, b| a.key.cmp(&b.key));
            let (mut reader, mut changes) = (reading.snapshot.reader(), Vec::new());
            for step in steps {
                let (uid, json) = match step.life() {
                    Some(life) if life.patches.last().copied().or(life.revision.map(|it| it.seq)) == Some(step.seq) => {
                        (&*life.uid, object_json(&mut reader, &step.key, life)?)
                    }
                    None if step.after.state.removed_by() == Some(step.seq) => {
                        ("", evidence(&mut reader, &step.key, step.seq)?)
                    }
                    _ => continue,
                };
                let (time, subject, is_removal) =
                    (Time::from_nanos(step.time), step.key().subject(uid), step.life().is_none());
                changes.extend(json.map(|json| ObjectChange { time, subject, json, is_removal }));
            }
            changes.sort_by_key(|change| change.time);
            Ok(changes)
        };
        Walk::new(self, self.keys(wanted.kind, wanted.namespace, wanted.name), span).pages(wanted.namespace, gather)
    }

    fn event_changes(
        self: &Arc<Self>,
        namespace: &str,
        fields: &FieldSelector,
        span: (i64, i64),
    ) -> Answer<ObjectChange> {
        let (reading, ranges, namespace) = (self.clone(), self.event_keys(namespace, fields), namespace.to_owned());
        let change = |Record { time, json, r#type, .. }: Record| {
            let name = |event: json::Json| {
                let [namespace, name, uid] = ["namespace", "name", "uid"].map(|it| event.at(&["metadata", it]).str());
                Key::new(kinds::EVENT, namespace, name).subject(uid)
            };
            let subject = json::parse(&mut json.clone().into_bytes(), name).ok()?;
            Some(ObjectChange { time: time?, subject, json, is_removal: r#type == WatchType::Deleted.name() })
        };
        Box::new(self.windows_of(&ranges, span).into_iter().map(move |window| {
            let is_here = |it: &Observation| it.notice().is_some_and(|(home, _)| [home, ""].contains(&&*namespace));
            let found = reading.records(&ranges, window, is_here)?;
            let moment = reading.span_moment(span, (kinds::EVENT, &namespace), &found.doubts.losses);
            Ok(Page { moment, items: found.items.into_iter().filter_map(change).collect() })
        }))
    }
}

//! Get and list.

use std::sync::Arc;

use rayon::prelude::*;

use super::form::Form;
use super::query::{Query, Target};
use super::{Part, discovery};
use crate::api::{GetObjectsRequest, Subject};
use crate::error::{Error, ErrorKind, Result};
use crate::twin::{Page, Reading};

type Parts = Box<dyn Iterator<Item = Result<Part>> + Send>;

pub fn get(reading: &Arc<Reading>, query: &Query, target: &Target) -> Result<Parts> {
    let (now, form) = (query.past.at, Form::new(discovery::find(reading, query.past.at, target)?, query));
    let after = query.get("continue").split_once('/');
    let after =
        after.map(|(namespace, name)| Subject { namespace: namespace.into(), name: name.into(), ..Subject::default() });
    if after.is_none() && query.is_set("continue") {
        return Err(Error::invalid("the continue token is not one of this server's"));
    }
    let (_, mut pages) = reading.objects(GetObjectsRequest { after, ..query.objects(&form.resource.kind, target) })?;
    if !target.name.is_empty() {
        let page = pages.next().transpose()?;
        let found = page.and_then(|Page { moment, mut items }| Some((moment.gaps, items.pop()?)));
        let (gaps, object) =
            found.ok_or_else(|| Error::new(ErrorKind::DataLoss, "it may be among the damaged records"))?;
        return Ok(Box::new([Ok(Part { gaps, text: form.single(object.json, now) })].into_iter()));
    }

    let (limit, mut listed, mut last) = (query.number("limit")?.unwrap_or(u64::MAX) as usize, 0, None::<Subject>);
    let (mut opening, mut is_closed) = (Some(form.opening()), false);
    Ok(Box::new(std::iter::from_fn(move || {
        let mut part = Part { text: opening.take().unwrap_or_default().into_bytes(), ..Part::default() };
        let (mut items, mut has_more) = (Vec::new(), false);
        match pages.next().filter(|_| !is_closed) {
            None if is_closed => return None,
            None => is_closed = true,
            Some(Err(error)) => return Some(Err(error)),
            Some(Ok(page)) => {
                (part.gaps, has_more, items) = (page.moment.gaps, page.items.len() > limit - listed, page.items)
            }
        }
        items.truncate(limit - listed);
        last = items.last().and_then(|object| object.subject.clone()).or(last.take());
        for item in items.into_par_iter().with_min_len(16).map(|it| form.item(it.json, now)).collect::<Vec<_>>() {
            part.text.extend((listed > 0).then_some(b','));
            part.text.extend(item);
            listed += 1;
        }
        if has_more || is_closed {
            let next = last.as_ref().filter(|_| has_more).map(|it| format!("{}/{}", it.namespace, it.name));
            part.text.extend(Form::closing(&next.unwrap_or_default()).bytes());
            (is_closed, pages) = (true, Box::new(std::iter::empty()));
        }
        Some(Ok(part))
    })))
}

//! `diff`.

use crate::analysis::words::clipped;
use crate::api::{GetDiffRequest, ObjectDiff};
use crate::cli::args::kind_or_both;
use crate::cli::connect::Session;
use crate::cli::output::{Document, Standing, Syntax, note};
use crate::cli::table::say;
use crate::error::Result;

pub async fn run(session: &mut Session, words: &[String]) -> Result<()> {
    let ((kind, name), (from, to)) = (kind_or_both(words), session.span().await?);
    let options = if name.is_empty() { session.options.everywhere_by_default() } else { session.options.clone() };
    let mut pages = session
        .client
        .get_diff(GetDiffRequest { kind: kind.into(), scope: Some(options.scope(name)), from, to })
        .await?
        .into_inner();
    let (mut document, mut standing, mut is_empty) =
        (Syntax::of(&options)?.map(|it| Document::new(it, "objects")), Standing::default(), true);
    while let Some(page) = pages.message().await? {
        standing.add(page.moment);
        is_empty &= page.objects.is_empty();
        match &mut document {
            Some(document) => document.extend(&page.objects)?,
            None => page
                .objects
                .iter()
                .try_for_each(|object| print(object, if options.is_wide() { usize::MAX } else { 100 }))?,
        }
    }
    match document {
        Some(document) => return document.finish(&standing),
        None if is_empty => note("Nothing differs."),
        None => {}
    }
    Ok(())
}

fn print(object: &ObjectDiff, most: usize) -> Result<()> {
    let by = |actor: &str| if actor.is_empty() { String::new() } else { format!("   [by {actor}]") };
    let (sign, remark) = match &*object.change {
        "added" => ('+', ""),
        "removed" => ('-', ""),
        "replaced" => ('~', " was replaced by another of its name"),
        _ => ('~', ""),
    };
    say(&format!("{sign} {}{remark}{}", object.subject.clone().unwrap_or_default().key(), by(&object.actor)))?;
    object.fields.iter().try_for_each(|field| {
        let [before, after] = [&field.before, &field.after]
            .map(|value| if value.is_empty() { "(none)".into() } else { clipped(value, most) });
        say(&format!("    {}: {before} -> {after}{}", field.path, by(&field.actor)))
    })
}

//! Small helpers for sentences.

use std::fmt::Display;

use crate::time::{self, SECOND};

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "a", "a and b", "a, b, c and 4 more".
pub fn listed(items: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let mut words: Vec<_> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    words.extend(items.next().map(|next| match items.count() {
        0 => next.to_string(),
        others => format!("{} more", others + 1),
    }));
    match words.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} and {last}", rest.join(", ")),
        _ => words.concat(),
    }
}

pub fn duration(nanos: i64) -> String {
    time::age((nanos + SECOND / 2) / SECOND)
}

pub fn seconds(nanos: i64) -> f64 {
    nanos.max(0) as f64 / SECOND as f64
}

/// The start of a long text, on one line.
pub fn clipped(text: &str, most: usize) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    line.char_indices().nth(most).map_or_else(|| line.clone(), |(end, _)| format!("{}...", &line[..end]))
}

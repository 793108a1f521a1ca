//! Ages and sizes as people type them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// `None` is no limit.
#[derive(Clone, Copy)]
pub struct Limit<T>(pub Option<T>);

/// Below this, a store's own bookkeeping would crowd out the evidence.
const SIZE_MIN: u64 = 1 << 20;

pub fn age(text: &str) -> Result<Limit<Duration>, String> {
    let parse =
        || Duration::try_from(text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?).ok();
    match (text, parse()) {
        ("forever", _) => Ok(Limit(None)),
        (_, Some(age)) if age.as_secs() >= 10 => Ok(Limit(Some(age))),
        _ => Err("write an age of at least 10s as 36h or 7d, or `forever`".into()),
    }
}

pub fn size(text: &str) -> Result<Limit<u64>, String> {
    let (number, unit) = text.split_at(text.find(|it: char| it.is_ascii_alphabetic()).unwrap_or(text.len()));
    let units =
        [("M", 1e6), ("G", 1e9), ("T", 1e12), ("Mi", 2f64.powi(20)), ("Gi", 2f64.powi(30)), ("Ti", 2f64.powi(40))];
    let unit = units.into_iter().find(|(name, _)| *name == unit.trim_end_matches('B'));
    match (text, number.trim().parse::<f64>().ok().zip(unit).map(|(number, (_, unit))| (number * unit) as u64)) {
        ("unlimited", _) => Ok(Limit(None)),
        (_, Some(bytes)) if bytes >= SIZE_MIN => Ok(Limit(Some(bytes))),
        _ => Err("write a size of at least 1MiB as 500MB or 4GiB, or `unlimited`".into()),
    }
}

pub fn delay(text: &str) -> Result<Duration, String> {
    let delay = text.parse::<jiff::SignedDuration>().ok().and_then(|it| Duration::try_from(it).ok());
    delay.filter(|it| (1..=86_400).contains(&it.as_secs())).ok_or("write a delay from 1s to 24h, such as 5m".into())
}

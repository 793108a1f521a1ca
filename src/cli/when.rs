//! Times as people type them.

use std::str::FromStr;
use std::sync::LazyLock;

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, Zoned, civil};

use crate::api::{Point, point};
use crate::error::{Error, Result};
use crate::time::Time;

#[derive(Clone, Copy, Debug)]
pub enum When {
    Exact(Time),
    Local(civil::DateTime),
    /// Its day is found from the record.
    Clock(civil::Time),
    Seq(u64),
}

impl FromStr for When {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let ago = text.strip_suffix("ago").or_else(|| text.strip_prefix('-')).map(str::trim);
        let padded = if text.find(':') == Some(1) { format!("0{text}") } else { text.into() };
        let parsed = match (text.strip_prefix("seq:"), ago) {
            (Some(number), _) => number.parse().ok().map(Self::Seq),
            (_, Some(span)) => span
                .parse::<Span>()
                .ok()
                .and_then(|span| Zoned::now().checked_sub(span).ok())
                .map(|it| Self::Exact(it.timestamp().into())),
            _ => (padded.replace(" UTC", "Z").parse::<Timestamp>().ok().map(|time| Self::Exact(time.into())))
                .or_else(|| padded.parse().ok().filter(|_| text.contains('-')).map(Self::Local))
                .or_else(|| {
                    padded.parse().ok().filter(|_| text.contains(':') && !text.contains(['+', '-'])).map(Self::Clock)
                }),
        };
        parsed
            .ok_or_else(|| "write a time as 2027-01-02T03:12:00Z, '2027-01-02 03:12', 03:12, '15m ago' or seq:N".into())
    }
}

impl When {
    pub fn needs_range(self) -> bool {
        matches!(self, Self::Clock(_))
    }

    /// A clock time means its first occurrence from `after`. Without that it means its last in the
    /// record, or else the one nearest to the record. The zone is slow to find, and often not needed.
    pub fn resolve(self, zone: &LazyLock<TimeZone>, (start, end): (Time, Time), after: Option<Time>) -> Result<Point> {
        let local = match self {
            Self::Seq(seq) => return Ok(Point { point: Some(point::Point::Seq(seq)) }),
            Self::Exact(time) => return Ok(time.into()),
            Self::Local(local) => local,
            Self::Clock(clock) => {
                let day = zone.to_datetime(after.unwrap_or(end).timestamp()).date();
                let days =
                    [day.tomorrow(), Ok(day), day.yesterday()].into_iter().flatten().map(|day| day.to_datetime(clock));
                let distance = |local: &civil::DateTime| {
                    let time = Time::from(zone.to_timestamp(*local).unwrap_or_default());
                    let nearest = after.unwrap_or(time.clamp(start, end));
                    (after > Some(time), time.as_nanos().abs_diff(nearest.as_nanos()))
                };
                days.min_by_key(distance).unwrap_or_default()
            }
        };
        let time = zone.to_ambiguous_timestamp(local).unambiguous().map_err(|_| {
            Error::invalid(format!("{local} happened twice or not at all here, because the clocks changed"))
                .hint(format!("add the offset, as in {local}+01:00"))
        });
        Ok(Time::from(time?).into())
    }
}

//! A point in time, encoded as `google.protobuf.Timestamp`.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;

use crate::api::{Point, point};

pub const SECOND: i64 = 1_000_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
pub struct Time {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

impl Time {
    pub fn from_nanos(nanos: i64) -> Self {
        Self { seconds: nanos.div_euclid(SECOND), nanos: nanos.rem_euclid(SECOND) as i32 }
    }

    pub fn from_seconds(seconds: i64) -> Self {
        Self { seconds, nanos: 0 }
    }

    pub fn now() -> Self {
        // Nanoseconds would only make the log larger.
        let now = Self::from(Timestamp::now());
        Self { nanos: now.nanos / 1_000 * 1_000, ..now }
    }

    /// Since the Unix epoch, as the log counts. Saturates outside the years 1678 to 2261.
    pub fn as_nanos(self) -> i64 {
        self.seconds.saturating_mul(SECOND).saturating_add(self.nanos.into())
    }

    /// Whether a record may have this time: 1970 to 2199, which leaves room for arithmetic.
    pub fn is_recordable(self) -> bool {
        (0..7_258_118_400).contains(&self.seconds) && (0..SECOND).contains(&self.nanos.into())
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::new(self.seconds, self.nanos).unwrap_or(if self.seconds < 0 {
            Timestamp::MIN
        } else {
            Timestamp::MAX
        })
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        let (seconds, nanos) = (time.as_second(), time.subsec_nanosecond());
        if nanos < 0 { Self { seconds: seconds - 1, nanos: nanos + SECOND as i32 } } else { Self { seconds, nanos } }
    }
}

impl FromStr for Time {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The form of nearly every time in an object, at a fraction of the general parser's cost.
        match kubetwin_storage::read_stamp(text.as_bytes()) {
            Some(seconds) => Ok(Self::from_seconds(seconds as i64)),
            None => text.parse::<Timestamp>().map(Self::from),
        }
    }
}

/// RFC 3339 in UTC, with 0, 3, 6 or 9 decimals as protobuf's JSON mapping has it.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let decimals = [(0, SECOND), (3, 1_000_000), (6, 1_000)]
            .into_iter()
            .find_map(|(decimals, unit)| (i64::from(self.nanos) % unit == 0).then_some(decimals));
        write!(f, "{:.*}", decimals.unwrap_or(9), self.timestamp())
    }
}

impl serde::Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Time {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// A length of time as kubectl's AGE column writes it.
pub fn age(seconds: i64) -> String {
    let both = |large: i64, unit: &str, small: i64, small_unit: &str| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{small_unit}"),
    };
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match () {
        _ if seconds < 120 => format!("{}s", seconds.max(0)),
        _ if minutes < 10 => both(minutes, "m", seconds % 60, "s"),
        _ if hours < 3 => format!("{minutes}m"),
        _ if hours < 8 => both(hours, "h", minutes % 60, "m"),
        _ if hours < 48 => format!("{hours}h"),
        _ if days < 8 => both(days, "d", hours % 24, "h"),
        _ if days < 2 * 365 => format!("{days}d"),
        _ if days < 8 * 365 => both(days / 365, "y", days % 365, "d"),
        _ => format!("{}y", days / 365),
    }
}

impl From<Time> for Point {
    fn from(time: Time) -> Self {
        Self { point: Some(point::Point::Time(time)) }
    }
}

impl Point {
    pub fn time(self) -> Option<Time> {
        if let Some(point::Point::Time(time)) = self.point { Some(time) } else { None }
    }
}

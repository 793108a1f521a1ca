//! Where the record is incomplete.

use std::collections::BTreeSet;

use crate::api::{self, Gap};
use crate::event::{CoverageState, kinds};
use crate::time::{MINUTE, Time};

/// Sources that meet within this are taken as one, as are the parts of a file that was split.
const SEAM: i64 = MINUTE;

#[derive(Clone)]
struct Span {
    from: i64,
    to: i64,
    kinds: BTreeSet<String>,
}

pub struct Coverage {
    range: (i64, i64),
    spans: Vec<Span>,
}

impl Coverage {
    pub fn new<'a>(range: (i64, i64), claims: impl IntoIterator<Item = &'a api::Coverage>) -> Self {
        let (mut watched, mut listed) = (Vec::new(), Vec::new());
        for claim in claims {
            let nanos = |time: Option<Time>| time.unwrap_or_default().as_nanos();
            let span =
                Span { from: nanos(claim.from), to: nanos(claim.to), kinds: claim.kinds.iter().cloned().collect() };
            match claim.state() {
                CoverageState::Watched => watched.push(span),
                CoverageState::Listed => listed.push(span),
                CoverageState::Missed | CoverageState::Unspecified => {}
            }
        }
        Self { range, spans: [join(watched), listed].concat() }
    }

    /// The spans in which no source showed the kind, or with no kind, anything at all. A kind that
    /// only clients have appended has none, because clients do not say what they left out.
    pub fn gaps(&self, kind: Option<&str>) -> Vec<Gap> {
        let spans =
            join(self.spans.iter().filter(|span| kind.is_none_or(|kind| span.kinds.contains(kind))).cloned().collect());
        let starts = std::iter::once(self.range.0).chain(spans.iter().map(|span| span.to));
        let ends = spans.iter().map(|span| span.from).chain([self.range.1]);
        let holes = starts.zip(ends).filter(|(from, to)| !spans.is_empty() && to - from > SEAM);
        holes.map(|(from, to)| unwatched(kind, from, to)).collect()
    }

    /// The gaps that bear on an answer about one moment. One that has ended still does if the answer
    /// holds an object not seen since, which may have been changed or deleted meanwhile.
    pub fn gaps_at(&self, kind: &str, at: i64, oldest_sighting: i64) -> Vec<Gap> {
        let mut gaps = self.gaps(Some(kind));
        gaps.retain(|gap| {
            let (from, to) = gap.nanos();
            (from < at || from == self.range.0) && (at < to || to == self.range.1 || oldest_sighting <= from)
        });
        gaps
    }
}

pub fn unwatched(kind: Option<&str>, from: i64, to: i64) -> Gap {
    Gap {
        from: Some(Time::from_nanos(from)),
        to: Some(Time::from_nanos(to)),
        kinds: kind.into_iter().map(String::from).collect(),
        reason: format!("no source watched {}", kind.map_or("the cluster".into(), kinds::plural)),
    }
}

impl Gap {
    pub fn nanos(&self) -> (i64, i64) {
        (self.from.map_or(i64::MIN, Time::as_nanos), self.to.map_or(i64::MAX, Time::as_nanos))
    }
}

fn join(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_by_key(|span| span.from);
    spans.dedup_by(|next, joined| {
        let meets = next.from <= joined.to + SEAM;
        if meets {
            joined.to = joined.to.max(next.to);
            joined.kinds.append(&mut next.kinds);
        }
        meets
    });
    spans
}

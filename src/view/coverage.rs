//! Where the record is incomplete.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::{self, Event, Gap};
use crate::event::{CoverageState, What, kinds};
use crate::time::{MINUTE, Time};

/// Sources that meet within this are taken as one, as are the parts of a file that was split.
const SEAM: i64 = MINUTE;

#[derive(Clone)]
struct Span {
    from: i64,
    to: i64,
    kinds: BTreeSet<String>,
    /// Empty for all.
    namespaces: Vec<String>,
}

impl Span {
    fn is_about(&self, (kind, namespace): About) -> bool {
        (kind.is_empty() || self.kinds.contains(kind))
            && (namespace.is_empty() || self.namespaces.is_empty() || self.namespaces.iter().any(|it| it == namespace))
    }
}

/// A kind and a namespace. An empty one stands for any.
pub type About<'a> = (&'a str, &'a str);

pub struct Coverage {
    range: (i64, i64),
    /// Up to when recorded evidence has expired.
    horizon: Option<i64>,
    /// What files showed, and when the recorder was at work, whether it saw the cluster or not.
    attended: Vec<Span>,
    /// When the recorder did not see it, and why.
    missed: Vec<(Span, String)>,
}

impl Coverage {
    pub fn new<'a>(range: (i64, i64), horizon: Option<i64>, claims: impl IntoIterator<Item = &'a Event>) -> Self {
        let (mut streams, mut attended, mut missed) = (Vec::new(), Vec::new(), BTreeMap::new());
        for event in claims {
            let Some(What::Coverage(claim)) = &event.fact else { continue };
            let nanos = |time: Option<Time>| time.unwrap_or_default().as_nanos();
            let (kinds, namespaces) = (claim.kinds.iter().cloned().collect(), claim.namespaces.clone());
            let span = Span { from: nanos(claim.from), to: nanos(claim.to), kinds, namespaces };
            // The recorder restates a span as it grows.
            if claim.state() == CoverageState::Missed {
                let known = missed
                    .entry((span.from, &claim.resource, &claim.namespaces))
                    .or_insert((span.clone(), String::new()));
                if span.to >= known.0.to {
                    *known = (span.clone(), event.reason.clone());
                }
            }
            let is_stream = claim.state() == CoverageState::Watched && claim.resource.is_empty();
            if is_stream { &mut streams } else { &mut attended }.push(span);
        }
        // A span that was open when the recorder last wrote is still open.
        let last_word = attended.iter().map(|span| span.to).max();
        for (span, _) in missed.values_mut().filter(|(span, _)| Some(span.to) == last_word) {
            span.to = range.1;
        }
        let streams = join(streams, SEAM);
        let is_filled = |gap: &Span| {
            streams.iter().any(|it| it.from <= gap.from && gap.to <= it.to && gap.kinds.is_subset(&it.kinds))
        };
        let missed = missed.into_values().filter(|(span, _)| span.to > range.0 && !is_filled(span)).collect();
        Self { range, horizon, attended: [streams, attended].concat(), missed }
    }

    /// Whether any source ever showed the kind there, or had none of it to show.
    pub fn knows(&self, about: About) -> bool {
        self.attended.iter().any(|span| span.is_about(about))
    }

    /// In order of time. A kind that only clients have appended has none, because clients do not
    /// say what they left out.
    pub fn gaps(&self, about: About) -> Vec<Gap> {
        let mut gaps: Vec<_> = self.holes(about).chain(self.outages(about)).collect();
        gaps.sort_by_key(Gap::nanos);
        gaps
    }

    /// The gaps that bear on an answer about one moment. The recorder catches up after its own. After
    /// any other, an object that was not seen since may have been changed or deleted.
    pub fn gaps_at(&self, about: About, at: i64, oldest_sighting: i64) -> Vec<Gap> {
        let is_inside = |(from, to): (i64, i64)| (from < at || from <= self.range.0) && (at < to || to >= self.range.1);
        let is_unhealed =
            |(from, _): (i64, i64)| oldest_sighting <= from && from < at && !self.is_recorded(about, from, at);
        let holes = self.holes(about).filter(|gap| is_inside(gap.nanos()) || is_unhealed(gap.nanos()));
        holes.chain(self.outages(about).filter(|gap| is_inside(gap.nanos()))).collect()
    }

    /// For an answer about every namespace, if sources showed only some.
    pub fn other_namespaces(&self, (kind, namespace): About) -> Option<Gap> {
        let spans = || self.attended.iter().filter(|span| span.is_about((kind, "")));
        let is_namespaced = !kind.is_empty() && kinds::lookup(kind).is_none_or(|known| known.namespaced);
        if !is_namespaced || !namespace.is_empty() || spans().any(|span| span.namespaces.is_empty()) {
            return None;
        }
        let shown = Vec::from_iter(BTreeSet::from_iter(spans().flat_map(|span| &span.namespaces).map(String::as_str)));
        let reason = format!("only the {} in {} are on record", kinds::plural(kind), shown.join(", "));
        (!shown.is_empty()).then(|| Gap { reason, ..unwatched((kind, ""), self.range.0, self.range.1) })
    }

    /// The claims that hold for a span and a namespace of the record, apart from the rest of it.
    pub fn cut<'a>(
        &self,
        claims: impl IntoIterator<Item = &'a Event>,
        (from, to): (i64, i64),
        namespace: &str,
    ) -> Vec<Event> {
        let [start, end] = [from, to].map(|time| Some(Time::from_nanos(time)));
        let clip = |event: &Event| {
            let Some(What::Coverage(claim)) = &event.fact else { return None };
            let is_there = namespace.is_empty()
                || claim.namespaces.is_empty()
                || claim.namespaces.iter().any(|it| it == namespace);
            let claim = api::Coverage { from: claim.from.max(start), to: claim.to.min(end), ..(**claim).clone() };
            (is_there && claim.from <= claim.to).then(|| (claim, event.reason.clone()))
        };
        // A hole is told by the claim before it, which then lies outside the span.
        let last_hole = |kind: &String| {
            let hole = self.holes((kind, namespace)).take_while(|hole| hole.from <= start).last()?;
            let bears = match hole.to > start {
                true => hole.from < start || end < hole.to,
                false => !self.is_recorded((kind, namespace), hole.nanos().0, from),
            };
            bears.then_some(hole)
        };
        let holes =
            BTreeSet::from_iter(self.attended.iter().flat_map(|span| &span.kinds)).into_iter().filter_map(last_hole);
        let before_hole = |Gap { from, kinds, .. }| {
            let claim =
                api::Coverage { state: CoverageState::Listed.into(), from, to: from, kinds, ..Default::default() };
            (claim, String::new())
        };
        let narrow = |(mut claim, reason): (api::Coverage, String)| {
            claim.resource_version.clear();
            if !namespace.is_empty() {
                claim.namespaces = vec![namespace.into()];
            }
            Event { reason, ..What::Coverage(claim.into()).at(None) }
        };
        let all = claims.into_iter().filter_map(clip).chain(holes.map(before_hole)).map(narrow);
        BTreeMap::from_iter(all.map(|it| (prost::Message::encode_to_vec(&it), it))).into_values().collect()
    }

    /// Whether the recorder finished a list between two times.
    fn is_recorded(&self, about: About, from: i64, to: i64) -> bool {
        self.horizon.is_some_and(|horizon| (from..=to).contains(&horizon))
            || self.missed.iter().any(|(span, _)| span.is_about(about) && (from..=to).contains(&span.to))
    }

    fn holes(&self, about: About) -> impl Iterator<Item = Gap> {
        let horizon = self.horizon.unwrap_or(i64::MIN);
        let spans = join(self.attended.iter().filter(|span| span.is_about(about)).cloned().collect(), SEAM);
        let is_unwatched = spans.is_empty() && !self.knows((about.0, ""));
        let starts: Vec<_> = std::iter::once(self.range.0).chain(spans.iter().map(|span| span.to)).collect();
        let ends = spans.into_iter().map(|span| span.from).chain([self.range.1]);
        starts.into_iter().zip(ends).filter(move |(from, to)| !is_unwatched && to - from > SEAM).map(
            move |(from, to)| {
                let gap = unwatched(about, from, to);
                if from < horizon {
                    Gap { reason: "nothing was imported, and anything recorded has expired".into(), ..gap }
                } else {
                    gap
                }
            },
        )
    }

    /// One outage stops many watches, a moment apart.
    fn outages(&self, about: About) -> impl Iterator<Item = Gap> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for (span, reason) in self.missed.iter().filter(|(span, _)| span.is_about(about)) {
            by_reason.entry(reason.clone()).or_default().push(span.clone());
        }
        by_reason.into_iter().flat_map(|(reason, spans)| {
            join(spans, 0).into_iter().map(move |Span { from, to, kinds, .. }| Gap {
                from: Some(Time::from_nanos(from)),
                to: Some(Time::from_nanos(to)),
                kinds: kinds.into_iter().collect(),
                reason: reason.clone(),
            })
        })
    }
}

pub fn unwatched((kind, namespace): About, from: i64, to: i64) -> Gap {
    let what = if kind.is_empty() { "the cluster".into() } else { kinds::plural(kind) };
    let place = if namespace.is_empty() { String::new() } else { format!(" in namespace {namespace}") };
    Gap {
        from: Some(Time::from_nanos(from)),
        to: Some(Time::from_nanos(to)),
        kinds: (!kind.is_empty()).then(|| kind.into()).into_iter().collect(),
        reason: format!("no source watched {what}{place}"),
    }
}

impl Gap {
    pub fn nanos(&self) -> (i64, i64) {
        (self.from.map_or(i64::MIN, Time::as_nanos), self.to.map_or(i64::MAX, Time::as_nanos))
    }
}

fn join(mut spans: Vec<Span>, seam: i64) -> Vec<Span> {
    spans.sort_by_key(|span| span.from);
    spans.dedup_by(|next, joined| {
        let meets = next.from <= joined.to + seam;
        if meets {
            joined.to = joined.to.max(next.to);
            joined.kinds.append(&mut next.kinds);
        }
        meets
    });
    spans
}

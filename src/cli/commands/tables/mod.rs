//! `export --format parquet`. It writes whole days, so that running it again replaces rows and repeats none.

mod columns;

use std::path::Path;
use std::sync::Arc;

use crate::analysis::skew_history::POINTS_MAX;
use crate::api::{GetSkewRequest, GetStartupRequest, Point, ReplayRequest, SkewGroup, SkewPoint, StatusRequest};
use crate::cli::connect::{Client, Session, about_cluster};
use crate::cli::output::{Standing, complain, count, note};
use crate::cli::parquet::Partition;
use crate::cli::table::say;
use crate::error::{Error, ErrorKind, Result};
use crate::time::{HOUR, Time};
use crate::twin::{Shelf, outside_record};

const DAY: i64 = 24 * HOUR;
/// How long a pod that appears at the end of a day is followed into the next.
const START_UP_MAX: i64 = HOUR;

pub async fn run(session: &mut Session, destination: &Path) -> Result<()> {
    let ((from, to), options) = (session.span().await?, &session.options);
    if options.namespace.is_some() || options.selector.is_some() || options.output.is_some() {
        return Err(
            Error::invalid("the tables hold whole clusters, so there is no -n, -l or -o").advise("filter in SQL")
        );
    }
    let time = |point: Point| point.time().ok_or_else(|| Error::invalid("give the days by time, not by record"));
    let (from, to, shelf) = (from.map(time).transpose()?, to.map(time).transpose()?, Shelf::open(destination)?);
    let status = session.client.status(StatusRequest {}).await?.into_inner();
    match (status.from.zip(status.to), from, to) {
        (Some(range), Some(from), _) if from > range.1 => return Err(outside_record(from, range)),
        (Some(range), _, Some(to)) if to < range.0 => return Err(outside_record(to, range)),
        _ => {}
    }
    let mut failure = None;
    for cluster in status.clusters.iter().filter(|it| it.picked) {
        let range = cluster.from.zip(cluster.to).map(|(from, to)| (from.as_nanos(), to.as_nanos())).unwrap_or_default();
        let mut export = Export {
            client: &mut session.client,
            cluster: &cluster.name,
            shelf: &shelf,
            range,
            standing: Standing::default(),
        };
        // One cluster's trouble does not keep the others out.
        if let Err(error) = export.days(from, to).await {
            failure.replace(error.about(&cluster.name)).iter().for_each(complain);
        }
    }
    failure.map_or(Ok(()), Err)
}

/// Its start, in UTC.
fn day_of(time: Time) -> i64 {
    time.as_nanos().div_euclid(DAY) * DAY
}

fn date(day: i64) -> String {
    Time::from_nanos(day).timestamp().strftime("%F").to_string()
}

fn point(time: i64) -> Option<Point> {
    Some(Time::from_nanos(time).into())
}

struct Export<'a> {
    client: &'a mut Client,
    cluster: &'a str,
    shelf: &'a Shelf,
    range: (i64, i64),
    standing: Standing,
}

impl Export<'_> {
    async fn days(&mut self, from: Option<Time>, to: Option<Time>) -> Result<()> {
        let status = self.client.status(about_cluster(self.cluster, StatusRequest {})).await?.into_inner();
        let (Some(start), Some(end)) = (status.from, status.to) else {
            return say(&format!("{}: the record is empty", self.cluster));
        };
        // Engines pass over a name that starts like this.
        let mark = format!("_store-{}", status.store_id);
        let (mut next, last) = (day_of(from.unwrap_or(start).max(start)), day_of(to.unwrap_or(end).min(end)));
        while let Some(day) = self.next_busy_day(next, last).await? {
            let folder = self.folder("events", day);
            let done = match self.shelf.list(&folder)?.into_iter().find(|name| name.starts_with("_store-")) {
                Some(other) if other != mark => {
                    return Err(Error::new(ErrorKind::Precondition, format!("{folder} is from another store")).advise(
                        "name each cluster, as in --cluster NAME=LOCATION, or remove that folder to replace the day",
                    ));
                }
                Some(_) if status.expired_until.is_some_and(|until| until.as_nanos() > day) => {
                    "left as it is, because part of that day has expired".into()
                }
                _ => {
                    let rows = [
                        (self.events(day).await?, "event"),
                        (self.startups(day).await?, "start-up"),
                        (self.skew(day).await?, "skew point"),
                    ];
                    self.shelf.put(&folder, &mark, b"")?;
                    rows.map(|(rows, noun)| count(rows, noun)).join(", ")
                }
            };
            say(&format!("{} {}: {done}", self.cluster, date(day)))?;
            next = day + DAY;
        }
        Ok(())
    }

    fn folder(&self, table: &str, day: i64) -> String {
        format!("{table}/cluster={}/day={}", self.cluster, date(day))
    }

    /// The first day in which anything changed.
    async fn next_busy_day(&mut self, first: i64, last: i64) -> Result<Option<i64>> {
        if first > last {
            return Ok(None);
        }
        let request = ReplayRequest { from: point(first), to: point(last + DAY - 1), ..ReplayRequest::default() };
        let mut pages = self.client.replay(about_cluster(self.cluster, request)).await?.into_inner();
        while let Some(page) = pages.message().await? {
            if let Some(time) = page.changes.first().and_then(|change| change.time) {
                return Ok(Some(day_of(time)));
            }
        }
        Ok(None)
    }

    async fn events(&mut self, day: i64) -> Result<u64> {
        let mut table = Partition::new(self.shelf, self.folder("events", day), columns::EVENTS);
        let request = ReplayRequest { from: point(day), to: point(day + DAY - 1), ..ReplayRequest::default() };
        let mut pages = self.client.replay(about_cluster(self.cluster, request)).await?.into_inner();
        while let Some(page) = pages.message().await? {
            self.standing.add(page.moment);
            table.extend(page.changes)?;
        }
        table.finish()
    }

    /// Each pod is in the day when it was first seen.
    async fn startups(&mut self, day: i64) -> Result<u64> {
        let mut table = Partition::new(self.shelf, self.folder("startups", day), columns::STARTUPS);
        let (from, to) = (point(day).filter(|_| day > self.range.0), point(day + DAY + START_UP_MAX));
        let request = GetStartupRequest {
            from,
            to,
            first_seen_until: Some(Time::from_nanos(day + DAY - 1)),
            group_by: "workload".into(),
            ..GetStartupRequest::default()
        };
        let mut pages = self.client.get_startup(about_cluster(self.cluster, request)).await?.into_inner();
        while let Some(page) = pages.message().await? {
            table.extend(page.pods)?;
        }
        table.finish()
    }

    async fn skew(&mut self, day: i64) -> Result<u64> {
        let mut table = Partition::new(self.shelf, self.folder("skew", day), columns::SKEW);
        let start = day.max(self.range.0);
        let mut spans = vec![(start, (day + DAY - 1).min(self.range.1))];
        while let Some((from, to)) = spans.pop() {
            let groups = self.skew_history((from, to)).await?;
            // An answer has only the last points of a long series.
            if from < to && groups.iter().any(|(_, series)| series.len() >= POINTS_MAX) {
                spans.extend([(from.midpoint(to) + 1, to), (from, from.midpoint(to))]);
                continue;
            }
            for (group, series) in groups {
                let is_repeat = |it: &SkewPoint| {
                    from > start && it.trigger == "first seen" && it.time == Some(Time::from_nanos(from))
                };
                table.extend(series.into_iter().filter(|it| !is_repeat(it)).map(|point| (group.clone(), point)))?;
            }
        }
        table.finish()
    }

    async fn skew_history(&mut self, (from, to): (i64, i64)) -> Result<Vec<(Arc<SkewGroup>, Vec<SkewPoint>)>> {
        let request = GetSkewRequest { from: point(from), at: point(to), ..GetSkewRequest::default() };
        let (mut pages, mut groups) =
            (self.client.get_skew(about_cluster(self.cluster, request)).await?.into_inner(), Vec::new());
        loop {
            match pages.message().await {
                Ok(Some(page)) => groups.extend(page.groups.into_iter().map(|mut group| {
                    let series = group.history.take().unwrap_or_default().series;
                    (Arc::new(SkewGroup { domains: Vec::new(), excluded: Vec::new(), ..group }), series)
                })),
                Ok(None) => return Ok(groups),
                // A record with no nodes still has its other tables.
                Err(status) if status.code() == tonic::Code::FailedPrecondition => {
                    note(&format!("warning: {} has no skew: {}", self.cluster, Error::from(status)));
                    return Ok(Vec::new());
                }
                Err(status) => return Err(status.into()),
            }
        }
    }
}

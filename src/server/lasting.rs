//! The calls that stay open: appending, replaying and watching.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tonic::Streaming;

use super::streaming::Outlet;
use crate::api::*;
use crate::error::{Error, ErrorKind, Result};
use crate::ingest::{Redactor, record_from_client};
use crate::twin::{Answer, CommitQueue, Follower, IncidentWatcher, Interest, Page, Reading, ViewWatcher, check_speed};

/// Requests of one stream that may await their fsync together.
const APPENDS_IN_FLIGHT: usize = 256;
/// A busy cluster changes all the time. Looking less often makes each look cover more.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
const INCIDENT_INTERVAL: Duration = Duration::from_millis(500);

/// Reads ahead of the receipts, so that one stream's requests share commits too.
pub async fn append(
    mut requests: Streaming<AppendRequest>,
    outlet: Outlet<AppendResponse>,
    queue: CommitQueue,
    redactor: Redactor,
) -> Result<()> {
    let (submitted, mut receipts) = mpsc::channel(APPENDS_IN_FLIGHT);
    let submit = async move {
        while let Some(request) = requests.message().await? {
            let translate = |(number, record)| {
                record_from_client(record, &redactor)
                    .map_err(|problem| Error::invalid(format!("record {number} was refused: {problem}")))
            };
            let records = request.records.into_iter().enumerate().map(translate).collect::<Result<_>>()?;
            if submitted.send(queue.submit(records).await?).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let acknowledge = async move {
        while let Some(receipt) = receipts.recv().await {
            let appended = receipt.durable().await?;
            let added = appended.iter().filter(|it| it.is_new).count() as u32;
            outlet.send(AppendResponse { seqs: appended.iter().map(|it| it.seq).collect(), added }).await?;
        }
        Ok::<_, Error>(())
    };
    // A refusal waits for the receipts of the requests before it.
    tokio::try_join!(async { Ok(submit.await) }, acknowledge)?.0
}

pub async fn replay(
    request: ReplayRequest,
    mut outlet: Outlet<ReplayResponse>,
    mut readings: watch::Receiver<Arc<Reading>>,
) -> Result<()> {
    let ReplayRequest { kind, scope, from, to, speed, follow, after_seq } = request;
    let reading = readings.borrow_and_update().clone();
    check_speed(speed)?;
    if to.is_some() && follow || after_seq.is_some() && from.or(to).is_some() {
        return Err(Error::invalid("a replay that follows has no end, and one that resumes has no span"));
    } else if follow && !reading.is_live() {
        return Err(Error::new(ErrorKind::Precondition, "only a running server can be followed")
            .advise("start `kubetwin serve`"));
    }
    let interest = Interest::new(&reading, &kind, scope.unwrap_or_default())?;
    let reply = |moment, changes| ReplayResponse { moment: Some(moment), changes };
    let (seq, starting) = (after_seq.unwrap_or(reading.last_seq()), reading.clone());
    let (answer, mut follower) = outlet
        .compute(move || {
            let answer = match after_seq.is_none().then(|| starting.replay(interest.clone(), from, to)).transpose() {
                // There is nothing to replay yet, and still something to wait for.
                Err(error) if follow && error.kind == ErrorKind::OutOfRange => None,
                other => other?,
            };
            Ok((answer, Follower::after(&starting, interest, seq)?))
        })
        .await?;
    let mut reading = Some(reading);
    match answer {
        Some(answer) if speed > 0.0 => send_paced(&mut outlet, answer, speed).await?,
        Some(answer) => outlet.send_answer(answer, reply).await?,
        None => outlet.send(reply(Moment { last_seq: seq, ..Moment::default() }, Vec::new())).await?,
    }
    loop {
        let current = reading.take().unwrap_or_else(|| readings.borrow_and_update().clone());
        let page;
        (page, follower) = outlet.compute(move || Ok((follower.next(&current)?, follower))).await?;
        match page {
            Some(page) if page.items.is_empty() => {}
            Some(page) => outlet.send_page(&page.moment, page.items, &reply).await?,
            None if follow && outlet.rest(readings.changed()).await.is_ok() => {}
            None => return Ok(()),
        }
    }
}

async fn send_paced(outlet: &mut Outlet<ReplayResponse>, answer: Answer<Change>, speed: f64) -> Result<()> {
    let reply = |moment, changes| ReplayResponse { moment: Some(moment), changes };
    let _paced = outlet.reserve_for_pacing()?;
    let (mut answer, mut start) = (Some(answer), None);
    while let Some(Page { moment, items }) = outlet.pull(&mut answer).await? {
        let mut changes = items.into_iter().peekable();
        let mut due = |change: &Change| {
            let time = change.time.unwrap_or_default().as_nanos();
            let (first, began) = *start.get_or_insert((time, Instant::now()));
            began + Duration::from_secs_f64((time - first) as f64 / 1e9 / speed)
        };
        while let Some(next) = changes.peek() {
            outlet.rest(sleep_until(due(next))).await;
            let now = Instant::now();
            let ripe = std::iter::from_fn(|| changes.next_if(|change| due(change) <= now)).collect();
            outlet.send_page(&moment, ripe, &reply).await?;
        }
    }
    Ok(())
}

pub async fn watch_views(
    request: WatchRequest,
    mut outlet: Outlet<WatchResponse>,
    mut readings: watch::Receiver<Arc<Reading>>,
) -> Result<()> {
    let mut watcher = ViewWatcher::new(request)?;
    loop {
        let reading = readings.borrow_and_update().clone();
        let mut pages;
        (pages, watcher) = outlet.compute(move || Ok((Some(watcher.update(&reading)?), watcher))).await?;
        while let Some(page) = outlet.pull(&mut pages).await? {
            outlet.send(page).await?;
        }
        if outlet.rest(async { tokio::join!(readings.changed(), sleep(WATCH_INTERVAL)).0 }).await.is_err() {
            return Ok(());
        }
    }
}

pub async fn watch_incidents(
    request: WatchIncidentsRequest,
    mut outlet: Outlet<WatchIncidentsResponse>,
    mut readings: watch::Receiver<Arc<Reading>>,
) -> Result<()> {
    let (_paced, mut watcher) = (outlet.reserve_for_pacing()?, IncidentWatcher::new(request.scope.unwrap_or_default()));
    loop {
        let (reading, page);
        reading = readings.borrow_and_update().clone();
        (page, watcher) = outlet.compute(move || Ok((watcher.update(&reading)?, watcher))).await?;
        if let Some(Page { moment, items }) = page {
            outlet
                .send_page(&moment, items, &|moment, incidents| WatchIncidentsResponse {
                    moment: Some(moment),
                    incidents,
                })
                .await?;
        }
        if outlet.rest(async { tokio::join!(readings.changed(), sleep(INCIDENT_INTERVAL)).0 }).await.is_err() {
            return Ok(());
        }
    }
}

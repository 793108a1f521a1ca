//! Group commit: what many clients send while one fsync runs shares the next.

use std::sync::Arc;

use kubetwin_storage::{Appended, Record};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::Twin;
use crate::error::{Error, ErrorKind, Result};

/// Senders wait once this much is queued.
const QUEUED_BYTES_MAX: u32 = 32 << 20;

#[derive(Clone)]
pub struct CommitQueue {
    twin: Arc<Twin>,
    requests: mpsc::UnboundedSender<Request>,
    room: Arc<Semaphore>,
}

struct Request {
    records: Vec<Record>,
    reply: oneshot::Sender<Result<Vec<Appended>>>,
    room: OwnedSemaphorePermit,
}

/// Resolves once the records are durable.
pub struct Receipt(oneshot::Receiver<Result<Vec<Appended>>>);

impl CommitQueue {
    /// Its thread ends with the last copy of the queue.
    pub fn start(twin: Arc<Twin>) -> Self {
        let (requests, mut queued) = mpsc::unbounded_channel();
        let writer = twin.clone();
        std::thread::spawn(move || {
            let mut group = Vec::new();
            while queued.blocking_recv_many(&mut group, usize::MAX) > 0 {
                commit(&writer, std::mem::take(&mut group));
            }
        });
        Self { twin, requests, room: Arc::new(Semaphore::new(QUEUED_BYTES_MAX as usize)) }
    }

    /// Records are committed in the order in which this returns.
    pub async fn submit(&self, records: Vec<Record>) -> Result<Receipt> {
        self.twin.admit(&records, &mut None)?;
        let bytes: usize = records.iter().map(|record| record.size() + size_of::<Record>()).sum();
        let (reply, receipt) = oneshot::channel();
        if let Ok(room) = self.room.clone().acquire_many_owned(bytes.clamp(256, QUEUED_BYTES_MAX as usize) as u32).await
        {
            self.requests.send(Request { records, reply, room }).ok();
        }
        Ok(Receipt(receipt))
    }
}

impl Receipt {
    pub async fn durable(self) -> Result<Vec<Appended>> {
        self.0.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, "the writer has stopped")))
    }
}

fn commit(twin: &Twin, group: Vec<Request>) {
    let (mut all, mut waiting) = (Vec::new(), Vec::new());
    for Request { records, reply, room } in group {
        waiting.push((records.len(), reply, room));
        all.extend(records);
    }
    let mut outcome = twin.append(all).map(Vec::into_iter);
    for (count, reply, _room) in waiting {
        reply.send(outcome.as_mut().map(|appended| appended.take(count).collect()).map_err(|error| error.clone())).ok();
    }
}

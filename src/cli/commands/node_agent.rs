//! `import - --server URL` on a node's log: sends each line on as it is written.

use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use tokio::sync::mpsc;

use crate::api::{AppendRequest, ImportResponse, NewRecord};
use crate::cli::connect::Client;
use crate::cli::output::note;
use crate::error::Result;
use crate::event::kinds;
use crate::ingest::node_log::{self, Clock};
use crate::time::Time;

const LINE_BYTES_MAX: u64 = 8 << 10;
const BATCH_RECORDS: usize = 256;
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// Waits for the first bytes, and takes none.
pub fn is_on_standard_input() -> io::Result<bool> {
    io::stdin().lock().fill_buf().map(|head| !head.trim_ascii_start().starts_with(b"{") && node_log::is_log(head))
}

pub async fn run(client: &mut Client, latest: Option<Time>) -> Result<ImportResponse> {
    let (remarks, mut to_send) = mpsc::channel(BATCH_RECORDS);
    let reader = std::thread::spawn(move || read(&remarks, latest));
    let (mut summary, mut records) = (ImportResponse::default(), Vec::new());
    while to_send.recv_many(&mut records, BATCH_RECORDS).await > 0 {
        summary.records += records.len() as u64;
        let times = || records.iter().filter_map(|record: &NewRecord| record.time);
        (summary.from, summary.to) = (times().chain(summary.from).min(), times().chain(summary.to).max());
        summary.added += append(client, AppendRequest { records: std::mem::take(&mut records) }).await?;
    }
    let others = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    summary.skipped.insert(node_log::OTHER_LINES.into(), others);
    summary.kinds.insert(kinds::POD.into(), summary.records);
    Ok(summary)
}

/// Returns how many lines said nothing of use.
fn read(remarks: &mpsc::Sender<NewRecord>, latest: Option<Time>) -> io::Result<u64> {
    let (mut input, mut line, mut others) = (BufReader::new(io::stdin()), Vec::new(), 0);
    let mut runtimes_line = Vec::new();
    while input.by_ref().take(LINE_BYTES_MAX).read_until(b'\n', &mut line)? > 0 {
        let mut clock = Clock::until(latest.unwrap_or_else(Time::now));
        clock.learn(&runtimes_line);
        match node_log::remark(&String::from_utf8_lossy(&line), clock) {
            Ok(Some(remark)) => remarks.blocking_send(remark).map_err(io::Error::other)?,
            Ok(None) | Err(_) => others += 1,
        }
        if memchr::memmem::find(&line, b"\" level=").is_some() {
            runtimes_line.clone_from(&line);
        }
        line.clear();
    }
    Ok(others)
}

/// Outlasts a restart of the server. Sending a record twice adds it once.
async fn append(client: &mut Client, request: AppendRequest) -> Result<u64> {
    loop {
        let receipt =
            async { client.append(futures_util::stream::iter([request.clone()])).await?.into_inner().message().await };
        match receipt.await {
            Ok(Some(receipt)) => return Ok(receipt.added.into()),
            Err(status)
                if !matches!(
                    status.code(),
                    tonic::Code::Unavailable | tonic::Code::Unknown | tonic::Code::Cancelled
                ) =>
            {
                return Err(status.into());
            }
            _ => note("warning: the server did not answer; trying again"),
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

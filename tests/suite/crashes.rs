//! The real binary, killed at random moments. `KILLS` sets how often.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use futures_util::stream;
use serde_json::Value;

use crate::grpc::{Client, drain, request};
use crate::support::binary::Workspace;
use crate::support::masked;
use crate::support::objects::*;

const CLIENTS: usize = 4;
const RECORDS_PER_REQUEST: usize = 3;

/// One client's requests are numbered from 0, and those before `receipts.len()` were acknowledged.
#[derive(Default)]
struct Sender {
    client: usize,
    receipts: Vec<Vec<u64>>,
    checked: usize,
}

impl Sender {
    fn documents(client: usize, request: usize) -> Vec<Value> {
        let document = |number| {
            seen(request as i64, "MODIFIED", &version(pod(&format!("p{client}-{number}")), request as u64 + 1))
        };
        (0..RECORDS_PER_REQUEST).map(document).collect()
    }

    /// Starts with what was sent and not acknowledged, and goes on until the call ends.
    async fn send(mut self, mut client: Client, requests: usize) -> Self {
        let (number, first) = (self.client, self.receipts.len());
        let requests = stream::iter((first..first + requests).map(move |it| request(&Self::documents(number, it))));
        if let Ok(replies) = client.append(requests).await {
            let mut replies = replies.into_inner();
            while let Ok(Some(reply)) = replies.message().await {
                self.receipts.push(reply.seqs);
            }
        }
        self
    }

    /// Sending an acknowledged record again must find it, under the same number.
    async fn check(&mut self, client: &mut Client) {
        let again: Vec<_> =
            (self.checked..self.receipts.len()).map(|it| request(&Self::documents(self.client, it))).collect();
        let replies = drain(client.append(stream::iter(again)).await).await.unwrap();
        assert_eq!(replies.iter().map(|reply| reply.added).sum::<u32>(), 0, "acknowledged records were lost");
        assert!(replies.iter().map(|reply| &reply.seqs).eq(&self.receipts[self.checked..]));
        self.checked = self.receipts.len();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_server_keeps_what_it_acknowledged_and_retries_make_no_duplicates() {
    let kills = std::env::var("KILLS").map_or(8, |kills| kills.parse().unwrap());
    let (workspace, mut rng) = (Workspace::new(), fastrand::Rng::with_seed(1));
    let mut senders: Vec<_> = (0..CLIENTS).map(|client| Sender { client, ..Sender::default() }).collect();
    for round in 0..=kills {
        let (server, is_last) = (workspace.serve(), round == kills);
        let mut sending = Vec::new();
        for mut sender in senders.drain(..) {
            let mut client = server.client().await;
            sender.check(&mut client).await;
            // The last round runs to its end, past anything that an earlier one left unacknowledged.
            sending.push(sender.send(client, if is_last { 2000 } else { 1999 }));
        }
        let sending: Vec<_> = sending.into_iter().map(tokio::spawn).collect();
        if !is_last {
            tokio::time::sleep(Duration::from_millis(rng.u64(..120))).await;
            server.signal("KILL");
        }
        for sender in sending {
            senders.push(sender.await.unwrap());
        }
    }

    let acknowledged = senders.iter().flat_map(|sender| {
        let requests = sender.receipts.iter().enumerate();
        requests.flat_map(|(request, seqs)| seqs.iter().copied().zip(Sender::documents(sender.client, request)))
    });
    let acknowledged: BTreeMap<_, _> = acknowledged.collect();
    assert!(acknowledged.keys().copied().eq(1..=acknowledged.len() as u64));
    let mut stored = exported_objects(&workspace);
    let mut sent: Vec<_> = acknowledged.values().map(Value::to_string).collect();
    stored.sort();
    sent.sort();
    assert!(stored == sent, "{} stored, {} acknowledged", stored.len(), sent.len());
    assert!(workspace.ok("verify").contains("no damage"));
    println!("{kills} kills, {} records", sent.len());
}

#[test]
fn a_killed_import_can_be_run_again() {
    let (workspace, mut rng) = (Workspace::new(), fastrand::Rng::with_seed(1));
    let recording = crate::support::recorded("watch.jsonl");
    workspace.write("w", &recording);
    for _ in 0..8 {
        let mut import = workspace
            .command("import - w")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let part: String = recording.split_inclusive('\n').take(rng.usize(..600)).collect();
        import.stdin.take().unwrap().write_all(part.as_bytes()).unwrap();
        std::thread::sleep(Duration::from_millis(rng.u64(..200)));
        import.kill().unwrap();
        import.wait().unwrap();
    }
    workspace.ok("import w");
    assert!(exported_objects(&workspace) == exported_objects(&Workspace::with_recording()));
    assert!(workspace.store_files().iter().all(|file| file.extension().is_none_or(|it| it != "tmp")));
}

/// As lines of a plain timed watch stream.
fn exported_objects(workspace: &Workspace) -> Vec<String> {
    let lines = crate::support::json_lines(&workspace.ok("export")).into_iter().filter(|it| it["type"] != "BOOKMARK");
    lines
        .map(|it| masked(&serde_json::json!({"time": it["time"], "type": it["type"], "object": it["object"]})))
        .collect()
}

//! Of node Leases, only when renewals stop and resume. A node's own status is too rare to date its death.

use std::collections::HashMap;
use std::time::Duration;

use kubetwin_storage::Record;
use tokio::time::Instant;

use super::Sink;
use crate::api::Heartbeat;
use crate::event::key::Key;
use crate::event::{Body, Role, Source, WatchType, What, kinds};
use crate::json::Json;
use crate::time::Time;

#[derive(Default)]
pub(super) struct Leases(HashMap<String, Lease>);

struct Lease {
    renewed: Time,
    /// By the recorder's clock, because the node's may be off.
    heard: Instant,
    patience: Duration,
    is_stopped: bool,
}

impl Leases {
    pub fn see(&mut self, lease: Json, watch_type: WatchType, sink: &impl Sink) -> Option<Record> {
        let (node, spec) = (lease.at(&["metadata", "name"]).str(), lease.get("spec"));
        let renewed = spec.get("renewTime").time().filter(|_| watch_type != WatchType::Deleted);
        let (Some(renewed), before) = (renewed, self.0.remove(node)) else { return None };
        let was_stopped = before.as_ref().map_or_else(|| sink.is_lease_stopped(node), |before| before.is_stopped);
        let is_renewed = before.is_some_and(|before| before.renewed != renewed);
        // A kubelet renews four times in each duration. This lets it miss one.
        let patience = Duration::from_secs(spec.get("leaseDurationSeconds").count().max(8).into()) * 5 / 8;
        self.0.insert(
            node.into(),
            Lease { renewed, heard: Instant::now(), patience, is_stopped: was_stopped && !is_renewed },
        );
        (was_stopped && is_renewed).then(|| record(node, false, renewed))?
    }

    /// Call it only while the watch is sound.
    pub fn newly_stopped(&mut self) -> Vec<Record> {
        let overdue =
            self.0.iter_mut().filter(|(_, lease)| !lease.is_stopped && lease.heard.elapsed() > lease.patience);
        let stop = |(node, lease): (&String, &mut Lease)| {
            lease.is_stopped = true;
            record(node, true, lease.renewed)
        };
        overdue.filter_map(stop).collect()
    }
}

fn record(node: &str, stopped: bool, renewed: Time) -> Option<Record> {
    let (key, event) =
        (Key::new(kinds::NODE, "", node).check().ok()?, What::Heartbeat(Heartbeat { stopped }).at(Some(renewed)));
    Some(Body::new(Role::Remark, Source::Watch).into_record(&key.encode(), Time::now(), &[event].into_iter().collect()))
}

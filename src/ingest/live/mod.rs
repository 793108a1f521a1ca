//! Records a live cluster: one watch for each resource, and a ledger of what they saw and missed.

mod api_server;
mod intake;
mod leases;
mod ledger;
mod source;

use std::sync::Arc;

pub use api_server::{ApiServer, Connection};
use kubetwin_storage::Record;
pub use ledger::{Health, Ledger};
use tokio::task::JoinSet;

use self::source::Source;
use super::Redactor;
use crate::api::{Coverage, Subject};
use crate::error::{Error, ErrorKind, Result};
use crate::event::key::Key;
use crate::event::kinds;

/// The kinds that explain pods. Those of extensions are picked up whenever their definition appears.
pub const DEFAULT_RESOURCES: [&str; 16] = [
    "pods",
    "nodes",
    "events",
    "namespaces",
    "deployments.apps",
    "replicasets.apps",
    "statefulsets.apps",
    "daemonsets.apps",
    "jobs.batch",
    "cronjobs.batch",
    "persistentvolumeclaims",
    "persistentvolumes",
    "poddisruptionbudgets.policy",
    "horizontalpodautoscalers.autoscaling",
    "clonesets.apps.kruise.io",
    "nodeclaims.karpenter.sh",
];
const NODE_LEASES: (&str, &str) = ("leases.coordination.k8s.io", "kube-node-lease");

/// Where records go, and what is already there.
pub trait Sink: Send + Sync + 'static {
    /// Returns once the records are durable.
    fn commit(&self, records: Vec<Record>) -> impl Future<Output = Result<()>> + Send;
    /// Fails while recording should pause.
    fn check_room(&self) -> Result<()>;
    fn known(&self, key: Key) -> Option<Known>;
    /// The objects of a kind that are thought to exist.
    fn living(
        &self,
        kind: &str,
        namespace: &str,
        is_wanted: impl Fn(Key) -> bool + Send + Sync,
    ) -> Result<Vec<Subject>>;
    fn is_lease_stopped(&self, node: &str) -> bool;
    /// What earlier runs said that they saw.
    fn claims(&self) -> Vec<Coverage>;
}

pub struct Known {
    pub uid: String,
    pub version: Option<u128>,
}

pub struct Recorder<S> {
    pub server: ApiServer,
    pub sink: S,
    pub redactor: Redactor,
    pub ledger: Arc<Ledger>,
}

/// The resource that a word such as `svc` or `rollouts.argoproj.io` names.
pub fn resource_named(word: &str) -> String {
    match kinds::KNOWN.iter().find(|known| kinds::is_named(known.kind, word)) {
        Some(known) => kinds::with_group(known.kind).to_lowercase().replacen(
            &known.kind.to_lowercase(),
            &kinds::plural(known.kind),
            1,
        ),
        None => word.to_lowercase(),
    }
}

impl<S: Sink> Recorder<S> {
    /// Runs until `stop` resolves, or the cluster turns out to be another. With no namespaces, it
    /// watches all.
    pub async fn run(
        self,
        more_resources: &[String],
        namespaces: &[String],
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let mut resources: Vec<_> = DEFAULT_RESOURCES
            .map(String::from)
            .into_iter()
            .chain(more_resources.iter().map(|it| resource_named(it)))
            .collect();
        resources.sort();
        resources.dedup();
        let (recorder, everywhere) = (Arc::new(self), [String::new()]);
        let (claims, mut sources) = (recorder.sink.claims(), JoinSet::new());
        let mut start = |resource: &str, namespace: &str, is_first: bool| {
            let is_leases = (resource, namespace) == NODE_LEASES;
            sources.spawn(Source::new(recorder.clone(), resource, namespace, &claims, is_leases).run(is_first));
        };
        for resource in &resources {
            let is_cluster_scoped =
                kinds::KNOWN.iter().any(|known| !known.namespaced && kinds::is_named(known.kind, resource));
            let places = if namespaces.is_empty() || is_cluster_scoped { &everywhere } else { namespaces };
            places.iter().enumerate().for_each(|(number, namespace)| start(resource, namespace, number == 0));
        }
        start(NODE_LEASES.0, NODE_LEASES.1, true);

        let failure = async {
            while let Some(ended) = sources.join_next().await {
                ended.map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))??;
            }
            Ok(())
        };
        tokio::select! {
            failed = failure => return failed,
            () = recorder.ledger.keep(&recorder.sink) => {}
            () = stop => {}
        }
        sources.shutdown().await;
        recorder.ledger.write(&recorder.sink).await.ok();
        Ok(())
    }
}

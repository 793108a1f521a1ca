//! `/metrics`, for Prometheus. However large the cluster, the number of series is bounded.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tracing::warn;

use super::streaming::blocking;
use crate::analysis::sandbox_meter::{Measurement, SandboxMeter};
use crate::api::{GetSkewRequest, Scope};
use crate::error::Result;
use crate::event::kinds;
use crate::ingest::live::Ledger;
use crate::twin::{Follower, Interest, Reading, Twin};

/// The workloads nearest to their limit, or furthest over it.
const WORKLOADS_MAX: usize = 500;
/// Nodes beyond these are counted together.
const NODES_MAX: usize = 1_000;
const LATENCY_BUCKETS: [f64; 10] = [1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0];
const METER_INTERVAL: Duration = Duration::from_millis(250);

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    twin: Arc<Twin>,
    ledger: Option<Arc<Ledger>>,
    latency: Histogram,
    failures: Family<Labels, Counter>,
    recreations: Family<Labels, Counter>,
    /// A scrape recounts all skew, so they take turns.
    scraping: tokio::sync::Mutex<()>,
}

/// The library writes a label's value as it is given, so anything that could end it is replaced.
fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, value.replace(|it: char| it.is_control() || matches!(it, '"' | '\\'), "_"))
}

impl Metrics {
    pub fn new(twin: Arc<Twin>, ledger: Option<Arc<Ledger>>) -> Self {
        let (failures, recreations, scraping) = Default::default();
        Self { twin, ledger, latency: Histogram::new(LATENCY_BUCKETS), failures, recreations, scraping }
    }

    /// Measures what arrives from now on. Never returns.
    pub async fn keep(self: Arc<Self>) {
        let mut state = None;
        loop {
            let (metrics, mut taken) = (self.clone(), state.take());
            let measured = blocking(move || metrics.measure(&mut taken).map(|()| taken)).await;
            state = measured.inspect_err(|error| warn!(%error, "sandboxes could not be measured")).ok().flatten();
            tokio::time::sleep(METER_INTERVAL).await;
        }
    }

    fn measure(&self, state: &mut Option<(Follower, SandboxMeter, HashSet<String>)>) -> Result<()> {
        let reading = self.twin.reading();
        let (follower, meter, nodes) = match state {
            Some(state) => state,
            None => {
                let follower = Follower::after(
                    &reading,
                    Interest::new(&reading, kinds::POD, Scope::default())?,
                    reading.last_seq(),
                )?;
                state.insert((follower, SandboxMeter::default(), HashSet::new()))
            }
        };
        follower.skip_imports(&reading);
        while let Some(page) = follower.next(&reading)? {
            for change in &page.items {
                let counters = match meter.measure(change) {
                    Some(Measurement::Failure) => &self.failures,
                    Some(Measurement::Recreation) => &self.recreations,
                    Some(Measurement::Latency { seconds }) => {
                        self.latency.observe(seconds);
                        continue;
                    }
                    None => continue,
                };
                let node = change.subject.as_ref().and_then(|pod| reading.node_of(pod.key())).unwrap_or_default();
                nodes.extend((nodes.len() < NODES_MAX).then(|| node.to_owned()));
                counters
                    .get_or_create(&vec![label("node", if nodes.contains(node) { node } else { "(others)" })])
                    .inc();
            }
        }
        Ok(())
    }

    pub async fn scrape(self: Arc<Self>) -> Response {
        let (_turn, metrics) = (self.scraping.lock().await, self.clone());
        match blocking(move || Ok(metrics.render(&metrics.twin.reading()))).await {
            Ok(text) => ([("content-type", "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.message).into_response(),
        }
    }

    fn render(&self, reading: &Arc<Reading>) -> String {
        let (mut registry, status) = (Registry::with_prefix("kubetwin"), reading.status());
        let help = "From binding to the first sandbox, for pods that did not wait on a missing Secret or ConfigMap";
        registry.register("sandbox_latency_seconds", help, self.latency.clone());
        registry.register("sandbox_failures", "Reports of a failed attempt to create a sandbox", self.failures.clone());
        registry.register("sandbox_recreations", "Sandboxes that replaced a lost one", self.recreations.clone());
        registry.register("records", "Records appended to the store", ConstCounter::new(status.last_seq));
        let bytes = ConstGauge::new(status.store_bytes() as i64);
        registry.register("store_size_bytes", "The size of the store's log and checkpoints", bytes);
        for (name, help, time) in
            [("start", "The oldest moment on record", status.from), ("end", "The newest moment on record", status.to)]
        {
            registry.register(
                format!("record_{name}_timestamp_seconds"),
                help,
                ConstGauge::new(time.unwrap_or_default().seconds),
            );
        }
        if let Some(shipment) = self.twin.shipment() {
            let time = ConstGauge::new(shipment.time.unwrap_or_default().seconds);
            registry.register("archived_timestamp_seconds", "The archive has every record from before this time", time);
        }
        register_skew(&mut registry, reading);
        if let Some(ledger) = &self.ledger {
            let (watched, gaps) = (Family::<Labels, Gauge>::default(), Family::<Labels, Counter>::default());
            for health in ledger.health() {
                watched.get_or_create(&vec![label("kind", &health.kind)]).set(health.is_watched.into());
                gaps.get_or_create(&vec![label("kind", &health.kind)]).inc_by(health.gaps);
            }
            registry.register("watch_up", "Whether a kind is being recorded", watched);
            registry.register("gaps", "How often recording a kind broke off", gaps);
            registry.register(
                "ingest_lag_seconds",
                "From receiving a change to its being durable and visible",
                ledger.lag.clone(),
            );
        }
        let mut text = String::new();
        encode(&mut text, &registry).expect("a string grows");
        classic(&text)
    }
}

/// OpenMetrics describes a counter without its `_total`, and the classic format with it.
fn classic(open_metrics: &str) -> String {
    let counters = open_metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    counters.fold(open_metrics.replace("# EOF\n", ""), |text, name| {
        text.replace(&format!(" {name} "), &format!(" {name}_total "))
    })
}

fn register_skew(registry: &mut Registry, reading: &Arc<Reading>) {
    let mut worst = BTreeMap::new();
    // An empty record, or one with no nodes, has no skew to show.
    for group in reading.skew(GetSkewRequest::default()).into_iter().flatten().flatten().flat_map(|page| page.items) {
        let labels = vec![
            label("namespace", &group.namespace),
            label("workload", &group.workload),
            label("topology_key", &group.topology_key),
        ];
        let figures = (i64::from(group.skew) - i64::from(group.max_skew), i64::from(group.skew));
        worst.entry(labels).and_modify(|known| *known = figures.max(*known)).or_insert(figures);
    }
    let mut worst = Vec::from_iter(worst);
    worst.sort_by_key(|(_, figures)| std::cmp::Reverse(*figures));
    let [skew, violated] = std::array::from_fn(|_| Family::<Labels, Gauge>::default());
    for (labels, (excess, value)) in worst.iter().take(WORKLOADS_MAX) {
        skew.get_or_create(labels).set(*value);
        violated.get_or_create(labels).set((*excess > 0).into());
    }
    let violations = worst.iter().filter(|(_, (excess, _))| *excess > 0).count();
    registry.register("spread_skew", "A workload's skew over a topology key", skew);
    registry.register("spread_violated", "Whether that skew is above maxSkew", violated);
    registry.register(
        "spread_violations",
        "How many are above it, including those with no series of their own",
        ConstGauge::new(violations as i64),
    );
}

//! Another cluster's counters, from the Prometheus text at a `--metrics-url`.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::counters::NodeReading;
use super::elections::QuorumReading;
use super::interval::Interval;
use super::jmx::Gauges;
use super::{Endpoint, LEAD, Metrics, PERIOD, Shared};

/// A JMX exporter takes seconds over a large broker.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// How often it is checked whether the window has been given its time.
const WAKE_PERIOD: Duration = Duration::from_millis(50);
/// The names that the usual rules of Kafka's JMX exporter give.
const KAFKA_PREFIXES: [&str; 2] = ["kafka_server_raftmetrics_", "kafka_server_raft_metrics_"];
const REDPANDA_CHANGES: [&str; 2] = ["redpanda_raft_leadership_changes", "redpanda_raft_leadership_changes_total"];

#[derive(Debug, Clone, Copy)]
pub(super) enum Exported {
    Quorum(QuorumReading),
    /// How often this node has become the controller.
    Takeovers(u64),
}

pub(super) fn raft_gauge(metrics: &Metrics, name: &str) -> Option<f64> {
    KAFKA_PREFIXES.iter().find_map(|prefix| metrics.get(&format!("{prefix}{name}")))
}

impl Exported {
    pub(super) fn from_metrics(metrics: &Metrics) -> Option<Self> {
        let kafka = |name| raft_gauge(metrics, name);
        if let Some(term) = kafka("current_epoch") {
            let leader = kafka("current_leader").filter(|id| *id >= 0.0).map(|id| id as i32);
            let committed = kafka("high_watermark").filter(|end| *end >= 0.0).map(|end| end as u64);
            return Some(Self::Quorum(QuorumReading { term: term as u64, leader, committed }));
        }
        let changes = REDPANDA_CHANGES.iter().find_map(|name| metrics.labelled(name, "redpanda_topic", "controller"));
        changes.map(|count| Self::Takeovers(count as u64))
    }
}

/// Reads one `--metrics-url`: before the window, at intervals within it, and after it.
pub(super) struct Exporter {
    number: usize,
    endpoint: Endpoint,
    interval: Interval,
    /// When the last reading ended.
    read_at: Instant,
}

impl Exporter {
    pub(super) fn new(number: usize, endpoint: Endpoint, interval: Option<Duration>) -> Self {
        Self { number, endpoint, interval: Interval::new(interval), read_at: Instant::now() }
    }

    /// A reading that the window is counted from, even if its answer comes after the window has opened.
    pub(super) async fn read_baseline(&mut self, shared: &Mutex<Shared>) {
        self.read(shared, |_| None).await;
    }

    async fn read(&mut self, shared: &Mutex<Shared>, at_s: fn(&Shared) -> Option<f64>) {
        let began = Instant::now();
        let metrics = timeout(READ_TIMEOUT, self.endpoint.scrape()).await.unwrap_or(Err("did not answer".to_owned()));
        self.read_at = Instant::now();
        self.interval.record(self.read_at - began);
        let mut shared = shared.lock();
        let (at_s, url) = (at_s(&shared), &self.endpoint.url);
        let metrics = metrics.map_err(|why| shared.scrape_error = Some(format!("{url} {why}"))).ok();
        if let Some(metrics) = &metrics {
            let node = metrics.get("kafka_server_node_id").map(|id| id as i32);
            shared.parts.observe(-1 - self.number as i32, node, metrics, at_s);
        }
        match metrics.as_ref().and_then(NodeReading::from_metrics) {
            // Our own broker does not give its id there.
            Some(reading) => shared.counters.node(-1 - self.number as i32, Some(reading), at_s),
            None => {
                shared.counters.exported(self.number, metrics.as_ref().and_then(Exported::from_metrics), at_s);
                let gauges = metrics.as_ref().and_then(|metrics| Gauges::from_metrics(metrics, began, self.read_at));
                shared.counters.gauges(self.number, gauges, at_s);
            }
        }
        match self.interval.complaint(&url.to_string()) {
            // An address that never answers is not a busy one.
            Some(complaint) if metrics.is_some() => drop(shared.slow_scrapes.insert(self.number, complaint)),
            Some(_) => {}
            None => drop(shared.slow_scrapes.remove(&self.number)),
        }
    }

    /// Takes the baseline so that it ends as the window opens. Nothing is read until then, as nothing would count.
    async fn await_window(&mut self, shared: &Mutex<Shared>) {
        let start = loop {
            let start = shared.lock().window_start;
            match start {
                Some(start) => break start,
                None => sleep(WAKE_PERIOD).await,
            }
        };
        let lead = self.interval.last_cost() + LEAD;
        if start.saturating_duration_since(self.read_at) > PERIOD {
            sleep(start.saturating_duration_since(Instant::now()).saturating_sub(lead)).await;
            self.read_baseline(shared).await;
        }
    }

    pub(super) async fn keep_reading(mut self, shared: &Mutex<Shared>, mut alive: watch::Receiver<()>) {
        let periodically = async {
            self.await_window(shared).await;
            loop {
                sleep(self.interval.pause()).await;
                self.read(shared, Shared::at_s).await;
            }
        };
        tokio::select! {
            _ = alive.changed() => {}
            () = periodically => {}
        }
        // A run that ended before its window opened has no use for another.
        if shared.lock().at_s().is_some() {
            self.read(shared, Shared::at_s).await;
        }
    }
}

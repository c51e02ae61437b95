//! Reads a Prometheus endpoint.

use std::collections::BTreeMap;

use chronik_client::http::{self, Url};
use chronik_client::tls::Tls;
use hyper::HeaderMap;
use prometheus_scraper::borrowed::{Metric, MetricValue};
use prometheus_scraper::{Format, TextFormat, parse_payload};

const MAX_BODY_BYTES: usize = 128 << 20;
/// The metrics of this broker, of Kafka's quorum and of Redpanda's. A JMX exporter gives thousands of others.
const PREFIXES: [&str; 7] = [
    "chronik_",
    "process_",
    "kafka_server_raft",
    "kafka_server_snapshotemitter_",
    "kafka_server_metadataloader_",
    "kafka_server_node_id",
    "redpanda_raft_leadership",
];
/// Of the metrics that Kafka has for each partition, only this topic's are read.
pub(super) const METADATA_TOPIC: &str = "__cluster_metadata";

#[derive(Debug, Clone)]
struct Sample {
    labels: Vec<(String, String)>,
    value: f64,
}

/// Samples, by their names.
#[derive(Debug, Clone, Default)]
pub(crate) struct Metrics(BTreeMap<String, Vec<Sample>>);

impl Metrics {
    /// Line by line, so that one which cannot be read costs no other.
    pub(super) fn parse(text: &str) -> Self {
        let mut metrics = Self::default();
        let is_wanted = |line: &&str| {
            PREFIXES.iter().any(|prefix| line.starts_with(prefix))
                || (line.starts_with("kafka_log_") && line.contains(METADATA_TOPIC))
                || (line.starts_with("kafka_network_requestmetrics_") && line.contains("\"Produce\""))
        };
        for line in text.lines().filter(is_wanted).filter(|line| !line.contains("_bucket{")) {
            let line = format!("{line}\n");
            for family in parse_payload(line.as_bytes(), Format::Text(TextFormat::Prometheus)).flatten() {
                // Without its `# TYPE` line, every sample is untyped.
                let Some(Metric { label, value: MetricValue::Untyped(value), .. }) = family.metric.first() else {
                    continue;
                };
                let labels = label.iter().map(|pair| (pair.name.to_string(), pair.value.to_string())).collect();
                metrics.0.entry(family.name.to_string()).or_default().push(Sample { labels, value: value.as_f64() });
            }
        }
        metrics
    }

    /// The first sample of that name, whatever its labels.
    pub(crate) fn get(&self, name: &str) -> Option<f64> {
        Some(self.0.get(name)?.first()?.value)
    }

    /// The first sample of that name with that label.
    pub(super) fn labelled(&self, name: &str, label: &str, value: &str) -> Option<f64> {
        let has_label = |sample: &&Sample| sample.labels.iter().any(|found| found.0 == label && found.1 == value);
        Some(self.0.get(name)?.iter().find(has_label)?.value)
    }
}

/// Where metrics are, and what it takes to read them.
#[derive(Debug, Clone)]
pub(crate) struct Endpoint {
    pub(crate) url: Url,
    /// For HTTPS.
    pub(crate) tls: Option<Tls>,
    pub(crate) headers: HeaderMap,
}

impl Endpoint {
    /// The scheme is `http` and the path `/metrics`, unless they are given. The error leaves the text out.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let mut url =
            Url::parse(&if text.contains("://") { text.to_owned() } else { format!("http://{}", text.trim()) })?;
        if url.path == "/" {
            url.path = "/metrics".to_owned();
        }
        Ok(Self { url, tls: None, headers: HeaderMap::new() })
    }

    /// The caller sets the deadline. The error is half a sentence.
    pub(super) async fn scrape(&self) -> Result<Metrics, String> {
        let answer = http::get(&self.url, self.tls.as_ref(), self.headers.clone(), MAX_BODY_BYTES).await;
        match answer.map_err(|error| format!("could not be read: {error}"))? {
            (status, body) if status.is_success() => Ok(Metrics::parse(&String::from_utf8_lossy(&body))),
            (status, _) => Err(format!("answered {status}")),
        }
    }
}

/// `None` if `host:port` gives no metrics. The caller sets the deadline.
pub(crate) async fn scrape(address: &str) -> Option<Metrics> {
    Endpoint::parse(address).ok()?.scrape().await.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_read_as_any_exporter_writes_it() {
        for line in [
            "chronik_a 7",
            "chronik_a 7.0 1700000000000",
            "chronik_a\t0.7E1",
            "chronik_a{} 7",
            "chronik_a{b=\"x\",} 7.0",
            "chronik_a{b=\"} 1 \\\"\", c=\"\"} 7\r",
        ] {
            let metrics = Metrics::parse(&format!("# HELP chronik_a 3\nchronik_a_b 1\nchronik_{{ broken\n{line}\n"));
            assert_eq!(metrics.get("chronik_a"), Some(7.0), "{line}");
        }
    }
}

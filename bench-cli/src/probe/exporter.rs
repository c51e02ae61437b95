//! Another cluster's counters, from the Prometheus text at a `--metrics-url`.

use super::Metrics;
use super::tally::QuorumReading;

/// The names that the usual rules of Kafka's JMX exporter give.
const KAFKA_PREFIXES: [&str; 2] = ["kafka_server_raftmetrics_", "kafka_server_raft_metrics_"];
const REDPANDA_CHANGES: [&str; 2] = ["redpanda_raft_leadership_changes", "redpanda_raft_leadership_changes_total"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Url {
    /// As `host:port`.
    pub(crate) address: String,
    pub(crate) path: String,
}

impl Url {
    /// The error leaves the text out, as it may hold a password.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        let whole = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let uri: hyper::Uri = whole.parse().map_err(|_| "it is not a URL")?;
        let host = uri.authority().filter(|host| !host.host().is_empty()).ok_or("it has no host")?;
        match uri.scheme_str().map(str::to_lowercase).as_deref() {
            _ if host.as_str().contains('@') => Err("it has a login, which is not sent"),
            Some("http") => Ok(Self {
                address: format!("{}:{}", host.host(), host.port_u16().unwrap_or(80)),
                path: uri
                    .path_and_query()
                    .map(|path| path.as_str())
                    .filter(|path| *path != "/")
                    .unwrap_or("/metrics")
                    .to_owned(),
            }),
            _ => Err("only http:// is read"),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Exported {
    Quorum(QuorumReading),
    /// How often this node has become the controller.
    Takeovers(u64),
}

impl Exported {
    pub(super) fn from_metrics(metrics: &Metrics) -> Option<Self> {
        let kafka = |name| KAFKA_PREFIXES.iter().find_map(|prefix| metrics.labelled(&format!("{prefix}{name}"), ""));
        if let Some(term) = kafka("current_epoch") {
            let leader = kafka("current_leader").filter(|id| *id >= 0.0).map(|id| id as i32);
            let committed = kafka("high_watermark").filter(|end| *end >= 0.0).map(|end| end as u64);
            return Some(Self::Quorum(QuorumReading { term: term as u64, leader, committed }));
        }
        let changes = REDPANDA_CHANGES.iter().find_map(|name| metrics.labelled(name, "redpanda_topic=\"controller\""));
        changes.map(|count| Self::Takeovers(count as u64))
    }
}

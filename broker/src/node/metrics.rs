//! What a node reports.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use prometheus::proto::MetricFamily;

use crate::api::Broker;
use crate::metrics::{self, Sample};
use crate::quorum::Quorum;

pub(super) struct NodeMetrics {
    pub(super) start_time_ms: i64,
    pub(super) quorum: Quorum,
    /// Set once the node serves: with its broker, or `None` on a dedicated controller.
    pub(super) serving: OnceLock<Option<Arc<Broker>>>,
}

impl NodeMetrics {
    pub(super) fn sample(&self) -> (Vec<Sample>, Vec<MetricFamily>) {
        let broker = self.serving.get().and_then(Option::as_ref);
        let image = broker.map_or_else(|| self.quorum.images().borrow().clone(), |broker| broker.replicas.image());
        let (counters, stats) = (self.quorum.counters(), self.quorum.stats());
        let mut samples = Vec::new();
        let mut add = |name, help, value: f64| samples.push(Sample { name, help, value });

        add(
            metrics::START_TIME,
            "When the process started, in seconds since 1970.",
            self.start_time_ms as f64 / 1000.0,
        );
        add(metrics::SERVING, "1 once the node has joined its cluster.", u8::from(self.serving.get().is_some()).into());
        let has_quorum = self.quorum.is_in_touch();
        add(
            metrics::HAS_QUORUM,
            "1 while this node leads a majority, or hears from a leader.",
            u8::from(has_quorum).into(),
        );
        let active = image.brokers().filter(|node| node.is_active && has_quorum).count();
        add(metrics::ACTIVE_BROKERS, "Brokers whose sessions are alive, or 0 without a quorum.", active as f64);
        add("chronik_partitions", "Partitions in the cluster.", image.partition_count() as f64);
        let short = image.partitions().filter(|(id, state)| {
            state
                .replicas
                .iter()
                .any(|replica| !state.in_sync.contains(replica) && !image.is_being_added(*id, *replica))
        });
        add(metrics::UNDER_REPLICATED, "Partitions in the cluster with a replica out of sync.", short.count() as f64);
        add(metrics::TERM, "The Raft term. Each election begins one.", self.quorum.term() as f64);
        add(
            metrics::LEADER,
            "The node that leads the quorum, or -1.",
            self.quorum.leader_id().filter(|_| has_quorum).map_or(-1, |id| id.0).into(),
        );
        add(
            "chronik_raft_longest_silence_seconds",
            "The longest wait here between two messages of one leader.",
            stats.longest_silence.as_secs_f64(),
        );
        for (name, help, value) in [
            (metrics::VOTERS, "Voters of the quorum, as this node knows it.", stats.voters),
            (metrics::PURGED_INDEX, "The last entry that followers can no longer get from here.", stats.purged_index),
            (metrics::RECEIVED_BYTES, "Bytes of entries and snapshots from leaders.", stats.received_bytes),
            ("chronik_raft_snapshot_size_bytes", "The size of this node's newest snapshot.", counters.snapshot_bytes),
            (metrics::APPLIED_INDEX, "The last committed metadata entry replayed here.", counters.applied_index),
            (metrics::SNAPSHOT_INDEX, "The last entry in this node's newest snapshot.", counters.snapshot_index),
            (metrics::SNAPSHOTS_CREATED, "Snapshots that this node has taken.", counters.snapshots_created),
            (metrics::SNAPSHOTS_INSTALLED, "Snapshots that this node got from a leader.", counters.snapshots_installed),
            (
                metrics::PARTITION_LEADER_CHANGES,
                "New partition leaders replayed here.",
                counters.partition_leader_changes,
            ),
        ] {
            add(name, help, value as f64);
        }
        if let Some(broker) = broker {
            let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed) as f64;
            add("chronik_produced_messages_total", "Messages taken from producers.", read(&broker.produced_messages));
            add("chronik_produced_bytes_total", "Bytes of batches taken from producers.", read(&broker.produced_bytes));
            add("chronik_fetched_bytes_total", "Bytes of batches sent to consumers.", read(&broker.fetched_bytes));
            add(
                "chronik_log_size_bytes",
                "The size of this node's partition logs.",
                broker.replicas.used_bytes() as f64,
            );
        }
        (samples, broker.map(|broker| broker.produce_phases.families()).unwrap_or_default())
    }
}

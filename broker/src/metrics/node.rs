//! What a node reports.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::Sample;
use crate::api::Broker;
use crate::quorum::Quorum;

pub(crate) struct NodeMetrics {
    pub(crate) start_time_ms: i64,
    pub(crate) quorum: Quorum,
    /// Set once the node serves: with its broker, or `None` on a dedicated controller.
    pub(crate) serving: OnceLock<Option<Arc<Broker>>>,
}

impl NodeMetrics {
    pub(crate) fn sample(&self) -> Vec<Sample> {
        let broker = self.serving.get().and_then(Option::as_ref);
        let image = broker.map_or_else(|| self.quorum.images().borrow().clone(), |broker| broker.replicas.image());
        let (counters, standing) = (self.quorum.counters(), self.quorum.standing());
        let mut samples = Vec::new();
        let mut add = |name, help, value: f64| samples.push(Sample { name, help, value });

        add(super::START_TIME, "When the process started, in seconds since 1970.", self.start_time_ms as f64 / 1000.0);
        add(super::SERVING, "1 once the node has joined its cluster.", u8::from(self.serving.get().is_some()).into());
        let active = image.brokers().filter(|node| node.is_active).count();
        add(super::ACTIVE_BROKERS, "Brokers whose sessions are alive.", active as f64);
        add("chronik_partitions", "Partitions in the cluster.", image.partition_count() as f64);
        let short = image.partitions().filter(|(_, state)| state.in_sync.len() < state.replicas.len()).count();
        add(super::UNDER_REPLICATED, "Partitions in the cluster with a replica out of sync.", short as f64);
        add(super::TERM, "The Raft term. Each election begins one.", self.quorum.term() as f64);
        add(
            super::LEADER,
            "The node that leads the quorum, or -1.",
            self.quorum.leader_id().map_or(-1, |id| id.0).into(),
        );
        add(
            "chronik_raft_longest_silence_seconds",
            "The longest wait here between two messages of one leader.",
            standing.longest_silence.as_secs_f64(),
        );
        for (name, help, value) in [
            (super::VOTERS, "Voters of the quorum, as this node knows it.", standing.voters),
            (super::PURGED_INDEX, "The last entry that followers can no longer get from here.", standing.purged_index),
            (super::RECEIVED_BYTES, "Bytes of entries and snapshots from leaders.", standing.received_bytes),
            ("chronik_raft_snapshot_size_bytes", "The size of this node's newest snapshot.", counters.snapshot_bytes),
            (super::APPLIED_INDEX, "The last committed metadata entry replayed here.", counters.applied_index),
            (super::SNAPSHOT_INDEX, "The last entry in this node's newest snapshot.", counters.snapshot_index),
            (super::SNAPSHOTS_CREATED, "Snapshots that this node has taken.", counters.snapshots_created),
            (super::SNAPSHOTS_INSTALLED, "Snapshots that this node got from a leader.", counters.snapshots_installed),
            (
                super::PARTITION_LEADER_CHANGES,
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
        samples
    }
}

//! Prometheus metrics: a small HTTP endpoint, and the names under which a node reports.

mod endpoint;
mod produce_phases;

pub(crate) use endpoint::serve_with;
pub use endpoint::{Sample, serve};
pub(crate) use produce_phases::{PhaseTimes, ProducePhases};

/// The read-only entry of DescribeConfigs that lists every node's metrics as `id@host:port,…`.
pub const ADDRESSES_SETTING: &str = "cluster.metrics.addresses";

/// Setting this to a voter's id, through IncrementalAlterConfigs on brokers, makes it lead the quorum.
pub const LEADER_SETTING: &str = "cluster.quorum.leader";

/// A histogram with the label `phase`.
pub const PRODUCE_PHASES: &str = "chronik_produce_phase_seconds";
pub const START_TIME: &str = "process_start_time_seconds";
pub const SERVING: &str = "chronik_node_serving";
pub const ACTIVE_BROKERS: &str = "chronik_active_brokers";
pub const UNDER_REPLICATED: &str = "chronik_under_replicated_partitions";
pub(crate) const HAS_QUORUM: &str = "chronik_raft_has_quorum";
pub const TERM: &str = "chronik_raft_term";
pub const LEADER: &str = "chronik_raft_leader_id";
pub const VOTERS: &str = "chronik_raft_voters";
pub const PURGED_INDEX: &str = "chronik_raft_purged_index";
pub const RECEIVED_BYTES: &str = "chronik_raft_received_bytes_total";
pub const APPLIED_INDEX: &str = "chronik_raft_applied_index";
pub const SNAPSHOT_INDEX: &str = "chronik_raft_snapshot_index";
pub const SNAPSHOTS_CREATED: &str = "chronik_raft_snapshots_created_total";
pub const SNAPSHOTS_INSTALLED: &str = "chronik_raft_snapshots_installed_total";
pub const PARTITION_LEADER_CHANGES: &str = "chronik_partition_leader_changes_total";

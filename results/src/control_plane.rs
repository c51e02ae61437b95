//! What the cluster's control plane did during the window.

use serde::{Deserialize, Serialize};

/// A counter that could not be observed is `None`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ControlPlane {
    /// Raft terms begun.
    pub elections: Option<u64>,
    pub partition_leader_changes: Option<u64>,
    /// Growth of the committed index, counted once.
    pub metadata_entries: Option<u64>,
    /// Summed over nodes.
    pub snapshots_created: Option<u64>,
    /// Summed over nodes.
    pub snapshots_installed: Option<u64>,
    /// Where the counters came from, such as `metrics` or `describe_quorum`.
    pub source: Option<String>,
    pub events: Vec<Event>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// When it was noticed, from the window's start.
    pub at_s: f64,
    pub kind: EventKind,
    pub node: Option<i32>,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    Election,
    SnapshotCreated,
    SnapshotInstalled,
    PartitionLeaderChange,
    NodeUnreachable,
    NodeRestarted,
    /// Of a scenario.
    Step,
    BrokerDown = 8,
    BrokerUp,
    IsrShrink,
    IsrExpand,
    VotersChanged,
    Rebalance,
    /// A kind that a later release added. serde needs it last, and it keeps the number that it was released with.
    #[serde(other)]
    Other = 7,
}

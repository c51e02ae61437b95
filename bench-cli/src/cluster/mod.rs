//! A cluster, and all that a run or a scenario may do to its nodes.

mod builtin;
pub(crate) mod command;
mod disk;
pub(crate) mod kafka;
pub(crate) mod local;
mod quorum_status;
mod scratch;
pub(crate) mod security;
#[cfg(test)]
pub(crate) mod simulated;
mod spec;

use std::time::Instant;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

pub(crate) use disk::{DiskMonitor, used_bytes};
pub(crate) use scratch::Scratch;
pub(crate) use spec::{Role, Spec};

use crate::quorum::Listener;

/// In each local node's folder.
const LOG_FILE: &str = "node.log";

/// Each method passes over an id that no node has.
pub(crate) trait Cluster: Sync {
    fn kind(&self) -> Kind;
    /// Every node that has been started, whatever has become of it.
    fn nodes(&self) -> Vec<Node>;
    /// Whether the node's process is still there. One that was stopped is down at once, and runs a little longer.
    fn is_running(&self, id: i32) -> bool;
    /// `None` if the node does not answer. The caller sets the deadline.
    fn status(&self, id: i32) -> BoxFuture<'_, Option<NodeStatus>>;
    /// The nodes' conditions change at the call. The future does not wait for what the action sets off.
    fn apply(&self, action: NodeAction, ids: &[i32]) -> BoxFuture<'_, Result<(), NotDone>>;
    /// Starts the next of the spec's spares, and gives its id. A controller joins as a learner.
    fn start_spare(&self, role: Role) -> Result<i32, NotDone>;
    /// Stops a node for good.
    fn retire(&self, id: i32);

    /// A sentence on each node that has ended by itself since the last call.
    fn new_deaths(&self) -> Vec<String> {
        Vec::new()
    }

    /// Of each node whose snapshots cannot be read from its metrics, and can be otherwise.
    fn snapshots(&self) -> Vec<(i32, Snapshots)> {
        Vec::new()
    }

    /// What the quorum has to be told of a new voter.
    fn controller_listener(&self, _id: i32) -> Option<Listener> {
        None
    }

    /// Until the quorum's `leader` has given up the entries before its newest snapshot, as far as that can be known.
    fn purge(&self, _leader: i32) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Undoes every fault, if the cluster outlives the run. Gives what could not be undone.
    fn restore(&self) -> Vec<String> {
        Vec::new()
    }

    fn node(&self, id: i32) -> Option<Node> {
        self.nodes().into_iter().find(|node| node.id == id)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Our broker, started by the run.
    Builtin,
    /// Apache Kafka, started by the run.
    Kafka,
    /// The user's own.
    External,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum NodeAction {
    Kill,
    /// Lets the nodes shut down in good order.
    Stop,
    Pause,
    /// Parts the nodes from the others, or from each other if they are all. Clients still reach them.
    Cut,
    // In the order in which faults are undone.
    Resume,
    Heal,
    /// Of a node that has ended, with the settings and the data that it had.
    Start,
}

impl NodeAction {
    /// As a node command gets it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Kill => "kill",
            Self::Stop => "stop",
            Self::Pause => "pause",
            Self::Cut => "cut",
            Self::Resume => "resume",
            Self::Heal => "heal",
            Self::Start => "start",
        }
    }

    /// What undoes it, if it is a fault.
    pub(crate) fn undo(self) -> Option<Self> {
        match self {
            Self::Kill | Self::Stop => Some(Self::Start),
            Self::Pause => Some(Self::Resume),
            Self::Cut => Some(Self::Heal),
            Self::Resume | Self::Heal | Self::Start => None,
        }
    }
}

/// Why something was not done to a cluster, as half a sentence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum NotDone {
    /// This cluster has no such action.
    Unsupported(String),
    Failed(String),
}

impl From<String> for NotDone {
    fn from(why: String) -> Self {
        Self::Failed(why)
    }
}

/// A node at one moment.
#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub(crate) id: i32,
    /// Of its latest process, if that is one of this machine's.
    pub(crate) pid: Option<u32>,
    /// As `host:port`. `None` on a dedicated controller.
    pub(crate) kafka_address: Option<String>,
    pub(crate) condition: Condition,
}

/// What has been done to a node.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Condition {
    /// Killed, stopped or dead.
    pub(crate) is_down: bool,
    pub(crate) is_paused: bool,
    pub(crate) is_cut: bool,
    /// A dedicated controller or a broker that was removed from the cluster.
    pub(crate) is_retired: bool,
}

impl Condition {
    pub(crate) fn is_healthy(self) -> bool {
        !self.is_down && !self.is_paused && !self.is_cut
    }

    fn after(self, action: NodeAction) -> Self {
        match action {
            NodeAction::Kill | NodeAction::Stop => Self { is_down: true, is_paused: false, ..self },
            NodeAction::Start => Self { is_cut: self.is_cut, ..Self::default() },
            NodeAction::Pause | NodeAction::Resume => Self { is_paused: action == NodeAction::Pause, ..self },
            NodeAction::Cut | NodeAction::Heal => Self { is_cut: action == NodeAction::Cut, ..self },
        }
    }
}

/// A node's place in the quorum.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct NodeStatus {
    pub(crate) is_serving: bool,
    /// `None` while it knows of no leader.
    pub(crate) leader: Option<i32>,
    pub(crate) term: Option<u64>,
    /// The last entry of the metadata log that it has.
    pub(crate) applied_index: Option<i64>,
    /// If this is the leader's view of the node: it has heard from it since then.
    pub(crate) heard_at: Option<Instant>,
    /// Both count from the start of its process, and only some kinds of cluster tell them.
    pub(crate) snapshots_installed: Option<u64>,
    pub(crate) received_bytes: Option<u64>,
}

/// A node's totals since the cluster began.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Snapshots {
    pub(crate) created: u64,
    pub(crate) installed: u64,
    /// Where the newest ends.
    pub(crate) index: Option<u64>,
}

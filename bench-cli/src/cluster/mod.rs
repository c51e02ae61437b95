//! A cluster on this machine, and all that a run or a scenario may do to its nodes.

pub(crate) mod builtin;
mod disk;
mod scratch;
#[cfg(test)]
pub(crate) mod simulated;
mod spec;

use std::path::Path;

use futures_util::future::BoxFuture;

pub(crate) use disk::DiskMonitor;
pub(crate) use scratch::Scratch;
pub(crate) use spec::Spec;

use crate::failure::Outcome;

/// In each node's folder.
const LOG_FILE: &str = "node.log";

/// Returns once every node serves. Each keeps its files in a folder of its own within `folder`.
pub(crate) fn start(spec: &Spec, folder: &Path) -> Outcome<Box<dyn Cluster>> {
    Ok(Box::new(builtin::Builtin::start_new(spec, folder, 0)?))
}

/// Nodes that a run has started. Dropping it kills them.
///
/// No method waits for what it sets off, and each passes over an id that no node has.
pub(crate) trait Cluster: Sync {
    /// Of the brokers that it began with.
    fn bootstrap_servers(&self) -> String;
    /// Every node that has been started, whatever has become of it.
    fn nodes(&self) -> Vec<Node>;
    /// Whether the node's process is still there. One that was stopped is down at once, and runs a little longer.
    fn is_running(&self, id: i32) -> bool;
    /// A sentence on each node that has ended by itself since the last call.
    fn new_deaths(&self) -> Vec<String>;
    /// `None` if the node does not answer. The caller sets the deadline.
    fn status(&self, id: i32) -> BoxFuture<'_, Option<NodeStatus>>;

    /// Starts a node that has ended, with the settings and the data that it had.
    fn start(&self, id: i32) -> Outcome;
    /// Starts one of the spec's spares, which joins as a learner, and gives its id.
    fn start_spare(&self) -> Outcome<i32>;
    /// Lets the nodes shut down in good order.
    fn stop(&self, ids: &[i32]);
    /// Stops a node for good.
    fn retire(&self, id: i32);
    fn kill(&self, ids: &[i32]);
    fn pause(&self, ids: &[i32]);
    fn resume(&self, ids: &[i32]);
    /// Parts the nodes from the others, or from each other if they are all. Clients still reach them.
    fn cut(&self, ids: &[i32]);
    fn heal(&self, ids: &[i32]);

    fn node(&self, id: i32) -> Option<Node> {
        self.nodes().into_iter().find(|node| node.id == id)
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
    /// A dedicated controller that was removed from the quorum.
    pub(crate) is_retired: bool,
}

impl Condition {
    pub(crate) fn is_healthy(self) -> bool {
        !self.is_down && !self.is_paused && !self.is_cut
    }
}

/// A node's own view of the quorum.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct NodeStatus {
    pub(crate) is_serving: bool,
    /// `None` while it knows of no leader.
    pub(crate) leader: Option<i32>,
    pub(crate) term: Option<u64>,
    /// The last entry of the metadata log that it has replayed.
    pub(crate) applied_index: Option<i64>,
    /// Both count from the start of its process, and only some kinds of cluster tell them.
    pub(crate) snapshots_installed: Option<u64>,
    pub(crate) received_bytes: Option<u64>,
}

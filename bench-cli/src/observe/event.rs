//! What one part of a run tells those that watch it.

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Event {
    /// A line for the user.
    Notice(String),
    /// A scenario's step has begun. `is_fault` if it may cause an election.
    Step { at_s: f64, title: String, node: Option<i32>, is_fault: bool },
    /// A step has ended this node, and its silence is no gap in the counters.
    NodeEnded(i32),
    /// A step has seen the leader of a new term. Kafka's brokers, which the probe asks, may not tell for long: they
    /// pass such requests on one at a time, and wait for a controller that has gone silent.
    Elected { term: u64, leader: i32 },
    /// A local node's totals since the cluster began, and the metadata offset of its newest snapshot. Those of the
    /// first tick are what the run is counted from, and a node that is first told of later has counted from 0.
    Snapshots { node: i32, created: u64, installed: u64, index: Option<u64> },
}

//! What a scenario did to the cluster, and what came of it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Scenario {
    pub description: String,
    pub steps: Vec<Step>,
    /// Empty if the run was cut short.
    pub expectations: Vec<Expectation>,
    /// A built-in scenario's bounds, on a target that they were not written for. They decide nothing.
    pub reported: Vec<Expectation>,
}

impl Scenario {
    pub fn missed(&self) -> impl Iterator<Item = &Expectation> {
        self.expectations.iter().filter(|expectation| !expectation.met)
    }

    pub fn recovery(&self) -> Recovery {
        let worst = |time: fn(&Step) -> Option<f64>| self.steps.iter().filter_map(time).reduce(f64::max);
        let leaders = [worst(|step| step.new_quorum_leader_ms), worst(|step| step.new_partition_leaders_ms)];
        Recovery {
            outage_ms: worst(|step| step.outage_ms),
            new_leader_ms: leaders.into_iter().flatten().reduce(f64::max),
            catch_up_ms: worst(|step| step.catch_up_ms),
        }
    }
}

/// The worst of each time over a scenario's steps. One that no step has is `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct Recovery {
    pub outage_ms: Option<f64>,
    /// Of the quorum or of the partitions, whichever came later.
    pub new_leader_ms: Option<f64>,
    pub catch_up_ms: Option<f64>,
}

/// Times count from `at_s`. What does not apply to the step, or did not happen, is `None`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Step {
    pub at_s: f64,
    /// Its line in the file.
    pub line: usize,
    pub action: String,
    pub nodes: Vec<i32>,
    /// Until the quorum had a new leader, if one of the nodes led it.
    pub new_quorum_leader_ms: Option<f64>,
    /// Until each partition of the topic that the nodes led had a new leader.
    pub new_partition_leaders_ms: Option<f64>,
    /// The longest outage that the producers saw between this step and the next.
    pub outage_ms: Option<f64>,
    /// Until the nodes had the metadata of that moment, and were in sync for the topic.
    pub catch_up_ms: Option<f64>,
    /// Until a change of the quorum or of the brokers was confirmed, or churn had ended.
    pub took_ms: Option<f64>,
    /// While the nodes caught up, summed over them.
    pub snapshots_installed: Option<u64>,
    /// Of metadata entries and snapshots, likewise.
    pub received_bytes: Option<u64>,
    /// The most of any of the nodes, once they had caught up.
    pub peak_memory_bytes: Option<u64>,
    /// After a change of the quorum.
    pub voters: Option<Vec<i32>>,
    /// Creates and deletes of churn.
    pub operations: Option<u64>,
    /// The size of the replicas that brokers had to copy.
    pub moved_bytes: Option<u64>,
    /// Of the load's messages, over the whole seconds that `took_ms` reaches into.
    pub latency_p50_us: Option<u64>,
    pub latency_p99_us: Option<u64>,
    /// The target has no such action, and nothing was done.
    pub skipped: bool,
    /// Why it was skipped.
    pub skip_reason: Option<String>,
}

impl Step {
    /// Such as `kill node 2`.
    pub fn title(&self) -> String {
        let nodes: Vec<_> = self.nodes.iter().map(i32::to_string).collect();
        match nodes.len() {
            0 => self.action.clone(),
            1 => format!("{} node {}", self.action, nodes[0]),
            _ => format!("{} nodes {}", self.action, nodes.join(", ")),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expectation {
    pub expected: String,
    pub found: String,
    pub met: bool,
}

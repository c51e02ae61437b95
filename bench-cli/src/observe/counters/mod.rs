//! Turns readings into the window's counts and events. No I/O: each reading comes with its time, which
//! is `None` before the window opens.

use std::collections::BTreeMap;

use chronik_broker::metrics as names;
use chronik_results::{ControlPlane, EventKind, Span, SpanKind, SpanLog, Warning, WarningCode};

use super::Metrics;
use super::elections::{Elections, OTHER_RECOVERY_S, OWN_RECOVERY_S, QuorumReading};
use super::event_log::EventLog;
use super::exporter::Exported;
use super::jmx::{Gauges, JmxNodes};
use super::leaders::{Change, History, Leader};
use super::membership::{Membership, View};
use super::snapshots::{Snapshots, Totals};
use super::voters::{Description, Voters};

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct NodeReading {
    start_time: f64,
    quorum: QuorumReading,
    snapshots: Totals,
    leader_changes: u64,
}

impl NodeReading {
    pub(super) fn from_metrics(metrics: &Metrics) -> Option<Self> {
        let count = |name| metrics.get(name).map(|value| value as u64);
        let leader = metrics.get(names::LEADER).map(|id| id as i32).filter(|id| *id >= 0);
        Some(Self {
            start_time: metrics.get(names::START_TIME)?,
            quorum: QuorumReading { term: count(names::TERM)?, leader, committed: count(names::APPLIED_INDEX) },
            snapshots: Totals {
                created: count(names::SNAPSHOTS_CREATED)?,
                installed: count(names::SNAPSHOTS_INSTALLED)?,
                index: Some(count(names::SNAPSHOT_INDEX)?),
            },
            leader_changes: count(names::PARTITION_LEADER_CHANGES)?,
        })
    }
}

#[derive(Debug, Default)]
struct Node {
    last: Option<NodeReading>,
    is_read: bool,
    is_newcomer: bool,
    is_silent: bool,
    has_restarted: bool,
    /// It was ended on purpose, and has not been back since.
    is_excused: bool,
    leader_changes: u64,
}

#[derive(Debug, Default)]
pub(super) struct Counters {
    /// The run's. Without any, leader changes come from the nodes' counters, not from metadata.
    topics: Vec<String>,
    nodes: BTreeMap<i32, Node>,
    /// What the logs of a local Kafka's nodes have told.
    logged: BTreeMap<i32, Totals>,
    jmx_nodes: JmxNodes,
    snapshots: Snapshots,
    membership: Membership,
    voters: Voters,
    elections: Elections,
    is_described: bool,
    /// Each `--metrics-url` that has given a reading: whether its last did, and its count of takeovers.
    exporters: BTreeMap<usize, (bool, Option<u64>)>,
    was_described: bool,
    leaders: BTreeMap<(usize, i32), History>,
    has_leaders: bool,
    leader_changes: u64,
    /// Some source was first read only after the window had opened.
    began_late: bool,
    events: EventLog,
    pub(super) leader_moves: SpanLog,
}

impl Counters {
    pub(super) fn new(topics: Vec<String>) -> Self {
        Self { topics, ..Self::default() }
    }

    pub(super) fn step(&mut self, at_s: f64, node: Option<i32>, title: String, is_fault: bool) {
        self.events.add(at_s, EventKind::Step, node, title);
        if is_fault {
            self.elections.fault(at_s, if self.has_nodes() { OWN_RECOVERY_S } else { OTHER_RECOVERY_S });
        }
    }

    pub(super) fn excuse(&mut self, id: i32) {
        self.nodes.entry(id).or_default().is_excused = true;
    }

    pub(super) fn has_nodes(&self) -> bool {
        self.nodes.values().any(|node| node.last.is_some())
    }

    /// Whether the node is new. All that it has counted then falls in the run.
    pub(super) fn welcome(&mut self, id: i32) -> bool {
        let node = self.nodes.entry(id).or_default();
        let is_new = !std::mem::replace(&mut node.is_read, true);
        node.is_newcomer |= is_new;
        is_new
    }

    fn quorum(&mut self, now: QuorumReading, at_s: Option<f64>) {
        self.began_late |= self.elections.highest.is_none() && at_s.is_some();
        self.elections.observe(now, at_s, &mut self.events);
    }

    /// What a node's log tells. A node that is first heard of within the window has counted from nothing.
    pub(super) fn logged(&mut self, id: i32, now: Totals, at_s: Option<f64>) {
        let mut before = self.logged.insert(id, now).unwrap_or(Totals::NONE);
        if before.created + before.installed == 0 {
            before.index.get_or_insert(0);
        }
        if let Some(at_s) = at_s.filter(|_| !self.has_nodes()) {
            self.snapshots.count(id, before, now, at_s, &mut self.events);
        }
    }

    /// The answer to DescribeQuorum.
    pub(super) fn described(&mut self, description: Option<Description>, at_s: Option<f64>) {
        self.is_described = description.is_some();
        self.was_described |= self.is_described;
        let Some(description) = description else { return };
        // It counts entries where a node gives the last one's index, so the two are not mixed.
        if !self.has_nodes() {
            self.quorum(description.quorum, at_s);
        }
        self.voters.observe(description, at_s, &mut self.events);
    }

    /// What a scenario has seen. It adds to DescribeQuorum, whose terms are the same.
    pub(super) fn elected(&mut self, term: u64, leader: i32, at_s: Option<f64>) {
        if self.was_described && !self.has_nodes() {
            self.quorum(QuorumReading { term, leader: Some(leader), committed: None }, at_s);
        }
    }

    /// An answer to Metadata.
    pub(super) fn listed(&mut self, view: View, is_asked_often: bool, at_s: Option<f64>) {
        self.membership.observe(view, is_asked_often, at_s, &mut self.events);
    }

    /// What a JMX exporter tells of its node's snapshots. The nodes' logs are exact, and so they come first.
    pub(super) fn gauges(&mut self, source: usize, gauges: Option<Gauges>, at_s: Option<f64>) {
        let Some((growth, at_s)) = self.jmx_nodes.observe(source, gauges, at_s.is_some()).zip(at_s) else { return };
        if self.logged.is_empty() {
            self.snapshots.count(growth.id, growth.before, growth.now, at_s, &mut self.events);
        }
        if growth.has_restarted {
            self.events.add(at_s, EventKind::NodeRestarted, Some(growth.id), "it is a new process".into());
        }
    }

    pub(super) fn exported(&mut self, source: usize, reading: Option<Exported>, at_s: Option<f64>) {
        let Some(reading) = reading else {
            return self.exporters.get_mut(&source).into_iter().for_each(|(is_heard, _)| *is_heard = false);
        };
        let (is_heard, takeovers) = self.exporters.entry(source).or_default();
        *is_heard = true;
        let now = match reading {
            Exported::Quorum(now) => now,
            // Each node counts its own, from 0 again after a restart. Together they stand for the terms.
            Exported::Takeovers(count) => {
                let new = takeovers.replace(count).map_or(0, |before| count.checked_sub(before).unwrap_or(count));
                QuorumReading {
                    term: self.elections.highest.map_or(0, |known| known.term) + new,
                    ..QuorumReading::default()
                }
            }
        };
        self.quorum(now, at_s);
    }

    pub(super) fn node(&mut self, id: i32, reading: Option<NodeReading>, at_s: Option<f64>) {
        let node = self.nodes.entry(id).or_default();
        node.is_read = true;
        let was_silent = std::mem::replace(&mut node.is_silent, reading.is_none());
        let Some(now) = reading else {
            if let Some(at_s) = at_s.filter(|_| !was_silent) {
                self.events.add(at_s, EventKind::NodeUnreachable, Some(id), "its metrics stopped answering".into());
            }
            return;
        };
        // A newcomer replays leader changes that were counted already.
        node.has_restarted |= node.is_newcomer;
        let unborn = NodeReading { start_time: now.start_time, snapshots: Totals::NONE, ..NodeReading::default() };
        let unborn = node.is_newcomer.then_some(unborn);
        let before = node.last.replace(now).or(unborn);
        self.began_late |= before.is_none() && at_s.is_some();
        if let Some((before, at_s)) = before.zip(at_s) {
            self.count_node(id, before, now, at_s);
        }
        self.quorum(now.quorum, at_s);
    }

    fn count_node(&mut self, id: i32, mut before: NodeReading, now: NodeReading, at_s: f64) {
        let node = self.nodes.entry(id).or_default();
        let has_restarted = now.start_time != before.start_time;
        if has_restarted {
            // It may take its last snapshot again, so that says nothing of a storm.
            before.snapshots = Totals::default();
            node.has_restarted = true;
            node.is_excused = false;
        }
        // A restarted node replays changes that were counted already.
        if !node.has_restarted {
            node.leader_changes += now.leader_changes.saturating_sub(before.leader_changes);
        }
        self.snapshots.count(id, before.snapshots, now.snapshots, at_s, &mut self.events);
        if has_restarted {
            self.events.add(at_s, EventKind::NodeRestarted, Some(id), "it is a new process".into());
        }
    }

    pub(super) fn leaders(&mut self, leaders: Option<Vec<Leader>>, at_s: Option<f64>) {
        self.has_leaders = leaders.is_some();
        self.began_late |= self.has_leaders && self.leaders.is_empty() && at_s.is_some();
        for now in leaders.into_iter().flatten() {
            let change = self.leaders.entry((now.topic, now.partition)).or_default().observe(now);
            let Some((Change { from_node, count }, at_s)) = change.zip(at_s) else { continue };
            self.leader_changes += count;
            self.leader_moves.add(Span::new(SpanKind::LeaderMove, Some(from_node), at_s, at_s).with_peer(now.node));
            let partition = match self.topics.len() {
                1 => format!("partition {}", now.partition),
                _ => format!("partition {} of `{}`", now.partition, self.topics[now.topic]),
            };
            let detail = match (now.node == from_node, count) {
                (false, 1) => format!("{partition} moved from node {from_node}"),
                (true, 1) => format!("{partition} had no leader for a while"),
                (_, _) => format!("{partition} had {count} new leaders since node {from_node}"),
            };
            self.events.add(at_s, EventKind::PartitionLeaderChange, Some(now.node), detail);
        }
    }

    pub(super) fn report(&self) -> (ControlPlane, Vec<Warning>) {
        let nodes = || self.nodes.values().filter(|node| node.last.is_some());
        let (has_nodes, hears_nodes) = (nodes().count() > 0, nodes().any(|node| !node.is_silent));
        let hears_quorum = if has_nodes {
            hears_nodes
        } else {
            self.is_described || self.exporters.values().any(|(is_heard, _)| *is_heard)
        };
        // A source that fell silent cannot vouch for a zero.
        let observed = |count: u64, is_heard: bool| (is_heard || count > 0).then_some(count);
        let mut found = ControlPlane::default();
        found.elections = observed(self.elections.terms, hears_quorum);
        found.metadata_entries = observed(
            self.elections.entries,
            hears_quorum && self.elections.highest.is_some_and(|known| known.committed.is_some()),
        );
        let has_gauges = !has_nodes
            && self.logged.is_empty()
            && self.jmx_nodes.cover(&(&self.membership.brokers | &self.voters.ever));
        if has_nodes || has_gauges || !self.logged.is_empty() {
            let is_heard = if has_gauges { self.jmx_nodes.are_all_heard() } else { hears_nodes || !has_nodes };
            found.snapshots_created = observed(self.snapshots.created, is_heard);
            found.snapshots_installed = observed(self.snapshots.installed, is_heard);
        }
        found.partition_leader_changes = match self.topics.is_empty() {
            true => observed(nodes().map(|node| node.leader_changes).max().unwrap_or(0), hears_nodes),
            false => observed(self.leader_changes, self.has_leaders),
        };
        let sources = [
            (has_nodes, "metrics"),
            (self.was_described, "describe_quorum"),
            (!self.exporters.is_empty(), "metrics_url"),
            (!self.leaders.is_empty(), "metadata"),
        ];
        found.source = sources.iter().find(|(was_read, _)| *was_read).map(|(_, name)| (*name).to_owned());
        found.events = self.events.in_order();

        let is_partial = self.began_late
            || (has_nodes && self.nodes.values().any(|node| node.is_silent && !node.is_excused))
            || (self.elections.highest.is_some() && !hears_quorum);
        let (partial, partial_remedy) = match is_partial {
            true => (
                Some("Part of the cluster did not answer for part of the window"),
                "Read the control plane's counters as lower bounds, and check the nodes.",
            ),
            false => (
                (has_gauges && self.jmx_nodes.may_have_missed()).then_some(
                    "Kafka's metrics show only a node's newest snapshot, and a node was away or may have written \
                     several between two readings",
                ),
                "Read the counts of snapshots as lower bounds. A shorter --metrics-interval misses fewer.",
            ),
        };
        let partial = partial.map(str::to_owned);
        let warnings = [
            (
                WarningCode::ElectionStorm,
                &self.elections.storm,
                "Look for an overloaded controller, or raise `controller.quorum.election.timeout.ms`.",
            ),
            (
                WarningCode::SnapshotStorm,
                &self.snapshots.storm,
                match has_nodes {
                    true => "Raise `metadata.log.max.entries.between.snapshots` and its limits of bytes and time.",
                    false => "Raise `metadata.log.max.record.bytes.between.snapshots`.",
                },
            ),
            (WarningCode::CountersPartial, &partial, partial_remedy),
        ];
        let warnings = warnings
            .iter()
            .filter_map(|(code, seen, remedy)| Some(Warning::of(*code, format!("{}. {remedy}", seen.as_ref()?))));
        (found, warnings.collect())
    }
}

#[cfg(test)]
mod tests;

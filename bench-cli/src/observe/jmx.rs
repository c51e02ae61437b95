//! Works out the snapshots of Kafka's nodes from the gauges that a JMX exporter gives.
//!
//! Kafka counts neither the snapshots that a node writes nor those that it is sent. It has the age of the newest one
//! that the process wrote, and the number that it loaded, which includes the one from its own disk at the start.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::Metrics;
use super::exporter::raft_gauge;
use super::scrape::METADATA_TOPIC;
use super::snapshots::Totals;

/// For Kafka's whole milliseconds, and for clocks that run at different speeds.
const CLOCK_SLACK: Duration = Duration::from_millis(20);
/// Kafka deletes old parts of the metadata log this often, and first this long after its start.
const CLEANING_PERIOD: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub(super) struct Gauges {
    /// The values are of some moment between these two.
    asked_at: Instant,
    answered_at: Instant,
    /// Told only once the node has started.
    id: Option<i32>,
    start_time: f64,
    /// Of the newest snapshot that this process has written.
    age: Option<Duration>,
    loads: u64,
    /// Offsets in the metadata log.
    log_start: Option<u64>,
    log_end: Option<u64>,
    committed: Option<u64>,
}

impl Gauges {
    pub(super) fn from_metrics(metrics: &Metrics, asked_at: Instant, answered_at: Instant) -> Option<Self> {
        let offset = |value: Option<f64>| value.filter(|offset| *offset >= 0.0).map(|offset| offset as u64);
        let age_ms = metrics.get("kafka_server_snapshotemitter_latestsnapshotgeneratedagems")?;
        // Until the first snapshot, the age is that of the process.
        let has_written = metrics.get("kafka_server_snapshotemitter_latestsnapshotgeneratedbytes")? > 0.0;
        Some(Self {
            asked_at,
            answered_at,
            id: metrics.get("kafka_server_node_id").map(|id| id as i32),
            start_time: metrics.get("process_start_time_seconds")?,
            age: has_written.then(|| Duration::from_millis(age_ms as u64)),
            loads: metrics.get("kafka_server_metadataloader_handleloadsnapshotcount")? as u64,
            log_start: offset(metrics.labelled("kafka_log_log_logstartoffset", "topic", METADATA_TOPIC)),
            log_end: offset(raft_gauge(metrics, "log_end_offset")),
            committed: offset(raft_gauge(metrics, "high_watermark")),
        })
    }

    /// Whether the newest snapshot is another than it was at the earlier reading of the same process.
    fn has_written_since(&self, before: &Self) -> bool {
        let Some((age, earlier_age)) = self.age.zip(before.age) else { return self.age.is_some() };
        let (shortest_gap, longest_gap) = (self.asked_at - before.answered_at, self.answered_at - before.asked_at);
        age + CLOCK_SLACK < earlier_age + shortest_gap && age <= longest_gap + CLOCK_SLACK
    }
}

/// What one reading showed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Growth {
    /// Negative if the exporter does not tell it.
    pub(super) id: i32,
    pub(super) before: Totals,
    pub(super) now: Totals,
    pub(super) has_restarted: bool,
}

#[derive(Debug)]
struct Node {
    last: Gauges,
    id: Option<i32>,
    is_silent: bool,
    /// The committed offset when its newest snapshot was noticed.
    index: Option<u64>,
    /// The entries that it has been seen to take since then, and the most that it ever took without a snapshot.
    calm_entries: u64,
    most_calm_entries: u64,
    /// This process's log has begun beyond where it ended, as it does when a snapshot replaces it.
    has_jumped: bool,
}

impl Node {
    fn first_seen(last: Gauges) -> Self {
        let id = last.id;
        Self { last, id, is_silent: false, index: None, calm_entries: 0, most_calm_entries: 0, has_jumped: false }
    }

    /// Also tells whether a snapshot may have been missed.
    fn advance(&mut self, now: Gauges) -> (Totals, bool) {
        let before = std::mem::replace(&mut self.last, now);
        let has_restarted = now.start_time != before.start_time;
        let gap = now.answered_at - before.asked_at;

        let may_have_cleaned = has_restarted && gap >= CLEANING_PERIOD && (now.age.is_some() || !self.is_silent);
        let jump = now.log_start.zip(before.log_end).map(|(start, end)| start > end && !may_have_cleaned);
        self.has_jumped = jump == Some(true) || (self.has_jumped && !has_restarted);
        let earlier_loads = if has_restarted { 0 } else { before.loads };
        let loads = now.loads.saturating_sub(earlier_loads);
        let is_first_load_own = earlier_loads == 0 && loads > 0 && !self.has_jumped;

        let has_written = if has_restarted { now.age.is_some() } else { now.has_written_since(&before) };
        let entries = now.committed.zip(before.committed).map(|(now, before)| now.saturating_sub(before));
        // A second one needs as many bytes, or as much time, as the node has been seen to go without any.
        let is_only_one = entries.is_some_and(|entries| 2 * entries <= self.most_calm_entries)
            && before.age.is_none_or(|age| age >= gap);
        self.calm_entries = if has_written || loads > 0 { 0 } else { self.calm_entries + entries.unwrap_or(0) };
        self.most_calm_entries = self.most_calm_entries.max(self.calm_entries);

        let index = now.committed.filter(|offset| Some(*offset) > self.index);
        let seen = Totals { created: has_written.into(), installed: loads - u64::from(is_first_load_own), index };
        (seen, has_restarted || (has_written && !is_only_one) || (is_first_load_own && jump.is_none()))
    }
}

/// By the number of their `--metrics-url`.
#[derive(Debug, Default)]
pub(super) struct JmxNodes {
    nodes: BTreeMap<usize, Node>,
    /// Further addresses of those nodes, which would count them twice.
    duplicates: BTreeSet<usize>,
    may_have_missed: bool,
}

impl JmxNodes {
    pub(super) fn observe(&mut self, source: usize, now: Option<Gauges>, is_in_window: bool) -> Option<Growth> {
        let Some(now) = now else {
            self.nodes.get_mut(&source)?.is_silent = true;
            return None;
        };
        let Some(node) = self.nodes.get_mut(&source) else {
            let is_same = |node: &Node| node.last.start_time == now.start_time && node.id == now.id;
            if self.duplicates.contains(&source) || self.nodes.values().any(is_same) {
                self.duplicates.insert(source);
            } else {
                self.may_have_missed |= is_in_window;
                self.nodes.insert(source, Node::first_seen(now));
            }
            return None;
        };
        let has_restarted = now.start_time != node.last.start_time;
        let before = Totals { index: node.index, ..Totals::default() };
        let (seen, may_have_missed) = node.advance(now);
        node.id = now.id.or(node.id);
        node.is_silent = false;
        if seen.created + seen.installed > 0 {
            node.index = seen.index.or(node.index);
        }
        self.may_have_missed |= may_have_missed && is_in_window;
        Some(Growth { id: node.id.unwrap_or(-1 - source as i32), before, now: seen, has_restarted })
    }

    /// Whether each of these nodes is read. A sum over fewer would pass for the cluster's.
    pub(super) fn cover(&self, ids: &BTreeSet<i32>) -> bool {
        let unnamed = self.nodes.values().filter(|node| node.id.is_none()).count();
        let unread = ids.iter().filter(|id| self.nodes.values().all(|node| node.id != Some(**id))).count();
        !self.nodes.is_empty() && unread <= unnamed
    }

    pub(super) fn are_all_heard(&self) -> bool {
        self.nodes.values().all(|node| !node.is_silent)
    }

    pub(super) fn may_have_missed(&self) -> bool {
        self.may_have_missed || !self.are_all_heard()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The process, the age in milliseconds or -1, the loads, and where the log starts and ends.
    type Reading = (u8, i64, u64, u64, u64);

    fn gauges(at: Instant, (process, age_ms, loads, log_start, log_end): Reading) -> Option<Gauges> {
        Some(Gauges {
            asked_at: at,
            answered_at: at + Duration::from_millis(30),
            id: Some(1),
            start_time: process.into(),
            age: u64::try_from(age_ms).ok().map(Duration::from_millis),
            loads,
            log_start: Some(log_start),
            log_end: Some(log_end),
            committed: Some(log_end),
        })
    }

    /// Created, installed, and whether those are lower bounds. The readings are a second apart.
    fn counted(readings: &[Reading]) -> (u64, u64, bool) {
        let (mut nodes, began, mut sum) = (JmxNodes::default(), Instant::now(), (0, 0));
        for (second, reading) in (0..).zip(readings) {
            let now = gauges(began + Duration::from_secs(second), *reading);
            if let Some(growth) = nodes.observe(0, now, second > 0) {
                sum = (sum.0 + growth.now.created, sum.1 + growth.now.installed);
            }
        }
        (sum.0, sum.1, nodes.may_have_missed())
    }

    #[test]
    fn a_count_is_exact_or_says_that_it_is_a_lower_bound() {
        let cases: [(_, &[Reading], _); 10] = [
            ("none ever", &[(1, -1, 0, 0, 10), (1, -1, 0, 0, 12)], (0, 0, false)),
            ("one just before the window", &[(1, 5, 1, 0, 10), (1, 980, 1, 0, 12), (1, 2030, 1, 0, 14)], (0, 0, false)),
            ("one in a calm log", &[(1, 5000, 0, 0, 10), (1, 6000, 0, 0, 20), (1, 300, 0, 0, 22)], (1, 0, false)),
            ("one in a burst", &[(1, 5000, 0, 0, 10), (1, 6000, 0, 0, 20), (1, 300, 0, 0, 900)], (1, 0, true)),
            ("one at each reading", &[(1, 90, 0, 0, 10), (1, 90, 0, 0, 20), (1, 90, 0, 0, 30)], (2, 0, true)),
            ("a clock that is set back", &[(1, 9000, 0, 0, 10), (1, 7000, 0, 0, 12)], (0, 0, false)),
            ("an install", &[(1, -1, 1, 0, 10), (1, -1, 2, 50, 60)], (0, 1, false)),
            ("a start from its own snapshot", &[(1, 90, 1, 5, 10), (2, -1, 0, 5, 10), (2, -1, 1, 5, 60)], (0, 0, true)),
            ("a start from the leader's", &[(1, 90, 1, 5, 10), (2, -1, 1, 50, 60)], (0, 1, true)),
            ("a load a reading later", &[(1, -1, 0, 0, 10), (1, -1, 0, 50, 50), (1, -1, 1, 50, 60)], (0, 1, false)),
        ];
        for (name, readings, expected) in cases {
            assert_eq!(counted(readings), expected, "{name}");
        }
    }

    #[test]
    fn a_second_address_of_a_node_is_not_another_node() {
        let (mut nodes, now) = (JmxNodes::default(), gauges(Instant::now(), (1, -1, 0, 0, 10)));
        for source in [0, 1, 1] {
            assert!(nodes.observe(source, now, false).is_none());
        }
        assert!(nodes.cover(&[1].into()) && !nodes.cover(&[1, 2].into()));
    }
}

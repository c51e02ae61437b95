//! Counts the nodes' snapshots, and tells a storm of them from ordinary work.

use std::collections::{BTreeMap, VecDeque};

use chronik_results::EventKind;

use super::event_log::EventLog;

const STORM_SNAPSHOTS: u64 = 10;
const STORM_ENTRIES_EACH: u64 = 100;

/// One node's running totals.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Totals {
    pub(super) created: u64,
    pub(super) installed: u64,
    /// Of its newest snapshot.
    pub(super) index: Option<u64>,
}

impl Totals {
    /// Of a node that has just been made.
    pub(super) const NONE: Self = Self { created: 0, installed: 0, index: Some(0) };
}

#[derive(Debug, Default)]
pub(super) struct Snapshots {
    pub(super) created: u64,
    pub(super) installed: u64,
    pub(super) storm: Option<String>,
    /// Each node's newest snapshots: how many, and the entries that they covered.
    recent: BTreeMap<i32, VecDeque<(u64, u64)>>,
}

impl Snapshots {
    /// Counts what a node did between two readings.
    pub(super) fn count(&mut self, id: i32, before: Totals, now: Totals, at_s: f64, events: &mut EventLog) {
        let created = now.created.saturating_sub(before.created);
        let installed = now.installed.saturating_sub(before.installed);
        self.created += created;
        self.installed += installed;
        if let Some((index, earlier)) = now.index.zip(before.index).filter(|_| created > 0) {
            self.judge(id, created, index.saturating_sub(earlier));
        }
        for (count, kind) in [(created, EventKind::SnapshotCreated), (installed, EventKind::SnapshotInstalled)] {
            if count > 0 {
                let detail = match now.index {
                    Some(index) => format!("{count} up to index {index}"),
                    None => format!("{count} since the last reading"),
                };
                events.add(at_s, kind, Some(id), detail);
            }
        }
    }

    fn judge(&mut self, id: i32, created: u64, covered: u64) {
        let recent = self.recent.entry(id).or_default();
        recent.push_back((created, covered));
        while recent.iter().skip(1).map(|(count, _)| count).sum::<u64>() >= STORM_SNAPSHOTS {
            recent.pop_front();
        }
        let (count, entries) = recent.iter().fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        let node = if id < 0 { "A node".to_owned() } else { format!("Node {id}") };
        if covered < created {
            self.storm.get_or_insert(format!("{node} saved a snapshot twice at one index"));
        } else if count >= STORM_SNAPSHOTS && entries < count * STORM_ENTRIES_EACH {
            self.storm.get_or_insert(format!("{node} took {count} snapshots for {entries} new entries"));
        }
    }
}

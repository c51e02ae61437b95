//! Counts the leaders that a partition has had, from readings that may have missed some.

use std::collections::BTreeSet;

#[derive(Debug, Clone, Copy)]
pub(super) struct Leader {
    /// Its place among the run's topics.
    pub(super) topic: usize,
    pub(super) partition: i32,
    /// -1 while there is none.
    pub(super) node: i32,
    /// -1 if the answer has none.
    pub(super) epoch: i32,
    pub(super) has_one_replica: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Change {
    pub(super) from_node: i32,
    /// How many leaders were elected, the present one included.
    pub(super) count: u64,
}

#[derive(Debug, Default)]
pub(super) struct History {
    /// The newest reading that named a leader.
    last: Option<Leader>,
    /// The epochs since then that were seen without a leader.
    leaderless: BTreeSet<i32>,
}

impl History {
    pub(super) fn observe(&mut self, now: Leader) -> Option<Change> {
        // A broker that is behind tells an older epoch.
        if self.last.is_some_and(|last| now.epoch < last.epoch) {
            return None;
        }
        if now.node < 0 {
            self.leaderless.insert(now.epoch);
            return None;
        }
        let leaderless = std::mem::take(&mut self.leaderless);
        let before = self.last.replace(now)?;
        let leaderless = leaderless.iter().filter(|epoch| before.epoch < **epoch && **epoch < now.epoch).count();
        let count = leaders_elected(before, now, leaderless as u64);
        (count > 0).then_some(Change { from_node: before.node, count })
    }
}

/// Each epoch is a new leader, unless it is known not to be.
fn leaders_elected(before: Leader, now: Leader, leaderless_epochs: u64) -> u64 {
    let has_moved = now.node != before.node;
    let epochs = if before.epoch < 0 { 0 } else { u64::from(now.epoch.abs_diff(before.epoch)) };
    let elected = match epochs {
        // Leaving and returning takes two. Kafka also begins an epoch when it takes a replica away.
        1 if !has_moved => 0,
        // With nobody to take over, every other epoch has no leader.
        _ if before.has_one_replica && now.has_one_replica => epochs / 2,
        _ => epochs - leaderless_epochs,
    };
    elected.max(has_moved.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reading is a node and an epoch.
    fn changes(has_one_replica: bool, readings: &[(i32, i32)]) -> u64 {
        let mut history = History::default();
        let leader = |&(node, epoch): &(i32, i32)| Leader { topic: 0, partition: 0, node, epoch, has_one_replica };
        readings.iter().filter_map(|reading| history.observe(leader(reading))).map(|change| change.count).sum()
    }

    #[test]
    fn each_epoch_with_a_new_leader_counts_once() {
        let cases: [(_, &[_], _); 9] = [
            ("a move", &[(1, 0), (2, 1)], 1),
            ("away and back between two readings", &[(1, 0), (1, 2)], 2),
            ("two moves between two readings", &[(1, 0), (3, 2)], 2),
            ("a new epoch under the same leader", &[(1, 0), (1, 1), (1, 2)], 0),
            ("a move through no leader", &[(1, 0), (-1, 1), (-1, 1), (2, 2)], 1),
            ("a return after no leader", &[(1, 0), (-1, 1), (1, 2)], 1),
            ("a leader that a broker does not list", &[(1, 0), (-1, 0), (1, 0), (-1, 1), (2, 1)], 1),
            ("stale answers", &[(1, 0), (2, 1), (1, 0), (-1, 0), (2, 1)], 1),
            ("answers without epochs", &[(1, -1), (-1, -1), (1, -1), (2, -1), (1, -1), (1, 7)], 2),
        ];
        for (name, readings, expected) in cases {
            assert_eq!(changes(false, readings), expected, "{name}");
        }
    }

    #[test]
    fn a_lone_replica_that_returns_is_one_change() {
        assert_eq!([changes(true, &[(1, 0), (1, 2)]), changes(true, &[(1, 0), (-1, 1), (1, 4)])], [1, 2]);
    }
}

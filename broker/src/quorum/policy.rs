//! When to take a snapshot, and how much of the log to drop.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::config::{CatchUp, SnapshotThresholds};

#[derive(Debug, Clone, Copy)]
pub(super) struct SinceSnapshot {
    pub(super) entries: u64,
    pub(super) bytes: u64,
    pub(super) time: Duration,
}

/// Without a new entry there is nothing to save, however much time has passed.
pub(super) fn is_snapshot_due(since: SinceSnapshot, thresholds: SnapshotThresholds) -> bool {
    let is_old = thresholds.interval.is_some_and(|interval| since.time >= interval);
    since.entries > 0 && (since.entries >= thresholds.entries || since.bytes >= thresholds.bytes || is_old)
}

/// `sizes` are those of the entries in the snapshot, newest first.
pub(super) fn entries_to_keep(catch_up: CatchUp, snapshot_bytes: u64, sizes: impl Iterator<Item = u64>) -> u64 {
    match catch_up {
        CatchUp::Count(entries) => entries,
        CatchUp::Bytes => {
            let room = sizes.scan(snapshot_bytes, |left, size| left.checked_sub(size).map(|rest| *left = rest));
            room.count() as u64
        }
        CatchUp::Snapshot => 0,
    }
}

/// Moves the purge point: the last index that is dropped.
#[derive(Debug)]
pub(super) struct Purger {
    timeout: Duration,
    point: u64,
    /// For each follower that holds the log up: the index that it has to reach, and since when.
    awaited: HashMap<u64, (u64, Instant)>,
    /// The last snapshot that each follower was sent.
    sent: HashMap<u64, u64>,
}

impl Purger {
    pub(super) fn new(catch_up: CatchUp, timeout: Duration) -> Self {
        let timeout = if catch_up == CatchUp::Snapshot { Duration::ZERO } else { timeout };
        Self { timeout, point: 0, awaited: HashMap::new(), sent: HashMap::new() }
    }

    /// The new point, if it moves towards `wanted`. Each follower comes with the last index that it has.
    pub(super) fn advance(
        &mut self,
        wanted: u64,
        followers: impl Iterator<Item = (u64, u64)>,
        now: Instant,
    ) -> Option<u64> {
        let (before, mut point) = (std::mem::take(&mut self.awaited), wanted);
        for (id, matched) in followers {
            let reached = self.sent.get(&id).map_or(matched, |sent| matched.max(*sent));
            if reached < wanted {
                let wait = before.get(&id).copied().filter(|(goal, _)| reached < *goal).unwrap_or((wanted, now));
                self.awaited.insert(id, wait);
                point = if now - wait.1 < self.timeout { point.min(reached) } else { point };
            }
        }
        Some(point).filter(|point| *point > self.point).inspect(|point| self.point = *point)
    }

    /// Whether the entries after this snapshot are still there. If so, the follower is waited for anew,
    /// so that one snapshot is enough.
    pub(super) fn may_send(&mut self, follower: u64, snapshot_index: u64) -> bool {
        if snapshot_index >= self.point {
            self.sent.insert(follower, snapshot_index);
            self.awaited.remove(&follower);
        }
        snapshot_index >= self.point
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_threshold_makes_a_snapshot_due_but_an_idle_log_never_does() {
        let thresholds = SnapshotThresholds { entries: 500, bytes: 1000, interval: Some(Duration::from_secs(60)) };
        for (entries, bytes, seconds, is_due) in
            [(499, 999, 59, false), (500, 0, 0, true), (1, 1000, 0, true), (1, 0, 60, true), (0, 0, 9999, false)]
        {
            let since = SinceSnapshot { entries, bytes, time: Duration::from_secs(seconds) };
            assert_eq!(is_snapshot_due(since, thresholds), is_due, "{since:?}");
        }
    }

    #[test]
    fn each_choice_keeps_its_own_tail() {
        for (choice, snapshot_bytes, kept) in
            [(CatchUp::Count(7), 0, 7), (CatchUp::Bytes, 59, 2), (CatchUp::Bytes, 60, 3), (CatchUp::Snapshot, 99, 0)]
        {
            assert_eq!(entries_to_keep(choice, snapshot_bytes, [10, 20, 30, 40, 0].into_iter()), kept, "{choice:?}");
        }
    }

    #[test]
    fn the_log_waits_for_a_follower_until_the_timeout_and_again_once_it_has_a_snapshot() {
        let (start, timeout) = (Instant::now(), Duration::from_secs(30));
        let advance = |purger: &mut Purger, wanted, matched, seconds| {
            purger.advance(wanted, [(2, matched)].into_iter(), start + Duration::from_secs(seconds))
        };
        let mut purger = Purger::new(CatchUp::Bytes, timeout);
        assert_eq!(advance(&mut purger, 500, 120, 0), Some(120));
        assert_eq!(advance(&mut purger, 1000, 120, 29), None);
        assert_eq!(advance(&mut purger, 1000, 120, 30), Some(1000));
        assert_eq!(advance(&mut purger, 1500, 120, 31), Some(1500), "one that never returns is waited for once");

        assert!(!purger.may_send(2, 1499) && purger.may_send(2, 1600));
        assert_eq!(advance(&mut purger, 2000, 120, 32), Some(1600));
        assert_eq!(advance(&mut purger, 2500, 2400, 61), Some(2400));
        assert_eq!(advance(&mut purger, 3000, 2900, 90), Some(2900), "one that keeps up is never given up");

        assert_eq!(advance(&mut Purger::new(CatchUp::Snapshot, timeout), 500, 499, 0), Some(500));
    }
}

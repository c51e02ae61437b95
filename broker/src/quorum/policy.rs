//! When to take a snapshot, and how much of the log to drop.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub(crate) struct SnapshotThresholds {
    pub(crate) entries: u64,
    pub(crate) bytes: u64,
    pub(crate) interval: Option<Duration>,
}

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

/// A follower, as the leader sees it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Follower {
    pub(super) matched_index: u64,
    /// How long it has needed entries that could otherwise be dropped.
    pub(super) behind_for: Duration,
}

/// The last index to drop. The log reaches back to the older snapshot, in case the newer one is
/// damaged, and further for a follower that is behind, until the timeout.
pub(super) fn purge_point(
    older_snapshot_index: u64,
    followers: impl Iterator<Item = Follower>,
    timeout: Duration,
) -> u64 {
    let awaited = followers.filter(|follower| follower.behind_for < timeout);
    awaited.map(|follower| follower.matched_index).fold(older_snapshot_index, u64::min)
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
    fn the_log_waits_for_a_follower_only_until_the_timeout() {
        for (matched_index, seconds, expected) in [(900, 0, 500), (120, 29, 120), (120, 30, 500)] {
            let follower = Follower { matched_index, behind_for: Duration::from_secs(seconds) };
            assert_eq!(purge_point(500, [follower].into_iter(), Duration::from_secs(30)), expected);
        }
    }
}

//! The settings for snapshots of the metadata log.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub(crate) struct SnapshotThresholds {
    pub(crate) entries: u64,
    pub(crate) bytes: u64,
    pub(crate) interval: Option<Duration>,
}

/// How much of the log stays behind a snapshot. A follower that is no further back gets entries, and any
/// other the snapshot: in openraft the purge point alone makes that choice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CatchUp {
    Count(u64),
    /// As many entries as are smaller than the snapshot.
    Bytes,
    /// None, and no follower is waited for.
    Snapshot,
}

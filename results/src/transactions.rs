//! What became of a run's transactions.

use serde::{Deserialize, Serialize};

/// Of the transactions that hold a message of the window.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Transactions {
    pub committed: u64,
    /// On purpose, by an interrupt, or because a message failed.
    pub aborted: u64,
    /// Commits that were not confirmed, and may have happened.
    pub unknown_outcome: u64,
    /// They are neither successes nor failures.
    pub aborted_messages: u64,
    /// Messages of aborted transactions that were read. `None` unless the run read committed records back.
    pub aborted_read: Option<u64>,
    /// Transactions of which only a part was read. `None` likewise.
    pub torn: Option<u64>,
}

impl Transactions {
    pub fn added(self, other: Self) -> Self {
        let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        Self {
            committed: self.committed.saturating_add(other.committed),
            aborted: self.aborted.saturating_add(other.aborted),
            unknown_outcome: self.unknown_outcome.saturating_add(other.unknown_outcome),
            aborted_messages: self.aborted_messages.saturating_add(other.aborted_messages),
            aborted_read: sum(self.aborted_read, other.aborted_read),
            torn: sum(self.torn, other.torn),
        }
    }

    /// Whether a reader saw what it must not.
    pub fn has_findings(&self) -> bool {
        self.aborted_read > Some(0) || self.torn > Some(0)
    }
}

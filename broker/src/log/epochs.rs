//! Where each leader's records start in a log. Replicas compare this to find where they part.

use serde::{Deserialize, Serialize};

use crate::ids::{LeaderEpoch, Offset};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub(super) fn note(&mut self, epoch: LeaderEpoch, base: Offset) {
        if self.last().is_none_or(|last| epoch > last) {
            self.0.push((epoch, base));
        }
    }

    pub(super) fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|(epoch, _)| *epoch)
    }

    /// The newest epoch that is not after `epoch`, and the offset at which it ends.
    pub(super) fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        let later = self.0.partition_point(|(known, _)| *known <= epoch);
        Some((self.0[later.checked_sub(1)?].0, self.0.get(later).map_or(log_end, |(_, start)| *start)))
    }

    pub(super) fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        Some(self.0[self.0.partition_point(|(_, start)| *start <= offset).checked_sub(1)?].0)
    }

    pub(super) fn truncate(&mut self, end: Offset) {
        self.0.retain(|(_, start)| *start < end);
    }

    /// Keeps the epoch of the record before `start`: a follower that ends there is checked by it.
    pub(super) fn forget_before(&mut self, start: Offset) {
        let earlier = self.0.partition_point(|(_, epoch_start)| *epoch_start < start);
        self.0.drain(..earlier.saturating_sub(1));
    }
}

//! A leader's decisions for one partition: what is committed, and who should be in sync. Time and
//! followers' reports come in as arguments.

use std::time::{Duration, Instant};

use crate::ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionId};
use crate::metadata::PartitionState;
use crate::metadata::controller::InSyncChange;

/// How far a replica has got.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub(super) written: Offset,
    pub(super) flushed: Offset,
}

impl Progress {
    fn covers(self, other: Self) -> bool {
        self.written >= other.written && self.flushed >= other.flushed
    }
}

#[derive(Debug)]
struct Follower {
    id: NodeId,
    /// `None` until it reports to this leader.
    report: Option<(BrokerEpoch, Progress)>,
    /// It has all that the leader asked for at this time.
    caught_up_at: Instant,
    /// What the leader asked for at a later time.
    goal: (Progress, Instant),
}

impl Follower {
    fn new(id: NodeId, asked: Progress, now: Instant) -> Self {
        Self { id, report: None, caught_up_at: now, goal: (asked, now) }
    }

    fn measure(&mut self, asked: Progress, now: Instant) {
        let Some((_, progress)) = self.report else { return };
        if progress.covers(self.goal.0) {
            self.caught_up_at = if progress.covers(asked) { now } else { self.goal.1 };
            self.goal = (asked, now);
        }
    }
}

#[derive(Debug)]
pub(super) struct Leadership {
    state: PartitionState,
    /// The log's end when this leadership began. Earlier leaders may have committed up to it.
    pub(super) inherited: Offset,
    followers: Vec<Follower>,
    /// Asked of the controller. It may have been granted until the image shows a later epoch.
    proposal: Option<InSyncChange>,
}

impl Leadership {
    pub(super) fn new(me: NodeId, state: PartitionState, asked: Progress, now: Instant) -> Self {
        let followers = state.replicas.iter().filter(|id| **id != me);
        let followers = followers.map(|&id| Follower::new(id, asked, now));
        Self { inherited: asked.written, followers: followers.collect(), state, proposal: None }
    }

    pub(super) fn epoch(&self) -> LeaderEpoch {
        self.state.leader_epoch
    }

    pub(super) fn in_sync_count(&self) -> usize {
        self.state.in_sync.len()
    }

    pub(super) fn has_follower(&self, id: NodeId) -> bool {
        self.followers.iter().any(|follower| follower.id == id)
    }

    /// Within a leader epoch, a move may add replicas. None goes.
    pub(super) fn update(&mut self, state: &PartitionState, asked: Progress, now: Instant) {
        if state.epoch != self.state.epoch {
            let added = state.replicas.iter().filter(|id| !self.state.replicas.contains(id));
            self.followers.extend(added.map(|&id| Follower::new(id, asked, now)));
            (self.state, self.proposal) = (state.clone(), None);
        }
    }

    /// Notes a follower's progress, where `asked` is what it should reach. True if it is outside
    /// the in-sync set.
    pub(super) fn report(
        &mut self,
        id: NodeId,
        broker_epoch: BrokerEpoch,
        progress: Progress,
        asked: Progress,
        now: Instant,
    ) -> bool {
        let Some(follower) = self.followers.iter_mut().find(|follower| follower.id == id) else { return false };
        // An abandoned connection may deliver a report late. Within a broker epoch, a log that matches only grows.
        follower.report = Some(match follower.report {
            Some((known, before)) if known > broker_epoch || (known == broker_epoch && before.covers(progress)) => {
                (known, before)
            }
            _ => (broker_epoch, progress),
        });
        follower.measure(asked, now);
        !self.counts(id)
    }

    /// A replica counts from when its addition is proposed until its removal is confirmed.
    pub(super) fn counts(&self, id: NodeId) -> bool {
        let is_joining = |change: &InSyncChange| change.add.iter().any(|(joining, _)| *joining == id);
        self.state.in_sync.contains(&id) || self.proposal.as_ref().is_some_and(is_joining)
    }

    /// What every replica that could lead next has. `None` until all of them have reported.
    pub(super) fn committed(&self, own: Progress) -> Option<Progress> {
        self.followers.iter().filter(|follower| self.counts(follower.id)).try_fold(own, |least, follower| {
            let (_, progress) = follower.report?;
            Some(Progress {
                written: least.written.min(progress.written),
                flushed: least.flushed.min(progress.flushed),
            })
        })
    }

    pub(super) fn step_aside(&self, partition: PartitionId, me: NodeId) -> InSyncChange {
        InSyncChange { partition, epoch: self.state.epoch, remove: vec![me], add: Vec::new() }
    }

    /// The change to ask the controller for, which stays the same until it is settled. `promised`
    /// is what a replica needs to join: all that readers may have seen or writers been told.
    pub(super) fn review(&mut self, partition: PartitionId, review: Review<'_>) -> Option<InSyncChange> {
        if self.proposal.is_none() {
            let needed = Progress { written: review.promised.written.max(self.inherited), ..review.promised };
            let mut change = InSyncChange { partition, epoch: self.state.epoch, remove: Vec::new(), add: Vec::new() };
            for follower in &mut self.followers {
                follower.measure(review.asked, review.now);
                match (self.state.in_sync.contains(&follower.id), follower.report) {
                    (true, _) if review.now - follower.caught_up_at > review.max_lag => change.remove.push(follower.id),
                    (false, Some((broker_epoch, progress)))
                        if progress.covers(needed) && (review.is_active)(follower.id, broker_epoch) =>
                    {
                        (follower.caught_up_at, follower.goal) = (review.now, (review.asked, review.now));
                        change.add.push((follower.id, broker_epoch));
                    }
                    _ => {}
                }
            }
            self.proposal = Some(change).filter(|change| !change.add.is_empty() || !change.remove.is_empty());
        }
        self.proposal.clone()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Review<'a> {
    pub(super) asked: Progress,
    pub(super) promised: Progress,
    pub(super) max_lag: Duration,
    pub(super) now: Instant,
    pub(super) is_active: &'a dyn Fn(NodeId, BrokerEpoch) -> bool,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{PartitionEpoch, TopicId};

    const BROKER_EPOCH: BrokerEpoch = BrokerEpoch(5);

    fn at(written: i64, flushed: i64) -> Progress {
        Progress { written: Offset(written), flushed: Offset(flushed) }
    }

    fn state(in_sync: &[i32], epoch: u32) -> PartitionState {
        PartitionState {
            deleted_below: Offset(0),
            replicas: [1, 2, 3].map(NodeId).into(),
            in_sync: in_sync.iter().copied().map(NodeId).collect(),
            leader: Some(NodeId(1)),
            leader_epoch: LeaderEpoch(0),
            epoch: PartitionEpoch(epoch),
        }
    }

    fn review(leader: &mut Leadership, asked: Progress, promised: Progress, now: Instant) -> Option<InSyncChange> {
        let review = Review {
            asked,
            promised,
            max_lag: Duration::from_secs(10),
            now,
            is_active: &|_, broker_epoch| broker_epoch == BROKER_EPOCH,
        };
        leader.review(PartitionId { topic: TopicId::default(), index: 0 }, review)
    }

    #[test]
    fn nothing_is_committed_until_every_in_sync_replica_has_it() {
        let now = Instant::now();
        let mut leader = Leadership::new(NodeId(1), state(&[1, 2, 3], 0), at(0, 0), now);
        leader.report(NodeId(2), BROKER_EPOCH, at(9, 2), at(10, 10), now);
        assert_eq!(leader.committed(at(10, 10)), None);
        leader.report(NodeId(3), BROKER_EPOCH, at(7, 7), at(10, 10), now);
        assert_eq!(leader.committed(at(10, 10)), Some(at(7, 2)));
    }

    #[test]
    fn a_late_report_changes_nothing() {
        let now = Instant::now();
        let mut leader = Leadership::new(NodeId(1), state(&[1, 2], 0), at(0, 0), now);
        for (broker_epoch, progress) in [(BROKER_EPOCH, at(7, 7)), (BROKER_EPOCH, at(7, 2)), (BrokerEpoch(4), at(9, 9))]
        {
            leader.report(NodeId(2), broker_epoch, progress, at(10, 10), now);
            assert_eq!(leader.committed(at(10, 10)), Some(at(7, 7)));
        }
    }

    #[test]
    fn a_follower_needs_both_the_inherited_records_and_the_promised_flush() {
        let now = Instant::now();
        for progress in [at(7, 7), at(9, 3)] {
            let mut leader = Leadership::new(NodeId(1), state(&[1], 0), at(8, 0), now);
            leader.report(NodeId(2), BROKER_EPOCH, progress, at(10, 4), now);
            assert_eq!(review(&mut leader, at(10, 4), at(6, 4), now), None);
        }
    }

    #[test]
    fn a_stuck_follower_is_put_out_but_counts_until_the_controller_agrees() {
        let start = Instant::now();
        let mut leader = Leadership::new(NodeId(1), state(&[1, 2, 3], 0), at(0, 0), start);
        leader.report(NodeId(3), BROKER_EPOCH, at(0, 0), at(1, 0), start);
        let mut change = None;
        for second in 1..=11 {
            // Always behind a busy leader, but never by more than a second.
            let now = start + Duration::from_secs(second as u64);
            leader.report(NodeId(2), BROKER_EPOCH, at(second - 1, 0), at(second, 0), now);
            assert_eq!(change, None);
            change = review(&mut leader, at(second, 0), at(0, 0), now);
        }
        assert_eq!(change.unwrap().remove, [NodeId(3)]);
        assert_eq!(leader.committed(at(11, 0)), Some(at(0, 0)));
        leader.update(&state(&[1, 2], 1), at(11, 0), start);
        assert_eq!(leader.committed(at(11, 0)), Some(at(10, 0)));
    }

    #[test]
    fn a_follower_joins_with_all_that_was_promised_and_counts_from_the_proposal() {
        let now = Instant::now();
        let mut leader = Leadership::new(NodeId(1), state(&[1], 0), at(8, 0), now);
        for (broker_epoch, progress, joins) in [
            (BrokerEpoch(4), at(9, 9), false),
            (BROKER_EPOCH, at(7, 3), false),
            (BROKER_EPOCH, at(8, 3), false),
            (BROKER_EPOCH, at(8, 4), true),
        ] {
            assert_eq!(leader.committed(at(10, 10)), Some(at(10, 10)));
            leader.report(NodeId(2), broker_epoch, progress, at(10, 4), now);
            assert_eq!(review(&mut leader, at(10, 4), at(6, 4), now).is_some(), joins);
        }
        assert_eq!(leader.committed(at(10, 10)), Some(at(8, 4)));
    }
}

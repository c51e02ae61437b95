//! The leader forgets learners that have left, and never one that is just joining.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Quorum;
use super::membership::MemberState;
use crate::metadata::controller::Command;

/// A controller without a vote that is silent for this long has left. If it has not, it joins again.
const FORGET_AFTER: Duration = Duration::from_secs(5);

/// Keeps joining and being forgotten apart. A broker that is forgotten once it has registered never asks again,
/// and would hear of no change.
#[derive(Debug, Default)]
pub(super) struct Arrivals {
    /// When each Raft id last asked to join. Raft counts a new learner as silent until its first answer.
    asked_at: BTreeMap<u64, Instant>,
    leaving: Option<u64>,
}

impl Arrivals {
    /// False while the node is being forgotten. It then asks again.
    pub(super) fn may_join(&mut self, raft_id: u64, now: Instant) -> bool {
        self.asked_at.retain(|_, at| now - *at <= FORGET_AFTER);
        self.asked_at.insert(raft_id, now);
        self.leaving != Some(raft_id)
    }

    /// False if the node has just asked to join. Otherwise it cannot join until `end_leaving`.
    fn begin_leaving(&mut self, raft_id: u64, now: Instant) -> bool {
        let is_joining = self.asked_at.get(&raft_id).is_some_and(|at| now - *at <= FORGET_AFTER);
        self.leaving = (!is_joining).then_some(raft_id);
        !is_joining
    }

    fn end_leaving(&mut self) {
        self.leaving = None;
    }
}

/// A broker stays a member while it is away, because partitions still name it, unless it is unregistered.
pub(super) async fn remove_departed_members(quorum: &Quorum) {
    let (membership, mut led_for) = (&quorum.0.membership, Duration::ZERO);
    loop {
        sleep(FORGET_AFTER / 5).await;
        led_for = if membership.raft.is_leader() { led_for + FORGET_AFTER / 5 } else { Duration::ZERO };
        if led_for <= FORGET_AFTER {
            continue;
        }
        let has_left = |state: &MemberState| {
            let is_silent = state.silence.is_none_or(|silence| silence > FORGET_AFTER);
            !state.is_voter && is_silent && !quorum.images().borrow().is_broker(state.node)
        };
        for state in membership.describe().members.into_iter().filter(has_left) {
            let seen = membership.members();
            // A registration that was under way is in the image once the change is.
            if membership.arrivals.lock().begin_leaving(state.raft_id, Instant::now())
                && seen.voter_ids().all(|voter| voter != state.raft_id)
                && quorum.change(Command::Unregister(state.node), FORGET_AFTER).await.is_ok()
                && has_left(&state)
                && membership.rewrite(&seen, |_, nodes| drop(nodes.remove(&state.raft_id))).await.is_ok()
            {
                tracing::info!("node {} has left the cluster", state.node);
            }
            membership.arrivals.lock().end_leaving();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_has_just_asked_to_join_is_not_forgotten() {
        let (mut arrivals, asked_at) = (Arrivals::default(), Instant::now());
        assert!(arrivals.may_join(4, asked_at) && arrivals.may_join(5, asked_at + FORGET_AFTER));
        assert!(!arrivals.begin_leaving(4, asked_at + FORGET_AFTER));
        assert!(arrivals.begin_leaving(4, asked_at + 2 * FORGET_AFTER));
    }

    #[test]
    fn a_node_that_is_being_forgotten_joins_only_afterwards() {
        let (mut arrivals, now) = (Arrivals::default(), Instant::now());
        assert!(arrivals.begin_leaving(4, now));
        assert_eq!([4, 5].map(|id| arrivals.may_join(id, now)), [false, true]);
        arrivals.end_leaving();
        assert!(arrivals.may_join(4, now));
    }
}

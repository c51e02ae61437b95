//! When a voter asks for votes. Time comes in as an argument.
//!
//! openraft's own timer counts a follower's own pause as the leader's silence, so a machine that stands
//! still for a moment wakes up into an election. It also draws its turn by lot, which is slower than
//! taking turns, and splits more votes.

use std::time::{Duration, Instant};

use crate::ids::NodeId;

/// Voters take turns this far apart, as a share of the timeout.
const TURNS_IN_TIMEOUT: u32 = 8;
/// Each attempt that fails doubles the wait, in case votes take longer than the timeout to reach a disk.
const MOST_DOUBLINGS: u32 = 2;

#[derive(Debug)]
pub(super) struct ElectionTimer {
    timeout: Duration,
    /// Silence counts from here.
    since: Instant,
    attempts: u32,
    /// The last leader that was heard, and when.
    pub(super) leader: Option<(NodeId, Instant)>,
    /// The longest that a leader was silent, and then went on.
    pub(super) longest_silence: Duration,
}

impl ElectionTimer {
    pub(super) fn new(timeout: Duration, now: Instant) -> Self {
        Self { timeout, since: now, attempts: 0, leader: None, longest_silence: Duration::ZERO }
    }

    pub(super) fn heard(&mut self, leader: NodeId, now: Instant) {
        if let Some((_, before)) = self.leader.replace((leader, now)).filter(|(before, _)| *before == leader) {
            self.longest_silence = self.longest_silence.max(now - before);
        }
        self.lead(now);
    }

    /// This node leads, so nobody is missed.
    pub(super) fn lead(&mut self, now: Instant) {
        (self.since, self.attempts) = (now, 0);
    }

    /// Another voter has this one's support, and gets time to win.
    pub(super) fn give_way(&mut self, now: Instant) {
        self.since = now;
    }

    /// A wake-up that is very late means that this node was not listening.
    pub(super) fn woke(&mut self, planned: Instant, now: Instant) {
        if now.saturating_duration_since(planned) > self.timeout / 4 {
            self.since = now;
        }
    }

    /// The leader that went silent has no turn.
    pub(super) fn due_at(&self, me: NodeId, voters: impl Iterator<Item = NodeId>) -> Instant {
        let turn = voters.filter(|voter| *voter < me && self.leader.is_none_or(|(leader, _)| leader != *voter)).count();
        self.since + self.timeout * (1 << self.attempts) + self.timeout * turn as u32 / TURNS_IN_TIMEOUT
    }

    pub(super) fn attempt(&mut self, now: Instant) {
        (self.since, self.attempts) = (now, MOST_DOUBLINGS.min(self.attempts + 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn voters_take_turns_wait_longer_after_each_attempt_and_do_not_count_their_own_pause() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let due = |timer: &ElectionTimer, me| timer.due_at(NodeId(me), [1, 2, 3].map(NodeId).into_iter());
        let mut timer = ElectionTimer::new(Duration::from_millis(400), start);
        assert_eq!([1, 2, 3].map(|me| due(&timer, me)), [400, 450, 500].map(at));
        timer.heard(NodeId(1), at(100));
        assert_eq!([2, 3].map(|me| due(&timer, me)), [500, 550].map(at));

        timer.woke(at(200), at(300));
        assert_eq!(due(&timer, 2), at(500));
        timer.woke(at(400), at(900));
        assert_eq!(due(&timer, 2), at(1300));

        for (now, next) in [(1300, 2100), (2100, 3700), (3700, 5300)] {
            timer.attempt(at(now));
            assert_eq!(due(&timer, 2), at(next));
        }
        timer.heard(NodeId(1), at(4100));
        assert_eq!((due(&timer, 2), timer.longest_silence), (at(4500), Duration::from_secs(4)));
    }
}

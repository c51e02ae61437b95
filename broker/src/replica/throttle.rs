//! The replication throttle: a token bucket for what a node sends as a leader, and one for what it takes as a
//! follower. As in Kafka, the traffic of a throttled replica that is in sync counts, but is never held back.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::partition::{Partition, Role};
use crate::config::Side;
use crate::ids::NodeId;

/// How soon a partition that was held back is tried again.
pub(super) const THROTTLE_PAUSE: Duration = Duration::from_millis(25);
/// How much unused allowance is saved up.
const BURST: Duration = Duration::from_millis(200);
/// How far in-sync replicas can overdraw the allowance, so that a busy hour does not hold up the next one.
const IN_SYNC_DEBT: Duration = Duration::from_secs(1);

/// Without a rate, it allows everything.
#[derive(Debug, Default)]
pub(super) struct Throttle(Option<Bucket>);

#[derive(Debug)]
struct Bucket {
    bytes_per_second: f64,
    /// Negative after a transfer that was larger than the allowance, as a whole batch may be.
    balance_bytes: f64,
    filled_at: Instant,
}

impl Bucket {
    fn bytes_in(&self, time: Duration) -> f64 {
        self.bytes_per_second * time.as_secs_f64()
    }

    fn fill(&mut self, now: Instant) {
        let earned = self.bytes_in(now.saturating_duration_since(self.filled_at));
        self.balance_bytes = (self.balance_bytes + earned).min(self.bytes_in(BURST));
        self.filled_at = self.filled_at.max(now);
    }
}

impl Throttle {
    pub(super) fn set_rate(&mut self, bytes_per_second: Option<u64>, now: Instant) {
        let balance_bytes = self.0.take().map_or(0.0, |mut bucket| {
            bucket.fill(now);
            bucket.balance_bytes
        });
        self.0 = bytes_per_second.map(|rate| Bucket { bytes_per_second: rate as f64, balance_bytes, filled_at: now });
    }

    fn allowance_bytes(&mut self, now: Instant) -> usize {
        let Some(bucket) = &mut self.0 else { return usize::MAX };
        bucket.fill(now);
        bucket.balance_bytes.ceil() as usize
    }

    fn charge(&mut self, bytes: usize, is_in_sync: bool, now: Instant) {
        let Some(bucket) = &mut self.0 else { return };
        bucket.fill(now);
        let floor = if is_in_sync { bucket.balance_bytes.min(-bucket.bytes_in(IN_SYNC_DEBT)) } else { f64::MIN };
        bucket.balance_bytes = (bucket.balance_bytes - bytes as f64).max(floor);
    }
}

impl Partition {
    /// Whether `follower` is in sync, if this replica is throttled on that side.
    fn in_sync_if_throttled(&self, side: Side, follower: NodeId) -> Option<bool> {
        self.is_throttled[side as usize].load(Relaxed).then(|| {
            let state = self.state.lock();
            match &state.role {
                Role::Leader(leading) => leading.leadership.counts(follower),
                _ => state.is_in_sync,
            }
        })
    }

    /// How many bytes may go to `follower` now.
    pub(super) fn allowance_bytes(&self, side: Side, follower: NodeId, now: Instant) -> usize {
        match self.in_sync_if_throttled(side, follower) {
            Some(false) => self.around.throttles[side as usize].lock().allowance_bytes(now),
            Some(true) | None => usize::MAX,
        }
    }

    /// Counts bytes that went to `follower`.
    pub(super) fn charge(&self, side: Side, follower: NodeId, bytes: usize, now: Instant) {
        if let Some(is_in_sync) = self.in_sync_if_throttled(side, follower) {
            self.around.throttles[side as usize].lock().charge(bytes, is_in_sync, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_rate(bytes_per_second: u64) -> (Throttle, impl Fn(u64) -> Instant) {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        throttle.set_rate(Some(bytes_per_second), start);
        (throttle, move |ms| start + Duration::from_millis(ms))
    }

    #[test]
    fn the_rate_holds_within_one_batch_whatever_its_size() {
        for batch_bytes in [10, 700, 25_000] {
            let ((mut throttle, at), mut sent) = (at_rate(10_000), 0);
            for now in (0..=10_000).step_by(25).map(at) {
                while throttle.allowance_bytes(now) > 0 {
                    throttle.charge(batch_bytes, false, now);
                    sent += batch_bytes;
                }
            }
            assert!((100_000..=100_000 + batch_bytes).contains(&sent), "{sent} in batches of {batch_bytes}");
        }
    }

    #[test]
    fn idle_time_saves_up_one_burst_and_in_sync_traffic_leaves_a_bounded_debt() {
        let (mut throttle, at) = at_rate(1000);
        assert_eq!(throttle.allowance_bytes(at(60_000)), 200);
        throttle.charge(1 << 30, true, at(60_000));
        assert_eq!([61_000, 61_125].map(|ms| throttle.allowance_bytes(at(ms))), [0, 125]);
    }

    #[test]
    fn a_debt_is_paid_at_the_new_rate_and_goes_with_the_throttle() {
        let (mut throttle, at) = at_rate(0);
        throttle.charge(1000, false, at(0));
        throttle.set_rate(Some(1000), at(5000));
        assert_eq!([6000, 6125].map(|ms| throttle.allowance_bytes(at(ms))), [0, 125]);
        throttle.charge(1 << 30, false, at(6125));
        throttle.set_rate(None, at(6125));
        assert_eq!(throttle.allowance_bytes(at(6125)), usize::MAX);
    }
}

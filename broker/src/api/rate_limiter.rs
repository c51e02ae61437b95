//! Holds clients to their byte-rate quotas, as in KIP-219: a request is answered at once with a throttle time, and
//! the connection's next one waits for that long. Time comes in as an argument.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::metadata::{QuotaEntity, QuotaKind};

/// What a client that has been quiet may use at once. It also makes up for time that its requests are under way.
pub(super) const BURST: Duration = Duration::from_millis(250);
const LONGEST_THROTTLE: Duration = Duration::from_millis(i32::MAX as u64);
const LEAST_SWEPT: usize = 1024;

/// The quota that a request falls under.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Quota {
    pub(super) shared_by: QuotaEntity,
    pub(super) kind: QuotaKind,
    /// A new rate begins without debt.
    pub(super) bytes_per_second: u64,
}

#[derive(Default)]
struct Debts {
    /// When all bytes so far will have been paid for.
    paid_at: HashMap<Quota, Instant>,
    swept_size: usize,
}

#[derive(Default)]
pub(crate) struct RateLimiter(Mutex<Debts>);

impl RateLimiter {
    /// Counts the bytes, and gives how long those who share the quota have to wait.
    pub(super) fn charge(&self, quota: &Quota, size_bytes: usize, now: Instant) -> Duration {
        let mut debts = self.0.lock();
        if debts.paid_at.len() > LEAST_SWEPT.max(2 * debts.swept_size) {
            debts.paid_at.retain(|_, paid_at| *paid_at > now);
            debts.swept_size = debts.paid_at.len();
        }
        let cost = Duration::from_secs_f64(size_bytes as f64 / quota.bytes_per_second as f64);
        let paid_at = debts.paid_at.entry(quota.clone()).or_insert(now);
        *paid_at = (now.max(*paid_at) + cost).min(now + LONGEST_THROTTLE);
        paid_at.saturating_duration_since(now + BURST)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn quota(bytes_per_second: u64) -> Quota {
        Quota { shared_by: QuotaEntity::default(), kind: QuotaKind::Produce, bytes_per_second }
    }

    #[test]
    fn a_quiet_time_earns_no_more_than_the_burst_and_a_new_rate_has_no_debt() {
        let (limiter, start) = (RateLimiter::default(), Instant::now());
        let charge = |rate, bytes, seconds| {
            limiter.charge(&quota(rate), bytes, start + Duration::from_secs(seconds)).as_millis()
        };
        assert_eq!([charge(1000, 250, 0), charge(1000, 2000, 0), charge(1000, 0, 1)], [0, 2000, 1000]);
        assert_eq!([charge(1000, 1250, 100), charge(2000, 0, 100)], [1000, 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), cases: 50, ..Default::default() })]

        #[test]
        fn clients_that_wait_as_told_share_the_rate(
            clients in 1..5usize, size_bytes in 5_000..100_000usize, travel_ms in 0..5u64,
        ) {
            let (limiter, start) = (RateLimiter::default(), Instant::now());
            let (mut due, mut sent_bytes) = (vec![start; clients], 0);
            while let Some(next) = due.iter_mut().min().filter(|at| **at < start + Duration::from_secs(20)) {
                *next = *next + limiter.charge(&quota(1_000_000), size_bytes, *next) + Duration::from_millis(travel_ms);
                sent_bytes += size_bytes;
            }
            prop_assert!((20_000_000..20_700_000).contains(&sent_bytes), "{sent_bytes}");
        }
    }
}

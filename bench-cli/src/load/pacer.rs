//! When each message is due: a function of the time and of how many have been sent.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::timeline::SECOND_NS;
use crate::plan::{Pace, Plan, Schedule};

/// One of several senders. It takes every `of`-th message, so shares add up exactly.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Share {
    pub(crate) index: u64,
    pub(crate) of: u64,
}

impl Share {
    pub(crate) const WHOLE: Self = Self { index: 0, of: 1 };

    /// This process's.
    pub(crate) fn of_shard(plan: &Plan) -> Self {
        Self { index: plan.pace.shard.map_or(0, |shard| shard.index.into()), of: plan.pace.shard_count() }
    }

    /// Part `index` of `parts` of this share.
    pub(crate) fn split(self, index: u64, parts: u64) -> Self {
        Self { index: self.index + self.of * index, of: self.of * parts }
    }

    /// How many of the first `total` messages are this sender's.
    pub(crate) fn part_of(self, total: u64) -> u64 {
        total.saturating_sub(self.index).div_ceil(self.of)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Send a message. It is measured if it was due in the window.
    Send {
        due_ns: u64,
    },
    Wait {
        until_ns: u64,
    },
    Done,
}

#[derive(Debug, Clone)]
pub struct Pacer {
    start_ns: u64,
    /// Of all senders together. Without one, a message is due whenever there is room for it.
    rate: Option<NonZeroU64>,
    /// In place of that rate. The warm-up holds its first.
    schedule: Option<Arc<Schedule>>,
    /// This sender's part of `--message-count`.
    quota: u64,
    share: Share,
    warmup_sent: u64,
    window_sent: u64,
}

impl Pacer {
    /// A `rate` or `count` of 0 is no limit.
    pub fn new(start_ns: u64, rate: u64, count: u64) -> Self {
        let quota = if count == 0 { u64::MAX } else { count };
        Self {
            start_ns,
            rate: NonZeroU64::new(rate),
            schedule: None,
            quota,
            share: Share::WHOLE,
            warmup_sent: 0,
            window_sent: 0,
        }
    }

    pub(crate) fn of(pace: &Pace, start_ns: u64, share: Share) -> Self {
        Self { schedule: pace.schedule.clone(), ..Self::new(start_ns, pace.rate_limit, pace.message_count) }
            .shared(share)
    }

    fn shared(self, share: Share) -> Self {
        Self { quota: share.part_of(self.quota), share, ..self }
    }

    /// How long after its schedule began this sender's message number `sent` is due.
    fn offset_ns(&self, sent: u64, rate: NonZeroU64) -> u64 {
        let number = sent * self.share.of + self.share.index;
        match number.checked_mul(SECOND_NS) {
            Some(product) => product / rate,
            None => (u128::from(number) * u128::from(SECOND_NS) / u128::from(rate.get())) as u64,
        }
    }

    #[inline(never)]
    fn scheduled_ns(&self, schedule: &Schedule, is_warmup: bool) -> u64 {
        match NonZeroU64::new(schedule.first_rate()) {
            _ if !is_warmup => {
                self.start_ns.saturating_add(schedule.offset_ns(self.window_sent * self.share.of + self.share.index))
            }
            Some(rate) => self.offset_ns(self.warmup_sent, rate).min(self.start_ns),
            None => self.start_ns,
        }
    }

    /// Ask only with room for a message: a `Send` counts as sent.
    #[inline]
    pub fn next(&mut self, now_ns: u64, end_ns: u64) -> Step {
        // Once the window has opened, what the warm-up still owes is dropped.
        let is_warmup = now_ns < self.start_ns;
        let due_ns = match (self.rate, &self.schedule) {
            (None, _) => now_ns,
            (Some(_), Some(schedule)) => self.scheduled_ns(schedule, is_warmup),
            (Some(rate), None) if is_warmup => self.offset_ns(self.warmup_sent, rate).min(self.start_ns),
            (Some(rate), None) => self.start_ns + self.offset_ns(self.window_sent, rate),
        };
        if !is_warmup && self.is_spent() {
            return Step::Done;
        }
        if due_ns >= end_ns {
            // A schedule's last pause is part of the window.
            return if self.schedule.is_some() && now_ns < end_ns {
                Step::Wait { until_ns: end_ns }
            } else {
                Step::Done
            };
        }
        if due_ns > now_ns {
            return Step::Wait { until_ns: due_ns };
        }
        *(if is_warmup { &mut self.warmup_sent } else { &mut self.window_sent }) += 1;
        Step::Send { due_ns }
    }

    /// Without a rate, and after a `Send`: counts up to `most` more as sent at the same time, and tells how many.
    pub(crate) fn also_send(&mut self, now_ns: u64, most: u64) -> u64 {
        debug_assert!(self.rate.is_none());
        if now_ns < self.start_ns {
            self.warmup_sent += most;
            return most;
        }
        let count = most.min(self.quota - self.window_sent);
        self.window_sent += count;
        count
    }

    /// From the warm-up on.
    pub(crate) fn sent(&self) -> u64 {
        self.warmup_sent + self.window_sent
    }

    /// Whether this sender has sent its part of `--message-count`.
    pub(crate) fn is_spent(&self) -> bool {
        self.window_sent >= self.quota
    }

    /// Messages that were due before `end_ns` and have not been sent.
    pub(crate) fn unsent(&self, end_ns: u64) -> u64 {
        let Some(rate) = self.rate else { return 0 };
        let window_ns = end_ns.saturating_sub(self.start_ns);
        let due = match &self.schedule {
            Some(schedule) => schedule.count_before(window_ns).into(),
            None => (u128::from(window_ns) * u128::from(rate.get())).div_ceil(SECOND_NS.into()),
        };
        self.share.part_of(u64::try_from(due).unwrap_or(u64::MAX)).min(self.quota).saturating_sub(self.window_sent)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The due times of the window's messages, for a sender that is never late.
    fn schedule(mut pacer: Pacer, end_ns: u64) -> Vec<u64> {
        let (mut now_ns, mut dues) = (0, Vec::new());
        loop {
            match pacer.next(now_ns, end_ns) {
                Step::Send { due_ns } => dues.extend((due_ns >= pacer.start_ns).then_some(due_ns)),
                Step::Wait { until_ns } => now_ns = until_ns,
                Step::Done => break,
            }
        }
        assert_eq!(pacer.unsent(end_ns), 0);
        dues
    }

    #[test]
    fn a_late_message_keeps_its_due_time() {
        let mut pacer = Pacer::new(0, 1000, 0);
        let steps = [(); 4].map(|()| pacer.next(2_500_000, u64::MAX));
        let sends = [0, 1_000_000, 2_000_000].map(|due_ns| Step::Send { due_ns });
        assert_eq!((&steps[..3], steps[3]), (&sends[..], Step::Wait { until_ns: 3_000_000 }));
    }

    #[test]
    fn the_warmups_backlog_is_dropped_and_the_windows_is_unsent() {
        let mut pacer = Pacer::new(SECOND_NS, 1000, 0);
        assert_eq!(pacer.next(0, 3 * SECOND_NS), Step::Send { due_ns: 0 });
        assert_eq!(pacer.next(2 * SECOND_NS, 3 * SECOND_NS), Step::Send { due_ns: SECOND_NS });
        assert_eq!(pacer.unsent(3 * SECOND_NS), 1999);
    }

    #[test]
    fn a_closed_loop_counts_only_the_window() {
        let mut pacer = Pacer::new(10, 0, 1);
        let steps = [8, 9, 10, 11].map(|now_ns| pacer.next(now_ns, u64::MAX));
        assert_eq!(steps[2..], [Step::Send { due_ns: 10 }, Step::Done]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn shares_add_up_under_a_changing_rate_too(from in 0..900u64, to in 1..900u64, of in 1..9u64, window_ms in 1..3000u64) {
            let ramp = crate::plan::RatePart { from, to, length: std::time::Duration::from_millis(1100) };
            let pace = Pace { rate_limit: 1, schedule: Schedule::new(&[ramp]).map(Arc::new), ..Pace::default() };
            let dues = |share| schedule(Pacer::of(&pace, SECOND_NS / 10, share), SECOND_NS / 10 + window_ms * 1_000_000);
            let mut shared: Vec<_> = (0..of).flat_map(|index| dues(Share { index, of })).collect();
            shared.sort();
            prop_assert_eq!(shared, dues(Share::WHOLE));
        }

        #[test]
        fn shares_add_up_to_the_whole_schedule(
            rate in 1..3000u64, count in 0..2000u64, of in 1..9u64, start_ns in 0..SECOND_NS, window_ms in 1..2000u64,
        ) {
            let (whole, end_ns) = (Pacer::new(start_ns, rate, count), start_ns + window_ms * 1_000_000);
            let shares = (0..of).map(|index| whole.clone().shared(Share { index, of }));
            let mut dues: Vec<_> = shares.clone().flat_map(|pacer| schedule(pacer, end_ns)).collect();
            dues.sort();
            let expected = (rate * window_ms).div_ceil(1000).min(if count == 0 { u64::MAX } else { count });
            prop_assert_eq!(dues, (0..expected).map(|k| start_ns + k * SECOND_NS / rate).collect::<Vec<_>>());
            prop_assert_eq!(shares.map(|pacer| pacer.unsent(end_ns)).sum::<u64>(), expected);
        }
    }
}

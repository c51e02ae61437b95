//! Keeps the trace cheap at a high rate. Only the tail needs every message, so the quicker ones are then told apart
//! in a few trips of each partition, which stand for the rest. Sums, counts and maxima always have them all.

use super::phases::PhaseTable;
use crate::load::timeline::SECOND_NS;

/// The rate is high if this many groups come within a second.
const GROUPS_IN_A_ROUND: u32 = 4096;
const TAIL_PERCENT: u64 = 3;
/// Below any latency that a diagnosis takes for slow.
const MOST_QUICK_US: u64 = 50_000;
/// A prime, so that it falls in with no rhythm of the load.
const STRIDE: u64 = 17;

#[derive(Debug, Default)]
pub(super) struct Focus {
    /// A lower latency is quick. It is 0 at a low rate.
    pub(super) quick_ns: u64,
    groups: u32,
    round_start_ns: u64,
}

impl Focus {
    pub(super) fn new(start_ns: u64) -> Self {
        Self { round_start_ns: start_ns, ..Self::default() }
    }

    #[inline]
    pub(super) fn note_group(&mut self, now_ns: u64, phases: &PhaseTable) {
        self.groups += 1;
        if self.groups == GROUPS_IN_A_ROUND {
            self.end_round(now_ns, phases);
        }
    }

    #[cold]
    fn end_round(&mut self, now_ns: u64, phases: &PhaseTable) {
        let is_busy = now_ns.saturating_sub(self.round_start_ns) < SECOND_NS;
        let quick_us = if is_busy { phases.start_of_slowest_us(TAIL_PERCENT).min(MOST_QUICK_US) } else { 0 };
        *self = Self { quick_ns: quick_us * 1000, groups: 0, round_start_ns: now_ns };
    }

    /// How often each quick message of a partition's next trip counts. `trips` is that partition's own counter.
    #[inline]
    pub(super) fn quick_weight(quick_ns: u64, trips: &mut u64) -> u64 {
        *trips += u64::from(quick_ns > 0);
        match *trips {
            ..STRIDE => 1,
            trips if trips % STRIDE == 0 => STRIDE,
            _ => 0,
        }
    }
}

//! The run over time. Intervals widen as a run grows long, so that their number is bounded.

use chronik_results::Interval;

use super::recorder::{Kind, Slice};

/// Even, so that all of them pair up.
const MAX_INTERVALS: usize = 600;

#[derive(Debug, Clone)]
pub(super) struct Intervals {
    list: Vec<Interval>,
    width_s: f64,
}

impl Intervals {
    pub(super) fn new() -> Self {
        Self { list: Vec::new(), width_s: 1.0 }
    }

    /// Adds the next second.
    pub(super) fn push(&mut self, second: u64, slice: &Slice, headline: Kind, lag: Option<u64>) {
        let mut interval = Interval::default();
        (interval.start_s, interval.length_s) = (second as f64, 1.0);
        (interval.messages, interval.failed) = (slice.messages, slice.failed);
        (interval.retries, interval.throttled_ms) = (slice.retries, slice.throttled_ms);
        interval.max_lateness_us = slice.max_lateness_us;
        interval.consumer_lag = lag;
        interval.set_latency(slice.histogram(headline));
        if let Some(last) = self.list.last_mut().filter(|last| last.length_s < self.width_s) {
            return last.extend_with(&interval);
        }
        if self.list.len() == MAX_INTERVALS {
            self.width_s *= 2.0;
            let mut narrow = std::mem::take(&mut self.list).into_iter();
            while let (Some(mut first), Some(second)) = (narrow.next(), narrow.next()) {
                first.extend_with(&second);
                self.list.push(first);
            }
        }
        self.list.push(interval);
    }

    /// The intervals of a run that ended at `end_s`. A last sliver joins the interval before it, as
    /// its rate alone would be noise.
    pub(super) fn until(&self, end_s: f64) -> Vec<Interval> {
        let mut list = self.list.clone();
        while let [.., before, last] = &mut list[..] {
            if end_s - last.start_s >= self.width_s / 2.0 {
                break;
            }
            before.extend_with(last);
            list.pop();
        }
        if let Some(last) = list.last_mut() {
            last.length_s = end_s - last.start_s;
        }
        list
    }
}

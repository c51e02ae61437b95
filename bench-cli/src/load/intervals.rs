//! The run over time. Intervals widen as a run grows long, so that their number is bounded.

use chronik_results::{Interval, Micros, decode_histogram, encode_histogram, percentile};

use super::recorder::{Kind, Slice, sum};

/// Even, so that all of them pair up.
const MAX_INTERVALS: usize = 600;

#[derive(Debug, Clone)]
pub(super) struct Intervals {
    list: Vec<Interval>,
    width_s: f64,
}

fn set_latency(interval: &mut Interval, histogram: Option<&Micros>) {
    [interval.p50_us, interval.p99_us, interval.p999_us, interval.max_us] =
        [50.0, 99.0, 99.9, 100.0].map(|percent| percentile(histogram?, percent));
    interval.hdr = histogram.map(encode_histogram);
}

fn join(first: &mut Interval, second: &Interval) {
    first.length_s += second.length_s;
    first.messages += second.messages;
    first.failed += second.failed;
    first.max_lateness_us = first.max_lateness_us.max(second.max_lateness_us);
    first.retries = sum(first.retries, second.retries);
    first.throttled_ms = sum(first.throttled_ms, second.throttled_ms);
    let histograms = [&first.hdr, &second.hdr].map(|hdr| decode_histogram(hdr.as_ref()?));
    set_latency(first, histograms.into_iter().flatten().reduce(|a, b| a + b).as_ref());
}

impl Intervals {
    pub(super) fn new() -> Self {
        Self { list: Vec::new(), width_s: 1.0 }
    }

    /// Adds the next second.
    pub(super) fn push(&mut self, second: u64, slice: &Slice, headline: Kind) {
        let mut interval = Interval::default();
        (interval.start_s, interval.length_s) = (second as f64, 1.0);
        (interval.messages, interval.failed) = (slice.messages, slice.failed);
        (interval.retries, interval.throttled_ms) = (slice.retries, slice.throttled_ms);
        interval.max_lateness_us = slice.max_lateness_us;
        set_latency(&mut interval, slice.histogram(headline));
        if let Some(last) = self.list.last_mut().filter(|last| last.length_s < self.width_s) {
            return join(last, &interval);
        }
        if self.list.len() == MAX_INTERVALS {
            self.width_s *= 2.0;
            let mut narrow = std::mem::take(&mut self.list).into_iter();
            while let (Some(mut first), Some(second)) = (narrow.next(), narrow.next()) {
                join(&mut first, &second);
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
            join(before, last);
            list.pop();
        }
        if let Some(last) = list.last_mut() {
            last.length_s = end_s - last.start_s;
        }
        list
    }
}

//! Counts and latencies for each part of a rate schedule.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chronik_results::{Micros, Segment, new_histogram};

use crate::plan::Schedule;

/// A schedule that repeats has figures for this many parts, from the first on.
const MOST_SEGMENTS: u64 = 500;

#[derive(Debug, Default)]
struct Figures {
    messages: u64,
    histogram: Option<Micros>,
}

/// Times count from the window's start.
#[derive(Debug)]
pub(super) struct Segments {
    schedule: Arc<Schedule>,
    figures: BTreeMap<u64, Figures>,
    /// The number and the times of the segment that was looked up last.
    last: (u64, Range<u64>),
}

impl Segments {
    pub(super) fn new(schedule: Arc<Schedule>) -> Self {
        Self { schedule, figures: BTreeMap::new(), last: (0, 0..0) }
    }

    fn at(&mut self, time_ns: u64) -> Option<&mut Figures> {
        if !self.last.1.contains(&time_ns) {
            let (number, times, _) = self.schedule.segment_at(time_ns);
            self.last = (number, times);
        }
        (self.last.0 < MOST_SEGMENTS).then(|| self.figures.entry(self.last.0).or_default())
    }

    #[inline(never)]
    pub(super) fn succeed(&mut self, now_ns: u64, count: u64) {
        if let Some(figures) = self.at(now_ns) {
            figures.messages += count;
        }
    }

    #[inline(never)]
    pub(super) fn time(&mut self, due_ns: u64, latency_us: u64, count: u64) {
        if let Some(figures) = self.at(due_ns) {
            figures
                .histogram
                .get_or_insert_with(new_histogram)
                .record_n(latency_us, count)
                .expect("a histogram grows to fit");
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        for (number, Figures { messages, histogram }) in other.figures {
            let own = self.figures.entry(number).or_default();
            own.messages += messages;
            if let Some(histogram) = histogram {
                *own.histogram.get_or_insert_with(new_histogram) += histogram;
            }
        }
    }

    /// Those of a window of this length. The last also counts what succeeded after the window had closed.
    pub(super) fn within(&self, window: Duration, shards: u64) -> Vec<Segment> {
        let (window_ns, mut next_ns, mut all) = (window.as_nanos() as u64, 0, Vec::new());
        while next_ns < window_ns && (all.len() as u64) < MOST_SEGMENTS {
            let (number, times, part) = self.schedule.segment_at(next_ns);
            let mut segment = Segment::default();
            segment.start_s = times.start as f64 / 1e9;
            segment.length_s = (times.end.min(window_ns) - times.start) as f64 / 1e9;
            segment.start_rate = part.from as f64 / shards as f64;
            segment.end_rate = part.rate_after(segment.length_s) / shards as f64;
            let last = if times.end >= window_ns { u64::MAX } else { number };
            let messages = self.figures.range(number..=last).map(|(_, figures)| figures.messages).sum();
            segment.set_figures(messages, self.figures.get(&number).and_then(|figures| figures.histogram.as_ref()));
            all.push(segment);
            next_ns = times.end;
        }
        all
    }
}

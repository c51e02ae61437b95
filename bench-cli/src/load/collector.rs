//! Merges the recorders' slices, second by second, away from the threads that carry the load.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use chronik_results::{Interval, Latencies, Latency, Mode, Segment, SlowSecond};

use super::intervals::Intervals;
use super::recorder::{Kind, Recorder, Slice};
use super::segments::Segments;
use super::trace::Traces;
use crate::plan::Schedule;

const SLOWEST_SECONDS: usize = 20;

/// All that is known of the seconds that have closed.
#[derive(Debug)]
pub(crate) struct Totals {
    pub(crate) headline: Kind,
    pub(crate) sum: Slice,
    pub(crate) seconds: u64,
    /// Slowest first.
    pub(crate) slowest: Vec<SlowSecond>,
    /// 0 if nothing is read back.
    pub(crate) subscriptions: u64,
    /// Of the threads that have ended.
    pub(crate) traces: Traces,
    intervals: Intervals,
    /// Of the threads that have ended.
    segments: Option<Segments>,
}

impl Totals {
    fn close(&mut self, slice: &Slice) {
        self.sum.add(slice);
        let acknowledged = self.sum.histogram(Kind::Ack).map_or(0, |samples| samples.len());
        let lag = self.sum.passed.checked_div(self.subscriptions).map(|passed| acknowledged.saturating_sub(passed));
        self.intervals.push(self.seconds, slice, self.headline, lag);
        self.seconds += 1;
        self.slowest.extend(slice.slowest);
        self.slowest.sort_by_key(|slow| std::cmp::Reverse(slow.latency_us));
        self.slowest.truncate(SLOWEST_SECONDS);
    }

    pub(crate) fn intervals(&self, end: Duration) -> Vec<Interval> {
        self.intervals.until(end.as_secs_f64())
    }

    pub(crate) fn latencies(&self) -> Latencies {
        let mut all = Latencies::default();
        [all.ack, all.service, all.end_to_end, all.poll, all.operation, all.lateness] =
            [Kind::Ack, Kind::Service, Kind::EndToEnd, Kind::Poll, Kind::Operation, Kind::Lateness]
                .map(|kind| Latency::of(self.sum.histogram(kind)?));
        all.commit = self.sum.commits.as_ref().and_then(Latency::of);
        all
    }

    pub(crate) fn segments(&self, window: Duration, shards: u64) -> Option<Vec<Segment>> {
        self.segments.as_ref().map(|segments| segments.within(window, shards))
    }
}

#[derive(Debug)]
pub(crate) struct Collector {
    pub(crate) totals: Totals,
    start_ns: u64,
    /// Set it before any recorder is made.
    pub(crate) schedule: Option<Arc<Schedule>>,
    /// Dropped when collecting begins, so that the channel closes with the last recorder.
    sender: Option<Sender<Slice>>,
    slices: Receiver<Slice>,
    /// For each recorder, the first second that it may still add to.
    progress: Vec<u64>,
    open: BTreeMap<u64, Slice>,
}

impl Collector {
    pub(crate) fn new(mode: Mode, start_ns: u64) -> Self {
        let headline = match mode {
            Mode::Produce => Kind::Ack,
            Mode::RoundTrip => Kind::EndToEnd,
            Mode::Consume => Kind::Poll,
            Mode::Metadata => Kind::Operation,
        };
        let totals = Totals {
            headline,
            sum: Slice::default(),
            seconds: 0,
            subscriptions: 0,
            slowest: Vec::new(),
            traces: Traces::default(),
            intervals: Intervals::new(),
            segments: None,
        };
        let (sender, slices) = mpsc::channel();
        Self {
            totals,
            start_ns,
            schedule: None,
            sender: Some(sender),
            slices,
            progress: Vec::new(),
            open: BTreeMap::new(),
        }
    }

    pub(crate) fn recorder(&mut self) -> Recorder {
        let sender = self.sender.clone().expect("recorders are made before collecting begins");
        self.progress.push(0);
        let mut recorder = Recorder::new(self.progress.len() - 1, self.totals.headline, self.start_ns, sender);
        recorder.segments = self.schedule.clone().map(|schedule| Box::new(Segments::new(schedule)));
        recorder
    }

    /// Waits up to `timeout` for a slice, and shows `on_second` each second that it closes. False once
    /// every recorder has been dropped.
    pub(crate) fn collect(&mut self, timeout: Duration, mut on_second: impl FnMut(&Slice, &Totals)) -> bool {
        self.sender = None;
        let mut slice = match self.slices.recv_timeout(timeout) {
            Ok(slice) => slice,
            Err(error) => return error == RecvTimeoutError::Timeout,
        };
        if let Some(trace) = slice.trace.take() {
            self.totals.traces.add(*trace);
        }
        match (&mut self.totals.segments, slice.segments.take()) {
            (Some(all), Some(own)) => all.add(*own),
            (all @ None, Some(own)) => *all = Some(*own),
            (_, None) => {}
        }
        self.progress[slice.recorder] = slice.next_second;
        self.open.entry(slice.second).or_default().add(&slice);
        let settled = match self.progress.iter().min() {
            Some(&second) if second < u64::MAX => second,
            _ => self.open.last_key_value().map_or(0, |(second, _)| second + 1),
        };
        while self.totals.seconds < settled {
            let slice = self.open.remove(&self.totals.seconds).unwrap_or_default();
            self.totals.close(&slice);
            on_second(&slice, &self.totals);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use chronik_results::decode_histogram;

    use super::*;
    use crate::load::timeline::SECOND_NS;

    /// Each recorder's messages are (time in ms, latency in ms).
    fn totals(recorders: &[&[(u64, u64)]]) -> Totals {
        let mut collector = Collector::new(Mode::Produce, 5 * SECOND_NS);
        for (partition, messages) in recorders.iter().enumerate() {
            let mut recorder = collector.recorder();
            for (at_ms, latency_ms) in messages.iter() {
                let now_ns = 5 * SECOND_NS + at_ms * 1_000_000;
                recorder.advance(now_ns);
                recorder.time(Kind::Ack, now_ns - latency_ms * 1_000_000, || (Some(7), Some(partition as i32)));
                recorder.succeed(10);
            }
        }
        while collector.collect(Duration::ZERO, |_, _| ()) {}
        collector.totals
    }

    #[test]
    fn recorders_are_merged_by_the_second_and_a_silent_second_has_no_latency() {
        let totals = totals(&[&[(100, 1), (2500, 2), (3001, 1)], &[(200, 1), (2600, 900)]]);
        let intervals = totals.intervals(Duration::from_millis(3001));
        let seen: Vec<_> = intervals.iter().map(|i| (i.start_s, i.messages, i.p50_us)).collect();
        assert_eq!(seen, [(0.0, 2, Some(1000)), (1.0, 0, None), (2.0, 3, Some(2000))]);
        assert!((intervals[2].length_s - 1.001).abs() < 1e-9);
        assert_eq!(
            totals.slowest[0],
            SlowSecond { at_s: 2.6, latency_us: 900_000, broker: Some(7), partition: Some(1) }
        );
        assert_eq!((totals.sum.bytes, totals.latencies().ack.unwrap().count), (50, 5));
    }

    #[test]
    fn a_long_run_has_wider_intervals_that_still_hold_every_message() {
        let messages: Vec<_> = (0..605).map(|second| (second * 1000, 1 + second % 3)).collect();
        let totals = totals(&[&messages]);
        let intervals = totals.intervals(Duration::from_secs(605));
        assert_eq!((intervals.len(), totals.slowest.len()), (303, 20));
        assert!(intervals.windows(2).all(|pair| pair[0].start_s + pair[0].length_s == pair[1].start_s));
        let samples = intervals.iter().map(|i| decode_histogram(i.hdr.as_ref().unwrap()).unwrap().len());
        assert_eq!((samples.sum::<u64>(), intervals.iter().map(|i| i.messages).sum::<u64>()), (605, 605));
    }
}

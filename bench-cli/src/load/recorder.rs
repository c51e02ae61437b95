//! One thread's record of the window. It shares nothing, and hands over one slice a second.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::mpsc::Sender;

use chronik_results::{Micros, SlowSecond, new_histogram};

use super::segments::Segments;
use super::timeline::SECOND_NS;
use super::trace::{Place, Trace, micros};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Ack,
    Service,
    EndToEnd,
    Poll,
    Operation,
    Lateness,
}

const KINDS: usize = 6;

/// What happened during some time of the window.
#[derive(Debug, Default)]
pub struct Slice {
    /// Which recorder made it, and the second that it covers.
    pub(super) recorder: usize,
    pub(super) second: u64,
    /// The recorder has nothing more for seconds before this one.
    pub(super) next_second: u64,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    pub(crate) failed: u64,
    pub(crate) errors: BTreeMap<String, u64>,
    /// Of the failures, those that timed out after another error, by that error.
    pub(crate) timeout_causes: BTreeMap<String, u64>,
    /// Messages of the warm-up that were acknowledged only now.
    pub(crate) late_warmup: u64,
    /// Acknowledged messages that a subscription has moved past, whether it found them or not.
    pub(super) passed: u64,
    histograms: [Option<Micros>; KINDS],
    /// How long each commit of a transaction took.
    pub(super) commits: Option<Micros>,
    pub(super) slowest: Option<SlowSecond>,
    pub(crate) max_lateness_us: Option<u64>,
    pub(crate) retries: Option<u64>,
    pub(crate) throttled_ms: Option<u64>,
    pub(crate) last_success_ns: Option<u64>,
    pub(crate) last_failure_ns: Option<u64>,
    /// In a recorder's last slice.
    pub(super) trace: Option<Box<Trace>>,
    pub(super) segments: Option<Box<Segments>>,
}

/// A sum that is `None` only if neither side was observed.
fn sum(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).reduce(u64::saturating_add)
}

fn add_to(counts: &mut BTreeMap<String, u64>, name: &str, count: u64) {
    match counts.get_mut(name) {
        Some(total) => *total += count,
        None => drop(counts.insert(name.to_owned(), count)),
    }
}

impl Slice {
    pub(crate) fn histogram(&self, kind: Kind) -> Option<&Micros> {
        self.histograms[kind as usize].as_ref()
    }

    pub(crate) fn fail(&mut self, cause: &str, count: u64) {
        self.failed += count;
        add_to(&mut self.errors, cause, count);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
        self.passed += other.passed;
        self.late_warmup += other.late_warmup;
        other.timeout_causes.iter().for_each(|(cause, count)| add_to(&mut self.timeout_causes, cause, *count));
        other.errors.iter().for_each(|(cause, count)| self.fail(cause, *count));
        for (ours, theirs) in
            self.histograms.iter_mut().zip(&other.histograms).chain([(&mut self.commits, &other.commits)])
        {
            if let Some(theirs) = theirs {
                ours.get_or_insert_with(new_histogram).add(theirs).expect("a histogram grows to fit");
            }
        }
        self.slowest = self.slowest.into_iter().chain(other.slowest).max_by_key(|slow| slow.latency_us);
        self.max_lateness_us = self.max_lateness_us.max(other.max_lateness_us);
        self.retries = sum(self.retries, other.retries);
        self.throttled_ms = sum(self.throttled_ms, other.throttled_ms);
        self.last_success_ns = self.last_success_ns.max(other.last_success_ns);
        self.last_failure_ns = self.last_failure_ns.max(other.last_failure_ns);
    }
}

/// Call `advance` with the time, then note what happened at that time. Note only what belongs to the
/// window. Dropping the recorder hands over the rest.
#[derive(Debug)]
pub struct Recorder {
    slice: Slice,
    headline: Kind,
    start_ns: u64,
    now_ns: u64,
    slice_end_ns: u64,
    out: Sender<Slice>,
    pub(crate) trace: Trace,
    /// Where successes are being read from, and how many of the slice's came before.
    source: Option<(Place, u64)>,
    /// Under a rate schedule.
    pub(super) segments: Option<Box<Segments>>,
}

impl Recorder {
    pub fn new(number: usize, headline: Kind, start_ns: u64, out: Sender<Slice>) -> Self {
        let slice = Slice { recorder: number, ..Slice::default() };
        Self {
            slice,
            headline,
            start_ns,
            now_ns: 0,
            slice_end_ns: start_ns + SECOND_NS,
            out,
            trace: Trace::new(start_ns),
            source: None,
            segments: None,
        }
    }

    #[inline]
    pub fn advance(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
        if now_ns >= self.slice_end_ns {
            let second = (now_ns - self.start_ns) / SECOND_NS;
            self.slice_end_ns = self.start_ns + (second + 1) * SECOND_NS;
            self.hand_over(second);
        }
    }

    #[cold]
    fn hand_over(&mut self, next_second: u64) {
        let source = self.source.map(|(place, _)| (place, 0));
        self.count_source();
        self.source = source;
        if next_second == u64::MAX {
            self.slice.trace = Some(Box::new(std::mem::take(&mut self.trace)));
            self.slice.segments = self.segments.take();
        }
        let next = Slice { recorder: self.slice.recorder, second: next_second, ..Slice::default() };
        let _ = self.out.send(Slice { next_second, ..std::mem::replace(&mut self.slice, next) });
    }

    fn count_source(&mut self) {
        if let Some((place, before)) = self.source.take() {
            self.trace.count(place, self.slice.messages - before);
        }
    }

    /// The successes from now on are of this place. So a consumer counts them for each batch, not each record.
    #[inline]
    pub(crate) fn read_from(&mut self, place: Place) {
        if self.source.is_none_or(|(current, _)| current != place) {
            self.count_source();
            self.source = Some((place, self.slice.messages));
        }
    }

    /// Records the time since `from_ns`. `place` gives the broker and the partition, and is asked only
    /// about the slowest message so far of its second.
    #[inline]
    pub fn time(&mut self, kind: Kind, from_ns: u64, place: impl FnOnce() -> (Option<i32>, Option<i32>)) {
        self.time_span(1, kind, from_ns..self.now_ns, place);
    }

    /// The same for `count` messages that share both of their times, which may be past.
    #[inline]
    pub(crate) fn time_span(
        &mut self,
        count: u64,
        kind: Kind,
        span_ns: Range<u64>,
        place: impl FnOnce() -> (Option<i32>, Option<i32>),
    ) {
        let latency_us = micros(span_ns.end.saturating_sub(span_ns.start));
        let histogram = self.slice.histograms[kind as usize].get_or_insert_with(new_histogram);
        histogram.record_n(latency_us, count).expect("a histogram grows to fit");
        if kind != self.headline {
            return;
        }
        if let Some(segments) = &mut self.segments {
            segments.time(span_ns.start.saturating_sub(self.start_ns), latency_us, count);
        }
        if self.slice.slowest.is_none_or(|slowest| latency_us > slowest.latency_us) {
            let (broker, partition) = place();
            let at_s = self.now_ns.saturating_sub(self.start_ns) as f64 / 1e9;
            self.slice.slowest = Some(SlowSecond { at_s, latency_us, broker, partition });
        }
    }

    #[inline]
    pub fn succeed(&mut self, bytes: u64) {
        self.succeed_all(1, bytes);
    }

    #[inline]
    pub(crate) fn succeed_all(&mut self, count: u64, bytes: u64) {
        self.slice.messages += count;
        self.slice.bytes += bytes;
        self.slice.last_success_ns = Some(self.now_ns);
        if let Some(segments) = &mut self.segments {
            segments.succeed(self.now_ns.saturating_sub(self.start_ns), count);
        }
    }

    pub(crate) fn time_commit(&mut self, from_ns: u64) {
        let latency_us = micros(self.now_ns.saturating_sub(from_ns));
        self.slice.commits.get_or_insert_with(new_histogram).record(latency_us).expect("a histogram grows to fit");
    }

    /// For a message that arrived at `at_ns`, and is only now known to count.
    pub(crate) fn succeed_as_of(&mut self, at_ns: u64, bytes: u64) {
        let last_ns = self.slice.last_success_ns.max(Some(at_ns));
        self.succeed(bytes);
        self.slice.last_success_ns = last_ns;
    }

    pub(crate) fn pass(&mut self, count: u64) {
        self.slice.passed += count;
    }

    pub(crate) fn fail(&mut self, cause: &str) {
        self.fail_all(1, cause);
    }

    pub(crate) fn fail_all(&mut self, count: u64, cause: &str) {
        self.slice.fail(cause, count);
        self.slice.last_failure_ns = Some(self.now_ns);
    }

    /// Messages that have just failed by a timeout had met `cause` before.
    pub(crate) fn explain_timeout(&mut self, count: u64, cause: &str) {
        add_to(&mut self.slice.timeout_causes, cause, count);
    }

    /// Messages of the warm-up have been acknowledged.
    #[inline]
    pub(crate) fn warm_up(&mut self, count: u64) {
        if self.now_ns >= self.start_ns {
            self.slice.late_warmup += count;
        }
    }

    /// A message that was due at `due_ns` is being sent.
    #[inline]
    pub(crate) fn send_on_schedule(&mut self, due_ns: u64) {
        self.time(Kind::Lateness, due_ns, || (None, None));
        self.slice.max_lateness_us = self.slice.max_lateness_us.max(Some(self.now_ns.saturating_sub(due_ns) / 1000));
    }

    /// What the client has met since it was last asked.
    pub(crate) fn retry_and_throttle(&mut self, retries: u64, throttled_ms: u64) {
        if self.now_ns >= self.start_ns {
            self.slice.retries = sum(self.slice.retries, Some(retries));
        }
        self.throttle(throttled_ms);
    }

    pub(crate) fn throttle(&mut self, throttled_ms: u64) {
        if self.now_ns >= self.start_ns {
            self.slice.throttled_ms = sum(self.slice.throttled_ms, Some(throttled_ms));
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.hand_over(u64::MAX);
    }
}

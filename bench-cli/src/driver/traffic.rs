//! Counts and times what a client puts on the wire, whatever its driver.

use std::collections::{BTreeMap, VecDeque};
use std::ops::AddAssign;
use std::time::Instant;

use crate::load::{RequestTimes, Timeline};

/// A wait for an answer that is longer than this says nothing of what a request costs.
const STALL_NS: u64 = 250_000_000;
/// A target that takes longer than this for a request is slow, whatever the client does.
const SLOW_TURN_NS: u64 = 25_000_000;
/// Sizes have to differ by this factor to tell a request's own cost from that of its bytes.
const LEAST_SIZE_RANGE: f64 = 2.5;

/// Of one client's Produce or Fetch requests.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct WireCounts {
    pub(crate) requests: u64,
    /// Acknowledged, or read.
    pub(crate) records: u64,
    pub(crate) bytes_sent: u64,
    pub(crate) bytes_received: u64,
    /// Record batches as on the wire, and the same before compression. 0 where the client does not tell.
    pub(crate) batch_bytes: u64,
    pub(crate) plain_bytes: u64,
}

impl AddAssign for WireCounts {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.records += other.records;
        self.bytes_sent += other.bytes_sent;
        self.bytes_received += other.bytes_received;
        self.batch_bytes += other.batch_bytes;
        self.plain_bytes += other.plain_bytes;
    }
}

/// A broker has asked a client to wait.
#[derive(Debug, Clone, Copy)]
pub(super) struct Throttle {
    pub(super) broker: i32,
    pub(super) millis: u64,
    at: Instant,
}

impl Throttle {
    pub(super) fn now(broker: i32, millis: u64) -> Self {
        Self { broker, millis, at: Instant::now() }
    }

    pub(super) fn at_ns(&self, timeline: &Timeline) -> u64 {
        self.at.saturating_duration_since(timeline.origin()).as_nanos() as u64
    }
}

/// A least-squares line through the sizes of requests and their turns.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct CostFit {
    count: f64,
    bytes: f64,
    time: f64,
    bytes_squared: f64,
    product: f64,
    size_range: Option<(f64, f64)>,
}

impl CostFit {
    pub(crate) fn of(bytes: f64, turn_ns: f64) -> Self {
        let (bytes_squared, product) = (bytes * bytes, bytes * turn_ns);
        Self { count: 1.0, bytes, time: turn_ns, bytes_squared, product, size_range: Some((bytes, bytes)) }
    }

    pub(crate) fn joined(self, other: Self) -> Self {
        let ranges = self.size_range.into_iter().chain(other.size_range);
        Self {
            count: self.count + other.count,
            bytes: self.bytes + other.bytes,
            time: self.time + other.time,
            bytes_squared: self.bytes_squared + other.bytes_squared,
            product: self.product + other.product,
            size_range: ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))),
        }
    }

    /// The share of an average request's turn that an empty one would take too. `None` if all were of about one size.
    pub(crate) fn fixed_share(&self) -> Option<f64> {
        self.size_range.filter(|(least, most)| *most >= least * LEAST_SIZE_RANGE && self.time > 0.0)?;
        let slope = (self.count * self.product - self.bytes * self.time)
            / (self.count * self.bytes_squared - self.bytes * self.bytes);
        Some(1.0 - slope * self.bytes / self.time)
    }
}

/// How one connection's Produce requests were answered.
///
/// A request's turn begins when it has been written and the one before it has been answered, and ends with its
/// own answer. The turns add up to the time for which the connection was busy.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RequestTiming {
    /// These five are of the window.
    pub(crate) answered: u64,
    pub(crate) busy_ns: u64,
    /// The part of that in slow turns.
    pub(crate) slow_ns: u64,
    pub(crate) round_trips_ns: u64,
    pub(crate) longest_turn_ns: u64,
    /// These two include the warm-up, which has the small requests from before any queue.
    pub(crate) least_round_trip_ns: Option<u64>,
    pub(crate) cost: CostFit,
}

#[derive(Debug, Default)]
struct Connection {
    /// When each request that awaits its answer was written, and its size.
    in_flight: VecDeque<(u64, u64)>,
    last_answer_ns: Option<u64>,
    timing: RequestTiming,
}

/// One producer's requests. A request is of the window if it ended in it, or after it.
#[derive(Debug, Default)]
pub(super) struct RequestLog {
    start_ns: u64,
    /// By broker.
    connections: BTreeMap<i32, Connection>,
    pub(super) counts: WireCounts,
}

impl RequestLog {
    pub(super) fn new(start_ns: u64) -> Self {
        Self { start_ns, ..Self::default() }
    }

    pub(super) fn written(&mut self, broker: i32, bytes: usize, now_ns: u64) {
        self.connections.entry(broker).or_default().in_flight.push_back((now_ns, bytes as u64));
    }

    /// Counts a broker's oldest request, and gives when it was written and its size.
    fn end(&mut self, broker: i32, now_ns: u64) -> Option<(u64, u64)> {
        let (written_ns, bytes) = self.connections.get_mut(&broker)?.in_flight.pop_front()?;
        if now_ns >= self.start_ns {
            self.counts.requests += 1;
            self.counts.bytes_sent += bytes;
        }
        Some((written_ns, bytes))
    }

    /// The oldest request gets no answer: it asked for none, or it has failed.
    pub(super) fn unanswered(&mut self, broker: i32, now_ns: u64) -> RequestTimes {
        self.end(broker, now_ns);
        RequestTimes { written_ns: now_ns, turn_ns: now_ns, answered_ns: now_ns }
    }

    /// No request in flight to this broker will be answered.
    pub(super) fn closed(&mut self, broker: i32, now_ns: u64) {
        while self.end(broker, now_ns).is_some() {}
    }

    pub(super) fn answered(&mut self, broker: i32, answer_bytes: usize, now_ns: u64) -> Option<RequestTimes> {
        let (written_ns, bytes) = self.end(broker, now_ns)?;
        let Connection { last_answer_ns, timing, .. } = self.connections.entry(broker).or_default();
        let before_ns = last_answer_ns.replace(now_ns);
        let round_trip_ns = now_ns.saturating_sub(written_ns);
        let turn_ns = now_ns.saturating_sub(written_ns.max(before_ns.unwrap_or(0)));
        timing.least_round_trip_ns = Some(timing.least_round_trip_ns.unwrap_or(u64::MAX).min(round_trip_ns));
        // A first request also pays for what a broker sets up.
        if before_ns.is_some() && turn_ns < STALL_NS {
            timing.cost = timing.cost.joined(CostFit::of(bytes as f64, turn_ns as f64));
        }
        if now_ns >= self.start_ns {
            self.counts.bytes_received += answer_bytes as u64;
            timing.answered += 1;
            timing.busy_ns += turn_ns;
            timing.slow_ns += if turn_ns > SLOW_TURN_NS { turn_ns } else { 0 };
            timing.round_trips_ns = timing.round_trips_ns.saturating_add(round_trip_ns);
            timing.longest_turn_ns = timing.longest_turn_ns.max(turn_ns);
        }
        Some(RequestTimes { written_ns, turn_ns: now_ns - turn_ns, answered_ns: now_ns })
    }

    /// Counts what is still in flight too.
    pub(super) fn finish(mut self, now_ns: u64) -> (WireCounts, Vec<RequestTiming>) {
        let brokers: Vec<_> = self.connections.keys().copied().collect();
        brokers.into_iter().for_each(|broker| self.closed(broker, now_ns));
        (self.counts, self.connections.into_values().map(|connection| connection.timing).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_leaves_out_the_wait_behind_earlier_requests() {
        let mut log = RequestLog::new(15);
        (0..4).for_each(|_| log.written(7, 100, 0));
        let turns_ns = [10, 20, 50].map(|now_ns| log.answered(7, 9, now_ns).unwrap().turn_ns);
        assert_eq!(turns_ns, [0, 10, 20]);
        let (counts, timings) = log.finish(60);
        assert_eq!([counts.requests, counts.bytes_sent, counts.bytes_received], [3, 300, 18]);
        let RequestTiming { answered, busy_ns, round_trips_ns, longest_turn_ns, least_round_trip_ns, .. } = timings[0];
        assert_eq!(
            (answered, busy_ns, round_trips_ns, longest_turn_ns, least_round_trip_ns),
            (2, 40, 70, 30, Some(10))
        );
    }

    #[test]
    fn only_long_turns_count_as_slow() {
        let mut log = RequestLog::new(0);
        (0..3).for_each(|_| log.written(7, 100, 0));
        for now_ms in [1, 91, 111] {
            log.answered(7, 9, now_ms * 1_000_000);
        }
        assert_eq!(log.finish(u64::MAX).1[0].slow_ns, 90_000_000);
    }

    #[test]
    fn the_fit_tells_a_cost_for_each_request_from_one_for_each_byte() {
        let share = |points: &[(f64, f64)]| {
            points.iter().map(|(bytes, ns)| CostFit::of(*bytes, *ns)).reduce(CostFit::joined).unwrap().fixed_share()
        };
        assert_eq!(share(&[(1.0, 8.0), (7.0, 8.0)]), Some(1.0));
        assert_eq!(share(&[(1.0, 2.0), (7.0, 14.0)]), Some(0.0));
        assert_eq!(share(&[(1.0, 5.0), (7.0, 11.0)]), Some(0.5));
        assert_eq!(share(&[(6.0, 5.0), (7.0, 11.0)]), None);
    }
}

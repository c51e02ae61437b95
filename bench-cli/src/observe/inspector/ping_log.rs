//! Reads one broker's pings: whether it stood still, was hard to reach, or was down. No I/O; times are in seconds.
//!
//! The kernel of a process that stands still goes on acknowledging, and the answers then come all at once. Behind a
//! bad link the acknowledgements are late too, and behind a proxy that delays, each answer is equally late.

use std::collections::VecDeque;

use chronik_results::{Pings, Span, SpanKind};

/// A ping is slow if it takes this much longer than the quickest did, and half as long again.
const SLOW_S: f64 = 0.04;
/// Linux delays an acknowledgement by 40 ms, and its timers are coarse.
const ACKNOWLEDGED_WITHIN_S: f64 = 0.085;
/// In a pause, each ping waits one period less than the one before. These differ by less than this share of one.
const ALIKE_SHARE: f64 = 0.25;
const LEAST_ALIKE: u32 = 3;

/// Slow pings in a row.
#[derive(Debug, Clone, Copy, Default)]
struct Stretch {
    first_sent_s: f64,
    last_answered_s: f64,
    last_latency_s: f64,
    count: u32,
    alike: u32,
}

#[derive(Debug, Default)]
pub(super) struct PingLog {
    id: i32,
    period_s: f64,
    /// When each ping in flight was sent, and whether its wait is this process's own doing.
    in_flight: VecDeque<(f64, bool)>,
    answered: u64,
    /// The quickest and the slowest.
    range_s: Option<(f64, f64)>,
    stretch: Option<Stretch>,
    /// Since the last quick ping: looks at the connection while a ping was overdue, and those that blamed the link.
    looks: u32,
    bad_looks: u32,
    has_resent: bool,
    /// On this connection, and on all.
    resent: u32,
    all_resent: Option<u64>,
    /// Since when it has had no connection, and whether one has been refused.
    broken: Option<(f64, bool)>,
}

impl PingLog {
    pub(super) fn new(id: i32, period_s: f64) -> Self {
        Self { id, period_s, ..Self::default() }
    }

    fn least_s(&self) -> f64 {
        self.range_s.map_or(f64::MAX, |(least_s, _)| least_s)
    }

    /// `stalled_s` tells how long this process has stood still since a time.
    pub(super) fn excuse(&mut self, stalled_s: impl Fn(f64) -> f64, now_s: f64) {
        let usual_s = self.least_s() + SLOW_S + self.period_s;
        for (sent_s, is_excused) in &mut self.in_flight {
            let own_s = stalled_s(*sent_s);
            *is_excused = own_s > 0.0 && now_s - *sent_s - own_s < usual_s;
        }
    }

    pub(super) fn sent(&mut self, now_s: f64) {
        self.in_flight.push_back((now_s, false));
    }

    pub(super) fn oldest_sent_s(&self) -> Option<f64> {
        self.in_flight.front().map(|(sent_s, _)| *sent_s)
    }

    /// Each ping is one segment. `resent` counts from the connection's start.
    pub(super) fn tcp(&mut self, unacknowledged: u32, resent: u32, now_s: f64) -> Option<Span> {
        let overdue =
            self.in_flight.iter().filter(|(sent_s, _)| now_s - sent_s - ACKNOWLEDGED_WITHIN_S > self.least_s());
        let (overdue, more) = (overdue.count(), resent.saturating_sub(self.resent));
        if overdue > 0 {
            self.looks += 1;
            self.bad_looks += u32::from(unacknowledged as usize > self.in_flight.len() - overdue);
        }
        self.resent = self.resent.max(resent);
        *self.all_resent.get_or_insert(0) += u64::from(more);
        self.has_resent |= more > 0 && !self.in_flight.is_empty();
        (more > 0).then(|| Span::new(SpanKind::Unreached, Some(self.id), now_s - 2.0 * self.period_s, now_s))
    }

    pub(super) fn answered(&mut self, now_s: f64) -> Option<Span> {
        let (sent_s, is_excused) = self.in_flight.pop_front()?;
        let (latency_s, least_s) = (now_s - sent_s, self.least_s());
        self.answered += 1;
        if is_excused {
            return self.end_stretch();
        }
        self.range_s =
            Some((least_s.min(latency_s), self.range_s.map_or(latency_s, |(_, most_s)| most_s.max(latency_s))));
        if latency_s - least_s < SLOW_S.max(least_s / 2.0) {
            return self.end_stretch();
        }
        self.extend_stretch(sent_s, now_s);
        None
    }

    fn extend_stretch(&mut self, sent_s: f64, now_s: f64) {
        let stretch = self.stretch.get_or_insert(Stretch { first_sent_s: sent_s, ..Stretch::default() });
        stretch.alike += u32::from((now_s - sent_s - stretch.last_latency_s).abs() < ALIKE_SHARE * self.period_s);
        (stretch.last_answered_s, stretch.last_latency_s, stretch.count) = (now_s, now_s - sent_s, stretch.count + 1);
    }

    fn end_stretch(&mut self) -> Option<Span> {
        let is_link = self.has_resent || 2 * self.bad_looks > self.looks;
        (self.looks, self.bad_looks, self.has_resent) = (0, 0, false);
        let Stretch { first_sent_s, last_answered_s, count, alike, .. } = self.stretch.take()?;
        let is_delay = alike >= LEAST_ALIKE && 2 * alike > count;
        let kind = if is_link || is_delay { SpanKind::Unreached } else { SpanKind::Silent };
        // It began at some time since the ping before, which in a large cluster is long ago.
        let unseen_s = self.period_s.min(last_answered_s - first_sent_s) / 2.0;
        Some(Span::new(kind, Some(self.id), first_sent_s - unseen_s, last_answered_s))
    }

    /// The pings in flight will get no answer.
    fn give_up(&mut self, now_s: f64) -> Option<Span> {
        let oldest = self.in_flight.front().copied();
        self.in_flight.clear();
        if let Some((sent_s, false)) = oldest.filter(|(sent_s, _)| now_s - sent_s - SLOW_S >= self.least_s()) {
            self.extend_stretch(sent_s, now_s);
        }
        self.end_stretch()
    }

    pub(super) fn broke(&mut self, now_s: f64) -> Option<Span> {
        self.broken = Some((self.oldest_sent_s().unwrap_or(now_s) - self.period_s / 2.0, false));
        self.resent = 0;
        // A process takes a moment to die, which is part of its being down.
        self.give_up(now_s).filter(|span| span.end_s - span.start_s > 10.0 * self.period_s)
    }

    pub(super) fn refused(&mut self) {
        self.broken.iter_mut().for_each(|(_, was_refused)| *was_refused = true);
    }

    /// A broker that hung up and took a new connection at once was not down, nor is one that was never reached.
    pub(super) fn connected(&mut self, now_s: f64) -> Option<Span> {
        let (since_s, _) = self.broken.take().filter(|(_, was_refused)| *was_refused)?;
        Some(Span::new(SpanKind::Down, Some(self.id), since_s, now_s))
    }

    /// The spans that had not ended.
    pub(super) fn finish(&mut self, now_s: f64) -> Vec<Span> {
        self.give_up(now_s).into_iter().chain(self.connected(now_s)).collect()
    }

    pub(super) fn summary(&self) -> Pings {
        let (mut pings, micros) = (Pings::default(), |time_s: f64| (time_s * 1e6).round() as u64);
        (pings.node, pings.answered, pings.resent) = (self.id, self.answered, self.all_resent);
        (pings.least_us, pings.max_us) =
            self.range_s.map(|(least_s, most_s)| (micros(least_s), micros(most_s))).unzip();
        pings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pings for 3 s. For one that is sent at a time in ms, `fate` gives when it is acknowledged and answered.
    fn spans(fate: impl Fn(u32) -> (u32, u32), stall_ms: std::ops::Range<u32>) -> Vec<(SpanKind, u32, u32)> {
        let (mut log, mut sent, mut found) = (PingLog::new(1, 0.05), VecDeque::new(), Vec::new());
        let seconds = |ms: u32| f64::from(ms) / 1e3;
        for now in (0..3000).filter(|now| !stall_ms.contains(now)) {
            let has_stalled = f64::from(u8::from(now >= stall_ms.end));
            log.excuse(
                |from_s| has_stalled * (seconds(stall_ms.end) - seconds(stall_ms.start).max(from_s)).max(0.0),
                seconds(now),
            );
            while sent.pop_front_if(|at| fate(*at).1 <= now).is_some() {
                found.extend(log.answered(seconds(now)));
            }
            if now % 50 == 0 {
                found.extend(log.tcp(sent.iter().filter(|at| fate(**at).0 > now).count() as u32, 0, seconds(now)));
                log.sent(seconds(now));
                sent.push_back(now);
            }
        }
        found.extend(log.finish(3.0));
        found
            .iter()
            .map(|span| (span.kind, (span.start_s * 1e3).round() as u32, (span.end_s * 1e3).round() as u32))
            .collect()
    }

    #[test]
    fn a_pause_is_told_from_a_link_and_from_a_stall_of_our_own() {
        let during = |trouble: fn(u32) -> (u32, u32)| {
            move |at| if (1000..1500).contains(&at) { trouble(at) } else { (at + 1, at + 1) }
        };
        assert_eq!(spans(|at| (at + 1, at + 1), 0..0), []);
        assert_eq!(spans(|at| (at + 120, at + 120), 0..0), [], "a distant broker");
        assert_eq!(spans(during(|at| (at + 44, 1500)), 0..0), [(SpanKind::Silent, 975, 1500)]);
        assert_eq!(spans(during(|_| (1500, 1500)), 0..0), [(SpanKind::Unreached, 975, 1500)], "a cut");
        assert_eq!(spans(during(|at| (at + 1, at + 70)), 0..0), [(SpanKind::Unreached, 975, 1520)], "a proxy");
        assert_eq!(spans(|at| (at + 1, at + 1), 1001..1700), [], "our own stall");
        let frozen_for_good = |at| if at < 2000 { (at + 1, at + 1) } else { (at + 44, u32::MAX) };
        assert_eq!(spans(frozen_for_good, 0..0), [(SpanKind::Silent, 1975, 3000)]);
    }

    #[test]
    fn a_broker_is_down_only_if_it_was_up_and_then_refused() {
        let mut log = PingLog::new(1, 0.05);
        log.refused();
        assert_eq!([log.connected(1.0), log.broke(2.0), log.connected(2.1), log.broke(3.025)], [None; 4]);
        log.refused();
        assert_eq!(log.finish(5.0), [Span::new(SpanKind::Down, Some(1), 3.0, 5.0)]);
    }
}

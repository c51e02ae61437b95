//! What a run saw that bears on why messages were slow. The diagnosis is worked out from this.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Phases, RunResult};

const MOST_SPANS_OF_A_KIND: usize = 200;
const TAIL_SAMPLES: usize = 150;
const OTHER_SLOW_SAMPLES: usize = 100;
const CALM_SAMPLES: usize = 20;
/// A message is slow if it takes this much longer than usual, and three times as long. Pings cannot see less.
const LEAST_EXCESS_US: u64 = 70_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Evidence {
    /// A sample of the slowest 1%, and of the other slow messages, by when they were due.
    pub slow_messages: Vec<SlowMessage>,
    pub spans: Vec<Span>,
    /// `None` if none were sent.
    pub pings: Option<Vec<Pings>>,
    /// By leader: the brokers that followed one of its partitions as the run began.
    pub followers: BTreeMap<i32, Vec<i32>>,
    pub end_offsets: Option<EndOffsets>,
    pub host: HostLoad,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SlowMessage {
    pub due_s: f64,
    pub latency_us: u64,
    /// How many messages it stands for.
    pub weight: f64,
    pub broker: Option<i32>,
    /// The topic's place among the run's.
    pub topic: u32,
    pub partition: i32,
    /// As many messages as the concurrency allows were in flight while it waited.
    pub held_back: bool,
    pub phases: Phases,
}

impl SlowMessage {
    pub(crate) fn done_s(&self) -> f64 {
        self.due_s + self.latency_us as f64 / 1e6
    }
}

/// Where a run's latencies part into usual ones, slow ones and the slowest 1%.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Levels {
    /// The median of the best interval.
    pub(crate) usual_us: u64,
    pub(crate) slow_us: u64,
    pub(crate) tail_us: u64,
}

impl Levels {
    pub(crate) fn of(result: &RunResult) -> Option<Self> {
        let latency = result.headline().1?;
        let usual_us = result.intervals.iter().filter_map(|one| one.p50_us).fold(latency.p50_us, u64::min);
        let slow_us = usual_us.saturating_add(LEAST_EXCESS_US).max(usual_us.saturating_mul(3));
        // A sample is the mean of messages that lie within 3% of each other.
        Some(Self { usual_us, slow_us, tail_us: latency.p99_us - latency.p99_us / 32 })
    }
}

/// At most `most` that weigh as much as `all`. A message's chance grows with its latency, so that a rare spike stays.
fn thinned(all: Vec<SlowMessage>, most: usize) -> Vec<SlowMessage> {
    if all.len() <= most {
        return all;
    }
    let size = |one: &SlowMessage| one.weight * one.latency_us as f64;
    let (step, weight) =
        (all.iter().map(size).sum::<f64>() / most as f64, all.iter().map(|one| one.weight).sum::<f64>());
    let (mut kept, mut carried) = (Vec::new(), step / 2.0);
    for one in all {
        carried += size(&one);
        let steps = (carried / step).floor();
        if steps >= 1.0 {
            carried -= steps * step;
            kept.push(SlowMessage { weight: steps * step / one.latency_us as f64, ..one });
        }
    }
    let factor = weight / kept.iter().map(|one| one.weight).sum::<f64>();
    kept.iter_mut().for_each(|one| one.weight = (one.weight * factor * 100.0).round() / 100.0);
    kept
}

impl RunResult {
    /// Stores as many of `sample` as the diagnosis needs. Call it once the latencies and the intervals are known.
    pub fn keep_slow_messages(&mut self, mut sample: Vec<SlowMessage>) {
        let Some(Levels { slow_us, tail_us, .. }) = Levels::of(self) else { return };
        sample.retain(|one| one.latency_us >= slow_us.min(tail_us));
        sample.sort_by(|a, b| a.due_s.total_cmp(&b.due_s));
        let is_calm = sample.iter().all(|one| one.latency_us < slow_us);
        let (tail, others) = sample.into_iter().partition(|one| one.latency_us >= tail_us);
        let mut kept = thinned(tail, if is_calm { CALM_SAMPLES } else { TAIL_SAMPLES });
        kept.extend(thinned(others, OTHER_SLOW_SAMPLES));
        kept.sort_by(|a, b| a.due_s.total_cmp(&b.due_s));
        self.evidence.get_or_insert_default().slow_messages = kept;
    }
}

/// A time in which something was amiss, in seconds from the window's start.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Span {
    pub kind: SpanKind,
    pub node: Option<i32>,
    pub peer: Option<i32>,
    pub start_s: f64,
    pub end_s: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SpanKind {
    /// The generator's process did not run.
    GeneratorStall,
    /// The node's kernel took pings, and its process did not answer them.
    Silent,
    /// Pings were acknowledged late or sent again, or all came back equally late.
    Unreached,
    /// The node refused connections.
    Down,
    /// The node's replica lacked records that `peer` had had for a while.
    Lagging,
    /// The node's metrics showed slow appends or flushes.
    SlowWrite,
    /// The topic was set to flush each message.
    Flushing,
    ProducerThrottle,
    ConsumerThrottle,
    /// A partition's leadership was seen to have gone from the node to `peer`.
    LeaderMove,
    /// Some partition was read by none of the consumers.
    Rebalance,
    /// A kind that a later release added.
    #[serde(other)]
    Other = 255,
}

impl SpanKind {
    /// Two spans with less between them are one.
    fn gap_s(self) -> f64 {
        match self {
            Self::Unreached | Self::ProducerThrottle | Self::ConsumerThrottle => 1.0,
            Self::Lagging | Self::SlowWrite | Self::LeaderMove => 0.25,
            Self::Rebalance => 0.1,
            _ => 0.0,
        }
    }
}

impl Span {
    pub fn new(kind: SpanKind, node: Option<i32>, start_s: f64, end_s: f64) -> Self {
        Self { kind, node, peer: None, start_s, end_s }
    }

    pub fn with_peer(self, peer: i32) -> Self {
        Self { peer: Some(peer), ..self }
    }

    /// Rounded to milliseconds.
    pub fn shifted(self, by_s: f64) -> Self {
        let [start_s, end_s] = [self.start_s, self.end_s].map(|time_s| ((time_s + by_s) * 1e3).round() / 1e3);
        Self { start_s, end_s, ..self }
    }

    pub(crate) fn length_s(&self) -> f64 {
        self.end_s - self.start_s
    }
}

/// Joins spans that follow each other closely. Of each kind it keeps a bounded number, the longest.
#[derive(Debug, Clone, Default)]
pub struct SpanLog {
    open: BTreeMap<(SpanKind, Option<i32>, Option<i32>), Span>,
    closed: BTreeMap<SpanKind, Vec<Span>>,
}

fn keep_longest(spans: &mut Vec<Span>) {
    spans.sort_by(|a, b| b.length_s().total_cmp(&a.length_s()));
    spans.truncate(MOST_SPANS_OF_A_KIND);
}

impl SpanLog {
    /// Those of one kind and node have to come roughly in order.
    pub fn add(&mut self, span: Span) {
        let open = self.open.entry((span.kind, span.node, span.peer)).or_insert(span);
        if span.start_s <= open.end_s + span.kind.gap_s() && span.end_s >= open.start_s {
            (open.start_s, open.end_s) = (open.start_s.min(span.start_s), open.end_s.max(span.end_s));
            return;
        }
        let closed = self.closed.entry(span.kind).or_default();
        closed.push(std::mem::replace(open, span));
        if closed.len() >= 2 * MOST_SPANS_OF_A_KIND {
            keep_longest(closed);
        }
    }

    /// By their starts.
    pub fn spans(&self) -> Vec<Span> {
        let mut kinds = self.closed.clone();
        self.open.values().for_each(|span| kinds.entry(span.kind).or_default().push(*span));
        kinds.values_mut().for_each(keep_longest);
        let mut all: Vec<_> = kinds.into_values().flatten().collect();
        all.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));
        all
    }
}

impl Evidence {
    /// Takes those that reach into the window, in any order.
    pub fn add_spans(&mut self, more: impl IntoIterator<Item = Span>) {
        self.spans.extend(more.into_iter().filter(|span| span.end_s >= 0.0).map(|span| span.shifted(0.0)));
        self.spans.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));
        let mut log = SpanLog::default();
        self.spans.iter().for_each(|span| log.add(*span));
        self.spans = log.spans();
    }
}

/// One broker's answers to pings, from the warm-up on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Pings {
    pub node: i32,
    pub answered: u64,
    pub least_us: Option<u64>,
    pub max_us: Option<u64>,
    /// TCP segments that were sent again or came out of order. `None` where the system does not tell.
    pub resent: Option<u64>,
}

/// How the logs of the run's topics grew, from before the warm-up until after the last acknowledgement.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct EndOffsets {
    /// This run's messages. `None` with `acks=0`.
    pub acknowledged: Option<u64>,
    /// By any producer.
    pub appended: u64,
    /// The partition that grew most: its topic's place among the run's, its number, its leader and its growth.
    pub busiest_topic: u32,
    pub busiest_partition: i32,
    pub busiest_leader: Option<i32>,
    pub busiest_appended: u64,
}

/// The generator's machine during the window. Each is a share from 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HostLoad {
    /// Of all cores' time: what the hypervisor took, and what went to processes other than the run's.
    pub steal: Option<f64>,
    pub other_processes: Option<f64>,
    /// Of the time: some task waited for a core; all tasks waited for memory.
    pub cpu_pressure: Option<f64>,
    pub memory_pressure: Option<f64>,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn close_spans_are_joined_and_the_longest_outlast_a_flood() {
        let mut log = SpanLog::default();
        let mut add = |kind, start_s, end_s| log.add(Span::new(kind, Some(1), start_s, end_s));
        add(SpanKind::ProducerThrottle, 0.0, 1.0);
        add(SpanKind::ProducerThrottle, 1.5, 2.0);
        add(SpanKind::Silent, 0.5, 0.9);
        (1..5000).for_each(|second| add(SpanKind::Silent, second.into(), f64::from(second) + 0.1));
        let spans = log.spans();
        assert_eq!(spans.len(), 1 + MOST_SPANS_OF_A_KIND);
        assert_eq!([spans[0].end_s, spans[1].end_s], [2.0, 0.9]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

        #[test]
        fn thinning_keeps_the_weight_and_a_rare_spike(latencies in prop::collection::vec(1000..5000u64, 200..2000)) {
            let message = |latency_us| SlowMessage { latency_us, weight: 4.0, ..SlowMessage::default() };
            let mut all: Vec<_> = latencies.iter().copied().map(message).collect();
            all.insert(77, message(1_000_000));
            let (kept, weight) = (thinned(all.clone(), 50), 4.0 * all.len() as f64);
            prop_assert!(kept.len() <= 50 && kept.iter().any(|one| one.latency_us == 1_000_000));
            prop_assert!((kept.iter().map(|one| one.weight).sum::<f64>() - weight).abs() < 0.5);
        }
    }
}

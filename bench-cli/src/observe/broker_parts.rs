//! The brokers' own account of their Produce requests, from our histograms or Kafka's request metrics.

use std::collections::BTreeMap;

use chronik_broker::metrics::PRODUCE_PHASES;
use chronik_results::{BrokerParts, Span, SpanKind, SpanLog};

use super::Metrics;

const PARTS: usize = 5;
const APPEND: usize = 1;
const FLUSH: usize = 2;
/// In the order of [`BrokerParts::NAMES`]. Kafka's local time includes any flush.
const KAFKA_NAMES: [Option<&str>; PARTS] =
    [Some("requestqueuetimems"), Some("localtimems"), None, Some("remotetimems"), Some("throttletimems")];
/// A node's writes are slow if they take this long on average between two readings.
const SLOW_WRITE_US: f64 = 50_000.0;

/// For each part, the requests so far and their microseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Totals([Option<(f64, f64)>; PARTS]);

impl Totals {
    fn from_metrics(metrics: &Metrics) -> Self {
        let ours = |index: usize| {
            let value =
                |suffix| metrics.labelled(&format!("{PRODUCE_PHASES}_{suffix}"), "phase", BrokerParts::NAMES[index]);
            Some((value("count")?, value("sum")? * 1e6))
        };
        // Its mean is over the life of the process.
        let kafkas = |index: usize| {
            let name = KAFKA_NAMES[index]?;
            let value = |suffix| {
                metrics.labelled(&format!("kafka_network_requestmetrics_{name}_{suffix}"), "request", "Produce")
            };
            Some((value("count")?, value("count")? * value("mean")? * 1e3))
        };
        Self(std::array::from_fn(|index| {
            ours(index).or_else(|| kafkas(index)).filter(|(count, us)| (count + us).is_finite())
        }))
    }
}

#[derive(Debug, Default)]
pub(super) struct PartsMeter {
    /// By source: its last reading, and when that was.
    last: BTreeMap<i32, (Totals, f64)>,
    window: Totals,
    pub(super) slow_writes: SpanLog,
}

impl PartsMeter {
    /// `at_s` is `None` before the window.
    pub(super) fn observe(&mut self, source: i32, node: Option<i32>, metrics: &Metrics, at_s: Option<f64>) {
        let now = Totals::from_metrics(metrics);
        let before = self.last.insert(source, (now, at_s.unwrap_or(0.0)));
        let Some(((before, before_s), at_s)) = before.zip(at_s) else { return };
        let mut writing_us = 0.0;
        for index in 0..PARTS {
            let growth = now.0[index].zip(before.0[index]).map(|(now, before)| (now.0 - before.0, now.1 - before.1));
            // A node that has restarted counts from nothing again.
            let Some((count, micros)) = growth.filter(|(count, _)| *count > 0.0) else { continue };
            let sum = self.window.0[index].get_or_insert_default();
            *sum = (sum.0 + count, sum.1 + micros);
            writing_us += if index == APPEND || index == FLUSH { micros / count } else { 0.0 };
        }
        if writing_us >= SLOW_WRITE_US {
            self.slow_writes.add(Span::new(SpanKind::SlowWrite, node, before_s - writing_us / 1e6, at_s));
        }
    }

    pub(super) fn means(&self) -> Option<BrokerParts> {
        let mean =
            |index: usize| self.window.0[index].map(|(count, micros)| (micros.max(0.0) / count * 10.0).round() / 10.0);
        (self.window != Totals::default()).then(|| BrokerParts::from_fn(mean))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kafkas_means_since_its_start_give_those_of_the_window() {
        let (mut meter, name) = (PartsMeter::default(), "kafka_network_requestmetrics_localtimems");
        for (count, mean_ms, at_s) in
            [(100, 1.0, None), (200, 2.0, Some(1.0)), (5, 9.0, Some(2.0)), (10, 104.5, Some(3.0))]
        {
            let text = format!(
                "{name}_count{{request=\"Fetch\"}} 7\n{name}_count{{request=\"Produce\"}} {count}\n{name}_mean{{request=\"Produce\"}} {mean_ms}"
            );
            meter.observe(0, Some(4), &Metrics::parse(&text), at_s);
        }
        let parts = meter.means().unwrap();
        assert_eq!([parts.append, parts.queue], [Some(12_381.0), None]);
        assert_eq!(meter.slow_writes.spans(), [Span::new(SpanKind::SlowWrite, Some(4), 1.8, 3.0)]);
        assert_eq!(PartsMeter::default().means(), None);
    }
}

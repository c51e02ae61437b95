//! Where the time of each Produce request goes.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Histogram, HistogramOpts, HistogramVec};

use super::PRODUCE_PHASES;

const BUCKETS_S: [f64; 16] =
    [25e-6, 1e-4, 25e-5, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

/// Of one request. They add up to the time from its being read until its answer was ready.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PhaseTimes {
    /// Behind the requests that were read with it.
    pub(crate) queue: Duration,
    pub(crate) append: Duration,
    /// Until the leader's own flush had ended.
    pub(crate) flush: Duration,
    /// Until the followers had the records too, and had flushed them.
    pub(crate) replication: Duration,
}

#[derive(Clone)]
pub(crate) struct ProducePhases {
    family: HistogramVec,
    each: [Histogram; 4],
}

impl ProducePhases {
    pub(crate) fn new() -> Self {
        let options = HistogramOpts::new(PRODUCE_PHASES, "The time of a Produce request, by phase.");
        let family = HistogramVec::new(options.buckets(BUCKETS_S.into()), &["phase"]).expect("the names are valid");
        let each = ["queue", "append", "flush", "replication"].map(|phase| family.with_label_values(&[phase]));
        Self { family, each }
    }

    pub(crate) fn observe(&self, PhaseTimes { queue, append, flush, replication }: PhaseTimes) {
        for (histogram, time) in self.each.iter().zip([queue, append, flush, replication]) {
            histogram.observe(time.as_secs_f64());
        }
    }

    pub(crate) fn families(&self) -> Vec<MetricFamily> {
        self.family.collect()
    }
}

//! The figures of one part of a rate schedule.

use serde::{Deserialize, Serialize};

use crate::latency::added;
use crate::{Micros, encode_histogram, percentile};

/// Rates are in messages a second. A shard's are its share.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Segment {
    pub start_s: f64,
    pub length_s: f64,
    /// The mean over its length.
    pub target_rate: f64,
    /// They differ in a ramp.
    pub start_rate: f64,
    pub end_rate: f64,
    /// Those that succeeded during it.
    pub messages: u64,
    pub achieved_rate: f64,
    /// The headline latency, of the messages that were due during it.
    pub p50_us: Option<u64>,
    pub p99_us: Option<u64>,
    pub hdr: Option<String>,
}

impl Segment {
    /// Call it once the length and the two rates are set.
    pub fn set_figures(&mut self, messages: u64, histogram: Option<&Micros>) {
        self.target_rate = self.start_rate.midpoint(self.end_rate);
        self.messages = messages;
        self.achieved_rate = if self.length_s > 0.0 { messages as f64 / self.length_s } else { 0.0 };
        [self.p50_us, self.p99_us] = [50.0, 99.0].map(|percent| percentile(histogram?, percent));
        self.hdr = histogram.map(encode_histogram);
    }

    /// The same part in each shard, as one.
    pub(crate) fn added(parts: &[&Self]) -> Self {
        let mut all = parts.first().map_or_else(Self::default, |first| (*first).clone());
        all.start_rate = parts.iter().map(|part| part.start_rate).sum();
        all.end_rate = parts.iter().map(|part| part.end_rate).sum();
        let messages = parts.iter().map(|part| part.messages).fold(0, u64::saturating_add);
        all.set_figures(messages, added(parts.iter().filter_map(|part| part.hdr.as_ref())).as_ref());
        all
    }
}

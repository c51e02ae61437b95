//! Where the headline latency was spent: by broker, by partition, by phase and over time.

use serde::{Deserialize, Serialize};

use crate::{Micros, encode_histogram, percentile};

const SLOWEST_PARTITIONS: usize = 20;
const BUSIEST_PARTITIONS: usize = 5;
const HEAT_MAP_BROKERS: usize = 16;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Breakdown {
    pub brokers: Vec<BrokerLatency>,
    /// The slowest, and then the busiest of the others.
    pub partitions: Vec<PartitionLatency>,
    pub phases: PhaseMeans,
    pub heat_map: HeatMap,
    /// The fields that merging shards could only estimate.
    pub approximate: Vec<String>,
}

/// Of the messages that one broker acknowledged or served.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BrokerLatency {
    pub id: i32,
    pub messages: u64,
    pub p50_us: Option<u64>,
    pub p99_us: Option<u64>,
    pub max_us: Option<u64>,
    pub throttled_ms: Option<u64>,
    pub hdr: Option<String>,
}

impl BrokerLatency {
    pub fn set_latency(&mut self, histogram: Option<&Micros>) {
        let histogram = histogram.filter(|histogram| !histogram.is_empty());
        [self.p50_us, self.p99_us, self.max_us] = [50.0, 99.0, 100.0].map(|percent| percentile(histogram?, percent));
        self.hdr = histogram.map(encode_histogram);
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PartitionLatency {
    pub topic: String,
    pub partition: i32,
    /// The broker that last acknowledged or served it.
    pub leader: Option<i32>,
    /// As the run began.
    pub replicas: Option<Vec<i32>>,
    pub messages: u64,
    pub p99_us: Option<u64>,
    pub max_us: Option<u64>,
}

/// Those that a result lists. `figures` gives a partition's p99 and its messages.
pub fn notable_partitions<T>(mut all: Vec<T>, figures: impl Fn(&T) -> (Option<u64>, u64)) -> Vec<T> {
    let mut by_load: Vec<_> = (0..all.len()).collect();
    all.sort_by_key(|one| std::cmp::Reverse(figures(one)));
    by_load.sort_by_key(|index| std::cmp::Reverse(figures(&all[*index]).1));
    by_load.truncate(BUSIEST_PARTITIONS);
    let listed =
        all.into_iter().enumerate().filter(|(index, _)| *index < SLOWEST_PARTITIONS || by_load.contains(index));
    listed.map(|(_, one)| one).collect()
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PhaseMeans {
    pub all: Phases,
    pub slowest_1pct: Phases,
    pub broker_parts: Option<BrokerParts>,
}

/// Microseconds that add up to a latency. A phase that the run lacks, or that its driver cannot see, is `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Phases {
    /// From being due until handed to the client.
    pub schedule: Option<f64>,
    /// Until its request was written.
    pub batch: Option<f64>,
    /// Until the requests before it were answered.
    pub connection: Option<f64>,
    /// Until it was answered.
    pub broker: Option<f64>,
    /// Until it was fetched.
    pub delivery: Option<f64>,
    /// Until the consumer handled it.
    pub consumer: Option<f64>,
}

impl Phases {
    /// In a message's order.
    pub const NAMES: &[&str] = &["schedule", "batch", "connection", "broker", "delivery", "consumer"];

    /// `micros` is given each phase's place in [`Self::NAMES`].
    pub fn from_fn(micros: impl FnMut(usize) -> Option<f64>) -> Self {
        let [schedule, batch, connection, broker, delivery, consumer] = std::array::from_fn(micros);
        Self { schedule, batch, connection, broker, delivery, consumer }
    }

    /// By its place in [`Self::NAMES`].
    pub fn get(&self, index: usize) -> Option<f64> {
        *[self.schedule, self.batch, self.connection, self.broker, self.delivery, self.consumer].get(index)?
    }

    pub fn total_us(&self) -> Option<f64> {
        (0..Self::NAMES.len()).filter_map(|index| self.get(index)).reduce(|a, b| a + b)
    }

    /// The mean of `parts`, each with its weight.
    pub(crate) fn mean(parts: &[(Self, f64)]) -> Self {
        Self::from_fn(|index| weighted_mean(parts.iter().map(|(phases, weight)| (phases.get(index), *weight))))
    }
}

/// Of the values that are known.
pub(crate) fn weighted_mean(values: impl Iterator<Item = (Option<f64>, f64)>) -> Option<f64> {
    let known = values.filter_map(|(value, weight)| Some((value? * weight, weight)));
    known.reduce(|a, b| (a.0 + b.0, a.1 + b.1)).filter(|(_, weight)| *weight > 0.0).map(|(sum, weight)| sum / weight)
}

/// Mean microseconds for a Produce request, by the brokers' own clocks, whichever client sent it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BrokerParts {
    pub queue: Option<f64>,
    pub append: Option<f64>,
    pub flush: Option<f64>,
    pub replication: Option<f64>,
    pub throttle: Option<f64>,
}

impl BrokerParts {
    /// In a request's order.
    pub const NAMES: &[&str] = &["queue", "append", "flush", "replication", "throttle"];

    /// `micros` is given each part's place in [`Self::NAMES`].
    pub fn from_fn(micros: impl FnMut(usize) -> Option<f64>) -> Self {
        let [queue, append, flush, replication, throttle] = std::array::from_fn(micros);
        Self { queue, append, flush, replication, throttle }
    }

    /// By its place in [`Self::NAMES`].
    pub fn get(&self, index: usize) -> Option<f64> {
        *[self.queue, self.append, self.flush, self.replication, self.throttle].get(index)?
    }
}

/// The highest latency of the messages that were due in each slot of time, from the window's start.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HeatMap {
    pub slot_s: f64,
    pub rows: Vec<HeatRow>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HeatRow {
    pub broker: i32,
    pub max_us: Vec<Option<u64>>,
}

impl HeatMap {
    /// Of many brokers, those with the highest latencies get a row.
    pub fn new(slot_s: f64, rows: impl Iterator<Item = (i32, Vec<Option<u64>>)>) -> Self {
        let mut rows: Vec<_> = rows.map(|(broker, max_us)| HeatRow { broker, max_us }).collect();
        rows.retain(|row| !row.max_us.is_empty());
        rows.sort_by_cached_key(|row| std::cmp::Reverse(row.max_us.iter().max().copied()));
        rows.truncate(HEAT_MAP_BROKERS);
        rows.sort_by_key(|row| row.broker);
        Self { slot_s, rows }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_twenty_slowest_and_the_five_busiest_partitions_are_listed() {
        let all = (0..1000u64).map(|number| (Some(number), if number % 200 == 199 { 9 } else { 1 })).collect();
        let listed: Vec<_> = super::notable_partitions(all, |one| *one).iter().flat_map(|one| one.0).collect();
        assert_eq!(listed, (980..1000).rev().chain([799, 599, 399, 199]).collect::<Vec<_>>());
    }
}

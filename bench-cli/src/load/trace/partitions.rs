//! One partition's latencies, in memory that grows only with what it has seen, since there may be 100,000.

use super::phases::{bucket, bucket_start_us};

/// An entry has its bucket above these bits, and its count in them.
const COUNT_BITS: u32 = 48;

#[derive(Debug, Default)]
pub(super) struct PartitionTrace {
    pub(super) messages: u64,
    pub(super) leader: i32,
    pub(super) max_us: u64,
    /// While the rate was high.
    pub(super) busy_trips: u64,
    /// In order, with 32 buckets to each doubling.
    entries: Vec<u64>,
}

fn count_in(entry: u64) -> u64 {
    entry & ((1 << COUNT_BITS) - 1)
}

impl PartitionTrace {
    #[inline]
    pub(super) fn count(&mut self, leader: i32, messages: u64) {
        (self.leader, self.messages) = (leader, self.messages + messages);
    }

    #[inline]
    fn add_to(&mut self, bucket: u64, count: u64) {
        match self.entries.binary_search_by_key(&bucket, |entry| entry >> COUNT_BITS) {
            Ok(index) => self.entries[index] += count,
            Err(index) => self.entries.insert(index, bucket << COUNT_BITS | count),
        }
    }

    #[inline]
    pub(super) fn time(&mut self, latency_us: u64, count: u64) {
        self.add_to(bucket(latency_us) as u64 / 2, count);
    }

    pub(super) fn add(&mut self, other: &Self) {
        if other.messages > 0 {
            self.count(other.leader, other.messages);
        }
        self.max_us = self.max_us.max(other.max_us);
        other.entries.iter().for_each(|entry| self.add_to(entry >> COUNT_BITS, count_in(*entry)));
    }

    /// The middle of its bucket.
    pub(super) fn p99_us(&self) -> Option<u64> {
        let total: u64 = self.entries.iter().copied().map(count_in).sum();
        let (rank, mut seen) = (((total as f64 * 0.99 + 0.5) as u64).max(1), 0);
        let entry = self.entries.iter().find(|entry| {
            seen += count_in(**entry);
            seen >= rank
        })?;
        Some(bucket_start_us((entry >> COUNT_BITS) as usize * 2 + 1).min(self.max_us))
    }
}

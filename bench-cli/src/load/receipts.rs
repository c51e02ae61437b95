//! What became of one producer's messages, for the threads that read them back.
//!
//! A message can be read before its producer has heard of it, and can be stored although its producer gave it up.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::departures::Departures;
use super::integrity::Acknowledged;
use super::ranges::Ranges;

/// A message's fate takes no lock until one has failed.
#[derive(Debug, Default)]
struct Partition {
    /// Every sequence below this one has been acknowledged or has failed.
    settled: AtomicU64,
    has_failures: AtomicBool,
    failed: Mutex<Ranges>,
    departures: Departures,
}

#[derive(Debug)]
pub(crate) struct Receipts {
    partitions: Vec<Partition>,
    acknowledged: OnceLock<Vec<Acknowledged>>,
}

/// What became of some sequences in a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fate {
    pub(crate) acknowledged: u64,
    pub(crate) is_last_acknowledged: bool,
}

impl Receipts {
    pub(crate) fn new(partitions: usize) -> Self {
        Self { partitions: (0..partitions).map(|_| Partition::default()).collect(), acknowledged: OnceLock::new() }
    }

    /// For the producer's thread.
    pub(crate) fn clerk(&self) -> Clerk<'_> {
        let count = self.partitions.len();
        Clerk {
            receipts: self,
            settled: vec![Ranges::default(); count],
            acknowledged: vec![Acknowledged::default(); count],
        }
    }

    /// `None` until the last of `sequences`, and all before it, have been acknowledged or have failed.
    #[inline]
    pub(crate) fn fate(&self, partition: usize, sequences: Range<u64>) -> Option<Fate> {
        let Partition { settled, has_failures, failed, .. } = &self.partitions[partition];
        if settled.load(Acquire) < sequences.end {
            return None;
        }
        let (count, last) = (sequences.end - sequences.start, sequences.end - 1);
        let failed = has_failures.load(Relaxed).then(|| failed.lock());
        Some(Fate {
            acknowledged: count - failed.as_ref().map_or(0, |failed| failed.count_within(sequences)),
            is_last_acknowledged: failed.is_none_or(|failed| !failed.contains(last)),
        })
    }

    /// They are written before a message is settled, and only in a round trip.
    pub(crate) fn departures(&self, partition: usize) -> &Departures {
        &self.partitions[partition].departures
    }

    /// By partition, once the producer has ended.
    pub(crate) fn acknowledged(&self) -> Option<&Vec<Acknowledged>> {
        self.acknowledged.get()
    }
}

/// Writes a producer's receipts. Dropping it ends them.
#[derive(Debug)]
pub(crate) struct Clerk<'a> {
    receipts: &'a Receipts,
    settled: Vec<Ranges>,
    acknowledged: Vec<Acknowledged>,
}

impl Clerk<'_> {
    pub(crate) fn acknowledge(&mut self, partition: usize, sequences: Range<u64>, last_offset: i64) {
        self.acknowledged[partition].add(sequences.clone(), last_offset);
        self.settle(partition, sequences);
    }

    pub(crate) fn fail(&mut self, partition: usize, sequences: Range<u64>) {
        let shared = &self.receipts.partitions[partition];
        shared.failed.lock().add(sequences.clone());
        shared.has_failures.store(true, Relaxed);
        self.settle(partition, sequences);
    }

    /// A transaction holds the partition's sequences from the end of its last one there up to `end`.
    pub(crate) fn end_transaction(&mut self, number: u64, partition: usize, end: u64, is_aborted: bool) {
        self.acknowledged[partition].outcomes.add(number, end, is_aborted);
    }

    fn settle(&mut self, partition: usize, sequences: Range<u64>) {
        self.settled[partition].add(sequences);
        self.receipts.partitions[partition].settled.store(self.settled[partition].first_missing(), Release);
    }
}

impl Drop for Clerk<'_> {
    fn drop(&mut self) {
        let _ = self.receipts.acknowledged.set(std::mem::take(&mut self.acknowledged));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fate_is_known_once_all_before_it_is_settled() {
        let receipts = Receipts::new(2);
        let fate = |sequences| receipts.fate(1, sequences).map(|fate| (fate.acknowledged, fate.is_last_acknowledged));
        let mut clerk = receipts.clerk();
        clerk.acknowledge(0, 0..9, 8);
        clerk.acknowledge(1, 0..2, 1);
        clerk.acknowledge(1, 4..6, 5);
        assert_eq!([fate(0..2), fate(2..3), fate(4..5)], [Some((2, true)), None, None]);
        clerk.fail(1, 2..4);
        assert_eq!([fate(1..3), fate(0..6), fate(6..7)], [Some((1, false)), Some((4, true)), None]);
        assert!(receipts.acknowledged().is_none());
        drop(clerk);
        assert_eq!(receipts.acknowledged().map(Vec::len), Some(2));
    }
}

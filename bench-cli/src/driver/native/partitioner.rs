//! Where the Java client sends records without a key (KIP-794). No I/O.
//!
//! It stays on one partition for about a batch's bytes. The next is drawn at random, and the fewer batches wait
//! for a partition, the likelier it is.

use fastrand::Rng;

/// A draw gives up on the weights after this many candidates.
const MOST_CANDIDATES: u32 = 64;
/// The range of the queues' lengths is read again once for each so many partitions' worth of draws.
const PARTITIONS_PER_DRAW: u32 = 64;

#[derive(Debug)]
pub(super) struct StickyPartitioner {
    pub(super) partition: u32,
    partitions: u32,
    batch_bytes: usize,
    /// Since the last switch.
    produced_bytes: usize,
    /// The fewest and the most batches that wait for one partition, and for how many more draws that holds.
    queue_range: (usize, usize),
    draws_left: u32,
    rng: Rng,
}

impl StickyPartitioner {
    pub(super) fn new(partitions: u32, batch_bytes: usize, rng: Rng) -> Self {
        let produced_bytes = usize::MAX;
        Self { partition: 0, partitions, batch_bytes, produced_bytes, queue_range: (0, 0), draws_left: 0, rng }
    }

    /// A batch that `has_room` for the next record is filled first, up to twice the bytes.
    pub(super) fn is_due(&self, has_room: bool) -> bool {
        self.produced_bytes >= if has_room { 2 * self.batch_bytes } else { self.batch_bytes }
    }

    pub(super) fn count(&mut self, appended_bytes: usize) {
        self.produced_bytes += appended_bytes;
    }

    /// `queued` gives the batches that wait for a partition, and `None` for one without a leader.
    pub(super) fn switch(&mut self, queued: impl Fn(u32) -> Option<usize>) {
        if self.draws_left == 0 {
            let lengths = (0..self.partitions).filter_map(&queued).map(|length| (length, length));
            self.queue_range = lengths.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
            self.draws_left = self.partitions.div_ceil(PARTITIONS_PER_DRAW);
        }
        self.draws_left -= 1;
        self.produced_bytes = 0;
        let (shortest, longest) = self.queue_range;
        // A partition's weight is one more than the longest queue, less its own.
        for _ in 0..MOST_CANDIDATES {
            self.partition = self.rng.u32(..self.partitions);
            let weight = queued(self.partition).map_or(0, |length| longest.saturating_sub(length) + 1);
            if self.rng.usize(..=longest - shortest) < weight {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_switches_at_the_first_batch_boundary_after_a_batchs_bytes_and_at_twice_those() {
        let mut partitioner = StickyPartitioner::new(3, 100, Rng::with_seed(1));
        assert!(partitioner.is_due(true));
        partitioner.switch(|_| Some(0));
        let due = [99, 1, 99, 1].map(|bytes| {
            partitioner.count(bytes);
            [partitioner.is_due(false), partitioner.is_due(true)]
        });
        assert_eq!(due, [[false, false], [true, false], [true, false], [true, true]]);
    }

    #[test]
    fn a_short_queue_is_favoured_and_a_partition_without_a_leader_is_left_out() {
        let (mut partitioner, mut counts) = (StickyPartitioner::new(4, 100, Rng::with_seed(1)), [0i32; 4]);
        for _ in 0..9000 {
            partitioner.switch(|partition| [Some(2), Some(6), None, Some(4)][partition as usize]);
            counts[partitioner.partition as usize] += 1;
        }
        let is_near =
            counts.iter().zip([5000, 1000, 0, 3000]).all(|(count, share)| (count - share).abs() <= share / 10);
        assert!(is_near, "{counts:?}");
    }
}

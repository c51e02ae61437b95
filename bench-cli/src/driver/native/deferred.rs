//! The messages of a batch that are counted, and not encoded yet.

use std::ops::Range;

use chronik_wire::batch::{HEADER_BYTES, PreparedRecords, Producer, delayed_record_bytes};

/// What a builder keeps free for a record's framing. A batch ends at the same record whether it is deferred or not.
pub(super) const FRAMING_BYTES: usize = 32;
/// From each of these indexes on, a record's offset takes one more byte.
const LONGER_OFFSETS: [i32; 5] = [1 << 6, 1 << 13, 1 << 20, 1 << 27, i32::MAX];

#[derive(Debug)]
pub(super) struct Deferred<'pool> {
    pub(super) count: i32,
    /// The size that the batch will have.
    pub(super) plain_bytes: usize,
    timestamp_ms: i64,
    /// Once it is settled that the records are prepared ones.
    pub(super) run: Option<PreparedRun<'pool>>,
}

#[derive(Debug)]
pub(super) struct PreparedRun<'pool> {
    records: &'pool PreparedRecords,
    number: usize,
    /// As of the last seal.
    pub(super) header: [u8; HEADER_BYTES],
}

impl<'pool> PreparedRun<'pool> {
    pub(super) fn new(records: &'pool PreparedRecords, number: usize) -> Self {
        Self { records, number, header: [0; HEADER_BYTES] }
    }
}

impl<'pool> Deferred<'pool> {
    pub(super) fn new(timestamp_ms: i64) -> Self {
        Self { count: 0, plain_bytes: HEADER_BYTES, timestamp_ms, run: None }
    }

    /// Takes one message, and as many more of `wanted` as have room and the same size. Tells how many it took.
    #[inline]
    pub(super) fn add(&mut self, wanted: u32, timestamp_ms: i64, content_bytes: usize, limit_bytes: usize) -> u32 {
        let bytes_each = delayed_record_bytes(self.count, timestamp_ms - self.timestamp_ms, None, content_bytes);
        let mut taken = 1;
        if wanted > 1 {
            let room_bytes = limit_bytes.saturating_sub(self.plain_bytes + FRAMING_BYTES + content_bytes);
            let alike = LONGER_OFFSETS.iter().find(|index| **index > self.count).map_or(1, |index| index - self.count);
            taken = (room_bytes / bytes_each + 1).min(alike as usize).min(wanted as usize);
        }
        self.count += taken as i32;
        self.plain_bytes += taken * bytes_each;
        taken as u32
    }

    pub(super) fn take_from(&mut self, run: PreparedRun<'pool>) {
        self.plain_bytes = HEADER_BYTES + run.records.place(run.number, self.count as usize).len();
        self.run = Some(run);
    }

    /// Of its records among the prepared ones.
    pub(super) fn place(&self) -> Option<Range<usize>> {
        self.run.as_ref().map(|run| run.records.place(run.number, self.count as usize))
    }

    pub(super) fn seal(&mut self, producer: Producer, is_transactional: bool) {
        let run = self.run.as_mut().expect("the encoder has completed the batch");
        let records = (run.number, self.count as usize);
        run.header = run.records.header(records, self.timestamp_ms, producer, is_transactional);
    }
}

#[cfg(test)]
mod tests {
    use chronik_wire::batch::Builder;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

        #[test]
        fn a_deferred_batch_fills_exactly_as_an_encoded_one_does(
            size in 0..130usize,
            limit_bytes in 1..400_000usize,
            bursts in prop::collection::vec((1..9000u32, 0..100i64), 1..9),
        ) {
            let (mut deferred, mut builder, payload) = (Deferred::new(bursts[0].1), Builder::default(), vec![0; size]);
            let mut timestamp_ms = 0;
            for (wanted, pause_ms) in bursts {
                timestamp_ms += pause_ms;
                let mut left = wanted;
                while left > 0 && (deferred.count == 0 || deferred.plain_bytes + FRAMING_BYTES + size <= limit_bytes) {
                    left -= deferred.add(left, timestamp_ms, size, limit_bytes);
                }
                for _ in 0..wanted {
                    if builder.count() == 0 || builder.has_room(size, limit_bytes) {
                        builder.push(timestamp_ms, None, Some(&payload));
                    }
                }
                prop_assert_eq!((deferred.count, deferred.plain_bytes), (builder.count(), builder.plain_bytes()));
            }
        }
    }
}

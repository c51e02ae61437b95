//! Records that are encoded and checksummed once, and then sent in any number of batches.

use std::ops::Range;

use crc_fast::{CrcAlgorithm, Digest};

use super::write::put_header_before;
use super::{Builder, HEADER_BYTES, Producer, RecordHeaders};

/// Runs of records without a key, each of which has the time of its batch. A batch takes the front of one run.
#[derive(Debug)]
pub struct PreparedRecords {
    /// The runs, end to end.
    bytes: Vec<u8>,
    /// Of each record, from the start of its run. All runs have the same.
    ends: Vec<usize>,
    /// For each record: of its run, up to its end.
    checksums: Vec<u32>,
}

impl PreparedRecords {
    /// `payloads` are of one size, and enough for all the runs.
    pub fn new<'a>(
        runs: usize,
        records_in_run: usize,
        mut payloads: impl Iterator<Item = &'a [u8]>,
        headers: Option<&RecordHeaders>,
    ) -> Self {
        let mut prepared = Self { bytes: Vec::new(), ends: Vec::new(), checksums: Vec::new() };
        let mut builder = Builder::default();
        for run in 0..runs {
            let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
            builder.clear();
            for (index, payload) in payloads.by_ref().take(records_in_run).enumerate() {
                let start = builder.records().len();
                match headers {
                    None => builder.push(0, None, Some(payload)),
                    Some(headers) => builder.push_with_headers(0, None, Some(payload), headers),
                };
                digest.update(&builder.records()[start..]);
                prepared.checksums.push(digest.finalize() as u32);
                if run == 0 {
                    prepared.ends.push(builder.records().len());
                }
                assert_eq!(prepared.ends[index], builder.records().len(), "the payloads differ in size");
            }
            prepared.bytes.extend_from_slice(builder.records());
        }
        assert_eq!(prepared.checksums.len(), runs * records_in_run, "the payloads ran out");
        prepared
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn runs(&self) -> usize {
        self.checksums.len() / self.ends.len()
    }

    pub fn records_in_run(&self) -> usize {
        self.ends.len()
    }

    /// Where the first `count` records of a run are, in `bytes`. The count is at least 1.
    pub fn place(&self, run: usize, count: usize) -> Range<usize> {
        let start = run * self.ends[self.ends.len() - 1];
        start..start + self.ends[count - 1]
    }

    /// What makes a batch of those records.
    pub fn header(
        &self,
        (run, count): (usize, usize),
        timestamp: i64,
        producer: Producer,
        is_transactional: bool,
    ) -> [u8; HEADER_BYTES] {
        let mut header = super::write::for_new_records(count as i32, producer, is_transactional);
        header.base_timestamp = timestamp;
        header.max_timestamp = timestamp;
        let mut out = [0; HEADER_BYTES];
        put_header_before(&mut out, &header, self.ends[count - 1], self.checksums[run * self.ends.len() + count - 1]);
        out
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn a_prepared_batch_is_byte_for_byte_the_one_that_a_builder_makes(
            size in 1..300usize,
            run in 0..3usize,
            count in 1..=200usize,
            (timestamp, id, has_headers, is_transactional) in any::<(i64, i64, bool, bool)>(),
        ) {
            let pool: Vec<_> = (0..600 * size).map(|at| (at * at / 7) as u8).collect();
            let headers = RecordHeaders::new([("name", &b"value"[..])].into_iter().take(has_headers.into()));
            let prepared = PreparedRecords::new(3, 200, pool.chunks(size), has_headers.then_some(&headers));
            let (mut builder, producer) = (Builder::default(), Producer { id, epoch: 3, base_sequence: 9 });
            builder.set_transactional(is_transactional);
            for payload in pool.chunks(size).skip(200 * run).take(count) {
                builder.push_with_headers(timestamp, None, Some(payload), &headers);
            }
            let header = prepared.header((run, count), timestamp, producer, is_transactional);
            let batch = [&header, &prepared.bytes()[prepared.place(run, count)]].concat();
            prop_assert_eq!(batch, builder.finish(producer));
        }
    }
}

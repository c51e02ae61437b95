//! Fetch responses, versions 4 to 12.
//!
//! Written by hand, so that records are read from a log straight into the frame that is sent, or are sent apart.

use bytes::{Buf, BufMut};

use crate::frame::{self, Header};
use crate::varint;

const FIRST_FLEXIBLE_VERSION: i16 = 12;
/// A variable length is known only after the records, which move unless it takes this much. That is so from
/// 16 KiB to 2 MiB.
const LIKELY_LENGTH_BYTES: usize = 3;

/// What a response says of a partition besides its records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outcome {
    pub error_code: i16,
    pub high_watermark: i64,
    pub log_start_offset: i64,
}

/// What a response says of a partition's transactions.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stability {
    pub last_stable_offset: i64,
    /// The producer and the first offset of each aborted transaction among the records.
    pub aborted: Vec<(i64, i64)>,
}

impl Stability {
    pub fn new(last_stable_offset: i64, aborted: Vec<(i64, i64)>) -> Self {
        Self { last_stable_offset, aborted }
    }
}

/// Takes as many topics, and in each as many partitions, as it was told of.
#[derive(Debug)]
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    version: i16,
    apart_bytes: usize,
}

/// Appends the frame that answers a fetch without a session.
pub fn respond(out: &mut Vec<u8>, header: Header, error_code: i16, topics: usize, write: impl FnOnce(&mut Writer<'_>)) {
    let start = out.len();
    let apart_bytes = frame::write(out, |out| {
        let mut writer = Writer { out, version: header.version, apart_bytes: 0 };
        writer.out.put_i32(header.correlation_id);
        writer.put_no_tags();
        writer.out.put_i32(0); // see `set_throttle_time`
        if header.version >= 7 {
            writer.out.put_i16(error_code);
            writer.out.put_i32(0);
        }
        writer.put_count(topics);
        write(&mut writer);
        writer.put_no_tags();
        writer.apart_bytes
    });
    let length = (&out[start..]).get_u32() + apart_bytes as u32;
    (&mut out[start..]).put_u32(length);
}

/// Changes the frame at the front of `out`. The time follows from how much was written.
pub fn set_throttle_time(out: &mut [u8], header: Header, throttle_time_ms: i32) {
    let at = 8 + usize::from(header.version >= FIRST_FLEXIBLE_VERSION);
    (&mut out[at..]).put_i32(throttle_time_ms);
}

impl Writer<'_> {
    fn is_flexible(&self) -> bool {
        self.version >= FIRST_FLEXIBLE_VERSION
    }

    fn put_count(&mut self, count: usize) {
        match self.is_flexible() {
            true => varint::write_unsigned(self.out, count as u64 + 1),
            false => self.out.put_i32(count as i32),
        }
    }

    fn put_no_tags(&mut self) {
        self.out.put_bytes(0, usize::from(self.is_flexible()));
    }

    pub fn topic(&mut self, name: &str, partitions: usize, write: impl FnOnce(&mut Self)) {
        match self.is_flexible() {
            true => self.put_count(name.len()),
            false => self.out.put_i16(name.len() as i16),
        }
        self.out.put_slice(name.as_bytes());
        self.put_count(partitions);
        write(self);
        self.put_no_tags();
    }

    /// `read` appends records, and says how many bytes of them the caller will send apart. Those belong at the
    /// position that this returns.
    pub fn partition(&mut self, index: i32, read: impl FnOnce(&mut Vec<u8>) -> (Outcome, usize)) -> usize {
        self.partition_with_transactions(index, |out| {
            let (outcome, apart_bytes) = read(out);
            (outcome, Stability::new(outcome.high_watermark, Vec::new()), apart_bytes)
        })
    }

    /// Likewise, for a partition that may hold transactions.
    pub fn partition_with_transactions(
        &mut self,
        index: i32,
        read: impl FnOnce(&mut Vec<u8>) -> (Outcome, Stability, usize),
    ) -> usize {
        self.out.put_i32(index);
        let (outcome_at, offsets) = (self.out.len(), if self.version >= 5 { 3 } else { 2 });
        self.out.put_bytes(0, 2 + 8 * offsets);
        let aborted_at = self.out.len();
        self.put_count(0);
        let aborted_at = aborted_at..self.out.len();
        if self.version >= 11 {
            self.out.put_i32(-1); // no other replica to read from
        }
        let length_at = self.out.len();
        self.out.put_bytes(0, if self.is_flexible() { LIKELY_LENGTH_BYTES } else { 4 });
        let records_at = self.out.len();
        let (Outcome { error_code, high_watermark, log_start_offset }, stability, apart_bytes) = read(self.out);
        self.apart_bytes += apart_bytes;

        let mut fields = &mut self.out[outcome_at..];
        fields.put_i16(error_code);
        [high_watermark, stability.last_stable_offset, log_start_offset][..offsets]
            .iter()
            .for_each(|offset| fields.put_i64(*offset));
        let mut length = Vec::new();
        Writer { out: &mut length, ..*self }.put_count(self.out.len() - records_at + apart_bytes);
        self.out.splice(length_at..records_at, length);
        if !stability.aborted.is_empty() {
            let mut list = Writer { out: &mut Vec::new(), ..*self };
            list.put_count(stability.aborted.len());
            for (producer, first_offset) in stability.aborted {
                list.out.put_i64(producer);
                list.out.put_i64(first_offset);
                list.put_no_tags();
            }
            self.out.splice(aborted_at, list.out.drain(..));
        }
        let records_end = self.out.len();
        self.put_no_tags();
        records_end
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
    use kafka_protocol::messages::{ApiKey, FetchResponse, TopicName};
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn partition() -> impl Strategy<Value = (i32, i16, i64, i64, usize)> {
        let around_each_width = select(&[0, 1, 126, 127, 16_382, 16_383, (1 << 21) - 2, (1 << 21) - 1]);
        (any::<i32>(), any::<i16>(), any::<i64>(), any::<i64>(), around_each_width)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), cases: 100, ..Default::default() })]

        #[test]
        fn a_response_is_what_the_library_would_write(
            version in 4..=12i16, code: i16, topics in vec(("[a-z]{0,200}", vec(partition(), 0..3)), 0..3),
        ) {
            let header = Header { api: ApiKey::Fetch, version, correlation_id: 77 };
            let records = |length: usize| b"0123456".repeat(length / 7 + 1)[..length].to_vec();
            let (mut ours, mut theirs, code) = (vec![9], vec![9], if version >= 7 { code } else { 0 });
            let aborted = |index: i32| (0..i64::from(index % 3)).map(move |number| (number, index.into()));
            let mut apart = Vec::new();
            respond(&mut ours, header, code, topics.len(), |writer| {
                for (name, partitions) in &topics {
                    writer.topic(name, partitions.len(), |writer| {
                        for &(index, error_code, high_watermark, log_start_offset, length) in partitions {
                            let mut records = records(length);
                            let rest = records.split_off(if index % 2 == 0 { length } else { 0 });
                            let at = writer.partition_with_transactions(index, |out| {
                                out.extend(records);
                                let stability = Stability::new(!high_watermark, aborted(index).collect());
                                (Outcome { error_code, high_watermark, log_start_offset }, stability, rest.len())
                            });
                            apart.push((at, rest));
                        }
                    });
                }
            });
            set_throttle_time(&mut ours[1..], header, 321);
            apart.into_iter().rev().for_each(|(at, rest)| drop(ours.splice(at..at, rest)));
            let responses = topics.iter().map(|(name, partitions)| {
                let partitions = partitions.iter().map(|&(index, error_code, high_watermark, start, length)| {
                    PartitionData::default()
                        .with_partition_index(index)
                        .with_error_code(error_code)
                        .with_high_watermark(high_watermark)
                        .with_last_stable_offset(!high_watermark)
                        .with_aborted_transactions(Some(Vec::from_iter(aborted(index).map(|(producer, first)| {
                            AbortedTransaction::default().with_producer_id(producer.into()).with_first_offset(first)
                        }))))
                        .with_log_start_offset(start)
                        .with_records(Some(records(length).into()))
                });
                let topic = FetchableTopicResponse::default().with_topic(TopicName(name.clone().into()));
                topic.with_partitions(partitions.collect())
            });
            let response = FetchResponse::default().with_error_code(code).with_responses(responses.collect());
            header.respond(&mut theirs, &response.with_throttle_time_ms(321)).unwrap();
            prop_assert!(ours == theirs);
        }
    }
}

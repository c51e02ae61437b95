//! The control batch that ends a transaction in a partition, and how a reader passes over aborted ones.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut};

use super::write::assemble;
use super::{Batch, Builder, HEADER_BYTES, Header, Producer, TRANSACTION_BITS, read_record};

const VERSION: i16 = 0;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Marker {
    pub is_commit: bool,
    pub coordinator_epoch: i32,
    /// Which of its producer's transactions it ends. It follows Kafka's own fields, and Kafka's markers have none.
    pub serial: Option<u64>,
}

impl Marker {
    pub fn new(is_commit: bool, coordinator_epoch: i32, serial: Option<u64>) -> Self {
        Self { is_commit, coordinator_epoch, serial }
    }

    pub fn to_batch(self, producer_id: i64, producer_epoch: i16, timestamp: i64) -> Vec<u8> {
        let (mut key, mut value) = (VERSION.to_be_bytes().to_vec(), VERSION.to_be_bytes().to_vec());
        key.put_i16(self.is_commit.into());
        value.put_i32(self.coordinator_epoch);
        value.extend(self.serial.iter().flat_map(|serial| serial.to_be_bytes()));
        let mut builder = Builder::default();
        builder.push(timestamp, Some(&key), Some(&value));
        let header = builder.header(Producer { id: producer_id, epoch: producer_epoch, base_sequence: -1 });
        assemble(&Header { attributes: TRANSACTION_BITS, ..header }, builder.records())
    }
}

impl Batch<'_> {
    /// `None` for a batch of messages.
    pub fn marker(&self) -> Option<Marker> {
        if !self.header.is_control() {
            return None;
        }
        let record = read_record(&self.header, &mut &self.bytes[HEADER_BYTES..])?;
        let (mut key, mut value) = (record.key?.get(2..)?, record.value?.get(2..)?);
        Some(Marker::new(key.try_get_i16().ok()? == 1, value.try_get_i32().ok()?, value.try_get_u64().ok()))
    }
}

/// Tells which of one answer's batches belong to aborted transactions.
#[derive(Debug)]
pub struct Aborted {
    /// The first offset and the producer of each that has not begun, with the earliest last.
    ahead: Vec<(i64, i64)>,
    /// The producers that are in one.
    open: BTreeSet<i64>,
}

impl Aborted {
    /// Each transaction is a producer id and a first offset.
    pub fn new(transactions: impl Iterator<Item = (i64, i64)>) -> Self {
        let mut ahead: Vec<_> = transactions.map(|(producer, offset)| (offset, producer)).collect();
        ahead.sort_unstable_by(|a, b| b.cmp(a));
        Self { ahead, open: BTreeSet::new() }
    }

    /// Ask about every batch, in order.
    pub fn holds(&mut self, header: &Header) -> bool {
        while let Some((_, producer)) = self.ahead.pop_if(|(first, _)| *first < header.next_offset()) {
            self.open.insert(producer);
        }
        if header.is_control() {
            self.open.remove(&header.producer.id);
        }
        header.is_transactional() && self.open.contains(&header.producer.id)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_the_batches_between_an_aborted_transactions_start_and_its_marker_are_left_out() {
        const ATTRIBUTES_AT: usize = 22;
        let (plain, data, marker) = (0, 0b1_0000, 0b11_0000);
        let log = [(1, data), (1, marker), (1, data), (2, data), (-1, plain), (1, data), (1, marker), (1, data)];
        let mut aborted = Aborted::new([(1, 2)].into_iter());
        let held = log.iter().zip(0..).map(|((id, attributes), offset)| {
            let mut bytes = Builder::default().push(0, None, None).finish(Producer { id: *id, ..Producer::NONE });
            crate::batch::assign(&mut bytes, offset, 0);
            bytes[ATTRIBUTES_AT] = *attributes;
            aborted.holds(&Header::read(&bytes).unwrap())
        });
        assert_eq!(held.collect::<Vec<_>>(), [false, false, true, false, false, true, false, false]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(15), ..Default::default() })]

        #[test]
        fn a_marker_reads_back_here_and_in_the_library(is_commit: bool, epoch: i32, serial: Option<u64>, id in 0..i64::MAX) {
            let marker = Marker::new(is_commit, epoch, serial);
            let bytes = marker.to_batch(id, 3, 1000);
            prop_assert_eq!(Batch::read(&bytes).unwrap().marker(), Some(marker));
            let record = RecordBatchDecoder::decode(&mut bytes::Bytes::from(bytes)).unwrap().records.remove(0);
            prop_assert!(record.control && record.transactional && record.producer_id == id);
            prop_assert_eq!(&record.key.unwrap()[..], [0, 0, 0, is_commit.into()]);
        }
    }
}

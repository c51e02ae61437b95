//! Record batches in message format 2: read, checked and stamped where they lie, without copying.

use std::borrow::Cow;

use bytes::{Buf, BufMut};

use crate::codec::Codec;
use crate::{crc32c, varint};

/// Bytes before a batch's first record.
pub const HEADER_BYTES: usize = 61;
const LENGTH_AT: usize = 8;
const LEADER_EPOCH_AT: usize = 12;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
const CRC_COVERS_FROM: usize = 21;
const MAGIC: u8 = 2;
const CODEC_BITS: i16 = 0b111;
const TRANSACTION_BITS: i16 = 0b11_0000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short")]
    Truncated,
    #[error("message format {0} is not supported")]
    Format(u8),
    #[error("the batch's checksum does not match")]
    Checksum,
    #[error("the batch's lengths and counts do not agree")]
    Inconsistent,
    #[error("the batch's records cannot be inflated")]
    Compression,
    #[error("the batch's records inflate to more than the limit")]
    TooLarge,
}

/// The fixed part of a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub base_offset: i64,
    /// The size of the whole batch, header included.
    pub size_bytes: usize,
    pub leader_epoch: i32,
    crc: u32,
    attributes: i16,
    pub last_offset_delta: i32,
    base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer: Producer,
    record_count: i32,
}

/// Who wrote a batch, so that a retry can be recognised.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
    pub base_sequence: i32,
}

impl Producer {
    /// A producer that is not idempotent.
    pub const NONE: Self = Self { id: -1, epoch: -1, base_sequence: -1 };
}

impl Header {
    /// Reads the header at the front of `bytes`. The records need not be there.
    pub fn read(mut bytes: &[u8]) -> Result<Self, BatchError> {
        match bytes.get(MAGIC_AT) {
            Some(&magic) if magic != MAGIC => return Err(BatchError::Format(magic)),
            _ if bytes.len() < HEADER_BYTES => return Err(BatchError::Truncated),
            _ => {}
        }
        let (base_offset, length, leader_epoch, _magic) =
            (bytes.get_i64(), bytes.get_i32(), bytes.get_i32(), bytes.get_u8());
        let header = Self {
            base_offset,
            size_bytes: LEADER_EPOCH_AT + length.max(0) as usize,
            leader_epoch,
            crc: bytes.get_u32(),
            attributes: bytes.get_i16(),
            last_offset_delta: bytes.get_i32(),
            base_timestamp: bytes.get_i64(),
            max_timestamp: bytes.get_i64(),
            producer: Producer { id: bytes.get_i64(), epoch: bytes.get_i16(), base_sequence: bytes.get_i32() },
            record_count: bytes.get_i32(),
        };
        if header.size_bytes < HEADER_BYTES || header.last_offset_delta < 0 {
            return Err(BatchError::Inconsistent);
        }
        Ok(header)
    }

    /// The offset after the batch's last record.
    pub fn next_offset(&self) -> i64 {
        self.base_offset.saturating_add(i64::from(self.last_offset_delta) + 1)
    }

    /// `None` for a number that names no codec.
    pub fn codec(&self) -> Option<Codec> {
        Codec::ALL.get((self.attributes & CODEC_BITS) as usize).copied()
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTION_BITS != 0
    }
}

/// A whole batch.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    pub header: Header,
    bytes: &'a [u8],
}

/// One record. Its headers are checked, and not handed out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

impl<'a> Batch<'a> {
    /// The batch at the front of `bytes`.
    pub fn read(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = Header::read(bytes)?;
        Ok(Self { header, bytes: bytes.get(..header.size_bytes).ok_or(BatchError::Truncated)? })
    }

    pub fn check_crc(&self) -> Result<(), BatchError> {
        (crc32c(&self.bytes[CRC_COVERS_FROM..]) == self.header.crc).then_some(()).ok_or(BatchError::Checksum)
    }

    /// What a broker asks of a producer's batch: its checksum, and that its counts and lengths agree.
    pub fn check(&self, max_inflated_bytes: usize) -> Result<(), BatchError> {
        self.check_crc()?;
        let (header, count) = (&self.header, i64::from(self.header.record_count));
        if count != i64::from(header.last_offset_delta) + 1 {
            return Err(BatchError::Inconsistent);
        }
        let opened = self.open(max_inflated_bytes)?;
        let mut rest = &opened.body[..];
        for delta in 0..count {
            let record = read_record(header, &mut rest).ok_or(BatchError::Inconsistent)?;
            if record.offset != header.base_offset.wrapping_add(delta) {
                return Err(BatchError::Inconsistent);
            }
        }
        rest.is_empty().then_some(()).ok_or(BatchError::Inconsistent)
    }

    /// Inflates the records if they are compressed, and borrows them otherwise.
    pub fn open(&self, max_inflated_bytes: usize) -> Result<Opened<'a>, BatchError> {
        let stored = &self.bytes[HEADER_BYTES..];
        let body = match self.header.codec().ok_or(BatchError::Compression)? {
            Codec::None => Cow::Borrowed(stored),
            codec => Cow::Owned(codec.inflate(stored, max_inflated_bytes)?),
        };
        Ok(Opened { header: self.header, body })
    }
}

/// A batch whose records can be read.
#[derive(Debug, Clone)]
pub struct Opened<'a> {
    header: Header,
    body: Cow<'a, [u8]>,
}

impl Opened<'_> {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = &self.body[..];
        std::iter::from_fn(move || read_record(&self.header, &mut rest))
    }
}

/// The batches that lie end to end in `bytes`. An error is the last item.
pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    std::iter::from_fn(move || {
        (!bytes.is_empty()).then(|| {
            let batch = Batch::read(bytes);
            bytes = batch.map_or(&[], |batch| &bytes[batch.header.size_bytes..]);
            batch
        })
    })
}

/// Gives the batch at the front of `bytes` its place in a log. The checksum covers neither field.
pub fn assign(bytes: &mut [u8], base_offset: i64, leader_epoch: i32) {
    bytes[..LENGTH_AT].copy_from_slice(&base_offset.to_be_bytes());
    bytes[LEADER_EPOCH_AT..MAGIC_AT].copy_from_slice(&leader_epoch.to_be_bytes());
}

fn read_field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::read_signed(bytes)? {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

fn read_record<'a>(header: &Header, bytes: &mut &'a [u8]) -> Option<Record<'a>> {
    let mut body = read_field(bytes)??.get(1..)?;
    let record = Record {
        timestamp: header.base_timestamp.wrapping_add(varint::read_signed(&mut body)?),
        offset: header.base_offset.wrapping_add(varint::read_signed(&mut body)?),
        key: read_field(&mut body)?,
        value: read_field(&mut body)?,
    };
    for _ in 0..u64::try_from(varint::read_signed(&mut body)?).ok()? {
        read_field(&mut body)??;
        read_field(&mut body)?;
    }
    body.is_empty().then_some(record)
}

/// Builds one batch.
#[derive(Debug, Default)]
pub struct Builder {
    codec: Codec,
    records: Vec<u8>,
    scratch: Vec<u8>,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl Builder {
    pub fn compressed(codec: Codec) -> Self {
        Self { codec, ..Self::default() }
    }

    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) -> &mut Self {
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let body = &mut self.scratch;
        body.clear();
        body.put_u8(0);
        varint::write_signed(body, timestamp.wrapping_sub(self.base_timestamp));
        varint::write_signed(body, self.count.into());
        for field in [key, value] {
            varint::write_signed(body, field.map_or(-1, |bytes| bytes.len() as i64));
            body.put_slice(field.unwrap_or_default());
        }
        varint::write_signed(body, 0);
        varint::write_signed(&mut self.records, body.len() as i64);
        self.records.put_slice(body);
        self.count += 1;
        self
    }

    pub fn finish(&self, producer: Producer) -> Vec<u8> {
        let mut out = Vec::with_capacity(HEADER_BYTES + self.records.len());
        out.put_i64(0);
        out.put_i32(0);
        out.put_i32(-1);
        out.put_u8(MAGIC);
        out.put_u32(0);
        out.put_i16(self.codec as i16);
        out.put_i32(self.count - 1);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(producer.id);
        out.put_i16(producer.epoch);
        out.put_i32(producer.base_sequence);
        out.put_i32(self.count);
        self.codec.compress(&self.records, &mut out);
        let length = (out.len() - LEADER_EPOCH_AT) as i32;
        out[LENGTH_AT..LEADER_EPOCH_AT].copy_from_slice(&length.to_be_bytes());
        let crc = crc32c(&out[CRC_COVERS_FROM..]);
        out[CRC_AT..CRC_COVERS_FROM].copy_from_slice(&crc.to_be_bytes());
        out
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Input = (u32, Option<Vec<u8>>, Option<Vec<u8>>);

    fn build(records: &[Input]) -> Vec<u8> {
        let mut builder = Builder::default();
        for (timestamp, key, value) in records {
            builder.push(i64::from(*timestamp >> 2), key.as_deref(), value.as_deref());
        }
        builder.finish(Producer::NONE)
    }

    #[test]
    fn a_false_record_count_is_refused_despite_a_good_checksum() {
        for mut builder in Codec::ALL.map(Builder::compressed) {
            builder.push(0, None, Some(b"only one")).count = 2;
            let bytes = builder.finish(Producer::NONE);
            assert_eq!(Batch::read(&bytes).unwrap().check(99), Err(BatchError::Inconsistent));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn a_built_batch_reads_the_same_here_and_in_the_library(records in vec(any::<Input>(), 1..20), base in 0..1i64 << 40) {
            let mut bytes = build(&records);
            assign(&mut bytes, base, 7);
            let batch = Batch::read(&bytes).unwrap();
            prop_assert_eq!(batch.check(0), Ok(()));
            prop_assert_eq!(batch.header.next_offset(), base + records.len() as i64);

            let theirs = RecordBatchDecoder::decode(&mut &bytes[..]).unwrap().records;
            let theirs = theirs.iter().map(|record| Record {
                offset: record.offset,
                timestamp: record.timestamp,
                key: record.key.as_deref(),
                value: record.value.as_deref(),
            });
            let opened = batch.open(0).unwrap();
            let ours: Vec<_> = opened.records().collect();
            prop_assert_eq!(&ours, &theirs.collect::<Vec<_>>());
            prop_assert!(ours.iter().map(|record| record.value).eq(records.iter().map(|input| input.2.as_deref())));
        }

        #[test]
        fn any_flipped_bit_or_cut_is_noticed(records in vec(any::<Input>(), 1..5), at: Index, bit in 0..8u8) {
            let mut bytes = build(&records);
            prop_assert!(Batch::read(&bytes[..at.index(bytes.len())]).is_err());
            let at = MAGIC_AT + at.index(bytes.len() - MAGIC_AT);
            bytes[at] ^= 1 << bit;
            prop_assert!(Batch::read(&bytes).and_then(|batch| batch.check(0)).is_err());
        }
    }
}

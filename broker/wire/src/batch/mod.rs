//! Record batches in message format 2: read, checked and stamped where they lie, without copying.

mod build;
mod marker;
mod prepared;
mod write;

use std::borrow::Cow;

pub use build::{Builder, RecordHeaders, delayed_record_bytes, record_bytes};
use bytes::Buf;
pub use marker::{Aborted, Marker};
pub use prepared::PreparedRecords;
pub use write::{filler, set_time};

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
const APPEND_TIME_BIT: i16 = 0b1000;
const TRANSACTION_BITS: i16 = 0b11_0000;
const CONTROL_BIT: i16 = 0b10_0000;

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

    /// Whether the broker's clock, not the producer's, stamped the records.
    #[inline]
    pub fn is_append_time(&self) -> bool {
        self.attributes & APPEND_TIME_BIT != 0
    }

    pub fn is_empty(&self) -> bool {
        self.record_count == 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTION_BITS != 0
    }

    /// Whether it holds a transaction's marker, which is no message.
    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL_BIT != 0
    }

    /// Compaction leaves fewer records than offsets.
    pub fn record_count(&self) -> usize {
        self.record_count.max(0) as usize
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

/// What a check has seen of a batch's records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Checked {
    /// Some producers leave the header's own at -1.
    pub max_timestamp: i64,
    pub lacks_a_key: bool,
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
    pub fn check(&self, max_inflated_bytes: usize) -> Result<Checked, BatchError> {
        self.open_checked(max_inflated_bytes).map(|(_, checked)| checked)
    }

    /// Likewise, and keeps what it had to inflate.
    pub fn open_checked(&self, max_inflated_bytes: usize) -> Result<(Opened<'a>, Checked), BatchError> {
        self.check_crc()?;
        let (header, count) = (&self.header, i64::from(self.header.record_count));
        if count != i64::from(header.last_offset_delta) + 1 {
            return Err(BatchError::Inconsistent);
        }
        let opened = self.open(max_inflated_bytes)?;
        let (mut rest, mut checked) = (&opened.body[..], Checked { max_timestamp: -1, lacks_a_key: false });
        for delta in 0..count {
            let record = read_record(header, &mut rest).ok_or(BatchError::Inconsistent)?;
            if record.offset != header.base_offset.wrapping_add(delta) {
                return Err(BatchError::Inconsistent);
            }
            checked.max_timestamp = checked.max_timestamp.max(record.timestamp);
            checked.lacks_a_key |= record.key.is_none();
        }
        if rest.is_empty() { Ok((opened, checked)) } else { Err(BatchError::Inconsistent) }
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
    /// The size of the batch without compression.
    pub fn plain_bytes(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }

    #[inline]
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        Records { header: &self.header, rest: &self.body }
    }
}

/// A type of its own, so that a reader's loop never calls a function for a record.
#[derive(Clone)]
struct Records<'a> {
    header: &'a Header,
    rest: &'a [u8],
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        read_record(self.header, &mut self.rest)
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

/// The offset after the last whole batch in `bytes`.
pub fn end_offset(bytes: &[u8]) -> Option<i64> {
    split(bytes).flatten().last().map(|last| last.header.next_offset())
}

/// Gives the batch at the front of `bytes` its place in a log. The checksum covers neither field.
pub fn assign(bytes: &mut [u8], base_offset: i64, leader_epoch: i32) {
    bytes[..LENGTH_AT].copy_from_slice(&base_offset.to_be_bytes());
    bytes[LEADER_EPOCH_AT..MAGIC_AT].copy_from_slice(&leader_epoch.to_be_bytes());
}

#[inline(always)]
fn read_field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::read_signed(bytes)? {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

#[inline(always)]
fn read_record<'a>(header: &Header, bytes: &mut &'a [u8]) -> Option<Record<'a>> {
    let mut body = read_field(bytes)??.get(1..)?;
    let created = header.base_timestamp.wrapping_add(varint::read_signed(&mut body)?);
    let record = Record {
        timestamp: if header.is_append_time() { header.max_timestamp } else { created },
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

#[cfg(test)]
mod tests;

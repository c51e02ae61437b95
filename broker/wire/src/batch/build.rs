//! Building a batch from new records, in the memory from which it is sent.

use super::write::{assemble, for_new_records, put_header};
use super::{HEADER_BYTES, Header, Producer};
use crate::codec::Codec;
use crate::varint::{self, Packed};

/// The most that a record takes besides its key and its value.
const RECORD_FRAMING_BYTES: usize = 32;

/// The size of a record that has the time of its batch's first one, and `index` records before it.
#[inline]
pub fn record_bytes(index: i32, key_bytes: Option<usize>, value_bytes: usize) -> usize {
    delayed_record_bytes(index, 0, key_bytes, value_bytes)
}

/// Likewise, for one that is stamped `delay_ms` after the first.
#[inline]
pub fn delayed_record_bytes(index: i32, delay_ms: i64, key_bytes: Option<usize>, value_bytes: usize) -> usize {
    let numbers = [delay_ms, index.into(), key_bytes.map_or(-1, |bytes| bytes as i64), value_bytes as i64];
    let body_bytes =
        2 + numbers.into_iter().map(varint::signed_bytes).sum::<usize>() + key_bytes.unwrap_or(0) + value_bytes;
    varint::signed_bytes(body_bytes as i64) + body_bytes
}

/// Headers, encoded once for all the records that carry them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecordHeaders(Vec<u8>);

impl RecordHeaders {
    pub fn new<'a>(pairs: impl ExactSizeIterator<Item = (&'a str, &'a [u8])>) -> Self {
        let mut out = Vec::new();
        varint::write_signed(&mut out, pairs.len() as i64);
        for field in pairs.flat_map(|(name, value)| [name.as_bytes(), value]) {
            varint::write_signed(&mut out, field.len() as i64);
            out.extend_from_slice(field);
        }
        Self(out)
    }

    /// What they add to a record.
    pub fn size_bytes(&self) -> usize {
        self.0.len() - 1
    }
}

/// Builds one batch. `clear` readies it for the next, and keeps its memory.
#[derive(Debug)]
pub struct Builder {
    codec: Codec,
    /// Room for the header, and the records.
    plain: Vec<u8>,
    /// The same with the records compressed, once the batch is sealed.
    packed: Vec<u8>,
    pub(super) count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
    is_transactional: bool,
    /// What follows the last record's value.
    headers_bytes: usize,
}

impl Default for Builder {
    fn default() -> Self {
        Self::compressed(Codec::None)
    }
}

impl Builder {
    pub fn compressed(codec: Codec) -> Self {
        let plain = vec![0; HEADER_BYTES];
        Self {
            codec,
            plain,
            packed: Vec::new(),
            count: 0,
            base_timestamp: 0,
            max_timestamp: 0,
            is_transactional: false,
            headers_bytes: 1,
        }
    }

    /// This outlasts `clear`.
    pub fn set_transactional(&mut self, is_transactional: bool) {
        self.is_transactional = is_transactional;
    }

    pub fn is_transactional(&self) -> bool {
        self.is_transactional
    }

    pub fn clear(&mut self) {
        self.plain.truncate(HEADER_BYTES);
        self.packed.clear();
        self.count = 0;
    }

    #[inline(always)]
    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) -> &mut Self {
        self.push_encoded(timestamp, key, value, &[0])
    }

    pub fn push_with_headers(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &RecordHeaders,
    ) -> &mut Self {
        self.push_encoded(timestamp, key, value, &headers.0)
    }

    #[inline(always)]
    fn push_encoded(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[u8]) -> &mut Self {
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let length = |field: Option<&[u8]>| field.map_or(-1, |bytes| bytes.len() as i64);
        let numbers = [timestamp.wrapping_sub(self.base_timestamp), self.count.into(), length(key), length(value)];
        let (key, value, out) = (key.unwrap_or_default(), value.unwrap_or_default(), &mut self.plain);
        let content_bytes = key.len() + value.len() + headers.len();
        let (delay, index) = (Packed::signed(numbers[0]), Packed::signed(numbers[1]));
        let (key_length, value_length) = (Packed::signed(numbers[2]), Packed::signed(numbers[3]));
        // One byte is for the attributes.
        let body_bytes = 1 + delay.bytes + index.bytes + key_length.bytes + value_length.bytes + content_bytes;
        out.reserve(RECORD_FRAMING_BYTES + size_of::<u128>() + content_bytes);
        Packed::signed(body_bytes as i64).append_to(out);
        Packed::ZERO.then(delay).append_to(out);
        index.then(key_length).append_to(out);
        out.extend_from_slice(key);
        value_length.append_to(out);
        out.extend_from_slice(value);
        out.extend_from_slice(headers);
        self.headers_bytes = headers.len();
        self.count += 1;
        self
    }

    /// The last record's value, which has this length.
    pub fn last_value(&mut self, length: usize) -> &mut [u8] {
        let end = self.plain.len() - self.headers_bytes;
        &mut self.plain[end - length..end]
    }

    /// Whether the batch, before compression, surely stays within `limit_bytes` with one more record.
    #[inline]
    pub fn has_room(&self, key_and_value_bytes: usize, limit_bytes: usize) -> bool {
        self.plain.len() + RECORD_FRAMING_BYTES + key_and_value_bytes <= limit_bytes
    }

    pub fn count(&self) -> i32 {
        self.count
    }

    /// The size before compression.
    pub fn plain_bytes(&self) -> usize {
        self.plain.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.plain.capacity() + self.packed.capacity()
    }

    pub(super) fn records(&self) -> &[u8] {
        &self.plain[HEADER_BYTES..]
    }

    pub(super) fn header(&self, producer: Producer) -> Header {
        let Self { base_timestamp, max_timestamp, count, .. } = *self;
        let plain = for_new_records(count, producer, self.is_transactional);
        Header { attributes: plain.attributes | self.codec as i16, base_timestamp, max_timestamp, ..plain }
    }

    /// A copy of the batch.
    pub fn finish(&self, producer: Producer) -> Vec<u8> {
        assemble(&self.header(producer), self.records())
    }

    /// Completes the batch where it lies; no record may follow. Sealing it again, for another producer, does
    /// not compress it again.
    pub fn seal(&mut self, producer: Producer) {
        let header = self.header(producer);
        if self.codec == Codec::None {
            return put_header(&mut self.plain, &header);
        }
        if self.packed.is_empty() {
            self.packed.resize(HEADER_BYTES, 0);
            self.codec.compress(&self.plain[HEADER_BYTES..], &mut self.packed);
        }
        put_header(&mut self.packed, &header);
    }

    /// The batch as `seal` left it.
    pub fn sealed(&self) -> &[u8] {
        if self.codec == Codec::None { &self.plain } else { &self.packed }
    }
}

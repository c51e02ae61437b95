//! Writing a batch's header, and making a batch from part of an old one.

use std::ops::Range;

use bytes::BufMut;

use super::*;

const ATTRIBUTES_AT: usize = CRC_COVERS_FROM;
const MAX_TIMESTAMP_AT: usize = 35;

fn set_checksum(batch: &mut [u8]) {
    let crc = crc32c(&batch[CRC_COVERS_FROM..]);
    batch[CRC_AT..CRC_COVERS_FROM].copy_from_slice(&crc.to_be_bytes());
}

/// Fills the front of `batch`, whose records follow already. Its size and checksum are not the header's.
pub(super) fn put_header(batch: &mut [u8], header: &Header) {
    let size_bytes = batch.len();
    put_fields(&mut batch[..HEADER_BYTES], header, size_bytes);
    set_checksum(batch);
}

/// Likewise, for records that lie elsewhere and have this size and checksum.
pub(super) fn put_header_before(out: &mut [u8; HEADER_BYTES], header: &Header, records_bytes: usize, checksum: u32) {
    put_fields(out, header, HEADER_BYTES + records_bytes);
    let crc = crate::checksum::join(crc32c(&out[CRC_COVERS_FROM..]), checksum, records_bytes);
    out[CRC_AT..CRC_COVERS_FROM].copy_from_slice(&crc.to_be_bytes());
}

/// Of a producer's batch, still without its codec and its times.
pub(super) fn for_new_records(count: i32, producer: Producer, is_transactional: bool) -> Header {
    let attributes = if is_transactional { TRANSACTION_BITS & !CONTROL_BIT } else { 0 };
    Header { attributes, last_offset_delta: count - 1, producer, record_count: count, ..BLANK }
}

fn put_fields(mut out: &mut [u8], header: &Header, size_bytes: usize) {
    let length = (size_bytes - LEADER_EPOCH_AT) as i32;
    out.put_i64(header.base_offset);
    out.put_i32(length);
    out.put_i32(header.leader_epoch);
    out.put_u8(MAGIC);
    out.put_u32(0);
    out.put_i16(header.attributes);
    out.put_i32(header.last_offset_delta);
    out.put_i64(header.base_timestamp);
    out.put_i64(header.max_timestamp);
    out.put_i64(header.producer.id);
    out.put_i16(header.producer.epoch);
    out.put_i32(header.producer.base_sequence);
    out.put_i32(header.record_count);
}

/// A batch with this header, but for its size and checksum, and these records.
pub(super) fn assemble(header: &Header, records: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(HEADER_BYTES + records.len());
    out.put_bytes(0, HEADER_BYTES);
    header.codec().unwrap_or_default().compress(records, &mut out);
    put_header(&mut out, header);
    out
}

pub(super) const BLANK: Header = Header {
    base_offset: 0,
    size_bytes: 0,
    leader_epoch: -1,
    crc: 0,
    attributes: 0,
    last_offset_delta: 0,
    base_timestamp: -1,
    max_timestamp: -1,
    producer: Producer::NONE,
    record_count: 0,
};

/// A batch without records, which stands for offsets that compaction has emptied. It has the epoch and
/// the time of `last`, the last batch that was there, so that retention still sees its age.
pub fn filler(offsets: Range<i64>, last: &Header) -> Vec<u8> {
    let Header { leader_epoch, max_timestamp, .. } = *last;
    let last_offset_delta = (offsets.end - offsets.start - 1) as i32;
    assemble(&Header { base_offset: offsets.start, last_offset_delta, leader_epoch, max_timestamp, ..BLANK }, &[])
}

/// Sets a whole batch's latest timestamp. With `is_append_time`, every record has that one.
pub fn set_time(batch: &mut [u8], max_timestamp: i64, is_append_time: bool) {
    batch[MAX_TIMESTAMP_AT..MAX_TIMESTAMP_AT + 8].copy_from_slice(&max_timestamp.to_be_bytes());
    let (flags, bit) = (&mut batch[ATTRIBUTES_AT + 1], APPEND_TIME_BIT as u8);
    *flags = if is_append_time { *flags | bit } else { *flags & !bit };
    set_checksum(batch);
}

impl Opened<'_> {
    /// The same batch under another codec.
    pub fn with_codec(&self, codec: Codec) -> Vec<u8> {
        let attributes = (self.header.attributes & !CODEC_BITS) | codec as i16;
        assemble(&Header { attributes, ..self.header }, &self.body)
    }

    /// The batch with only the records that `keep` wants, each still at its offset; and how many they are.
    pub fn retain(&self, mut keep: impl FnMut(&Record<'_>) -> bool) -> (Vec<u8>, i32) {
        let (mut header, mut rest, mut kept) = (Header { record_count: 0, ..self.header }, &self.body[..], Vec::new());
        while let (before, Some(record)) = (rest, read_record(&self.header, &mut rest)) {
            if keep(&record) {
                kept.extend(&before[..before.len() - rest.len()]);
                header.record_count += 1;
            }
        }
        if kept.is_empty() {
            header.attributes &= !CODEC_BITS;
        }
        (assemble(&header, &kept), header.record_count)
    }
}

//! A producer's request, and the answer to it.

use std::ops::RangeInclusive;

use bytes::{Buf, BufMut};

use super::{each_partition, put_header, put_text, skip_text, take};
use crate::Malformed;
use crate::frame::Header;

pub const VERSIONS: RangeInclusive<i16> = 3..=8;
pub const FIRST_VERSION_WITH_ZSTD: i16 = 7;

#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub client_id: &'a str,
    pub topic: &'a str,
    pub acks: i16,
    pub timeout_ms: i32,
}

/// What stands before a partition's batch in a request.
pub type Label = [u8; 8];

pub fn label(partition: u32, batch: &[u8]) -> Label {
    label_for_size(partition, batch.len())
}

pub fn label_for_size(partition: u32, batch_bytes: usize) -> Label {
    (u64::from(partition) << 32 | batch_bytes as u64).to_be_bytes()
}

impl Request<'_> {
    /// Makes `out` the start of the frame. Each batch follows it, after its `label`.
    pub fn write_start<'b>(&self, out: &mut Vec<u8>, header: Header, batches: impl Iterator<Item = &'b [u8]>) {
        self.write_start_under(None, out, header, batches);
    }

    /// Likewise, for a producer that may have a transactional id.
    pub fn write_start_under<'b>(
        &self,
        transactional_id: Option<&str>,
        out: &mut Vec<u8>,
        header: Header,
        batches: impl Iterator<Item = &'b [u8]>,
    ) {
        self.write_start_for_sizes(transactional_id, out, header, batches.map(<[u8]>::len));
    }

    /// Likewise, for batches that are not in one piece.
    pub fn write_start_for_sizes(
        &self,
        transactional_id: Option<&str>,
        out: &mut Vec<u8>,
        header: Header,
        sizes: impl Iterator<Item = usize>,
    ) {
        let (count, bytes) = sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size_of::<Label>() + size));
        out.clear();
        out.put_u32(0);
        put_header(out, header, self.client_id);
        match transactional_id {
            Some(id) => put_text(out, id),
            None => out.put_i16(-1),
        }
        out.put_i16(self.acks);
        out.put_i32(self.timeout_ms);
        out.put_i32(1);
        put_text(out, self.topic);
        out.put_i32(count);
        let length = (out.len() - 4 + bytes) as u32;
        out[..4].copy_from_slice(&length.to_be_bytes());
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Answer {
    pub partition: i32,
    pub error_code: i16,
    pub base_offset: i64,
}

/// Reads what follows a response's correlation id. Gives the milliseconds for which the client is throttled.
pub fn read_response(mut body: &[u8], version: i16, mut each: impl FnMut(Answer)) -> Result<i32, Malformed> {
    each_partition(&mut body, |body| {
        let answer = Answer {
            partition: body.try_get_i32()?,
            error_code: body.try_get_i16()?,
            base_offset: body.try_get_i64()?,
        };
        // The time of the append, and the log's start.
        take(body, if version >= 5 { 16 } else { 8 })?;
        if version >= 8 {
            for _ in 0..body.try_get_i32()? {
                body.try_get_i32()?;
                skip_text(body)?;
            }
            skip_text(body)?;
        }
        each(answer);
        Ok(())
    })?;
    Ok(body.try_get_i32()?)
}

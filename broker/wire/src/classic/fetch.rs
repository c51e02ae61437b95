//! A consumer's request, without a session, and the answer to it.

use std::ops::RangeInclusive;

use bytes::{Buf, BufMut};

use super::{each_partition, put_header, put_text, take};
use crate::Malformed;
use crate::frame::{self, Header};

pub const VERSIONS: RangeInclusive<i16> = 4..=10;

#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub client_id: &'a str,
    pub topic: &'a str,
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub partition_max_bytes: i32,
}

impl Request<'_> {
    /// Makes `out` the frame that asks for each partition from an offset on.
    pub fn write(&self, out: &mut Vec<u8>, header: Header, offsets: &[(u32, i64)]) {
        let since = |version: i16, out: &mut Vec<u8>, field: &[u8]| {
            out.put_slice(if header.version >= version { field } else { &[] });
        };
        out.clear();
        frame::write(out, |out| {
            put_header(out, header, self.client_id);
            // The first says that this is no replica.
            [-1, self.max_wait_ms, self.min_bytes, self.max_bytes].into_iter().for_each(|field| out.put_i32(field));
            out.put_u8(0); // uncommitted records too
            since(7, out, &[0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff]); // no session
            out.put_i32(1);
            put_text(out, self.topic);
            out.put_i32(offsets.len() as i32);
            for (partition, offset) in offsets {
                out.put_u32(*partition);
                since(9, out, &[0xff; 4]); // any leader epoch
                out.put_i64(*offset);
                since(5, out, &[0xff; 8]); // no log start
                out.put_i32(self.partition_max_bytes);
            }
            since(7, out, &[0; 4]); // no topics to forget
        });
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Answer<'a> {
    pub partition: i32,
    pub error_code: i16,
    pub high_watermark: i64,
    /// The last one may be cut short.
    pub batches: &'a [u8],
}

/// What a response says besides its partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Summary {
    pub throttle_ms: i32,
    pub error_code: i16,
}

/// Reads what follows a response's correlation id.
pub fn read_response<'a>(
    mut body: &'a [u8],
    version: i16,
    mut each: impl FnMut(Answer<'a>),
) -> Result<Summary, Malformed> {
    let mut summary = Summary { throttle_ms: body.try_get_i32()?, error_code: 0 };
    if version >= 7 {
        summary.error_code = body.try_get_i16()?;
        body.try_get_i32()?;
    }
    each_partition(&mut body, |body| {
        let (partition, error_code, high_watermark) = (body.try_get_i32()?, body.try_get_i16()?, body.try_get_i64()?);
        // The last stable offset, and the log's start.
        take(body, if version >= 5 { 16 } else { 8 })?;
        let aborted_transactions = body.try_get_i32()?;
        take(body, i64::from(aborted_transactions) * 16)?;
        let length = body.try_get_i32()?;
        each(Answer { partition, error_code, high_watermark, batches: take(body, length.into())? });
        Ok(())
    })?;
    Ok(summary)
}

//! A consumer's request, without a session, and the answer to it.

use std::ops::RangeInclusive;

use bytes::{Buf, BufMut};

use super::{each_partition, put_header, put_text, take};
use crate::Malformed;
use crate::frame::{self, Header};

pub const VERSIONS: RangeInclusive<i16> = 4..=10;
/// Those, and the first in which a leader can name a replica in the consumer's rack.
pub const VERSIONS_WITH_RACK: RangeInclusive<i16> = 4..=11;

#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub client_id: &'a str,
    pub topic: &'a str,
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub partition_max_bytes: i32,
}

/// What a request may say besides.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Options<'a> {
    /// Only records below the last stable offset, with the list of aborted transactions.
    pub is_committed: bool,
    pub rack: &'a str,
}

impl Request<'_> {
    /// Makes `out` the frame that asks for each partition from an offset on.
    pub fn write(&self, out: &mut Vec<u8>, header: Header, offsets: &[(u32, i64)]) {
        let wanted = offsets.iter().map(|(partition, offset)| (*partition, *offset, -1));
        self.write_with(out, header, Options::default(), wanted);
    }

    /// `wanted` are partitions, each with an offset and the leader epoch that the consumer knows, or -1.
    pub fn write_with(
        &self,
        out: &mut Vec<u8>,
        header: Header,
        options: Options<'_>,
        wanted: impl ExactSizeIterator<Item = (u32, i64, i32)>,
    ) {
        let since = |version: i16, out: &mut Vec<u8>, field: &[u8]| {
            out.put_slice(if header.version >= version { field } else { &[] });
        };
        out.clear();
        frame::write(out, |out| {
            put_header(out, header, self.client_id);
            // The first says that this is no replica.
            [-1, self.max_wait_ms, self.min_bytes, self.max_bytes].into_iter().for_each(|field| out.put_i32(field));
            out.put_u8(options.is_committed.into());
            since(7, out, &[0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff]); // no session
            out.put_i32(1);
            put_text(out, self.topic);
            out.put_i32(wanted.len() as i32);
            for (partition, offset, leader_epoch) in wanted {
                out.put_u32(partition);
                since(9, out, &leader_epoch.to_be_bytes());
                out.put_i64(offset);
                since(5, out, &[0xff; 8]); // no log start
                out.put_i32(self.partition_max_bytes);
            }
            since(7, out, &[0; 4]); // no topics to forget
            if header.version >= 11 {
                put_text(out, options.rack);
            }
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

/// The rest of what a response says of a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Details<'a> {
    /// Negative if the broker does not know it.
    pub last_stable_offset: i64,
    /// The broker that the consumer is to fetch from instead.
    pub preferred_replica: Option<i32>,
    aborted: &'a [u8],
}

impl Details<'_> {
    /// The producer id and the first offset of each aborted transaction that has records in the answer.
    pub fn aborted_transactions(&self) -> impl Iterator<Item = (i64, i64)> {
        self.aborted.chunks_exact(16).map(|mut entry| (entry.get_i64(), entry.get_i64()))
    }
}

/// Reads what follows a response's correlation id.
pub fn read_response<'a>(body: &'a [u8], version: i16, mut each: impl FnMut(Answer<'a>)) -> Result<Summary, Malformed> {
    read_detailed_response(body, version, |answer, _| each(answer))
}

pub fn read_detailed_response<'a>(
    mut body: &'a [u8],
    version: i16,
    mut each: impl FnMut(Answer<'a>, Details<'a>),
) -> Result<Summary, Malformed> {
    let mut summary = Summary { throttle_ms: body.try_get_i32()?, error_code: 0 };
    if version >= 7 {
        summary.error_code = body.try_get_i16()?;
        body.try_get_i32()?;
    }
    each_partition(&mut body, |body| {
        let (partition, error_code, high_watermark) = (body.try_get_i32()?, body.try_get_i16()?, body.try_get_i64()?);
        let last_stable_offset = body.try_get_i64()?;
        // The log's start.
        take(body, if version >= 5 { 8 } else { 0 })?;
        let aborted_transactions = body.try_get_i32()?;
        let aborted = take(body, i64::from(aborted_transactions) * 16)?;
        let preferred_replica = if version >= 11 { Some(body.try_get_i32()?).filter(|id| *id >= 0) } else { None };
        let length = body.try_get_i32()?;
        let answer = Answer { partition, error_code, high_watermark, batches: take(body, length.into())? };
        each(answer, Details { last_stable_offset, preferred_replica, aborted });
        Ok(())
    })?;
    Ok(summary)
}

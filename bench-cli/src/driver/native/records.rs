//! Hands the records of fetched batches to a reader.

use chronik_wire::batch::{self, Batch};
use kafka_protocol::ResponseError;

use crate::driver::reading::{Next, Notice, Reader, Record, Unstamped};
use crate::driver::traffic::WireCounts;
use crate::load::Stamp;

/// A batch holds at most a message of 64 MiB, or that much of smaller ones; others' may be a little larger.
const MOST_INFLATED_BYTES: usize = 256 << 20;

/// Where a batch came from, and what is wanted of it.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub(super) broker: i32,
    pub(super) partition: i32,
    /// Records before this offset are left out.
    pub(super) from: i64,
    pub(super) checks_crc: bool,
}

/// If the reader stops or seeks, gives that, and the record's offset.
pub(super) async fn read_batch(
    batch: Batch<'_>,
    source: Source,
    counts: &mut WireCounts,
    reader: &mut impl Reader,
) -> Option<(Next, i64)> {
    if batch.header.is_control() {
        return None;
    }
    let (is_damaged, mut unread) = (source.checks_crc && batch.check_crc().is_err(), batch.header.record_count());
    if let Ok(opened) = batch.open(MOST_INFLATED_BYTES) {
        counts.batch_bytes += batch.header.size_bytes as u64;
        counts.plain_bytes += opened.plain_bytes() as u64;
        let mut records = opened.records();
        if reader.is_only_counting()
            && !is_damaged
            && batch.header.base_offset >= source.from
            && let Some(all) = sum_up(records.clone(), source.partition).filter(|all| all.count == unread as u64)
            && let Some(next) = reader.take_all(all, source.broker)
        {
            return (next != Next::Go).then_some((next, all.last_offset));
        }
        while let Some((next, offset)) = offer(&mut records, &mut unread, source, is_damaged, reader) {
            match if next == Next::Later { reader.resume().await } else { next } {
                Next::Go => {}
                next => return Some((next, offset)),
            }
        }
    }
    if unread > 0 {
        reader.note(Notice::Unreadable(ResponseError::CorruptMessage.into()));
    }
    None
}

/// Decodes every record. `None` if one has a stamp, or if there are none.
#[inline(never)]
fn sum_up<'a>(records: impl Iterator<Item = batch::Record<'a>>, partition: i32) -> Option<Unstamped> {
    let mut all = Unstamped { partition, last_offset: 0, count: 0, bytes: 0 };
    for record in records {
        let payload = record.value.unwrap_or_default();
        if Stamp::is_on(payload) {
            return None;
        }
        all.last_offset = record.offset;
        all.count += 1;
        all.bytes += payload.len() as u64;
    }
    Some(all).filter(|all| all.count > 0)
}

/// Until the reader wants anything but the next record. Apart from the waits, so that its state stays in registers.
#[inline(never)]
fn offer<'a>(
    records: &mut (impl Iterator<Item = batch::Record<'a>> + Clone),
    unread: &mut usize,
    Source { broker, partition, from, .. }: Source,
    is_damaged: bool,
    reader: &mut impl Reader,
) -> Option<(Next, i64)> {
    let (mut rest, mut left, mut stop) = (records.clone(), *unread, None);
    while left > 0
        && let Some(batch::Record { offset, value, .. }) = rest.next()
    {
        left -= 1;
        if offset >= from {
            let record =
                Record { partition, offset, payload: value.unwrap_or_default(), is_damaged, is_redelivered: false };
            let next = reader.take(record, || Some(broker));
            if next != Next::Go {
                stop = Some((next, offset));
                break;
            }
        }
    }
    (*records, *unread) = (rest, left);
    stop
}

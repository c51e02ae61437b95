//! Hands the records of fetched batches to a reader.

use std::collections::BTreeSet;

use chronik_wire::batch::{self, Batch, Header};
use kafka_protocol::ResponseError;

use crate::driver::reading::{Next, Notice, Reader, Record};
use crate::driver::traffic::WireCounts;

/// A batch holds at most a message of 64 MiB, or that much of smaller ones; others' may be a little larger.
const MOST_INFLATED_BYTES: usize = 256 << 20;

/// Tells which of one answer's batches belong to aborted transactions.
pub(super) struct Aborted {
    /// The first offset and the producer of each that has not begun, with the earliest last.
    ahead: Vec<(i64, i64)>,
    /// The producers that are in one.
    open: BTreeSet<i64>,
}

impl Aborted {
    /// Each transaction is a producer id and a first offset.
    pub(super) fn new(transactions: impl Iterator<Item = (i64, i64)>) -> Self {
        let mut ahead: Vec<_> = transactions.map(|(producer, offset)| (offset, producer)).collect();
        ahead.sort_unstable_by(|a, b| b.cmp(a));
        Self { ahead, open: BTreeSet::new() }
    }

    /// Ask about every batch, in order.
    pub(super) fn holds(&mut self, header: &Header) -> bool {
        while let Some((_, producer)) = self.ahead.pop_if(|(first, _)| *first < header.next_offset()) {
            self.open.insert(producer);
        }
        if header.is_control() {
            self.open.remove(&header.producer.id);
        }
        header.is_transactional() && self.open.contains(&header.producer.id)
    }
}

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
            let record = Record { partition, offset, payload: value.unwrap_or_default(), is_damaged };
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

#[cfg(test)]
mod tests {
    use chronik_wire::batch::{Builder, Producer};

    use super::*;

    #[test]
    fn only_the_batches_between_an_aborted_transactions_start_and_its_marker_are_left_out() {
        const ATTRIBUTES_AT: usize = 22;
        let (plain, data, marker) = (0, 0b1_0000, 0b11_0000);
        let log = [(1, data), (1, marker), (1, data), (2, data), (-1, plain), (1, data), (1, marker), (1, data)];
        let mut aborted = Aborted::new([(1, 2)].into_iter());
        let held = log.iter().zip(0..).map(|((id, attributes), offset)| {
            let mut bytes = Builder::default().push(0, None, None).finish(Producer { id: *id, ..Producer::NONE });
            batch::assign(&mut bytes, offset, 0);
            bytes[ATTRIBUTES_AT] = *attributes;
            aborted.holds(&Header::read(&bytes).unwrap())
        });
        assert_eq!(held.collect::<Vec<_>>(), [false, false, true, false, false, true, false, false]);
    }
}

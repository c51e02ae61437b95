//! The transactions in a log: those that are open, those that were aborted, and each producer's last marker. Like
//! the producers' sequences, it is built from the log alone.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use chronik_wire::batch::{Batch, Header, Marker};
use serde::{Deserialize, Serialize};

use crate::ids::{Offset, Serial};

/// Markers below the high watermark that can still be undone. To cut a log back further, it is read again.
const UNDOABLE_MARKERS: usize = if cfg!(test) { 1 } else { 1024 };
/// Beyond this many, the producers whose last markers are oldest are forgotten.
const PRODUCERS_KEPT: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OpenTransaction {
    pub(crate) first: Offset,
    pub(crate) producer_epoch: i16,
    pub(crate) last_timestamp: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LastMarker {
    pub(crate) offset: Offset,
    pub(crate) producer_epoch: i16,
    pub(crate) coordinator_epoch: i32,
    /// The highest of any of the producer's markers here.
    pub(crate) serial: Serial,
    pub(crate) timestamp: i64,
}

/// A marker, and what it replaced.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Ending {
    offset: Offset,
    producer: i64,
    closed: Option<OpenTransaction>,
    earlier: Option<LastMarker>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Abort {
    producer: i64,
    first: Offset,
    marker: Offset,
    /// No transaction that ends later begins before this.
    later_begin_at: Offset,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Transactions {
    open: BTreeMap<i64, OpenTransaction>,
    /// The first offsets of those.
    open_from: BTreeSet<Offset>,
    last_markers: BTreeMap<i64, LastMarker>,
    /// Every marker from `endings_from` on.
    endings: VecDeque<Ending>,
    endings_from: Offset,
    /// In the order of their markers.
    aborts: VecDeque<Abort>,
}

impl Transactions {
    #[inline]
    pub(super) fn note(&mut self, batch: &Batch<'_>) {
        // Compaction may leave a batch empty after its transaction's marker has gone.
        if batch.header.is_transactional() && !batch.header.is_empty() {
            match batch.marker() {
                Some(marker) => self.end(&batch.header, marker),
                None => self.extend(&batch.header),
            }
        }
    }

    fn extend(&mut self, header: &Header) {
        let first = self.open.get(&header.producer.id).map_or(Offset(header.base_offset), |open| open.first);
        let open =
            OpenTransaction { first, producer_epoch: header.producer.epoch, last_timestamp: header.max_timestamp };
        self.open.insert(header.producer.id, open);
        self.open_from.insert(first);
    }

    fn end(&mut self, header: &Header, marker: Marker) {
        let (producer, offset) = (header.producer.id, Offset(header.base_offset));
        let (closed, earlier) = (self.open.remove(&producer), self.last_marker(producer));
        let last = LastMarker {
            offset,
            producer_epoch: header.producer.epoch.max(earlier.map_or(0, |earlier| earlier.producer_epoch)),
            coordinator_epoch: marker.coordinator_epoch,
            serial: marker.serial.map(Serial).max(earlier.map(|earlier| earlier.serial)).unwrap_or_default(),
            timestamp: header.max_timestamp,
        };
        self.last_markers.insert(producer, last);
        self.endings.push_back(Ending { offset, producer, closed, earlier });
        if let Some(OpenTransaction { first, .. }) = closed {
            self.open_from.remove(&first);
            if !marker.is_commit {
                let later_begin_at = self.open_from.first().copied().unwrap_or(offset);
                self.aborts.push_back(Abort { producer, first, marker: offset, later_begin_at });
            }
        }
        if self.last_markers.len() > PRODUCERS_KEPT {
            let mut offsets: Vec<_> = self.last_markers.values().map(|last| last.offset).collect();
            let oldest_kept = *offsets.select_nth_unstable(PRODUCERS_KEPT / 10).1;
            self.last_markers.retain(|_, last| last.offset >= oldest_kept);
        }
    }

    pub(crate) fn open(&self, producer: i64) -> Option<OpenTransaction> {
        self.open.get(&producer).copied()
    }

    pub(crate) fn last_marker(&self, producer: i64) -> Option<LastMarker> {
        self.last_markers.get(&producer).copied()
    }

    pub(super) fn producers(&self) -> impl Iterator<Item = i64> {
        self.open.keys().chain(self.last_markers.keys()).copied()
    }

    /// Below it, every transaction has a marker that is below the high watermark. While a leader that has just
    /// started still has its high watermark far behind, it is 0.
    pub(crate) fn last_stable(&self, high_watermark: Offset) -> Offset {
        if high_watermark < self.endings_from {
            return Offset(0);
        }
        let unreplicated = self.endings.iter().rev().take_while(|ending| ending.offset >= high_watermark);
        let undecided = unreplicated.filter_map(|ending| Some(ending.closed?.first));
        undecided.chain(self.open_from.first().copied()).fold(high_watermark, Offset::min)
    }

    /// The producer and the first offset of each aborted transaction that reaches into `offsets`.
    pub(crate) fn aborted_within(&self, offsets: Range<Offset>) -> Vec<(i64, i64)> {
        let mut found = Vec::new();
        for abort in self.aborts.range(self.aborts.partition_point(|abort| abort.marker < offsets.start)..) {
            if abort.first < offsets.end {
                found.push((abort.producer, abort.first.0));
            }
            if abort.later_begin_at >= offsets.end {
                break;
            }
        }
        found
    }

    /// Frees what it would take to undo old markers.
    pub(crate) fn settle_below(&mut self, high_watermark: Offset) {
        while self.endings.len() > UNDOABLE_MARKERS
            && let Some(oldest) = self.endings.pop_front_if(|oldest| oldest.offset < high_watermark)
        {
            self.endings_from = Offset(oldest.offset.0 + 1);
        }
    }

    /// False if that is too far back, and the log has to be noted again from its start.
    pub(super) fn truncate(&mut self, end: Offset) -> bool {
        while let Some(Ending { producer, closed, earlier, .. }) = self.endings.pop_back_if(|last| last.offset >= end) {
            self.open.remove(&producer);
            self.open.extend(closed.map(|closed| (producer, closed)));
            self.last_markers.remove(&producer);
            self.last_markers.extend(earlier.map(|earlier| (producer, earlier)));
        }
        self.aborts.truncate(self.aborts.partition_point(|abort| abort.marker < end));
        self.open.retain(|_, open| open.first < end);
        self.open_from = self.open.values().map(|open| open.first).collect();
        end >= self.endings_from
    }

    /// Follows retention.
    pub(super) fn forget_before(&mut self, start: Offset) {
        self.aborts.drain(..self.aborts.partition_point(|abort| abort.marker < start));
    }

    /// Follows compaction. A reader that was told of an abort without its marker would drop the producer's later
    /// records too. `markers` are in order.
    pub(super) fn forget_markers(&mut self, markers: &[Offset]) {
        if !markers.is_empty() {
            self.aborts.retain(|abort| markers.binary_search(&abort.marker).is_err());
        }
    }
}

//! The last batches of each idempotent producer, so that a retry is not written twice. It is
//! built from the log alone, and so is the same on every replica and after a restart.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use chronik_wire::batch::{Header, Producer};
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use crate::ids::Offset;

/// As many as a producer may have in flight.
const BATCHES_KEPT: usize = 5;
/// For each partition; the producer that has been silent longest is forgotten.
const PRODUCERS_KEPT: usize = 10_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct BatchMetadata {
    epoch: i16,
    base_sequence: i32,
    /// Empty in a bookmark, which only says what sequence comes next.
    offsets: Range<Offset>,
}

impl BatchMetadata {
    fn count(&self) -> i32 {
        (self.offsets.end.0 - self.offsets.start.0) as i32
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Producers(BTreeMap<i64, VecDeque<BatchMetadata>>);

impl Producers {
    /// Whether a batch may be written: `Some` gives the offsets where it already is. `is_log_whole`
    /// says that no record has been removed from the log's front.
    pub(super) fn check(&self, header: &Header, is_log_whole: bool) -> Result<Option<Range<Offset>>, ResponseError> {
        let producer = header.producer;
        if producer.base_sequence < 0 {
            return Ok(None);
        }
        let Some((batches, last)) = self.0.get(&producer.id).and_then(|batches| Some((batches, batches.back()?)))
        else {
            // A new producer's second batch must not get in ahead of a first that was refused. One that may
            // only have been forgotten has to be taken at its word.
            let is_new = producer.id >= 0 && is_log_whole && self.0.len() < PRODUCERS_KEPT / 2;
            return if is_new && producer.base_sequence != 0 {
                Err(ResponseError::OutOfOrderSequenceNumber)
            } else {
                Ok(None)
            };
        };
        if producer.epoch < last.epoch {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        let sent = (producer.epoch, producer.base_sequence, header.last_offset_delta.wrapping_add(1));
        if let Some(same) = batches.iter().find(|batch| (batch.epoch, batch.base_sequence, batch.count()) == sent) {
            return Ok(Some(same.offsets.clone()));
        }
        // Sequences wrap from the largest positive number to 0.
        let following = last.base_sequence.wrapping_add(last.count()) & i32::MAX;
        let expected = if producer.epoch == last.epoch { following } else { 0 };
        if producer.base_sequence == expected { Ok(None) } else { Err(ResponseError::OutOfOrderSequenceNumber) }
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = i64> {
        self.0.keys().copied()
    }

    /// With its epoch.
    pub(super) fn last_sequence(&self, id: i64) -> Option<(i16, i32)> {
        let last = self.0.get(&id)?.back()?;
        Some((last.epoch, last.base_sequence.wrapping_add(last.count() - 1) & i32::MAX))
    }

    pub(super) fn remembers(&self, header: &Header) -> bool {
        self.0
            .get(&header.producer.id)
            .is_some_and(|batches| batches.iter().any(|batch| batch.offsets.start.0 == header.base_offset))
    }

    pub(super) fn note(&mut self, header: &Header) {
        let producer = header.producer;
        // Markers and what a coordinator writes for a producer have no sequence.
        if producer.id < 0 || producer.base_sequence < 0 {
            return;
        }
        let batches = self.0.entry(producer.id).or_default();
        if batches.len() == BATCHES_KEPT {
            batches.pop_front();
        }
        let offsets = Offset(header.base_offset)..Offset(header.next_offset());
        batches.push_back(BatchMetadata { epoch: producer.epoch, base_sequence: producer.base_sequence, offsets });
        if self.0.len() > PRODUCERS_KEPT {
            let oldest = self.0.iter().min_by_key(|(_, batches)| batches.back().map(|last| last.offsets.end));
            let id = oldest.map_or(producer.id, |(id, _)| *id);
            self.0.remove(&id);
        }
    }

    /// Whether some producer has no remembered batch that ends by `end`.
    pub(super) fn would_lose_one(&self, end: Offset) -> bool {
        self.0.values().any(|batches| batches.front().is_some_and(|oldest| oldest.offsets.end > end))
    }

    /// `first_cut` has each producer's first batch after `end`. That tells where it has to go on, even if
    /// its earlier batches are too old to be remembered.
    pub(super) fn truncate(&mut self, end: Offset, first_cut: &BTreeMap<i64, Producer>) {
        self.0.retain(|id, batches| {
            let bookmark = batches.front().filter(|oldest| oldest.offsets.is_empty());
            let next = first_cut.get(id).map(|first| (first.epoch, first.base_sequence));
            let next = next.or(bookmark.map(|bookmark| (bookmark.epoch, bookmark.base_sequence)));
            batches.retain(|batch| batch.offsets.end <= end);
            if let Some((epoch, base_sequence)) = next.filter(|(_, sequence)| batches.is_empty() && *sequence != 0) {
                batches.push_back(BatchMetadata { epoch, base_sequence, offsets: end..end });
            }
            !batches.is_empty()
        });
    }
}

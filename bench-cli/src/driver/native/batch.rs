//! A producer's record batch, with the tickets of its messages.

use std::ops::Range;

use chronik_wire::batch::{self as wire, Builder, HEADER_BYTES, RecordHeaders, record_bytes};
use chronik_wire::classic::produce::{Label, label_for_size};
use chronik_wire::codec::Codec;

use super::deferred::{Deferred, FRAMING_BYTES};
use crate::load::Ticket;

#[derive(Debug)]
pub(super) struct Batch<'pool> {
    pub(super) builder: Builder,
    /// While this is there, the builder is empty.
    pub(super) deferred: Option<Deferred<'pool>>,
    /// In the order of the records. Never empty.
    pub(super) tickets: Vec<Ticket>,
    /// Later batches have higher ones.
    pub(super) serial: u64,
    /// The pieces of a batch that was split share its serial. This is how many of its records come before.
    pub(super) records_before: i32,
    pub(super) label: Label,
    /// Its memory, as the pool knows it.
    pub(super) counted_bytes: usize,
    /// What each plain byte counts as, if the batch is sized as the Java client does it.
    pub(super) size_factor: Option<f32>,
    /// The producer under which it got its sequence.
    pub(super) sealed_as: Option<wire::Producer>,
    pub(super) failures: u32,
    /// Nothing before it was unsettled, and nothing follows until it is settled.
    pub(super) is_alone: bool,
}

impl Batch<'_> {
    pub(super) fn new(codec: Codec) -> Box<Self> {
        Box::new(Self {
            builder: Builder::compressed(codec),
            deferred: None,
            tickets: Vec::new(),
            serial: 0,
            records_before: 0,
            label: Label::default(),
            counted_bytes: 0,
            size_factor: None,
            sealed_as: None,
            failures: 0,
            is_alone: false,
        })
    }

    pub(super) fn clear(&mut self) {
        self.builder.clear();
        self.deferred = None;
        self.tickets.clear();
        (self.sealed_as, self.failures, self.records_before) = (None, 0, 0);
    }

    pub(super) fn partition(&self) -> u32 {
        self.tickets[0].partition
    }

    /// When its oldest message was handed over.
    pub(super) fn born_ns(&self) -> u64 {
        self.tickets[0].sent_ns
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.builder.memory_bytes() + self.tickets.capacity() * size_of::<Ticket>()
    }

    #[inline(always)]
    pub(super) fn count(&self) -> i32 {
        self.deferred.as_ref().map_or(self.builder.count(), |deferred| deferred.count)
    }

    /// The size before compression.
    #[inline(always)]
    pub(super) fn plain_bytes(&self) -> usize {
        self.deferred.as_ref().map_or(self.builder.plain_bytes(), |deferred| deferred.plain_bytes)
    }

    pub(super) fn sealed_bytes(&self) -> usize {
        self.deferred.as_ref().map_or(self.builder.sealed().len(), |deferred| deferred.plain_bytes)
    }

    /// A sealed batch: its own bytes, and the place of the prepared records that follow them.
    pub(super) fn sealed(&self) -> (&[u8], Option<Range<usize>>) {
        match &self.deferred {
            Some(deferred @ Deferred { run: Some(run), .. }) => (&run.header, deferred.place()),
            _ => (self.builder.sealed(), None),
        }
    }

    /// What it counts as, against the size of a batch and of a request.
    #[inline]
    pub(super) fn estimated_bytes(&self) -> usize {
        let plain_bytes = self.plain_bytes();
        let estimate = |factor| HEADER_BYTES + ((plain_bytes - HEADER_BYTES) as f64 * f64::from(factor)) as usize;
        self.size_factor.map_or(plain_bytes, estimate)
    }

    #[inline(always)]
    pub(super) fn has_room(&self, key_bytes: Option<usize>, value_bytes: usize, limit_bytes: usize) -> bool {
        match self.size_factor {
            None => self.plain_bytes() + FRAMING_BYTES + key_bytes.unwrap_or(0) + value_bytes <= limit_bytes,
            Some(_) => self.estimated_bytes() + record_bytes(self.count(), key_bytes, value_bytes) <= limit_bytes,
        }
    }

    /// Of the records of a sealed batch: compressed bytes to plain ones.
    pub(super) fn compression_ratio(&self) -> f32 {
        (self.sealed_bytes() - HEADER_BYTES) as f32 / (self.plain_bytes() - HEADER_BYTES) as f32
    }

    #[inline(always)]
    pub(super) fn push(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: Option<&RecordHeaders>,
    ) {
        match headers {
            None => self.builder.push(timestamp_ms, key, value),
            Some(headers) => self.builder.push_with_headers(timestamp_ms, key, value, headers),
        };
    }

    #[inline(always)]
    pub(super) fn add_ticket(&mut self, ticket: Ticket) {
        if !self.tickets.last_mut().is_some_and(|last| last.join(&ticket)) {
            self.tickets.push(ticket);
        }
    }

    pub(super) fn seal(&mut self, producer: wire::Producer) {
        match &mut self.deferred {
            Some(deferred) => deferred.seal(producer, self.builder.is_transactional()),
            None => self.builder.seal(producer),
        }
        self.label = label_for_size(self.partition(), self.sealed_bytes());
        self.sealed_as = Some(producer);
    }

    /// The own records of a sealed batch, under their sequences, in batches of at most `limit_bytes` before
    /// compression. If it is within that already, in batches of half its size.
    #[expect(clippy::vec_box, reason = "a batch moves between queues and requests")]
    pub(super) fn split(&self, limit_bytes: usize, headers: Option<&RecordHeaders>) -> Vec<Box<Self>> {
        let plain_bytes = self.builder.plain_bytes();
        let limit_bytes = if plain_bytes > limit_bytes { limit_bytes } else { (plain_bytes + HEADER_BYTES) / 2 };
        let whole = wire::Batch::read(self.builder.sealed()).expect("the batch was sealed here");
        let opened = whole.open(usize::MAX).expect("the batch was compressed here");
        let codec = whole.header.codec().expect("the codec is one of ours");
        let singles = self.tickets.iter().flat_map(|ticket| {
            (0..u64::from(ticket.count)).map(|index| Ticket { sequence: ticket.sequence + index, count: 1, ..*ticket })
        });
        let mut pieces: Vec<Box<Self>> = Vec::new();
        for ((record, ticket), index) in opened.records().zip(singles).zip(0..) {
            let (key_bytes, value_bytes) = (record.key.map(<[u8]>::len), record.value.map_or(0, <[u8]>::len));
            // The last record never joins the first, so that there are at least two pieces.
            let must_part = pieces.len() == 1 && index == self.builder.count() - 1;
            let content_bytes = value_bytes + headers.map_or(0, RecordHeaders::size_bytes);
            if must_part || !pieces.last().is_some_and(|last| last.has_room(key_bytes, content_bytes, limit_bytes)) {
                let mut piece = Self::new(codec);
                (piece.serial, piece.records_before) = (self.serial, self.records_before + index);
                (piece.size_factor, piece.failures) = (Some(1.0), 1);
                piece.builder.set_transactional(whole.header.is_transactional());
                pieces.push(piece);
            }
            let piece = pieces.last_mut().expect("there is a piece");
            piece.push(record.timestamp, record.key, record.value, headers);
            piece.add_ticket(Ticket { bytes: value_bytes as u64, ..ticket });
        }
        for piece in &mut pieces {
            piece.seal(advanced(whole.header.producer, piece.records_before - self.records_before));
        }
        pieces
    }
}

/// The producer after that many more records. Sequences wrap from the largest positive number to 0.
pub(super) fn advanced(producer: wire::Producer, records: i32) -> wire::Producer {
    match producer.id {
        ..0 => producer,
        _ => wire::Producer { base_sequence: producer.base_sequence.wrapping_add(records) & i32::MAX, ..producer },
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn the_pieces_of_a_batch_keep_its_records_sequences_and_tickets(
            sizes in prop::collection::vec(0..300usize, 2..40),
            limit_bytes in 1..5000usize,
            codec in prop::sample::select(&Codec::ALL[..]),
        ) {
            let mut batch = Batch::new(codec);
            for (size, sequence) in sizes.iter().zip(100..) {
                batch.builder.push(5, None, Some(&vec![sequence as u8; *size]));
                let due_ns = sequence / 3;
                batch.add_ticket(Ticket { due_ns, sent_ns: 0, sequence, partition: 2, count: 1, bytes: *size as u64 });
            }
            batch.seal(wire::Producer { id: 1, epoch: 0, base_sequence: 100 });
            let (pieces, mut next) = (batch.split(limit_bytes, None), 100);
            prop_assert!(pieces.len() >= 2);
            for piece in pieces {
                let read = wire::Batch::read(piece.builder.sealed()).unwrap();
                prop_assert!(read.check(usize::MAX).is_ok());
                prop_assert!(piece.builder.count() == 1 || piece.builder.plain_bytes() <= limit_bytes);
                prop_assert_eq!((read.header.producer.base_sequence, piece.tickets[0].sequence), (next, next as u64));
                let (opened, mut bytes) = (read.open(usize::MAX).unwrap(), 0);
                for record in opened.records() {
                    prop_assert_eq!(record.value.unwrap(), &vec![next as u8; sizes[next as usize - 100]][..]);
                    (next, bytes) = (next + 1, bytes + record.value.unwrap().len() as u64);
                }
                prop_assert_eq!(piece.tickets.iter().map(|ticket| ticket.bytes).sum::<u64>(), bytes);
                prop_assert_eq!(piece.tickets.iter().map(|ticket| ticket.count).sum::<u32>(), piece.builder.count() as u32);
            }
            prop_assert_eq!(next as usize, 100 + sizes.len());
        }
    }
}

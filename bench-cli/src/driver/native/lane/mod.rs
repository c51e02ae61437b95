//! One partition's batches: which may go next, under what sequence, and what an answer means. No I/O.

use std::collections::VecDeque;

use chronik_wire::batch::{Builder, Producer};
use chronik_wire::classic::produce::{Label, label};
use chronik_wire::codec::Codec;
use kafka_protocol::ResponseError;

use crate::load::Ticket;

/// A broker recognises a retry of only this many of a producer's last batches.
const MOST_IDEMPOTENT_IN_FLIGHT: u32 = 5;

#[derive(Debug)]
pub(super) struct Batch {
    pub(super) builder: Builder,
    /// In the order of the records. Never empty.
    pub(super) tickets: Vec<Ticket>,
    /// Later batches have higher ones.
    pub(super) serial: u64,
    pub(super) label: Label,
    /// Its memory, as the spares know it.
    pub(super) counted_bytes: usize,
    /// The producer's epoch in which it got its sequence.
    epoch: Option<i16>,
    failures: u32,
    /// Nothing before it was unsettled, and nothing follows until it is settled.
    is_alone: bool,
}

impl Batch {
    pub(super) fn new(codec: Codec) -> Box<Self> {
        let (builder, label) = (Builder::compressed(codec), Label::default());
        Box::new(Self {
            builder,
            tickets: Vec::new(),
            serial: 0,
            label,
            counted_bytes: 0,
            epoch: None,
            failures: 0,
            is_alone: false,
        })
    }

    pub(super) fn clear(&mut self) {
        self.builder.clear();
        self.tickets.clear();
        (self.epoch, self.failures) = (None, 0);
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
}

#[derive(Debug)]
pub(super) enum Verdict {
    Stored(Box<Batch>),
    Failed(Box<Batch>, ResponseError),
    /// The lane keeps it for another try.
    Kept,
}

#[derive(Debug)]
pub(super) struct Lane {
    /// The batch that is being filled.
    pub(super) open: Option<Box<Batch>>,
    /// It has lingered long enough.
    pub(super) is_ripe: bool,
    /// Its partition is in a link's list of those with something to send.
    pub(super) is_listed: bool,
    /// Nothing is sent before this time.
    pub(super) rest_until_ns: u64,
    /// Full batches and those to be sent again, oldest first.
    waiting: VecDeque<Box<Batch>>,
    in_flight: u32,
    /// Where those are.
    link: usize,
    /// For the next new batch.
    producer: Producer,
    /// The leader has just taken a batch of ours, and no retry waits. Until then batches go one at a time: a
    /// leader that does not know the producer would take a second batch ahead of a first that it refused.
    is_proven: bool,
}

impl Lane {
    pub(super) fn new(producer: Producer) -> Self {
        Self {
            open: None,
            is_ripe: false,
            is_listed: false,
            rest_until_ns: 0,
            waiting: VecDeque::new(),
            in_flight: 0,
            link: 0,
            producer,
            is_proven: false,
        }
    }

    fn is_idempotent(&self) -> bool {
        self.producer.id >= 0
    }

    /// The open batch is full.
    pub(super) fn close(&mut self) {
        self.waiting.extend(self.open.take());
        self.is_ripe = false;
    }

    /// The batch that may go to `link` now.
    pub(super) fn next(&self, link: usize, now_ns: u64) -> Option<&Batch> {
        let most = if self.is_proven && self.link == link { MOST_IDEMPOTENT_IN_FLIGHT } else { 1 };
        let is_held = now_ns < self.rest_until_ns || (self.is_idempotent() && self.in_flight >= most);
        self.waiting.front().or(self.open.as_ref().filter(|_| self.is_ripe)).filter(|_| !is_held).map(|batch| &**batch)
    }

    /// Takes the batch that `next` gave, sealed.
    pub(super) fn depart(&mut self, link: usize) -> Option<Box<Batch>> {
        if self.waiting.is_empty() {
            self.close();
        }
        let mut batch = self.waiting.pop_front()?;
        self.is_proven &= self.link == link;
        (self.link, self.in_flight, batch.is_alone) = (link, self.in_flight + 1, !self.is_proven);
        if batch.epoch.replace(self.producer.epoch) != Some(self.producer.epoch) {
            batch.builder.seal(self.producer);
            batch.label = label(batch.partition(), batch.builder.sealed());
            if self.is_idempotent() {
                // Sequences wrap from the largest positive number to 0.
                self.producer.base_sequence =
                    self.producer.base_sequence.wrapping_add(batch.builder.count()) & i32::MAX;
            }
        }
        Some(batch)
    }

    /// Settles a batch in flight. A broken connection is an `error` too.
    pub(super) fn land(&mut self, mut batch: Box<Batch>, error: Option<ResponseError>, most_retries: u32) -> Verdict {
        use ResponseError::*;
        self.in_flight -= 1;
        let Some(error) = error.filter(|error| *error != DuplicateSequenceNumber) else {
            self.is_proven = self.waiting.front().is_none_or(|next| next.failures == 0);
            return Verdict::Stored(batch);
        };
        self.is_proven = false;
        let is_gap = self.is_idempotent()
            && matches!(error, OutOfOrderSequenceNumber | UnknownProducerId | InvalidProducerEpoch);
        // With nothing before it, the gap is a batch that was given up, or that the leader lost. No retry can close
        // that, so the sequences start over in a new epoch.
        let starts_over = is_gap && batch.is_alone;
        batch.failures += 1;
        if !(is_gap || error.is_retriable()) || (starts_over && self.producer.epoch == i16::MAX) {
            return Verdict::Failed(batch, error);
        }
        if starts_over {
            (self.producer.epoch, self.producer.base_sequence) = (self.producer.epoch + 1, 0);
        } else if !is_gap && batch.failures > most_retries {
            return Verdict::Failed(batch, error);
        }
        self.waiting.insert(self.waiting.partition_point(|earlier| earlier.serial < batch.serial), batch);
        Verdict::Kept
    }

    /// When the oldest message that is not in flight was handed over.
    pub(super) fn oldest_ns(&self) -> Option<u64> {
        self.waiting.front().or(self.open.as_ref()).map(|batch| batch.born_ns())
    }

    /// Takes the oldest batch that is not in flight.
    pub(super) fn give_up(&mut self) -> Option<Box<Batch>> {
        if self.waiting.is_empty() {
            self.close();
        }
        self.waiting.pop_front()
    }
}

#[cfg(test)]
mod tests;

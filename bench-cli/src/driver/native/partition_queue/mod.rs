//! One partition's batches: which may go next, under what sequence, and what an answer means. No I/O.

use std::collections::VecDeque;

use chronik_wire::batch::Producer;
use kafka_protocol::ResponseError;

use super::batch::{Batch, advanced};
use super::encoder::Encoder;

/// A broker recognises a retry of only this many of a producer's last batches.
const MOST_IDEMPOTENT_IN_FLIGHT: u32 = 5;

#[derive(Debug)]
pub(super) enum Verdict<'pool> {
    Stored(Box<Batch<'pool>>),
    Failed(Box<Batch<'pool>>, ResponseError),
    /// The queue keeps it for another try, after that many failures.
    Kept(u32),
}

#[derive(Debug)]
pub(super) struct PartitionQueue<'pool> {
    /// The batch that is being filled.
    pub(super) open: Option<Box<Batch<'pool>>>,
    /// It has lingered long enough.
    pub(super) is_ripe: bool,
    /// Its partition is in a link's list of those with something to send.
    pub(super) is_listed: bool,
    /// It is in a link's list of those with a batch that lingers.
    pub(super) is_lingering: bool,
    /// One of its batches is in the request that is being made.
    pub(super) is_in_request: bool,
    /// Its partition has yet to be added to the open transaction.
    pub(super) awaits_coordinator: bool,
    /// Only the coordinator can then give it a new epoch.
    pub(super) is_transactional: bool,
    /// Nothing is sent before this time.
    pub(super) rest_until_ns: u64,
    /// Full batches and those to be sent again, oldest first.
    waiting: VecDeque<Box<Batch<'pool>>>,
    in_flight: u32,
    /// Where those are.
    link: usize,
    /// For the next new batch.
    producer: Producer,
    /// The leader has just taken a batch of ours, and no retry waits. Until then batches go one at a time: a
    /// leader that does not know the producer would take a second batch ahead of a first that it refused.
    is_proven: bool,
}

impl<'pool> PartitionQueue<'pool> {
    pub(super) fn new(producer: Producer) -> Self {
        Self {
            open: None,
            is_ripe: false,
            is_listed: false,
            is_lingering: false,
            is_in_request: false,
            awaits_coordinator: false,
            is_transactional: false,
            rest_until_ns: 0,
            waiting: VecDeque::new(),
            in_flight: 0,
            link: 0,
            producer,
            is_proven: false,
        }
    }

    /// Under a new epoch, with nothing in flight.
    pub(super) fn start_over_as(&mut self, producer: Producer) {
        (self.producer, self.is_proven) = (producer, false);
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
    pub(super) fn next(&self, link: usize, now_ns: u64) -> Option<&Batch<'pool>> {
        self.first(link, now_ns).filter(|_| self.is_ripe || !self.waiting.is_empty())
    }

    /// The same, even if it still lingers.
    pub(super) fn first(&self, link: usize, now_ns: u64) -> Option<&Batch<'pool>> {
        let most = if self.is_proven && self.link == link { MOST_IDEMPOTENT_IN_FLIGHT } else { 1 };
        let is_held =
            now_ns < self.rest_until_ns || self.awaits_coordinator || (self.is_idempotent() && self.in_flight >= most);
        self.waiting.front().or(self.open.as_ref()).filter(|_| !is_held).map(|batch| &**batch)
    }

    /// The batches that are not in flight.
    pub(super) fn queued(&self) -> usize {
        self.waiting.len() + usize::from(self.open.is_some())
    }

    /// Whether its last batch went over another link.
    pub(super) fn has_moved_to(&self, link: usize) -> bool {
        self.link != link
    }

    /// Takes the batch that `next` or `first` gave, sealed.
    pub(super) fn depart(&mut self, link: usize, encoder: Option<&mut Encoder<'pool>>) -> Option<Box<Batch<'pool>>> {
        if self.waiting.is_empty() {
            self.close();
        }
        let mut batch = self.waiting.pop_front()?;
        self.is_proven &= self.link == link;
        (self.link, self.in_flight, batch.is_alone) = (link, self.in_flight + 1, !self.is_proven);
        if batch.sealed_as.is_none_or(|sealed_as| sealed_as.epoch != self.producer.epoch) {
            if let Some(encoder) = encoder {
                encoder.complete(&mut batch);
            }
            batch.seal(self.producer);
            self.producer = advanced(self.producer, batch.count());
        }
        Some(batch)
    }

    /// Settles a batch in flight. A broken connection is an `error` too.
    pub(super) fn land(
        &mut self,
        mut batch: Box<Batch<'pool>>,
        error: Option<ResponseError>,
        most_retries: u32,
    ) -> Verdict<'pool> {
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
        let is_retriable = error.is_retriable() || error == ConcurrentTransactions;
        if !(is_gap || is_retriable) || (starts_over && (self.is_transactional || self.producer.epoch == i16::MAX)) {
            return Verdict::Failed(batch, error);
        }
        if starts_over {
            (self.producer.epoch, self.producer.base_sequence) = (self.producer.epoch + 1, 0);
        } else if !is_gap && batch.failures > most_retries {
            return Verdict::Failed(batch, error);
        }
        let failures = batch.failures;
        self.requeue(batch);
        Verdict::Kept(failures)
    }

    /// Puts a batch that has been in flight, or a piece of one, in its place among those that wait.
    pub(super) fn requeue(&mut self, batch: Box<Batch<'pool>>) {
        let place = |batch: &Batch| (batch.serial, batch.records_before);
        self.waiting.insert(self.waiting.partition_point(|earlier| place(earlier) < place(&batch)), batch);
    }

    /// When the oldest message that is not in flight was handed over.
    pub(super) fn oldest_ns(&self) -> Option<u64> {
        self.waiting.front().or(self.open.as_ref()).map(|batch| batch.born_ns())
    }

    /// Takes the oldest batch that is not in flight.
    pub(super) fn give_up(&mut self) -> Option<Box<Batch<'pool>>> {
        if self.waiting.is_empty() {
            self.close();
        }
        self.waiting.pop_front()
    }
}

#[cfg(test)]
mod tests;

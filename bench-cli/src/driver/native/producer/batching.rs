//! Which partition and which batch a message goes to.

use chronik_wire::batch::{HEADER_BYTES, record_bytes};

use super::{JavaState, NativeProducer};
use crate::driver::Job;
use crate::driver::ledger::Ledger;
use crate::driver::native::MS;
use crate::driver::native::batch::Batch;
use crate::driver::native::deferred::Deferred;
use crate::driver::native::encoder::Encoder;
use crate::driver::sender::{Message, Supply};
use crate::load::{Step, Ticket};

/// The most that is made between two readings of the clock.
const BURST_MESSAGES: usize = 256;
const BURST_BYTES: usize = 64 << 10;
/// Deferred messages take no time to make, and many of them at once share a ticket.
const DEFERRED_BURST_MESSAGES: usize = 1 << 16;
/// The longest that batches are filled before acknowledgements are looked at again.
const PASS_NS: u64 = 100_000;

impl<'pool> NativeProducer<'pool> {
    /// Puts what is due into batches. Gives the pacer's last word, or `None` if there is no more room; and the time.
    pub(super) fn take_due(
        &mut self,
        supply: &mut Supply<'pool>,
        ledger: &mut Ledger<'_>,
        began_ns: u64,
    ) -> (Option<Step>, u64) {
        let Job { plan, timeline, .. } = ledger.job;
        let burst = (BURST_BYTES / plan.messages.size_bytes.max(1) as usize).clamp(1, BURST_MESSAGES);
        let deferred_bytes = self.encoder.as_ref().map(Encoder::message_bytes);
        let is_spread_at_once = self.java.is_none() && plan.pace.rate_limit == 0;
        let (end_ns, mut now_ns) = (timeline.end_ns(), began_ns);
        loop {
            let timestamp_ms = (timeline.to_wall_ns(now_ns) / MS) as i64;
            let room = ledger.in_flight.room();
            let taken = match deferred_bytes {
                Some(bytes) if is_spread_at_once => {
                    let defer = |ticket| self.defer(ticket, bytes, timestamp_ms);
                    supply.next_all(ledger, (now_ns, end_ns), DEFERRED_BURST_MESSAGES, defer)
                }
                Some(bytes) => (0..BURST_MESSAGES.min(room)).try_for_each(|_| {
                    let message = supply.next(ledger, now_ns, end_ns, |bytes| self.place(bytes))?;
                    self.defer(message.ticket, bytes, timestamp_ms);
                    Ok(())
                }),
                None => (0..burst.min(room)).try_for_each(|_| {
                    let message = supply.next(ledger, now_ns, end_ns, |bytes| self.place(bytes))?;
                    self.add(message, timestamp_ms);
                    Ok(())
                }),
            };
            if taken.is_err() || ledger.in_flight.room() == 0 {
                return (taken.err(), now_ns);
            }
            now_ns = ledger.now_ns();
            if now_ns >= began_ns + PASS_NS {
                return (Some(Step::Send { due_ns: now_ns }), now_ns);
            }
        }
    }

    /// The partition for a message without a key, if the run is like Java.
    #[inline(always)]
    fn place(&mut self, value_bytes: usize) -> Option<u32> {
        let JavaState { partitioner, estimate } = self.java.as_mut()?;
        let value_bytes = value_bytes + self.header_bytes;
        let (queues, network, before) = (&self.queues, &self.network, partitioner.partition);
        let has_room = |partition: u32| {
            queues[partition as usize]
                .open
                .as_ref()
                .is_some_and(|batch| batch.has_room(None, value_bytes, self.batch_bytes))
        };
        let was_full = !has_room(before);
        if partitioner.is_due(!was_full) {
            partitioner.switch(|partition| network.has_leader(partition).then(|| queues[partition as usize].queued()));
        }
        let partition = partitioner.partition;
        let record_bytes = (record_bytes(0, None, value_bytes) as f32 * estimate.factor()).ceil() as usize;
        partitioner.count(record_bytes + if has_room(partition) { 0 } else { HEADER_BYTES });
        if was_full {
            self.close_batch(before);
        }
        Some(partition)
    }

    #[inline(always)]
    fn add(&mut self, Message { ticket, key, payload, stamp }: Message<'_>, timestamp_ms: i64) {
        let (key, queue) = (key.as_ref().map(|key| &key[..]), &mut self.queues[ticket.partition as usize]);
        let content_bytes = payload.len() + self.header_bytes;
        let batch = match &mut queue.open {
            Some(batch) if batch.has_room(key.map(<[u8]>::len), content_bytes, self.batch_bytes) => batch,
            _ => {
                let begun = self.begin_batch(ticket.partition, ticket.sent_ns);
                self.queues[ticket.partition as usize].open.insert(begun)
            }
        };
        batch.push(timestamp_ms, key, Some(payload), self.headers.as_ref());
        if let Some(stamp) = stamp {
            stamp.write(batch.builder.last_value(payload.len()));
        }
        batch.add_ticket(ticket);
    }

    /// Counts a ticket's messages into batches, which get their records when they leave.
    #[inline]
    fn defer(&mut self, ticket: Ticket, message_bytes: usize, timestamp_ms: i64) {
        let (content_bytes, mut left) = (message_bytes + self.header_bytes, ticket.count);
        while left > 0 {
            let batch = match &mut self.queues[ticket.partition as usize].open {
                Some(batch) if batch.has_room(None, content_bytes, self.batch_bytes) => batch,
                _ => {
                    let begun = self.begin_batch(ticket.partition, ticket.sent_ns);
                    self.queues[ticket.partition as usize].open.insert(begun)
                }
            };
            let deferred = batch.deferred.get_or_insert_with(|| Deferred::new(timestamp_ms));
            let count = deferred.add(left, timestamp_ms, content_bytes, self.batch_bytes);
            batch.add_ticket(Ticket { count, bytes: u64::from(count) * message_bytes as u64, ..ticket });
            left -= count;
        }
    }

    /// A partition's open batch, if it has one, is full.
    fn close_batch(&mut self, partition: u32) {
        if self.queues[partition as usize].open.is_some() {
            self.queues[partition as usize].close();
            self.offer(partition);
        }
    }

    fn begin_batch(&mut self, partition: u32, now_ns: u64) -> Box<Batch<'pool>> {
        self.close_batch(partition);
        if self.transaction.as_mut().is_some_and(|transaction| transaction.begin_using(partition)) {
            self.queues[partition as usize].awaits_coordinator = true;
        }
        let mut batch = self.batch_pool.take();
        batch.size_factor = self.java.as_ref().map(|java| java.estimate.factor());
        self.lingering.push_back((now_ns + self.linger_ns, partition, batch.serial));
        self.offer_lingering(partition);
        batch
    }
}

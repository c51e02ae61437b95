//! Which partition and which batch a message goes to.

use chronik_wire::batch::{HEADER_BYTES, record_bytes};

use super::{JavaState, NativeProducer};
use crate::driver::native::batch::Batch;
use crate::driver::sender::Message;

impl NativeProducer {
    /// The partition for a message without a key, if the run is like Java.
    #[inline(always)]
    pub(super) fn place(&mut self, value_bytes: usize) -> Option<u32> {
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
    pub(super) fn add(&mut self, Message { ticket, key, payload, stamp }: Message<'_>, timestamp_ms: i64) {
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

    /// A partition's open batch, if it has one, is full.
    fn close_batch(&mut self, partition: u32) {
        if self.queues[partition as usize].open.is_some() {
            self.queues[partition as usize].close();
            self.offer(partition);
        }
    }

    fn begin_batch(&mut self, partition: u32, now_ns: u64) -> Box<Batch> {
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

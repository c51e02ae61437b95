//! Batches that have landed keep their memory for the next ones, within a bound.

use chronik_wire::codec::Codec;

use super::batch::Batch;
use crate::plan::Plan;

/// What a message takes besides its payload: its key, its framing and its ticket.
const OVERHEAD_BYTES: u64 = 100;

#[derive(Debug)]
pub(super) struct BatchPool<'pool> {
    codec: Codec,
    is_transactional: bool,
    /// The last one is the likeliest to be in the processor's cache.
    #[expect(clippy::vec_box, reason = "a batch moves between queues and requests")]
    batches: Vec<Box<Batch<'pool>>>,
    serial: u64,
    /// Of all batches, spare or in use, when each was last here. Without a bound, every one of them could
    /// grow to the largest size.
    memory_bytes: usize,
    most_bytes: usize,
}

impl<'pool> BatchPool<'pool> {
    pub(super) fn new(codec: Codec, plan: &Plan) -> Self {
        let in_flight = plan
            .pace
            .concurrency
            .div_ceil(u64::from(plan.producers.per_topic.max(1)) * u64::from(plan.topics.count.max(1)));
        let most_bytes = 4
            * (in_flight * (plan.messages.size_bytes + plan.messages.header_bytes() + OVERHEAD_BYTES)
                + plan.producers.batch_bytes);
        Self {
            codec,
            is_transactional: plan.producers.transactions.is_some(),
            batches: Vec::new(),
            serial: 0,
            memory_bytes: 0,
            most_bytes: most_bytes.max(1 << 20) as usize,
        }
    }

    pub(super) fn take(&mut self) -> Box<Batch<'pool>> {
        let mut batch = self.batches.pop().unwrap_or_else(|| Batch::new(self.codec));
        batch.builder.set_transactional(self.is_transactional);
        self.serial += 1;
        batch.serial = self.serial;
        batch
    }

    pub(super) fn keep(&mut self, mut batch: Box<Batch<'pool>>) {
        self.memory_bytes -= batch.counted_bytes;
        batch.counted_bytes = batch.memory_bytes();
        if self.memory_bytes + batch.counted_bytes <= self.most_bytes {
            self.memory_bytes += batch.counted_bytes;
            batch.clear();
            self.batches.push(batch);
        }
    }
}

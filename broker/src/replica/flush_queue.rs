//! The partitions that wait for a thread to flush them, longest waiting first.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::Partition;

#[derive(Default)]
pub(super) struct FlushQueue {
    waiting: Mutex<VecDeque<Arc<Partition>>>,
    has_more: Condvar,
}

impl FlushQueue {
    pub(super) fn push(&self, partition: Arc<Partition>) {
        self.push_for_caller(partition);
        self.has_more.notify_one();
    }

    /// For a thread that goes on to take from the queue. Under steady writes one flush follows another, and waking a
    /// second thread for each would only add to their latency.
    pub(super) fn push_for_caller(&self, partition: Arc<Partition>) {
        self.waiting.lock().push_back(partition);
    }

    /// Waits for one.
    pub(super) fn take(&self) -> Arc<Partition> {
        let mut waiting = self.waiting.lock();
        self.has_more.wait_while(&mut waiting, |waiting| waiting.is_empty());
        waiting.pop_front().expect("the queue is not empty")
    }

    #[cfg(test)]
    pub(super) fn try_take(&self) -> Option<Arc<Partition>> {
        self.waiting.lock().pop_front()
    }
}

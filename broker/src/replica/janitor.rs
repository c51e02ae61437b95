//! Retention: removes old segments, by each topic's settings and by the node's disk budget. It
//! has its own thread, because freeing a large file is slow.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::Replicas;
use super::partition::Partition;
use crate::ids::{Offset, wall_clock_ms};
use crate::log::{Log, retention};

/// Between passes while over budget, so that a stuck high watermark does not make this spin.
const PAUSE: Duration = Duration::from_millis(10);

pub(super) fn run(replicas: &Replicas, over_budget: &mpsc::Receiver<()>, check_interval: Duration) {
    let mut checked_at = Instant::now();
    while over_budget.recv_timeout(check_interval.min(Duration::from_secs(1)))
        != Err(mpsc::RecvTimeoutError::Disconnected)
    {
        let mut partitions = replicas.all();
        partitions.retain(|partition| !partition.is_internal);
        if checked_at.elapsed() >= check_interval {
            checked_at = Instant::now();
            for partition in &partitions {
                partition.trim(|log| retention::expired_below(log.segments(), &partition.settings, wall_clock_ms()));
            }
        }
        if let Some(budget) = replicas.around.disk_budget_bytes {
            shrink(&partitions, || replicas.around.storage.used_bytes(), budget);
        }
        std::thread::sleep(PAUSE);
    }
}

/// Takes the oldest segment of the largest log, until there is some room under the budget.
fn shrink(partitions: &[Arc<Partition>], used_bytes: impl Fn() -> u64, budget: u64) {
    if used_bytes() <= budget {
        return;
    }
    let size = |number: usize| (partitions[number].state.lock().log.size_bytes(), Reverse(number));
    let mut largest: BinaryHeap<_> = (0..partitions.len()).map(size).collect();
    while used_bytes() > budget - budget / 32 {
        let Some((_, Reverse(number))) = largest.pop() else { return };
        if partitions[number].trim(|log| log.segments().next().map(|oldest| oldest.end)) {
            largest.push(size(number));
        }
    }
}

impl Partition {
    /// Removes the segments below the offset that `below` picks. True if any went.
    fn trim(&self, below: impl FnOnce(&Log) -> Option<Offset>) -> bool {
        let removed = {
            let mut state = self.state.lock();
            let high_watermark = state.high_watermark;
            below(&state.log).map_or(Ok(Vec::new()), |offset| state.log.remove_below(offset, high_watermark))
        };
        removed
            .inspect_err(|error| tracing::error!("{}: retention failed: {error}", self.name))
            .is_ok_and(|files| !files.is_empty())
    }
}

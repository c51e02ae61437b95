//! Retention and compaction. Each has its own thread, because freeing or rewriting a large file is slow.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::Replicas;
use super::partition::{Partition, Role, State};
use crate::ids::{Offset, wall_clock_ms};
use crate::log::compaction::{self, LogAccess};
use crate::log::{Log, retention};

/// Between passes while over budget, so that a stuck high watermark does not make this spin.
const PAUSE: Duration = Duration::from_millis(10);

/// Removes old segments: by each topic's settings, below what was deleted, and by the node's disk budget.
pub(super) fn run_retention(replicas: &Replicas, over_budget: &mpsc::Receiver<()>, check_interval: Duration) {
    let mut checked_at = Instant::now();
    while over_budget.recv_timeout(replicas.round_interval(check_interval).saturating_sub(checked_at.elapsed()))
        != Err(mpsc::RecvTimeoutError::Disconnected)
    {
        let mut partitions = replicas.all();
        partitions.retain(|partition| !partition.is_internal);
        if checked_at.elapsed() >= replicas.round_interval(check_interval) {
            checked_at = Instant::now();
            let now_ms = wall_clock_ms();
            for partition in &partitions {
                partition.trim(|state| {
                    let expired = state
                        .settings
                        .deletes
                        .then(|| retention::expired_below(state.log.segments(), &state.settings, now_ms));
                    expired.flatten().max(Some(state.deleted_below).filter(|offset| *offset > state.log.start()))
                });
            }
        }
        if let Some(budget) = replicas.around.disk_budget_bytes {
            shrink(&partitions, || replicas.around.storage.used_bytes(), budget);
        }
        std::thread::sleep(PAUSE);
    }
}

/// Closes segments that are old enough, and compacts the logs that want it.
pub(super) fn run_compaction(replicas: &Replicas, check_interval: Duration) {
    loop {
        std::thread::sleep(replicas.round_interval(check_interval));
        for partition in replicas.all() {
            if let Err(error) = partition.compact(wall_clock_ms()).or_else(|error| match error.kind() {
                io::ErrorKind::Interrupted => Ok(()),
                _ => Err(error),
            }) {
                tracing::error!("{}: compaction failed: {error}", partition.name);
            }
        }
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
        if partitions[number].trim(|state| state.log.segments().next().map(|oldest| oldest.end)) {
            largest.push(size(number));
        }
    }
}

impl LogAccess for Partition {
    fn with_log<T>(&self, step: impl FnOnce(&mut Log) -> io::Result<T>) -> io::Result<T> {
        let mut state = self.state.lock();
        if matches!(state.role, Role::Closed) { Err(io::ErrorKind::Interrupted.into()) } else { step(&mut state.log) }
    }
}

impl Partition {
    /// Removes the segments below the offset that `below` picks. True if any went.
    fn trim(&self, below: impl FnOnce(&State) -> Option<Offset>) -> bool {
        let removed = {
            let mut state = self.state.lock();
            let high_watermark = state.high_watermark;
            below(&state).map_or(Ok(Vec::new()), |offset| state.log.remove_below(offset, high_watermark))
        };
        removed
            .inspect_err(|error| tracing::error!("{}: retention failed: {error}", self.name))
            .is_ok_and(|files| !files.is_empty())
    }

    pub(super) fn compact(&self, now_ms: i64) -> io::Result<()> {
        let mut state = self.state.lock();
        let settings = state.settings;
        state.log.roll_if_older(settings.segment_ms, now_ms)?;
        let due =
            settings.compacts.then(|| compaction::due(&state.log, &settings, state.high_watermark, now_ms)).flatten();
        drop(state);
        due.map_or(Ok(()), |segments| compaction::compact(self, &segments, &settings, now_ms))
    }
}

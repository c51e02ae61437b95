//! Applies the snapshot and purge policy to a running Raft node.

use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use tokio::time::timeout;

use super::Inner;
use super::policy;
use super::types::Types;

/// The thresholds of time are looked at this often when nothing else happens.
const IDLE_CHECK: Duration = Duration::from_millis(500);

pub(super) async fn run(quorum: &Inner) -> Result<(), Fatal<Types>> {
    let (Inner { raft, machine, store, dialer, .. }, config) = (quorum, &quorum.dialer.config);
    let mut metrics = raft.metrics();
    let (mut snapshot_asked_at, mut wanted) = (None, (None, 0));
    loop {
        let (applied, saved, replication) = {
            let metrics = metrics.borrow_watched();
            metrics.running_state.clone()?;
            (metrics.last_applied, metrics.snapshot, metrics.replication.clone().unwrap_or_default())
        };
        // openraft ignores a request while it builds a snapshot, so ask again once that is done.
        if policy::is_snapshot_due(machine.since_snapshot(), config.snapshot_thresholds)
            && machine.is_caught_up_with(saved)
            && snapshot_asked_at.replace(saved) != Some(saved)
        {
            raft.trigger().snapshot().await?;
        }
        if let Some(index) = saved.filter(|_| saved <= applied).map(|id| id.index) {
            if wanted.0 != saved {
                let tail = |sizes: &mut dyn Iterator<Item = u64>| {
                    policy::entries_to_keep(config.catch_up, machine.counters().snapshot_bytes, sizes)
                };
                wanted = (saved, index.saturating_sub(store.with_sizes_back_from(index, tail)));
            }
            let followers = replication.iter().map(|(id, matched)| (*id, matched.map_or(0, |id| id.index)));
            let point = dialer.purger.lock().advance(wanted.1, followers, Instant::now());
            if let Some(point) = point {
                raft.trigger().purge_log(point).await?;
            }
        }
        if let Ok(Err(_)) = timeout(IDLE_CHECK, metrics.changed()).await {
            return Err(Fatal::Stopped);
        }
    }
}

//! Applies the snapshot and purge policy to a running Raft node.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use tokio::time::timeout;

use super::machine::Machine;
use super::policy::{self, Follower};
use super::types::{Raft, Types};
use crate::config::Config;

/// The thresholds of time are looked at this often when nothing else happens.
const IDLE_CHECK: Duration = Duration::from_millis(500);

pub(super) async fn run(raft: Raft, machine: Machine, config: Arc<Config>) -> Result<(), Fatal<Types>> {
    let mut metrics = raft.metrics();
    let mut behind_since: HashMap<u64, Instant> = HashMap::new();
    let (mut snapshot_asked_at, mut purge_asked_at) = (None, None);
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
        if let Some(older) = machine.older_snapshot_index() {
            let matched = replication.iter().map(|(id, matched)| (*id, matched.map_or(0, |id| id.index)));
            let behind: HashMap<_, _> = matched.filter(|(_, index)| *index < older).collect();
            behind_since.retain(|id, _| behind.contains_key(id));
            let followers = behind.into_iter().map(|(id, matched_index)| Follower {
                matched_index,
                behind_for: behind_since.entry(id).or_insert_with(Instant::now).elapsed(),
            });
            let point = policy::purge_point(older, followers, config.purge_timeout);
            if point > 0 && Some(point) > purge_asked_at && Some(point) <= saved.min(applied).map(|id| id.index) {
                purge_asked_at = Some(point);
                raft.trigger().purge_log(point).await?;
            }
        }
        if let Ok(Err(_)) = timeout(IDLE_CHECK, metrics.changed()).await {
            return Err(Fatal::Stopped);
        }
    }
}

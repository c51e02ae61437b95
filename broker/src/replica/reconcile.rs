//! Keeps a node's replicas in step with the controller: takes roles from each new image, and asks
//! for changes to in-sync sets.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, sleep_until};

use super::fetcher::Fetcher;
use super::messages::Changed;
use super::{Partition, Replicas};
use crate::ids::{BrokerEpoch, NodeId, PartitionId};
use crate::log::Log;
use crate::metadata::controller::Command;
use crate::quorum::Quorum;

pub(super) const REVIEW_INTERVAL: Duration = Duration::from_millis(500);
const REVIEW_PAUSE: Duration = Duration::from_millis(10);
const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(2);

/// Logs that another thread is deleting.
struct Removal {
    partitions: Vec<PartitionId>,
    task: JoinHandle<()>,
}

impl Removal {
    fn start(logs: Vec<(PartitionId, Log)>) -> Self {
        let partitions = logs.iter().map(|(id, _)| *id).collect();
        let task = spawn_blocking(|| {
            for error in logs.into_iter().filter_map(|(_, log)| log.destroy().err()) {
                tracing::warn!("cannot remove the files of a partition that was deleted or moved: {error}");
            }
        });
        Self { partitions, task }
    }
}

/// Call this only once the quorum's image holds the node's registration as `broker_epoch`. An older image
/// could still name the node as a leader, with records that it has lost.
pub(crate) async fn follow_metadata(replicas: Arc<Replicas>, quorum: Quorum, broker_epoch: BrokerEpoch) {
    let mut fetchers: HashMap<NodeId, Arc<Changed>> = HashMap::new();
    let mut fetcher_for = |leader| {
        let start = || {
            let changed = Arc::default();
            let (replicas, quorum) = (Arc::clone(&replicas), quorum.clone());
            tokio::spawn(Fetcher { replicas, quorum, broker_epoch, leader, changed: Arc::clone(&changed) }.run());
            changed
        };
        Arc::clone(fetchers.entry(leader).or_insert_with(start))
    };
    let mut images = quorum.images();
    let mut removals: Vec<Removal> = Vec::new();
    loop {
        let image = images.borrow_and_update().clone();
        removals.retain(|removal| !removal.task.is_finished());
        // A replica that comes back gets the directory of the log that is being removed.
        let is_in_the_way =
            |removal: &mut Removal| removal.partitions.iter().any(|id| replicas.is_assigned(&image, *id));
        for removal in removals.extract_if(.., is_in_the_way).collect::<Vec<_>>() {
            let _ = removal.task.await;
        }
        let doomed = replicas.adopt(image, Instant::now(), &mut fetcher_for);
        if !doomed.is_empty() {
            removals.push(Removal::start(doomed));
        }
        if images.changed().await.is_err() {
            return;
        }
    }
}

pub(crate) async fn maintain_in_sync_sets(replicas: Arc<Replicas>, quorum: Quorum, max_lag: Duration) {
    let mut round_at = tokio::time::Instant::now();
    loop {
        let partitions = tokio::select! {
            () = sleep_until(round_at) => {
                round_at = tokio::time::Instant::now() + replicas.round_interval(REVIEW_INTERVAL);
                replicas.all()
            }
            () = replicas.around.to_review.wait() => replicas.take_to_review(),
        };
        if let Some(command) = replicas.review(&partitions, max_lag, Instant::now()) {
            // The outcome arrives with the image. A change that got lost is proposed again.
            if let Err(refusal) = quorum.change(command, CONTROLLER_TIMEOUT).await {
                tracing::warn!("cannot change in-sync sets: {refusal}");
            }
        }
        sleep(REVIEW_PAUSE).await;
    }
}

impl Replicas {
    pub(super) fn take_to_review(&self) -> Vec<Arc<Partition>> {
        let mut ids = Vec::new();
        self.around.to_review.move_to(&mut ids);
        ids.into_iter().filter_map(|id| self.get(id)).collect()
    }

    /// What to ask the controller for, if any of these partitions wants another in-sync set.
    pub(super) fn review(&self, partitions: &[Arc<Partition>], max_lag: Duration, now: Instant) -> Option<Command> {
        let image = self.image();
        let changes: Vec<_> =
            partitions.iter().filter_map(|partition| partition.review(&image, max_lag, now)).collect();
        (!changes.is_empty()).then_some(Command::ChangeInSync { leader: self.around.me, changes })
    }
}

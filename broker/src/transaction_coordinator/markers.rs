//! Gets a transaction's marker into each of its partitions.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use tokio::time::{Instant, sleep};

use super::{PAUSE, TransactionCoordinator, WRITE_TIMEOUT};
use crate::ids::{NodeId, PartitionId, wall_clock_ms};
use crate::transaction::Ending;

/// After this, the coordinator's tick begins anew.
const RETRY_TIME: Duration = Duration::from_secs(1);

impl TransactionCoordinator {
    /// To partitions that this node leads. Gives the outcome for each, once it is committed.
    pub(crate) async fn write_markers(
        &self,
        ending: Ending,
        partitions: &[PartitionId],
    ) -> Vec<Result<(), ResponseError>> {
        let (now_ms, deadline) = (wall_clock_ms(), Instant::now() + WRITE_TIMEOUT);
        let write = |id| self.replicas.get(id).ok_or(ResponseError::NotLeaderOrFollower)?.write_marker(ending, now_ms);
        let commits: Vec<_> = partitions.iter().copied().map(write).collect();
        join_all(commits.into_iter().map(|commit| async { commit?.wait(deadline).await })).await
    }

    /// Gives the partitions that still lack the marker.
    async fn send_to(&self, leader: Option<NodeId>, ending: Ending, partitions: Vec<PartitionId>) -> Vec<PartitionId> {
        let outcomes = match leader {
            Some(node) if node == self.config.node_id => Some(self.write_markers(ending, &partitions).await),
            Some(node) => self.peers.write_markers(&self.replicas.image(), node, ending, &partitions).await,
            None => None,
        };
        let Some(outcomes) = outcomes else { return partitions };
        partitions.into_iter().zip(outcomes).filter(|(_, outcome)| outcome.is_err()).map(|(id, _)| id).collect()
    }

    /// Whether all have it now. A partition that has been deleted needs none.
    pub(super) async fn send_markers(&self, ending: Ending, mut left: Vec<PartitionId>) -> bool {
        let began = Instant::now();
        while began.elapsed() < RETRY_TIME {
            let (image, mut by_leader) = (self.replicas.image(), BTreeMap::<_, Vec<_>>::new());
            for (id, state) in left.into_iter().filter_map(|id| Some((id, image.partition(id)?))) {
                by_leader.entry(state.leader).or_default().push(id);
            }
            left =
                join_all(by_leader.into_iter().map(|(leader, ids)| self.send_to(leader, ending, ids))).await.concat();
            if left.is_empty() {
                return true;
            }
            sleep(PAUSE).await;
        }
        false
    }
}

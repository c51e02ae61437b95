//! Tells when a cluster and its clients have got over a fault that still holds.

use std::time::{Duration, Instant};

use chronik_client::{PartitionId, Placement};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest, TopicName};
use tokio::time::{sleep, timeout};

use super::cluster_view::{ClusterView, Leaderships};

/// For the producers to find the new leaders. A partition may get no messages at all.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// Then the load shows how the cluster does without the nodes.
const CALM: Duration = Duration::from_secs(1);
const LATEST: i64 = -1;

/// A partition whose last replicas are faulty has no leader, and keeps them in its in-sync set.
fn does_without(partition: &Placement, faulty: &[i32]) -> bool {
    partition.leader < 0 || partition.in_sync.iter().all(|id| !faulty.contains(id))
}

impl ClusterView<'_> {
    async fn end_offset(self, id: &PartitionId) -> Option<i64> {
        let leader = self.cluster.node(self.partitions().await?.get(id)?.leader)?.kafka_address?;
        let partition = ListOffsetsPartition::default().with_partition_index(id.1).with_timestamp(LATEST);
        let topic =
            ListOffsetsTopic::default().with_name(TopicName(id.0.clone().into())).with_partitions(vec![partition]);
        let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
        let response =
            timeout(self.timing().read_timeout, self.client.call(&leader, &request, 1..=7)).await.ok()?.ok()?;
        response.topics.first()?.partitions.first().filter(|found| found.error_code == 0).map(|found| found.offset)
    }

    async fn until_written(self, id: &PartitionId, deadline: Instant) {
        let mut first = None;
        while Instant::now() < deadline {
            match self.end_offset(id).await {
                Some(now) if now > *first.get_or_insert(now) => return,
                _ => self.pause().await,
            }
        }
    }

    /// Until others lead what the `faulty` nodes led `before`, nothing waits for them, and messages arrive again.
    pub(super) async fn absorb(self, faulty: &[i32], before: &Leaderships) -> Result<(), String> {
        if self.brokers().is_empty() {
            return Ok(());
        }
        if let Some(term) = before.quorum_term {
            self.until_leader_after(term).await?;
        }
        let moved = async || {
            let partitions = self.partitions().await.filter(|all| all.values().all(|one| does_without(one, faulty)));
            partitions.ok_or("the partitions did not give the node up".to_owned())
        };
        let (partitions, deadline) = (self.insist(moved).await?, Instant::now() + WRITE_TIMEOUT);
        for (id, _) in partitions.iter().filter(|(id, now)| now.leader >= 0 && before.partitions.contains_key(id)) {
            self.until_written(id, deadline).await;
        }
        sleep(CALM).await;
        Ok(())
    }
}

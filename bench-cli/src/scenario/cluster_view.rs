//! Watches the cluster after a step, more closely than the probe does.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use chronik_client::{Client, Connector};
use futures_util::future::join_all;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition as Partition;
use kafka_protocol::messages::{BrokerId, MetadataRequest, TopicName};
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, Node, NodeStatus};
use crate::quorum::Quorum;

/// How often it looks, and so how exact its times are.
pub(super) const PERIOD: Duration = Duration::from_millis(10);
const READ_TIMEOUT: Duration = Duration::from_millis(500);
/// A fault that has been undone for this long will cause no new leader any more.
const AFTERMATH: Duration = Duration::from_secs(3);

pub(super) fn ms_since(began: Instant) -> f64 {
    began.elapsed().as_micros() as f64 / 1e3
}

#[derive(Clone, Copy)]
pub(super) struct ClusterView<'a> {
    pub(super) cluster: &'a dyn Cluster,
    pub(super) connector: &'a Connector,
    pub(super) topics: &'a [String],
}

/// A topic's place among the run's, and a partition's number.
type PartitionId = (usize, i32);

/// What some nodes led before a fault.
pub(super) struct Leaderships {
    quorum_term: Option<u64>,
    /// Each partition's leader epoch.
    partitions: BTreeMap<PartitionId, i32>,
}

impl ClusterView<'_> {
    pub(super) fn nodes(self, is_wanted: impl Fn(&Node) -> bool) -> Vec<Node> {
        self.cluster.nodes().into_iter().filter(is_wanted).collect()
    }

    pub(super) fn healthy(self) -> Vec<Node> {
        self.nodes(|node| node.condition.is_healthy())
    }

    /// The brokers that no fault holds, as `host:port`.
    pub(super) fn brokers(self) -> Vec<String> {
        self.healthy().into_iter().filter_map(|node| node.kafka_address).collect()
    }

    pub(super) fn quorum_through(self, broker: &str) -> Quorum {
        Quorum(Client::new(self.connector.clone(), broker))
    }

    pub(super) async fn status(self, id: i32) -> Option<NodeStatus> {
        timeout(READ_TIMEOUT, self.cluster.status(id)).await.ok()?
    }

    /// Of each healthy node that answers, with its id.
    async fn statuses(self) -> impl Iterator<Item = (i32, NodeStatus)> {
        let read = async |node: Node| Some((node.id, self.status(node.id).await?));
        join_all(self.healthy().into_iter().map(read)).await.into_iter().flatten()
    }

    /// The partitions of the run's topics as one broker knows them. `None` unless it knows every topic.
    async fn partitions_at(self, address: &str) -> Option<BTreeMap<PartitionId, Partition>> {
        let names = || self.topics.iter().map(|name| Some(TopicName(name.clone().into())));
        let wanted = names().map(|name| MetadataRequestTopic::default().with_name(name)).collect();
        let request = MetadataRequest::default().with_topics(Some(wanted)).with_allow_auto_topic_creation(false);
        let ask = async { self.connector.connect(address).await.ok()?.call(&request).await.ok() };
        let topics = timeout(READ_TIMEOUT, ask).await.ok()??.topics;
        let mut listed: BTreeMap<_, _> = topics.into_iter().map(|topic| (topic.name, topic.partitions)).collect();
        let mut all = BTreeMap::new();
        for (place, name) in names().enumerate() {
            let partitions = listed.remove(&name).filter(|partitions| !partitions.is_empty())?;
            all.extend(partitions.into_iter().map(|partition| ((place, partition.partition_index), partition)));
        }
        Some(all)
    }

    pub(super) async fn partitions(self) -> Option<BTreeMap<PartitionId, Partition>> {
        self.partitions_at(&fastrand::choice(self.brokers())?).await
    }

    pub(super) async fn leaderships(self, ids: &[i32]) -> Leaderships {
        let leaders = self.statuses().await.filter(|(id, status)| status.leader == Some(*id));
        let terms = leaders.filter(|(id, _)| ids.contains(id)).filter_map(|(_, status)| status.term);
        let led =
            self.partitions().await.into_iter().flatten().filter(|(_, partition)| ids.contains(&partition.leader_id.0));
        Leaderships {
            quorum_term: terms.max(),
            partitions: led.map(|(id, partition)| (id, partition.leader_epoch)).collect(),
        }
    }

    /// Milliseconds from `began` until `has_come`. `None` if the nodes recovered and it did not.
    async fn until(self, ids: &[i32], began: Instant, has_come: impl AsyncFn() -> bool) -> Option<f64> {
        let mut faulty_at = Instant::now();
        while faulty_at.elapsed() < AFTERMATH {
            if has_come().await {
                return Some(ms_since(began));
            }
            if !self.nodes(|node| ids.contains(&node.id) && !node.condition.is_healthy()).is_empty() {
                faulty_at = Instant::now();
            }
            sleep(PERIOD.max(began.elapsed() / 100)).await;
        }
        None
    }

    pub(super) async fn new_quorum_leader(self, ids: &[i32], before: &Leaderships, began: Instant) -> Option<f64> {
        let term = before.quorum_term?;
        let is_new = |(_, status): (i32, NodeStatus)| status.term > Some(term) && status.leader.is_some();
        self.until(ids, began, async || self.statuses().await.any(is_new)).await
    }

    pub(super) async fn new_partition_leaders(self, ids: &[i32], before: &Leaderships, began: Instant) -> Option<f64> {
        before.partitions.first_key_value()?;
        let has_moved = |(id, now): (&PartitionId, &Partition)| {
            before.partitions.get(id).is_none_or(|epoch| now.leader_epoch > *epoch && now.leader_id.0 >= 0)
        };
        self.until(ids, began, async || self.partitions().await.is_some_and(|all| all.iter().all(has_moved))).await
    }

    /// The last entry that any healthy node has replayed.
    pub(super) async fn applied_index(self) -> i64 {
        self.statuses().await.filter_map(|(_, status)| status.applied_index).fold(0, i64::max)
    }

    /// The node's status, if it has replayed up to `index` and is in sync for the topics.
    pub(super) async fn caught_up(self, node: Node, index: i64) -> Option<NodeStatus> {
        let status = self.status(node.id).await?;
        let is_current = status.is_serving && status.applied_index >= Some(index);
        let (true, Some(address)) = (is_current, node.kafka_address) else { return is_current.then_some(status) };
        let id = BrokerId(node.id);
        let is_in_sync = |partition: &Partition| {
            !partition.replica_nodes.contains(&id) || (partition.isr_nodes.contains(&id) && partition.leader_id.0 >= 0)
        };
        self.partitions_at(&address).await?.values().all(is_in_sync).then_some(status)
    }
}

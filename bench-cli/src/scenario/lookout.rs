//! Watches the cluster after a step, more closely than the probe does.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use chronik_broker::metrics as names;
use chronik_wire::client::Connection;
use futures_util::future::join_all;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition as Partition;
use kafka_protocol::messages::{BrokerId, MetadataRequest, TopicName};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, Condition, Place};
use crate::probe::{Metrics, scrape};

/// How often it looks, and so how exact its times are.
pub(super) const PERIOD: Duration = Duration::from_millis(10);
const READ_PATIENCE: Duration = Duration::from_millis(500);
/// A fault that has been undone for this long will cause no new leader any more.
const AFTERMATH: Duration = Duration::from_secs(3);

pub(super) fn ms_since(began: Instant) -> f64 {
    began.elapsed().as_micros() as f64 / 1e3
}

#[derive(Clone, Copy)]
pub(super) struct Lookout<'a> {
    pub(super) cluster: &'a Mutex<Cluster>,
    pub(super) topics: &'a [String],
}

/// A topic's place among the run's, and a partition's number.
type PartitionId = (usize, i32);

/// What some nodes led before a fault.
pub(super) struct Leaderships {
    quorum_term: Option<f64>,
    /// Each partition's leader epoch.
    partitions: BTreeMap<PartitionId, i32>,
}

impl Lookout<'_> {
    pub(super) fn places(self, is_wanted: impl Fn(Place, Condition) -> bool) -> Vec<Place> {
        let cluster = self.cluster.lock();
        cluster.nodes.iter().filter(|node| is_wanted(node.place, node.condition)).map(|node| node.place).collect()
    }

    pub(super) fn well(self) -> Vec<Place> {
        self.places(|_, condition| condition.is_well())
    }

    /// The brokers that no fault holds, as `host:port`.
    pub(super) fn brokers(self) -> Vec<String> {
        self.well().iter().filter_map(Place::kafka_address).collect()
    }

    pub(super) async fn metrics(place: Place) -> Option<Metrics> {
        timeout(READ_PATIENCE, scrape(&place.metrics_address())).await.ok()?
    }

    async fn all_metrics(self) -> impl Iterator<Item = (i32, Metrics)> {
        let read = async |place: Place| Some((place.id, Self::metrics(place).await?));
        join_all(self.well().into_iter().map(read)).await.into_iter().flatten()
    }

    /// The partitions of the run's topics as one broker knows them. `None` unless it knows every topic.
    async fn partitions_at(self, address: &str) -> Option<BTreeMap<PartitionId, Partition>> {
        let names = || self.topics.iter().map(|name| Some(TopicName(name.clone().into())));
        let wanted = names().map(|name| MetadataRequestTopic::default().with_name(name)).collect();
        let request = MetadataRequest::default().with_topics(Some(wanted)).with_allow_auto_topic_creation(false);
        let ask = async { Connection::open(address).await.ok()?.call(&request).await.ok() };
        let topics = timeout(READ_PATIENCE, ask).await.ok()??.topics;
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
        let leaders = self.all_metrics().await.filter(|(id, own)| own.get(names::LEADER) == Some((*id).into()));
        let terms = leaders.filter(|(id, _)| ids.contains(id)).filter_map(|(_, own)| own.get(names::TERM));
        let led =
            self.partitions().await.into_iter().flatten().filter(|(_, partition)| ids.contains(&partition.leader_id.0));
        Leaderships {
            quorum_term: terms.reduce(f64::max),
            partitions: led.map(|(id, partition)| (id, partition.leader_epoch)).collect(),
        }
    }

    /// Milliseconds from `began` until `has_come`. `None` if the nodes got well and it did not.
    async fn until(self, ids: &[i32], began: Instant, has_come: impl AsyncFn() -> bool) -> Option<f64> {
        let mut ill_at = Instant::now();
        while ill_at.elapsed() < AFTERMATH {
            if has_come().await {
                return Some(ms_since(began));
            }
            if !self.places(|place, condition| ids.contains(&place.id) && !condition.is_well()).is_empty() {
                ill_at = Instant::now();
            }
            sleep(PERIOD.max(began.elapsed() / 100)).await;
        }
        None
    }

    pub(super) async fn new_quorum_leader(self, ids: &[i32], before: &Leaderships, began: Instant) -> Option<f64> {
        let term = before.quorum_term?;
        let is_new =
            |(_, own): (i32, Metrics)| own.get(names::TERM) > Some(term) && own.get(names::LEADER) >= Some(0.0);
        self.until(ids, began, async || self.all_metrics().await.any(is_new)).await
    }

    pub(super) async fn new_partition_leaders(self, ids: &[i32], before: &Leaderships, began: Instant) -> Option<f64> {
        before.partitions.first_key_value()?;
        let has_moved = |(id, now): (&PartitionId, &Partition)| {
            before.partitions.get(id).is_none_or(|epoch| now.leader_epoch > *epoch && now.leader_id.0 >= 0)
        };
        self.until(ids, began, async || self.partitions().await.is_some_and(|all| all.iter().all(has_moved))).await
    }

    /// The last entry that any well node has replayed.
    pub(super) async fn applied_index(self) -> f64 {
        self.all_metrics().await.filter_map(|(_, own)| own.get(names::APPLIED_INDEX)).fold(0.0, f64::max)
    }

    /// The node's metrics, if it has replayed up to `index` and is in sync for the topics.
    pub(super) async fn caught_up(self, place: Place, index: f64) -> Option<Metrics> {
        let own = Self::metrics(place).await?;
        let is_current = own.get(names::SERVING) == Some(1.0) && own.get(names::APPLIED_INDEX) >= Some(index);
        let (true, Some(address)) = (is_current, place.kafka_address()) else { return is_current.then_some(own) };
        let id = BrokerId(place.id);
        let is_in_sync = |partition: &Partition| {
            !partition.replica_nodes.contains(&id) || (partition.isr_nodes.contains(&id) && partition.leader_id.0 >= 0)
        };
        self.partitions_at(&address).await?.values().all(is_in_sync).then_some(own)
    }
}

//! Where partitions have their replicas, and moving them.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, DescribeLogDirsRequest, ElectLeadersRequest,
    ListPartitionReassignmentsRequest, MetadataRequest, UnregisterBrokerRequest,
};

use super::{address, topic_name};
use crate::{Client, Error, checked};

/// A topic's name, and a partition's number.
pub type PartitionId = (String, i32);

/// As one broker sees it. A topic that it does not know has no partitions here.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Replicas {
    /// Each one's `host:port`.
    pub brokers: BTreeMap<i32, String>,
    pub partitions: BTreeMap<PartitionId, Placement>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// Negative if there is none.
    pub leader: i32,
    pub epoch: i32,
    /// The preferred leader is first.
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

fn by_topic<'a, T>(items: impl Iterator<Item = (&'a str, T)>) -> BTreeMap<&'a str, Vec<T>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    items.for_each(|(topic, item)| topics.entry(topic).or_default().push(item));
    topics
}

impl Client {
    /// Without `topics`, it is of all, the internal ones too.
    pub async fn replicas_from(&self, broker: &str, topics: Option<&[String]>) -> Result<Replicas, Error> {
        let wanted = |name: &String| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|topics| topics.iter().map(wanted).collect()))
            .with_allow_auto_topic_creation(false);
        let response = self.call(broker, &request, 4..=12).await?;
        let ids = |nodes: &[BrokerId]| nodes.iter().map(|id| id.0).collect();
        let mut partitions = BTreeMap::new();
        for topic in &response.topics {
            let Some(name) = &topic.name else { continue };
            for one in &topic.partitions {
                let (replicas, in_sync) = (ids(&one.replica_nodes), ids(&one.isr_nodes));
                let placement = Placement { leader: one.leader_id.0, epoch: one.leader_epoch, replicas, in_sync };
                partitions.insert((name.to_string(), one.partition_index), placement);
            }
        }
        let brokers = response.brokers.iter().map(|one| (one.node_id.0, address(&one.host, one.port))).collect();
        Ok(Replicas { brokers, partitions })
    }

    /// The bytes of each replica that this broker holds.
    pub async fn replica_sizes(&self, broker: &str) -> Result<BTreeMap<PartitionId, u64>, Error> {
        let response = self.call(broker, &DescribeLogDirsRequest::default().with_topics(None), 1..=4).await?;
        checked(response.error_code, None)?;
        let topics = response.results.iter().flat_map(|folder| &folder.topics);
        let replicas = topics.flat_map(|topic| topic.partitions.iter().map(|one| (topic.name.to_string(), one)));
        Ok(replicas.map(|(topic, one)| ((topic, one.partition_index), one.partition_size.max(0) as u64)).collect())
    }

    /// Begins to move each partition to its new replicas.
    pub async fn reassign(&self, broker: &str, moves: &BTreeMap<PartitionId, Vec<i32>>) -> Result<(), Error> {
        let partitions = moves.iter().map(|((topic, number), replicas)| {
            let partition = ReassignablePartition::default().with_partition_index(*number);
            (topic.as_str(), partition.with_replicas(Some(replicas.iter().copied().map(BrokerId).collect())))
        });
        let topic = |(name, all)| ReassignableTopic::default().with_name(topic_name(name)).with_partitions(all);
        let topics = by_topic(partitions).into_iter().map(topic).collect();
        let response =
            self.call(broker, &AlterPartitionReassignmentsRequest::default().with_topics(topics), 0..=0).await?;
        checked(response.error_code, response.error_message.as_ref())?;
        let mut answers = response.responses.iter().flat_map(|topic| &topic.partitions);
        answers.try_for_each(|one| checked(one.error_code, one.error_message.as_ref()))
    }

    /// The partitions that are still being moved.
    pub async fn reassignments(&self, broker: &str) -> Result<Vec<PartitionId>, Error> {
        let response =
            self.call(broker, &ListPartitionReassignmentsRequest::default().with_topics(None), 0..=0).await?;
        checked(response.error_code, response.error_message.as_ref())?;
        let topics = response.topics.iter();
        Ok(topics
            .flat_map(|topic| topic.partitions.iter().map(|one| (topic.name.to_string(), one.partition_index)))
            .collect())
    }

    /// Makes each partition's first replica its leader, if it is not.
    pub async fn elect_preferred(&self, broker: &str, partitions: &[PartitionId]) -> Result<(), Error> {
        let topics = by_topic(partitions.iter().map(|(topic, number)| (topic.as_str(), *number))).into_iter();
        let topics =
            topics.map(|(name, all)| TopicPartitions::default().with_topic(topic_name(name)).with_partitions(all));
        let request = ElectLeadersRequest::default().with_topic_partitions(Some(topics.collect()));
        let response = self.call(broker, &request, 1..=2).await?;
        checked(response.error_code, None)?;
        let answers = response.replica_election_results.iter().flat_map(|topic| &topic.partition_result);
        let mut needed = answers.filter(|one| one.error_code != ResponseError::ElectionNotNeeded.code());
        needed.try_for_each(|one| checked(one.error_code, one.error_message.as_ref()))
    }

    /// Makes the cluster forget a broker, if it has not.
    pub async fn unregister_broker(&self, broker: &str, id: i32) -> Result<(), Error> {
        let response =
            self.call(broker, &UnregisterBrokerRequest::default().with_broker_id(BrokerId(id)), 0..=0).await?;
        if response.error_code == ResponseError::BrokerIdNotRegistered.code() {
            return Ok(());
        }
        checked(response.error_code, response.error_message.as_ref())
    }
}

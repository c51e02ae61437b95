//! The brokers, and who leads each partition.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use uuid::Uuid;

use super::{address, topic_name};
use crate::{Client, Error};

/// As one broker sees it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Metadata {
    /// Each one's `host:port`.
    pub brokers: BTreeMap<i32, String>,
    pub controller: i32,
    pub cluster_id: Option<String>,
    pub topics: BTreeMap<String, TopicMetadata>,
}

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct TopicMetadata {
    pub id: Uuid,
    pub error: Option<ResponseError>,
    pub partitions: BTreeMap<i32, PartitionMetadata>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionMetadata {
    /// Negative if there is none.
    pub leader: i32,
    /// Negative if the cluster does not tell it.
    pub epoch: i32,
    pub replicas: u16,
    /// The nodes that have a replica, the preferred leader first.
    pub assigned: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl Metadata {
    fn of(response: MetadataResponse) -> Self {
        let partition = |one: &MetadataResponsePartition| {
            let found = PartitionMetadata {
                leader: one.leader_id.0,
                epoch: one.leader_epoch,
                replicas: one.replica_nodes.len() as u16,
                assigned: one.replica_nodes.iter().map(|id| id.0).collect(),
                in_sync: one.isr_nodes.iter().map(|id| id.0).collect(),
            };
            (one.partition_index, found)
        };
        let topic = |one: &MetadataResponseTopic| {
            let (error, partitions) =
                (ResponseError::try_from_code(one.error_code), one.partitions.iter().map(partition));
            Some((
                one.name.as_ref()?.to_string(),
                TopicMetadata { id: one.topic_id, error, partitions: partitions.collect() },
            ))
        };
        Self {
            brokers: response.brokers.iter().map(|one| (one.node_id.0, address(&one.host, one.port))).collect(),
            controller: response.controller_id.0,
            cluster_id: response.cluster_id.as_ref().map(ToString::to_string),
            topics: response.topics.iter().filter_map(topic).collect(),
        }
    }

    /// Or the error that the broker gave for it.
    pub fn topic(&self, name: &str) -> Result<&TopicMetadata, ResponseError> {
        let found = self.topics.get(name).ok_or(ResponseError::UnknownTopicOrPartition)?;
        found.error.map_or(Ok(found), Err)
    }
}

impl Client {
    /// From any broker. Without `topics`, it is of all that the login may describe.
    pub async fn metadata(&self, topics: Option<&[String]>) -> Result<Metadata, Error> {
        self.on_any_broker(|address| async move { self.metadata_from(&address, topics).await }).await
    }

    pub async fn metadata_from(&self, address: &str, topics: Option<&[String]>) -> Result<Metadata, Error> {
        match self.ask_metadata(address, topics, false).await {
            // Before version 4, a request cannot forbid the creation of a topic.
            Err(Error::Unsupported(_)) => self.ask_metadata(address, topics, true).await,
            found => found,
        }
    }

    /// Asks the cluster to create those of `topics` that it lacks, as a first produce does.
    pub async fn metadata_creating(&self, topics: &[String]) -> Result<Metadata, Error> {
        self.on_any_broker(|address| async move { self.ask_metadata(&address, Some(topics), true).await }).await
    }

    async fn ask_metadata(&self, address: &str, topics: Option<&[String]>, creates: bool) -> Result<Metadata, Error> {
        let wanted = |name: &String| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|topics| topics.iter().map(wanted).collect()))
            .with_allow_auto_topic_creation(creates);
        let metadata = Metadata::of(self.call(address, &request, if creates { 1..=12 } else { 4..=12 }).await?);
        self.learn(metadata.brokers.values());
        Ok(metadata)
    }
}

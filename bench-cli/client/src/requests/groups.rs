//! Consumer groups: their members and offsets.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    ApiKey, ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, DeleteGroupsRequest, DescribeGroupsRequest,
    GroupId, ListGroupsRequest, OffsetCommitRequest, OffsetFetchRequest,
};

use super::offsets::in_order;
use super::topic_name;
use crate::{Client, Error, checked};

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GroupMember {
    pub group: String,
    pub client_id: String,
    /// Those of which it has partitions.
    pub topics: Vec<String>,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GroupOffset {
    pub topic: String,
    pub partition: i32,
    /// Negative if nothing is committed.
    pub offset: i64,
    pub metadata: String,
}

pub(super) fn group_id(group: &str) -> GroupId {
    GroupId(group.to_owned().into())
}

/// Of a member of the classic protocol. Later versions of its assignment only add to the end of the first.
fn assigned_topics(mut assignment: Bytes) -> Vec<String> {
    let decoded = assignment.try_get_i16().ok().and_then(|_| chronik_wire::decode(&mut assignment, 0).ok());
    let ConsumerProtocolAssignment { assigned_partitions, .. } = decoded.unwrap_or_default();
    assigned_partitions.iter().filter(|one| !one.partitions.is_empty()).map(|one| one.topic.to_string()).collect()
}

impl Client {
    /// In the order of `partitions`, and negative where nothing is committed.
    pub async fn committed(&self, group: &str, topic: &str, partitions: &[i32]) -> Result<Vec<i64>, Error> {
        let wanted =
            OffsetFetchRequestTopic::default().with_name(topic_name(topic)).with_partition_indexes(partitions.to_vec());
        let found =
            self.fetch_offsets(&self.group_coordinator(group).await?.address, group, Some(vec![wanted])).await?;
        in_order(partitions, &found.iter().map(|one| (one.partition, one.offset)).collect())
    }

    /// In every topic that the login may describe.
    pub async fn group_offsets(&self, coordinator: &str, group: &str) -> Result<Vec<GroupOffset>, Error> {
        self.fetch_offsets(coordinator, group, None).await
    }

    async fn fetch_offsets(
        &self,
        coordinator: &str,
        group: &str,
        wanted: Option<Vec<OffsetFetchRequestTopic>>,
    ) -> Result<Vec<GroupOffset>, Error> {
        let request = OffsetFetchRequest::default().with_group_id(group_id(group)).with_topics(wanted);
        let (response, mut found) = (self.call(coordinator, &request, 2..=7).await?, Vec::new());
        checked(response.error_code, None)?;
        for topic in &response.topics {
            for one in &topic.partitions {
                checked(one.error_code, None)?;
                found.push(GroupOffset {
                    topic: topic.name.to_string(),
                    partition: one.partition_index,
                    offset: one.committed_offset,
                    metadata: one.metadata.as_deref().unwrap_or_default().to_owned(),
                });
            }
        }
        Ok(found)
    }

    /// As no member of the group, which a broker allows while the group has none.
    pub async fn commit(
        &self,
        group: &str,
        topic: &str,
        offsets: &BTreeMap<i32, i64>,
        metadata: &'static str,
    ) -> Result<(), Error> {
        let partitions = offsets.iter().map(|(partition, offset)| {
            let one = OffsetCommitRequestPartition::default().with_partition_index(*partition);
            one.with_committed_offset(*offset).with_committed_metadata(Some(metadata.into()))
        });
        let topic =
            OffsetCommitRequestTopic::default().with_name(topic_name(topic)).with_partitions(partitions.collect());
        let request = OffsetCommitRequest::default().with_group_id(group_id(group)).with_topics(vec![topic]);
        let response = self.call(&self.group_coordinator(group).await?.address, &request, 2..=8).await?;
        response.topics.iter().flat_map(|topic| &topic.partitions).try_for_each(|one| checked(one.error_code, None))
    }

    pub async fn delete_group(&self, group: &str) -> Result<(), Error> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(group)]);
        let response = self.call(&self.group_coordinator(group).await?.address, &request, 0..=2).await?;
        response.results.iter().try_for_each(|one| checked(one.error_code, None))
    }

    /// Fails with [`Error::Unsupported`] if the group's coordinator does not have the protocol of KIP-848.
    pub async fn check_consumer_protocol(&self, group: &str) -> Result<(), Error> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(group)]);
        let response = self.call(&self.group_coordinator(group).await?.address, &request, 0..=1).await?;
        // Kafka 3 offers the request while the protocol is switched off.
        let is_off = response.groups.iter().any(|one| one.error_code == ResponseError::UnsupportedVersion.code());
        if is_off { Err(Error::Unsupported(ApiKey::ConsumerGroupHeartbeat)) } else { Ok(()) }
    }

    /// The consumer groups that the broker at `address` coordinates, and that the login may describe.
    pub async fn list_groups(&self, address: &str) -> Result<Vec<String>, Error> {
        let response = self.call(address, &ListGroupsRequest::default(), 0..=5).await?;
        checked(response.error_code, None)?;
        // A group that only has offsets has no protocol.
        let groups = response.groups.iter().filter(|group| matches!(&*group.protocol_type, "consumer" | ""));
        Ok(groups.map(|group| group.group_id.to_string()).collect())
    }

    /// Of the classic protocol, and of KIP-848's.
    pub async fn group_members(&self, coordinator: &str, groups: &[String]) -> Result<Vec<GroupMember>, Error> {
        let request = DescribeGroupsRequest::default().with_groups(groups.iter().map(|id| group_id(id)).collect());
        let (mut members, mut others) = (Vec::new(), Vec::new());
        for group in self.call(coordinator, &request, 0..=6).await?.groups {
            if group.error_code == ResponseError::GroupIdNotFound.code() || &*group.group_state == "Dead" {
                others.push(group.group_id.clone());
            }
            members.extend(group.members.into_iter().map(|member| GroupMember {
                group: group.group_id.to_string(),
                client_id: member.client_id.to_string(),
                topics: assigned_topics(member.member_assignment),
            }));
        }
        if others.is_empty() {
            return Ok(members);
        }
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(others);
        let described = match self.call(coordinator, &request, 0..=1).await {
            Err(Error::Unsupported(_)) => Vec::new(),
            response => response?.groups,
        };
        for group in described {
            members.extend(group.members.iter().map(|member| GroupMember {
                group: group.group_id.to_string(),
                client_id: member.client_id.to_string(),
                topics: member.assignment.topic_partitions.iter().map(|one| one.topic_name.to_string()).collect(),
            }));
        }
        Ok(members)
    }
}

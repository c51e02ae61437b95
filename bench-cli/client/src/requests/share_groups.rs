//! Share groups (KIP-932): where they start, and their members.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::{AlterShareGroupOffsetsRequest, ShareGroupDescribeRequest};

use super::groups::group_id;
use super::topic_name;
use crate::{Client, Error, checked};

impl Client {
    /// Makes the group if there is none. It must have no members. `offsets` are by partition.
    pub async fn start_share_group_at(&self, group: &str, topic: &str, offsets: &[i64]) -> Result<(), Error> {
        let partitions = (0..).zip(offsets).map(|(index, offset)| {
            AlterShareGroupOffsetsRequestPartition::default().with_partition_index(index).with_start_offset(*offset)
        });
        let topic = AlterShareGroupOffsetsRequestTopic::default()
            .with_topic_name(topic_name(topic))
            .with_partitions(partitions.collect());
        let request = AlterShareGroupOffsetsRequest::default().with_group_id(group_id(group)).with_topics(vec![topic]);
        let response = self.call(&self.group_coordinator(group).await?.address, &request, 0..=0).await?;
        checked(response.error_code, response.error_message.as_ref())?;
        let mut answers = response.responses.iter().flat_map(|topic| &topic.partitions);
        answers.try_for_each(|one| checked(one.error_code, one.error_message.as_ref()))
    }

    /// For each member, whether it has been given partitions in the group's present epoch.
    pub async fn share_group_members(&self, group: &str) -> Result<Vec<bool>, Error> {
        let request = ShareGroupDescribeRequest::default().with_group_ids(vec![group_id(group)]);
        let response = self.call(&self.group_coordinator(group).await?.address, &request, 1..=1).await?;
        let found = response.groups.first().filter(|found| found.error_code != ResponseError::GroupIdNotFound.code());
        let Some(found) = found else { return Ok(Vec::new()) };
        checked(found.error_code, found.error_message.as_ref())?;
        let members = found.members.iter();
        Ok(members
            .map(|one| one.member_epoch == found.group_epoch && !one.assignment.topic_partitions.is_empty())
            .collect())
    }
}

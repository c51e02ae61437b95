//! Where a topic's partitions begin and end, and what a group has committed.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    BrokerId, FindCoordinatorRequest, GroupId, ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest,
};

use super::scout::{Scout, address, checked, topic_name};
use crate::driver::Fault;
use crate::driver::reading::Edge;

fn in_order(partitions: &[i32], found: &BTreeMap<i32, i64>) -> Result<Vec<i64>, Fault> {
    let offsets: Option<_> = partitions.iter().map(|partition| found.get(partition).copied()).collect();
    offsets.ok_or_else(|| ResponseError::UnknownTopicOrPartition.into())
}

impl Scout {
    pub(super) async fn edges(&self, topic: &str, partitions: &[i32], edge: Edge) -> Result<Vec<i64>, Fault> {
        let (routes, time) = (self.routes(None, topic).await?, if edge == Edge::Start { -2 } else { -1 });
        let (mut by_leader, mut found) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for partition in partitions {
            let leader = routes.leaders.get(partition).and_then(|(leader, _)| routes.addresses.get(leader));
            let wanted = ListOffsetsPartition::default().with_partition_index(*partition).with_timestamp(time);
            by_leader.entry(leader.ok_or(ResponseError::LeaderNotAvailable)?).or_default().push(wanted);
        }
        for (leader, wanted) in by_leader {
            let topics = vec![ListOffsetsTopic::default().with_name(topic_name(topic)).with_partitions(wanted)];
            let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(topics);
            for answer in self.call(leader, &request, 1..=7).await?.topics.iter().flat_map(|topic| &topic.partitions) {
                checked(answer.error_code)?;
                found.insert(answer.partition_index, answer.offset);
            }
        }
        in_order(partitions, &found)
    }

    async fn coordinator(&self, group: &str) -> Result<String, Fault> {
        let response =
            self.call_any(&FindCoordinatorRequest::default().with_key(group.to_owned().into()), 0..=3).await?;
        checked(response.error_code).map(|()| address(&response.host, response.port))
    }

    /// Negative where nothing is committed.
    pub(super) async fn committed(&self, group: &str, topic: &str, partitions: &[i32]) -> Result<Vec<i64>, Fault> {
        let wanted =
            OffsetFetchRequestTopic::default().with_name(topic_name(topic)).with_partition_indexes(partitions.to_vec());
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId(group.to_owned().into()))
            .with_topics(Some(vec![wanted]));
        let response = self.call(&self.coordinator(group).await?, &request, 2..=7).await?;
        checked(response.error_code)?;
        let answers = response.topics.iter().flat_map(|topic| &topic.partitions);
        let found = answers.map(|one| checked(one.error_code).map(|()| (one.partition_index, one.committed_offset)));
        in_order(partitions, &found.collect::<Result<_, _>>()?)
    }

    /// As no member of the group, which a broker allows while the group has none.
    pub(super) async fn commit(&self, group: &str, topic: &str, offsets: &BTreeMap<i32, i64>) -> Result<(), Fault> {
        let partitions = offsets.iter().map(|(partition, offset)| {
            OffsetCommitRequestPartition::default().with_partition_index(*partition).with_committed_offset(*offset)
        });
        let topic =
            OffsetCommitRequestTopic::default().with_name(topic_name(topic)).with_partitions(partitions.collect());
        let request =
            OffsetCommitRequest::default().with_group_id(GroupId(group.to_owned().into())).with_topics(vec![topic]);
        let response = self.call(&self.coordinator(group).await?, &request, 2..=8).await?;
        response.topics.iter().flat_map(|topic| &topic.partitions).try_for_each(|answer| checked(answer.error_code))
    }
}

//! Where a topic's partitions begin and end, and what a group has committed.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{
    BrokerId, FindCoordinatorRequest, GroupId, ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest,
    OffsetForLeaderEpochRequest,
};

use super::scout::{Scout, address, checked, topic_name};
use crate::driver::reading::Edge;
use crate::driver::{COMMIT_MARK, Fault};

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

    /// Asks the leader at `address` where epochs end in its log. `wanted` are partitions, each with the leader's
    /// epoch and the one in question. An end is `None` if the leader does not know that epoch.
    pub(super) async fn epoch_ends(
        &self,
        address: &str,
        topic: &str,
        wanted: impl Iterator<Item = (u32, i32, i32)>,
    ) -> Result<BTreeMap<i32, Result<Option<i64>, Fault>>, Fault> {
        let partitions = wanted.map(|(partition, leader_epoch, epoch)| {
            let one = OffsetForLeaderPartition::default().with_partition(partition as i32);
            one.with_current_leader_epoch(leader_epoch).with_leader_epoch(epoch)
        });
        let topic = OffsetForLeaderTopic::default().with_topic(topic_name(topic)).with_partitions(partitions.collect());
        let request = OffsetForLeaderEpochRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
        // Before version 3, only brokers may ask.
        let response = self.call(address, &request, 3..=4).await?;
        let answers = response.topics.iter().flat_map(|topic| &topic.partitions);
        let end = |error_code, offset: i64| checked(error_code).map(|()| Some(offset).filter(|offset| *offset >= 0));
        Ok(answers.map(|one| (one.partition, end(one.error_code, one.end_offset))).collect())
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
            let one = OffsetCommitRequestPartition::default().with_partition_index(*partition);
            one.with_committed_offset(*offset).with_committed_metadata(Some(COMMIT_MARK.into()))
        });
        let topic =
            OffsetCommitRequestTopic::default().with_name(topic_name(topic)).with_partitions(partitions.collect());
        let request =
            OffsetCommitRequest::default().with_group_id(GroupId(group.to_owned().into())).with_topics(vec![topic]);
        let response = self.call(&self.coordinator(group).await?, &request, 2..=8).await?;
        response.topics.iter().flat_map(|topic| &topic.partitions).try_for_each(|answer| checked(answer.error_code))
    }
}

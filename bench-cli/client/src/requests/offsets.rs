//! Where partitions and their leaders' epochs begin and end, and an id to write to them under.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use chronik_wire::batch::Producer;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{
    BrokerId, InitProducerIdRequest, ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
};

use super::topic_name;
use crate::{Client, Error, checked};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Start,
    /// The high watermark, where the client knows it. An open transaction keeps a reader of committed records from it.
    End,
}

/// Where does `epoch` end in the log of the leader of `leader_epoch`?
#[derive(Debug, Clone, Copy)]
pub struct EpochQuery {
    pub partition: i32,
    pub leader_epoch: i32,
    pub epoch: i32,
}

pub(super) fn in_order(partitions: &[i32], found: &BTreeMap<i32, i64>) -> Result<Vec<i64>, Error> {
    let offsets: Option<_> = partitions.iter().map(|partition| found.get(partition).copied()).collect();
    offsets.ok_or_else(|| ResponseError::UnknownTopicOrPartition.into())
}

/// In the order in which the partitions were asked for.
pub type LogEnds = Vec<Result<i64, Error>>;

pub(crate) const LOG_ENDS_VERSIONS: RangeInclusive<i16> = 1..=7;

pub(crate) fn log_ends_request(wanted: &[(&str, i32)]) -> ListOffsetsRequest {
    const ANY_REPLICA: BrokerId = BrokerId(-2);
    let topics = wanted.chunk_by(|a, b| a.0 == b.0).map(|of_topic| {
        let partition =
            |(_, index): &(&str, i32)| ListOffsetsPartition::default().with_partition_index(*index).with_timestamp(-1);
        ListOffsetsTopic::default()
            .with_name(topic_name(of_topic[0].0))
            .with_partitions(of_topic.iter().map(partition).collect())
    });
    ListOffsetsRequest::default().with_replica_id(ANY_REPLICA).with_topics(topics.collect())
}

pub(crate) fn log_ends_in(response: &ListOffsetsResponse, wanted: &[(&str, i32)]) -> LogEnds {
    let mut found = BTreeMap::new();
    for topic in &response.topics {
        found.extend(topic.partitions.iter().map(|one| ((topic.name.as_str(), one.partition_index), one)));
    }
    let end = |key| {
        let answer = found.get(key).ok_or(ResponseError::UnknownTopicOrPartition)?;
        checked(answer.error_code, None)?;
        if answer.offset < 0 { Err(ResponseError::OffsetNotAvailable.into()) } else { Ok(answer.offset) }
    };
    wanted.iter().map(end).collect()
}

impl Client {
    /// In the order of `partitions`.
    pub async fn edges(&self, topic: &str, partitions: &[i32], edge: Edge) -> Result<Vec<i64>, Error> {
        let (metadata, time) =
            (self.metadata(Some(&[topic.to_owned()])).await?, if edge == Edge::Start { -2 } else { -1 });
        let (listed, mut by_leader, mut found) =
            (metadata.topic(topic)?, BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for partition in partitions {
            let leader = listed.partitions.get(partition).and_then(|one| metadata.brokers.get(&one.leader));
            let wanted = ListOffsetsPartition::default().with_partition_index(*partition).with_timestamp(time);
            by_leader.entry(leader.ok_or(ResponseError::LeaderNotAvailable)?).or_default().push(wanted);
        }
        for (leader, wanted) in by_leader {
            let topics = vec![ListOffsetsTopic::default().with_name(topic_name(topic)).with_partitions(wanted)];
            let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(topics);
            for answer in self.call(leader, &request, 1..=7).await?.topics.iter().flat_map(|topic| &topic.partitions) {
                checked(answer.error_code, None)?;
                found.insert(answer.partition_index, answer.offset);
            }
        }
        in_order(partitions, &found)
    }

    /// Where the broker at `address` has each partition's log end, whether it leads or follows. One that does not
    /// know this request's replica id gives the high watermark of what it leads. `wanted` is in the order of topics.
    pub async fn log_ends(&self, address: &str, wanted: &[(&str, i32)]) -> Result<LogEnds, Error> {
        Ok(log_ends_in(&self.call(address, &log_ends_request(wanted), LOG_ENDS_VERSIONS).await?, wanted))
    }

    /// Asks the leader at `address`. An end is `None` if the leader does not know that epoch.
    pub async fn epoch_ends(
        &self,
        address: &str,
        topic: &str,
        wanted: &[EpochQuery],
    ) -> Result<BTreeMap<i32, Result<Option<i64>, Error>>, Error> {
        let partitions = wanted.iter().map(|query| {
            let one = OffsetForLeaderPartition::default().with_partition(query.partition);
            one.with_current_leader_epoch(query.leader_epoch).with_leader_epoch(query.epoch)
        });
        let topic = OffsetForLeaderTopic::default().with_topic(topic_name(topic)).with_partitions(partitions.collect());
        let request = OffsetForLeaderEpochRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
        // Before version 3, only brokers may ask.
        let response = self.call(address, &request, 3..=4).await?;
        let answers = response.topics.iter().flat_map(|topic| &topic.partitions);
        let end = |code, offset: i64| checked(code, None).map(|()| Some(offset).filter(|offset| *offset >= 0));
        Ok(answers.map(|one| (one.partition, end(one.error_code, one.end_offset))).collect())
    }

    /// An identity under which brokers recognise a retry.
    pub async fn producer_id(&self) -> Result<Producer, Error> {
        let response = self.call_any(&InitProducerIdRequest::default().with_transactional_id(None), 0..=4).await?;
        checked(response.error_code, None)?;
        Ok(Producer { id: response.producer_id.0, epoch: response.producer_epoch, base_sequence: 0 })
    }
}

//! DescribeQuorum. Any broker answers, with what the quorum's leader says.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{PartitionData, ReplicaState, TopicData};
use kafka_protocol::messages::{BrokerId, DescribeQuorumRequest, DescribeQuorumResponse};

use super::broker::CONTROLLER_TIMEOUT;
use super::{Broker, Call, Serve};

const METADATA_TOPIC: &str = "__cluster_metadata";

impl Serve for DescribeQuorumRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;

    async fn serve(self, broker: &Broker, _: &Call) -> DescribeQuorumResponse {
        let quorum = match broker.quorum.describe(CONTROLLER_TIMEOUT).await {
            Ok(quorum) => quorum,
            Err(refusal) => return DescribeQuorumResponse::default().with_error_code(refusal.code),
        };
        let members = |is_voter| {
            let members = quorum.members.iter().filter(|member| member.is_voter == is_voter).map(|member| {
                let end = member.entries.map_or(-1, |entries| entries as i64);
                ReplicaState::default().with_replica_id(BrokerId(member.node.0)).with_log_end_offset(end)
            });
            members.collect()
        };
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let answer = PartitionData::default().with_partition_index(wanted.partition_index);
                if (topic.topic_name.as_str(), wanted.partition_index) != (METADATA_TOPIC, 0) {
                    return answer.with_error_code(ResponseError::UnknownTopicOrPartition.code());
                }
                answer
                    .with_leader_id(BrokerId(quorum.leader.0))
                    .with_leader_epoch(quorum.term as i32)
                    .with_high_watermark(quorum.committed as i64)
                    .with_current_voters(members(true))
                    .with_observers(members(false))
            });
            TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
        });
        DescribeQuorumResponse::default().with_topics(topics.collect())
    }
}

//! OffsetForLeaderEpoch: lets a consumer notice that the log was cut back under it.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::limits::MANY_FIELDS;
use super::{Broker, Call, Serve, code};
use crate::ids::{LeaderEpoch, Offset};
use crate::metadata::Operation;
use crate::security::Resource;

impl Serve for OffsetForLeaderEpochRequest {
    const SERVED: RangeInclusive<i16> = 2..=4;
    const MAX_FIELDS: usize = MANY_FIELDS;

    async fn serve(self, broker: &Broker, call: &Call) -> OffsetForLeaderEpochResponse {
        let permissions = broker.permissions(call);
        let as_broker = permissions.check(Operation::ClusterAction, Resource::Cluster);
        let topics = self.topics.into_iter().map(|topic| {
            let admitted = as_broker.or_else(|_| permissions.check(Operation::Describe, Resource::Topic(&topic.topic)));
            let partitions = topic.partitions.iter().map(|wanted| {
                let partition = admitted.and_then(|()| broker.replicas.find(&topic.topic, wanted.partition));
                let found = partition.and_then(|partition| {
                    partition.end_of_epoch(LeaderEpoch(wanted.current_leader_epoch), LeaderEpoch(wanted.leader_epoch))
                });
                let (epoch, end) = found.unwrap_or((LeaderEpoch(-1), Offset(-1)));
                let answer = EpochEndOffset::default().with_partition(wanted.partition).with_error_code(code(&found));
                answer.with_leader_epoch(epoch.0).with_end_offset(end.0)
            });
            OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(topic.topic)
        });
        OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
    }
}

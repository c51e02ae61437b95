//! OffsetForLeaderEpoch: lets a consumer notice that the log was cut back under it.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::{Broker, Call, Serve, code};
use crate::ids::{LeaderEpoch, Offset};

impl Serve for OffsetForLeaderEpochRequest {
    const SERVED: RangeInclusive<i16> = 2..=4;

    async fn serve(self, broker: &Broker, _: &Call) -> OffsetForLeaderEpochResponse {
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let found = broker.replicas.find(&topic.topic, wanted.partition).and_then(|partition| {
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

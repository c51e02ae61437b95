//! OffsetFetch.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_fetch_response::{OffsetFetchResponsePartition, OffsetFetchResponseTopic};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};

use super::{Broker, Call, Serve, code, text};
use crate::group::TopicPartition;

impl Serve for OffsetFetchRequest {
    const SERVED: RangeInclusive<i16> = 1..=7;

    async fn serve(self, broker: &Broker, _: &Call) -> OffsetFetchResponse {
        let outcome = broker.groups.offsets(&self.group_id);
        let (error_code, offsets) = (code(&outcome), outcome.unwrap_or_default());
        let wanted: Vec<TopicPartition> = match &self.topics {
            None => offsets.keys().cloned().collect(),
            Some(topics) => {
                topics.iter().flat_map(|topic| topic.partition_indexes.iter().map(|index| (topic.name.to_string(), *index))).collect()
            }
        };
        let topics = wanted.chunk_by(|a, b| a.0 == b.0).map(|places| {
            let partitions = places.iter().map(|place| {
                let answer = OffsetFetchResponsePartition::default().with_partition_index(place.1).with_error_code(error_code);
                match offsets.get(place) {
                    None => answer.with_committed_offset(-1),
                    Some(committed) => answer
                        .with_committed_offset(committed.offset.0)
                        .with_committed_leader_epoch(committed.leader_epoch.0)
                        .with_metadata(Some(text(&committed.metadata))),
                }
            });
            OffsetFetchResponseTopic::default().with_name(TopicName(text(&places[0].0))).with_partitions(partitions.collect())
        });
        OffsetFetchResponse::default().with_error_code(error_code).with_topics(topics.collect())
    }
}

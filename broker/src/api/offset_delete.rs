//! OffsetDelete. A topic that the group's members still read keeps its offsets.

use std::ops::RangeInclusive;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::{ConsumerProtocolSubscription, OffsetDeleteRequest, OffsetDeleteResponse};

use super::{Broker, Call, Serve, code};

/// Every version of a subscription starts with its topics. One that cannot be read may name any.
fn subscribes(mut metadata: Bytes, topic: &str) -> bool {
    let subscription = metadata.try_get_i16().ok().and_then(|_| chronik_wire::decode::<ConsumerProtocolSubscription>(&mut metadata, 0).ok());
    subscription.is_none_or(|subscription| subscription.topics.iter().any(|name| name == topic))
}

impl Serve for OffsetDeleteRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    async fn serve(self, broker: &Broker, _: &Call) -> OffsetDeleteResponse {
        let group = match broker.groups.describe(&self.group_id).and_then(|group| group.ok_or(ResponseError::GroupIdNotFound)) {
            Ok(group) if group.members.is_empty() || group.protocol_type == "consumer" => group,
            other => return OffsetDeleteResponse::default().with_error_code(code(&other.and(Err::<(), _>(ResponseError::NonEmptyGroup)))),
        };
        let (image, mut places) = (broker.replicas.image(), Vec::new());
        let topics = self.topics.into_iter().map(|topic| {
            let known = 0..image.topic_named(&topic.name).map_or(0, |known| known.partitions.len() as i32);
            let mut offers = group.members.iter().flat_map(|(join, ..)| &join.protocols);
            let is_read = offers.any(|(_, metadata)| subscribes(metadata.clone(), &topic.name));
            let partitions = topic.partitions.iter().map(|wanted| {
                let checked = match wanted.partition_index {
                    index if !known.contains(&index) => Err(ResponseError::UnknownTopicOrPartition),
                    _ if is_read => Err(ResponseError::GroupSubscribedToTopic),
                    index => Ok((topic.name.to_string(), index)),
                };
                let answer = OffsetDeleteResponsePartition::default().with_error_code(code(&checked));
                places.extend(checked);
                answer.with_partition_index(wanted.partition_index)
            });
            OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        let response = OffsetDeleteResponse::default().with_topics(topics.collect());
        response.with_error_code(code(&broker.groups.forget(&self.group_id, &places).await))
    }
}

//! OffsetCommit.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::limits::MANY_FIELDS;
use super::{Broker, Call, Serve, code};
use crate::group::{Committed, MemberIdentity};
use crate::ids::{LeaderEpoch, Offset, wall_clock_ms};
use crate::metadata::Operation;
use crate::security::Resource;

/// Kafka's default for `offset.metadata.max.bytes`.
const MAX_METADATA_BYTES: usize = 4096;
const MAX_OFFSETS: usize = 100_000;

impl Serve for OffsetCommitRequest {
    const SERVED: RangeInclusive<i16> = 2..=8;
    const MAX_FIELDS: usize = MANY_FIELDS;

    async fn serve(self, broker: &Broker, call: &Call) -> OffsetCommitResponse {
        let (image, mut offsets) = (broker.replicas.image(), Vec::new());
        let (permissions, at_ms) = (broker.permissions(call), wall_clock_ms());
        let in_group = permissions.check(Operation::Read, Resource::Group(&self.group_id));
        let topics = self.topics.into_iter().map(|topic| {
            let admitted = in_group.and_then(|()| permissions.check(Operation::Read, Resource::Topic(&topic.name)));
            let known = image.topic_named(&topic.name);
            let (topic_id, known) =
                known.map_or_else(Default::default, |known| (known.id, 0..known.partitions.len() as i32));
            let partitions = topic.partitions.iter().map(|given| {
                let metadata = given.committed_metadata.as_deref().unwrap_or_default().to_owned();
                let checked = match given.partition_index {
                    _ if admitted.is_err() => admitted,
                    _ if offsets.len() == MAX_OFFSETS => Err(ResponseError::InvalidCommitOffsetSize),
                    index if !known.contains(&index) => Err(ResponseError::UnknownTopicOrPartition),
                    _ if metadata.len() > MAX_METADATA_BYTES => Err(ResponseError::OffsetMetadataTooLarge),
                    index => {
                        let (offset, leader_epoch) =
                            (Offset(given.committed_offset), LeaderEpoch(given.committed_leader_epoch));
                        offsets.push((
                            (topic.name.to_string(), index),
                            Committed { topic: topic_id, offset, leader_epoch, metadata, at_ms },
                        ));
                        Ok(())
                    }
                };
                OffsetCommitResponsePartition::default()
                    .with_partition_index(given.partition_index)
                    .with_error_code(code(&checked))
            });
            OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        let mut topics: Vec<_> = topics.collect();
        let who = MemberIdentity {
            member_id: &self.member_id,
            instance_id: self.group_instance_id.as_deref(),
            generation: self.generation_id_or_member_epoch,
        };
        let outcome =
            if offsets.is_empty() { Ok(()) } else { broker.groups.commit(&self.group_id, who, &offsets).await };
        let accepted =
            topics.iter_mut().flat_map(|topic| &mut topic.partitions).filter(|answer| answer.error_code == 0);
        accepted.for_each(|answer| answer.error_code = code(&outcome));
        OffsetCommitResponse::default().with_topics(topics)
    }
}

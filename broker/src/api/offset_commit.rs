//! OffsetCommit, and the checks that it shares with TxnOffsetCommit.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::limits::MANY_FIELDS;
use super::{Broker, Call, Serve, code};
use crate::group::{CommitKind, Committed, MemberIdentity, TopicPartition};
use crate::ids::{LeaderEpoch, Offset, wall_clock_ms};
use crate::metadata::{Image, Operation};
use crate::security::Resource;

/// Kafka's default for `offset.metadata.max.bytes`.
const MAX_METADATA_BYTES: usize = 4096;
const MAX_OFFSETS: usize = 100_000;

/// The offsets of a request that pass their own checks, and so are committed together.
pub(super) struct Accepted {
    image: Arc<Image>,
    at_ms: i64,
    pub(super) offsets: Vec<(TopicPartition, Committed)>,
}

impl Accepted {
    pub(super) fn new(broker: &Broker) -> Self {
        Self { image: broker.replicas.image(), at_ms: wall_clock_ms(), offsets: Vec::new() }
    }

    pub(super) fn add(
        &mut self,
        (topic, index): (&str, i32),
        (offset, leader_epoch): (i64, i32),
        metadata: Option<&str>,
    ) -> Result<(), ResponseError> {
        let metadata = metadata.unwrap_or_default();
        if self.offsets.len() == MAX_OFFSETS {
            return Err(ResponseError::InvalidCommitOffsetSize);
        }
        let id = self.image.partition_named(topic, index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        if metadata.len() > MAX_METADATA_BYTES {
            return Err(ResponseError::OffsetMetadataTooLarge);
        }
        let committed = Committed {
            topic: id.topic,
            offset: Offset(offset),
            leader_epoch: LeaderEpoch(leader_epoch),
            metadata: metadata.to_owned(),
            at_ms: self.at_ms,
        };
        self.offsets.push(((topic.to_owned(), index), committed));
        Ok(())
    }
}

impl Serve for OffsetCommitRequest {
    const SERVED: RangeInclusive<i16> = 2..=9;
    const MAX_FIELDS: usize = MANY_FIELDS;

    async fn serve(self, broker: &Broker, call: &Call) -> OffsetCommitResponse {
        let (permissions, mut accepted) = (broker.permissions(call), Accepted::new(broker));
        let in_group = permissions.check(Operation::Read, Resource::Group(&self.group_id));
        let topics = self.topics.into_iter().map(|topic| {
            let admitted = in_group.and_then(|()| permissions.check(Operation::Read, Resource::Topic(&topic.name)));
            let partitions = topic.partitions.iter().map(|given| {
                let (place, position) =
                    ((&**topic.name, given.partition_index), (given.committed_offset, given.committed_leader_epoch));
                let checked =
                    admitted.and_then(|()| accepted.add(place, position, given.committed_metadata.as_deref()));
                OffsetCommitResponsePartition::default()
                    .with_partition_index(given.partition_index)
                    .with_error_code(code(&checked))
            });
            OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        let mut topics: Vec<_> = topics.collect();
        if !accepted.offsets.is_empty() {
            let who = MemberIdentity {
                member_id: &self.member_id,
                instance_id: self.group_instance_id.as_deref(),
                generation: self.generation_id_or_member_epoch,
            };
            let kind = CommitKind::Plain { has_member_epoch: call.version >= 9 };
            let outcome = broker.groups.commit(&self.group_id, who, &accepted.offsets, kind).await;
            let answers = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            answers.filter(|answer| answer.error_code == 0).for_each(|answer| answer.error_code = code(&outcome));
        }
        OffsetCommitResponse::default().with_topics(topics)
    }
}

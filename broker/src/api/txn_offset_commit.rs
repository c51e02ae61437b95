//! TxnOffsetCommit: offsets that count only if their transaction commits.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::limits::MANY_FIELDS;
use super::offset_commit::Accepted;
use super::{Broker, Call, Serve, code};
use crate::group::{CommitKind, MemberIdentity};
use crate::metadata::Operation;
use crate::security::Resource;
use crate::transaction::ProducerEpoch;

async fn commit(request: &TxnOffsetCommitRequest, accepted: &Accepted, broker: &Broker) -> Result<(), ResponseError> {
    let producer = ProducerEpoch { id: request.producer_id.0, epoch: request.producer_epoch };
    let shard = broker.groups.shard_of(&request.group_id)?;
    let vouched = broker.transactions.vouch(&request.transactional_id, producer, &[shard]).await.pop();
    let kind = CommitKind::Transactional(producer, vouched.unwrap_or(Err(ResponseError::CoordinatorNotAvailable))?);
    let who = MemberIdentity {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id,
    };
    broker.groups.commit(&request.group_id, who, &accepted.offsets, kind).await
}

impl Serve for TxnOffsetCommitRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;
    const MAX_FIELDS: usize = MANY_FIELDS;

    async fn serve(self, broker: &Broker, call: &Call) -> TxnOffsetCommitResponse {
        let (permissions, mut accepted) = (broker.permissions(call), Accepted::new(broker));
        let in_group = permissions
            .check(Operation::Write, Resource::TransactionalId(&self.transactional_id))
            .and_then(|()| permissions.check(Operation::Read, Resource::Group(&self.group_id)));
        let topics = self.topics.iter().map(|topic| {
            let admitted = in_group.and_then(|()| permissions.check(Operation::Read, Resource::Topic(&topic.name)));
            let partitions = topic.partitions.iter().map(|given| {
                let (place, position) =
                    ((&**topic.name, given.partition_index), (given.committed_offset, given.committed_leader_epoch));
                let checked =
                    admitted.and_then(|()| accepted.add(place, position, given.committed_metadata.as_deref()));
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(given.partition_index)
                    .with_error_code(code(&checked))
            });
            TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name.clone())
        });
        let mut topics: Vec<_> = topics.collect();
        if !accepted.offsets.is_empty() {
            let outcome = commit(&self, &accepted, broker).await;
            let answers = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            answers.filter(|answer| answer.error_code == 0).for_each(|answer| answer.error_code = code(&outcome));
        }
        TxnOffsetCommitResponse::default().with_topics(topics)
    }
}

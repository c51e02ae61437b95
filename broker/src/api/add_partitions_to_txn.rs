//! AddPartitionsToTxn. It adds all of a request's partitions or none. Later versions are for Kafka's own brokers.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::{Broker, Call, Serve, code, fenced_as_of};
use crate::ids::PartitionId;
use crate::metadata::{Operation, is_internal_topic};
use crate::security::Resource;
use crate::transaction::{ProducerEpoch, Request};

impl Serve for AddPartitionsToTxnRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;

    async fn serve(self, broker: &Broker, call: &Call) -> AddPartitionsToTxnResponse {
        let (id, topics, permissions) =
            (&self.v3_and_below_transactional_id, self.v3_and_below_topics, broker.permissions(call));
        let may_transact = permissions.check(Operation::Write, Resource::TransactionalId(id));
        let check_all = || -> Vec<Result<PartitionId, ResponseError>> {
            let (image, mut checked) = (broker.replicas.image(), Vec::new());
            for topic in &topics {
                let admitted = may_transact.and_then(|()| match is_internal_topic(&topic.name) {
                    true => Err(ResponseError::TopicAuthorizationFailed),
                    false => permissions.check(Operation::Write, Resource::Topic(&topic.name)),
                });
                let find =
                    |index| image.partition_named(&topic.name, index).ok_or(ResponseError::UnknownTopicOrPartition);
                checked.extend(topic.partitions.iter().map(|index| admitted.and_then(|()| find(*index))));
            }
            checked
        };
        let mut checked = check_all();
        if checked.contains(&Err(ResponseError::UnknownTopicOrPartition)) {
            broker.catch_up().await;
            checked = check_all();
        }
        let outcome = match checked.iter().copied().collect::<Result<Vec<_>, _>>() {
            Ok(partitions) if !partitions.is_empty() => {
                let producer =
                    ProducerEpoch { id: self.v3_and_below_producer_id.0, epoch: self.v3_and_below_producer_epoch };
                let served = broker.transactions.serve(id, &Request::Add { producer, partitions }).await;
                served.map_err(|error| fenced_as_of(2, call, error))
            }
            _ => Err(ResponseError::OperationNotAttempted),
        };
        let mut checked = checked.into_iter();
        let results = topics.into_iter().map(|topic| {
            let partitions = topic.partitions.into_iter().zip(checked.by_ref()).map(|(index, checked)| {
                let result = AddPartitionsToTxnPartitionResult::default().with_partition_index(index);
                result.with_partition_error_code(code(&checked.and(outcome)))
            });
            AddPartitionsToTxnTopicResult::default()
                .with_results_by_partition(partitions.collect())
                .with_name(topic.name)
        });
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
    }
}

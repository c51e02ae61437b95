//! DescribeTransactions.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse, TopicName};

use super::limits;
use super::{Broker, Call, Serve, by_topic, text};
use crate::metadata::{Image, Operation};
use crate::security::Resource;

impl Serve for DescribeTransactionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(mut self, broker: &Broker, call: &Call) -> DescribeTransactionsResponse {
        limits::drop_repeats(&mut self.transactional_ids, Clone::clone);
        let (permissions, image) = (broker.permissions(call), broker.replicas.image());
        let states = self.transactional_ids.into_iter().map(|id| {
            let admitted = permissions.check(Operation::Describe, Resource::TransactionalId(&id));
            let transaction = match admitted.and_then(|()| broker.transactions.describe(&id)) {
                Ok(transaction) => transaction,
                Err(error) => {
                    return TransactionState::default().with_error_code(error.code()).with_transactional_id(id);
                }
            };
            let mut topics = by_topic(&image, transaction.partitions.iter().copied());
            topics.retain(|(topic, _)| permissions.allows(Operation::Describe, Resource::Topic(&topic.name)));
            let topics = topics.into_iter().map(|(topic, indexes)| {
                TopicData::default().with_topic(TopicName(text(&topic.name))).with_partitions(indexes)
            });
            TransactionState::default()
                .with_transactional_id(id)
                .with_transaction_state(transaction.state.as_str().into())
                .with_transaction_timeout_ms(transaction.timeout_ms)
                .with_transaction_start_time_ms(transaction.began_at_ms.unwrap_or(-1))
                .with_producer_id(transaction.producer.id.into())
                .with_producer_epoch(transaction.producer.epoch)
                .with_topics(topics.collect())
        });
        DescribeTransactionsResponse::default().with_transaction_states(states.collect())
    }
}

//! DescribeProducers, of any replica.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::limits::{self, Allowance};
use super::{Broker, Call, Serve, verdict};
use crate::log::ProducerDescription;
use crate::metadata::{Image, Operation, Refusal};
use crate::security::Resource;

fn state_of(producer: &ProducerDescription) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence)
        .with_last_timestamp(producer.last_timestamp)
        .with_coordinator_epoch(producer.coordinator_epoch)
        .with_current_txn_start_offset(producer.transaction_start.map_or(-1, |start| start.0))
}

impl Serve for DescribeProducersRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(self, broker: &Broker, call: &Call) -> DescribeProducersResponse {
        let (permissions, mut allowance) = (broker.permissions(call), Allowance::for_answer());
        let mut describe = |topic: &str, index| -> Result<Vec<_>, Refusal> {
            permissions.check(Operation::Read, Resource::Topic(topic))?;
            if allowance.is_spent() {
                return Err(limits::too_much());
            }
            let producers = broker.replicas.find(topic, index)?.describe_producers()?;
            allowance.take_entries(producers.len(), 0).map(|()| producers.iter().map(state_of).collect())
        };
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().map(|index| {
                let mut answer = PartitionResponse::default().with_partition_index(*index);
                (answer.error_code, answer.error_message) =
                    verdict(describe(&topic.name, *index).map(|all| answer.active_producers = all));
                answer
            });
            TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        DescribeProducersResponse::default().with_topics(topics.collect())
    }
}

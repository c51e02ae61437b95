//! DescribeTopicPartitions: topics in the order of their names, a page of partitions at a time.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionAnswer,
    DescribeTopicPartitionsResponseTopic as TopicAnswer,
};
use kafka_protocol::messages::{BrokerId, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName};

use super::metadata::{ids, leader_on, offline_replicas};
use super::{Broker, Call, Serve, text};
use crate::metadata::{Image, Operation, PartitionState, check_topic_name, is_internal_topic};
use crate::security::Resource;

/// Kafka's default for `max.request.partition.size.limit`.
const PAGE_PARTITIONS: i32 = 2000;

fn partition(image: &Image, index: usize, state: &PartitionState, listener: &str) -> PartitionAnswer {
    PartitionAnswer::default()
        .with_partition_index(index as i32)
        .with_leader_id(leader_on(image, state, listener).unwrap_or(BrokerId(-1)))
        .with_leader_epoch(state.leader_epoch.0)
        .with_replica_nodes(ids(&state.replicas))
        .with_isr_nodes(ids(&state.in_sync))
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()))
        .with_offline_replicas(offline_replicas(image, state))
}

impl Serve for DescribeTopicPartitionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(self, broker: &Broker, call: &Call) -> DescribeTopicPartitionsResponse {
        broker.catch_up().await;
        let (image, permissions) = (broker.replicas.image(), broker.permissions(call));
        let admitted = |name: &str| permissions.check(Operation::Describe, Resource::Topic(name));
        let names: BTreeSet<&str> = match self.topics.is_empty() {
            true => image.topics().map(|topic| topic.name.as_str()).filter(|name| admitted(name).is_ok()).collect(),
            false => self.topics.iter().map(|topic| topic.name.as_str()).collect(),
        };
        let (first_name, first_index) =
            self.cursor.as_ref().map_or(("", 0), |at| (at.topic_name.as_str(), at.partition_index));
        let is_valid =
            first_index >= 0 && (self.cursor.is_none() || self.topics.is_empty() || names.contains(first_name));
        let mut room = self.response_partition_limit.clamp(1, PAGE_PARTITIONS) as usize;
        let mut response = DescribeTopicPartitionsResponse::default();
        for name in names.range(if is_valid { first_name } else { "" }..) {
            let cursor = |index: usize| {
                Some(Cursor::default().with_topic_name(TopicName(text(name))).with_partition_index(index as i32))
            };
            if room == 0 {
                return response.with_next_cursor(cursor(0));
            }
            let operations = permissions.as_bits(Resource::Topic(name), admitted(name).is_ok());
            let answer = TopicAnswer::default()
                .with_name(Some(TopicName(text(name))))
                .with_topic_authorized_operations(operations);
            let found = admitted(name).and_then(|()| match image.topic_named(name) {
                _ if !is_valid => Err(ResponseError::InvalidRequest),
                None if check_topic_name(name).is_err() => Err(ResponseError::InvalidTopicException),
                topic => topic.ok_or(ResponseError::UnknownTopicOrPartition),
            });
            let topic = match found {
                Ok(topic) => topic,
                Err(error) => {
                    response.topics.push(answer.with_error_code(error.code()));
                    continue;
                }
            };
            let from = if *name == first_name { first_index as usize } else { 0 };
            let page = topic.partitions.iter().enumerate().skip(from).take(room);
            let page: Vec<_> =
                page.map(|(index, state)| partition(&image, index, state, &call.caller.listener.name)).collect();
            let next = from + page.len();
            room -= page.len();
            let answer =
                answer.with_topic_id(topic.id.0).with_is_internal(is_internal_topic(name)).with_partitions(page);
            response.topics.push(answer);
            if next < topic.partitions.len() {
                return response.with_next_cursor(cursor(next));
            }
        }
        response
    }
}

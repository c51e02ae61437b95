//! CreateTopics.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use uuid::Uuid;

use super::limits::{self, Allowance};
use super::setting_values::{self, Source};
use super::{Broker, Call, Serve, millis, text};
use crate::ids::{NodeId, TopicId};
use crate::metadata::controller::{Command, NewTopic, Placement};
use crate::metadata::{Operation, Refusal, is_internal_topic};
use crate::security::Resource;

/// For the partition count and the replication factor: the broker's setting.
const DEFAULT: i32 = -1;

/// Its partitions and its replication factor.
fn shape(topic: &NewTopic) -> (usize, usize) {
    match &topic.placement {
        Placement::Spread { partitions, replication } => (*partitions as usize, usize::from(*replication)),
        Placement::Given(replicas) => (replicas.len(), replicas[0].len()),
    }
}

impl Serve for CreateTopicsRequest {
    const SERVED: RangeInclusive<i16> = 2..=7;
    const STARTS_AT_ONCE: bool = true;

    async fn serve(self, broker: &Broker, call: &Call) -> CreateTopicsResponse {
        let (permissions, mut partitions) = (broker.permissions(call), Allowance(limits::NEW_PARTITIONS));
        let mut planned = Vec::new();
        for (wanted, is_once) in limits::once_each(self.topics, |wanted| wanted.name.clone()) {
            let topic = is_once.and_then(|()| {
                permissions.check_either(Operation::Create, Resource::Topic(&wanted.name))?;
                let topic = plan(broker, &wanted, self.validate_only)?;
                // The controller refuses a count that no cluster can have, with the right error.
                let count = Some(shape(&topic).0).filter(|count| *count <= crate::config::MAX_PARTITIONS);
                partitions.take(count.unwrap_or(0)).map(|()| topic)
            });
            planned.push((wanted.name, topic));
        }
        let commands: Vec<_> = planned.iter().map(|(_, topic)| topic.clone().map(Command::CreateTopic)).collect();
        let outcomes = broker.change_each(commands, millis(self.timeout_ms)).await;

        let image = broker.replicas.image();
        let results = planned.into_iter().zip(outcomes).map(|((name, topic), outcome)| {
            let result = CreatableTopicResult::default().with_name(name);
            let topic = match outcome.and(topic) {
                Ok(topic) => topic,
                Err(refusal) => return result.with_error_code(refusal.code).with_error_message(Some(text(refusal))),
            };
            let result = result.with_error_message(None).with_topic_id(topic.id.0);
            if let Err(error) = permissions.check(Operation::DescribeConfigs, Resource::Topic(&topic.name)) {
                return result.with_topic_config_error_code(error.code());
            }
            // Earlier versions have no such field.
            let settings = (call.version >= 5).then(|| setting_values::of_topic(broker, &image, &topic.configs));
            let configs = settings.into_iter().flatten().map(|setting| {
                let (value, source) =
                    setting.value().map_or((None, Source::Default), |(value, source)| (Some(text(value)), source));
                CreatableTopicConfigs::default()
                    .with_name(text(&setting.name))
                    .with_value(value)
                    .with_config_source(source as i8)
            });
            let (partitions, replication) = shape(&topic);
            result
                .with_num_partitions(partitions as i32)
                .with_replication_factor(replication as i16)
                .with_configs(Some(configs.collect()))
        });
        CreateTopicsResponse::default().with_topics(results.collect())
    }
}

fn plan(broker: &Broker, wanted: &CreatableTopic, validate_only: bool) -> Result<NewTopic, Refusal> {
    if is_internal_topic(&wanted.name) {
        return Err(Refusal::new(ResponseError::InvalidRequest, "the broker creates its internal topics itself"));
    }
    let configs =
        wanted.configs.iter().filter_map(|config| Some((config.name.to_string(), config.value.as_ref()?.to_string())));
    let configs = configs.collect();
    broker.config.topic_defaults.with(&configs).map_err(|cause| Refusal::new(ResponseError::InvalidConfig, cause))?;
    let (id, placement) = (TopicId(Uuid::new_v4()), placement(broker, wanted)?);
    Ok(NewTopic { id, name: wanted.name.to_string(), placement, configs, validate_only })
}

/// A count that is out of range becomes 0, which the controller refuses with the right error.
fn placement(broker: &Broker, wanted: &CreatableTopic) -> Result<Placement, Refusal> {
    if wanted.assignments.is_empty() {
        return Ok(Placement::Spread {
            partitions: match wanted.num_partitions {
                DEFAULT => broker.config.default_partitions,
                given => given.try_into().unwrap_or(0),
            },
            replication: match i32::from(wanted.replication_factor) {
                DEFAULT => broker.config.default_replication,
                given => given.try_into().unwrap_or(0),
            },
        });
    }
    if (wanted.num_partitions, wanted.replication_factor.into()) != (DEFAULT, DEFAULT) {
        return Err(Refusal::new(ResponseError::InvalidRequest, "give either counts or assignments, not both"));
    }
    let mut assignments: Vec<_> = wanted.assignments.iter().collect();
    assignments.sort_by_key(|assignment| assignment.partition_index);
    if (0..).zip(&assignments).any(|(index, assignment)| assignment.partition_index != index) {
        return Err(Refusal::new(
            ResponseError::InvalidReplicaAssignment,
            "partitions are numbered from 0, without gaps",
        ));
    }
    Ok(Placement::Given(
        assignments.iter().map(|given| given.broker_ids.iter().map(|id| NodeId(id.0)).collect()).collect(),
    ))
}

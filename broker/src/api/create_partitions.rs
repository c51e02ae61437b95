//! CreatePartitions.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::broker::users_topic_in;
use super::limits::{self, Allowance};
use super::{Broker, Call, Serve, millis, verdict};
use crate::ids::NodeId;
use crate::metadata::Operation;
use crate::metadata::controller::{Command, Growth};
use crate::security::Resource;

impl Serve for CreatePartitionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;

    async fn serve(self, broker: &Broker, call: &Call) -> CreatePartitionsResponse {
        broker.catch_up().await;
        let (image, permissions) = (broker.replicas.image(), broker.permissions(call));
        let (wanted, mut partitions) =
            (limits::once_each(self.topics, |topic| topic.name.clone()), Allowance(limits::NEW_PARTITIONS));
        let commands = wanted.iter().map(|(wanted, is_once)| {
            is_once.clone()?;
            permissions.check(Operation::Alter, Resource::Topic(&wanted.name))?;
            let topic = users_topic_in(&image, &wanted.name)?;
            let replicas = wanted
                .assignments
                .iter()
                .flatten()
                .map(|given| given.broker_ids.iter().map(|id| NodeId(id.0)).collect());
            let counts = topic.partitions.len() as u32..wanted.count.max(0) as u32;
            // The controller refuses a count that no cluster can have, with the right error.
            partitions.take(if counts.end as usize <= crate::config::MAX_PARTITIONS { counts.len() } else { 0 })?;
            Ok(Command::AddPartitions(Growth {
                topic: topic.id,
                counts,
                replicas: replicas.collect(),
                validate_only: self.validate_only,
            }))
        });
        let outcomes = broker.change_each(Vec::from_iter(commands), millis(self.timeout_ms)).await;
        let results = wanted.into_iter().zip(outcomes).map(|((wanted, _), outcome)| {
            let (code, message) = verdict(outcome);
            CreatePartitionsTopicResult::default()
                .with_name(wanted.name)
                .with_error_code(code)
                .with_error_message(message)
        });
        CreatePartitionsResponse::default().with_results(results.collect())
    }
}

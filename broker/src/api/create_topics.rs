//! CreateTopics.

use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use uuid::Uuid;

use super::broker::CHANGES_AT_ONCE;
use super::{Broker, Call, Serve, millis, text};
use crate::ids::{NodeId, TopicId};
use crate::metadata::controller::{Command, NewTopic, Placement};
use crate::metadata::{OFFSETS_TOPIC, Refusal};

/// For the partition count and the replication factor: the broker's setting.
const DEFAULT: i32 = -1;

impl Serve for CreateTopicsRequest {
    const SERVED: RangeInclusive<i16> = 2..=7;
    const STARTS_AT_ONCE: bool = true;

    async fn serve(self, broker: &Broker, _: &Call) -> CreateTopicsResponse {
        let (limit, validate_only) = (millis(self.timeout_ms), self.validate_only);
        let results = stream::iter(self.topics).map(|wanted| async move {
            let outcome = create(broker, &wanted, validate_only, limit).await;
            let result = outcome.unwrap_or_else(|refusal| {
                CreatableTopicResult::default().with_error_code(refusal.code).with_error_message(Some(text(refusal)))
            });
            result.with_name(wanted.name)
        });
        CreateTopicsResponse::default().with_topics(results.buffered(CHANGES_AT_ONCE).collect().await)
    }
}

async fn create(broker: &Broker, wanted: &CreatableTopic, validate_only: bool, limit: Duration) -> Result<CreatableTopicResult, Refusal> {
    if wanted.name.as_str() == OFFSETS_TOPIC {
        return Err(Refusal::new(ResponseError::InvalidRequest, "the broker creates the offsets topic itself"));
    }
    let configs = wanted.configs.iter().filter_map(|config| Some((config.name.to_string(), config.value.as_ref()?.to_string())));
    let configs = configs.collect();
    broker.config.topic_defaults.with(&configs).map_err(|cause| Refusal::new(ResponseError::InvalidConfig, cause))?;
    let (id, placement) = (TopicId(Uuid::new_v4()), placement(broker, wanted)?);
    let (partitions, replication) = match &placement {
        Placement::Spread { partitions, replication } => (*partitions as i32, *replication as i16),
        Placement::Given(replicas) => (replicas.len() as i32, replicas[0].len() as i16),
    };
    let topic = NewTopic { id, name: wanted.name.to_string(), placement, configs, validate_only };
    broker.change(Command::CreateTopic(topic), limit).await?;
    let result = CreatableTopicResult::default().with_error_message(None).with_topic_id(id.0);
    Ok(result.with_num_partitions(partitions).with_replication_factor(replication))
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
        return Err(Refusal::new(ResponseError::InvalidReplicaAssignment, "partitions are numbered from 0, without gaps"));
    }
    Ok(Placement::Given(assignments.iter().map(|given| given.broker_ids.iter().map(|id| NodeId(id.0)).collect()).collect()))
}

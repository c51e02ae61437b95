//! IncrementalAlterConfigs, for topics and for a broker's replication throttle.
//! Kafka has no request that moves the quorum's leader, so this one does that too.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::broker::CONTROLLER_TIMEOUT;
use super::describe_configs::{BROKER, TOPIC};
use crate::config::{Side, ThrottledReplicas, parse_rate};
use crate::ids::NodeId;
use crate::metrics::LEADER_SETTING;
use crate::quorum::{VoterAction, VoterChange};
use super::{Broker, Call, Serve, verdict};
use crate::metadata::Refusal;
use crate::metadata::controller::Command;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;
const POLICY: &str = "cleanup.policy";
/// Kafka's tool deletes this with the other two rates. A node has one directory, so it is never set.
const LOG_DIR_RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";

fn invalid(cause: String) -> Refusal {
    Refusal::new(ResponseError::InvalidConfig, cause)
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// A list after APPEND or SUBTRACT.
fn edited(list: &str, operation: i8, given: &str) -> String {
    let kept = items(list).filter(|item| !items(given).any(|given| given == *item));
    kept.chain(items(given).filter(|_| operation == APPEND)).collect::<Vec<_>>().join(",")
}

fn configure_broker(resource: &AlterConfigsResource) -> Result<Command, Refusal> {
    let refused = |message: String| Refusal::new(ResponseError::InvalidRequest, message);
    let mut changes = BTreeMap::new();
    for config in &resource.configs {
        let name = config.name.as_str();
        let is_rate = Side::BOTH.iter().any(|side| side.rate_setting() == name);
        let value = match (config.config_operation, config.value.as_deref().and_then(parse_rate)) {
            (DELETE, _) if is_rate || name == LOG_DIR_RATE => None,
            _ if !is_rate => return Err(refused(format!("`{name}` cannot change while the broker runs"))),
            (SET, Some(rate)) => Some(rate.to_string()),
            _ => return Err(invalid(format!("`{name}` can be set to a whole number of bytes a second, or deleted"))),
        };
        changes.insert(name.to_owned(), value);
    }
    let id = resource.resource_name.parse().ok().filter(|id| *id >= 0);
    let id = id.ok_or_else(|| refused("name a broker by its id; there are no cluster-wide settings".to_owned()))?;
    Ok(Command::ConfigureBroker(NodeId(id), changes))
}

async fn configure_topic(broker: &Broker, resource: &AlterConfigsResource) -> Result<Command, Refusal> {
    // The offsets topic moves like any other, so it takes a throttle.
    let topic = match resource.configs.iter().all(|config| ThrottledReplicas::is_setting(&config.name)) {
        true => broker.topic(&resource.resource_name).await?,
        false => broker.users_topic(&resource.resource_name).await?,
    };
    let mut settings = broker.config.topic_defaults.stored(&topic.configs);
    let mut changes = BTreeMap::new();
    for config in &resource.configs {
        let (name, given) = (config.name.to_string(), config.value.as_deref());
        let value = match (config.config_operation, given) {
            (DELETE, _) => None,
            (SET, Some(value)) => Some(value.to_owned()),
            (operation @ (APPEND | SUBTRACT), Some(value)) if name == POLICY => {
                Some(edited(&settings.cleanup_policy(), operation, value))
            }
            (operation @ (APPEND | SUBTRACT), Some(value)) if ThrottledReplicas::is_setting(&name) => {
                Some(edited(topic.configs.get(&name).map_or("", String::as_str), operation, value))
            }
            _ => return Err(invalid(format!("`{name}` can be set to a value, or deleted"))),
        };
        settings = settings.with(&value.iter().map(|value| (name.clone(), value.clone())).collect()).map_err(invalid)?;
        changes.insert(name, value);
    }
    Ok(Command::ConfigureTopic(topic.id, changes))
}

async fn alter(broker: &Broker, resource: &AlterConfigsResource, validate_only: bool) -> Result<(), Refusal> {
    if let ([config], BROKER) = (&resource.configs[..], resource.resource_type)
        && config.name.as_str() == LEADER_SETTING
    {
        let node = config.value.as_deref().and_then(|id| id.trim().parse().ok()).map(NodeId);
        let node = node.ok_or_else(|| Refusal::new(ResponseError::InvalidConfig, "give the id of a voter"))?;
        let change = VoterChange { action: VoterAction::Lead, node, raft_id: None };
        return if validate_only { Ok(()) } else { broker.change_voters(change, CONTROLLER_TIMEOUT).await };
    }
    let command = match resource.resource_type {
        TOPIC => configure_topic(broker, resource).await?,
        BROKER => configure_broker(resource)?,
        _ => return Err(Refusal::new(ResponseError::InvalidRequest, "only topics and brokers have settings")),
    };
    if validate_only { Ok(()) } else { broker.change(command, CONTROLLER_TIMEOUT).await }
}

impl Serve for IncrementalAlterConfigsRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;

    async fn serve(self, broker: &Broker, _: &Call) -> IncrementalAlterConfigsResponse {
        let mut responses = Vec::new();
        for resource in self.resources {
            let (code, message) = verdict(alter(broker, &resource, self.validate_only).await);
            let response = AlterConfigsResourceResponse::default().with_error_code(code).with_error_message(message);
            responses.push(response.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name));
        }
        IncrementalAlterConfigsResponse::default().with_responses(responses)
    }
}

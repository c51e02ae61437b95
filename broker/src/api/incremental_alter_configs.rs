//! IncrementalAlterConfigs, for topics. A broker's settings are those that it was started with.
//! Kafka has no request that moves the quorum's leader, so this one does that too.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::broker::CONTROLLER_TIMEOUT;
use super::describe_configs::{BROKER, TOPIC};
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
/// The one setting that is a list.
const POLICY: &str = "cleanup.policy";

async fn alter(broker: &Broker, resource: &AlterConfigsResource, validate_only: bool) -> Result<(), Refusal> {
    if let ([config], BROKER) = (&resource.configs[..], resource.resource_type)
        && config.name.as_str() == LEADER_SETTING
    {
        let node = config.value.as_deref().and_then(|id| id.trim().parse().ok()).map(NodeId);
        let node = node.ok_or_else(|| Refusal::new(ResponseError::InvalidConfig, "give the id of a voter"))?;
        let change = VoterChange { action: VoterAction::Lead, node, raft_id: None };
        return if validate_only { Ok(()) } else { broker.change_voters(change, CONTROLLER_TIMEOUT).await };
    }
    if resource.resource_type != TOPIC {
        return Err(Refusal::new(ResponseError::InvalidRequest, "only a topic's settings can change while the broker runs"));
    }
    let invalid = |cause: String| Refusal::new(ResponseError::InvalidConfig, cause);
    let (topic, mut changes) = (broker.users_topic(&resource.resource_name).await?, BTreeMap::new());
    let mut settings = broker.config.topic_defaults.stored(&topic.configs);
    for config in &resource.configs {
        let (name, given) = (config.name.to_string(), config.value.as_deref());
        let value = match (config.config_operation, given) {
            (DELETE, _) => None,
            (SET, Some(value)) => Some(value.to_owned()),
            (operation @ (APPEND | SUBTRACT), Some(value)) if name == POLICY => {
                let given = || value.split(',').map(str::trim);
                let now = [(settings.compacts, "compact"), (settings.deletes, "delete")].into_iter();
                let kept = now.filter(|(is_on, policy)| *is_on && !given().any(|given| given == *policy)).map(|(_, policy)| policy);
                Some(kept.chain(given().filter(|_| operation == APPEND)).collect::<Vec<_>>().join(","))
            }
            _ => return Err(invalid(format!("`{name}` can be set to a value, or deleted"))),
        };
        settings = settings.with(&value.iter().map(|value| (name.clone(), value.clone())).collect()).map_err(invalid)?;
        changes.insert(name, value);
    }
    if validate_only { Ok(()) } else { broker.change(Command::ConfigureTopic(topic.id, changes), CONTROLLER_TIMEOUT).await }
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

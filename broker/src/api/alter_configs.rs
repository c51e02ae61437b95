//! AlterConfigs, which replaces all of a topic's own settings.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::broker::CONTROLLER_TIMEOUT;
use super::describe_configs::TOPIC;
use super::{Broker, Call, Serve, verdict};
use crate::metadata::Refusal;
use crate::metadata::controller::Command;

async fn replace(broker: &Broker, resource: &AlterConfigsResource, validate_only: bool) -> Result<(), Refusal> {
    if resource.resource_type != TOPIC {
        return Err(Refusal::new(ResponseError::InvalidRequest, "this request changes only topics; use IncrementalAlterConfigs"));
    }
    let topic = broker.users_topic(&resource.resource_name).await?;
    let given = resource.configs.iter().filter_map(|config| Some((config.name.to_string(), config.value.as_ref()?.to_string())));
    let given: BTreeMap<_, _> = given.collect();
    broker.config.topic_defaults.with(&given).map_err(|cause| Refusal::new(ResponseError::InvalidConfig, cause))?;
    let dropped = topic.configs.keys().map(|name| (name.clone(), None));
    let changes = dropped.chain(given.into_iter().map(|(name, value)| (name, Some(value)))).collect();
    if validate_only { Ok(()) } else { broker.change(Command::ConfigureTopic(topic.id, changes), CONTROLLER_TIMEOUT).await }
}

impl Serve for AlterConfigsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn serve(self, broker: &Broker, _: &Call) -> AlterConfigsResponse {
        let mut responses = Vec::new();
        for resource in self.resources {
            let (code, message) = verdict(replace(broker, &resource, self.validate_only).await);
            let response = AlterConfigsResourceResponse::default().with_error_code(code).with_error_message(message);
            responses.push(response.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name));
        }
        AlterConfigsResponse::default().with_responses(responses)
    }
}

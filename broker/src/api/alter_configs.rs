//! AlterConfigs, which replaces all of a topic's own settings, or all that a broker was given while it ran.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::broker::{CONTROLLER_TIMEOUT, users_topic_in};
use super::incremental_alter_configs::{broker_named, check_on_broker, identity};
use super::setting_values::{TOPIC, check_access};
use super::{Broker, Call, Serve, limits, verdict};
use crate::metadata::controller::Command;
use crate::metadata::{Image, Operation, Refusal};

fn replacing<'a>(
    present: impl Iterator<Item = &'a String>,
    given: BTreeMap<String, String>,
) -> BTreeMap<String, Option<String>> {
    present.map(|name| (name.clone(), None)).chain(given.into_iter().map(|(name, value)| (name, Some(value)))).collect()
}

fn command(broker: &Broker, image: &Image, resource: &AlterConfigsResource) -> Result<Command, Refusal> {
    if resource.configs.len() > limits::CHANGES {
        return Err(limits::too_much());
    }
    let given = resource
        .configs
        .iter()
        .filter_map(|config| Some((config.name.to_string(), config.value.as_ref()?.to_string())));
    let given: BTreeMap<_, _> = given.collect();
    if resource.resource_type == TOPIC {
        let topic = users_topic_in(image, &resource.resource_name)?;
        broker.config.topic_defaults.with(&given).map_err(|cause| Refusal::new(ResponseError::InvalidConfig, cause))?;
        return Ok(Command::ConfigureTopic(topic.id, replacing(topic.configs.keys(), given)));
    }
    let id = broker_named(&resource.resource_name)?;
    given.iter().try_for_each(|(name, value)| check_on_broker(name, Some(value)))?;
    Ok(Command::ConfigureBroker(id, replacing(image.broker_configs(id).map(|(name, _)| name), given)))
}

impl Serve for AlterConfigsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn serve(self, broker: &Broker, call: &Call) -> AlterConfigsResponse {
        broker.catch_up().await;
        let (image, permissions) = (broker.replicas.image(), broker.permissions(call));
        let wanted =
            limits::once_each(self.resources, |resource| identity(resource.resource_type, &resource.resource_name));
        let commands = wanted.iter().map(|(resource, is_once)| {
            is_once.clone()?;
            check_access(&permissions, Operation::AlterConfigs, resource.resource_type, &resource.resource_name)?;
            Ok(Some(command(broker, &image, resource)?).filter(|_| !self.validate_only))
        });
        let outcomes = broker.change_some(Vec::from_iter(commands), CONTROLLER_TIMEOUT).await;
        let responses = wanted.into_iter().zip(outcomes).map(|((resource, _), outcome)| {
            let (code, message) = verdict(outcome);
            let response = AlterConfigsResourceResponse::default().with_error_code(code).with_error_message(message);
            response.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name)
        });
        AlterConfigsResponse::default().with_responses(responses.collect())
    }
}

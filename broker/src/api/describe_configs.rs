//! DescribeConfigs, for topics and for this broker.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::{Broker, Call, Serve, text};
use crate::config::Side;
use crate::metadata::Refusal;
use crate::metrics::ADDRESSES_SETTING;

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Topic = 1,
    DynamicBroker = 2,
    Broker = 4,
    Default = 5,
}

impl Serve for DescribeConfigsRequest {
    const SERVED: RangeInclusive<i16> = 1..=4;

    async fn serve(self, broker: &Broker, _: &Call) -> DescribeConfigsResponse {
        if self.resources.iter().any(|resource| resource.resource_type == TOPIC) {
            broker.catch_up().await;
        }
        let results = self.resources.into_iter().map(|resource| {
            let keys = resource.configuration_keys.as_deref().unwrap_or_default();
            let result = match settings_of(broker, &resource) {
                Ok(mut settings) => {
                    settings.retain(|(name, ..)| keys.is_empty() || keys.iter().any(|key| key == *name));
                    let configs = settings.into_iter().map(|(name, value, source)| {
                        let config = DescribeConfigsResourceResult::default().with_name(name.into()).with_value(Some(text(value)));
                        let can_change = resource.resource_type == TOPIC || source == Source::DynamicBroker;
                        config.with_read_only(!can_change).with_config_source(source as i8)
                    });
                    DescribeConfigsResult::default().with_configs(configs.collect())
                }
                Err(refusal) => DescribeConfigsResult::default().with_error_code(refusal.code).with_error_message(Some(text(refusal))),
            };
            result.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name)
        });
        DescribeConfigsResponse::default().with_results(results.collect())
    }
}

fn settings_of(broker: &Broker, resource: &DescribeConfigsResource) -> Result<Vec<(&'static str, String, Source)>, Refusal> {
    let (config, image, name) = (&broker.config, broker.replicas.image(), resource.resource_name.as_str());
    match resource.resource_type {
        TOPIC => {
            let topic = image.topic_named(name);
            let topic = topic.ok_or_else(|| Refusal::new(ResponseError::UnknownTopicOrPartition, "the topic does not exist"))?;
            let settings = config.topic_defaults.stored(&topic.configs);
            let source = |name| if topic.configs.contains_key(name) { Source::Topic } else { Source::Default };
            let throttled = Side::BOTH.map(Side::replicas_setting);
            let throttled = throttled.map(|name| (name, topic.configs.get(name).cloned().unwrap_or_default()));
            Ok(settings.describe().into_iter().chain(throttled).map(|(name, value)| (name, value, source(name))).collect())
        }
        // The cluster-wide settings that can change at run time: there are none.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name == config.node_id.to_string() => {
            let source = |is_given| if is_given { Source::Broker } else { Source::Default };
            let own = config.settings.all().map(|(name, value, is_given)| (name, value.to_owned(), source(is_given)));
            let addresses: Vec<_> =
                image.nodes().map(|node| format!("{}@{}", node.registration.id, node.registration.metrics)).collect();
            let rates = Side::BOTH.map(Side::rate_setting).into_iter().filter_map(|name| {
                Some((name, image.broker_configs(config.node_id).get(name)?.clone(), Source::DynamicBroker))
            });
            Ok(own.chain(rates).chain([(ADDRESSES_SETTING, addresses.join(","), Source::Broker)]).collect())
        }
        _ => Err(Refusal::new(ResponseError::InvalidRequest, format!("ask for a topic, or for broker {}", config.node_id))),
    }
}

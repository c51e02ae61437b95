//! DescribeConfigs, for topics, for this broker, and for the defaults of all brokers.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::broker::topic_in;
use super::limits::{self, Allowance};
use super::setting_values::{self, Setting, Source, TOPIC, check_access};
use super::{Broker, Call, Serve, text};
use crate::config::is_sensitive;
use crate::metadata::{Image, Operation, Refusal};

/// Kafka's codes for the type of a value.
fn type_of(name: &str) -> i8 {
    let ends = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    match () {
        () if is_sensitive(name) => 9,
        () if ends(&[".enable", ".ack", ".found"]) => 1,
        () if ends(&[".ratio"]) => 6,
        () if ends(&[
            "cleanup.policy",
            "throttled.replicas",
            ".mechanisms",
            "listeners",
            ".roles",
            ".voters",
            ".names",
        ]) =>
        {
            7
        }
        () if ends(&[".ms", ".bytes", ".rate", ".snapshots", ".entries"]) => 5,
        () if ends(&[
            ".id",
            ".threads",
            ".partitions",
            ".factor",
            ".replicas",
            ".connections",
            ".minutes",
            ".hours",
        ]) =>
        {
            3
        }
        () => 2,
    }
}

fn settings_of(broker: &Broker, image: &Image, resource: &DescribeConfigsResource) -> Result<Vec<Setting>, Refusal> {
    let (id, name) = (broker.config.node_id, resource.resource_name.as_str());
    let mut settings = match resource.resource_type {
        TOPIC => setting_values::of_topic(broker, image, &topic_in(image, name)?.configs),
        _ if name.is_empty() => setting_values::of_all_brokers(image),
        _ if name == id.to_string() => setting_values::of_this_broker(broker, image),
        _ => return Err(Refusal::new(ResponseError::InvalidRequest, format!("ask for a topic, or for broker {id}"))),
    };
    let keys: HashSet<_> = resource.configuration_keys.iter().flatten().map(|key| key.as_str()).collect();
    settings.retain(|setting| keys.is_empty() || keys.contains(setting.name.as_str()));
    Ok(settings)
}

fn describe(setting: &Setting, with_synonyms: bool) -> DescribeConfigsResourceResult {
    let shown = |value: &str| (!is_sensitive(&setting.name)).then(|| text(value));
    let synonyms = setting.synonyms.iter().filter(|_| with_synonyms).map(|(name, value, source)| {
        DescribeConfigsSynonym::default().with_name(text(name)).with_value(shown(value)).with_source(*source as i8)
    });
    let (value, source) = setting.value().unwrap_or(("", Source::Default));
    DescribeConfigsResourceResult::default()
        .with_name(text(&setting.name))
        .with_value(shown(value))
        .with_read_only(setting.is_read_only)
        .with_config_source(source as i8)
        .with_is_sensitive(is_sensitive(&setting.name))
        .with_synonyms(synonyms.collect())
        .with_config_type(type_of(&setting.name))
        .with_documentation(None)
}

impl Serve for DescribeConfigsRequest {
    const SERVED: RangeInclusive<i16> = 1..=4;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(mut self, broker: &Broker, call: &Call) -> DescribeConfigsResponse {
        broker.catch_up().await;
        limits::drop_repeats(&mut self.resources, |resource| (resource.resource_type, resource.resource_name.clone()));
        let (image, permissions, mut allowance) =
            (broker.replicas.image(), broker.permissions(call), Allowance::for_answer());
        let results = self.resources.into_iter().map(|resource| {
            let admitted =
                check_access(&permissions, Operation::DescribeConfigs, resource.resource_type, &resource.resource_name);
            let settings = admitted.and_then(|()| {
                let settings = if allowance.is_spent() {
                    Err(limits::too_much())
                } else {
                    settings_of(broker, &image, &resource)
                }?;
                let places = || settings.iter().flat_map(|setting| &setting.synonyms).filter(|_| self.include_synonyms);
                let values = settings.iter().filter_map(Setting::value).map(|(value, _)| value.len());
                let text_bytes = places().map(|(name, value, _)| name.len() + value.len()).chain(values).sum();
                allowance.take_entries(settings.len() + places().count(), text_bytes).map(|()| settings)
            });
            let result = match settings {
                Ok(settings) => DescribeConfigsResult::default()
                    .with_configs(settings.iter().map(|one| describe(one, self.include_synonyms)).collect()),
                Err(refusal) => DescribeConfigsResult::default()
                    .with_error_code(refusal.code)
                    .with_error_message(Some(text(refusal))),
            };
            result.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name)
        });
        DescribeConfigsResponse::default().with_results(results.collect())
    }
}

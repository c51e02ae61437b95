//! IncrementalAlterConfigs: a topic's settings, a broker's, and the defaults of all brokers.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};
use kafka_protocol::protocol::StrBytes;

use super::broker::{CONTROLLER_TIMEOUT, topic_in, users_topic_in};
use super::setting_values::{BROKER, TOPIC, check_access};
use super::{Broker, Call, Serve, limits, verdict};
use crate::config::{ThrottledReplicas, check_dynamic, is_dynamic};
use crate::ids::NodeId;
use crate::metadata::controller::Command;
use crate::metadata::{ALL_BROKERS, Image, Operation, Refusal};
use crate::metrics::LEADER_SETTING;
use crate::quorum::{VoterAction, VoterChange};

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
    let named: HashSet<_> = items(given).collect();
    let kept = items(list).filter(|item| !named.contains(item));
    kept.chain(items(given).filter(|_| operation == APPEND)).collect::<Vec<_>>().join(",")
}

/// `name` is a broker's id, or empty for the defaults of all.
pub(super) fn broker_named(name: &str) -> Result<NodeId, Refusal> {
    let id = if name.is_empty() { Some(ALL_BROKERS) } else { name.parse().ok().filter(|id| *id >= 0).map(NodeId) };
    id.ok_or_else(|| Refusal::new(ResponseError::InvalidRequest, "name a broker by its id, or none for all"))
}

/// `None` takes the setting away.
pub(super) fn check_on_broker(name: &str, value: Option<&str>) -> Result<(), Refusal> {
    match value {
        None if name == LOG_DIR_RATE => Ok(()),
        _ if !is_dynamic(name) => Err(Refusal::new(
            ResponseError::InvalidRequest,
            format!("`{name:.200}` cannot change while the broker runs"),
        )),
        Some(value) if name.len().max(value.len()) > limits::TEXT_BYTES => {
            Err(invalid("a setting is too long".to_owned()))
        }
        Some(value) => check_dynamic(name, value).map_err(|expected| invalid(format!("`{name}` has to be {expected}"))),
        None => Ok(()),
    }
}

fn configure_broker(resource: &AlterConfigsResource) -> Result<Command, Refusal> {
    let mut changes = BTreeMap::new();
    for config in &resource.configs {
        let value = match (config.config_operation, config.value.as_deref()) {
            (DELETE, _) => None,
            (SET, Some(value)) => Some(value.trim()),
            _ => return Err(invalid(format!("`{:.200}` can be set to a value, or deleted", config.name.as_str()))),
        };
        check_on_broker(&config.name, value)?;
        changes.insert(config.name.to_string(), value.map(str::to_owned));
    }
    Ok(Command::ConfigureBroker(broker_named(&resource.resource_name)?, changes))
}

fn configure_topic(broker: &Broker, image: &Image, resource: &AlterConfigsResource) -> Result<Command, Refusal> {
    // The offsets topic moves like any other, so it takes a throttle.
    let topic = match resource.configs.iter().all(|config| ThrottledReplicas::is_setting(&config.name)) {
        true => topic_in(image, &resource.resource_name)?,
        false => users_topic_in(image, &resource.resource_name)?,
    };
    let mut settings = broker.replicas.topic_defaults(image).stored(&topic.configs);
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
            _ => return Err(invalid(format!("`{name:.200}` can be set to a value, or deleted"))),
        };
        settings =
            settings.with(&value.iter().map(|value| (name.clone(), value.clone())).collect()).map_err(invalid)?;
        changes.insert(name, value);
    }
    Ok(Command::ConfigureTopic(topic.id, changes))
}

/// What tells a request's resources apart. `1` and `01` are one broker.
pub(super) fn identity(kind: i8, name: &StrBytes) -> (i8, StrBytes) {
    match broker_named(name) {
        Ok(id) if kind != TOPIC => (kind, id.to_string().into()),
        _ => (kind, name.clone()),
    }
}

fn command(broker: &Broker, image: &Image, resource: &AlterConfigsResource) -> Result<Command, Refusal> {
    if resource.configs.len() > limits::CHANGES {
        Err(limits::too_much())
    } else if resource.configs.iter().map(|config| &config.name).collect::<HashSet<_>>().len() < resource.configs.len()
    {
        Err(Refusal::new(ResponseError::InvalidRequest, "the request names a setting twice"))
    } else if resource.resource_type == TOPIC {
        configure_topic(broker, image, resource)
    } else {
        configure_broker(resource)
    }
}

/// `None` unless the request is only that, which is no setting to be stored.
async fn move_leader(
    request: &IncrementalAlterConfigsRequest,
    broker: &Broker,
    call: &Call,
) -> Option<Result<(), Refusal>> {
    let ([AlterConfigsResource { resource_type: BROKER, configs, .. }], validate_only) =
        (&request.resources[..], request.validate_only)
    else {
        return None;
    };
    let [config] = &configs[..] else { return None };
    let work = async {
        broker.check_cluster(call, Operation::AlterConfigs)?;
        let node = config.value.as_deref().and_then(|id| id.trim().parse().ok()).map(NodeId);
        let node = node.ok_or_else(|| invalid("give the id of a voter".to_owned()))?;
        let change = VoterChange { action: VoterAction::Lead, node, raft_id: None };
        if validate_only { Ok(()) } else { broker.change_voters(change, CONTROLLER_TIMEOUT).await }
    };
    if config.name.as_str() == LEADER_SETTING { Some(work.await) } else { None }
}

impl Serve for IncrementalAlterConfigsRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;

    async fn serve(self, broker: &Broker, call: &Call) -> IncrementalAlterConfigsResponse {
        let moved = move_leader(&self, broker, call).await;
        if self.resources.iter().any(|resource| resource.resource_type == TOPIC) {
            broker.catch_up().await;
        }
        let (image, permissions) = (broker.replicas.image(), broker.permissions(call));
        let wanted =
            limits::once_each(self.resources, |resource| identity(resource.resource_type, &resource.resource_name));
        let commands = wanted.iter().map(|(resource, is_once)| {
            if let Some(outcome) = moved.clone() {
                return outcome.map(|()| None);
            }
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
        IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
    }
}

//! Metadata. It also creates the topics that a producer names, where the settings allow that.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use uuid::Uuid;

use super::{Broker, Call, Serve, code, limits, text};
use crate::ids::{NodeId, TopicId};
use crate::metadata::{Image, Operation, PartitionState, Refusal, Topic, check_topic_name, is_internal_topic};
use crate::security::{Permissions, Resource};

/// An answer about more partitions is built in the background.
const MANY_PARTITIONS: usize = 2000;
/// By one request. A client asks again for the others.
const MAX_CREATED: usize = 100;

impl Serve for MetadataRequest {
    const SERVED: RangeInclusive<i16> = 0..=12;
    const MAX_FIELDS: usize = 2 * limits::FIELDS;

    fn is_heavy(&self, image: &Image) -> bool {
        let size_of = |wanted| find(image, wanted).map_or(0, |topic| topic.partitions.len());
        let named = self.topics.as_ref().filter(|topics| !topics.is_empty());
        named.map_or(image.partition_count(), |topics| topics.iter().map(size_of).sum()) > MANY_PARTITIONS
    }

    async fn serve(self, broker: &Broker, call @ &Call { version, .. }: &Call) -> MetadataResponse {
        // Version 0 has no null, and asks for all topics with an empty list.
        let mut wanted = self.topics.filter(|topics| version > 0 || !topics.is_empty());
        wanted.iter_mut().for_each(|all| limits::drop_repeats(all, |one| (name_of(one).cloned(), one.topic_id)));
        let (permissions, listener) = (broker.permissions(call), &call.caller.listener.name);
        let may_create = self.allow_auto_topic_creation && broker.config.auto_create_topics;
        let creations = create_missing(broker, &permissions, wanted.as_deref().unwrap_or_default(), may_create).await;

        let image = broker.replicas.image();
        let may_see = |name: &str| permissions.allows(Operation::Describe, Resource::Topic(name));
        let describe = |topic: &Topic| {
            let operations =
                permissions.as_bits(Resource::Topic(&topic.name), self.include_topic_authorized_operations);
            describe(&image, topic, listener, version).with_topic_authorized_operations(operations)
        };
        let answer = |wanted: MetadataRequestTopic| {
            let code = match (find(&image, &wanted), name_of(&wanted)) {
                (Some(topic), _) if may_see(&topic.name) => return describe(topic),
                (None, None) => ResponseError::UnknownTopicId.code(),
                (None, Some(name)) if may_see(name) => match creations.get(name) {
                    _ if check_topic_name(name).is_err() => ResponseError::InvalidTopicException.code(),
                    Some(Err(refusal)) if !refusal.is(ResponseError::RequestTimedOut) => refusal.code,
                    Some(_) => ResponseError::LeaderNotAvailable.code(),
                    None if may_create
                        && permissions.check_either(Operation::Create, Resource::Topic(name)).is_err() =>
                    {
                        ResponseError::TopicAuthorizationFailed.code()
                    }
                    None => ResponseError::UnknownTopicOrPartition.code(),
                },
                _ => ResponseError::TopicAuthorizationFailed.code(),
            };
            let is_told =
                self.include_topic_authorized_operations && code != ResponseError::TopicAuthorizationFailed.code();
            let operations =
                name_of(&wanted).map_or(i32::MIN, |name| permissions.as_bits(Resource::Topic(name), is_told));
            let name = wanted.name.or((version < 12).then(TopicName::default));
            let answer =
                MetadataResponseTopic::default().with_error_code(code).with_topic_id(wanted.topic_id).with_name(name);
            answer.with_topic_authorized_operations(operations)
        };
        let topics = match wanted {
            None => image.topics().filter(|topic| may_see(&topic.name)).map(|topic| describe(topic)).collect(),
            Some(wanted) => wanted.into_iter().map(answer).collect(),
        };
        let brokers = image.brokers().filter(|node| node.is_active).filter_map(|node| {
            let (id, address) = (node.registration.id, node.address_on(listener)?);
            let broker = MetadataResponseBroker::default().with_node_id(BrokerId(id.0));
            Some(broker.with_host(text(&address.host)).with_port(address.port.into()))
        });
        MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_cluster_id(image.cluster_id.map(|id| text(id.simple())))
            .with_controller_id(BrokerId(broker.admin_node(&image).0))
            .with_cluster_authorized_operations(
                permissions.as_bits(Resource::Cluster, self.include_cluster_authorized_operations),
            )
            .with_topics(topics)
    }
}

/// `None` if the topic is asked for by its id.
fn name_of(wanted: &MetadataRequestTopic) -> Option<&TopicName> {
    wanted.name.as_ref().filter(|_| wanted.topic_id == Uuid::nil())
}

fn find<'a>(image: &'a Image, wanted: &MetadataRequestTopic) -> Option<&'a Topic> {
    name_of(wanted)
        .map_or_else(|| image.topic(TopicId(wanted.topic_id)), |name| image.topic_named(name))
        .map(AsRef::as_ref)
}

/// Makes sure of the topics that seem to be missing, and gives what became of those that it tried to create.
async fn create_missing(
    broker: &Broker,
    permissions: &Permissions<'_>,
    wanted: &[MetadataRequestTopic],
    may_create: bool,
) -> HashMap<TopicName, Result<(), Refusal>> {
    if wanted.iter().all(|one| find(&broker.replicas.image(), one).is_some()) {
        return HashMap::new();
    }
    broker.catch_up().await;
    let image = broker.replicas.image();
    let is_creatable = |name: &&TopicName| {
        let is_allowed = || {
            permissions.allows(Operation::Describe, Resource::Topic(name))
                && permissions.check_either(Operation::Create, Resource::Topic(name)).is_ok()
        };
        may_create && check_topic_name(name).is_ok() && image.topic_named(name).is_none() && is_allowed()
    };
    let missing: Vec<_> = wanted.iter().filter_map(name_of).filter(is_creatable).take(MAX_CREATED).cloned().collect();
    let outcomes = broker.create_by_default(&Vec::from_iter(missing.iter().map(|name| name.as_str()))).await;
    missing.into_iter().zip(outcomes).collect()
}

pub(super) fn ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|id| BrokerId(id.0)).collect()
}

/// The leader, as the clients of a listener can reach it.
pub(super) fn leader_on(image: &Image, state: &PartitionState, listener: &str) -> Result<BrokerId, ResponseError> {
    let leader = state.leader.ok_or(ResponseError::LeaderNotAvailable)?;
    image
        .node(leader)
        .and_then(|node| node.address_on(listener))
        .map(|_| BrokerId(leader.0))
        .ok_or(ResponseError::ListenerNotFound)
}

pub(super) fn offline_replicas(image: &Image, state: &PartitionState) -> Vec<BrokerId> {
    state.replicas.iter().filter(|id| !image.is_active(**id)).map(|id| BrokerId(id.0)).collect()
}

fn describe(image: &Image, topic: &Topic, listener: &str, version: i16) -> MetadataResponseTopic {
    let partitions = (0..).zip(&topic.partitions).map(|(index, state)| {
        let leader = leader_on(image, state, listener)
            .map_err(|error| if version < 6 { ResponseError::LeaderNotAvailable } else { error });
        MetadataResponsePartition::default()
            .with_error_code(code(&leader))
            .with_partition_index(index)
            .with_leader_id(leader.unwrap_or(BrokerId(-1)))
            .with_leader_epoch(state.leader_epoch.0)
            .with_replica_nodes(ids(&state.replicas))
            .with_isr_nodes(ids(&state.in_sync))
            .with_offline_replicas(if version >= 5 { offline_replicas(image, state) } else { Vec::new() })
    });
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(text(&topic.name))))
        .with_topic_id(topic.id.0)
        .with_is_internal(is_internal_topic(&topic.name))
        .with_partitions(partitions.collect())
}

//! Metadata. It also creates the topics that a producer names, where the settings allow that.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};

use super::{Broker, Call, Serve, text};
use crate::ids::{NodeId, TopicId};
use crate::metadata::{Image, OFFSETS_TOPIC, Topic, check_topic_name};

impl Serve for MetadataRequest {
    const SERVED: RangeInclusive<i16> = 0..=12;

    async fn serve(self, broker: &Broker, &Call { version, .. }: &Call) -> MetadataResponse {
        // Version 0 has no null, and asks for all topics with an empty list.
        let wanted = self.topics.filter(|topics| version > 0 || !topics.is_empty());
        let may_create = self.allow_auto_topic_creation && broker.config.auto_create_topics;
        let mut errors = Vec::new();
        let mut has_caught_up = false;
        for wanted in wanted.iter().flatten() {
            if find(&broker.replicas.image(), wanted).is_none() && !std::mem::replace(&mut has_caught_up, true) {
                broker.catch_up().await;
            }
            errors.push(explain_if_missing(broker, wanted, may_create).await);
        }

        let image = broker.replicas.image();
        let topics = match wanted {
            None => image.topics().map(|topic| describe(&image, topic, version)).collect(),
            Some(wanted) => {
                let topics = wanted.into_iter().zip(errors).map(|(wanted, error)| match find(&image, &wanted) {
                    Some(topic) => describe(&image, topic, version),
                    None => MetadataResponseTopic::default()
                        .with_error_code(error)
                        .with_topic_id(wanted.topic_id)
                        .with_name(wanted.name.or((version < 12).then(TopicName::default))),
                });
                topics.collect()
            }
        };
        let brokers = image.brokers().filter(|node| node.is_active).filter_map(|node| {
            let (id, address) = (node.registration.id, node.registration.kafka.as_ref()?);
            let broker = MetadataResponseBroker::default().with_node_id(BrokerId(id.0));
            Some(broker.with_host(text(&address.host)).with_port(address.port.into()))
        });
        MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_cluster_id(image.cluster_id.map(|id| text(id.simple())))
            .with_controller_id(BrokerId(broker.admin_node(&image).0))
            .with_topics(topics)
    }
}

fn find<'a>(image: &'a Image, wanted: &MetadataRequestTopic) -> Option<&'a Topic> {
    let topic = match &wanted.name {
        Some(name) if wanted.topic_id.is_nil() => image.topic_named(name),
        _ => image.topic(TopicId(wanted.topic_id)),
    };
    topic.map(AsRef::as_ref)
}

/// Creates the topic if it may, and gives the error code for the case that it is still missing.
async fn explain_if_missing(broker: &Broker, wanted: &MetadataRequestTopic, may_create: bool) -> i16 {
    let error = match wanted.name.as_ref().filter(|_| wanted.topic_id.is_nil()) {
        None => ResponseError::UnknownTopicId,
        Some(name) if check_topic_name(name).is_err() => ResponseError::InvalidTopicException,
        Some(name) if may_create && find(&broker.replicas.image(), wanted).is_none() => {
            match broker.create_by_default(name).await {
                Err(refusal) if !refusal.is(ResponseError::RequestTimedOut) => return refusal.code,
                _ => ResponseError::LeaderNotAvailable,
            }
        }
        Some(_) => ResponseError::UnknownTopicOrPartition,
    };
    error.code()
}

fn describe(image: &Image, topic: &Topic, version: i16) -> MetadataResponseTopic {
    let ids = |nodes: &[NodeId]| nodes.iter().map(|id| BrokerId(id.0)).collect::<Vec<_>>();
    let partitions = (0..).zip(&topic.partitions).map(|(index, state)| {
        let mut offline = ids(&state.replicas);
        offline.retain(|id| version >= 5 && !image.is_active(NodeId(id.0)));
        MetadataResponsePartition::default()
            .with_error_code(if state.leader.is_some() { 0 } else { ResponseError::LeaderNotAvailable.code() })
            .with_partition_index(index)
            .with_leader_id(BrokerId(state.leader.map_or(-1, |id| id.0)))
            .with_leader_epoch(state.leader_epoch.0)
            .with_replica_nodes(ids(&state.replicas))
            .with_isr_nodes(ids(&state.in_sync))
            .with_offline_replicas(offline)
    });
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(text(&topic.name))))
        .with_topic_id(topic.id.0)
        .with_is_internal(topic.name == OFFSETS_TOPIC)
        .with_partitions(partitions.collect())
}

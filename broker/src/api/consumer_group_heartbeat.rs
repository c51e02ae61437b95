//! ConsumerGroupHeartbeat: joining, staying in and leaving a group of KIP-848.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use regex_lite::RegexBuilder;
use uuid::Uuid;

use super::limits::{MANY_FIELDS, TEXT_BYTES};
use super::{Broker, Call, Serve, by_topic, millis, text};
use crate::group::consumer::{AWAY_EPOCH, Assignor, Client, Heartbeat, JOIN_EPOCH, Pattern, Subscription, Topics};
use crate::ids::{PartitionId, TopicId};
use crate::metadata::{Image, Operation, Refusal};
use crate::security::{Permissions, Resource};

/// With more, matching a pattern against every topic or picking targets may take a while.
const MANY_PARTITIONS: usize = 2000;

fn compile(text: &str) -> Result<Option<Pattern>, Refusal> {
    let build = |pattern: &str| {
        let built = RegexBuilder::new(pattern).size_limit(Pattern::MAX_BYTES).build();
        built.map_err(|error| Refusal::new(ResponseError::InvalidRegularExpression, error.to_string()))
    };
    // By itself first, so that it cannot close the bracket around it.
    let whole_name = build(text).and_then(|_| build(&format!("^(?:{text})$")))?;
    Ok((!text.is_empty()).then(|| Pattern { text: text.to_owned(), whole_name }))
}

fn check_form(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Result<(), Refusal> {
    let is_join = request.member_epoch == JOIN_EPOCH;
    let has_subscription = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let texts = [
        Some(&request.member_id),
        request.instance_id.as_ref(),
        request.rack_id.as_ref(),
        request.subscribed_topic_regex.as_ref(),
    ];
    let fault = match request.member_epoch {
        _ if request.member_id.is_empty() && (version > 0 || !is_join) => "the member has no id",
        _ if request.group_id.is_empty() => "the group has no id",
        _ if texts.into_iter().flatten().any(|text| text.len() > TEXT_BYTES) => "an id or a pattern is too long",
        JOIN_EPOCH if request.rebalance_timeout_ms < 0 => "a member joins with a rebalance timeout",
        JOIN_EPOCH if request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()) => {
            "a member joins with an empty list of partitions"
        }
        JOIN_EPOCH if !has_subscription => "a member joins with topics or a pattern",
        AWAY_EPOCH if request.instance_id.is_none() => "only a static member can leave for a while",
        ..AWAY_EPOCH => "there is no such member epoch",
        _ => return Ok(()),
    };
    Err(Refusal::new(ResponseError::InvalidRequest, fault))
}

fn read(request: &ConsumerGroupHeartbeatRequest, call: &Call) -> Result<Heartbeat, Refusal> {
    check_form(request, call.version)?;
    let unknown = || Refusal::new(ResponseError::UnsupportedAssignor, "the assignors are `uniform` and `range`");
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let all = topics.iter().flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic_id, *index as u32)));
        all.map(|(topic, index)| PartitionId { topic: TopicId(topic), index }).collect()
    });
    Ok(Heartbeat {
        member_id: if request.member_id.is_empty() {
            Uuid::new_v4().to_string()
        } else {
            request.member_id.to_string()
        },
        epoch: request.member_epoch,
        client: Client {
            instance_id: request.instance_id.as_deref().map(str::to_owned),
            rack: request.rack_id.as_deref().map(str::to_owned),
            id: call.caller.client_id.to_string(),
            host: format!("/{}", call.caller.principal.host),
        },
        rebalance_timeout: (request.rebalance_timeout_ms >= 0).then(|| millis(request.rebalance_timeout_ms)),
        topic_names: request
            .subscribed_topic_names
            .as_ref()
            .map(|names| names.iter().map(|name| name.to_string()).collect()),
        pattern: request.subscribed_topic_regex.as_deref().map(compile).transpose()?,
        assignor: request
            .server_assignor
            .as_deref()
            .map(|name| Assignor::named(name).ok_or_else(unknown))
            .transpose()?,
        owned,
    })
}

/// A pattern matches only the topics that its member may see.
fn resolve(subscription: &Subscription, image: &Image, permissions: &Permissions<'_>) -> Topics {
    let matched = subscription.pattern.iter().flat_map(|pattern| {
        let matching = image.topics().filter(|topic| pattern.whole_name.is_match(&topic.name));
        matching.filter(|topic| permissions.allows(Operation::Describe, Resource::Topic(&topic.name)))
    });
    let named = subscription.names.iter().filter_map(|name| image.topic_named(name));
    named.chain(matched).map(|topic| (topic.id, topic.partitions.len() as u32)).collect()
}

fn beat(
    request: &ConsumerGroupHeartbeatRequest,
    broker: &Broker,
    call: &Call,
) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
    let (permissions, image) = (broker.permissions(call), broker.replicas.image());
    permissions.check(Operation::Read, Resource::Group(&request.group_id))?;
    for name in request.subscribed_topic_names.iter().flatten() {
        permissions.check(Operation::Describe, Resource::Topic(name))?;
    }
    let heartbeat = read(request, call)?;
    let member_id = text(&heartbeat.member_id);
    let resolver = (image.version, |subscription: &Subscription| resolve(subscription, &image, &permissions));
    let answer = broker.groups.consumer_heartbeat(&request.group_id, heartbeat, resolver)?;
    let assignment = answer.assignment.map(|partitions| {
        // An assignment may hold a topic that came after the first look at the metadata.
        let image = broker.replicas.image();
        let topics = by_topic(&image, partitions).into_iter();
        let topics = topics
            .map(|(topic, indexes)| TopicPartitions::default().with_topic_id(topic.id.0).with_partitions(indexes));
        Assignment::default().with_topic_partitions(topics.collect())
    });
    Ok(ConsumerGroupHeartbeatResponse::default()
        .with_member_id(Some(member_id))
        .with_member_epoch(answer.epoch)
        .with_heartbeat_interval_ms(broker.config.consumer_heartbeat.as_millis() as i32)
        .with_assignment(assignment))
}

impl Serve for ConsumerGroupHeartbeatRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;
    const MAX_FIELDS: usize = MANY_FIELDS;

    fn is_heavy(&self, image: &Image) -> bool {
        image.partition_count() > MANY_PARTITIONS
    }

    async fn serve(self, broker: &Broker, call: &Call) -> ConsumerGroupHeartbeatResponse {
        beat(&self, broker, call).unwrap_or_else(|refusal| {
            let refused = ConsumerGroupHeartbeatResponse::default().with_error_code(refusal.code);
            refused.with_error_message(Some(text(refusal)))
        })
    }
}

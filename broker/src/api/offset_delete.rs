//! OffsetDelete. A topic that the group's members still read keeps its offsets.

use std::ops::RangeInclusive;

use bytes::Buf;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::{ConsumerProtocolSubscription, OffsetDeleteRequest, OffsetDeleteResponse};

use super::limits::{self, Allowance};
use super::{Broker, Call, Serve, code};
use crate::group::Described;
use crate::ids::TopicId;
use crate::metadata::Image;
use crate::metadata::Operation;
use crate::security::Resource;
use std::collections::BTreeSet;

/// Every version of a subscription starts with its topics. `None` if one cannot be read, and so may name any.
fn subscribed_topics(group: &Described, image: &Image) -> Option<BTreeSet<TopicId>> {
    let group = match group {
        Described::Classic(group) => group,
        Described::Consumer(group) => {
            return Some(group.members.values().flat_map(|member| member.topics.keys().copied()).collect());
        }
    };
    let (mut topics, mut allowance) = (BTreeSet::new(), Allowance(limits::MANY_FIELDS));
    for (_, metadata) in group.members.iter().flat_map(|(join, ..)| &join.protocols) {
        let mut metadata = metadata.clone();
        metadata.try_get_i16().ok()?;
        let subscription: ConsumerProtocolSubscription =
            chronik_wire::decode_within(&mut metadata, 0, limits::FIELDS).ok()?;
        allowance.take(subscription.topics.len()).ok()?;
        topics.extend(subscription.topics.iter().filter_map(|name| Some(image.topic_named(name)?.id)));
    }
    Some(topics)
}

impl Serve for OffsetDeleteRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(self, broker: &Broker, call: &Call) -> OffsetDeleteResponse {
        let permissions = broker.permissions(call);
        let admitted = permissions.check(Operation::Delete, Resource::Group(&self.group_id));
        let group = match admitted
            .and_then(|()| broker.groups.describe(&self.group_id))
            .and_then(|group| group.ok_or(ResponseError::GroupIdNotFound))
        {
            Ok(Described::Classic(group)) if !group.members.is_empty() && group.protocol_type != "consumer" => {
                return OffsetDeleteResponse::default().with_error_code(ResponseError::NonEmptyGroup.code());
            }
            Ok(group) => group,
            Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
        };
        let (image, mut places) = (broker.replicas.image(), BTreeSet::new());
        let subscribed = subscribed_topics(&group, &image);
        let topics = self.topics.into_iter().map(|topic| {
            let (id, known) = image
                .topic_named(&topic.name)
                .map(|known| (known.id, 0..known.partitions.len() as i32))
                .unwrap_or_default();
            let is_read = subscribed.as_ref().is_none_or(|topics| topics.contains(&id));
            let may_read = permissions.allows(Operation::Read, Resource::Topic(&topic.name));
            let partitions = topic.partitions.iter().map(|wanted| {
                let checked = match wanted.partition_index {
                    _ if !may_read => Err(ResponseError::TopicAuthorizationFailed),
                    index if !known.contains(&index) => Err(ResponseError::UnknownTopicOrPartition),
                    _ if is_read => Err(ResponseError::GroupSubscribedToTopic),
                    index => Ok((topic.name.to_string(), index)),
                };
                let answer = OffsetDeleteResponsePartition::default().with_error_code(code(&checked));
                places.extend(checked);
                answer.with_partition_index(wanted.partition_index)
            });
            OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        let response = OffsetDeleteResponse::default().with_topics(topics.collect());
        response.with_error_code(code(&broker.groups.forget(&self.group_id, &places).await))
    }
}

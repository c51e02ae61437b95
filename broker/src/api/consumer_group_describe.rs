//! ConsumerGroupDescribe. For a classic group, clients go on to DescribeGroups.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{Assignment, DescribedGroup, Member, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, TopicName};

use super::limits::{self, Allowance};
use super::{Broker, Call, Serve, by_topic, text};
use crate::group::Described;
use crate::group::consumer::ConsumerMembership;
use crate::ids::PartitionId;
use crate::metadata::{Image, Operation, Refusal};
use crate::security::{Permissions, Resource};

/// A member that speaks the protocol of KIP-848.
const CONSUMER_MEMBER: i8 = 1;

fn assignment(image: &Image, partitions: impl IntoIterator<Item = PartitionId>) -> Assignment {
    let topics = by_topic(image, partitions).into_iter().map(|(topic, indexes)| {
        let named = TopicPartitions::default().with_topic_id(topic.id.0).with_topic_name(TopicName(text(&topic.name)));
        named.with_partitions(indexes)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}

fn describe(
    group: ConsumerMembership,
    image: &Image,
    permissions: &Permissions<'_>,
) -> Result<DescribedGroup, Refusal> {
    let described = DescribedGroup::default()
        .with_group_state(group.state().into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.epoch)
        .with_assignor_name(group.assignor().name().into());
    let members = group.members.into_iter().map(|(id, member)| {
        Member::default()
            .with_member_id(text(id))
            .with_instance_id(member.client.instance_id.map(text))
            .with_rack_id(member.client.rack.map(text))
            .with_member_epoch(member.epoch)
            .with_client_id(text(member.client.id))
            .with_client_host(text(member.client.host))
            .with_subscribed_topic_names(
                member.subscription.names.into_iter().map(|name| TopicName(text(name))).collect(),
            )
            .with_subscribed_topic_regex(member.subscription.pattern.map(|pattern| text(pattern.text)))
            .with_assignment(assignment(image, member.assigned.into_keys()))
            .with_target_assignment(assignment(image, member.target))
            .with_member_type(CONSUMER_MEMBER)
    });
    let members: Vec<_> = members.collect();
    let assignments = members.iter().flat_map(|member| [&member.assignment, &member.target_assignment]);
    for topic in assignments.flat_map(|assignment| &assignment.topic_partitions) {
        permissions.check(Operation::Describe, Resource::Topic(&topic.topic_name))?;
    }
    Ok(described.with_members(members))
}

impl Serve for ConsumerGroupDescribeRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(mut self, broker: &Broker, call: &Call) -> ConsumerGroupDescribeResponse {
        limits::drop_repeats(&mut self.group_ids, Clone::clone);
        let (permissions, mut allowance) = (broker.permissions(call), Allowance::for_answer());
        let mut look_up = |id: &str| -> Result<DescribedGroup, Refusal> {
            permissions.check(Operation::Describe, Resource::Group(id))?;
            let Some(Described::Consumer(group)) = broker.groups.describe(id)? else {
                return Err(Refusal::new(
                    ResponseError::GroupIdNotFound,
                    "there is no such group of the consumer protocol",
                ));
            };
            allowance.take_entries(group.members.len(), group.size_bytes())?;
            let operations = permissions.as_bits(Resource::Group(id), self.include_authorized_operations);
            Ok(describe(group, &broker.replicas.image(), &permissions)?.with_authorized_operations(operations))
        };
        let groups = self.group_ids.into_iter().map(|id| {
            let refused = |refusal: Refusal| {
                DescribedGroup::default().with_error_code(refusal.code).with_error_message(Some(text(refusal)))
            };
            look_up(&id).unwrap_or_else(refused).with_group_id(id)
        });
        ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
    }
}

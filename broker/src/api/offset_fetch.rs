//! OffsetFetch. From version 8 on, one request may name several groups.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};

use super::limits::{self, Allowance};
use super::{Broker, Call, Serve, code, text};
use crate::group::{Committed, GroupOffsets};
use crate::metadata::{Image, Operation};
use crate::security::{Permissions, Resource};

/// `None` asks for every topic.
type Wanted = Option<Vec<(TopicName, Vec<i32>)>>;

struct Lookup<'a> {
    broker: &'a Broker,
    permissions: Permissions<'a>,
    requires_stable: bool,
    allowance: Allowance,
}

fn answer(index: i32, found: Result<Option<&Committed>, ResponseError>) -> OffsetFetchResponsePartitions {
    let answer = OffsetFetchResponsePartitions::default().with_partition_index(index).with_error_code(code(&found));
    match found.ok().flatten() {
        None => answer.with_committed_offset(-1),
        Some(committed) => answer
            .with_committed_offset(committed.offset.0)
            .with_committed_leader_epoch(committed.leader_epoch.0)
            .with_metadata(Some(text(&committed.metadata))),
    }
}

fn in_old_form(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|answer| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(answer.partition_index)
            .with_error_code(answer.error_code)
            .with_committed_offset(answer.committed_offset)
            .with_committed_leader_epoch(answer.committed_leader_epoch)
            .with_metadata(answer.metadata)
    });
    OffsetFetchResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
}

impl Lookup<'_> {
    fn offsets(&mut self, group_id: &str, member: Option<(&str, i32)>) -> Result<GroupOffsets, ResponseError> {
        self.permissions.check(Operation::Describe, Resource::Group(group_id))?;
        self.allowance.take_entries(1, 0).map_err(|_| ResponseError::PolicyViolation)?;
        let offsets = self.broker.groups.offsets(group_id, member)?;
        // Copying them has been work, even if few are wanted. That ends the request at its next group.
        let _ = self.allowance.take(offsets.committed.len());
        Ok(offsets)
    }

    fn topics(
        &mut self,
        offsets: Result<&GroupOffsets, ResponseError>,
        wanted: Wanted,
    ) -> Vec<OffsetFetchResponseTopics> {
        let may_see = |topic: &str| self.permissions.check(Operation::Describe, Resource::Topic(topic));
        let wanted = wanted.unwrap_or_else(|| {
            let mut all = BTreeMap::<&str, Vec<i32>>::new();
            for (topic, index) in offsets.iter().flat_map(|offsets| offsets.committed.keys()) {
                all.entry(topic).or_default().push(*index);
            }
            let visible = all.into_iter().filter(|(topic, _)| may_see(topic).is_ok());
            visible.map(|(topic, indexes)| (TopicName(text(topic)), indexes)).collect()
        });
        let topics = wanted.into_iter().map(|(name, indexes)| {
            let (admitted, mut place) =
                (offsets.and_then(|offsets| may_see(&name).map(|()| offsets)), (name.to_string(), 0));
            let partitions = indexes.into_iter().map(|index| {
                place.1 = index;
                let found = admitted.and_then(|offsets| {
                    if self.requires_stable && offsets.pending.contains(&place) {
                        return Err(ResponseError::UnstableOffsetCommit);
                    }
                    let committed = offsets.committed.get(&place);
                    let fits =
                        committed.map_or(Ok(()), |committed| self.allowance.take_entries(1, committed.metadata.len()));
                    fits.map(|()| committed).map_err(|_| ResponseError::PolicyViolation)
                });
                answer(index, found)
            });
            OffsetFetchResponseTopics::default().with_partitions(partitions.collect()).with_name(name)
        });
        topics.collect()
    }

    fn group(&mut self, group: OffsetFetchRequestGroup) -> OffsetFetchResponseGroup {
        let member = group.member_id.as_deref().map(|id| (id, group.member_epoch)).filter(|(_, epoch)| *epoch >= 0);
        let offsets = self.offsets(&group.group_id, member);
        let wanted =
            group.topics.map(|topics| topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect());
        let answer = OffsetFetchResponseGroup::default().with_group_id(group.group_id).with_error_code(code(&offsets));
        answer.with_topics(offsets.map(|offsets| self.topics(Ok(&offsets), wanted)).unwrap_or_default())
    }
}

impl Serve for OffsetFetchRequest {
    const SERVED: RangeInclusive<i16> = 1..=9;

    fn is_heavy(&self, _: &Image) -> bool {
        match &self.groups[..] {
            [] => self.topics.is_none(),
            [group] => group.topics.is_none(),
            _ => true,
        }
    }

    async fn serve(mut self, broker: &Broker, call: &Call) -> OffsetFetchResponse {
        let mut lookup = Lookup {
            broker,
            permissions: broker.permissions(call),
            requires_stable: self.require_stable,
            allowance: Allowance::for_answer(),
        };
        if call.version >= 8 {
            limits::drop_repeats(&mut self.groups, |group| group.group_id.clone());
            return OffsetFetchResponse::default()
                .with_groups(self.groups.into_iter().map(|group| lookup.group(group)).collect());
        }
        let offsets = lookup.offsets(&self.group_id, None);
        // Version 1 has no field for an error of the whole group.
        if offsets.is_err() && call.version > 1 {
            return OffsetFetchResponse::default().with_error_code(code(&offsets));
        }
        let wanted =
            self.topics.map(|topics| topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect());
        let topics = lookup.topics(offsets.as_ref().map_err(|error| *error), wanted);
        OffsetFetchResponse::default().with_topics(topics.into_iter().map(in_old_form).collect())
    }
}

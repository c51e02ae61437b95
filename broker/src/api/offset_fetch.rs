//! OffsetFetch.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_response::{OffsetFetchResponsePartition, OffsetFetchResponseTopic};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};

use super::limits::Allowance;
use super::{Broker, Call, Serve, code, text};
use crate::group::Committed;
use crate::metadata::{Image, Operation};
use crate::security::Resource;

fn answer(index: i32, found: Result<Option<&Committed>, ResponseError>) -> OffsetFetchResponsePartition {
    let answer = OffsetFetchResponsePartition::default().with_partition_index(index).with_error_code(code(&found));
    match found.ok().flatten() {
        None => answer.with_committed_offset(-1),
        Some(committed) => answer
            .with_committed_offset(committed.offset.0)
            .with_committed_leader_epoch(committed.leader_epoch.0)
            .with_metadata(Some(text(&committed.metadata))),
    }
}

impl Serve for OffsetFetchRequest {
    const SERVED: RangeInclusive<i16> = 1..=7;

    fn is_heavy(&self, _: &Image) -> bool {
        self.topics.is_none()
    }

    async fn serve(self, broker: &Broker, call: &Call) -> OffsetFetchResponse {
        let permissions = broker.permissions(call);
        let admitted = permissions.check(Operation::Describe, Resource::Group(&self.group_id));
        let outcome = admitted.and_then(|()| broker.groups.offsets(&self.group_id));
        // Version 1 has no field for an error of the whole group.
        if outcome.is_err() && call.version > 1 {
            return OffsetFetchResponse::default().with_error_code(code(&outcome));
        }
        let mut by_topic = BTreeMap::<&str, BTreeMap<i32, &Committed>>::new();
        for ((topic, index), committed) in outcome.iter().flatten() {
            by_topic.entry(topic).or_default().insert(*index, committed);
        }
        let may_see = |topic: &str| permissions.check(Operation::Describe, Resource::Topic(topic));
        let wanted: Vec<(TopicName, Vec<i32>)> = match self.topics {
            Some(topics) => topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect(),
            None => {
                let visible = by_topic.iter().filter(|(topic, _)| may_see(topic).is_ok());
                visible.map(|(topic, offsets)| (TopicName(text(topic)), offsets.keys().copied().collect())).collect()
            }
        };
        let mut allowance = Allowance::for_answer();
        let topics = wanted.into_iter().map(|(name, indexes)| {
            let admitted = outcome.as_ref().map_err(|error| *error).and_then(|_| may_see(&name));
            let offsets = by_topic.get(name.as_str());
            let partitions = indexes.into_iter().map(|index| {
                let found = admitted.and_then(|()| {
                    let committed = offsets.and_then(|offsets| offsets.get(&index)).copied();
                    let fits = allowance.take_entries(0, committed.map_or(0, |committed| committed.metadata.len()));
                    fits.map(|()| committed).map_err(|_| ResponseError::PolicyViolation)
                });
                answer(index, found)
            });
            OffsetFetchResponseTopic::default().with_partitions(partitions.collect()).with_name(name)
        });
        OffsetFetchResponse::default().with_topics(topics.collect())
    }
}

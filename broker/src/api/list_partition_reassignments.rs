//! ListPartitionReassignments. A partition that is unknown or not moving is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    BrokerId, ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, TopicName,
};

use super::{Broker, Call, Serve, millis, text, verdict};
use crate::ids::NodeId;
use crate::metadata::{Image, Operation};

fn ids(nodes: impl Iterator<Item = NodeId>) -> Vec<BrokerId> {
    nodes.map(|id| BrokerId(id.0)).collect()
}

impl Serve for ListPartitionReassignmentsRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(self, broker: &Broker, call: &Call) -> ListPartitionReassignmentsResponse {
        // An old image would show a move that has just begun as one that is over.
        let latest = async {
            broker.check_cluster(call, Operation::Describe)?;
            broker.latest_image(millis(self.timeout_ms)).await
        };
        let image = match latest.await {
            Ok(image) => image,
            Err(refusal) => {
                let (code, message) = verdict(Err(refusal));
                return ListPartitionReassignmentsResponse::default().with_error_code(code).with_error_message(message);
            }
        };
        let wanted: Option<BTreeSet<_>> = self.topics.map(|topics| {
            let named =
                topics.iter().flat_map(|topic| topic.partition_indexes.iter().map(|index| (&topic.name, *index)));
            named.filter_map(|(name, index)| image.partition_named(name, index)).collect()
        });
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        for (id, reassignment) in image.reassignments() {
            if wanted.as_ref().is_none_or(|wanted| wanted.contains(&id))
                && let Some((topic, state)) = image.topic(id.topic).zip(image.partition(id))
            {
                let ongoing = OngoingPartitionReassignment::default()
                    .with_partition_index(id.index as i32)
                    .with_replicas(ids(state.replicas.iter().copied()))
                    .with_adding_replicas(ids(reassignment.adding()))
                    .with_removing_replicas(ids(reassignment.removing(state)));
                by_topic.entry(&topic.name).or_default().push(ongoing);
            }
        }
        let topics = by_topic.into_iter().map(|(name, partitions)| {
            OngoingTopicReassignment::default().with_name(TopicName(text(name))).with_partitions(partitions)
        });
        ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics.collect())
    }
}

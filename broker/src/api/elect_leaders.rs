//! ElectLeaders. A leader comes only from the in-sync set, so an unclean election is refused.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};

use super::{Broker, Call, Serve, millis, partition_named, text, verdict};
use crate::metadata::controller::Command;
use crate::metadata::{Image, Operation, PartitionState, Refusal};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

fn is_needed(election: i8, state: &PartitionState) -> bool {
    if election == PREFERRED { state.leader != state.replicas.first().copied() } else { state.leader.is_none() }
}

/// What a request that names no partitions is about.
fn all_in_need(image: &Image, election: i8) -> Vec<TopicPartitions> {
    let topics = image.topics().map(|topic| {
        let indexes = (0..).zip(&topic.partitions).filter(|(_, state)| is_needed(election, state));
        let named = TopicPartitions::default().with_topic(TopicName(text(&topic.name)));
        named.with_partitions(indexes.map(|(index, _)| index).collect())
    });
    topics.collect()
}

fn command(image: &Image, election: i8, topic: &str, index: i32) -> Result<Command, Refusal> {
    let id = partition_named(image, topic, index)?;
    if election == PREFERRED {
        Ok(Command::ElectPreferred(id))
    } else if image.partition(id).is_some_and(|state| is_needed(election, state)) {
        let message = "this broker holds no unclean elections; start the partition's last in-sync replica";
        Err(Refusal::new(ResponseError::EligibleLeadersNotAvailable, message))
    } else {
        Err(Refusal::new(ResponseError::ElectionNotNeeded, "the partition has a leader"))
    }
}

impl Serve for ElectLeadersRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    fn is_heavy(&self, _: &Image) -> bool {
        self.topic_partitions.is_none()
    }

    async fn serve(self, broker: &Broker, call: &Call) -> ElectLeadersResponse {
        let election = self.election_type;
        if ![PREFERRED, UNCLEAN].contains(&election) {
            return ElectLeadersResponse::default().with_error_code(ResponseError::InvalidRequest.code());
        }
        let admitted = broker.check_cluster(call, Operation::Alter);
        if admitted.is_ok() {
            broker.catch_up().await;
        }
        let (image, mut commands) = (broker.replicas.image(), Vec::new());
        let topics = self
            .topic_partitions
            .or_else(|| admitted.is_ok().then(|| all_in_need(&image, election)))
            .unwrap_or_default();
        for topic in &topics {
            let one = |index: &i32| admitted.clone().and_then(|()| command(&image, election, &topic.topic, *index));
            commands.extend(topic.partitions.iter().map(one));
        }
        let mut outcomes = broker.change_each(commands, millis(self.timeout_ms)).await.into_iter();
        let results = topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(index, outcome)| {
                let (code, message) = verdict(outcome);
                PartitionResult::default().with_partition_id(*index).with_error_code(code).with_error_message(message)
            });
            ReplicaElectionResult::default().with_partition_result(partitions.collect()).with_topic(topic.topic)
        });
        // Version 0 has no such field.
        let code = if call.version > 0 { verdict(admitted).0 } else { 0 };
        ElectLeadersResponse::default().with_error_code(code).with_replica_election_results(results.collect())
    }
}

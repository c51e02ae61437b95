//! AlterPartitionReassignments. It answers once the moves have begun.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};

use super::{Broker, Call, Serve, millis, partition_named, verdict};
use crate::ids::{NodeId, PartitionId};
use crate::metadata::Operation;
use crate::metadata::controller::{Command, Move};

fn command(partition: PartitionId, wanted: &ReassignablePartition, may_change_replication: bool) -> Command {
    let Some(replicas) = &wanted.replicas else { return Command::CancelReassignment(partition) };
    let target = replicas.iter().map(|id| NodeId(id.0)).collect();
    Command::Reassign(Move { partition, target, may_change_replication })
}

impl Serve for AlterPartitionReassignmentsRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;

    async fn serve(self, broker: &Broker, call: &Call) -> AlterPartitionReassignmentsResponse {
        let admitted = broker.check_cluster(call, Operation::Alter);
        if admitted.is_ok() {
            broker.catch_up().await;
        }
        let (image, mut commands) = (broker.replicas.image(), Vec::new());
        for topic in &self.topics {
            for wanted in &topic.partitions {
                let id = admitted.clone().and_then(|()| partition_named(&image, &topic.name, wanted.partition_index));
                commands.push(id.map(|id| command(id, wanted, self.allow_replication_factor_change)));
            }
        }
        let (code, message) = verdict(admitted);
        let mut outcomes = broker.change_each(commands, millis(self.timeout_ms)).await.into_iter();
        let responses = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(wanted, outcome)| {
                let (code, message) = verdict(outcome);
                let response = ReassignablePartitionResponse::default().with_partition_index(wanted.partition_index);
                response.with_error_code(code).with_error_message(message)
            });
            ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        AlterPartitionReassignmentsResponse::default()
            .with_allow_replication_factor_change(self.allow_replication_factor_change)
            .with_error_code(code)
            .with_error_message(message)
            .with_responses(responses.collect())
    }
}

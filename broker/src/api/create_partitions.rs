//! CreatePartitions.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::{Broker, Call, Serve, millis, verdict};
use crate::ids::NodeId;
use crate::metadata::controller::{Command, Growth};

impl Serve for CreatePartitionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=3;

    async fn serve(self, broker: &Broker, _: &Call) -> CreatePartitionsResponse {
        let mut results = Vec::new();
        for wanted in self.topics {
            let grow = async {
                let topic = broker.users_topic(&wanted.name).await?;
                let replicas = wanted.assignments.iter().flatten().map(|given| given.broker_ids.iter().map(|id| NodeId(id.0)).collect());
                let growth = Growth {
                    topic: topic.id,
                    counts: topic.partitions.len() as u32..wanted.count.max(0) as u32,
                    replicas: replicas.collect(),
                    validate_only: self.validate_only,
                };
                broker.change(Command::AddPartitions(growth), millis(self.timeout_ms)).await
            };
            let (code, message) = verdict(grow.await);
            results.push(CreatePartitionsTopicResult::default().with_name(wanted.name).with_error_code(code).with_error_message(message));
        }
        CreatePartitionsResponse::default().with_results(results)
    }
}

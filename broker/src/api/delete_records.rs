//! DeleteRecords. The new start goes into the metadata, so every replica knows it, now and after a restart.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::broker::users_topic_in;
use super::{Broker, Call, Serve, millis};
use crate::ids::{Offset, PartitionId};
use crate::metadata::Image;
use crate::metadata::Operation;
use crate::metadata::Refusal;
use crate::metadata::controller::Command;
use crate::replica::Partition;
use crate::security::Resource;

const HIGH_WATERMARK: i64 = -1;

/// Also gives the new start.
fn plan(broker: &Broker, image: &Image, name: &str, index: i32, offset: i64) -> Result<(Command, Offset), Refusal> {
    let topic = users_topic_in(image, name)?;
    let partition = broker.replicas.find(name, index)?;
    let readable = partition.readable(Partition::ANY_EPOCH)?;
    let offset = if offset == HIGH_WATERMARK { readable.high_watermark } else { Offset(offset) };
    if !partition.settings().deletes {
        return Err(ResponseError::PolicyViolation.into());
    } else if !readable.is_settled {
        return Err(ResponseError::LeaderNotAvailable.into());
    } else if !(Offset(0)..=readable.high_watermark).contains(&offset) {
        return Err(ResponseError::OffsetOutOfRange.into());
    }
    Ok((
        Command::DeleteRecords(PartitionId { topic: topic.id, index: index as u32 }, offset),
        offset.max(readable.start),
    ))
}

impl Serve for DeleteRecordsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn serve(self, broker: &Broker, call: &Call) -> DeleteRecordsResponse {
        broker.catch_up().await;
        let (image, permissions) = (broker.replicas.image(), broker.permissions(call));
        let (mut commands, mut starts) = (Vec::new(), Vec::new());
        for topic in &self.topics {
            let admitted = permissions.check(Operation::Delete, Resource::Topic(&topic.name));
            for wanted in &topic.partitions {
                let planned = admitted
                    .map_err(Refusal::from)
                    .and_then(|()| plan(broker, &image, &topic.name, wanted.partition_index, wanted.offset));
                starts.push(planned.as_ref().map_or(-1, |(_, start)| start.0));
                commands.push(planned.map(|(command, _)| command));
            }
        }
        let mut outcomes = broker.change_each(commands, millis(self.timeout_ms)).await.into_iter().zip(starts);
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(wanted, (outcome, start))| {
                let result = DeleteRecordsPartitionResult::default().with_partition_index(wanted.partition_index);
                match outcome {
                    Ok(()) => result.with_low_watermark(start),
                    Err(refusal) => result.with_low_watermark(-1).with_error_code(refusal.code),
                }
            });
            DeleteRecordsTopicResult::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        DeleteRecordsResponse::default().with_topics(topics.collect())
    }
}

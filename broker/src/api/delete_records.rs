//! DeleteRecords. The new start goes into the metadata, so every replica knows it, now and after a restart.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::{Broker, Call, Serve, millis};
use crate::ids::{Offset, PartitionId};
use crate::metadata::Refusal;
use crate::metadata::controller::Command;
use crate::replica::Partition;

const HIGH_WATERMARK: i64 = -1;

/// Gives the new start.
async fn delete(broker: &Broker, name: &str, index: i32, offset: i64, limit: Duration) -> Result<Offset, Refusal> {
    let topic = broker.users_topic(name).await?;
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
    broker.change(Command::DeleteRecords(PartitionId { topic: topic.id, index: index as u32 }, offset), limit).await?;
    Ok(offset.max(readable.start))
}

impl Serve for DeleteRecordsRequest {
    const SERVED: RangeInclusive<i16> = 0..=2;

    async fn serve(self, broker: &Broker, _: &Call) -> DeleteRecordsResponse {
        let mut topics = Vec::new();
        for topic in self.topics {
            let mut partitions = Vec::new();
            for wanted in topic.partitions {
                let result = DeleteRecordsPartitionResult::default().with_partition_index(wanted.partition_index);
                partitions.push(match delete(broker, &topic.name, wanted.partition_index, wanted.offset, millis(self.timeout_ms)).await {
                    Ok(start) => result.with_low_watermark(start.0),
                    Err(refusal) => result.with_low_watermark(-1).with_error_code(refusal.code),
                });
            }
            topics.push(DeleteRecordsTopicResult::default().with_name(topic.name).with_partitions(partitions));
        }
        DeleteRecordsResponse::default().with_topics(topics)
    }
}

//! ListOffsets: the earliest offset, the latest, or the first at a time.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::{Broker, Call, Serve, code};
use crate::ids::{LeaderEpoch, Offset};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
/// As in Kafka, this replica id asks any replica for the end of its own log.
const DEBUGGING_REPLICA: i32 = -2;

impl Serve for ListOffsetsRequest {
    const SERVED: RangeInclusive<i16> = 1..=6;

    async fn serve(self, broker: &Broker, &Call { version, .. }: &Call) -> ListOffsetsResponse {
        if self.topics.iter().any(|topic| broker.replicas.image().topic_named(&topic.name).is_none()) {
            broker.catch_up().await;
        }
        let topics = self.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let found = match self.replica_id.0 == DEBUGGING_REPLICA && wanted.timestamp == LATEST {
                    true => broker.replicas.find(&topic.name, wanted.partition_index).and_then(|one| Ok(Some((one.log_end()?, -1)))),
                    false => look_up(broker, &topic.name, wanted, version),
                };
                let (offset, timestamp) = found.ok().flatten().unwrap_or((Offset(-1), -1));
                ListOffsetsPartitionResponse::default()
                    .with_partition_index(wanted.partition_index)
                    .with_error_code(code(&found))
                    .with_offset(offset.0)
                    .with_timestamp(timestamp)
            });
            ListOffsetsTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }
}

fn look_up(broker: &Broker, topic: &str, wanted: &ListOffsetsPartition, version: i16) -> Result<Option<(Offset, i64)>, ResponseError> {
    let partition = broker.replicas.find(topic, wanted.partition_index)?;
    let readable = partition.readable(LeaderEpoch(wanted.current_leader_epoch))?;
    match wanted.timestamp {
        EARLIEST => Ok(Some((readable.start, -1))),
        // A new leader's answer could be lower than one that the client has already had.
        _ if !readable.is_settled && version >= 5 => Err(ResponseError::OffsetNotAvailable),
        _ if !readable.is_settled => Err(ResponseError::LeaderNotAvailable),
        LATEST => Ok(Some((readable.high_watermark, -1))),
        ..0 => Err(ResponseError::UnsupportedVersion),
        timestamp => partition.find_time(timestamp),
    }
}

//! ListOffsets: the earliest offset, the latest, the first at a time, or that of the latest timestamp.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use tokio::time::Instant;

use super::limits::MANY_FIELDS;
use super::{Broker, Call, READ_COMMITTED, Serve, code};
use crate::ids::{LeaderEpoch, Offset};
use crate::metadata::{Image, Operation};
use crate::replica::Partition;
use crate::security::Resource;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const LATEST_TIMESTAMP: i64 = -3;
const NO_TIMESTAMP: i64 = -1;
/// As in Kafka, this replica id asks any replica for the end of its own log.
const DEBUGGING_REPLICA: i32 = -2;
/// For all searches by time of one request. The client asks again for the partitions that are left.
const SEARCH_TIME: Duration = Duration::from_millis(500);

/// An offset, its record's timestamp, and its leader epoch.
type Found = Option<(Offset, i64, Option<LeaderEpoch>)>;

struct Lookup {
    version: i16,
    is_of_any_replica: bool,
    is_read_committed: bool,
    deadline: Instant,
}

impl Lookup {
    fn find(&self, partition: &Partition, wanted: &ListOffsetsPartition) -> Result<Found, ResponseError> {
        let with_epoch = |(offset, timestamp)| (offset, timestamp, partition.epoch_at(offset));
        if self.is_of_any_replica && wanted.timestamp == LATEST {
            return Ok(Some(with_epoch((partition.log_end()?, NO_TIMESTAMP))));
        }
        let readable = partition.readable(LeaderEpoch(wanted.current_leader_epoch))?;
        let end = readable.end(self.is_read_committed);
        let search =
            |timestamp| Ok(partition.find_time(timestamp, readable.start..end, self.deadline)?.map(with_epoch));
        match wanted.timestamp {
            EARLIEST => Ok(Some((
                readable.start,
                NO_TIMESTAMP,
                partition.epoch_at(readable.start).or(Some(readable.leader_epoch)),
            ))),
            // A new leader's answer could be lower than one that the client has already had.
            _ if !readable.is_settled && self.version >= 5 => Err(ResponseError::OffsetNotAvailable),
            _ if !readable.is_settled => Err(ResponseError::LeaderNotAvailable),
            LATEST => Ok(Some((end, NO_TIMESTAMP, Some(readable.leader_epoch)))),
            LATEST_TIMESTAMP if self.version >= 7 => search(None),
            ..0 => Err(ResponseError::UnsupportedVersion),
            timestamp => search(Some(timestamp)),
        }
    }
}

impl Serve for ListOffsetsRequest {
    const SERVED: RangeInclusive<i16> = 1..=7;
    const MAX_FIELDS: usize = MANY_FIELDS;

    /// A search by time reads batches, and inflates them.
    fn is_heavy(&self, _: &Image) -> bool {
        self.topics
            .iter()
            .flat_map(|topic| &topic.partitions)
            .any(|wanted| ![LATEST, EARLIEST].contains(&wanted.timestamp))
    }

    async fn serve(self, broker: &Broker, call @ &Call { version, .. }: &Call) -> ListOffsetsResponse {
        let permissions = broker.permissions(call);
        let admitted = |topic: &str| permissions.check(Operation::Describe, Resource::Topic(topic));
        if self
            .topics
            .iter()
            .any(|topic| broker.replicas.image().topic_named(&topic.name).is_none() && admitted(&topic.name).is_ok())
        {
            broker.catch_up().await;
        }
        let lookup = Lookup {
            version,
            is_of_any_replica: self.replica_id.0 == DEBUGGING_REPLICA,
            is_read_committed: self.isolation_level == READ_COMMITTED,
            deadline: Instant::now() + SEARCH_TIME,
        };
        let topics = self.topics.into_iter().map(|topic| {
            let admitted = admitted(&topic.name);
            let partitions = topic.partitions.iter().map(|wanted| {
                let partition = admitted.and_then(|()| broker.replicas.find(&topic.name, wanted.partition_index));
                let found = partition.and_then(|partition| lookup.find(&partition, wanted));
                let (offset, timestamp, epoch) = found.ok().flatten().unwrap_or((Offset(-1), NO_TIMESTAMP, None));
                ListOffsetsPartitionResponse::default()
                    .with_partition_index(wanted.partition_index)
                    .with_error_code(code(&found))
                    .with_offset(offset.0)
                    .with_timestamp(timestamp)
                    .with_leader_epoch(epoch.filter(|_| version >= 4).map_or(-1, |epoch| epoch.0))
            });
            ListOffsetsTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }
}

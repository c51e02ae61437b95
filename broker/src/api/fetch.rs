//! Fetch, for consumers. It waits on a notification from the partitions that it names. There are
//! no fetch sessions, so each request is complete.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use kafka_protocol::ResponseError;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::{Broker, Call, Serve, millis};
use crate::ids::{LeaderEpoch, Offset};

impl Serve for FetchRequest {
    const SERVED: RangeInclusive<i16> = 4..=12;

    async fn serve(self, broker: &Broker, _: &Call) -> FetchResponse {
        if self.session_id != 0 && self.session_epoch > 0 {
            return FetchResponse::default().with_error_code(ResponseError::FetchSessionIdNotFound.code());
        }
        let (deadline, reader) = (Instant::now() + millis(self.max_wait_ms), Arc::new(Notify::new()));
        let first_turn = fastrand::usize(..1 << 30);
        loop {
            let (responses, size_bytes) = read(broker, &self, &reader, first_turn);
            let has_error = responses.iter().flat_map(|topic| &topic.partitions).any(|read| read.error_code != 0);
            // A read is bounded and stays in one segment, so waiting would not always add to it.
            let has_backlog = responses.iter().flat_map(|topic| &topic.partitions).any(is_behind);
            let is_enough = size_bytes >= self.min_bytes.max(0) as usize || has_error || has_backlog;
            if is_enough || timeout_at(deadline, reader.notified()).await.is_err() {
                broker.fetched_bytes.fetch_add(size_bytes as u64, Ordering::Relaxed);
                return FetchResponse::default().with_responses(responses);
            }
        }
    }
}

fn is_behind(read: &PartitionData) -> bool {
    let last = chronik_wire::batch::split(read.records.as_deref().unwrap_or_default()).flatten().last();
    last.is_some_and(|last| last.header.next_offset() < read.high_watermark)
}

/// Starts at a different partition for each request, so that none is starved by the byte limit.
fn read(broker: &Broker, request: &FetchRequest, reader: &Arc<Notify>, first_turn: usize) -> (Vec<FetchableTopicResponse>, usize) {
    let max_bytes = (request.max_bytes.max(0) as usize).min(broker.config.fetch_max_bytes);
    let wanted = request.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |wanted| (topic, wanted)));
    let mut turns: Vec<_> = wanted.collect();
    let shift = first_turn % turns.len().max(1);
    turns.rotate_left(shift);

    let mut size_bytes = 0;
    let reads = turns.iter().map(|(topic, wanted)| {
        let limit = (max_bytes.saturating_sub(size_bytes).min(wanted.partition_max_bytes.max(0) as usize), size_bytes == 0);
        let (epoch, offset, mut records) = (LeaderEpoch(wanted.current_leader_epoch), Offset(wanted.fetch_offset), Vec::new());
        let partition = broker.replicas.find(&topic.topic, wanted.partition);
        let extent = partition.and_then(|partition| partition.consume(epoch, offset, limit, Some(reader), &mut records));
        size_bytes += records.len();
        let read = PartitionData::default().with_partition_index(wanted.partition).with_records(Some(records.into()));
        match extent {
            Ok(extent) => read
                .with_high_watermark(extent.high_watermark.0)
                .with_last_stable_offset(extent.high_watermark.0)
                .with_log_start_offset(extent.start.0),
            Err(error) => read.with_error_code(error.code()).with_high_watermark(-1),
        }
    });
    let mut reads: Vec<_> = reads.collect();
    reads.rotate_right(shift);
    let mut reads = reads.into_iter();
    let responses = request.topics.iter().map(|topic| {
        let partitions = reads.by_ref().take(topic.partitions.len()).collect();
        FetchableTopicResponse::default().with_topic(topic.topic.clone()).with_partitions(partitions)
    });
    (responses.collect(), size_bytes)
}

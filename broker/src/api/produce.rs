//! Produce. Records are appended on arrival, straight from the connection's buffer.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::BytesMut;
use chronik_wire::frame::Header;
use chronik_wire::produce::{self, Outcome, Request, Topic};
use chronik_wire::{Malformed, batch, legacy};
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::{Broker, PendingResponse, millis};
use crate::metadata::OFFSETS_TOPIC;
use crate::metrics::PhaseTimes;
use crate::replica::{Commit, as_refusal};

pub(super) const SERVED: RangeInclusive<i16> = 0..=11;

/// Earlier versions carry the old message formats.
const FIRST_BATCH_VERSION: i16 = 3;

fn failed(error: ResponseError) -> Outcome {
    Outcome { error_code: error.code(), base_offset: -1, log_append_time_ms: -1, log_start_offset: -1 }
}

pub(super) async fn handle(
    broker: &Arc<Broker>,
    header: Header,
    body: BytesMut,
    read_at: Instant,
    out: &mut Vec<u8>,
) -> Result<Option<PendingResponse>, Malformed> {
    let began = Instant::now();
    let request = Request::read(body, header.version)?;
    let refusal = match request.acks {
        _ if request.is_transactional => Some(ResponseError::InvalidTxnState),
        -1..=1 => None,
        _ => Some(ResponseError::InvalidRequiredAcks),
    };
    let (mut topics, mut commits) = (Vec::with_capacity(request.topics.len()), Vec::new());
    let mut has_caught_up = false;
    for topic in request.topics {
        let mut partitions = Vec::with_capacity(topic.partitions.len());
        for (index, mut records) in topic.partitions {
            let mut refusal = refusal;
            if header.version < FIRST_BATCH_VERSION && legacy::is_legacy(&records) {
                match legacy::convert(&records, broker.config.max_inflated_bytes) {
                    Ok(converted) => records = bytes::Bytes::from(converted).into(),
                    Err(error) => refusal = Some(as_refusal(error)),
                }
            }
            let mut attempt =
                || refusal.map_or_else(|| append(broker, &topic.name, index, &mut records, request.acks), Err);
            let mut written = attempt();
            if matches!(written, Err(ResponseError::UnknownTopicOrPartition)) && !has_caught_up {
                has_caught_up = true;
                broker.catch_up().await;
                written = attempt();
            }
            let (outcome, commit) = written.unwrap_or_else(|error| (failed(error), None));
            commits.extend(commit.map(|commit| (topics.len(), partitions.len(), commit)));
            partitions.push((index, outcome));
        }
        topics.push(Topic { name: topic.name, partitions });
    }

    let appended_at = Instant::now();
    let times = PhaseTimes { queue: began - read_at, append: appended_at - began, ..PhaseTimes::default() };
    if commits.is_empty() {
        broker.produce_phases.observe(times);
    }
    if request.acks == 0 {
        // No response can carry an error, so a closed connection makes the client look again.
        let failure = topics.iter().flat_map(|topic| &topic.partitions).find(|(_, outcome)| outcome.error_code != 0);
        return failure.map_or(Ok(None), |(_, outcome)| {
            Err(Malformed(format!("an acks=0 write got error {}", outcome.error_code)))
        });
    }
    if commits.is_empty() {
        produce::respond(out, header, &topics);
        return Ok(None);
    }
    let (deadline, broker) = (appended_at + millis(request.timeout_ms), Arc::clone(broker));
    let later = async move {
        let mut flushed_at = appended_at;
        for (topic, partition, commit) in commits {
            let own_flush = commit.own_flush();
            if let Err(error) = commit.wait(deadline).await {
                topics[topic].partitions[partition].1 = failed(error);
            }
            flushed_at = own_flush.and_then(|ended| ended.get().copied()).map_or(flushed_at, |at| flushed_at.max(at));
        }
        let (flush, replication) = (flushed_at - appended_at, flushed_at.elapsed());
        broker.produce_phases.observe(PhaseTimes { flush, replication, ..times });
        let mut out = Vec::new();
        produce::respond(&mut out, header, &topics);
        Ok(out.into())
    };
    Ok(Some(later.boxed()))
}

fn append(
    broker: &Broker,
    topic: &str,
    index: i32,
    records: &mut [u8],
    acks: i16,
) -> Result<(Outcome, Option<Commit>), ResponseError> {
    if topic == OFFSETS_TOPIC {
        return Err(ResponseError::InvalidTopicException);
    }
    let partition = broker.replicas.find(topic, index)?;
    let written = partition.produce(records, acks == -1)?;
    let messages = batch::Header::read(records).map_or(0, |header| header.last_offset_delta as u64 + 1);
    broker.produced_messages.fetch_add(messages, Ordering::Relaxed);
    broker.produced_bytes.fetch_add(records.len() as u64, Ordering::Relaxed);
    let (base_offset, log_append_time_ms) = (written.base.0, written.append_time_ms.unwrap_or(-1));
    Ok((
        Outcome { error_code: 0, base_offset, log_append_time_ms, log_start_offset: written.log_start.0 },
        written.commit,
    ))
}

//! Produce. Records are appended on arrival, straight from the connection's buffer.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::{Bytes, BytesMut};
use chronik_wire::codec::Codec;
use chronik_wire::frame::Header;
use chronik_wire::produce::{self, Details, Outcome, Request, Topic};
use chronik_wire::{Malformed, batch, legacy};
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::{Broker, Call, PendingResponse, millis};
use crate::config::TopicSettings;
use crate::ids::{PartitionId, Serial};
use crate::metadata::{Operation, QuotaKind, is_internal_topic};
use crate::metrics::PhaseTimes;
use crate::replica::{Accepted, Commit, Rejection, validate};
use crate::security::Resource;
use crate::transaction::ProducerEpoch;

pub(super) const SERVED: RangeInclusive<i16> = 0..=11;

/// Earlier versions carry the old message formats.
const FIRST_BATCH_VERSION: i16 = 3;
/// A batch is checked on its connection's thread up to these sizes: plain, compressed, and once inflated.
const INLINE_PLAIN_BYTES: usize = 2 << 20;
const INLINE_COMPRESSED_BYTES: usize = 64 << 10;
const INLINE_INFLATED_BYTES: usize = 256 << 10;
/// Setting up a codec costs about as much as inflating this.
const LEAST_CODED_BYTES: usize = 32 << 10;
/// After this many batches or inflated bytes of one request, other connections get their turn.
const TURN_BATCHES: usize = 256;
const TURN_CODED_BYTES: usize = 1 << 20;
/// Logs that one `acks=all` request may begin. Each needs a folder and a file, and a flush of both.
const MAX_NEW_LOGS: usize = 4096;
/// Batches of one request whose bad records are named.
const MAX_DETAILED: usize = 16;

fn failed(error: ResponseError) -> Outcome {
    Outcome { error_code: error.code(), base_offset: -1, log_append_time_ms: -1, log_start_offset: -1 }
}

/// What the coordinator says of the partitions in which a request begins to write a transaction.
type Vouched = HashMap<(PartitionId, i64, i16), Result<Serial, ResponseError>>;

async fn vouch(broker: &Broker, id: &str, topics: &[Topic<BytesMut>]) -> Vouched {
    let batches = topics.iter().flat_map(|topic| topic.partitions.iter().map(move |batch| (topic, batch)));
    let beginnings = batches.filter_map(|(topic, (index, records))| {
        let (header, partition) = (batch::Header::read(records).ok()?, broker.replicas.find(&topic.name, *index).ok()?);
        partition.begins_transaction(&header).then_some((partition.id, header.producer))
    });
    let (partitions, producers): (Vec<_>, Vec<_>) = beginnings.unzip();
    let Some(&batch::Producer { id: producer, epoch, .. }) = producers.first() else { return Vouched::new() };
    let outcomes = broker.transactions.vouch(id, ProducerEpoch { id: producer, epoch }, &partitions).await;
    // As in Kafka, because producers retry this one.
    let for_producer =
        |error| if error == ResponseError::CoordinatorNotAvailable { ResponseError::NotEnoughReplicas } else { error };
    partitions
        .into_iter()
        .zip(outcomes)
        .map(|(id, outcome)| ((id, producer, epoch), outcome.map_err(for_producer)))
        .collect()
}

/// Writes the batches of one request.
struct Writer<'a> {
    broker: &'a Broker,
    version: i16,
    waits_for_all: bool,
    has_caught_up: bool,
    /// What has been inflated and compressed for it.
    coded_bytes: usize,
    new_logs: usize,
    /// `None` if the request has no transactional id.
    vouched: Option<Vouched>,
}

impl Writer<'_> {
    /// Gives the records back, converted if they were of an old format.
    async fn validate(
        &mut self,
        mut records: BytesMut,
        settings: TopicSettings,
    ) -> Result<(BytesMut, Accepted), Rejection> {
        let max_bytes = self.broker.config.max_inflated_bytes;
        let is_legacy = self.version < FIRST_BATCH_VERSION && legacy::is_legacy(&records);
        let codec = batch::Header::read(&records).ok().and_then(|header| header.codec()).unwrap_or_default();
        let is_rewritten = is_legacy || settings.codec.is_some_and(|wanted| wanted != codec);
        if is_rewritten || codec != Codec::None {
            // The client sends the batch again, in a request that has less before it.
            if self.coded_bytes >= 2 * max_bytes.max(TURN_CODED_BYTES) {
                return Err(ResponseError::RequestTimedOut.into());
            }
            self.coded_bytes += LEAST_CODED_BYTES;
        }
        if !is_rewritten
            && records.len() <= if codec == Codec::None { INLINE_PLAIN_BYTES } else { INLINE_COMPRESSED_BYTES }
        {
            match validate(&mut records, &settings, max_bytes.min(INLINE_INFLATED_BYTES), &mut self.coded_bytes) {
                Err(Rejection { error: ResponseError::MessageTooLarge, .. }) if codec != Codec::None => {}
                outcome => return outcome.map(|accepted| (records, accepted)),
            }
        }
        let work = move || {
            let mut coded_bytes = 0;
            let converted = if is_legacy { convert(&records, max_bytes, &mut coded_bytes) } else { Ok(records) };
            let outcome = converted.and_then(|mut records| {
                validate(&mut records, &settings, max_bytes, &mut coded_bytes).map(|accepted| (records, accepted))
            });
            // Converting has inflated and compressed the same bytes before.
            (outcome, if is_legacy { 4 * coded_bytes } else { coded_bytes })
        };
        let (outcome, coded_bytes) = self.broker.background.run(work).await;
        self.coded_bytes += coded_bytes;
        outcome
    }

    async fn write(
        &mut self,
        topic: &str,
        index: i32,
        records: BytesMut,
    ) -> Result<(Outcome, Option<Commit>), Rejection> {
        let (broker, size_bytes) = (self.broker, records.len());
        if is_internal_topic(topic) {
            return Err(ResponseError::InvalidTopicException.into());
        }
        let mut partition = broker.replicas.find(topic, index);
        if matches!(partition, Err(ResponseError::UnknownTopicOrPartition))
            && !std::mem::replace(&mut self.has_caught_up, true)
        {
            broker.catch_up().await;
            partition = broker.replicas.find(topic, index);
        }
        let partition = partition?;
        if self.waits_for_all && self.new_logs >= MAX_NEW_LOGS {
            return Err(ResponseError::RequestTimedOut.into());
        }
        let (mut records, Accepted { header, mut recompressed }) = self.validate(records, partition.settings()).await?;
        let vouched = match &self.vouched {
            None if header.is_transactional() => Err(ResponseError::TransactionalIdAuthorizationFailed),
            None => Ok(None),
            Some(all) => all.get(&(partition.id, header.producer.id, header.producer.epoch)).copied().transpose(),
        };
        let stored = recompressed.as_deref_mut().unwrap_or(&mut records);
        let written = partition.write(stored, header, self.waits_for_all, vouched?)?;
        self.new_logs += usize::from(written.base.0 == 0);
        broker.produced_messages.fetch_add(header.last_offset_delta as u64 + 1, Ordering::Relaxed);
        broker.produced_bytes.fetch_add(size_bytes as u64, Ordering::Relaxed);
        let (base_offset, log_append_time_ms) =
            (written.base.0, if header.is_append_time() { header.max_timestamp } else { -1 });
        Ok((
            Outcome { error_code: 0, base_offset, log_append_time_ms, log_start_offset: written.log_start.0 },
            written.commit,
        ))
    }
}

/// A set that fails may have been inflated up to the limit.
fn convert(records: &[u8], max_bytes: usize, coded_bytes: &mut usize) -> Result<BytesMut, Rejection> {
    let converted = legacy::convert(records, max_bytes).inspect_err(|_| *coded_bytes += max_bytes)?;
    *coded_bytes += converted.len();
    Ok(Bytes::from(converted).into())
}

pub(super) async fn handle(
    broker: &Arc<Broker>,
    header: Header,
    call: Call,
    (body, read_at): (BytesMut, Instant),
    out: &mut Vec<u8>,
) -> Result<Option<PendingResponse>, Malformed> {
    let (began, mut details) = (Instant::now(), Details::default());
    details.throttle_time_ms = broker.throttle_ms(&call, broker.quota(&call, QuotaKind::Produce).as_ref(), body.len());
    let (request, transactional_id) = Request::read_with_transactional_id(body, header.version)?;
    let is_valid = match request.acks {
        -1..=1 => Ok(()),
        _ => Err(ResponseError::InvalidRequiredAcks),
    };
    let permissions = broker.permissions(&call);
    let (may_transact, vouched) = match &transactional_id {
        None => (Ok(()), None),
        Some(id) => match permissions.check(Operation::Write, Resource::TransactionalId(id)) {
            // Boxed, so that other requests do not pay for the size of its future.
            Ok(()) => (Ok(()), Some(Box::pin(vouch(broker, id, &request.topics)).await)),
            denied => (denied, None),
        },
    };
    let (mut topics, mut commits) = (Vec::with_capacity(request.topics.len()), Vec::new());
    let mut writer = Writer {
        broker,
        version: header.version,
        waits_for_all: request.acks == -1,
        has_caught_up: false,
        coded_bytes: 0,
        new_logs: 0,
        vouched,
    };
    let mut turn = (0, 0);
    for topic in request.topics {
        let mut partitions = Vec::with_capacity(topic.partitions.len());
        let admitted =
            may_transact.and(permissions.check(Operation::Write, Resource::Topic(&topic.name))).and(is_valid);
        for (index, records) in topic.partitions {
            turn.0 += 1;
            if turn.0 > TURN_BATCHES || writer.coded_bytes - turn.1 > TURN_CODED_BYTES {
                turn = (0, writer.coded_bytes);
                tokio::task::yield_now().await;
            }
            let written = match admitted {
                Ok(()) => writer.write(&topic.name, index, records).await,
                Err(error) => Err(error.into()),
            };
            let (outcome, commit) = written.unwrap_or_else(|Rejection { error, bad_records }| {
                let bad_records = bad_records.filter(|_| details.bad_records.len() < MAX_DETAILED);
                details.bad_records.extend(bad_records.map(|bad| ((topics.len(), partitions.len()), bad)));
                (failed(error), None)
            });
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
        produce::respond_with(out, header, &topics, &details);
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
        produce::respond_with(&mut out, header, &topics, &details);
        Ok(out.into())
    };
    Ok(Some(later.boxed()))
}

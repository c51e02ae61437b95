//! Fetch, for consumers. It waits on a notification from the partitions that it names. There are
//! no fetch sessions, so each request is complete. As in Kafka, the byte limit is spent in the request's
//! order, which clients rotate.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use chronik_wire::fetch::{self, Outcome, Stability};
use chronik_wire::frame::Header;
use chronik_wire::{Malformed, decode_within};
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::limits::MANY_FIELDS;
use super::rate_limiter::BURST;
use super::response::Insert;
use super::{Broker, Call, PendingResponse, READ_COMMITTED, Response, millis};
use crate::ids::{LeaderEpoch, Offset};
use crate::metadata::{Operation, QuotaKind};
use crate::replica::{Fetched, Wanted};
use crate::security::Resource;

pub(super) const SERVED: RangeInclusive<i16> = 4..=12;
/// Up to this size, a request is decoded and served on its connection's thread.
const SMALL_BYTES: usize = 512 << 10;

pub(super) fn begin(
    broker: &Arc<Broker>,
    header: Header,
    call: Call,
    body: &[u8],
) -> Result<PendingResponse, Malformed> {
    let (mut bytes, background) =
        (Bytes::copy_from_slice(body), (body.len() > SMALL_BYTES).then(|| broker.background.clone()));
    let broker = Arc::clone(broker);
    let work = async move {
        let request = decode_within(&mut bytes, header.version, MANY_FIELDS)?;
        Ok(serve(&broker, header, &call, request).await)
    };
    Ok(match background {
        Some(background) => async move { background.answer(work).await }.boxed(),
        None => work.boxed(),
    })
}

/// As in Kafka, a partition that is named again is answered once.
fn drop_repeats(topics: &mut [FetchTopic]) {
    let mut seen = HashMap::<_, HashSet<_>>::new();
    for FetchTopic { topic, partitions, .. } in topics.iter_mut().filter(|topic| !topic.partitions.is_empty()) {
        let seen = seen.entry(&**topic).or_default();
        partitions.retain(|wanted| seen.insert(wanted.partition));
    }
}

/// Waits in the background for what is not in the page cache, as far as the answer will reach.
async fn warm_up(broker: &Broker, call: &Call, request: &FetchRequest, mut room: usize) {
    let permissions = broker.permissions(call);
    for topic in
        request.topics.iter().filter(|topic| permissions.allows(Operation::Read, Resource::Topic(&topic.topic)))
    {
        for wanted in &topic.partitions {
            let max_bytes = room.min(wanted.partition_max_bytes.max(1) as usize);
            let Ok(partition) = broker.replicas.find(&topic.topic, wanted.partition) else { continue };
            let Some(prefetch) = partition.prefetch(Offset(wanted.fetch_offset), max_bytes) else { continue };
            let (size_bytes, is_cold) = prefetch.probe();
            if is_cold {
                broker.background.run(move || prefetch.run()).await;
            }
            room = room.saturating_sub(size_bytes);
            if room == 0 {
                return;
            }
        }
    }
}

async fn serve(broker: &Broker, header: Header, call: &Call, mut request: FetchRequest) -> Response {
    let quota = broker.quota(call, QuotaKind::Fetch);
    let (is_unknown_session, throttle_ms) =
        (request.session_id != 0 && request.session_epoch > 0, broker.throttle_ms(call, quota.as_ref(), 0));
    if is_unknown_session || throttle_ms > 0 {
        let (mut out, code) =
            (Vec::new(), if is_unknown_session { ResponseError::FetchSessionIdNotFound.code() } else { 0 });
        fetch::respond(&mut out, header, code, 0, |_| {});
        fetch::set_throttle_time(&mut out, header, throttle_ms);
        return out.into();
    }
    drop_repeats(&mut request.topics);
    let burst_bytes =
        quota.as_ref().map_or(usize::MAX, |quota| (quota.bytes_per_second as f64 * BURST.as_secs_f64()) as usize);
    let max_bytes = (request.max_bytes.max(0) as usize).min(broker.config.fetch_max_bytes).min(burst_bytes);
    warm_up(broker, call, &request, max_bytes).await;
    let (deadline, reader) = (Instant::now() + millis(request.max_wait_ms), Arc::new(Notify::new()));
    let mut is_late = request.max_wait_ms <= 0;
    loop {
        let (mut out, permissions) = (Response::from(broker.buffer_pool.take()), broker.permissions(call));
        let sends_files = call.caller.listener.tls.is_none();
        let mut pass = FetchPass {
            broker,
            reader: &reader,
            sends_files,
            is_read_committed: request.isolation_level == READ_COMMITTED,
            max_bytes,
            size_bytes: 0,
            is_urgent: false,
        };
        fetch::respond(&mut out.bytes, header, 0, request.topics.len(), |writer| {
            for topic in &request.topics {
                let admitted = permissions.check(Operation::Read, Resource::Topic(&topic.topic));
                writer.topic(&topic.topic, topic.partitions.len(), |writer| {
                    for wanted in &topic.partitions {
                        let mut apart = None;
                        let at = writer.partition_with_transactions(wanted.partition, |out| {
                            let (outcome, stability);
                            (outcome, stability, apart) =
                                pass.read(admitted.map(|()| topic.topic.as_str()), wanted, out);
                            (outcome, stability, apart.as_ref().map_or(0, |insert| insert.span.size_bytes))
                        });
                        out.inserts.extend(apart.map(|insert| Insert { at, ..insert }));
                    }
                });
            }
        });
        if is_late || pass.is_urgent || pass.size_bytes >= request.min_bytes.max(0) as usize {
            broker.fetched_bytes.fetch_add(pass.size_bytes as u64, Ordering::Relaxed);
            let throttle_ms = broker.throttle_ms(call, quota.as_ref(), out.size_bytes());
            fetch::set_throttle_time(&mut out.bytes, header, throttle_ms);
            return out;
        }
        broker.buffer_pool.keep(out.bytes);
        drop(out.inserts);
        is_late = timeout_at(deadline, reader.notified()).await.is_err();
    }
}

/// One look at each partition of a request.
struct FetchPass<'a> {
    broker: &'a Broker,
    reader: &'a Arc<Notify>,
    /// TLS has to see the bytes, so they cannot go from the file to the socket.
    sends_files: bool,
    is_read_committed: bool,
    max_bytes: usize,
    size_bytes: usize,
    /// There is an error or a backlog. A read is bounded and stays in one segment, so waiting would not always
    /// add to it.
    is_urgent: bool,
}

impl FetchPass<'_> {
    /// The records are appended to `out`, or given apart, still to be placed.
    fn read(
        &mut self,
        topic: Result<&str, ResponseError>,
        wanted: &FetchPartition,
        out: &mut Vec<u8>,
    ) -> (Outcome, Stability, Option<Insert>) {
        let room = self.max_bytes.saturating_sub(self.size_bytes).min(wanted.partition_max_bytes.max(0) as usize);
        let (epoch, start) = (LeaderEpoch(wanted.current_leader_epoch), out.len());
        let open_file = Arc::clone(&self.broker.open_files).try_acquire_owned();
        let partition = topic.and_then(|topic| self.broker.replicas.find(topic, wanted.partition));
        let wanted = Wanted {
            offset: Offset(wanted.fetch_offset),
            max_bytes: room,
            at_least_one: self.size_bytes == 0,
            is_read_committed: self.is_read_committed,
            takes_span: self.sends_files && open_file.is_ok(),
        };
        match partition.and_then(|found| found.consume(epoch, wanted, Some(self.reader), out)) {
            Ok(Fetched { readable, span, end, aborted }) => {
                self.is_urgent |= end.is_some_and(|end| end < readable.end(self.is_read_committed));
                self.size_bytes += out.len() - start + span.as_ref().map_or(0, |span| span.size_bytes);
                let outcome = Outcome {
                    error_code: 0,
                    high_watermark: readable.high_watermark.0,
                    log_start_offset: readable.start.0,
                };
                (
                    outcome,
                    Stability::new(readable.last_stable.0, aborted),
                    span.zip(open_file.ok()).map(|(span, _open_file)| Insert { at: start, span, _open_file }),
                )
            }
            Err(error) => {
                self.is_urgent = true;
                (
                    Outcome { error_code: error.code(), high_watermark: -1, log_start_offset: -1 },
                    Stability::new(-1, Vec::new()),
                    None,
                )
            }
        }
    }
}

//! Fetch, for consumers. It waits on a notification from the partitions that it names. There are
//! no fetch sessions, so each request is complete. As in Kafka, the byte limit is spent in the request's
//! order, which clients rotate.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use chronik_wire::fetch::{self, Outcome};
use chronik_wire::frame::Header;
use chronik_wire::{Malformed, batch, decode};
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::response::Insert;
use super::{Broker, PendingResponse, Response, millis};
use crate::ids::{LeaderEpoch, Offset};

pub(super) const SERVED: RangeInclusive<i16> = 4..=12;

pub(super) fn begin(broker: &Arc<Broker>, header: Header, body: &[u8]) -> Result<PendingResponse, Malformed> {
    let (request, broker) = (decode(&mut Bytes::copy_from_slice(body), header.version)?, Arc::clone(broker));
    Ok(async move { Ok(serve(&broker, header, request).await) }.boxed())
}

async fn serve(broker: &Broker, header: Header, request: FetchRequest) -> Response {
    if request.session_id != 0 && request.session_epoch > 0 {
        let mut out = Vec::new();
        fetch::respond(&mut out, header, ResponseError::FetchSessionIdNotFound.code(), 0, |_| {});
        return out.into();
    }
    let max_bytes = (request.max_bytes.max(0) as usize).min(broker.config.fetch_max_bytes);
    let (deadline, reader) = (Instant::now() + millis(request.max_wait_ms), Arc::new(Notify::new()));
    let mut is_late = request.max_wait_ms <= 0;
    loop {
        let mut out = Response::from(broker.buffer_pool.take());
        let mut pass = FetchPass { broker, reader: &reader, max_bytes, size_bytes: 0, is_urgent: false };
        fetch::respond(&mut out.bytes, header, 0, request.topics.len(), |writer| {
            for topic in &request.topics {
                writer.topic(&topic.topic, topic.partitions.len(), |writer| {
                    for wanted in &topic.partitions {
                        let mut apart = None;
                        let at = writer.partition(wanted.partition, |out| {
                            let outcome;
                            (outcome, apart) = pass.read(&topic.topic, wanted, out);
                            (outcome, apart.as_ref().map_or(0, |insert| insert.span.size_bytes))
                        });
                        out.inserts.extend(apart.map(|insert| Insert { at, ..insert }));
                    }
                });
            }
        });
        if is_late || pass.is_urgent || pass.size_bytes >= request.min_bytes.max(0) as usize {
            broker.fetched_bytes.fetch_add(pass.size_bytes as u64, Ordering::Relaxed);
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
    max_bytes: usize,
    size_bytes: usize,
    /// There is an error or a backlog. A read is bounded and stays in one segment, so waiting would not always
    /// add to it.
    is_urgent: bool,
}

impl FetchPass<'_> {
    /// The records are appended to `out`, or given apart, still to be placed.
    fn read(&mut self, topic: &str, wanted: &FetchPartition, out: &mut Vec<u8>) -> (Outcome, Option<Insert>) {
        let room = self.max_bytes.saturating_sub(self.size_bytes).min(wanted.partition_max_bytes.max(0) as usize);
        let (epoch, offset, start) = (LeaderEpoch(wanted.current_leader_epoch), Offset(wanted.fetch_offset), out.len());
        let (limit, open_file) =
            ((room, self.size_bytes == 0), Arc::clone(&self.broker.open_files).try_acquire_owned());
        let partition = self.broker.replicas.find(topic, wanted.partition);
        let read =
            partition.and_then(|found| found.consume(epoch, offset, limit, Some(self.reader), open_file.is_ok(), out));
        match read {
            Ok((readable, span)) => {
                let last = batch::split(&out[start..]).flatten().last();
                let end = last.map(|last| Offset(last.header.next_offset())).or(span.as_ref().map(|span| span.end));
                self.is_urgent |= end.is_some_and(|end| end < readable.high_watermark);
                self.size_bytes += out.len() - start + span.as_ref().map_or(0, |span| span.size_bytes);
                let outcome = Outcome {
                    error_code: 0,
                    high_watermark: readable.high_watermark.0,
                    log_start_offset: readable.start.0,
                };
                (outcome, span.zip(open_file.ok()).map(|(span, _open_file)| Insert { at: start, span, _open_file }))
            }
            Err(error) => {
                self.is_urgent = true;
                (Outcome { error_code: error.code(), high_watermark: -1, log_start_offset: -1 }, None)
            }
        }
    }
}

//! What a leading partition does for producers and consumers.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};

use chronik_wire::batch;
use kafka_protocol::ResponseError;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::partition::{FlushEnd, Leading, Partition, Role, State};
use crate::ids::{LeaderEpoch, Offset, Serial};
use crate::log::{self, Admission, Log, Prefetch, ProducerDescription, ReadLimit, Span};
use crate::transaction::Ending;

/// Segments or batches that one read may pass in its search for records.
const MAX_EMPTY_READS: usize = 4096;

pub(crate) struct Appended {
    pub(crate) base: Offset,
    pub(crate) log_start: Offset,
    pub(crate) commit: Option<Commit>,
}

/// The outcome of a write that waits for every in-sync replica.
pub(crate) struct Commit(pub(super) oneshot::Receiver<Result<(), ResponseError>>, Option<FlushEnd>);

impl Commit {
    /// If the write also waits for the leader's own flush.
    pub(crate) fn own_flush(&self) -> Option<FlushEnd> {
        self.1.clone()
    }

    pub(crate) async fn wait(self, deadline: Instant) -> Result<(), ResponseError> {
        let answer = timeout_at(deadline, self.0).await.map_err(|_| ResponseError::RequestTimedOut)?;
        answer.unwrap_or(Err(ResponseError::NotLeaderOrFollower))
    }
}

/// The readable part of a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReadableRange {
    pub(crate) start: Offset,
    pub(crate) high_watermark: Offset,
    /// Every transaction below it has ended.
    pub(crate) last_stable: Offset,
    pub(crate) leader_epoch: LeaderEpoch,
    /// False while a new leader's high watermark may be lower than one that readers have seen.
    pub(crate) is_settled: bool,
}

impl ReadableRange {
    pub(crate) fn end(&self, is_read_committed: bool) -> Offset {
        if is_read_committed { self.last_stable } else { self.high_watermark }
    }
}

/// What a reader asks of a partition.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wanted {
    /// It gets the batch that holds this, and those that follow.
    pub(crate) offset: Offset,
    pub(crate) max_bytes: usize,
    pub(crate) at_least_one: bool,
    pub(crate) is_read_committed: bool,
    /// It may get the batches as a span instead.
    pub(crate) takes_span: bool,
}

impl Wanted {
    pub(crate) fn of(offset: Offset, max_bytes: usize) -> Self {
        Self { offset, max_bytes, at_least_one: true, is_read_committed: false, takes_span: false }
    }
}

pub(crate) struct Fetched {
    pub(crate) readable: ReadableRange,
    pub(crate) span: Option<Span>,
    /// The offset after the batches, if there are any.
    pub(crate) end: Option<Offset>,
    /// For a reader that reads committed: the producer and the first offset of each aborted transaction among them.
    pub(crate) aborted: Vec<(i64, i64)>,
}

/// `known` is the leadership that the client believes in; negative if it does not say.
fn leading(role: &mut Role, known: LeaderEpoch) -> Result<&mut Leading, ResponseError> {
    let Role::Leader(leading) = role else { return Err(ResponseError::NotLeaderOrFollower) };
    match leading.leadership.epoch() {
        epoch if known.0 < 0 || known == epoch => Ok(leading),
        epoch if known < epoch => Err(ResponseError::FencedLeaderEpoch),
        _ => Err(ResponseError::UnknownLeaderEpoch),
    }
}

fn readable(state: &mut State, known: LeaderEpoch) -> Result<ReadableRange, ResponseError> {
    let (start, leadership) = (state.start(), &leading(&mut state.role, known)?.leadership);
    Ok(ReadableRange {
        start,
        high_watermark: state.high_watermark,
        last_stable: state.log.transactions.last_stable(state.high_watermark).max(start.min(state.high_watermark)),
        leader_epoch: leadership.epoch(),
        is_settled: state.high_watermark >= leadership.inherited,
    })
}

fn last_if_all_empty(batches: &[u8]) -> Option<batch::Header> {
    let mut headers = batch::split(batches).flatten().map(|batch| batch.header);
    headers.try_fold(None, |_, header| header.is_empty().then_some(Some(header))).flatten()
}

/// Passes over the batches that compaction has emptied, and gives the last of them only if no record follows.
/// librdkafka takes an answer without a record for one that was too small, and gives up after a few.
fn read_records(log: &mut Log, offset: Offset, limit: ReadLimit, out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    log.read(offset, limit, out)?;
    for _ in 0..MAX_EMPTY_READS {
        let (Some(last), end) = (last_if_all_empty(&out[start..]), out.len()) else { break };
        log.read(Offset(last.next_offset()), limit, out).inspect_err(|_| out.truncate(start))?;
        if out.len() == end {
            break;
        }
        out.drain(start..end);
    }
    Ok(())
}

impl Partition {
    /// For a client that does not say which leadership it believes in.
    pub(crate) const ANY_EPOCH: LeaderEpoch = LeaderEpoch(-1);

    fn storage_error(&self, error: &io::Error) -> ResponseError {
        // The log has reported damage itself, and only once.
        if error.kind() == io::ErrorKind::InvalidData {
            return ResponseError::CorruptMessage;
        }
        tracing::error!("{}: {error}", self.name);
        ResponseError::KafkaStorageError
    }

    /// Gives a batch that has been validated its offsets, in place, and appends it. The first of a transaction needs
    /// to be `vouched` for by its coordinator.
    pub(crate) fn write(
        self: &Arc<Self>,
        records: &mut [u8],
        header: batch::Header,
        waits_for_all: bool,
        vouched: Option<Serial>,
    ) -> Result<Appended, ResponseError> {
        self.write_if(Self::ANY_EPOCH, records, waits_for_all, |log| log.check_batch(&header, vouched))
    }

    /// Whether the batch would be its transaction's first here.
    pub(crate) fn begins_transaction(&self, header: &batch::Header) -> bool {
        self.state.lock().log.begins_transaction(header)
    }

    pub(crate) fn write_marker(self: &Arc<Self>, ending: Ending, now_ms: i64) -> Result<Commit, ResponseError> {
        let (producer, marker) = (ending.producer, ending.marker());
        let mut batch = marker.to_batch(producer.id, producer.epoch, now_ms);
        let written = self
            .write_if(Self::ANY_EPOCH, &mut batch, true, |log| log.check_marker(producer.id, producer.epoch, marker));
        written?.commit.ok_or(ResponseError::UnknownServerError)
    }

    pub(crate) fn describe_producers(&self) -> Result<Vec<ProducerDescription>, ResponseError> {
        let state = self.state.lock();
        if matches!(state.role, Role::Closed) {
            Err(ResponseError::NotLeaderOrFollower)
        } else {
            Ok(state.log.describe_producers())
        }
    }

    pub(super) fn write_if(
        self: &Arc<Self>,
        known: LeaderEpoch,
        records: &mut [u8],
        waits_for_all: bool,
        admit: impl FnOnce(&Log) -> Admission,
    ) -> Result<Appended, ResponseError> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let leadership = &leading(&mut state.role, known)?.leadership;
        let epoch = leadership.epoch();
        if waits_for_all && leadership.in_sync_count() < state.settings.min_in_sync {
            return Err(ResponseError::NotEnoughReplicas);
        }
        let offsets = match admit(&state.log)? {
            Some(already_written) => already_written,
            None => {
                let base = state.log.end();
                batch::assign(records, base.0, epoch.0);
                self.append(state, records).map_err(|error| self.storage_error(&error))?;
                base..state.log.end()
            }
        };
        let leading = leading(&mut state.role, epoch)?;
        leading.links.iter().filter_map(Weak::upgrade).for_each(|changed| changed.mark(self.id));
        let commit = waits_for_all.then(|| {
            let (writer, commit) = oneshot::channel();
            let place = leading.writers.partition_point(|(end, ..)| *end <= offsets.end);
            let own_flush = self.around.flush_before_ack.then(FlushEnd::default);
            leading.writers.insert(place, (offsets.end, writer, own_flush.clone()));
            Commit(commit, own_flush)
        });
        if waits_for_all && self.around.flush_before_ack {
            state.flush_to = state.flush_to.max(offsets.end);
            self.flush_if_wanted(state);
        }
        self.commit(state);
        Ok(Appended { base: offsets.start, log_start: state.start(), commit })
    }

    /// Appends replicated batches to `out`. `reader` is notified when there are more, or the leader changes.
    pub(crate) fn consume(
        &self,
        known: LeaderEpoch,
        Wanted { offset, max_bytes, at_least_one, is_read_committed, takes_span }: Wanted,
        reader: Option<&Arc<Notify>>,
        out: &mut Vec<u8>,
    ) -> Result<Fetched, ResponseError> {
        let mut state = self.state.lock();
        let readable = readable(&mut state, known)?;
        if offset < readable.start || offset > state.log.end() {
            return Err(ResponseError::OffsetOutOfRange);
        }
        let (limit, start) = (ReadLimit { end: readable.end(is_read_committed), max_bytes, at_least_one }, out.len());
        let span = takes_span.then(|| state.log.span(offset, limit)).flatten();
        if span.is_none() {
            read_records(&mut state.log, offset, limit, out).map_err(|error| self.storage_error(&error))?;
        }
        let end = span.as_ref().map(|span| span.end).or_else(|| batch::end_offset(&out[start..]).map(Offset));
        let aborted = end.filter(|_| is_read_committed).map(|end| state.log.transactions.aborted_within(offset..end));
        if let Some(reader) = reader {
            state.readers.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(reader));
            state.readers.push(Arc::downgrade(reader));
        }
        Ok(Fetched { readable, span, end, aborted: aborted.unwrap_or_default() })
    }

    /// Whether this replica leads or follows.
    pub(crate) fn log_end(&self) -> Result<Offset, ResponseError> {
        let state = self.state.lock();
        if matches!(state.role, Role::Closed) { Err(ResponseError::NotLeaderOrFollower) } else { Ok(state.log.end()) }
    }

    pub(crate) fn readable(&self, known: LeaderEpoch) -> Result<ReadableRange, ResponseError> {
        readable(&mut self.state.lock(), known)
    }

    /// `None` if a read from `offset` is of what was just written.
    pub(crate) fn prefetch(&self, offset: Offset, max_bytes: usize) -> Option<Prefetch> {
        self.state.lock().log.prefetch(offset, max_bytes)
    }

    pub(crate) fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.lock().log.epoch_at(offset)
    }

    /// The first record among `offsets` that is stamped `timestamp` or later, and its stamp. `None` asks for the
    /// latest stamp.
    pub(crate) fn find_time(
        &self,
        timestamp: Option<i64>,
        offsets: Range<Offset>,
        deadline: Instant,
    ) -> Result<Option<(Offset, i64)>, ResponseError> {
        let batch_at_time = |timestamp, from| match Instant::now() < deadline {
            true => self.state.lock().log.batch_at_time(timestamp, from),
            false => Err(io::ErrorKind::TimedOut.into()),
        };
        let find = |timestamp| log::find_time(timestamp, offsets.clone(), batch_at_time);
        let found = match timestamp {
            Some(timestamp) => find(timestamp),
            None => {
                let upper_bound = self.state.lock().log.segments().map(|segment| segment.max_timestamp).max();
                log::find_latest(upper_bound.unwrap_or(-1), find)
            }
        };
        found.map_err(|error| match error.kind() {
            // Unlike a timeout, clients try this one again.
            io::ErrorKind::TimedOut => ResponseError::LeaderNotAvailable,
            _ => self.storage_error(&error),
        })
    }

    /// The newest epoch that is not after `epoch`, and the offset at which it ends.
    pub(crate) fn end_of_epoch(
        &self,
        known: LeaderEpoch,
        epoch: LeaderEpoch,
    ) -> Result<(LeaderEpoch, Offset), ResponseError> {
        let mut state = self.state.lock();
        let readable = readable(&mut state, known)?;
        Ok(match epoch.cmp(&readable.leader_epoch) {
            std::cmp::Ordering::Greater => (LeaderEpoch(-1), Offset(-1)),
            std::cmp::Ordering::Equal => (epoch, state.log.end()),
            std::cmp::Ordering::Less => state.log.end_of_epoch(epoch).unwrap_or((epoch, readable.start)),
        })
    }
}

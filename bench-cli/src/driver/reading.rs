//! What a driver's consumers offer to the threads that read.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

pub(super) use chronik_client::Edge;
use chronik_results::SpanKind;

use super::traffic::Throttle;
use super::{ClientError, Membership, WireCounts};
use crate::failure::Outcome;
use crate::load::{Recorder, Timeline};

/// Positions are stored for the next commit this often, as that visits every partition.
pub(super) const STORE_PERIOD_NS: u64 = 1_000_000_000;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) payload: &'a [u8],
    /// Its batch's checksum was checked, and is wrong.
    pub(super) is_damaged: bool,
    /// A share group has had it before.
    pub(super) is_redelivered: bool,
}

/// The records of one batch, none of which has a stamp.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Unstamped {
    pub(super) partition: i32,
    pub(super) last_offset: i64,
    pub(super) count: u64,
    /// Of all the payloads.
    pub(super) bytes: u64,
}

/// What a reader wants after a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    Go,
    /// The record is left unread.
    Stop,
    /// Go on from this offset of the record's partition.
    Seek(i64),
    /// It is not the record's turn yet. [`Reader::resume`] tells the rest.
    Later,
}

#[derive(Debug)]
pub(crate) enum Notice {
    /// All that this partition holds has been read, up to this offset.
    End(i32, i64),
    /// Trying again will not help.
    Refused(ClientError),
    /// Records that could not be made out.
    Unreadable(ClientError),
    /// Nothing more can be read of a partition. This is told once.
    Blocked(Damage),
}

/// A batch that a consumer cannot get past.
#[derive(Debug)]
pub(crate) struct Damage {
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) error: ClientError,
}

impl Damage {
    pub(super) fn describe(&self, topic: &str) -> String {
        format!("partition {} of `{topic}` from offset {} on ({})", self.partition, self.offset, self.error.name)
    }
}

/// A consumer's fetches over some time.
#[derive(Debug, Default)]
pub(crate) struct Fetches {
    pub(super) counts: WireCounts,
    pub(super) throttles: Vec<Throttle>,
}

impl Fetches {
    pub(super) fn record(self, total: &mut Option<WireCounts>, recorder: &mut Recorder, timeline: &Timeline) {
        *total.get_or_insert_default() += self.counts;
        recorder.throttle(self.throttles.iter().map(|throttle| throttle.millis).sum());
        for throttle in self.throttles {
            recorder.trace.throttle(
                SpanKind::ConsumerThrottle,
                throttle.broker,
                throttle.at_ns(timeline),
                throttle.millis,
            );
        }
    }
}

pub(crate) trait Reader {
    /// Reads the clock: the answer to a fetch has come, and its records follow. Not every client tells.
    fn fetched(&mut self);
    /// Reads the clock: what follows has come just now. False if nothing more is wanted.
    fn arrive(&mut self) -> bool;
    fn take(&mut self, record: Record<'_>, broker: impl Fn() -> Option<i32>) -> Next;
    /// Whether it never waits between records, and only counts those without a stamp.
    fn is_only_counting(&self) -> bool {
        false
    }
    /// Then, as `take` for each of them. With `None`, it has taken none, and wants them one by one.
    fn take_all(&mut self, _records: Unstamped, _broker: i32) -> Option<Next> {
        None
    }
    /// Waits for the turn of the record that got [`Next::Later`].
    async fn resume(&mut self) -> Next {
        Next::Go
    }
    fn note(&mut self, notice: Notice);
}

/// One consumer, which reads only when it is told to.
pub(crate) trait Consumer: Sync {
    fn topic(&self) -> &str;
    /// `None` during a rebalance.
    fn partitions(&self) -> Option<Vec<i32>>;
    fn set_reading(&self, is_reading: bool);
    /// Waits at most `timeout`, and hands `reader` what has come. False if `arrive` was not called.
    async fn poll(&self, timeout: Duration, reader: &mut impl Reader) -> bool;
    /// Call many times a second.
    fn maintain(&self) {}
    /// Those since the last call.
    fn take_fetches(&self) -> Fetches;
    /// Marks what has been read, for the next automatic commit.
    fn store_positions(&self);
    /// A partition holds nothing before this offset, as far as the consumer has learned while it read.
    fn known_start(&self, _partition: i32) -> i64 {
        0
    }
    /// Where partitions begin or end now, in the order given.
    async fn edges(&self, partitions: &[i32], edge: Edge, timeout: Duration) -> Result<Vec<i64>, ClientError>;
}

/// The consumers that share a topic's partitions.
pub(crate) trait ConsumerGroup: Sized + Send + Sync {
    type Member: Consumer;

    fn members(&self) -> &[Self::Member];
    /// `None` unless the members joined a group, which the cluster then remembers.
    fn membership(&self) -> Option<&dyn Membership>;
    fn end_offsets(&self) -> Outcome<Vec<i64>>;
    /// What the group has committed, or else the earliest offset.
    fn start_offsets(&self) -> Outcome<Vec<i64>>;
    /// Sets where reading starts.
    fn seek(&self, offsets: &[i64]);
}

/// The next offset to read in a partition, on a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Position(AtomicI64);

impl Position {
    pub(super) fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }

    pub(super) fn set(&self, offset: i64) {
        self.0.store(offset, Relaxed);
    }
}

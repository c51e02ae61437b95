//! What a driver's consumers offer to the threads that read.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use chronik_results::Warning;

use super::{Fault, WireCounts};
use crate::failure::Outcome;
use crate::load::Recorder;

/// Positions are stored for the next commit this often, as that visits every partition.
pub(super) const STORE_PERIOD_NS: u64 = 1_000_000_000;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) payload: &'a [u8],
    /// Its batch's checksum was checked, and is wrong.
    pub(super) is_damaged: bool,
}

/// What a reader wants after a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    Go,
    /// The record is left unread.
    Stop,
    /// Go on from this offset of the record's partition.
    Seek(i64),
}

#[derive(Debug)]
pub(crate) enum Notice {
    /// All that this partition holds has been read.
    End(i32),
    /// Trying again will not help.
    Refused(Fault),
    /// Records that could not be made out.
    Unreadable(Fault),
    /// Nothing more can be read of a partition. This is told once.
    Blocked(Damage),
}

/// A batch that a consumer cannot get past.
#[derive(Debug)]
pub(crate) struct Damage {
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) fault: Fault,
}

impl Damage {
    pub(super) fn describe(&self, topic: &str) -> String {
        format!("partition {} of `{topic}` from offset {} on ({})", self.partition, self.offset, self.fault.name)
    }
}

/// A consumer's fetches over some time.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Fetches {
    pub(super) counts: WireCounts,
    pub(super) throttled_ms: u64,
}

impl Fetches {
    pub(super) fn record(self, total: &mut Option<WireCounts>, recorder: &mut Recorder) {
        *total.get_or_insert_default() += self.counts;
        recorder.throttle(self.throttled_ms);
    }
}

pub(crate) trait Reader {
    /// Reads the clock: what follows has come just now. False if nothing more is wanted.
    fn arrive(&mut self) -> bool;
    fn take(&mut self, record: Record<'_>, broker: impl Fn() -> Option<i32>) -> Next;
    fn note(&mut self, notice: Notice);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Edge {
    Start,
    /// The high watermark, where the client knows it. An open transaction keeps a reader of committed records from it.
    End,
}

/// One consumer, which reads only when it is told to.
pub(crate) trait Member: Sync {
    fn topic(&self) -> &str;
    /// `None` during a rebalance.
    fn partitions(&self) -> Option<Vec<i32>>;
    fn set_reading(&self, is_reading: bool);
    /// Waits at most `patience`, and hands `reader` what has come. False if `arrive` was not called.
    fn poll(&self, patience: Duration, reader: &mut impl Reader) -> bool;
    /// Call many times a second.
    fn upkeep(&self) {}
    /// Those since the last call.
    fn take_fetches(&self) -> Fetches;
    /// Marks what has been read, for the next automatic commit.
    fn store_positions(&self);
    /// Where partitions begin or end now, in the order given.
    fn edges(&self, partitions: &[i32], edge: Edge, patience: Duration) -> Result<Vec<i64>, Fault>;
}

/// The consumers that share a topic's partitions.
pub(crate) trait Group: Sized + Send + Sync {
    type Member: Member;

    fn members(&self) -> &[Self::Member];
    /// Whether the members joined a group, which the cluster then remembers.
    fn has_joined(&self) -> bool;
    fn end_offsets(&self) -> Outcome<Vec<i64>>;
    /// What the group has committed, or else the earliest offset.
    fn start_offsets(&self) -> Outcome<Vec<i64>>;
    /// Sets where reading starts.
    fn seek(&self, offsets: &[i64]);
    /// Commits what has been read.
    fn leave(self) -> Option<Warning>;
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

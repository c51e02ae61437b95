//! What a follower and a leader say to each other. One connection serves all the partitions that
//! two nodes share, and each message names only those that changed.

use std::collections::BTreeSet;
use std::io;

use bytes::BufMut;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::file_format::damaged;
use crate::ids::{LeaderEpoch, Offset, PartitionId};

/// From the follower.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Fetch {
    /// `None` when it no longer follows the partition here.
    pub(super) positions: Vec<(PartitionId, Option<Position>)>,
    /// The last answer has been applied, so the leader may send the next. Without this, the
    /// message only reports progress, such as a flush.
    pub(super) is_ready: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The leadership that the follower believes in.
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) end: Offset,
    /// The epoch of its last record.
    pub(super) last_epoch: Option<LeaderEpoch>,
    pub(super) flushed: Offset,
}

/// From the leader, for one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Update {
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) action: Action,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Action {
    Append {
        records_bytes: usize,
        watermarks: Watermarks,
    },
    /// The logs part: the leader's `epoch` ends at `end`.
    Truncate {
        epoch: LeaderEpoch,
        end: Offset,
    },
    /// Nothing that the follower has can be continued.
    RestartAt(Offset),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Watermarks {
    pub(super) high_watermark: Offset,
    /// Writers wait for records below this to be on disk.
    pub(super) flush_to: Offset,
}

pub(super) type Updates = Vec<(PartitionId, Update)>;

/// An answer is its records, then its updates, then the updates' length. In that order the leader
/// can read records straight into the frame.
pub(super) fn finish_answer(out: &mut Vec<u8>, updates: &Updates) -> io::Result<()> {
    let records_end = out.len();
    postcard::to_io(updates, &mut *out).map_err(io::Error::other)?;
    out.put_u32((out.len() - records_end) as u32);
    Ok(())
}

pub(super) fn read_answer(frame: &[u8]) -> io::Result<(&[u8], Updates)> {
    let parts = frame.split_last_chunk().and_then(|(rest, length)| {
        rest.split_at_checked(rest.len().checked_sub(u32::from_be_bytes(*length) as usize)?)
    });
    let (records, updates) = parts.ok_or_else(|| damaged("the leader's answer is cut short"))?;
    Ok((records, postcard::from_bytes(updates).map_err(damaged)?))
}

/// The partitions that one end of a connection has to look at.
#[derive(Debug, Default)]
pub(super) struct Changed {
    partitions: Mutex<BTreeSet<PartitionId>>,
    notify: Notify,
}

impl Changed {
    pub(super) fn mark(&self, id: PartitionId) {
        let mut partitions = self.partitions.lock();
        if partitions.insert(id) && partitions.len() == 1 {
            self.notify.notify_one();
        }
    }

    pub(super) fn move_to(&self, into: &mut impl Extend<PartitionId>) {
        let mut partitions = self.partitions.lock();
        into.extend(std::iter::from_fn(|| partitions.pop_first()));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.partitions.lock().is_empty()
    }

    pub(super) async fn wait(&self) {
        while self.is_empty() {
            self.notify.notified().await;
        }
    }
}

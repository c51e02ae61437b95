//! This node's copy of one partition: its log, its role, and those who wait on it.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::time::Instant;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::flush_queue::FlushQueue;
use super::leadership::{Leadership, Progress};
use super::messages::Changed;
use super::throttle::Throttle;
use crate::config::TopicSettings;
use crate::ids::{LeaderEpoch, NodeId, Offset, PartitionId};
use crate::log::{Flush, Log, Storage};
use crate::metadata::PartitionState;

/// What all of a node's partitions share.
pub(super) struct PartitionContext {
    pub(super) me: NodeId,
    pub(super) storage: Storage,
    pub(super) flush_before_ack: bool,
    pub(super) disk_budget_bytes: Option<u64>,
    pub(super) to_flush: Arc<FlushQueue>,
    /// Wakes the log cleaner.
    pub(super) over_budget: mpsc::SyncSender<()>,
    /// Partitions where a follower outside the in-sync set may be ready to join.
    pub(super) to_review: Changed,
    /// By side.
    pub(super) throttles: [Mutex<Throttle>; 2],
}

pub(crate) struct Partition {
    pub(crate) id: PartitionId,
    /// `topic-index`, for the node's log.
    pub(super) name: String,
    /// Kept whatever the disk budget says.
    pub(super) is_internal: bool,
    /// By side: whether its topic names this replica for the throttle.
    pub(super) is_throttled: [AtomicBool; 2],
    pub(super) around: Arc<PartitionContext>,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    pub(super) log: Log,
    pub(super) settings: TopicSettings,
    pub(super) role: Role,
    /// As far as this node's image says.
    pub(super) is_in_sync: bool,
    /// The log lacks its start, and nobody counts on this replica, so it may give up what it has for a whole copy.
    pub(super) wants_copy: bool,
    /// Records below this are hidden at once, and removed with their segments.
    pub(super) deleted_below: Offset,
    pub(super) high_watermark: Offset,
    /// Records below this are wanted on disk.
    pub(super) flush_to: Offset,
    is_flushing: bool,
    /// Consumers that wait for the high watermark to move.
    pub(super) readers: Vec<Weak<Notify>>,
}

pub(super) enum Role {
    /// There is no leader.
    Idle,
    /// The topic is deleted, the replica has moved away, or the node is stopping. No role follows this one.
    Closed,
    Leader(Box<Leading>),
    Follower {
        leader: NodeId,
        epoch: LeaderEpoch,
        fetcher: Arc<Changed>,
    },
}

/// Is given the time at which a write was on its leader's disk.
pub(crate) type FlushEnd = Arc<OnceLock<tokio::time::Instant>>;

/// Where its records end, and how it is told their fate.
type Writer = (Offset, oneshot::Sender<Result<(), ResponseError>>, Option<FlushEnd>);

pub(super) struct Leading {
    pub(super) leadership: Leadership,
    /// Writers that wait for their records to be committed.
    pub(super) writers: VecDeque<Writer>,
    /// Writers may have been told that records below this are on every in-sync disk.
    pub(super) promised_flushed: Offset,
    /// Every connection that follows it. A follower may have several: the order in which they were accepted
    /// does not tell which of them it has given up.
    pub(super) links: Vec<Weak<Changed>>,
}

/// A follower's connection, as a leading partition sees it.
pub(super) struct Link {
    pub(super) follower: NodeId,
    pub(super) changed: Arc<Changed>,
}

impl State {
    /// What a follower has to reach.
    pub(super) fn asked(&self) -> Progress {
        Progress { written: self.log.end(), flushed: self.flush_to }
    }

    /// The first offset that consumers may read.
    pub(super) fn start(&self) -> Offset {
        self.deleted_below.clamp(self.log.start(), self.log.end())
    }

    /// True if a flush is wanted and none is under way. The caller then has to queue one.
    fn claim_flush(&mut self) -> bool {
        self.log.flushed() < self.flush_to.min(self.log.end()) && !std::mem::replace(&mut self.is_flushing, true)
    }

    fn wake_readers(&mut self) {
        self.readers.drain(..).filter_map(|reader| reader.upgrade()).for_each(|reader| reader.notify_one());
    }
}

impl Partition {
    pub(super) fn new(
        id: PartitionId,
        name: String,
        settings: TopicSettings,
        is_internal: bool,
        log: Log,
        around: Arc<PartitionContext>,
    ) -> Self {
        // Which recovered records were promised to be on disk is not known, so all of them are.
        let flush_to = if around.flush_before_ack { log.end() } else { Offset(0) };
        let state = State {
            high_watermark: log.start(),
            log,
            settings,
            role: Role::Idle,
            is_in_sync: false,
            wants_copy: false,
            deleted_below: Offset(0),
            flush_to,
            is_flushing: false,
            readers: Vec::new(),
        };
        Self { id, name, is_internal, is_throttled: Default::default(), around, state: Mutex::new(state) }
    }

    pub(crate) fn settings(&self) -> TopicSettings {
        self.state.lock().settings
    }

    /// Takes the role that the controller gave. `fetcher_for` finds the connection to a leader.
    pub(super) fn assume(
        self: &Arc<Self>,
        given: &PartitionState,
        now: Instant,
        fetcher_for: impl FnOnce(NodeId) -> Arc<Changed>,
    ) {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        state.deleted_below = given.deleted_below;
        state.is_in_sync = given.in_sync.contains(&self.around.me);
        let asked = state.asked();
        match &mut state.role {
            Role::Leader(leading) if leading.leadership.epoch() == given.leader_epoch => {
                leading.leadership.update(given, asked, now)
            }
            Role::Follower { epoch, .. } if *epoch == given.leader_epoch => {}
            Role::Closed => {}
            _ => {
                self.resign(state);
                state.wants_copy = state.log.lacks_start() && !state.is_in_sync;
                state.flush_to = state.flush_to.min(state.log.end());
                state.role = match given.leader {
                    None => Role::Idle,
                    Some(leader) if leader == self.around.me => Role::Leader(Box::new(Leading {
                        leadership: Leadership::new(leader, given.clone(), state.asked(), now),
                        writers: VecDeque::new(),
                        promised_flushed: state.flush_to,
                        links: Vec::new(),
                    })),
                    Some(leader) => {
                        let fetcher = fetcher_for(leader);
                        fetcher.mark(self.id);
                        Role::Follower { leader, epoch: given.leader_epoch, fetcher }
                    }
                };
                self.flush_if_wanted(state);
            }
        }
        self.commit(state);
    }

    /// Ends the partition's work for good, and hands over its log.
    pub(super) fn close(&self) -> Log {
        let mut state = self.state.lock();
        self.resign(&mut state);
        state.role = Role::Closed;
        state.log.take()
    }

    /// Ends the current role. Writers that wait are dropped, which tells them so.
    fn resign(&self, state: &mut State) {
        if let Role::Follower { fetcher, .. } = std::mem::replace(&mut state.role, Role::Idle) {
            fetcher.mark(self.id);
        }
        state.wake_readers();
    }

    /// On a leader: moves the high watermark, and answers the writers whose records are safe.
    pub(super) fn commit(&self, state: &mut State) {
        let Role::Leader(leading) = &mut state.role else { return };
        let own = Progress { written: state.log.end(), flushed: state.log.flushed() };
        let Some(committed) = leading.leadership.committed(own) else { return };
        let safe = if self.around.flush_before_ack { committed.flushed } else { committed.written };
        let has_enough = leading.leadership.in_sync_count() >= state.settings.min_in_sync;
        while let Some((end, writer, _)) = leading.writers.pop_front_if(|(end, ..)| *end <= safe) {
            leading.promised_flushed = leading.promised_flushed.max(end.min(state.flush_to));
            let _ = writer.send(if has_enough { Ok(()) } else { Err(ResponseError::NotEnoughReplicasAfterAppend) });
        }
        if committed.written > state.high_watermark {
            state.high_watermark = committed.written;
            state.wake_readers();
        }
    }

    pub(super) fn append(&self, state: &mut State, batches: &[u8]) -> io::Result<()> {
        if let Some(budget) = self.around.disk_budget_bytes.filter(|_| !self.is_internal) {
            let used = self.around.storage.used_bytes();
            if used > budget {
                let _ = self.around.over_budget.try_send(());
            }
            // Retention cannot pass the high watermark, so while that is stuck only this helps.
            if used > budget.saturating_add(budget / 4).saturating_add(64 << 20) {
                return Err(io::Error::new(io::ErrorKind::QuotaExceeded, "the logs are far over log.dir.max.bytes"));
            }
        }
        state.log.transactions.settle_below(state.high_watermark);
        state.log.append(batches, state.settings.segment_bytes)
    }

    pub(super) fn flush_if_wanted(self: &Arc<Self>, state: &mut State) {
        if state.claim_flush() {
            self.around.to_flush.push(Arc::clone(self));
        }
    }

    /// Syncs all that has been written by now, so writers that came meanwhile share one flush.
    pub(super) fn flush(self: &Arc<Self>) {
        let flush = self.state.lock().log.begin_flush();
        self.finish_flush(flush.map(|flush| (flush.run(), flush)));
    }

    /// Takes a flush that has run and how that went, or why none could begin.
    pub(super) fn finish_flush(self: &Arc<Self>, ran: io::Result<(io::Result<()>, Flush)>) {
        let mut state = self.state.lock();
        let outcome = ran.and_then(|(outcome, flush)| state.log.finish_flush(&flush, outcome));
        state.is_flushing = false;
        if let Err(error) = outcome {
            if !matches!(state.role, Role::Closed) {
                tracing::error!("{}: a flush failed: {error}", self.name);
            }
            if let Role::Leader(leading) = &mut state.role {
                for (_, writer, _) in leading.writers.drain(..) {
                    let _ = writer.send(Err(ResponseError::KafkaStorageError));
                }
            }
            return;
        }
        if let Role::Follower { fetcher, .. } = &state.role {
            fetcher.mark(self.id);
        }
        if let Role::Leader(leading) = &state.role {
            let (flushed, now) = (state.log.flushed(), tokio::time::Instant::now());
            for ended in leading.writers.iter().take_while(|(end, ..)| *end <= flushed).flat_map(|writer| &writer.2) {
                ended.get_or_init(|| now);
            }
        }
        self.commit(&mut state);
        if state.claim_flush() {
            self.around.to_flush.push_for_caller(Arc::clone(self));
        }
    }
}

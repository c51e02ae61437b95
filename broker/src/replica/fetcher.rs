//! The follower's end of a replication connection: it copies every partition that one leader has
//! for this node.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chronik_wire::frame::{self, Frames};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::follower_session::SILENCE_LIMIT;
use super::messages::{self, Action, Changed, Fetch};
use super::throttle::THROTTLE_PAUSE;
use super::{Partition, Replicas};
use crate::config::Side;
use crate::file_format::damaged;
use crate::ids::{BrokerEpoch, NodeId, PartitionId};
use crate::quorum::{Purpose, Quorum};
use crate::security::Stream;

pub(super) const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
pub(super) const TICK: Duration = Duration::from_secs(1);

pub(super) struct Fetcher {
    pub(super) replicas: Arc<Replicas>,
    pub(super) quorum: Quorum,
    pub(super) broker_epoch: BrokerEpoch,
    pub(super) leader: NodeId,
    pub(super) changed: Arc<Changed>,
}

/// What the node follows under one leader. It takes frames and ticks, and gives frames.
pub(super) struct Following {
    replicas: Arc<Replicas>,
    leader: NodeId,
    changed: Arc<Changed>,
    followed: BTreeSet<PartitionId>,
    /// A partition that cannot be written rests until the next tick, and the others go on.
    resting: BTreeSet<PartitionId>,
    /// Partitions that the throttle holds back. The leader sends nothing for them, as it is told no position.
    throttled: BTreeSet<PartitionId>,
    to_report: Vec<PartitionId>,
    /// The leader has yet to be told that its last answer is applied.
    is_ready: bool,
    silent_ticks: u32,
}

impl Fetcher {
    /// Runs for as long as the node does.
    pub(super) async fn run(self) {
        let mut following = Following::new(Arc::clone(&self.replicas), self.leader, Arc::clone(&self.changed));
        loop {
            if following.is_idle() {
                self.changed.wait().await;
            }
            let Err(error) = self.follow(&mut following).await;
            tracing::debug!("the connection to leader {} ended: {error}", self.leader);
            sleep(RECONNECT_PAUSE).await;
            following.start_over();
        }
    }

    async fn connect(&self) -> io::Result<Stream> {
        let address = self.replicas.image().node(self.leader).map(|node| node.registration.internal.clone());
        let address = address.ok_or(io::ErrorKind::NotFound)?;
        timeout(SILENCE_LIMIT, self.quorum.dial(self.leader, &address, Purpose::Replication(self.broker_epoch))).await?
    }

    async fn follow(&self, following: &mut Following) -> io::Result<std::convert::Infallible> {
        let mut stream = self.connect().await?;
        let (mut frames, mut out) = (Frames::new(usize::MAX), Vec::new());
        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut throttle_pause = interval(THROTTLE_PAUSE);
        throttle_pause.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if following.next_fetch(&mut out, Instant::now())? {
                timeout(SILENCE_LIMIT, stream.send(&out)).await??;
            }
            tokio::select! {
                biased;
                _ = tick.tick() => following.tick()?,
                _ = throttle_pause.tick(), if !following.throttled.is_empty() => following.retry_throttled(Instant::now()),
                frame = frames.next(&mut stream) => following.receive(&frame?, Instant::now())?,
                () = self.changed.wait() => {}
            }
        }
    }
}

fn is_held_back(own: &Partition, now: Instant) -> bool {
    own.allowance_bytes(Side::Follower, own.around.me, now) == 0
}

impl Following {
    pub(super) fn new(replicas: Arc<Replicas>, leader: NodeId, changed: Arc<Changed>) -> Self {
        let (followed, resting, throttled, to_report) = Default::default();
        Self { replicas, leader, changed, followed, resting, throttled, to_report, is_ready: true, silent_ticks: 0 }
    }

    /// Whether there is no reason to connect.
    pub(super) fn is_idle(&self) -> bool {
        self.followed.is_empty() && self.changed.is_empty()
    }

    /// Prepares for a new connection, whose leader's end knows nothing.
    pub(super) fn start_over(&mut self) {
        self.changed.move_to(&mut self.followed);
        self.followed.retain(|id| self.replicas.get(*id).is_some_and(|own| own.position_under(self.leader).is_some()));
        self.resting.clear();
        self.throttled.clear();
        self.to_report = self.followed.iter().copied().collect();
        (self.is_ready, self.silent_ticks) = (true, 0);
    }

    /// True if there is a frame to send, which `out` then holds.
    pub(super) fn next_fetch(&mut self, out: &mut Vec<u8>, now: Instant) -> io::Result<bool> {
        self.changed.move_to(&mut self.to_report);
        if !self.is_ready && self.to_report.is_empty() {
            return Ok(false);
        }
        let positions = self.to_report.drain(..).map(|id| {
            let own = self.replicas.get(id).filter(|_| !self.resting.contains(&id));
            let position = own.as_ref().and_then(|own| own.position_under(self.leader));
            match position.is_some() || self.resting.contains(&id) {
                true => self.followed.insert(id),
                false => self.followed.remove(&id),
            };
            if position.is_some() && own.is_some_and(|own| is_held_back(&own, now)) {
                self.throttled.insert(id);
                return (id, None);
            }
            (id, position)
        });
        let fetch = Fetch { positions: positions.collect(), is_ready: std::mem::take(&mut self.is_ready) };
        out.clear();
        frame::write(out, |out| postcard::to_io(&fetch, out).map(|_| true)).map_err(io::Error::other)
    }

    /// Call this every [`THROTTLE_PAUSE`].
    pub(super) fn retry_throttled(&mut self, now: Instant) {
        let may_go_on = |id: &PartitionId| self.replicas.get(*id).is_none_or(|own| !is_held_back(&own, now));
        self.to_report.extend(self.throttled.extract_if(.., may_go_on));
    }

    /// Call this every [`TICK`].
    pub(super) fn tick(&mut self) -> io::Result<()> {
        self.to_report.extend(std::mem::take(&mut self.resting));
        self.silent_ticks += 1;
        if TICK * self.silent_ticks > SILENCE_LIMIT { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }

    pub(super) fn receive(&mut self, frame: &[u8], now: Instant) -> io::Result<()> {
        let (mut records, updates) = messages::read_answer(frame)?;
        for (id, update) in updates {
            let length = if let Action::Append { records_bytes, .. } = update.action { records_bytes } else { 0 };
            let own_records =
                records.split_off(..length).ok_or_else(|| damaged("the leader's records are cut short"))?;
            if let Some(partition) = self.replicas.get(id) {
                partition.charge(Side::Follower, partition.around.me, length, now);
                if let Err(error) = partition.obey(update, own_records) {
                    tracing::error!("{}: cannot follow node {}: {error}", partition.name, self.leader);
                    self.resting.insert(id);
                }
            }
            self.to_report.push(id);
        }
        (self.is_ready, self.silent_ticks) = (true, 0);
        Ok(())
    }
}

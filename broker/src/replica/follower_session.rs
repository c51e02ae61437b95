//! The leader's end of a replication connection: it answers one follower's fetches as soon as
//! there is something to send.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chronik_wire::frame::{self, Frames};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::Replicas;
use super::messages::{self, Action, Fetch, Position, Updates, Watermarks};
use super::partition::{Link, Partition};
use super::throttle::THROTTLE_PAUSE;
use crate::background::Background;
use crate::config::Side;
use crate::file_format::damaged;
use crate::ids::{BrokerEpoch, NodeId, PartitionId};
use crate::log::{Prefetch, Span};
use crate::security::Stream;

/// A new high watermark is not worth a message of its own: it waits for records, or for this.
pub(super) const KEEP_ALIVE: Duration = Duration::from_millis(500);
/// Either end gives up a connection that has been silent this long.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(5);
const PARTITION_BYTES: usize = 1 << 20;
const ANSWER_BYTES: usize = 4 << 20;
const MAX_FETCH_BYTES: usize = 64 << 20;

struct Followed {
    partition: Arc<Partition>,
    position: Position,
    /// What the follower was last told.
    watermarks: Watermarks,
    is_queued: bool,
    /// It has been answered since the follower last started on it, which it does anew after a bad checksum. Until
    /// then records are read and checked here, so that this node notices damage to its own log.
    is_trusted: bool,
}

/// The connection's state. It takes frames and time, and gives frames.
pub(super) struct FollowerSession {
    replicas: Arc<Replicas>,
    link: Link,
    broker_epoch: BrokerEpoch,
    followed: HashMap<PartitionId, Followed>,
    /// Positions under a leadership that this node has not heard of yet.
    early: BTreeMap<PartitionId, Position>,
    /// Partitions that may have something to send, longest waiting first.
    queue: VecDeque<PartitionId>,
    /// Partitions whose high watermark the follower will still have to be told.
    unsettled: BTreeSet<PartitionId>,
    /// Partitions that the throttle holds back.
    throttled: BTreeSet<PartitionId>,
    /// The follower has applied the last answer.
    is_ready: bool,
    /// The next answer is sent even if it is empty.
    is_due: bool,
    silent_ticks: u32,
    /// Only kept for its allocation.
    marked: Vec<PartitionId>,
    /// If the connection takes them: the last answer's records that are still in their files, each with its place
    /// in the frame.
    spans: Option<Vec<(usize, Span)>>,
}

/// Serves a follower until its connection ends.
pub(crate) async fn serve_follower(
    replicas: Arc<Replicas>,
    background: Background,
    mut stream: Stream,
    follower: NodeId,
    broker_epoch: BrokerEpoch,
) -> io::Result<()> {
    stream.move_to_this_runtime()?;
    let link = Link { follower, changed: Arc::default() };
    let (changed, mut images) = (Arc::clone(&link.changed), replicas.watch());
    let mut session = FollowerSession::new(replicas, link, broker_epoch);
    session.spans = matches!(stream, Stream::Plain(_)).then(Vec::new);
    let mut keep_alive = interval(KEEP_ALIVE);
    keep_alive.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut throttle_pause = interval(THROTTLE_PAUSE);
    throttle_pause.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut frames, mut out) = (Frames::new(MAX_FETCH_BYTES), Vec::new());
    loop {
        tokio::select! {
            biased;
            _ = keep_alive.tick() => session.tick()?,
            _ = throttle_pause.tick(), if !session.throttled.is_empty() => session.retry_throttled(),
            Ok(()) = images.changed(), if !session.early.is_empty() => session.retry_early_positions(Instant::now()),
            frame = frames.next(&mut stream) => session.receive(&frame?, Instant::now())?,
            () = changed.wait(), if session.is_ready => {}
        }
        for prefetch in session.cold_parts() {
            // A busy pool must not make the follower give up.
            let _ = timeout(KEEP_ALIVE, background.run(move || prefetch.run())).await;
        }
        if session.next_answer(&mut out, Instant::now())? {
            let spans = session.spans.iter_mut().flat_map(|spans| spans.drain(..)).collect();
            timeout(SILENCE_LIMIT, send(&mut stream, &out, spans)).await??;
        }
    }
}

async fn send(stream: &mut Stream, frame: &[u8], spans: Vec<(usize, Span)>) -> io::Result<()> {
    let mut sent = 0;
    for (at, mut span) in spans {
        stream
            .send_before_file(&frame[sent..at], |socket| span.send_some(socket).map(|()| span.size_bytes == 0))
            .await?;
        sent = at;
    }
    stream.send(&frame[sent..]).await
}

impl FollowerSession {
    pub(super) fn new(replicas: Arc<Replicas>, link: Link, broker_epoch: BrokerEpoch) -> Self {
        Self {
            replicas,
            link,
            broker_epoch,
            followed: HashMap::new(),
            early: BTreeMap::new(),
            queue: VecDeque::new(),
            unsettled: BTreeSet::new(),
            throttled: BTreeSet::new(),
            is_ready: false,
            is_due: false,
            silent_ticks: 0,
            marked: Vec::new(),
            spans: None,
        }
    }

    /// Call this every [`KEEP_ALIVE`].
    pub(super) fn tick(&mut self) -> io::Result<()> {
        (self.is_due, self.silent_ticks) = (true, self.silent_ticks + 1);
        if KEEP_ALIVE * self.silent_ticks > SILENCE_LIMIT { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }

    pub(super) fn receive(&mut self, frame: &[u8], now: Instant) -> io::Result<()> {
        let fetch: Fetch = postcard::from_bytes(frame).map_err(damaged)?;
        (self.is_ready, self.silent_ticks) = (self.is_ready || fetch.is_ready, 0);
        self.record_position(fetch.positions, now);
        Ok(())
    }

    /// Call this when the node has taken the roles of a new image.
    pub(super) fn retry_early_positions(&mut self, now: Instant) {
        let early = std::mem::take(&mut self.early);
        self.record_position(early.into_iter().map(|(id, position)| (id, Some(position))), now);
    }

    /// Call this every [`THROTTLE_PAUSE`].
    pub(super) fn retry_throttled(&mut self) {
        std::mem::take(&mut self.throttled).into_iter().for_each(|id| self.enqueue(id));
    }

    /// What the next answer would wait for the disk for. Only a follower that is behind reads so far back.
    fn cold_parts(&self) -> Vec<Prefetch> {
        let next = self.queue.iter().filter(|_| self.is_ready).take(ANSWER_BYTES / PARTITION_BYTES);
        let behind =
            next.filter_map(|id| self.followed.get(id)).filter(|one| one.position.end < one.watermarks.high_watermark);
        let reads = behind.filter_map(|one| one.partition.prefetch(one.position.end, PARTITION_BYTES));
        reads.filter(|prefetch| prefetch.probe().1).collect()
    }

    /// True if there is a frame to send, which `out` then holds.
    pub(super) fn next_answer(&mut self, out: &mut Vec<u8>, now: Instant) -> io::Result<bool> {
        if !self.is_ready {
            return Ok(false);
        }
        let (mut marked, is_due) = (std::mem::take(&mut self.marked), self.is_due);
        self.link.changed.move_to(&mut marked);
        if is_due {
            marked.extend(std::mem::take(&mut self.unsettled));
        }
        marked.drain(..).for_each(|id| self.enqueue(id));
        self.marked = marked;
        out.clear();
        out.shrink_to(2 * ANSWER_BYTES);
        let is_sent = frame::write(out, |out| self.answer(out, is_due, now))? || is_due;
        let apart_bytes: usize = self.spans.iter().flatten().map(|(_, span)| span.size_bytes).sum();
        let length = (out.len() - size_of::<u32>() + apart_bytes) as u32;
        out[..size_of::<u32>()].copy_from_slice(&length.to_be_bytes());
        (self.is_ready, self.is_due) = (!is_sent, false);
        Ok(is_sent)
    }

    fn record_position(&mut self, positions: impl IntoIterator<Item = (PartitionId, Option<Position>)>, now: Instant) {
        for (id, position) in positions {
            let known = self.followed.remove(&id);
            self.early.remove(&id);
            let Some(position) = position else { continue };
            let followed = known.filter(|known| known.position.leader_epoch == position.leader_epoch).or_else(|| {
                Some(Followed {
                    partition: self.replicas.get(id)?,
                    position,
                    watermarks: Watermarks::default(),
                    is_queued: false,
                    is_trusted: false,
                })
            });
            match followed
                .filter(|followed| followed.partition.record_position(&self.link, self.broker_epoch, position, now))
            {
                Some(followed) => {
                    self.followed.insert(id, Followed { position, ..followed });
                    self.enqueue(id);
                }
                None => drop(self.early.insert(id, position)),
            }
        }
    }

    fn enqueue(&mut self, id: PartitionId) {
        if self.followed.get_mut(&id).is_some_and(|followed| !std::mem::replace(&mut followed.is_queued, true)) {
            self.queue.push_back(id);
        }
    }

    /// Builds an answer, and says whether it is worth sending.
    fn answer(&mut self, out: &mut Vec<u8>, with_marks: bool, now: Instant) -> io::Result<bool> {
        let (mut updates, mut answer_bytes) = (Updates::new(), 0);
        while let Some(id) = self.queue.pop_front() {
            let Some(followed) = self.followed.get_mut(&id) else { continue };
            // An id can be in the queue twice, and one position must not be answered twice.
            if !std::mem::take(&mut followed.is_queued) {
                continue;
            }
            let (partition, position) = (&followed.partition, followed.position);
            let max_bytes = partition.allowance_bytes(Side::Leader, self.link.follower, now).min(PARTITION_BYTES);
            if max_bytes == 0 {
                self.throttled.insert(id);
                continue;
            }
            let spans = self.spans.as_mut().filter(|_| followed.is_trusted);
            let update = match spans.and_then(|spans| Some((spans, partition.answer_with_span(position, max_bytes)?))) {
                Some((spans, (update, span))) => {
                    spans.push((out.len(), span));
                    Some(update)
                }
                None => partition.answer(position, max_bytes, out).unwrap_or_else(|error| {
                    tracing::error!("{}: cannot read for node {}: {error}", partition.name, self.link.follower);
                    None
                }),
            };
            let Some(update) = update else { continue };
            if let Action::Append { records_bytes, watermarks } = update.action {
                partition.charge(Side::Leader, self.link.follower, records_bytes, now);
                answer_bytes += records_bytes;
                followed.is_trusted |= records_bytes > 0;
                let is_urgent = records_bytes > 0 || watermarks.flush_to != followed.watermarks.flush_to;
                if !with_marks || watermarks.high_watermark < position.end {
                    self.unsettled.insert(id);
                }
                if !is_urgent && (!with_marks || watermarks == followed.watermarks) {
                    continue;
                }
                followed.watermarks = watermarks;
            }
            updates.push((id, update));
            if answer_bytes >= ANSWER_BYTES {
                break;
            }
        }
        messages::finish_answer(out, &updates)?;
        Ok(!updates.is_empty())
    }
}

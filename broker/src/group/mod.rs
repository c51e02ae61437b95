//! The group coordinator. A group belongs to the leader of one partition of the offsets topic.
//! Its offsets change only by replaying that partition, so they are never ahead of what is
//! committed. Its members are in memory, and join again when the coordinator moves.

mod expiry;
mod membership;
mod offsets;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use chronik_wire::batch::{self, Builder, Producer};
use kafka_protocol::ResponseError;
use membership::Membership;
pub(crate) use membership::{GroupDescription, GroupResponse, GroupState, Join, MemberIdentity};
pub(crate) use offsets::{Committed, TopicPartition};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::config::Config;
use crate::ids::{LeaderEpoch, Offset, wall_clock_ms};
use crate::metadata::{Image, OFFSETS_TOPIC};
use crate::replica::{Commit, Partition, Replicas};

const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// One request replays this many reads at most, so that loading does not hold up the data plane.
const REPLAY_READS: usize = 8;
const REPLAY_BYTES: usize = 512 << 10;
const MAX_GROUP_ID_BYTES: usize = i16::MAX as usize;
/// What the members of all of a node's groups may hold in memory.
const MAX_MEMBERS_BYTES: usize = 128 << 20;
/// Assignment strategies that one member offers.
const MAX_PROTOCOLS: usize = 64;
/// The node's own deletions are written in pieces that fit a batch of the default size.
const DELETION_BYTES: usize = 256 << 10;

#[derive(Default)]
struct ConsumerGroup {
    membership: Membership,
    waiting: HashMap<String, oneshot::Sender<Result<GroupResponse, ResponseError>>>,
    offsets: BTreeMap<TopicPartition, Committed>,
    /// When it was last seen with members, since 1970.
    in_use_at_ms: i64,
}

impl ConsumerGroup {
    fn deliver(&mut self) {
        for (member_id, answer) in self.membership.outbox.drain(..) {
            let _ = self.waiting.remove(&member_id).map(|waiter| waiter.send(answer));
        }
    }

    fn is_unused(&self) -> bool {
        self.membership.is_empty() && self.offsets.is_empty()
    }
}

/// The groups of one partition, during one leadership of it.
struct CoordinatorShard {
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    /// When this leadership was first used, since 1970. Members that the last coordinator knew are still to come.
    loaded_at_ms: i64,
    replayed: Offset,
    groups: HashMap<String, ConsumerGroup>,
}

impl CoordinatorShard {
    fn replay(&mut self) -> Result<(), ResponseError> {
        for _ in 0..REPLAY_READS {
            let mut bytes = Vec::new();
            let read = self.partition.consume(self.epoch, self.replayed, (REPLAY_BYTES, true), None, false, &mut bytes);
            let (readable, _) = read.map_err(|_| ResponseError::NotCoordinator)?;
            for batch in batch::split(&bytes).flatten() {
                for record in batch.open(usize::MAX).iter().flat_map(batch::Opened::records) {
                    let Some((group, place)) = record.key.and_then(offsets::decode_key) else { continue };
                    let offsets = &mut self.groups.entry(group).or_default().offsets;
                    match record.value.and_then(offsets::decode_value) {
                        Some(committed) => offsets.insert(place, committed),
                        None => offsets.remove(&place),
                    };
                }
                self.replayed = Offset(batch.header.next_offset());
            }
            if readable.is_settled && self.replayed >= readable.high_watermark {
                return Ok(());
            }
        }
        Err(ResponseError::CoordinatorLoadInProgress)
    }
}

/// The partition of the offsets topic that holds a group: Java's string hash, as in Kafka.
pub(crate) fn partition_of(group_id: &str, partitions: usize) -> usize {
    let hash = group_id.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % partitions
}

fn write<'a>(
    partition: &Arc<Partition>,
    group_id: &str,
    changes: impl Iterator<Item = (&'a TopicPartition, Option<&'a Committed>)>,
) -> Result<Option<Commit>, ResponseError> {
    let (mut builder, now, mut changes) = (Builder::default(), wall_clock_ms(), changes.peekable());
    if changes.peek().is_none() {
        return Ok(None);
    }
    let max_bytes = partition.settings().max_batch_bytes;
    for (place, committed) in changes {
        builder.push(now, Some(&offsets::encode_key(group_id, place)), committed.map(offsets::encode_value).as_deref());
        if builder.plain_bytes() > max_bytes {
            return Err(as_coordinator(ResponseError::MessageTooLarge));
        }
    }
    Ok(partition.produce(&mut builder.finish(Producer::NONE), true).map_err(as_coordinator)?.commit)
}

/// Gives the commit of the last piece, which follows all others.
fn write_deletions<'a>(
    partition: &Arc<Partition>,
    group_id: &str,
    places: impl Iterator<Item = &'a TopicPartition>,
) -> Result<Option<Commit>, ResponseError> {
    // A topic's name and a record's framing take less than this.
    const MOST_OTHER_BYTES: usize = 300;
    let places: Vec<_> = places.collect();
    let mut pieces = places.chunks(DELETION_BYTES / (group_id.len() + MOST_OTHER_BYTES));
    pieces.try_fold(None, |_, piece| write(partition, group_id, piece.iter().map(|place| (*place, None))))
}

/// Whether the topic of a commit has been deleted, and perhaps made anew. A node that has only just
/// become the coordinator has an image at least as new as any commit.
fn is_replaced(image: &Image, (name, _): &TopicPartition, committed: &Committed) -> bool {
    image.topic_named(name).is_none_or(|topic| topic.id != committed.topic)
}

async fn settle(commit: Option<Commit>) -> Result<(), ResponseError> {
    let Some(commit) = commit else { return Ok(()) };
    commit.wait(tokio::time::Instant::now() + WRITE_TIMEOUT).await.map_err(as_coordinator)
}

/// A failed write, in the terms that a group's clients act on.
fn as_coordinator(error: ResponseError) -> ResponseError {
    match error {
        ResponseError::NotLeaderOrFollower | ResponseError::KafkaStorageError => ResponseError::NotCoordinator,
        ResponseError::MessageTooLarge => ResponseError::InvalidCommitOffsetSize,
        _ => ResponseError::CoordinatorNotAvailable,
    }
}

pub(crate) struct Coordinator {
    config: Arc<Config>,
    replicas: Arc<Replicas>,
    shards: Mutex<HashMap<usize, CoordinatorShard>>,
    /// Counted at each tick, and added to by each join and sync in between.
    members_bytes: AtomicUsize,
}

impl Coordinator {
    pub(crate) fn new(config: Arc<Config>, replicas: Arc<Replicas>) -> Self {
        Self { config, replicas, shards: Mutex::default(), members_bytes: AtomicUsize::new(0) }
    }

    fn with_group<T>(
        &self,
        group_id: &str,
        work: impl FnOnce(&mut ConsumerGroup, &Arc<Partition>) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        if group_id.is_empty() || group_id.len() > MAX_GROUP_ID_BYTES {
            return Err(ResponseError::InvalidGroupId);
        }
        let partitions = self.replicas.image().topic_named(OFFSETS_TOPIC).map(|topic| topic.partitions.len());
        self.with_shard(partition_of(group_id, partitions.ok_or(ResponseError::NotCoordinator)?), |shard| {
            let group = shard.groups.entry(group_id.to_owned()).or_default();
            let outcome = work(group, &shard.partition);
            group.deliver();
            if group.is_unused() {
                shard.groups.remove(group_id);
            }
            outcome
        })?
    }

    fn with_shard<T>(&self, index: usize, work: impl FnOnce(&mut CoordinatorShard) -> T) -> Result<T, ResponseError> {
        let partition = self.replicas.find(OFFSETS_TOPIC, index as i32).map_err(|_| ResponseError::NotCoordinator)?;
        let readable = partition.readable(Partition::ANY_EPOCH).map_err(|_| ResponseError::NotCoordinator)?;

        let mut shards = self.shards.lock();
        shards.retain(|other, shard| *other != index || shard.epoch == readable.leader_epoch);
        let new = || CoordinatorShard {
            partition,
            epoch: readable.leader_epoch,
            loaded_at_ms: wall_clock_ms(),
            replayed: readable.start,
            groups: HashMap::new(),
        };
        let shard = shards.entry(index).or_insert_with(new);
        shard.replay()?;
        Ok(work(shard))
    }

    /// Makes a request whose answer may depend on the other members.
    async fn wait_as(
        &self,
        group_id: &str,
        member_id: &str,
        request: impl FnOnce(&mut Membership) -> Result<(), ResponseError>,
    ) -> Result<GroupResponse, ResponseError> {
        let (waiter, answer) = oneshot::channel();
        self.with_group(group_id, |group, _| {
            request(&mut group.membership)?;
            group.waiting.insert(member_id.to_owned(), waiter);
            Ok(())
        })?;
        answer.await.unwrap_or(Err(ResponseError::NotCoordinator))
    }

    fn make_room(&self, size_bytes: usize) -> Result<(), ResponseError> {
        let grown = |held: usize| Some(held + size_bytes).filter(|held| *held <= MAX_MEMBERS_BYTES);
        self.members_bytes
            .fetch_update(Relaxed, Relaxed, grown)
            .map(drop)
            .map_err(|_| ResponseError::CoordinatorNotAvailable)
    }

    pub(crate) async fn join(&self, group_id: &str, join: Join) -> Result<GroupResponse, ResponseError> {
        if !self.config.group_session.contains(&join.session_timeout) {
            return Err(ResponseError::InvalidSessionTimeout);
        } else if join.protocols.len() > MAX_PROTOCOLS {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        self.make_room(join.size_bytes() + group_id.len())?;
        let (member_id, delay) = (join.member_id.clone(), self.config.initial_rebalance_delay);
        self.wait_as(group_id, &member_id, |group| group.join(join, delay, Instant::now())).await
    }

    pub(crate) async fn sync(
        &self,
        group_id: &str,
        who: MemberIdentity<'_>,
        assignments: Vec<(String, Bytes)>,
    ) -> Result<GroupResponse, ResponseError> {
        self.make_room(assignments.iter().map(|(_, assignment)| assignment.len()).sum())?;
        self.wait_as(group_id, who.member_id, |group| group.sync(who, assignments, Instant::now())).await
    }

    pub(crate) fn heartbeat(&self, group_id: &str, who: MemberIdentity<'_>) -> Result<(), ResponseError> {
        self.with_group(group_id, |group, _| group.membership.heartbeat(who, Instant::now()))
    }

    /// Gives the outcome for each member.
    pub(crate) fn leave(
        &self,
        group_id: &str,
        all: &[MemberIdentity<'_>],
    ) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        self.with_group(group_id, |group, _| {
            Ok(all.iter().map(|who| group.membership.leave(*who, Instant::now())).collect())
        })
    }

    pub(crate) async fn commit(
        &self,
        group_id: &str,
        who: MemberIdentity<'_>,
        offsets: &[(TopicPartition, Committed)],
    ) -> Result<(), ResponseError> {
        let commit = self.with_group(group_id, |group, partition| {
            group.membership.may_commit(who, Instant::now())?;
            write(partition, group_id, offsets.iter().map(|(place, committed)| (place, Some(committed))))
        });
        settle(commit?).await
    }

    pub(crate) fn offsets(&self, group_id: &str) -> Result<BTreeMap<TopicPartition, Committed>, ResponseError> {
        let (mut offsets, image) =
            (self.with_group(group_id, |group, _| Ok(group.offsets.clone()))?, self.replicas.image());
        offsets.retain(|place, committed| !is_replaced(&image, place, committed));
        Ok(offsets)
    }

    pub(crate) async fn forget(&self, group_id: &str, places: &BTreeSet<TopicPartition>) -> Result<(), ResponseError> {
        let commit = self.with_group(group_id, |group, partition| {
            write_deletions(partition, group_id, places.iter().filter(|place| group.offsets.contains_key(place)))
        });
        settle(commit?).await
    }

    /// `None` if there is no such group.
    pub(crate) fn describe(&self, group_id: &str) -> Result<Option<GroupDescription>, ResponseError> {
        self.with_group(group_id, |group, _| Ok((!group.is_unused()).then(|| group.membership.describe())))
    }

    /// The groups that this node coordinates, each with its state and its protocol type.
    pub(crate) fn list(&self) -> Result<Vec<(String, GroupState, String)>, ResponseError> {
        let mut all = Vec::new();
        for index in 0..self.replicas.image().topic_named(OFFSETS_TOPIC).map_or(0, |topic| topic.partitions.len()) {
            let listed =
                self.with_shard(index, |shard| {
                    let used = shard.groups.iter().filter(|(_, group)| !group.is_unused());
                    all.extend(used.map(|(id, group)| {
                        (id.clone(), group.membership.state(), group.membership.protocol_type.clone())
                    }));
                });
            listed.or_else(|error| if error == ResponseError::NotCoordinator { Ok(()) } else { Err(error) })?;
        }
        Ok(all)
    }

    pub(crate) async fn delete(&self, group_id: &str) -> Result<(), ResponseError> {
        let commit = self.with_group(group_id, |group, partition| match group {
            group if group.is_unused() => Err(ResponseError::GroupIdNotFound),
            group if !group.membership.is_empty() => Err(ResponseError::NonEmptyGroup),
            group => write_deletions(partition, group_id, group.offsets.keys()),
        });
        settle(commit?).await
    }
}

//! The group coordinator. A group belongs to the leader of one partition of the offsets topic.
//! Its offsets change only by replaying that partition, so they are never ahead of what is
//! committed. Its members are in memory, and join again when the coordinator moves.

pub(crate) mod consumer;
mod expiry;
mod membership;
mod offsets;
mod shard;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use chronik_wire::batch::{Builder, Producer};
use consumer::{ConsumerMembership, Heartbeat, HeartbeatAnswer, JOIN_EPOCH, Subscription, Topics};
use kafka_protocol::ResponseError;
use membership::Membership;
pub(crate) use membership::{GroupDescription, GroupResponse, Join, MemberIdentity};
pub(crate) use offsets::{Committed, TopicPartition};
use parking_lot::Mutex;
use shard::{ConsumerGroup, CoordinatorShard};
use tokio::sync::oneshot;

use crate::config::Config;
use crate::ids::{PartitionId, Serial, Version, wall_clock_ms};
use crate::metadata::{Image, OFFSETS_TOPIC};
use crate::replica::{Commit, CoordinatorLog, Replicas, as_coordinator, partition_for};
use crate::transaction::ProducerEpoch;

const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_GROUP_ID_BYTES: usize = i16::MAX as usize;
/// What the members of all of a node's groups may hold in memory.
const MAX_MEMBERS_BYTES: usize = 128 << 20;
/// Assignment strategies that one member offers.
const MAX_PROTOCOLS: usize = 64;
/// The node's own deletions are written in pieces that fit a batch of the default size.
const DELETION_BYTES: usize = 256 << 10;

/// How a commit came, which decides what is asked of its member.
#[derive(Debug, Clone, Copy)]
pub(crate) enum CommitKind {
    /// Only later versions of the request can carry the epoch of a member of KIP-848.
    Plain { has_member_epoch: bool },
    /// With the transaction that its coordinator has vouched for.
    Transactional(ProducerEpoch, Serial),
}

#[derive(Debug, Default)]
pub(crate) struct GroupOffsets {
    pub(crate) committed: BTreeMap<TopicPartition, Committed>,
    /// A transaction that has not ended may still change these.
    pub(crate) pending: BTreeSet<TopicPartition>,
}

/// A group, in the words of Kafka's responses.
pub(crate) struct Listed {
    pub(crate) id: String,
    pub(crate) group_type: &'static str,
    pub(crate) state: &'static str,
    pub(crate) protocol_type: String,
}

pub(crate) enum Described {
    Classic(GroupDescription),
    Consumer(ConsumerMembership),
}

fn write<'a>(
    log: &CoordinatorLog,
    group_id: &str,
    changes: impl Iterator<Item = (&'a TopicPartition, Option<&'a Committed>)>,
    transaction: Option<(ProducerEpoch, Serial)>,
) -> Result<Option<Commit>, ResponseError> {
    let (mut builder, now, mut changes) = (Builder::default(), wall_clock_ms(), changes.peekable());
    if changes.peek().is_none() {
        return Ok(None);
    }
    let max_bytes = log.max_batch_bytes();
    for (place, committed) in changes {
        builder.push(now, Some(&offsets::encode_key(group_id, place)), committed.map(offsets::encode_value).as_deref());
        if builder.plain_bytes() > max_bytes {
            return Err(ResponseError::InvalidCommitOffsetSize);
        }
    }
    builder.set_transactional(transaction.is_some());
    let producer =
        transaction.map_or(Producer::NONE, |(ProducerEpoch { id, epoch }, _)| Producer { id, epoch, ..Producer::NONE });
    log.append(builder.finish(producer), true, transaction.map(|(_, serial)| serial))
}

/// Gives the commit of the last piece, which follows all others.
fn write_deletions<'a>(
    log: &CoordinatorLog,
    group_id: &str,
    places: impl Iterator<Item = &'a TopicPartition>,
) -> Result<Option<Commit>, ResponseError> {
    // A topic's name and a record's framing take less than this.
    const MOST_OTHER_BYTES: usize = 300;
    let places: Vec<_> = places.collect();
    let mut pieces = places.chunks(DELETION_BYTES / (group_id.len() + MOST_OTHER_BYTES));
    pieces.try_fold(None, |_, piece| write(log, group_id, piece.iter().map(|place| (*place, None)), None))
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

fn may_commit(
    group: &mut ConsumerGroup,
    who: MemberIdentity<'_>,
    offsets: &[(TopicPartition, Committed)],
    kind: CommitKind,
) -> Result<(), ResponseError> {
    let is_transactional = matches!(kind, CommitKind::Transactional(..));
    // Older producers say nothing of the consumer whose offsets they commit.
    let is_anonymous = is_transactional && who.member_id.is_empty() && who.instance_id.is_none();
    if who.generation < 0 && (is_anonymous || !group.has_members()) {
        return Ok(());
    }
    let Some(consumer) = &group.consumer else {
        return group.classic.may_commit(who, is_transactional, Instant::now());
    };
    let partitions =
        offsets.iter().map(|((_, index), committed)| PartitionId { topic: committed.topic, index: *index as u32 });
    match (consumer.may_commit(who.member_id, who.generation, partitions), kind) {
        (Err(ResponseError::StaleMemberEpoch), CommitKind::Transactional(..)) => Err(ResponseError::IllegalGeneration),
        (Ok(()), CommitKind::Plain { has_member_epoch: false }) => Err(ResponseError::UnsupportedVersion),
        (outcome, _) => outcome,
    }
}

pub(crate) struct Coordinator {
    config: Arc<Config>,
    replicas: Arc<Replicas>,
    shards: Mutex<HashMap<PartitionId, CoordinatorShard>>,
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
        work: impl FnOnce(&mut ConsumerGroup, &CoordinatorLog) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        if group_id.is_empty() || group_id.len() > MAX_GROUP_ID_BYTES {
            return Err(ResponseError::InvalidGroupId);
        }
        self.with_shard(self.shard_of(group_id)?, |shard| {
            let group = shard.groups.by_id.entry(group_id.to_owned()).or_default();
            let outcome = work(group, &shard.log);
            group.deliver();
            if group.is_unused() {
                shard.groups.by_id.remove(group_id);
            }
            outcome
        })?
    }

    /// The partition of the offsets topic that holds a group.
    pub(crate) fn shard_of(&self, group_id: &str) -> Result<PartitionId, ResponseError> {
        Ok(partition_for(&self.replicas.image(), OFFSETS_TOPIC, group_id).ok_or(ResponseError::NotCoordinator)?.0)
    }

    fn with_shard<T>(
        &self,
        id: PartitionId,
        work: impl FnOnce(&mut CoordinatorShard) -> T,
    ) -> Result<T, ResponseError> {
        let (log, mut shards) = (CoordinatorLog::open(&self.replicas, id)?, self.shards.lock());
        let shard = match shards.entry(id) {
            Entry::Occupied(known) if known.get().log.epoch >= log.epoch => known.into_mut(),
            other => other.insert_entry(CoordinatorShard::new(log)).into_mut(),
        };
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
            if group.has_members() && group.consumer.is_some() {
                return Err(ResponseError::InconsistentGroupProtocol);
            }
            request(&mut group.classic)?;
            group.consumer = None;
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
        self.with_group(group_id, |group, _| group.classic.heartbeat(who, Instant::now()))
    }

    /// Gives the outcome for each member.
    pub(crate) fn leave(
        &self,
        group_id: &str,
        all: &[MemberIdentity<'_>],
    ) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        self.with_group(group_id, |group, _| {
            Ok(all.iter().map(|who| group.classic.leave(*who, Instant::now())).collect())
        })
    }

    /// `resolve` says which topics a subscription means in the metadata of that version.
    pub(crate) fn consumer_heartbeat(
        &self,
        group_id: &str,
        heartbeat: Heartbeat,
        resolve: (Version, impl FnOnce(&Subscription) -> Topics),
    ) -> Result<HeartbeatAnswer, ResponseError> {
        self.make_room(heartbeat.size_bytes())?;
        self.with_group(group_id, |group, _| match &group.consumer {
            _ if !group.classic.is_empty() => Err(ResponseError::GroupIdNotFound),
            // Its last coordinator knew it, and it has to join again.
            None if heartbeat.epoch != JOIN_EPOCH => Err(ResponseError::UnknownMemberId),
            _ => group.consumer.get_or_insert_default().heartbeat(heartbeat, resolve, Instant::now()),
        })
    }

    pub(crate) async fn commit(
        &self,
        group_id: &str,
        who: MemberIdentity<'_>,
        offsets: &[(TopicPartition, Committed)],
        kind: CommitKind,
    ) -> Result<(), ResponseError> {
        let transaction = match kind {
            CommitKind::Transactional(producer, serial) => Some((producer, serial)),
            CommitKind::Plain { .. } => None,
        };
        let commit = self.with_group(group_id, |group, log| {
            may_commit(group, who, offsets, kind)?;
            write(log, group_id, offsets.iter().map(|(place, committed)| (place, Some(committed))), transaction)
        });
        settle(commit?).await
    }

    /// A member of KIP-848 gives its id and its epoch.
    pub(crate) fn offsets(&self, group_id: &str, member: Option<(&str, i32)>) -> Result<GroupOffsets, ResponseError> {
        let mut offsets = self.with_group(group_id, |group, _| {
            if let Some((consumer, (id, epoch))) = group.consumer.as_ref().zip(member) {
                consumer.may_commit(id, epoch, std::iter::empty())?;
            }
            Ok(GroupOffsets { committed: group.offsets.clone(), pending: group.pending.keys().cloned().collect() })
        })?;
        let image = self.replicas.image();
        offsets.committed.retain(|place, committed| !is_replaced(&image, place, committed));
        Ok(offsets)
    }

    pub(crate) async fn forget(&self, group_id: &str, places: &BTreeSet<TopicPartition>) -> Result<(), ResponseError> {
        let commit = self.with_group(group_id, |group, log| {
            write_deletions(log, group_id, places.iter().filter(|place| group.offsets.contains_key(place)))
        });
        settle(commit?).await
    }

    /// `None` if there is no such group.
    pub(crate) fn describe(&self, group_id: &str) -> Result<Option<Described>, ResponseError> {
        self.with_group(group_id, |group, _| {
            let classic = || Described::Classic(group.classic.describe());
            Ok((!group.is_unused()).then(|| group.consumer.clone().map_or_else(classic, Described::Consumer)))
        })
    }

    /// The groups that this node coordinates.
    pub(crate) fn list(&self) -> Result<Vec<Listed>, ResponseError> {
        let mut all = Vec::new();
        for id in self.replicas.led_partitions_of(OFFSETS_TOPIC) {
            let listed = self.with_shard(id, |shard| {
                for (id, group) in shard.groups.by_id.iter().filter(|(_, group)| !group.is_unused()) {
                    let (group_type, state, protocol_type) = match &group.consumer {
                        Some(consumer) => ("consumer", consumer.state(), "consumer"),
                        None => ("classic", group.classic.state().as_str(), group.classic.protocol_type.as_str()),
                    };
                    all.push(Listed { id: id.clone(), group_type, state, protocol_type: protocol_type.to_owned() });
                }
            });
            listed.or_else(|error| if error == ResponseError::NotCoordinator { Ok(()) } else { Err(error) })?;
        }
        Ok(all)
    }

    pub(crate) async fn delete(&self, group_id: &str) -> Result<(), ResponseError> {
        let commit = self.with_group(group_id, |group, log| match group {
            group if group.is_unused() => Err(ResponseError::GroupIdNotFound),
            group if group.has_members() => Err(ResponseError::NonEmptyGroup),
            group => write_deletions(log, group_id, group.offsets.keys().chain(group.pending.keys())),
        });
        settle(commit?).await
    }
}

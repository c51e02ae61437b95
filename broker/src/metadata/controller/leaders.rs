//! Who leads each partition, and who is in its in-sync set.

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::Policy;
use crate::ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch, PartitionId, Version};
use crate::metadata::{Image, PartitionState, Record, Refusal};

/// A leader's request to change its partition's in-sync set.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InSyncChange {
    pub(crate) partition: PartitionId,
    /// The state that the leader decided on.
    pub(crate) epoch: PartitionEpoch,
    /// A leader that names itself steps aside, if another replica is in sync.
    pub(crate) remove: Vec<NodeId>,
    /// Each with the broker epoch in which it caught up: a later one may have lost records.
    pub(crate) add: Vec<(NodeId, BrokerEpoch)>,
}

pub(super) fn next(state: &PartitionState, in_sync: Vec<NodeId>, leader: Option<NodeId>) -> PartitionState {
    PartitionState {
        replicas: state.replicas.clone(),
        in_sync,
        leader,
        leader_epoch: LeaderEpoch(state.leader_epoch.0 + i32::from(leader != state.leader)),
        epoch: PartitionEpoch(state.epoch.0 + 1),
        deleted_below: state.deleted_below,
    }
}

pub(super) fn set_active(image: &Image, node: NodeId, is_active: bool) -> Vec<Record> {
    if image.is_active(node) == is_active {
        return Vec::new();
    }
    let changed = image.partitions().filter(|(_, state)| state.in_sync.contains(&node)).map(|(id, state)| {
        let state = match is_active {
            true => next(state, state.in_sync.clone(), state.leader.or(Some(node))),
            false => without(state, node),
        };
        Record::Partition(id, state)
    });
    std::iter::once(Record::NodeActive(node, is_active)).chain(changed).collect()
}

/// Leaders come only from the in-sync set. If the node is its last member, the partition waits.
fn without(state: &PartitionState, node: NodeId) -> PartitionState {
    let others: Vec<_> = state.in_sync.iter().copied().filter(|member| *member != node).collect();
    let successor = || state.replicas.iter().copied().find(|replica| others.contains(replica));
    let leader = state.leader.filter(|leader| *leader != node).or_else(successor);
    next(state, if others.is_empty() { vec![node] } else { others }, leader)
}

/// `emptied` was the last in sync when it left, and has lost its disk since. The others would copy its empty
/// log, so the replica that was active last takes its place, with what it has. One that a move is adding may
/// have next to nothing.
pub(super) fn replace_last_member(image: &Image, emptied: NodeId, left_at: Version) -> Vec<Record> {
    let orphaned = image.partitions().filter(|(_, state)| state.in_sync == [emptied]);
    let replace = |(id, state): (PartitionId, &PartitionState)| {
        let others =
            state.replicas.iter().filter(|replica| **replica != emptied).filter_map(|replica| image.node(*replica));
        let heir = others.max_by_key(|node| {
            let is_original = !image.is_being_added(id, node.registration.id);
            (node.history.emptied_at <= left_at, is_original, node.is_active, node.history.left_at)
        })?;
        let heir_id = heir.registration.id;
        Some(Record::Partition(id, next(state, vec![heir_id], heir.is_active.then_some(heir_id))))
    };
    orphaned.filter_map(replace).collect()
}

pub(super) fn elect_preferred(image: &Image, id: PartitionId) -> Result<Record, Refusal> {
    let state = image.partition(id).ok_or(ResponseError::UnknownTopicOrPartition)?;
    let preferred = state.replicas[0];
    if state.leader == Some(preferred) {
        Err(Refusal::new(ResponseError::ElectionNotNeeded, format!("broker {preferred} leads already")))
    } else if state.in_sync.contains(&preferred) && image.is_active(preferred) {
        Ok(Record::Partition(id, next(state, state.in_sync.clone(), Some(preferred))))
    } else {
        let message = format!("broker {preferred} is down or not in sync");
        Err(Refusal::new(ResponseError::PreferredLeaderNotAvailable, message))
    }
}

pub(super) fn delete_records(image: &Image, id: PartitionId, below: Offset) -> Option<Record> {
    let state = image.partition(id).filter(|state| state.deleted_below < below)?;
    Some(Record::Partition(
        id,
        PartitionState { deleted_below: below, ..next(state, state.in_sync.clone(), state.leader) },
    ))
}

/// A current change always yields a record, even if none of it is allowed. The leader learns the
/// outcome from the new partition epoch, which also voids any copy of the change still under way.
pub(super) fn change_in_sync(image: &Image, leader: NodeId, change: &InSyncChange, policy: Policy) -> Option<Record> {
    let state = image.partition(change.partition)?;
    if state.leader != Some(leader) || state.epoch != change.epoch {
        return None;
    } else if change.remove.contains(&leader) && state.in_sync.len() > 1 {
        return Some(Record::Partition(change.partition, without(state, leader)));
    }
    let stays = |node: &NodeId| state.in_sync.contains(node) && (*node == leader || !change.remove.contains(node));
    let joins = |node: &NodeId| change.add.iter().any(|(id, epoch)| id == node && image.is_active_as(*id, *epoch));
    let in_sync = state.replicas.iter().copied().filter(|node| stays(node) || joins(node)).collect();
    // A move changes the leader only if it removes it, as in Kafka.
    let restores = policy.restore_preferred_leaders && image.reassignment(change.partition).is_none();
    let preferred = state.replicas.first().copied().filter(|node| restores && joins(node));
    Some(Record::Partition(change.partition, next(state, in_sync, preferred.or(Some(leader)))))
}

//! Moving a partition to other brokers. It has both its old and its new replicas until the new ones are in
//! sync, so the in-sync set always holds every committed record.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::leaders::next;
use crate::ids::{LeaderEpoch, NodeId, PartitionId};
use crate::metadata::{Image, PartitionState, Reassignment, Record, Refusal};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Move {
    pub(crate) partition: PartitionId,
    pub(crate) target: Vec<NodeId>,
    pub(crate) may_change_replication: bool,
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::InvalidReplicaAssignment, message)
}

fn check_target(image: &Image, target: &[NodeId]) -> Result<(), Refusal> {
    let mut seen = BTreeSet::new();
    for id in target {
        if !image.is_broker(*id) {
            return Err(invalid(format!("no broker {id} is registered")));
        } else if !seen.insert(id) {
            return Err(invalid(format!("broker {id} is named twice")));
        }
    }
    if target.is_empty() { Err(invalid("a partition needs at least one replica")) } else { Ok(()) }
}

/// A move that is under way gets the new target, and keeps the replicas that a cancellation goes back to.
pub(super) fn begin(image: &Image, wanted: &Move) -> Result<Vec<Record>, Refusal> {
    let (id, target) = (wanted.partition, &wanted.target);
    let state = image.partition(id).ok_or(ResponseError::UnknownTopicOrPartition)?;
    check_target(image, target)?;
    let assigned = image.assigned_replicas(id);
    if assigned == target {
        return Ok(Vec::new());
    } else if !wanted.may_change_replication && assigned.len() != target.len() {
        let message = format!("the replication factor would change from {} to {}", assigned.len(), target.len());
        return Err(Refusal::new(ResponseError::InvalidReplicationFactor, message));
    }
    let original = image.reassignment(id).map_or(&state.replicas, |earlier| &earlier.original);
    let reassignment = Reassignment { original: original.clone(), target: target.clone() };
    let replicas = target.iter().copied().chain(reassignment.removing(state)).collect();
    let widened = PartitionState { replicas, ..next(state, state.in_sync.clone(), state.leader) };
    Ok(match is_ready(&reassignment, &widened) {
        true => end(id, &widened, target).into(),
        false => vec![Record::Partition(id, widened), Record::Reassignment(id, Some(reassignment))],
    })
}

pub(super) fn cancel(image: &Image, id: PartitionId) -> Result<Vec<Record>, Refusal> {
    let state = image.partition(id).ok_or(ResponseError::UnknownTopicOrPartition)?;
    let Some(Reassignment { original, .. }) = image.reassignment(id) else {
        return Err(Refusal::new(ResponseError::NoReassignmentInProgress, "the partition is not being reassigned"));
    };
    if !original.iter().any(|node| state.in_sync.contains(node)) {
        return Err(invalid("none of the original replicas is in sync, so going back to them would lose records"));
    }
    Ok(end(id, state, original).into())
}

/// Adds the end of each move that these records make ready.
pub(super) fn with_completions(image: &Image, mut records: Vec<Record>) -> Vec<Record> {
    let completions = records.iter().filter_map(|record| {
        let Record::Partition(id, state) = record else { return None };
        let reassignment = image.reassignment(*id).filter(|reassignment| is_ready(reassignment, state))?;
        Some(end(*id, state, &reassignment.target))
    });
    let completions: Vec<_> = completions.flatten().collect();
    records.extend(completions);
    records
}

/// Every new replica is in sync. A move to fewer replicas waits for all of them, or it could trade a healthy
/// in-sync set for a single copy.
fn is_ready(reassignment: &Reassignment, state: &PartitionState) -> bool {
    let Reassignment { original, target } = reassignment;
    let in_sync = target.iter().filter(|node| state.in_sync.contains(node)).count();
    let needed = if target.len() < original.len() { target.len() } else { 1 };
    let only_reorders = target.len() == state.replicas.len() && reassignment.adding().next().is_none();
    only_reorders || (in_sync >= needed && reassignment.adding().all(|node| state.in_sync.contains(&node)))
}

/// Leaves the partition with `replicas`, of which at least one is in sync.
fn end(id: PartitionId, state: &PartitionState, replicas: &[NodeId]) -> [Record; 2] {
    let in_sync: Vec<_> = replicas.iter().copied().filter(|node| state.in_sync.contains(node)).collect();
    let leader = state.leader.map(|leader| if in_sync.contains(&leader) { leader } else { in_sync[0] });
    let mut ended = PartitionState { replicas: replicas.to_vec(), ..next(state, in_sync, leader) };
    // A removed replica deletes its log. The new epoch voids all that it has reported, in case it is added again.
    if replicas.len() < state.replicas.len() {
        ended.leader_epoch = LeaderEpoch(state.leader_epoch.0 + 1);
    }
    [Record::Partition(id, ended), Record::Reassignment(id, None)]
}

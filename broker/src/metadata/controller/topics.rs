//! Creating, changing and deleting topics, and placing their replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use crate::config::MAX_PARTITIONS;
use crate::ids::{NodeId, PartitionId, TopicId};
use crate::metadata::{Image, PartitionState, Record, Refusal, Topic, check_topic_name, is_internal_topic};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct NewTopic {
    /// Chosen by the node that asks, so that its retry is not taken for a duplicate.
    pub(crate) id: TopicId,
    pub(crate) name: String,
    pub(crate) placement: Placement,
    pub(crate) configs: BTreeMap<String, String>,
    pub(crate) validate_only: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Placement {
    Spread {
        partitions: u32,
        replication: u16,
    },
    /// The replicas of each partition.
    Given(Vec<Vec<NodeId>>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum TopicRef {
    Name(String),
    Id(TopicId),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Growth {
    pub(crate) topic: TopicId,
    /// From what the node that asks saw, so that its retry is not taken for a mistake.
    pub(crate) counts: std::ops::Range<u32>,
    /// Of each new partition. Empty leaves the choice to the controller.
    pub(crate) replicas: Vec<Vec<NodeId>>,
    pub(crate) validate_only: bool,
}

fn copy_of(image: &Image, id: TopicId) -> Result<Topic, Refusal> {
    Ok(Topic::clone(image.topic(id).ok_or(ResponseError::UnknownTopicOrPartition)?))
}

pub(super) fn grow(image: &Image, growth: &Growth) -> Result<Vec<Record>, Refusal> {
    let mut topic = copy_of(image, growth.topic)?;
    let (has, wanted) = (topic.partitions.len(), growth.counts.end as usize);
    let replication = image.assigned_replicas(PartitionId { topic: topic.id, index: 0 }).len();
    if has == wanted && !growth.counts.is_empty() {
        return Ok(Vec::new());
    } else if wanted <= has || image.partition_count() + (wanted - has) > MAX_PARTITIONS {
        let message =
            format!("the topic has {has} partitions and can only get more, up to {MAX_PARTITIONS} in the cluster");
        return Err(Refusal::new(ResponseError::InvalidPartitions, message));
    }
    let replicas =
        if growth.replicas.is_empty() { spread(image, wanted - has, replication)? } else { growth.replicas.clone() };
    if replicas.len() != wanted - has || replicas.iter().any(|replicas| replicas.len() != replication) {
        let message = format!("give {replication} replica(s) for each of {} new partition(s)", wanted - has);
        return Err(Refusal::new(ResponseError::InvalidReplicaAssignment, message));
    }
    for replicas in replicas {
        topic.partitions.push(first_state(image, replicas)?);
    }
    Ok(if growth.validate_only { Vec::new() } else { vec![Record::Topic(Arc::new(topic))] })
}

pub(super) fn configure(
    image: &Image,
    id: TopicId,
    changes: &BTreeMap<String, Option<String>>,
) -> Result<Vec<Record>, Refusal> {
    let mut topic = copy_of(image, id)?;
    topic.configs.retain(|name, _| !changes.contains_key(name));
    topic.configs.extend(changes.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))));
    Ok(vec![Record::Topic(Arc::new(topic))])
}

pub(super) fn create(image: &Image, new: &NewTopic) -> Result<Vec<Record>, Refusal> {
    check_topic_name(&new.name).map_err(|rule| Refusal::new(ResponseError::InvalidTopicException, rule))?;
    match image.topic_named(&new.name) {
        Some(topic) if topic.id == new.id => return Ok(Vec::new()),
        Some(_) => {
            let message = format!("Topic '{}' already exists.", new.name);
            return Err(Refusal::new(ResponseError::TopicAlreadyExists, message));
        }
        None => {}
    }
    let count = match &new.placement {
        Placement::Spread { partitions, .. } => *partitions as usize,
        Placement::Given(replicas) => replicas.len(),
    };
    if count == 0 || image.partition_count() + count > MAX_PARTITIONS {
        let message = format!("a topic has at least 1 partition, and a cluster at most {MAX_PARTITIONS}");
        return Err(Refusal::new(ResponseError::InvalidPartitions, message));
    }
    let replicas = match &new.placement {
        Placement::Spread { replication, .. } => spread(image, count, usize::from(*replication))?,
        Placement::Given(replicas) => replicas.clone(),
    };
    let partitions = replicas.into_iter().map(|replicas| first_state(image, replicas)).collect::<Result<_, _>>()?;
    let topic = Topic { id: new.id, name: new.name.clone(), configs: new.configs.clone(), partitions };
    Ok(if new.validate_only { Vec::new() } else { vec![Record::Topic(Arc::new(topic))] })
}

/// Round robin over the active brokers, going on where the last topic ended. Brokers that are
/// down fill what is left, and catch up when they return.
fn spread(image: &Image, partitions: usize, replication: usize) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let (active, down): (Vec<_>, Vec<_>) =
        image.brokers().map(|node| node.registration.id).partition(|id| image.is_active(*id));
    let brokers = active.len() + down.len();
    if replication == 0 || replication > brokers || active.is_empty() {
        let message =
            format!("replication {replication} is not possible with {brokers} broker(s), {} up", active.len());
        return Err(Refusal::new(ResponseError::InvalidReplicationFactor, message));
    }
    let replicas_of = |partition: usize| {
        let first = (image.partition_count() + partition) % active.len();
        active[first..].iter().chain(&active[..first]).chain(&down).take(replication).copied().collect()
    };
    Ok((0..partitions).map(replicas_of).collect())
}

fn first_state(image: &Image, replicas: Vec<NodeId>) -> Result<PartitionState, Refusal> {
    let in_sync: Vec<_> = replicas.iter().copied().filter(|id| image.is_active(*id)).collect();
    let is_broker = |id: &&NodeId| image.is_broker(**id);
    if in_sync.is_empty() || replicas.iter().filter(is_broker).collect::<BTreeSet<_>>().len() != replicas.len() {
        let message = "a partition's replicas are different, known brokers, and at least one is up";
        return Err(Refusal::new(ResponseError::InvalidReplicaAssignment, message));
    }
    let leader = in_sync.first().copied();
    Ok(PartitionState {
        replicas,
        in_sync,
        leader,
        leader_epoch: Default::default(),
        epoch: Default::default(),
        deleted_below: Default::default(),
    })
}

pub(super) fn delete(image: &Image, topic: &TopicRef) -> Result<Vec<Record>, Refusal> {
    let topic = match topic {
        TopicRef::Name(name) => image.topic_named(name).ok_or(ResponseError::UnknownTopicOrPartition),
        TopicRef::Id(id) => image.topic(*id).ok_or(ResponseError::UnknownTopicId),
    };
    match topic.map_err(|error| Refusal::new(error, "the topic does not exist"))? {
        topic if is_internal_topic(&topic.name) => {
            Err(Refusal::new(ResponseError::InvalidRequest, "an internal topic cannot be deleted"))
        }
        topic => Ok(vec![Record::TopicRemoved(topic.id)]),
    }
}

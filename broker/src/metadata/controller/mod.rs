//! The controller's decisions: pure functions from the image and a command to records.

mod features;
mod leaders;
mod reassignments;
mod sessions;
#[cfg(test)]
mod tests;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use features::{Direction, FeatureUpdate};
use kafka_protocol::ResponseError;
pub(crate) use leaders::InSyncChange;
pub(crate) use reassignments::Move;
use serde::{Deserialize, Serialize};
pub(crate) use sessions::Sessions;
pub(crate) use topics::{Growth, NewTopic, Placement, TopicRef};

use super::{
    Acl, History, Image, QuotaEntity, QuotaKind, Record, Refusal, Registration, ScramCredential, ScramMechanism,
};
use crate::config::Address;
use crate::ids::{BrokerEpoch, NodeId, Offset, PartitionId, TopicId};

/// A request to change the metadata. Each is safe to repeat when its answer was lost.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Command {
    Register(Registration),
    /// Makes a broker active, or takes it out of leadership and of the in-sync sets.
    SetActive(NodeId, BrokerEpoch, bool),
    CreateTopic(NewTopic),
    DeleteTopic(TopicRef),
    ChangeInSync {
        leader: NodeId,
        changes: Vec<InSyncChange>,
    },
    AddPartitions(Growth),
    /// `None` takes a setting back to the default.
    ConfigureTopic(TopicId, BTreeMap<String, Option<String>>),
    DeleteRecords(PartitionId, Offset),
    /// Registers a node, with the Raft id of its data directory.
    RegisterOn(Registration, u64),
    /// Forgets a dedicated controller.
    Unregister(NodeId),
    Reassign(Move),
    CancelReassignment(PartitionId),
    ElectPreferred(PartitionId),
    UnregisterBroker(NodeId),
    /// `None` takes a setting away.
    ConfigureBroker(NodeId, BTreeMap<String, Option<String>>),
    SetListeners(NodeId, BrokerEpoch, BTreeMap<String, Address>),
    CreateAcls(Vec<Arc<Acl>>),
    DeleteAcls(Vec<Arc<Acl>>),
    /// A user's. `None` deletes it.
    SetScram(String, ScramMechanism, Option<Arc<ScramCredential>>),
    /// `None` takes a quota away.
    SetQuotas(QuotaEntity, BTreeMap<QuotaKind, Option<u64>>),
    UpdateFeatures {
        updates: Vec<FeatureUpdate>,
        validate_only: bool,
    },
}

impl Command {
    /// Whether a client wants the metadata to grow. The cluster's own changes and deletions always have to pass.
    pub(crate) fn adds_metadata(&self) -> bool {
        match self {
            Self::CreateTopic(_) | Self::AddPartitions(_) | Self::CreateAcls(_) | Self::Reassign(_) => true,
            // A shorter retention is a way to make room, so a topic's settings always pass.
            Self::ConfigureBroker(_, changes) => changes.values().any(Option::is_some),
            Self::SetScram(.., credential) => credential.is_some(),
            Self::SetQuotas(_, rates) => rates.values().any(Option::is_some),
            _ => false,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Policy {
    pub(crate) restore_preferred_leaders: bool,
}

/// The records that carry out a command: none if there is nothing to do.
pub(crate) fn decide(image: &Image, command: &Command, policy: Policy) -> Result<Vec<Record>, Refusal> {
    match command {
        Command::Register(registration) => Ok(register(image, registration)),
        Command::SetActive(id, epoch, is_active) => {
            check_epoch(image, *id, *epoch)?;
            Ok(leaders::set_active(image, *id, *is_active))
        }
        Command::RegisterOn(registration, directory) => {
            Ok(reassignments::with_completions(image, register_on(image, registration, *directory)))
        }
        Command::Unregister(id) => {
            let controller = image.node(*id).filter(|node| node.registration.kafka.is_none());
            Ok(Vec::from_iter(controller.map(|_| Record::NodeRemoved(*id))))
        }
        Command::CreateTopic(topic) => topics::create(image, topic),
        Command::DeleteTopic(topic) => topics::delete(image, topic),
        Command::AddPartitions(growth) => topics::grow(image, growth),
        Command::ConfigureTopic(id, changes) => topics::configure(image, *id, changes),
        Command::DeleteRecords(id, below) => Ok(leaders::delete_records(image, *id, *below).into_iter().collect()),
        Command::ChangeInSync { leader, changes } => {
            let records = changes.iter().filter_map(|change| leaders::change_in_sync(image, *leader, change, policy));
            Ok(reassignments::with_completions(image, records.collect()))
        }
        Command::Reassign(wanted) => reassignments::begin(image, wanted),
        Command::CancelReassignment(id) => reassignments::cancel(image, *id),
        Command::ElectPreferred(id) => Ok(vec![leaders::elect_preferred(image, *id)?]),
        Command::UnregisterBroker(id) => unregister_broker(image, *id),
        Command::ConfigureBroker(id, changes) => {
            let changed = changes.iter().filter(|(name, value)| image.broker_config(*id, name) != value.as_deref());
            Ok(changed.map(|(name, value)| Record::BrokerConfig(*id, name.clone(), value.clone())).collect())
        }
        Command::SetListeners(id, epoch, listeners) => {
            check_epoch(image, *id, *epoch).map(|()| vec![Record::Listeners(*id, listeners.clone())])
        }
        Command::CreateAcls(acls) => {
            Ok(acls.iter().filter(|acl| !image.acls.0.contains(*acl)).cloned().map(Record::Acl).collect())
        }
        Command::DeleteAcls(acls) => {
            Ok(acls.iter().filter(|acl| image.acls.0.contains(*acl)).cloned().map(Record::AclRemoved).collect())
        }
        Command::SetScram(user, mechanism, None) if image.credential(user, *mechanism).is_none() => {
            Err(Refusal::new(ResponseError::ResourceNotFound, "the user has no such credential"))
        }
        Command::SetScram(user, mechanism, credential) => {
            features::check_scram(image).map(|()| vec![Record::Scram(user.clone(), *mechanism, credential.clone())])
        }
        Command::SetQuotas(entity, rates) => {
            let changed =
                rates.iter().filter(|(kind, rate)| image.quotas.0.get(&(entity.clone(), **kind)) != rate.as_ref());
            Ok(changed.map(|(kind, rate)| Record::Quota(entity.clone(), *kind, *rate)).collect())
        }
        Command::UpdateFeatures { updates, validate_only } => {
            features::update(image, updates).map(|records| if *validate_only { Vec::new() } else { records })
        }
    }
}

fn not_registered(id: NodeId) -> Refusal {
    Refusal::new(ResponseError::BrokerIdNotRegistered, format!("no broker {id} is registered"))
}

/// As in Kafka, partitions may go on naming it as a replica.
fn unregister_broker(image: &Image, id: NodeId) -> Result<Vec<Record>, Refusal> {
    let (mut records, mut after) = (leaders::set_active(image, id, false), image.clone());
    after.apply(&records);
    let broker = after.node(id).filter(|_| image.is_broker(id)).ok_or_else(|| not_registered(id))?;
    records.push(Record::BrokerUnregistered(id, broker.history));
    Ok(records)
}

pub(crate) fn check_epoch(image: &Image, id: NodeId, epoch: BrokerEpoch) -> Result<(), Refusal> {
    match image.node(id) {
        Some(node) if node.epoch == epoch => Ok(()),
        None if image.is_unregistered(id) => Err(not_registered(id)),
        _ => Err(Refusal::new(ResponseError::StaleBrokerEpoch, format!("another process has registered as node {id}"))),
    }
}

/// A node that comes back with another directory has none of its records, so it is in sync for nothing.
fn register_on(image: &Image, registration: &Registration, directory: u64) -> Vec<Record> {
    let (id, mut records, mut after) = (registration.id, register(image, registration), image.clone());
    after.apply(&records);
    let mut history = after.node(id).map(|node| node.history).unwrap_or_default();
    if history.directory == Some(directory) {
        return records;
    }
    if history.directory.is_some() {
        records.extend(leaders::replace_last_member(&after, id, history.left_at));
        history.emptied_at = after.version;
    }
    records.push(Record::NodeHistory(id, History { directory: Some(directory), ..history }));
    records
}

/// A node that restarted may have lost the tail of its logs, so it leaves the in-sync sets even if
/// nobody noticed that it was gone.
fn register(image: &Image, registration: &Registration) -> Vec<Record> {
    if image.node(registration.id).is_some_and(|node| node.registration == *registration) {
        return Vec::new();
    }
    let mut records = leaders::set_active(image, registration.id, false);
    if image.cluster_id.is_none() {
        records.push(Record::ClusterId(registration.incarnation));
    }
    records.push(Record::Node(registration.clone(), BrokerEpoch(image.version.0 + 1)));
    records
}

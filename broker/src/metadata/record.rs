//! The records of the metadata log. A snapshot is a list of them too.
//!
//! These types are a stored format, encoded by position: add a variant at the end, and never
//! change or reorder what is here. A new variant needs a new version of the log's and the snapshot's files.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Acl, Feature, QuotaEntity, QuotaKind};
use crate::config::Address;
use crate::ids::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch, PartitionId, TopicId, Version};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Record {
    ClusterId(Uuid),
    /// A node's process has started. It is not active yet.
    Node(Registration, BrokerEpoch),
    /// Only an active broker leads, joins an in-sync set or is shown to clients.
    NodeActive(NodeId, bool),
    /// A new topic, or one with other settings or more partitions.
    Topic(Arc<Topic>),
    TopicRemoved(TopicId),
    Partition(PartitionId, PartitionState),
    NodeRemoved(NodeId),
    NodeHistory(NodeId, History),
    /// From format 2 on, like those below. `None` ends a move.
    Reassignment(PartitionId, Option<Reassignment>),
    /// All the settings that a broker was given while it ran. Only format 2 writes it.
    BrokerConfigs(NodeId, BTreeMap<String, String>),
    /// Its history stays, in case it comes back.
    BrokerUnregistered(NodeId, History),
    /// From format 3 on, like those below. One setting of a broker, or of [`ALL_BROKERS`].
    BrokerConfig(NodeId, String, Option<String>),
    /// Where a broker serves clients, by the listener's name, unless that is only `PLAINTEXT`.
    Listeners(NodeId, BTreeMap<String, Address>),
    Acl(Arc<Acl>),
    AclRemoved(Arc<Acl>),
    /// A user's.
    Scram(String, ScramMechanism, Option<Arc<ScramCredential>>),
    /// Bytes a second.
    Quota(QuotaEntity, QuotaKind, Option<u64>),
    /// With the version at which it was set.
    FeatureLevel(Feature, i16, Version),
}

/// In place of a broker's id: the default of all.
pub(crate) const ALL_BROKERS: NodeId = NodeId(-1);

/// The values are Kafka's codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum ScramMechanism {
    Sha256 = 1,
    Sha512 = 2,
}

impl ScramMechanism {
    pub(crate) const BOTH: [Self; 2] = [Self::Sha256, Self::Sha512];
}

/// What checks a login. Neither the password nor a proof can be made from it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ScramCredential {
    pub(crate) salt: Vec<u8>,
    pub(crate) iterations: u32,
    pub(crate) stored_key: Vec<u8>,
    pub(crate) server_key: Vec<u8>,
}

/// A move under way. Meanwhile the partition's replicas are the target, followed by those that will go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reassignment {
    /// What a cancellation goes back to.
    pub(crate) original: Vec<NodeId>,
    pub(crate) target: Vec<NodeId>,
}

impl Reassignment {
    pub(crate) fn adding(&self) -> impl Iterator<Item = NodeId> {
        self.target.iter().copied().filter(|node| !self.original.contains(node))
    }

    pub(crate) fn removing(&self, state: &PartitionState) -> impl Iterator<Item = NodeId> {
        state.replicas.iter().copied().filter(|node| !self.target.contains(node))
    }
}

/// What outlives a node's registrations. Times are versions of the image.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct History {
    /// The Raft id of its data directory.
    pub(crate) directory: Option<u64>,
    /// When it came back with another directory.
    pub(crate) emptied_at: Version,
    /// When it last ceased to be active.
    pub(crate) left_at: Version,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Registration {
    pub(crate) id: NodeId,
    /// Differs for each start, so that a repeated registration is recognised.
    pub(crate) incarnation: Uuid,
    /// Its first listener for clients. `None` on a dedicated controller.
    pub(crate) kafka: Option<Address>,
    pub(crate) internal: Address,
    pub(crate) metrics: Address,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) name: String,
    pub(crate) configs: BTreeMap<String, String>,
    pub(crate) partitions: Vec<PartitionState>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PartitionState {
    /// The first is the preferred leader.
    pub(crate) replicas: Vec<NodeId>,
    /// Never empty: its last member holds every committed record, and is waited for.
    pub(crate) in_sync: Vec<NodeId>,
    pub(crate) leader: Option<NodeId>,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) epoch: PartitionEpoch,
    /// Set by DeleteRecords.
    pub(crate) deleted_below: Offset,
}

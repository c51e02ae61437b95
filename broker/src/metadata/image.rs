//! The cluster's metadata at one version. Only replay changes it, and a copy costs nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use uuid::Uuid;

use super::{
    ALL_BROKERS, Acls, Feature, History, PartitionState, Quotas, Reassignment, Record, Registration, ScramCredential,
    ScramMechanism, Topic,
};
use crate::config::{Address, PLAINTEXT};
use crate::ids::{BrokerEpoch, NodeId, PartitionId, TopicId, Version};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Node {
    pub(crate) registration: Registration,
    pub(crate) epoch: BrokerEpoch,
    pub(crate) is_active: bool,
    pub(crate) history: History,
    /// Empty if it has only `PLAINTEXT`.
    pub(crate) listeners: BTreeMap<String, Address>,
}

impl Node {
    /// Where the clients of that listener find it.
    pub(crate) fn address_on(&self, listener: &str) -> Option<&Address> {
        match self.listeners.is_empty() {
            true => self.registration.kafka.as_ref().filter(|_| listener == PLAINTEXT),
            false => self.listeners.get(listener),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Image {
    pub(crate) version: Version,
    pub(crate) cluster_id: Option<Uuid>,
    nodes: OrdMap<NodeId, Node>,
    topics: OrdMap<TopicId, Arc<Topic>>,
    names: OrdMap<String, TopicId>,
    partition_count: usize,
    reassignments: OrdMap<PartitionId, Reassignment>,
    broker_configs: OrdMap<NodeId, OrdMap<String, String>>,
    unregistered: OrdMap<NodeId, History>,
    pub(crate) acls: Acls,
    pub(crate) quotas: Quotas,
    credentials: OrdMap<(String, ScramMechanism), Arc<ScramCredential>>,
    /// Each with the version at which it was set.
    features: OrdMap<Feature, (i16, Version)>,
}

/// `None` removes the key.
fn put<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

impl Image {
    /// Replays the records of one change, and says how many partitions got a new leader.
    pub(crate) fn apply(&mut self, records: &[Record]) -> u64 {
        self.version.0 += 1;
        records.iter().map(|record| u64::from(self.replay(record))).sum()
    }

    fn replay(&mut self, record: &Record) -> bool {
        match record {
            Record::ClusterId(id) => self.cluster_id = Some(*id),
            Record::Node(registration, epoch) => {
                let history = self.node(registration.id).map(|node| node.history);
                let history = history.or(self.unregistered.remove(&registration.id)).unwrap_or_default();
                let (registration, listeners) = (registration.clone(), BTreeMap::new());
                self.nodes.insert(
                    registration.id,
                    Node { registration, epoch: *epoch, is_active: false, history, listeners },
                );
            }
            Record::NodeActive(id, is_active) => {
                if let Some(node) = self.nodes.get_mut(id) {
                    if node.is_active && !is_active {
                        node.history.left_at = self.version;
                    }
                    node.is_active = *is_active;
                }
            }
            Record::NodeHistory(id, history) => {
                if let Some(node) = self.nodes.get_mut(id) {
                    node.history = *history;
                }
            }
            Record::NodeRemoved(id) => drop(self.nodes.remove(id)),
            Record::BrokerUnregistered(id, history) => {
                self.nodes.remove(id);
                self.unregistered.insert(*id, *history);
            }
            Record::BrokerConfigs(id, configs) if configs.is_empty() => drop(self.broker_configs.remove(id)),
            Record::BrokerConfigs(id, configs) => drop(self.broker_configs.insert(*id, configs.clone().into())),
            Record::BrokerConfig(id, name, value) => {
                let mut configs = self.broker_configs.remove(id).unwrap_or_default();
                put(&mut configs, name.clone(), value.clone());
                put(&mut self.broker_configs, *id, Some(configs).filter(|configs| !configs.is_empty()));
            }
            Record::Listeners(id, listeners) => {
                if let Some(node) = self.nodes.get_mut(id) {
                    node.listeners.clone_from(listeners);
                }
            }
            Record::Acl(acl) => drop(self.acls.0.insert(Arc::clone(acl))),
            Record::AclRemoved(acl) => drop(self.acls.0.remove(acl)),
            Record::Scram(user, mechanism, keys) => {
                put(&mut self.credentials, (user.clone(), *mechanism), keys.clone())
            }
            Record::Quota(entity, kind, rate) => put(&mut self.quotas.0, (entity.clone(), *kind), *rate),
            Record::FeatureLevel(feature, level, since) => drop(self.features.insert(*feature, (*level, *since))),
            Record::Reassignment(id, Some(reassignment)) => drop(self.reassignments.insert(*id, reassignment.clone())),
            Record::Reassignment(id, None) => drop(self.reassignments.remove(id)),
            Record::Topic(topic) => {
                self.partition_count += topic.partitions.len();
                self.names.insert(topic.name.clone(), topic.id);
                self.partition_count -=
                    self.topics.insert(topic.id, Arc::clone(topic)).map_or(0, |old| old.partitions.len());
            }
            Record::TopicRemoved(id) => {
                if let Some(topic) = self.topics.remove(id) {
                    self.partition_count -= topic.partitions.len();
                    self.names.remove(&topic.name);
                    for index in 0..topic.partitions.len() as u32 {
                        self.reassignments.remove(&PartitionId { topic: *id, index });
                    }
                }
            }
            Record::Partition(id, state) => {
                let topic = self.topics.get_mut(&id.topic).map(Arc::make_mut);
                if let Some(slot) = topic.and_then(|topic| topic.partitions.get_mut(id.index as usize)) {
                    let before = std::mem::replace(slot, state.clone());
                    return state.leader.is_some() && state.leader != before.leader;
                }
            }
        }
        false
    }

    /// The records that rebuild this image, through [`Image::restore`].
    pub(crate) fn records(&self) -> Vec<Record> {
        let nodes = self.nodes().flat_map(|node| {
            let id = node.registration.id;
            [
                Record::Node(node.registration.clone(), node.epoch),
                Record::NodeActive(id, node.is_active),
                Record::NodeHistory(id, node.history),
            ]
        });
        let topics = self.topics().cloned().map(Record::Topic);
        let mut records: Vec<_> =
            self.cluster_id.map(Record::ClusterId).into_iter().chain(nodes).chain(topics).collect();
        records.extend(self.reassignments().map(|(id, moving)| Record::Reassignment(id, Some(moving.clone()))));
        for (id, configs) in &self.broker_configs {
            records.extend(
                configs.iter().map(|(name, value)| Record::BrokerConfig(*id, name.clone(), Some(value.clone()))),
            );
        }
        records.extend(self.unregistered.iter().map(|(id, history)| Record::BrokerUnregistered(*id, *history)));
        let with_listeners = self.nodes().filter(|node| !node.listeners.is_empty());
        records.extend(with_listeners.map(|node| Record::Listeners(node.registration.id, node.listeners.clone())));
        records.extend(self.acls.iter().cloned().map(Record::Acl));
        for (user, mechanism, credential) in self.credentials() {
            records.push(Record::Scram(user.to_owned(), mechanism, Some(Arc::clone(credential))));
        }
        records.extend(self.quotas.iter().map(|(entity, kind, rate)| Record::Quota(entity.clone(), kind, Some(rate))));
        records.extend(
            self.features.iter().map(|(feature, (level, since))| Record::FeatureLevel(*feature, *level, *since)),
        );
        records
    }

    pub(crate) fn restore(version: Version, records: &[Record]) -> Self {
        let mut image = Self::default();
        image.apply(records);
        Self { version, ..image }
    }

    pub(crate) fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
    }

    /// Every node that serves clients, running or not.
    pub(crate) fn brokers(&self) -> impl Iterator<Item = &Node> {
        self.nodes().filter(|node| node.registration.kafka.is_some())
    }

    pub(crate) fn is_broker(&self, id: NodeId) -> bool {
        self.node(id).is_some_and(|node| node.registration.kafka.is_some())
    }

    /// Whether it was a broker, and has not registered since it was unregistered.
    pub(crate) fn is_unregistered(&self, id: NodeId) -> bool {
        self.unregistered.contains_key(&id)
    }

    /// The settings that a broker, or [`ALL_BROKERS`], was given while it ran.
    pub(crate) fn broker_configs(&self, id: NodeId) -> impl Iterator<Item = (&String, &String)> {
        self.broker_configs.get(&id).into_iter().flatten()
    }

    pub(crate) fn broker_config(&self, id: NodeId, name: &str) -> Option<&str> {
        Some(self.broker_configs.get(&id)?.get(name)?)
    }

    /// A broker's own, or else the default of all.
    pub(crate) fn dynamic_setting(&self, id: NodeId, name: &str) -> Option<&str> {
        self.broker_config(id, name).or_else(|| self.broker_config(ALL_BROKERS, name))
    }

    pub(crate) fn credential(&self, user: &str, mechanism: ScramMechanism) -> Option<&Arc<ScramCredential>> {
        self.credentials.get(&(user.to_owned(), mechanism))
    }

    /// A user's are next to each other.
    pub(crate) fn credentials(&self) -> impl Iterator<Item = (&str, ScramMechanism, &Arc<ScramCredential>)> {
        self.credentials.iter().map(|((user, mechanism), credential)| (user.as_str(), *mechanism, credential))
    }

    pub(crate) fn feature_level(&self, feature: Feature) -> i16 {
        self.features.get(&feature).map_or(feature.first_level(), |(level, _)| *level)
    }

    /// Rises with each change of a feature level.
    pub(crate) fn features_epoch(&self) -> Version {
        self.features.values().map(|(_, since)| *since).max().unwrap_or_default()
    }

    pub(crate) fn is_active(&self, id: NodeId) -> bool {
        self.node(id).is_some_and(|node| node.is_active)
    }

    /// Whether the node is active in this broker epoch.
    pub(crate) fn is_active_as(&self, id: NodeId, epoch: BrokerEpoch) -> bool {
        self.node(id).is_some_and(|node| node.is_active && node.epoch == epoch)
    }

    pub(crate) fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    pub(crate) fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic(*self.names.get(name)?)
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    pub(crate) fn partition(&self, id: PartitionId) -> Option<&PartitionState> {
        self.topic(id.topic)?.partitions.get(id.index as usize)
    }

    pub(crate) fn partition_named(&self, topic: &str, index: i32) -> Option<PartitionId> {
        let (topic, index) = (self.topic_named(topic)?, u32::try_from(index).ok()?);
        ((index as usize) < topic.partitions.len()).then_some(PartitionId { topic: topic.id, index })
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = (PartitionId, &PartitionState)> {
        self.topics().flat_map(|topic| {
            (0..).zip(&topic.partitions).map(|(index, state)| (PartitionId { topic: topic.id, index }, state))
        })
    }

    pub(crate) fn reassignment(&self, id: PartitionId) -> Option<&Reassignment> {
        self.reassignments.get(&id)
    }

    pub(crate) fn reassignments(&self) -> impl Iterator<Item = (PartitionId, &Reassignment)> {
        self.reassignments.iter().map(|(id, reassignment)| (*id, reassignment))
    }

    /// A partition's replicas, or those that it is moving to.
    pub(crate) fn assigned_replicas(&self, id: PartitionId) -> &[NodeId] {
        let target = self.reassignment(id).map(|reassignment| &reassignment.target);
        target.or_else(|| Some(&self.partition(id)?.replicas)).map_or(&[], Vec::as_slice)
    }

    /// Whether a replica is new to a partition that is moving, and so is not expected to be in sync.
    pub(crate) fn is_being_added(&self, id: PartitionId, replica: NodeId) -> bool {
        self.reassignment(id).is_some_and(|reassignment| !reassignment.original.contains(&replica))
    }

    pub(crate) fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// The topics that differ from those of an earlier image: each as it is now, or `None` if gone.
    pub(crate) fn topics_changed_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (TopicId, Option<&'a Arc<Topic>>)> {
        earlier.topics.diff(&self.topics).map(|item| match item {
            DiffItem::Add(id, topic) | DiffItem::Update { new: (id, topic), .. } => (*id, Some(topic)),
            DiffItem::Remove(id, _) => (*id, None),
        })
    }
}

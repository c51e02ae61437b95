//! What the API handlers share, and the steps that several of them take.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::buffer_pool::BufferPool;
use crate::config::Config;
use crate::group::Coordinator;
use crate::ids::{BrokerEpoch, NodeId, TopicId, Version};
use crate::metadata::controller::{Command, NewTopic, Placement};
use crate::metadata::{Image, OFFSETS_TOPIC, Refusal, Topic};
use crate::metrics::ProducePhases;
use crate::quorum::{NOT_YET, Quorum, VoterChange};
use crate::replica::Replicas;

/// For work on the side of a request that has no timeout of its own. The client then asks again.
pub(super) const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(3);
/// How many topics or partitions of one request are with the controller at a time.
pub(super) const CHANGES_AT_ONCE: usize = 32;
const CATCH_UP_TIMEOUT: Duration = Duration::from_millis(500);
const VOTER_PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct Broker {
    pub(crate) config: Arc<Config>,
    pub(crate) quorum: Quorum,
    pub(crate) replicas: Arc<Replicas>,
    pub(crate) groups: Coordinator,
    pub(crate) broker_epoch: BrokerEpoch,
    pub(crate) buffer_pool: BufferPool,
    /// How many more files responses may keep open.
    pub(super) open_files: Arc<Semaphore>,
    pub(crate) producers_started: AtomicU32,
    pub(crate) produced_messages: AtomicU64,
    pub(crate) produced_bytes: AtomicU64,
    pub(crate) fetched_bytes: AtomicU64,
    pub(crate) produce_phases: ProducePhases,
}

impl Broker {
    pub(crate) fn new(
        config: Arc<Config>,
        quorum: Quorum,
        replicas: Arc<Replicas>,
        broker_epoch: BrokerEpoch,
        open_files: usize,
    ) -> Self {
        Self {
            groups: Coordinator::new(Arc::clone(&config), Arc::clone(&replicas)),
            config,
            quorum,
            replicas,
            broker_epoch,
            buffer_pool: BufferPool::default(),
            open_files: Arc::new(Semaphore::new(open_files)),
            producers_started: AtomicU32::new(0),
            produced_messages: AtomicU64::new(0),
            produced_bytes: AtomicU64::new(0),
            fetched_bytes: AtomicU64::new(0),
            produce_phases: ProducePhases::new(),
        }
    }

    async fn reach(&self, version: Version, limit: Duration) {
        let _ = timeout(limit, self.replicas.watch().wait_for(|image| image.version >= version)).await;
    }

    /// Waits briefly for changes that another node may already have confirmed to a client. Call it
    /// before saying that a topic is unknown.
    pub(super) async fn catch_up(&self) {
        if let Ok(version) = self.quorum.latest_version(CATCH_UP_TIMEOUT).await {
            self.reach(version, CATCH_UP_TIMEOUT).await;
        }
    }

    /// An image with every change that has been confirmed to a client, by whichever node.
    pub(super) async fn latest_image(&self, limit: Duration) -> Result<Arc<Image>, Refusal> {
        let limit = limit.max(CONTROLLER_TIMEOUT);
        let version = self.quorum.latest_version(limit).await?;
        self.reach(version, limit).await;
        let is_behind = || Refusal::new(ResponseError::RequestTimedOut, "this broker is behind the metadata log");
        Some(self.replicas.image()).filter(|image| image.version >= version).ok_or_else(is_behind)
    }

    /// The outcome of each change, in order and all within `limit`. One that is refused already stays so.
    pub(super) async fn change_each(
        &self,
        commands: Vec<Result<Command, Refusal>>,
        limit: Duration,
    ) -> Vec<Result<(), Refusal>> {
        let deadline = Instant::now() + limit.max(CONTROLLER_TIMEOUT);
        let changes = stream::iter(commands).map(|command| async move {
            let command = command?;
            match deadline.checked_duration_since(Instant::now()) {
                Some(left) => self.change(command, left).await,
                None => Err(ResponseError::RequestTimedOut.into()),
            }
        });
        changes.buffered(CHANGES_AT_ONCE).collect().await
    }

    /// Has the controller make a change, and waits until this node shows it.
    pub(super) async fn change(&self, command: Command, limit: Duration) -> Result<(), Refusal> {
        let limit = limit.max(CONTROLLER_TIMEOUT);
        self.reach(self.quorum.change(command, limit).await?, limit).await;
        Ok(())
    }

    /// Waits up to `timeout` for a node that is still starting or catching up.
    pub(super) async fn change_voters(&self, change: VoterChange, timeout: Duration) -> Result<(), Refusal> {
        let (began, limit) = (Instant::now(), CONTROLLER_TIMEOUT + 4 * self.config.election_timeout);
        loop {
            match self.quorum.change_voters(change, limit).await {
                Err(refusal) if refusal.is(NOT_YET) && began.elapsed() < timeout => sleep(VOTER_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    /// A topic that an admin request may change, as it is now.
    pub(super) async fn users_topic(&self, name: &str) -> Result<Arc<Topic>, Refusal> {
        if name == OFFSETS_TOPIC {
            return Err(Refusal::new(
                ResponseError::InvalidTopicException,
                "the groups' offsets topic cannot be changed",
            ));
        }
        self.topic(name).await
    }

    /// Any topic, as it is now.
    pub(super) async fn topic(&self, name: &str) -> Result<Arc<Topic>, Refusal> {
        self.catch_up().await;
        let topic = self.replicas.image().topic_named(name).cloned();
        topic.ok_or_else(|| Refusal::new(ResponseError::UnknownTopicOrPartition, "the topic does not exist"))
    }

    /// Any broker takes admin requests. Naming the quorum's leader saves them a hop.
    pub(super) fn admin_node(&self, image: &Image) -> NodeId {
        self.quorum.leader_id().filter(|id| image.is_active(*id)).unwrap_or(self.config.node_id)
    }

    /// Creates a topic that a client has only named, in the shape that the settings give.
    pub(super) async fn create_by_default(&self, name: &str) -> Result<(), Refusal> {
        let (config, mut configs) = (&self.config, BTreeMap::new());
        let placement = match name {
            OFFSETS_TOPIC => {
                configs.insert("cleanup.policy".to_owned(), "compact".to_owned());
                configs.insert("segment.bytes".to_owned(), config.offsets_segment_bytes.to_string());
                let brokers = self.replicas.image().brokers().count().try_into().unwrap_or(u16::MAX);
                Placement::Spread {
                    partitions: config.offsets_partitions,
                    replication: config.offsets_replication.min(brokers),
                }
            }
            _ => Placement::Spread { partitions: config.default_partitions, replication: config.default_replication },
        };
        let id = TopicId(Uuid::new_v4());
        let topic = NewTopic { id, name: name.to_owned(), placement, configs, validate_only: false };
        match self.change(Command::CreateTopic(topic), CONTROLLER_TIMEOUT).await {
            Err(refusal) if refusal.is(ResponseError::TopicAlreadyExists) => {
                self.catch_up().await;
                Ok(())
            }
            outcome => outcome,
        }
    }
}

//! What the API handlers share, and the steps that several of them take.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::buffer_pool::BufferPool;
use super::rate_limiter::{Quota, RateLimiter};
use super::response::UNREAD_BYTES;
use super::{Call, limits};
use crate::background::Background;
use crate::config::Config;
use crate::group::Coordinator;
use crate::ids::{BrokerEpoch, NodeId, TopicId, Version};
use crate::metadata::controller::{Command, NewTopic, Placement};
use crate::metadata::{
    Feature, Image, OFFSETS_TOPIC, Operation, QuotaKind, Refusal, TRANSACTIONS_TOPIC, Topic, is_internal_topic,
};
use crate::metrics::ProducePhases;
use crate::quorum::{NOT_YET, Quorum, VoterAction, VoterChange};
use crate::replica::Replicas;
use crate::security::{Permissions, Resource};
use crate::transaction_coordinator::TransactionCoordinator;

/// For work on the side of a request that has no timeout of its own. The client then asks again.
pub(super) const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(3);
/// How many changes of one request are with the controller at a time.
const CHANGES_AT_ONCE: usize = 512;
const CATCH_UP_TIMEOUT: Duration = Duration::from_millis(500);
const VOTER_PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct Broker {
    pub(crate) config: Arc<Config>,
    pub(crate) quorum: Quorum,
    pub(crate) replicas: Arc<Replicas>,
    pub(crate) groups: Coordinator,
    pub(crate) transactions: Arc<TransactionCoordinator>,
    pub(crate) broker_epoch: BrokerEpoch,
    pub(crate) background: Background,
    pub(crate) buffer_pool: BufferPool,
    pub(super) unread_answers: Arc<Semaphore>,
    rate_limiter: RateLimiter,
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
        background: Background,
        open_files: usize,
    ) -> Self {
        Self {
            groups: Coordinator::new(Arc::clone(&config), Arc::clone(&replicas)),
            transactions: TransactionCoordinator::new(Arc::clone(&config), Arc::clone(&replicas), quorum.clone()),
            config,
            quorum,
            replicas,
            broker_epoch,
            background,
            buffer_pool: BufferPool::default(),
            unread_answers: Arc::new(Semaphore::new(UNREAD_BYTES)),
            rate_limiter: RateLimiter::default(),
            open_files: Arc::new(Semaphore::new(open_files)),
            producers_started: AtomicU32::new(0),
            produced_messages: AtomicU64::new(0),
            produced_bytes: AtomicU64::new(0),
            fetched_bytes: AtomicU64::new(0),
            produce_phases: ProducePhases::new(),
        }
    }

    /// By the ACLs as they are now, so a request that has waited asks again.
    pub(super) fn permissions<'a>(&'a self, call: &'a Call) -> Permissions<'a> {
        Permissions::new(&call.caller.principal, self.config.authorizer.as_ref(), || self.replicas.image())
    }

    pub(super) fn check_cluster(&self, call: &Call, operation: Operation) -> Result<(), Refusal> {
        Ok(self.permissions(call).check(operation, Resource::Cluster)?)
    }

    pub(super) fn quota(&self, call: &Call, kind: QuotaKind) -> Option<Quota> {
        let found = self.replicas.image().quotas.of(&call.caller.principal.user, &call.caller.client_id, kind);
        found.map(|(shared_by, bytes_per_second)| Quota { shared_by, kind, bytes_per_second })
    }

    /// Counts bytes towards a quota, and mutes the connection while that is exceeded. Gives the throttle time.
    pub(super) fn throttle_ms(&self, call: &Call, quota: Option<&Quota>, size_bytes: usize) -> i32 {
        let Some((quota, now)) = quota.map(|quota| (quota, Instant::now())) else { return 0 };
        let wait_ms = self.rate_limiter.charge(quota, size_bytes, now).as_millis();
        call.caller.mute_until(now + Duration::from_millis(wait_ms as u64));
        wait_ms as i32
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
        wanted: impl IntoIterator<Item = Result<Command, Refusal>>,
        limit: Duration,
    ) -> Vec<Result<(), Refusal>> {
        self.change_some(wanted.into_iter().map(|command| command.map(Some)), limit).await
    }

    /// Likewise, where `None` is a change that needs no more than its checks.
    pub(super) async fn change_some(
        &self,
        wanted: impl IntoIterator<Item = Result<Option<Command>, Refusal>>,
        limit: Duration,
    ) -> Vec<Result<(), Refusal>> {
        let (mut outcomes, mut places, mut commands) = (Vec::new(), Vec::new(), Vec::new());
        for (place, command) in wanted.into_iter().enumerate() {
            outcomes.push(match command {
                Ok(Some(_)) if commands.len() == limits::CHANGES => Err(limits::too_much()),
                Ok(Some(command)) => {
                    places.push(place);
                    commands.push(command);
                    Ok(())
                }
                other => other.map(drop),
            });
        }
        let (deadline, mut commands, mut latest) =
            (Instant::now() + limit.max(CONTROLLER_TIMEOUT), commands.into_iter(), None);
        let left = || deadline.saturating_duration_since(Instant::now());
        for places in places.chunks(CHANGES_AT_ONCE) {
            let mut some: Vec<_> = commands.by_ref().take(places.len()).collect();
            let versions = match some.len() {
                _ if left().is_zero() => Err(ResponseError::RequestTimedOut.into()),
                1 => Ok(vec![self.quorum.change(some.remove(0), left()).await]),
                _ => self.quorum.change_all(some, left()).await,
            };
            for (place, version) in
                places.iter().zip(versions.unwrap_or_else(|refusal| vec![Err(refusal); places.len()]))
            {
                outcomes[*place] = version.map(|version| latest = latest.max(Some(version)));
            }
        }
        if let Some(version) = latest {
            self.reach(version, left()).await;
        }
        outcomes
    }

    /// Has the controller make a change, and waits until this node shows it.
    pub(super) async fn change(&self, command: Command, limit: Duration) -> Result<(), Refusal> {
        let limit = limit.max(CONTROLLER_TIMEOUT);
        self.reach(self.quorum.change(command, limit).await?, limit).await;
        Ok(())
    }

    /// Waits up to `timeout` for a node that is still starting or catching up.
    pub(super) async fn change_voters(&self, change: VoterChange, timeout: Duration) -> Result<(), Refusal> {
        if !matches!(change.action, VoterAction::Lead)
            && self.replicas.image().feature_level(Feature::KraftVersion) == 0
        {
            return Err(Refusal::new(
                ResponseError::UnsupportedVersion,
                "the voters cannot change while kraft.version is 0",
            ));
        }
        let (began, limit) = (Instant::now(), CONTROLLER_TIMEOUT + 4 * self.config.election_timeout);
        loop {
            match self.quorum.change_voters(change, limit).await {
                Err(refusal) if refusal.is(NOT_YET) && began.elapsed() < timeout => sleep(VOTER_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    /// Any broker takes admin requests. Naming the quorum's leader saves them a hop.
    pub(super) fn admin_node(&self, image: &Image) -> NodeId {
        self.quorum.leader_id().filter(|id| image.is_active(*id)).unwrap_or(self.config.node_id)
    }

    /// Creates one of the coordinators' topics, the first time that it is needed.
    pub(super) async fn make_sure_of(&self, internal_topic: &str) {
        if self.replicas.image().topic_named(internal_topic).is_none()
            && let Some(Err(refusal)) = self.create_by_default(&[internal_topic]).await.pop()
        {
            tracing::warn!("cannot create {internal_topic}: {refusal}");
        }
    }

    /// Creates topics that a client has only named, in the shape that the settings give.
    pub(super) async fn create_by_default(&self, names: &[&str]) -> Vec<Result<(), Refusal>> {
        let commands: Vec<_> = names.iter().map(|name| Ok(self.default_creation(name))).collect();
        let mut outcomes = self.change_each(commands, CONTROLLER_TIMEOUT).await;
        let exists = |outcome: &Result<(), Refusal>| {
            outcome.as_ref().is_err_and(|why| why.is(ResponseError::TopicAlreadyExists))
        };
        if outcomes.iter().any(exists) {
            self.catch_up().await;
            outcomes.iter_mut().filter(|outcome| exists(outcome)).for_each(|outcome| *outcome = Ok(()));
        }
        outcomes
    }

    fn default_creation(&self, name: &str) -> Command {
        let (config, mut configs) = (&self.config, BTreeMap::new());
        let internal = [(OFFSETS_TOPIC, config.offsets_topic), (TRANSACTIONS_TOPIC, config.transactions_topic)];
        let placement = match internal.into_iter().find(|(own, _)| *own == name) {
            Some((_, topic)) => {
                configs.insert("cleanup.policy".to_owned(), "compact".to_owned());
                configs.insert("segment.bytes".to_owned(), topic.segment_bytes.to_string());
                let brokers = self.replicas.image().brokers().count().try_into().unwrap_or(u16::MAX);
                Placement::Spread { partitions: topic.partitions, replication: topic.replication.min(brokers) }
            }
            None => {
                Placement::Spread { partitions: config.default_partitions, replication: config.default_replication }
            }
        };
        let id = TopicId(Uuid::new_v4());
        Command::CreateTopic(NewTopic { id, name: name.to_owned(), placement, configs, validate_only: false })
    }
}

/// Call [`Broker::catch_up`] before taking the image.
pub(super) fn topic_in<'a>(image: &'a Image, name: &str) -> Result<&'a Arc<Topic>, Refusal> {
    image
        .topic_named(name)
        .ok_or_else(|| Refusal::new(ResponseError::UnknownTopicOrPartition, "the topic does not exist"))
}

/// Likewise, for a topic that an admin request may change.
pub(super) fn users_topic_in<'a>(image: &'a Image, name: &str) -> Result<&'a Arc<Topic>, Refusal> {
    if is_internal_topic(name) {
        return Err(Refusal::new(ResponseError::InvalidTopicException, "an internal topic cannot be changed"));
    }
    topic_in(image, name)
}

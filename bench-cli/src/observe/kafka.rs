//! What a cluster tells about itself over the Kafka protocol. Nothing is asked that it does not advertise.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use chronik_broker::metrics::ADDRESSES_SETTING;
use chronik_client::{Client, Error, Metadata, Resource};
use chronik_results::Compression;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{DescribeQuorumResponse, FetchRequest, FindCoordinatorRequest, ProduceRequest};

use super::denials::Denials;
use super::elections::QuorumReading;
use super::leaders::Leader;
use super::membership::{Replicas, View};
use super::voters::Description;

const MOST_WITNESSES: usize = 5;
/// Of the broker and of the topic. Where both have one, the topic's holds. The last is no matter of durability.
const SETTINGS: [&str; 10] = [
    "cleanup.policy",
    "log.flush.before.ack",
    "log.flush.interval.messages",
    "log.flush.interval.ms",
    "flush.messages",
    "flush.ms",
    "min.insync.replicas",
    "unclean.leader.election.enable",
    "write.caching",
    ADDRESSES_SETTING,
];

#[derive(Debug, Default)]
pub(super) struct Survey {
    pub(super) durability: BTreeMap<String, String>,
    /// Each node's metrics, as `host:port`.
    pub(super) metrics: BTreeMap<i32, String>,
    pub(super) denials: Denials,
    /// The broker has not heard of the topic yet.
    lacks_topic: bool,
}

/// One broker's metadata.
#[derive(Debug)]
pub(super) struct Reading {
    pub(super) leaders: Vec<Leader>,
    pub(super) view: View,
}

pub(super) struct Kafka {
    client: Client,
    /// The one to ask is first.
    addresses: Vec<String>,
    /// It answered when it was last asked.
    has_answered: bool,
    topics: Vec<String>,
    /// Each one's address, as last listed.
    brokers: BTreeMap<i32, String>,
    /// Then it is not asked for again, as a cluster logs each denial.
    pub(super) is_quorum_denied: bool,
    /// What a new connection took, with its handshake and its login.
    pub(super) connecting_time: Duration,
    /// Those that librdkafka silently leaves out, for what the broker does not advertise.
    pub(super) unusable_codecs: Vec<Compression>,
}

fn is_loopback(address: &str) -> bool {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn quorum_in(response: &DescribeQuorumResponse) -> Option<Description> {
    let state = response.topics.first()?.partitions.first().filter(|state| state.error_code == 0)?;
    let quorum = QuorumReading {
        term: state.leader_epoch.try_into().ok()?,
        leader: Some(state.leader_id.0).filter(|id| *id >= 0),
        committed: Some(state.high_watermark.try_into().ok()?),
    };
    Some(Description { quorum, voters: state.current_voters.iter().map(|voter| voter.replica_id.0).collect() })
}

impl Kafka {
    pub(super) fn new(client: Client, servers: &str, topics: &[String]) -> Self {
        Self {
            client,
            addresses: servers.split(',').map(str::to_owned).collect(),
            has_answered: true,
            topics: topics.to_vec(),
            brokers: BTreeMap::new(),
            is_quorum_denied: false,
            connecting_time: Duration::ZERO,
            unusable_codecs: Vec::new(),
        }
    }

    /// Keeps the broker that last answered. One that failed, or was given up, goes to the back.
    fn choose_broker(&mut self) {
        if !std::mem::take(&mut self.has_answered) {
            self.addresses.rotate_left(1);
        }
    }

    async fn metadata(&mut self) -> Option<Metadata> {
        for _ in 0..self.addresses.len() {
            self.choose_broker();
            if let Ok(metadata) = self.client.metadata_from(&self.addresses[0], Some(&self.topics)).await {
                self.has_answered = true;
                self.brokers.clone_from(&metadata.brokers);
                return Some(metadata);
            }
        }
        None
    }

    pub(super) async fn survey(&mut self) -> Option<Survey> {
        let brokers = self.metadata().await?.brokers;
        self.addresses.extend(brokers.values().cloned());
        self.try_connection().await;
        let mut survey = None;
        for (id, address) in brokers {
            survey = self.ask_settings(id, &address).await.or(survey);
            if survey.as_ref().is_some_and(|survey| !survey.lacks_topic) {
                break;
            }
        }
        survey
    }

    async fn try_connection(&mut self) {
        let began = Instant::now();
        let Ok(connection) = self.client.connector().connect(&self.addresses[0]).await else { return };
        self.connecting_time = began.elapsed();
        let takes_zstd =
            connection.version_of::<ProduceRequest>() >= Some(7) && connection.version_of::<FetchRequest>() >= Some(10);
        self.unusable_codecs.extend((!takes_zstd).then_some(Compression::Zstd));
        self.unusable_codecs
            .extend(connection.version_of::<FindCoordinatorRequest>().is_none().then_some(Compression::Lz4));
    }

    /// One for each of a few brokers, which asks that broker only.
    pub(super) fn witnesses(&self) -> Vec<Self> {
        let count = if self.brokers.len() < 2 { 0 } else { MOST_WITNESSES };
        self.brokers.values().take(count).map(|address| Self::new(self.client.clone(), address, &self.topics)).collect()
    }

    /// Another that asks the same brokers, and waits for its own answers.
    pub(super) fn twin(&self) -> Self {
        Self::new(self.client.clone(), &self.addresses.join(","), &self.topics)
    }

    /// Where the nodes of this moment have their metrics.
    pub(super) async fn nodes(&self) -> Option<BTreeMap<i32, String>> {
        let (id, address) = fastrand::choice(&self.brokers)?;
        Some(self.ask_settings(*id, address).await?.metrics)
    }

    async fn ask_settings(&self, id: i32, address: &str) -> Option<Survey> {
        let mut survey = Survey::default();
        let topic = self.topics.first().map(|name| Resource::Topic(name));
        for resource in [Resource::Broker(id)].into_iter().chain(topic) {
            match self.client.settings(address, resource, Some(&SETTINGS)).await {
                Ok(settings) => survey.durability.extend(settings),
                Err(Error::Broker { error, .. }) => match error {
                    ResponseError::TopicAuthorizationFailed => survey.denials.topic = self.topics.first().cloned(),
                    ResponseError::ClusterAuthorizationFailed => survey.denials.has_brokers = true,
                    ResponseError::UnknownTopicOrPartition => survey.lacks_topic = true,
                    _ => {}
                },
                Err(_) => return None,
            }
        }
        let listed = survey.durability.remove(ADDRESSES_SETTING).unwrap_or_default();
        let node = |item: &str| item.split_once('@').and_then(|(id, at)| Some((id.parse().ok()?, at.to_owned())));
        // Another machine's loopback address would lead to something else on this one.
        let metrics = listed.split(',').filter_map(node).filter(|(_, at)| is_loopback(address) || !is_loopback(at));
        Some(Survey { metrics: metrics.collect(), ..survey })
    }

    /// The brokers, and the leader and the replicas of each partition of the topics.
    pub(super) async fn read(&mut self) -> Option<Reading> {
        let asked_at = Instant::now();
        let mut metadata = self.metadata().await?;
        let (mut leaders, mut partitions) = (Vec::new(), BTreeMap::new());
        for (topic, name) in self.topics.iter().enumerate() {
            let Some(told) = metadata.topics.remove(name) else { continue };
            for (partition, found) in told.partitions {
                let (node, epoch) = (found.leader, found.epoch);
                leaders.push(Leader { topic, partition, node, epoch, has_one_replica: found.replicas == 1 });
                let replicas = Replicas { epoch, assigned: found.assigned, in_sync: found.in_sync };
                partitions.insert((topic, told.id, partition), replicas);
            }
        }
        let from = self.addresses[0].clone();
        let view = View { from, asked_at, answered_at: Instant::now(), brokers: metadata.brokers, partitions };
        Some(Reading { leaders, view })
    }

    /// Asks the next broker if one cannot be reached. One that has no answer is not the first to be asked next time.
    pub(super) async fn describe_quorum(&mut self) -> Option<Description> {
        if self.is_quorum_denied {
            return None;
        }
        for _ in 0..self.addresses.len() {
            self.choose_broker();
            match self.client.call(&self.addresses[0], &crate::quorum::describe_request(), 0..=2).await {
                Ok(response) => {
                    self.is_quorum_denied = response.error_code == ResponseError::ClusterAuthorizationFailed.code();
                    let description = quorum_in(&response);
                    self.has_answered = description.is_some();
                    return description;
                }
                Err(error) if error.is_retriable() => {}
                Err(_) => {
                    self.has_answered = true;
                    return None;
                }
            }
        }
        None
    }
}

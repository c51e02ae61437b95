//! What a cluster tells about itself over the Kafka protocol. Nothing is asked that it does not advertise.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use chronik_broker::metrics::ADDRESSES_SETTING;
use chronik_results::{Compression, Warning};
use chronik_wire::client::Connection;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    DescribeConfigsRequest, DescribeQuorumRequest, FetchRequest, FindCoordinatorRequest, MetadataRequest,
    MetadataResponse, ProduceRequest, TopicName,
};
use kafka_protocol::protocol::StrBytes;

use super::leaders::Leader;
use super::tally::QuorumReading;
use crate::driver::rdkafka::Admin;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const MOST_WITNESSES: usize = 5;
/// Of the broker and of the topic. Where both have one, the topic's holds.
const DURABILITY_SETTINGS: [&str; 9] = [
    "cleanup.policy",
    "log.flush.before.ack",
    "log.flush.interval.messages",
    "log.flush.interval.ms",
    "flush.messages",
    "flush.ms",
    "min.insync.replicas",
    "unclean.leader.election.enable",
    "write.caching",
];

#[derive(Debug, Default)]
pub(super) struct Survey {
    pub(super) durability: BTreeMap<String, String>,
    /// Each node's metrics, as `host:port`.
    pub(super) metrics: BTreeMap<i32, String>,
    /// Whether DescribeConfigs was denied on the topic, and on the cluster.
    is_topic_denied: bool,
    is_cluster_denied: bool,
    /// The broker has not heard of the topic yet.
    lacks_topic: bool,
}

impl Survey {
    /// For a listener with TLS or SASL. Only the topic is described.
    pub(super) fn through_library(admin: &Admin, topic: &str, timeout: Duration) -> Self {
        match admin.topic_settings(topic, timeout) {
            Ok(mut durability) => {
                durability.retain(|name, _| DURABILITY_SETTINGS.contains(&name.as_str()));
                Self { durability, ..Self::default() }
            }
            Err(error) => Self { is_topic_denied: error.is_denial(), ..Self::default() },
        }
    }

    pub(super) fn denial(&self, topic: &str) -> Option<Warning> {
        let on_topic = format!("topic `{topic}` (TOPIC_AUTHORIZATION_FAILED)");
        let on_cluster = "the cluster (CLUSTER_AUTHORIZATION_FAILED)";
        let (resources, lacking) = match (self.is_topic_denied, self.is_cluster_denied) {
            (false, false) => return None,
            (false, true) => (on_cluster.to_owned(), "the brokers' flush settings"),
            (true, false) => (on_topic, "the topic's durability settings and cleanup.policy"),
            (true, true) => (format!("{on_topic} and {on_cluster}"), "the durability settings and cleanup.policy"),
        };
        let message = format!(
            "DescribeConfigs was denied on {resources}, so the result lacks {lacking}, and `compare` cannot tell whether \
             they changed. Ask the cluster's operator for that permission."
        );
        Some(Warning::new("settings_denied", message))
    }
}

pub(super) struct Kafka {
    /// The next to try is first.
    addresses: Vec<String>,
    topics: Vec<StrBytes>,
    connection: Option<Connection>,
    /// Each one's id and address, as last listed.
    brokers: Vec<(i32, String)>,
    /// Those that librdkafka silently leaves out, for what the broker does not advertise.
    pub(super) unusable_codecs: Vec<Compression>,
}

fn is_loopback(address: &str) -> bool {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn listed_brokers(metadata: &MetadataResponse) -> Vec<(i32, String)> {
    let address =
        |host: &str, port| if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    metadata.brokers.iter().map(|broker| (broker.node_id.0, address(&broker.host, broker.port))).collect()
}

impl Kafka {
    pub(super) fn new(servers: &str, topics: &[String]) -> Self {
        let topics = topics.iter().map(|topic| topic.clone().into()).collect();
        Self {
            addresses: servers.split(',').map(str::to_owned).collect(),
            topics,
            connection: None,
            brokers: Vec::new(),
            unusable_codecs: Vec::new(),
        }
    }

    /// A connection is put back only after use, so that one that failed or was cancelled is dropped.
    async fn take_connection(&mut self) -> Option<Connection> {
        for _ in 0..self.addresses.len() {
            if self.connection.is_none() {
                self.addresses.rotate_left(1);
                self.connection = Connection::open(self.addresses.last()?).await.ok();
            }
        }
        self.connection.take()
    }

    async fn metadata(&self, connection: &mut Connection) -> Option<MetadataResponse> {
        let topics =
            self.topics.iter().map(|name| MetadataRequestTopic::default().with_name(Some(TopicName(name.clone()))));
        // Before version 4 there is no such field, and only its default can be sent.
        let creates = connection.version_of::<MetadataRequest>()? < 4;
        let request =
            MetadataRequest::default().with_topics(Some(topics.collect())).with_allow_auto_topic_creation(creates);
        connection.call(&request).await.ok()
    }

    pub(super) async fn survey(&mut self) -> Option<Survey> {
        let mut connection = self.take_connection().await?;
        let takes_zstd =
            connection.version_of::<ProduceRequest>() >= Some(7) && connection.version_of::<FetchRequest>() >= Some(10);
        self.unusable_codecs.extend((!takes_zstd).then_some(Compression::Zstd));
        self.unusable_codecs
            .extend(connection.version_of::<FindCoordinatorRequest>().is_none().then_some(Compression::Lz4));
        let brokers = listed_brokers(&self.metadata(&mut connection).await?);
        self.brokers.clone_from(&brokers);
        connection.version_of::<DescribeConfigsRequest>()?;
        self.connection = Some(connection);
        self.addresses.extend(brokers.iter().map(|(_, address)| address.clone()));
        let mut survey = None;
        for (id, address) in brokers {
            survey = self.ask_settings(id, &address).await.or(survey);
            if survey.as_ref().is_some_and(|survey| !survey.lacks_topic) {
                break;
            }
        }
        survey
    }

    /// One for each of a few brokers, which asks that broker only.
    pub(super) fn witnesses(&self) -> Vec<Self> {
        let topics: Vec<_> = self.topics.iter().map(ToString::to_string).collect();
        let count = if topics.is_empty() || self.brokers.len() < 2 { 0 } else { MOST_WITNESSES };
        self.brokers.iter().take(count).map(|(_, address)| Self::new(address, &topics)).collect()
    }

    /// Where the nodes of this moment have their metrics.
    pub(super) async fn nodes(&self) -> Option<BTreeMap<i32, String>> {
        let (id, address) = fastrand::choice(&self.brokers)?;
        Some(self.ask_settings(*id, address).await?.metrics)
    }

    /// A broker describes only itself.
    async fn ask_settings(&self, id: i32, address: &str) -> Option<Survey> {
        let keys: Vec<StrBytes> = DURABILITY_SETTINGS.into_iter().chain([ADDRESSES_SETTING]).map(Into::into).collect();
        let resources =
            [(BROKER, id.to_string().into())].into_iter().chain(self.topics.first().cloned().map(|name| (TOPIC, name)));
        let resources = resources.map(|(kind, name)| {
            let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(name);
            resource.with_configuration_keys(Some(keys.clone()))
        });
        let request = DescribeConfigsRequest::default().with_resources(resources.collect());
        let mut results = Connection::open(address).await.ok()?.call(&request).await.ok()?.results;
        let has = |error: ResponseError| results.iter().any(|result| result.error_code == error.code());
        let is_topic_denied = has(ResponseError::TopicAuthorizationFailed);
        let is_cluster_denied = has(ResponseError::ClusterAuthorizationFailed);
        let lacks_topic = has(ResponseError::UnknownTopicOrPartition);
        results.sort_by_key(|result| result.resource_type == TOPIC);
        let settings =
            results.into_iter().flat_map(|result| result.configs).filter(|config| keys.contains(&config.name));
        let mut durability: BTreeMap<_, _> =
            settings.filter_map(|config| Some((config.name.to_string(), config.value?.to_string()))).collect();

        let listed = durability.remove(ADDRESSES_SETTING).unwrap_or_default();
        let node = |item: &str| item.split_once('@').and_then(|(id, at)| Some((id.parse().ok()?, at.to_owned())));
        // Another machine's loopback address would lead to something else on this one.
        let metrics = listed.split(',').filter_map(node).filter(|(_, at)| is_loopback(address) || !is_loopback(at));
        Some(Survey { durability, metrics: metrics.collect(), is_topic_denied, is_cluster_denied, lacks_topic })
    }

    /// The leader of each partition of the topics, and the state of the quorum.
    pub(super) async fn read(&mut self, wants_quorum: bool) -> (Option<Vec<Leader>>, Option<QuorumReading>) {
        let Some(mut connection) = self.take_connection().await else { return (None, None) };
        let Some(metadata) = self.metadata(&mut connection).await else { return (None, None) };
        let mut leaders = Vec::new();
        let listed = metadata.topics.iter().filter_map(|topic| Some((&topic.name.as_ref()?.0, &topic.partitions)));
        let listed: BTreeMap<_, _> = listed.collect();
        for (topic, name) in self.topics.iter().enumerate() {
            leaders.extend(listed.get(name).copied().into_iter().flatten().map(|found| Leader {
                topic,
                partition: found.partition_index,
                node: found.leader_id.0,
                epoch: found.leader_epoch,
                has_one_replica: found.replica_nodes.len() == 1,
            }));
        }
        let leaders = Some(leaders).filter(|leaders| !leaders.is_empty());
        self.brokers = listed_brokers(&metadata);
        let mut quorum = None;
        if wants_quorum && connection.version_of::<DescribeQuorumRequest>().is_some() {
            let Ok(response) = connection.call(&crate::quorum::describe_request()).await else {
                return (leaders, None);
            };
            let state = response.topics.first().and_then(|topic| topic.partitions.first());
            quorum = state.filter(|state| state.error_code == 0).and_then(|state| {
                let (term, committed) = (state.leader_epoch.try_into().ok()?, state.high_watermark.try_into().ok()?);
                Some(QuorumReading {
                    term,
                    leader: Some(state.leader_id.0).filter(|id| *id >= 0),
                    committed: Some(committed),
                })
            });
        }
        self.connection = Some(connection);
        (leaders, quorum)
    }
}

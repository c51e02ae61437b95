//! Every effective setting of a run.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Produce,
    Consume,
    RoundTrip,
    Metadata,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Acks {
    #[serde(rename = "0")]
    None,
    #[default]
    #[serde(rename = "1")]
    Leader,
    #[serde(rename = "all")]
    All,
}

impl Acks {
    /// As `--acks` and Kafka's clients spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "0",
            Self::Leader => "1",
            Self::All => "all",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KeyPattern {
    #[default]
    Random,
    Sequential,
    Fixed,
    None,
    Zipf,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PayloadPattern {
    #[default]
    Random,
    Zeros,
    Text,
}

/// What a run in metadata mode creates and deletes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MetadataKind {
    #[default]
    Topic,
    Acl,
    Quota,
    Scram,
    Config,
}

impl MetadataKind {
    /// As `--metadata-kind` spells it.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Topic => "topic",
            Self::Acl => "acl",
            Self::Quota => "quota",
            Self::Scram => "scram",
            Self::Config => "config",
        }
    }

    /// For a sentence, in the plural.
    pub fn things(self) -> &'static str {
        match self {
            Self::Topic => "topics",
            Self::Acl => "ACLs",
            Self::Quota => "quotas",
            Self::Scram => "SCRAM users",
            Self::Config => "broker settings",
        }
    }
}

/// The client library whose defaults and behaviour a run takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Like {
    Java,
    Librdkafka,
}

impl Like {
    /// As `--like` spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Java => "java",
            Self::Librdkafka => "librdkafka",
        }
    }
}

/// How the consumers of a group share its partitions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GroupProtocol {
    #[default]
    Classic,
    /// KIP-848.
    Consumer,
    /// KIP-932.
    Share,
}

impl GroupProtocol {
    /// As `--group-protocol` spells it.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
            Self::Share => "share",
        }
    }
}

/// The cluster that a run starts for itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LocalCluster {
    pub nodes: u16,
    /// Dedicated controllers; 0 when every node is broker and controller.
    pub controllers: u16,
    /// The settings that the user gave.
    pub broker_config: BTreeMap<String, String>,
    pub broker_bin: Option<String>,
    /// The version of Apache Kafka, or its folder, as it was given.
    pub kafka: Option<String>,
    /// The JVM options that the user gave.
    pub kafka_jvm: Vec<String>,
    /// As `--security` spells it.
    pub security: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Workload {
    /// From a workload file.
    pub name: Option<String>,
    pub mode: Mode,
    pub driver: String,
    pub like: Option<Like>,
    /// `None` is topics, and any other mode.
    pub metadata_kind: Option<MetadataKind>,
    pub topic: String,
    /// How many topics carry the load.
    pub topics: u32,
    /// Per topic. `None` is the cluster's choice, until the topic has been seen.
    pub partitions: Option<u32>,
    pub replication_factor: Option<u16>,
    /// For topics that the run creates.
    #[serde(serialize_with = "crate::secret::serialize_hidden")]
    pub topic_config: BTreeMap<String, String>,
    pub concurrency: u64,
    /// Per topic.
    pub producers: u16,
    /// Groups that each read all of a topic, if the run reads back.
    pub subscriptions: u16,
    /// Per subscription.
    pub consumers: u16,
    /// The mean, where sizes vary.
    pub message_size: u64,
    /// Each size in bytes with its weight. Empty if all messages have one size.
    pub size_distribution: Vec<(u64, u64)>,
    pub payload_file: Option<String>,
    /// The share of each payload that is random, with zeros after it.
    pub random_share: Option<f64>,
    /// How many different payloads there are.
    pub payload_pool: Option<u64>,
    /// Consumers wait until this much has been written; 0 is none.
    pub backlog_bytes: u64,
    /// The share of the backlog that has to be read before `duration_s` begins to count.
    pub backlog_drain: Option<f64>,
    /// This process's share, from 0. Rate, count and concurrency are those of all `shards` together.
    pub shard: Option<u32>,
    pub shards: Option<u32>,
    /// When the warm-up begins.
    pub start_at: Option<Timestamp>,
    /// Messages a second in total; 0 is a closed loop. Under a schedule, its mean.
    pub rate_limit: u64,
    /// As `--rate-schedule` takes it.
    pub rate_schedule: Option<String>,
    /// 0 is until interrupted, or until `message_count`.
    pub duration_s: f64,
    pub warmup_s: f64,
    /// 0 is no limit.
    pub message_count: u64,
    pub acks: Acks,
    pub idempotent: bool,
    pub compression: Compression,
    pub linger_ms: u64,
    pub batch_size: u64,
    pub request_timeout_ms: u64,
    pub message_timeout_ms: u64,
    pub key_pattern: KeyPattern,
    /// How many different keys there are, if that is bounded.
    pub keys: Option<u64>,
    pub zipf_exponent: Option<f64>,
    /// On each record, with the bytes of each one's value.
    pub headers: Option<u32>,
    pub header_size: Option<u64>,
    pub payload_pattern: PayloadPattern,
    /// The path of a file with one payload on each line.
    pub payload_lines: Option<String>,
    /// A transaction ends at whichever of these comes first.
    pub transaction_size: Option<u64>,
    pub transaction_time_s: Option<f64>,
    /// Of the transactions, from 0 to 1.
    pub abort_share: Option<f64>,
    /// If one was asked for. The consumers are then librdkafka's, whatever the driver.
    pub group_protocol: Option<GroupProtocol>,
    pub assignor: Option<String>,
    /// What each record costs a consumer.
    pub consumer_delay_s: Option<f64>,
    /// `None` is a fresh group for the run.
    pub consumer_group: Option<String>,
    /// The `group.id` of a client's file. It is never joined: a fresh group's name starts with it.
    pub group_prefix: Option<String>,
    /// Consumers are dealt their partitions, and join no group.
    pub assign: bool,
    pub auto_commit: bool,
    pub create_topic: bool,
    pub delete_topic_after: bool,
    pub validate: bool,
    pub max_failures: Option<u64>,
    pub local_cluster: Option<LocalCluster>,
    /// The name of a built-in scenario, or the path of a file.
    pub scenario: Option<String>,
    /// The path of `--client-config`, and the `-X` settings that are no secrets.
    pub client_config: Option<String>,
    pub client_overrides: BTreeMap<String, String>,
    /// What those gave for every client, under librdkafka's names.
    pub client_settings: BTreeMap<String, String>,
    /// What the client library was told. Empty where the mode has no such client.
    pub producer_settings: BTreeMap<String, String>,
    pub consumer_settings: BTreeMap<String, String>,
}

impl Workload {
    pub fn largest_message_bytes(&self) -> u64 {
        self.size_distribution.iter().map(|(bytes, _)| *bytes).fold(self.message_size, u64::max)
    }

    /// The name of each topic that carries the load.
    pub fn topic_names(&self) -> Vec<String> {
        match self.topics {
            0 | 1 => vec![self.topic.clone()],
            count => (0..count).map(|number| format!("{}-{number}", self.topic)).collect(),
        }
    }

    /// Whether the run reads back what it sends, and so stamps each payload.
    pub fn reads_back(&self) -> bool {
        self.mode == Mode::RoundTrip || (self.mode == Mode::Produce && self.validate)
    }
}

//! The flags that describe the load. Each is optional, so that files can fill in what was not typed.

use std::path::PathBuf;
use std::time::Duration;

use chronik_results::{Acks, Compression, KeyPattern, Like, MetadataKind, Mode, PayloadPattern};
use clap::Args;

use crate::plan::{DriverKind, METADATA_KINDS};
use crate::values::{Several, choice, count, duration, millis, portion, setting, several, size, size_distribution};

const MODES: [(&str, Mode); 4] = [
    ("produce", Mode::Produce),
    ("consume", Mode::Consume),
    ("round-trip", Mode::RoundTrip),
    ("metadata", Mode::Metadata),
];
const DRIVERS: [(&str, DriverKind); 2] =
    [(DriverKind::Rdkafka.name(), DriverKind::Rdkafka), (DriverKind::Native.name(), DriverKind::Native)];
const PROFILES: [(&str, Like); 2] = [("java", Like::Java), ("librdkafka", Like::Librdkafka)];
pub(crate) const ACKS: [(&str, Acks); 4] =
    [("0", Acks::None), ("1", Acks::Leader), ("-1", Acks::All), ("all", Acks::All)];
pub(crate) const CODECS: [(&str, Compression); 5] = [
    ("none", Compression::None),
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];
const KEYS: [(&str, KeyPattern); 4] = [
    ("random", KeyPattern::Random),
    ("sequential", KeyPattern::Sequential),
    ("fixed", KeyPattern::Fixed),
    ("none", KeyPattern::None),
];
const PAYLOADS: [(&str, PayloadPattern); 3] =
    [("random", PayloadPattern::Random), ("zeros", PayloadPattern::Zeros), ("text", PayloadPattern::Text)];

#[derive(Args, Clone, Default)]
#[group(id = "load")]
#[command(next_help_heading = "Load", allow_negative_numbers = true)]
pub(crate) struct LoadFlags {
    /// produce, consume, round-trip or metadata [default: produce]
    #[arg(short, long, value_parser = |text: &str| choice(text, &MODES))]
    pub(crate) mode: Option<Mode>,
    /// What --mode metadata creates and deletes: topic, acl, quota, scram or config [default: topic]
    #[arg(long, value_name = "KIND", value_parser = |text: &str| choice(text, &METADATA_KINDS))]
    pub(crate) metadata_kind: Option<MetadataKind>,
    /// Messages or metadata operations in flight; in consume, consumers [default: 64; with a rate, what fits in 64 MiB]
    #[arg(short, long, value_name = "N", value_parser = |text: &str| several(text, count))]
    pub(crate) concurrency: Option<Several<u64>>,
    /// Payload bytes, such as 256 or 1KiB [default: 1024]
    #[arg(short = 's', long, value_name = "SIZE", value_parser = |text: &str| several(text, size))]
    pub(crate) message_size: Option<Several<u64>>,
    /// The measured window; 0 is until interrupted [default: 60s; with -n, until the count]
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    pub(crate) duration: Option<Duration>,
    /// The same load before the window, not measured [default: 5s]
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    pub(crate) warmup_duration: Option<Duration>,
    /// Stop after exactly this many measured messages; 0 is no limit
    #[arg(short = 'n', long, value_name = "N", value_parser = count)]
    pub(crate) message_count: Option<u64>,
    /// Messages a second in total, on a fixed schedule [default: 0, as fast as acknowledgements allow]
    #[arg(long, value_name = "N", value_parser = |text: &str| several(text, count))]
    pub(crate) rate_limit: Option<Several<u64>>,
    /// Independent clients that share a topic's load [default: 1]
    #[arg(long, value_name = "N", value_parser = count)]
    pub(crate) producers: Option<u64>,
    /// Read back what is acknowledged, and report what is lost, duplicated, reordered or corrupt
    #[arg(long)]
    pub(crate) validate: bool,
    /// More failed messages than this is exit 1
    #[arg(long, value_name = "N", value_parser = count)]
    pub(crate) max_failures: Option<u64>,

    /// random, sequential, fixed or none [default: random]
    #[arg(long, value_name = "PATTERN", value_parser = |text: &str| choice(text, &KEYS), help_heading = "Messages")]
    pub(crate) key_pattern: Option<KeyPattern>,
    /// random, zeros or text [default: random]
    #[arg(long, value_name = "PATTERN", value_parser = |text: &str| choice(text, &PAYLOADS), help_heading = "Messages")]
    pub(crate) payload_pattern: Option<PayloadPattern>,
    /// Each payload is this file, repeated or cut to a size that is given
    #[arg(long, value_name = "FILE", conflicts_with = "random_share", help_heading = "Messages")]
    pub(crate) payload_file: Option<PathBuf>,
    /// This share of each payload is random, and the rest zeros
    #[arg(long, value_name = "PERCENT", value_parser = portion, help_heading = "Messages")]
    pub(crate) random_share: Option<f64>,
    /// Only this many different payloads
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Messages")]
    pub(crate) payload_pool: Option<u64>,
    /// Sizes with their weights, such as 100=9,1KiB-4KiB=1; a range stands for its middle
    #[arg(long, value_name = "LIST", value_parser = size_distribution, help_heading = "Messages")]
    pub(crate) size_distribution: Option<Several<(u64, u64)>>,

    /// Consumer groups that each read back all of a topic [default: 1]
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Reading back")]
    pub(crate) subscriptions: Option<u64>,
    /// Consumers in each of those groups [default: 1]
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Reading back")]
    pub(crate) consumers: Option<u64>,
    /// Consumers wait until this much is written; --duration counts from when they have caught up
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Reading back")]
    pub(crate) backlog: Option<u64>,
    /// How much of the backlog counts as caught up [default: 100%]
    #[arg(long, value_name = "PERCENT", value_parser = portion, help_heading = "Reading back")]
    pub(crate) backlog_drain: Option<f64>,

    /// Spread the load over this many topics, named TOPIC-0 and so on [default: 1]
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Topic")]
    pub(crate) topics: Option<u64>,
    /// Partitions of a topic that the run creates [default: the cluster's; local: 3]
    #[arg(short, long, value_name = "N", value_parser = |text: &str| several(text, count), help_heading = "Topic")]
    pub(crate) partitions: Option<Several<u64>>,
    /// Replicas of a topic that the run creates [default: the cluster's; local: up to 3]
    #[arg(short, long, value_name = "N", value_parser = count, help_heading = "Topic")]
    pub(crate) replication_factor: Option<u64>,
    /// A setting of a topic that the run creates; repeatable, and implies --create-topic
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting, help_heading = "Topic")]
    pub(crate) topic_config: Vec<(String, String)>,
    /// Create the topic if it is missing
    #[arg(long, help_heading = "Topic")]
    pub(crate) create_topic: bool,
    /// Delete the topic afterwards, if this run created it
    #[arg(long, help_heading = "Topic")]
    pub(crate) delete_topic_after: bool,

    /// java or librdkafka: that client's defaults and way of sending, under any flag or file
    #[arg(long, value_name = "CLIENT", value_parser = |text: &str| choice(text, &PROFILES), help_heading = "Client")]
    pub(crate) like: Option<Like>,
    /// rdkafka, or native, which needs far less CPU [default: rdkafka; native for over 1,000 clients]
    #[arg(long, value_name = "NAME", value_parser = |text: &str| choice(text, &DRIVERS), help_heading = "Client")]
    pub(crate) driver: Option<DriverKind>,
    /// 0, 1, -1 or all [default: 1]
    #[arg(long, allow_hyphen_values = true, value_parser = |text: &str| several(text, |one| choice(one, &ACKS)), help_heading = "Client")]
    pub(crate) acks: Option<Several<Acks>>,
    /// Have the broker store a retried message once, and in order; needs --acks all
    #[arg(long, help_heading = "Client")]
    pub(crate) idempotent: bool,
    /// none, gzip, snappy, lz4 or zstd [default: none]
    #[arg(long, value_name = "CODEC", value_parser = |text: &str| several(text, |one| choice(one, &CODECS)), help_heading = "Client")]
    pub(crate) compression: Option<Several<Compression>>,
    /// How long a batch waits for more messages [default: 0]
    #[arg(long, value_name = "MS", value_parser = millis, help_heading = "Client")]
    pub(crate) linger_ms: Option<u64>,
    /// The most bytes in a batch [default: 16384]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Client")]
    pub(crate) batch_size: Option<u64>,
    /// How long one request may take [default: 30000]
    #[arg(long, value_name = "MS", value_parser = millis, help_heading = "Client")]
    pub(crate) request_timeout_ms: Option<u64>,
    /// How long a message may take, with its retries [default: 60000]
    #[arg(long, value_name = "MS", value_parser = millis, help_heading = "Client")]
    pub(crate) message_timeout_ms: Option<u64>,
    /// The consumer group [default: a fresh one, removed afterwards]
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new(), help_heading = "Client")]
    pub(crate) consumer_group: Option<String>,
    /// Deal consumers their partitions, so that they need no permission on any group
    #[arg(long, help_heading = "Client")]
    pub(crate) assign: bool,
    /// Commit no offsets
    #[arg(long, help_heading = "Client")]
    pub(crate) disable_auto_commit: bool,

    /// What only files and other commands set.
    #[arg(skip)]
    pub(crate) implied: Implied,
}

#[derive(Clone, Default)]
pub(crate) struct Implied {
    pub(crate) name: Option<String>,
    /// The `group.id` of a file.
    pub(crate) group_prefix: Option<String>,
    /// Idempotence, wherever acks is all.
    pub(crate) is_idempotent: bool,
    /// Without a rate or a concurrency, as much is in flight as with a rate.
    pub(crate) is_unthrottled: bool,
    /// Without a rate, the run searches for one.
    pub(crate) finds_rate: bool,
    /// What each producer may have in flight.
    pub(crate) buffer_bytes: Option<u64>,
    /// A lower default for the concurrency.
    pub(crate) most_in_flight: Option<u64>,
    /// The size of the payload file.
    pub(crate) payload_bytes: Option<u64>,
}

impl LoadFlags {
    /// These flags, with `under` for what they leave open.
    pub(crate) fn over(mut self, mut under: Self) -> Self {
        // One way to give sizes, contents or an end replaces the others.
        if self.message_size.is_some() {
            under.size_distribution = None;
        }
        if self.payload_pattern.is_some() || self.payload_file.is_some() || self.random_share.is_some() {
            (under.payload_file, under.random_share, under.payload_pool) = (None, None, None);
        }
        if self.message_count.is_some_and(|count| count > 0) {
            under.duration = None;
        }
        // Whoever shortens a file's run does not mean to wait out its warm-up.
        if self.duration.is_some_and(|duration| !duration.is_zero()) || self.message_count.is_some() {
            under.warmup_duration = under
                .warmup_duration
                .map(|warmup| warmup.min(self.duration.unwrap_or(crate::config::resolve::DEFAULT_WARMUP)));
        }
        if self.mode.is_some_and(|mode| mode != Mode::RoundTrip) && !self.validate {
            (under.subscriptions, under.consumers, under.backlog, under.backlog_drain) = (None, None, None, None);
        }
        macro_rules! fill {
            ($($($field:ident).+),*) => { $(self.$($field).+ = self.$($field).+.or(under.$($field).+);)* };
        }
        fill!(mode, concurrency, message_size, duration, warmup_duration, message_count, rate_limit, producers);
        fill!(metadata_kind);
        fill!(max_failures, key_pattern, payload_pattern, payload_file, random_share, payload_pool, size_distribution);
        fill!(
            subscriptions,
            consumers,
            backlog,
            backlog_drain,
            topics,
            partitions,
            replication_factor,
            acks,
            compression
        );
        fill!(
            driver,
            linger_ms,
            batch_size,
            request_timeout_ms,
            message_timeout_ms,
            consumer_group,
            like,
            implied.group_prefix,
            implied.name,
            implied.buffer_bytes
        );
        self.topic_config.splice(0..0, under.topic_config);
        self.create_topic |= under.create_topic;
        self.disable_auto_commit |= under.disable_auto_commit;
        self.implied.is_idempotent |= under.implied.is_idempotent;
        self.implied.is_unthrottled |= under.implied.is_unthrottled;
        self.implied.finds_rate |= under.implied.finds_rate;
        self
    }
}

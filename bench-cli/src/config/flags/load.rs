//! The flags that describe the load. Each is optional, so that files can fill in what was not typed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use chronik_results::{Acks, Compression, GroupProtocol, KeyPattern, Like, MetadataKind, Mode, PayloadPattern};
use clap::Args;

use crate::config::payload_lines::LineSizes;
use crate::config::rate_schedule;
use crate::plan::{Assignor, DriverKind, METADATA_KINDS, Schedule};
use crate::values::{
    Several, choice, count, duration, millis, portion, setting, several, share, size, size_distribution,
};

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
const KEYS: [(&str, KeyPattern); 5] = [
    ("random", KeyPattern::Random),
    ("sequential", KeyPattern::Sequential),
    ("fixed", KeyPattern::Fixed),
    ("none", KeyPattern::None),
    ("zipf", KeyPattern::Zipf),
];
pub(crate) const PROTOCOLS: [(&str, GroupProtocol); 3] = [
    (GroupProtocol::Classic.as_str(), GroupProtocol::Classic),
    (GroupProtocol::Consumer.as_str(), GroupProtocol::Consumer),
    (GroupProtocol::Share.as_str(), GroupProtocol::Share),
];
pub(crate) const ASSIGNORS: [(&str, Assignor); 4] = [
    (Assignor::Range.name(), Assignor::Range),
    (Assignor::RoundRobin.name(), Assignor::RoundRobin),
    (Assignor::CooperativeSticky.name(), Assignor::CooperativeSticky),
    (Assignor::Uniform.name(), Assignor::Uniform),
];
const PAYLOADS: [(&str, PayloadPattern); 3] =
    [("random", PayloadPattern::Random), ("zeros", PayloadPattern::Zeros), ("text", PayloadPattern::Text)];

const OTHER_PAYLOADS: [&str; 6] =
    ["message_size", "size_distribution", "payload_pattern", "payload_file", "random_share", "payload_pool"];

fn exponent(text: &str) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number| *number > 0.0 && *number <= 10.0);
    number.ok_or_else(|| "give a number above 0 and up to 10, such as 0.99".to_owned())
}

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
    /// Rates that hold or ramp, each for a time, such as 10k:30s,10k-50k:1m,50k:30s. It repeats in a longer --duration
    #[arg(long, value_name = "LIST", value_parser = rate_schedule::parse, conflicts_with = "rate_limit")]
    pub(crate) rate_schedule: Option<Arc<Schedule>>,
    /// Independent clients that share a topic's load [default: 1]
    #[arg(long, value_name = "N", value_parser = count)]
    pub(crate) producers: Option<u64>,
    /// Read back what is acknowledged, and report what is lost, duplicated, reordered or corrupt
    #[arg(long)]
    pub(crate) validate: bool,
    /// More failed messages than this is exit 1
    #[arg(long, value_name = "N", value_parser = count)]
    pub(crate) max_failures: Option<u64>,

    /// random, sequential, zipf, fixed or none [default: random]
    #[arg(long, value_name = "PATTERN", value_parser = |text: &str| choice(text, &KEYS), help_heading = "Messages")]
    pub(crate) key_pattern: Option<KeyPattern>,
    /// Only this many different keys; 0 is no limit [default: 0; for zipf, 10000]
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Messages")]
    pub(crate) keys: Option<u64>,
    /// With zipf, the key of rank r is drawn in proportion to 1/r^S [default: 1]
    #[arg(long, value_name = "S", value_parser = exponent, help_heading = "Messages")]
    pub(crate) zipf_exponent: Option<f64>,
    /// Headers on each record [default: 0]
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Messages")]
    pub(crate) headers: Option<u64>,
    /// The bytes of each header's value [default: 16]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Messages")]
    pub(crate) header_size: Option<u64>,
    /// random, zeros or text [default: random]
    #[arg(long, value_name = "PATTERN", value_parser = |text: &str| choice(text, &PAYLOADS), help_heading = "Messages")]
    pub(crate) payload_pattern: Option<PayloadPattern>,
    /// Each payload is this file, repeated or cut to a size that is given
    #[arg(long, value_name = "FILE", conflicts_with = "random_share", help_heading = "Messages")]
    pub(crate) payload_file: Option<PathBuf>,
    /// Each line of this file is a payload, such as a JSON event
    #[arg(long, value_name = "FILE", conflicts_with_all = OTHER_PAYLOADS, help_heading = "Messages")]
    pub(crate) payload_lines: Option<PathBuf>,
    /// This share of each payload is random, and the rest zeros
    #[arg(long, value_name = "PERCENT", value_parser = portion, help_heading = "Messages")]
    pub(crate) random_share: Option<f64>,
    /// Only this many different payloads
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Messages")]
    pub(crate) payload_pool: Option<u64>,
    /// Sizes with their weights, such as 100=9,1KiB-4KiB=1; a range stands for its middle
    #[arg(long, value_name = "LIST", value_parser = size_distribution, help_heading = "Messages")]
    pub(crate) size_distribution: Option<Several<(u64, u64)>>,

    /// Write in transactions of this many messages, and read committed. Implies --acks all and --idempotent
    #[arg(long, value_name = "N", value_parser = count, help_heading = "Transactions")]
    pub(crate) transaction_size: Option<u64>,
    /// Likewise, but each transaction ends this long after its first message
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Transactions")]
    pub(crate) transaction_time: Option<Duration>,
    /// Abort this share of the transactions [default: 0%]
    #[arg(long, value_name = "PERCENT", value_parser = share, help_heading = "Transactions")]
    pub(crate) abort_share: Option<f64>,

    /// classic, consumer (KIP-848) or share (KIP-932). The consumers are then librdkafka's, whatever the --driver
    #[arg(long, value_name = "NAME", value_parser = |text: &str| choice(text, &PROTOCOLS), help_heading = "Groups")]
    pub(crate) group_protocol: Option<GroupProtocol>,
    /// For classic: range, roundrobin or cooperative-sticky. For consumer: uniform or range [default: the first of each]
    #[arg(long, value_name = "NAME", value_parser = |text: &str| choice(text, &ASSIGNORS), help_heading = "Groups")]
    pub(crate) assignor: Option<Assignor>,
    /// What each record costs a consumer, such as 1ms
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Groups")]
    pub(crate) consumer_delay: Option<Duration>,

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
    pub(crate) line_sizes: Option<LineSizes>,
    /// The `transactional.id` of the client settings.
    pub(crate) transaction_prefix: Option<String>,
    /// Of the client settings. Unlike the flags, they are passed over where they do not apply.
    pub(crate) group_protocol: Option<GroupProtocol>,
    pub(crate) assignor: Option<Assignor>,
    /// The consumers have to join a group, whatever the driver.
    pub(crate) needs_group: bool,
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
        if self.payload_lines.is_some() {
            (under.message_size, under.size_distribution) = (None, None);
            (under.payload_file, under.random_share, under.payload_pool) = (None, None, None);
        }
        if self.rate_limit.is_some() || self.rate_schedule.is_some() {
            (under.rate_limit, under.rate_schedule) = (None, None);
        }
        if self.key_pattern.is_some() {
            under.keys = None;
        }
        if self.keys > Some(0) {
            under.key_pattern.take_if(|pattern| *pattern == KeyPattern::None);
        }
        if self.has_transactions() || matches!(self.mode, Some(Mode::Consume | Mode::Metadata)) {
            under.transaction_size = None;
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
        fill!(metadata_kind, rate_schedule, keys, transaction_size);
        fill!(implied.transaction_prefix, implied.group_protocol, implied.assignor);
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
        self.implied.needs_group |= under.implied.needs_group;
        self
    }
}

//! The flags that describe the load, and the checks that turn them into a `Workload`.

use std::ops::RangeInclusive;
use std::time::Duration;

use chronik_dashboards::grouped;
use chronik_results::{Acks, Compression, KeyPattern, LocalCluster, Mode, PayloadPattern, Workload};
use clap::Args;

use crate::cluster::Spec;
use crate::driver::rdkafka::{batch_limit_bytes, consumer_settings, producer_settings};
use crate::failure::{Failure, Outcome};
use crate::load::STAMP_BYTES;
use crate::values::{choice, count, duration, millis, size};

const MAX_MESSAGE_BYTES: u64 = 64 << 20;
const MAX_IN_FLIGHT: u64 = 1_000_000;
const MAX_IN_FLIGHT_BYTES: u64 = 4 << 30;
const MAX_PARTITIONS: u64 = 100_000;
const MAX_PRODUCERS: u64 = 1000;
const MAX_RATE: u64 = 1_000_000_000;
/// librdkafka's own bound on a request's timeout and on lingering.
const MAX_WAIT_MS: u64 = 900_000;
/// Room in a topic's name for the run's id and a number.
const MAX_CHURN_PREFIX: usize = 220;
const DEFAULT_CONCURRENCY: u64 = 64;
const SCHEDULED_IN_FLIGHT_BYTES: u64 = 64 << 20;
const DEFAULT_DURATION: Duration = Duration::from_secs(60);

const MODES: [(&str, Mode); 4] = [
    ("produce", Mode::Produce),
    ("consume", Mode::Consume),
    ("round-trip", Mode::RoundTrip),
    ("metadata", Mode::Metadata),
];
const ACKS: [(&str, Acks); 4] = [("0", Acks::None), ("1", Acks::Leader), ("-1", Acks::All), ("all", Acks::All)];
const CODECS: [(&str, Compression); 5] = [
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

#[derive(Args, Clone)]
#[group(id = "workload")]
#[command(next_help_heading = "Load", allow_negative_numbers = true)]
pub(super) struct Flags {
    /// produce, consume, round-trip or metadata
    #[arg(short, long, default_value = "produce", value_parser = |text: &str| choice(text, &MODES))]
    pub(super) mode: Mode,
    /// Messages or metadata operations in flight; in consume, consumers [default: 64; with a rate, what fits in 64 MiB]
    #[arg(short, long, value_name = "N", value_parser = count)]
    concurrency: Option<u64>,
    /// Payload bytes, such as 256 or 1KiB
    #[arg(short = 's', long, value_name = "SIZE", default_value = "1024", value_parser = size)]
    message_size: u64,
    /// The measured window; 0 is until interrupted [default: 60s; with -n, until the count]
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// The same load before the window, not measured
    #[arg(short, long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    warmup_duration: Duration,
    /// Stop after exactly this many measured messages; 0 is no limit
    #[arg(short = 'n', long, value_name = "N", default_value = "0", value_parser = count)]
    message_count: u64,
    /// Messages a second in total, on a fixed schedule; 0 is as fast as acknowledgements allow
    #[arg(long, value_name = "N", default_value = "0", value_parser = count)]
    rate_limit: u64,
    /// Independent clients that share the load
    #[arg(long, value_name = "N", default_value = "1", value_parser = count)]
    producers: u64,
    /// random, sequential, fixed or none
    #[arg(long, value_name = "PATTERN", default_value = "random", value_parser = |text: &str| choice(text, &KEYS))]
    key_pattern: KeyPattern,
    /// random, zeros or text
    #[arg(long, value_name = "PATTERN", default_value = "random", value_parser = |text: &str| choice(text, &PAYLOADS))]
    payload_pattern: PayloadPattern,
    /// Read back what is acknowledged, and report what is lost, duplicated, reordered or corrupt
    #[arg(long)]
    validate: bool,
    /// More failed messages than this is exit 1
    #[arg(long, value_name = "N", value_parser = count)]
    max_failures: Option<u64>,

    /// Partitions of a topic that the run creates [default: the cluster's; local: 3]
    #[arg(short, long, value_name = "N", value_parser = count, help_heading = "Topic")]
    partitions: Option<u64>,
    /// Replicas of a topic that the run creates [default: the cluster's; local: up to 3]
    #[arg(short, long, value_name = "N", value_parser = count, help_heading = "Topic")]
    replication_factor: Option<u64>,
    /// Create the topic if it is missing
    #[arg(long, help_heading = "Topic")]
    create_topic: bool,
    /// Delete the topic afterwards, if this run created it
    #[arg(long, help_heading = "Topic")]
    delete_topic_after: bool,

    /// 0, 1, -1 or all
    #[arg(long, default_value = "1", value_parser = |text: &str| choice(text, &ACKS), help_heading = "Client")]
    pub(super) acks: Acks,
    /// Have the broker store a retried message once, and in order; needs --acks all
    #[arg(long, help_heading = "Client")]
    pub(super) idempotent: bool,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = |text: &str| choice(text, &CODECS), help_heading = "Client")]
    compression: Compression,
    /// How long a batch waits for more messages
    #[arg(long, value_name = "MS", default_value = "0", value_parser = millis, help_heading = "Client")]
    linger_ms: u64,
    /// The most bytes in a batch
    #[arg(long, value_name = "SIZE", default_value = "16384", value_parser = size, help_heading = "Client")]
    batch_size: u64,
    /// How long one request may take
    #[arg(long, value_name = "MS", default_value = "30000", value_parser = millis, help_heading = "Client")]
    request_timeout_ms: u64,
    /// How long a message may take, with its retries
    #[arg(long, value_name = "MS", default_value = "60000", value_parser = millis, help_heading = "Client")]
    message_timeout_ms: u64,
    /// The consumer group [default: a fresh one, removed afterwards]
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new(), help_heading = "Client")]
    consumer_group: Option<String>,
    /// Commit no offsets
    #[arg(long, help_heading = "Client")]
    disable_auto_commit: bool,
}

fn within(flag: &str, value: u64, range: RangeInclusive<u64>, limit: &str) -> Outcome<u64> {
    let (least, most) = (grouped(*range.start()), grouped(*range.end()));
    let cause = match value {
        _ if range.contains(&value) => return Ok(value),
        0 => format!("{flag} cannot be 0"),
        _ => format!("{flag} {} is over the limit of {limit}", grouped(value)),
    };
    Err(Failure::bad_input(cause, format!("Give a value from {least} to {most}.")))
}

fn refuse_if(is_wrong: bool, cause: impl std::fmt::Display, remedy: impl std::fmt::Display) -> Outcome {
    if is_wrong { Err(Failure::bad_input(cause, remedy)) } else { Ok(()) }
}

impl Flags {
    /// A `local` cluster's settings are adjusted to the workload.
    pub(super) fn resolve(&self, topic: String, local: Option<(&mut Spec, LocalCluster)>) -> Outcome<Workload> {
        let mut workload = Workload::default();
        let w = &mut workload;
        (w.mode, w.driver, w.topic, w.topics) = (self.mode, "rdkafka".to_owned(), topic, 1);
        (w.key_pattern, w.payload_pattern) = (self.key_pattern, self.payload_pattern);
        (w.acks, w.compression, w.validate, w.max_failures) =
            (self.acks, self.compression, self.validate, self.max_failures);
        w.idempotent = self.idempotent;
        (w.consumer_group, w.auto_commit) = (self.consumer_group.clone(), !self.disable_auto_commit);
        (w.create_topic, w.delete_topic_after) = (self.create_topic, self.delete_topic_after);
        let default_duration = if self.message_count == 0 { DEFAULT_DURATION } else { Duration::ZERO };
        w.duration_s = self.duration.unwrap_or(default_duration).as_secs_f64();
        (w.warmup_s, w.message_count) = (self.warmup_duration.as_secs_f64(), self.message_count);

        w.message_size = within("--message-size", self.message_size, 0..=MAX_MESSAGE_BYTES, "64 MiB for a message")?;
        w.batch_size = within("--batch-size", self.batch_size, 1..=MAX_MESSAGE_BYTES, "64 MiB for a batch")?;
        w.rate_limit = within("--rate-limit", self.rate_limit, 0..=MAX_RATE, "a billion messages a second")?;
        w.producers = within("--producers", self.producers, 1..=MAX_PRODUCERS, "1,000 clients")? as u16;
        w.linger_ms = within("--linger-ms", self.linger_ms, 0..=MAX_WAIT_MS, "15 minutes")?;
        w.request_timeout_ms = within("--request-timeout-ms", self.request_timeout_ms, 1..=MAX_WAIT_MS, "15 minutes")?;
        w.message_timeout_ms = within("--message-timeout-ms", self.message_timeout_ms, 1..=i32::MAX as u64, "24 days")?;
        let concurrency = self.concurrency.unwrap_or_else(|| default_concurrency(w, local.is_some()));
        w.concurrency = within("--concurrency", concurrency, 1..=MAX_IN_FLIGHT, "1,000,000 in flight")?;

        let spec = local.as_ref().map(|(spec, _)| &**spec);
        let partitions = self.partitions.or_else(|| spec?.number("num.partitions"));
        let name = if self.partitions.is_some() { "--partitions" } else { "num.partitions" };
        let partitions = partitions.map(|n| within(name, n, 1..=MAX_PARTITIONS, "100,000 partitions in a run"));
        w.partitions = partitions.transpose()?.map(|count| count as u32);
        let (most, limit) =
            spec.map_or((i16::MAX as u16, "32,767 replicas"), |spec| (spec.brokers, "one replica on each of --nodes"));
        let replication = self.replication_factor.or_else(|| spec?.number("default.replication.factor"));
        let name =
            if self.replication_factor.is_some() { "--replication-factor" } else { "default.replication.factor" };
        let replication = replication.map(|n| within(name, n, 1..=most.into(), limit));
        w.replication_factor = replication.transpose()?.map(|count| count as u16);
        check_together(w)?;

        if let Some((spec, described)) = local {
            fit(spec, w);
            w.local_cluster = Some(described);
        }
        if matches!(w.mode, Mode::Produce | Mode::RoundTrip) {
            w.producer_settings = producer_settings(w);
        }
        if w.mode == Mode::Consume || w.reads_back() {
            w.consumer_settings = consumer_settings(w);
        }
        Ok(workload)
    }
}

fn default_concurrency(workload: &Workload, is_local: bool) -> u64 {
    match workload.mode {
        Mode::Metadata if !is_local => 1,
        Mode::Metadata | Mode::Consume => DEFAULT_CONCURRENCY,
        _ if workload.rate_limit == 0 => DEFAULT_CONCURRENCY.max(workload.producers.into()),
        _ => (SCHEDULED_IN_FLIGHT_BYTES / workload.message_size.max(1)).clamp(workload.producers.into(), MAX_IN_FLIGHT),
    }
}

fn check_together(workload: &Workload) -> Outcome {
    let Workload { mode, concurrency, message_size, producers, .. } = *workload;
    let (sends, in_flight) = (matches!(mode, Mode::Produce | Mode::RoundTrip), grouped(concurrency));
    refuse_if(
        sends && concurrency * message_size > MAX_IN_FLIGHT_BYTES,
        format_args!("{in_flight} messages of {} bytes are over the limit of 4 GiB in flight", grouped(message_size)),
        "Lower --concurrency or --message-size.",
    )?;
    refuse_if(
        mode == Mode::Metadata && concurrency * u64::from(workload.partitions.unwrap_or(1)) > MAX_PARTITIONS,
        format_args!("{in_flight} topics at a time are over the limit of 100,000 partitions in a run"),
        "Lower --concurrency or --partitions.",
    )?;
    refuse_if(
        mode == Mode::Metadata && workload.topic.len() > MAX_CHURN_PREFIX,
        "metadata mode adds to the topic's name, which is too long for that",
        format_args!("Give a --topic of at most {MAX_CHURN_PREFIX} characters."),
    )?;
    refuse_if(
        sends && u64::from(producers) > concurrency,
        format_args!("{producers} producers cannot share {in_flight} in flight"),
        "Give a --concurrency of at least --producers.",
    )?;
    refuse_if(
        workload.validate && workload.acks == Acks::None,
        "--validate checks what was acknowledged, and with --acks 0 nothing is",
        "Use --acks 1 or all.",
    )?;
    refuse_if(
        workload.idempotent && workload.acks != Acks::All,
        "--idempotent needs every in-sync replica's acknowledgement",
        "Add --acks all.",
    )?;
    refuse_if(
        workload.reads_back() && message_size < STAMP_BYTES as u64,
        format_args!(
            "a message that is read back holds a stamp of {STAMP_BYTES} bytes, which does not fit in {message_size}"
        ),
        format_args!("Give a --message-size of at least {STAMP_BYTES}."),
    )?;
    refuse_if(
        workload.message_timeout_ms <= workload.linger_ms,
        "every message would time out while its batch lingers",
        "Give a --message-timeout-ms above --linger-ms.",
    )
}

/// Makes a local cluster create the topic that was asked for, and take its messages.
fn fit(spec: &mut Spec, workload: &Workload) {
    let shape = [
        ("num.partitions", workload.partitions),
        ("default.replication.factor", workload.replication_factor.map(u32::from)),
    ];
    spec.settings.extend(shape.iter().filter_map(|(name, value)| Some(((*name).to_owned(), (*value)?.to_string()))));
    spec.default_to("message.max.bytes", batch_limit_bytes(workload).max(1_048_588));
}

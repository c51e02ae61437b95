//! The defaults and the checks that turn the flags of the load into a `Plan`.

use std::ops::RangeInclusive;
use std::time::Duration;

use chronik_dashboards::grouped;
use chronik_results::{Acks, LocalCluster, MetadataKind, Mode};

use super::flags::LoadFlags;
use crate::cluster::Spec;
use crate::driver::batch_limit_bytes;
use crate::driver::rdkafka::no_share_groups;
use crate::failure::{Failure, Outcome};
use crate::load::STAMP_BYTES;
use crate::plan::{DriverKind, Plan};
use crate::values::Several;

pub(super) const MAX_MESSAGE_BYTES: u64 = 64 << 20;
const MAX_IN_FLIGHT: u64 = 1_000_000;
const MAX_IN_FLIGHT_BYTES: u64 = 4 << 30;
const MAX_PARTITIONS: u64 = 100_000;
const MAX_CLIENTS: u64 = u16::MAX as u64;
pub(super) const MAX_RATE: u64 = 1_000_000_000;
/// librdkafka's own bound on a request's timeout and on lingering.
pub(super) const MAX_WAIT_MS: u64 = 900_000;
/// Room in a topic's name for the run's id and a number.
const MAX_CHURN_PREFIX: usize = 220;
const MAX_ENTRY_CONNECTIONS: u64 = 512;
const DEFAULT_CONCURRENCY: u64 = 64;
/// No count of partitions bounds them.
const DEFAULT_SHARE_CONSUMERS: u64 = 3;
/// The most that Kafka can be set to allow.
const MAX_SHARE_CONSUMERS: u64 = 1000;
const SCHEDULED_IN_FLIGHT_BYTES: u64 = 64 << 20;
const DEFAULT_DURATION: Duration = Duration::from_secs(60);
pub(super) const DEFAULT_WARMUP: Duration = Duration::from_secs(5);

pub(super) fn within(flag: &str, value: u64, range: RangeInclusive<u64>, limit: &str) -> Outcome<u64> {
    let (least, most) = (grouped(*range.start()), grouped(*range.end()));
    let cause = match value {
        _ if range.contains(&value) => return Ok(value),
        0 => format!("{flag} cannot be 0"),
        _ => format!("{flag} {} is over the limit of {limit}", grouped(value)),
    };
    Err(Failure::bad_input(cause, format!("Give a value from {least} to {most}.")))
}

pub(super) fn refuse_if(is_wrong: bool, cause: impl std::fmt::Display, remedy: impl std::fmt::Display) -> Outcome {
    if is_wrong { Err(Failure::bad_input(cause, remedy)) } else { Ok(()) }
}

pub(super) fn one<T: Copy>(flag: &str, given: Option<&Several<T>>) -> Outcome<Option<T>> {
    match given.map(|several| &several.0[..]) {
        Some([_, _, ..]) => {
            Err(Failure::bad_input(format!("{flag} takes one value here"), "`chronik-bench sweep` runs a list."))
        }
        given => Ok(given.and_then(<[T]>::first).copied()),
    }
}

impl LoadFlags {
    /// Fills in `workload`. A `local` cluster's settings are adjusted to it.
    pub(super) fn resolve(&self, mut outline: Plan, local: Option<(&mut Spec, LocalCluster)>) -> Outcome<Plan> {
        let plan = &mut outline;
        (plan.name, plan.mode) = (self.implied.name.clone(), self.mode.unwrap_or_default());
        plan.clients.driver = self.driver.unwrap_or_default();
        self.resolve_metadata_kind(plan)?;
        (plan.validate, plan.max_failures, plan.pace.message_count) =
            (self.validate, self.max_failures, self.message_count.unwrap_or(0));
        self.resolve_pace(plan)?;
        self.resolve_topics(plan, local.as_ref().map(|(spec, _)| &**spec))?;
        self.resolve_clients(plan)?;
        self.resolve_transactions(plan)?;
        self.resolve_group(plan)?;
        self.resolve_messages(plan)?;
        let concurrency = one("--concurrency", self.concurrency.as_ref())?;
        let concurrency = concurrency.unwrap_or_else(|| self.default_concurrency(plan, local.is_some()));
        plan.pace.concurrency = within("--concurrency", concurrency, 1..=MAX_IN_FLIGHT, "1,000,000 in flight")?;
        check_together(plan)?;
        check_shard(plan, local.is_some())?;
        if let Some((spec, described)) = local {
            if plan.has_share_group() && spec.kafka.is_none() {
                return Err(no_share_groups("the built-in broker"));
            }
            fit(spec, plan);
            plan.local_cluster = Some(described);
        }
        Ok(outline)
    }

    fn resolve_pace(&self, plan: &mut Plan) -> Outcome {
        let pace = &mut plan.pace;
        let length = self.rate_schedule.as_ref().map_or(DEFAULT_DURATION, |schedule| schedule.length());
        pace.duration = self.duration.unwrap_or(if pace.message_count == 0 { length } else { Duration::ZERO });
        pace.warmup = self.warmup_duration.unwrap_or(DEFAULT_WARMUP);
        let rate = one("--rate-limit", self.rate_limit.as_ref())?.unwrap_or(0);
        pace.rate_limit = within("--rate-limit", rate, 0..=MAX_RATE, "a billion messages a second")?;
        if let Some(schedule) = &self.rate_schedule {
            let rate = schedule.mean_rate(pace.window().unwrap_or(length));
            refuse_if(
                rate == 0.0,
                "the --rate-schedule sends nothing within the --duration",
                "Give a longer --duration.",
            )?;
            (pace.rate_limit, pace.schedule) = ((rate.round() as u64).max(1), Some(schedule.clone()));
        }
        Ok(())
    }

    fn resolve_metadata_kind(&self, plan: &mut Plan) -> Outcome {
        plan.metadata_kind = self.metadata_kind.unwrap_or_default();
        let is_misplaced = self.metadata_kind.is_some() && plan.mode != Mode::Metadata;
        refuse_if(is_misplaced, "--metadata-kind is for metadata mode", "Add --mode metadata.")?;
        if plan.metadata_kind != MetadataKind::Topic {
            let cause = format!("the rdkafka driver does not write {}", plan.metadata_kind.things());
            refuse_if(self.driver == Some(DriverKind::Rdkafka), cause, "Leave out --driver and --like.")?;
            plan.clients.driver = DriverKind::Native;
        }
        Ok(())
    }

    fn resolve_topics(&self, plan: &mut Plan, spec: Option<&Spec>) -> Outcome {
        let limit = "100,000 partitions in a run";
        plan.topics.count = within("--topics", self.topics.unwrap_or(1), 1..=MAX_PARTITIONS, limit)? as u32;
        let partitions = one("--partitions", self.partitions.as_ref())?.or_else(|| spec?.number("num.partitions"));
        let name = if self.partitions.is_some() { "--partitions" } else { "num.partitions" };
        plan.topics.partitions =
            partitions.map(|n| within(name, n, 1..=MAX_PARTITIONS, limit)).transpose()?.map(|count| count as u32);
        within(
            "--topics × --partitions",
            u64::from(plan.topics.count) * partitions.unwrap_or(1),
            1..=MAX_PARTITIONS,
            limit,
        )?;
        let (most, limit) =
            spec.map_or((i16::MAX as u16, "32,767 replicas"), |spec| (spec.brokers, "one replica on each of --nodes"));
        let replication = self.replication_factor.or_else(|| spec?.number("default.replication.factor"));
        let name =
            if self.replication_factor.is_some() { "--replication-factor" } else { "default.replication.factor" };
        let replication = replication.map(|n| within(name, n, 1..=most.into(), limit));
        plan.topics.replication_factor = replication.transpose()?.map(|count| count as u16);
        plan.topics.config = self.topic_config.iter().cloned().collect();
        (plan.topics.create, plan.topics.delete_after) =
            (self.create_topic || !plan.topics.config.is_empty(), self.delete_topic_after);
        refuse_if(
            plan.mode == Mode::Metadata && plan.topics.count > 1,
            "metadata mode makes its own topics",
            "Leave out --topics.",
        )
    }

    fn resolve_clients(&self, plan: &mut Plan) -> Outcome {
        plan.producers.acks = one("--acks", self.acks.as_ref())?.unwrap_or_default();
        plan.producers.compression = one("--compression", self.compression.as_ref())?.unwrap_or_default();
        plan.producers.idempotent = self.idempotent || (self.implied.is_idempotent && plan.producers.acks == Acks::All);
        (plan.consumers.group, plan.consumers.auto_commit) = (self.consumer_group.clone(), !self.disable_auto_commit);
        (plan.clients.like, plan.consumers.assign) = (self.like, self.assign);
        plan.consumers.group_prefix = self.implied.group_prefix.clone().filter(|_| plan.consumers.group.is_none());
        refuse_if(
            plan.consumers.assign && plan.consumers.group.is_some(),
            "--assign reads without a group, and --consumer-group or -X group.id names one",
            "Give one or the other.",
        )?;
        plan.producers.batch_bytes =
            within("--batch-size", self.batch_size.unwrap_or(16_384), 1..=MAX_MESSAGE_BYTES, "64 MiB for a batch")?;
        plan.producers.linger_ms = within("--linger-ms", self.linger_ms.unwrap_or(0), 0..=MAX_WAIT_MS, "15 minutes")?;
        plan.clients.request_timeout_ms =
            within("--request-timeout-ms", self.request_timeout_ms.unwrap_or(30_000), 1..=MAX_WAIT_MS, "15 minutes")?;
        plan.producers.message_timeout_ms =
            within("--message-timeout-ms", self.message_timeout_ms.unwrap_or(60_000), 1..=i32::MAX as u64, "24 days")?;

        let (topics, clients) =
            (u64::from(plan.topics.count), |flag, count| within(flag, count, 1..=MAX_CLIENTS, "65,535 clients"));
        plan.producers.per_topic = clients("--producers", self.producers.unwrap_or(1))? as u16;
        clients("--topics × --producers", topics * u64::from(plan.producers.per_topic))?;
        let asks_for_readers = self.subscriptions.is_some() || self.consumers.is_some() || self.backlog > Some(0);
        refuse_if(
            asks_for_readers && !plan.reads_back(),
            "--subscriptions, --consumers and --backlog are for a run that reads back what it sends",
            "Add --mode round-trip. In `consume`, --concurrency is the number of consumers.",
        )?;
        if plan.reads_back() {
            plan.consumers.subscriptions = clients("--subscriptions", self.subscriptions.unwrap_or(1))? as u16;
            plan.consumers.per_subscription = clients("--consumers", self.consumers.unwrap_or(1))? as u16;
            clients(
                "--topics × --subscriptions × --consumers",
                topics * u64::from(plan.consumers.subscriptions) * u64::from(plan.consumers.per_subscription),
            )?;
            plan.consumers.backlog_bytes = self.backlog.unwrap_or(0);
            plan.consumers.backlog_drain = self.backlog_drain.filter(|_| plan.consumers.backlog_bytes > 0);
        }
        Ok(())
    }

    fn default_concurrency(&self, plan: &Plan, is_local: bool) -> u64 {
        let (shards, senders) = (plan.pace.shard_count(), senders(plan));
        let bytes =
            self.implied.buffer_bytes.map_or(SCHEDULED_IN_FLIGHT_BYTES * shards, |each| each.saturating_mul(senders));
        let fitting = (bytes.min(MAX_IN_FLIGHT_BYTES)
            / (plan.messages.size_bytes + plan.messages.header_bytes()).max(1))
        .min(MAX_IN_FLIGHT);
        match plan.mode {
            Mode::Metadata if !is_local => shards,
            Mode::Consume if plan.has_share_group() => DEFAULT_SHARE_CONSUMERS,
            Mode::Metadata | Mode::Consume => DEFAULT_CONCURRENCY,
            _ if plan.pace.rate_limit == 0 && !self.implied.is_unthrottled => DEFAULT_CONCURRENCY.max(senders),
            _ => fitting.min(self.implied.most_in_flight.unwrap_or(u64::MAX)).max(senders),
        }
    }
}

/// The producers of all topics and shards.
fn senders(plan: &Plan) -> u64 {
    u64::from(plan.producers.per_topic) * u64::from(plan.topics.count) * plan.pace.shard_count()
}

fn check_shard(plan: &Plan, is_local: bool) -> Outcome {
    let Some(shards) = plan.pace.shard.map(|shard| u64::from(shard.count)) else { return Ok(()) };
    refuse_if(
        is_local,
        "shards share one cluster, and a local one would be this shard's alone",
        "Name the cluster with -b.",
    )?;
    refuse_if(
        plan.topics.delete_after,
        "a shard would delete the topic while others still use it",
        "Leave out --delete-topic-after.",
    )?;
    refuse_if(
        (1..shards).contains(&plan.pace.message_count)
            || (plan.mode == Mode::Metadata && plan.pace.concurrency < shards),
        format_args!("{shards} shards cannot share that little"),
        "Give a --message-count and a --concurrency of at least the number of shards.",
    )
}

fn check_together(plan: &Plan) -> Outcome {
    let (mode, concurrency, message_size) = (plan.mode, plan.pace.concurrency, plan.messages.size_bytes);
    let producers = senders(plan);
    let (sends, in_flight) = (matches!(mode, Mode::Produce | Mode::RoundTrip), grouped(concurrency));
    refuse_if(
        mode == Mode::Consume && plan.has_share_group() && concurrency > MAX_SHARE_CONSUMERS,
        format_args!("{in_flight} consumers are over the limit of 1,000 in a share group"),
        "Lower --concurrency.",
    )?;
    refuse_if(
        sends && concurrency * (message_size + plan.messages.header_bytes()) > MAX_IN_FLIGHT_BYTES,
        format_args!("{in_flight} messages of {} bytes are over the limit of 4 GiB in flight", grouped(message_size)),
        "Lower --concurrency or --message-size.",
    )?;
    refuse_if(
        mode == Mode::Metadata && concurrency * u64::from(plan.topics.partitions.unwrap_or(1)) > MAX_PARTITIONS,
        format_args!("{in_flight} topics at a time are over the limit of 100,000 partitions in a run"),
        "Lower --concurrency or --partitions.",
    )?;
    refuse_if(
        plan.metadata_kind != MetadataKind::Topic && concurrency > MAX_ENTRY_CONNECTIONS * plan.pace.shard_count(),
        format_args!(
            "each of {in_flight} operations in flight needs a connection, which is over the limit of {MAX_ENTRY_CONNECTIONS}"
        ),
        "Lower --concurrency.",
    )?;
    refuse_if(
        mode == Mode::Metadata && plan.topics.name.len() > MAX_CHURN_PREFIX,
        "metadata mode adds to the topic's name, which is too long for that",
        format_args!("Give a --topic of at most {MAX_CHURN_PREFIX} characters."),
    )?;
    refuse_if(
        sends && producers > concurrency,
        format_args!("{producers} producers cannot share {in_flight} in flight"),
        "Give a --concurrency of at least --producers, times --topics and shards.",
    )?;
    refuse_if(
        plan.validate && plan.producers.acks == Acks::None,
        "--validate checks what was acknowledged, and with --acks 0 nothing is",
        "Use --acks 1 or all.",
    )?;
    refuse_if(
        plan.producers.idempotent && plan.producers.acks != Acks::All,
        "--idempotent needs every in-sync replica's acknowledgement",
        "Add --acks all.",
    )?;
    refuse_if(
        plan.reads_back() && message_size < STAMP_BYTES as u64,
        format_args!(
            "a message that is read back holds a stamp of {STAMP_BYTES} bytes, which does not fit in {message_size}"
        ),
        format_args!("Give a --message-size of at least {STAMP_BYTES}."),
    )?;
    refuse_if(
        plan.producers.message_timeout_ms <= plan.producers.linger_ms,
        "every message would time out while its batch lingers",
        "Give a --message-timeout-ms above --linger-ms.",
    )
}

/// Makes a local cluster create the topic that was asked for, and take its messages.
fn fit(spec: &mut Spec, plan: &Plan) {
    let shape = [
        ("num.partitions", plan.topics.partitions),
        ("default.replication.factor", plan.topics.replication_factor.map(u32::from)),
    ];
    spec.settings.extend(shape.iter().filter_map(|(name, value)| Some(((*name).to_owned(), (*value)?.to_string()))));
    let shape = plan.topics.partitions.zip(plan.topics.replication_factor);
    spec.replicas =
        shape.map(|(partitions, copies)| u64::from(plan.topics.count) * u64::from(partitions) * u64::from(copies));
    spec.default_to("message.max.bytes", batch_limit_bytes(plan).max(1_048_588));
    if plan.metadata_kind == MetadataKind::Acl {
        spec.add_authorizer();
    }
}

//! The defaults and the checks that turn the flags of the load into a `Workload`.

use std::ops::RangeInclusive;
use std::time::Duration;

use chronik_dashboards::grouped;
use chronik_results::{Acks, LocalCluster, Mode, Workload};

use super::workload::{DRIVERS, Flags};
use crate::cluster::Spec;
use crate::driver::batch_limit_bytes;
use crate::failure::{Failure, Outcome};
use crate::load::STAMP_BYTES;
use crate::values::Several;

const MAX_MESSAGE_BYTES: u64 = 64 << 20;
const MAX_IN_FLIGHT: u64 = 1_000_000;
const MAX_IN_FLIGHT_BYTES: u64 = 4 << 30;
const MAX_PARTITIONS: u64 = 100_000;
const MAX_CLIENTS: u64 = 1000;
const MAX_RATE: u64 = 1_000_000_000;
/// librdkafka's own bound on a request's timeout and on lingering.
pub(super) const MAX_WAIT_MS: u64 = 900_000;
/// Room in a topic's name for the run's id and a number.
const MAX_CHURN_PREFIX: usize = 220;
const DEFAULT_CONCURRENCY: u64 = 64;
const SCHEDULED_IN_FLIGHT_BYTES: u64 = 64 << 20;
const DEFAULT_DURATION: Duration = Duration::from_secs(60);
pub(super) const DEFAULT_WARMUP: Duration = Duration::from_secs(5);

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

fn one<T: Copy>(flag: &str, given: Option<&Several<T>>) -> Outcome<Option<T>> {
    match given.map(|several| &several.0[..]) {
        Some([_, _, ..]) => {
            Err(Failure::bad_input(format!("{flag} takes one value here"), "`chronik-bench sweep` runs a list."))
        }
        given => Ok(given.and_then(<[T]>::first).copied()),
    }
}

impl Flags {
    /// Fills in `workload`. A `local` cluster's settings are adjusted to it.
    pub(super) fn resolve(
        &self,
        mut workload: Workload,
        local: Option<(&mut Spec, LocalCluster)>,
    ) -> Outcome<Workload> {
        let w = &mut workload;
        (w.name, w.mode) = (self.implied.name.clone(), self.mode.unwrap_or_default());
        w.driver = self.driver.unwrap_or(DRIVERS[0].1).to_owned();
        (w.validate, w.max_failures, w.message_count) =
            (self.validate, self.max_failures, self.message_count.unwrap_or(0));
        let default_duration = if w.message_count == 0 { DEFAULT_DURATION } else { Duration::ZERO };
        w.duration_s = self.duration.unwrap_or(default_duration).as_secs_f64();
        w.warmup_s = self.warmup_duration.unwrap_or(DEFAULT_WARMUP).as_secs_f64();
        let rate = one("--rate-limit", self.rate_limit.as_ref())?.unwrap_or(0);
        w.rate_limit = within("--rate-limit", rate, 0..=MAX_RATE, "a billion messages a second")?;

        self.resolve_topics(w, local.as_ref().map(|(spec, _)| &**spec))?;
        self.resolve_clients(w)?;
        self.resolve_messages(w)?;
        let concurrency = one("--concurrency", self.concurrency.as_ref())?;
        let concurrency = concurrency.unwrap_or_else(|| self.default_concurrency(w, local.is_some()));
        w.concurrency = within("--concurrency", concurrency, 1..=MAX_IN_FLIGHT, "1,000,000 in flight")?;
        check_together(w)?;
        check_shard(w, local.is_some())?;
        if let Some((spec, described)) = local {
            fit(spec, w);
            w.local_cluster = Some(described);
        }
        Ok(workload)
    }

    fn resolve_topics(&self, w: &mut Workload, spec: Option<&Spec>) -> Outcome {
        let limit = "100,000 partitions in a run";
        w.topics = within("--topics", self.topics.unwrap_or(1), 1..=MAX_PARTITIONS, limit)? as u32;
        let partitions = one("--partitions", self.partitions.as_ref())?.or_else(|| spec?.number("num.partitions"));
        let name = if self.partitions.is_some() { "--partitions" } else { "num.partitions" };
        w.partitions =
            partitions.map(|n| within(name, n, 1..=MAX_PARTITIONS, limit)).transpose()?.map(|count| count as u32);
        within("--topics × --partitions", u64::from(w.topics) * partitions.unwrap_or(1), 1..=MAX_PARTITIONS, limit)?;
        let (most, limit) =
            spec.map_or((i16::MAX as u16, "32,767 replicas"), |spec| (spec.brokers, "one replica on each of --nodes"));
        let replication = self.replication_factor.or_else(|| spec?.number("default.replication.factor"));
        let name =
            if self.replication_factor.is_some() { "--replication-factor" } else { "default.replication.factor" };
        let replication = replication.map(|n| within(name, n, 1..=most.into(), limit));
        w.replication_factor = replication.transpose()?.map(|count| count as u16);
        w.topic_config = self.topic_config.iter().cloned().collect();
        (w.create_topic, w.delete_topic_after) =
            (self.create_topic || !w.topic_config.is_empty(), self.delete_topic_after);
        refuse_if(w.mode == Mode::Metadata && w.topics > 1, "metadata mode makes its own topics", "Leave out --topics.")
    }

    fn resolve_clients(&self, w: &mut Workload) -> Outcome {
        w.acks = one("--acks", self.acks.as_ref())?.unwrap_or_default();
        w.compression = one("--compression", self.compression.as_ref())?.unwrap_or_default();
        w.idempotent = self.idempotent || (self.implied.is_idempotent && w.acks == Acks::All);
        (w.consumer_group, w.auto_commit) = (self.consumer_group.clone(), !self.disable_auto_commit);
        (w.like, w.assign) = (self.like, self.assign);
        w.group_prefix = self.implied.group_prefix.clone().filter(|_| w.consumer_group.is_none());
        refuse_if(
            w.assign && w.consumer_group.is_some(),
            "--assign reads without a group, and --consumer-group or -X group.id names one",
            "Give one or the other.",
        )?;
        w.batch_size =
            within("--batch-size", self.batch_size.unwrap_or(16_384), 1..=MAX_MESSAGE_BYTES, "64 MiB for a batch")?;
        w.linger_ms = within("--linger-ms", self.linger_ms.unwrap_or(0), 0..=MAX_WAIT_MS, "15 minutes")?;
        w.request_timeout_ms =
            within("--request-timeout-ms", self.request_timeout_ms.unwrap_or(30_000), 1..=MAX_WAIT_MS, "15 minutes")?;
        w.message_timeout_ms =
            within("--message-timeout-ms", self.message_timeout_ms.unwrap_or(60_000), 1..=i32::MAX as u64, "24 days")?;

        let (topics, clients) =
            (u64::from(w.topics), |flag, count| within(flag, count, 1..=MAX_CLIENTS, "1,000 clients"));
        w.producers = clients("--producers", self.producers.unwrap_or(1))? as u16;
        clients("--topics × --producers", topics * u64::from(w.producers))?;
        let asks_for_readers = self.subscriptions.is_some() || self.consumers.is_some() || self.backlog > Some(0);
        refuse_if(
            asks_for_readers && !w.reads_back(),
            "--subscriptions, --consumers and --backlog are for a run that reads back what it sends",
            "Add --mode round-trip. In `consume`, --concurrency is the number of consumers.",
        )?;
        if w.reads_back() {
            w.subscriptions = clients("--subscriptions", self.subscriptions.unwrap_or(1))? as u16;
            w.consumers = clients("--consumers", self.consumers.unwrap_or(1))? as u16;
            clients(
                "--topics × --subscriptions × --consumers",
                topics * u64::from(w.subscriptions) * u64::from(w.consumers),
            )?;
            w.backlog_bytes = self.backlog.unwrap_or(0);
            w.backlog_drain = self.backlog_drain.filter(|_| w.backlog_bytes > 0);
        }
        Ok(())
    }

    fn resolve_messages(&self, w: &mut Workload) -> Outcome {
        (w.key_pattern, w.payload_pattern) =
            (self.key_pattern.unwrap_or_default(), self.payload_pattern.unwrap_or_default());
        (w.payload_file, w.random_share) =
            (self.payload_file.as_ref().map(|path| path.display().to_string()), self.random_share);
        w.payload_pool = self
            .payload_pool
            .map(|count| within("--payload-pool", count, 1..=1_000_000, "1,000,000 payloads"))
            .transpose()?;
        let size = one("--message-size", self.message_size.as_ref())?.or(self.implied.payload_bytes).unwrap_or(1024);
        let checked = |flag, bytes| within(flag, bytes, 0..=MAX_MESSAGE_BYTES, "64 MiB for a message");
        w.message_size = checked("--message-size", size)?;
        if let Some(Several(sizes)) = &self.size_distribution {
            // The small end of a distribution still has to hold a stamp.
            let least = if w.reads_back() { STAMP_BYTES as u64 } else { 0 };
            let sizes = sizes.iter().map(|(bytes, weight)| Ok((checked("a size of", *bytes)?.max(least), *weight)));
            w.size_distribution = sizes.collect::<Outcome<_>>()?;
            let sum =
                |part: fn(&(u64, u64)) -> u64| w.size_distribution.iter().map(|one| part(one) as f64).sum::<f64>();
            w.message_size = (sum(|(bytes, weight)| bytes * weight) / sum(|(_, weight)| *weight)).round() as u64;
        }
        Ok(())
    }

    fn default_concurrency(&self, workload: &Workload, is_local: bool) -> u64 {
        let (shards, senders) = (u64::from(workload.shards.unwrap_or(1)), senders(workload));
        let bytes =
            self.implied.buffer_bytes.map_or(SCHEDULED_IN_FLIGHT_BYTES * shards, |each| each.saturating_mul(senders));
        let fitting = (bytes.min(MAX_IN_FLIGHT_BYTES) / workload.message_size.max(1)).min(MAX_IN_FLIGHT);
        match workload.mode {
            Mode::Metadata if !is_local => shards,
            Mode::Metadata | Mode::Consume => DEFAULT_CONCURRENCY,
            _ if workload.rate_limit == 0 && !self.implied.is_unthrottled => DEFAULT_CONCURRENCY.max(senders),
            _ => fitting.min(self.implied.most_in_flight.unwrap_or(u64::MAX)).max(senders),
        }
    }
}

/// The producers of all topics and shards.
fn senders(workload: &Workload) -> u64 {
    u64::from(workload.producers) * u64::from(workload.topics) * u64::from(workload.shards.unwrap_or(1))
}

fn check_shard(workload: &Workload, is_local: bool) -> Outcome {
    let Some(shards) = workload.shards.map(u64::from) else { return Ok(()) };
    refuse_if(
        is_local,
        "shards share one cluster, and a local one would be this shard's alone",
        "Name the cluster with -b.",
    )?;
    refuse_if(
        workload.delete_topic_after,
        "a shard would delete the topic while others still use it",
        "Leave out --delete-topic-after.",
    )?;
    refuse_if(
        (1..shards).contains(&workload.message_count)
            || (workload.mode == Mode::Metadata && workload.concurrency < shards),
        format_args!("{shards} shards cannot share that little"),
        "Give a --message-count and a --concurrency of at least the number of shards.",
    )
}

fn check_together(workload: &Workload) -> Outcome {
    let Workload { mode, concurrency, message_size, .. } = *workload;
    let producers = senders(workload);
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
        sends && producers > concurrency,
        format_args!("{producers} producers cannot share {in_flight} in flight"),
        "Give a --concurrency of at least --producers, times --topics and shards.",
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

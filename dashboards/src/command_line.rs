//! The command that repeats a run.

use std::collections::BTreeMap;
use std::fmt::Display;

use chronik_results::compare::woke_for_each_message;
use chronik_results::{HIDDEN, Like, Mode, RunResult, Workload, holds_secret};

const MAX_IN_FLIGHT: &str = "max.in.flight.requests.per.connection";
const UNBOUNDED: &str = "1000000";

#[derive(Default)]
struct Words(Vec<String>);

impl Words {
    /// With `=`, a value that starts with a dash stays a value.
    fn flag(&mut self, name: &str, value: impl Display) {
        let value = value.to_string().replace('\0', "");
        self.0.push(format!("--{name}={}", shlex::try_quote(&value).unwrap_or_default()));
    }

    /// A secret is left out.
    fn settings(&mut self, flag: &str, settings: &BTreeMap<String, String>) {
        for (name, value) in settings.iter().filter(|(name, value)| *value != HIDDEN && !holds_secret(name, value)) {
            self.flag(flag, format_args!("{name}={value}"));
        }
    }

    fn optional(&mut self, name: &str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.flag(name, value));
    }
}

fn lowercase(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

/// Whether the run had no bound on its requests in flight by default, as in the first release.
fn was_unbounded(workload: &Workload) -> bool {
    let is_asked_for = workload.like.is_some()
        || workload.client_overrides.keys().any(|name| name.to_lowercase().starts_with("max.in.flight"));
    match workload.producer_settings.get(MAX_IN_FLIGHT) {
        _ if is_asked_for || workload.producer_settings.is_empty() => false,
        Some(most) => most == UNBOUNDED,
        // With idempotence librdkafka keeps to 5 by itself, and refuses more.
        None => !workload.idempotent,
    }
}

/// For a POSIX shell. It spells out each setting, so that a later release's defaults do not change it.
pub fn command_line(result: &RunResult) -> String {
    let (workload, mut words) = (&result.workload, Words(vec!["chronik-bench".to_owned()]));
    if let Some(scenario) = &workload.scenario {
        let name = if scenario.starts_with('-') { format!("./{scenario}") } else { scenario.replace('\0', "") };
        words.0.extend(["scenario".to_owned(), shlex::try_quote(&name).unwrap_or_default().into_owned()]);
    }
    match &workload.local_cluster {
        None => words.flag("bootstrap-servers", &result.target.bootstrap_servers),
        Some(local) => {
            words.flag("nodes", local.nodes);
            words.optional(
                "controllers",
                Some(local.controllers).filter(|count| *count > 0 || workload.scenario.is_some()),
            );
            words.settings("broker-config", &local.broker_config);
            words.optional("broker-bin", local.broker_bin.as_ref());
            words.optional("kafka", local.kafka.as_ref());
            words.optional("security", local.security.as_ref());
            for option in &local.kafka_jvm {
                let is_secret =
                    option.split_once('=').is_some_and(|(name, value)| value == HIDDEN || holds_secret(name, value));
                words.optional("kafka-jvm", Some(option).filter(|_| !is_secret));
            }
        }
    }
    words.flag("topic", &workload.topic);
    words.flag(
        "mode",
        if workload.mode == Mode::RoundTrip { "round-trip".to_owned() } else { lowercase(workload.mode) },
    );
    words.optional("metadata-kind", workload.metadata_kind.map(|kind| kind.as_str()));
    words.optional("driver", Some(&workload.driver).filter(|driver| !driver.is_empty()));
    words.optional("like", workload.like.map(Like::as_str));
    words.flag("concurrency", workload.concurrency);
    let sizes: Vec<_> = workload.size_distribution.iter().map(|(bytes, weight)| format!("{bytes}={weight}")).collect();
    match &workload.payload_lines {
        Some(path) => words.flag("payload-lines", path),
        None if sizes.is_empty() => words.flag("message-size", workload.message_size),
        None => words.flag("size-distribution", sizes.join(",")),
    }
    words.optional("topics", Some(workload.topics).filter(|count| *count > 1));
    words.optional("subscriptions", Some(workload.subscriptions).filter(|count| *count > 1));
    words.optional("consumers", Some(workload.consumers).filter(|count| *count > 1));
    words.optional("backlog", Some(workload.backlog_bytes).filter(|bytes| *bytes > 0));
    words.optional("backlog-drain", workload.backlog_drain.map(|share| format!("{}%", share * 100.0)));
    words.optional("payload-file", workload.payload_file.as_ref());
    words.optional("random-share", workload.random_share.map(|share| format!("{}%", share * 100.0)));
    words.optional("payload-pool", workload.payload_pool);
    words.optional("shard", workload.shard.zip(workload.shards).map(|(shard, shards)| format!("{shard}/{shards}")));
    words.optional("client-config", workload.client_config.as_ref());
    words.settings("client-property", &workload.client_overrides);
    words.settings("topic-config", &workload.topic_config);
    words.optional("client-property", was_unbounded(workload).then(|| format!("{MAX_IN_FLIGHT}={UNBOUNDED}")));
    words.optional("client-property", woke_for_each_message(workload).then_some("pacing.interval.us=0"));
    words.flag("duration", format_args!("{}s", workload.duration_s));
    words.flag("warmup-duration", format_args!("{}s", workload.warmup_s));
    words.optional("message-count", Some(workload.message_count).filter(|count| *count > 0));
    match &workload.rate_schedule {
        Some(schedule) => words.flag("rate-schedule", schedule),
        None => words
            .optional("rate-limit", Some(workload.rate_limit).filter(|rate| *rate > 0 || workload.scenario.is_some())),
    }
    let seconds = |time_s: Option<f64>| time_s.map(|time_s| format!("{time_s}s"));
    words.optional("transaction-size", workload.transaction_size);
    words.optional("transaction-time", seconds(workload.transaction_time_s));
    words.optional("abort-share", workload.abort_share.map(|share| format!("{}%", share * 100.0)));
    words.optional("group-protocol", workload.group_protocol.map(|protocol| protocol.as_str()));
    words.optional("assignor", workload.assignor.as_ref());
    words.optional("consumer-delay", seconds(workload.consumer_delay_s));
    words.optional("keys", workload.keys);
    words.optional("zipf-exponent", workload.zipf_exponent);
    words.optional("headers", workload.headers);
    words.optional("header-size", workload.header_size);
    words.optional("producers", Some(workload.producers).filter(|count| *count > 1));
    words.optional("partitions", workload.partitions);
    words.optional("replication-factor", workload.replication_factor);
    words.flag("acks", workload.acks.as_str());
    words.flag("compression", lowercase(workload.compression));
    words.flag("linger-ms", workload.linger_ms);
    words.flag("batch-size", workload.batch_size);
    words.flag("request-timeout-ms", workload.request_timeout_ms);
    words.flag("message-timeout-ms", workload.message_timeout_ms);
    words.flag("key-pattern", lowercase(workload.key_pattern));
    words.optional("payload-pattern", workload.payload_lines.is_none().then(|| lowercase(workload.payload_pattern)));
    words.optional("consumer-group", workload.consumer_group.as_ref());
    words.optional("max-failures", workload.max_failures);
    words.optional("label", result.label.as_ref());
    let switches = [
        ("--disable-auto-commit", !workload.auto_commit),
        ("--assign", workload.assign),
        ("--create-topic", workload.create_topic),
        ("--delete-topic-after", workload.delete_topic_after),
        ("--validate", workload.validate),
        ("--idempotent", workload.idempotent),
    ];
    words.0.extend(switches.iter().filter(|(_, is_on)| *is_on).map(|(name, _)| (*name).to_owned()));
    words.0.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line_of(change: impl FnOnce(&mut Workload)) -> String {
        let mut result = RunResult::default();
        result.workload.producer_settings.insert("acks".into(), "1".into());
        change(&mut result.workload);
        command_line(&result)
    }

    #[test]
    fn the_profile_and_assignment_are_repeated() {
        let line = line_of(|workload| (workload.like, workload.assign) = (Some(Like::Java), true));
        assert!(line.contains(" --like=java ") && line.contains(" --assign"), "{line}");
        assert!(!line_of(|_| ()).contains("--like") && !line_of(|_| ()).contains("--assign"));
    }

    #[test]
    fn kafka_and_its_jvm_options_are_repeated_without_secrets() {
        let mut local = chronik_results::LocalCluster::default();
        local.kafka = Some("4.4.0".into());
        local.kafka_jvm = vec!["-Xmx1g".into(), "-Dstore.password=hunter2".into()];
        let line = line_of(|workload| workload.local_cluster = Some(local));
        assert!(line.contains(" --kafka=4.4.0 --kafka-jvm=-Xmx1g --topic"), "{line}");
    }

    #[test]
    fn a_run_that_woke_for_each_message_is_repeated_so() {
        let has_no_interval = |stated: &str| {
            let line = line_of(|workload| {
                (workload.driver, workload.rate_limit) = ("native".into(), 1_000_000);
                workload.producer_settings.insert(stated.into(), "150".into());
            });
            line.contains("pacing.interval.us=0")
        };
        assert_eq!(["retries", "pacing.interval.us"].map(has_no_interval), [true, false]);
    }

    #[test]
    fn a_run_without_a_bound_on_requests_in_flight_is_repeated_without_one() {
        fn record(workload: &mut Workload, most: &str) {
            workload.producer_settings.insert(MAX_IN_FLIGHT.into(), most.into());
        }
        let mentions = |change: fn(&mut Workload)| line_of(change).matches("max.in.flight").count();
        let words = shlex::split(&line_of(|_| ())).unwrap();
        assert!(words.contains(&"--client-property=max.in.flight.requests.per.connection=1000000".to_owned()));
        assert_eq!(mentions(|workload| record(workload, UNBOUNDED)), 1);
        assert_eq!(mentions(|workload| record(workload, "5")), 0);
        assert_eq!(mentions(|workload| workload.producer_settings.clear()), 0);
        assert_eq!(mentions(|workload| workload.idempotent = true), 0);
        assert_eq!(mentions(|workload| workload.like = Some(Like::Librdkafka)), 0);
        let overridden = |workload: &mut Workload| {
            record(workload, UNBOUNDED);
            workload.client_overrides.insert("max.in.flight".into(), UNBOUNDED.into());
        };
        assert_eq!(mentions(overridden), 1);
    }
}

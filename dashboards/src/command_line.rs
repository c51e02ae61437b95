//! The command that repeats a run.

use std::fmt::Display;

use chronik_results::{Mode, RunResult};

#[derive(Default)]
struct Words(Vec<String>);

impl Words {
    /// With `=`, a value that starts with a dash stays a value.
    fn flag(&mut self, name: &str, value: impl Display) {
        let value = value.to_string().replace('\0', "");
        self.0.push(format!("--{name}={}", shlex::try_quote(&value).unwrap_or_default()));
    }

    fn optional(&mut self, name: &str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.flag(name, value));
    }
}

fn lowercase(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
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
            local
                .broker_config
                .iter()
                .for_each(|(name, value)| words.flag("broker-config", format_args!("{name}={value}")));
            words.optional("broker-bin", local.broker_bin.as_ref());
        }
    }
    words.flag("topic", &workload.topic);
    words.flag(
        "mode",
        if workload.mode == Mode::RoundTrip { "round-trip".to_owned() } else { lowercase(workload.mode) },
    );
    words.optional("driver", Some(&workload.driver).filter(|driver| !driver.is_empty()));
    words.flag("concurrency", workload.concurrency);
    let sizes: Vec<_> = workload.size_distribution.iter().map(|(bytes, weight)| format!("{bytes}={weight}")).collect();
    match sizes.is_empty() {
        true => words.flag("message-size", workload.message_size),
        false => words.flag("size-distribution", sizes.join(",")),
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
    for (flag, settings) in [("client-property", &workload.client_overrides), ("topic-config", &workload.topic_config)]
    {
        settings.iter().for_each(|(name, value)| words.flag(flag, format_args!("{name}={value}")));
    }
    words.flag("duration", format_args!("{}s", workload.duration_s));
    words.flag("warmup-duration", format_args!("{}s", workload.warmup_s));
    words.optional("message-count", Some(workload.message_count).filter(|count| *count > 0));
    words.optional("rate-limit", Some(workload.rate_limit).filter(|rate| *rate > 0 || workload.scenario.is_some()));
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
    words.flag("payload-pattern", lowercase(workload.payload_pattern));
    words.optional("consumer-group", workload.consumer_group.as_ref());
    words.optional("max-failures", workload.max_failures);
    words.optional("label", result.label.as_ref());
    let switches = [
        ("--disable-auto-commit", !workload.auto_commit),
        ("--create-topic", workload.create_topic),
        ("--delete-topic-after", workload.delete_topic_after),
        ("--validate", workload.validate),
        ("--idempotent", workload.idempotent),
    ];
    words.0.extend(switches.iter().filter(|(_, is_on)| *is_on).map(|(name, _)| (*name).to_owned()));
    words.0.join(" ")
}

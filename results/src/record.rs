//! One run of any tool, as far as its file tells. What a format lacks is absent.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Latency, Mode, Recovery, RunResult, Scenario, Software, Traffic, Warning, WarningCode};

/// The tool that wrote a file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Origin {
    #[default]
    Ours,
    /// chronik-bench 0.1.
    Original,
    OpenMessaging,
    ProducerPerfTest,
    ConsumerPerfTest,
    ShareConsumerPerfTest,
    /// The `kafka-producer-performance` of the Go client sarama.
    SaramaPerformance,
    /// A baseline that `cargo bench` saved.
    Criterion,
}

impl Origin {
    pub(crate) const ALL: [Self; 8] = [
        Self::Ours,
        Self::Original,
        Self::OpenMessaging,
        Self::ProducerPerfTest,
        Self::ConsumerPerfTest,
        Self::ShareConsumerPerfTest,
        Self::SaramaPerformance,
        Self::Criterion,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ours => "chronik-bench",
            Self::Original => "chronik-bench 0.1",
            Self::OpenMessaging => "OpenMessaging Benchmark",
            Self::ProducerPerfTest => "kafka-producer-perf-test",
            Self::ConsumerPerfTest => "kafka-consumer-perf-test",
            Self::ShareConsumerPerfTest => "kafka-share-consumer-perf-test",
            Self::SaramaPerformance => "sarama's kafka-producer-performance",
            Self::Criterion => "criterion",
        }
    }
}

/// The labels of [`Percentiles`], and where each lies from 0 to 100.
pub const PERCENTILES: [(&str, f64); 6] =
    [("p50", 50.0), ("p90", 90.0), ("p95", 95.0), ("p99", 99.0), ("p99.9", 99.9), ("max", 100.0)];

/// In microseconds.
pub type Percentiles = [Option<f64>; 6];

/// A stretch of a run.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Stretch {
    pub start_s: f64,
    pub length_s: f64,
    pub msg_per_sec: f64,
    pub latency_us: Percentiles,
}

#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// The file.
    pub name: String,
    pub origin: Origin,
    /// Which reader found it. One run can be saved in several forms.
    pub(crate) form: usize,
    pub label: Option<String>,
    pub mode: Mode,
    pub is_incomplete: bool,
    pub started_at: Option<jiff::Timestamp>,
    pub duration_s: Option<f64>,
    pub messages: Option<u64>,
    pub failed: Option<u64>,
    pub unsent: Option<u64>,
    /// Lost or corrupt.
    pub lost: Option<u64>,
    pub elections: Option<u64>,
    pub snapshots: Option<u64>,
    pub msg_per_sec: Option<f64>,
    pub mib_per_sec: Option<f64>,
    /// Of all nodes of a local cluster together.
    pub node_cpu_ns_per_message: Option<f64>,
    /// Of a microbenchmark.
    pub iteration_ns: Option<f64>,
    /// The deviation of a microbenchmark's samples, as a share of their time.
    pub(crate) sample_spread: Option<f64>,
    pub traffic: Traffic,
    pub longest_outage_ms: Option<f64>,
    /// Of a scenario.
    pub recovery: Recovery,
    pub software: Option<Software>,
    /// What another tool's file gives reason to doubt.
    pub warnings: Vec<Warning>,
    /// The codes of a run's own warnings, which is all that a CSV keeps of them.
    pub(crate) warning_codes: Vec<String>,
    /// The mode's headline.
    pub latency_us: Percentiles,
    /// Where a run measured it beside another headline.
    pub end_to_end_us: Percentiles,
    /// Points of the headline's distribution: a percentile, and its latency in microseconds.
    pub curve: Vec<(f64, f64)>,
    pub timeline: Vec<Stretch>,
    /// The workload, the host and what affects durability, under names such as `host.cpu`.
    pub settings: BTreeMap<String, String>,
    /// All of it, where the file is a result of ours in JSON.
    pub whole: Option<Box<RunResult>>,
}

/// Settings that change no figure, or that another one repeats.
const INCIDENTAL: &str = "topic consumer_group group_prefix create_topic delete_topic_after max_failures broker_bin client.id \
    producer_settings.acks producer_settings.compression.type producer_settings.linger.ms producer_settings.batch.size \
    producer_settings.message.max.bytes request.timeout.ms message.timeout.ms socket.timeout.ms enable.auto.commit \
    enable.idempotence start_at client_config client_overrides.pacing.interval.us";

fn flatten(path: &str, value: &Value, into: &mut BTreeMap<String, String>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, value)| flatten(&format!("{path}.{name}"), value, into))
        }
        Value::Null => {}
        Value::Array(options) if options.is_empty() && path.ends_with(".kafka_jvm") => {}
        Value::String(text) => drop(into.insert(path.to_owned(), text.clone())),
        Value::Number(number) => drop(into.insert(path.to_owned(), number.as_f64().unwrap_or_default().to_string())),
        other => drop(into.insert(path.to_owned(), other.to_string())),
    }
}

/// Every setting of a result, under names such as `workload.acks`.
pub fn settings_of(result: &RunResult) -> BTreeMap<String, String> {
    let (target, host, mut settings) = (&result.target, &result.host, BTreeMap::new());
    // The kernel's own share differs a little from boot to boot.
    let memory_gib = host.memory_bytes.map(|bytes| bytes.div_ceil(1 << 30));
    let software = target.software.as_ref().map(Software::title);
    let parts = [
        ("workload", serde_json::json!(result.workload)),
        ("target", serde_json::json!({ "kind": target.kind, "nodes": target.nodes, "software": software })),
        ("durability", serde_json::json!(target.settings)),
        (
            "host",
            serde_json::json!({ "cpu": host.cpu, "cores": host.cores, "memory_gib": memory_gib, "kernel": host.kernel }),
        ),
        ("tool", serde_json::json!({ "profile": result.tool.profile })),
    ];
    parts.iter().for_each(|(name, value)| flatten(name, value, &mut settings));
    settings
}

/// What a search for the highest rate held its rates to.
pub(crate) fn objective_text(p99_us: Option<u64>) -> String {
    p99_us.map_or("any p99".to_owned(), |micros| format!("p99 within {} ms", micros as f64 / 1e3))
}

pub(crate) fn percentiles_of(latency: &Latency) -> Percentiles {
    [latency.p50_us, latency.p90_us, latency.p95_us, latency.p99_us, latency.p999_us, latency.max_us]
        .map(|us| Some(us as f64))
}

impl Record {
    pub(crate) fn new(origin: Origin, mode: Mode) -> Self {
        let mut record = Self { origin, mode, ..Self::default() };
        record.set("mode", format_args!("{mode:?}"));
        record
    }

    pub(crate) fn set(&mut self, workload_setting: &str, value: impl ToString) {
        self.settings.insert(format!("workload.{workload_setting}"), value.to_string());
    }

    /// The name of a built-in scenario, or the path of a file.
    pub fn scenario_name(&self) -> Option<&str> {
        self.settings.get("workload.scenario").map(String::as_str)
    }

    /// Its steps and expectations, which only our JSON has.
    pub fn scenario(&self) -> Option<&Scenario> {
        self.whole.as_ref()?.scenario.as_ref()
    }

    pub(crate) fn is_scenario(&self) -> bool {
        self.scenario_name().is_some() || self.scenario().is_some()
    }

    /// Whether the run, or the reading of its file, gave the warning with this code.
    pub fn warns_of(&self, code: &str) -> bool {
        self.warning_codes.iter().chain(self.warnings.iter().map(|warning| &warning.code)).any(|own| own == code)
    }

    /// [`Self::warns_of`], for a code that this build knows.
    pub fn has_warning(&self, code: WarningCode) -> bool {
        self.warns_of(code.as_str())
    }

    /// Secrets that an earlier release stored are hidden.
    pub fn of(name: &str, mut result: RunResult) -> Self {
        result.workload.hide_secrets();
        let mut settings = settings_of(&result);
        settings.retain(|name, _| {
            !INCIDENTAL.split(' ').any(|end| name.strip_suffix(end).is_some_and(|rest| rest.ends_with('.')))
        });
        // A client's or a broker's setting tells workloads apart only where a sweep varied it.
        let varied = result.sweep.iter().flat_map(|point| &point.settings);
        let varied = varied.filter(|one| !crate::compare::is_defining(&one.name.replace('-', "_")));
        let varied = Vec::from_iter(varied.map(|one| format!("{}={}", one.name, one.value))).join(" ");
        settings.extend((!varied.is_empty()).then(|| ("workload.varied".to_owned(), varied)));
        if let Some(search) = &result.capacity {
            settings.insert("workload.objective".to_owned(), objective_text(search.p99_us));
        }
        let stretch = |interval: &crate::Interval| Stretch {
            start_s: interval.start_s,
            length_s: interval.length_s,
            msg_per_sec: interval.messages as f64 / interval.length_s,
            latency_us: [interval.p50_us, None, None, interval.p99_us, interval.p999_us, interval.max_us]
                .map(|us| Some(us? as f64)),
        };
        let end_to_end = result.latency.end_to_end.as_ref().filter(|_| result.mode != Mode::RoundTrip);
        Self {
            name: name.to_owned(),
            origin: Origin::Ours,
            form: 0,
            label: result.label.clone(),
            mode: result.mode,
            is_incomplete: !result.complete,
            started_at: Some(result.started_at),
            duration_s: Some(result.duration.as_secs_f64()),
            messages: Some(result.total_messages),
            failed: Some(result.failed_messages),
            unsent: Some(result.unsent_messages),
            lost: result.integrity.map(|found| found.lost.saturating_add(found.corrupt)),
            elections: result.control_plane.elections,
            snapshots: result.control_plane.snapshots_created,
            msg_per_sec: Some(result.throughput_msg_per_sec),
            mib_per_sec: Some(result.mib_per_sec()).filter(|_| result.mode != Mode::Metadata),
            node_cpu_ns_per_message: result.node_cpu_ns_per_message(),
            iteration_ns: None,
            sample_spread: None,
            traffic: result.traffic,
            longest_outage_ms: result.longest_outage_ms,
            recovery: result.scenario.as_ref().map(Scenario::recovery).unwrap_or_default(),
            software: result.target.software.clone(),
            warnings: Vec::new(),
            warning_codes: result.warnings.iter().map(|warning| warning.code.clone()).collect(),
            latency_us: result.percentiles_us().map(|(_, us)| Some(us? as f64)),
            end_to_end_us: end_to_end.map_or([None; 6], percentiles_of),
            curve: result.headline().1.map(Latency::curve).unwrap_or_default(),
            timeline: result.intervals.iter().filter(|interval| interval.length_s > 0.0).map(stretch).collect(),
            settings,
            whole: Some(Box::new(result)),
        }
    }
}

//! The results of a sweep, one row for each.

use chronik_results::{Mode, Record, RunResult};

use crate::number::{grouped, latency_text, trimmed};
use crate::tables::aligned;

pub(crate) const HEADINGS: [&str; 8] = ["Settings", "msg/s", "MiB/s", "p50", "p99", "p99.9", "Failed", "Warnings"];

type Dimension = (&'static str, fn(&RunResult) -> String);

const DIMENSIONS: [Dimension; 6] = [
    ("-c", |run| run.workload.concurrency.to_string()),
    ("-s", |run| run.workload.message_size.to_string()),
    ("--acks", |run| run.workload.acks.as_str().to_owned()),
    ("--compression", |run| format!("{:?}", run.workload.compression).to_lowercase()),
    ("-p", |run| run.workload.partitions.map_or("-".to_owned(), |count| count.to_string())),
    ("--rate-limit", |run| run.workload.rate_limit.to_string()),
];

pub(crate) fn results(records: &[Record]) -> Vec<&RunResult> {
    records.iter().filter_map(|record| record.whole.as_deref()).collect()
}

/// The settings in which `all` differ, as `run` has them, but for those `left_out`.
pub(crate) fn name(run: &RunResult, all: &[&RunResult], left_out: &[&str]) -> String {
    // A default concurrency follows from the size or the partitions, and a consumer finds its size.
    let shape = |one: &RunResult| {
        (
            Some(one.workload.message_size).filter(|_| one.mode != Mode::Consume),
            one.workload.partitions,
            one.workload.rate_limit,
        )
    };
    let is_swept = |flag| match flag {
        "-c" => {
            all.iter().any(|other| shape(other) == shape(run) && other.workload.concurrency != run.workload.concurrency)
        }
        "-s" => run.mode != Mode::Consume,
        _ => true,
    };
    let varies = |(flag, value): &&Dimension| {
        !left_out.contains(flag) && is_swept(*flag) && all.iter().any(|other| value(other) != value(run))
    };
    DIMENSIONS.iter().filter(varies).map(|(flag, value)| format!("{flag} {}", value(run))).collect::<Vec<_>>().join(" ")
}

pub(crate) fn rows(all: &[&RunResult]) -> impl Iterator<Item = [String; 8]> {
    all.iter().map(|run| {
        let bound = if run.unsent_messages > 0 { ">" } else { "" };
        let [p50, p99, p999] = [run.latency_p50_us, run.latency_p99_us, run.latency_p999_us]
            .map(|micros| micros.map_or("-".to_owned(), |micros| format!("{bound}{}", latency_text(micros))));
        let codes: Vec<_> = run.warnings.iter().map(|warning| warning.code.as_str()).collect();
        let (rate, bandwidth) = (grouped(run.throughput_msg_per_sec.round() as u64), trimmed(run.mib_per_sec(), 1));
        [name(run, all, &[]), rate, bandwidth, p50, p99, p999, grouped(run.failed_messages), codes.join(" ")]
    })
}

pub fn sweep_text(records: &[Record]) -> String {
    aligned(HEADINGS, rows(&results(records)))
}

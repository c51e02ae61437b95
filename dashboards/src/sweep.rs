//! The results of a sweep, one row for each.

use chronik_results::{Mode, Record, RunResult};

use crate::number::{grouped, latency_text, trimmed};
use crate::tables::aligned;

pub(crate) const HEADINGS: [&str; 8] = ["Settings", "msg/s", "MiB/s", "p50", "p99", "p99.9", "Failed", "Warnings"];

/// A setting that a sweep can vary.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dimension {
    Concurrency,
    MessageSize,
    Acks,
    Compression,
    Partitions,
    RateLimit,
}

impl Dimension {
    const ALL: [Self; 6] =
        [Self::Concurrency, Self::MessageSize, Self::Acks, Self::Compression, Self::Partitions, Self::RateLimit];

    /// The flag and the value that `run` had, as on a command line.
    fn argument(self, run: &RunResult) -> String {
        let workload = &run.workload;
        match self {
            Self::Concurrency => format!("-c {}", workload.concurrency),
            Self::MessageSize => format!("-s {}", workload.message_size),
            Self::Acks => format!("--acks {}", workload.acks.as_str()),
            Self::Compression => format!("--compression {:?}", workload.compression).to_lowercase(),
            Self::Partitions => format!("-p {}", workload.partitions.map_or("-".to_owned(), |count| count.to_string())),
            Self::RateLimit => format!("--rate-limit {}", workload.rate_limit),
        }
    }
}

pub(crate) fn results(records: &[Record]) -> Vec<&RunResult> {
    records.iter().filter_map(|record| record.whole.as_deref()).collect()
}

/// The settings in which `all` differ, as `run` has them, but for those `left_out`.
pub(crate) fn name(run: &RunResult, all: &[&RunResult], left_out: &[Dimension]) -> String {
    // A default concurrency follows from the size or the partitions, and a consumer finds its size.
    let shape = |one: &RunResult| {
        (
            Some(one.workload.message_size).filter(|_| one.mode != Mode::Consume),
            one.workload.partitions,
            one.workload.rate_limit,
        )
    };
    let is_swept = |dimension| match dimension {
        Dimension::Concurrency => {
            all.iter().any(|other| shape(other) == shape(run) && other.workload.concurrency != run.workload.concurrency)
        }
        Dimension::MessageSize => run.mode != Mode::Consume,
        _ => true,
    };
    let varies = |dimension: &Dimension| {
        !left_out.contains(dimension)
            && is_swept(*dimension)
            && all.iter().any(|other| dimension.argument(other) != dimension.argument(run))
    };
    Dimension::ALL.into_iter().filter(varies).map(|dimension| dimension.argument(run)).collect::<Vec<_>>().join(" ")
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

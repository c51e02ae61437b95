//! Results as CSV rows: the columns of chronik-bench 0.1 in their order, then ours.

use std::fmt::Display;

use crate::{Like, RunResult};

/// Keeps a spreadsheet from running a user's text as a formula.
pub(crate) fn inert(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    if is_formula { format!("'{text}") } else { text.to_owned() }
}

/// What was not observed is an empty cell.
fn cell(value: Option<impl Display>) -> String {
    value.map_or_else(String::new, |value| value.to_string())
}

fn columns(result: &RunResult) -> Vec<(String, String)> {
    let mut columns = Vec::new();
    let mut add = |name: &str, value: &dyn Display| columns.push((name.to_owned(), value.to_string()));
    add("timestamp", &result.started_at.display_with_offset(jiff::tz::Offset::UTC));
    add("mode", &format!("{:?}", result.mode));
    add("duration_secs", &result.duration.as_secs_f64());
    add("total_messages", &result.total_messages);
    add("failed_messages", &result.failed_messages);
    add("total_bytes", &result.total_bytes);
    add("throughput_msg_per_sec", &result.throughput_msg_per_sec);
    add("throughput_mb_per_sec", &result.mib_per_sec());
    add("success_rate_pct", &cell(result.success_pct()));
    for (unit, micros_each) in [("us", 1.0), ("ms", 1000.0)] {
        for (label, micros) in result.percentiles_us() {
            let name = format!("latency_{}_{unit}", label.replace('.', ""));
            add(&name, &cell(micros.map(|micros| micros as f64 / micros_each)));
        }
    }
    add("message_size", &result.message_size);
    add("concurrency", &result.concurrency);
    add("compression", &format!("{:?}", result.compression));

    let (control, workload) = (&result.control_plane, &result.workload);
    add("schema_version", &result.schema_version);
    add("label", &inert(result.label.as_deref().unwrap_or_default()));
    add("complete", &result.complete);
    add("unsent_messages", &result.unsent_messages);
    add("elections", &cell(control.elections));
    add("partition_leader_changes", &cell(control.partition_leader_changes));
    add("snapshots_created", &cell(control.snapshots_created));
    add("snapshots_installed", &cell(control.snapshots_installed));
    add("longest_outage_ms", &cell(result.longest_outage_ms));
    add("lost_messages", &cell(result.integrity.map(|integrity| integrity.lost)));
    add("corrupt_messages", &cell(result.integrity.map(|integrity| integrity.corrupt)));
    add("rate_limit", &workload.rate_limit);
    add("acks", &workload.acks.as_str());
    add("partitions", &cell(workload.partitions));
    add("replication_factor", &cell(workload.replication_factor));
    add("driver", &inert(&workload.driver));
    add("warnings", &result.warnings.iter().map(|warning| warning.code.as_str()).collect::<Vec<_>>().join(" "));
    add("like", &cell(workload.like.map(Like::as_str)));
    let traffic = &result.traffic;
    add("requests", &cell(traffic.requests));
    add("records_per_request", &cell(traffic.records_per_request));
    add("wire_bytes_sent", &cell(traffic.wire_bytes_sent));
    add("wire_bytes_received", &cell(traffic.wire_bytes_received));
    add("compression_ratio", &cell(traffic.compression_ratio));
    columns
}

/// A header, and a row for each result.
pub fn to_csv(results: &[RunResult]) -> String {
    let header: Vec<_> = columns(&RunResult::default()).into_iter().map(|(name, _)| name).collect();
    let rows = results.iter().map(|result| columns(result).into_iter().map(|(_, value)| value).collect());
    let mut writer = csv::Writer::from_writer(Vec::new());
    for record in [header].into_iter().chain(rows) {
        writer.write_record(record).expect("memory takes any write");
    }
    String::from_utf8(writer.into_inner().expect("memory takes any write")).expect("every cell is text")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value_of(result: &RunResult, column: &str) -> String {
        let text = to_csv(std::slice::from_ref(result));
        let mut reader = csv::Reader::from_reader(text.as_bytes());
        let index = reader.headers().unwrap().iter().position(|name| name == column).unwrap();
        reader.records().next().unwrap().unwrap()[index].to_owned()
    }

    #[test]
    fn a_label_stays_text() {
        for (label, stored) in [("=1+1", "'=1+1"), (" @x", "' @x"), ("a,\"b\"\nc", "a,\"b\"\nc"), ("v1-2", "v1-2")] {
            assert_eq!(value_of(&RunResult { label: Some(label.into()), ..Default::default() }, "label"), stored);
        }
    }

    #[test]
    fn what_was_not_observed_is_empty() {
        let result = RunResult { latency_p999_us: Some(1500), ..Default::default() };
        assert_eq!([value_of(&result, "elections"), value_of(&result, "latency_p50_us")], ["", ""]);
        assert_eq!(value_of(&result, "latency_p999_ms"), "1.5");
    }
}

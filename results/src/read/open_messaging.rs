//! The result JSON of the OpenMessaging Benchmark. Its latencies are in milliseconds.

use serde_json::Value;

use super::{ParseError, damaged};
use crate::{Mode, Origin, Percentiles, Record, Stretch, Warning, WarningCode};

/// The period of its samples, where the file does not tell it.
const DEFAULT_SAMPLE_S: f64 = 10.0;
/// It has no p90.
const SUFFIXES: [&str; 6] = ["50pct", "90pct", "95pct", "99pct", "999pct", "Max"];

/// Jackson writes a number that is not finite as a string, which is no measurement.
fn figure(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

/// A histogram without samples gives zeros.
fn percentiles(at: impl Fn(&str) -> Option<f64>) -> Percentiles {
    SUFFIXES.map(|suffix| at(suffix).filter(|_| at("Max") != Some(0.0)).map(|ms| (ms * 1e6).round() / 1e3))
}

pub(super) fn read(file: &Value) -> Result<Record, ParseError> {
    let series =
        |name: &str| file[name].as_array().and_then(|items| items.iter().map(figure).collect::<Option<Vec<_>>>());
    let rates = series("publishRate").filter(|rates| !rates.is_empty());
    let rates = rates.ok_or_else(|| damaged("its `publishRate` is not a list of one or more numbers"))?;
    let rate = rates.iter().sum::<f64>() / rates.len() as f64;

    let total = |name: &str| series(name).filter(|items| !items.is_empty()).map(|items| items.iter().sum::<f64>());
    // Redpanda's fork gives the period, and each period's counts.
    let stated_s = figure(&file["sampleRateMillis"]).map(|ms| ms / 1e3);
    let implied_s = total("sent").map(|sent| sent / rates.iter().sum::<f64>());
    let sample_s = stated_s.into_iter().chain(implied_s).find(|s| s.is_normal()).unwrap_or(DEFAULT_SAMPLE_S);

    let mut record = Record::new(Origin::OpenMessaging, Mode::Produce);
    (record.msg_per_sec, record.duration_s) = (Some(rate), Some(rates.len() as f64 * sample_s));
    record.label = file["driver"].as_str().filter(|name| !name.is_empty()).map(str::to_owned);
    record.messages = total("sent").map(|count| count as u64);
    let failed = total("publishFailed").or(total("publishErrorRate").map(|rate| rate * sample_s));
    record.failed = failed.map(|count| count.round() as u64);
    if let Some(count) = total("consumeFailed").filter(|count| *count > 0.0) {
        let message =
            format!("Its consumers had {count} errors, which are not among the failures. See the workers' logs.");
        record.warnings.push(Warning::of(WarningCode::ConsumerErrors, message));
    }
    record.mib_per_sec =
        figure(&file["messageSize"]).filter(|size| *size > 0.0).map(|size| rate * size / f64::from(1 << 20));
    record.latency_us = percentiles(|suffix| figure(&file[format!("aggregatedPublishLatency{suffix}")]));
    record.end_to_end_us = percentiles(|suffix| figure(&file[format!("aggregatedEndToEndLatency{suffix}")]));

    let quantiles = file["aggregatedPublishLatencyQuantiles"].as_object().into_iter().flatten();
    let point = |(percent, ms): (&String, &Value)| {
        Some((percent.parse().ok().filter(|p| (0.0..=100.0).contains(p))?, figure(ms)? * 1e3))
    };
    record.curve = quantiles.filter_map(point).collect();
    record.curve.sort_by(|a: &(f64, f64), b| a.0.total_cmp(&b.0));
    let stretch = |(index, msg_per_sec): (usize, &f64)| Stretch {
        start_s: index as f64 * sample_s,
        length_s: sample_s,
        msg_per_sec: *msg_per_sec,
        latency_us: percentiles(|suffix| figure(&file[format!("publishLatency{suffix}")][index])),
    };
    record.timeline = rates.iter().enumerate().map(stretch).collect();

    for (theirs, ours) in [("messageSize", "message_size"), ("topics", "topics"), ("partitions", "partitions")] {
        figure(&file[theirs]).filter(|count| *count > 0.0).into_iter().for_each(|count| record.set(ours, count));
    }
    file["workload"].as_str().into_iter().for_each(|name| record.set("name", name));
    Ok(record)
}

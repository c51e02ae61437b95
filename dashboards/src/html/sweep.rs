//! The page of a sweep: latency against throughput, and heat maps of concurrency and size.

use std::collections::BTreeSet;

use chronik_results::{Record, RunResult};
use maud::{Markup, html};

use super::axis::Axis;
use super::chart::{Chart, LineStyle, Mark};
use super::figures::{RATE_TITLE, on_log_latency};
use super::health::health;
use super::run::settings;
use super::{page, table};
use crate::number::{grouped, latency_text, trimmed};
use crate::series::own_warnings;
use crate::sweep::{Dimension, HEADINGS, name, results, rows};

/// The runs that differ only in the settings `within`, under the name of what they share.
fn groups<'a>(all: &[&'a RunResult], within: &[Dimension]) -> Vec<(String, Vec<&'a RunResult>)> {
    let mut groups: Vec<(String, Vec<_>)> = Vec::new();
    for run in all {
        let name = name(run, all, within);
        match groups.iter_mut().find(|(known, _)| *known == name) {
            Some((_, runs)) => runs.push(*run),
            None => groups.push((name, vec![*run])),
        }
    }
    groups
}

/// A line follows one setting as the load on it rises.
fn latency_against_throughput(all: &[&RunResult]) -> Option<Chart> {
    let (mut marks, mut legend) = (Vec::new(), Vec::new());
    for ((name, mut runs), line_style) in
        groups(all, &[Dimension::Concurrency, Dimension::RateLimit]).into_iter().zip((0..).map(LineStyle))
    {
        runs.sort_by_key(|run| (run.workload.rate_limit.wrapping_sub(1), run.workload.concurrency));
        let point = |run: &&RunResult| Some((run.throughput_msg_per_sec, run.latency_p99_us? as f64 / 1e3));
        let points: Vec<_> = runs.iter().filter_map(point).collect();
        marks.extend([Mark::Line(line_style, points.clone()), Mark::Dots(line_style, points)]);
        legend.extend((!name.is_empty()).then_some((line_style, name)));
    }
    let x = Axis::linear(RATE_TITLE, all.iter().map(|run| run.throughput_msg_per_sec)).padded();
    on_log_latency("p99 against throughput", x, marks, legend)
}

/// Darker is more. Repeats of a cell are averaged.
fn heat_map(title: &str, runs: &[&RunResult], value: fn(&RunResult) -> Option<f64>, text: fn(f64) -> String) -> Markup {
    let sizes: BTreeSet<_> = runs.iter().map(|run| run.workload.message_size).collect();
    let concurrencies: BTreeSet<_> = runs.iter().map(|run| run.workload.concurrency).collect();
    let most = runs.iter().filter_map(|run| value(run)).fold(f64::MIN_POSITIVE, f64::max);
    let cell = |concurrency, size| {
        let own =
            runs.iter().filter(|run| (run.workload.concurrency, run.workload.message_size) == (concurrency, size));
        let values: Vec<_> = own.filter_map(|run| value(run)).collect();
        (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
    };
    html! {
        figure { figcaption { (title) } div .scroll { table .heat {
            thead { tr { th { "Concurrency" } @for size in &sizes { th { (grouped(*size)) " B" } } } }
            tbody { @for concurrency in concurrencies { tr {
                td { (grouped(concurrency)) }
                @for size in &sizes {
                    @match cell(concurrency, *size) {
                        Some(value) => td style=(format!("background: rgba(0, 114, 178, {:.2})", 0.6 * value / most)) { (text(value)) },
                        None => td { "-" },
                    }
                }
            } } }
        } } }
    }
}

pub fn sweep_page(records: &[Record]) -> String {
    let all = results(records);
    let body = html! {
        @if let Some(chart) = latency_against_throughput(&all) { (chart.figure()) }
        @for (shared, runs) in groups(&all, &[Dimension::Concurrency, Dimension::MessageSize]) {
            @if !shared.is_empty() { h2 { (shared) } }
            (heat_map(RATE_TITLE, &runs, |run| Some(run.throughput_msg_per_sec), |rate| grouped(rate.round() as u64)))
            (heat_map("MiB a second", &runs, |run| Some(run.mib_per_sec()), |rate| trimmed(rate, 1)))
            (heat_map("p99", &runs, |run| Some(run.latency_p99_us? as f64), |micros| latency_text(micros as u64)))
        }
        h2 { "Every run" }
        (table(HEADINGS, rows(&all)))
        @if let Some(last) = records.last() { details { summary { "Settings of the last run" } (settings(last)) } }
    };
    let label = all.first().and_then(|run| run.label.as_ref()).map_or("A".to_owned(), |label| format!("{label}: a"));
    let runs: Vec<_> = records.iter().collect();
    page(&format!("{label} sweep of {} runs", all.len()), &health(&runs), &own_warnings(&runs), &body)
}

//! Whether a run's figures can be believed: the brokers stored what they acknowledged, the window was a steady
//! state, and the machine had room. Each gives a warning's message.

use chronik_dashboards::{grouped, latency_text};
use chronik_results::{Interval, Mode, RunResult};

/// Three in each third, so that one spike cannot move a median.
const LEAST_INTERVALS: usize = 9;
const THROUGHPUT_DRIFT: f64 = 1.25;
const LATENCY_DRIFT: f64 = 2.0;
const LEAST_LATENCY_DRIFT_US: f64 = 1000.0;
/// `/proc` counts in hundredths of a second.
const LEAST_WINDOW_S: f64 = 2.0;
const MOST_STEAL: f64 = 0.1;
const MOST_MEMORY_PRESSURE: f64 = 0.05;
/// Both have to be exceeded. A run that keeps the cores busy itself is no victim of noise.
const MOST_CPU_PRESSURE: f64 = 0.4;
const MOST_OTHER_PROCESSES: f64 = 0.25;

pub(super) fn count_mismatch(result: &RunResult) -> Option<String> {
    let ends = result.evidence.as_ref()?.end_offsets?;
    let acknowledged = ends.acknowledged.filter(|count| *count > ends.appended)?;
    Some(format!(
        "Brokers acknowledged {} messages, warm-up included, and the end offsets grew by only {}. They lost the rest, \
         or never stored it. --validate tells which messages.",
        grouped(acknowledged),
        grouped(ends.appended)
    ))
}

/// The medians of the first and the last third, if they differ by `factor` and the middle one lies between them.
fn drift(intervals: &[Interval], factor: f64, figure: fn(&Interval) -> Option<f64>) -> Option<(f64, f64)> {
    let median = |third: usize| {
        let part = &intervals[third * intervals.len() / 3..(third + 1) * intervals.len() / 3];
        let mut figures: Vec<_> = part.iter().filter_map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures.get(figures.len() / 2).copied()
    };
    let (first, middle, last) = (median(0)?, median(1)?, median(2)?);
    let (least, most) = (first.min(last), first.max(last));
    (most > factor * least && (0.95 * least..=1.05 * most).contains(&middle)).then_some((first, last))
}

pub(super) fn drifting(result: &RunResult) -> Option<String> {
    let (intervals, workload) = (&result.intervals, &result.workload);
    // These change on purpose.
    let is_changing = workload.scenario.is_some() || workload.backlog_bytes > 0 || workload.rate_schedule.is_some();
    if intervals.len() < LEAST_INTERVALS || is_changing {
        return None;
    }
    let of_rate = || {
        let (first, last) = drift(intervals, THROUGHPUT_DRIFT, |one| Some(one.messages as f64 / one.length_s))?;
        Some(format!("throughput went from {} to {} a second", grouped(first as u64), grouped(last as u64)))
    };
    let of_latency = || {
        let (first, last) = drift(intervals, LATENCY_DRIFT, |one| Some(one.p50_us? as f64))?;
        let (from, to) = (latency_text(first as u64), latency_text(last as u64));
        ((first - last).abs() >= LEAST_LATENCY_DRIFT_US && result.mode != Mode::Consume)
            .then(|| format!("the median latency went from {from} to {to}"))
    };
    Some(format!(
        "The window was no steady state: from its first third to its last, {}. Its figures depend on its length. \
         Warm up for longer, or lower the load.",
        of_rate().or_else(of_latency)?
    ))
}

pub(super) fn noisy_host(result: &RunResult) -> Option<String> {
    let load = result.evidence.as_ref().filter(|_| result.duration.as_secs_f64() >= LEAST_WINDOW_S)?.host;
    let percent = |share: Option<f64>| (share.unwrap_or(0.0) * 100.0).round();
    let seen = match () {
        () if load.steal >= Some(MOST_STEAL) => format!("the hypervisor took {}% of its cores", percent(load.steal)),
        () if load.memory_pressure >= Some(MOST_MEMORY_PRESSURE) => {
            format!("it waited for memory {}% of the time", percent(load.memory_pressure))
        }
        () if load.cpu_pressure >= Some(MOST_CPU_PRESSURE) && load.other_processes >= Some(MOST_OTHER_PROCESSES) => {
            format!(
                "processes that the run did not start used {}% of its cores, and some task waited for one {}% of the time",
                percent(load.other_processes),
                percent(load.cpu_pressure)
            )
        }
        () => return None,
    };
    Some(format!(
        "This machine was starved during the window: {seen}. That adds to the latencies. Give the generator a machine of its own."
    ))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use chronik_results::HostLoad;

    use super::*;

    #[test]
    fn a_trend_is_drift_and_a_spike_or_a_dip_is_not() {
        let drifts = |figures: fn(u64) -> (u64, u64)| {
            let interval = |second| {
                let mut one = Interval::default();
                (one.length_s, one.messages, one.p50_us) = (1.0, figures(second).0, Some(figures(second).1));
                one
            };
            let mut result = RunResult::default();
            result.intervals = (0..15).map(interval).collect();
            drifting(&result)
        };
        assert_eq!(drifts(|second| (1000 + second % 3 * 90, 5000)), None);
        assert_eq!(drifts(|second| (1000, if second == 13 { 900_000 } else { 5000 })), None);
        assert_eq!(drifts(|second| (if (5..10).contains(&second) { 100 } else { 1000 }, 5000)), None);
        assert_eq!(drifts(|second| (1000, 100 + 30 * second)), None, "too small to matter");
        assert!(drifts(|second| (1000 - 40 * second, 5000)).unwrap().contains("from 920 to 520 a second"));
        assert!(drifts(|second| (1000, 1000 * (second + 1))).unwrap().contains("from 3.00 ms to 13.00 ms"));
    }

    #[test]
    fn a_host_is_noisy_only_through_what_the_run_did_not_do_itself() {
        let is_noisy = |change: fn(&mut HostLoad)| {
            let mut result = RunResult::default();
            result.duration = Duration::from_secs(5);
            change(&mut result.evidence.get_or_insert_default().host);
            noisy_host(&result).is_some()
        };
        assert!(!is_noisy(|_| ()));
        assert!(!is_noisy(|load| (load.cpu_pressure, load.other_processes) = (Some(0.9), Some(0.02))));
        assert!(!is_noisy(|load| (load.cpu_pressure, load.other_processes) = (Some(0.01), Some(0.6))));
        assert!(is_noisy(|load| (load.cpu_pressure, load.other_processes) = (Some(0.9), Some(0.6))));
        assert!(is_noisy(|load| load.steal = Some(0.2)) && is_noisy(|load| load.memory_pressure = Some(0.2)));
    }
}

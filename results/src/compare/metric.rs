//! The figures that are compared, and the verdict on one of them.

use serde::Serialize;

use super::welch::{self, LEAST_RUNS, Sample};
use super::{Rules, Verdict};
use crate::{Origin, Record};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    MessagesPerSecond,
    Microseconds,
    /// The mean over runs.
    Count,
    Milliseconds,
}

#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Metric {
    /// As in the result's JSON.
    pub name: &'static str,
    /// For tables, and for `--gate`.
    pub title: &'static str,
    pub unit: Unit,
    pub(super) of: fn(&Record) -> Option<f64>,
}

const fn metric(name: &'static str, title: &'static str, unit: Unit, of: fn(&Record) -> Option<f64>) -> Metric {
    Metric { name, title, unit, of }
}

const FAILURES: &str = "failed_messages";
pub(super) const LOST: &str = "lost_messages";
/// So many times the base's failures are new ones, whatever the noise.
const SURGE: f64 = 10.0;
const WHOLE_MILLISECOND_US: f64 = 1000.0;

pub const METRICS: &[Metric] = &[
    metric("throughput_msg_per_sec", "throughput", Unit::MessagesPerSecond, |run| run.msg_per_sec),
    metric("latency_p50_us", "p50", Unit::Microseconds, |run| run.latency_us[0]),
    metric("latency_p90_us", "p90", Unit::Microseconds, |run| run.latency_us[1]),
    metric("latency_p95_us", "p95", Unit::Microseconds, |run| run.latency_us[2]),
    metric("latency_p99_us", "p99", Unit::Microseconds, |run| run.latency_us[3]),
    metric("latency_p999_us", "p99.9", Unit::Microseconds, |run| run.latency_us[4]),
    metric("latency_max_us", "max", Unit::Microseconds, |run| run.latency_us[5]),
    metric("end_to_end_p50_us", "e2e-p50", Unit::Microseconds, |run| run.end_to_end_us[0]),
    metric("end_to_end_p99_us", "e2e-p99", Unit::Microseconds, |run| run.end_to_end_us[3]),
    metric(FAILURES, "failures", Unit::Count, |run| Some(run.failed? as f64)),
    metric(LOST, "lost", Unit::Count, |run| Some(run.lost? as f64)),
    metric("elections", "elections", Unit::Count, |run| Some(run.elections? as f64)),
    metric("snapshots_created", "snapshots", Unit::Count, |run| Some(run.snapshots? as f64)),
];

/// How a cluster came through a scenario. Without one, they are compared only if they are gated, and the outage is
/// the run's longest.
pub const RECOVERY_METRICS: &[Metric] = &[
    metric("outage_ms", "outage", Unit::Milliseconds, |run| {
        if run.is_scenario() { run.recovery.outage_ms } else { run.longest_outage_ms }
    }),
    metric("new_leader_ms", "new-leader", Unit::Milliseconds, |run| run.recovery.new_leader_ms),
    metric("catch_up_ms", "catch-up", Unit::Milliseconds, |run| run.recovery.catch_up_ms),
];

/// The least change of a recovery time that matters. A scenario looks at the cluster every 10 ms, and a client
/// retries every 20 ms.
pub const RECOVERY_FLOOR_MS: f64 = 20.0;

pub(super) const DEFAULT_GATE: [&str; 5] =
    ["throughput_msg_per_sec", "latency_p50_us", "latency_p99_us", FAILURES, LOST];

/// One metric on two sides. A side that lacks it is `None`.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Change {
    #[serde(skip)]
    pub metric: Metric,
    pub name: &'static str,
    pub workload: String,
    pub base: Option<f64>,
    pub new: Option<f64>,
    pub change_pct: Option<f64>,
    /// The 95% interval of `change_pct`.
    pub interval_pct: Option<[f64; 2]>,
    pub verdict: Verdict,
    /// Whether it counts in the overall verdict.
    pub decides: bool,
    /// About how many runs a side would settle an inconclusive verdict.
    pub runs_to_settle: Option<usize>,
}

impl Metric {
    pub(super) fn values(&self, runs: &[&Record]) -> Vec<f64> {
        runs.iter().filter_map(|run| (self.of)(run)).collect()
    }

    /// The geometric mean, whose ratio is what the test is about; or the plain one of counts, and
    /// where a value is 0.
    pub fn typical(&self, runs: &[&Record]) -> Option<f64> {
        let values = self.values(runs);
        let (first, each) = (*values.first()?, values.iter().copied());
        Some(match self.unit {
            _ if values.iter().all(|value| *value == first) => first,
            unit if unit == Unit::Count || values.contains(&0.0) => Sample::of(each).mean,
            _ => Sample::of(each.map(f64::ln)).mean.exp(),
        })
    }

    pub fn value(&self, run: &Record) -> Option<f64> {
        (self.of)(run)
    }

    pub(super) fn judge(&self, workload: &str, base: &[&Record], new: &[&Record], rules: &Rules) -> Change {
        let (base_value, new_value) = (self.typical(base), self.typical(new));
        let both = base_value.zip(new_value);
        let mut change = Change {
            metric: *self,
            name: self.name,
            workload: workload.to_owned(),
            base: base_value,
            new: new_value,
            change_pct: both.and_then(|(base, new)| {
                if base == new { Some(0.0) } else { (base > 0.0).then(|| (new / base - 1.0) * 100.0) }
            }),
            interval_pct: None,
            verdict: Verdict::Inconclusive,
            decides: rules.gates(self.name) && both.is_some(),
            runs_to_settle: None,
        };
        // These are events, not noise: one is enough.
        let has_zero = |runs| self.values(runs).contains(&0.0);
        let is_finding = match self.name {
            LOST => new_value > Some(0.0),
            FAILURES => both.is_some_and(|(base, new)| (base == 0.0 && new > 0.0) || new >= SURGE * (base + 1.0)),
            _ => self.unit == Unit::MessagesPerSecond && both.is_some() && has_zero(new) && !has_zero(base),
        };
        let is_coarse =
            self.unit == Unit::Microseconds && base.iter().chain(new).any(|run| run.origin == Origin::ProducerPerfTest);
        if is_finding {
            (change.verdict, change.decides) = (Verdict::Regressed, rules.gates(self.name));
        } else if let Some((base_value, new_value)) = both {
            // A time of 0 has no logarithm, and is as good as 1 ms.
            let (least, threshold) = match self.unit {
                Unit::Milliseconds => (1.0, rules.threshold.max(RECOVERY_FLOOR_MS / base_value.max(1.0))),
                _ => (0.0, rules.threshold),
            };
            let values = |runs| self.values(runs).into_iter().map(|value| value.max(least)).collect::<Vec<_>>();
            match rules.is_tested {
                true => self.test(&mut change, &values(base), &values(new), threshold),
                false => {
                    change.verdict = self
                        .verdict([(new_value.max(least) / base_value.max(least)).ln(); 2], threshold)
                        .filter(|_| base_value != new_value)
                        .unwrap_or(Verdict::Unchanged)
                }
            }
            // A step from one whole millisecond to the next can be next to nothing.
            let is_rounding =
                is_coarse && base_value != new_value && (new_value - base_value).abs() <= WHOLE_MILLISECOND_US;
            if is_rounding && change.verdict != Verdict::Unchanged {
                (change.verdict, change.interval_pct, change.runs_to_settle) = (Verdict::Inconclusive, None, None);
            }
        }
        change
    }

    /// Where the change is beyond the threshold, on the scale of logarithms.
    fn bounds(threshold: f64) -> [f64; 2] {
        [(1.0 - threshold).max(0.0).ln(), (1.0 + threshold).ln()]
    }

    fn verdict(&self, [low, high]: [f64; 2], threshold: f64) -> Option<Verdict> {
        let [floor, ceiling] = Self::bounds(threshold);
        let (rose, fell) = match self.unit {
            Unit::MessagesPerSecond => (Verdict::Improved, Verdict::Regressed),
            _ => (Verdict::Regressed, Verdict::Improved),
        };
        let cases =
            [(low > ceiling, rose), (high < floor, fell), (low >= floor && high <= ceiling, Verdict::Unchanged)];
        cases.into_iter().find(|(holds, _)| *holds).map(|(_, verdict)| verdict)
    }

    fn test(&self, change: &mut Change, base: &[f64], new: &[f64], threshold: f64) {
        // 0 has no logarithm. Counts are often 0, and a latency is 0 only where it was rounded down.
        let offset = match self.unit {
            Unit::Count => 1.0,
            Unit::Microseconds if base.iter().chain(new).any(|value| *value == 0.0) => WHOLE_MILLISECOND_US / 2.0,
            _ => 0.0,
        };
        if base.iter().chain(new).any(|value| value + offset <= 0.0) {
            return;
        }
        let [base, new] = [base, new].map(|side| Sample::of(side.iter().map(|value| (value + offset).ln())));
        let Some(margin) = welch::margin(base, new) else {
            change.runs_to_settle = Some(LEAST_RUNS);
            return;
        };
        let difference = new.mean - base.mean;
        let interval = [difference - margin, difference + margin];
        change.interval_pct = (offset == 0.0).then(|| interval.map(|end| end.exp_m1() * 100.0));
        match self.verdict(interval, threshold) {
            Some(verdict) => change.verdict = verdict,
            None => {
                let [below, above] = Self::bounds(threshold).map(|bound| (difference - bound).abs());
                change.runs_to_settle = welch::runs_for(base, new, below.min(above));
            }
        }
    }
}

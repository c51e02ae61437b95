//! A verdict on two sets of runs. A run is the unit of evidence: the messages within one are not
//! independent, and a test on them would call everything significant.

mod explain;
mod interval;
mod likeness;
mod metric;
mod scenarios;
mod title;
mod turns;
mod upgrade;

use serde::Serialize;

pub use explain::Explanation;
pub(crate) use explain::{explain, moved_phase};
pub(crate) use interval::LEAST_RUNS;
pub use interval::Test;
pub use likeness::{Group, by_workload, caveats, differences};
pub(crate) use likeness::{differing, is_defining};
pub use metric::{Change, METRICS, Metric, RECOVERY_FLOOR_MS, RECOVERY_METRICS, Unit};
pub(crate) use metric::{LOST, change_pct};
pub use upgrade::{defaults_changed_since, has_workload, woke_for_each_message};

use crate::{Record, Warning, WarningCode};

/// The worst is the greatest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Unchanged,
    Improved,
    Inconclusive,
    Regressed,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unchanged => "unchanged",
            Self::Improved => "improved",
            Self::Inconclusive => "inconclusive",
            Self::Regressed => "regressed",
        }
    }
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Rules {
    /// A share, below 1.
    pub threshold: f64,
    /// The names of the metrics that decide.
    pub gate: Vec<&'static str>,
    /// Without the test, the bare change is held against the threshold.
    pub is_tested: bool,
    /// Runs are added until there is a verdict, so the intervals have to hold however often they are looked at.
    pub is_sequential: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self { threshold: 0.05, gate: metric::DEFAULT_GATE.into(), is_tested: true, is_sequential: false }
    }
}

impl Rules {
    pub(crate) fn gates(&self, name: &str) -> bool {
        self.gate.contains(&name)
    }
}

/// One workload on both sides.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Pair<'a> {
    pub workload: String,
    /// The workload for a reader, by what was chosen.
    pub title: String,
    pub test: Test,
    pub base: Vec<&'a Record>,
    pub new: Vec<&'a Record>,
    pub changes: Vec<Change>,
    /// Where p99 has moved by more than the threshold, and every run has a breakdown.
    pub explanation: Option<Explanation>,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Comparison<'a> {
    pub verdict: Verdict,
    pub rules: Rules,
    pub pairs: Vec<Pair<'a>>,
    pub warnings: Vec<Warning>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CompareError {
    #[error("every result on the {side} side is incomplete: {names}")]
    NothingComplete { side: &'static str, names: String },
    #[error("no workload is on both sides: the base has [{base}], and the new side has [{new}]")]
    NothingInCommon { base: String, new: String },
}

fn complete<'a>(
    side: &'static str,
    runs: &'a [Record],
    warnings: &mut Vec<Warning>,
) -> Result<Vec<Group<'a>>, CompareError> {
    let (left_out, kept): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run.is_incomplete);
    let names = left_out.iter().map(|run| run.name.as_str()).collect::<Vec<_>>().join(", ");
    if kept.is_empty() {
        return Err(CompareError::NothingComplete { side, names });
    }
    warnings.extend(
        (!left_out.is_empty())
            .then(|| Warning::of(WarningCode::Incomplete, format!("Incomplete results are left out: {names}."))),
    );
    Ok(by_workload(kept))
}

impl<'a> Pair<'a> {
    /// `all` are the workloads that `new` has to be told from.
    fn of(base: &Group<'a>, new: &Group<'a>, all: &[Group<'_>], rules: &Rules) -> Self {
        let (workload, title, base, new) = (new.name(all), new.title(all), base.runs.clone(), new.runs.clone());
        let turns = turns::pairs_in_time(&base, &new);
        let has_samples = base.iter().chain(&new).all(|run| run.sample_spread.is_some());
        let test = match () {
            () if rules.is_sequential => Test::Sequential,
            () if !turns.is_empty() => Test::Paired,
            () if has_samples && base.len().min(new.len()) < LEAST_RUNS => Test::Samples,
            () => Test::Welch,
        };
        let mut pair = Self { workload, title, test, base, new, changes: Vec::new(), explanation: None };
        pair.changes = pair.judge_each(&turns, rules);
        pair.explanation = explain(&pair.workload, &pair.base, &pair.new, rules);
        pair
    }

    /// A metric that neither side has is left out, but two scenarios always show their recovery.
    fn judge_each(&self, turns: &[[&Record; 2]], rules: &Rules) -> Vec<Change> {
        let are_scenarios = self.base.iter().chain(&self.new).all(|run| run.is_scenario());
        let judge = |metric: &Metric| metric.judge(self, turns, rules);
        let is_observed = |change: &Change| change.base.or(change.new).is_some();
        let recovery = RECOVERY_METRICS.iter().map(judge);
        let recovery = recovery.filter(|change| are_scenarios || (rules.gates(change.name) && is_observed(change)));
        METRICS.iter().map(judge).filter(is_observed).chain(recovery).collect()
    }
}

/// Two sides with one workload each are compared whatever differs. Otherwise workloads are paired.
pub fn compare<'a>(base: &'a [Record], new: &'a [Record], rules: &Rules) -> Result<Comparison<'a>, CompareError> {
    let lossy: Vec<_> = new.iter().filter(|run| run.lost > Some(0)).map(|run| run.name.as_str()).collect();
    let mut warnings = Vec::from_iter(
        (!lossy.is_empty())
            .then(|| Warning::of(WarningCode::LostData, format!("Data was lost or corrupt in {}.", lossy.join(", ")))),
    );
    let (base, new) = (complete("base", base, &mut warnings)?, complete("new", new, &mut warnings)?);
    let (all, is_single) = ([&base[..], &new[..]].concat(), base.len() == 1 && new.len() == 1);
    let (mut pairs, mut is_paired) = (Vec::new(), vec![false; all.len()]);
    for (base_index, old) in base.iter().enumerate() {
        let mut partners: Vec<_> =
            new.iter().enumerate().filter(|(_, young)| is_single || old.matches(young)).collect();
        if partners.is_empty() {
            let near = new.iter().enumerate().filter_map(|one| Some((old.distance_to_profile(one.1)?, one)));
            partners.extend(near.min_by_key(|(distance, _)| *distance).map(|(_, one)| one));
        }
        for (new_index, young) in partners {
            (is_paired[base_index], is_paired[base.len() + new_index]) = (true, true);
            pairs.push(Pair::of(old, young, if is_single { &[] } else { &all }, rules));
        }
    }
    if pairs.is_empty() {
        let [base, new] =
            [base, new].map(|side| side.iter().map(|group| group.name(&all)).collect::<Vec<_>>().join("; "));
        return Err(CompareError::NothingInCommon { base, new });
    }
    for (index, group) in all.iter().enumerate().filter(|(index, _)| !is_paired[*index]) {
        let side = if index < base.len() { "base" } else { "new" };
        warnings.push(Warning::of(
            WarningCode::Unpaired,
            format!("Only the {side} side has the workload {}, which is left out.", group.name(&all)),
        ));
    }
    for warning in pairs.iter().flat_map(|pair| doubts(pair, rules)) {
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
    let verdict_of =
        |pair: &Pair<'_>| pair.changes.iter().filter(|change| change.decides).map(|change| change.verdict).max();
    let verdict = pairs
        .iter()
        .map(|pair| verdict_of(pair).unwrap_or(Verdict::Inconclusive))
        .max()
        .unwrap_or(Verdict::Inconclusive);
    // Also where the run is incomplete, or has no partner.
    let verdict = if !lossy.is_empty() && rules.gates(metric::LOST) { Verdict::Regressed } else { verdict };
    Ok(Comparison { verdict, rules: rules.clone(), pairs, warnings })
}

/// A run's warnings that something held it back, and what each means for a comparison.
const LIMITS: [(WarningCode, &str); 5] = [
    (
        WarningCode::RateNotMet,
        "Some runs fell behind their rate, so their latencies grow with their length. Lower --rate-limit.",
    ),
    (WarningCode::GeneratorBound, "The generator was the limit in some runs, which can hide a change in the target."),
    (
        WarningCode::ClientBound,
        "The client's way of sending was the limit in some runs, which can hide a change in the target.",
    ),
    (WarningCode::Throttled, "A quota throttled some runs, which can hide a change in the target."),
    (
        WarningCode::NotSteady,
        "Kafka was still warming up in some runs, which can fake a change or hide one. Give a longer --kafka-warmup.",
    ),
];

fn doubts(pair: &Pair<'_>, rules: &Rules) -> Vec<Warning> {
    let runs = [&pair.base[..], &pair.new[..]].concat();
    let mut warnings = [differences(&[&pair.base, &pair.new]), caveats(&runs)].concat();
    warnings.extend(upgrade::changed_defaults(pair.base[0], pair.new[0]));
    warnings.extend(scenarios::steps_differ(pair));
    if pair.test == Test::Samples && rules.is_tested {
        warnings.push(Warning::of(
            WarningCode::FewBaselines,
            "With fewer than three baselines a side, an interval comes from the samples of one `cargo bench`, and misses \
             the noise from one to the next. Save baselines such as before@1, before@2 and before@3.",
        ));
    }
    let observed = pair.changes.iter().filter(|change| change.base.or(change.new).is_some());
    let one_sided = observed.filter(|change| rules.gates(change.name) && !change.decides);
    let one_sided: Vec<_> = one_sided.map(|change| change.metric.title).collect();
    if !one_sided.is_empty() {
        warnings.push(Warning::of(
            WarningCode::OneSided,
            format!("Only one side has these figures, so they do not decide: {}.", one_sided.join(", ")),
        ));
    }
    let is_shown = |name: &str| pair.changes.iter().any(|change| change.name == name);
    if rules.gates(metric::CPU) && !is_shown(metric::CPU) {
        let message =
            "No run has `cpu`, so it does not decide. The nodes' CPU time is measured on a local cluster only.";
        warnings.push(Warning::of(WarningCode::OneSided, message));
    }
    for (side, runs) in [("base", &pair.base), ("new", &pair.new)] {
        let labels: std::collections::BTreeSet<_> = runs.iter().filter_map(|run| run.label.as_deref()).collect();
        if labels.len() > 1 {
            let labels = Vec::from_iter(labels).join(", ");
            warnings.push(Warning::of(
                WarningCode::MixedLabels,
                format!(
                    "The {side} side pools runs with the labels {labels}. If those are versions, give each a folder."
                ),
            ));
        }
    }
    if runs.iter().any(|run| run.unsent > Some(0)) {
        warnings.push(Warning::of(
            WarningCode::RateNotMet,
            "Some runs left messages unsent, so their latencies are lower bounds. Lower --rate-limit.",
        ));
    }
    for (code, message) in LIMITS {
        let is_new = !warnings.iter().any(|said| said.is(code));
        if is_new && runs.iter().any(|run| run.has_warning(code)) {
            warnings.push(Warning::of(code, message));
        }
    }
    for run in runs {
        for warning in &run.warnings {
            if warnings.iter().all(|said| said.code != warning.code) {
                warnings.push(Warning::new(&warning.code, format!("{}: {}", run.name, warning.message)));
            }
        }
    }
    warnings
}

impl Comparison<'_> {
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.pairs.iter().flat_map(|pair| &pair.changes)
    }

    /// What would settle an inconclusive comparison.
    pub fn advice(&self) -> Option<String> {
        let open = || self.changes().filter(|change| change.decides && change.verdict == Verdict::Inconclusive);
        let has_few = self.pairs.iter().any(|pair| pair.base.len().min(pair.new.len()) < LEAST_RUNS);
        let needed = open().filter_map(|change| change.runs_to_settle).max();
        let far = open().find(|change| change.runs_to_settle.is_none()).map(|change| change.metric.title);
        let fewer = "Longer runs or a wider --threshold need fewer.";
        (self.verdict == Verdict::Inconclusive).then(|| match (needed, far) {
            (None, None) => "The two sides share no metric that decides. Choose others with --gate.".to_owned(),
            _ if self.pairs.iter().any(|pair| pair.test == Test::Samples) => {
                "Save three baselines or more on each side, named such as before@1, before@2 and before@3.".into()
            }
            _ if has_few && self.rules.is_sequential => {
                "The time was up before there were enough pairs. Give a longer --max-time, or a shorter --duration.".into()
            }
            _ if has_few => {
                "A test needs at least 3 runs a side, and 6 do better: use --repeat 6. --no-test goes by the bare change.".into()
            }
            (Some(runs), None) => format!("About {runs} runs a side would settle it. {fewer}"),
            (_, Some(title)) => {
                let (most, rest) = (interval::MOST_RUNS_ADVISED, needed.map(|runs| format!(", and about {runs} the others")));
                format!("Over {most} runs a side would settle {title}, which is noisy, rounded or near the threshold{}. {fewer}", rest.unwrap_or_default())
            }
        })
    }

    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Stored<'a> {
            verdict: Verdict,
            threshold_pct: f64,
            tested: bool,
            advice: Option<String>,
            workloads: Vec<serde_json::Value>,
            metrics: Vec<&'a Change>,
            explanations: Vec<&'a Explanation>,
            warnings: &'a [Warning],
        }
        let workload = |pair: &Pair<'_>| serde_json::json!({ "name": pair.workload, "base_runs": pair.base.len(), "new_runs": pair.new.len(), "test": pair.test });
        let stored = Stored {
            verdict: self.verdict,
            threshold_pct: (self.rules.threshold * 1e8).round() / 1e6,
            tested: self.rules.is_tested,
            advice: self.advice(),
            workloads: self.pairs.iter().map(workload).collect(),
            metrics: self.changes().collect(),
            explanations: self.pairs.iter().flat_map(|pair| &pair.explanation).collect(),
            warnings: &self.warnings,
        };
        serde_json::to_string_pretty(&stored).expect("every key is a string") + "\n"
    }
}

#[cfg(test)]
mod paired_tests;
#[cfg(test)]
mod tests;

//! A scenario's part of the result: each step with its outage, and whether the expectations were met.

use chronik_results::{
    RunResult, Scenario as ScenarioReport, Step as StepReport, decode_histogram, new_histogram, percentile,
};

use super::step::Action;
use super::{Scenario, expectations};
use crate::cluster::Kind;
use crate::driver::Ending;

/// A wait that began this long before a step may still be that step's doing.
const IN_FLIGHT_S: f64 = 0.1;

/// What came of a scenario's steps.
#[derive(Debug, Default)]
pub(crate) struct Execution {
    pub(super) steps: Vec<StepReport>,
    /// What kept steps from running their course.
    pub(super) problems: Vec<String>,
}

pub(crate) fn is_fault(step: &StepReport) -> bool {
    !step.skipped && Action::from_name(&step.action).is_some_and(Action::is_fault)
}

/// The load's latency in the intervals that a step which took time reaches into.
fn add_latency(step: &mut StepReport, result: &RunResult) {
    let Some(end_s) = step.took_ms.map(|ms| step.at_s + ms / 1e3) else { return };
    let meanwhile = result.intervals.iter().filter(|one| one.start_s < end_s && one.start_s + one.length_s > step.at_s);
    let mut all = new_histogram();
    for histogram in meanwhile.filter_map(|one| decode_histogram(one.hdr.as_ref()?)) {
        all += histogram;
    }
    (step.latency_p50_us, step.latency_p99_us) = (percentile(&all, 50.0), percentile(&all, 99.0));
}

/// Gives each step the longest outage that reaches into its time, and holds a complete result to the expectations.
pub(crate) fn report(
    scenario: &Scenario,
    result: &RunResult,
    Execution { mut steps, problems }: Execution,
    endings: &[Ending],
    kind: Kind,
) -> ScenarioReport {
    let nexts: Vec<_> = steps
        .iter()
        .filter(|step| !step.skipped)
        .skip(1)
        .map(|next| (next.at_s, is_fault(next)))
        .chain([(f64::INFINITY, false)])
        .collect();
    for (step, (end_s, is_next_fault)) in steps.iter_mut().filter(|step| !step.skipped).zip(nexts) {
        add_latency(step, result);
        let is_bystander = !is_fault(step) && !Action::from_name(&step.action).is_some_and(Action::is_recovery);
        let is_own = |(from_s, to_s): &(f64, f64)| {
            let is_of_next_fault = is_next_fault && !is_fault(step) && *to_s > end_s && *from_s > end_s - IN_FLIGHT_S;
            let is_of_earlier_fault = is_bystander && *from_s < step.at_s - IN_FLIGHT_S;
            *from_s < end_s && *to_s > step.at_s && !is_of_next_fault && !is_of_earlier_fault
        };
        let waits = endings
            .iter()
            .flat_map(|ending| &ending.waits_ns)
            .map(|wait| (wait.start as f64 / 1e9, wait.end as f64 / 1e9));
        step.outage_ms = waits.filter(is_own).map(|(from_s, to_s)| (to_s - from_s) * 1e3).reduce(f64::max);
    }
    let mut report = ScenarioReport::default();
    if result.complete {
        report.expectations = expectations::of_any(result, &problems, kind);
        // The bounds of the built-in files are our broker's.
        let decides = kind == Kind::Builtin || !scenario.file.is_built_in();
        let list = if decides { &mut report.expectations } else { &mut report.reported };
        list.extend(expectations::of_file(scenario, result, &steps));
    }
    (report.description, report.steps) = (scenario.description.clone(), steps);
    report
}

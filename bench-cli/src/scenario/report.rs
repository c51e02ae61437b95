//! A scenario's part of the result: each step with its outage, and whether the expectations were met.

use chronik_results::{RunResult, Scenario as ScenarioReport, Step as StepReport};

use super::step::Action;
use super::{Scenario, expectations};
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
    Action::from_name(&step.action).is_some_and(Action::is_fault)
}

/// Gives each step the longest outage that reaches into its time, and holds a complete result to the expectations.
pub(crate) fn report(
    scenario: &Scenario,
    result: &RunResult,
    Execution { mut steps, problems }: Execution,
    endings: &[Ending],
) -> ScenarioReport {
    let nexts: Vec<_> =
        steps.iter().skip(1).map(|next| (next.at_s, is_fault(next))).chain([(f64::INFINITY, false)]).collect();
    for (step, (end_s, is_next_fault)) in steps.iter_mut().zip(nexts) {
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
        report.expectations = expectations::evaluate(scenario, result, &steps, &problems);
    }
    (report.description, report.steps) = (scenario.description.clone(), steps);
    report
}

//! A scenario that has been read and checked.

use std::fmt::Display;
use std::time::Duration;

use chronik_results::WarningCode;

use super::ScenarioFile;
use super::expectations::Bound;
use super::step::{Action, NodeSelector, Step};
use crate::cluster::Spec;
use crate::failure::{Failure, Outcome};
use crate::plan::Plan;

/// The load goes on this long after the last step has run its course.
pub(super) const TAIL: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Scenario {
    pub(crate) file: ScenarioFile,
    pub(crate) description: String,
    pub(crate) settings: Vec<Setting>,
    pub(super) steps: Vec<Step>,
    pub(super) bounds: Vec<Bound>,
    /// Codes that the result has to carry.
    pub(super) warnings: Vec<WarningCode>,
}

/// A line about the cluster or the workload.
#[derive(Debug)]
pub(crate) struct Setting {
    pub(crate) line: usize,
    pub(crate) name: String,
    pub(crate) value: String,
    /// The word of a command line that says the same.
    pub(crate) flag: String,
}

pub(super) fn mistake_in(file: &str, line: usize, cause: impl Display, remedy: impl Display) -> Failure {
    let mut remedy = remedy.to_string();
    // The parsers of values give half a sentence, as clap wants it.
    if !remedy.ends_with('.') {
        remedy = remedy.replacen("give ", "Give ", 1) + ".";
    }
    Failure::bad_input(format!("{file}, line {line}: {cause}"), remedy)
}

impl Scenario {
    pub(crate) fn mistake(&self, line: usize, cause: impl Display, remedy: impl Display) -> Failure {
        mistake_in(&self.file.name, line, cause, remedy)
    }

    /// The earliest time of each step.
    fn schedule(&self) -> impl Iterator<Item = (&Step, Duration)> {
        self.steps.iter().scan(Duration::ZERO, |time, step| {
            *time = step.at.max(time.saturating_add(step.after));
            Some((step, *time))
        })
    }

    pub(crate) fn least_duration(&self) -> Duration {
        self.schedule().last().map_or(Duration::ZERO, |(_, time)| time).saturating_add(TAIL)
    }

    /// Checks the steps against the cluster and the window, which flags may have changed, and gives the
    /// cluster what they need.
    pub(crate) fn prepare(&self, spec: &mut Spec, plan: &Plan) -> Outcome {
        for (number, (step, time)) in self.schedule().enumerate() {
            let has_had = |is_it: &dyn Fn(&Step) -> bool| self.steps[..number].iter().any(is_it);
            let lacking = match step.action {
                Action::Heal if !has_had(&|earlier| earlier.action == Action::Cut) => Some("`cut`"),
                Action::Resume if !has_had(&|earlier| earlier.action == Action::Pause) => Some("`pause`"),
                _ if step.selectors.contains(&NodeSelector::Same)
                    && !has_had(&|earlier| earlier.action.takes_nodes()) =>
                {
                    Some("step with a node")
                }
                _ => None,
            };
            if let Some(lacking) = lacking {
                return Err(self.mistake(
                    step.line,
                    format!("no {lacking} comes before this step"),
                    "Add one, or remove this step.",
                ));
            }
            if plan.pace.window().is_some_and(|window| time >= window) {
                let cause = format!(
                    "this step comes at {} s, and the run lasts {} s",
                    time.as_secs_f64(),
                    plan.pace.duration.as_secs_f64()
                );
                return Err(self.mistake(step.line, cause, "Give a longer duration, or an earlier time."));
            }
            let ids = spec.ids();
            if let Some(NodeSelector::Id(id)) =
                step.selectors.iter().find(|role| matches!(role, NodeSelector::Id(id) if !ids.contains(id)))
            {
                let ids: Vec<_> = ids.iter().map(i32::to_string).collect();
                let remedy = format!("At that step it has nodes {}.", ids.join(", "));
                return Err(self.mistake(step.line, format!("the cluster has no node {id}"), remedy));
            }
            spec.spares += u16::from(step.action == Action::AddController && step.selectors.is_empty());
            spec.can_be_cut |= step.action == Action::Cut;
            if spec.spares > 32 {
                return Err(self.mistake(
                    step.line,
                    "that is over the limit of 32 added nodes",
                    "Add a removed one again, by its id.",
                ));
            }
        }
        spec.check()
    }
}

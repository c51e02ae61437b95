//! A scenario that has been read and checked.

use std::fmt::Display;
use std::time::Duration;

use chronik_results::WarningCode;

use super::ScenarioFile;
use super::expectations::Bound;
use super::step::{Action, After, NodeSelector, Step};
use crate::cluster::{Kind, Spec};
use crate::driver::MemberChange;
use crate::failure::{Failure, Outcome};
use crate::plan::Plan;

/// The load goes on this long after the last step has run its course.
pub(super) const TAIL: Duration = Duration::from_secs(2);
const MOST_ADDED_CONSUMERS: usize = 100;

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
    pub(crate) scope: Scope,
}

/// Which targets a setting is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Any,
    Local,
    LocalKafka,
}

impl Scope {
    pub(crate) fn covers(self, kind: Kind) -> bool {
        match self {
            Self::Any => true,
            Self::Local => kind != Kind::External,
            Self::LocalKafka => kind == Kind::Kafka,
        }
    }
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
            let after = if let After::Time(after) = step.after { after } else { Duration::ZERO };
            *time = step.at.max(time.saturating_add(after));
            Some((step, *time))
        })
    }

    pub(crate) fn least_duration(&self) -> Duration {
        self.schedule().last().map_or(Duration::ZERO, |(_, time)| time).saturating_add(TAIL)
    }

    /// Checks the steps against each other, and against the window, which flags may have changed.
    pub(crate) fn check(&self, plan: &Plan) -> Outcome {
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
        }
        Ok(())
    }

    /// Whether any step is for more than the run's own consumers.
    pub(crate) fn touches_cluster(&self) -> bool {
        !self.steps.iter().all(|step| matches!(step.action, Action::Consumer(_) | Action::Wait))
    }

    /// Whether a step changes a group, or is for a coordinator that can only be a group's.
    pub(crate) fn needs_group(&self, has_transactions: bool) -> bool {
        self.steps.iter().any(|step| step.needs_group(has_transactions))
    }

    /// Checks the steps against the run's groups, and gives those what the steps need.
    pub(crate) fn fit_groups(&self, plan: &mut Plan) -> Outcome {
        let (consumers, has_transactions) = (&mut plan.consumers, plan.producers.transactions.is_some());
        let (mut members, mut stopped) = (consumers.per_subscription, 0);
        for step in self.steps.iter().filter(|step| step.needs_group(has_transactions)) {
            match step.action {
                _ if consumers.assign => {
                    return Err(self.mistake(step.line, "this step needs a consumer group", "Leave out --assign."));
                }
                Action::Consumer(MemberChange::Add) if consumers.spares == MOST_ADDED_CONSUMERS && stopped == 0 => {
                    return Err(self.mistake(
                        step.line,
                        "that is over the limit of 100 added consumers",
                        "Stop one first.",
                    ));
                }
                Action::Consumer(MemberChange::Add) => {
                    members = members.saturating_add(1);
                    if stopped > 0 { stopped -= 1 } else { consumers.spares += 1 }
                }
                Action::Consumer(_) if members == 1 => {
                    let remedy = "Give more `consumers`, or add one before this step.";
                    return Err(self.mistake(step.line, "this step would take away the last consumer", remedy));
                }
                Action::Consumer(change) => {
                    members -= 1;
                    stopped += usize::from(change == MemberChange::Stop);
                    consumers.can_be_killed |= change == MemberChange::Kill;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// `ids` are the cluster's nodes at that step.
    pub(super) fn check_ids(&self, step: &Step, ids: &[i32]) -> Outcome {
        let Some(id) = step.selectors.iter().find(|role| matches!(role, NodeSelector::Id(id) if !ids.contains(id)))
        else {
            return Ok(());
        };
        let remedy =
            format!("At that step it has nodes {}.", Vec::from_iter(ids.iter().map(i32::to_string)).join(", "));
        Err(self.mistake(step.line, format!("the cluster has no node {id}"), remedy))
    }

    /// Checks the steps against a local cluster, and gives it what they need.
    pub(crate) fn fit(&self, spec: &mut Spec) -> Outcome {
        for step in &self.steps {
            self.check_ids(step, &spec.ids())?;
            spec.spares.extend(step.spare());
            spec.can_be_cut |= step.action == Action::Cut;
            let churn = if spec.kafka.is_some() { step.churn_on_kafka } else { step.churn };
            if churn.kind == chronik_results::MetadataKind::Acl {
                spec.add_authorizer();
            }
            if spec.spares.len() > 32 {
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

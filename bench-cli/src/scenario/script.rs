//! A scenario that has been read and checked.

use std::fmt::Display;
use std::time::Duration;

use chronik_results::Workload;

use super::Source;
use super::expect::Bound;
use crate::cluster::Spec;
use crate::failure::{Failure, Outcome};

/// The load goes on this long after the last step has run its course.
pub(super) const TAIL: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Script {
    pub(crate) source: Source,
    pub(crate) description: String,
    pub(crate) settings: Vec<Setting>,
    pub(super) steps: Vec<Step>,
    pub(super) bounds: Vec<Bound>,
    /// Codes that the result has to carry.
    pub(super) warnings: Vec<String>,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Kill,
    Stop,
    Restart,
    Pause,
    Resume,
    Cut,
    Heal,
    AddController,
    RemoveController,
    MoveLeader,
    Churn,
    Wait,
}

impl Action {
    /// Each with its name, and other spellings after a `|`.
    pub(super) const ALL: [(&str, Self); 12] = [
        ("kill", Self::Kill),
        ("stop", Self::Stop),
        ("restart|start", Self::Restart),
        ("pause", Self::Pause),
        ("resume", Self::Resume),
        ("cut|partition|isolate", Self::Cut),
        ("heal", Self::Heal),
        ("add-controller|add", Self::AddController),
        ("remove-controller|remove", Self::RemoveController),
        ("move-leader", Self::MoveLeader),
        ("churn|churn-metadata", Self::Churn),
        ("wait", Self::Wait),
    ];

    pub(super) fn name(self) -> &'static str {
        Self::ALL
            .iter()
            .find(|(_, action)| *action == self)
            .and_then(|(names, _)| names.split('|').next())
            .unwrap_or("")
    }
}

/// Whom a step is for. A role is looked up when the step comes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Id(i32),
    Leader,
    Follower,
    Newest,
    PartitionLeader,
    Broker,
    Same,
    All,
    Each,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Churn {
    pub(super) operations: Option<u64>,
    pub(super) duration: Option<Duration>,
    /// 0 is as fast as the cluster goes.
    pub(super) rate: u64,
    pub(super) concurrency: u64,
    pub(super) partitions: u64,
    /// Topics are only created, which grows the image.
    pub(super) keeps: bool,
}

#[derive(Debug)]
pub(super) struct Step {
    pub(super) line: usize,
    /// From the window's start.
    pub(super) at: Duration,
    /// From the end of the step before.
    pub(super) after: Duration,
    pub(super) action: Action,
    pub(super) roles: Vec<Role>,
    pub(super) churn: Churn,
    pub(super) bounds: Vec<Bound>,
}

pub(super) fn mistake_in(file: &str, line: usize, cause: impl Display, remedy: impl Display) -> Failure {
    let mut remedy = remedy.to_string();
    // The parsers of values give half a sentence, as clap wants it.
    if !remedy.ends_with('.') {
        remedy = remedy.replacen("give ", "Give ", 1) + ".";
    }
    Failure::bad_input(format!("{file}, line {line}: {cause}"), remedy)
}

impl Script {
    pub(crate) fn mistake(&self, line: usize, cause: impl Display, remedy: impl Display) -> Failure {
        mistake_in(&self.source.name, line, cause, remedy)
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
    pub(crate) fn prepare(&self, spec: &mut Spec, workload: &Workload) -> Outcome {
        for (number, (step, time)) in self.schedule().enumerate() {
            let has_had = |is_it: &dyn Fn(&Step) -> bool| self.steps[..number].iter().any(is_it);
            let lacking = match step.action {
                Action::Heal if !has_had(&|earlier| earlier.action == Action::Cut) => Some("`cut`"),
                Action::Resume if !has_had(&|earlier| earlier.action == Action::Pause) => Some("`pause`"),
                _ if step.roles.contains(&Role::Same)
                    && !has_had(&|earlier| !matches!(earlier.action, Action::Churn | Action::Wait)) =>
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
            if workload.duration_s > 0.0 && time.as_secs_f64() >= workload.duration_s {
                let cause =
                    format!("this step comes at {} s, and the run lasts {} s", time.as_secs_f64(), workload.duration_s);
                return Err(self.mistake(step.line, cause, "Give a longer duration, or an earlier time."));
            }
            let ids = spec.ids();
            if let Some(Role::Id(id)) = step.roles.iter().find(|role| matches!(role, Role::Id(id) if !ids.contains(id)))
            {
                let ids: Vec<_> = ids.iter().map(i32::to_string).collect();
                let remedy = format!("At that step it has nodes {}.", ids.join(", "));
                return Err(self.mistake(step.line, format!("the cluster has no node {id}"), remedy));
            }
            spec.spares += u16::from(step.action == Action::AddController && step.roles.is_empty());
            spec.has_relays |= step.action == Action::Cut;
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

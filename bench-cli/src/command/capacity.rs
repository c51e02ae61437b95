//! `chronik-bench capacity`: the highest rate that meets a latency objective.

use std::time::Duration;

use chronik_results::Mode;
use clap::Args;

use super::run;
use crate::config::{Prepared, RunFlags};
use crate::failure::{Failure, Outcome};
use crate::load::RunId;
use crate::run::{Goal, Standby, find_capacity, with_group};
use crate::values;

const DEFAULT_CONFIRMATION: Duration = Duration::from_secs(20);
const STEPS: std::ops::RangeInclusive<Duration> = Duration::from_secs(2)..=Duration::from_secs(5);
const STEP_WARMUP: Duration = Duration::from_secs(1);

#[derive(Args, Default)]
#[group(id = "objective")]
#[command(next_help_heading = "Objective")]
pub(super) struct Objective {
    /// The most that p99 may be, such as 20ms [default: any, so that only a backlog limits the rate]
    #[arg(long, value_name = "TIME", value_parser = |text: &str| values::span(text, "ms"))]
    p99: Option<Duration>,
    /// Try no rate above this
    #[arg(long, value_name = "N", value_parser = values::count)]
    max_rate: Option<u64>,
    /// The window of each run of the search; --duration is that of the confirming run [default: 5s, and 20s]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    step_duration: Option<Duration>,
}

#[derive(Args)]
#[group(id = "capacity")]
pub(super) struct Flags {
    #[command(flatten)]
    objective: Objective,
    #[command(flatten)]
    run: RunFlags,
}

pub(super) fn run(mut flags: Flags) -> Outcome {
    if flags.run.load.rate_limit.is_some() || flags.run.load.rate_schedule.is_some() {
        return Err(Failure::bad_input(
            "`capacity` chooses the rate itself",
            "Give --max-rate in place of --rate-limit or --rate-schedule.",
        ));
    }
    flags.run.load.implied.finds_rate = true;
    search(&flags.run, flags.run.prepare()?, &flags.objective)
}

pub(super) fn search(flags: &RunFlags, mut prepared: Prepared, objective: &Objective) -> Outcome {
    prepared.standby = Some(Standby::default());
    let (load, has_concurrency) = (&mut prepared.load, flags.load.concurrency.is_some());
    let confirmation = *load.duration.get_or_insert(DEFAULT_CONFIRMATION);
    let step = objective.step_duration.unwrap_or((confirmation / 4).clamp(*STEPS.start(), *STEPS.end()));
    let conflicts = [
        (!matches!(load.mode, None | Some(Mode::Produce | Mode::RoundTrip)), "a --mode that sends nothing"),
        (load.message_count > Some(0), "--message-count"),
        (load.backlog > Some(0), "a backlog"),
        (flags.repeat.is_some(), "--repeat"),
        (flags.shard.is_some() || flags.start_at.is_some(), "--shard or --start-at"),
        (
            step.min(confirmation) < *STEPS.start(),
            "a --duration or --step-duration under 2 s, in which no backlog would show",
        ),
        (objective.max_rate == Some(0), "--max-rate 0"),
    ];
    if let Some((_, what)) = conflicts.iter().find(|(conflicts, _)| *conflicts) {
        let remedy = "Leave that out, or run at a --rate-limit of your own.";
        return Err(Failure::bad_input(format!("the search for a rate does not go with {what}"), remedy));
    }
    let plan_for = |rate: u64, window: Option<Duration>| {
        let mut trial = prepared.clone();
        (trial.load.rate_limit, trial.load.implied.is_unthrottled) = (Some(values::only(rate)), false);
        // An overloaded target has to work off all that is in flight before the next run.
        let seconds = objective.p99.map_or(1.0, |p99| (2.0 * p99.as_secs_f64()).max(1.0));
        trial.load.implied.most_in_flight = Some((rate as f64 * seconds) as u64).filter(|_| rate > 0);
        if window.is_some() {
            trial.load.duration = window;
            trial.load.warmup_duration =
                Some(trial.load.warmup_duration.map_or(STEP_WARMUP, |given| given.min(STEP_WARMUP)));
        }
        trial.benchmark()
    };
    let (benchmark, heading) = plan_for(0, None)?;
    if flags.dry_run {
        return run::print_workload(&benchmark);
    }
    let (outputs, reporting) = flags.open(RunId::random(), &with_group(&heading, &benchmark.plan, None))?;
    let goal = Goal { p99: objective.p99, max_rate: objective.max_rate, step, has_concurrency };
    find_capacity(&|rate, window| Ok(plan_for(rate, window)?.0), goal, &outputs, &reporting)
}

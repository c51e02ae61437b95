//! The measured part of a run: starts the observers and the clock, drives the load, and completes the result.

use std::time::Duration;

use chronik_results::{ControlPlane, Mode, RunResult, Traffic, diagnose};
use jiff::Timestamp;

use super::breakdown::add_breakdown;
use super::drive::{Driven, drive};
use super::observers::Observers;
use super::rebalances::{add_rebalances, rebalances_of};
use super::result::{End, add_endings, add_totals};
use super::warnings::{Observations, warnings};
use super::{Finished, Run, in_use, start_at};
use crate::cluster::Cluster;
use crate::cluster::command::Commanded;
use crate::driver::Worker;
use crate::driver::{ControlClient, Job, Membership, transactional_id};
use crate::failure::Outcome;
use crate::load::{Collector, Gate, Timeline};
use crate::scenario::{self, Clients, Execution};
use crate::{console, interrupt};

/// A run whose cluster is ready for load.
pub(super) struct ReadyRun<'a> {
    pub(super) run: Run<'a>,
    pub(super) control: &'a ControlClient,
    /// What is known of the result so far.
    pub(super) draft: RunResult,
    /// If it is the run's own.
    pub(super) cluster: Option<&'a dyn Cluster>,
}

impl ReadyRun<'_> {
    /// For a scenario on a user's cluster: finds its nodes, and says what will be done to them.
    fn take_command(&self, clients: Clients<'_>) -> Outcome<Option<Commanded>> {
        let (benchmark, connector) = (self.run.benchmark, self.control.client.connector());
        let Some(scenario) = benchmark.scenario.as_ref().filter(|_| self.cluster.is_none()) else { return Ok(None) };
        let cluster = Commanded::discover(benchmark.node_command.as_deref(), connector, &self.control.servers)?;
        if scenario.touches_cluster() {
            scenario::announce(scenario, &cluster, connector, self.run.plan, clients)?;
            in_use::count_down()?;
        }
        Ok(Some(cluster))
    }

    /// `groups` are those that the consumers among the `workers` have joined.
    pub(super) fn measure(mut self, workers: Vec<Worker<'_>>, groups: &[&dyn Membership]) -> Outcome<Finished> {
        let first_id = transactional_id(self.run.plan, self.run.id, 0);
        let clients = Clients { groups, transactional_id: first_id.as_deref() };
        let commanded = self.take_command(clients)?;
        let mut observers = Observers::start(&mut self)?;
        interrupt::check()?;
        let Self { run, control, mut draft, cluster } = self;
        let cluster = cluster.or(commanded.as_ref().map(|cluster| cluster as &dyn Cluster));
        let (plan, scenario) = (run.plan, run.benchmark.scenario.as_deref().zip(cluster));

        let timeline = begin_timeline(run, &mut draft)?;
        observers.begin(&timeline);
        let mut collector = Collector::new(plan.mode, timeline.start_ns());
        collector.totals.subscriptions = plan.consumers.subscriptions.into();
        collector.schedule = plan.pace.schedule.clone();
        let job = Job { plan, timeline: &timeline, gate: &Gate::default(), run: run.id };
        let events = observers.events();
        let load = || drive(job, workers, &mut collector, &mut observers, &draft);
        let (Driven { endings, was_signalled }, execution) = match scenario {
            Some((scenario, cluster)) => {
                scenario::run_beside(scenario, cluster, control.client.connector(), (job, clients), events, load)?
            }
            None => (load()?, Execution::default()),
        };

        let (mut result, totals) = (draft, &collector.totals);
        let end = End::of(plan, &timeline, totals, &endings);
        let rebalances = rebalances_of(groups, timeline.start());
        let mut seen = Observations {
            open_transactions: endings.iter().filter(|ending| ending.leaves_transaction_open).count(),
            drain: end.drain,
            is_drained: end.is_drained,
            timings: endings.iter().flat_map(|ending| ending.timings.iter().copied()).collect(),
            blocked: endings.iter().flat_map(|ending| ending.blocked.iter().cloned()).collect(),
            renumbered: endings.iter().map(|ending| ending.renumbered).sum(),
            acknowledged: endings.iter().map(|ending| ending.acknowledged).sum(),
            ..Observations::default()
        };
        observers.finish(&mut result, &mut seen);
        add_totals(&mut result, totals, end.duration);
        if let Some(last_failure) = end.later_failure {
            result.intervals = totals.intervals(last_failure);
        }
        add_endings(&mut result, plan, &endings);
        add_rebalances(&mut result, rebalances);
        result.segments = totals.segments(end.duration - end.drain, plan.pace.shard_count()).filter(|_| end.has_opened);
        if !end.has_opened {
            result.control_plane = ControlPlane::default();
            result.traffic = Traffic::default();
        }

        let refusal = endings.iter().find_map(|ending| ending.refusal.clone());
        let is_open_ended = plan.pace.window().is_none() && plan.pace.message_count == 0 && end.has_opened;
        let is_interrupted = was_signalled && !is_open_ended;
        result.complete = !is_interrupted && refusal.is_none();
        result.derive_headline();
        add_breakdown(&mut result, plan, &totals.traces, &seen);
        result.warnings.splice(0..0, warnings(plan, &result, &seen));
        result.diagnosis = diagnose(&result);
        result.scenario = scenario
            .map(|(scenario, cluster)| scenario::report(scenario, &result, execution, &endings, cluster.kind()));
        // Cleaning up can take a while, and a second signal would cut it short.
        run.outputs.checkpoint(&result);
        if was_signalled {
            console::say("Cleaning up; another signal skips that");
        }
        Ok(Finished { result, refusal, is_interrupted })
    }
}

/// Waits for `--start-at`, and begins the warm-up.
fn begin_timeline(run: Run<'_>, draft: &mut RunResult) -> Outcome<Timeline> {
    let plan = run.plan;
    // A consumer's warm-up has been a pass of its own.
    let warmup = if plan.mode == Mode::Consume { Duration::ZERO } else { plan.pace.warmup };
    let warmup = start_at::await_warmup(plan, warmup, &mut draft.warnings)?;
    // A scenario or a backlog closes the window itself, once it has run its course.
    let closes_itself = run.benchmark.scenario.is_some() || plan.consumers.backlog_bytes > 0;
    let timeline = Timeline::begin(warmup, if closes_itself { None } else { plan.pace.window() });
    draft.started_at = Timestamp::from_nanosecond(timeline.to_wall_ns(timeline.start_ns()).into()).unwrap_or_default();
    Ok(timeline)
}

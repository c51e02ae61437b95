//! A run on a cluster of its own: starts it in a scratch folder, and keeps the nodes' logs if something went wrong.

use std::path::Path;

use chronik_dashboards::grouped;
use chronik_results::{RunResult, Warning, WarningCode};

use super::prepare::prepare_and_measure;
use super::{Finished, Run, Standby, warm_up};
use crate::cluster::local::Local;
use crate::cluster::{DiskMonitor, Scratch, Spec};
use crate::driver::ErrorName;
use crate::failure::{Exit, Failure, Outcome};
use crate::plan::Plan;
use crate::{console, scenario};

/// A cluster that serves, and is warm. Dropping it kills the nodes, and then removes their folder.
pub(super) struct Started {
    pub(super) cluster: Local,
    scratch: Scratch,
    node_budget_bytes: u64,
    /// What each run's result says of it.
    draft: RunResult,
}

/// `spec` has its disk budget.
fn start(run: Run<'_>, spec: &Spec, scratch: &Scratch, node_budget_bytes: u64) -> Outcome<(Local, RunResult)> {
    let (cluster, mut draft) = (Local::start_new(spec, scratch.path(), 0)?, RunResult::default());
    draft.warnings = cluster.ignored_settings()?;
    draft.warnings.iter().for_each(|warning| console::say(format_args!("warning: {}", warning.message)));
    if scratch.is_in_memory() {
        let place = scratch.path().display();
        let message =
            format!("The nodes' data in {place} is in memory, so no disk is measured. Give a --data-dir on a disk.");
        draft.warnings.push(Warning::of(WarningCode::Tmpfs, message));
    }
    draft.target.software = Some(cluster.software());
    if let Some(kafka) = &spec.kafka {
        let (seconds, warning) = warm_up(run.benchmark, &cluster, node_budget_bytes, kafka.warmup)?;
        draft.target.warmed_s = Some(seconds);
        draft.warnings.extend(warning);
    }
    Ok((cluster, draft))
}

pub(super) fn perform<T>(
    run: Run<'_>,
    spec: &Spec,
    data_dir: Option<&Path>,
    standby: Option<&Standby>,
    finish: impl FnOnce(Finished) -> Outcome<T>,
) -> Outcome<T> {
    let standby = standby.filter(|_| spec.kafka.is_some());
    let mut limited = spec.clone();
    let (scratch, node_budget_bytes, kept) = match standby.and_then(|standby| standby.take(spec)) {
        Some(Started { cluster, scratch, node_budget_bytes, draft }) => {
            (scratch, node_budget_bytes, Some((cluster, draft)))
        }
        None => {
            spec.install()?;
            let scratch = Scratch::create(data_dir)?;
            let node_budget_bytes = limited.limit_disk(scratch.budget_bytes());
            (scratch, node_budget_bytes, None)
        }
    };
    check_backlog_fits(run.plan, spec, node_budget_bytes)?;
    let disk = DiskMonitor::start(scratch.path())?;
    let started = kept.map_or_else(|| start(run, &limited, &scratch, node_budget_bytes), Ok);
    let mut finished = started.as_ref().map_err(Failure::clone).and_then(|(cluster, draft)| {
        prepare_and_measure(run, &cluster.bootstrap_servers(), Some((cluster, node_budget_bytes)), draft.clone())
    });
    let reusable = started.ok().zip(standby);
    let disk_full = disk.finish();
    if let (Ok(finished), Some(message)) = (&mut finished, &disk_full) {
        finished.result.warnings.insert(0, Warning::of(WarningCode::DiskFull, message.clone()));
    }
    let needs_logs = disk_full.is_some() || finished.as_ref().is_ok_and(has_unexplained_trouble);
    let outcome = finished.and_then(finish);
    let has_failed = outcome.as_ref().is_err_and(|failure| matches!(failure.exit, Exit::Finding | Exit::CouldNotRun));
    if !has_failed && !needs_logs {
        if let Some(((cluster, draft), standby)) = reusable.filter(|_| outcome.is_ok()) {
            standby.keep(spec, Started { cluster, scratch, node_budget_bytes, draft });
        }
        return outcome;
    }
    drop(reusable);
    let note = format!("The nodes' logs are kept in {}.", scratch.keep_logs().display());
    outcome.inspect(|_| console::say(&note)).map_err(|failure| match disk_full {
        // Any other remedy would be for a consequence.
        Some(remedy) => Failure { remedy, ..failure }.with_note(&note),
        None => failure.with_note(&note),
    })
}

fn check_backlog_fits(plan: &Plan, spec: &Spec, node_budget_bytes: u64) -> Outcome {
    let copies = u64::from(plan.topics.replication_factor.unwrap_or(1));
    let room_bytes = (node_budget_bytes / 4 / copies * 3).saturating_mul(spec.brokers.into());
    if plan.consumers.backlog_bytes > room_bytes {
        let [wanted, room] = [plan.consumers.backlog_bytes, room_bytes].map(|bytes| grouped(bytes >> 20));
        let cause =
            format!("a backlog of {wanted} MiB does not fit the local cluster's disk budget, which holds {room} MiB");
        return Err(Failure::bad_input(cause, "Give a smaller --backlog, or measure a cluster of your own with -b."));
    }
    Ok(())
}

/// Whether a node ended or messages failed, and neither a scenario's step nor a signal explains it.
fn has_unexplained_trouble(finished: &Finished) -> bool {
    let result = &finished.result;
    let steps = result.scenario.iter().flat_map(|scenario| &scenario.steps);
    let has_failures = match steps.filter(|step| scenario::is_fault(step)).map(|step| step.at_s).next() {
        Some(fault_s) => result.intervals.iter().any(|one| one.failed > 0 && one.start_s + one.length_s <= fault_s),
        None => {
            result.errors.keys().any(|name| !(finished.is_interrupted && name == ErrorName::AbandonedInFlight.as_str()))
        }
    };
    has_failures || result.has_warning(WarningCode::NodeDied)
}

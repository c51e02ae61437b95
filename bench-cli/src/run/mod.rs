//! One run, from a checked plan to a delivered result.

mod capacity;
mod client_bound;
mod delivery;
mod groups;
mod host;
mod in_use;
mod judge;
mod live;
mod modes;
mod open_files;
mod progress;
mod resources;
mod search;
mod series;
mod staging;
mod start;
mod target;
mod topics;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use chronik_dashboards::grouped;
use chronik_results::{Mode, RunResult, TargetKind, Warning, Workload};
use parking_lot::Mutex;

pub(crate) use capacity::{Goal, find_capacity};
pub(crate) use delivery::{Delivery, default_place};
pub(crate) use groups::with_group;
pub(crate) use live::Live;
pub(crate) use resources::peak_memory_bytes;
pub(crate) use series::{Series, prepare_folder, run_by_turns, summary};

use crate::cluster::{Cluster, DiskWatch, Scratch, Spec};
use crate::driver::Access;
use crate::driver::native::{self, Native};
use crate::driver::rdkafka::{Admin, Rdkafka, log_in};
use crate::failure::{Exit, Failure, Outcome};
use crate::load::RunId;
use crate::probe::Url;
use crate::scenario::Script;
use topics::Topics;
use watch::Stage;

pub(crate) enum Destination {
    External(String),
    Local { spec: Spec, data_dir: Option<PathBuf> },
}

impl Destination {
    pub(crate) fn name(&self) -> String {
        match self {
            Self::External(servers) => servers.clone(),
            Self::Local { spec, .. } => format!("a local cluster of {}", spec.brokers + spec.controllers),
        }
    }
}

/// What to measure.
pub(crate) struct Plan {
    pub(crate) workload: Workload,
    pub(crate) destination: Destination,
    pub(crate) label: Option<String>,
    pub(crate) script: Option<Arc<Script>>,
    /// Its servers are the destination's.
    pub(crate) access: Access,
    /// The content of the workload's payload file.
    pub(crate) payload: Option<Arc<[u8]>>,
    pub(crate) metrics_urls: Vec<Url>,
    /// `None` follows what a reading costs.
    pub(crate) metrics_interval: Option<Duration>,
    /// About the settings.
    pub(crate) warnings: Vec<Warning>,
}

/// Whether the listener has TLS or SASL.
pub(crate) fn is_secured(workload: &Workload) -> bool {
    workload
        .client_settings
        .get("security.protocol")
        .is_some_and(|protocol| !protocol.eq_ignore_ascii_case("plaintext"))
}

/// How the runs of one command show themselves while they go on.
pub(crate) struct Sitting {
    /// 0 is no progress lines.
    pub(crate) report_interval_s: u64,
    pub(crate) live: Option<Live>,
}

/// One carrying out of a plan.
#[derive(Clone, Copy)]
struct Run<'a> {
    plan: &'a Plan,
    id: RunId,
    delivery: &'a Delivery,
    sitting: &'a Sitting,
}

/// A run whose window opened, whatever came of it.
struct Finished {
    result: RunResult,
    refusal: Option<Failure>,
    is_interrupted: bool,
}

impl Finished {
    /// Whether a node ended or messages failed, and neither a scenario's step nor a signal explains it.
    fn has_unexplained_trouble(&self) -> bool {
        let result = &self.result;
        let steps = result.scenario.iter().flat_map(|scenario| &scenario.steps);
        let has_failures = match steps.filter(|step| staging::is_fault(step)).map(|step| step.at_s).next() {
            Some(fault_s) => result.intervals.iter().any(|one| one.failed > 0 && one.start_s + one.length_s <= fault_s),
            None => result.errors.keys().any(|name| !(self.is_interrupted && name == "ABANDONED_IN_FLIGHT")),
        };
        has_failures || result.warnings.iter().any(|warning| warning.code == "node_died")
    }
}

pub(crate) fn run(plan: &Plan, id: RunId, delivery: &Delivery, sitting: &Sitting) -> Outcome {
    perform(plan, id, delivery, sitting, |finished| conclude(delivery, finished))
}

/// `finish` comes before a local cluster's folder goes, so that its failure keeps the nodes' logs.
fn perform<T>(
    plan: &Plan,
    id: RunId,
    delivery: &Delivery,
    sitting: &Sitting,
    finish: impl FnOnce(Finished) -> Outcome<T>,
) -> Outcome<T> {
    let run = Run { plan, id, delivery, sitting };
    start::await_set_up(&plan.workload)?;
    let (mut spec, data_dir) = match &plan.destination {
        Destination::External(servers) => return finish(measure(run, servers, None, Vec::new())?),
        Destination::Local { spec, data_dir } => (spec.clone(), data_dir.as_deref()),
    };
    let scratch = Scratch::create(data_dir)?;
    spec.default_to("log.dir.max.bytes", scratch.budget_bytes() / u64::from(spec.brokers));
    let node_budget_bytes = spec.number("log.dir.max.bytes").unwrap_or(u64::MAX);
    let copies = u64::from(plan.workload.replication_factor.unwrap_or(1));
    let room_bytes = (node_budget_bytes / 4 / copies * 3).saturating_mul(spec.brokers.into());
    if plan.workload.backlog_bytes > room_bytes {
        let [wanted, room] = [plan.workload.backlog_bytes, room_bytes].map(|bytes| grouped(bytes >> 20));
        let cause =
            format!("a backlog of {wanted} MiB does not fit the local cluster's disk budget, which holds {room} MiB");
        return Err(Failure::bad_input(cause, "Give a smaller --backlog, or measure a cluster of your own with -b."));
    }
    let in_memory = scratch.is_in_memory().then(|| {
        let place = scratch.path().display();
        Warning::new(
            "tmpfs",
            format!("The nodes' data in {place} is in memory, so no disk is measured. Give a --data-dir on a disk."),
        )
    });
    let disk = DiskWatch::start(scratch.path())?;
    let mut finished = Cluster::start_new(&spec, scratch.path(), 0).and_then(|cluster| {
        let servers = cluster.bootstrap_servers();
        measure(run, &servers, Some((&Mutex::new(cluster), node_budget_bytes)), Vec::from_iter(in_memory))
    });
    let disk_full = disk.finish();
    if let (Ok(finished), Some(message)) = (&mut finished, &disk_full) {
        finished.result.warnings.insert(0, Warning::new("disk_full", message.clone()));
    }
    let needs_logs = disk_full.is_some() || finished.as_ref().is_ok_and(Finished::has_unexplained_trouble);
    let outcome = finished.and_then(finish);
    let has_failed = outcome.as_ref().is_err_and(|failure| matches!(failure.exit, Exit::Finding | Exit::CouldNotRun));
    if !has_failed && !needs_logs {
        return outcome;
    }
    let note = format!("The nodes' logs are kept in {}.", scratch.keep_logs().display());
    outcome.inspect(|_| crate::console::say(&note)).map_err(|failure| match disk_full {
        // Any other remedy would be for a consequence.
        Some(remedy) => with_note(Failure { remedy, ..failure }, &note),
        None => with_note(failure, &note),
    })
}

/// Adds a line below the remedy.
fn with_note(failure: Failure, note: &str) -> Failure {
    Failure { remedy: format!("{}\n{note}", failure.remedy).trim_start().to_owned(), ..failure }
}

fn measure(
    run: Run<'_>,
    servers: &str,
    local: Option<(&Mutex<Cluster>, u64)>,
    warnings: Vec<Warning>,
) -> Outcome<Finished> {
    let (plan, mut draft) = (run.plan, RunResult::default());
    (draft.label, draft.workload, draft.warnings) =
        (plan.label.clone(), plan.workload.clone(), [plan.warnings.clone(), warnings].concat());
    (draft.tool, draft.host) = (host::tool(&plan.workload), host::host());
    draft.target.kind = if local.is_some() { TargetKind::Local } else { TargetKind::External };
    draft.target.bootstrap_servers = servers.to_owned();

    let access = &Access { servers: servers.to_owned(), ..plan.access.clone() };
    if is_secured(&plan.workload) {
        log_in(access, &plan.workload)?;
    }
    let admin = Admin::new(access, &plan.workload, false)?;
    draft.target.nodes = target::reach(&admin, servers, &plan.workload.topic)?;
    let (cluster, node_budget_bytes) = local.unzip();
    if plan.workload.mode == Mode::Metadata {
        return modes::metadata(Stage { run, access, draft, cluster }, &admin);
    }
    let brokers = draft.target.nodes;
    open_files::check_before_topics(&plan.workload, servers, brokers)?;
    let mut topics = Topics::new(&admin, &plan.workload, run.sitting.report_interval_s > 0);
    let finished = topics.prepare(access, &mut draft).and_then(|shapes| {
        let tight_limit = open_files::check(&draft.workload, servers, brokers, &shapes)?;
        draft.warnings.extend(tight_limit.iter().map(|message| Warning::new("open_files", message)));
        let stage = Stage { run, access, draft, cluster };
        let finished = match native::drives(&plan.workload) {
            true => modes::carry(&Native::start(servers, &plan.workload)?, stage, &admin, &shapes, node_budget_bytes),
            false => modes::carry(&Rdkafka(access), stage, &admin, &shapes, node_budget_bytes),
        };
        finished.map_err(|failure| match tight_limit {
            Some(note) if failure.exit == Exit::CouldNotRun => with_note(failure, &note),
            _ => failure,
        })
    });
    let kept = topics.dispose(&plan.workload);
    match finished {
        Ok(mut finished) => {
            finished.result.warnings.extend(kept);
            Ok(finished)
        }
        Err(failure) => Err(kept.into_iter().fold(failure, |failure, warning| with_note(failure, &warning.message))),
    }
}

/// Delivers a result that was measured elsewhere, and ends as its run would have.
pub(crate) fn hand_in(delivery: &Delivery, result: RunResult) -> Outcome {
    conclude(delivery, Finished { result, refusal: None, is_interrupted: false })
}

fn conclude(delivery: &Delivery, Finished { result, refusal, is_interrupted }: Finished) -> Outcome {
    delivery.deliver(&result)?;
    if let Some(refusal) = refusal {
        return Err(refusal);
    }
    let damage = result.integrity.filter(|found| found.lost + found.corrupt > 0);
    let limit = result.workload.max_failures.filter(|limit| result.failed_messages > *limit);
    let failed = grouped(result.failed_messages);
    let missed = result.scenario.iter().flat_map(|scenario| scenario.missed());
    let missed: Vec<_> = missed.map(|missed| format!("{} (found: {})", missed.expected, missed.found)).collect();
    if is_interrupted {
        Err(Failure::interrupted(match result.duration.is_zero() {
            true => "the window had not opened, so the result holds no figure",
            false => "the result holds what was measured until then",
        }))
    } else if let Some(found) = damage {
        let cause = format!(
            "of the acknowledged messages, {} lost and {} corrupt",
            grouped(found.lost),
            grouped(found.corrupt)
        );
        Err(Failure::finding(
            cause,
            "With --acks 1, a leader that dies takes its newest messages with it. With --acks all, look at the broker.",
        ))
    } else if !missed.is_empty() {
        let cause = format!("the scenario expected {}", missed.join(",\n  and "));
        Err(Failure::finding(cause, "The result's `scenario.steps` and its page show what followed each step."))
    } else if result.total_messages == 0 && result.failed_messages == 0 && result.mode == Mode::Consume {
        let cause = format!("no message was read from topic `{}`", result.workload.topic);
        let remedy = match result.warnings.iter().any(|warning| warning.code == "throttled") {
            true => "A quota held the consumers back. Raise it, or run for longer.",
            false => "Fill it with a produce run first. A --consumer-group goes on from what it has committed.",
        };
        Err(Failure::could_not_run(cause, remedy))
    } else if result.total_messages == 0 {
        let cause = format!("no message succeeded, and {failed} failed{}", judge::causes(&result));
        Err(Failure::could_not_run(
            cause,
            "Check that the brokers are up, and that enough replicas are in sync; --verbose shows the client's log.",
        ))
    } else if let Some(limit) = limit {
        let cause =
            format!("{failed} messages failed{}, which is more than --max-failures {limit}", judge::causes(&result));
        Err(Failure::finding(cause, "The result's `intervals` and `control_plane.events` show when."))
    } else {
        Ok(())
    }
}

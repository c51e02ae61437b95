//! Scenarios: a run during which steps on a timeline break and change the cluster.

mod churn;
mod cluster_view;
mod definition;
mod executor;
mod expectations;
mod file;
mod parse;
mod report;
mod select_nodes;
mod step;
#[cfg(test)]
mod tests;
mod toml_tree;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::thread;

pub(crate) use definition::Scenario;
use executor::Executor;
pub(crate) use file::{BUILT_IN, ScenarioFile};
pub(crate) use report::{Execution, is_fault, report};

use crate::cluster::Cluster;
use crate::driver::Job;
use crate::failure::Outcome;
use crate::observe::Event;
use crate::{interrupt, threads};

/// Runs `load`, with the scenario's steps on a thread beside it.
pub(crate) fn run_beside<T>(
    scenario: &Scenario,
    cluster: &dyn Cluster,
    connector: &chronik_client::Connector,
    job: Job<'_>,
    events: Sender<Event>,
    load: impl FnOnce() -> Outcome<T>,
) -> Outcome<(T, Execution)> {
    let (runtime, is_over) = (threads::runtime()?, AtomicBool::new(false));
    let topics = job.plan.topics.names();
    let execute = || {
        let executor = Executor::new(
            scenario,
            cluster_view::ClusterView { cluster, connector, topics: &topics },
            job.timeline,
            events,
        );
        runtime.block_on(executor.run(job.plan.pace.window(), || is_over.load(Relaxed) || interrupt::has_come()))
    };
    thread::scope(|scope| {
        let executor = thread::Builder::new().name("executor".into()).spawn_scoped(scope, execute);
        let (executor, loaded) = (executor.map_err(threads::no_thread)?, load());
        is_over.store(true, Relaxed);
        Ok((loaded?, executor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    })
}

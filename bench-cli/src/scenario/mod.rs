//! Scenarios: a run during which steps on a timeline break and change the cluster.

mod absorption;
mod announcement;
mod churn;
mod cluster_view;
mod definition;
mod executor;
mod expectations;
mod file;
mod parse;
mod report;
mod select_nodes;
mod spread;
mod step;
#[cfg(test)]
mod tests;
mod toml_tree;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::thread;

use chronik_client::{Client, Connector};

use churn::Churner;
pub(crate) use cluster_view::Clients;
use cluster_view::ClusterView;
pub(crate) use definition::Scenario;
use executor::Executor;
pub(crate) use file::{BUILT_IN, ScenarioFile};
pub(crate) use report::{Execution, is_fault, report};

use crate::cluster::Cluster;
use crate::cluster::command::Commanded;
use crate::driver::Job;
use crate::failure::Outcome;
use crate::observe::Event;
use crate::plan::Plan;
use crate::{console, interrupt, threads};

fn client_of(cluster: &dyn Cluster, connector: &Connector) -> Client {
    let brokers: Vec<_> = cluster.nodes().into_iter().filter_map(|node| node.kafka_address).collect();
    Client::new(connector.clone(), &brokers.join(","))
}

/// Prints what the steps will do to which of the user's nodes.
pub(crate) fn announce(
    scenario: &Scenario,
    cluster: &Commanded,
    connector: &Connector,
    plan: &Plan,
    clients: Clients<'_>,
) -> Outcome {
    let view = ClusterView { cluster, client: &client_of(cluster, connector), topics: &plan.topics.names(), clients };
    let text = interrupt::unless_signalled(announcement::text(scenario, view, cluster.hosts()));
    console::say(threads::runtime()?.block_on(text)??);
    Ok(())
}

/// Runs `load`, with the scenario's steps on a thread beside it.
pub(crate) fn run_beside<T>(
    scenario: &Scenario,
    cluster: &dyn Cluster,
    connector: &Connector,
    (job, clients): (Job<'_>, Clients<'_>),
    events: Sender<Event>,
    load: impl FnOnce() -> Outcome<T>,
) -> Outcome<(T, Execution)> {
    let (runtime, is_over) = (threads::runtime()?, AtomicBool::new(false));
    let topics = job.plan.topics.names();
    let execute = || {
        let view = ClusterView { cluster, client: &client_of(cluster, connector), topics: &topics, clients };
        let churner = Churner::new(view, job.run);
        let executor = Executor::new(scenario, view, &churner, job.timeline, events);
        let mut execution =
            runtime.block_on(executor.run(job.plan.pace.window(), || is_over.load(Relaxed) || interrupt::has_come()));
        execution.problems.extend(cluster.restore());
        if let Err(problem) = runtime.block_on(churner.clean_up()) {
            console::say(format_args!("error: {problem}\n  Delete them with the cluster's own tools."));
            execution.problems.push(problem);
        }
        execution
    };
    thread::scope(|scope| {
        let executor = thread::Builder::new().name("executor".into()).spawn_scoped(scope, execute);
        let (executor, loaded) = (executor.map_err(threads::no_thread)?, load());
        is_over.store(true, Relaxed);
        Ok((loaded?, executor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    })
}

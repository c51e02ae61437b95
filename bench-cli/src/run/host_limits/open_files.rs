//! Whether the limit on open files can hold a run's clients. librdkafka does not fail when it runs out: it cannot
//! connect, which looks like a dead broker, or cannot be woken, which adds up to a second to its latency.

use chronik_dashboards::grouped;
use rustix::process::{Resource, getrlimit};

use super::{Target, TopicLoad};
use crate::driver::native;
use crate::failure::{Failure, Outcome};
use crate::plan::Plan;

/// Each of librdkafka's broker threads is woken through a pipe.
const PIPE: u64 = 2;
/// For the event loops and the result's files, and for the control client's and the probe's connections.
const SPARE: u64 = 24;
const SPARE_PER_BROKER: u64 = 8;

/// File descriptors, and the clients that hold them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Need {
    clients: u64,
    /// While the load runs.
    least: u64,
    /// If every client holds all that it may at one moment, as when all connect.
    most: u64,
}

impl Need {
    fn add(&mut self, clients: u64, (least, most): (u64, u64)) {
        self.clients += clients;
        self.least += clients * least;
        self.most += clients * most;
    }
}

/// The least and the most that one producer holds.
fn producer(plan: &Plan, target: Target, topic: TopicLoad) -> (u64, u64) {
    if plan.is_native() {
        return (topic.leaders, topic.leaders);
    }
    let is_sparse = plan.producers.settings.get("enable.sparse.connections").is_none_or(|value| value != "false");
    let sockets = if is_sparse { topic.leaders } else { target.brokers };
    let pipes = PIPE * (1 + target.brokers);
    // Bootstrap servers have threads of their own at first, and the request watchdog copies the leaders' sockets.
    (pipes + sockets, pipes + target.brokers + ((PIPE + 1) * target.bootstrap_servers).max(topic.leaders))
}

/// The least and the most that one consumer holds.
fn consumer(plan: &Plan, target: Target, topic: TopicLoad) -> (u64, u64) {
    let size = topic.group_size;
    let (least_sockets, most_sockets) = (topic.leaders / size, topic.leaders.min(topic.partitions.div_ceil(size)));
    if plan.has_native_consumers() {
        return (0, most_sockets);
    }
    // The group's coordinator has a thread and a socket of its own.
    let own = PIPE * (2 + target.brokers) + 1;
    (own + least_sockets, own + target.brokers + PIPE * target.bootstrap_servers + 1)
}

fn need(plan: &Plan, target: Target, topics: &[TopicLoad]) -> Need {
    let mut need = Need::default();
    for topic in topics {
        need.add(topic.producers, producer(plan, target, *topic));
        need.add(topic.consumers(), consumer(plan, target, *topic));
        if plan.has_native_consumers() {
            // Where a group has more members than the topic has leaders, only some of them connect.
            need.least += topic.groups * topic.leaders.max(topic.group_size.min(topic.partitions));
        }
    }
    need
}

/// Refuses a run that cannot fit with the `smallest` topics. For one that may not with the `likely` ones, gives the
/// warning's text.
pub(super) fn check(
    plan: &Plan,
    target: Target,
    smallest: &[TopicLoad],
    likely: &[TopicLoad],
) -> Outcome<Option<String>> {
    let need = Need { least: need(plan, target, smallest).least, ..need(plan, target, likely) };
    // The soft limit has been raised as far as it goes.
    let Some(limit) = getrlimit(Resource::Nofile).current else { return Ok(None) };
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, |files| files.count() as u64);
    let (least, most) = (open + need.least, open + need.most + SPARE + SPARE_PER_BROKER * target.brokers);
    let instead = match plan.is_native() || native::check(plan, []).is_err() {
        true => "or use fewer clients",
        false => "use fewer clients, or use --driver native, which needs fewer files",
    };
    let remedy =
        format!("Raise the hard limit (`ulimit -n`, or `--ulimit nofile` for a container) to {most}, {instead}.");
    let [clients, least_text, most_text, limit_text] = [need.clients, least, most, limit].map(grouped);
    if least > limit {
        let cause = format!("{clients} clients need at least {least_text} open files, and the limit is {limit_text}");
        return Err(Failure::could_not_run(cause, remedy));
    }
    // The native driver says so itself when it runs out.
    Ok((most > limit && !plan.has_native_consumers()).then(|| {
        format!(
            "{clients} clients may need up to {most_text} open files while they connect, and the limit is {limit_text}. \
             One that runs out may not connect, or may add up to a second to its latency. {remedy}"
        )
    }))
}

//! Whether the limit on open files can hold a run's clients. librdkafka does not fail when it runs out: it cannot
//! connect, which looks like a dead broker, or cannot be woken, which adds up to a second to its latency.

use chronik_dashboards::grouped;
use chronik_results::{Mode, Workload};
use rustix::process::{Resource, getrlimit};

use crate::console;
use crate::driver::{Shape, native};
use crate::failure::{Failure, Outcome};

/// Each of librdkafka's broker threads is woken through a pipe.
const PIPE: u64 = 2;
/// For the probe, and for the result's files.
const SPARE: u64 = 32;

#[derive(Debug, Clone, Copy)]
struct Target {
    brokers: u64,
    bootstrap_servers: u64,
}

#[derive(Debug, Clone, Copy)]
struct Topic {
    partitions: u64,
    /// The brokers that lead any of them.
    leaders: u64,
}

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
fn producer(workload: &Workload, target: Target, topic: Topic) -> (u64, u64) {
    if native::drives(workload) {
        // An eventfd and the leaders' sockets, and for a moment one to each broker to ask for metadata.
        return (1 + topic.leaders, 1 + topic.leaders + target.brokers);
    }
    let is_sparse = workload.producer_settings.get("enable.sparse.connections").is_none_or(|value| value != "false");
    let sockets = if is_sparse { topic.leaders } else { target.brokers };
    let pipes = PIPE * (1 + target.brokers);
    // Bootstrap servers have threads of their own at first, and the request watchdog copies the leaders' sockets.
    (pipes + sockets, pipes + target.brokers + ((PIPE + 1) * target.bootstrap_servers).max(topic.leaders))
}

/// The least and the most that one of a group of `size` consumers holds.
fn consumer(workload: &Workload, target: Target, topic: Topic, size: u64) -> (u64, u64) {
    let (least_sockets, most_sockets) = (topic.leaders / size, topic.leaders.min(topic.partitions.div_ceil(size)));
    if native::drives(workload) {
        return (1 + least_sockets, 1 + most_sockets + target.brokers);
    }
    // The group's coordinator has a thread and a socket of its own.
    let own = PIPE * (2 + target.brokers) + 1;
    (own + least_sockets, own + target.brokers + PIPE * target.bootstrap_servers + 1)
}

fn need(workload: &Workload, target: Target, topics: &[Topic]) -> Need {
    let mut need = Need::default();
    for topic in topics {
        if workload.mode == Mode::Consume {
            let size = workload.concurrency.min(topics[0].partitions).max(1);
            need.add(size, consumer(workload, target, *topic, size));
        } else {
            need.add(workload.producers.into(), producer(workload, target, *topic));
        }
        if workload.reads_back() {
            let size = u64::from(workload.consumers).max(1);
            need.add(u64::from(workload.subscriptions) * size, consumer(workload, target, *topic, size));
        }
    }
    need
}

/// Refuses a run that cannot fit. For one that may not, gives the warning's text.
fn check_need(workload: &Workload, need: Need) -> Outcome<Option<String>> {
    // The soft limit has been raised as far as it goes.
    let Some(limit) = getrlimit(Resource::Nofile).current else { return Ok(None) };
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, |files| files.count() as u64);
    let (least, most) = (open + need.least, open + need.most + SPARE);
    let instead = match native::drives(workload) || native::check(workload, []).is_err() {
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
    Ok((most > limit && !native::drives(workload)).then(|| {
        format!(
            "{clients} clients may need up to {most_text} open files while they connect, and the limit is {limit_text}. \
             One that runs out may not connect, or may add up to a second to its latency. {remedy}"
        )
    }))
}

/// Refuses, before any topic is made, a run that would not fit even if each topic had one partition.
pub(super) fn check_before_topics(workload: &Workload, servers: &str, brokers: u32) -> Outcome {
    let target = Target::new(servers, brokers);
    let smallest = vec![Topic { partitions: 1, leaders: 1 }; workload.topics.max(1) as usize];
    // The advice has to do for the topics that the run will have.
    let partitions = workload.partitions.map_or(target.brokers, u64::from);
    let likely = vec![Topic { partitions, leaders: partitions.min(target.brokers) }; smallest.len()];
    let least = need(workload, target, &smallest).least;
    check_need(workload, Need { least, ..need(workload, target, &likely) }).map(drop)
}

/// Refuses a run that cannot fit. One that may not is warned at once, and the warning's text is returned.
pub(super) fn check(workload: &Workload, servers: &str, brokers: u32, shapes: &[Shape]) -> Outcome<Option<String>> {
    let topic = |shape: &Shape| Topic { partitions: shape.partitions.into(), leaders: shape.leader_count() as u64 };
    let topics: Vec<_> = shapes.iter().map(topic).collect();
    let note = check_need(workload, need(workload, Target::new(servers, brokers), &topics))?;
    if let Some(note) = &note {
        console::say(format_args!("warning: {note}"));
    }
    Ok(note)
}

impl Target {
    fn new(servers: &str, brokers: u32) -> Self {
        Self { brokers: brokers.into(), bootstrap_servers: servers.split(',').count() as u64 }
    }
}

//! The least memory that a run's clients take, against what this machine or its container has left.
//!
//! Messages in flight are left out: how many there are depends on the target.

use std::fs;
use std::path::Path;

use chronik_dashboards::grouped;

use super::{Target, TopicLoad};
use crate::failure::{Failure, Outcome};
use crate::observe::resources::bytes_in;
use crate::plan::Plan;

/// All of these are a little below what was measured, so that a run that fits is not refused.
const NATIVE_CLIENT_BYTES: u64 = 3 << 10;
const CONNECTION_BYTES: u64 = 1 << 10;
const TLS_BYTES: u64 = 32 << 10;
const RDKAFKA_CLIENT_BYTES: u64 = 200 << 10;
/// Of each producer: for its queue, and where the run reads back, for its receipts and for each group's audit.
const PARTITION_BYTES: u64 = 100;

fn need_bytes(plan: &Plan, target: Target, topic: TopicLoad) -> u64 {
    let (client_bytes, connections) = match plan.is_native() {
        true => (NATIVE_CLIENT_BYTES, topic.connections_per_leader() * topic.leaders),
        false => (RDKAFKA_CLIENT_BYTES, topic.producers * target.brokers + topic.consumers()),
    };
    let connection_bytes = CONNECTION_BYTES + if plan.clients.has_tls() { TLS_BYTES } else { 0 };
    let copies = if plan.reads_back() { 2 + topic.groups } else { 1 };
    topic.clients() * client_bytes
        + connections * connection_bytes
        + topic.producers * topic.partitions * copies * PARTITION_BYTES
}

/// The lowest limit of this process's control group and those above it, in version 2 or 1.
fn container_bytes() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = groups.lines().flat_map(|line| {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => return Vec::new(),
        };
        let limit = |group: &Path| fs::read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).collect()
    });
    limits.min()
}

pub(super) fn check(plan: &Plan, target: Target, topics: &[TopicLoad]) -> Outcome {
    let need = topics.iter().map(|topic| need_bytes(plan, target, *topic)).sum::<u64>();
    let available = bytes_in("/proc/meminfo".as_ref(), "MemAvailable:").into_iter().chain(container_bytes()).min();
    let Some(available) = available.filter(|available| need > *available) else { return Ok(()) };
    let clients = topics.iter().map(|topic| topic.clients()).sum();
    let [clients, need, available] = [clients, need >> 20, available >> 20].map(grouped);
    let other = if plan.is_native() { "" } else { " use --driver native," };
    Err(Failure::could_not_run(
        format!("{clients} clients need at least {need} MiB of memory, and {available} MiB are available"),
        format!("Use fewer clients or partitions,{other} or run from more machines."),
    ))
}

//! For each mode: get the clients ready, run their threads, and clean up.

use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use chronik_results::{Acks, Mode, Warning, Workload};

use super::Finished;
use super::watch::{Stage, Worker, unwatched};
use crate::console;
use crate::driver::rdkafka::{self as driver, Admin, Churn, Group, Pass, Producer, Shape};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::load::{Pool, RunId, Share};

const FILL_BYTES: u64 = 128 << 20;
const FILL_MESSAGES: u64 = 1_000_000;
const FILL_IN_FLIGHT_BYTES: u64 = 8 << 20;

fn group_id(workload: &Workload, run: RunId) -> String {
    workload.consumer_group.clone().unwrap_or_else(|| format!("chronik-bench-{run}"))
}

/// Joins a group for `work`, and removes it afterwards if it was made for this run.
fn in_group(
    stage: Stage<'_>,
    admin: &Admin,
    shape: &Shape,
    size: usize,
    work: impl FnOnce(Stage<'_>, &Group) -> Outcome<Finished>,
) -> Outcome<Finished> {
    let (workload, servers) = (&stage.draft.workload, &stage.draft.target.bootstrap_servers);
    let (id, is_removed) =
        (group_id(workload, stage.run.id), workload.consumer_group.is_none() && stage.cluster.is_none());
    let group = Group::join(servers, workload, &id, shape.partitions, size)?;
    let mut finished = work(stage, &group);
    drop(group);
    if let (true, Err(failure), Ok(finished)) =
        (is_removed, is_removed.then(|| admin.delete_group(&id)).transpose(), &mut finished)
    {
        let message = format!("The run {}. Delete it with the cluster's own tools, or let it expire.", failure.cause);
        finished.result.warnings.push(Warning::new("group_kept", message));
    }
    finished
}

/// `produce` and `round-trip`.
pub(super) fn produce(stage: Stage<'_>, admin: &Admin, shape: &Shape) -> Outcome<Finished> {
    let workload = &stage.draft.workload;
    let (pool, of) = (Pool::new(workload.payload_pattern, workload.message_size as usize), workload.producers.into());
    let connect =
        |index| Producer::connect(&stage.draft.target.bootstrap_servers, workload, shape, &pool, Share { index, of });
    let mut producers = (0..of).map(connect).collect::<Outcome<Vec<_>>>()?;
    let acknowledged: Vec<_> = producers.iter().map(|_| OnceLock::new()).collect();
    let mut workers: Vec<Worker<'_>> = Vec::new();
    for (producer, place) in producers.iter_mut().zip(&acknowledged) {
        workers.push(Box::new(move |job, recorder| {
            let (ending, acknowledged) = producer.run(job, recorder);
            let _ = place.set(acknowledged);
            ending
        }));
    }
    if !workload.reads_back() {
        return stage.watch(workers);
    }
    in_group(stage, admin, shape, 1, |stage, group| {
        let (starts, mut workers): (_, Vec<Worker<'_>>) = (group.end_offsets()?, workers);
        group.seek(&starts);
        workers.push(Box::new(|job, recorder| {
            driver::read_back(&group.members[0], job, &starts, &acknowledged, recorder)
        }));
        stage.watch(workers)
    })
}

/// `node_budget_bytes` is given for a local cluster, whose topic is filled first.
pub(super) fn consume(
    mut stage: Stage<'_>,
    admin: &Admin,
    shape: &Shape,
    node_budget_bytes: Option<u64>,
) -> Outcome<Finished> {
    if let Some(budget_bytes) = node_budget_bytes {
        fill(&stage, shape, budget_bytes)?;
    }
    let size = stage.draft.workload.concurrency.min(shape.partitions.into());
    stage.draft.workload.concurrency = size;
    in_group(stage, admin, shape, size as usize, |stage, group| {
        let starts = group.start_offsets()?;
        let ends = node_budget_bytes.map(|_| group.end_offsets()).transpose()?;
        let pass = |is_warmup| {
            group.seek(&starts);
            Pass::new(
                group.members.len(),
                is_warmup,
                ends.clone().map(|ends| starts.iter().copied().zip(ends).collect()),
            )
        };
        // The warm-up is a pass of its own, so that the window still has the whole topic to read.
        let (workload, warmup) = (&stage.draft.workload, Duration::from_secs_f64(stage.draft.workload.warmup_s));
        if !warmup.is_zero() {
            console::say(format_args!("Warming up for at most {}", humantime::format_duration(warmup)));
            unwatched(workload, stage.run.id, Some(warmup), consumers(group, &pass(true)))?;
            group.settle();
        }
        stage.watch(consumers(group, &pass(false)))
    })
}

fn consumers<'a>(group: &'a Group, pass: &'a Pass) -> Vec<Worker<'a>> {
    let consumer = |member| {
        Box::new(move |job: crate::driver::Job<'_>, recorder| driver::consume(member, job, pass, recorder))
            as Worker<'a>
    };
    group.members.iter().map(consumer).collect()
}

fn fill(stage: &Stage<'_>, shape: &Shape, node_budget_bytes: u64) -> Outcome {
    let mut workload = stage.draft.workload.clone();
    let stored_bytes = workload.message_size + 100;
    if node_budget_bytes / 2 < stored_bytes {
        let cause = format!("a message does not fit twice in a node's disk budget of {node_budget_bytes} bytes");
        return Err(Failure::bad_input(cause, "Give a --data-dir with more room, or a smaller --message-size."));
    }
    let count = (FILL_BYTES.min(node_budget_bytes / 2) / stored_bytes).clamp(1, FILL_MESSAGES);
    (workload.mode, workload.acks, workload.validate) = (Mode::Produce, Acks::All, false);
    (workload.rate_limit, workload.message_count) = (0, count);
    workload.concurrency = (FILL_IN_FLIGHT_BYTES / stored_bytes).max(1);
    workload.producer_settings = driver::producer_settings(&workload);
    console::say(format_args!("Filling the topic with {} messages", chronik_dashboards::grouped(count)));
    let pool = Pool::new(workload.payload_pattern, workload.message_size as usize);
    let mut producer = Producer::connect(&stage.draft.target.bootstrap_servers, &workload, shape, &pool, Share::WHOLE)?;
    unwatched(&workload, stage.run.id, None, vec![Box::new(|job, recorder| producer.run(job, recorder).0)])?;
    interrupt::check()
}

pub(super) fn metadata(stage: Stage<'_>, admin: &Admin) -> Outcome<Finished> {
    let churn = Churn::prove(admin, &stage.draft.workload.topic, stage.run.id)?;
    let is_external = stage.cluster.is_none();
    // The proof's delete is still spreading, and is not the window's.
    thread::sleep(Duration::from_millis(100));
    let mut finished = stage.watch(vec![Box::new(|job, recorder| churn.run(job, recorder))]);
    if let (Err(left), Ok(finished)) = (if is_external { churn.sweep() } else { Ok(()) }, &mut finished) {
        finished.result.warnings.push(Warning::new("topic_kept", left));
    }
    finished
}

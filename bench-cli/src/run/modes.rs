//! For each mode: get the clients ready, run their threads, and clean up.

use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use chronik_results::{Acks, Mode, Warning, Workload};

use super::Finished;
use super::watch::{Stage, Worker, unwatched};
use crate::console;
use crate::driver::Job;
use crate::driver::rdkafka::{self as driver, Admin, Churn, Group, Pass, Producer, Shape, Subscription};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::load::{Pool, RunId, Share};
use crate::probe::no_thread;

const FILL_BYTES: u64 = 128 << 20;
const FILL_MESSAGES: u64 = 1_000_000;
const FILL_IN_FLIGHT_BYTES: u64 = 8 << 20;

/// Shards, topics and subscriptions each have groups of their own.
fn group_id(workload: &Workload, run: RunId, number: usize, count: usize) -> String {
    let id = workload.consumer_group.clone().unwrap_or_else(|| format!("chronik-bench-{run}"));
    let suffixes = [workload.shard.map(|shard| format!("-shard-{shard}")), (count > 1).then(|| format!("-{number}"))];
    suffixes.into_iter().flatten().fold(id, |id, suffix| id + &suffix)
}

/// Does `work` for all at once: each may wait seconds for the cluster.
fn side_by_side<A: Send, T: Send>(
    all: impl Iterator<Item = A>,
    work: impl Fn(A) -> Outcome<T> + Sync,
) -> Outcome<Vec<T>> {
    thread::scope(|scope| {
        let threads: Vec<_> = all.map(|one| thread::Builder::new().spawn_scoped(scope, || work(one))).collect();
        let join = |thread: std::io::Result<thread::ScopedJoinHandle<'_, _>>| {
            thread.map_err(no_thread)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(join).collect()
    })
}

/// Joins a group for each of `shapes`, does `work`, and removes the groups if they were made for this run.
fn in_groups(
    stage: Stage<'_>,
    admin: &Admin,
    shapes: &[&Shape],
    size: u64,
    work: impl FnOnce(Stage<'_>, &[Group]) -> Outcome<Finished>,
) -> Outcome<Finished> {
    let (workload, access) = (&stage.draft.workload, stage.access);
    let ids: Vec<_> = (0..shapes.len()).map(|number| group_id(workload, stage.run.id, number, shapes.len())).collect();
    let is_removed = workload.consumer_group.is_none() && stage.cluster.is_none();
    let groups =
        side_by_side(ids.iter().zip(shapes), |(id, shape)| Group::join(access, workload, id, shape, size as usize))?;
    let mut finished = work(stage, &groups);
    side_by_side(groups.into_iter(), |group| {
        drop(group);
        Ok(())
    })?;
    let removed = ids.iter().filter(|_| is_removed).try_for_each(|id| admin.delete_group(id));
    if let (Err(failure), Ok(finished)) = (removed, &mut finished) {
        let message = format!("The run {}. Delete it with the cluster's own tools, or let it expire.", failure.cause);
        finished.result.warnings.push(Warning::new("group_kept", message));
    }
    finished
}

/// `produce` and `round-trip`.
pub(super) fn produce(stage: Stage<'_>, admin: &Admin, shapes: &[Shape]) -> Outcome<Finished> {
    let (workload, access) = (&stage.draft.workload, stage.access);
    let (pool, each) = (Pool::of(workload, stage.run.plan.payload.as_deref()), usize::from(workload.producers));
    let connect = |index: usize| {
        let share = Share::of_shard(workload).split(index as u64, (shapes.len() * each) as u64);
        Producer::connect(access, workload, &shapes[index / each], &pool, share, (index % each) as u16)
    };
    let mut producers = side_by_side(0..shapes.len() * each, connect)?;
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
    let (count, size) = (usize::from(workload.subscriptions), workload.consumers.into());
    let subscribed: Vec<_> = shapes.iter().flat_map(|shape| std::iter::repeat_n(shape, count)).collect();
    in_groups(stage, admin, &subscribed, size, |stage, groups| {
        let subscribe = |(group, number): (&Group, usize)| {
            let (starts, topic) = (group.end_offsets()?, number / count);
            group.seek(&starts);
            Ok(Subscription::new(topic, number % count == 0, &starts, &acknowledged[topic * each..][..each]))
        };
        let subscriptions = groups.iter().zip(0..).map(subscribe).collect::<Outcome<Vec<_>>>()?;
        let mut workers: Vec<Worker<'_>> = workers;
        for (group, subscription) in groups.iter().zip(&subscriptions) {
            for (number, member) in group.members.iter().enumerate() {
                workers.push(Box::new(move |job, recorder| {
                    driver::read_back(member, number == 0, job, subscription, recorder)
                }));
            }
        }
        stage.watch(workers)
    })
}

/// `node_budget_bytes` is given for a local cluster, whose topics are filled first.
pub(super) fn consume(
    mut stage: Stage<'_>,
    admin: &Admin,
    shapes: &[Shape],
    node_budget_bytes: Option<u64>,
) -> Outcome<Finished> {
    if let Some(budget_bytes) = node_budget_bytes {
        shapes.iter().try_for_each(|shape| fill(&stage, shape, budget_bytes))?;
    }
    let size = stage.draft.workload.concurrency.min(shapes[0].partitions.into());
    stage.draft.workload.concurrency = size;
    in_groups(stage, admin, &shapes.iter().collect::<Vec<_>>(), size, |stage, groups| {
        let starts = groups.iter().map(Group::start_offsets).collect::<Outcome<Vec<_>>>()?;
        let lap = |(group, starts): (&Group, &Vec<i64>)| Ok(starts.iter().copied().zip(group.end_offsets()?).collect());
        let laps =
            node_budget_bytes.map(|_| groups.iter().zip(&starts).map(lap).collect::<Outcome<Vec<_>>>()).transpose()?;
        let pass = |is_warmup| {
            groups.iter().zip(&starts).for_each(|(group, starts)| group.seek(starts));
            Pass::new(groups.len() * size as usize, is_warmup, laps.clone())
        };
        // The warm-up is a pass of its own, so that the window still has the whole topic to read.
        let (workload, warmup) = (&stage.draft.workload, Duration::from_secs_f64(stage.draft.workload.warmup_s));
        if !warmup.is_zero() {
            console::say(format_args!("Warming up for at most {}", humantime::format_duration(warmup)));
            unwatched(workload, stage.run.id, Some(warmup), consumers(groups, &pass(true)))?;
            Group::settle();
        }
        stage.watch(consumers(groups, &pass(false)))
    })
}

fn consumers<'a>(groups: &'a [Group], pass: &'a Pass) -> Vec<Worker<'a>> {
    let members =
        groups.iter().enumerate().flat_map(|(topic, group)| group.members.iter().map(move |member| (topic, member)));
    let consumer = |(topic, member)| {
        Box::new(move |job: Job<'_>, recorder| driver::consume(member, topic, job, pass, recorder)) as Worker<'a>
    };
    members.map(consumer).collect()
}

fn fill(stage: &Stage<'_>, shape: &Shape, node_budget_bytes: u64) -> Outcome {
    let mut workload = stage.draft.workload.clone();
    let (stored_bytes, topics) = (workload.message_size + 100, u64::from(workload.topics));
    if node_budget_bytes / 2 / topics < stored_bytes {
        let cause = format!("a message does not fit twice in a node's disk budget of {node_budget_bytes} bytes");
        return Err(Failure::bad_input(cause, "Give a --data-dir with more room, or a smaller --message-size."));
    }
    let count = ((FILL_BYTES.min(node_budget_bytes / 2) / stored_bytes).min(FILL_MESSAGES) / topics).max(1);
    (workload.mode, workload.acks, workload.validate) = (Mode::Produce, Acks::All, false);
    (workload.rate_limit, workload.message_count) = (0, count);
    workload.concurrency = (FILL_IN_FLIGHT_BYTES / stored_bytes).max(1);
    workload.producer_settings = driver::producer_settings(&workload);
    console::say(format_args!("Filling the topic with {} messages", chronik_dashboards::grouped(count)));
    let pool = Pool::of(&workload, stage.run.plan.payload.as_deref());
    let mut producer = Producer::connect(stage.access, &workload, shape, &pool, Share::WHOLE, 0)?;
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

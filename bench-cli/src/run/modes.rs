//! For each mode: get the clients ready, run their threads, and clean up.

use std::thread;
use std::time::Duration;

use chronik_results::{Acks, KeyPattern, Mode, Warning};

use super::groups::group_ids;
use super::watch::{Stage, Worker, unwatched};
use super::{Finished, in_use};
use crate::console;
use crate::driver::rdkafka::{Admin, Churn};
use crate::driver::settings::{FETCH_WAIT_MS, number};
use crate::driver::{self, Driver, Group, Job, Part, Pass, Shape, Subscription, native, side_by_side};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::load::{Pool, Receipts, Share};

const FILL_BYTES: u64 = 128 << 20;
const FILL_MESSAGES: u64 = 1_000_000;
const FILL_IN_FLIGHT_BYTES: u64 = 8 << 20;
const SETTINGS_PATIENCE: Duration = Duration::from_secs(2);

/// Joins a group for each of `shapes`, does `work`, and removes the groups if they were made for this run.
fn in_groups<D: Driver>(
    driver: &D,
    mut stage: Stage<'_>,
    admin: &Admin,
    shapes: &[&Shape],
    size: u64,
    work: impl FnOnce(Stage<'_>, &[D::Group]) -> Outcome<Finished>,
) -> Outcome<Finished> {
    let workload = &stage.draft.workload;
    let ids = group_ids(workload, stage.run.id);
    let groups = side_by_side(ids.iter().zip(shapes), |(id, shape)| driver.group(workload, id, shape, size as usize))?;
    let is_fresh = workload.consumer_group.is_none() && stage.cluster.is_none();
    let made: Vec<_> =
        ids.iter().zip(&groups).filter(|(_, group)| is_fresh && group.has_joined()).map(|(id, _)| id).collect();
    if !workload.assign && !native::drives(workload) && !groups.iter().all(Group::has_joined) {
        console::say(
            "This login may not join the run's own group, so the consumers read without one, as with --assign",
        );
        stage.draft.workload.assign = true;
    }
    let mut finished = work(stage, &groups);
    let warnings = side_by_side(groups.into_iter(), |group| Ok(group.leave()))?;
    if let Ok(finished) = &mut finished {
        finished.result.warnings.extend(warnings.into_iter().flatten());
    }
    let removed = made.into_iter().try_for_each(|id| admin.delete_group(id));
    if let (Err(failure), Ok(finished)) = (removed, &mut finished) {
        let message = format!("The run {}. Delete it with the cluster's own tools, or let it expire.", failure.cause);
        finished.result.warnings.push(Warning::new("group_kept", message));
    }
    finished
}

/// Every mode but `metadata`. `node_budget_bytes` is given for a local cluster.
pub(super) fn carry(
    driver: &impl Driver,
    mut stage: Stage<'_>,
    admin: &Admin,
    shapes: &[Shape],
    node_budget_bytes: Option<u64>,
) -> Outcome<Finished> {
    if stage.cluster.is_none() {
        stage.draft.warnings.extend(in_use::point_out(stage.access, &stage.draft.workload, stage.run.id)?);
    }
    match stage.draft.workload.mode {
        Mode::Consume => consume(driver, stage, admin, shapes, node_budget_bytes),
        _ => produce(driver, stage, admin, shapes),
    }
}

/// `produce` and `round-trip`.
fn produce<D: Driver>(driver: &D, stage: Stage<'_>, admin: &Admin, shapes: &[Shape]) -> Outcome<Finished> {
    let workload = &stage.draft.workload;
    let (pool, each) = (Pool::of(workload, stage.run.plan.payload.as_deref()), usize::from(workload.producers));
    let tracked = shapes.iter().filter(|_| workload.reads_back()).flat_map(|shape| std::iter::repeat_n(shape, each));
    let receipts: Vec<_> = tracked.map(|shape| Receipts::new(shape.partitions as usize)).collect();
    let connect = |index: usize| {
        let share = Share::of_shard(workload).split(index as u64, (shapes.len() * each) as u64);
        let shape @ Shape { name: topic, partitions, .. } = &shapes[index / each];
        let (number, receipts) = ((index % each) as u16, receipts.get(index));
        let part = Part { pool: &pool, topic, partitions: *partitions, share, number, receipts };
        Ok((driver.producer(workload, shape)?, part))
    };
    let mut producers = side_by_side(0..shapes.len() * each, connect)?;
    let mut workers: Vec<Worker<'_>> = Vec::new();
    for (producer, part) in &mut producers {
        workers.push(Box::new(move |job, recorder| driver::produce(&mut **producer, *part, job, recorder)));
    }
    if !workload.reads_back() {
        return stage.watch(workers);
    }
    let (count, size) = (usize::from(workload.subscriptions), workload.consumers.into());
    let subscribed: Vec<_> = shapes.iter().flat_map(|shape| std::iter::repeat_n(shape, count)).collect();
    // Where the policy is not told, only a key that repeats gives compaction something to remove.
    let is_compacted = |shape: &Shape| {
        let policy = admin.topic_settings(&shape.name, SETTINGS_PATIENCE).unwrap_or_default().remove("cleanup.policy");
        policy.map_or(workload.key_pattern == KeyPattern::Fixed, |policy| policy.contains("compact"))
    };
    let compacted: Vec<_> = shapes.iter().map(is_compacted).collect();
    in_groups(driver, stage, admin, &subscribed, size, |stage, groups| {
        let subscribe = |(group, number): (&D::Group, usize)| {
            let (starts, topic) = (group.end_offsets()?, number / count);
            group.seek(&starts);
            Ok(Subscription::new(
                topic,
                number % count == 0,
                compacted[topic],
                &starts,
                &receipts[topic * each..][..each],
            ))
        };
        let subscriptions = groups.iter().zip(0..).map(subscribe).collect::<Outcome<Vec<_>>>()?;
        let mut workers: Vec<Worker<'_>> = workers;
        for (group, subscription) in groups.iter().zip(&subscriptions) {
            for (number, member) in group.members().iter().enumerate() {
                workers.push(Box::new(move |job, recorder| {
                    driver::read_back(member, number == 0, job, subscription, recorder)
                }));
            }
        }
        stage.watch(workers)
    })
}

/// A local cluster's topics are filled first.
fn consume<D: Driver>(
    driver: &D,
    mut stage: Stage<'_>,
    admin: &Admin,
    shapes: &[Shape],
    node_budget_bytes: Option<u64>,
) -> Outcome<Finished> {
    if let Some(budget_bytes) = node_budget_bytes {
        shapes.iter().try_for_each(|shape| fill(driver, &stage, shape, budget_bytes))?;
    }
    let size = stage.draft.workload.concurrency.min(shapes[0].partitions.into());
    stage.draft.workload.concurrency = size;
    in_groups(driver, stage, admin, &shapes.iter().collect::<Vec<_>>(), size, |stage, groups| {
        let starts = groups.iter().map(Group::start_offsets).collect::<Outcome<Vec<_>>>()?;
        let lap =
            |(group, starts): (&D::Group, &Vec<i64>)| Ok(starts.iter().copied().zip(group.end_offsets()?).collect());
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
            // Lets the warm-up's fetches end: a broker answers a connection's requests in order.
            let wait_ms = number(&workload.consumer_settings, FETCH_WAIT_MS).unwrap_or(0).max(100);
            interrupt::retry(Duration::from_millis(wait_ms + 50), || Ok(None::<()>))?;
        }
        stage.watch(consumers(groups, &pass(false)))
    })
}

fn consumers<'a>(groups: &'a [impl Group], pass: &'a Pass) -> Vec<Worker<'a>> {
    let members =
        groups.iter().enumerate().flat_map(|(topic, group)| group.members().iter().map(move |member| (topic, member)));
    let consumer = |(topic, member)| {
        Box::new(move |job: Job<'_>, recorder| driver::consume(member, topic, job, pass, recorder)) as Worker<'a>
    };
    members.map(consumer).collect()
}

fn fill<D: Driver>(driver: &D, stage: &Stage<'_>, shape: &Shape, node_budget_bytes: u64) -> Outcome {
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
    workload.producer_settings = D::producer_settings(&workload, &workload.client_settings);
    console::say(format_args!("Filling the topic with {} messages", chronik_dashboards::grouped(count)));
    let pool = Pool::of(&workload, stage.run.plan.payload.as_deref());
    let (topic, partitions) = (&shape.name, shape.partitions);
    let part = Part { pool: &pool, topic, partitions, share: Share::WHOLE, number: 0, receipts: None };
    let mut producer = driver.producer(&workload, shape)?;
    let worker: Worker<'_> = Box::new(|job, recorder| driver::produce(&mut *producer, part, job, recorder));
    unwatched(&workload, stage.run.id, None, vec![worker])?;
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

//! For each mode: get the clients ready, run their threads, and clean up.

use std::thread;
use std::time::Duration;

use chronik_results::{Acks, KeyPattern, Mode, Warning, WarningCode};

use super::drive::unwatched;
use super::groups::group_ids;
use super::measure::ReadyRun;
use super::{Finished, in_use};
use crate::console;
use crate::driver::rdkafka::TopicChurn;
use crate::driver::settings::{FETCH_WAIT_MS, number};
use crate::driver::{
    self, Admin, Churn, ConsumerDriver, ConsumerGroup, EntryChurn, Membership, Part, Pass, ProducerDriver,
    Subscription, Threads, TopicInfo, Worker,
};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::load::{Pool, Receipts, Share};
use crate::plan::{Pace, Plan, entry_kind};

const FILL_BYTES: u64 = 128 << 20;
const FILL_MESSAGES: u64 = 1_000_000;
const FILL_IN_FLIGHT_BYTES: u64 = 8 << 20;
const SETTINGS_TIMEOUT: Duration = Duration::from_secs(2);

fn memberships(groups: &[impl ConsumerGroup]) -> Vec<&dyn Membership> {
    groups.iter().filter_map(ConsumerGroup::membership).collect()
}

/// Joins a group for each of `topics`, does `work`, and removes the groups if they were made for this run.
fn in_groups<D: ConsumerDriver>(
    driver: &D,
    mut ready: ReadyRun<'_>,
    admin: &Admin,
    topics: &[&TopicInfo],
    size: u64,
    work: impl FnOnce(ReadyRun<'_>, &[D::Group]) -> Outcome<Finished>,
) -> Outcome<Finished> {
    let plan = ready.run.plan;
    let ids = group_ids(plan, ready.run.id);
    let groups = driver.groups(
        plan,
        &Vec::from_iter(ids.iter().map(String::as_str).zip(topics.iter().copied())),
        size as usize,
    )?;
    let is_fresh = plan.consumers.group.is_none() && ready.cluster.is_none();
    let made: Vec<_> = ids
        .iter()
        .zip(&groups)
        .filter(|(_, group)| is_fresh && group.membership().is_some())
        .map(|(id, _)| id)
        .collect();
    if !plan.consumers.assign && !plan.has_native_consumers() && memberships(&groups).len() < groups.len() {
        console::say(
            "This login may not join the run's own group, so the consumers read without one, as with --assign",
        );
        ready.draft.workload.assign = true;
    }
    let mut finished = work(ready, &groups);
    let warnings = driver.leave(groups)?;
    if let Ok(finished) = &mut finished {
        finished.result.warnings.extend(warnings);
    }
    let removed = made.into_iter().try_for_each(|id| admin.delete_group(id));
    if let (Err(failure), Ok(finished)) = (removed, &mut finished) {
        let message = format!("The run {}. Delete it with the cluster's own tools, or let it expire.", failure.cause);
        finished.result.warnings.push(Warning::of(WarningCode::GroupKept, message));
    }
    finished
}

/// Every mode but `metadata`. `node_budget_bytes` is given for a local cluster.
pub(super) fn carry(
    drivers: (&impl ProducerDriver, &impl ConsumerDriver),
    mut ready: ReadyRun<'_>,
    admin: &Admin,
    topics: &[TopicInfo],
    node_budget_bytes: Option<u64>,
) -> Outcome<Finished> {
    if ready.cluster.is_none() {
        ready.draft.warnings.extend(in_use::point_out(ready.control, ready.run.plan, ready.run.id)?);
    }
    match ready.run.plan.mode {
        Mode::Consume => consume(drivers, ready, admin, topics, node_budget_bytes),
        _ => produce(drivers, ready, admin, topics),
    }
}

/// `produce` and `round-trip`.
fn produce<D: ConsumerDriver>(
    (sending, reading): (&impl ProducerDriver, &D),
    ready: ReadyRun<'_>,
    admin: &Admin,
    topics: &[TopicInfo],
) -> Outcome<Finished> {
    let plan = ready.run.plan;
    let (pool, each) = (Pool::of(plan, ready.run.benchmark.payload.as_deref()), usize::from(plan.producers.per_topic));
    let tracked = topics.iter().filter(|_| plan.reads_back()).flat_map(|info| std::iter::repeat_n(info, each));
    let receipts: Vec<_> = tracked.map(|info| Receipts::new(info.partitions as usize)).collect();
    let written: Vec<_> = topics.iter().flat_map(|info| std::iter::repeat_n(info, each)).collect();
    let part = |index: usize| {
        let share = Share::of_shard(plan).split(index as u64, written.len() as u64);
        let TopicInfo { name: topic, partitions, .. } = written[index];
        let (number, receipts) = ((index % each) as u16, receipts.get(index));
        Part {
            pool: &pool,
            topic,
            topic_number: (index / each) as u32,
            partitions: *partitions,
            share,
            number,
            receipts,
        }
    };
    let (count, size) = (usize::from(plan.consumers.subscriptions), u64::from(plan.consumers.per_subscription));
    let [for_producers, for_consumers] = Threads::of(plan, written.len(), topics.len() * count * size as usize);
    let mut producers = sending.producers(plan, ready.run.id, &written)?;
    let workers = senders(for_producers, producers.iter_mut().zip((0..written.len()).map(part)))?;
    if !plan.reads_back() {
        return ready.measure(workers, &[]);
    }
    let subscribed: Vec<_> = topics.iter().flat_map(|info| std::iter::repeat_n(info, count)).collect();
    // Where the policy is not told, only a key that repeats gives compaction something to remove.
    let is_compacted = |info: &TopicInfo| {
        let policy = admin.topic_settings(&info.name, SETTINGS_TIMEOUT).unwrap_or_default().remove("cleanup.policy");
        let keys_repeat = plan.messages.key_pattern == KeyPattern::Fixed || plan.messages.keys.is_some();
        policy.map_or(keys_repeat, |policy| policy.contains("compact"))
    };
    let compacted: Vec<_> = topics.iter().map(is_compacted).collect();
    in_groups(reading, ready, admin, &subscribed, size, |ready, groups| {
        let subscribe = |(group, number): (&D::Group, usize)| {
            let (starts, topic) = (group.end_offsets()?, number / count);
            group.seek(&starts);
            Ok(Subscription::new(
                plan,
                topic,
                number % count == 0,
                compacted[topic],
                &starts,
                &receipts[topic * each..][..each],
            ))
        };
        let subscriptions = groups.iter().zip(0..).map(subscribe).collect::<Outcome<Vec<_>>>()?;
        let members = groups.iter().zip(&subscriptions).flat_map(|(group, subscription)| {
            group.members().iter().enumerate().map(move |(number, member)| (member, number == 0, subscription))
        });
        let readers = for_consumers.workers(members, async |(member, is_judge, subscription), job, recorder| {
            driver::read_back(member, is_judge, job, subscription, recorder).await
        })?;
        let mut workers: Vec<Worker<'_>> = workers;
        workers.extend(readers);
        ready.measure(workers, &memberships(groups))
    })
}

/// A local cluster's topics are filled first.
fn consume<D: ConsumerDriver>(
    (sending, reading): (&impl ProducerDriver, &D),
    mut ready: ReadyRun<'_>,
    admin: &Admin,
    topics: &[TopicInfo],
    node_budget_bytes: Option<u64>,
) -> Outcome<Finished> {
    if let Some(budget_bytes) = node_budget_bytes {
        topics.iter().try_for_each(|info| fill(sending, &ready, info, budget_bytes))?;
    }
    let size = ready.run.plan.consume_group_size(topics[0].partitions.into());
    // A share group cannot go back, so it reads the topic once.
    let can_seek = !ready.run.plan.has_share_group();
    ready.draft.workload.concurrency = size;
    in_groups(reading, ready, admin, &topics.iter().collect::<Vec<_>>(), size, |ready, groups| {
        let starts = groups.iter().map(ConsumerGroup::start_offsets).collect::<Outcome<Vec<_>>>()?;
        let lap =
            |(group, starts): (&D::Group, &Vec<i64>)| Ok(starts.iter().copied().zip(group.end_offsets()?).collect());
        let laps = node_budget_bytes
            .filter(|_| can_seek)
            .map(|_| groups.iter().zip(&starts).map(lap).collect::<Outcome<Vec<_>>>())
            .transpose()?;
        let pass = |is_warmup| {
            groups.iter().zip(&starts).for_each(|(group, starts)| group.seek(starts));
            Pass::new(groups.len() * size as usize, is_warmup, laps.clone())
        };
        // The warm-up is a pass of its own, so that the window still has the whole topic to read.
        let (plan, warmup) = (ready.run.plan, ready.run.plan.pace.warmup);
        if !warmup.is_zero() && can_seek {
            console::say(format_args!("Warming up for at most {}", humantime::format_duration(warmup)));
            unwatched(plan, ready.run.id, Some(warmup), consumers(plan, groups, &pass(true))?)?;
            // Lets the warm-up's fetches end: a broker answers a connection's requests in order.
            let wait_ms = number(&plan.consumers.settings, FETCH_WAIT_MS).unwrap_or(0).max(100);
            interrupt::retry(Duration::from_millis(wait_ms + 50), || Ok(None::<()>))?;
        }
        ready.measure(consumers(plan, groups, &pass(false))?, &memberships(groups))
    })
}

fn senders<'a, 'pool: 'a>(
    threads: Threads,
    producers: impl Iterator<Item = (&'a mut (impl driver::Producer<'pool> + 'a), Part<'pool>)>,
) -> Outcome<Vec<Worker<'a>>> {
    threads.workers(producers, async |(producer, part), job, recorder| {
        driver::produce(producer, part, job, recorder).await
    })
}

fn consumers<'a>(plan: &Plan, groups: &'a [impl ConsumerGroup], pass: &'a Pass) -> Outcome<Vec<Worker<'a>>> {
    let members =
        groups.iter().enumerate().flat_map(|(topic, group)| group.members().iter().map(move |member| (topic, member)));
    let [_, threads] = Threads::of(plan, 0, members.clone().count());
    threads.workers(members, async move |(topic, member), job, recorder| {
        driver::consume(member, topic, job, pass, recorder).await
    })
}

/// A produce run that sends `count` of the plan's messages as fast as it can.
fn plan_of_filling<D: ProducerDriver>(consuming: &Plan, count: u64, concurrency: u64) -> Plan {
    let mut plan = Plan { mode: Mode::Produce, validate: false, ..consuming.clone() };
    plan.pace = Pace { rate_limit: 0, schedule: None, message_count: count, concurrency, ..plan.pace };
    plan.producers.acks = Acks::All;
    plan.producers.settings = D::producer_settings(&plan, &plan.clients.settings);
    plan
}

fn fill<D: ProducerDriver>(driver: &D, ready: &ReadyRun<'_>, info: &TopicInfo, node_budget_bytes: u64) -> Outcome {
    let plan = ready.run.plan;
    let (stored_bytes, topic_count) =
        (plan.messages.size_bytes + plan.messages.header_bytes() + 100, u64::from(plan.topics.count));
    if node_budget_bytes / 2 / topic_count < stored_bytes {
        let cause = format!("a message does not fit twice in a node's disk budget of {node_budget_bytes} bytes");
        return Err(Failure::bad_input(cause, "Give a --data-dir with more room, or a smaller --message-size."));
    }
    let count = ((FILL_BYTES.min(node_budget_bytes / 2) / stored_bytes).min(FILL_MESSAGES) / topic_count).max(1);
    let plan = plan_of_filling::<D>(plan, count, (FILL_IN_FLIGHT_BYTES / stored_bytes).max(1));
    console::say(format_args!("Filling the topic with {} messages", chronik_dashboards::grouped(count)));
    let pool = Pool::of(&plan, ready.run.benchmark.payload.as_deref());
    let (topic, partitions) = (&info.name, info.partitions);
    let part = Part { pool: &pool, topic, topic_number: 0, partitions, share: Share::WHOLE, number: 0, receipts: None };
    let (mut producers, [threads, _]) = (driver.producers(&plan, ready.run.id, &[info])?, Threads::of(&plan, 1, 0));
    unwatched(&plan, ready.run.id, None, senders(threads, producers.iter_mut().zip([part]))?)?;
    interrupt::check()
}

pub(super) fn metadata(ready: ReadyRun<'_>, admin: &Admin) -> Outcome<Finished> {
    let (plan, id) = (ready.run.plan, ready.run.id);
    match entry_kind(plan.metadata_kind) {
        None => measure_churn(ready, &TopicChurn::prove(admin, plan, id)?),
        Some(kind) => measure_churn(ready, &EntryChurn::prove(admin.control, plan, kind, id)?),
    }
}

fn measure_churn(ready: ReadyRun<'_>, churn: &impl Churn) -> Outcome<Finished> {
    // A local cluster's topics go with it, or with its warm-up.
    let sweeps = ready.cluster.is_none() || entry_kind(ready.run.plan.metadata_kind).is_some();
    // The proof's delete is still spreading, and is not the window's.
    thread::sleep(Duration::from_millis(100));
    let mut finished = ready.measure(vec![Box::new(|job, recorder| vec![driver::churn(churn, job, recorder)])], &[]);
    if let (Err(left), Ok(finished)) = (if sweeps { churn.sweep() } else { Ok(()) }, &mut finished) {
        finished.result.warnings.push(Warning::of(WarningCode::TopicKept, left));
    }
    finished
}

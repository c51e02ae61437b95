//! The result's figures, from what the threads of the load recorded and what they knew at their end.

use std::collections::BTreeMap;
use std::time::Duration;

use chronik_results::{Mode, RunResult, Traffic, Transactions};

use crate::driver::settings::reads_committed;
use crate::driver::{Ending, ErrorName, Findings, WireCounts};
use crate::load::{Closed, Share, Timeline, Totals};
use crate::plan::Plan;

/// When the measured time ended.
pub(super) struct End {
    /// False if the run was stopped in its warm-up.
    pub(super) has_opened: bool,
    /// From the window's start.
    pub(super) duration: Duration,
    /// From the window's start to the last failure, if that came after the duration.
    pub(super) later_failure: Option<Duration>,
    /// From the window's end to the last success.
    pub(super) drain: Duration,
    /// The consumers read all that there was.
    pub(super) is_drained: bool,
}

impl End {
    /// Call as soon as the load has ended.
    pub(super) fn of(plan: &Plan, timeline: &Timeline, totals: &Totals, endings: &[Ending]) -> Self {
        let (start_ns, sum) = (timeline.start_ns(), &totals.sum);
        let count = Share::of_shard(plan).part_of(plan.pace.message_count);
        let aborted = transactions(endings).map_or(0, |all| all.aborted_messages);
        let has_count = (1..=sum.messages + sum.failed + aborted).contains(&count);
        let is_drained = plan.mode == Mode::Consume && !has_count && endings.iter().all(|ending| ending.is_drained);
        let window_end_ns = timeline.end_ns().min(timeline.now_ns());
        let end_ns = match sum.last_success_ns {
            Some(last_ns) if has_count || is_drained => last_ns,
            // A schedule's last message is due before the window closes.
            last_ns if timeline.end_ns() < u64::MAX => last_ns.unwrap_or(0).max(timeline.end_ns()),
            last_ns => last_ns.unwrap_or(window_end_ns),
        };
        let drain = Duration::from_nanos(end_ns.saturating_sub(timeline.end_ns()));
        let end_ns = end_ns.max(start_ns + scheduled_ns(plan, sum.messages + aborted));
        let since_start = |time_ns: u64| Duration::from_nanos(time_ns - start_ns);
        Self {
            has_opened: window_end_ns > start_ns,
            duration: since_start(end_ns),
            later_failure: sum.last_failure_ns.filter(|last_ns| *last_ns > end_ns).map(since_start),
            drain,
            is_drained,
        }
    }
}

fn transactions(endings: &[Ending]) -> Option<Transactions> {
    endings.iter().filter_map(|ending| ending.transactions).reduce(Transactions::added)
}

/// The time that a fixed rate gives to that many of this shard's messages. The last one is due one interval before
/// its end, so a window that closed with it would show a higher rate.
fn scheduled_ns(plan: &Plan, messages: u64) -> u64 {
    let slots = u128::from(messages) * u128::from(Share::of_shard(plan).of);
    if plan.pace.rate_limit == 0 || plan.pace.schedule.is_some() {
        0
    } else {
        (slots * 1_000_000_000).div_ceil(plan.pace.rate_limit.into()) as u64
    }
}

pub(super) fn add_totals(result: &mut RunResult, totals: &Totals, duration: Duration) {
    let sum = &totals.sum;
    result.duration = duration;
    result.total_messages = sum.messages;
    result.total_bytes = sum.bytes;
    result.failed_messages = sum.failed;
    result.errors = sum.errors.clone();
    result.timeout_causes = sum.timeout_causes.clone();
    result.latency = totals.latencies();
    result.slowest = totals.slowest.clone();
    result.intervals = totals.intervals(duration);
    if result.workload.mode == Mode::Consume && sum.messages > 0 {
        result.workload.message_size = (sum.bytes + sum.messages / 2) / sum.messages;
    }
}

fn traffic(result: &RunResult, endings: &[Ending]) -> Traffic {
    let total = |counts: fn(&Ending) -> Option<WireCounts>| {
        endings.iter().filter_map(counts).reduce(|mut sum, one| {
            sum += one;
            sum
        })
    };
    let (produced, fetched, mut traffic) =
        (total(|ending| ending.produced), total(|ending| ending.fetched), Traffic::default());
    let Some(carried) = produced.or(fetched.map(|counts| WireCounts { records: result.total_messages, ..counts }))
    else {
        return traffic;
    };
    let both = |bytes: fn(WireCounts) -> u64| Some(produced.into_iter().chain(fetched).map(bytes).sum());
    let ratio = |amount: u64, per: u64| (per > 0).then(|| amount as f64 / per as f64);
    (traffic.requests, traffic.records_per_request) =
        (Some(carried.requests), ratio(carried.records, carried.requests));
    (traffic.wire_bytes_sent, traffic.wire_bytes_received) =
        (both(|counts| counts.bytes_sent), both(|counts| counts.bytes_received));
    traffic.batch_bytes = Some(carried.batch_bytes).filter(|bytes| *bytes > 0);
    traffic.compression_ratio = ratio(carried.plain_bytes, carried.batch_bytes);
    traffic
}

/// Over all topics. Of a topic's subscriptions, the worst counts.
fn read_back(endings: &[Ending]) -> Option<Closed> {
    let joined = |a: Closed, b: Closed, join: fn(u64, u64) -> u64, arrived| Closed {
        integrity: a.integrity.joined(b.integrity, join),
        wrongly_read: a.wrongly_read.joined(b.wrongly_read, join),
        arrived,
    };
    let mut topics = BTreeMap::new();
    for Findings { topic, found } in endings.iter().filter_map(|ending| ending.audit) {
        let worst = topics.entry(topic).or_insert(found);
        *worst = joined(*worst, found, u64::max, worst.arrived.min(found.arrived));
    }
    topics.into_values().reduce(|a, b| joined(a, b, u64::saturating_add, a.arrived + b.arrived))
}

pub(super) fn add_endings(result: &mut RunResult, plan: &Plan, endings: &[Ending]) {
    result.traffic = traffic(result, endings);
    result.unsent_messages = endings.iter().map(|ending| ending.unsent).sum();
    result.longest_outage_ms =
        endings.iter().filter_map(|ending| ending.longest_outage_ns).max().map(|ns| ns as f64 / 1e6);
    result.transactions = transactions(endings);
    result.redelivered_messages = plan.has_share_group().then(|| endings.iter().map(|ending| ending.redelivered).sum());
    let Some(Closed { integrity, arrived, wrongly_read }) = read_back(endings) else { return };
    if let Some(transactions) = result.transactions.as_mut().filter(|_| reads_committed(&plan.consumers.settings)) {
        transactions.aborted_read = Some(wrongly_read.aborted_messages);
        transactions.torn = Some(wrongly_read.torn_transactions);
    }
    result.integrity = result.workload.validate.then_some(integrity);
    if result.workload.mode == Mode::RoundTrip {
        // A round trip succeeds if it was both acknowledged and read back.
        let bytes = u128::from(result.total_bytes) * u128::from(arrived) / u128::from(result.total_messages.max(1));
        (result.total_messages, result.total_bytes) = (arrived, bytes as u64);
        let unread = integrity.acknowledged - arrived;
        if unread > 0 {
            result.failed_messages += unread;
            result.errors.insert(ErrorName::NotReadBack.as_str().to_owned(), unread);
            if let Some(last) = result.intervals.last_mut() {
                last.failed += unread;
            }
        }
    }
}

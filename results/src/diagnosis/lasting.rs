//! Causes that are no incidents: they hold for the whole run, or show in the messages' own phases.

use super::{Blame, Case, Reason};
use crate::{Acks, Mode, Segment, SlowMessage, SpanKind, WarningCode};

/// A broker is far if its quickest ping took this much longer than that of the median other one.
const FAR_US: u64 = 20_000;
/// With fewer messages, chance can favour a partition.
const LEAST_MESSAGES: u64 = 200;
/// A queue is one of overload if the median waits this long, in both of the run's later thirds.
const QUEUE_US: u64 = 250_000;
/// Flushing is worth naming if a request takes the brokers this long.
const FLUSHED_TURN_US: f64 = 2_000.0;
/// Requests of this size are as full as clients make them by default. If they cannot carry a rate, it is too high.
const FULL_REQUEST_BYTES: u64 = 8 << 10;
/// A broker that takes longer for a request is slow, however small the request is.
const QUICK_TURN_US: f64 = 25_000.0;
/// More requests than this wait on a connection only if the client lets them.
const DEEP_QUEUE: f64 = 10.0;
const SLOW_FLUSH_US: f64 = 10_000.0;

/// A partition that takes most of the load.
#[derive(Debug, Clone, Copy)]
pub(super) struct HotPartition {
    pub(super) topic: u32,
    pub(super) partition: i32,
    leader: Option<i32>,
    pub(super) share: f64,
    /// Other producers sent it most of that.
    pub(super) is_foreign: bool,
}

impl HotPartition {
    pub(super) fn of(case: Case<'_>) -> Option<Self> {
        let workload = &case.result.workload;
        let count = f64::from(workload.partitions?) * f64::from(workload.topics.max(1));
        let share = |part: u64, all: u64| {
            let share = part as f64 / all as f64;
            (all >= LEAST_MESSAGES && count >= 2.0 && share >= (3.0 / count).clamp(0.5, 0.9)).then_some(share)
        };
        let sent = case.breakdown.brokers.iter().map(|broker| broker.messages).fold(0, u64::saturating_add);
        let own = case.breakdown.partitions.iter().max_by_key(|one| one.messages).and_then(|one| {
            let number = one.topic.rsplit_once('-').and_then(|(_, number)| number.parse().ok());
            let topic = number.filter(|_| workload.topics > 1).unwrap_or(0);
            let share = share(one.messages, sent)?;
            Some(Self { topic, partition: one.partition, leader: one.leader, share, is_foreign: false })
        });
        let foreign = || {
            let ends = case.evidence.end_offsets?;
            let share = share(ends.busiest_appended, ends.appended)?;
            let (topic, partition, leader) = (ends.busiest_topic, ends.busiest_partition, ends.busiest_leader);
            Some(Self { topic, partition, leader, share, is_foreign: true })
        };
        // A consumer that has a backlog reads one partition after another.
        own.or_else(foreign).filter(|_| case.result.mode != Mode::Consume)
    }
}

/// The broker whose pings never came back as quickly as the others', and how much longer they took.
pub(super) fn far_broker(case: Case<'_>) -> Option<(i32, u64)> {
    let mut least: Vec<_> =
        case.evidence.pings.iter().flatten().filter_map(|one| Some((one.least_us?, one.node))).collect();
    least.sort_unstable();
    let (farthest_us, node) = least.pop()?;
    let extra_us = farthest_us - least.get(least.len() / 2)?.0;
    (extra_us >= FAR_US.max(farthest_us / 2)).then_some((node, extra_us))
}

/// The setting that makes brokers flush before they answer.
pub(super) fn flush_setting(case: Case<'_>) -> Option<&'static str> {
    let setting = |name: &str| case.result.target.settings.get(name).map(String::as_str);
    let was_set = case.evidence.spans.iter().any(|span| span.kind == SpanKind::Flushing);
    if was_set || setting("flush.messages").or(setting("log.flush.interval.messages")) == Some("1") {
        return Some("flush.messages=1");
    }
    let flushes = setting("log.flush.before.ack") == Some("true") && case.result.workload.acks == Acks::All;
    flushes.then_some("log.flush.before.ack=true")
}

/// When flushing each write was a large part of the latency.
fn flushing_s(case: Case<'_>) -> Option<[f64; 2]> {
    let setting = flush_setting(case)?;
    let (phases, window_s) = (case.breakdown.phases, [0.0, case.result.duration.as_secs_f64()]);
    // Followers flush too, so the leaders' own flushes are at most about half of a request.
    let is_borne_out = phases.broker_parts.is_none_or(|parts| {
        let writing_us = parts.append.unwrap_or(0.0) + parts.flush.unwrap_or(0.0);
        writing_us >= parts.replication.unwrap_or(0.0) / 3.0
    });
    // Our broker always flushes, which on a sound disk is no finding.
    let is_costly =
        setting.starts_with("flush") || phases.broker_parts.and_then(|parts| parts.flush) >= Some(SLOW_FLUSH_US);
    let changed = case.evidence.spans.iter().find(|span| span.kind == SpanKind::Flushing);
    let turn_us = if changed.is_some() { phases.slowest_1pct.broker } else { phases.all.broker };
    (turn_us >= Some(FLUSHED_TURN_US) && is_borne_out && is_costly)
        .then(|| changed.map_or(window_s, |span| [span.start_s, span.end_s]))
}

/// Whether a queue stayed or grew until the end.
fn has_standing_queue(case: Case<'_>) -> bool {
    let medians: Vec<_> = case.result.intervals.iter().filter_map(|one| one.p50_us).collect();
    let third = |index: usize| {
        let mut part = medians[index * medians.len() / 3..(index + 1) * medians.len() / 3].to_vec();
        part.sort_unstable();
        part.get(part.len() / 2).copied()
    };
    let Some((middle_us, last_us)) = third(1).zip(third(2)) else { return false };
    case.result.workload.rate_limit > 0 && middle_us >= QUEUE_US && last_us as f64 >= 0.9 * middle_us as f64
}

/// Under a rate schedule, a queue can come with a peak and go again. No single wait for the cluster is as long.
fn is_behind_peak(case: Case<'_>, message: &SlowMessage) -> bool {
    let outage_us = case.result.longest_outage_ms.map_or(f64::INFINITY, |ms| ms * 1e3);
    case.result.segments.is_some() && message.latency_us >= QUEUE_US && message.latency_us as f64 >= 3.0 * outage_us
}

/// Whether `--consumer-delay` kept the consumers busy nearly all the time.
pub(super) fn are_consumers_saturated(case: Case<'_>) -> bool {
    const BUSY_SHARE: f64 = 0.85;
    let (result, workload) = (case.result, &case.result.workload);
    let each_topic = match result.mode {
        Mode::Consume => workload.concurrency as f64,
        Mode::RoundTrip => workload.consumers.into(),
        _ => return false,
    };
    let shards = workload.shards.filter(|_| workload.shard.is_none()).unwrap_or(1);
    let available_s =
        result.duration.as_secs_f64() * each_topic * f64::from(workload.topics.max(1)) * f64::from(shards);
    workload.consumer_delay_s.is_some_and(|delay_s| result.total_messages as f64 * delay_s >= BUSY_SHARE * available_s)
}

/// From which latency on a message may have waited to be delivered again. No more did than were redelivered.
fn least_redelivered_us(case: Case<'_>) -> Option<u64> {
    /// The shortest lock on a record that Kafka allows.
    const LEAST_WAIT_US: u64 = 1_000_000;
    let mut left = case.result.redelivered_messages.filter(|_| !are_consumers_saturated(case))? as f64;
    let mut slowest: Vec<_> =
        case.evidence.slow_messages.iter().filter(|one| one.latency_us >= LEAST_WAIT_US).collect();
    slowest.sort_by_key(|one| std::cmp::Reverse(one.latency_us));
    let explained = slowest.into_iter().take_while(|one| {
        left -= one.weight;
        left + one.weight > 0.0
    });
    explained.last().map(|one| one.latency_us)
}

/// How long a producer's transaction took on average, from one beginning to the next.
pub(super) fn transaction_us(case: Case<'_>) -> Option<f64> {
    let (all, workload) = (case.result.transactions?, &case.result.workload);
    let shards = workload.shards.filter(|_| workload.shard.is_none()).unwrap_or(1);
    let producers = f64::from(workload.producers) * f64::from(workload.topics.max(1)) * f64::from(shards);
    Some(case.result.duration.as_secs_f64() * 1e6 * producers / (all.committed as f64 + all.aborted as f64).max(1.0))
}

/// The one broker that fell behind, if the others kept up.
fn overloaded_broker(case: Case<'_>) -> Option<i32> {
    let mut medians: Vec<_> = case.breakdown.brokers.iter().filter_map(|one| Some((one.p50_us?, one.id))).collect();
    medians.sort_unstable();
    let (_, node) = medians.pop()?;
    (medians.last()?.0 < QUEUE_US / 2).then_some(node)
}

/// Whether a queue in the client comes from its way of sending, so that another way would clear it.
fn queues_behind_itself(case: Case<'_>, has_standing_queue: bool) -> bool {
    let (all, traffic) = (case.breakdown.phases.all, case.result.traffic);
    let [batch_us, connection_us, turn_us] = [all.batch, all.connection, all.broker].map(|us| us.unwrap_or(0.0));
    let request_bytes = traffic.batch_bytes.zip(traffic.requests).and_then(|(bytes, count)| bytes.checked_div(count));
    let is_small = request_bytes.is_some_and(|bytes| bytes < FULL_REQUEST_BYTES);
    let nearest_us = case.evidence.pings.iter().flatten().filter_map(|one| one.least_us).min();
    let is_distant = nearest_us.is_some_and(|us| us as f64 >= (connection_us + turn_us) / 2.0);
    match case.result.has_warning(WarningCode::ClientBound) {
        true => is_small || is_distant || connection_us >= DEEP_QUEUE * turn_us || !has_standing_queue,
        false => {
            is_small
                && has_standing_queue
                && turn_us < QUICK_TURN_US
                && batch_us + connection_us >= QUEUE_US as f64 / 2.0
        }
    }
}

pub(super) struct Conditions<'a> {
    case: Case<'a>,
    far_broker: Option<(i32, u64)>,
    hot: Option<HotPartition>,
    flushing_s: Option<[f64; 2]>,
    has_standing_queue: bool,
    queues_behind_itself: bool,
    least_redelivered_us: Option<u64>,
}

impl<'a> Conditions<'a> {
    pub(super) fn of(case: Case<'a>) -> Self {
        let (far_broker, hot, flushing_s) = (far_broker(case), HotPartition::of(case), flushing_s(case));
        let has_standing_queue = has_standing_queue(case);
        let queues_behind_itself = queues_behind_itself(case, has_standing_queue);
        let least_redelivered_us = least_redelivered_us(case);
        Self { case, far_broker, hot, flushing_s, has_standing_queue, queues_behind_itself, least_redelivered_us }
    }

    /// Then the run was not calm, even if it had no better time to compare with.
    pub(super) fn fell_behind(&self) -> bool {
        self.has_standing_queue && self.case.result.has_warning(WarningCode::RateNotMet)
    }

    /// The cause, and when it held. A cause that brings others about is tried before them.
    pub(super) fn explain(&self, message: &SlowMessage) -> Option<(Blame, [f64; 2])> {
        let (case, result) = (self.case, self.case.result);
        let (window_s, wait_s) = ([0.0, result.duration.as_secs_f64()], [message.due_s, message.done_s()]);
        let share = |micros: Option<f64>| micros.unwrap_or(0.0) / message.latency_us as f64;
        let (phases, is_waiting) = (message.phases, case.is_slow(message) || self.has_standing_queue);
        let (schedule, own_turn) = (share(phases.schedule), share(phases.broker));
        let (queue, reading) =
            (share(phases.batch) + share(phases.connection), share(phases.delivery) + share(phases.consumer));
        let is_generator_bound = result.has_warning(WarningCode::GeneratorBound);

        if is_waiting && schedule >= 0.5 && (!message.held_back || (is_generator_bound && queue < 0.05)) {
            return Some(((Reason::GeneratorLate, None), wait_s));
        }
        if let Some((node, extra_us)) = self.far_broker
            && case.involves(Some(node), message)
            && phases.broker.unwrap_or(0.0) + phases.connection.unwrap_or(0.0) >= extra_us as f64 / 2.0
            && (self.has_standing_queue || message.latency_us / 10 <= extra_us)
        {
            return Some(((Reason::FarBroker, Some(node)), window_s));
        }
        if let Some(hot) = self.hot
            && ((hot.topic, hot.partition) == (message.topic, message.partition)
                || (hot.is_foreign && (is_waiting || message.broker == hot.leader)))
        {
            return Some(((Reason::HotPartition, hot.leader), window_s));
        }
        let is_held_on_purpose = result.backlog.is_some();
        let is_of_its_transaction = transaction_us(case).is_some_and(|us| message.latency_us as f64 <= 2.0 * us);
        // One that only its size ends stays open while a schedule pauses.
        let is_paused = |one: &Segment| one.target_rate == 0.0 && (wait_s[0]..wait_s[1]).contains(&one.start_s);
        let spans_pause = result.transactions.is_some() && result.segments.iter().flatten().any(is_paused);
        if is_waiting && reading >= 0.5 && (is_of_its_transaction || spans_pause) {
            return Some(((Reason::OpenTransactions, None), window_s));
        }
        if self.least_redelivered_us.is_some_and(|us| message.latency_us >= us) && reading >= 0.7 {
            return Some(((Reason::Redelivery, None), wait_s));
        }
        let is_delayed = result.workload.consumer_delay_s.is_some();
        if result.mode == Mode::RoundTrip
            && reading >= 0.7
            && is_waiting
            && (self.has_standing_queue || is_held_on_purpose || is_delayed)
        {
            return Some(((Reason::SlowConsumer, None), wait_s));
        }
        if let Some(span_s) =
            self.flushing_s.filter(|span_s| wait_s[1] >= span_s[0] - 1.0 && wait_s[0] <= span_s[1] + 1.0)
        {
            return Some(((Reason::Flushing, None), span_s));
        }
        let is_queued = self.has_standing_queue || is_behind_peak(case, message);
        if result.transactions.is_some() && is_queued && message.held_back && schedule >= 0.5 {
            return Some(((Reason::Commits, None), window_s));
        }
        if self.queues_behind_itself && schedule + queue >= 0.5 {
            return Some(((Reason::ClientRequests, None), window_s));
        }
        if !is_queued || schedule + queue < 0.7 {
            return None;
        }
        // Behind a broker that cannot keep up, requests queue too. Behind a small concurrency, only messages do.
        let all = case.breakdown.phases.all;
        let queued_us =
            all.batch.unwrap_or(0.0) + all.connection.unwrap_or(0.0) - result.workload.linger_ms as f64 * 1e3;
        let is_connection_free = queued_us <= 5.0 * all.broker.unwrap_or(0.0) && own_turn < 0.3;
        match message.held_back && schedule >= 0.5 && is_connection_free {
            true => Some(((Reason::ClientConcurrency, None), window_s)),
            false => Some(((Reason::Overload, overloaded_broker(case)), window_s)),
        }
    }
}

//! The warnings that follow from a finished result. Each says what was seen, and what to do about it.
//!
//! A new one is a function here, a line in [`warnings`], and a code in `results/src/warning.rs`.

use std::sync::Arc;
use std::time::Duration;

use chronik_dashboards::{grouped, latency_text};
use chronik_results::{BrokerParts, Mode, RunResult, Warning, WarningCode};

use super::client_bound::client_bound;
use super::self_checks::{count_mismatch, drifting, noisy_host};
use crate::driver::settings::{reads_committed, transaction_timeout};
use crate::driver::{ErrorName, RequestTiming, native};
use crate::load::Share;
use crate::observe::Layout;
use crate::plan::Plan;

/// A thread that used this much of a core could not have gone much faster.
const BUSY_SHARE: f64 = 0.9;
const LONG_PAUSE: Duration = Duration::from_millis(500);
/// A percentile rests on the samples beyond it.
const SAMPLES_BEYOND: f64 = 10.0;

const TOO_SLOW: &str = "Consumers with a --consumer-delay stop --message-timeout-ms after the window closes. Add --consumers, or lower the rate.";

/// What the result itself does not hold.
#[derive(Debug, Default)]
pub(super) struct Observations {
    /// From the window's end to the last success.
    pub(super) drain: Duration,
    pub(super) is_drained: bool,
    /// The longest that the whole generator stood still.
    pub(super) pause: Duration,
    /// The share of a core that the generator's busiest thread used.
    pub(super) busiest_thread: Option<f64>,
    /// One for each connection of each producer.
    pub(super) timings: Vec<RequestTiming>,
    /// The places beyond which a consumer could not read.
    pub(super) blocked: Vec<String>,
    /// The most copies that new epochs of the producers can account for.
    pub(super) renumbered: u64,
    /// From the warm-up on.
    pub(super) acknowledged: u64,
    /// Those whose end the cluster did not confirm.
    pub(super) open_transactions: usize,
    pub(super) layout: Arc<Layout>,
    pub(super) broker_parts: Option<BrokerParts>,
}

/// The commonest errors, in brackets after a space.
pub(super) fn causes(result: &RunResult) -> String {
    let mut errors: Vec<_> = result.errors.iter().collect();
    errors.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let errors: Vec<_> = errors.iter().take(3).map(|(name, count)| format!("{} {name}", grouped(**count))).collect();
    let before = result.timeout_causes.iter().max_by_key(|(_, count)| **count);
    let before =
        before.map_or_else(String::new, |(name, count)| format!("; {} timed out after {name}", grouped(*count)));
    if errors.is_empty() { String::new() } else { format!(" ({}{before})", errors.join(", ")) }
}

pub(super) fn warnings(plan: &Plan, result: &RunResult, seen: &Observations) -> Vec<Warning> {
    // Each of these makes messages wait, whatever the requests are like.
    let is_explained =
        [throttled(result), generator_bound(plan, result, seen), generator_paused(seen)].iter().any(Option::is_some);
    let client_bound = client_bound(plan, result, &seen.timings).filter(|_| !is_explained);
    let checks = [
        (WarningCode::Failures, failures(plan, result)),
        (WarningCode::CountMismatch, count_mismatch(result)),
        (WarningCode::Unreadable, unreadable(seen)),
        (WarningCode::RateNotMet, rate_not_met(plan, result, seen, client_bound.is_some())),
        (WarningCode::ClientBound, client_bound),
        (WarningCode::GeneratorBound, generator_bound(plan, result, seen)),
        (WarningCode::GeneratorPaused, generator_paused(seen)),
        (WarningCode::NoisyHost, noisy_host(result)),
        (WarningCode::Drifting, drifting(result)),
        (WarningCode::FewSamples, few_samples(result)),
        (WarningCode::Throttled, throttled(result)),
        (WarningCode::LongDrain, long_drain(result, seen)),
        (WarningCode::TopicDrained, topic_drained(result, seen)),
        (WarningCode::BacklogNotDrained, backlog_not_drained(result)),
        (WarningCode::Unverified, unverified(plan, result)),
        (WarningCode::Resent, resent(result, seen)),
        (WarningCode::Renumbered, renumbered(result, seen)),
        (WarningCode::TransactionOpen, transaction_open(plan, seen)),
        (WarningCode::NotValidated, not_validated(plan)),
        (WarningCode::DebugBuild, debug_build(result)),
    ];
    checks.into_iter().filter_map(|(code, message)| Some(Warning::of(code, message?))).collect()
}

fn failures(plan: &Plan, result: &RunResult) -> Option<String> {
    let (failed, causes) = (grouped(result.failed_messages), causes(result));
    let remedy = match ErrorName::NotReadBack.is_among(&result.errors) {
        _ if ErrorName::KafkaStorageError.is_among(&result.timeout_causes) => {
            "A broker could not write: see whether its disk is full."
        }
        true if !plan.consumers.delay.is_zero() => TOO_SLOW,
        true if plan.validate => "`integrity` tells those that were lost from those that were unverified.",
        true => "Retention or compaction may have removed unread messages: --validate tells that from loss.",
        false => "--verbose shows the client's log.",
    };
    let noun = if result.failed_messages == 1 { "message" } else { "messages" };
    let message = format!("{failed} {noun} failed{causes}, and the latencies leave them out. {remedy}");
    (result.failed_messages > 0).then_some(message)
}

fn unreadable(seen: &Observations) -> Option<String> {
    let (first, more) = seen.blocked.split_first()?;
    let more = if more.is_empty() { String::new() } else { format!(", nor {} more", more.len()) };
    Some(format!(
        "A damaged batch is in the way, so nothing was read of {first}{more}. Each such batch counts once, \
         however many records it holds. The broker's log should name the segment."
    ))
}

fn rate_not_met(plan: &Plan, result: &RunResult, seen: &Observations, is_client_bound: bool) -> Option<String> {
    let window = result.duration.saturating_sub(seen.drain);
    let rate = plan.pace.schedule.as_ref().map_or(plan.pace.rate_limit as f64, |schedule| schedule.mean_rate(window));
    let rate = rate / Share::of_shard(plan).of as f64;
    let (carried, seconds) =
        ((result.total_messages + result.aborted_messages()) as f64, result.duration.as_secs_f64());
    let is_short = carried < 0.95 * rate * seconds && rate * seconds - carried > 1.0 && !seen.is_drained;
    (result.unsent_messages > 0 || is_short).then(|| {
        let [reached, asked, unsent] =
            [(carried / seconds).round() as u64, rate.round() as u64, result.unsent_messages]
                .map(grouped);
        let remedy = match (result.unsent_messages, result.failed_messages) {
            _ if is_client_bound => "The client's way of sending held it back: see client_bound.".to_owned(),
            (0, 0) if result.redelivered_messages > Some(0) => "It waited for records that were delivered again.".to_owned(),
            (0, 0) if !plan.consumers.delay.is_zero() => "The consumers have a --consumer-delay: add some, or lower the rate.".to_owned(),
            (1.., _) if plan.producers.transactions.is_some() => format!("{unsent} that were due were never sent. A producer sends nothing while it commits: give larger transactions, or more --producers."),
            (0, 1..) => "Failures account for some of that: see their causes.".to_owned(),
            (0, _) => "The target fell behind: lower --rate-limit.".to_owned(),
            _ => format!("{unsent} that were due were never sent. Lower --rate-limit, or raise a --concurrency that holds it back."),
        };
        format!("The run reached {reached} of {asked} messages a second. {remedy}")
    })
}

fn generator_bound(plan: &Plan, result: &RunResult, seen: &Observations) -> Option<String> {
    let share = seen.busiest_thread.filter(|share| *share >= BUSY_SHARE)?;
    let mut remedy = match result.mode {
        Mode::Consume => "Use more partitions, and a --concurrency to match.",
        _ => "Add --producers if there are idle cores, or run from more machines.",
    }
    .to_owned();
    if !plan.is_native() && native::check(plan, &plan.clients.settings).is_ok() {
        remedy += " --driver native needs far less CPU for each message.";
    }
    Some(format!(
        "A thread of the generator used {:.0}% of a core, so the target may be faster than this. {remedy}",
        share * 100.0
    ))
}

fn generator_paused(seen: &Observations) -> Option<String> {
    let time = latency_text(seen.pause.as_micros() as u64);
    (seen.pause >= LONG_PAUSE).then(|| {
        format!("The generator itself stood still for {time}, which shows as latency and as an outage. Run again, on a machine that is not suspended or overloaded.")
    })
}

fn few_samples(result: &RunResult) -> Option<String> {
    let count = result.headline().1?.count;
    let tails = [("p50", 0.5), ("p90", 0.1), ("p95", 0.05), ("p99", 0.01), ("p99.9", 0.001)];
    let (first, _) = tails.into_iter().find(|(_, tail)| count as f64 * tail < SAMPLES_BEYOND)?;
    Some(format!(
        "Fewer than 10 samples of {} lie beyond {first}, so the tail from there on is noise. Run for longer.",
        grouped(count)
    ))
}

fn throttled(result: &RunResult) -> Option<String> {
    let millis: u64 = result.intervals.iter().filter_map(|interval| interval.throttled_ms).sum();
    let time = latency_text(millis * 1000);
    (millis > 0).then(|| {
        format!(
            "Brokers told the client to wait for {time} in all, so this measures a quota. Raise it, or lower the load."
        )
    })
}

fn long_drain(result: &RunResult, seen: &Observations) -> Option<String> {
    let time = latency_text(seen.drain.as_micros() as u64);
    (seen.drain > result.duration.saturating_sub(seen.drain) / 20).then(|| {
        format!("The last messages took {time} after the window closed, which counts in the duration. Lower the load, or run for longer.")
    })
}

fn topic_drained(result: &RunResult, seen: &Observations) -> Option<String> {
    let (count, seconds) = (grouped(result.total_messages), result.duration.as_secs_f64());
    (seen.is_drained && seen.blocked.is_empty()).then(|| {
        format!("The topic ran out after {count} messages, and the clock stopped at the last one, at {seconds:.2} s. Fill it with more for a longer run.")
    })
}

fn backlog_not_drained(result: &RunResult) -> Option<String> {
    let message = match result.backlog.filter(|backlog| backlog.drained_s.is_none() && result.complete)?.built_s {
        Some(_) => {
            "The consumers did not catch up while the producers went on. Add --consumers, or lower --rate-limit."
        }
        None => "The run ended before the backlog was built. Give a smaller --backlog.",
    };
    Some(message.to_owned())
}

fn unverified(plan: &Plan, result: &RunResult) -> Option<String> {
    let count = result.integrity.map(|found| found.unverified).filter(|count| *count > 0)?;
    let remedy = match reads_committed(&plan.consumers.settings) {
        _ if !plan.consumers.delay.is_zero() => TOO_SLOW,
        true if plan.producers.transactions.is_some() => "A transaction that is still open may be in the way.",
        true => "An open transaction stops a reader of committed records: give -X isolation.level=read_uncommitted.",
        false => "Lower the load, or keep more of the log.",
    };
    Some(format!(
        "{} acknowledged messages could not be checked: retention or compaction removed them first, or the reader could not \
         reach them. {remedy}",
        grouped(count)
    ))
}

fn resent(result: &RunResult, seen: &Observations) -> Option<String> {
    let found = result.integrity.filter(|found| found.duplicated + found.reordered > 0)?;
    let [duplicated, reordered] = [found.duplicated, found.reordered].map(grouped);
    let remedy = match found.reordered == 0 && renumbered(result, seen).is_some() {
        true => "The client can account for that: see renumbered.",
        false if result.workload.idempotent => "The producers were idempotent, so look at the broker.",
        false => {
            "A client's retries do that without idempotence; if the intervals show no retries, look at the broker."
        }
    };
    Some(format!("{duplicated} messages were stored twice and {reordered} out of order. {remedy}"))
}

fn renumbered(result: &RunResult, seen: &Observations) -> Option<String> {
    (1..=seen.renumbered).contains(&result.integrity?.duplicated).then(|| {
        format!(
            "After a failed request, librdkafka began a new producer epoch with {} messages unacknowledged. No broker can \
             recognise those that it had already stored, so the copies are not held against it. --driver native keeps \
             its sequence numbers, and so tests the broker alone.",
            grouped(seen.renumbered)
        )
    })
}

fn transaction_open(plan: &Plan, seen: &Observations) -> Option<String> {
    let (count, timeout) = (seen.open_transactions, transaction_timeout(&plan.producers.settings));
    (count > 0).then(|| {
        format!(
            "The cluster did not confirm the end of the last transaction of {count} of the producers. One that is still open \
             holds back readers of committed records until it times out, within {} s.",
            timeout.as_secs()
        )
    })
}

fn not_validated(plan: &Plan) -> Option<String> {
    let message = "--validate checks what a run sends, and this mode sends nothing. Use it with produce or round-trip.";
    (plan.validate && !plan.reads_back()).then(|| message.to_owned())
}

fn debug_build(result: &RunResult) -> Option<String> {
    let message = "This is an unoptimised build, which is many times slower. Use `cargo run --release`.";
    (result.tool.profile == "debug").then(|| message.to_owned())
}

#[cfg(test)]
mod tests {
    use chronik_results::{Integrity, Interval, Latency};

    use super::*;
    use crate::plan::DriverKind;

    fn codes(change: impl FnOnce(&mut RunResult, &mut Observations)) -> Vec<String> {
        let (mut result, mut seen, mut latency) = (RunResult::default(), Observations::default(), Latency::default());
        let mut plan = Plan::default();
        (result.duration, result.total_messages, plan.pace.rate_limit) = (Duration::from_secs(10), 10_000, 1000);
        latency.count = 10_000;
        (result.latency.ack, result.intervals) = (Some(latency), vec![Interval::default()]);
        (seen.drain, seen.busiest_thread) = (Duration::from_millis(400), Some(0.8));
        change(&mut result, &mut seen);
        result.derive_headline();
        warnings(&plan, &result, &seen).into_iter().map(|warning| warning.code).collect()
    }

    #[test]
    fn a_busy_generator_is_pointed_to_the_native_driver_where_that_can_run() {
        let points = |change: fn(&mut Plan)| {
            let (mut plan, result) = (Plan::default(), RunResult::default());
            change(&mut plan);
            let seen = Observations { busiest_thread: Some(1.0), ..Observations::default() };
            generator_bound(&plan, &result, &seen).unwrap().contains("--driver native")
        };
        assert!(points(|_| ()));
        assert!(!points(|plan| plan.clients.driver = DriverKind::Native));
        assert!(!points(|plan| plan.mode = Mode::Metadata));
        assert!(points(|plan| drop(plan.clients.settings.insert("security.protocol".into(), "ssl".into()))));
    }

    #[test]
    fn each_flaw_earns_its_warning_and_no_other() {
        assert!(codes(|_, _| ()).is_empty());
        assert_eq!(codes(|result, _| result.failed_messages = 1), ["failures"]);
        assert_eq!(codes(|result, _| result.unsent_messages = 1), ["rate_not_met"]);
        assert_eq!(codes(|result, _| result.total_messages = 9000), ["rate_not_met"]);
        assert_eq!(codes(|_, seen| seen.busiest_thread = Some(0.95)), ["generator_bound"]);
        assert_eq!(codes(|result, _| result.latency.ack.as_mut().unwrap().count = 9999), ["few_samples"]);
        assert_eq!(codes(|result, _| result.intervals[0].throttled_ms = Some(3)), ["throttled"]);
        assert_eq!(codes(|_, seen| seen.drain = Duration::from_millis(500)), ["long_drain"]);
        assert_eq!(codes(|_, seen| seen.pause = Duration::from_secs(1)), ["generator_paused"]);
        assert_eq!(codes(|_, seen| seen.is_drained = true), ["topic_drained"]);
        assert_eq!(
            codes(|result, _| result.integrity = Some(Integrity { unverified: 1, ..Default::default() })),
            ["unverified"]
        );
        assert_eq!(
            codes(|result, _| result.integrity = Some(Integrity { reordered: 1, ..Default::default() })),
            ["resent"]
        );
    }

    #[test]
    fn a_new_epoch_accounts_for_no_more_copies_than_it_had_messages() {
        let with_copies = |duplicated| {
            codes(|result, seen| {
                (result.integrity, seen.renumbered) = (Some(Integrity { duplicated, ..Default::default() }), 20);
            })
        };
        assert!(with_copies(0).is_empty());
        assert_eq!(with_copies(20), ["resent", "renumbered"]);
        assert_eq!(with_copies(21), ["resent"]);
    }
}

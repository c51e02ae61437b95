//! What a diagnosis says: what was seen, and what to do next.

use super::lasting::{HotPartition, far_broker, flush_setting, transaction_us};
use super::{Blame, Case, Reason};
use crate::{Mode, Phases, SlowMessage, WarningCode};

/// To two digits, as no time here is known better.
pub(crate) fn time_text(micros: f64) -> String {
    match micros {
        ..995.0 => format!("{:.0} μs", micros),
        ..9_950.0 => format!("{:.1} ms", micros / 1e3),
        ..99_500.0 => format!("{:.0} ms", micros / 1e3),
        ..995_000.0 => format!("{:.0} ms", (micros / 1e4).round() * 10.0),
        _ => format!("{:.1} s", micros / 1e6),
    }
}

/// Such as `three times, for about 300 ms each`.
fn how_long(spans_s: &[[f64; 2]]) -> String {
    let lengths_us = || spans_s.iter().map(|[start_s, end_s]| (end_s - start_s) * 1e6);
    let (least_us, most_us) = (lengths_us().fold(f64::MAX, f64::min), lengths_us().fold(0.0, f64::max));
    let count = match spans_s.len() {
        1 if spans_s[0][0] < 0.0 => return format!("for about {}, from before the window opened", time_text(most_us)),
        0 | 1 => return format!("for about {}", time_text(most_us)),
        2 => "twice".to_owned(),
        count @ 3..=9 => format!("{} times", ["three", "four", "five", "six", "seven", "eight", "nine"][count - 3]),
        count => format!("{count} times"),
    };
    match most_us <= 1.5 * least_us {
        true => format!("{count}, for about {} each", time_text(lengths_us().sum::<f64>() / spans_s.len() as f64)),
        false => format!("{count}, for {} to {}", time_text(least_us), time_text(most_us)),
    }
}

fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

fn unknown(case: Case<'_>, messages: &[&SlowMessage]) -> (String, &'static str) {
    let worst = time_text(messages.iter().map(|message| message.latency_us).max().unwrap_or(0) as f64);
    let mean = Phases::mean(&messages.iter().map(|message| (message.phases, message.weight)).collect::<Vec<_>>());
    let in_request_us = [mean.batch, mean.connection, mean.broker].into_iter().flatten().sum::<f64>();
    let place = match mean.delivery.unwrap_or(0.0) + mean.consumer.unwrap_or(0.0) > in_request_us {
        true => "for records to be delivered",
        false => "for brokers to answer",
    };
    let advice = match () {
        () if case.evidence.pings.is_none() => "Run again without --no-ping, so that each broker is watched.",
        () if case.result.has_warning(WarningCode::NoisyHost) => "This machine was busy: run again on a quiet one.",
        () if case.result.mode == Mode::Consume => {
            "The topic may have had nothing new. If it had, look at the brokers' logs."
        }
        () => "Look at the brokers' logs at those times. A leader can be waiting for one of its followers.",
    };
    (format!("Some messages waited up to {worst}, mostly {place}, and nothing that was seen explains it."), advice)
}

/// The evidence and the advice.
pub(super) fn describe(
    case: Case<'_>,
    (reason, node): Blame,
    spans_s: &[[f64; 2]],
    messages: &[&SlowMessage],
) -> (String, String) {
    let role =
        |node| if case.leads(node) || reason.cause() == super::Cause::LeaderChange { "broker" } else { "follower" };
    let who = node.map_or("every broker".to_owned(), |node| format!("{} {node}", role(node)));
    let (subject, long) = (capitalised(&who), how_long(spans_s));
    let (result, phases) = (case.result, case.breakdown.phases);
    let turn = time_text(phases.all.broker.unwrap_or(0.0));
    let transaction = time_text(transaction_us(case).unwrap_or_default());
    let (evidence, advice) = match reason {
        Reason::GeneratorStall => (
            format!("The generator itself stood still {long}."),
            "That is no fault of the cluster. Run again, on a machine that is not suspended or overloaded.",
        ),
        Reason::GeneratorLate => (
            "The generator sent messages late, although it had room for them.".to_owned(),
            "That is no fault of the cluster. Give the generator idle cores, more --producers, or --driver native.",
        ),
        Reason::Pause if node.is_none() => (
            format!("Every broker stood still at the same moment {long}."),
            "Look at what they share: a machine, or a proxy in front of them.",
        ),
        Reason::Pause => (
            format!("{subject} stood still {long}."),
            "Its machine took our packets, and its process did not answer. Look at its garbage collection log, and \
             for swapping or a CPU limit.",
        ),
        Reason::Down => (
            format!("{subject} was down {long}."),
            "Writes wait for a replica until it leaves the in-sync set. Look at its log for why it ended.",
        ),
        Reason::Failover => (
            format!("{subject} went down, and its partitions had no working leader {long}."),
            "Look at its log for why it ended. broker.session.timeout.ms bounds how soon others take over.",
        ),
        Reason::LeaderMove => (
            format!("Leadership of partitions moved away from {who}."),
            "Look for a restart, a reassignment or an election of preferred leaders. Clients back off after a move.",
        ),
        Reason::Link => (
            format!("The network to {who} delayed or lost packets {long}."),
            "Look at the links and switches on that path, and at retransmissions with `ss -ti`.",
        ),
        Reason::LinkBetweenBrokers => (
            format!("Replication to and from {who} was late {long}, while it answered this client promptly."),
            "Look at the network between it and the other brokers.",
        ),
        Reason::FarBroker => (
            format!(
                "The network to {who} took {} longer than that to the others, for the whole run.",
                time_text(far_broker(case).map_or(0.0, |(_, extra_us)| extra_us as f64))
            ),
            "Check where that broker runs, and the route to it.",
        ),
        Reason::SlowFollower => (
            format!("{subject} answered promptly, but copied records late {long}."),
            "Look at its replica fetchers, its disk, and its link to the leaders.",
        ),
        Reason::SlowLog => (
            format!("{subject} answered promptly, but was slow to write, as a leader and as a follower, {long}."),
            "Look at its disk with `iostat -x`, and at what else writes there.",
        ),
        Reason::SlowWrite if node.is_none() => (
            format!("Brokers reported slow appends or flushes {long}."),
            "Look at their disks with `iostat -x`, and at any storage that they share.",
        ),
        Reason::SlowWrite => (
            format!("{subject} reported slow appends or flushes {long}."),
            "Look at its disk with `iostat -x`, and at what else writes there.",
        ),
        Reason::Flushing => (
            format!(
                "The brokers flush each write to disk ({}), and took {turn} for a request on average.",
                flush_setting(case).unwrap_or_default()
            ),
            "If replication gives enough safety, run again without that setting to see what it costs.",
        ),
        Reason::ProducerQuota | Reason::ConsumerQuota => (
            format!(
                "A quota{} throttled the {} {long}.",
                node.map_or(String::new(), |node| format!(" on broker {node}")),
                if reason == Reason::ProducerQuota { "producers" } else { "consumers" }
            ),
            "Raise the quota of this user or client id, or lower the load.",
        ),
        Reason::Rebalance => (
            format!("The consumer group rebalanced {long}.{}", worst_rebalance(case)),
            "Look for members that join or time out, or give --assign.",
        ),
        Reason::Redelivery => (
            "Records that a consumer had taken and not accepted waited until the share group delivered them again."
                .to_owned(),
            "Look for members that die or are slow. The brokers' `group.share.record.lock.duration.ms` bounds that wait.",
        ),
        Reason::HotPartition => {
            let hot = HotPartition::of(case);
            let (partition, percent) = hot.map_or((0, 0.0), |hot| (hot.partition, (hot.share * 100.0).round()));
            let leader = node.map_or(String::new(), |node| format!(", on broker {node},"));
            match hot.is_some_and(|hot| hot.is_foreign) {
                true => (
                    format!(
                        "Partition {partition}{leader} took {percent}% of all writes, mostly from other producers."
                    ),
                    "Find those producers and spread their keys, or measure on a topic of your own.",
                ),
                false => (
                    format!("Partition {partition}{leader} took {percent}% of the load."),
                    "The run measures one leader. Spread the keys to measure the cluster.",
                ),
            }
        }
        Reason::ClientRequests => (
            format!("The client queued messages behind its own requests, each of which a broker answered in {turn}."),
            match result.has_warning(WarningCode::ClientBound) {
                true => "Send fewer and larger requests: the client_bound warning names the setting.",
                false => "Send fewer and larger requests: raise --batch-size, and keep about 5 in flight.",
            },
        ),
        Reason::ClientConcurrency => (
            format!(
                "The load waited for room among the {} in flight, while a request took {turn}.",
                result.concurrency
            ),
            "Raise --concurrency, or leave it out.",
        ),
        Reason::Commits => (
            format!(
                "The load waited while each producer ended a transaction, of which it managed one in {transaction}."
            ),
            "Raise --transaction-size or --transaction-time, or add --producers.",
        ),
        Reason::OpenTransactions => (
            format!(
                "Records became readable only when their transactions had ended, which took {transaction} on average."
            ),
            "Smaller transactions shorten that wait, and cost throughput.",
        ),
        Reason::SlowConsumer if result.backlog.is_none() && result.workload.consumer_delay_s.is_some() => {
            let delay_s = result.workload.consumer_delay_s.unwrap_or_default();
            (
                format!(
                    "Each record cost a consumer {} ms, which allows each at most {:.0} a second.",
                    delay_s * 1e3,
                    1.0 / delay_s
                ),
                "Add consumers, and partitions for them. In a share group they can outnumber the partitions.",
            )
        }
        Reason::SlowConsumer if result.backlog.is_some() => (
            "The consumers were behind, as --backlog asks.".to_owned(),
            "Read `latency.ack` for what catching up costs the producers.",
        ),
        Reason::SlowConsumer => (
            "The consumers fell behind the producers, whose messages were acknowledged in good time.".to_owned(),
            "Add --consumers, raise their fetch sizes, or lower --rate-limit.",
        ),
        Reason::Overload => (
            format!(
                "{} fell behind: the run reached {:.0} of {} messages a second, and a queue built up.",
                if node.is_some() { &subject } else { "The cluster" },
                result.throughput_msg_per_sec,
                result.workload.rate_limit
                    / u64::from(result.workload.shard.and(result.workload.shards).unwrap_or(1).max(1)),
            ),
            match result.has_warning(WarningCode::ClientBound) {
                true => "That is too much for requests of this size. Raise --batch-size, or lower --rate-limit.",
                false => "Lower --rate-limit, or let `chronik-bench capacity` find the rate that holds.",
            },
        ),
        Reason::Unknown => unknown(case, messages),
    };
    (evidence, advice.to_owned())
}

fn worst_rebalance(case: Case<'_>) -> String {
    let worst =
        case.result.rebalances.iter().flatten().max_by(|a, b| a.longest_pause_ms.total_cmp(&b.longest_pause_ms));
    worst.map_or_else(String::new, |worst| {
        let (pause_ms, moved) = (worst.longest_pause_ms, worst.partitions_moved);
        format!(" The longest pause of a partition was {pause_ms:.0} ms, in a rebalance that moved {moved}.")
    })
}

use std::time::Duration;

use super::*;
use crate::compare::{Rules, compare};
use crate::{
    BrokerLatency, BrokerParts, EndOffsets, Interval, Latency, PartitionLatency, Phases, Pings, Record, Span, Warning,
    WarningCode, new_histogram,
};

const USUAL_US: u64 = 5000;

/// 15 s at 1,000 messages a second under `acks=all`. Brokers 1 and 2 lead, and each is followed by the other and by 3.
struct Story {
    result: RunResult,
    messages: Vec<SlowMessage>,
}

impl Story {
    fn new() -> Self {
        let mut result = RunResult { duration: Duration::from_secs(15), ..RunResult::default() };
        (result.workload.acks, result.workload.rate_limit, result.workload.partitions) = (Acks::All, 1000, Some(6));
        let brokers = [1, 2].map(|id| BrokerLatency { id, messages: 7500, ..BrokerLatency::default() }).into();
        let mut breakdown = Breakdown { brokers, ..Breakdown::default() };
        breakdown.phases.all = Phases { batch: Some(1000.0), broker: Some(4000.0), ..Phases::default() };
        let pings = [1, 2, 3].map(|node| Pings { node, answered: 300, least_us: Some(200), ..Pings::default() });
        let followers = [(1, vec![2, 3]), (2, vec![1, 3])].into();
        result.evidence = Some(Evidence { pings: Some(pings.into()), followers, ..Evidence::default() });
        result.breakdown = Some(breakdown);
        let message = |number: i32| SlowMessage {
            due_s: f64::from(number) / 100.0,
            latency_us: USUAL_US + number as u64 % 50 * 100,
            weight: 10.0,
            broker: Some(1 + number % 2),
            partition: number % 6,
            phases: Phases { broker: Some(USUAL_US as f64), ..Phases::default() },
            ..SlowMessage::default()
        };
        Self { result, messages: (0..1500).map(message).collect() }
    }

    /// `extra_s` gives how much longer a message waits, which `phase` gets.
    fn delay(mut self, phase: &str, extra_s: impl Fn(&SlowMessage) -> f64) -> Self {
        for message in &mut self.messages {
            let (extra_us, before) = (extra_s(message).max(0.0) * 1e6, message.phases);
            message.latency_us += extra_us as u64;
            let added = |index: usize| if Phases::NAMES[index] == phase { extra_us } else { 0.0 };
            message.phases = Phases::from_fn(|index| Some(before.get(index).unwrap_or(0.0) + added(index)));
        }
        self
    }

    /// The messages of these leaders that are due in that time wait for its end.
    fn stall(self, leaders: &[i32], [start_s, end_s]: [f64; 2]) -> Self {
        self.delay("broker", |one| {
            if one.due_s >= start_s && leaders.contains(&one.broker.unwrap()) { end_s - one.due_s } else { 0.0 }
        })
    }

    fn saw(self, kind: SpanKind, (node, peer): (i32, i32), [start_s, end_s]: [f64; 2]) -> Self {
        let [node, peer] = [node, peer].map(|id| Some(id).filter(|id| *id > 0));
        self.with(|result| result.evidence.as_mut().unwrap().add_spans([Span { kind, node, peer, start_s, end_s }]))
    }

    fn with(mut self, change: impl FnOnce(&mut RunResult)) -> Self {
        change(&mut self.result);
        self
    }

    fn finish(self) -> RunResult {
        let (Self { mut result, messages }, mut histogram) = (self, new_histogram());
        messages.iter().for_each(|one| histogram.record_n(one.latency_us, 10).unwrap());
        (result.latency.ack, result.latency.end_to_end) = (Latency::of(&histogram), Latency::of(&histogram));
        let interval = |second: &[SlowMessage]| {
            let mut latencies: Vec<_> = second.iter().map(|one| one.latency_us).collect();
            latencies.sort_unstable();
            Interval { p50_us: Some(latencies[50]), ..Interval::default() }
        };
        (result.intervals, result.complete) = (messages.chunks(100).map(interval).collect(), true);
        result.derive_headline();
        let tail = messages.iter().filter(|one| Some(one.latency_us) >= result.latency_p99_us.map(|us| us - us / 500));
        result.breakdown.as_mut().unwrap().phases.slowest_1pct =
            Phases::mean(&tail.map(|one| (one.phases, 1.0)).collect::<Vec<_>>());
        result.keep_slow_messages(messages);
        result.diagnosis = diagnose(&result);
        result
    }

    /// Such as `broker_pause 3, unknown`.
    fn causes(self) -> String {
        let name =
            |one: &Diagnosis| format!("{} {}", one.cause.as_str(), one.node.map_or(String::new(), |id| id.to_string()));
        self.finish()
            .diagnosis
            .unwrap()
            .iter()
            .map(|one| name(one).trim_end().to_owned())
            .collect::<Vec<_>>()
            .join(", ")
    }
}

fn frozen_follower() -> Story {
    let freezes = [[2.0, 2.3], [6.0, 6.31], [9.0, 9.29]];
    freezes
        .into_iter()
        .fold(Story::new(), |story, span_s| story.stall(&[1, 2], span_s).saw(SpanKind::Silent, (3, 0), span_s))
}

#[test]
fn an_incident_from_the_warm_up_is_told_at_its_whole_length() {
    let result = Story::new().stall(&[1], [0.0, 0.1]).saw(SpanKind::Silent, (1, 0), [-0.8, 0.1]).finish();
    let first = &result.diagnosis.unwrap()[0];
    assert_eq!(first.evidence, "Broker 1 stood still for about 900 ms, from before the window opened.");
    assert_eq!(first.spans_s, [[0.0, 0.1]]);
}

#[test]
fn a_frozen_follower_is_named_and_not_its_leaders() {
    let [found] = &frozen_follower().finish().diagnosis.unwrap()[..] else { panic!("there is one cause") };
    assert_eq!(
        found.summary(),
        "Follower 3 stood still three times, for about 300 ms each. That explains 100% of the slowest 1%."
    );
    assert_eq!((found.node, &found.spans_s[..]), (Some(3), &[[2.0, 2.3], [6.0, 6.31], [9.0, 9.29]][..]));
}

#[test]
fn a_wait_is_put_down_to_the_incident_that_covers_it() {
    use SpanKind::*;
    const SPAN: [f64; 2] = [4.0, 4.5];
    let (stalled, one_leader) = (|| Story::new().stall(&[1, 2], SPAN), || Story::new().stall(&[2], SPAN));
    let round_trip = |result: &mut RunResult| result.workload.mode = Mode::RoundTrip;
    let lags = |story: Story, node| story.saw(Lagging, (node, 1), SPAN).saw(Lagging, (node, 3), SPAN);
    for (case, story, expected) in [
        ("calm", Story::new(), ""),
        ("a pause that delayed nothing", Story::new().saw(Silent, (3, 0), SPAN), ""),
        ("no evidence", stalled(), "unknown"),
        ("a pause at another time", stalled().saw(Silent, (3, 0), [8.0, 8.5]), "unknown"),
        (
            "a disk that all share",
            (1..=3).fold(stalled(), |story, node| story.saw(SlowWrite, (node, 0), SPAN)),
            "slow_disk",
        ),
        ("a far shorter pause", stalled().saw(Silent, (3, 0), [4.0, 4.07]), "unknown"),
        ("a node without a replica", stalled().saw(Silent, (4, 0), SPAN), "unknown"),
        (
            "a follower under acks=1",
            stalled().saw(Silent, (3, 0), SPAN).with(|one| one.workload.acks = Acks::Leader),
            "unknown",
        ),
        ("a leader", stalled().saw(Silent, (2, 0), SPAN), "broker_pause 2"),
        ("all at once", (1..=3).fold(stalled(), |story, id| story.saw(Silent, (id, 0), SPAN)), "broker_pause"),
        ("a pause and its lag", stalled().saw(Silent, (3, 0), SPAN).saw(Lagging, (3, 1), [4.0, 4.9]), "broker_pause 3"),
        (
            "a pause that costs the lead",
            stalled().saw(Silent, (2, 0), SPAN).saw(LeaderMove, (2, 1), [4.4; 2]),
            "broker_pause 2",
        ),
        ("the generator", stalled().saw(GeneratorStall, (0, 0), SPAN), "generator"),
        ("a link", stalled().saw(Unreached, (3, 0), SPAN), "network 3"),
        (
            "a killed leader",
            stalled().saw(Down, (2, 0), [4.0, 15.0]).saw(LeaderMove, (2, 1), [4.5; 2]),
            "leader_change 2",
        ),
        ("a killed follower", stalled().saw(Down, (3, 0), SPAN), "broker_pause 3"),
        ("an orderly move", one_leader().saw(LeaderMove, (1, 2), [4.3; 2]), "leader_change 1"),
        ("a late follower", stalled().saw(Lagging, (3, 1), SPAN).saw(Lagging, (3, 2), SPAN), "slow_follower 3"),
        ("late as follower and as leader", lags(stalled(), 2), "slow_disk 2"),
        ("late in both directions", stalled().saw(Lagging, (2, 1), SPAN).saw(Lagging, (3, 2), SPAN), "network 2"),
        ("a broker that tells of its disk", stalled().saw(SlowWrite, (1, 0), SPAN), "slow_disk 1"),
        ("a quota", stalled().saw(ProducerThrottle, (1, 0), SPAN).saw(ProducerThrottle, (2, 0), SPAN), "throttle"),
        ("a quota on a reader that is not timed", stalled().saw(ConsumerThrottle, (1, 0), SPAN), "unknown"),
        ("a quota on a reader", one_leader().saw(ConsumerThrottle, (2, 0), SPAN).with(round_trip), "throttle 2"),
        ("a rebalance", stalled().saw(Rebalance, (0, 0), SPAN).with(round_trip), "rebalance"),
        (
            "two causes, the larger first",
            stalled().saw(Silent, (1, 0), SPAN).stall(&[1, 2], [9.0, 10.0]).saw(Unreached, (3, 0), [9.0, 10.0]),
            "network 3, broker_pause 1",
        ),
    ] {
        assert_eq!(story.causes(), expected, "{case}");
    }
}

#[test]
fn what_holds_for_the_whole_run_is_told_from_its_phases() {
    let behind = |phase| Story::new().delay(phase, |one| one.due_s / 3.0);
    let queued = || behind("batch").with(|one| one.breakdown.as_mut().unwrap().phases.all.batch = Some(2e6));
    let requests = |bytes: u64, connection_us, is_client_bound: bool| {
        queued().with(|result| {
            (result.traffic.requests, result.traffic.batch_bytes) = (Some(1), Some(bytes));
            result.breakdown.as_mut().unwrap().phases.all.connection = Some(connection_us);
            result.warnings.extend(is_client_bound.then(|| Warning::of(WarningCode::ClientBound, "")));
        })
    };
    let mut held = behind("schedule");
    held.messages.iter_mut().for_each(|one| one.held_back = true);
    let setting = |name: &str, value: &str, flush| {
        Story::new().with(|result| {
            result.target.settings.insert(name.to_owned(), value.to_owned());
            result.breakdown.as_mut().unwrap().phases.broker_parts = flush;
        })
    };
    let flush = |micros| Some(BrokerParts { flush: Some(micros), replication: Some(3000.0), ..BrokerParts::default() });
    let own_key = |result: &mut RunResult| {
        let hot = PartitionLatency { partition: 1, leader: Some(2), messages: 14_000, ..PartitionLatency::default() };
        result.breakdown.as_mut().unwrap().partitions.push(hot);
    };
    let flood =
        EndOffsets { appended: 90_000, busiest_appended: 77_000, busiest_leader: Some(2), ..EndOffsets::default() };
    let far =
        |result: &mut RunResult| result.evidence.as_mut().unwrap().pings.as_mut().unwrap()[2].least_us = Some(40_000);
    for (case, story, expected) in [
        ("a growing queue", queued(), "overload"),
        ("a short pause within it", queued().saw(SpanKind::Silent, (1, 0), [14.0, 14.1]), "overload"),
        ("behind small requests", requests(1000, 16_000.0, false), "client_queue"),
        ("behind hundreds of requests", requests(20_000, 2e6, true), "client_queue"),
        ("behind full requests", requests(30_000, 16_000.0, true), "overload"),
        ("behind the concurrency", held, "client_queue"),
        ("late with room to send", behind("schedule"), "generator"),
        ("readers behind", behind("delivery").with(|one| one.workload.mode = Mode::RoundTrip), "slow_consumer"),
        (
            "what a dead member of a share group held",
            Story::new().delay("delivery", |one| if (4.0..4.5).contains(&one.due_s) { 9.0 } else { 0.0 }).with(|one| {
                (one.workload.mode, one.redelivered_messages) = (Mode::RoundTrip, Some(500));
            }),
            "rebalance",
        ),
        (
            "more slow messages than redeliveries",
            Story::new().delay("delivery", |one| if (4.0..4.5).contains(&one.due_s) { 0.2 } else { 0.0 }).with(|one| {
                (one.workload.mode, one.redelivered_messages) = (Mode::RoundTrip, Some(2));
            }),
            "unknown",
        ),
        ("one key", Story::new().with(own_key), "hot_partition 2"),
        (
            "another's flood",
            Story::new().with(|one| one.evidence.as_mut().unwrap().end_offsets = Some(flood)),
            "hot_partition 2",
        ),
        ("a far follower", Story::new().delay("broker", |_| 0.04).with(far), "network 3"),
        ("flushing each message", setting("flush.messages", "1", None), "slow_disk"),
        ("flushing that costs nothing", setting("flush.messages", "1", flush(50.0)), ""),
        ("our broker on a sound disk", setting("log.flush.before.ack", "true", flush(2000.0)), ""),
        ("our broker on a slow one", setting("log.flush.before.ack", "true", flush(20_000.0)), "slow_disk"),
    ] {
        assert_eq!(story.causes(), expected, "{case}");
    }
}

#[test]
fn a_queue_that_comes_and_goes_with_a_schedules_peak_is_told_from_one_long_wait() {
    let peak = |phase, outage_ms| {
        let mut story = Story::new().delay(phase, |one| 2.0 - (one.due_s - 5.0).abs());
        story.messages.iter_mut().for_each(|one| one.held_back = true);
        story.with(|result| (result.segments, result.longest_outage_ms) = (Some(Vec::new()), Some(outage_ms)))
    };
    assert_eq!([50.0, 1900.0].map(|outage_ms| peak("batch", outage_ms).causes()), ["overload", "unknown"]);
    let committing = peak("schedule", 50.0).with(|result| result.transactions = Some(Default::default())).finish();
    assert!(committing.diagnosis.unwrap()[0].advice.contains("--transaction-size"));
}

#[test]
fn a_stored_result_gives_the_same_diagnosis_and_one_without_evidence_none() {
    let result = frozen_follower().finish();
    let stored: RunResult = serde_json::from_str(&result.to_json()).unwrap();
    assert_eq!(diagnose(&stored), result.diagnosis);
    assert_eq!(diagnose(&RunResult { evidence: None, ..stored }), None);
    assert_eq!(serde_json::from_str::<Diagnosis>(r#"{"cause": "cosmic_rays"}"#).unwrap().cause, Cause::Unknown);
}

#[test]
fn a_comparison_names_the_phase_and_the_broker_that_account_for_a_change() {
    let side = |story: Story, replication| {
        let parts = BrokerParts { append: Some(100.0), replication: Some(replication), ..BrokerParts::default() };
        [Record::of("", story.with(|one| one.breakdown.as_mut().unwrap().phases.broker_parts = Some(parts)).finish())]
    };
    let text = |base: &[Record], new: &[Record]| {
        compare(base, new, &Rules::default()).unwrap().pairs[0].explanation.clone().map(|one| one.text)
    };
    let slower = Story::new()
        .delay("broker", |one| if one.broker == Some(2) { 0.034 } else { 0.0 })
        .delay("schedule", |_| 0.004);
    let (base, new, frozen) = (side(Story::new(), 3000.0), side(slower, 20_000.0), side(frozen_follower(), 9000.0));
    assert_eq!(text(&base, &base), None);
    assert_eq!(text(&base, &new).unwrap(), "p99 rose 38 ms, 34 ms of it waiting for replication on broker 2.");
    assert!(text(&new, &base).unwrap().starts_with("p99 fell 38 ms"));
    assert!(
        text(&base, &frozen)
            .unwrap()
            .ends_with("Found in the new run: Follower 3 stood still three times, for about 300 ms each.")
    );
}

//! The measurement against an endpoint whose behaviour is known. Only counts and lower bounds are
//! asserted, which noise cannot break. `--nocapture` shows the errors that `docs/methodology.md` gives.

use std::time::Duration;

use serde_json::json;

use crate::harness::{Desk, number, over_intervals, seconds, warns, with_each_driver};
use crate::stand_in::{Script, StandIn};

fn measure(driver: &'static str, script: Script, arguments: &str) -> (serde_json::Value, StandIn) {
    let endpoint = StandIn::start(script);
    let result = Desk::driving(driver).measure(&format!("-b {} -s 100 {arguments}", endpoint.address));
    assert_eq!(result["workload"]["driver"], driver);
    (result, endpoint)
}

fn delayed(millis: u64) -> Script {
    Script { delay: Duration::from_millis(millis), ..Script::default() }
}

fn stalled(millis: std::ops::Range<u64>) -> Script {
    Script { stall: Duration::from_millis(millis.start)..Duration::from_millis(millis.end), ..Script::default() }
}

fn a_delay_shows_in_the_median(driver: &'static str) {
    for pace in ["-c 8", "--rate-limit 1000"] {
        let (result, endpoint) = measure(driver, delayed(20), &format!("-d 3 {pace}"));
        let mut holds_us = endpoint.seen().holds_us.clone();
        holds_us.sort();
        let (true_us, reported_us) = (holds_us[(holds_us.len() - 1) / 2] as f64, number(&result, "latency_p50_us"));
        println!(
            "{driver}, 20 ms delay, {pace}: the endpoint's median hold is {true_us} µs, and p50 is {reported_us} µs"
        );
        assert!(reported_us >= true_us && true_us >= 20_000.0);
        assert_eq!(result["total_messages"], holds_us.len());
    }
}

fn a_stall_shows_in_the_tail_even_when_the_concurrency_holds_messages_back(driver: &'static str) {
    // Of 10,000 messages, 2,000 fall due in the stall, and wait from 2 s down to nothing.
    let (result, _) = measure(driver, stalled(4000..6000), "-d 10 --rate-limit 1000 -c 64");
    let [p90, p99, service_p99, outage] =
        ["latency_p90_us", "latency_p99_us", "latency/service/p99_us", "longest_outage_ms"]
            .map(|path| number(&result, path));
    println!(
        "{driver}, 2 s stall: p90 {p90} µs of 1000000, p99 {p99} µs of 1900000, outage {outage} ms, service p99 {service_p99} µs"
    );
    assert!(p90 >= 800_000.0 && p99 >= 1_600_000.0 && outage >= 1500.0);
    assert_eq!(number(&result, "total_messages") + number(&result, "unsent_messages"), 10_000.0);
    assert!(over_intervals(&result, "max_lateness_us") >= 1_500_000.0);
    assert!(number(&result, "latency/lateness/p99_us") >= 1_400_000.0);
    assert_eq!(result["latency"]["lateness"]["count"], result["total_messages"]);
    assert!(number(&result, "slowest/0/at_s") >= 6.0 && result["slowest"][0]["broker"] == 7);
}

fn a_count_puts_exactly_that_many_records_on_the_wire(driver: &'static str) {
    for load in
        ["-c 1", "-c 128", "-c 5000", "--producers 3", "--rate-limit 5k --producers 7", "--acks 0", "--linger-ms 5"]
    {
        let (result, endpoint) = measure(driver, Script::default(), &format!("-n 1000 {load}"));
        crate::harness::eventually("the records", || (endpoint.seen().records >= 1000).then_some(()));
        let seen = endpoint.seen();
        assert_eq!((seen.records, seen.value_bytes), (1000, 100_000), "{load}");
        assert_eq!(
            [&result["total_messages"], &result["total_bytes"], &result["latency"]["ack"]["count"]],
            [1000, 100_000, 1000]
        );
        assert_eq!(over_intervals(&result, "messages"), 1000.0);
    }
}

fn the_rate_limit_is_a_total(driver: &'static str) {
    let (result, endpoint) = measure(driver, Script::default(), "-d 3 --rate-limit 1000 -c 2000 --producers 4");
    let (sent, rate) = (number(&result, "total_messages"), number(&result, "throughput_msg_per_sec"));
    println!("{driver}, 1,000 a second for 3 s: {sent} messages, {rate} a second");
    assert_eq!((sent + number(&result, "unsent_messages"), sent), (3000.0, endpoint.seen().records as f64));
    assert!(seconds(&result) >= 3.0 && (rate - sent / seconds(&result)).abs() < 1e-6);
    assert_eq!(endpoint.seen().producing_connections.len(), 4);
}

fn the_concurrency_is_a_total_and_is_reached(driver: &'static str) {
    let (_, endpoint) = measure(driver, stalled(0..2000), "-n 100 -c 10 --producers 3");
    assert_eq!(endpoint.seen().most_unacknowledged, 10);
}

fn the_warmup_is_sent_and_not_measured(driver: &'static str) {
    let (result, endpoint) = measure(driver, Script::default(), "-w 2 -n 50 --rate-limit 100");
    assert_eq!([&result["total_messages"], &result["latency"]["ack"]["count"]], [50, 50]);
    assert!((51..=250).contains(&endpoint.seen().records));
}

fn a_target_that_is_behind_leaves_messages_unsent(driver: &'static str) {
    let (result, _) = measure(driver, delayed(300), "-d 1 --rate-limit 1000 -c 10");
    assert!(number(&result, "total_messages") <= 50.0 && warns(&result, "rate_not_met"));
    assert_eq!(number(&result, "total_messages") + number(&result, "unsent_messages"), 1000.0);
}

fn the_drain_counts_in_the_duration(driver: &'static str) {
    let (result, _) = measure(driver, stalled(0..3000), "-d 1 -c 4");
    assert!(seconds(&result) >= 3.0 && warns(&result, "long_drain") && result["total_messages"] == 4);
}

fn failures_are_counted_by_cause_and_have_no_latency(driver: &'static str) {
    let (endpoint, desk) =
        (StandIn::start(Script { error: Some((10..15, 10)), ..Script::default() }), Desk::driving(driver));
    let ended = desk.start_run(&format!("-b {} -n 100 -c 1 --max-failures 4", endpoint.address)).ends_with(1);
    let result = ended.says(&["5 messages failed", "--max-failures 4"]).result();
    assert_eq!(
        [&result["total_messages"], &result["failed_messages"], &result["latency"]["ack"]["count"]],
        [95, 5, 95]
    );
    assert!(result["errors"] == json!({ "MESSAGE_TOO_LARGE": 5 }) && warns(&result, "failures"));
}

fn retries_and_throttling_are_counted(driver: &'static str) {
    let not_enough_replicas = Some((3..6, 19));
    let (result, _) =
        measure(driver, Script { error: not_enough_replicas, throttle_ms: 2, ..Script::default() }, "-n 20 -c 1");
    assert_eq!((number(&result, "total_messages"), over_intervals(&result, "retries")), (20.0, 3.0));
    assert!(over_intervals(&result, "throttled_ms") >= 40.0 && warns(&result, "throttled"));
}

fn lingering_fills_batches_up_to_their_size_and_counts_as_latency(driver: &'static str) {
    let (result, endpoint) = measure(driver, Script::default(), "-n 1000 -c 1000 --linger-ms 300 --batch-size 2000");
    let sizes = endpoint.seen().batch_bytes.clone();
    assert!(sizes.iter().all(|bytes| *bytes <= 2000) && sizes.iter().any(|bytes| *bytes > 1700), "{sizes:?}");
    assert_eq!(result["total_messages"], 1000);
    let (result, _) = measure(driver, Script::default(), "-n 3 -c 1 --linger-ms 300");
    assert!(number(&result, "latency_p50_us") >= 295_000.0);
}

fn a_broker_that_stays_silent_times_messages_out(driver: &'static str) {
    let (endpoint, desk) = (StandIn::start(stalled(0..3_600_000)), Desk::driving(driver));
    let ended = desk.start_run(&format!("-b {} -n 5 --message-timeout-ms 500", endpoint.address)).ends_with(3);
    assert_eq!(ended.result()["errors"], json!({ "MESSAGE_TIMED_OUT": 5 }));
}

fn a_schedule_that_ends_before_the_window_has_no_drain(driver: &'static str) {
    let (result, _) = measure(driver, Script::default(), "-d 10 --rate-limit 1 -n 2");
    assert!(!warns(&result, "long_drain") || seconds(&result) > 10.0);
    let (result, _) = measure(driver, Script::default(), "-d 2 --rate-limit 1");
    assert!(result["total_messages"] == 2 && (!warns(&result, "long_drain") || seconds(&result) > 2.0));
}

with_each_driver!(
    a_delay_shows_in_the_median,
    a_stall_shows_in_the_tail_even_when_the_concurrency_holds_messages_back,
    a_count_puts_exactly_that_many_records_on_the_wire,
    the_rate_limit_is_a_total,
    the_concurrency_is_a_total_and_is_reached,
    the_warmup_is_sent_and_not_measured,
    a_target_that_is_behind_leaves_messages_unsent,
    the_drain_counts_in_the_duration,
    failures_are_counted_by_cause_and_have_no_latency,
    retries_and_throttling_are_counted,
    lingering_fills_batches_up_to_their_size_and_counts_as_latency,
    a_broker_that_stays_silent_times_messages_out,
    a_schedule_that_ends_before_the_window_has_no_drain,
);

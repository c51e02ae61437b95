//! The measurement against an endpoint that serves a connection's requests one at a time, as Apache Kafka does.
//! Its costs are sleeps, so noise can only make it slower; what is asserted are counts, and bounds that it cannot break.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Desk, number, seconds, warns, with_each_driver};
use crate::stand_in::{Script, StandIn};

const UNBOUNDED: &str = "-X max.in.flight.requests.per.connection=1000000";

fn serial(turn_ms: u64) -> Script {
    Script { turn: Duration::from_millis(turn_ms), ..Script::default() }
}

fn measure(driver: &'static str, script: Script, arguments: &str) -> (Value, StandIn) {
    let endpoint = StandIn::start(script);
    (Desk::driving(driver).measure(&format!("-b {} -s 100 {arguments}", endpoint.address)), endpoint)
}

fn warning<'a>(result: &'a Value, code: &str) -> &'a str {
    let found = result["warnings"].as_array().unwrap().iter().find(|warning| warning["code"] == code);
    found.unwrap_or_else(|| panic!("no {code} in {:#}", result["warnings"]))["message"].as_str().unwrap()
}

fn the_defaults_do_not_queue_behind_themselves(driver: &'static str) {
    // The endpoint takes 50 requests a second, so 400 messages a second need eight in each.
    for keys in ["random", "fixed"] {
        let load = format!("--acks all --rate-limit 400 -d 2 --key-pattern {keys}");
        let (result, endpoint) = measure(driver, serial(20), &load);
        let seen = endpoint.seen();
        assert_eq!((seen.most_requests_in_flight, seen.records), (5, 800), "{keys}");
        assert!(number(&result, "traffic/records_per_request") >= 4.0, "{keys}: {}", result["traffic"]);
        // librdkafka can pass over one of several partitions for many turns, which rightly earns the warning.
        if driver == "native" || keys == "fixed" {
            assert!(!warns(&result, "client_bound"), "{keys}: {:#}", result["warnings"]);
        }
    }
}

fn too_many_requests_in_flight_are_the_clients_fault(driver: &'static str) {
    let (result, endpoint) = measure(driver, serial(20), &format!("--acks all --rate-limit 200 -d 2 {UNBOUNDED}"));
    assert!(endpoint.seen().most_requests_in_flight > 50 && number(&result, "latency_p50_us") > 1e6);
    assert!(warning(&result, "client_bound").contains("-X max.in.flight.requests.per.connection=5"));
    assert!(!warning(&result, "rate_not_met").contains("The target fell behind"));
}

fn batches_that_are_too_small_are_the_clients_fault(driver: &'static str) {
    let load = "-s 1000 --key-pattern fixed --batch-size 4500 --rate-limit 800 -d 2";
    let (result, _) = measure(driver, serial(12), load);
    assert!(warning(&result, "client_bound").contains("--batch-size"));
}

fn a_target_that_really_is_slow_is_not_the_clients_fault(driver: &'static str) {
    let narrow = Script { turn_per_kb: Duration::from_millis(1), ..Script::default() };
    let stalled = Script { stall: Duration::from_millis(100)..Duration::from_millis(1900), ..serial(1) };
    for (case, script) in [("slow", serial(60)), ("narrow", narrow), ("stalled", stalled)] {
        let (result, _) = measure(driver, script, "-s 1000 --key-pattern fixed --rate-limit 2000 -d 2 -c 1500");
        assert!(number(&result, "latency_p50_us") > 300_000.0, "{case}");
        assert!(!warns(&result, "client_bound"), "{case}: {:#}", result["warnings"]);
    }
}

fn progress_says_that_the_warmup_is_being_worked_off(driver: &'static str) {
    let endpoint = StandIn::start(serial(20));
    let load = format!("-b {} -s 100 -w 1 -d 0.2 --rate-limit 200 {UNBOUNDED}", endpoint.address);
    Desk::driving(driver).start_run(&load).ends_with(0).says(&["] 0 msg/s", "working off the warm-up's backlog"]);
}

fn traffic_is_what_the_endpoint_saw(driver: &'static str) {
    for load in ["-c 50", "-c 1", "--acks 0", "--compression gzip --payload-pattern zeros -s 5000 --linger-ms 5"] {
        let (result, endpoint) = measure(driver, Script::default(), &format!("-n 500 {load}"));
        crate::harness::eventually("the records", || (endpoint.seen().records == 500).then_some(()));
        let (seen, traffic) = (endpoint.seen(), &result["traffic"]);
        let counted = [&traffic["requests"], &traffic["wire_bytes_sent"], &traffic["wire_bytes_received"]];
        assert_eq!(counted, [seen.requests, seen.request_bytes, seen.response_bytes], "{load}");
        assert_eq!(number(traffic, "records_per_request"), 500.0 / seen.requests as f64);
        let ratio = seen.plain_bytes as f64 / seen.batch_bytes.iter().sum::<usize>() as f64;
        assert!((number(traffic, "compression_ratio") / ratio - 1.0).abs() < 0.1, "{load}: {ratio}, {traffic}");
    }
}

fn a_rate_is_never_above_its_schedule(driver: &'static str) {
    for (load, count, least_s) in [("--rate-limit 5 -n 5", 5, 1.0), ("--rate-limit 2 -d 0.75", 2, 1.0)] {
        let (result, _) = measure(driver, Script::default(), load);
        assert!(result["total_messages"] == count && seconds(&result) >= least_s, "{load}");
        assert!(number(&result, "throughput_msg_per_sec") <= number(&result, "workload/rate_limit"), "{load}");
    }
}

fn a_timeout_names_the_error_before_it(driver: &'static str) {
    let endpoint = StandIn::start(Script { error: Some((0..u64::MAX, 56)), ..Script::default() });
    let desk = Desk::driving(driver);
    let ended = desk.start_run(&format!("-b {} -n 3 --message-timeout-ms 2000", endpoint.address));
    let result = ended.ends_with(3).says(&["timed out after KAFKA_STORAGE_ERROR"]).result();
    assert!(
        number(&result, "timeout_causes/KAFKA_STORAGE_ERROR") >= 1.0 && warning(&result, "failures").contains("disk")
    );
}

with_each_driver!(
    the_defaults_do_not_queue_behind_themselves,
    too_many_requests_in_flight_are_the_clients_fault,
    batches_that_are_too_small_are_the_clients_fault,
    a_target_that_really_is_slow_is_not_the_clients_fault,
    progress_says_that_the_warmup_is_being_worked_off,
    traffic_is_what_the_endpoint_saw,
    a_rate_is_never_above_its_schedule,
    a_timeout_names_the_error_before_it,
);

#[test]
fn a_search_does_not_blame_the_target_for_too_many_requests_in_flight() {
    let (endpoint, desk) = (StandIn::start(serial(20)), Desk::new());
    let search =
        format!("capacity -b {} -s 100 -w 0 -d 2 --p99 2s {UNBOUNDED} --json-output result.json", endpoint.address);
    let result = desk.start(&search).ends_with(0).result();
    assert!(result["capacity"]["limited_by"] == "client" && warns(&result, "client_bound"), "{:#}", result["capacity"]);
}

#[test]
fn like_java_a_request_takes_the_batches_that_still_linger() {
    // Each of the 40 messages opens a batch of its own or joins one, well within the linger.
    let requests = |client: &str| {
        let load = format!("{client} --key-pattern sequential --rate-limit 100 -n 40 --linger-ms 1500");
        let (_, endpoint) = measure("", Script { partitions: 20, ..Script::default() }, &load);
        endpoint.seen().requests
    };
    assert_eq!(requests("--like java"), 1);
    assert!(requests("--like librdkafka") > 10);
}

#[test]
fn a_profile_sends_each_key_where_its_client_would() {
    // From Kafka's `BuiltInPartitioner`, and from zlib.
    for (client, partition) in
        [("--like java", 22), ("--like java --driver rdkafka", 22), ("--like librdkafka", 0xa200_6b64u32 % 100)]
    {
        let script = Script { partitions: 100, ..Script::default() };
        let (_, endpoint) = measure("", script, &format!("{client} --key-pattern fixed -n 3"));
        assert_eq!(
            endpoint.seen().batch_partitions.iter().collect::<BTreeSet<_>>(),
            [&(partition as i32)].into(),
            "{client}"
        );
    }
}

#[test]
fn without_keys_a_profile_stays_on_a_partition() {
    for client in ["java", "librdkafka"] {
        let load = format!("--like {client} --key-pattern none -n 3000 -c 3000 --linger-ms 200");
        let (_, endpoint) = measure("", Script { partitions: 100, ..Script::default() }, &load);
        // In turn, they would open a batch on each of the 100. Java fills 21 batches.
        assert!(endpoint.seen().batch_bytes.len() < 50, "{client}: {:?}", endpoint.seen().batch_bytes);
    }
}

#[test]
fn like_java_a_batchs_size_counts_compressed_bytes() {
    let most_records = |client: &str| {
        let load = "--compression lz4 --payload-pattern zeros --key-pattern fixed --batch-size 1000 --linger-ms 50 -n 8000 -c 500";
        let (_, endpoint) = measure("", Script::default(), &format!("{client} {load}"));
        endpoint.seen().most_batch_records
    };
    assert!(most_records("--driver native") < 10 && most_records("--like java") > 20);
}

#[test]
fn like_java_a_batch_that_is_too_large_is_split() {
    let load =
        "--nodes 1 -p 2 --topic-config max.message.bytes=3000 --batch-size 20000 -s 200 -n 2000 -c 500 --validate";
    for codec in ["none", "gzip"] {
        let result = Desk::new().measure(&format!("--like java {load} --compression {codec}"));
        let clean =
            json!({ "acknowledged": 2000, "lost": 0, "duplicated": 0, "reordered": 0, "corrupt": 0, "unverified": 0 });
        assert_eq!(result["integrity"], clean, "{codec}");
        assert!(crate::harness::over_intervals(&result, "retries") > 0.0);
    }
}

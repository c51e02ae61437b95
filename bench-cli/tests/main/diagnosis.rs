//! The breakdown, the diagnosis and a run's checks of itself. `scripts/inject` measures how often a diagnosis is right.

use std::thread::sleep;
use std::time::Duration;

use chronik_results::{Micros, decode_histogram};
use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Desk, number, signal, warns, with_each_driver};
use crate::proxy::{Fault, broker_behind};
use crate::stand_in::{Script, StandIn};

const PHASES: [&str; 6] = ["schedule", "batch", "connection", "broker", "delivery", "consumer"];

fn histogram(text: &Value) -> Micros {
    decode_histogram(text.as_str().unwrap()).unwrap()
}

fn brokers(result: &Value) -> &[Value] {
    result["breakdown"]["brokers"].as_array().unwrap()
}

fn phase_sum(result: &Value, which: &str) -> f64 {
    PHASES.iter().filter_map(|phase| result["breakdown"]["phases"][which][phase].as_f64()).sum()
}

fn mean_of_slowest_hundredth(all: &Micros) -> f64 {
    let count = all.len().div_ceil(100);
    let mut steps: Vec<_> = all.iter_recorded().map(|step| (step.value_iterated_to(), step.count_at_value())).collect();
    steps.reverse();
    let each = steps.into_iter().flat_map(|(value, times)| std::iter::repeat_n(value, times as usize));
    each.take(count as usize).sum::<u64>() as f64 / count as f64
}

fn phases_and_brokers_add_up_to_the_headline(driver: &'static str) {
    let desk = Desk::driving(driver);
    let cluster = desk.cluster("--nodes 3");
    let consumer = if driver == "native" { " consumer" } else { "" };
    for (load, headline, seen) in [
        ("-n 20000 --producers 2 --create-topic -p 6", "ack", "schedule batch connection broker".to_owned()),
        ("-w 300ms -d 1 --rate-limit 3000 --linger-ms 5 --acks all", "ack", "schedule batch connection broker".into()),
        ("-n 2000 --acks 0", "ack", "schedule batch".into()),
        (
            "-m round-trip -w 300ms -d 1 --producers 2 --subscriptions 2 -c 500",
            "end_to_end",
            format!("schedule batch connection broker delivery{consumer}"),
        ),
        ("-m consume -n 15000 -c 2", "poll", format!("delivery{consumer}")),
    ] {
        let result = desk.measure(&format!("-b {} -t t -s 100 {load}", cluster.servers));
        let all = histogram(&result["latency"][headline]["hdr"]);
        let known: Vec<_> =
            PHASES.into_iter().filter(|phase| !result["breakdown"]["phases"]["all"][phase].is_null()).collect();
        assert_eq!(known.join(" "), seen, "{load}");
        for (which, mean_us) in [("all", all.mean()), ("slowest_1pct", mean_of_slowest_hundredth(&all))] {
            let sum_us = phase_sum(&result, which);
            assert!((sum_us - mean_us).abs() <= 0.01 * mean_us + 1.0, "{load}: {which} is {sum_us}, not {mean_us}");
        }
        let timed = brokers(&result).iter().filter(|one| !one["hdr"].is_null());
        assert_eq!(timed.map(|one| histogram(&one["hdr"])).reduce(|sum, one| sum + one).unwrap(), all, "{load}");
        let expected = if headline == "poll" { number(&result, "total_messages") } else { all.len() as f64 };
        for list in ["brokers", "partitions"] {
            let each = result["breakdown"][list].as_array().unwrap().iter().map(|one| number(one, "messages"));
            assert_eq!(each.sum::<f64>(), expected, "{load}: {list}");
        }
        assert_eq!(result["breakdown"]["partitions"][0]["replicas"].as_array().unwrap().len(), 3);
        assert_eq!(result["breakdown"]["phases"]["broker_parts"]["append"].as_f64() > Some(0.0), headline != "poll");
        assert!(!warns(&result, "count_mismatch"), "{load}: {}", result["warnings"]);
    }
}

/// For each phase that can be delayed from outside: its mean as reported, and the delay, in microseconds.
fn known_delays(driver: &'static str) -> Vec<(&'static str, f64, f64)> {
    let (desk, mut found) = (Desk::driving(driver), Vec::new());
    let reported = |result: &Value, phase: &str| number(result, &format!("breakdown/phases/all/{phase}"));
    let turns = Script { turn: Duration::from_millis(20), ..Script::default() };
    for (phase, script, load, true_ms) in [
        // 21 are due at once, and go one by one.
        ("schedule", turns.clone(), "-n 21 --rate-limit 1000000 -c 1", 200.0),
        ("batch", Script::default(), "-n 20 --rate-limit 10 --linger-ms 40", 40.0),
        // Each waits for the two before it, but for the first two.
        ("connection", turns.clone(), "-n 60 -c 3 --batch-size 1 --key-pattern fixed", 39.0),
        ("broker", turns, "-n 60 -c 3 --batch-size 1 --key-pattern fixed", 20.0),
    ] {
        let endpoint = StandIn::start(script);
        let result = desk.measure(&format!("-b {} -s 100 {load}", endpoint.address));
        found.push((phase, reported(&result, phase), true_ms * 1e3));
    }
    let (_broker, front) = broker_behind(&desk, Fault::DelayFetches(Duration::from_millis(40)));
    let result =
        desk.measure(&format!("-b {front} -m round-trip --create-topic -p 1 --assign -w 500ms -n 15 --rate-limit 5"));
    // The fetch is answered as the message is, so the time until its acknowledgement is not the delay's.
    found.push(("delivery", reported(&result, "delivery"), 40_000.0));
    found
}

/// Noise only lengthens a wait, but it can move a little of one to its neighbour.
fn a_known_delay_shows_in_its_phase(driver: &'static str) {
    for (phase, reported_us, true_us) in known_delays(driver) {
        assert!(reported_us >= 0.5 * true_us, "{phase} is {reported_us} µs, not {true_us}");
    }
}

#[test]
#[ignore = "needs a quiet machine; docs/diagnosis.md gives its figures"]
fn a_known_delay_is_measured_within_a_twentieth() {
    for driver in ["native", "rdkafka"] {
        for (phase, reported_us, true_us) in known_delays(driver) {
            println!("{driver}, {phase}: {reported_us} µs for {true_us}");
            assert!((reported_us - true_us).abs() <= 0.05 * true_us);
        }
    }
}

fn an_endpoint_that_stores_nothing_is_found_out(driver: &'static str) {
    for stores in [false, true] {
        let endpoint = StandIn::start(Script { stores: Some(stores), ..Script::default() });
        let result = Desk::driving(driver).measure(&format!("-b {} -w 200ms -n 500", endpoint.address));
        assert_eq!(warns(&result, "count_mismatch"), !stores);
        assert_eq!(result["evidence"]["end_offsets"]["acknowledged"], endpoint.seen().records);
    }
}

/// The causes of a run in whose window `pid` stands still for a second. `None` is the run's own process.
fn causes_of_a_freeze(desk: &Desk, load: &str, pid: Option<u32>) -> (Vec<(Value, Value)>, String) {
    let run =
        desk.start_run(&format!("{load} -d 0 --rate-limit 200 --acks all --html-output page.html")).until_measuring();
    let pid = pid.unwrap_or(run.pid());
    signal(pid, Signal::STOP);
    sleep(Duration::from_secs(1));
    signal(pid, Signal::CONT);
    sleep(Duration::from_millis(500));
    let ended = run.stops_on(Signal::INT, 0);
    let result = ended.result();
    (
        result["diagnosis"].as_array().unwrap().iter().map(|one| (one["cause"].clone(), one["node"].clone())).collect(),
        ended.stdout,
    )
}

fn a_node_or_a_generator_that_stands_still_is_named(driver: &'static str) {
    let desk = Desk::driving(driver);
    let cluster = desk.cluster(
        "--nodes 3 --broker-config broker.session.timeout.ms=20000 --broker-config log.flush.before.ack=false",
    );
    let load = format!("-b {} -t t --create-topic -p 1 -r 3", cluster.servers);
    let leader = brokers(&desk.measure(&format!("{load} -n 1")))[0]["id"].as_i64().unwrap();
    let follower = leader % 3 + 1;
    let (causes, report) = causes_of_a_freeze(&desk, &load, Some(cluster.pid_of(follower)));
    assert!(causes.contains(&(json!("broker_pause"), json!(follower))), "{report}");
    let (sentence, page) =
        (format!("Follower {follower} stood still"), std::fs::read_to_string(desk.path("page.html")).unwrap());
    assert!(report.contains(&sentence) && report.contains(&format!("║ broker {leader} ")) && page.contains(&sentence));
    assert!(desk.start("report result.json").ends_with(0).stdout.contains(&sentence));
    let (causes, report) = causes_of_a_freeze(&desk, &load, None);
    assert!(causes.contains(&(json!("generator"), Value::Null)), "{report}");
}

with_each_driver!(
    phases_and_brokers_add_up_to_the_headline,
    a_known_delay_shows_in_its_phase,
    an_endpoint_that_stores_nothing_is_found_out,
    a_node_or_a_generator_that_stands_still_is_named,
);

#[test]
fn no_ping_sends_no_extra_request() {
    for (flag, pings) in [("", true), ("--no-ping", false), ("--shard 1/2", false)] {
        let endpoint = StandIn::start(Script { stores: Some(true), ..Script::default() });
        let result = Desk::driving("native").measure(&format!("-b {} -d 1 --rate-limit 100 {flag}", endpoint.address));
        let seen = endpoint.seen();
        assert_eq!((seen.pings > 0, !result["evidence"]["pings"].is_null()), (pings, pings), "{flag}");
        assert_eq!(seen.list_offsets == 0, flag == "--no-ping");
        assert!(result["diagnosis"].is_array() && brokers(&result)[0]["messages"] == result["total_messages"]);
    }
}

fn a_large_cluster_is_bounded(partitions: i32) {
    let script = Script { stores: Some(true), brokers: 200, partitions, ..Script::default() };
    let (desk, endpoint, began) = (Desk::driving("native"), StandIn::start(script), std::time::Instant::now());
    let result = desk.measure(&format!("-b {} -s 10 -n {} -c 20000 --acks all", endpoint.address, 10 * partitions));
    let (seen, seconds, bytes) =
        (endpoint.seen(), began.elapsed().as_secs_f64(), desk.path("result.json").metadata().unwrap().len());
    println!(
        "{partitions} partitions: {} pings and {} ListOffsets in {seconds:.1} s; {bytes} bytes",
        seen.pings, seen.list_offsets
    );
    assert_eq!((brokers(&result).len(), result["evidence"]["pings"].as_array().unwrap().len()), (200, 200));
    assert!(result["breakdown"]["partitions"].as_array().unwrap().len() <= 25 && bytes < 5 << 20);
    assert!(seen.pings as f64 <= 200.0 + 500.0 * seconds && seen.list_offsets as f64 <= 424.0 + 240.0 * seconds);
}

#[test]
fn with_200_brokers_the_requests_and_the_result_are_bounded() {
    a_large_cluster_is_bounded(1000);
}

#[test]
#[ignore = "needs --release; docs/diagnosis.md gives its figures"]
fn with_100_000_partitions_the_requests_and_the_result_are_bounded() {
    a_large_cluster_is_bounded(100_000);
}

#[test]
fn shards_merge_their_brokers_and_their_mean_phases_exactly() {
    let desk = Desk::new();
    let (cluster, start) = (desk.cluster("--nodes 3"), Timestamp::now() + SignedDuration::from_secs(3));
    let load = format!("-b {} -t t -n 3000 -w 0 --start-at {start}", cluster.servers);
    desk.measure(&format!("-b {} -t t --create-topic -p 6 -n 1", cluster.servers));
    let running = [0, 1].map(|index| desk.start(&format!("{load} --shard {index}/2 --json-output {index}.json")));
    running.into_iter().for_each(|shard| drop(shard.ends_with(0)));
    let shards = [0, 1].map(|index| desk.json(&format!("{index}.json")).unwrap());
    let merged = desk.start("merge 0.json 1.json --json-output result.json").ends_with(0).result();
    for (index, broker) in brokers(&merged).iter().enumerate() {
        let [first, second] = shards.each_ref().map(|shard| histogram(&brokers(shard)[index]["hdr"]));
        assert_eq!(histogram(&broker["hdr"]), first + second);
    }
    for phase in &PHASES[..4] {
        let [first, second, all] =
            [&shards[0], &shards[1], &merged].map(|one| number(one, &format!("breakdown/phases/all/{phase}")));
        assert!((all - (first + second) / 2.0).abs() < 1e-6);
    }
    assert_eq!((brokers(&merged).len(), &shards[0]["breakdown"]["approximate"]), (3, &json!([])));
    assert!(merged["breakdown"]["approximate"].to_string().contains("slowest_1pct") && merged["diagnosis"].is_array());
}

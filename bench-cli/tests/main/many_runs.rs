//! Commands that make or join several runs: `sweep`, `capacity`, shards and `merge`.

use std::time::Duration;

use chronik_results::{decode_histogram, percentile};
use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::Value;

use crate::clients;
use crate::harness::{Desk, names_in, number, over_intervals, warns};
use crate::stand_in::{Script, StandIn};

#[test]
fn an_interrupted_sweep_keeps_what_finished_and_goes_on() {
    let (desk, broker) = (Desk::new(), StandIn::start(Script::default()));
    let sweep = format!("sweep -b {} -c 1,4 -s 10,1k -w 0 -d 1 --json-output out", broker.address);
    let mut first = desk.start(&sweep);
    first.until_it_says("Run 2 of 4");
    first.stops_on(Signal::INT, 130).says(&["runs are saved"]);
    let kept = desk.json("out/run1-s10-c1.json").unwrap();
    let ended = desk.start(&sweep).ends_with(0);
    assert!(!ended.stderr.contains("0 are done") && desk.json("out/run1-s10-c1.json").unwrap() == kept);
    assert_eq!(names_in(desk.path("out")).len(), 5);
    for (concurrency, size) in [(1, 10), (4, 10), (1, 1024), (4, 1024)] {
        let result = desk.json(&format!("out/run1-s{size}-c{concurrency}.json")).unwrap();
        assert!(result["concurrency"] == concurrency && result["message_size"] == size && result["complete"] == true);
        assert!(ended.stdout.contains(&format!("-c {concurrency} -s {size} ")));
    }
    let page = std::fs::read_to_string(desk.path("out/report.html")).unwrap();
    assert!(page.contains("p99 against throughput") && page.matches("background: rgba").count() == 12);
    desk.start(&format!("{sweep} --linger-ms 3")).ends_with(2).says(&["other settings"]);
    desk.start("--dry-run -c 1,4").ends_with(2).says(&["sweep"]);
}

#[test]
fn a_sweep_of_the_first_release_goes_on_under_the_defaults_that_it_began_with() {
    const FIRST: &str = "out/run1-p3-s1024-c65536-rate100.json";
    let sweep = "sweep --nodes 1 --broker-config metadata.log.max.snapshot.interval.ms=700 --mode round-trip --validate \
        --driver rdkafka -p 3 -c 65536 -s 1024,64 --rate-limit 100 -w 0 --message-count 150 --label v1 --json-output out";
    let unbounded = format!("{sweep} -X max.in.flight.requests.per.connection=1000000");
    let mut result: Value = serde_json::from_str(include_str!("../fixtures/result-v1.json")).unwrap();
    // The release stated these two in every result, and the fixture does not.
    (result["workload"]["subscriptions"], result["workload"]["consumers"]) = (1.into(), 1.into());
    let (desk, stored, mut cut_short) = (Desk::new(), result.to_string(), result);
    std::fs::create_dir(desk.path("out")).unwrap();
    std::fs::write(desk.path(FIRST), &stored).unwrap();
    (cut_short["complete"], cut_short["workload"]["message_size"]) = (false.into(), 64.into());
    std::fs::write(desk.path("out/run1-p3-s64-c65536-rate100.json"), cut_short.to_string()).unwrap();

    desk.start(sweep).ends_with(2).says(&["-X max.in.flight.requests.per.connection=1000000 brings that back"]);
    for other in ["--linger-ms 3", "-X client.rack=a"] {
        desk.start(&format!("{unbounded} {other}")).ends_with(2).says(&["other settings"]);
    }
    // A driver file's `producerConfig` shows only here.
    std::fs::write(
        desk.path(FIRST),
        stored.replace(r#""producer_settings":{"#, r#""producer_settings":{"retries":"3","#),
    )
    .unwrap();
    desk.start(&unbounded).ends_with(2).says(&["other settings"]);
    std::fs::write(desk.path(FIRST), &stored).unwrap();
    desk.start(&unbounded).ends_with(0).says(&["of which 1 are done"]);
    assert_eq!(std::fs::read_to_string(desk.path(FIRST)).unwrap(), stored);
    assert_eq!(desk.json("out/run1-p3-s64-c65536-rate100.json").unwrap()["complete"], true);
}

#[test]
fn a_sweep_does_not_go_on_after_its_client_file_gained_a_setting() {
    for load in ["-m metadata -d 1", "-n 10"] {
        let sweep = format!("sweep --nodes 1 {load} -c 1,2 -w 0 --client-config client.properties --json-output out");
        let desk = Desk::new();
        std::fs::write(desk.path("client.properties"), "client.id=app\n").unwrap();
        desk.start(&sweep).ends_with(0);
        desk.start(&sweep).ends_with(0).says(&["of which 2 are done"]);
        std::fs::write(desk.path("client.properties"), "client.id=app\nmetadata.max.age.ms=9000\n").unwrap();
        desk.start(&sweep).ends_with(2).says(&["other settings"]);
    }
}

fn capacity(delay_ms: u64, flags: &str, exit: i32) -> Value {
    let broker = StandIn::start(Script { delay: Duration::from_millis(delay_ms), ..Script::default() });
    let command = format!("capacity -b {} -s 10 -w 0 -d 2 --json-output result.json {flags}", broker.address);
    Desk::new().start(&command).ends_with(exit).result()
}

/// With 4 in flight and 100 ms for each, no machine passes 40 a second.
#[test]
fn capacity_stays_under_what_the_concurrency_allows_and_names_it() {
    let result = capacity(100, "-c 4", 0);
    let (found, steps) = (&result["capacity"], result["capacity"]["steps"].as_array().unwrap());
    assert!(number(found, "rate_msg_per_sec") <= 42.0 && found["rate_msg_per_sec"] == result["workload"]["rate_limit"]);
    assert!(steps.iter().any(|step| step["passed"] == false) && steps.last().unwrap()["passed"] == true);
    assert_ne!(found["limited_by"], "max_rate");
}

#[test]
fn capacity_keeps_below_the_highest_rate_and_fails_where_no_rate_holds() {
    let found = &capacity(0, "--p99 1m --max-rate 16", 0)["capacity"];
    assert!(found["steps"].as_array().unwrap().iter().all(|step| number(step, "rate_msg_per_sec") <= 16.0));
    assert!(found["rate_msg_per_sec"] == 16 && found["limited_by"] == "max_rate", "{found}");
    assert!(capacity(50, "--p99 10ms --max-rate 40", 1)["capacity"]["rate_msg_per_sec"].is_null());
}

#[test]
fn four_shards_merge_to_the_count_and_to_the_percentiles_of_all_their_samples() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    let start = Timestamp::now() + SignedDuration::from_secs(4);
    let load = format!("-b {address} -t t -m round-trip --validate -n 1001 --rate-limit 500 -w 0 --start-at {start}");
    let running = [0, 1, 2, 3].map(|index| desk.start(&format!("{load} --shard {index}/4 --json-output {index}.json")));
    running.into_iter().for_each(|shard| drop(shard.ends_with(0)));
    let shards = [0, 1, 2, 3].map(|index| desk.json(&format!("{index}.json")).unwrap());
    let merged = desk.start("merge 3.json 1.json 0.json 2.json --json-output result.json").ends_with(0).result();

    assert!(shards.each_ref().map(|shard| number(shard, "total_messages")) == [251.0, 250.0, 250.0, 250.0]);
    assert!(
        merged["total_messages"] == 1001
            && merged["integrity"]["acknowledged"] == 1001
            && merged["workload"]["rate_limit"] == 500
    );
    assert!(over_intervals(&merged, "messages") == 1001.0 && clients::offsets(&address, "t") == (0, 1001));
    assert!(number(&merged, "throughput_msg_per_sec") <= 501.0 && merged["control_plane"]["elections"] == 0);
    let all =
        shards.iter().map(|shard| decode_histogram(shard["latency"]["end_to_end"]["hdr"].as_str().unwrap()).unwrap());
    let all = all.reduce(|sum, one| sum + one).unwrap();
    assert_eq!(
        [merged["latency_p50_us"].as_u64(), merged["latency_p99_us"].as_u64()],
        [50.0, 99.0].map(|at| percentile(&all, at))
    );

    let late = desk.measure(&format!("{load} --shard 3/4 --key-pattern none"));
    assert!(warns(&late, "late_start"));
    for (files, words) in [
        ("0.json 1.json 2.json", "missing: 3"),
        ("0.json 1.json 2.json 3.json ./1.json", "shard 1 is there twice"),
        ("0.json 1.json 2.json result.json", "key_pattern is none, not random"),
    ] {
        desk.start(&format!("merge {files} --json-output never.json")).ends_with(2).says(&[words]);
    }
    desk.start("--nodes 1 --shard 0/2").ends_with(2).says(&["Name the cluster with -b"]);
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Desk::new().start(&format!("completions {shell}")).ends_with(0).stdout;
        assert!(script.contains("capacity") && script.contains("client-config"), "{shell}");
    }
}

#[test]
fn a_job_passes_on_how_metrics_are_read() {
    let flags = "-b 127.0.0.1:1 --metrics-url http://127.0.0.1:1/metrics --metrics-interval 2500ms";
    let job = Desk::new().start(&format!("kubernetes --shards 2 --image i {flags}")).ends_with(0);
    assert!(job.stdout.contains("\"--metrics-interval=2.5s\""), "{}", job.stdout);
    job.says(&["kubectl delete job chronik-bench --ignore-not-found"]);
}

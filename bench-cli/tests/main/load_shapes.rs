//! Rates that change, skewed keys, headers and payloads from a file, as they reach the wire.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use ::rdkafka::Message;
use ::rdkafka::message::Headers;
use serde_json::{Value, json};

use crate::clients::committed_records;
use crate::harness::{Desk, number, with_each_driver};
use crate::stand_in::{Script, StandIn};

/// Each second's messages under `RAMP`.
const EXPECTED: [u64; 7] = [1000, 1500, 2500, 3500, 4500, 0, 1000];
const RAMP: &str = "--rate-schedule 1k:1s,1k-5k:4s,0:1s -d 7 -s 10";

fn of_segments(result: &Value, field: &str) -> Value {
    result["segments"].as_array().unwrap().iter().map(|segment| segment[field].clone()).collect()
}

/// Noise can only make a message late. `--nocapture` shows how close each second comes.
fn a_ramp_is_never_ahead_of_its_schedule_and_sends_all_of_it(driver: &'static str) {
    let endpoint = StandIn::start(Script::default());
    let result = Desk::driving(driver).measure(&format!("-b {} {RAMP} --producers 3", endpoint.address));
    let start: jiff::Timestamp = result["started_at"].as_str().unwrap().parse().unwrap();
    let start = SystemTime::UNIX_EPOCH + Duration::from_nanos(start.as_nanosecond() as u64);
    let mut counts = [0; EXPECTED.len()];
    for (at, records) in &endpoint.seen().arrivals {
        counts[(at.duration_since(start).unwrap_or_default().as_secs() as usize).min(EXPECTED.len() - 1)] += records;
    }
    println!("{driver}: {counts:?} on the wire, for {EXPECTED:?}");
    for seconds in 1..=EXPECTED.len() {
        let [sent, due] = [counts, EXPECTED].map(|each| each[..seconds].iter().sum::<u64>());
        assert!(sent <= due + 1, "{counts:?}");
    }
    assert_eq!((counts.iter().sum::<u64>(), number(&result, "total_messages")), (14_000, 14_000.0));
    assert_eq!(of_segments(&result, "target_rate"), json!([1000.0, 3000.0, 0.0, 1000.0]));
    assert_eq!(of_segments(&result, "start_s"), json!([0.0, 1.0, 5.0, 6.0]));
    assert!(result["segments"][2]["p99_us"].is_null() && number(&result, "segments/1/p99_us") > 0.0);
}

fn zipf_keys_fit_their_distribution(driver: &'static str) {
    const MESSAGES: f64 = 50_000.0;
    // With 99 degrees of freedom, chance exceeds this once in a thousand times. The seed is fixed.
    const MOST_CHI_SQUARE: f64 = 148.2;
    for (flags, exponent) in [("--key-pattern zipf", 1.0), ("--key-pattern zipf --zipf-exponent 1.3", 1.3), ("", 0.0)] {
        let endpoint = StandIn::start(Script::default());
        Desk::driving(driver)
            .measure(&format!("-b {} -n {MESSAGES} -c 5000 -s 1 --keys 100 {flags}", endpoint.address));
        let (counts, weight) = (endpoint.seen().key_counts.clone(), |rank: u32| f64::from(rank).powf(-exponent));
        let expected = |rank| MESSAGES * weight(rank) / (1..=100).map(weight).sum::<f64>();
        let chi_square: f64 = counts
            .values()
            .zip(1..)
            .map(|(count, rank)| (*count as f64 - expected(rank)).powi(2) / expected(rank))
            .sum();
        println!("{driver}, exponent {exponent}: chi-square {chi_square:.1}");
        assert!(counts.len() == 100 && chi_square < MOST_CHI_SQUARE, "{flags}: {chi_square}");
    }
}

fn records_carry_the_headers_and_the_files_lines(driver: &'static str) {
    let (desk, lines) =
        (Desk::driving(driver), [r#"{"id": 1}"#, r#"{"city": "Zürich", "note": "long enough for a stamp"}"#]);
    let (_broker, address) = desk.broker("");
    std::fs::write(desk.path("events"), format!("\u{feff}{}\r\n\r\n{}  \r\n", lines[0], lines[1])).unwrap();
    let load = format!("-b {address} -t t -n 10 --payload-lines events --headers 3 --header-size 7 --compression lz4");
    assert_eq!(desk.measure(&load)["total_bytes"], 5 * lines.concat().len());
    let records = committed_records(&address, "t");
    let payloads: BTreeSet<_> = records.iter().map(|record| record.payload().unwrap()).collect();
    assert_eq!((records.len(), payloads), (10, lines.map(str::as_bytes).into()));
    for record in &records {
        let headers = record.headers().unwrap().iter().map(|header| (header.key, header.value.unwrap().len()));
        assert_eq!(Vec::from_iter(headers), [("header-0", 7), ("header-1", 7), ("header-2", 7)]);
    }
    let checked = desk.measure(&format!("{load} -m round-trip --validate"));
    assert!(checked["total_messages"] == 10 && checked["integrity"]["corrupt"] == 0);
}

with_each_driver!(
    a_ramp_is_never_ahead_of_its_schedule_and_sends_all_of_it,
    zipf_keys_fit_their_distribution,
    records_carry_the_headers_and_the_files_lines,
);

#[test]
fn the_shards_of_a_schedule_with_transactions_add_up_exactly() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    let start = jiff::Timestamp::now() + Duration::from_secs(4);
    let load = format!(
        "-b {address} -t t -w 0 -s 40 --rate-schedule 100-400:2s,100:1s --transaction-size 20 --abort-share 10% --validate"
    );
    let shard = |index| desk.start(&format!("{load} --start-at {start} --shard {index}/3 --json-output {index}.json"));
    [0, 1, 2].map(shard).into_iter().for_each(|shard| drop(shard.ends_with(0)));
    let merged = desk.start("merge 0.json 1.json 2.json --json-output result.json").ends_with(0).result();
    let sent = ["total_messages", "transactions/aborted_messages", "unsent_messages"].map(|path| number(&merged, path));
    assert_eq!((sent.iter().sum::<f64>(), committed_records(&address, "t").len() as f64), (600.0, sent[0]));
    assert_eq!(number(&merged, "segments/0/messages") + number(&merged, "segments/1/messages"), sent[0]);
    assert!((number(&merged, "segments/0/target_rate") - 250.0).abs() < 1e-6);
    assert_eq!(merged["latency"]["commit"]["count"], merged["transactions"]["committed"]);
}

#[test]
fn the_command_on_a_page_gives_the_same_workload() {
    let desk = Desk::new();
    std::fs::write(desk.path("events"), "one\ntwo\n").unwrap();
    let load = "--rate-schedule 10-20:1s --payload-lines events --key-pattern zipf --headers 2 --transaction-size 5 \
        --transaction-time 1s --abort-share 20% --assignor uniform --consumer-delay 1ms";
    let result = desk.measure(&format!("--nodes 1 -m round-trip {load}"));
    let line = chronik_dashboards::command_line(&serde_json::from_value(result.clone()).unwrap());
    let words = shlex::split(&line).unwrap();
    let repeated = desk.start_with("--dry-run", |command| _ = command.args(&words[1..])).ends_with(0).stdout;
    assert_eq!(serde_json::from_str::<Value>(&repeated).unwrap(), result["workload"]);
}

#[test]
fn a_pause_at_the_end_is_waited_out() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    desk.measure(&format!("-b {address} -n 100"));
    for mode in ["produce", "consume", "metadata"] {
        let began = std::time::Instant::now();
        let result = desk.measure(&format!("-b {address} -m {mode} --rate-schedule 20:500ms,0:2s"));
        assert!(began.elapsed() >= Duration::from_millis(2500) && result["total_messages"] == 10, "{mode}");
    }
}

#[test]
fn what_makes_no_sense_is_refused() {
    let desk = Desk::new();
    for (name, content) in [("blank", &b" \n\n"[..]), ("packed", b"\x1f\x8b\x08\0\0")] {
        std::fs::write(desk.path(name), content).unwrap();
    }
    for (flags, words) in [
        ("--rate-schedule 10k", "RATE:TIME"),
        ("--rate-schedule 1:1s --rate-limit 5", "cannot be used with"),
        ("--rate-schedule 0:5s,9:5s -d 2", "sends nothing within"),
        ("--keys 5 --key-pattern none", "draws different keys"),
        ("--key-pattern zipf --keys 0", "--keys cannot be 0"),
        ("--zipf-exponent 2", "Add --key-pattern zipf"),
        ("--header-size 5", "Add --headers"),
        ("--headers 100 --header-size 1MiB", "1 MiB of headers"),
        ("--payload-lines blank", "has no line"),
        ("--payload-lines packed", "is not text"),
        ("--payload-lines blank -s 5", "cannot be used with"),
    ] {
        desk.start(&format!("--dry-run -b 127.0.0.1:1 {flags}")).ends_with(2).says(&[words]);
    }
    desk.start("capacity --dry-run -b 127.0.0.1:1 --rate-schedule 1:1s")
        .ends_with(2)
        .says(&["chooses the rate itself"]);
}

//! Large batches without keys, whose records the native producer sends from a file, and a leader from its log.

use std::collections::BTreeSet;

use serde_json::json;

use crate::clients;
use crate::harness::{Desk, names_in, number, over_intervals};
use crate::proxy::{self, Fault};
use crate::wire::Client;

const LOAD: &str = "--driver native --key-pattern none --batch-size 200KiB --linger-ms 500 -s 1000 -c 2000";

/// With librdkafka, which is told to verify each batch.
fn assert_holds(desk: &Desk, target: &str, count: u64) {
    let read = desk.measure(&format!("{target} --driver rdkafka -m consume -X check.crcs=true -n {count}"));
    let found = [&read["total_messages"], &read["total_bytes"], &read["failed_messages"]];
    assert_eq!(found, [&json!(count), &json!(count * 1000), &json!(0)], "{target}");
}

#[test]
fn another_client_reads_what_was_sent_however_it_was_sent() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    for (number, flags) in [
        "-p 1",
        "-p 3 --headers 2",
        "-p 1 --acks all --idempotent -X send.buffer.bytes=4096",
        "-p 2 --acks all --transaction-size 1000",
        "-p 2 --like java",
        "-p 1 --like java --topic-config max.message.bytes=50000",
    ]
    .into_iter()
    .enumerate()
    {
        let target = format!("-b {address} -t topic{number}");
        let written = desk.measure(&format!("{target} {LOAD} {flags} -n 5003"));
        assert_eq!([&written["total_messages"], &written["total_bytes"]], [&json!(5003), &json!(5_003_000)], "{flags}");
        assert_holds(&desk, &target, 5003);
    }
}

#[test]
fn prepared_payloads_repeat_only_after_megabytes() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    desk.measure(&format!("-b {address} -t t -p 1 {LOAD} -c 20000 -n 20000"));
    let distinct = BTreeSet::from_iter(clients::payloads(&address, "t", 20_000)).len();
    // Payloads that are encoded for each batch never repeat.
    assert!((8000..15_000).contains(&distinct), "{distinct}");
}

#[test]
fn they_pass_through_tls() {
    let result = Desk::new().measure(&format!("--nodes 1 --security tls -p 1 {LOAD} -n 5000"));
    assert_eq!([&result["total_messages"], &result["failed_messages"]], [&json!(5000), &json!(0)]);
}

#[test]
fn they_need_no_file() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    let script = format!("ulimit -f 2000; exec \"$0\" -b {address} -t t -p 1 -w 0 {LOAD} -n 3000");
    let mut shell = std::process::Command::new("sh");
    let ended = shell.args(["-c", &script, env!("CARGO_BIN_EXE_chronik-bench")]).current_dir(desk.path("")).output();
    assert!(ended.as_ref().unwrap().status.success(), "{ended:?}");
    assert_holds(&desk, &format!("-b {address} -t t"), 3000);
}

#[test]
fn one_that_is_sent_again_is_stored_once() {
    let desk = Desk::new();
    let (_broker, front) = proxy::broker_behind(&desk, Fault::Sever(5));
    let result = desk.measure(&format!("-b {front} -t t -p 1 {LOAD} --acks all --idempotent -n 6000"));
    assert!(over_intervals(&result, "retries") >= 1.0 && number(&result, "total_messages") == 6000.0);
    assert_eq!(Client::to(&front.to_string()).offset_at(-1), 6000);
}

#[test]
fn messages_that_come_slowly_keep_their_own_timestamps() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    desk.measure(&format!("-b {address} -t t -p 1 {LOAD} --payload-pattern text --rate-limit 500 -n 200"));
    let records = Client::to(&address).read(0).unwrap();
    let timestamps: Vec<_> = records.iter().map(|(_, timestamp, _)| *timestamp).collect();
    assert!(records.len() == 200 && timestamps.is_sorted(), "{timestamps:?}");
    assert!(BTreeSet::from_iter(&timestamps).len() > 5, "{timestamps:?}");
}

#[test]
fn followers_get_large_batches_byte_for_byte() {
    let desk = Desk::new();
    let cluster = desk.cluster("--nodes 3");
    let topic = "-t t -p 2 --replication-factor 3 --topic-config min.insync.replicas=3";
    desk.measure(&format!("-b {} {topic} {LOAD} --acks all -n 10000", cluster.servers));
    let logs = [1, 2, 3].map(|node| {
        let folder = desk.path(&format!("cluster/node-{node}/data/partitions"));
        let own = BTreeSet::from_iter(names_in(&folder).into_iter().filter(|name| name.starts_with("t-")));
        Vec::from_iter(own.iter().map(|name| std::fs::read(folder.join(name).join(format!("{:020}.log", 0))).unwrap()))
    });
    assert!(logs[0].iter().map(Vec::len).sum::<usize>() > 10_000_000);
    assert!(logs[0] == logs[1] && logs[0] == logs[2]);
}

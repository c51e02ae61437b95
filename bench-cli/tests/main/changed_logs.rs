//! Reading logs that have been damaged, truncated or compacted.

use std::path::PathBuf;

use chronik_wire::batch;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Desk, free_port, names_in, number, warns, with_each_driver};
use crate::proxy::{self, Fault};

const MAGIC_AT: usize = 16;

/// The one segment of topic `t`, and where each of its batches begins.
fn segment(desk: &Desk) -> (PathBuf, Vec<u8>, Vec<usize>) {
    let folder = names_in(desk.path("data/partitions")).into_iter().find(|name| name.starts_with("t-0")).unwrap();
    let path = desk.path(&format!("data/partitions/{folder}/00000000000000000000.log"));
    let bytes = std::fs::read(&path).unwrap();
    let first =
        (0..bytes.len()).find(|at| batch::Batch::read(&bytes[*at..]).is_ok_and(|one| one.check_crc().is_ok())).unwrap();
    let sizes = batch::split(&bytes[first..]).map(|one| one.unwrap().header.size_bytes);
    let starts = sizes.scan(first, |at, size| Some(std::mem::replace(at, *at + size))).collect();
    (path, bytes, starts)
}

fn a_damaged_batch_is_one_failure_and_an_end(driver: &'static str) {
    for place in [100, MAGIC_AT] {
        let desk = Desk::driving(driver);
        let (_broker, address) = desk.broker("--broker-config num.partitions=1");
        desk.measure(&format!("-b {address} -t t -n 20 -c 1 -s 100"));
        let (path, mut bytes, starts) = segment(&desk);
        bytes[starts[10] + place] ^= 1;
        std::fs::write(path, bytes).unwrap();
        let result =
            desk.start_run(&format!("-b {address} -t t -m consume -n 20 --max-failures 0")).ends_with(1).result();
        assert_eq!((&result["total_messages"], &result["errors"]), (&json!(10), &json!({ "CORRUPT_MESSAGE": 1 })));
        assert!(warns(&result, "unreadable") && !warns(&result, "topic_drained"));
    }
}

fn a_batch_of_an_unknown_format_is_one_failure_and_an_end(driver: &'static str) {
    let desk = Desk::driving(driver);
    let (_broker, front) = proxy::broker_behind(&desk, Fault::UnknownFormat(10));
    desk.measure(&format!("-b {front} -t t --create-topic -p 1 -n 20 -c 1 -s 100"));
    let result = desk.start_run(&format!("-b {front} -t t -m consume -n 20 --max-failures 0")).ends_with(1).result();
    assert_eq!((&result["total_messages"], &result["errors"]), (&json!(10), &json!({ "CORRUPT_MESSAGE": 1 })));
}

fn what_compaction_removed_is_not_lost(driver: &'static str) {
    let topic =
        "--nodes 1 -p 1 --topic-config cleanup.policy=compact --topic-config segment.ms=500 --key-pattern fixed";
    let result = Desk::driving(driver)
        .measure(&format!("{topic} --validate -m round-trip --rate-limit 500 --backlog 2500KiB -d 1"));
    assert!(
        result["integrity"]["lost"] == 0 && number(&result, "integrity/unverified") > 0.0,
        "{}",
        result["integrity"]
    );
}

fn a_consumer_counts_its_fetches_and_its_throttling(driver: &'static str) {
    let desk = Desk::driving(driver);
    let (_broker, front) = proxy::broker_behind(&desk, Fault::ThrottleFetches(7));
    let written = desk.measure(&format!("-b {front} -n 200 -c 1"));
    let result = desk.measure(&format!("-b {front} -m consume -n 200"));
    assert!(warns(&result, "throttled") && !warns(&written, "throttled"));
    assert_eq!(crate::harness::over_intervals(&result, "throttled_ms") % 7.0, 0.0);
    assert!(number(&result, "traffic/wire_bytes_received") > number(&written, "traffic/batch_bytes"));
    assert!(number(&result, "traffic/requests") >= 1.0 && number(&result, "traffic/wire_bytes_sent") > 0.0);
}

fn messages_that_were_read_and_then_truncated_are_lost(driver: &'static str) {
    let desk = Desk::driving(driver);
    let listener = format!("--listeners 127.0.0.1:{} --broker-config num.partitions=1", free_port());
    let (broker, address) = desk.broker(&listener);
    let mut run = desk.start_run(&format!("-b {address} -t t --validate -s 100 -c 1 --rate-limit 50 -n 400"));
    run.until_it_says("[   2 s]");
    broker.stops_on(Signal::TERM, 0);
    let (path, bytes, starts) = segment(&desk);
    std::fs::write(path, &bytes[..starts[10]]).unwrap();
    let _broker = desk.broker(&listener);
    let found = run.ends_with(1).result()["integrity"].clone();
    let stored = segment(&desk).2.len() as f64;
    assert!(stored < 390.0 && number(&found, "lost") == 400.0 - stored, "{stored} are stored: {found}");
}

with_each_driver!(
    messages_that_were_read_and_then_truncated_are_lost,
    a_damaged_batch_is_one_failure_and_an_end,
    a_batch_of_an_unknown_format_is_one_failure_and_an_end,
    what_compaction_removed_is_not_lost,
    a_consumer_counts_its_fetches_and_its_throttling,
);

#[test]
fn after_a_truncation_the_native_reader_resumes_where_the_logs_diverge() {
    // The log grows back beyond the reader's offset, or it does not.
    for added in [80, 20] {
        let (desk, reading) = (Desk::new(), Desk::driving("native"));
        let listener = format!("--listeners 127.0.0.1:{} --broker-config num.partitions=1", free_port());
        let (broker, address) = desk.broker(&listener);
        desk.measure(&format!("-b {address} -t t -n 100 -c 1 -s 100"));
        let mut reader = reading.start_run(&format!("-b {address} -t t -m consume -n {}", 100 + added));
        reader.until_it_says("[   2 s]");
        drop(broker);
        let (path, bytes, starts) = segment(&desk);
        std::fs::write(path, &bytes[..starts[50]]).unwrap();
        // At another address, so that the reader sees nothing until the log has its new records.
        let (broker, elsewhere) = desk.broker("");
        desk.measure(&format!("-b {elsewhere} -t t -n {added} -c 1 -s 1000"));
        broker.stops_on(Signal::TERM, 0);
        let _broker = desk.broker(&listener);
        let result = reader.ends_with(0).result();
        assert_eq!([&result["total_messages"], &result["total_bytes"]], [100 + added, 100 * 100 + added * 1000]);
    }
}

//! What only the native driver has to get right, because librdkafka does it for the other one.

use chronik_wire::codec::Codec;
use serde_json::json;

use crate::clients;
use crate::harness::{Desk, eventually, number, over_intervals, warns};
use crate::proxy::{self, Fault};
use crate::stand_in::{Script, StandIn};

fn desk() -> Desk {
    Desk::driving("native")
}

#[test]
fn what_it_lacks_is_refused_with_the_other_drivers_name() {
    let desk = desk();
    for (flags, cause) in [
        ("-X socket.keepalive.enable=true", "`socket.keepalive.enable`"),
        ("-X queued.min.messages=5 -m consume", "`queued.min.messages`"),
        ("-m metadata", "only produces and consumes"),
    ] {
        desk.start_run(&format!("-b 127.0.0.1:1 {flags}")).ends_with(2).says(&[cause, "--driver rdkafka"]);
    }
}

#[test]
fn a_setting_that_it_cannot_keep_is_refused() {
    let start = |flags| desk().start_run(&format!("-b 127.0.0.1:1 {flags}")).ends_with(2);
    start("-s 1001 -X message.max.bytes=1000").says(&["1001 bytes does not fit `message.max.bytes`"]);
    start("-X fetch.max.bytes=1MiB").says(&["`fetch.max.bytes` cannot be `1MiB`", "no unit"]);
}

#[test]
fn each_form_of_a_result_names_the_driver() {
    let (endpoint, desk) = (StandIn::start(Script::default()), Desk::new());
    for driver in ["native", "rdkafka"] {
        let run = format!("-b {} -n 10 --driver {driver} --csv-output {driver}.csv", endpoint.address);
        std::fs::write(desk.path(&format!("{driver}.txt")), desk.start_run(&run).ends_with(0).stdout).unwrap();
    }
    for form in ["csv", "txt"] {
        let mut comparing = desk.start(&format!("compare native.{form} rdkafka.{form}"));
        comparing.until_it_says("driver is native against");
    }
}

#[test]
fn a_commit_that_is_refused_is_a_warning() {
    let (desk, other) = (desk(), Desk::new());
    let (_broker, address) = desk.broker("");
    desk.measure(&format!("-b {address} -n 10"));
    let group = format!("-b {address} -m consume --consumer-group g --disable-auto-commit");
    other.measure(&format!("-b {address} -t long -n 1000"));
    let _member = other.start_run(&format!("{group} -t long --rate-limit 1 -d 0")).until_measuring();
    let read = |group| desk.measure(&format!("-b {address} -m consume -n 10 --consumer-group {group}"));
    assert!(warns(&read("g"), "not_committed") && !warns(&read("free"), "not_committed"));
}

#[test]
fn running_out_of_files_is_called_that() {
    let desk = desk();
    let cluster = desk.cluster("");
    let script =
        format!("ulimit -n 128; exec \"$0\" -b {} --driver native -n 40 -c 40 --producers 40 -w 0", cluster.servers);
    let mut shell = std::process::Command::new("sh");
    let ended = shell.args(["-c", &script, env!("CARGO_BIN_EXE_chronik-bench")]).current_dir(desk.path("")).output();
    let said = String::from_utf8(ended.unwrap().stderr).unwrap();
    assert!(said.contains("`ulimit -n`") && !said.contains("could not be reached"), "{said}");
}

#[test]
fn the_settings_that_it_has_take_effect() {
    let delay = std::time::Duration::from_millis(50);
    let endpoint = StandIn::start(Script { delay, error: Some((0..1, 19)), ..Script::default() });
    let settings = "-X max.in.flight=1 -X retries=0 -X client.id=mine --batch-size 1 --key-pattern fixed";
    let result = desk().measure(&format!("-b {} -n 10 -c 10 {settings}", endpoint.address));
    assert_eq!((endpoint.seen().most_unacknowledged, &result["errors"]), (1, &json!({ "NOT_ENOUGH_REPLICAS": 1 })));
    assert!(result["workload"]["producer_settings"]["retries"] == "0" && result["tool"]["client"] == "native");
    assert_eq!(result["workload"]["producer_settings"]["pacing.interval.us"], "150");
}

#[test]
fn messages_that_share_a_wake_up_show_their_lateness() {
    let endpoint = StandIn::start(Script::default());
    let load = "--rate-limit 10000 -c 5000 -n 3000 -s 10 -X pacing.interval.us=1000";
    let result = desk().measure(&format!("-b {} {load}", endpoint.address));
    assert_eq!(result["total_messages"], 3000);
    assert_eq!(result["workload"]["producer_settings"]["pacing.interval.us"], "1000");
    let lateness_us = number(&result, "latency/lateness/p50_us");
    assert!(lateness_us >= 400.0 && number(&result, "latency_p50_us") >= lateness_us, "{}", result["latency"]);

    let refused =
        |desk: Desk, value| desk.start_run(&format!("-b 127.0.0.1:1 -X pacing.interval.us={value}")).ends_with(2);
    refused(desk(), "1ms").says(&["`pacing.interval.us` cannot be `1ms`", "from 0 to 1000"]);
    refused(Desk::driving("rdkafka"), "0").says(&["only --driver native"]);
    desk().start_run("-b 127.0.0.1:1 -X pacing.interval.ms=0").ends_with(2).says(&["adds `pacing.interval.us`"]);
}

#[test]
fn each_codec_reaches_the_wire() {
    for codec in Codec::ALL {
        let endpoint = StandIn::start(Script::default());
        let load = format!("-b {} -n 200 --compression {codec:?} --payload-pattern zeros", endpoint.address);
        let (result, seen) = (desk().measure(&load), endpoint.seen());
        assert!(seen.codecs.iter().all(|seen| *seen == codec) && !warns(&result, "not_compressed"), "{codec:?}");
        assert_eq!(seen.value_bytes, 200 * 1024);
        assert_eq!(seen.batch_bytes.iter().sum::<usize>() < 50 * 1024, codec != Codec::None);
    }
}

#[test]
fn both_drivers_store_the_same_messages_and_read_each_others() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("--broker-config num.partitions=3");
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let load = format!("-n 300 --size-distribution 0=1,100=5,20KiB=1 --payload-pattern text --compression {codec}");
        let [ours, theirs] = [("native", "rdkafka"), ("rdkafka", "native")].map(|(writer, reader)| {
            let topic = format!("{writer}-{codec}");
            let written = desk.measure(&format!("-b {address} -t {topic} --driver {writer} {load}"));
            let read = desk.measure(&format!("-b {address} -t {topic} --driver {reader} -m consume -n 300"));
            assert_eq!([&read["total_messages"], &read["total_bytes"]], [&json!(300), &written["total_bytes"]]);
            let mut payloads = clients::payloads(&address, &topic, 300);
            payloads.sort();
            payloads
        });
        assert!(ours == theirs, "{codec}");
    }
}

#[test]
fn lost_answers_make_copies_unless_it_is_idempotent() {
    for is_idempotent in [false, true] {
        let desk = desk();
        let (_broker, front) = proxy::broker_behind(&desk, Fault::Sever(20));
        let flag = if is_idempotent { "--idempotent" } else { "" };
        let load = format!("-b {front} --validate --acks all {flag} -n 2000 -c 50 -s 100 --batch-size 1000");
        let result = desk.measure(&load);
        let found = |name: &str| number(&result, &format!("integrity/{name}"));
        assert_eq!([found("acknowledged"), found("lost"), found("unverified")], [2000.0, 0.0, 0.0]);
        assert_eq!(found("duplicated") + found("reordered") == 0.0, is_idempotent, "{}", result["integrity"]);
        assert!(over_intervals(&result, "retries") >= 5.0);
    }
}

#[test]
fn an_idempotent_producer_goes_on_after_a_batch_that_was_refused() {
    let limit = "--topic-config max.message.bytes=5000 --size-distribution 100=30,9000=1 --batch-size 1";
    let result = desk().measure(&format!("--nodes 1 -p 1 --validate --acks all --idempotent -n 300 -c 8 {limit}"));
    let refused = number(&result, "errors/MESSAGE_TOO_LARGE");
    assert!(refused > 0.0 && refused == number(&result, "failed_messages"));
    let clean = json!({ "acknowledged": 300 - refused as u64, "lost": 0, "duplicated": 0, "reordered": 0, "corrupt": 0, "unverified": 0 });
    assert_eq!(result["integrity"], clean);
}

#[test]
fn an_answer_that_makes_no_sense_is_a_retry() {
    let wrong_id = b"\0\0\0\x0c\x7f\0\0\0\0\0\0\0\0\0\0\0";
    for garbage in [&b"\0\0\0\0"[..], b"\0\0\0\x05\0\0\0\x01\xff", wrong_id, b"HTTP/1.1 400 Bad Request\r\n"] {
        let endpoint = StandIn::start(Script { garbage: Some(garbage), ..Script::default() });
        let result = desk().measure(&format!("-b {} -n 3 -c 1 --request-timeout-ms 1000", endpoint.address));
        assert!(result["total_messages"] == 3 && over_intervals(&result, "retries") >= 1.0, "{garbage:?}");
    }
}

#[test]
fn records_under_a_wrong_checksum_are_failures() {
    let desk = desk();
    let (_broker, front) = proxy::broker_behind(&desk, Fault::Corrupt);
    let stamped = [b"\xc7CB1".as_slice(), &[0; 60]].concat();
    std::fs::write(desk.path("payload"), stamped).unwrap();
    desk.measure(&format!("-b {front} -n 20 -c 1 --payload-file payload"));
    let result = desk.measure(&format!("-b {front} -m consume -n 20"));
    assert_eq!((&result["total_messages"], &result["errors"]), (&json!(19), &json!({ "CORRUPT_MESSAGE": 1 })));
}

#[test]
fn a_consumer_that_retention_has_passed_goes_on_from_the_start() {
    let desk = desk();
    let cluster = desk.cluster("--nodes 1 --broker-config log.dir.max.bytes=4000000");
    let topic = format!("-b {} -t t", cluster.servers);
    desk.measure(&format!("{topic} -n 10"));
    let reading = Desk::driving("native");
    let slow = "-m consume -c 1 --rate-limit 100 -n 500 -X max.partition.fetch.bytes=1";
    let consumer = reading.start_run(&format!("{topic} {slow}")).until_measuring();
    let writer = desk.start_run(&format!("{topic} -d 0 --rate-limit 5000")).until_measuring();
    eventually("retention", || (clients::offsets(&cluster.servers, "t").0 > 1000).then_some(()));
    assert_eq!(consumer.ends_with(0).result()["total_messages"], 500);
    drop(writer);
}

#[test]
fn many_topics_subscriptions_and_a_backlog_are_read_back() {
    let shape = "--topics 2 -p 3 --producers 2 --subscriptions 2 --consumers 4 --backlog 1MiB --rate-limit 2000 -d 1";
    let result = desk().measure(&format!("--nodes 2 -m round-trip --validate {shape}"));
    assert_eq!(result["integrity"]["acknowledged"], result["total_messages"]);
    assert_eq!(number(&result, "latency/end_to_end/count"), 2.0 * number(&result, "total_messages"));
    assert!(number(&result, "backlog/drained_s") >= number(&result, "backlog/built_s"));
}

#[test]
fn a_broker_that_cannot_be_read_says_so() {
    let endpoint = StandIn::start(Script::default());
    desk().start_run(&format!("-b {} -m consume", endpoint.address)).ends_with(3).says(&["does not serve"]);
}

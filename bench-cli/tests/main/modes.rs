//! Each mode against real nodes.

use serde_json::json;

use crate::clients;
use crate::harness::{Desk, eventually, number, seconds, warns, with_each_driver};

fn intact(acknowledged: f64) -> serde_json::Value {
    json!({ "acknowledged": acknowledged as u64, "lost": 0, "duplicated": 0, "reordered": 0, "corrupt": 0, "unverified": 0 })
}

fn what_is_produced_is_stored_and_can_be_consumed_twice(driver: &'static str) {
    let desk = Desk::driving(driver);
    let cluster = desk.cluster("");
    let (servers, mut total) = (&cluster.servers, 0.0);
    for flags in ["", "--create-topic --acks all"] {
        let result = desk.measure(&format!("-b {servers} -t t -c 128 -s 256 -d 1 {flags}"));
        total += number(&result, "total_messages");
        assert_eq!([&result["failed_messages"], &result["control_plane"]["snapshots_created"]], [0, 0]);
        assert_eq!(
            [&result["workload"]["partitions"], &result["workload"]["replication_factor"], &result["target"]["nodes"]],
            [3; 3]
        );
        assert!(
            result["control_plane"]["elections"].is_u64()
                && result["target"]["settings"]["log.flush.before.ack"] == "true"
        );
    }
    eventually("the end offsets to add up", || (clients::offsets(servers, "t") == (0, total as i64)).then_some(()));
    for flags in ["-w 30", "-c 1"] {
        let result = desk.measure(&format!("-b {servers} -t t -m consume -d 1h {flags}"));
        assert_eq!((number(&result, "total_messages"), number(&result, "message_size")), (total, 256.0));
        assert!(warns(&result, "topic_drained") && !warns(&result, "group_kept") && result["complete"] == true);
        assert!(result["latency_p50_us"].is_u64() && result["latency_p50_us"] == result["latency"]["poll"]["p50_us"]);
        assert!(number(&result, "intervals/0/messages") > 0.0 || seconds(&result) > 1.0);
    }
}

fn a_named_group_goes_on_from_what_it_committed(driver: &'static str) {
    let desk = Desk::driving(driver);
    let (_broker, address) = desk.broker("--broker-config num.partitions=4");
    desk.measure(&format!("-b {address} -t t -n 1000"));
    let consume = |flags| desk.measure(&format!("-b {address} -t t -m consume --consumer-group g {flags}"));
    assert_eq!(consume("-n 100 --disable-auto-commit")["total_messages"], 100);
    assert_eq!(clients::committed(&address, "g", "t"), 0);
    let paced = consume("-n 300 -w 1 --rate-limit 200");
    assert!(paced["total_messages"] == 300 && paced["concurrency"] == 4 && seconds(&paced) >= 299.0 / 200.0);
    assert_eq!(clients::committed(&address, "g", "t"), 300);
    assert_eq!(consume("-n 5000")["total_messages"], 700);
    let empty = desk.start_run(&format!("-b {address} -t t -m consume --consumer-group g")).ends_with(3);
    assert!(warns(&empty.says(&["no message was read"]).result(), "topic_drained"));
}

fn a_round_trip_times_and_checks_only_its_own_messages(driver: &'static str) {
    let desk = Desk::driving(driver);
    let cluster = desk.cluster("");
    let other = desk
        .start(&format!(
            "-b {} -t t -m round-trip -w 0 -d 0 --rate-limit 200 --report-interval-secs 1",
            cluster.servers
        ))
        .until_measuring();
    let result = desk
        .measure(&format!("-b {} -t t -m round-trip --validate -w 500ms -n 3000 -s 32 --producers 2", cluster.servers));
    assert_eq!(
        [&result["total_messages"], &result["latency"]["end_to_end"]["count"], &result["latency"]["ack"]["count"]],
        [3000; 3]
    );
    assert_eq!(
        (&result["integrity"], &result["latency_p99_us"]),
        (&intact(3000.0), &result["latency"]["end_to_end"]["p99_us"])
    );

    let tail = desk.measure(&format!("-b {} -t t -m consume -d 3", cluster.servers));
    assert!((1.0..number(&tail, "total_messages") - 3000.0).contains(&number(&tail, "latency/end_to_end/count")));
    drop(other);
}

fn every_codec_and_the_largest_sizes_come_back_whole(driver: &'static str) {
    let desk = Desk::driving(driver);
    let cluster = desk.cluster("--nodes 1");
    for (load, count) in
        ["gzip", "snappy", "lz4", "zstd"].map(|codec| (format!("--compression {codec} --payload-pattern text"), 500))
    {
        let result = desk.measure(&format!("-b {} --validate -n {count} {load}", cluster.servers));
        assert_eq!(result["integrity"], intact(count.into()), "{load}");
    }
    assert_eq!(desk.measure("--nodes 2 --validate --acks all -n 2 -c 1 -s 64MiB")["integrity"], intact(2.0));
}

#[test]
fn metadata_mode_makes_each_node_snapshot_once_in_500_entries_and_leaves_no_topic() {
    let desk = Desk::new();
    let cluster = desk.cluster("");
    desk.measure(&format!("-b {} -t mine -n 1", cluster.servers));
    let result = desk.measure(&format!("-b {} -t mine -m metadata -n 2301 -c 8", cluster.servers));
    let entries = number(&result, "control_plane/metadata_entries");
    assert!(number(&result, "total_messages") + number(&result, "failed_messages") == 2301.0 && entries >= 2200.0);
    assert!(result["latency_max_us"] == result["latency"]["operation"]["max_us"] && !warns(&result, "snapshot_storm"));
    assert!((3.0..=3.0 * (entries / 500.0).ceil()).contains(&number(&result, "control_plane/snapshots_created")));
    for node in &cluster.nodes {
        let index = || clients::metric(node["metrics"].as_str().unwrap(), "chronik_raft_snapshot_index");
        eventually("a snapshot within 500 entries of the end", || index().filter(|index| *index >= entries - 500.0));
    }
    eventually("only the user's topic", || (clients::topics(&cluster.servers) == ["mine"]).then_some(()));
}

#[test]
fn metadata_mode_stops_at_a_refused_delete() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("--broker-config delete.topic.enable=false");
    desk.start_run(&format!("-b {address} -m metadata")).ends_with(3).says(&["delete topic", "still there"]);
    assert_eq!(clients::topics(&address).len(), 1);
}

#[test]
fn a_snapshot_for_each_entry_is_called_a_storm() {
    let result = Desk::new()
        .measure("--nodes 1 -m metadata -c 1 -n 300 --broker-config metadata.log.max.entries.between.snapshots=1");
    assert!(warns(&result, "snapshot_storm"));
}

#[test]
fn each_mode_works_on_a_cluster_that_the_run_starts() {
    for (mode, name) in [("produce", "Produce"), ("round_trip", "RoundTrip"), ("Metadata", "Metadata")] {
        let result = Desk::new().measure(&format!("--nodes 3 -m {mode} -n 200 -w 200ms"));
        assert_eq!((result["mode"].as_str(), number(&result, "total_messages")), (Some(name), 200.0));
        assert!(result["target"]["kind"] == "local" && number(&result, "resources/nodes/2/peak_memory_bytes") > 0.0);
    }
}

fn a_local_topic_is_read_round_again(driver: &'static str) {
    let result = Desk::driving(driver)
        .measure("--nodes 3 -m consume -n 30000 -w 200ms --broker-config log.dir.max.bytes=8000000");
    assert!(result["total_messages"] == 30_000 && !warns(&result, "topic_drained"));
}

#[test]
fn dedicated_controllers_serve_a_run() {
    let result = Desk::new().measure("--nodes 2 --controllers 1 --validate -n 500 -p 5");
    assert_eq!(
        [&result["target"]["nodes"], &result["workload"]["partitions"], &result["workload"]["replication_factor"]],
        [2, 5, 2]
    );
    assert_eq!((&result["integrity"], &result["resources"]["nodes"][2]["id"]), (&intact(500.0), &json!(101)));
}

#[test]
fn the_disk_budget_removes_the_oldest_records() {
    let desk = Desk::new();
    let cluster = desk.cluster("--nodes 2 --broker-config log.dir.max.bytes=4000000");
    assert_eq!(desk.measure(&format!("-b {} -t t -n 40000", cluster.servers))["total_messages"], 40_000);
    for node in &cluster.nodes {
        let size = || clients::metric(node["metrics"].as_str().unwrap(), "chronik_log_size_bytes");
        eventually("the logs to shrink", || size().filter(|bytes| *bytes <= 4e6));
    }
    eventually("the start to move", || {
        Some(clients::offsets(&cluster.servers, "t")).filter(|edges| edges.0 > 30_000 && edges.1 == 40_000)
    });
}

fn thousands_of_partitions_are_read_back(driver: &'static str) {
    // On a busy machine, a debug build can keep a message waiting for over a minute.
    let flags = "--nodes 1 -p 3000 -s 100 -n 4000 -c 1000 --validate --message-timeout-ms 120000";
    assert_eq!(Desk::driving(driver).measure(flags)["integrity"], intact(4000.0));
}

with_each_driver!(
    what_is_produced_is_stored_and_can_be_consumed_twice,
    a_named_group_goes_on_from_what_it_committed,
    a_round_trip_times_and_checks_only_its_own_messages,
    every_codec_and_the_largest_sizes_come_back_whole,
    a_local_topic_is_read_round_again,
    thousands_of_partitions_are_read_back,
);

//! Consumers that cost time, and groups whose members come and go.

use ::rdkafka::consumer::Consumer;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::clients;
use crate::harness::{Desk, eventually, number, seconds, with_each_driver};
use crate::scenarios::play;

const STEPS: &str = r#"
cluster = { nodes = 1, broker-config = { "group.consumer.session.timeout.ms" = 6000 } }
workload = { mode = "round-trip", partitions = 6, consumers = 2 }
step = [
    { at = "1s", do = "add-consumer" },
    { after = "recovery", do = "stop-consumer" },
    { after = "recovery", do = "kill-consumer" },
]
expect = { failures = 0, rebalances = 3, min-pause = "5s" }
"#;

fn causes(result: &Value) -> Vec<&str> {
    result["diagnosis"].as_array().unwrap().iter().map(|one| one["cause"].as_str().unwrap()).collect()
}

fn each(result: &Value, field: &str) -> Value {
    result["rebalances"].as_array().unwrap().iter().map(|one| one[field].clone()).collect()
}

/// A member joins, leaves, and then another dies. Its session lasts 6 s.
fn rebalanced(flags: &str) -> Value {
    let desk = Desk::new();
    let result = play(&desk, STEPS, &format!("{flags} --html-output page.html")).ends_with(0).result();
    assert!(number(&result, "rebalances/2/longest_pause_ms") >= 5000.0, "{}", result["rebalances"]);
    let events = result["control_plane"]["events"].as_array().unwrap();
    assert_eq!(events.iter().filter(|event| event["kind"] == "rebalance").count(), 3);
    assert!(causes(&result).contains(&"rebalance"), "{}", result["diagnosis"]);
    assert!(std::fs::read_to_string(desk.path("page.html")).unwrap().contains("moved 3"));
    result
}

#[test]
fn an_eager_rebalance_pauses_every_partition() {
    let result = rebalanced("-X session.timeout.ms=6000");
    assert_eq!(each(&result, "partitions_paused"), json!([6, 6, 6]));
}

#[test]
fn a_cooperative_rebalance_pauses_only_what_moves() {
    let result =
        rebalanced("--driver native -X session.timeout.ms=6000 -X partition.assignment.strategy=cooperative-sticky");
    assert_eq!(
        [each(&result, "partitions_moved"), each(&result, "partitions_paused")],
        [json!([2, 2, 3]), json!([2, 2, 3])]
    );
    assert_eq!(result["workload"]["driver"], "native");
}

#[test]
fn so_does_one_under_the_consumer_protocol() {
    let result = rebalanced("--group-protocol consumer");
    assert_eq!(
        [each(&result, "partitions_moved"), each(&result, "partitions_paused")],
        [json!([2, 2, 3]), json!([2, 2, 3])]
    );
}

#[test]
fn a_rebalance_that_an_outsider_causes_is_reported() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    desk.measure(&format!("-b {address} -t t --create-topic -p 4 -n 20000 -s 10"));
    let run = desk
        .start_run(&format!("-b {address} -t t -m consume -c 1 --consumer-group g --rate-limit 100 -d 0"))
        .until_measuring();
    let outsider = clients::consumer(&address, "g");
    outsider.subscribe(&["t"]).unwrap();
    eventually("the outsider's partitions", || outsider.poll(std::time::Duration::from_millis(50)).map(drop));
    let result = run.stops_on(Signal::INT, 0).result();
    assert_eq!(each(&result, "partitions_moved"), json!([2]));
    assert!(number(&result, "rebalances/0/longest_pause_ms") > 0.0);
}

/// Noise can only lower the rate, so only its upper bound is asserted.
fn a_delay_caps_a_consumer_and_is_diagnosed(driver: &'static str) {
    let desk = Desk::driving(driver);
    let (_broker, address) = desk.broker("");
    for (load, consumers) in
        [("round-trip --rate-limit 3000", 1.0), ("round-trip --consumers 2", 2.0), ("consume -c 1", 1.0)]
    {
        let result =
            desk.measure(&format!("-b {address} -t t --create-topic -p 8 -s 64 --consumer-delay 1ms -d 2 -m {load}"));
        let rate = number(&result, "throughput_msg_per_sec");
        println!("{driver}, {load}: {rate} a second");
        assert!(rate <= 1001.0 * consumers && result["failed_messages"] == 0, "{load}: {rate}");
        let is_saturated = rate >= 900.0 * consumers || load.contains("rate-limit");
        assert!(!is_saturated || causes(&result).contains(&"slow_consumer"), "{load}: {}", result["diagnosis"]);
    }
}

fn slow_consumers_do_not_read_on_for_ever(driver: &'static str) {
    let load =
        "--nodes 1 -m round-trip --validate --consumer-delay 100ms --rate-limit 500 -d 1 --message-timeout-ms 3000";
    let result = Desk::driving(driver).measure(load);
    assert!(result["warnings"].to_string().contains("stop --message-timeout-ms after"));
    assert!(number(&result, "total_messages") <= 10.0 * seconds(&result) + 1.0, "{}", result["integrity"]);
    assert!(result["integrity"]["lost"] == 0 && number(&result, "integrity/unverified") >= 400.0);
}

with_each_driver!(a_delay_caps_a_consumer_and_is_diagnosed, slow_consumers_do_not_read_on_for_ever);

#[test]
fn steps_with_consumers_need_no_node_command_on_a_cluster_of_ones_own() {
    let desk = Desk::new();
    let cluster = desk.cluster("");
    let result =
        play(&desk, "step = [{ do = 'add-consumer' }]", &format!("-b {}", cluster.servers)).ends_with(0).result();
    assert_eq!(each(&result, "partitions_paused"), json!([3]));
}

#[test]
fn our_broker_says_that_it_has_no_share_groups() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    for target in ["--nodes 1", &format!("-b {address}")] {
        let run = desk.start_run(&format!("{target} -m round-trip -n 10 --group-protocol share"));
        run.ends_with(2).says(&["has no share groups", "--kafka"]);
    }
}

#[test]
fn a_file_chooses_the_protocol_where_it_applies_and_a_flag_that_does_not_is_refused() {
    let desk = Desk::new();
    std::fs::write(desk.path("c"), "group.protocol=CONSUMER\nsession.timeout.ms=9000\n").unwrap();
    let resolved = |flags: &str| -> Value {
        let ended = desk.start(&format!("--dry-run -b 127.0.0.1:1 --client-config c {flags}")).ends_with(0);
        serde_json::from_str::<Value>(&ended.stdout).unwrap()["group_protocol"].clone()
    };
    let found =
        ["-m consume", "--validate --like java", "-m consume --group-protocol share", "-m consume --assign", ""]
            .map(resolved);
    assert_eq!(json!(found), json!(["consumer", "consumer", "share", null, null]));
    for (flags, words) in [
        ("--group-protocol consumer", "a run that reads"),
        ("--consumer-delay 1ms", "a run that reads"),
        ("-m consume --assign --group-protocol classic", "one or the other"),
        ("-m consume --group-protocol consumer --assignor roundrobin", "does not go with"),
    ] {
        desk.start(&format!("--dry-run -b 127.0.0.1:1 {flags}")).ends_with(2).says(&[words]);
    }
    play(&desk, "step = [{ do = 'kill-consumer' }]", "--dry-run").ends_with(2).says(&["line 1", "the last consumer"]);
}

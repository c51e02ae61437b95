//! Runs during which something breaks.

use chronik_results::Integrity;
use rustix::process::Signal;
use serde_json::json;

use crate::clients;
use crate::harness::{Desk, eventually, names_in, number, over_intervals, seconds, signal, warns, with_each_driver};
use crate::lifecycle::children_of;
use crate::proxy::{self, Fault};

fn leaders_move_when_a_node_dies_and_nothing_acknowledged_is_lost(driver: &'static str) {
    let desk = Desk::driving(driver);
    let mut cluster = desk.cluster("");
    let run = desk
        .start_run(&format!("-b {} --validate --acks all --rate-limit 500 -n 4000", cluster.servers))
        .until_measuring();
    let metrics = cluster.nodes[0]["metrics"].as_str().unwrap();
    let leader =
        eventually("a leader", || clients::metric(metrics, "chronik_raft_leader_id").filter(|id| *id > 0.0)) as i64;
    signal(cluster.pid_of(leader), Signal::KILL);
    let result = run.ends_with(0).result();
    assert_eq!(
        [&result["total_messages"], &result["integrity"]["lost"], &result["integrity"]["unverified"]],
        [4000, 0, 0]
    );
    assert!(number(&result, "control_plane/elections") >= 1.0 && number(&result, "longest_outage_ms") >= 100.0);
    assert!(result["control_plane"]["events"].as_array().unwrap().iter().any(|event| event["kind"] == "election"));
    assert!(number(&result, "control_plane/partition_leader_changes") >= 1.0);
    cluster.running.until_it_says(&format!("node {leader} ended"));
}

fn a_broker_that_dies_leaves_what_was_measured(driver: &'static str) {
    for mode in
        ["produce", "round-trip --validate", "metadata"].into_iter().take(if driver == "native" { 2 } else { 3 })
    {
        let desk = Desk::driving(driver);
        let (broker, address) = desk.broker("");
        let timeouts = "--message-timeout-ms 1000 --request-timeout-ms 1000";
        let mut run =
            desk.start_run(&format!("-b {address} -m {mode} -d 6 --rate-limit 100 {timeouts}")).until_measuring();
        run.until_it_says("[   2 s]");
        drop(broker);
        let result = run.ends_with(0).result();
        assert!(number(&result, "total_messages") > 0.0 && number(&result, "failed_messages") > 0.0, "{mode}");
        assert!(seconds(&result) >= 6.0 && result["complete"] == true && warns(&result, "counters_partial"), "{mode}");
        assert!(
            result["control_plane"]["elections"].is_null() && result["integrity"]["lost"].as_u64().unwrap_or(0) == 0,
            "{mode}"
        );
    }
}

fn an_outage_is_not_taken_for_the_end_of_the_topic(driver: &'static str) {
    let desk = Desk::driving(driver);
    let (broker, address) = desk.broker("");
    desk.measure(&format!("-b {address} -n 100"));
    let run = desk.start_run(&format!("-b {address} -m consume -d 7")).until_measuring();
    drop(broker);
    let result = run.ends_with(0).result();
    assert!(seconds(&result) >= 7.0 && !warns(&result, "topic_drained"));
}

#[test]
fn a_local_node_that_dies_is_reported_and_its_log_is_kept() {
    let desk = Desk::new();
    let mut run = desk.start_run("--nodes 3 -d 0 --rate-limit 100").until_measuring();
    signal(children_of(run.pid())[0], Signal::KILL);
    run.until_it_says("ended (");
    assert!(warns(&run.stops_on(Signal::INT, 0).says(&["logs are kept"]).result(), "node_died"));
    let kept = desk.path("tmp").join(&names_in(desk.path("tmp"))[0]);
    assert_eq!(names_in(kept.join("node-1")), ["node.log", "node.properties"]);
    let permissions = std::fs::metadata(kept.join("node-1/node.properties")).unwrap().permissions();
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&permissions) & 0o777, 0o600);
}

fn validation_catches_each_planted_fault(driver: &'static str) {
    for (fault, field, code) in
        [(Fault::Lose, "lost", 1), (Fault::Double, "duplicated", 0), (Fault::Corrupt, "corrupt", 1)]
    {
        let desk = Desk::driving(driver);
        let (_broker, front) = proxy::broker_behind(&desk, fault);
        let result =
            desk.start_run(&format!("-b {front} -m round-trip --validate -n 50 -c 1")).ends_with(code).result();
        for name in ["lost", "duplicated", "reordered", "corrupt", "unverified"] {
            assert_eq!(result["integrity"][name], u64::from(name == field), "{fault:?}: {name}");
        }
        assert_eq!([&result["total_messages"], &result["failed_messages"]], [50 - code, code], "{fault:?}");
    }
}

fn copies_that_a_new_epoch_makes_are_put_down_to_the_client(driver: &'static str) {
    let desk = Desk::driving(driver);
    let (_broker, front) = proxy::broker_behind(&desk, Fault::Gap);
    let result = desk.measure(&format!("-b {front} --validate --acks all --idempotent -p 1 -n 20 -c 3 --batch-size 1"));
    // The native producer keeps its sequence numbers, so the broker recognises the retry.
    let renumbers = driver == "rdkafka";
    let found = Integrity { acknowledged: 20, duplicated: renumbers.into(), ..Integrity::default() };
    assert_eq!((&result["integrity"], warns(&result, "renumbered")), (&json!(found), renumbers));
    assert!(
        over_intervals(&result, "retries") >= 1.0 && !result["warnings"].to_string().contains("look at the broker")
    );
}

#[test]
fn requests_behind_one_that_timed_out_do_not_wait_for_timeouts_of_their_own() {
    let desk = Desk::driving("native");
    let (_broker, front) = proxy::broker_behind(&desk, Fault::TimeOut(300));
    let flags = "--acks all -p 1 -n 20 -c 5 --batch-size 1 --request-timeout-ms 300 --message-timeout-ms 10000";
    let result = desk.measure(&format!("-b {front} {flags}"));
    assert_eq!([&result["total_messages"], &result["failed_messages"]], [20, 0]);
}

fn a_message_that_failed_counts_nowhere_else_although_it_was_stored(driver: &'static str) {
    let desk = Desk::driving(driver);
    let (_broker, front) = proxy::broker_behind(&desk, Fault::Sever(20));
    let result = desk.measure(&format!("-b {front} -m round-trip -p 1 -n 400 -c 4 -s 100 -X retries=0"));
    let (succeeded, failed) = (number(&result, "total_messages"), number(&result, "failed_messages"));
    assert!(failed > 0.0 && clients::offsets(&front.to_string(), "chronik-bench").1 as f64 > succeeded);
    assert_eq!((succeeded + failed, number(&result, "total_bytes")), (400.0, 100.0 * succeeded));
    assert_eq!([over_intervals(&result, "messages"), number(&result, "latency/end_to_end/count")], [succeeded; 2]);
}

fn what_retention_removed_is_no_lag(driver: &'static str) {
    let retention = "--topic-config retention.bytes=1048576 --topic-config segment.bytes=1048576 \
                     --broker-config log.retention.check.interval.ms=100";
    let load = "-m round-trip -p 1 -s 10k --rate-limit 1000 --backlog 20MiB -d 1";
    let result = Desk::driving(driver).measure(&format!("--nodes 1 {load} {retention}"));
    assert!(number(&result, "errors/NOT_READ_BACK") > 1000.0 && result["warnings"].to_string().contains("Retention"));
    assert!(number(&result, "backlog/drained_s") > 0.0 && !warns(&result, "backlog_not_drained"));
    assert_eq!(result["intervals"].as_array().unwrap().last().unwrap()["consumer_lag"], 0);
}

#[test]
fn a_wait_for_a_message_that_never_comes_is_announced() {
    let desk = Desk::new();
    let (_broker, front) = proxy::broker_behind(&desk, Fault::Lose);
    let run = desk.start_run(&format!("-b {front} --validate -n 1 --message-timeout-ms 5000"));
    assert_eq!(run.ends_with(1).says(&["not been read back; waiting up to 5s"]).result()["integrity"]["lost"], 1);
}

fn a_run_that_starts_just_after_a_death_waits_for_the_new_leader(driver: &'static str) {
    let desk = Desk::driving(driver);
    let cluster = desk.cluster("");
    desk.measure(&format!("-b {} -n 1", cluster.servers));
    signal(cluster.pid_of(2), Signal::KILL);
    assert_eq!(desk.measure(&format!("-b {} -n 100", cluster.servers))["total_messages"], 100);
}

#[test]
fn a_pause_of_the_generator_is_called_that() {
    let desk = Desk::new();
    let run = desk.start_run("--nodes 1 -d 0 --rate-limit 100").until_measuring();
    signal(run.pid(), Signal::STOP);
    std::thread::sleep(std::time::Duration::from_secs(1));
    signal(run.pid(), Signal::CONT);
    assert!(warns(&run.stops_on(Signal::INT, 0).result(), "generator_paused"));
}

#[test]
fn operations_that_a_signal_cuts_short_are_counted() {
    let desk = Desk::new();
    let mut run = desk.start_run("--nodes 1 -m metadata -c 4 -d 1h").until_measuring();
    signal(children_of(run.pid())[0], Signal::STOP);
    run.until_it_says("] 0 msg/s");
    assert_eq!(run.stops_on(Signal::INT, 130).result()["errors"]["ABANDONED_IN_FLIGHT"], 4);
}

with_each_driver!(
    leaders_move_when_a_node_dies_and_nothing_acknowledged_is_lost,
    a_broker_that_dies_leaves_what_was_measured,
    an_outage_is_not_taken_for_the_end_of_the_topic,
    validation_catches_each_planted_fault,
    copies_that_a_new_epoch_makes_are_put_down_to_the_client,
    a_message_that_failed_counts_nowhere_else_although_it_was_stored,
    what_retention_removed_is_no_lag,
    a_run_that_starts_just_after_a_death_waits_for_the_new_leader,
);

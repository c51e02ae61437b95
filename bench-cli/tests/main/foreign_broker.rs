//! A broker that is not ours, and offers the least that a producer needs.

use std::collections::BTreeSet;

use chronik_wire::codec::Codec;

use crate::harness::{Desk, free_port, warns, with_each_driver};
use crate::stand_in::{Script, StandIn};

fn it_is_measured_and_its_counters_are_not_observed(driver: &'static str) {
    let (endpoint, desk) = (StandIn::start(Script::default()), Desk::driving(driver));
    let ended = desk
        .start_run(&format!("-b {} -n 500 --create-topic --delete-topic-after -p 5", endpoint.address))
        .ends_with(0);
    let result = ended.result();
    assert_eq!([&result["total_messages"], &result["failed_messages"], &result["workload"]["partitions"]], [500, 0, 2]);
    for counter in ["elections", "metadata_entries", "snapshots_created", "snapshots_installed"] {
        assert!(result["control_plane"].get(counter).unwrap().is_null(), "{counter}");
    }
    for label in ["Elections:", "Snapshots:"] {
        assert!(ended.stdout.lines().any(|line| line.contains(label) && line.contains("not observed")));
    }
    assert!(warns(&result, "topic_shape") && warns(&result, "topic_kept") && result["target"]["kind"] == "external");
    assert_eq!(endpoint.seen().unserved, []);
}

fn key_patterns_reach_the_wire(driver: &'static str) {
    for (pattern, distinct) in [("random", 200), ("sequential", 200), ("fixed", 1), ("none", 1)] {
        let endpoint = StandIn::start(Script::default());
        Desk::driving(driver)
            .measure(&format!("-b {} -n 200 -s 0 --producers 2 --key-pattern {pattern}", endpoint.address));
        let keys = &endpoint.seen().keys;
        assert_eq!((keys.len(), *keys == BTreeSet::from([None])), (distinct, pattern == "none"), "{pattern}");
    }
}

#[test]
fn each_codec_reaches_the_wire_or_the_run_says_that_it_did_not() {
    for (codec, invites_every_codec) in Codec::ALL.into_iter().flat_map(|codec| [(codec, true), (codec, false)]) {
        let endpoint = StandIn::start(Script { invites_every_codec, ..Script::default() });
        let load = format!("-b {} -n 200 --compression {codec:?} --payload-pattern zeros", endpoint.address);
        let (result, seen) = (Desk::new().measure(&load), endpoint.seen());
        let is_sent = invites_every_codec || !matches!(codec, Codec::Lz4 | Codec::Zstd);
        assert_eq!((seen.codecs.contains(&codec), warns(&result, "not_compressed")), (is_sent, !is_sent), "{codec:?}");
        assert_eq!(seen.value_bytes, 200 * 1024);
    }
}

fn a_refused_write_ends_the_run_and_names_the_topic(driver: &'static str) {
    let endpoint = StandIn::start(Script { error: Some((0..u64::MAX, 29)), ..Script::default() });
    let desk = Desk::driving(driver);
    let ended = desk.start_run(&format!("-b {} -t secret -w 1h -d 1h", endpoint.address)).ends_with(3);
    assert_eq!(ended.says(&["write to topic `secret`", "TOPIC_AUTHORIZATION_FAILED"]).result()["complete"], false);
}

fn a_run_in_which_nothing_succeeds_has_no_latency(driver: &'static str) {
    let (endpoint, desk) =
        (StandIn::start(Script { error: Some((0..u64::MAX, 19)), ..Script::default() }), Desk::driving(driver));
    let ended = desk.start_run(&format!("-b {} -n 5 --message-timeout-ms 200", endpoint.address)).ends_with(3);
    let result = ended.says(&["no message succeeded"]).result();
    assert!(result["failed_messages"] == 5 && result["latency_p50_us"].is_null() && result["latency"]["ack"].is_null());
}

fn a_leader_that_cannot_be_reached_is_named(driver: &'static str) {
    let (port, desk) = (free_port(), Desk::driving(driver));
    let endpoint = StandIn::start(Script { advertised_port: Some(port), ..Script::default() });
    desk.start_run(&format!("-b {}", endpoint.address))
        .ends_with(3)
        .says(&[&format!("127.0.0.1:{port}"), "advertised.listeners"]);
}

#[test]
fn modes_that_it_cannot_serve_say_so() {
    let (endpoint, desk) = (StandIn::start(Script::default()), Desk::new());
    desk.start_run(&format!("-b {} -m metadata", endpoint.address))
        .ends_with(3)
        .says(&["create topic", "does not serve"]);
    desk.start_run(&format!("-b {} -m consume", endpoint.address)).ends_with(3).says(&["consumer group"]);
}

with_each_driver!(
    it_is_measured_and_its_counters_are_not_observed,
    key_patterns_reach_the_wire,
    a_refused_write_ends_the_run_and_names_the_topic,
    a_run_in_which_nothing_succeeds_has_no_latency,
    a_leader_that_cannot_be_reached_is_named,
);

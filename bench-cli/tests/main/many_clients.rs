//! Native clients that share threads, and the checks that this machine can hold them.

use std::fs;

use crate::harness::{Desk, number, over_intervals};

fn entries(pid: u32, folder: &str) -> Vec<std::path::PathBuf> {
    fs::read_dir(format!("/proc/{pid}/{folder}")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn over_a_thousand_producers_have_a_connection_each_and_share_a_thread_for_each_core() {
    let desk = Desk::new();
    let load = "--nodes 1 -p 2 --topics 11 --producers 100 --consumers 2 --subscriptions 2 --acks all --idempotent";
    let running = desk.start_run(&format!("{load} -m round-trip --validate --rate-limit 1100 -d 4")).until_measuring();
    let is_socket =
        |fd: &&std::path::PathBuf| fs::read_link(fd).is_ok_and(|to| to.to_string_lossy().starts_with("socket:"));
    assert!(entries(running.pid(), "fd").iter().filter(is_socket).count() >= 11 * 104);
    let names =
        entries(running.pid(), "task").into_iter().filter_map(|task| fs::read_to_string(task.join("comm")).ok());
    let (load, others): (Vec<_>, Vec<_>) = names.partition(|name| name == "load\n");
    let cores = std::thread::available_parallelism().unwrap().get();
    assert!((2..=cores.max(2)).contains(&load.len()) && others.len() < 12, "{load:?} {others:?}");

    let result = running.ends_with(0).result();
    assert_eq!(result["workload"]["driver"], "native");
    assert_eq!(number(&result, "total_messages") + number(&result, "unsent_messages"), 4400.0);
    assert_eq!(result["total_messages"], result["integrity"]["acknowledged"]);
    assert_eq!(number(&result, "latency/end_to_end/count"), 2.0 * number(&result, "total_messages"));
    assert_eq!(over_intervals(&result, "messages"), number(&result, "total_messages"));
}

#[test]
fn consumers_that_wait_for_their_turn_let_the_others_of_their_thread_read() {
    let desk = Desk::driving("native");
    let (_broker, address) = desk.broker("");
    let topic = format!("-b {address} --create-topic -p 64 -s 32 --key-pattern none");
    desk.measure(&format!("{topic} -n 64000 -c 5000"));
    let result = desk.measure(&format!("{topic} -m consume -c 64 --rate-limit 200 -n 600"));
    // Each has a poll to report once it has had its first record, of which one alone has enough for the whole run.
    assert_eq!(result["total_messages"], 600);
    assert!(number(&result, "latency/poll/count") >= 64.0, "{}", result["latency"]["poll"]["count"]);
}

#[test]
fn the_driver_of_many_clients_is_native_unless_another_is_named() {
    let desk = Desk::new();
    for (flags, driver) in [
        ("--topics 250 --producers 4", "rdkafka"),
        ("--topics 251 --producers 4", "native"),
        ("-m round-trip --topics 251 --subscriptions 2 --consumers 2", "native"),
        ("--producers 65535", "native"),
        ("--producers 1001 --driver rdkafka", "rdkafka"),
        ("--producers 1001 --like librdkafka", "rdkafka"),
    ] {
        let shown = desk.start(&format!("--dry-run {flags}")).ends_with(0).stdout;
        assert_eq!(serde_json::from_str::<serde_json::Value>(&shown).unwrap()["driver"], driver, "{flags}");
    }
    desk.start("--dry-run --topics 2 --producers 32768").ends_with(2).says(&["65,535 clients"]);
}

#[test]
fn clients_that_this_machine_cannot_hold_are_refused_before_any_topic_is_made() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    // No limit on open files or range of ports holds that many connections to one broker.
    let ended = desk.start_run(&format!("-b {address} --producers 65535 --create-topic")).ends_with(3);
    assert!(["open files", "local ports"].iter().any(|what| ended.stderr.contains(what)), "{}", ended.stderr);
    assert_eq!(crate::clients::topics(&address), [""; 0]);
}

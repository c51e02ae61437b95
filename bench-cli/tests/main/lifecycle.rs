//! Starting, stopping and cleaning up.

use std::fs;
use std::net::TcpListener;

use rustix::process::Signal;

use crate::clients;
use crate::harness::{Desk, eventually, is_running, names_in, number, signal, warns};
use crate::stand_in::{Script, StandIn};

pub(crate) fn children_of(parent: u32) -> Vec<u32> {
    let is_child = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|text| text.contains(&format!("PPid:\t{parent}\n")))
    };
    names_in("/proc").iter().filter_map(|name| name.parse().ok()).filter(is_child).collect()
}

#[test]
fn a_killed_benchmark_leaves_no_node_and_the_next_run_removes_its_folder() {
    let desk = Desk::new();
    let run = desk.start_run("--nodes 3 -d 0 --rate-limit 100").until_measuring();
    let nodes = children_of(run.pid());
    assert_eq!(nodes.len(), 3);
    signal(run.pid(), Signal::KILL);
    eventually("the nodes to end", || (!nodes.iter().any(|pid| is_running(*pid))).then_some(()));
    assert_eq!(names_in(desk.path("tmp")).len(), 1);
    desk.measure("--nodes 1 -n 1");
    assert_eq!(names_in(desk.path("tmp")), [""; 0]);
}

#[test]
fn a_signal_leaves_a_partial_result_and_nothing_else() {
    for (sent, mode) in [(Signal::INT, "produce"), (Signal::TERM, "round-trip"), (Signal::HUP, "metadata")] {
        let desk = Desk::new();
        let mut run = desk.start_run(&format!("--nodes 1 -m {mode} -d 1h --rate-limit 100"));
        run.until_it_says("[   2 s]");
        let nodes = children_of(run.pid());
        let ended = run.stops_on(sent, 130);
        let result = ended.result();
        assert!(
            result["complete"] == false
                && number(&result, "total_messages") > 0.0
                && ended.stdout.contains("(incomplete)")
        );
        assert!(!is_running(nodes[0]) && names_in(desk.path("tmp")).is_empty());
    }
}

#[test]
fn a_signal_is_the_normal_end_of_an_endless_run() {
    let (endpoint, desk) = (StandIn::start(Script::default()), Desk::new());
    let run = desk.start_run(&format!("-b {} -d 0 --rate-limit 100", endpoint.address)).until_measuring();
    assert_eq!(run.stops_on(Signal::INT, 0).result()["complete"], true);
}

#[test]
fn a_signal_in_the_warmup_measures_nothing() {
    let (endpoint, desk) = (StandIn::start(Script::default()), Desk::new());
    let run = desk.start_run(&format!("-b {} -w 1h -d 0 --rate-limit 100", endpoint.address));
    eventually("the warm-up", || (endpoint.seen().records > 0).then_some(()));
    let result = run.stops_on(Signal::INT, 130).result();
    assert!(result["complete"] == false && result["total_messages"] == 0 && result["latency_p50_us"].is_null());
}

#[test]
fn a_run_removes_only_its_own_folder_from_a_data_directory() {
    let desk = Desk::new();
    for folder in ["mine/chronik-bench-notes", "mine/node-1/data"] {
        fs::create_dir_all(desk.path(folder)).unwrap();
        fs::write(desk.path(folder).join("keep"), "x").unwrap();
    }
    let neighbour =
        desk.start("--nodes 1 --data-dir mine -w 0 -d 0 --rate-limit 10 --report-interval-secs 1").until_measuring();
    desk.measure("--nodes 1 -n 10 --data-dir mine");
    assert_eq!(names_in(desk.path("mine")).len(), 3, "a living run's folder stays");
    neighbour.stops_on(Signal::INT, 0);
    assert_eq!(names_in(desk.path("mine")), ["chronik-bench-notes", "node-1"]);
    desk.start("cluster --base-port 0 --data-dir mine").ends_with(2).says(&["node-1"]);
    assert!(desk.path("mine/node-1/data/keep").exists() && desk.path("mine/chronik-bench-notes/keep").exists());
}

#[test]
fn only_a_topic_that_the_run_created_is_deleted() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    assert_eq!(desk.measure(&format!("-b {address} -t old -n 10 --create-topic -p 2"))["workload"]["partitions"], 2);
    let again = desk.measure(&format!("-b {address} -t old -n 10 --create-topic -p 4 --delete-topic-after"));
    assert!(warns(&again, "topic_kept") && warns(&again, "topic_shape") && again["workload"]["partitions"] == 2);
    for flags in ["--create-topic", ""] {
        assert!(!warns(
            &desk.measure(&format!("-b {address} -t new -n 10 {flags} --delete-topic-after")),
            "topic_kept"
        ));
    }
    eventually("the new topic to go", || (clients::topics(&address) == ["old"]).then_some(()));
    assert_eq!(clients::offsets(&address, "old"), (0, 20));
}

#[test]
fn a_cluster_comes_back_with_its_ports_and_its_data() {
    let desk = Desk::new();
    let first = desk.cluster("--nodes 2");
    let servers = first.servers.clone();
    desk.measure(&format!("-b {servers} -t t -n 500 --acks all"));
    desk.start("cluster --base-port 0 --data-dir cluster").ends_with(2).says(&["is using it"]);
    first.running.stops_on(Signal::INT, 0);
    desk.start("cluster --base-port 0 --data-dir cluster --nodes 3").ends_with(2).says(&["--nodes 2"]);

    let second = desk.cluster("");
    assert_eq!((&second.servers, clients::offsets(&servers, "t")), (&servers, (0, 500)));
    desk.measure(&format!("-b {servers} -t t -n 100 --acks all"));
    let pids = [1, 2].map(|id| second.pid_of(id));
    drop(second);
    eventually("the nodes to end", || (!pids.iter().any(|pid| is_running(*pid))).then_some(()));

    let slow_to_end = TcpListener::bind(servers.split(',').next().unwrap()).unwrap();
    let mut after_a_crash = desk.start("cluster --base-port 0 --data-dir cluster");
    eventually("the stale file to go", || (!desk.path("cluster/cluster.json").exists()).then_some(()));
    drop(slow_to_end);
    after_a_crash.until_it_says("Serving at");
    assert_eq!((clients::offsets(&servers, "t"), clients::payloads(&servers, "t", 600).len()), ((0, 600), 600));
}

#[test]
fn a_cluster_without_a_data_directory_leaves_nothing() {
    let desk = Desk::new();
    let mut cluster = desk.start("cluster --nodes 1 --base-port 0");
    cluster.until_it_says("Serving at");
    cluster.stops_on(Signal::TERM, 0);
    assert_eq!(names_in(desk.path("tmp")), [""; 0]);
}

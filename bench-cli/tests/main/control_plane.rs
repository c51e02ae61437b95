//! The quorum's members, its snapshots and its log, on nodes that are started by hand.

use std::fs;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::clients::{metric, topics};
use crate::durability::restart;
use crate::harness::{Cluster, Desk, eventually, free_port, is_running, names_in, signal};

fn quorum(desk: &Desk, servers: &str, words: &str) -> Value {
    serde_json::from_str(&desk.start(&format!("quorum {words} -b {servers} --format json")).ends_with(0).stdout)
        .unwrap()
}

fn ids(members: &Value) -> Vec<i64> {
    members.as_array().unwrap().iter().map(|member| member["id"].as_i64().unwrap()).collect()
}

fn kill(cluster: &Cluster, id: i64) {
    signal(cluster.pid_of(id), Signal::KILL);
    eventually("the node to end", || (!is_running(cluster.pid_of(id))).then_some(()));
}

fn gauge(cluster: &Cluster, id: i64, name: &str) -> f64 {
    let address = cluster.nodes.iter().find(|node| node["id"] == id).unwrap()["metrics"].as_str().unwrap();
    eventually(name, || metric(address, &format!("chronik_raft_{name}")))
}

fn checkpoints(desk: &Desk, id: i64) -> Vec<std::path::PathBuf> {
    let folder = desk.path(&format!("cluster/node-{id}/data/quorum"));
    names_in(&folder).iter().filter(|name| name.ends_with(".checkpoint")).map(|name| folder.join(name)).collect()
}

#[test]
fn voters_change_one_at_a_time_and_never_lose_their_majority() {
    let desk = Desk::new();
    let cluster = desk.cluster("--nodes 1 --controllers 3");
    let servers = &cluster.servers;
    let refused =
        |words: &str, reason| desk.start(&format!("quorum {words} -b {servers}")).ends_with(3).says(&[reason]);
    refused("add 104 --timeout 0", "node 104 has not joined");
    refused("add 102", "a voter already");

    let own = format!("--listeners CONTROLLER://127.0.0.1:{} --node-id 104 --data-dir new", free_port());
    let start_new = || desk.start(&format!("broker --exit-with-stdin cluster/node-101/node.properties {own}"));
    let new = start_new();
    assert_eq!(ids(&quorum(&desk, servers, "add 104")["voters"]), [101, 102, 103, 104]);
    assert_eq!(quorum(&desk, servers, "move-leader 104")["leader"], 104);
    let after = quorum(&desk, servers, "remove --node-id 104");
    assert!(after["leader"] != 104 && ids(&after["voters"]) == [101, 102, 103] && ids(&after["learners"]) == [1, 104]);

    drop(new);
    let learners = || ids(&quorum(&desk, servers, "describe")["learners"]);
    eventually("the controller to be forgotten", || (learners() == [1]).then_some(()));
    let _new = start_new();
    eventually("it to join again", || (learners() == [1, 104]).then_some(()));

    quorum(&desk, servers, "move-leader 101");
    kill(&cluster, 103);
    refused("remove 102", "would lose its majority");
    assert_eq!(ids(&quorum(&desk, servers, "remove 103")["voters"]), [101, 102]);
    assert!(desk.start(&format!("quorum describe -b {servers}")).ends_with(0).stdout.contains("102  "));

    let log = fs::read_to_string(desk.path("cluster/node-101/node.log")).unwrap();
    assert!(log.contains("voted for Raft id 101 in term") && log.contains("node 104 leads the quorum"), "{log}");
}

#[test]
fn a_run_without_a_scenario_tells_of_brokers_in_sync_sets_and_voters() {
    let desk = Desk::new();
    let cluster = desk.cluster("");
    // The node that dies is the one that the run asks first.
    let [servers, dying] = [0, 2].map(|node| cluster.nodes[node]["kafka"].as_str().unwrap());
    let client: BaseConsumer = ClientConfig::new().set("bootstrap.servers", servers).create().unwrap();
    let run = desk.start_run(&format!("-b {dying} -t t --create-topic -p 4 -r 3 -d 600 --rate-limit 20 --acks all"));
    let mut run = run.until_measuring();
    let mut until_in_sync = |count| {
        eventually("the in-sync sets", || {
            let metadata = client.fetch_metadata(Some("t"), Duration::from_secs(1)).ok()?;
            let is_in_sync = metadata.topics()[0].partitions().iter().all(|partition| partition.isr().len() == count);
            (is_in_sync && metadata.brokers().len() == count).then_some(())
        });
        // Two more lines of progress give the probe a whole second to see it.
        let mut lines = || run.until_it_says(" s] ").matches(" s] ").count();
        let before = lines();
        eventually("the run to go on", || (lines() >= before + 2).then_some(()));
    };
    kill(&cluster, 3);
    until_in_sync(2);
    quorum(&desk, servers, "remove 3");
    let _node = restart(&desk, 3);
    until_in_sync(3);

    let result = run.stops_on(Signal::INT, 130).result();
    let told = |prefix: &str| {
        let events = result["control_plane"]["events"].as_array().unwrap().iter();
        let of_node = events.filter(|event| event["node"] == 3).map(|event| event["kind"].as_str().unwrap());
        of_node.filter(|kind| kind.starts_with(prefix)).collect::<Vec<_>>()
    };
    let mut in_sync = told("isr_");
    // The partitions need not all change between the same two readings.
    in_sync.dedup();
    assert_eq!(told("broker_"), ["broker_down", "broker_up"]);
    assert_eq!(in_sync, ["isr_shrink", "isr_expand"]);
    assert_eq!(told("voters_"), ["voters_changed"]);
}

#[test]
fn a_voter_that_lost_its_disk_comes_back_as_a_learner_and_can_vote_again() {
    let desk = Desk::new();
    let cluster = desk.cluster("");
    let servers = cluster.nodes[0]["kafka"].as_str().unwrap();
    desk.measure(&format!("-b {servers} -t t -n 100 --acks all"));
    kill(&cluster, 3);
    fs::remove_dir_all(desk.path("cluster/node-3/data")).unwrap();
    let mut node = restart(&desk, 3);
    node.until_it_says("serves Kafka");
    desk.start(&format!("quorum add 3 -b {servers}")).ends_with(3).says(&["earlier data directory is still a voter"]);
    quorum(&desk, servers, "remove 3");
    let after = quorum(&desk, servers, "add 3");
    assert!(ids(&after["voters"]) == [1, 2, 3] && after["learners"] == json!([]));
    kill(&cluster, 2);
    assert_eq!(
        desk.measure(&format!("-b {servers} -t u -r 2 --create-topic -n 100 --acks all"))["total_messages"],
        100
    );
}

#[test]
fn a_damaged_newest_snapshot_gives_way_to_the_older_one_and_the_log() {
    let desk = Desk::new();
    let settings = "--broker-config metadata.log.max.entries.between.snapshots=10 \
                    --broker-config metadata.log.catch.up.policy=snapshot";
    let cluster = desk.cluster(&format!("--nodes 1 {settings}"));
    for name in ["a", "b", "c"] {
        desk.measure(&format!("-b {} -t {name} -n 1", cluster.servers));
        desk.measure(&format!("-b {} -m metadata -n 20", cluster.servers));
    }
    eventually("the purge", || {
        (gauge(&cluster, 1, "purged_index") == gauge(&cluster, 1, "snapshot_index")).then_some(())
    });
    cluster.running.stops_on(Signal::INT, 0);
    let newest = checkpoints(&desk, 1).pop().unwrap();
    let mut bytes = fs::read(&newest).unwrap();
    bytes[20] ^= 1;
    fs::write(&newest, bytes).unwrap();

    let cluster = desk.cluster(settings);
    let mut found = topics(&cluster.servers);
    found.sort();
    assert_eq!(found, ["a", "b", "c"]);
    let log = fs::read_to_string(desk.path("cluster/node-1/node.log")).unwrap();
    assert!(
        ["replaying from before it", "took a snapshot", "purged the metadata log"]
            .iter()
            .all(|words| log.contains(words))
    );
}

#[test]
fn a_damaged_metadata_log_is_named_with_a_remedy_that_works() {
    let desk = Desk::new();
    let cluster = desk.cluster("");
    desk.measure(&format!("-b {} -t t -n 100 --acks all", cluster.servers));
    cluster.running.stops_on(Signal::INT, 0);
    let log = desk.path("cluster/node-2/data/quorum/00000000000000000000.log");
    let mut bytes = fs::read(&log).unwrap();
    bytes[30] ^= 1;
    fs::write(&log, bytes).unwrap();

    let ended = desk.start("cluster --base-port 0 --data-dir cluster").ends_with(3);
    let ended = ended.says(&["the metadata log is damaged", "node-2/data from a copy, or move it away"]);
    assert!(!ended.stderr.contains("--broker-config"));
    fs::rename(desk.path("cluster/node-2/data"), desk.path("damaged")).unwrap();
    let cluster = desk.cluster("");
    assert_eq!(crate::clients::offsets(&cluster.servers, "t"), (0, 100));
    quorum(&desk, &cluster.servers, "remove 2");
    assert_eq!(ids(&quorum(&desk, &cluster.servers, "add 2")["voters"]), [1, 2, 3]);
}

#[test]
fn time_and_bytes_trigger_snapshots_but_never_two_at_one_index() {
    for setting in ["max.snapshot.interval.ms=1", "max.record.bytes.between.snapshots=1"] {
        let desk = Desk::new();
        let cluster = desk.cluster(&format!("--nodes 1 --broker-config metadata.log.{setting}"));
        desk.measure(&format!("-b {} -n 1", cluster.servers));
        let is_saved = || gauge(&cluster, 1, "snapshot_index") == gauge(&cluster, 1, "applied_index");
        eventually("a snapshot of all", || is_saved().then_some(()));
        let idle = desk.measure(&format!("-b {} -d 2 --rate-limit 10", cluster.servers));
        assert_eq!(idle["control_plane"]["snapshots_created"], 0, "{setting}");
    }
}

#[test]
fn the_log_waits_for_a_follower_until_the_timeout_and_is_then_bounded() {
    for (timeout_ms, is_purged) in [(3_600_000, false), (500, true)] {
        let desk = Desk::new();
        let settings = format!(
            "--broker-config metadata.log.max.entries.between.snapshots=50 --broker-config metadata.log.purge.timeout.ms={timeout_ms}"
        );
        let cluster = desk.cluster(&format!("--nodes 1 --controllers 3 {settings}"));
        quorum(&desk, &cluster.servers, "move-leader 101");
        kill(&cluster, 103);
        desk.measure(&format!("-b {} -m metadata -c 16 -n 1000", cluster.servers));
        let leader = quorum(&desk, &cluster.servers, "describe")["leader"].as_i64().unwrap();
        if is_purged {
            let folder = desk.path(&format!("cluster/node-{leader}/data/quorum"));
            let bytes = || {
                fs::read_dir(&folder).unwrap().filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum::<u64>()
            };
            eventually("the purge", || (gauge(&cluster, leader, "purged_index") > 900.0).then_some(()));
            // The files that held the backlog go at the next purges.
            desk.measure(&format!("-b {} -m metadata -c 4 -n 200", cluster.servers));
            eventually("old files to go", || (bytes() < 30_000).then_some(()));
        } else {
            assert!(
                gauge(&cluster, leader, "snapshot_index") > 800.0 && gauge(&cluster, leader, "purged_index") < 50.0
            );
        }
        let mut follower = restart(&desk, 103);
        follower.until_it_says("is up");
        assert_eq!(gauge(&cluster, 103, "snapshots_installed_total"), f64::from(is_purged));
    }
}

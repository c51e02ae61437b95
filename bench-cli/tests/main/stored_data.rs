//! What each released format stored still opens whole.

use std::path::Path;
use std::process::Command;

use chronik_results::RunResult;
use serde_json::Value;

use crate::clients;
use crate::harness::{Cluster, Desk, eventually};
use crate::metadata_records::{EACH_KIND, entries, login_of_al, with_authorizer};
use crate::wire::Client;

fn fixture(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Whether `new` has all that `old` has.
fn holds(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(name, old)| new.get(name).is_some_and(|new| holds(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn a_result_of_format_1_loses_nothing() {
    let text = std::fs::read(fixture("result-v1.json")).unwrap();
    let result: RunResult = serde_json::from_slice(&text).unwrap();
    assert!(result.diagnosis.is_none() && result.breakdown.is_none() && chronik_results::diagnose(&result).is_none());
    assert!(holds(&serde_json::to_value(result).unwrap(), &serde_json::from_slice(&text).unwrap()));
}

/// Starts a copy of a cluster of one node, on free ports.
fn reopen(desk: &Desk, name: &str, flags: &str) -> Cluster {
    assert!(Command::new("cp").arg("-R").args([fixture(name), desk.path("cluster")]).status().unwrap().success());
    let mut layout = desk.json("cluster/layout.json").unwrap();
    for port in ["kafka_port", "internal_port", "metrics_port"] {
        layout["places"][0][port] = crate::harness::free_port().into();
    }
    std::fs::write(desk.path("cluster/layout.json"), layout.to_string()).unwrap();
    desk.cluster(&format!("--broker-config log.retention.ms=-1 {flags}"))
}

/// The fixture is one node's cluster. It has 40 messages of 32 zeros in topic `kept`, of which group
/// `readers` has committed 15, and a snapshot with a tail of metadata after it.
#[test]
fn a_cluster_directory_of_format_1_opens_whole() {
    let desk = Desk::new();
    let cluster = reopen(&desk, "cluster-v1", "");
    let servers = &cluster.servers;
    assert_eq!((clients::offsets(servers, "kept"), clients::committed(servers, "readers", "kept")), ((0, 40), 15));
    assert_eq!(clients::payloads(servers, "kept", 40), vec![vec![0; 32]; 40]);
    assert_eq!(desk.measure(&format!("-b {servers} -t kept -n 10 --validate"))["integrity"]["acknowledged"], 10);
}

/// The first release acknowledged 40 messages in `kept`, and was killed. Its segment and its metadata log each end in
/// the first part of a further write, and a snapshot is half written.
#[test]
fn a_cluster_directory_of_format_1_opens_whole_after_a_kill_in_mid_write() {
    let desk = Desk::new();
    for start in 0..2 {
        let mut cluster = match start {
            0 => reopen(&desk, "cluster-v1-killed", ""),
            _ => desk.cluster("--broker-config log.retention.ms=-1"),
        };
        let count = 40 + 10 * start;
        assert_eq!(clients::offsets(&cluster.servers, "kept"), (0, count));
        assert_eq!(clients::payloads(&cluster.servers, "kept", count as usize), vec![vec![0; 32]; count as usize]);
        desk.measure(&format!("-b {} -t kept -n 10 -s 32 --payload-pattern zeros", cluster.servers));
        cluster.stop();
    }
}

/// The fixture's snapshot and its log after that each have a record of every kind that format 3 added. Of 40 messages in
/// `t`, retention has left the last 10.
#[test]
fn a_cluster_directory_of_format_3_opens_whole() {
    let desk = Desk::new();
    let listener = "--broker-config listener.security.protocol.map=LOGIN:SASL_PLAINTEXT";
    let cluster = reopen(&desk, "cluster-v3", &format!("{} {listener}", with_authorizer()));
    assert_eq!(entries(&mut Client::to(&cluster.servers)), EACH_KIND);
    assert_eq!(clients::offsets(&cluster.servers, "t"), (30, 40));
    let login = desk.json("cluster/cluster.json").unwrap()["listeners"]["LOGIN"].as_str().unwrap().to_owned();
    assert_eq!(desk.measure(&format!("-b {login} {} -t t -n 5 -s 10", login_of_al()))["total_messages"], 5);
}

/// The fixture has checkpoints of format 2, and transaction states of format 1. In `t`, the producer `kept` has committed
/// 10 messages together with offset 7 for the group `readers`, has aborted 5, and has left 3 open, which have timed out since.
#[test]
fn a_cluster_directory_with_transactions_opens_whole() {
    let desk = Desk::new();
    let cluster = reopen(&desk, "cluster-transactions", "");
    let servers = &cluster.servers;
    eventually("the abort's marker", || (clients::offsets(servers, "t") == (0, 21)).then_some(()));
    assert_eq!((clients::committed_records(servers, "t").len(), clients::committed(servers, "readers", "t")), (10, 7));
}

#[test]
fn a_scenario_of_format_1_plays_whole() {
    let desk = Desk::new();
    std::fs::copy(fixture("scenario-v1.toml"), desk.path("s.toml")).unwrap();
    let result = desk.start("scenario s.toml --json-output result.json").ends_with(0).result();
    let (workload, scenario) = (&result["workload"], &result["scenario"]);
    assert!(
        workload["topic"] == "kept" && workload["message_size"] == 1024 && scenario["steps"][0]["operations"] == 10
    );
    assert_eq!([&scenario["steps"], &scenario["expectations"]].map(|list| list.as_array().unwrap().len()), [6, 11]);
}

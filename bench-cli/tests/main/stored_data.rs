//! What each released format stored still opens whole.

use std::path::Path;
use std::process::Command;

use chronik_results::RunResult;
use serde_json::Value;

use crate::clients;
use crate::harness::Desk;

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

/// The fixture is one node's cluster. It has 40 messages of 32 zeros in topic `kept`, of which group
/// `readers` has committed 15, and a snapshot with a tail of metadata after it.
#[test]
fn a_cluster_directory_of_format_1_opens_whole() {
    let desk = Desk::new();
    assert!(
        Command::new("cp").arg("-R").args([fixture("cluster-v1"), desk.path("cluster")]).status().unwrap().success()
    );
    let mut layout = desk.json("cluster/layout.json").unwrap();
    for port in ["kafka_port", "internal_port", "metrics_port"] {
        layout["places"][0][port] = crate::harness::free_port().into();
    }
    std::fs::write(desk.path("cluster/layout.json"), layout.to_string()).unwrap();

    let cluster = desk.cluster("--broker-config log.retention.ms=-1");
    let servers = &cluster.servers;
    assert_eq!((clients::offsets(servers, "kept"), clients::committed(servers, "readers", "kept")), ((0, 40), 15));
    assert_eq!(clients::payloads(servers, "kept", 40), vec![vec![0; 32]; 40]);
    assert_eq!(desk.measure(&format!("-b {servers} -t kept -n 10 --validate"))["integrity"]["acknowledged"], 10);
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

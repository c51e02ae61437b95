//! Scenario files as people save and type them, and their mistakes.

use serde_json::{Value, json};

use crate::harness::{Desk, Running};

fn dry_run(desk: &Desk, bytes: &[u8], flags: &str) -> Running {
    std::fs::write(desk.path("s.toml"), bytes).unwrap();
    desk.start(&format!("scenario s.toml --dry-run {flags}"))
}

fn workload(bytes: &[u8], flags: &str) -> Value {
    serde_json::from_str(&dry_run(&Desk::new(), bytes, flags).ends_with(0).stdout).unwrap()
}

#[test]
fn a_file_means_the_same_however_it_is_saved_or_typed() {
    let plain = "[cluster]\nnodes = 5\n[cluster.broker-config]\n\"num.partitions\" = 6\n\
                 [workload]\nrate-limit = 2000\n[[step]]\nat = \"90s\"\ndo = \"move-leader\"\nnode = \"follower\"\n";
    let typed = "# Grüße\n[Cluster]\nNodes = '5'\nBroker_Config.num.Partitions = 6\n\
                 [WORKLOAD]\nRateLimit = \"2k\"\n[[Steps]]\nAT = \"1m 30s\"\nAction = \"Move_Leader\"\nnodes = [\"Follower\"]";
    let expected = workload(plain.as_bytes(), "");
    let found =
        ["rate_limit", "partitions", "duration_s", "acks", "idempotent", "validate"].map(|name| expected[name].clone());
    assert_eq!(json!(found), json!([2000, 6, 92.0, "all", true, true]));
    let windows = format!("\u{feff}{}", typed.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let times =
        ["90", "90.0", "\"1.5 Minutes\"", "\"90000ms\""].map(|time| plain.replace("\"90s\"", time).into_bytes());
    for bytes in [typed.into(), windows.into_bytes(), utf16].into_iter().chain(times) {
        assert_eq!(workload(&bytes, ""), expected);
    }
    let overridden = workload(plain.as_bytes(), "--rate-limit 7 --acks 1 --nodes 3 --broker-config num.partitions=2");
    let found = [
        &overridden["rate_limit"],
        &overridden["idempotent"],
        &overridden["local_cluster"]["nodes"],
        &overridden["partitions"],
    ];
    assert_eq!(json!(found), json!([7, false, 3, 2]));
}

#[test]
fn a_mistake_names_its_line_and_the_nearest_word() {
    let desk = Desk::new();
    for (tail, line, words) in [
        ("[[step]]\ndo = 'kil'", 5, "nearest is `kill`"),
        ("[[step]]\ndo = 'kill'\nnode = 'leeder'", 6, "nearest is `leader`"),
        ("[[step]]\ndo = 'kill'\nnod = 1", 6, "nearest is `node`"),
        ("[[step]]\ndo = 'kill'\nnode = 4", 4, "no node 4"),
        ("[[step]]\ndo = 'kill'", 4, "needs a `node`"),
        ("[[step]]\ndo = 'churn'", 4, "has no end"),
        ("[[step]]\ndo = 'wait'\nat = 'soon'", 6, "30s, 1m30s"),
        ("[[step]]\ndo = 'wait'\nat = 5s", 6, "straight quotes"),
        ("[[step]]\ndo = 'wait'\nat = 1", 4, "in order"),
        ("[[step]]\ndo = 'heal'\nexpect = { max-catchp = 1 }", 6, "nearest is `max-catch-up`"),
        ("[[step]]\ndo = 'heal'", 4, "no `cut` comes before"),
        ("[[step]]\ndo = 'kill'\nnode = 1\nexpect.voters = 2", 7, "not measured for `kill`"),
        ("[expect]\noutage = 100", 5, "100ms"),
        ("[worklod]", 4, "nearest is `workload`"),
        ("[workload]\n\nrate = 5", 6, "nearest is `rate-limit`"),
        ("[workload]\nbroker-bin = '/bin/sh'", 5, "not a key of [workload]"),
        ("[workload]\nacks = 'most'", 5, "0, 1, -1, all"),
        ("[workload]\nacks = 1\nAcks = 1", 6, "on line 5 too"),
        ("[workload]\nproducers = 0", 5, "cannot be 0"),
        ("[workload]\nmode = 'consume'", 5, "sends nothing"),
        ("[workload]\nacks = 0", 5, "a scenario checks every acknowledged message"),
        ("[workload]\nduration = 2", 1, "longer duration"),
        ("[cluster]\nnodes = 99", 5, "1..=64"),
        ("[cluster.broker-config]\nnum.partitions = 1\nnum.partition = 1", 6, "nearest is `num.partitions`"),
        ("[expect]\nelection = 0", 5, "nearest is `elections`"),
        ("[expect]\nwarnings = [\n'snapshot_strom']", 6, "nearest is `snapshot_storm`"),
    ] {
        let text = format!("[[step]]\r\nat = 3\r\ndo = 'wait'\r\n{tail}");
        dry_run(&desk, text.as_bytes(), "").ends_with(2).says(&[&format!("s.toml, line {line}:"), words]);
    }
    dry_run(&desk, b"version = 2\nnew = 1", "").ends_with(2).says(&["format 2 is newer"]);
    dry_run(&desk, b"", "").ends_with(2).says(&["no step"]);
    let kill = b"step = [{ at = 1, do = 'kill', node = 1 }]";
    dry_run(&desk, kill, "-b 127.0.0.1:1").ends_with(2).says(&["Leave out --bootstrap-servers"]);
    let ended = desk.start("scenario leader-kill --acks 0").ends_with(2).says(&["a scenario checks", "--acks 1"]);
    assert!(!ended.stderr.contains("--validate"));
    desk.start("scenario leader-kill --shard 0/2").ends_with(2).says(&["Leave out --shard"]);
    desk.start("scenario leader-kil").ends_with(2).says(&["nearest is `leader-kill`"]);
    assert!(!desk.start("scenario weather").ends_with(2).says(&["scenario list"]).stderr.contains("nearest"));
}

#[test]
fn every_built_in_scenario_is_listed_and_lasts_under_a_minute() {
    let desk = Desk::new();
    let list = desk.start("scenario list").ends_with(0).stdout;
    assert_eq!(list.lines().count(), 11);
    for name in list.lines().map(|line| line.split(' ').next().unwrap()) {
        let workload: Value =
            serde_json::from_str(&desk.start(&format!("scenario {name} --dry-run")).ends_with(0).stdout).unwrap();
        assert!(workload["duration_s"].as_f64() < Some(50.0) && workload["scenario"] == name);
    }
}

//! Scenarios on a cluster that was started by hand, through the manual's example of a node command.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Desk, Running, eventually, free_port, is_running, number, signal};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/node-command.sh");
const IDS: [i32; 3] = [1, 2, 3];

/// Three nodes of our broker. Dropping it kills them.
struct ByHand {
    desk: Desk,
    servers: String,
}

impl ByHand {
    fn start() -> Self {
        let (clients, peers) = (IDS.map(|_| free_port()), IDS.map(|_| free_port()));
        let servers = clients.map(|port| format!("127.0.0.1:{port}")).join(",");
        let voters = [0, 1, 2].map(|place| format!("{}@127.0.0.1:{}", IDS[place], peers[place])).join(",");
        let cluster = Self { desk: Desk::new(), servers };
        for (id, port) in IDS.into_iter().zip(clients) {
            let (file, data) =
                (cluster.desk.path(&format!("{id}.properties")), cluster.desk.path(&format!("data-{id}")));
            let settings =
                format!("node.id={id}\nlisteners=PLAINTEXT://127.0.0.1:{port}\ncontroller.quorum.voters={voters}\n");
            fs::write(&file, format!("{settings}log.dirs={}\n", data.display())).unwrap();
            cluster.script(
                &format!("{id}.start"),
                &format!("exec {:?} broker {file:?}", env!("CARGO_BIN_EXE_chronik-bench")),
            );
            assert!(cluster.example("start", id));
        }
        cluster.until_whole();
        cluster
    }

    /// Another process writes it. One of this process's threads may fork while the file is open, and then it could
    /// not be run.
    fn script(&self, name: &str, body: &str) {
        let (path, draft) = (self.desk.path(name), self.desk.path("draft"));
        fs::write(&draft, format!("#!/bin/sh\n{body}\n")).unwrap();
        assert!(Command::new("cp").args([&draft, &path]).status().unwrap().success());
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn example(&self, action: &str, id: i32) -> bool {
        let mut command = Command::new(EXAMPLE);
        command
            .args([action, &id.to_string(), "127.0.0.1"])
            .env("NODES", self.desk.path(""))
            .output()
            .unwrap()
            .status
            .success()
    }

    fn topics(&self, server: &str) -> Option<(usize, Vec<String>)> {
        let client = chronik_client::Client::new(Default::default(), server);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let asking = chronik_client::within(std::time::Duration::from_secs(2), client.metadata_from(server, None));
        let metadata = runtime.block_on(asking).ok()?;
        Some((metadata.brokers.len(), metadata.topics.into_keys().filter(|name| !name.starts_with("__")).collect()))
    }

    /// Every node answers, and lists all three.
    fn until_whole(&self) {
        for server in self.servers.split(',') {
            eventually("every node to serve", || self.topics(server).filter(|(brokers, _)| *brokers == 3));
        }
    }

    fn pid(&self, id: i32) -> Option<u32> {
        fs::read_to_string(self.desk.path(&format!("{id}.pid"))).ok()?.trim().parse().ok()
    }

    fn is_paused(&self, id: i32) -> bool {
        fs::read_to_string(format!("/proc/{}/stat", self.pid(id).unwrap())).unwrap().contains(") T ")
    }

    fn play(&self, scenario: &str, program: &str) -> Running {
        let source = if scenario.contains('=') { "s.toml" } else { scenario };
        fs::write(self.desk.path("s.toml"), scenario).unwrap();
        let flags = format!("-b {} --rate-limit 300 -w 0 --json-output result.json", self.servers);
        self.desk.start_with(&format!("scenario {source} {flags}"), |command| {
            command.args(["--node-command", program]).env("NODES", self.desk.path(""));
        })
    }
}

impl Drop for ByHand {
    fn drop(&mut self) {
        for id in IDS {
            self.example("kill", id);
        }
    }
}

fn steps(result: &Value, field: &str) -> Value {
    result["scenario"]["steps"].as_array().unwrap().iter().map(|step| step[field].clone()).collect()
}

#[test]
fn leader_kill_is_announced_and_measured() {
    let cluster = ByHand::start();
    let before = IDS.map(|id| cluster.pid(id));
    let ended = cluster.play("leader-kill", EXAMPLE).ends_with(0);
    let (result, announced) = (ended.result(), ended.stderr.find(": kill the leader, which is now node ").unwrap());
    assert!(announced < ended.stderr.find("Running ").unwrap(), "{}", ended.stderr);
    let (kill, restart) = (&result["scenario"]["steps"][0], &result["scenario"]["steps"][1]);
    let restarted = IDS.into_iter().zip(before).filter(|(id, pid)| cluster.pid(*id) != *pid).map(|(id, _)| id);
    assert_eq!(json!(Vec::from_iter(restarted)), kill["nodes"]);
    assert!(number(kill, "new_quorum_leader_ms") >= 100.0 && number(restart, "catch_up_ms") > 0.0);
    assert!(result["target"]["kind"] == "external" && result["integrity"]["lost"] == 0);
    assert_eq!(result["scenario"]["reported"].as_array().unwrap().len(), 3);
}

#[test]
fn however_the_run_ends_no_node_stays_paused_or_stopped() {
    let cluster = ByHand::start();
    let text = "step = [{ do = 'stop', node = 1 }, { do = 'pause', node = 2 }, { at = '1h', do = 'wait' }]";
    for sent in [Signal::INT, Signal::KILL] {
        let mut run = cluster.play(text, EXAMPLE);
        run.until_it_says(" pause 2 127.0.0.1");
        eventually("the pause", || cluster.is_paused(2).then_some(()));
        assert_eq!(cluster.pid(1), None);
        signal(run.pid(), sent);
        if sent == Signal::INT {
            run.ends_with(130).says(&[" resume 2 127.0.0.1", " start 1 127.0.0.1"]);
            assert!(!cluster.is_paused(2) && cluster.pid(1).is_some_and(is_running));
        }
        cluster.until_whole();
    }
}

#[test]
fn what_the_cluster_has_no_action_for_is_skipped_and_churn_leaves_nothing() {
    let cluster = ByHand::start();
    let text = "step = [{ do = 'cut', node = 1 }, { after = 'recovery', do = 'heal' }, { do = 'add-broker' },
        { do = 'remove-controller', node = 1 }, { do = 'churn', operations = 5, keep = true }]";
    let result = cluster.play(text, EXAMPLE).ends_with(0).says(&["skip `remove-controller`"]).result();
    assert_eq!(steps(&result, "skipped"), json!([true, true, true, true, false]));
    assert!(steps(&result, "operations")[4] == 5 && steps(&result, "outage_ms")[0].is_null());
    let first = cluster.servers.split(',').next().unwrap();
    eventually("the topics to go", || cluster.topics(first).filter(|(_, topics)| topics.is_empty()));
}

#[test]
fn what_cannot_be_undone_is_said_and_the_programs_output_stays_out_of_the_result() {
    let cluster = ByHand::start();
    cluster.script("stubborn", &format!("[ $1 != resume ] || {{ echo hunter2; exit 7; }}\nexec {EXAMPLE:?} \"$@\""));
    let ended = cluster.play("step = [{ do = 'pause', node = 3 }]", "stubborn").ends_with(1);
    let ended = ended.says(&["could not resume node 3 on 127.0.0.1", "exited with 7", "hunter2", "by hand"]);
    assert!(cluster.is_paused(3) && !ended.result().to_string().contains("hunter2"));
}

#[test]
fn no_fault_comes_if_a_node_is_unknown_or_a_voter_is_down() {
    let cluster = ByHand::start();
    let ended = cluster.play("step = [{ do = 'kill', node = 1 }, { do = 'kill', node = 9 }]", EXAMPLE).ends_with(2);
    assert!(!ended.says(&["the cluster has no node 9"]).stderr.contains("Running"));
    cluster.play("leader-kill", "./missing").ends_with(2).says(&["is no file"]);
    cluster.desk.start("scenario leader-kill --node-command true").ends_with(2).says(&["--bootstrap-servers"]);

    assert!(cluster.example("kill", 3));
    eventually("the voter to be missed", || {
        let quorum = Command::new(env!("CARGO_BIN_EXE_chronik-bench"))
            .args(["quorum", "describe", "--format", "json", "-b", &cluster.servers])
            .output();
        let voter = serde_json::from_slice::<Value>(&quorum.unwrap().stdout).ok()?["voters"][2].clone();
        voter["silent_ms"].as_u64().is_none_or(|ms| ms > 6000).then_some(())
    });
    let text = "workload.replication-factor = 2\nstep = [{ do = 'kill', node = 1 }]";
    assert!(!cluster.play(text, EXAMPLE).ends_with(3).says(&["voter 3 is not in touch"]).stderr.contains("Running"));
}

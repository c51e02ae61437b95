//! The built-in scenarios, and what a scenario reports.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Desk, Running, eventually, is_running, number, signal, warns, with_each_driver};
use crate::lifecycle::children_of;

pub(crate) fn play(desk: &Desk, text: &str, flags: &str) -> Running {
    std::fs::write(desk.path("s.toml"), text).unwrap();
    desk.start(&format!("scenario s.toml --rate-limit 300 -w 0 --json-output result.json {flags}"))
}

/// Without its limits of time, which are for a machine that does nothing else.
pub(crate) fn built_in(name: &str, flags: &str, exit: i32) -> Value {
    let desk = Desk::new();
    let text = desk.start(&format!("scenario show {name}")).ends_with(0).stdout;
    let untimed: Vec<_> = text.lines().filter(|line| !line.contains("max-outage")).collect();
    play(&desk, &untimed.join("\n"), flags).ends_with(exit).result()
}

#[track_caller]
fn whole(name: &str, flags: &str) -> Value {
    let result = built_in(name, flags, 0);
    let sent = &result["total_messages"];
    // A failover can make librdkafka send stored messages again under a new epoch.
    let copies = if warns(&result, "renumbered") { &result["integrity"]["duplicated"] } else { &json!(0) };
    let clean =
        json!({ "acknowledged": sent, "lost": 0, "duplicated": copies, "reordered": 0, "corrupt": 0, "unverified": 0 });
    assert!(result["integrity"] == clean && number(&result, "total_messages") >= 3000.0, "{}", result["integrity"]);
    result
}

fn steps<'a>(result: &'a Value, action: &str) -> Vec<&'a Value> {
    result["scenario"]["steps"].as_array().unwrap().iter().filter(|step| step["action"] == action).collect()
}

fn each(steps: &[&Value], field: &str) -> Value {
    steps.iter().map(|step| step[field].clone()).collect()
}

/// No failover can be faster than the timeouts, so the lower bounds hold on any machine.
fn fails_over(driver: &str, name: &str, fault: &str, repair: &str) {
    let result = whole(name, &format!("--driver {driver}"));
    let (fault, repair) = (steps(&result, fault)[0], steps(&result, repair)[0]);
    for time in ["new_quorum_leader_ms", "new_partition_leaders_ms", "outage_ms"] {
        assert!(number(fault, time) >= 100.0, "{fault}");
    }
    assert!(number(repair, "catch_up_ms") > 0.0 && repair["nodes"] == fault["nodes"] && fault["catch_up_ms"].is_null());
    let events = result["control_plane"]["events"].as_array().unwrap();
    let marked: Vec<_> = events.iter().filter(|event| event["kind"] == "step").collect();
    assert_eq!(each(&marked, "at_s"), each(&[fault, repair], "at_s"));
    let last_move = events.iter().rfind(|event| event["kind"] == "partition_leader_change").unwrap();
    assert!(number(last_move, "at_s") > number(repair, "at_s"), "the preferred leader is restored");
    assert!(
        result["workload"]["idempotent"] == true
            && result["workload"]["driver"] == driver
            && !warns(&result, "node_died")
    );
}

fn leader_kill(driver: &'static str) {
    fails_over(driver, "leader-kill", "kill", "restart");
}

fn leader_pause(driver: &'static str) {
    fails_over(driver, "leader-pause", "pause", "resume");
}

fn network_partition(driver: &'static str) {
    fails_over(driver, "network-partition", "cut", "heal");
}

#[test]
fn a_leader_change_is_seen_although_the_first_broker_is_cut_off_and_never_hears_of_it() {
    let text = "version = 1\n[workload]\nduration = '4s'\n[[step]]\nat = '1s'\ndo = 'cut'\nnode = 1\n";
    let result = play(&Desk::new(), text, "").ends_with(0).result();
    assert!(number(&result, "control_plane/partition_leader_changes") >= 1.0, "{}", result["control_plane"]);
}

#[test]
fn what_a_partition_loses_with_acks_1_is_reported_as_lost() {
    let result = built_in("network-partition", "--acks 1", 1);
    assert!(number(&result, "integrity/lost") > 0.0 && result["workload"]["idempotent"] == false);
    assert_eq!(result["scenario"]["expectations"][0]["met"], false);
}

#[test]
fn rolling_restart() {
    let result = whole("rolling-restart", "");
    assert_eq!(each(&steps(&result, "restart"), "nodes"), json!([[1], [2], [3]]));
    // Each of three partitions leaves its node and returns to it, however quickly.
    assert!(number(&result, "control_plane/partition_leader_changes") >= 6.0, "{}", result["control_plane"]);
}

#[test]
fn steps_follow_every_topic_of_the_run() {
    let result = whole("leader-kill", "--topics 2");
    assert!(number(steps(&result, "kill")[0], "new_partition_leaders_ms") > 0.0);
    assert!(number(steps(&result, "restart")[0], "catch_up_ms") > 0.0);
    let events = result["control_plane"]["events"].to_string();
    assert!(events.contains("of `chronik-bench-0`") && events.contains("of `chronik-bench-1`"), "{events}");
    let text = "step = [{ do = 'restart', node = 'partition-leader' }]";
    play(&Desk::new(), text, "--topics 3").ends_with(0);
}

fn unclean_shutdown(driver: &'static str) {
    let result = whole("unclean-shutdown", &format!("--driver {driver}"));
    assert!(steps(&result, "kill")[0]["nodes"] == json!([1, 2, 3]) && number(&result, "longest_outage_ms") >= 1000.0);
}

#[test]
fn snapshot_storm() {
    assert!(warns(&whole("snapshot-storm", ""), "snapshot_storm"));
}

#[test]
fn lagging_follower() {
    assert_eq!(each(&steps(&whole("lagging-follower", ""), "restart"), "snapshots_installed"), json!([0, 1]));
}

#[test]
fn the_naive_choice_sends_a_snapshot_for_a_few_entries_and_so_misses_the_expectation() {
    let result = built_in("lagging-follower", "--broker-config metadata.log.catch.up.policy=snapshot", 1);
    assert_eq!(each(&steps(&result, "restart"), "snapshots_installed"), json!([1, 1]));
}

fn scales(flags: &str, nodes_left: usize) {
    let result = whole("scale-quorum", flags);
    let all = result["scenario"]["steps"].as_array().unwrap();
    let sizes: Vec<_> = all.iter().filter_map(|step| Some(step["voters"].as_array()?.len())).collect();
    assert_eq!(sizes, [4, 5, 5, 4, 3, 4, 5, 4, 3]);
    assert_eq!(steps(&result, "move-leader")[0]["nodes"], steps(&result, "add-controller")[1]["nodes"]);
    assert_eq!(steps(&result, "restart").len(), nodes_left);
    // The first to leave is the leader.
    let removals = steps(&result, "remove-controller");
    assert!(number(removals[0], "new_quorum_leader_ms") > 0.0 && removals[1]["new_quorum_leader_ms"].is_null());
}

#[test]
fn scale_quorum_with_dedicated_controllers() {
    scales("", 6);
}

#[test]
fn scale_quorum_with_mixed_nodes() {
    scales("--controllers 0", 6);
}

#[test]
fn scale_brokers() {
    let result = whole("scale-brokers", "");
    let [added, moved, removed] = ["add-broker", "reassign", "remove-broker"].map(|action| steps(&result, action)[0]);
    assert!(added["nodes"] == json!([4]) && removed["nodes"] == json!([4]));
    // Nine replicas of twelve partitions hold three quarters of what has been written by then.
    for step in [moved, removed] {
        let written_bytes = |at_s: f64| at_s * 300.0 * 1024.0 * 0.75;
        let (from_s, to_s) = (number(step, "at_s"), number(step, "at_s") + number(step, "took_ms") / 1e3);
        let bounds = written_bytes(from_s) * 0.7..written_bytes(to_s) * 1.5;
        assert!(bounds.contains(&number(step, "moved_bytes")), "{bounds:?} {step}");
        assert!(number(step, "latency_p99_us") >= number(step, "latency_p50_us"));
    }
}

#[test]
fn a_step_after_recovery_waits_for_a_failover_however_slow() {
    let text = "step = [{ do = 'kill', node = 'partition-leader' }, { after = 'recovery', do = 'restart' }]";
    let result = play(&Desk::new(), text, "--broker-config broker.session.timeout.ms=3000").ends_with(0).result();
    let (kill, restart) = (steps(&result, "kill")[0], steps(&result, "restart")[0]);
    assert!(number(kill, "new_partition_leaders_ms") > 2000.0, "{kill}");
    assert!(number(restart, "at_s") > number(kill, "at_s") + number(kill, "new_partition_leaders_ms") / 1e3);
}

#[test]
fn a_node_that_comes_back_from_a_partition_causes_no_election() {
    // Long timeouts, so that a busy machine causes none either.
    let text = r#"
        cluster = { controllers = 3, nodes = 1, broker-config = { controller.quorum.election.timeout.ms = 2000 } }
        step = [{ do = "cut", node = "follower" }, { after = "8s", do = "heal" }]
        expect = { elections = 0 }
    "#;
    let result = play(&Desk::new(), text, "").ends_with(0).result();
    assert!(result["control_plane"]["elections"] == 0 && number(steps(&result, "heal")[0], "catch_up_ms") > 0.0);
}

#[test]
fn a_step_that_is_refused_or_a_missed_bound_is_exit_1_and_shows_on_the_page() {
    let text = "description = '<b>mine</b>'\nstep = [{ do = 'remove-controller', node = 1 }]\nexpect.min-elections = 7";
    let desk = Desk::new();
    let ended = play(&desk, text, "--nodes 1 --html-output page.html").ends_with(1);
    let ended = ended.says(&["line 2: remove-controller", "the last voter", "elections at least 7 (found: 0)"]);
    let page = std::fs::read_to_string(desk.path("page.html")).unwrap();
    for text in
        ["An expectation was missed", "remove-controller node 1", "&lt;b&gt;mine", "▶", "chronik-bench scenario s.toml"]
    {
        assert!(page.contains(text), "{text}");
    }
    assert_eq!(ended.stdout.matches("MISSED").count(), 2);
}

#[test]
fn a_paused_node_does_not_outlive_the_scenario() {
    for sent in [Signal::KILL, Signal::INT] {
        let desk = Desk::new();
        let mut run = play(&desk, "step = [{ do = 'pause', node = 'all' }, { at = '1h', do = 'resume' }]", "");
        run.until_it_says("pause nodes 1, 2, 3");
        let nodes = children_of(run.pid());
        signal(run.pid(), sent);
        eventually("the nodes to end", || (nodes.len() == 3 && !nodes.iter().copied().any(is_running)).then_some(()));
        if sent == Signal::INT {
            assert_eq!(run.ends_with(130).result()["scenario"]["expectations"], json!([]));
        }
    }
}

with_each_driver!(leader_kill, leader_pause, network_partition, unclean_shutdown);

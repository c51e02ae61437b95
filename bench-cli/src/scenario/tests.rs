//! The executor, against a simulated cluster, and the verdict on what was read back.

use std::sync::mpsc;
use std::time::Duration;

use chronik_results::{Integrity, RunResult, Warning, WarningCode};

use super::{Churner, ClusterView, Execution, Executor, Scenario, ScenarioFile, client_of, expectations};
use crate::cluster::Kind;
use crate::cluster::simulated::{SNAPSHOT_BYTES, Simulated};
use crate::load::{RunId, Timeline};
use crate::observe::Event;
use crate::threads;

/// The load would end here, if the steps had not closed the window.
const LOAD_ENDS: Duration = Duration::from_secs(20);

struct Played {
    execution: Execution,
    calls: Vec<String>,
    events: Vec<Event>,
}

/// Each of `steps` is the content of an inline table, and lands on the line of its number plus one.
fn scenario_of(steps: &[&str]) -> Scenario {
    let text = format!("step = [\n{}]", steps.iter().map(|step| format!("{{ {step} }},\n")).collect::<String>());
    Scenario::parse(ScenarioFile { name: "test".to_owned(), text }, &[], &[]).unwrap()
}

fn play_until(load_ends: Duration, steps: &[&str]) -> Played {
    let scenario = scenario_of(steps);
    let (cluster, timeline) = (Simulated::new(3), Timeline::begin(Duration::ZERO, None));
    let (sender, events) = mpsc::channel();
    let is_over = || timeline.end_ns() < u64::MAX || timeline.start().elapsed() > load_ends;
    let view = ClusterView {
        cluster: &cluster,
        client: &client_of(&cluster, &Default::default()),
        topics: &[],
        clients: Default::default(),
    };
    let churner = Churner::new(view, RunId::random());
    let executing = Executor::new(&scenario, view, &churner, &timeline, sender).run(Some(load_ends), is_over);
    let execution = threads::runtime().unwrap().block_on(executing);
    Played { execution, calls: cluster.calls(), events: events.try_iter().collect() }
}

fn play(steps: &[&str]) -> Played {
    play_until(LOAD_ENDS, steps)
}

#[test]
fn only_the_leaders_death_is_followed_by_a_new_leader() {
    for (node, has_new_leader) in [(1, true), (2, false)] {
        let played = play(&[&format!("do = 'kill', node = {node}"), "do = 'restart', after = '50ms'"]);
        assert_eq!(played.calls, [format!("kill [{node}]"), format!("start [{node}]")]);
        assert_eq!(played.execution.steps[0].new_quorum_leader_ms.is_some(), has_new_leader, "node {node}");
        assert_eq!(played.events.iter().any(|event| matches!(event, Event::Elected { .. })), has_new_leader);
        assert!(played.execution.problems.is_empty());
    }
}

#[test]
fn a_node_that_is_ended_on_purpose_is_excused_and_a_paused_one_is_not() {
    let events = play(&["do = 'pause', node = 2", "do = 'stop', node = 3"]).events;
    let [Event::Step { node: Some(2), is_fault: true, .. }, Event::Step { node: Some(3), .. }, Event::NodeEnded(3)] =
        events[..]
    else {
        panic!("{events:?}")
    };
}

#[test]
fn a_recovery_counts_only_the_snapshots_since_its_own_fault() {
    let Played { execution, calls, .. } =
        play(&["do = 'pause', node = 2", "do = 'resume'", "do = 'wait'", "do = 'cut', node = 'same'", "do = 'heal'"]);
    assert_eq!(calls, ["pause [2]", "resume [2]", "cut [2]", "heal [2]"]);
    for recovery in [&execution.steps[1], &execution.steps[3]] {
        assert_eq!((recovery.snapshots_installed, recovery.received_bytes), (Some(1), Some(SNAPSHOT_BYTES)));
        assert!(recovery.catch_up_ms.is_some());
    }
}

#[test]
fn a_rolling_restart_lets_each_node_catch_up_before_it_stops_the_next() {
    let Played { execution, calls, .. } = play(&["do = 'restart', node = 'each'"]);
    assert_eq!(calls, ["stop [1]", "start [1]", "stop [2]", "start [2]", "stop [3]", "start [3]"]);
    for pair in execution.steps[1..5].chunks(2) {
        let (restart, next_stop) = (&pair[0], &pair[1]);
        assert!(restart.at_s + restart.catch_up_ms.unwrap() / 1e3 < next_stop.at_s);
    }
}

#[test]
fn a_step_that_fails_is_the_last() {
    let played = play(&["do = 'kill', node = 2", "do = 'pause', node = 2", "do = 'kill', node = 3"]);
    assert_eq!(played.calls, ["kill [2]"]);
    assert_eq!(played.execution.problems, ["line 3: pause: node 2 is in no state for that"]);
    assert_eq!(play(&["do = 'add-controller'"]).execution.problems, ["line 2: add-controller: there is no spare"]);
}

#[test]
fn a_step_that_the_load_does_not_live_to_see_is_a_problem() {
    let played = play_until(Duration::from_millis(100), &["do = 'kill', node = 1, at = '60s'"]);
    assert!(played.calls.is_empty());
    assert_eq!(played.execution.problems, ["line 2: the load ended first"]);
}

#[test]
fn a_clients_new_epoch_excuses_copies_and_nothing_else() {
    let passes = |found: Integrity, warning: WarningCode| {
        let mut result = RunResult::default();
        (result.integrity, result.workload.idempotent) = (Some(found), true);
        result.warnings.push(Warning::of(warning, ""));
        expectations::of_any(&result, &[], Kind::Builtin)[0].met
    };
    let copies = Integrity { duplicated: 167, ..Integrity::default() };
    assert!(passes(copies, WarningCode::Renumbered) && !passes(copies, WarningCode::Resent));
    for worse in [Integrity { lost: 1, ..copies }, Integrity { reordered: 1, ..copies }] {
        assert!(!passes(worse, WarningCode::Renumbered), "{worse:?}");
    }
}

//! Readings in, counts and warnings out.

use super::*;

fn reading(start_time: f64, term: u64, created: u64, snapshot_index: u64) -> Option<NodeReading> {
    let quorum = QuorumReading { term, leader: Some(1), committed: Some(snapshot_index) };
    let snapshots = Totals { created, installed: 0, index: Some(snapshot_index) };
    Some(NodeReading { start_time, quorum, snapshots, ..NodeReading::default() })
}

/// The first reading is the baseline, and the others follow `step_s` apart.
fn counters(step_s: f64, readings: impl IntoIterator<Item = Option<NodeReading>>) -> (ControlPlane, Vec<String>) {
    let mut counters = Counters::new(vec!["t".into()]);
    for (step, reading) in readings.into_iter().enumerate() {
        counters.node(1, reading, (step > 0).then_some(step as f64 * step_s));
    }
    let (found, warnings) = counters.report();
    (found, warnings.into_iter().map(|warning| warning.code).collect())
}

#[test]
fn only_the_window_counts_and_a_restart_takes_nothing_back() {
    let readings =
        [reading(1.0, 4, 7, 3500), reading(1.0, 4, 8, 4000), None, reading(2.0, 0, 0, 0), reading(2.0, 5, 1, 4500)];
    let (found, warnings) = counters(1.0, readings);
    assert_eq!((found.elections, found.snapshots_created, found.metadata_entries), (Some(1), Some(2), Some(1000)));
    assert!(
        found.events.iter().any(|event| (event.kind, event.node, event.at_s) == (EventKind::Election, Some(1), 4.0))
    );
    assert!(warnings.is_empty());
}

#[test]
fn silence_is_not_zero() {
    assert_eq!(counters(1.0, [None, None]), (ControlPlane::default(), vec![]));
    let (found, warnings) = counters(1.0, [reading(1.0, 1, 0, 0), None]);
    assert_eq!((found.elections, found.snapshots_created, warnings), (None, None, vec!["counters_partial".into()]));
}

#[test]
fn storms_are_told_from_ordinary_work() {
    let terms = || (1..=4).map(|term| reading(1.0, term, 0, 0));
    let snapshots = |count, entries| (0..=count).map(move |n| reading(1.0, 1, n, n * entries));
    assert_eq!(counters(5.0, terms()).1, ["election_storm"]);
    assert_eq!(counters(1.0, snapshots(10, 99)).1, ["snapshot_storm"]);
    assert_eq!(counters(1.0, snapshots(1, 0)).1, ["snapshot_storm"]);
    let far_apart = counters(60.0, [reading(1.0, 1, 0, 0), reading(1.0, 4, 0, 0)]);
    let calm = [far_apart, counters(5.1, terms()), counters(1.0, snapshots(9, 99)), counters(1.0, snapshots(50, 100))];
    assert!(calm.iter().all(|(_, warnings)| warnings.is_empty()));
}

#[test]
fn elections_that_a_fault_explains_are_no_storm() {
    for (is_fault, storms) in [(true, 0), (false, 1)] {
        let mut counters = Counters::new(vec!["t".into()]);
        counters.node(1, reading(1.0, 1, 0, 0), None);
        counters.step(1.0, None, "step".into(), is_fault);
        counters.node(1, reading(1.0, 4, 0, 0), Some(2.0));
        assert_eq!((counters.report().0.elections, counters.report().1.len()), (Some(3), storms));
    }
}

#[test]
fn a_fault_explains_elections_for_longer_on_another_cluster_than_on_ours() {
    // The quorum is read each second until `heard_s`, and is three terms on at `storm_s`.
    let cases = [(true, 4, 5, 0), (true, 11, 12, 1), (false, 11, 12, 0), (false, 28, 35, 0), (false, 34, 35, 1)];
    for (is_ours, heard_s, storm_s, storms) in cases {
        let mut counters = Counters::new(vec!["t".into()]);
        let read = |counters: &mut Counters, term, at_s| match is_ours {
            true => counters.node(1, reading(1.0, term, 0, 0), at_s),
            false => {
                let quorum = QuorumReading { term, ..QuorumReading::default() };
                counters.described(Some(Description { quorum, ..Description::default() }), at_s);
            }
        };
        read(&mut counters, 1, None);
        counters.step(1.0, None, "kill".into(), true);
        (1..=heard_s).for_each(|at_s| read(&mut counters, 1, Some(f64::from(at_s))));
        read(&mut counters, 4, Some(f64::from(storm_s)));
        assert_eq!(counters.report().1.len(), storms, "{is_ours}, at {storm_s} s");
    }
}

#[test]
fn an_election_that_a_step_saw_counts_once_and_at_its_time() {
    let mut counters = Counters::new(vec!["t".into()]);
    let in_term = |term| {
        Some(Description { quorum: QuorumReading { term, ..QuorumReading::default() }, ..Description::default() })
    };
    counters.described(in_term(1), None);
    counters.elected(2, 3, Some(5.0));
    counters.described(in_term(2), Some(16.0));
    let found = counters.report().0;
    let events: Vec<_> = found.events.iter().map(|event| (event.at_s, event.node)).collect();
    assert_eq!((found.elections, events), (Some(1), vec![(5.0, Some(3))]));
}

#[test]
fn logged_snapshots_count_from_the_window_and_a_new_nodes_from_nothing() {
    let mut counters = Counters::new(vec!["t".into()]);
    let totals = |created, installed, index| Totals { created, installed, index: Some(index) };
    counters.logged(1, totals(5, 1, 5000), None);
    assert_eq!(counters.report().0.snapshots_created, Some(0));
    counters.logged(1, totals(7, 1, 7000), Some(1.0));
    counters.logged(4, totals(0, 1, 7000), Some(2.0));
    let (found, warnings) = counters.report();
    assert_eq!((found.snapshots_created, found.snapshots_installed, warnings), (Some(2), Some(1), vec![]));
    assert_eq!((found.events.len(), found.elections), (2, None));
    counters.logged(1, totals(17, 1, 7100), Some(3.0));
    assert!(counters.report().1[0].message.contains("metadata.log.max.record.bytes.between.snapshots"));
}

#[test]
fn a_node_that_joins_counts_from_nothing_and_one_that_is_ended_on_purpose_leaves_no_gap() {
    let mut counters = Counters::new(vec!["t".into()]);
    counters.node(1, reading(1.0, 1, 3, 1500), None);
    assert!(!counters.welcome(1) && counters.welcome(4) && !counters.welcome(4));
    counters.node(4, reading(9.0, 1, 1, 2000), Some(9.5));
    counters.excuse(4);
    counters.node(4, None, Some(11.0));
    assert_eq!((counters.report().0.snapshots_created, counters.report().1), (Some(1), vec![]));
}

#[test]
fn a_stale_answer_or_a_missing_leader_is_no_change() {
    let mut counters = Counters::new(vec!["t".into()]);
    for (step, (node, epoch)) in [(1, 0), (-1, 1), (2, 2), (1, 0), (2, 2)].into_iter().enumerate() {
        counters.leaders(
            Some(vec![Leader { topic: 0, partition: 0, node, epoch, has_one_replica: false }]),
            (step > 0).then_some(1.0),
        );
    }
    assert_eq!(counters.report().0.partition_leader_changes, Some(1));
}

#[test]
fn an_exporters_snapshots_count_only_for_the_whole_cluster_and_never_beside_the_logs() {
    let cases = [(vec![1], false, Some(2)), (vec![1, 2], false, None), (vec![1], true, Some(0))];
    for (voters, has_logs, installed) in cases {
        let mut counters = Counters::new(vec!["t".into()]);
        counters.described(Some(Description { voters: voters.into_iter().collect(), ..Description::default() }), None);
        if has_logs {
            counters.logged(1, Totals::NONE, None);
        }
        for (loads, at_s) in [(1, None), (3, Some(1.0))] {
            let metrics = Metrics::parse(&format!(
                "process_start_time_seconds 1\nkafka_server_node_id 1\n\
                 kafka_server_snapshotemitter_latestsnapshotgeneratedagems 9\n\
                 kafka_server_snapshotemitter_latestsnapshotgeneratedbytes 0\n\
                 kafka_server_metadataloader_handleloadsnapshotcount {loads}"
            ));
            let now = std::time::Instant::now();
            counters.gauges(0, Gauges::from_metrics(&metrics, now, now), at_s);
        }
        let (found, warnings) = counters.report();
        assert_eq!((found.snapshots_installed, warnings), (installed, vec![]));
    }
}

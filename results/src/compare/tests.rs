use fastrand::Rng;

use super::*;
use crate::statistics::normal;
use crate::{Mode, Origin};

fn run(rate: f64) -> Record {
    let latency_us = [Some(1000.0); 6];
    Record { msg_per_sec: Some(rate), latency_us, failed: Some(0), ..Record::new(Origin::Ours, Mode::Produce) }
}

fn runs(rates: &[f64]) -> Vec<Record> {
    rates.iter().copied().map(run).collect()
}

fn with(mut runs: Vec<Record>, change: impl Fn(&mut Record)) -> Vec<Record> {
    runs.iter_mut().for_each(change);
    runs
}

fn verdict(base: &[Record], new: &[Record]) -> Verdict {
    compare(base, new, &Rules::default()).unwrap().verdict
}

/// Of 1,000 comparisons with 6 runs a side, how many are `regressed`. Throughput, p50 and p99 each have
/// their own noise, which is the worst case for false alarms.
fn alarms(noise: f64, drop: f64) -> usize {
    let mut rng = Rng::with_seed(7);
    let mut noisy = |value: f64| value * (1.0 + noise * normal(&mut rng));
    let mut side = |rate: f64| -> Vec<_> {
        let mut one =
            || Record { latency_us: [Some(noisy(1e3)), None, None, Some(noisy(5e3)), None, None], ..run(noisy(rate)) };
        (0..6).map(|_| one()).collect()
    };
    let count = (0..1000).filter(|_| verdict(&side(1e5), &side(1e5 * (1.0 - drop))) == Verdict::Regressed).count();
    println!("noise {noise}, drop {drop}: regressed {count} times in 1,000");
    count
}

#[test]
fn equal_sides_are_rarely_called_regressed() {
    assert!(alarms(0.04, 0.0) <= 10 && alarms(0.15, 0.0) <= 50);
}

#[test]
fn a_real_drop_is_nearly_always_caught() {
    assert!(alarms(0.04, 0.2) >= 950 && alarms(0.005, 0.07) >= 950);
}

#[test]
fn the_interval_is_welchs_on_logarithms() {
    // From SciPy's `ttest_ind(log(new), log(base), equal_var=False).confidence_interval()`.
    let (base, new) = (runs(&[100.0, 104.0, 97.0, 101.0]), runs(&[80.0, 95.0, 88.0]));
    let change = compare(&base, &new, &Rules::default()).unwrap().pairs[0].changes[0].clone();
    let [low, high] = change.interval_pct.unwrap();
    assert!((low + 28.3426).abs() < 1e-3 && (high - 5.7320).abs() < 1e-3, "{change:?}");
    assert_eq!(change.verdict, Verdict::Inconclusive);
}

#[test]
fn each_verdict_needs_the_whole_interval() {
    let base = runs(&[99.0, 100.0, 101.0]);
    let at = |scale: f64| verdict(&base, &runs(&[99.0 * scale, 100.0 * scale, 101.0 * scale]));
    assert_eq!(
        [0.9, 0.94, 1.0, 1.02, 1.1].map(at),
        [Verdict::Regressed, Verdict::Inconclusive, Verdict::Unchanged, Verdict::Unchanged, Verdict::Improved]
    );
    assert_eq!(verdict(&base, &with(base.clone(), |run| run.latency_us[3] = Some(1100.0))), Verdict::Regressed);
    assert_eq!(verdict(&base, &with(base.clone(), |run| run.latency_us[5] = Some(9000.0))), Verdict::Unchanged);
}

#[test]
fn the_runs_that_are_advised_do_settle_it() {
    let side =
        |middle: f64, count: usize| runs(&(0..count).map(|n| middle * [0.96, 1.0, 1.04][n % 3]).collect::<Vec<_>>());
    let (base, new) = (side(100.0, 3), side(92.0, 3));
    let comparison = compare(&base, &new, &Rules::default()).unwrap();
    let needed = comparison.pairs[0].changes[0].runs_to_settle.unwrap();
    assert!((4..30).contains(&needed) && comparison.advice().unwrap().contains(&format!("About {needed} runs")));
    assert_eq!(verdict(&side(100.0, needed), &side(92.0, needed)), Verdict::Regressed);
}

#[test]
fn two_runs_are_too_few_unless_the_test_is_off() {
    let (base, new) = (runs(&[100.0, 100.0]), runs(&[50.0, 50.0, 50.0]));
    let comparison = compare(&base, &new, &Rules::default()).unwrap();
    assert!(comparison.changes().all(|change| change.verdict == Verdict::Inconclusive));
    assert_eq!(comparison.pairs[0].changes[0].change_pct, Some(-50.0));
    let bare = |new| compare(&base, new, &Rules { is_tested: false, ..Rules::default() }).unwrap().verdict;
    assert_eq!([bare(&new), bare(&base)], [Verdict::Regressed, Verdict::Unchanged]);
}

#[test]
fn one_new_failure_or_lost_message_is_a_regression() {
    let base = runs(&[100.0]);
    assert_eq!(verdict(&base, &with(base.clone(), |run| run.failed = Some(1))), Verdict::Regressed);
    assert_eq!(verdict(&base, &with(base.clone(), |run| run.lost = Some(1))), Verdict::Regressed);
    let failing = with(runs(&[100.0; 3]), |run| run.failed = Some(5));
    assert_eq!(
        [verdict(&failing, &failing), verdict(&failing, &runs(&[100.0; 3]))],
        [Verdict::Unchanged, Verdict::Improved]
    );
}

#[test]
fn workloads_are_paired_and_the_rest_is_named() {
    let sized = |size: u32, rate| with(runs(&[rate; 3]), |run| run.set("message_size", size));
    let base = [sized(100, 900.0), sized(1024, 100.0), sized(9, 1.0)].concat();
    let new = [sized(1024, 100.0), sized(100, 900.0), with(sized(100, 1.0), |run| run.is_incomplete = true)].concat();
    let comparison = compare(&base, &new, &Rules::default()).unwrap();
    let names: Vec<_> = comparison.pairs.iter().map(|pair| pair.workload.as_str()).collect();
    assert_eq!((comparison.verdict, names), (Verdict::Unchanged, vec!["Produce, 100 B", "Produce, 1024 B"]));
    assert_eq!(
        comparison.warnings.iter().map(|warning| warning.code.as_str()).collect::<Vec<_>>(),
        ["incomplete", "unpaired"]
    );
    assert!(matches!(compare(&base, &sized(5, 1.0), &Rules::default()), Err(CompareError::NothingInCommon { .. })));
}

#[test]
fn each_difference_is_named() {
    let side = |origin, values: [&str; 4]| {
        let names = ["workload.message_size", "workload.acks", "durability.min.insync.replicas", "host.cores"];
        let settings = names.into_iter().zip(values).map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        vec![Record { origin, settings, ..run(1.0) }]
    };
    let (base, new) = (side(Origin::Original, ["100", "1", "1", "2"]), side(Origin::Ours, ["256", "all", "2", "8"]));
    let text = compare(&base, &new, &Rules::default()).unwrap().to_json();
    for part in [
        "message_size is 100 against 256",
        "acks is 1 against all",
        "min.insync.replicas is 1 against 2",
        "cores is 2 against 8",
        "understates",
    ] {
        assert!(text.contains(part), "{part}");
    }
    assert_eq!(compare(&new, &new, &Rules::default()).unwrap().warnings, []);
}

#[test]
fn a_limit_that_kafka_leaves_open_is_named_as_unset() {
    let side = |limit: &str| {
        let settings = [("durability.flush.messages".to_owned(), limit.to_owned())].into();
        vec![Record { settings, ..run(1.0) }]
    };
    let text = compare(&side("1"), &side(&i64::MAX.to_string()), &Rules::default()).unwrap().to_json();
    assert!(text.contains("flush.messages is 1 against unset"), "{text}");
}

#[test]
fn a_kafka_that_was_not_steady_puts_the_comparison_in_doubt() {
    let cold = scenario("leader-kill", 400.0, |result| result.warnings.push(Warning::of(WarningCode::NotSteady, "")));
    let warnings = compare(&scenario("leader-kill", 400.0, |_| {}), &cold, &Rules::default()).unwrap().warnings;
    assert!(warnings.iter().any(|warning| warning.message.contains("still warming up")), "{warnings:?}");
}

#[test]
fn disasters_are_regressions_whatever_the_noise() {
    let (base, rare) = (runs(&[100.0; 3]), with(runs(&[100.0; 3]), |run| run.failed = Some(1)));
    let surge = [rare.clone(), with(runs(&[100.0]), |run| run.failed = Some(3_000_000))].concat();
    let cut_short =
        [base.clone(), with(runs(&[100.0]), |run| (run.lost, run.is_incomplete) = (Some(5), true))].concat();
    assert_eq!(
        [verdict(&rare, &surge), verdict(&base, &cut_short), verdict(&base, &runs(&[100.0, 100.0, 0.0]))],
        [Verdict::Regressed; 3]
    );
}

#[test]
fn whole_milliseconds_decide_only_beyond_their_rounding() {
    let at = |ms: f64| {
        with(runs(&[100.0; 3]), |run| (run.origin, run.latency_us[0]) = (Origin::ProducerPerfTest, Some(ms * 1e3)))
    };
    let verdicts = [(0.0, 0.0), (1.0, 2.0), (0.0, 50.0)].map(|(base, new)| verdict(&at(base), &at(new)));
    assert_eq!(verdicts, [Verdict::Unchanged, Verdict::Inconclusive, Verdict::Regressed]);
}

#[test]
fn results_from_before_the_defaults_changed_are_paired_with_later_ones_and_the_changes_named() {
    let record = |message_size, is_later: bool, has_driver_file: bool| {
        let mut result = crate::RunResult { complete: true, ..Default::default() };
        let workload = &mut result.workload;
        (workload.message_size, workload.driver) = (message_size, "rdkafka".to_owned());
        workload.client_config = has_driver_file.then(|| "kafka.yaml".to_owned());
        workload.producer_settings.insert("acks".into(), "1".into());
        if is_later {
            workload.producer_settings.insert("max.in.flight.requests.per.connection".into(), "5".into());
            result.traffic.requests = Some(1);
        }
        if is_later && has_driver_file {
            (workload.like, workload.driver, workload.linger_ms) = (Some(crate::Like::Java), "native".to_owned(), 5);
        }
        Record::of("run", result)
    };
    for has_driver_file in [false, true] {
        let [base, new] = [false, true].map(|is_later| [100, 200].map(|size| record(size, is_later, has_driver_file)));
        let compared = compare(&base, &new, &Rules::default()).unwrap();
        let size = |runs: &[&Record]| runs[0].settings["workload.message_size"].clone();
        assert!(compared.pairs.len() == 2 && compared.pairs.iter().all(|pair| size(&pair.base) == size(&pair.new)));
        let said = &compared.warnings.iter().find(|warning| warning.code == "defaults_changed").unwrap().message;
        assert!(said.contains("were 1000000 and are 5") && said.contains("--like java") == has_driver_file, "{said}");
        let alike = compare(&new, &new, &Rules::default()).unwrap();
        assert!(alike.warnings.iter().all(|warning| warning.code != "defaults_changed"));
    }
}

#[test]
fn a_result_from_before_the_pacing_interval_is_set_apart_at_rates_where_that_matters() {
    const NAME: &str = "pacing.interval.us";
    let run = |rate_limit, micros: Option<&str>| {
        let mut result = crate::RunResult { complete: true, ..Default::default() };
        result.traffic.requests = Some(1);
        let workload = &mut result.workload;
        (workload.driver, workload.rate_limit) = ("native".to_owned(), rate_limit);
        (workload.producers, workload.topics) = (2, 1);
        workload.producer_settings.insert("retries".into(), "1".into());
        workload.producer_settings.extend(micros.map(|micros| (NAME.into(), micros.into())));
        workload.client_overrides.extend((micros == Some("0")).then(|| (NAME.into(), "0".into())));
        result
    };
    for (rate, micros, differs) in
        [(20_000, "150", true), (20_000, "0", false), (13_000, "150", false), (0, "150", false)]
    {
        let (earlier, later) = (run(rate, None), run(rate, Some(micros)));
        assert_eq!(has_workload(&earlier, &later.workload), !differs, "{rate} {micros}");
        let [earlier, later] = [earlier, later].map(|result| [Record::of("run", result)]);
        for (base, new) in [(&earlier, &later), (&later, &earlier)] {
            let warnings = compare(base, new, &Rules::default()).unwrap().warnings;
            let codes: Vec<_> = warnings.iter().filter(|one| one.message.contains(NAME)).map(|one| &one.code).collect();
            assert_eq!(codes, ["defaults_changed"][..usize::from(differs)], "{rate} {micros}");
        }
    }
}

/// Three runs of a scenario that kills a node and restarts it, each with its own nodes and times.
fn scenario(name: &str, outage_ms: f64, change: impl Fn(&mut crate::RunResult)) -> Vec<Record> {
    let run = |number: i32| {
        let mut result = crate::RunResult { complete: true, throughput_msg_per_sec: 100.0, ..Default::default() };
        let step = |action: &str| crate::Step {
            action: action.to_owned(),
            at_s: number.into(),
            nodes: vec![number],
            ..Default::default()
        };
        let kill = crate::Step {
            outage_ms: Some(outage_ms * (1.0 + f64::from(number - 1) / 100.0)),
            new_quorum_leader_ms: Some(400.0),
            new_partition_leaders_ms: Some(450.0),
            ..step("kill")
        };
        let steps = vec![kill, crate::Step { outage_ms: Some(0.0), ..step("restart") }];
        result.scenario = Some(crate::Scenario { steps, ..Default::default() });
        result.workload.scenario = Some(name.to_owned());
        result.workload.local_cluster = Some(crate::LocalCluster::default());
        change(&mut result);
        Record::of("run", result)
    };
    (0..3).map(run).collect()
}

fn gating_outage(is_tested: bool) -> Rules {
    Rules { gate: vec!["outage_ms"], is_tested, ..Rules::default() }
}

#[test]
fn scenarios_show_their_worst_times_which_decide_when_gated() {
    let (base, new) = (scenario("kill", 500.0, |_| ()), scenario("kill", 9000.0, |_| ()));
    let comparison = compare(&base, &new, &Rules::default()).unwrap();
    let times = comparison.changes().filter(|change| change.metric.unit == Unit::Milliseconds);
    assert_eq!(
        times.map(|change| (change.name, change.new.map(f64::round), change.verdict)).collect::<Vec<_>>(),
        [
            ("outage_ms", Some(9000.0), Verdict::Regressed),
            ("new_leader_ms", Some(450.0), Verdict::Unchanged),
            ("catch_up_ms", None, Verdict::Inconclusive)
        ]
    );
    assert_eq!((comparison.verdict, comparison.warnings), (Verdict::Unchanged, vec![]));
    assert_eq!(compare(&base, &new, &gating_outage(true)).unwrap().verdict, Verdict::Regressed);
}

#[test]
fn a_recovery_time_has_to_change_by_more_than_the_polling_can() {
    for (base, new, expected) in [
        (4.0, 14.0, Verdict::Unchanged),
        (14.0, 4.0, Verdict::Unchanged),
        (0.0, 9.0, Verdict::Unchanged),
        (100.0, 115.0, Verdict::Unchanged),
        (100.0, 130.0, Verdict::Regressed),
        (0.0, 400.0, Verdict::Regressed),
        (400.0, 0.0, Verdict::Improved),
        (9000.0, 9100.0, Verdict::Unchanged),
    ] {
        let [old, young] = [base, new].map(|outage_ms| scenario("kill", outage_ms, |_| ()));
        for is_tested in [true, false] {
            assert_eq!(compare(&old, &young, &gating_outage(is_tested)).unwrap().verdict, expected, "{base} to {new}");
        }
    }
}

#[test]
fn without_a_scenario_the_longest_outage_is_compared_only_when_gated() {
    let [base, new] = [100.0, 900.0].map(|ms| with(runs(&[1.0; 3]), |run| run.longest_outage_ms = Some(ms)));
    assert!(compare(&base, &new, &Rules::default()).unwrap().changes().all(|change| change.name != "outage_ms"));
    assert_eq!(compare(&base, &new, &gating_outage(true)).unwrap().verdict, Verdict::Regressed);
}

#[test]
fn a_scenario_pairs_across_targets_and_the_difference_is_named() {
    let on = |kafka: Option<&str>, jvm: &[&str]| {
        let change = |result: &mut crate::RunResult| {
            let local = result.workload.local_cluster.as_mut().unwrap();
            local.kafka = kafka.map(str::to_owned);
            local.kafka_jvm = jvm.iter().map(|option| (*option).to_owned()).collect();
            let name = if kafka.is_some() { "apache-kafka" } else { "chronik-bench" }.to_owned();
            result.target.software = Some(crate::Software { name, version: local.kafka.clone() });
        };
        [scenario("kill", 500.0, change), scenario("pause", 500.0, change)].concat()
    };
    let earlier = [scenario("pause", 500.0, |_| ()), scenario("kill", 500.0, |_| ())].concat();
    let kafka = on(Some("4.4.0"), &[]);
    for (base, said) in [
        (on(None, &[]), "software is chronik-bench against Apache Kafka 4.4.0"),
        (on(Some("3.9.1"), &[]), "software is Apache Kafka 3.9.1 against Apache Kafka 4.4.0"),
        (on(Some("4.4.0"), &["-Xmx1g"]), r#"kafka_jvm is ["-Xmx1g"] against unset"#),
        (earlier.clone(), "kafka is unset against 4.4.0"),
    ] {
        let Comparison { pairs, warnings, .. } = compare(&base, &kafka, &Rules::default()).unwrap();
        assert!(
            pairs.len() == 2 && pairs.iter().all(|pair| pair.base[0].scenario_name() == pair.new[0].scenario_name())
        );
        let message = format!("The target differs, which may explain a change: {said}.");
        assert_eq!(warnings, [Warning::of(WarningCode::TargetDiffers, message)]);
    }
    assert_eq!(compare(&earlier, &on(None, &[]), &Rules::default()).unwrap().warnings, []);
}

#[test]
fn a_scenario_pairs_with_the_client_that_it_has_on_kafka_and_only_there() {
    let with_native = |kafka: Option<&str>| {
        let change = |result: &mut crate::RunResult| {
            result.workload.local_cluster.as_mut().unwrap().kafka = kafka.map(str::to_owned);
            (result.workload.driver, result.workload.linger_ms) = ("native".to_owned(), 10);
        };
        [scenario("kill", 500.0, change), scenario("pause", 500.0, change)].concat()
    };
    let base = [scenario("kill", 500.0, |_| ()), scenario("pause", 500.0, |_| ())].concat();
    let pairs = |new: &[Record]| compare(&base, new, &Rules::default()).map(|comparison| comparison.pairs.len()).ok();
    assert_eq!([pairs(&with_native(Some("4.4.0"))), pairs(&with_native(None))], [Some(2), None]);
}

#[test]
fn different_scenarios_do_not_pair_but_a_copy_of_one_does() {
    let base = scenario("kill", 500.0, |_| ());
    let pairs = |new: &[Record]| compare(&base, new, &Rules::default()).map(|comparison| comparison.pairs.len());
    let shorter = |result: &mut crate::RunResult| drop(result.scenario.as_mut().unwrap().steps.pop());
    for other in [scenario("pause", 500.0, |_| ()), scenario("kill.toml", 500.0, shorter)] {
        assert_eq!(pairs(&other), Ok(1), "one workload on each side is compared whatever differs");
        let several = [other, scenario("restart", 500.0, |_| ())].concat();
        assert!(matches!(pairs(&several), Err(CompareError::NothingInCommon { .. })));
    }
    let plain = scenario("", 500.0, |result| (result.scenario, result.workload.scenario) = (None, None));
    assert_eq!(pairs(&[scenario("./mine.toml", 500.0, |_| ()), plain].concat()), Ok(1));
}

#[test]
fn a_step_that_one_side_skipped_is_named() {
    let base = scenario("kill", 500.0, |_| ());
    let new = scenario("kill", 500.0, |result| result.scenario.as_mut().unwrap().steps[1].skipped = true);
    let warnings = compare(&base, &new, &Rules::default()).unwrap().warnings;
    assert!(warnings[0].code == "steps_differ" && warnings[0].message.ends_with("kill, restart against kill."));
}

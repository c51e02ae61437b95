//! A cluster in one thread and in virtual time, under faults that a seed chooses. It runs the broker's own
//! partitions, logs, replication protocol and controller; `docs/simulation.md` has the rules.

mod connections;
mod ending;
mod event_queue;
mod faults;
mod mirror;
mod network;
mod node;
mod operator;
mod producers;
mod quorum;
mod rules;
mod trace;
mod transactions;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rules::{Rule, Violation};
use trace::{Count, Totals, Trace};
use world::{Variant, World};

const DEFAULT_SEEDS: Range<u64> = 0..300;
/// Of a failure's trace. A seed that is run alone shows all of it.
const LAST_LINES: usize = 60;
const SEEDS_VARIABLE: &str = "SIMULATION_SEEDS";

/// `7` or `0..100000`.
fn parse_seeds(text: &str) -> Option<Range<u64>> {
    let seeds = match text.split_once("..") {
        Some((first, end)) => first.parse().ok()?..end.parse().ok()?,
        None => text.parse().ok().and_then(|seed: u64| Some(seed..seed.checked_add(1)?))?,
    };
    (!seeds.is_empty()).then_some(seeds)
}

fn run(seed: u64, variant: Variant, trace: Trace) -> (Trace, Result<(), Violation>) {
    let mut world = World::new(seed, variant, trace);
    let outcome = catch_unwind(AssertUnwindSafe(|| world.run()));
    (world.trace, outcome.unwrap_or_else(|_| Err(Rule::NothingFails.broken("a panic, printed above"))))
}

/// Runs a seed that failed once more, this time keeping its trace.
fn explain(seed: u64, variant: Variant, first_time: &Violation, lines: usize) -> String {
    let (trace, outcome) = run(seed, variant, Trace::kept());
    let Violation { rule, detail } = first_time;
    let doubt = if outcome.as_ref().err() == Some(first_time) { "" } else { " (it did not replay the same way)" };
    format!(
        "{}\nseed {seed}, step {}: {rule:?} is broken: {detail}{doubt}\n\
         replay it with: {SEEDS_VARIABLE}={seed} cargo test -p chronik-broker simulation",
        trace.tail(lines),
        trace.totals.of(Count::Steps),
    )
}

#[test]
fn every_rule_holds_under_faults() {
    check_seeds(Variant::Faults);
}

#[test]
fn every_rule_holds_while_partitions_move() {
    check_seeds(Variant::Operator);
}

#[test]
fn every_rule_holds_with_transactions() {
    check_seeds(Variant::Transactions);
}

fn check_seeds(variant: Variant) {
    let seeds = std::env::var(SEEDS_VARIABLE).map_or(DEFAULT_SEEDS, |text| {
        parse_seeds(&text)
            .unwrap_or_else(|| panic!("{SEEDS_VARIABLE} is `{text}`; give a seed as `7`, or several as `0..100`"))
    });
    let (mut totals, mut failures) = (Totals::default(), Vec::new());
    for seed in seeds.clone() {
        let (trace, outcome) = run(seed, variant, Trace::default());
        totals.add_all(&trace.totals);
        failures.extend(outcome.err().map(|broken| (seed, broken)));
    }
    println!("seeds {seeds:?}\n{totals}");
    if let Some((seed, broken)) = failures.first() {
        let rules: BTreeSet<_> = failures.iter().map(|(_, broken)| broken.rule).collect();
        for rule in rules {
            let seeds: Vec<_> =
                failures.iter().filter(|(_, broken)| broken.rule == rule).map(|(seed, _)| seed).collect();
            println!("{rule:?} is broken in {} seed(s), first in {:?}", seeds.len(), &seeds[..seeds.len().min(5)]);
        }
        let lines = if seeds.end - seeds.start == 1 { usize::MAX } else { LAST_LINES };
        panic!("{} seed(s) failed. The first ends:\n{}", failures.len(), explain(*seed, variant, broken, lines));
    }
    if seeds.end - seeds.start >= DEFAULT_SEEDS.end {
        let mut never_seen = totals.never_seen();
        never_seen.retain(|count| count.is_expected_in(variant));
        assert_eq!(never_seen, [], "these never happened, so the seeds prove less than they seem to");
    }
}

#[test]
fn a_seed_replays_exactly_and_seeds_differ() {
    let digests = || (0..5).map(|seed| run(seed, Variant::Transactions, Trace::kept()).0.digest()).collect::<Vec<_>>();
    let first = digests();
    assert_eq!(first, digests());
    assert_eq!(first.iter().collect::<BTreeSet<_>>().len(), first.len());
}

#[test]
fn seeds_are_one_number_or_a_range() {
    assert_eq!(["7", "0..9"].map(parse_seeds), [Some(7..8), Some(0..9)]);
    assert_eq!(["", "x", "5..5", "1..", "-1"].map(parse_seeds), [const { None }; 5]);
}

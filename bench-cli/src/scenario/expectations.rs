//! What a scenario expects, and whether a result meets it.

use chronik_dashboards::{grouped, latency_text};
use chronik_results::{Expectation, RunResult, Step, WarningCode};

use super::definition::Scenario;
use super::step::Action;
use super::toml_tree::{Entry, Parsed};
use crate::cluster::Kind;
use crate::values;

/// Times are in milliseconds.
struct Figure<T: 'static> {
    name: &'static str,
    is_time: bool,
    of: fn(&T) -> Option<f64>,
}

const fn time<T>(name: &'static str, of: fn(&T) -> Option<f64>) -> Figure<T> {
    Figure { name, is_time: true, of }
}

const fn count<T>(name: &'static str, of: fn(&T) -> Option<f64>) -> Figure<T> {
    Figure { name, is_time: false, of }
}

const OF_RUN: [Figure<RunResult>; 11] = [
    time("outage", |run| run.longest_outage_ms),
    time("p50", |run| Some(run.latency_p50_us? as f64 / 1e3)),
    time("p99", |run| Some(run.latency_p99_us? as f64 / 1e3)),
    time("p999", |run| Some(run.latency_p999_us? as f64 / 1e3)),
    count("failures", |run| Some((run.failed_messages + run.unsent_messages) as f64)),
    time("pause", |run| run.rebalances.as_ref()?.iter().map(|one| one.longest_pause_ms).reduce(f64::max)),
    count("rebalances", |run| Some(run.rebalances.as_ref()?.len() as f64)),
    count("elections", |run| Some(run.control_plane.elections? as f64)),
    count("leader-changes", |run| Some(run.control_plane.partition_leader_changes? as f64)),
    count("snapshots-created", |run| Some(run.control_plane.snapshots_created? as f64)),
    count("snapshots-installed", |run| Some(run.control_plane.snapshots_installed? as f64)),
];
const OF_STEP: [Figure<Step>; 5] = [
    time("outage", |step| step.outage_ms),
    time("new-leader", |step| {
        step.new_quorum_leader_ms.into_iter().chain(step.new_partition_leaders_ms).reduce(f64::max)
    }),
    time("catch-up", |step| step.catch_up_ms),
    count("snapshots-installed", |step| Some(step.snapshots_installed? as f64)),
    count("voters", |step| Some(step.voters.as_ref()?.len() as f64)),
];
const WARNINGS: [WarningCode; 4] =
    [WarningCode::SnapshotStorm, WarningCode::ElectionStorm, WarningCode::RateNotMet, WarningCode::Failures];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Relation {
    AtLeast,
    Exactly,
    AtMost,
}

#[derive(Debug)]
pub(super) struct Bound {
    figure: &'static str,
    relation: Relation,
    limit: f64,
}

/// A bare 100 would be seconds, and could hardly be missed.
fn time_with_unit(text: &str) -> Result<std::time::Duration, String> {
    if text.parse::<f64>().is_ok_and(|bare| bare > 0.0) {
        Err(format!("give it a unit, as in \"{text}ms\""))
    } else {
        values::duration(text)
    }
}

/// The bounds in a table, and its entries under `other` keys.
fn bounds<'a, T>(table: &'a Entry, figures: &[&Figure<T>], other: &[&str]) -> Parsed<(Vec<Bound>, Vec<&'a Entry>)> {
    let keys = figures.iter().flat_map(|figure| ["max-", "min-", ""].map(|prefix| format!("{prefix}{}", figure.name)));
    let keys: Vec<_> = keys.collect();
    let keys: Vec<_> = keys.iter().map(String::as_str).chain(other.iter().copied()).collect();
    let (mut bounds, mut others) = (Vec::new(), Vec::new());
    for (key, entry) in table.fields(&keys, "something to expect here")? {
        let (relation, name) = match key.split_once('-') {
            Some(("max", name)) => (Relation::AtMost, name),
            Some(("min", name)) => (Relation::AtLeast, name),
            _ => (Relation::Exactly, key),
        };
        match figures.iter().find(|figure| figure.name == name) {
            None => others.push(entry),
            Some(figure) if figure.is_time => {
                let relation = if relation == Relation::Exactly { Relation::AtMost } else { relation };
                bounds.push(Bound {
                    figure: figure.name,
                    relation,
                    limit: entry.read(time_with_unit)?.as_secs_f64() * 1e3,
                });
            }
            Some(figure) => {
                bounds.push(Bound { figure: figure.name, relation, limit: entry.read(values::count)? as f64 })
            }
        }
    }
    Ok((bounds, others))
}

/// Also gives the codes of the warnings that are expected.
pub(super) fn of_run(table: &Entry) -> Parsed<(Vec<Bound>, Vec<WarningCode>)> {
    let (bounds, lists) = bounds(table, &OF_RUN.each_ref(), &["warnings|warning"])?;
    let code = |item: &Entry| item.one_of(&WARNINGS.map(|code| (code.as_str(), code)), "a warning to expect");
    Ok((bounds, lists.iter().flat_map(|list| list.items()).map(code).collect::<Parsed<_>>()?))
}

pub(super) fn of_step(table: &Entry, action: Action) -> Parsed<Vec<Bound>> {
    let is_measured = |figure: &&Figure<Step>| match (figure.name, action) {
        (_, Action::Wait) => false,
        ("new-leader", _) => action.is_fault(),
        ("catch-up" | "snapshots-installed", _) => {
            action.is_recovery() || matches!(action, Action::AddController | Action::AddBroker)
        }
        ("voters", _) => matches!(action, Action::AddController | Action::RemoveController | Action::MoveLeader),
        _ => true,
    };
    let (bounds, _) = bounds(table, &OF_STEP.each_ref(), &[])?;
    let measured: Vec<_> = OF_STEP.iter().filter(is_measured).map(|figure| figure.name).collect();
    match bounds.iter().find(|bound| !measured.contains(&bound.figure)) {
        None => Ok(bounds),
        Some(bound) => {
            let remedy = if measured.is_empty() {
                "Move this to the step that it waits for.".to_owned()
            } else {
                format!("It has: {}.", measured.join(", "))
            };
            Err(table.mistake(format_args!("`{}` is not measured for `{}`", bound.figure, action.name()), remedy))
        }
    }
}

impl Bound {
    /// A figure that was not observed meets no bound.
    fn hold<T>(&self, figures: &[Figure<T>], subject: &T, prefix: &str) -> Expectation {
        let figure = figures.iter().find(|figure| figure.name == self.figure).expect("it was read from these");
        let text = |value: f64| {
            if figure.is_time { latency_text((value * 1e3).round() as u64) } else { grouped(value as u64) }
        };
        let found = (figure.of)(subject);
        let (words, met) = match self.relation {
            Relation::AtLeast => (" at least", found.is_some_and(|found| found >= self.limit)),
            Relation::Exactly => ("", found == Some(self.limit)),
            Relation::AtMost => (" at most", found.is_some_and(|found| found <= self.limit)),
        };
        let expected = format!("{prefix}{}{words} {}", self.figure, text(self.limit));
        Expectation { expected, found: found.map_or("not observed".to_owned(), text), met }
    }
}

/// Met if nothing was `found`.
fn none(expected: &str, found: Vec<String>, otherwise: &str) -> Expectation {
    Expectation {
        expected: expected.to_owned(),
        met: found.is_empty(),
        found: if found.is_empty() { otherwise.to_owned() } else { found.join("; ") },
    }
}

/// What every scenario expects. `problems` kept steps from running their course.
pub(super) fn of_any(result: &RunResult, problems: &[String], kind: Kind) -> Vec<Expectation> {
    let found = result.integrity.unwrap_or_default();
    let mut damage = vec![(found.lost, "lost"), (found.corrupt, "corrupt"), (found.unverified, "unverified")];
    let mut promise = "nothing lost, corrupt or unverified";
    // Without idempotence, a retry may be stored twice or late. Under a new epoch, it may be stored twice.
    if result.has_warning(WarningCode::Renumbered) {
        damage.push((found.reordered, "reordered"));
        promise = "nothing lost, reordered, corrupt or unverified, and no copy but the client's own";
    } else if result.workload.idempotent {
        damage.extend([(found.duplicated, "duplicated"), (found.reordered, "reordered")]);
        promise = "nothing lost, duplicated, reordered, corrupt or unverified";
    }
    let damage =
        damage.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{} {what}", grouped(*count)));
    let deaths = result.warnings.iter().filter(|warning| warning.is(WarningCode::NodeDied));
    let mut all = vec![
        none(promise, damage.collect(), &format!("{} checked", grouped(found.acknowledged))),
        none("every step runs its course", problems.to_vec(), "all did"),
    ];
    if let Some(found) = result.transactions.filter(|found| found.torn.is_some()) {
        let wrong = [(found.aborted_read, "aborted messages read"), (found.torn, "torn")];
        let wrong = wrong.iter().filter_map(|(count, what)| {
            count.filter(|count| *count > 0).map(|count| format!("{} {what}", grouped(count)))
        });
        let checked = format!("{} checked", grouped(found.committed + found.aborted + found.unknown_outcome));
        all.push(none("no transaction is read in part, or after its abort", wrong.collect(), &checked));
    }
    // The processes of a user's cluster are not watched.
    if kind != Kind::External {
        all.push(none("no node ends by itself", deaths.map(|warning| warning.message.clone()).collect(), "none did"));
    }
    all
}

/// What the scenario's file expects.
pub(super) fn of_file(scenario: &Scenario, result: &RunResult, steps: &[Step]) -> Vec<Expectation> {
    let mut all = Vec::new();
    for planned in &scenario.steps {
        // A restart of a running node is a stop too, which is not what its bounds are about.
        let taken = steps.iter().filter(|step| !step.skipped);
        for step in taken.filter(|step| step.line == planned.line && step.action == planned.action.name()) {
            let prefix = format!("{} (line {}): ", step.title(), step.line);
            all.extend(planned.bounds.iter().map(|bound| bound.hold(&OF_STEP, step, &prefix)));
        }
    }
    all.extend(scenario.bounds.iter().map(|bound| bound.hold(&OF_RUN, result, "")));
    all.extend(scenario.warnings.iter().map(|code| {
        let is_absent = !result.has_warning(*code);
        none(
            &format!("the warning {}", code.as_str()),
            Vec::from_iter(is_absent.then(|| "no such warning".to_owned())),
            "it came",
        )
    }));
    all
}

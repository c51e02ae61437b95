//! Whether two runs are of one scenario, and where their steps part.

use super::Pair;
use crate::{Record, Warning, WarningCode};

fn actions(run: &Record) -> Option<Vec<&str>> {
    Some(run.scenario()?.steps.iter().map(|step| step.action.as_str()).collect())
}

/// A file is the same scenario under another path, and so is a copy of a built-in one. Steps' times and nodes
/// differ from run to run, and say nothing.
pub(super) fn are_different(a: &Record, b: &Record) -> bool {
    let Some((ours, theirs)) = a.scenario_name().zip(b.scenario_name()) else { return false };
    let has_file = [ours, theirs].iter().any(|name| name.contains(['.', '/']));
    let is_copy = match a.scenario().zip(b.scenario()) {
        Some((one, other)) => one.description == other.description && actions(a) == actions(b),
        None => std::path::Path::new(ours).file_stem() == std::path::Path::new(theirs).file_stem(),
    };
    ours != theirs && !(has_file && is_copy)
}

/// Whether it ran on a local cluster of our own broker.
pub(super) fn is_on_builtin(run: &Record) -> bool {
    let local = run.whole.as_ref().and_then(|result| result.workload.local_cluster.as_ref());
    local.is_some_and(|local| local.kafka.is_none())
}

/// Whether one is a scenario, and the other is known to be none.
pub(super) fn is_only_one(a: &Record, b: &Record) -> bool {
    [(a, b), (b, a)]
        .iter()
        .any(|(one, other)| one.scenario_name().is_some() && other.whole.is_some() && other.scenario_name().is_none())
}

/// A step that one side did not take cannot be its worst.
pub(super) fn steps_differ(pair: &Pair<'_>) -> Option<Warning> {
    let taken = |run: &&Record| {
        let steps = run.scenario()?.steps.iter().filter(|step| !step.skipped);
        let actions: Vec<_> = steps.map(|step| step.action.as_str()).collect();
        Some(if actions.is_empty() { "none".to_owned() } else { actions.join(", ") })
    };
    let (base, new) = pair
        .base
        .iter()
        .filter_map(taken)
        .find_map(|base| Some((base.clone(), pair.new.iter().filter_map(taken).find(|new| *new != base)?)))?;
    let message = format!("The steps that were taken differ, which may explain a change: {base} against {new}.");
    Some(Warning::of(WarningCode::StepsDiffer, message))
}

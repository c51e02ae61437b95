//! The names of a run's consumer groups.

use std::fmt::Display;

use chronik_results::Mode;

use crate::load::RunId;
use crate::plan::Plan;

/// In the name of every group that a run makes for itself, before the run's id.
const OWN: &str = "chronik-bench-";
const RUN_ID_DIGITS: usize = 12;

/// A file's `group.id` is an application's, so it only starts the name.
fn base_name(plan: &Plan, run: impl Display) -> String {
    match (&plan.consumers.group, &plan.consumers.group_prefix) {
        (Some(named), _) => named.clone(),
        (None, Some(prefix)) => format!("{prefix}-{OWN}{run}"),
        (None, None) => format!("{OWN}{run}"),
    }
}

/// Shards, topics and subscriptions each have groups of their own.
pub(super) fn group_ids(plan: &Plan, run: RunId) -> Vec<String> {
    let each =
        if plan.reads_back() { plan.consumers.subscriptions.into() } else { u32::from(plan.mode == Mode::Consume) };
    let (count, base) = (plan.topics.count * each, base_name(plan, run));
    let shard = plan.pace.shard.map_or_else(String::new, |shard| format!("-shard-{}", shard.index));
    (0..count)
        .map(|number| if count > 1 { format!("{base}{shard}-{number}") } else { format!("{base}{shard}") })
        .collect()
}

/// Whether some run made the group for itself.
pub(super) fn is_of_a_run(id: &str) -> bool {
    let digits = id.rsplit_once(OWN).map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_hexdigit).count());
    digits >= RUN_ID_DIGITS
}

/// For the first line of output. Without `run`, there are several runs, and each has its own group.
pub(crate) fn with_group(heading: &str, plan: &Plan, run: Option<RunId>) -> String {
    let count = group_ids(plan, RunId::random()).len();
    let name = base_name(plan, run.map_or("<run>".to_owned(), |run| run.to_string()));
    match count {
        0 => heading.to_owned(),
        _ if plan.consumers.assign || (plan.has_native_consumers() && plan.consumers.group.is_none()) => {
            format!("{heading}, no group")
        }
        1 if plan.pace.shard.is_none() => format!("{heading}, group {name}"),
        _ => format!("{heading}, groups {name}-*"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Shard;

    #[test]
    fn a_runs_own_groups_are_told_from_an_applications() {
        let mut plan = Plan::default();
        (plan.mode, plan.topics.count, plan.pace.shard) = (Mode::Consume, 2, Some(Shard { index: 1, count: 2 }));
        for prefix in [None, Some("billing".to_owned())] {
            plan.consumers.group_prefix = prefix;
            let ids = group_ids(&plan, RunId::random());
            assert!(ids.len() == 2 && ids.iter().all(|id| is_of_a_run(id)), "{ids:?}");
        }
        assert!(!is_of_a_run("billing") && !is_of_a_run("chronik-bench-reader"));
    }
}

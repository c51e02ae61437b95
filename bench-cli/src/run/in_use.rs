//! Points out, before any load, a group or a topic that another application uses.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::Duration;

use chronik_results::{Mode, Warning, WarningCode};
use parking_lot::Mutex;

use super::groups::{group_ids, is_of_a_run};
use crate::driver::{ControlClient, GroupSearch, search_groups};
use crate::failure::Outcome;
use crate::load::RunId;
use crate::plan::Plan;
use crate::{console, interrupt};

/// With the time to connect, the search stays within 2 s.
const SEARCH_TIMEOUT: Duration = Duration::from_millis(1900);
const COUNTDOWN_SECONDS: u32 = 10;
const MOST_NAMED: usize = 3;

/// What a search looks for: the topics that are written, and the groups that the user named.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Wanted {
    topics: Vec<String>,
    groups: Vec<String>,
}

/// By cluster. The runs of one command search once, and count down once.
static FOUND: Mutex<BTreeMap<(String, Wanted), Vec<Warning>>> = Mutex::new(BTreeMap::new());

fn listed(mut names: Vec<String>) -> String {
    let more = names.len().saturating_sub(MOST_NAMED);
    names.truncate(MOST_NAMED);
    names.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

fn warnings(wanted: &Wanted, search: &GroupSearch) -> Vec<Warning> {
    let (mut named, mut readers) = (Vec::new(), Vec::new());
    for (id, used) in &search.groups {
        if wanted.groups.contains(id) {
            named.push(format!("{id:?} ({})", if used.members > 0 { "it has members" } else { "it has offsets" }));
        }
        if let Some((topic, is_live)) = used.topics.iter().find(|(topic, _)| wanted.topics.binary_search(topic).is_ok())
        {
            readers.push(format!("{id:?} {} `{topic}`", if *is_live { "reads" } else { "has offsets in" }));
        }
    }
    let group = (!named.is_empty()).then(|| {
        let message = format!(
            "Another application uses the consumer group {}. The run can take partitions from it and move its offsets, \
             so that it misses messages. Leave out --consumer-group and -X group.id for a fresh group.",
            listed(named)
        );
        Warning::of(WarningCode::GroupInUse, message)
    });
    let topic = (!readers.is_empty()).then(|| {
        let message = format!(
            "Another application will get the run's messages: the group {}. Give a --topic of your own, with --create-topic.",
            listed(readers)
        );
        Warning::of(WarningCode::TopicInUse, message)
    });
    group.into_iter().chain(topic).collect()
}

/// Gives a user at a terminal the time to stop the run.
pub(super) fn count_down() -> Outcome {
    for left in (1..=COUNTDOWN_SECONDS).rev().filter(|_| std::io::stderr().is_terminal()) {
        console::say(format_args!("Starting in {left} s; Ctrl-C stops the run before any load"));
        interrupt::retry(Duration::from_secs(1), || Ok(None::<()>))?;
    }
    Ok(())
}

/// For a cluster that is not the run's own.
pub(super) fn point_out(control: &ControlClient, plan: &Plan, run: RunId) -> Outcome<Vec<Warning>> {
    let mut topics = if plan.mode == Mode::Consume { Vec::new() } else { plan.topics.names() };
    topics.sort();
    let groups = if plan.consumers.group.is_some() { group_ids(plan, run) } else { Vec::new() };
    let (key, mut found) = ((control.servers.to_string(), Wanted { topics, groups }), FOUND.lock());
    let wanted = key.1.clone();
    if found.contains_key(&key) || (wanted.topics.is_empty() && wanted.groups.is_empty()) {
        return Ok(found.get(&key).cloned().unwrap_or_default());
    }
    let rank = move |id: &str| match () {
        () if wanted.groups.iter().any(|named| named == id) => Some(0),
        () => (!wanted.topics.is_empty() && !is_of_a_run(id)).then_some(1),
    };
    let search = search_groups(control, SEARCH_TIMEOUT, rank);
    if search.is_cut_short {
        console::say("The search for other applications that use the topic or the group did not finish in 2 s");
    }
    let warnings = warnings(&key.1, &search);
    warnings.iter().for_each(|warning| console::say(format_args!("warning: {}", warning.message)));
    if !warnings.is_empty() {
        count_down()?;
    }
    Ok(found.entry(key).or_insert(warnings).clone())
}

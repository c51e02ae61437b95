//! Reads a scenario file. `docs/scenarios.md` describes the format.

use std::time::Duration;

use super::Source;
use super::document::{self, Entry, Reading};
use super::expect::{self, Bound};
use super::script::{Action, Churn, Role, Script, Setting, Step, mistake_in};
use crate::failure::Outcome;
use crate::values::{self, switch};

const FORMAT_VERSION: u64 = 1;
const MAX_CHURN_CONCURRENCY: u64 = 256;
const MAX_PARTITIONS: u64 = 100_000;

const SECTIONS: [&str; 6] = ["version", "description", "cluster", "workload", "step|steps", "expect|expectations"];
const STEP_KEYS: [&str; 5] = ["at", "after", "do|action", "node|nodes", "expect"];
const CHURN_KEYS: [&str; 6] = ["operations", "for|duration", "rate", "concurrency", "partitions", "keep"];
const ROLES: [(&str, Role); 8] = [
    ("leader|quorum-leader", Role::Leader),
    ("follower", Role::Follower),
    ("newest", Role::Newest),
    ("partition-leader", Role::PartitionLeader),
    ("broker", Role::Broker),
    ("same", Role::Same),
    ("all", Role::All),
    ("each", Role::Each),
];

fn one_of<T: Copy, const N: usize>(entry: &Entry, choices: &[(&str, T); N], what: &str) -> Reading<T> {
    let name = entry.pick(entry.text()?, &choices.map(|(names, _)| names), what)?;
    Ok(choices.iter().find(|(names, _)| names.split('|').next() == Some(name)).expect("it was picked from these").1)
}

fn count_up_to(entry: &Entry, most: u64) -> Reading<u64> {
    let within = |count: &u64| (1..=most).contains(count);
    entry.read(|text| values::count(text).ok().filter(within).ok_or(format!("give a whole number from 1 to {most}")))
}

fn role(entry: &Entry) -> Reading<Role> {
    if entry.text()?.contains(',') {
        return Err(entry.mistake("this is several nodes in one word", "Give a list, such as node = [1, 2]."));
    }
    entry.text()?.parse().map(Role::Id).or_else(|_| one_of(entry, &ROLES, "a node's id or role"))
}

fn step(table: &Entry) -> Reading<Step> {
    let fields = table.fields(&[&STEP_KEYS[..], &CHURN_KEYS].concat(), "a key of a step")?;
    let action = fields.iter().find(|(key, _)| *key == "do");
    let (_, action) =
        action.ok_or_else(|| table.mistake("this step has no `do`", "Add a line such as do = \"kill\"."))?;
    let action = one_of(action, &Action::ALL, "something that a step can do")?;
    let churn = Churn { operations: None, duration: None, rate: 0, concurrency: 16, partitions: 1, keeps: false };
    let (line, zero, name) = (table.line, Duration::ZERO, action.name());
    let mut step = Step { line, at: zero, after: zero, action, roles: Vec::new(), churn, bounds: Vec::new() };
    for (key, entry) in fields {
        match key {
            "do" => {}
            "at" => step.at = entry.read(values::duration)?,
            "after" => step.after = entry.read(values::duration)?,
            "node" if matches!(action, Action::Churn | Action::Wait) => {
                return Err(entry.mistake(format_args!("`{name}` is for no node"), "Remove this line."));
            }
            "node" => step.roles = entry.items().iter().map(role).collect::<Reading<_>>()?,
            "expect" => step.bounds = expect::of_step(entry, action)?,
            _ if action != Action::Churn => {
                return Err(
                    entry.mistake(format_args!("`{key}` is for `churn`, not for `{name}`"), "Remove this line.")
                );
            }
            "operations" => step.churn.operations = Some(count_up_to(entry, 1_000_000_000)?),
            "for" => step.churn.duration = Some(entry.read(values::duration)?),
            "rate" => step.churn.rate = entry.read(values::count)?,
            "concurrency" => step.churn.concurrency = count_up_to(entry, MAX_CHURN_CONCURRENCY)?,
            "partitions" => step.churn.partitions = count_up_to(entry, MAX_PARTITIONS)?,
            _ => step.churn.keeps = entry.read(switch)?,
        }
    }
    check(&step).map_err(|(cause, remedy)| table.mistake(cause, remedy)).map(|()| step)
}

fn check(step: &Step) -> Result<(), (String, &'static str)> {
    use Action::*;
    let (name, roles, churn) = (step.action.name(), &step.roles[..], step.churn);
    let is_one = matches!(roles, [] | [_]) && !roles.contains(&Role::All);
    let kept = churn.operations.unwrap_or(u64::MAX).saturating_mul(churn.partitions);
    let (cause, remedy) = match step.action {
        Kill | Stop | Pause | Cut | RemoveController | MoveLeader if roles.is_empty() => {
            (format!("`{name}` needs a `node`"), "Add a line such as node = \"leader\", or node = 2.")
        }
        _ if roles.contains(&Role::Each) && (step.action != Restart || roles.len() > 1) => {
            ("`each` stands alone, and only with `restart`".to_owned(), "For every node at once, use `all`.")
        }
        AddController | RemoveController | MoveLeader if !is_one => {
            (format!("`{name}` is for one node at a time"), "Give each node a step of its own.")
        }
        Churn if churn.operations.is_none() && churn.duration.is_none() => {
            ("`churn` has no end".to_owned(), "Add a line such as operations = 1000, or for = \"5s\".")
        }
        Churn if churn.keeps && kept > MAX_PARTITIONS => {
            ("the topics that are kept may pass the limit of 100,000 partitions".to_owned(), "Give fewer `operations`.")
        }
        _ => return Ok(()),
    };
    Err((cause, remedy))
}

fn setting(name: &str, entry: &Entry, flag: impl FnOnce(&str) -> String) -> Reading<Setting> {
    let value = entry.text()?;
    Ok(Setting { line: entry.line, name: name.to_owned(), value: value.to_owned(), flag: flag(value) })
}

fn cluster(table: &Entry, flags: &[&str], into: &mut Vec<Setting>) -> Reading<()> {
    for (key, entry) in table.fields(&[flags, &["broker-config|settings"]].concat(), "a key of [cluster]")? {
        if key != "broker-config" {
            into.push(setting(key, entry, |value| format!("--{key}={value}"))?);
            continue;
        }
        for (name, leaf) in entry.leaves()? {
            let name = name.to_lowercase();
            into.push(setting(&name, leaf, |value| format!("--broker-config={name}={value}"))?);
        }
    }
    Ok(())
}

fn workload(table: &Entry, flags: &[(String, bool)], into: &mut Vec<Setting>) -> Reading<()> {
    let names: Vec<_> = flags.iter().map(|(name, _)| name.as_str()).collect();
    for (key, entry) in table.fields(&names, "a key of [workload]")? {
        if flags.iter().any(|(name, takes_value)| name == key && *takes_value) {
            into.push(setting(key, entry, |value| format!("--{key}={value}"))?);
        } else if entry.read(switch)? {
            into.push(setting(key, entry, |_| format!("--{key}"))?);
        }
    }
    Ok(())
}

/// Checked before all else: a later format may have keys that would be taken for mistakes.
fn check_version(root: &Entry) -> Reading<()> {
    let Some((_, entry)) = root.leaves()?.into_iter().find(|(key, _)| document::plain(key) == "version") else {
        return Ok(());
    };
    match count_up_to(entry, u32::MAX.into())? {
        FORMAT_VERSION => Ok(()),
        version => Err(entry
            .mistake(format_args!("format {version} is newer than this build reads"), "Use a newer chronik-bench.")),
    }
}

impl Script {
    /// The keys of `[workload]` are `workload_flags`, each with whether it takes a value.
    pub(crate) fn parse(source: Source, workload_flags: &[(String, bool)], cluster_flags: &[&str]) -> Outcome<Self> {
        let (mut description, mut settings, mut steps) = (String::new(), Vec::new(), Vec::<Step>::new());
        let (mut bounds, mut warnings) = (Vec::<Bound>::new(), Vec::new());
        let mut read = || {
            let root = document::parse(&source.text)?;
            check_version(&root)?;
            for (key, entry) in root.fields(&SECTIONS, "a part of a scenario")? {
                match key {
                    "description" => description = entry.text()?.to_owned(),
                    "cluster" => cluster(entry, cluster_flags, &mut settings)?,
                    "workload" => workload(entry, workload_flags, &mut settings)?,
                    "step" => entry.items().iter().try_for_each(|table| step(table).map(|step| steps.push(step)))?,
                    "expect" => (bounds, warnings) = expect::of_run(entry)?,
                    _ => {}
                }
            }
            // [[step]] and [[Step]] are two lists to TOML.
            steps.sort_by_key(|step| step.line);
            let timed = || steps.iter().filter(|step| !step.at.is_zero());
            let mistake = |line, cause: &str, remedy: &str| document::Mistake { line, ..root.mistake(cause, remedy) };
            match timed().zip(timed().skip(1)).find(|(earlier, later)| later.at < earlier.at) {
                Some((_, late)) => {
                    Err(mistake(late.line, "this step's time is before an earlier step's", "Put the steps in order."))
                }
                None if steps.is_empty() => Err(mistake(
                    1,
                    "there is no step",
                    "Add a [[step]]; `scenario show leader-kill` prints an example.",
                )),
                None => Ok(()),
            }
        };
        read().map_err(|mistake| mistake_in(&source.name, mistake.line, mistake.cause, mistake.remedy))?;
        Ok(Self { source, description, settings, steps, bounds, warnings })
    }
}

//! Reads a scenario file. `docs/scenarios.md` describes the format.

use super::ScenarioFile;
use super::definition::{Scenario, Scope, Setting, mistake_in};
use super::expectations::{self, Bound};
use super::step::{Step, parse_step};
use super::toml_tree::{self, Entry, Parsed};
use crate::failure::Outcome;
use crate::values::switch;

const FORMAT_VERSION: u64 = 1;
const SECTIONS: [&str; 6] = ["version", "description", "cluster", "workload", "step|steps", "expect|expectations"];

fn setting(scope: Scope, name: &str, entry: &Entry, flag: impl FnOnce(&str) -> String) -> Parsed<Setting> {
    let value = entry.text()?;
    Ok(Setting { line: entry.line, name: name.to_owned(), value: value.to_owned(), flag: flag(value), scope })
}

fn cluster(table: &Entry, flags: &[&str], into: &mut Vec<Setting>) -> Parsed<()> {
    for (key, entry) in
        table.fields(&[flags, &["broker-config|settings", "kafka-config"]].concat(), "a key of [cluster]")?
    {
        let scope = if key == "kafka-config" { Scope::LocalKafka } else { Scope::Local };
        if flags.contains(&key) {
            into.push(setting(scope, key, entry, |value| format!("--{key}={value}"))?);
            continue;
        }
        for (name, leaf) in entry.leaves()? {
            let name = name.to_lowercase();
            into.push(setting(scope, &name, leaf, |value| format!("--broker-config={name}={value}"))?);
        }
    }
    Ok(())
}

fn workload(table: &Entry, flags: &[(String, bool)], into: &mut Vec<Setting>) -> Parsed<()> {
    let names: Vec<_> = flags.iter().map(|(name, _)| name.as_str()).collect();
    for (key, entry) in table.fields(&names, "a key of [workload]")? {
        if flags.iter().any(|(name, takes_value)| name == key && *takes_value) {
            into.push(setting(Scope::Any, key, entry, |value| format!("--{key}={value}"))?);
        } else if entry.read(switch)? {
            into.push(setting(Scope::Any, key, entry, |_| format!("--{key}"))?);
        }
    }
    Ok(())
}

/// Checked before all else: a later format may have keys that would be taken for mistakes.
fn check_version(root: &Entry) -> Parsed<()> {
    let Some((_, entry)) = root.leaves()?.into_iter().find(|(key, _)| toml_tree::plain(key) == "version") else {
        return Ok(());
    };
    match entry.count_up_to(u32::MAX.into())? {
        FORMAT_VERSION => Ok(()),
        version => Err(entry
            .mistake(format_args!("format {version} is newer than this build reads"), "Use a newer chronik-bench.")),
    }
}

impl Scenario {
    /// The keys of `[workload]` are `workload_flags`, each with whether it takes a value.
    pub(crate) fn parse(
        file: ScenarioFile,
        workload_flags: &[(String, bool)],
        cluster_flags: &[&str],
    ) -> Outcome<Self> {
        let (mut description, mut settings, mut steps) = (String::new(), Vec::new(), Vec::<Step>::new());
        let (mut bounds, mut warnings) = (Vec::<Bound>::new(), Vec::new());
        let mut read = || {
            let root = toml_tree::parse(&file.text)?;
            check_version(&root)?;
            for (key, entry) in root.fields(&SECTIONS, "a part of a scenario")? {
                match key {
                    "description" => description = entry.text()?.to_owned(),
                    "cluster" => cluster(entry, cluster_flags, &mut settings)?,
                    "workload" => workload(entry, workload_flags, &mut settings)?,
                    "step" => {
                        entry.items().iter().try_for_each(|table| parse_step(table).map(|step| steps.push(step)))?
                    }
                    "expect" => (bounds, warnings) = expectations::of_run(entry)?,
                    _ => {}
                }
            }
            // Kafka's own come last, and so hold over what ours are translated to.
            settings.sort_by_key(|setting| setting.scope == Scope::LocalKafka);
            // [[step]] and [[Step]] are two lists to TOML.
            steps.sort_by_key(|step| step.line);
            let timed = || steps.iter().filter(|step| !step.at.is_zero());
            let mistake =
                |line, cause: &str, remedy: &str| toml_tree::ParseError { line, ..root.mistake(cause, remedy) };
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
        read().map_err(|mistake| mistake_in(&file.name, mistake.line, mistake.cause, mistake.remedy))?;
        Ok(Self { file, description, settings, steps, bounds, warnings })
    }
}

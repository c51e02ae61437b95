//! The keys that forks of the OpenMessaging Benchmark add to a workload file. One that holds load is rewritten into
//! the original's keys, or refused.

use serde_json::{Map, Value};

use crate::config::RunFlags;
use crate::config::yaml::{Document, plain, text_of};
use crate::failure::{Failure, Outcome};
use crate::values::count;

/// A key with one of these words describes load.
const LOAD_WORDS: &str = "rate topic partition producer consumer subscription message payload backlog stage";
/// Keys that change no load, each with what stands for it here.
const HARMLESS: [(&str, &str); 3] = [
    ("thresholds", "`compare` and `capacity` hold results against limits."),
    ("sampleRateMillis logIntervalMillis", "A result has an interval for each second."),
    ("randomTopicNames", "--topic names the topics."),
];

/// A value that asks for nothing, as the forks' defaults do.
fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

/// Takes a key out, and gives it as the file spells it, unless it is unset.
fn take(entries: &mut Map<String, Value>, name: &str) -> Option<(String, Value)> {
    let key = entries.keys().find(|key| plain(key) == plain(name))?.clone();
    entries.remove_entry(&key).filter(|(_, value)| !is_unset(value))
}

fn set(entries: &mut Map<String, Value>, key: &str, value: Value) {
    take(entries, key);
    entries.insert(key.to_owned(), value);
}

fn count_of(value: &Value) -> Result<u64, String> {
    count(&text_of(value)?)
}

fn refusal(document: &Document<'_>, key: &str, why: &str, remedy: &str) -> Failure {
    Failure::bad_input(format!("{}: `{key}` {why}", document.place(key)), remedy)
}

/// What is no list of times with their rates stays as it is, and is refused later.
fn with_rates_times(list: &Value, factor: u64) -> Value {
    let mut list = list.clone();
    let items = list.as_array_mut().into_iter().flatten();
    for rate in items.filter_map(|item| item.as_array_mut()?.last_mut()) {
        *rate = count_of(rate).map_or(rate.clone(), |each| each.saturating_mul(factor).into());
    }
    list
}

/// Equal groups are one workload. A group's rate is that of all its topics, so rates add up as topics do.
fn join_groups(document: &mut Document<'_>) -> Outcome {
    let Some((key, groups)) = take(&mut document.entries, "topicGroups") else { return Ok(()) };
    let groups: Option<Vec<_>> = groups.as_array().and_then(|groups| groups.iter().map(Value::as_object).collect());
    let groups = groups.ok_or_else(|| document.mistake(&key, "give a list of groups, each with its keys"))?;
    let load_of = |group: &Map<String, Value>| -> Map<_, _> {
        let load = group.iter().filter(|(name, value)| plain(name) != "groupname" && !value.is_null());
        load.map(|(name, value)| (plain(name), text_of(value).map_or(value.clone(), Value::from))).collect()
    };
    let first = load_of(groups[0]);
    for other in groups.iter().map(|group| load_of(group)) {
        let mut names = groups.iter().flat_map(|group| group.keys());
        if let Some(name) = names.find(|name| first.get(&plain(name)) != other.get(&plain(name))) {
            let why = format!("has groups that differ in `{name}`, and a run has one kind of topic");
            let remedy = "Give each group a file of its own, and run those side by side, each with its own --topic.";
            return Err(refusal(document, &key, &why, remedy));
        }
    }
    // It only tells the fork that there are groups.
    take(&mut document.entries, "version");
    set(&mut document.entries, "topics", groups.len().into());
    take(&mut document.entries, "producerRate");
    for (name, value) in groups[0].iter().filter(|(name, _)| first.contains_key(&plain(name))) {
        match (plain(name).as_str(), count_of(value)) {
            // In a group, 0 asks for no search: it leaves the rate to a list.
            ("producerrate", Ok(0)) => {}
            ("topics" | "producerrate", Ok(each)) => {
                set(&mut document.entries, name, each.saturating_mul(groups.len() as u64).into());
            }
            ("producerratelist", _) => set(&mut document.entries, name, with_rates_times(value, groups.len() as u64)),
            _ => set(&mut document.entries, name, value.clone()),
        }
    }
    Ok(())
}

/// A list whose items all have one value stands for the plain key. Any other is taken out, and given back.
fn flatten_list(document: &mut Document<'_>, plain_key: &str) -> Option<(String, Value)> {
    let (key, list) = take(&mut document.entries, &format!("{plain_key}List"))?;
    // An item of `producerRateList` is a time, and then the rate.
    let value_of = |item: &Value| count_of(item.as_array().and_then(|parts| parts.last()).unwrap_or(item)).ok();
    let values: Option<Vec<_>> = list.as_array().and_then(|items| items.iter().map(value_of).collect());
    match values.as_deref() {
        Some([first, rest @ ..]) if *first > 0 && rest.iter().all(|value| value == first) => {
            set(&mut document.entries, plain_key, (*first).into());
            None
        }
        _ => Some((key, list)),
    }
}

/// Topics that exist may be an application's, so only the command line names them.
fn check_existing_topics(document: &mut Document<'_>, has_topic: bool) -> Outcome {
    for name in ["existingProduceTopicList", "existingConsumeTopicList"] {
        if let Some((key, _)) = take(&mut document.entries, name) {
            let remedy =
                "Remove it. Write one topic with --topic and --mode produce, and read another with --mode consume.";
            return Err(refusal(document, &key, "parts the topics that are written from those that are read", remedy));
        }
    }
    let Some((key, list)) = take(&mut document.entries, "existingTopicList") else { return Ok(()) };
    let names = list.as_array().cloned().unwrap_or_else(|| vec![list]);
    if !has_topic {
        let remedy = match &names[..] {
            [Value::String(name)] => format!("Add --topic {name}."),
            _ => format!("Add --topic NAME, for {} topics named NAME-0 and so on.", names.len()),
        };
        return Err(refusal(document, &key, "names topics, and a run takes those only from --topic", &remedy));
    }
    set(&mut document.entries, "topics", names.len().into());
    document.entries.retain(|key, value| plain(key) != "partitionspertopic" || count_of(value) != Ok(0));
    Ok(())
}

/// Leaves the original's keys, and those that are unknown. `typed` are the flags, which may stand in for a key.
pub(super) fn rewrite(document: &mut Document<'_>, typed: &RunFlags, needs_rate: bool) -> Outcome {
    join_groups(document)?;
    check_existing_topics(document, typed.topic.is_some())?;
    let changing_rate = flatten_list(document, "producerRate");
    document.entries.extend(changing_rate.filter(|_| needs_rate));
    for (plain_key, flag, is_overridden) in [
        ("partitionsPerTopic", "--partitions", typed.load.partitions.is_some()),
        ("producersPerTopic", "--producers", typed.load.producers.is_some()),
    ] {
        if let Some((key, _)) = flatten_list(document, plain_key).filter(|_| !is_overridden) {
            let remedy = format!("Give {flag}, or one `{plain_key}` in its place.");
            return Err(refusal(document, &key, "is not one value throughout, and a run takes only one", &remedy));
        }
    }
    document.entries.retain(|key, value| plain(key) != "drainproducerrate" || value != -1);
    Ok(())
}

/// What to do instead of a key that changes no load.
pub(super) fn instead_of(key: &str) -> Option<&'static str> {
    let is_named = |names: &str| names.split(' ').any(|name| plain(name) == plain(key));
    HARMLESS.iter().find(|(names, _)| is_named(names)).map(|(_, instead)| *instead)
}

/// Whether ignoring an unknown key would run another load than the file's.
pub(super) fn holds_load(key: &str, value: &Value) -> bool {
    let mut spaced = String::new();
    let mut is_after_small_letter = false;
    for letter in key.chars() {
        if letter.is_uppercase() && is_after_small_letter {
            spaced.push(' ');
        }
        is_after_small_letter = letter.is_lowercase();
        spaced.push(letter.to_ascii_lowercase());
    }
    let is_of_load = |word: &str| LOAD_WORDS.split(' ').any(|known| known == word.trim_end_matches('s'));
    !is_unset(value) && spaced.split([' ', '_', '-', '.']).any(is_of_load)
}

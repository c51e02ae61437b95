//! The OpenMessaging Benchmark's workload files, as flags.

mod driver_file;
mod forks;
mod rate_list;

use std::path::Path;
use std::time::Duration;

use chronik_results::{KeyPattern, Mode, Warning, WarningCode};
use serde_json::Value;

use super::files::{locate, read_bytes};
use super::flags::{LoadFlags, RunFlags};
use super::messages::DEFAULT_KEYS;
use super::yaml::{self, Document, plain, text_of};
use crate::failure::{Failure, Outcome};
use crate::values::{Several, choice, count, only, size, size_distribution, switch};

/// Its own way to say "no limit".
const UNTHROTTLED: u64 = 10_000_000;
const KEYS: &str = "name topics partitionsPerTopic keyDistributor messageSize messageSizeDistribution payloadFile \
    useRandomizedPayloads randomBytesRatio randomizedPayloadPoolSize subscriptionsPerTopic consumerPerSubscription \
    producersPerTopic producerRate producerRateList consumerBacklogSizeGB backlogDrainRatio testDurationMinutes warmupDurationMinutes";
const DISTRIBUTORS: [(&str, KeyPattern); 4] = [
    ("NO_KEY", KeyPattern::None),
    ("KEY_ROUND_ROBIN", KeyPattern::Sequential),
    ("RANDOM_NANO", KeyPattern::Random),
    ("ZIPFIAN", KeyPattern::Zipf),
];

fn number(text: &str, most: f64) -> Result<f64, String> {
    text.replace('_', "")
        .parse()
        .ok()
        .filter(|number| (0.0..=most).contains(number))
        .ok_or(format!("give a number from 0 to {most}"))
}

fn minutes(text: &str) -> Result<Duration, String> {
    number(text, 1e6).map(|minutes| Duration::from_secs_f64(minutes * 60.0))
}

fn distribution(value: &Value) -> Result<Several<(u64, u64)>, String> {
    let ranges = value.as_object().ok_or("give ranges of sizes with their weights, such as \"0-256\": 3")?;
    let items = ranges.iter().map(|(range, weight)| Ok(format!("{range}={}", text_of(weight)?)));
    size_distribution(&items.collect::<Result<Vec<_>, String>>()?.join(","))
}

#[derive(Default)]
struct Reading {
    flags: LoadFlags,
    is_randomized: bool,
    rate: Option<u64>,
}

impl Reading {
    fn take(&mut self, key: &str, value: &Value, path: &Path) -> Result<(), String> {
        let flags = &mut self.flags;
        if key == "messageSizeDistribution" {
            let is_empty = value.as_object().is_some_and(|ranges| ranges.is_empty());
            flags.size_distribution = (!is_empty).then(|| distribution(value)).transpose()?;
            return Ok(());
        }
        if key == "producerRateList" {
            flags.rate_schedule = Some(rate_list::schedule(value)?);
            return Ok(());
        }
        let text = &text_of(value)?;
        match key {
            "name" => flags.implied.name = Some(text.clone()),
            "topics" => flags.topics = Some(count(text)?),
            "partitionsPerTopic" => flags.partitions = Some(only(count(text)?)),
            "keyDistributor" => flags.key_pattern = Some(choice(text, &DISTRIBUTORS)?),
            "messageSize" => flags.message_size = Some(only(size(text)?)),
            "payloadFile" => flags.payload_file = Some(locate(&text.replace('\\', "/"), Some(path))),
            "useRandomizedPayloads" => self.is_randomized = switch(text)?,
            "randomBytesRatio" => flags.random_share = Some(number(text, 1.0)?),
            "randomizedPayloadPoolSize" => flags.payload_pool = Some(count(text)?).filter(|count| *count > 0),
            "subscriptionsPerTopic" => flags.subscriptions = Some(count(text)?),
            "consumerPerSubscription" => flags.consumers = Some(count(text)?),
            "producersPerTopic" => flags.producers = Some(count(text)?),
            "producerRate" => self.rate = Some(count(text)?),
            "consumerBacklogSizeGB" => flags.backlog = Some((number(text, 1e6)? * f64::from(1 << 30)) as u64),
            "backlogDrainRatio" => flags.backlog_drain = Some(number(text, 1.0)?),
            "testDurationMinutes" => flags.duration = Some(minutes(text)?),
            _ => flags.warmup_duration = Some(minutes(text)?),
        }
        Ok(())
    }

    /// Applies OpenMessaging's defaults, and its order among the ways to make a payload.
    fn finish(self, typed: &LoadFlags) -> LoadFlags {
        let Self { mut flags, is_randomized, rate } = self;
        flags.keys = (*flags.key_pattern.get_or_insert(KeyPattern::None) != KeyPattern::None).then_some(DEFAULT_KEYS);
        flags.warmup_duration.get_or_insert(Duration::from_secs(60));
        flags.create_topic = true;
        if is_randomized || flags.size_distribution.is_some() {
            (flags.payload_file, flags.random_share) =
                (None, flags.random_share.filter(|_| is_randomized).or(Some(0.0)));
        } else {
            (flags.random_share, flags.payload_pool) = (None, None);
        }
        if flags.size_distribution.is_some() {
            (flags.message_size, flags.payload_pool) = (None, None);
        }
        let reads = flags.subscriptions.unwrap_or(0) > 0 && flags.consumers != Some(0);
        flags.mode = Some(if reads { Mode::RoundTrip } else { Mode::Produce });
        if !reads {
            (flags.subscriptions, flags.consumers) = (None, None);
        }
        // The file counts a message once for each subscription, and --backlog counts it once.
        let subscriptions = typed.subscriptions.or(flags.subscriptions).unwrap_or(1).max(1);
        flags.backlog = flags.backlog.map(|bytes| bytes.div_ceil(subscriptions));
        let rate = rate.filter(|_| flags.rate_schedule.is_none());
        flags.implied.finds_rate = rate == Some(0);
        flags.implied.is_unthrottled = rate >= Some(UNTHROTTLED);
        flags.rate_limit = rate.filter(|rate| (1..UNTHROTTLED).contains(rate)).map(only);
        flags
    }
}

/// The known word that `word` may be a slip for.
fn near_word<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = plain(word);
    let distances = known.into_iter().map(|known| (strsim::damerau_levenshtein(&plain(known), &word), known));
    distances.min().filter(|(slips, _)| *slips <= (word.len() / 5).clamp(1, 3)).map(|(_, known)| known)
}

fn known(key: &str) -> Option<&'static str> {
    KEYS.split_whitespace().find(|known| plain(known) == plain(key))
}

/// A key that is not read is refused if it holds load, and else earns a warning.
fn pass_over(document: &Document<'_>, key: &str, value: &Value) -> Outcome<Warning> {
    let place = document.place(key);
    let instead = match (key, forks::instead_of(key), near_word(key, KEYS.split_whitespace())) {
        ("stages", ..) => {
            return Err(document.mistake(key, "give --rate-schedule, or a `producerRateList`, in its place"));
        }
        ("payloadGenerator", ..) => {
            return Err(document.mistake(key, "give `useRandomizedPayloads` and `randomBytesRatio` instead"));
        }
        (_, Some(instead), _) => instead.to_owned(),
        (_, _, Some(near)) => format!("The nearest that is read is `{near}`."),
        _ if forks::holds_load(key, value) => {
            let remedy = "Remove it to run the rest. docs/workloads.md lists the keys that are read.";
            return Err(Failure::bad_input(
                format!("{place}: `{key}` describes a load that cannot be run here"),
                remedy,
            ));
        }
        _ => "docs/workloads.md lists the keys that are read.".to_owned(),
    };
    Ok(Warning::of(WarningCode::SettingIgnored, format!("{place}: `{key}` is ignored. {instead}")))
}

fn missing_rate(document: &Document<'_>, path: &Path) -> Failure {
    let slip = document.entries.keys().find(|key| known(key).is_none() && near_word(key, ["producerRate"]).is_some());
    let cause = match slip {
        Some(key) => {
            format!("{}: `{key}` is no key, and the nearest that is read is `producerRate`", document.place(key))
        }
        None => format!("{} has no `producerRate`", path.display()),
    };
    Failure::bad_input(cause, "Give `producerRate`, or --rate-limit. `capacity` searches for the highest rate.")
}

/// `typed` are the flags that will override the file.
pub(super) fn read_workload(path: &Path, typed: &RunFlags, warnings: &mut Vec<Warning>) -> Outcome<LoadFlags> {
    let mut document = Document::parse(path, yaml::decode(&read_bytes("--workload", path)?))?;
    let sends = matches!(typed.load.mode, None | Some(Mode::Produce | Mode::RoundTrip));
    let has_rate = typed.load.rate_limit.is_some() || typed.load.rate_schedule.is_some();
    let needs_rate = sends && !has_rate && !typed.load.implied.finds_rate;
    forks::rewrite(&mut document, typed, needs_rate)?;
    if document.entries.keys().all(|key| known(key).is_none_or(|key| key == "name")) {
        let remedy = "A workload has keys such as `topics` and `producerRate`. A driver file goes to --client-config.";
        return Err(Failure::bad_input(format!("{} is not a workload file", path.display()), remedy));
    }
    let mut reading = Reading::default();
    for (key, value) in document.entries.iter().filter(|(_, value)| !value.is_null()) {
        match known(key) {
            Some(known) => reading.take(known, value, path).map_err(|why| document.mistake(key, &why))?,
            None => warnings.push(pass_over(&document, key, value)?),
        }
    }
    if needs_rate && reading.rate.is_none() && reading.flags.rate_schedule.is_none() {
        return Err(missing_rate(&document, path));
    }
    Ok(reading.finish(&typed.load))
}

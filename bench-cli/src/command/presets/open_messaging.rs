//! The OpenMessaging Benchmark's workload files, as flags.

use std::path::Path;
use std::time::Duration;

use chronik_results::{KeyPattern, Mode, Warning};
use serde_json::Value;

use super::yaml::{self, Document, plain, text_of};
use super::{locate, nearest, read_bytes};
use crate::command::workload::Flags;
use crate::failure::{Failure, Outcome};
use crate::values::{Several, choice, count, only, size, size_distribution, switch};

/// Its own way to say "no limit".
const UNTHROTTLED: u64 = 10_000_000;
const KEYS: &str = "name topics partitionsPerTopic keyDistributor messageSize messageSizeDistribution payloadFile \
    useRandomizedPayloads randomBytesRatio randomizedPayloadPoolSize subscriptionsPerTopic consumerPerSubscription \
    producersPerTopic producerRate consumerBacklogSizeGB backlogDrainRatio testDurationMinutes warmupDurationMinutes";
const DISTRIBUTORS: [(&str, KeyPattern); 3] =
    [("NO_KEY", KeyPattern::None), ("KEY_ROUND_ROBIN", KeyPattern::Sequential), ("RANDOM_NANO", KeyPattern::Random)];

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
    flags: Flags,
    is_randomized: bool,
    rate: u64,
}

impl Reading {
    fn take(&mut self, key: &str, value: &Value, path: &Path) -> Result<(), String> {
        let flags = &mut self.flags;
        if key == "messageSizeDistribution" {
            let is_empty = value.as_object().is_some_and(|ranges| ranges.is_empty());
            flags.size_distribution = (!is_empty).then(|| distribution(value)).transpose()?;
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
            "producerRate" => self.rate = count(text)?,
            "consumerBacklogSizeGB" => flags.backlog = Some((number(text, 1e6)? * f64::from(1 << 30)) as u64),
            "backlogDrainRatio" => flags.backlog_drain = Some(number(text, 1.0)?),
            "testDurationMinutes" => flags.duration = Some(minutes(text)?),
            _ => flags.warmup_duration = Some(minutes(text)?),
        }
        Ok(())
    }

    /// Applies OpenMessaging's defaults, and its order among the ways to make a payload.
    fn finish(self) -> Flags {
        let Self { mut flags, is_randomized, rate } = self;
        flags.key_pattern.get_or_insert(KeyPattern::None);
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
        (flags.implied.finds_rate, flags.implied.is_unthrottled) = (rate == 0, rate >= UNTHROTTLED);
        flags.rate_limit = (1..UNTHROTTLED).contains(&rate).then(|| only(rate));
        flags
    }
}

pub(crate) fn read_workload(path: &Path, warnings: &mut Vec<Warning>) -> Outcome<Flags> {
    let document = Document::parse(path, yaml::decode(&read_bytes("--workload", path)?))?;
    let known = |key: &str| KEYS.split_whitespace().find(|known| plain(known) == plain(key));
    if document.entries.keys().all(|key| known(key).is_none_or(|key| key == "name")) {
        let remedy = "A workload has keys such as `topics` and `producerRate`. A driver file goes to --client-config.";
        return Err(Failure::bad_input(format!("{} is not a workload file", path.display()), remedy));
    }
    let mut reading = Reading::default();
    for (key, value) in document.entries.iter().filter(|(_, value)| !value.is_null()) {
        let instead = match (known(key), key.as_str()) {
            (Some(known), _) => {
                reading.take(known, value, path).map_err(|why| document.mistake(key, &why))?;
                continue;
            }
            (_, "stages") => {
                return Err(document.mistake(key, "give one `producerRate`; `sweep --rate-limit` runs several"));
            }
            (_, "payloadGenerator") => {
                return Err(document.mistake(key, "give `useRandomizedPayloads` and `randomBytesRatio` instead"));
            }
            (_, "thresholds") => "`compare` and `capacity` hold results against limits.".to_owned(),
            _ => format!("The nearest that is read is `{}`.", nearest(key, KEYS.split_whitespace())),
        };
        warnings
            .push(Warning::new("setting_ignored", format!("{}: `{key}` is ignored. {instead}", document.place(key))));
    }
    Ok(reading.finish())
}

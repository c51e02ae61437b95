//! The settings of a broker that can change while it runs. Most are the defaults of topics' settings.

use super::{Side, TopicSettings, parse_rate};

pub(crate) const MAX_CONNECTIONS: &str = "max.connections";
/// Names with this prefix are stored, and have no effect. The benchmark writes them as load on the metadata log.
const WITHOUT_EFFECT: &str = "chronik.bench.";

/// Each setting of a broker that is the default of a topic's, with the topic's name for it.
pub(crate) const TOPIC_DEFAULTS: [(&str, &str); 12] = [
    ("min.insync.replicas", "min.insync.replicas"),
    ("message.max.bytes", "max.message.bytes"),
    ("compression.type", "compression.type"),
    ("log.message.timestamp.type", "message.timestamp.type"),
    ("log.segment.bytes", "segment.bytes"),
    ("log.roll.ms", "segment.ms"),
    ("log.retention.bytes", "retention.bytes"),
    ("log.retention.ms", "retention.ms"),
    ("log.cleanup.policy", "cleanup.policy"),
    ("log.cleaner.min.compaction.lag.ms", "min.compaction.lag.ms"),
    ("log.cleaner.min.cleanable.ratio", "min.cleanable.dirty.ratio"),
    ("log.cleaner.delete.retention.ms", "delete.retention.ms"),
];

fn name_on_topic(name: &str) -> Option<&'static str> {
    TOPIC_DEFAULTS.iter().find(|(on_broker, _)| *on_broker == name).map(|(_, on_topic)| *on_topic)
}

fn is_count(name: &str) -> bool {
    name == MAX_CONNECTIONS || Side::BOTH.iter().any(|side| side.rate_setting() == name)
}

pub(crate) fn is_dynamic(name: &str) -> bool {
    name_on_topic(name).is_some() || is_count(name) || name.starts_with(WITHOUT_EFFECT)
}

/// The error says what the value should be.
pub(crate) fn check_dynamic(name: &str, value: &str) -> Result<(), String> {
    match name_on_topic(name) {
        Some(on_topic) => TopicSettings::default().set(on_topic, value),
        None if is_count(name) => parse_rate(value).map(drop).ok_or_else(|| "a whole number of at least 0".to_owned()),
        None => Ok(()),
    }
}

impl TopicSettings {
    /// These defaults, under the settings that the broker was given while it ran.
    pub(crate) fn with_dynamic<'a>(mut self, value_of: impl Fn(&str) -> Option<&'a str>) -> Self {
        for (on_broker, on_topic) in TOPIC_DEFAULTS {
            if let Some(value) = value_of(on_broker) {
                let _ = self.set(on_topic, value);
            }
        }
        self
    }
}

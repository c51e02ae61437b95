//! What a topic may be called, and the settings that it may have.

use std::collections::BTreeMap;
use std::time::Duration;

/// The internal topic that holds consumer groups' offsets.
pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// In the whole cluster. It bounds the image, which every node holds in memory.
pub(crate) const MAX_PARTITIONS: usize = 200_000;

/// Applies Kafka's rule for topic names; the error says which part is broken.
pub fn check_topic_name(name: &str) -> Result<(), &'static str> {
    if name.is_empty() || name.len() > 249 {
        Err("a topic's name has 1 to 249 characters")
    } else if name == "." || name == ".." {
        Err("a topic cannot be called `.` or `..`")
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        Err("a topic's name has only ASCII letters, digits, `.`, `_` and `-`")
    } else {
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TopicSettings {
    pub(crate) min_in_sync: usize,
    pub(crate) max_batch_bytes: usize,
    pub(crate) segment_bytes: u64,
    pub(crate) retention_bytes: Option<u64>,
    pub(crate) retention: Option<Duration>,
}

impl TopicSettings {
    /// These settings, with a topic's own over them.
    pub(crate) fn with(mut self, configs: &BTreeMap<String, String>) -> Result<Self, String> {
        for (name, value) in configs {
            let number = |least: i64| {
                let number = value.trim().parse::<i64>().ok().filter(|number| *number >= least);
                number.ok_or_else(|| format!("`{name}` is a whole number of at least {least}, not `{value}`"))
            };
            match name.as_str() {
                "min.insync.replicas" => self.min_in_sync = number(1)? as usize,
                "max.message.bytes" => self.max_batch_bytes = number(1)? as usize,
                "segment.bytes" => self.segment_bytes = number(1024)? as u64,
                "retention.bytes" => self.retention_bytes = u64::try_from(number(-1)?).ok(),
                "retention.ms" => self.retention = u64::try_from(number(-1)?).ok().map(Duration::from_millis),
                "cleanup.policy" if value == "delete" => {}
                _ => return Err(format!("the topic setting `{name}={value}` is not supported")),
            }
        }
        Ok(self)
    }

    /// The settings under Kafka's names.
    pub(crate) fn describe(&self) -> [(&'static str, String); 6] {
        let limit = |value: Option<u64>| value.map_or("-1".to_owned(), |value| value.to_string());
        [
            ("cleanup.policy", "delete".to_owned()),
            ("max.message.bytes", self.max_batch_bytes.to_string()),
            ("min.insync.replicas", self.min_in_sync.to_string()),
            ("retention.bytes", limit(self.retention_bytes)),
            ("retention.ms", limit(self.retention.map(|age| age.as_millis() as u64))),
            ("segment.bytes", self.segment_bytes.to_string()),
        ]
    }
}

//! The settings that a topic may have.

use std::collections::BTreeMap;
use std::time::Duration;

use chronik_wire::codec::Codec;

use super::ThrottledReplicas;

/// In the whole cluster.
pub(crate) const MAX_PARTITIONS: usize = 200_000;

/// The first leaves batches as they come, and the others are in the order of [`Codec::ALL`].
const COMPRESSION_TYPES: [&str; 6] = ["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct TopicSettings {
    pub(crate) min_in_sync: usize,
    pub(crate) max_batch_bytes: usize,
    /// What batches are stored in. `None` keeps the producer's.
    pub(crate) codec: Option<Codec>,
    pub(crate) is_append_time: bool,
    pub(crate) segment_bytes: u64,
    pub(crate) segment_ms: i64,
    /// Whether retention applies.
    pub(crate) deletes: bool,
    pub(crate) retention_bytes: Option<u64>,
    pub(crate) retention: Option<Duration>,
    pub(crate) compacts: bool,
    pub(crate) compaction_lag_ms: i64,
    pub(crate) dirty_ratio: f64,
    pub(crate) tombstone_retention_ms: i64,
    /// The broker's `log.flush.before.ack`.
    pub(crate) flushes: bool,
}

impl TopicSettings {
    /// Sets one by its name on a topic. The error says what the value should be.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let value = value.trim();
        let number = |least: i64| {
            let number = value.replace('_', "").parse::<i64>().ok().filter(|number| *number >= least);
            number.ok_or_else(|| format!("a whole number of at least {least}"))
        };
        let one_of = |choices: &[&str]| {
            choices
                .iter()
                .position(|choice| choice.eq_ignore_ascii_case(value))
                .ok_or_else(|| format!("`{}`", choices.join("` or `")))
        };
        match name {
            _ if value.len() > i16::MAX as usize => return Err("at most 32,767 bytes long".to_owned()),
            "min.insync.replicas" => self.min_in_sync = number(1)? as usize,
            "max.message.bytes" => self.max_batch_bytes = number(1)? as usize,
            "message.timestamp.type" => self.is_append_time = one_of(&["CreateTime", "LogAppendTime"])? == 1,
            "segment.bytes" => self.segment_bytes = number(1024)? as u64,
            "segment.ms" => self.segment_ms = number(1)?,
            "retention.bytes" => self.retention_bytes = u64::try_from(number(-1)?).ok(),
            "retention.ms" => self.retention = u64::try_from(number(-1)?).ok().map(Duration::from_millis),
            "min.compaction.lag.ms" => self.compaction_lag_ms = number(0)?,
            "delete.retention.ms" => self.tombstone_retention_ms = number(0)?,
            "min.cleanable.dirty.ratio" => {
                self.dirty_ratio =
                    value.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).ok_or("a number from 0 to 1")?;
            }
            "cleanup.policy" => {
                let policies: Vec<_> =
                    value.trim_matches(['[', ']']).split(',').map(|policy| policy.trim().to_lowercase()).collect();
                if policies.iter().any(|policy| policy != "delete" && policy != "compact") {
                    return Err("`delete`, `compact` or both".to_owned());
                }
                [self.deletes, self.compacts] =
                    ["delete", "compact"].map(|wanted| policies.iter().any(|policy| policy == wanted));
            }
            // A flush before each acknowledgement meets any such bound.
            "flush.messages" | "flush.ms" if self.flushes => number(0).map(drop)?,
            "flush.messages" | "flush.ms" => return Err("left out while `log.flush.before.ack` is false".to_owned()),
            "compression.type" => self.codec = one_of(&COMPRESSION_TYPES)?.checked_sub(1).map(|at| Codec::ALL[at]),
            "unclean.leader.election.enable" => one_of(&["false"]).map(drop)?,
            // They differ from one replica to the next, so they are only checked here.
            _ if ThrottledReplicas::is_setting(name) => {
                ThrottledReplicas::parse(value).ok_or("`*`, or a list such as `0:1,1:2` of partition:broker")?;
            }
            _ => return Err("left out, as this broker has no such topic setting".to_owned()),
        }
        Ok(())
    }

    /// These settings, with a topic's own over them.
    pub(crate) fn with(mut self, configs: &BTreeMap<String, String>) -> Result<Self, String> {
        for (name, value) in configs {
            self.set(name, value).map_err(|expected| format!("`{name:.200}={value:.200}` has to be {expected}"))?;
        }
        Ok(self)
    }

    /// Likewise for what a topic has already. One that this node would refuse leaves the others in force.
    pub(crate) fn stored(mut self, configs: &BTreeMap<String, String>) -> Self {
        configs.iter().for_each(|(name, value)| drop(self.set(name, value)));
        self
    }

    pub(crate) fn cleanup_policy(&self) -> String {
        let policies = [(self.compacts, "compact"), (self.deletes, "delete")].into_iter().filter(|(is_on, _)| *is_on);
        policies.map(|(_, name)| name).collect::<Vec<_>>().join(",")
    }

    /// The settings under Kafka's names.
    pub(crate) fn describe(&self) -> [(&'static str, String); 13] {
        let limit = |value: Option<u64>| value.map_or("-1".to_owned(), |value| value.to_string());
        [
            ("cleanup.policy", self.cleanup_policy()),
            ("compression.type", COMPRESSION_TYPES[self.codec.map_or(0, |codec| codec as usize + 1)].to_owned()),
            ("delete.retention.ms", self.tombstone_retention_ms.to_string()),
            ("max.message.bytes", self.max_batch_bytes.to_string()),
            ("message.timestamp.type", if self.is_append_time { "LogAppendTime" } else { "CreateTime" }.to_owned()),
            ("min.cleanable.dirty.ratio", self.dirty_ratio.to_string()),
            ("min.compaction.lag.ms", self.compaction_lag_ms.to_string()),
            ("min.insync.replicas", self.min_in_sync.to_string()),
            ("retention.bytes", limit(self.retention_bytes)),
            ("retention.ms", limit(self.retention.map(|age| age.as_millis() as u64))),
            ("segment.bytes", self.segment_bytes.to_string()),
            ("segment.ms", self.segment_ms.to_string()),
            ("unclean.leader.election.enable", "false".to_owned()),
        ]
    }
}

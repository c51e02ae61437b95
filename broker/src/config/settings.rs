//! The table of settings, and values looked up against it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::ConfigError;

/// Each setting and its default. `docs/broker.md` explains them.
const DEFAULTS: &[(&str, &str)] = &[
    ("node.id", "1"),
    ("process.roles", "broker,controller"),
    ("listeners", ""),
    ("advertised.listeners", ""),
    ("controller.quorum.voters", ""),
    ("internal.address.overrides", ""),
    ("log.dirs", "chronik-data"),
    ("num.network.threads", "0"),
    ("num.io.threads", "4"),
    ("socket.request.max.bytes", "104857600"),
    ("queued.max.request.bytes", "268435456"),
    ("max.connections", "0"),
    ("connections.max.idle.ms", "600000"),
    ("fetch.max.bytes", "8388608"),
    ("num.partitions", "1"),
    ("default.replication.factor", "1"),
    ("auto.create.topics.enable", "true"),
    ("delete.topic.enable", "true"),
    ("min.insync.replicas", "1"),
    ("message.max.bytes", "1048588"),
    ("message.max.inflated.bytes", "104857600"),
    ("log.segment.bytes", "134217728"),
    ("log.roll.ms", "604800000"),
    ("log.message.timestamp.type", "CreateTime"),
    ("log.cleanup.policy", "delete"),
    ("log.cleaner.min.compaction.lag.ms", "0"),
    ("log.cleaner.min.cleanable.ratio", "0.5"),
    ("log.cleaner.delete.retention.ms", "86400000"),
    ("log.cleaner.backoff.ms", "2000"),
    ("log.retention.bytes", "-1"),
    ("log.retention.ms", ""),
    ("log.retention.minutes", ""),
    ("log.retention.hours", "168"),
    ("log.retention.check.interval.ms", "1000"),
    ("log.dir.max.bytes", "-1"),
    ("log.flush.before.ack", "true"),
    ("replica.lag.time.max.ms", "30000"),
    ("auto.leader.rebalance.enable", "true"),
    ("broker.heartbeat.interval.ms", "100"),
    ("broker.session.timeout.ms", "400"),
    ("controller.quorum.heartbeat.interval.ms", "100"),
    ("controller.quorum.election.timeout.ms", "400"),
    ("metadata.log.max.entries.between.snapshots", "500"),
    ("metadata.log.max.record.bytes.between.snapshots", "20971520"),
    ("metadata.log.max.snapshot.interval.ms", "3600000"),
    ("metadata.log.purge.timeout.ms", "30000"),
    ("metadata.log.catch.up.policy", "bytes"),
    ("metadata.log.catch.up.max.entries", "100"),
    ("offsets.topic.num.partitions", "6"),
    ("offsets.topic.replication.factor", "3"),
    ("offsets.topic.segment.bytes", "8388608"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "6000"),
    ("group.max.session.timeout.ms", "1800000"),
];

/// The settings that were given, over the defaults.
#[derive(Debug, Clone)]
pub(crate) struct Settings(BTreeMap<&'static str, String>);

/// The least likeness, of 1, at which a name is suggested.
const NEAR: f64 = 0.6;

impl Settings {
    /// Of two values for one name, the later holds.
    pub(super) fn new(pairs: &[(String, String)]) -> Result<Self, ConfigError> {
        let names = || DEFAULTS.iter().map(|(name, _)| *name);
        let mut given = BTreeMap::new();
        for (name, value) in pairs {
            let name = name.trim();
            let Some(known) = names().find(|known| *known == name) else {
                let likeness = |known: &&str| strsim::sorensen_dice(known, &name.to_lowercase());
                let nearest = names().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
                let hint =
                    nearest.filter(|best| likeness(best) >= NEAR).map(|best| format!("The nearest is `{best}`. "));
                return Err(ConfigError {
                    cause: format!("`{name}` is not a broker setting"),
                    remedy: format!("{}docs/broker.md lists them all.", hint.unwrap_or_default()),
                });
            };
            given.insert(known, value.trim().to_owned());
        }
        Ok(Self(given))
    }

    /// Each setting's name, its value, and whether that value was given.
    pub(crate) fn all(&self) -> impl Iterator<Item = (&'static str, &str, bool)> {
        DEFAULTS.iter().map(|(name, _)| (*name, self.text(name), self.0.contains_key(name)))
    }

    pub(super) fn text(&self, name: &str) -> &str {
        let default = || DEFAULTS.iter().find(|(known, _)| *known == name).expect("the name is in the table").1;
        self.0.get(name).map_or_else(|| default(), String::as_str)
    }

    pub(super) fn invalid(&self, name: &str, expected: impl std::fmt::Display) -> ConfigError {
        ConfigError {
            cause: format!("the broker setting `{name}` cannot be `{}`", self.text(name)),
            remedy: format!("Give {expected}."),
        }
    }

    pub(super) fn number(&self, name: &str, range: RangeInclusive<i64>) -> Result<i64, ConfigError> {
        let value = self.text(name).replace('_', "").parse().ok().filter(|value| range.contains(value));
        value.ok_or_else(|| match range.into_inner() {
            (least, i64::MAX) => self.invalid(name, format!("a whole number of at least {least}")),
            (least, most) => self.invalid(name, format!("a whole number from {least} to {most}")),
        })
    }

    /// -1 is no limit.
    pub(super) fn limit(&self, name: &str) -> Result<Option<u64>, ConfigError> {
        Ok(u64::try_from(self.number(name, -1..=i64::MAX)?).ok())
    }

    pub(super) fn millis(&self, name: &str, least: i64) -> Result<Duration, ConfigError> {
        Ok(Duration::from_millis(self.number(name, least..=i32::MAX.into())? as u64))
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool, ConfigError> {
        self.text(name).to_lowercase().parse().map_err(|_| self.invalid(name, "`true` or `false`"))
    }

    pub(super) fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        self.text(name).split(',').map(str::trim).filter(|item| !item.is_empty())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_gives_every_setting_with_its_default() {
        let manual = include_str!("../../../docs/broker.md");
        for (name, default) in super::DEFAULTS {
            let row = if default.is_empty() { format!("| `{name}` |") } else { format!("| `{name}` | `{default}` |") };
            assert!(manual.contains(&row), "docs/broker.md lacks the row {row}");
        }
    }
}

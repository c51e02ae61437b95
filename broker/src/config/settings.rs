//! The table of settings, and values looked up against it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::ConfigError;

/// Each setting and its default. `docs/broker.md` and `docs/security.md` explain them.
const DEFAULTS: &[(&str, &str)] = &[
    ("node.id", "1"),
    ("process.roles", "broker,controller"),
    ("listeners", ""),
    ("advertised.listeners", ""),
    ("listener.security.protocol.map", ""),
    ("controller.listener.names", ""),
    ("controller.quorum.voters", ""),
    ("internal.address.overrides", ""),
    ("log.dirs", "chronik-data"),
    ("num.network.threads", "0"),
    ("num.io.threads", "4"),
    ("background.threads", "2"),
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
    ("compression.type", "producer"),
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
    ("offsets.retention.minutes", ""),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "6000"),
    ("group.max.session.timeout.ms", "1800000"),
    ("group.consumer.session.timeout.ms", "45000"),
    ("group.consumer.heartbeat.interval.ms", "500"),
    ("transaction.state.log.num.partitions", "6"),
    ("transaction.state.log.replication.factor", "3"),
    ("transaction.state.log.segment.bytes", "8388608"),
    ("transaction.max.timeout.ms", "900000"),
    ("transactional.id.expiration.ms", "604800000"),
    ("ssl.keystore.location", ""),
    ("ssl.keystore.password", ""),
    ("ssl.keystore.type", ""),
    ("ssl.key.password", ""),
    ("ssl.keystore.key", ""),
    ("ssl.keystore.certificate.chain", ""),
    ("ssl.truststore.location", ""),
    ("ssl.truststore.password", ""),
    ("ssl.truststore.type", ""),
    ("ssl.truststore.certificates", ""),
    ("ssl.client.auth", "none"),
    ("ssl.endpoint.identification.algorithm", "https"),
    ("sasl.enabled.mechanisms", "SCRAM-SHA-256,SCRAM-SHA-512"),
    ("connections.max.reauth.ms", "0"),
    ("authorizer.class.name", ""),
    ("super.users", ""),
    ("allow.everyone.if.no.acl.found", "false"),
];

const LISTENER_PREFIX: &str = "listener.name.";
/// Only under a listener's name and a mechanism's.
pub(super) const JAAS: &str = "sasl.jaas.config";

fn default_of(name: &str) -> Option<&'static str> {
    DEFAULTS.iter().find(|(known, _)| *known == name).map(|(_, default)| *default)
}

/// Whether it is `listener.name.NAME.` and a setting that a listener may have for itself.
fn is_of_listener(name: &str) -> bool {
    let Some((_, rest)) = name.strip_prefix(LISTENER_PREFIX).and_then(|rest| rest.split_once('.')) else {
        return false;
    };
    let is_about_security =
        rest.starts_with("ssl.") || rest.starts_with("sasl.") || rest == "connections.max.reauth.ms";
    (is_about_security && default_of(rest).is_some()) || rest.split_once('.').is_some_and(|(_, rest)| rest == JAAS)
}

/// Its value is never shown.
pub(crate) fn is_sensitive(name: &str) -> bool {
    [".password", ".key", ".chain", ".certificates", JAAS].iter().any(|ending| name.ends_with(ending))
}

/// The settings that were given, over the defaults.
#[derive(Clone)]
pub(crate) struct Settings(BTreeMap<String, String>);

impl std::fmt::Debug for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.0.iter().filter(|(name, _)| !is_sensitive(name))).finish()
    }
}

/// The least likeness, of 1, at which a name is suggested.
const NEAR: f64 = 0.6;

impl Settings {
    /// Of two values for one name, the later holds.
    pub(super) fn new(pairs: &[(String, String)]) -> Result<Self, ConfigError> {
        let names = || DEFAULTS.iter().map(|(name, _)| *name);
        let mut given = BTreeMap::new();
        for (name, value) in pairs {
            let name = name.trim();
            if default_of(name).is_none() && !is_of_listener(name) {
                let likeness = |known: &&str| strsim::sorensen_dice(known, &name.to_lowercase());
                let nearest = names().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
                let hint =
                    nearest.filter(|best| likeness(best) >= NEAR).map(|best| format!("The nearest is `{best}`. "));
                return Err(ConfigError {
                    cause: format!("`{name}` is not a broker setting"),
                    remedy: format!("{}docs/broker.md and docs/security.md list them all.", hint.unwrap_or_default()),
                });
            }
            given.insert(name.to_lowercase(), value.trim().to_owned());
        }
        Ok(Self(given))
    }

    /// Those of the table, and those that were given for a listener.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let of_listeners = self.0.keys().map(String::as_str).filter(|name| name.starts_with(LISTENER_PREFIX));
        DEFAULTS.iter().map(|(name, _)| *name).chain(of_listeners)
    }

    /// What was given for a setting, and its default.
    pub(crate) fn values(&self, name: &str) -> (Option<&str>, Option<&str>) {
        (self.0.get(name).map(String::as_str), default_of(name))
    }

    pub(super) fn text(&self, name: &str) -> &str {
        let (given, default) = self.values(name);
        given.or(default).or(is_of_listener(name).then_some("")).expect("the name is in the table")
    }

    /// The name under which a listener finds a setting: its own if that is given, or else the general one.
    pub(super) fn of_listener(&self, listener: &str, name: &str) -> String {
        let own = format!("{LISTENER_PREFIX}{}.{name}", listener.to_lowercase());
        if self.0.contains_key(&own) { own } else { name.to_owned() }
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
        let manual = [include_str!("../../../docs/broker.md"), include_str!("../../../docs/security.md")].concat();
        for (name, default) in super::DEFAULTS {
            let row = if default.is_empty() { format!("| `{name}` |") } else { format!("| `{name}` | `{default}` |") };
            assert!(manual.contains(&row), "the manual lacks the row {row}");
        }
    }
}

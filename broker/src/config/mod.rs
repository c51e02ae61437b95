//! A node's settings, checked once and then held as typed values.

mod address;
mod dynamic;
mod listeners;
mod properties;
mod sasl;
mod settings;
mod snapshots;
mod throttle;
mod tls;
mod topic;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

pub(crate) use address::Address;
pub(crate) use dynamic::{MAX_CONNECTIONS, TOPIC_DEFAULTS, check_dynamic, is_dynamic};
pub(crate) use listeners::{Listener, Listeners, PLAINTEXT};
pub use properties::{parse_properties, properties_text, read_properties};
pub(crate) use sasl::SaslSettings;
use settings::Settings;
pub(crate) use settings::is_sensitive;
pub(crate) use snapshots::{CatchUp, SnapshotThresholds};
pub(crate) use throttle::{Side, ThrottledReplicas, parse_rate};
pub(crate) use tls::{ClientAuth, TlsSettings};
pub(crate) use topic::{MAX_PARTITIONS, TopicSettings};

use crate::ids::NodeId;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub struct ConfigError {
    pub cause: String,
    pub remedy: String,
}

#[derive(Debug, Clone)]
pub struct Config {
    pub(crate) settings: Settings,
    pub(crate) node_id: NodeId,
    pub(crate) is_broker: bool,
    pub(crate) listeners: Listeners,
    /// `None` lets everyone do everything.
    pub(crate) authorizer: Option<Authorizer>,
    /// The founding voters. Empty for a node that is a cluster by itself.
    pub(crate) voters: BTreeMap<NodeId, Address>,
    pub(crate) address_overrides: BTreeMap<NodeId, Address>,
    pub(crate) data_dir: PathBuf,
    pub(crate) network_threads: usize,
    pub(crate) flush_threads: usize,
    pub(crate) background_threads: usize,
    pub(crate) request_max_bytes: usize,
    pub(crate) queued_max_bytes: usize,
    /// `None` leaves it to the limit on open files.
    pub(crate) max_connections: Option<usize>,
    pub(crate) max_idle: Duration,
    pub(crate) fetch_max_bytes: usize,
    pub(crate) max_inflated_bytes: usize,
    pub(crate) default_partitions: u32,
    pub(crate) default_replication: u16,
    pub(crate) auto_create_topics: bool,
    pub(crate) delete_topics: bool,
    pub(crate) topic_defaults: TopicSettings,
    pub(crate) retention_check_interval: Duration,
    pub(crate) compaction_check_interval: Duration,
    pub(crate) disk_budget_bytes: Option<u64>,
    pub(crate) flush_before_ack: bool,
    pub(crate) replica_max_lag: Duration,
    pub(crate) restore_preferred_leaders: bool,
    pub(crate) broker_heartbeat: Duration,
    pub(crate) broker_session: Duration,
    pub(crate) quorum_heartbeat: Duration,
    pub(crate) election_timeout: Duration,
    pub(crate) snapshot_thresholds: SnapshotThresholds,
    pub(crate) purge_timeout: Duration,
    pub(crate) catch_up: CatchUp,
    pub(crate) offsets_topic: InternalTopic,
    pub(crate) offsets_retention: Option<Duration>,
    pub(crate) initial_rebalance_delay: Duration,
    pub(crate) group_session: std::ops::RangeInclusive<Duration>,
    pub(crate) consumer_session: Duration,
    pub(crate) consumer_heartbeat: Duration,
    pub(crate) transactions_topic: InternalTopic,
    pub(crate) transaction_max_timeout: Duration,
    pub(crate) transactional_id_expiry: Duration,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct InternalTopic {
    pub(crate) partitions: u32,
    pub(crate) replication: u16,
    pub(crate) segment_bytes: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Authorizer {
    /// As `User:name`.
    pub(crate) super_users: BTreeSet<String>,
    pub(crate) allows_without_acls: bool,
}

impl Config {
    /// Checks `name=value` pairs. Of two values for one name, the later holds.
    pub fn new(pairs: &[(String, String)]) -> Result<Self, ConfigError> {
        let settings = Settings::new(pairs)?;
        let s = &settings;
        let int_max = i64::from(i32::MAX);
        let node_id = NodeId(s.number("node.id", 0..=int_max)? as i32);
        let voters = address::nodes(s, "controller.quorum.voters")?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let config = Self {
            node_id,
            is_broker: is_broker(s, voters.is_empty() || voters.contains_key(&node_id))?,
            listeners: Listeners::read(s, voters.get(&node_id))?,
            authorizer: authorizer(s)?,
            voters,
            address_overrides: address::nodes(s, "internal.address.overrides")?,
            data_dir: match s.list("log.dirs").collect::<Vec<_>>()[..] {
                [] => return Err(s.invalid("log.dirs", "a directory")),
                _ => s.text("log.dirs").into(),
            },
            network_threads: match s.number("num.network.threads", 0..=256)? {
                0 => (cores / 4).clamp(1, 8),
                given => given as usize,
            },
            flush_threads: s.number("num.io.threads", 1..=256)? as usize,
            background_threads: s.number("background.threads", 1..=256)? as usize,
            request_max_bytes: s.number("socket.request.max.bytes", 1024..=int_max)? as usize,
            queued_max_bytes: s.number("queued.max.request.bytes", 1024..=int_max)? as usize,
            max_connections: Some(s.number("max.connections", 0..=int_max)? as usize).filter(|count| *count > 0),
            max_idle: s.millis("connections.max.idle.ms", 100)?,
            fetch_max_bytes: s.number("fetch.max.bytes", 1024..=int_max)? as usize,
            max_inflated_bytes: s.number("message.max.inflated.bytes", 1024..=int_max)? as usize,
            default_partitions: s.number("num.partitions", 1..=MAX_PARTITIONS as i64)? as u32,
            default_replication: s.number("default.replication.factor", 1..=i16::MAX.into())? as u16,
            auto_create_topics: s.flag("auto.create.topics.enable")?,
            delete_topics: s.flag("delete.topic.enable")?,
            topic_defaults: topic_defaults(s)?,
            compaction_check_interval: s.millis("log.cleaner.backoff.ms", 10)?,
            retention_check_interval: s.millis("log.retention.check.interval.ms", 10)?,
            disk_budget_bytes: s.limit("log.dir.max.bytes")?,
            flush_before_ack: s.flag("log.flush.before.ack")?,
            replica_max_lag: s.millis("replica.lag.time.max.ms", 1000)?,
            restore_preferred_leaders: s.flag("auto.leader.rebalance.enable")?,
            broker_heartbeat: s.millis("broker.heartbeat.interval.ms", 10)?,
            broker_session: s.millis("broker.session.timeout.ms", 20)?,
            quorum_heartbeat: s.millis("controller.quorum.heartbeat.interval.ms", 10)?,
            election_timeout: s.millis("controller.quorum.election.timeout.ms", 20)?,
            snapshot_thresholds: SnapshotThresholds {
                entries: s.number("metadata.log.max.entries.between.snapshots", 1..=i64::MAX)? as u64,
                bytes: s.number("metadata.log.max.record.bytes.between.snapshots", 1..=i64::MAX)? as u64,
                interval: Some(s.millis("metadata.log.max.snapshot.interval.ms", 0)?).filter(|ms| !ms.is_zero()),
            },
            purge_timeout: s.millis("metadata.log.purge.timeout.ms", 0)?,
            catch_up: catch_up(s)?,
            offsets_topic: internal_topic(s, "offsets.topic")?,
            offsets_retention: match s.text("offsets.retention.minutes") {
                "" => None,
                _ => Some(Duration::from_secs(60 * s.number("offsets.retention.minutes", 1..=int_max)? as u64)),
            },
            initial_rebalance_delay: s.millis("group.initial.rebalance.delay.ms", 0)?,
            group_session: s.millis("group.min.session.timeout.ms", 1)?
                ..=s.millis("group.max.session.timeout.ms", 1)?,
            consumer_session: s.millis("group.consumer.session.timeout.ms", 20)?,
            consumer_heartbeat: s.millis("group.consumer.heartbeat.interval.ms", 10)?,
            transactions_topic: internal_topic(s, "transaction.state.log")?,
            transaction_max_timeout: s.millis("transaction.max.timeout.ms", 1)?,
            transactional_id_expiry: s.millis("transactional.id.expiration.ms", 1)?,
            settings,
        };
        config.check_together()?;
        Ok(config)
    }

    fn check_together(&self) -> Result<(), ConfigError> {
        let s = &self.settings;
        if self.broker_session < 2 * self.broker_heartbeat {
            return Err(s.invalid("broker.session.timeout.ms", "at least twice `broker.heartbeat.interval.ms`"));
        }
        if self.consumer_session < 2 * self.consumer_heartbeat {
            let expected = "at least twice `group.consumer.heartbeat.interval.ms`";
            return Err(s.invalid("group.consumer.session.timeout.ms", expected));
        }
        if self.election_timeout < 2 * self.quorum_heartbeat {
            let expected = "at least twice `controller.quorum.heartbeat.interval.ms`";
            return Err(s.invalid("controller.quorum.election.timeout.ms", expected));
        }
        if !self.voters.is_empty() && self.listeners.internal.address.port == 0 {
            return Err(s.invalid("listeners", "a `CONTROLLER://host:port`, where the other nodes reach this one"));
        }
        Ok(())
    }

    /// Where this node dials a peer that calls itself `advertised`.
    pub(crate) fn route_to(&self, node: NodeId, advertised: &Address) -> Address {
        self.address_overrides.get(&node).or(self.voters.get(&node)).unwrap_or(advertised).clone()
    }
}

fn is_broker(settings: &Settings, is_voter: bool) -> Result<bool, ConfigError> {
    let mut roles: Vec<_> = settings.list("process.roles").map(str::to_lowercase).collect();
    roles.sort();
    match (roles.join(",").as_str(), is_voter) {
        ("broker,controller", _) | ("broker", false) => Ok(true),
        ("controller", _) => Ok(false),
        (_, true) => Err(settings.invalid(
            "process.roles",
            "`broker,controller` or `controller`, or name other nodes as `controller.quorum.voters`",
        )),
        (_, false) => Err(settings.invalid("process.roles", "`broker`, `controller` or `broker,controller`")),
    }
}

fn internal_topic(settings: &Settings, prefix: &str) -> Result<InternalTopic, ConfigError> {
    let number = |name: &str, range| settings.number(&format!("{prefix}.{name}"), range);
    Ok(InternalTopic {
        partitions: number("num.partitions", 1..=1000)? as u32,
        replication: number("replication.factor", 1..=i16::MAX.into())? as u16,
        segment_bytes: number("segment.bytes", 1024..=i32::MAX.into())? as u64,
    })
}

fn catch_up(settings: &Settings) -> Result<CatchUp, ConfigError> {
    let entries = settings.number("metadata.log.catch.up.max.entries", 0..=i64::MAX)? as u64;
    match settings.text("metadata.log.catch.up.policy").to_lowercase().as_str() {
        "count" => Ok(CatchUp::Count(entries)),
        "bytes" => Ok(CatchUp::Bytes),
        "snapshot" => Ok(CatchUp::Snapshot),
        _ => Err(settings.invalid("metadata.log.catch.up.policy", "`bytes`, `count` or `snapshot`")),
    }
}

fn authorizer(settings: &Settings) -> Result<Option<Authorizer>, ConfigError> {
    const STANDARD: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let users = settings.text("super.users").split(';').map(str::trim).filter(|user| !user.is_empty());
    let super_users: BTreeSet<_> = users.map(str::to_owned).collect();
    if super_users.iter().any(|user| !user.contains(':')) {
        return Err(settings.invalid("super.users", "a list such as `User:admin;User:CN=node`"));
    }
    let allows_without_acls = settings.flag("allow.everyone.if.no.acl.found")?;
    match settings.text("authorizer.class.name") {
        "" => Ok(None),
        STANDARD => Ok(Some(Authorizer { super_users, allows_without_acls })),
        _ => Err(settings.invalid("authorizer.class.name", format!("`{STANDARD}`, or nothing"))),
    }
}

fn topic_defaults(settings: &Settings) -> Result<TopicSettings, ConfigError> {
    let mut defaults = TopicSettings {
        retention: retention(settings)?,
        flushes: settings.flag("log.flush.before.ack")?,
        ..TopicSettings::default()
    };
    for (name, on_topic) in TOPIC_DEFAULTS.into_iter().filter(|(_, on_topic)| *on_topic != "retention.ms") {
        defaults.set(on_topic, settings.text(name)).map_err(|expected| settings.invalid(name, expected))?;
    }
    Ok(defaults)
}

/// The finest unit that is given holds, as in Kafka.
fn retention(settings: &Settings) -> Result<Option<Duration>, ConfigError> {
    let finer = [("log.retention.ms", 1), ("log.retention.minutes", 60_000)];
    let given = finer.into_iter().find(|(name, _)| !settings.text(name).is_empty());
    let (name, unit_ms) = given.unwrap_or(("log.retention.hours", 3_600_000));
    Ok(settings.limit(name)?.map(|count| Duration::from_millis(count.saturating_mul(unit_ms))))
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn config(pairs: &[(&str, &str)]) -> Result<Config, ConfigError> {
        Config::new(&pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect::<Vec<_>>())
    }

    #[test]
    fn an_unknown_setting_suggests_the_nearest() {
        for (typed, meant) in [("num.partition", "num.partitions"), ("flush.before.ack", "log.flush.before.ack")] {
            assert!(config(&[(typed, "1")]).unwrap_err().remedy.contains(&format!("`{meant}`")));
        }
        assert!(!config(&[("zookeeper.connect", "1")]).unwrap_err().remedy.contains("nearest"));
    }

    #[test]
    fn a_bad_value_is_named_with_its_setting() {
        for (name, value) in [
            ("num.partitions", "0"),
            ("log.flush.before.ack", "yes"),
            ("listeners", "OTHER://localhost:9093"),
            ("authorizer.class.name", "kafka.security.authorizer.AclAuthorizer"),
            ("super.users", "admin"),
            ("controller.quorum.voters", "1@a:1,1@b:2"),
            ("process.roles", "broker"),
            ("broker.session.timeout.ms", "100"),
        ] {
            let cause = config(&[(name, value)]).unwrap_err().cause;
            assert!(cause.contains(name) && cause.contains(value), "{cause}");
        }
    }

    #[test]
    fn the_finest_retention_unit_holds() {
        let retention = |pairs| config(pairs).unwrap().topic_defaults.retention;
        assert_eq!(retention(&[]), Some(Duration::from_secs(168 * 3600)));
        assert_eq!(
            retention(&[("log.retention.hours", "1"), ("log.retention.ms", "5")]),
            Some(Duration::from_millis(5))
        );
        assert_eq!(retention(&[("log.retention.minutes", "-1")]), None);
    }
}

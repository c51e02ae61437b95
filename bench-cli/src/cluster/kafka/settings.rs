//! The settings that every local Kafka node shares, from a spec. No I/O.

use std::collections::BTreeMap;

use crate::cluster::Spec;
use crate::cluster::spec::{DISK_BUDGET, PROTOCOL_MAP};
use crate::failure::{Failure, Outcome};

pub(super) type Settings = BTreeMap<String, String>;

pub(super) const CONTROLLER: &str = "CONTROLLER";
/// Between brokers, where their links can be cut or clients have to log in.
pub(super) const INTERNAL: &str = "INTERNAL";
/// What makes the nodes one cluster.
const OWN_SETTINGS: [&str; 12] = [
    "node.id",
    "broker.id",
    "process.roles",
    "listeners",
    "advertised.listeners",
    "controller.listener.names",
    "inter.broker.listener.name",
    "controller.quorum.voters",
    "controller.quorum.bootstrap.servers",
    "log.dir",
    "log.dirs",
    "metadata.log.dir",
];
/// A feature, and no setting of Kafka's. 0 is a quorum whose voters cannot change.
const KRAFT_VERSION: &str = "kraft.version";
/// About what creating or deleting a topic of one partition adds to Kafka's metadata log.
const ENTRY_BYTES: u64 = 100;
/// For a cluster whose topics are not known beforehand.
const ASSUMED_REPLICAS_PER_BROKER: u64 = 12;
const SEGMENT_BYTES: std::ops::RangeInclusive<u64> = 1 << 20..=1 << 30;

pub(in crate::cluster) fn check_settings(spec: &Spec) -> Outcome {
    if let Some((name, _)) = spec.settings.iter().find(|(name, _)| OWN_SETTINGS.contains(&name.as_str())) {
        let remedy = "Use --nodes, --controllers and --data-dir, or start Kafka yourself and name it with -b.";
        return Err(Failure::bad_input(format!("a local cluster sets `{name}` itself"), remedy));
    }
    if spec.setting(KRAFT_VERSION).is_some_and(|level| !["0", "1"].contains(&level)) {
        let remedy = "Give 0 for a static quorum, or 1 for a dynamic one.";
        return Err(Failure::bad_input(format!("`{KRAFT_VERSION}` cannot be that"), remedy));
    }
    Ok(())
}

pub(super) fn has_static_quorum(spec: &Spec) -> bool {
    spec.setting(KRAFT_VERSION) == Some("0")
}

/// The listener on which brokers have TLS among themselves. A relay has to read who is calling, so there is none
/// where links can be cut.
pub(super) fn tls_between_brokers(spec: &Spec) -> Option<&'static str> {
    spec.security.as_ref().filter(|security| security.protocol.has_tls() && !spec.can_be_cut).map(|_| INTERNAL)
}

/// Kafka's nearest equivalent, for a setting that only our broker has. `None` is none that Kafka is given.
fn translated(name: &str, value: &str) -> Option<(String, String)> {
    let (name, value) = match (name, value.replace('_', "").parse::<u64>()) {
        (DISK_BUDGET | KRAFT_VERSION, _) => return None,
        ("metadata.log.max.entries.between.snapshots", Ok(entries)) => {
            // Any entry is more than one byte, so that 1 stays a snapshot after each.
            let bytes = entries.saturating_sub(1).saturating_mul(ENTRY_BYTES).saturating_add(1);
            ("metadata.log.max.record.bytes.between.snapshots", bytes.to_string())
        }
        ("metadata.log.purge.timeout.ms", Ok(ms)) => ("metadata.max.retention.ms", ms.to_string()),
        _ => (name, value.to_owned()),
    };
    Some((name.to_owned(), value))
}

/// What the spec says, in Kafka's words.
pub(super) fn given(spec: &Spec) -> Settings {
    spec.settings.iter().filter_map(|(name, value)| translated(name, value)).collect()
}

/// Kafka limits each partition, not a node. A log can be a segment over its limit.
fn within_budget(spec: &Spec, budget_bytes: u64) -> [(&'static str, u64); 5] {
    let replicas = spec.replicas.map_or(ASSUMED_REPLICAS_PER_BROKER, |all| all.div_ceil(spec.brokers.into()));
    let share_bytes = budget_bytes / replicas.max(1);
    // Kafka refuses a batch that is larger than a segment.
    let segment_bytes = (share_bytes / 8).max(spec.number("message.max.bytes").unwrap_or(0));
    [
        ("log.retention.bytes", share_bytes / 4 * 3),
        ("log.segment.bytes", segment_bytes.clamp(*SEGMENT_BYTES.start(), *SEGMENT_BYTES.end())),
        ("log.retention.check.interval.ms", 500),
        ("log.initial.task.delay.ms", 500),
        ("log.segment.delete.delay.ms", 500),
    ]
}

pub(super) fn shared(spec: &Spec) -> Settings {
    let copies = u64::from(spec.brokers.min(3));
    let defaults = [
        ("transaction.state.log.replication.factor", copies),
        ("transaction.state.log.min.isr", copies.min(2)),
        ("share.coordinator.state.topic.replication.factor", copies),
        ("share.coordinator.state.topic.min.isr", copies.min(2)),
        ("offsets.topic.num.partitions", 6),
        ("transaction.state.log.num.partitions", 6),
        ("share.coordinator.state.topic.num.partitions", 6),
        ("group.initial.rebalance.delay.ms", 0),
    ];
    let budget = spec.number(DISK_BUDGET).into_iter().flat_map(|bytes| within_budget(spec, bytes));
    let mut settings: Settings =
        defaults.into_iter().chain(budget).map(|(name, value)| (name.to_owned(), value.to_string())).collect();
    settings.extend(given(spec));
    let (clients, internal) =
        (spec.client_listener(), if tls_between_brokers(spec).is_some() { "SSL" } else { "PLAINTEXT" });
    let protocols = [(clients, clients), (CONTROLLER, "PLAINTEXT"), (INTERNAL, internal)]
        .into_iter()
        .chain(spec.further_listeners());
    let protocols: Vec<_> = protocols.map(|(name, protocol)| format!("{name}:{protocol}")).collect();
    settings.insert(PROTOCOL_MAP.to_owned(), protocols.join(","));
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(settings: &[(&str, &str)]) -> Spec {
        let settings = settings.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
        Spec { brokers: 3, settings, ..Spec::default() }
    }

    #[test]
    fn our_snapshot_settings_become_kafkas_and_the_later_one_holds() {
        let (entries, bytes) =
            ("metadata.log.max.entries.between.snapshots", "metadata.log.max.record.bytes.between.snapshots");
        assert_eq!(given(&spec(&[(entries, "1")])), [(bytes.to_owned(), "1".to_owned())].into());
        assert_eq!(given(&spec(&[(bytes, "7"), (entries, "501")]))[bytes], "50001");
        assert_eq!(given(&spec(&[(entries, "501"), (bytes, "7")]))[bytes], "7");
        assert_eq!(given(&spec(&[("metadata.log.purge.timeout.ms", "1_000")]))["metadata.max.retention.ms"], "1000");
    }

    #[test]
    fn the_logs_of_a_node_fit_its_budget_with_their_last_segments() {
        for replicas in [1, 9, 300, 900] {
            let settings = shared(&Spec { replicas: Some(replicas), ..spec(&[(DISK_BUDGET, "2000000000")]) });
            let [kept, segment] =
                ["log.retention.bytes", "log.segment.bytes"].map(|name| settings[name].parse::<u64>().unwrap());
            let most = (kept + segment) * replicas.div_ceil(3);
            assert!(
                (1_500_000_000..=2_000_000_000).contains(&most) && !settings.contains_key(DISK_BUDGET),
                "{replicas}"
            );
        }
        assert!(!shared(&spec(&[])).contains_key("log.retention.bytes"));
    }
}

//! The settings of the replication throttle: a rate on each broker, and on each topic the replicas that it
//! applies to.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::NodeId;

/// The end of a replication connection that a throttle holds back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Leader,
    Follower,
}

impl Side {
    pub(crate) const BOTH: [Self; 2] = [Self::Leader, Self::Follower];

    pub(crate) fn rate_setting(self) -> &'static str {
        match self {
            Self::Leader => "leader.replication.throttled.rate",
            Self::Follower => "follower.replication.throttled.rate",
        }
    }

    pub(crate) fn replicas_setting(self) -> &'static str {
        match self {
            Self::Leader => "leader.replication.throttled.replicas",
            Self::Follower => "follower.replication.throttled.replicas",
        }
    }
}

/// Bytes a second, up to Java's largest `long`.
pub(crate) fn parse_rate(value: &str) -> Option<u64> {
    value.trim().parse::<i64>().ok()?.try_into().ok()
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ThrottledReplicas {
    All,
    /// Each is a partition's index and a broker.
    Listed(BTreeSet<(u32, NodeId)>),
}

impl ThrottledReplicas {
    pub(crate) fn is_setting(name: &str) -> bool {
        Side::BOTH.iter().any(|side| side.replicas_setting() == name)
    }

    pub(crate) fn parse(value: &str) -> Option<Self> {
        if value.trim() == "*" {
            return Some(Self::All);
        }
        let replica = |item: &str| {
            let (index, broker) = item.split_once(':')?;
            Some((index.parse().ok()?, NodeId(broker.parse().ok().filter(|id| *id >= 0)?)))
        };
        let items = value.split(',').map(str::trim).filter(|item| !item.is_empty());
        items.map(replica).collect::<Option<_>>().map(Self::Listed)
    }

    /// From a topic's own settings.
    pub(crate) fn of(configs: &BTreeMap<String, String>, side: Side) -> Self {
        let given = configs.get(side.replicas_setting()).and_then(|value| Self::parse(value));
        given.unwrap_or(Self::Listed(BTreeSet::new()))
    }

    pub(crate) fn contains(&self, index: u32, broker: NodeId) -> bool {
        match self {
            Self::All => true,
            Self::Listed(replicas) => replicas.contains(&(index, broker)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_are_a_star_or_pairs_of_partition_and_broker() {
        let has = |value| ThrottledReplicas::parse(value).map(|replicas| replicas.contains(1, NodeId(2)));
        assert_eq!(["*", "0:1, 1:2", "2:1", ""].map(has), [true, true, false, false].map(Some));
        assert_eq!(["1", "1:", "a:2", "1:-2", "*,1:2", "1:2:3"].map(has), [None; 6]);
    }

    #[test]
    fn a_rate_is_a_whole_number_that_is_not_negative() {
        assert_eq!(["0", " 10 ", "-1", "1.5", "fast"].map(parse_rate), [Some(0), Some(10), None, None, None]);
    }
}

//! Where the run's partitions were as it began.

use std::collections::{BTreeMap, BTreeSet};

use super::kafka::Reading;

#[derive(Debug, Clone)]
pub(crate) struct Placement {
    pub(crate) leader: i32,
    pub(crate) replicas: Vec<i32>,
    pub(crate) in_sync: Vec<i32>,
}

#[derive(Debug, Default)]
pub(crate) struct Layout {
    /// Each one's address.
    pub(crate) brokers: BTreeMap<i32, String>,
    /// By the topic's place among the run's, and the partition.
    pub(crate) partitions: BTreeMap<(u32, u32), Placement>,
}

impl Layout {
    pub(super) fn of(Reading { leaders, view }: &Reading) -> Self {
        // Both are in the order of topics and partitions.
        let partitions = leaders.iter().zip(view.partitions.values()).map(|(leader, found)| {
            let placement =
                Placement { leader: leader.node, replicas: found.assigned.clone(), in_sync: found.in_sync.clone() };
            ((leader.topic as u32, leader.partition as u32), placement)
        });
        Self { brokers: view.brokers.clone(), partitions: partitions.collect() }
    }

    /// The brokers that have a replica, with their addresses.
    pub(super) fn replica_holders(&self) -> BTreeMap<i32, String> {
        let holders: BTreeSet<_> =
            self.partitions.values().flat_map(|one| one.replicas.iter().chain([&one.leader])).collect();
        self.brokers.iter().filter(|(id, _)| holders.contains(id)).map(|(id, address)| (*id, address.clone())).collect()
    }

    /// By leader.
    pub(crate) fn followers(&self) -> BTreeMap<i32, Vec<i32>> {
        let mut found = BTreeMap::<i32, BTreeSet<i32>>::new();
        for one in self.partitions.values().filter(|one| one.leader >= 0) {
            found.entry(one.leader).or_default().extend(one.replicas.iter().filter(|id| **id != one.leader));
        }
        found.into_iter().map(|(leader, followers)| (leader, followers.into_iter().collect())).collect()
    }
}

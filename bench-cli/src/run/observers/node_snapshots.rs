//! Passes on the snapshots of local nodes that have no metrics of them.

use std::collections::BTreeMap;

use super::{Observer, Tick};
use crate::cluster::{Cluster, Snapshots};
use crate::observe::Event;

pub(super) struct NodeSnapshots<'a> {
    cluster: &'a dyn Cluster,
    told: BTreeMap<i32, Snapshots>,
}

impl<'a> NodeSnapshots<'a> {
    pub(super) fn new(cluster: &'a dyn Cluster) -> Self {
        Self { cluster, told: BTreeMap::new() }
    }
}

impl Observer for NodeSnapshots<'_> {
    fn tick(&mut self, _: Tick<'_>, events: &mut Vec<Event>) {
        for (node, now) in self.cluster.snapshots() {
            if self.told.insert(node, now) != Some(now) {
                let Snapshots { created, installed, index } = now;
                events.push(Event::Snapshots { node, created, installed, index });
            }
        }
    }
}

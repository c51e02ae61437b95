//! Notices a local node that ends by itself.

use chronik_results::{RunResult, Warning, WarningCode};

use super::{Observer, Tick};
use crate::cluster::Cluster;
use crate::observe::Event;

pub(super) struct NodeDeaths<'a> {
    cluster: &'a dyn Cluster,
    warnings: Vec<Warning>,
}

impl<'a> NodeDeaths<'a> {
    pub(super) fn new(cluster: &'a dyn Cluster) -> Self {
        Self { cluster, warnings: Vec::new() }
    }
}

impl Observer for NodeDeaths<'_> {
    fn tick(&mut self, _: Tick<'_>, events: &mut Vec<Event>) {
        for death in self.cluster.new_deaths() {
            self.warnings
                .push(Warning::of(WarningCode::NodeDied, format!("During the run, {death}. Its log is kept.")));
            events.push(Event::Notice(death));
        }
    }

    fn report(&self, result: &mut RunResult) {
        result.warnings.extend_from_slice(&self.warnings);
    }
}

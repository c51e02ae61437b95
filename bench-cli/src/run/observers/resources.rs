//! The CPU time and the memory that the generator and the local nodes use in the window.

use chronik_results::RunResult;

use super::{Evidence, Observer, Tick};
use crate::cluster::Cluster;
use crate::observe::Event;
use crate::observe::resources::ResourceMeter;

pub(super) struct Resources<'a> {
    cluster: Option<&'a dyn Cluster>,
    meter: ResourceMeter,
}

impl<'a> Resources<'a> {
    pub(super) fn new(cluster: Option<&'a dyn Cluster>) -> Self {
        Self { cluster, meter: ResourceMeter::new() }
    }
}

impl Observer for Resources<'_> {
    fn tick(&mut self, tick: Tick<'_>, _: &mut Vec<Event>) {
        for node in self.cluster.map(Cluster::nodes).unwrap_or_default() {
            if let Some(pid) = node.pid {
                self.meter.follow(node.id, pid);
            }
        }
        if tick.now_ns >= tick.job.timeline.start_ns() {
            self.meter.sample();
        }
    }

    fn report(&self, result: &mut RunResult) {
        result.resources = self.meter.resources();
    }

    fn finish(mut self: Box<Self>, result: &mut RunResult, evidence: &mut Evidence) {
        self.meter.finish();
        self.report(result);
        evidence.busiest_thread = self.meter.busiest_thread();
    }
}

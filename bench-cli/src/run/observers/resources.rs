//! The CPU time and the memory that the generator and the local nodes use in the window.

use chronik_results::RunResult;

use super::{Observations, Observer, Tick};
use crate::cluster::Cluster;
use crate::observe::Event;
use crate::observe::host_load::HostTimes;
use crate::observe::resources::ResourceMeter;

pub(super) struct Resources<'a> {
    cluster: Option<&'a dyn Cluster>,
    meter: ResourceMeter,
    /// As the window opened.
    host: Option<HostTimes>,
}

impl<'a> Resources<'a> {
    pub(super) fn new(cluster: Option<&'a dyn Cluster>) -> Self {
        Self { cluster, meter: ResourceMeter::new(), host: None }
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
            self.host.get_or_insert_with(HostTimes::now);
        }
    }

    fn report(&self, result: &mut RunResult) {
        result.resources = self.meter.resources();
    }

    fn finish(mut self: Box<Self>, result: &mut RunResult, seen: &mut Observations) {
        self.meter.finish();
        self.report(result);
        if let Some(before) = &self.host {
            let nodes_s: f64 = result.resources.nodes.iter().filter_map(|node| node.usage.cpu_s).sum();
            let own_s = result.resources.generator.cpu_s.map(|generator_s| generator_s + nodes_s);
            result.evidence.get_or_insert_default().host = HostTimes::now().load_since(before, own_s);
        }
        seen.busiest_thread = self.meter.busiest_thread();
    }
}

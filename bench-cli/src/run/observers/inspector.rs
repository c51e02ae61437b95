//! Pings, replicas' lag and end offsets, from the inspector.

use std::sync::Arc;

use chronik_results::{Acks, Mode, RunResult};

use super::{Observations, Observer};
use crate::failure::Outcome;
use crate::load::Timeline;
use crate::observe::{Inspection, Inspector, Layout};
use crate::run::Run;
use crate::run::measure::ReadyRun;

pub(super) fn start(ready: &ReadyRun<'_>, layout: Arc<Layout>) -> Outcome<Inspector> {
    let (Run { benchmark, plan, .. }, control) = (ready.run, ready.control);
    let inspection = Inspection {
        pings: benchmark.pings && plan.pace.shard.is_none_or(|shard| shard.index == 0),
        replica_lag: plan.mode == Mode::RoundTrip || (plan.mode == Mode::Produce && plan.producers.acks == Acks::All),
        end_offsets: benchmark.pings && plan.mode != Mode::Consume,
    };
    Inspector::start(control.client.connector(), &control.servers, layout, plan.topics.names(), inspection)
}

impl Observer for Inspector {
    fn begin(&mut self, timeline: &Timeline) {
        self.open_window(timeline.start());
    }

    fn finish(self: Box<Self>, result: &mut RunResult, seen: &mut Observations) {
        let acknowledged = Some(seen.acknowledged).filter(|_| result.workload.acks != Acks::None);
        Inspector::finish(*self, acknowledged, result.evidence.get_or_insert_default());
    }
}

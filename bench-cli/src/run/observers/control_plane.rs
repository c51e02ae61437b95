//! Elections, snapshots and leader changes, from the probe.

use chronik_results::{Mode, RunResult, Warning, WarningCode};

use super::{Observations, Observer, Tick};
use crate::failure::Outcome;
use crate::load::Timeline;
use crate::observe::{Event, Probe};
use crate::run::measure::ReadyRun;
use crate::run::{Run, target};

/// Notes in the draft what the first readings show, and fails if the cluster could not take the load.
pub(super) fn start(ready: &mut ReadyRun<'_>) -> Outcome<Probe> {
    let (Run { benchmark, plan, .. }, control, draft) = (ready.run, ready.control, &mut ready.draft);
    let topics = if plan.mode == Mode::Metadata { Vec::new() } else { plan.topics.names() };
    let probe = Probe::start(
        control.client.connector(),
        &control.servers,
        topics,
        benchmark.metrics_urls.clone(),
        benchmark.metrics_interval,
    )?;
    let is_silent = !benchmark.metrics_urls.is_empty() && probe.so_far().0.elections.is_none();
    let unused = match probe.scrape_error() {
        Some(why) => Some(format!("The --metrics-url at {why}. Check the address, the trust store and any --metrics-header.")),
        None => is_silent.then(|| {
            "No --metrics-url gave a counter of elections. Check the address; docs/clusters.md names the metrics that are read.".to_owned()
        }),
    };
    draft.warnings.extend(unused.map(|message| Warning::of(WarningCode::MetricsUnused, message)));
    draft.target.settings = probe.durability.clone();
    target::check_in_sync(plan, draft)?;
    draft.warnings.extend(target::codec_warning(plan, &probe.unusable_codecs));
    Ok(probe)
}

impl Observer for Probe {
    fn begin(&mut self, timeline: &Timeline) {
        self.open_window(timeline.start());
    }

    fn tick(&mut self, _: Tick<'_>, _: &mut Vec<Event>) {
        self.count_tick();
    }

    fn event(&mut self, event: &Event) {
        match event {
            Event::Step { at_s, title, node, is_fault } => self.step(*at_s, *node, title.clone(), *is_fault),
            Event::NodeEnded(id) => self.excuse(*id),
            Event::Elected { term, leader } => self.elected(*term, *leader),
            Event::Snapshots { node, created, installed, index } => self.snapshots(*node, *created, *installed, *index),
            Event::Notice(_) => {}
        }
    }

    fn report(&self, result: &mut RunResult) {
        let (control_plane, warnings) = self.so_far();
        result.control_plane = control_plane;
        result.warnings.extend(warnings);
    }

    fn finish(self: Box<Self>, result: &mut RunResult, seen: &mut Observations) {
        seen.layout = self.layout();
        let report = Probe::finish(*self);
        (result.control_plane, seen.broker_parts) = (report.control_plane, report.broker_parts);
        result.warnings.extend(report.warnings);
        result.evidence.get_or_insert_default().add_spans(report.spans);
    }
}

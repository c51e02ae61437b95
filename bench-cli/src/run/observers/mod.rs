//! What watches a run while it goes on. A new observer is a file here, and a line in [`Observers::start`].

mod backlog;
mod checkpoints;
mod control_plane;
mod inspector;
mod live_metrics;
mod node_deaths;
mod node_snapshots;
mod progress;
mod resources;
mod stalls;
mod tokens;

use std::sync::mpsc::{self, Receiver, Sender};

use chronik_results::{Mode, RunResult};

pub(crate) use live_metrics::LiveMetrics;

use super::measure::ReadyRun;
use super::warnings::Observations;
use crate::driver::Job;
use crate::failure::Outcome;
use crate::load::{Slice, Timeline, Totals};
use crate::observe::Event;

/// Every call comes on the main thread, which also collects what the load records, so none but `finish` may wait.
trait Observer {
    /// The warm-up has begun, and so the time at which the window opens is known.
    fn begin(&mut self, _timeline: &Timeline) {}

    /// About 20 times a second, from the warm-up until the load has ended.
    fn tick(&mut self, _tick: Tick<'_>, _events: &mut Vec<Event>) {}

    /// An observer or a scenario has told of something.
    fn event(&mut self, _event: &Event) {}

    /// Another whole second of the window has passed.
    fn second(&mut self, _second: &Second<'_>) {}

    /// Adds what it has seen so far to a result.
    fn report(&self, _result: &mut RunResult) {}

    /// The load has ended. Takes any last readings, and reports.
    fn finish(self: Box<Self>, result: &mut RunResult, _evidence: &mut Observations) {
        self.report(result);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Tick<'a> {
    pub(super) job: Job<'a>,
    pub(super) now_ns: u64,
}

struct Second<'a> {
    slice: &'a Slice,
    /// Of the window so far.
    totals: &'a Totals,
    /// Makes a result of what the other observers have seen so far. It has none of the load's figures.
    observed: &'a dyn Fn() -> RunResult,
}

pub(super) struct Observers<'a> {
    all: Vec<Box<dyn Observer + 'a>>,
    sender: Sender<Event>,
    /// From other threads.
    events: Receiver<Event>,
}

impl<'a> Observers<'a> {
    /// Each call goes to them in this order, which is that of their warnings too. The control plane comes late
    /// because its last readings take time, which must not count as the generator's.
    pub(super) fn start(ready: &mut ReadyRun<'a>) -> Outcome<Self> {
        let (run, cluster) = (ready.run, ready.cluster);
        let mut all: Vec<Box<dyn Observer + 'a>> = vec![
            Box::new(progress::Progress::new(run.plan, run.reporting.report_interval_s)),
            Box::new(stalls::Stalls::start()?),
            Box::new(resources::Resources::new(cluster)),
        ];
        if let Some(cluster) = cluster {
            all.push(Box::new(node_deaths::NodeDeaths::new(cluster)));
            all.push(Box::new(node_snapshots::NodeSnapshots::new(cluster)));
        }
        let probe = control_plane::start(ready)?;
        let layout = probe.layout();
        all.push(Box::new(probe));
        if run.plan.mode != Mode::Metadata {
            all.push(Box::new(inspector::start(ready, layout)?));
        }
        if let Some(tokens) = ready.control.client.connector().tokens() {
            all.push(Box::new(tokens));
        }
        if run.plan.consumers.backlog_bytes > 0 {
            all.push(Box::new(backlog::BacklogPhases::default()));
        }
        all.push(Box::new(backlog::UnreadMessages::default()));
        if let Some(live) = &run.reporting.live {
            all.push(Box::new(live));
        }
        all.push(Box::new(checkpoints::Checkpoints(run.outputs)));
        Ok(Self::of(all))
    }

    pub(super) fn none() -> Self {
        Self::of(Vec::new())
    }

    fn of(all: Vec<Box<dyn Observer + 'a>>) -> Self {
        let (sender, events) = mpsc::channel();
        Self { all, sender, events }
    }

    /// For another thread to tell the observers of something.
    pub(super) fn events(&self) -> Sender<Event> {
        self.sender.clone()
    }

    pub(super) fn begin(&mut self, timeline: &Timeline) {
        self.all.iter_mut().for_each(|observer| observer.begin(timeline));
    }

    pub(super) fn tick(&mut self, tick: Tick<'_>) {
        let mut events = Vec::new();
        self.all.iter_mut().for_each(|observer| observer.tick(tick, &mut events));
        self.pass_on(events);
    }

    /// Tells every observer of `events`, and then of those from other threads.
    fn pass_on(&mut self, events: Vec<Event>) {
        for event in events.into_iter().chain(self.events.try_iter()) {
            self.all.iter_mut().for_each(|observer| observer.event(&event));
        }
    }

    pub(super) fn second(&mut self, slice: &Slice, totals: &Totals, draft: &RunResult) {
        for index in 0..self.all.len() {
            // Out of the list for its turn, so that it can read the others.
            let mut observer = self.all.remove(index);
            let observed = || {
                let mut result = draft.clone();
                self.all.iter().for_each(|other| other.report(&mut result));
                result
            };
            observer.second(&Second { slice, totals, observed: &observed });
            self.all.insert(index, observer);
        }
    }

    pub(super) fn finish(mut self, result: &mut RunResult, seen: &mut Observations) {
        self.pass_on(Vec::new());
        self.all.into_iter().for_each(|observer| observer.finish(result, seen));
    }
}

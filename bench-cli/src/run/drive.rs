//! The run loop: starts the threads of the load, and keeps the observers informed until those have ended.

use std::thread;
use std::time::Duration;

use chronik_results::RunResult;

use super::observers::{Observers, Tick};
use crate::driver::{Ending, Job, Worker};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::load::{Collector, Gate, RunId, Timeline};
use crate::plan::Plan;

/// The longest that the loop sleeps.
const TICK: Duration = Duration::from_millis(50);
/// How long messages in flight get after an interrupt.
const GRACE: Duration = Duration::from_secs(2);

/// How the load ended.
pub(super) struct Driven {
    pub(super) endings: Vec<Ending>,
    /// A signal cut the window short.
    pub(super) was_signalled: bool,
}

/// Runs each worker on a thread. `draft` is what is known of the result beforehand.
pub(super) fn drive(
    job: Job<'_>,
    workers: Vec<Worker<'_>>,
    collector: &mut Collector,
    observers: &mut Observers<'_>,
    draft: &RunResult,
) -> Outcome<Driven> {
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for worker in workers {
            let recorder = collector.recorder();
            let spawned = thread::Builder::new().name("load".into()).spawn_scoped(scope, move || worker(job, recorder));
            threads.push(spawned.map_err(|error| {
                job.timeline.stop(Duration::ZERO);
                Failure::could_not_run(
                    format!("cannot start a thread: {error}"),
                    "Raise `ulimit -u`, or use fewer clients.",
                )
            })?);
        }
        let was_signalled = observe_until_ended(job, collector, observers, draft);
        let endings = threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Ok(Driven { endings: endings.collect(), was_signalled })
    })
}

/// Returns once every worker has dropped its recorder, and tells whether a signal came before that.
fn observe_until_ended(
    job: Job<'_>,
    collector: &mut Collector,
    observers: &mut Observers<'_>,
    draft: &RunResult,
) -> bool {
    let (timeline, mut was_signalled) = (job.timeline, false);
    loop {
        let now_ns = timeline.now_ns();
        observers.tick(Tick { job, now_ns });
        let warmup_left = Duration::from_nanos(timeline.start_ns().saturating_sub(now_ns));
        let timeout = if warmup_left.is_zero() { TICK } else { warmup_left.min(TICK) };
        let goes_on = collector.collect(timeout, |slice, totals| {
            // The last second closes early, and its count is no rate.
            if timeline.start().elapsed() >= Duration::from_secs(totals.seconds) {
                observers.second(slice, totals, draft);
            }
        });
        if !goes_on {
            return was_signalled;
        }
        if !was_signalled && interrupt::has_come() {
            was_signalled = true;
            timeline.stop(GRACE);
        }
    }
}

/// Load that only prepares for the window.
pub(super) fn unwatched(plan: &Plan, run: RunId, window: Option<Duration>, workers: Vec<Worker<'_>>) -> Outcome {
    let job = Job { plan, timeline: &Timeline::begin(Duration::ZERO, window), gate: &Gate::default(), run };
    let driven = drive(job, workers, &mut Collector::new(plan.mode, 0), &mut Observers::none(), &RunResult::default())?;
    driven.endings.into_iter().find_map(|ending| ending.refusal).map_or(Ok(()), Err)
}

//! A scenario's part in a run: its thread, and its place in the result.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use chronik_results::{RunResult, Scenario, Step};
use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::driver::{Ending, Job};
use crate::failure::Outcome;
use crate::scenario::{self, Cue, Director, Script};
use crate::{interrupt, probe};

/// A wait that began this long before a step may still be that step's doing.
const IN_FLIGHT_S: f64 = 0.1;

/// The steps' reports, and what went wrong with them.
pub(super) type Direction = (Vec<Step>, Vec<String>);

/// Runs `load`, with the scenario's steps beside it.
pub(super) fn beside<T>(
    scenario: Option<(&Script, &Mutex<Cluster>)>,
    job: Job<'_>,
    cues: Sender<Cue>,
    load: impl FnOnce() -> Outcome<T>,
) -> Outcome<(T, Direction)> {
    let Some((script, cluster)) = scenario else { return Ok((load()?, Direction::default())) };
    let (runtime, is_over) = (probe::runtime()?, AtomicBool::new(false));
    let least = Some(Duration::from_secs_f64(job.workload.duration_s)).filter(|least| !least.is_zero());
    let topics = job.workload.topic_names();
    let direct = || {
        let director = Director::new(script, cluster, &topics, job.timeline, cues);
        runtime.block_on(director.run(least, || is_over.load(Relaxed) || interrupt::has_come()))
    };
    thread::scope(|scope| {
        let director = thread::Builder::new().name("director".into()).spawn_scoped(scope, direct);
        let (director, loaded) = (director.map_err(probe::no_thread)?, load());
        is_over.store(true, Relaxed);
        Ok((loaded?, director.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    })
}

pub(super) fn is_fault(step: &Step) -> bool {
    ["kill", "stop", "pause", "cut"].contains(&step.action.as_str())
}

/// Gives each step the longest outage that reaches into its time, and judges a complete result.
pub(super) fn report(
    script: &Script,
    result: &RunResult,
    (mut steps, problems): Direction,
    endings: &[Ending],
) -> Scenario {
    let nexts: Vec<_> =
        steps.iter().skip(1).map(|next| (next.at_s, is_fault(next))).chain([(f64::INFINITY, false)]).collect();
    for (step, (end_s, is_next_fault)) in steps.iter_mut().zip(nexts) {
        let is_bystander = !is_fault(step) && !["restart", "resume", "heal"].contains(&step.action.as_str());
        let is_own = |(from_s, to_s): &(f64, f64)| {
            let is_of_next_fault = is_next_fault && !is_fault(step) && *to_s > end_s && *from_s > end_s - IN_FLIGHT_S;
            let is_of_earlier_fault = is_bystander && *from_s < step.at_s - IN_FLIGHT_S;
            *from_s < end_s && *to_s > step.at_s && !is_of_next_fault && !is_of_earlier_fault
        };
        let waits = endings
            .iter()
            .flat_map(|ending| &ending.waits_ns)
            .map(|wait| (wait.start as f64 / 1e9, wait.end as f64 / 1e9));
        step.outage_ms = waits.filter(is_own).map(|(from_s, to_s)| (to_s - from_s) * 1e3).reduce(f64::max);
    }
    let mut scenario = Scenario::default();
    if result.complete {
        scenario.expectations = scenario::judge(script, result, &steps, &problems);
    }
    (scenario.description, scenario.steps) = (script.description.clone(), steps);
    scenario
}

//! Starts the clock and the threads of the load, watches them from this thread, and sums up.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use chronik_results::{ControlPlane, Integrity, Mode, RunResult, Traffic, Warning, Workload};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::progress::Progress;
use super::resources::Meter;
use super::{Finished, Run, judge, staging, start};
use crate::cluster::Cluster;
use crate::driver::rdkafka::Admin;
use crate::driver::{Access, Ending, Job, WireCounts};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::load::{Backlog, Collector, Gate, Recorder, RunId, Share, Timeline, Totals};
use crate::probe::Probe;
use crate::scenario::Cue;

const TICK: Duration = Duration::from_millis(50);
/// How long messages in flight get after an interrupt.
const GRACE: Duration = Duration::from_secs(2);
const CHECKPOINT_SECONDS: u64 = 60;

pub(super) type Worker<'a> = Box<dyn FnOnce(Job<'_>, Recorder) -> Ending + Send + 'a>;

/// Runs each worker on a thread, and calls `attend` until it returns false. Also tells whether a
/// signal cut the window short.
fn drive(
    job: Job<'_>,
    workers: Vec<Worker<'_>>,
    collector: &mut Collector,
    mut attend: impl FnMut(&mut Collector) -> bool,
) -> Outcome<(Vec<Ending>, bool)> {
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
        let mut is_interrupted = false;
        while attend(collector) {
            if interrupt::has_come() && !std::mem::replace(&mut is_interrupted, true) {
                job.timeline.stop(GRACE);
            }
        }
        let endings =
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Ok((endings.collect(), is_interrupted))
    })
}

/// Load that only prepares for the window.
pub(super) fn unwatched(
    workload: &Workload,
    run: RunId,
    window: Option<Duration>,
    workers: Vec<Worker<'_>>,
) -> Outcome {
    let job = Job { workload, timeline: &Timeline::begin(Duration::ZERO, window), gate: &Gate::default(), run };
    let (endings, _) =
        drive(job, workers, &mut Collector::new(workload.mode, 0), |collector| collector.collect(TICK, |_, _| ()))?;
    endings.into_iter().find_map(|ending| ending.refusal).map_or(Ok(()), Err)
}

/// A cluster that is ready for load, and what is known of the result so far.
pub(super) struct Stage<'a> {
    pub(super) run: Run<'a>,
    pub(super) access: &'a Access,
    pub(super) draft: RunResult,
    pub(super) cluster: Option<&'a Mutex<Cluster>>,
}

impl Stage<'_> {
    pub(super) fn watch(self, workers: Vec<Worker<'_>>) -> Outcome<Finished> {
        let Self { run, access, mut draft, cluster } = self;
        let workload = draft.workload.clone();
        let topics = if workload.mode == Mode::Metadata { Vec::new() } else { workload.topic_names() };
        let library = super::is_secured(&workload).then(|| Admin::new(access, &workload, false)).transpose()?;
        let probe =
            Probe::start(&access.servers, topics, library, run.plan.metrics_urls.clone(), run.plan.metrics_interval)?;
        if !run.plan.metrics_urls.is_empty() && probe.so_far().0.elections.is_none() {
            let message = "No --metrics-url gave a counter of elections. Check the address; docs/clusters.md names the metrics that are read.";
            draft.warnings.push(Warning::new("metrics_unused", message));
        }
        draft.target.settings = probe.durability.clone();
        super::target::check_in_sync(&draft)?;
        draft.warnings.extend(super::target::codec_warning(&workload, &probe.unusable_codecs));
        let (mut meter, script) = (Meter::new(), run.plan.script.as_deref());
        interrupt::check()?;

        let warmup = Duration::from_secs_f64(if workload.mode == Mode::Consume { 0.0 } else { workload.warmup_s });
        let warmup = start::await_warmup(&workload, warmup, &mut draft.warnings)?;
        let mut progress = Progress::new(&workload, run.sitting.report_interval_s);
        let window = Some(Duration::from_secs_f64(workload.duration_s)).filter(|window| !window.is_zero());
        // A scenario or a backlog closes the window itself, once it has run its course.
        let timeline = Timeline::begin(warmup, window.filter(|_| script.is_none() && workload.backlog_bytes == 0));
        let start_ns = timeline.start_ns();
        probe.open_window(timeline.start());
        draft.started_at = Timestamp::from_nanosecond(timeline.to_wall_ns(start_ns).into()).unwrap_or_default();
        let mut collector = Collector::new(workload.mode, start_ns);
        collector.totals.subscriptions = workload.subscriptions.into();
        let (gate, mut backlog) = (Gate::default(), Backlog::default());
        let job = Job { workload: &workload, timeline: &timeline, gate: &gate, run: run.id };
        let (mut pause, mut awake_ns) = (Duration::ZERO, 0);
        let waiting = format!(
            "Some acknowledged messages have not been read back; waiting up to {} (--message-timeout-ms)",
            humantime::format_duration(Duration::from_millis(workload.message_timeout_ms))
        );
        let mut waiting = Some(waiting);
        let (cue, cues) = mpsc::channel();
        let attend = |collector: &mut Collector| {
            let now_ns = timeline.now_ns();
            // This thread never sleeps for more than a tick of its own accord.
            pause = pause.max(Duration::from_nanos(now_ns.saturating_sub(start_ns.max(awake_ns))));
            awake_ns = now_ns;
            let warmup_left = Duration::from_nanos(start_ns.saturating_sub(now_ns));
            if let Some(mut cluster) = cluster.map(Mutex::lock) {
                cluster.nodes.iter().for_each(|node| meter.follow(node.place.id, node.pid()));
                for death in cluster.new_deaths() {
                    progress.say(&death);
                    draft
                        .warnings
                        .push(Warning::new("node_died", format!("During the run, {death}. Its log is kept.")));
                }
            }
            if warmup_left.is_zero() {
                meter.sample();
            }
            progress.tick(&timeline, now_ns);
            backlog.tend(&workload, &timeline, &gate).into_iter().for_each(|line| progress.say(line));
            waiting.take_if(|_| gate.is_reader_waiting.load(Relaxed)).iter().for_each(|line| progress.say(line));
            cues.try_iter().for_each(|cue| pass_on(cue, &probe, &progress));
            collector.collect(if warmup_left.is_zero() { TICK } else { warmup_left.min(TICK) }, |second, totals| {
                // The last second closes early, and its count is no rate.
                let elapsed = Duration::from_secs(totals.seconds);
                if timeline.start().elapsed() < elapsed {
                    return;
                }
                let began = std::time::Instant::now();
                progress.second(second, totals);
                run.sitting.live.iter().for_each(|live| live.publish(second, totals, &probe.so_far().0));
                if totals.seconds.is_multiple_of(CHECKPOINT_SECONDS) {
                    let mut partial = sum_up(&draft, totals, elapsed, probe.so_far(), &meter);
                    partial.derive_headline();
                    run.delivery.checkpoint(&partial);
                }
                awake_ns += began.elapsed().as_nanos() as u64;
            })
        };
        let ((endings, was_signalled), direction) =
            staging::beside(script.zip(cluster), job, cue, || drive(job, workers, &mut collector, attend))?;
        cues.try_iter().for_each(|cue| pass_on(cue, &probe, &progress));
        drop(progress);
        meter.finish();

        let totals = &collector.totals;
        let count = Share::of_shard(&workload).part_of(workload.message_count);
        let has_count = (1..=totals.sum.messages + totals.sum.failed).contains(&count);
        let is_drained = workload.mode == Mode::Consume && !has_count && endings.iter().all(|ending| ending.is_drained);
        let window_end_ns = timeline.end_ns().min(timeline.now_ns());
        let end_ns = match totals.sum.last_success_ns {
            Some(last_ns) if has_count || is_drained => last_ns,
            // A schedule's last message is due before the window closes.
            last_ns if timeline.end_ns() < u64::MAX => last_ns.unwrap_or(0).max(timeline.end_ns()),
            last_ns => last_ns.unwrap_or(window_end_ns),
        };
        let drain = Duration::from_nanos(end_ns.saturating_sub(timeline.end_ns()));
        let end_ns = end_ns.max(start_ns + scheduled_ns(&workload, totals.sum.messages));
        let mut result =
            sum_up(&draft, totals, Duration::from_nanos(end_ns.saturating_sub(start_ns)), probe.finish(), &meter);
        if let Some(last_ns) = totals.sum.last_failure_ns.filter(|last_ns| *last_ns > end_ns) {
            result.intervals = totals.intervals(Duration::from_nanos(last_ns - start_ns));
        }
        add_endings(&mut result, &endings);
        result.backlog = (workload.backlog_bytes > 0).then_some(backlog.report);
        if window_end_ns <= start_ns {
            (result.control_plane, result.traffic) = (ControlPlane::default(), Traffic::default());
        }

        let refusal = endings.iter().find_map(|ending| ending.refusal.clone());
        let is_open_ended = window.is_none() && workload.message_count == 0 && window_end_ns > start_ns;
        let is_interrupted = was_signalled && !is_open_ended;
        result.complete = !is_interrupted && refusal.is_none();
        result.derive_headline();
        let timings = endings.iter().flat_map(|ending| ending.timings.iter().copied()).collect();
        let blocked = endings.iter().flat_map(|ending| ending.blocked.iter().cloned()).collect();
        let evidence =
            judge::Evidence { drain, is_drained, pause, busiest_thread: meter.busiest_thread(), timings, blocked };
        result.warnings.splice(0..0, judge::warnings(&result, &evidence));
        result.scenario = script.map(|script| staging::report(script, &result, direction, &endings));
        // Cleaning up can take a while, and a second signal would cut it short.
        run.delivery.checkpoint(&result);
        if was_signalled {
            crate::console::say("Cleaning up; another signal skips that");
        }
        Ok(Finished { result, refusal, is_interrupted })
    }
}

/// The time that a schedule gives to that many of this shard's messages. The last one is due one interval before
/// its end, so a window that closed with it would show a rate above the schedule's.
fn scheduled_ns(workload: &Workload, messages: u64) -> u64 {
    let slots = u128::from(messages) * u128::from(Share::of_shard(workload).of);
    if workload.rate_limit == 0 { 0 } else { (slots * 1_000_000_000).div_ceil(workload.rate_limit.into()) as u64 }
}

fn pass_on(cue: Cue, probe: &Probe, progress: &Progress) {
    match cue {
        Cue::Step { at_s, title, node, is_fault } => {
            progress.say(&format!("At {at_s:.2} s: {title}"));
            probe.step(at_s, node, title, is_fault);
        }
        Cue::Ended(id) => probe.excuse(id),
    }
}

fn sum_up(
    draft: &RunResult,
    totals: &Totals,
    duration: Duration,
    probed: (ControlPlane, Vec<Warning>),
    meter: &Meter,
) -> RunResult {
    let (mut result, sum) = (draft.clone(), &totals.sum);
    (result.duration, result.total_messages, result.total_bytes) = (duration, sum.messages, sum.bytes);
    (result.failed_messages, result.errors) = (sum.failed, sum.errors.clone());
    result.timeout_causes = sum.timeout_causes.clone();
    (result.latency, result.slowest, result.intervals) =
        (totals.latencies(), totals.slowest.clone(), totals.intervals(duration));
    (result.control_plane, result.resources) = (probed.0, meter.resources());
    result.warnings.extend(probed.1);
    if result.workload.mode == Mode::Consume && sum.messages > 0 {
        result.workload.message_size = (sum.bytes + sum.messages / 2) / sum.messages;
    }
    result
}

fn traffic(result: &RunResult, endings: &[Ending]) -> Traffic {
    let total = |counts: fn(&Ending) -> Option<WireCounts>| {
        endings.iter().filter_map(counts).reduce(|mut sum, one| {
            sum += one;
            sum
        })
    };
    let (produced, fetched, mut traffic) =
        (total(|ending| ending.produced), total(|ending| ending.fetched), Traffic::default());
    let Some(carried) = produced.or(fetched.map(|counts| WireCounts { records: result.total_messages, ..counts }))
    else {
        return traffic;
    };
    let both = |bytes: fn(WireCounts) -> u64| Some(produced.into_iter().chain(fetched).map(bytes).sum());
    let ratio = |amount: u64, per: u64| (per > 0).then(|| amount as f64 / per as f64);
    (traffic.requests, traffic.records_per_request) =
        (Some(carried.requests), ratio(carried.records, carried.requests));
    (traffic.wire_bytes_sent, traffic.wire_bytes_received) =
        (both(|counts| counts.bytes_sent), both(|counts| counts.bytes_received));
    traffic.batch_bytes = Some(carried.batch_bytes).filter(|bytes| *bytes > 0);
    traffic.compression_ratio = ratio(carried.plain_bytes, carried.batch_bytes);
    traffic
}

fn add_endings(result: &mut RunResult, endings: &[Ending]) {
    result.traffic = traffic(result, endings);
    result.unsent_messages = endings.iter().map(|ending| ending.unsent).sum();
    result.longest_outage_ms =
        endings.iter().filter_map(|ending| ending.longest_outage_ns).max().map(|ns| ns as f64 / 1e6);
    // Of a topic's subscriptions, the worst counts.
    let mut topics: BTreeMap<usize, (Integrity, u64)> = BTreeMap::new();
    for found in endings.iter().filter_map(|ending| ending.audit) {
        let (worst, arrived) = topics.entry(found.topic).or_insert((found.integrity, found.arrived));
        (*worst, *arrived) = (worst.joined(found.integrity, u64::max), found.arrived.min(*arrived));
    }
    let sum = topics.into_values().reduce(|a, b| (a.0.joined(b.0, u64::saturating_add), a.1 + b.1));
    let Some((integrity, arrived)) = sum else { return };
    result.integrity = result.workload.validate.then_some(integrity);
    if result.workload.mode == Mode::RoundTrip {
        // A round trip succeeds if it was both acknowledged and read back.
        let bytes = u128::from(result.total_bytes) * u128::from(arrived) / u128::from(result.total_messages.max(1));
        (result.total_messages, result.total_bytes) = (arrived, bytes as u64);
        let unread = integrity.acknowledged - arrived;
        if unread > 0 {
            result.failed_messages += unread;
            result.errors.insert("NOT_READ_BACK".to_owned(), unread);
            result.intervals.last_mut().into_iter().for_each(|last| last.failed += unread);
        }
    }
}

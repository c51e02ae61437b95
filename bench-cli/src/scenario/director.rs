//! Carries out a scenario's steps, on a thread of its own, and measures what follows from each.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use chronik_broker::metrics as names;
use chronik_results::Step as Report;
use futures_util::future::{LocalBoxFuture, join_all};
use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::sync::mpsc;
use tokio::time::{sleep, sleep_until};

use super::churn;
use super::lookout::{Lookout, PERIOD, ms_since};
use super::script::{Action, Role, Script, Step, TAIL};
use crate::cluster::Cluster;
use crate::load::Timeline;
use crate::probe::Metrics;
use crate::quorum::Quorum;

/// For a node to stop, or to catch up.
const PATIENCE: Duration = Duration::from_secs(30);

/// What the thread that watches the run is told.
pub(crate) enum Cue {
    /// A step has begun. `is_fault` if it may cause an election.
    Step { at_s: f64, title: String, node: Option<i32>, is_fault: bool },
    /// A step has ended this node, and its silence is no gap in the counters.
    Ended(i32),
}

/// Measuring that goes on while later steps come.
type FollowUps<'a> = mpsc::UnboundedSender<LocalBoxFuture<'a, ()>>;

pub(crate) struct Director<'a> {
    script: &'a Script,
    lookout: Lookout<'a>,
    timeline: &'a Timeline,
    cues: Sender<Cue>,
    reports: RefCell<Vec<Report>>,
    problems: RefCell<Vec<String>>,
    /// The lines of the steps that a `wait` waits for.
    unsettled: RefCell<Vec<usize>>,
    /// Each paused or cut node's counters from before the fault.
    counters: RefCell<BTreeMap<i32, Metrics>>,
    /// How many steps have been carried out or given up.
    position: Cell<usize>,
}

impl<'a> Director<'a> {
    pub(crate) fn new(
        script: &'a Script,
        cluster: &'a Mutex<Cluster>,
        topics: &'a [String],
        timeline: &'a Timeline,
        cues: Sender<Cue>,
    ) -> Self {
        let (reports, problems, unsettled, counters, position) = Default::default();
        Self {
            script,
            lookout: Lookout { cluster, topics },
            timeline,
            cues,
            reports,
            problems,
            unsettled,
            counters,
            position,
        }
    }

    /// Closes the window once it has lasted `least` and the steps have run their course, and returns when
    /// the load `is_over`. Gives the steps' reports, and what went wrong.
    pub(crate) async fn run(self, least: Option<Duration>, is_over: impl Fn() -> bool) -> (Vec<Report>, Vec<String>) {
        {
            let (follow_ups, mut queue) = mpsc::unbounded_channel();
            let following = stream::poll_fn(|context| queue.poll_recv(context)).for_each_concurrent(None, |work| work);
            let directing = async {
                self.direct(&follow_ups).await;
                self.settle().await;
                if let Some(least) = least {
                    let end_ns = self.timeline.start_ns() + least.as_nanos() as u64;
                    let is_on_time = self.timeline.now_ns() + TAIL.as_nanos() as u64 / 2 <= end_ns;
                    self.timeline.close_at(if is_on_time {
                        end_ns
                    } else {
                        self.timeline.now_ns() + TAIL.as_nanos() as u64
                    });
                }
            };
            let over = async {
                while !is_over() {
                    sleep(2 * PERIOD).await;
                }
            };
            tokio::select! {
                _ = async { tokio::join!(directing, following) } => {}
                () = over => {}
            }
        }
        let unfinished = self.script.steps.get(self.position.get()).map(|step| step.line);
        if let Some(line) = self.unsettled.take().into_iter().chain(unfinished).min() {
            self.complain(line, "the load ended first");
        }
        (self.reports.take(), self.problems.take())
    }

    fn complain(&self, line: usize, problem: &str) {
        self.problems.borrow_mut().push(format!("line {line}: {problem}"));
    }

    async fn direct<'s>(&'s self, follow_ups: &FollowUps<'s>) {
        let mut ids = Vec::new();
        sleep_until(self.timeline.start().into()).await;
        for step in &self.script.steps {
            sleep_until((self.timeline.start() + step.at).max(Instant::now() + step.after).into()).await;
            if let Err(problem) = self.perform(step, &mut ids, follow_ups).await {
                // The later steps were written for a cluster in which this one had worked.
                self.complain(step.line, &format!("{}: {problem}", step.action.name()));
                break;
            }
            self.position.set(self.position.get() + 1);
        }
        self.position.set(self.script.steps.len());
    }

    async fn settle(&self) {
        while !self.unsettled.borrow().is_empty() {
            sleep(PERIOD).await;
        }
    }

    /// Begins a report, and gives its number and its time.
    fn begin(&self, line: usize, action: Action, nodes: &[i32]) -> (usize, Instant) {
        let (mut report, now) = (Report::default(), Instant::now());
        report.at_s = now.saturating_duration_since(self.timeline.start()).as_secs_f64();
        (report.line, report.action, report.nodes) = (line, action.name().to_owned(), nodes.to_vec());
        let node = if let [node] = nodes { Some(*node) } else { None };
        let _ = self.cues.send(Cue::Step {
            at_s: report.at_s,
            title: report.title(),
            node,
            is_fault: action != Action::Churn,
        });
        self.reports.borrow_mut().push(report);
        (self.reports.borrow().len() - 1, now)
    }

    fn note(&self, number: usize, change: impl FnOnce(&mut Report)) {
        change(&mut self.reports.borrow_mut()[number]);
    }

    /// Work that `wait` and the window's end wait for.
    fn pursue<'s>(
        &'s self,
        line: usize,
        follow_ups: &FollowUps<'s>,
        work: impl Future<Output = Result<(), String>> + 's,
    ) {
        self.unsettled.borrow_mut().push(line);
        let work = async move {
            work.await.unwrap_or_else(|problem| self.complain(line, &problem));
            let mut unsettled = self.unsettled.borrow_mut();
            unsettled.iter().position(|other| *other == line).map(|place| unsettled.remove(place));
        };
        let _ = follow_ups.send(work.boxed_local());
    }

    /// `ids` are the nodes of the last step that had any.
    async fn perform<'s>(
        &'s self,
        step: &'s Step,
        ids: &mut Vec<i32>,
        follow_ups: &FollowUps<'s>,
    ) -> Result<(), String> {
        let (line, action, cluster) = (step.line, step.action, self.lookout.cluster);
        let is_new = action == Action::AddController && step.roles.is_empty();
        if !is_new && !matches!(action, Action::Churn | Action::Wait) {
            *ids = self.lookout.resolve(step, ids).await?;
        }
        match action {
            Action::Kill | Action::Stop | Action::Pause | Action::Cut => {
                self.strike(line, action, ids, follow_ups).await?
            }
            Action::Restart if step.roles == [Role::Each] => {
                for id in ids.iter() {
                    self.restart(line, &[*id], follow_ups).await?;
                    self.settle().await;
                    // Its partitions move back to it, and that outage is this node's too.
                    sleep(TAIL / 4).await;
                }
            }
            Action::Restart => self.restart(line, ids, follow_ups).await?,
            Action::Resume | Action::Heal => {
                let index = self.lookout.applied_index().await;
                let begun = self.begin(line, action, ids);
                if action == Action::Heal {
                    cluster.lock().set_cut(ids, false)
                } else {
                    cluster.lock().set_paused(ids, false)
                }
                self.pursue(line, follow_ups, self.catch_up(ids.clone(), index, begun));
            }
            Action::AddController => {
                let index = self.lookout.applied_index().await;
                let is_down = !is_new && cluster.lock().node(ids[0]).is_some_and(|node| node.condition.is_down);
                if is_new {
                    *ids = vec![cluster.lock().start_spare().map_err(|failure| failure.cause)?.id];
                } else if is_down {
                    self.start_again(ids).await?;
                }
                let begun = self.begin(line, action, ids);
                self.catch_up(ids.clone(), index, begun).await?;
                self.change_quorum(action, ids[0], begun).await?;
            }
            Action::MoveLeader => self.change_quorum(action, ids[0], self.begin(line, action, ids)).await?,
            Action::RemoveController => {
                self.change_quorum(action, ids[0], self.begin(line, action, ids)).await?;
                let mut cluster = cluster.lock();
                if let Some(node) = cluster.node(ids[0]).filter(|node| node.place.kafka_port.is_none()) {
                    node.condition.is_retired = true;
                    cluster.end(ids, Signal::TERM);
                    let _ = self.cues.send(Cue::Ended(ids[0]));
                }
            }
            Action::Churn => {
                let (number, began) = self.begin(line, action, &[]);
                self.pursue(line, follow_ups, async move {
                    let done = Cell::new(0);
                    let outcome = churn::run(self.lookout, step.churn, line, &done).await;
                    self.note(number, |report| {
                        (report.operations, report.took_ms) = (Some(done.get()), Some(ms_since(began)))
                    });
                    outcome.map_err(|problem| format!("churn: {problem}"))
                });
            }
            Action::Wait => self.settle().await,
        }
        Ok(())
    }

    async fn strike<'s>(
        &'s self,
        line: usize,
        action: Action,
        ids: &[i32],
        follow_ups: &FollowUps<'s>,
    ) -> Result<(), String> {
        let (lookout, ends) = (self.lookout, matches!(action, Action::Kill | Action::Stop));
        for place in lookout.places(|place, now| ids.contains(&place.id) && now.is_well() && !ends) {
            let own = Lookout::metrics(place).await;
            self.counters.borrow_mut().extend(own.map(|own| (place.id, own)));
        }
        let before = lookout.leaderships(ids).await;
        let (number, began) = self.begin(line, action, ids);
        match action {
            Action::Pause => lookout.cluster.lock().set_paused(ids, true),
            Action::Cut => lookout.cluster.lock().set_cut(ids, true),
            Action::Kill => lookout.cluster.lock().end(ids, Signal::KILL),
            _ => lookout.cluster.lock().end(ids, Signal::TERM),
        }
        let struck = ids.to_vec();
        let watch = async move {
            let quorum = lookout.new_quorum_leader(&struck, &before, began);
            let partitions = lookout.new_partition_leaders(&struck, &before, began);
            tokio::join!(
                quorum.map(|ms| self.note(number, |report| report.new_quorum_leader_ms = ms)),
                partitions.map(|ms| self.note(number, |report| report.new_partition_leaders_ms = ms)),
            );
        };
        let _ = follow_ups.send(watch.boxed_local());
        ids.iter().filter(|_| ends).for_each(|id| drop(self.cues.send(Cue::Ended(*id))));
        if ends { self.until_ended(ids).await } else { Ok(()) }
    }

    async fn until_ended(&self, ids: &[i32]) -> Result<(), String> {
        let began = Instant::now();
        while let Some(id) =
            ids.iter().find(|id| self.lookout.cluster.lock().node(**id).is_some_and(|node| node.is_running()))
        {
            if began.elapsed() > PATIENCE {
                return Err(format!("node {id} did not end within 30 s"));
            }
            sleep(PERIOD).await;
        }
        Ok(())
    }

    async fn start_again(&self, ids: &[i32]) -> Result<(), String> {
        self.until_ended(ids).await?;
        self.counters.borrow_mut().retain(|id, _| !ids.contains(id));
        ids.iter().try_for_each(|id| self.lookout.cluster.lock().start_again(*id).map_err(|failure| failure.cause))
    }

    /// Nodes that run are stopped first.
    async fn restart<'s>(&'s self, line: usize, ids: &[i32], follow_ups: &FollowUps<'s>) -> Result<(), String> {
        let running = self.lookout.places(|place, now| ids.contains(&place.id) && !now.is_down);
        if !running.is_empty() {
            self.strike(line, Action::Stop, &running.iter().map(|place| place.id).collect::<Vec<_>>(), follow_ups)
                .await?;
        }
        let index = self.lookout.applied_index().await;
        let begun = self.begin(line, Action::Restart, ids);
        self.start_again(ids).await?;
        self.pursue(line, follow_ups, self.catch_up(ids.to_vec(), index, begun));
        Ok(())
    }

    /// A node that another fault still holds, or holds again, is not waited for.
    async fn catch_up(&self, ids: Vec<i32>, index: f64, (number, began): (usize, Instant)) -> Result<(), String> {
        let lookout = self.lookout;
        let one = async |id: &i32| loop {
            let Some(place) = lookout.well().into_iter().find(|place| place.id == *id) else { return Ok(None) };
            match lookout.caught_up(place, index).await {
                Some(now) => {
                    let before = self.counters.borrow_mut().remove(id).unwrap_or_default();
                    let growth = |name| Some((now.get(name)? - before.get(name).unwrap_or(0.0)) as u64);
                    let memory = lookout.cluster.lock().node(*id).and_then(|node| node.peak_memory_bytes());
                    return Ok(Some([growth(names::SNAPSHOTS_INSTALLED), growth(names::RECEIVED_BYTES), memory]));
                }
                None if began.elapsed() > PATIENCE => return Err(format!("node {id} did not catch up within 30 s")),
                None => sleep(PERIOD / 2).await,
            }
        };
        let all = join_all(ids.iter().map(one)).await.into_iter().collect::<Result<Option<Vec<_>>, _>>()?;
        if let Some(all) = all {
            self.note(number, |report| {
                report.catch_up_ms = Some(ms_since(began));
                report.snapshots_installed = all.iter().map(|[installed, ..]| *installed).sum();
                report.received_bytes = all.iter().map(|[_, bytes, _]| *bytes).sum();
                report.peak_memory_bytes = all.iter().filter_map(|[.., memory]| *memory).max();
            });
        }
        Ok(())
    }

    async fn change_quorum(&self, action: Action, id: i32, (number, began): (usize, Instant)) -> Result<(), String> {
        let broker = fastrand::choice(self.lookout.brokers()).ok_or("no broker is up to ask")?;
        let change = async {
            let mut quorum = Quorum::reach(&broker).await?;
            match action {
                Action::AddController => quorum.add(id, None, PATIENCE).await?,
                Action::RemoveController => quorum.remove(id).await?,
                _ => quorum.move_leader(id).await?,
            }
            self.note(number, |report| report.took_ms = Some(ms_since(began)));
            quorum.describe().await
        };
        let voters = change.await.map_err(|failure| failure.cause)?.voters;
        self.note(number, |report| report.voters = Some(voters.iter().map(|voter| voter.id).collect()));
        Ok(())
    }
}

//! Carries out a scenario's steps, on a thread of its own, and measures what follows from each.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use chronik_results::Step as Report;
use futures_util::future::{LocalBoxFuture, join_all};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{sleep, sleep_until};

use super::churn;
use super::cluster_view::{ClusterView, PERIOD, ms_since};
use super::definition::{Scenario, TAIL};
use super::report::Execution;
use super::step::{Action, NodeSelector, Step};
use crate::cluster::NodeStatus;
use crate::load::Timeline;
use crate::observe::Event;
use crate::observe::resources::peak_memory_bytes_of;

/// For a node to stop, or to catch up.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Measuring that goes on while later steps come.
type FollowUps<'a> = mpsc::UnboundedSender<LocalBoxFuture<'a, ()>>;

pub(super) struct Executor<'a> {
    scenario: &'a Scenario,
    view: ClusterView<'a>,
    timeline: &'a Timeline,
    events: Sender<Event>,
    reports: RefCell<Vec<Report>>,
    problems: RefCell<Vec<String>>,
    /// The lines of the steps that a `wait` waits for.
    unsettled: RefCell<Vec<usize>>,
    /// Each paused or cut node's counters from before the fault.
    counters: RefCell<BTreeMap<i32, NodeStatus>>,
    /// How many steps have been carried out or given up.
    position: Cell<usize>,
}

impl<'a> Executor<'a> {
    pub(super) fn new(
        scenario: &'a Scenario,
        view: ClusterView<'a>,
        timeline: &'a Timeline,
        events: Sender<Event>,
    ) -> Self {
        let (reports, problems, unsettled, counters, position) = Default::default();
        Self { scenario, view, timeline, events, reports, problems, unsettled, counters, position }
    }

    /// Closes the window once it has lasted `least` and the steps have run their course, and returns when
    /// the load `is_over`.
    pub(super) async fn run(self, least: Option<Duration>, is_over: impl Fn() -> bool) -> Execution {
        {
            let (follow_ups, mut queue) = mpsc::unbounded_channel();
            let following = stream::poll_fn(|context| queue.poll_recv(context)).for_each_concurrent(None, |work| work);
            let performing = async {
                self.perform_all(&follow_ups).await;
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
                _ = async { tokio::join!(performing, following) } => {}
                () = over => {}
            }
        }
        let unfinished = self.scenario.steps.get(self.position.get()).map(|step| step.line);
        if let Some(line) = self.unsettled.take().into_iter().chain(unfinished).min() {
            self.note_problem(line, "the load ended first");
        }
        Execution { steps: self.reports.take(), problems: self.problems.take() }
    }

    fn note_problem(&self, line: usize, problem: &str) {
        self.problems.borrow_mut().push(format!("line {line}: {problem}"));
    }

    async fn perform_all<'s>(&'s self, follow_ups: &FollowUps<'s>) {
        let mut ids = Vec::new();
        sleep_until(self.timeline.start().into()).await;
        for step in &self.scenario.steps {
            sleep_until((self.timeline.start() + step.at).max(Instant::now() + step.after).into()).await;
            if let Err(problem) = self.perform(step, &mut ids, follow_ups).await {
                // The later steps were written for a cluster in which this one had worked.
                self.note_problem(step.line, &format!("{}: {problem}", step.action.name()));
                break;
            }
            self.position.set(self.position.get() + 1);
        }
        self.position.set(self.scenario.steps.len());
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
        let _ = self.events.send(Event::Step {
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
    fn follow_up<'s>(
        &'s self,
        line: usize,
        follow_ups: &FollowUps<'s>,
        work: impl Future<Output = Result<(), String>> + 's,
    ) {
        self.unsettled.borrow_mut().push(line);
        let work = async move {
            work.await.unwrap_or_else(|problem| self.note_problem(line, &problem));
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
        let (line, action, cluster) = (step.line, step.action, self.view.cluster);
        let is_new = action == Action::AddController && step.selectors.is_empty();
        if !is_new && action.takes_nodes() {
            *ids = self.view.select(step, ids).await?;
        }
        match action {
            Action::Kill | Action::Stop | Action::Pause | Action::Cut => {
                self.inject_fault(line, action, ids, follow_ups).await?
            }
            Action::Restart if step.selectors == [NodeSelector::Each] => {
                for id in ids.iter() {
                    self.restart(line, &[*id], follow_ups).await?;
                    self.settle().await;
                    // Its partitions move back to it, and that outage is this node's too.
                    sleep(TAIL / 4).await;
                }
            }
            Action::Restart => self.restart(line, ids, follow_ups).await?,
            Action::Resume | Action::Heal => {
                let index = self.view.applied_index().await;
                let begun = self.begin(line, action, ids);
                if action == Action::Heal {
                    cluster.heal(ids)
                } else {
                    cluster.resume(ids)
                }
                self.follow_up(line, follow_ups, self.catch_up(ids.clone(), index, begun));
            }
            Action::AddController => {
                let index = self.view.applied_index().await;
                let is_down = !is_new && cluster.node(ids[0]).is_some_and(|node| node.condition.is_down);
                if is_new {
                    *ids = vec![cluster.start_spare().map_err(|failure| failure.cause)?];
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
                if cluster.node(ids[0]).is_some_and(|node| node.kafka_address.is_none()) {
                    cluster.retire(ids[0]);
                    let _ = self.events.send(Event::NodeEnded(ids[0]));
                }
            }
            Action::Churn => {
                let (number, began) = self.begin(line, action, &[]);
                self.follow_up(line, follow_ups, async move {
                    let done = Cell::new(0);
                    let outcome = churn::run(self.view, step.churn, line, &done).await;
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

    async fn inject_fault<'s>(
        &'s self,
        line: usize,
        action: Action,
        ids: &[i32],
        follow_ups: &FollowUps<'s>,
    ) -> Result<(), String> {
        let (view, ends) = (self.view, matches!(action, Action::Kill | Action::Stop));
        for node in view.nodes(|node| ids.contains(&node.id) && node.condition.is_healthy() && !ends) {
            if let Some(status) = view.status(node.id).await {
                self.counters.borrow_mut().insert(node.id, status);
            }
        }
        let before = view.leaderships(ids).await;
        let (number, began) = self.begin(line, action, ids);
        match action {
            Action::Pause => view.cluster.pause(ids),
            Action::Cut => view.cluster.cut(ids),
            Action::Kill => view.cluster.kill(ids),
            Action::Stop => view.cluster.stop(ids),
            _ => unreachable!("{} is no fault", action.name()),
        }
        let faulty = ids.to_vec();
        let watch = async move {
            let quorum = view.new_quorum_leader(&faulty, &before, began);
            let partitions = view.new_partition_leaders(&faulty, &before, began);
            tokio::join!(
                quorum.map(|ms| self.note(number, |report| report.new_quorum_leader_ms = ms)),
                partitions.map(|ms| self.note(number, |report| report.new_partition_leaders_ms = ms)),
            );
        };
        let _ = follow_ups.send(watch.boxed_local());
        ids.iter().filter(|_| ends).for_each(|id| drop(self.events.send(Event::NodeEnded(*id))));
        if ends { self.until_ended(ids).await } else { Ok(()) }
    }

    async fn until_ended(&self, ids: &[i32]) -> Result<(), String> {
        let began = Instant::now();
        while let Some(id) = ids.iter().find(|id| self.view.cluster.is_running(**id)) {
            if began.elapsed() > TIMEOUT {
                return Err(format!("node {id} did not end within 30 s"));
            }
            sleep(PERIOD).await;
        }
        Ok(())
    }

    async fn start_again(&self, ids: &[i32]) -> Result<(), String> {
        self.until_ended(ids).await?;
        self.counters.borrow_mut().retain(|id, _| !ids.contains(id));
        ids.iter().try_for_each(|id| self.view.cluster.start(*id).map_err(|failure| failure.cause))
    }

    /// Nodes that run are stopped first.
    async fn restart<'s>(&'s self, line: usize, ids: &[i32], follow_ups: &FollowUps<'s>) -> Result<(), String> {
        let running = self.view.nodes(|node| ids.contains(&node.id) && !node.condition.is_down);
        if !running.is_empty() {
            self.inject_fault(line, Action::Stop, &running.iter().map(|node| node.id).collect::<Vec<_>>(), follow_ups)
                .await?;
        }
        let index = self.view.applied_index().await;
        let begun = self.begin(line, Action::Restart, ids);
        self.start_again(ids).await?;
        self.follow_up(line, follow_ups, self.catch_up(ids.to_vec(), index, begun));
        Ok(())
    }

    /// A node that another fault still holds, or holds again, is not waited for.
    async fn catch_up(&self, ids: Vec<i32>, index: i64, (number, began): (usize, Instant)) -> Result<(), String> {
        let view = self.view;
        let one = async |id: &i32| loop {
            let Some(node) = view.healthy().into_iter().find(|node| node.id == *id) else { return Ok(None) };
            match view.caught_up(node, index).await {
                Some(now) => {
                    let before = self.counters.borrow_mut().remove(id).unwrap_or_default();
                    let growth = |now: Option<u64>, before: Option<u64>| Some(now?.saturating_sub(before.unwrap_or(0)));
                    let memory = view.cluster.node(*id).and_then(|node| peak_memory_bytes_of(node.pid?));
                    let installed = growth(now.snapshots_installed, before.snapshots_installed);
                    return Ok(Some([installed, growth(now.received_bytes, before.received_bytes), memory]));
                }
                None if began.elapsed() > TIMEOUT => return Err(format!("node {id} did not catch up within 30 s")),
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
        let broker = fastrand::choice(self.view.brokers()).ok_or("no broker is up to ask")?;
        let change = async {
            let quorum = self.view.quorum_through(&broker);
            match action {
                Action::AddController => quorum.add(id, None, TIMEOUT).await?,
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

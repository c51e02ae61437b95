//! Carries out a scenario's steps, on a thread of its own, and measures what follows from each.

mod brokers;
mod consumers;
mod controllers;
mod faults;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use chronik_results::Step as Report;
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{sleep, sleep_until, timeout};

use super::churn::Churner;
use super::cluster_view::{ClusterView, Leaderships, ms_since};
use super::definition::{Scenario, TAIL};
use super::report::Execution;
use super::step::{Action, After, NodeSelector, Step};
use crate::cluster::{Kind, NodeAction, NodeStatus, NotDone};
use crate::load::Timeline;
use crate::observe::Event;

const POLL_PERIOD: Duration = Duration::from_millis(10);

/// Measuring that goes on while later steps come.
type FollowUps<'a> = mpsc::UnboundedSender<LocalBoxFuture<'a, ()>>;
/// A report's number, and its time.
type Begun = (usize, Instant);
type Done = Result<(), NotDone>;

pub(super) struct Executor<'a> {
    scenario: &'a Scenario,
    view: ClusterView<'a>,
    churner: &'a Churner<'a>,
    timeline: &'a Timeline,
    events: Sender<Event>,
    state: State,
}

#[derive(Default)]
struct State {
    reports: RefCell<Vec<Report>>,
    problems: RefCell<Vec<String>>,
    /// The lines of the steps that a `wait` waits for.
    unsettled: RefCell<Vec<usize>>,
    /// Each paused or cut node's counters from before the fault.
    counters: RefCell<BTreeMap<i32, NodeStatus>>,
    /// If the last step was a fault: its nodes, and what they led.
    last_fault: RefCell<Option<(Vec<i32>, Leaderships)>>,
    /// What would undo each fault that was skipped.
    needless: RefCell<Vec<NodeAction>>,
    /// How many steps have been carried out or given up.
    position: Cell<usize>,
}

impl<'a> Executor<'a> {
    pub(super) fn new(
        scenario: &'a Scenario,
        view: ClusterView<'a>,
        churner: &'a Churner<'a>,
        timeline: &'a Timeline,
        events: Sender<Event>,
    ) -> Self {
        Self { scenario, view, churner, timeline, events, state: State::default() }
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
                    sleep(2 * POLL_PERIOD).await;
                }
            };
            tokio::select! {
                _ = async { tokio::join!(performing, following) } => {}
                () = over => {}
            }
        }
        let unfinished = self.scenario.steps.get(self.state.position.get()).map(|step| step.line);
        if let Some(line) = self.state.unsettled.take().into_iter().chain(unfinished).min() {
            self.note_problem(line, "the load ended first");
        }
        Execution { steps: self.state.reports.take(), problems: self.state.problems.take() }
    }

    fn note_problem(&self, line: usize, problem: &str) {
        self.state.problems.borrow_mut().push(format!("line {line}: {problem}"));
    }

    async fn perform_all<'s>(&'s self, follow_ups: &FollowUps<'s>) {
        let (mut ids, mut line_before) = (Vec::new(), 0);
        sleep_until(self.timeline.start().into()).await;
        for step in &self.scenario.steps {
            // A cluster that does not get over a fault is a finding, and the fault is undone all the same.
            if let Err(problem) = self.await_turn(step.after, line_before).await {
                self.note_problem(line_before, &problem);
            }
            sleep_until((self.timeline.start() + step.at).into()).await;
            let reported = self.state.reports.borrow().len();
            match self.perform(step, &mut ids, follow_ups).await {
                Ok(()) => {}
                Err(NotDone::Unsupported(why)) => self.note_skipped(step, reported, why),
                Err(NotDone::Failed(problem)) => {
                    // The later steps were written for a cluster in which this one had worked.
                    self.note_problem(step.line, &format!("{}: {problem}", step.action.name()));
                    break;
                }
            }
            self.state.position.set(self.state.position.get() + 1);
            line_before = step.line;
        }
        self.state.position.set(self.scenario.steps.len());
    }

    async fn await_turn(&self, after: After, line_before: usize) -> Result<(), String> {
        let fault = self.state.last_fault.take();
        match after {
            After::Time(time) => sleep(time).await,
            After::Recovery => {
                while self.state.unsettled.borrow().contains(&line_before) {
                    sleep(POLL_PERIOD).await;
                }
                if let Some((ids, before)) = fault {
                    self.view.absorb(&ids, &before).await?;
                }
            }
            After::Purge => {
                let leader = self.view.insist(async || self.view.quorum().await).await?.leader;
                let limit = 2 * self.view.timing().step_timeout;
                let purged = timeout(limit, self.view.cluster.purge(leader)).await;
                purged.map_err(|_| format!("the metadata log was not purged within {} s", limit.as_secs()))?;
            }
        }
        Ok(())
    }

    async fn settle(&self) {
        while !self.state.unsettled.borrow().is_empty() {
            sleep(POLL_PERIOD).await;
        }
    }

    fn add_report(&self, line: usize, action: Action, nodes: &[i32]) -> Begun {
        let (mut report, now) = (Report::default(), Instant::now());
        report.at_s = now.saturating_duration_since(self.timeline.start()).as_secs_f64();
        (report.line, report.action, report.nodes) = (line, action.name().to_owned(), nodes.to_vec());
        self.state.reports.borrow_mut().push(report);
        (self.state.reports.borrow().len() - 1, now)
    }

    /// Begins a report, and marks the step on the run's timeline.
    fn begin(&self, line: usize, action: Action, nodes: &[i32]) -> Begun {
        let begun = self.add_report(line, action, nodes);
        let report = &self.state.reports.borrow()[begun.0];
        let node = if let [node] = nodes { Some(*node) } else { None };
        let is_fault =
            !matches!(action, Action::Churn | Action::Reassign | Action::ElectPreferred | Action::Consumer(_));
        let _ = self.events.send(Event::Step { at_s: report.at_s, title: report.title(), node, is_fault });
        begun
    }

    fn note(&self, number: usize, change: impl FnOnce(&mut Report)) {
        change(&mut self.state.reports.borrow_mut()[number]);
    }

    /// `reported` is how many reports there were before the step.
    fn note_skipped(&self, step: &Step, reported: usize, why: String) {
        if self.state.reports.borrow().len() == reported {
            self.add_report(step.line, step.action, &[]);
        }
        let last = self.state.reports.borrow().len() - 1;
        self.note(last, |report| (report.skipped, report.skip_reason) = (true, Some(why)));
        self.state.needless.borrow_mut().extend(step.action.node_action().and_then(NodeAction::undo));
    }

    /// Work that `wait` and the window's end wait for.
    fn follow_up<'s>(
        &'s self,
        line: usize,
        follow_ups: &FollowUps<'s>,
        work: impl Future<Output = Result<(), String>> + 's,
    ) {
        self.state.unsettled.borrow_mut().push(line);
        let work = async move {
            work.await.unwrap_or_else(|problem| self.note_problem(line, &problem));
            let mut unsettled = self.state.unsettled.borrow_mut();
            unsettled.iter().position(|other| *other == line).map(|place| unsettled.remove(place));
        };
        let _ = follow_ups.send(work.boxed_local());
    }

    /// `ids` are the nodes of the last step that had any.
    async fn perform<'s>(&'s self, step: &'s Step, ids: &mut Vec<i32>, follow_ups: &FollowUps<'s>) -> Done {
        let (line, action, kind) = (step.line, step.action, self.view.cluster.kind());
        if let Some(why) = step.lacks_on(kind) {
            return Err(NotDone::Unsupported(why.to_owned()));
        }
        if action.takes_nodes() && step.spare().is_none() {
            let is_needless = action.node_action().is_some_and(|undo| self.state.needless.borrow().contains(&undo));
            *ids = self.view.select(step, ids).await.map_err(|why| match is_needless {
                true => NotDone::Unsupported("the fault before it was skipped".to_owned()),
                false => NotDone::Failed(why),
            })?;
        }
        match action {
            Action::Kill | Action::Stop | Action::Pause | Action::Cut => {
                self.inject_fault(line, action, ids, follow_ups).await?
            }
            Action::Restart if step.selectors == [NodeSelector::Each] => {
                self.restart_each(line, ids, follow_ups).await?
            }
            Action::Restart => self.restart(line, ids, follow_ups).await?,
            Action::Resume | Action::Heal => self.lift_fault(line, action, ids, follow_ups).await?,
            Action::AddController => self.add_controller(step, ids).await?,
            Action::MoveLeader => self.change_quorum(action, ids[0], self.begin(line, action, ids)).await?,
            Action::RemoveController => self.remove_controller(line, ids[0]).await?,
            Action::AddBroker => self.add_broker(line, ids).await?,
            Action::RemoveBroker => self.remove_broker(step, ids[0]).await?,
            Action::Reassign => self.reassign(step).await?,
            Action::ElectPreferred => self.elect_preferred(line).await?,
            Action::Consumer(change) => self.change_members(line, change, follow_ups)?,
            Action::Churn => {
                let (number, began) = self.begin(line, action, &[]);
                let churn = if kind == Kind::Builtin { step.churn } else { step.churn_on_kafka };
                self.follow_up(line, follow_ups, async move {
                    let done = Cell::new(0);
                    let outcome = self.churner.run(churn, line, &done).await;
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
}

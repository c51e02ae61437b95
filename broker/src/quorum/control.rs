//! The active controller: on the Raft leader, it turns commands into log entries and watches the
//! brokers' sessions.
//!
//! It decides on an image that runs ahead of the log, so many commands share one disk sync.
//! Answers still wait for the log, in order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use kafka_protocol::ResponseError;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{MissedTickBehavior, interval};

use super::membership::{QuorumDescription, QuorumMembership};
use super::room;
use super::state_machine::StateMachine;
use super::timer::ElectionTimer;
use super::types::{Change, Member};
use super::voters::VoterChange;
use crate::ids::{BrokerEpoch, NodeId, Version};
use crate::metadata::controller::{self, Command, Policy, Sessions};
use crate::metadata::{Image, Refusal, Registration};

const MAX_IN_FLIGHT: usize = 4096;
/// The controller shares its thread with Raft, whose heartbeats must go on between commands.
const LONGEST_TURN: Duration = Duration::from_millis(2);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum ControllerRequest {
    /// Makes the node a learner if it is no member yet, and registers it.
    Join {
        raft_id: u64,
        registration: Registration,
    },
    Heartbeat(NodeId, BrokerEpoch),
    Change(Command),
    /// The version that the leader has applied.
    Version,
    Describe,
    Voters(VoterChange),
    /// Each is decided by itself, in order.
    Changes(Vec<Command>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ControllerResponse {
    /// An image of this version shows the outcome.
    Version(Version),
    QuorumDescription(QuorumDescription),
    Versions(Vec<Result<Version, Refusal>>),
}

type Outcome = Result<ControllerResponse, Refusal>;
type Responder = oneshot::Sender<Outcome>;

pub(super) fn not_controller() -> Refusal {
    Refusal::new(ResponseError::NotController, "no controller is active")
}

/// Reaches this node's controller, from any thread.
#[derive(Debug, Clone)]
pub(super) struct Controller(mpsc::Sender<(ControllerRequest, Responder)>);

impl Controller {
    pub(super) fn start(membership: QuorumMembership, machine: StateMachine, timer: Arc<Mutex<ElectionTimer>>) -> Self {
        let (asks, queue) = mpsc::channel(MAX_IN_FLIGHT);
        let task = Task { membership, machine, timer, sessions: None, ahead: None, in_flight: FuturesOrdered::new() };
        tokio::spawn(task.run(queue));
        Self(asks)
    }

    pub(super) async fn ask(&self, ask: ControllerRequest) -> Outcome {
        let ControllerRequest::Changes(commands) = ask else { return self.ask_one(ask).await };
        let each = commands.into_iter().map(|command| self.ask_one(ControllerRequest::Change(command)));
        let mut versions = Vec::new();
        for outcome in join_all(each).await {
            versions.push(match outcome {
                Ok(ControllerResponse::Version(version)) => Ok(version),
                Err(refusal) if !refusal.is(ResponseError::NotController) => Err(refusal),
                _ => return Err(not_controller()),
            });
        }
        Ok(ControllerResponse::Versions(versions))
    }

    async fn ask_one(&self, ask: ControllerRequest) -> Outcome {
        let (responder, answer) = oneshot::channel();
        self.0.send((ask, responder)).await.map_err(|_| not_controller())?;
        answer.await.unwrap_or_else(|_| Err(not_controller()))
    }
}

struct Task {
    membership: QuorumMembership,
    machine: StateMachine,
    timer: Arc<Mutex<ElectionTimer>>,
    /// The term that this node leads, and its brokers' sessions.
    sessions: Option<(u64, Sessions)>,
    /// The image with every change in flight. `None` from when one fails until all have ended.
    ahead: Option<Image>,
    /// Each yields whether its change, if it has one, took effect.
    in_flight: FuturesOrdered<BoxFuture<'static, (bool, Option<Responder>, Outcome)>>,
}

impl Task {
    async fn run(mut self, mut queue: mpsc::Receiver<(ControllerRequest, Responder)>) {
        let mut tick = interval((self.membership.config.broker_session / 8).min(Duration::from_millis(100)));
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut busy_for = Duration::ZERO;
        loop {
            if busy_for > LONGEST_TURN {
                busy_for = Duration::ZERO;
                tokio::task::yield_now().await;
            }
            tokio::select! {
                biased;
                Some((took_effect, responder, outcome)) = self.in_flight.next() => {
                    // A refusal that rests on an earlier change is void if that change was.
                    let outcome = if took_effect && self.ahead.is_some() { outcome } else { Err(not_controller()) };
                    self.ahead.take_if(|_| !took_effect);
                    let _ = responder.map(|responder| responder.send(outcome));
                }
                _ = tick.tick() => self.expire_sessions(),
                ask = queue.recv() => match ask {
                    Some((ask, responder)) => {
                        let (was_active, began) = (self.sessions.is_some(), Instant::now());
                        self.handle(ask, responder);
                        busy_for += began.elapsed();
                        if !was_active {
                            self.expire_sessions();
                        }
                    }
                    None => return,
                }
            }
        }
    }

    /// Follows Raft's state. A leader is active once it has applied an entry of its own term,
    /// because only then does its image hold all that was ever committed.
    /// False while no majority answers: another node may lead by now.
    fn refresh(&mut self) -> bool {
        let config = &self.membership.config;
        let (term, has_majority) = {
            let metrics = self.membership.raft.metrics();
            let metrics = metrics.borrow_watched();
            let applied_term = metrics.last_applied.map(|id| id.leader_id.term);
            (
                applied_term.filter(|term| metrics.state.is_leader() && *term == metrics.current_term),
                super::has_majority(&metrics, super::lease(config)),
            )
        };
        if term != self.sessions.as_ref().map(|(term, _)| *term) {
            self.sessions = term.map(|term| {
                let mut sessions = Sessions::new(config.broker_session, Instant::now());
                if let Some((former_leader, heard_at)) = self.timer.lock().leader.take() {
                    sessions.missed_since(former_leader, heard_at);
                }
                (term, sessions)
            });
            self.ahead = None;
        }
        if term.is_some() && self.ahead.is_none() && self.in_flight.is_empty() {
            self.ahead = Some(Image::clone(&self.machine.image.borrow()));
        }
        has_majority
    }

    fn expire_sessions(&mut self) {
        let (true, Some((_, sessions)), Some(image)) = (self.refresh(), &mut self.sessions, &self.ahead) else {
            return;
        };
        for (node, epoch) in sessions.expired(image, Instant::now()) {
            tracing::info!("the session of node {node} has expired");
            self.submit(&Command::SetActive(node, epoch, false), None);
        }
    }

    /// An asker that is dropped learns that this is not the controller.
    fn handle(&mut self, ask: ControllerRequest, responder: Responder) {
        let has_majority = self.refresh();
        let Some((_, sessions)) = &mut self.sessions else { return };
        let committed = self.machine.image.borrow().clone();
        match ask {
            ControllerRequest::Version | ControllerRequest::Describe | ControllerRequest::Voters(_)
                if !has_majority => {}
            ControllerRequest::Voters(change) => {
                let (membership, version) = (self.membership.clone(), committed.version);
                tokio::spawn(async move {
                    responder
                        .send(membership.change_voters(change).await.map(|()| ControllerResponse::Version(version)))
                });
            }
            ControllerRequest::Version => drop(responder.send(Ok(ControllerResponse::Version(committed.version)))),
            ControllerRequest::Describe => {
                drop(responder.send(Ok(ControllerResponse::QuorumDescription(self.membership.describe()))))
            }
            ControllerRequest::Change(command) => {
                let room = || room::check(&self.membership.config.data_dir, self.machine.counters().snapshot_bytes);
                match command.adds_metadata().then(room) {
                    Some(Err(refusal)) => drop(responder.send(Err(refusal))),
                    _ => self.submit(&command, Some(responder)),
                }
            }
            ControllerRequest::Changes(_) => unreachable!("`Controller::ask` hands them over one by one"),
            ControllerRequest::Join { raft_id, registration } => {
                if self
                    .membership
                    .admit(raft_id, Member { node: registration.id, address: registration.internal.clone() })
                {
                    self.submit(&Command::RegisterOn(registration, raft_id), Some(responder));
                }
            }
            // A leader that has been deposed without knowing it cannot judge a newer broker epoch.
            ControllerRequest::Heartbeat(_, epoch) if epoch.0 > committed.version.0 => {}
            // Answered at once, so that a broker's heartbeats never wait for a disk.
            ControllerRequest::Heartbeat(node, epoch) => {
                let outcome = controller::check_epoch(&committed, node, epoch);
                if outcome.is_ok() {
                    sessions.heard(node, Instant::now());
                    if self.ahead.as_ref().is_some_and(|image| !image.is_active(node)) {
                        self.submit(&Command::SetActive(node, epoch, true), None);
                    }
                }
                let _ = responder.send(outcome.map(|()| ControllerResponse::Version(committed.version)));
            }
        }
    }

    fn submit(&mut self, command: &Command, responder: Option<Responder>) {
        let (Some((term, _)), Some(image)) = (&self.sessions, &mut self.ahead) else { return };
        if self.in_flight.len() >= MAX_IN_FLIGHT {
            return;
        }
        let policy = Policy { restore_preferred_leaders: self.membership.config.restore_preferred_leaders };
        let decision = controller::decide(image, command, policy);
        let change = decision.as_ref().ok().filter(|records| !records.is_empty()).map(|records| {
            let change = Change { term: *term, base: image.version, records: records.as_slice().into() };
            image.apply(records);
            change
        });
        let (raft, outcome) =
            (self.membership.raft.clone(), decision.map(|_| ControllerResponse::Version(image.version)));
        let write = async move {
            let Some(change) = change else { return (true, responder, outcome) };
            (raft.client_write(change).await.is_ok_and(|written| written.data), responder, outcome)
        };
        self.in_flight.push_back(write.boxed());
    }
}

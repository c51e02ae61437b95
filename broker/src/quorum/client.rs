//! Reaching the active controller from any node, whichever node it is on.

use std::time::Duration;

use kafka_protocol::ResponseError;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{sleep, timeout};

use super::Quorum;
use super::control::{ControllerRequest, ControllerResponse};
use super::membership::QuorumDescription;
use super::transport::{Peer, Purpose, Request, Response};
use super::types::Member;
use super::voters::VoterChange;
use crate::ids::Version;
use crate::metadata::Refusal;
use crate::metadata::controller::Command;

const RETRY_PAUSE: Duration = Duration::from_millis(10);
const FAILURES_PER_GUESS: u32 = 10;
const MAX_IDLE_CONNECTIONS: usize = 128;

impl Quorum {
    pub(crate) async fn change(&self, command: Command, limit: Duration) -> Result<Version, Refusal> {
        self.ask_version(ControllerRequest::Change(command), limit).await
    }

    /// Many in one exchange, which then share their disk syncs.
    pub(crate) async fn change_all(
        &self,
        commands: Vec<Command>,
        limit: Duration,
    ) -> Result<Vec<Result<Version, Refusal>>, Refusal> {
        match self.ask(ControllerRequest::Changes(commands), limit).await? {
            ControllerResponse::Versions(versions) => Ok(versions),
            _ => Err(wrong_answer()),
        }
    }

    pub(crate) async fn change_voters(&self, change: VoterChange, limit: Duration) -> Result<(), Refusal> {
        self.ask_version(ControllerRequest::Voters(change), limit).await.map(drop)
    }

    /// The version that the controller has reached.
    pub(crate) async fn latest_version(&self, limit: Duration) -> Result<Version, Refusal> {
        self.ask_version(ControllerRequest::Version, limit).await
    }

    pub(crate) async fn describe(&self, limit: Duration) -> Result<QuorumDescription, Refusal> {
        match self.ask(ControllerRequest::Describe, limit).await? {
            ControllerResponse::QuorumDescription(description) => Ok(description),
            _ => Err(wrong_answer()),
        }
    }

    pub(super) async fn ask_version(&self, ask: ControllerRequest, limit: Duration) -> Result<Version, Refusal> {
        match self.ask(ask, limit).await? {
            ControllerResponse::Version(version) => Ok(version),
            _ => Err(wrong_answer()),
        }
    }

    /// Tries until a controller answers.
    async fn ask(&self, ask: ControllerRequest, limit: Duration) -> Result<ControllerResponse, Refusal> {
        let attempts = async {
            let (mut instead, mut failures) = (None, 0u32);
            loop {
                let leader = self.leader();
                let Some(target) = instead.take().or_else(|| leader.clone()).or_else(|| self.any_voter()) else {
                    sleep(RETRY_PAUSE).await;
                    continue;
                };
                let is_known_leader = leader.as_ref() == Some(&target);
                let response = tokio::select! {
                    biased;
                    response = self.ask_node(target, &ask, limit) => response,
                    () = self.leader_changes_from(leader.as_ref()) => continue,
                };
                failures += u32::from(is_known_leader);
                instead = match response {
                    Some(Response::Controller(outcome)) => return outcome,
                    Some(Response::Elsewhere(Some(named))) => Some(named),
                    // A node that the quorum has forgotten hears of no new leader by itself.
                    _ if is_known_leader && failures.is_multiple_of(FAILURES_PER_GUESS) => self.any_voter(),
                    _ => None,
                };
                tokio::select! {
                    () = sleep(RETRY_PAUSE) => {}
                    () = self.leader_changes_from(leader.as_ref()) => instead = None,
                }
            }
        };
        timeout(limit, attempts).await.unwrap_or_else(|_| {
            Err(Refusal::new(ResponseError::RequestTimedOut, format!("no controller answered within {limit:?}")))
        })
    }

    /// One of the voters that the log or the settings name.
    fn any_voter(&self) -> Option<Member> {
        let members = self.0.raft.server_metrics().borrow_watched().membership_config.clone();
        let logged = members.voter_ids().filter_map(|id| members.get_node(&id).cloned());
        let set = self.0.dialer.config.voters.iter();
        let set = set.map(|(node, address)| Member { node: *node, address: address.clone() });
        fastrand::choice(logged.chain(set).collect::<Vec<_>>())
    }

    async fn ask_node(&self, target: Member, ask: &ControllerRequest, limit: Duration) -> Option<Response> {
        let own = &self.0;
        if target.node == own.dialer.config.node_id {
            let outcome = own.controller.ask(ask.clone()).await;
            let is_elsewhere = outcome.as_ref().is_err_and(|refusal| refusal.is(ResponseError::NotController));
            return (!is_elsewhere).then_some(Response::Controller(outcome));
        }
        let is_target = |peer: &Peer| (peer.node, &peer.address) == (target.node, &target.address);
        let idle = std::iter::from_fn(|| own.idle_peers.lock().pop()).find(is_target);
        let mut peer =
            idle.unwrap_or_else(|| Peer::new(own.dialer.clone(), target.node, target.address, Purpose::Control));
        let response = peer.call(&Request::Controller(ask.clone()), limit).await.ok()?;
        let mut idle_peers = own.idle_peers.lock();
        if idle_peers.len() < MAX_IDLE_CONNECTIONS {
            idle_peers.push(peer);
        }
        Some(response)
    }

    pub(super) fn leader(&self) -> Option<Member> {
        let metrics = self.0.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        metrics.membership_config.get_node(&metrics.current_leader?).cloned()
    }

    /// Ends when another node is known to lead, so that a call to a paused one is given up.
    async fn leader_changes_from(&self, known: Option<&Member>) {
        let mut metrics = self.0.raft.server_metrics();
        while self.leader().is_none_or(|leader| Some(&leader) == known) && metrics.changed().await.is_ok() {}
    }
}

fn wrong_answer() -> Refusal {
    Refusal::new(ResponseError::UnknownServerError, "the controller's answer is of the wrong kind")
}

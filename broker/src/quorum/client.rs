//! Reaching the active controller from any node, whichever node it is on.

use std::time::Duration;

use kafka_protocol::ResponseError;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{sleep, timeout};

use super::Quorum;
use super::control::{Answer, Ask, Description};
use super::transport::{Peer, Purpose, Request, Response};
use super::types::Member;
use crate::ids::Version;
use crate::metadata::Refusal;
use crate::metadata::controller::Command;

const RETRY_PAUSE: Duration = Duration::from_millis(10);
const MAX_IDLE_CONNECTIONS: usize = 128;

impl Quorum {
    pub(crate) async fn change(&self, command: Command, limit: Duration) -> Result<Version, Refusal> {
        self.ask_version(Ask::Change(command), limit).await
    }

    /// The version that the controller has reached.
    pub(crate) async fn latest_version(&self, limit: Duration) -> Result<Version, Refusal> {
        self.ask_version(Ask::Version, limit).await
    }

    pub(crate) async fn describe(&self, limit: Duration) -> Result<Description, Refusal> {
        match self.ask(Ask::Describe, limit).await? {
            Answer::Description(description) => Ok(description),
            Answer::Version(_) => Err(wrong_answer()),
        }
    }

    pub(super) async fn ask_version(&self, ask: Ask, limit: Duration) -> Result<Version, Refusal> {
        match self.ask(ask, limit).await? {
            Answer::Version(version) => Ok(version),
            Answer::Description(_) => Err(wrong_answer()),
        }
    }

    /// Tries until a controller answers. A node that knows no leader asks the voters in turn.
    async fn ask(&self, ask: Ask, limit: Duration) -> Result<Answer, Refusal> {
        let attempts = async {
            let voters = &self.0.dialer.config.voters;
            let first = fastrand::usize(..voters.len().max(1));
            let mut voters = voters.iter().cycle().skip(first);
            loop {
                let leader = self.leader();
                let guess = || voters.next().map(|(node, address)| Member { node: *node, address: address.clone() });
                if let Some(target) = leader.clone().or_else(guess) {
                    let outcome = tokio::select! {
                        biased;
                        outcome = self.ask_node(target, &ask, limit) => outcome,
                        () = self.leader_changes_from(leader.as_ref()) => None,
                    };
                    match outcome {
                        Some(Err(refusal)) if refusal.is(ResponseError::NotController) => {}
                        Some(outcome) => return outcome,
                        None => {}
                    }
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        timeout(limit, attempts).await.unwrap_or_else(|_| {
            Err(Refusal::new(ResponseError::RequestTimedOut, format!("no controller answered within {limit:?}")))
        })
    }

    async fn ask_node(&self, target: Member, ask: &Ask, limit: Duration) -> Option<Result<Answer, Refusal>> {
        let own = &self.0;
        if target.node == own.dialer.config.node_id {
            return Some(own.controller.ask(ask.clone()).await);
        }
        let idle = std::iter::from_fn(|| own.idle_peers.lock().pop()).find(|peer| peer.node == target.node);
        let mut peer =
            idle.unwrap_or_else(|| Peer::new(own.dialer.clone(), target.node, target.address, Purpose::Control));
        let Ok(Response::Answer(outcome)) = peer.call(&Request::Ask(ask.clone()), limit).await else { return None };
        let mut idle_peers = own.idle_peers.lock();
        if idle_peers.len() < MAX_IDLE_CONNECTIONS {
            idle_peers.push(peer);
        }
        Some(outcome)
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

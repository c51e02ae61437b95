//! How a node becomes part of the cluster and stays so: its Raft id, the founding of the quorum,
//! its registration and its heartbeats.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::Quorum;
use super::control::ControllerRequest;
use super::transport::{Dialer, Peer, Purpose, Request, Response};
use super::types::{Member, Raft};
use crate::config::{Address, Config};
use crate::ids::{BrokerEpoch, NodeId};
use crate::metadata::controller::Command;
use crate::metadata::{Refusal, Registration};

const ASK_PAUSE: Duration = Duration::from_millis(10);
const ASK_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a node that is still waiting for the others says so.
const JOIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Founding voters must know each other's Raft ids before they meet.
pub(super) fn founding_id(node: NodeId) -> u64 {
    node.0 as u64
}

/// The Raft id for a new data directory. A voter that has lost its disk must not come back under
/// its old id, with its votes and entries forgotten, so it asks a majority whether it is new.
pub(super) async fn choose_raft_id(dialer: &Dialer) -> u64 {
    let (me, voters) = (dialer.config.node_id, &dialer.config.voters);
    let fresh_id = fastrand::u64(1 << 32..);
    if !voters.is_empty() && !voters.contains_key(&me) {
        return fresh_id;
    }
    let others = voters.iter().filter(|(node, _)| **node != me);
    let mut answers: FuturesUnordered<_> = others.map(|(node, address)| may_found(dialer, *node, address)).collect();
    let mut missing = voters.len() / 2;
    while missing > 0 {
        match timeout(JOIN_TIMEOUT, answers.next()).await {
            Ok(Some(false)) => {
                tracing::warn!(
                    "this data directory is new to the quorum, so the node has no vote until `quorum add {me}`"
                );
                return fresh_id;
            }
            Ok(_) => missing -= 1,
            Err(_) => tracing::warn!("waiting for a majority of controller.quorum.voters to answer"),
        }
    }
    founding_id(me)
}

async fn may_found(dialer: &Dialer, node: NodeId, address: &Address) -> bool {
    let mut peer = Peer::new(dialer.clone(), node, address.clone(), Purpose::Control);
    loop {
        if let Ok(Response::MayFound(answer)) = peer.call(&Request::MayFound, ASK_TIMEOUT).await {
            return answer;
        }
        sleep(ASK_PAUSE).await;
    }
}

/// Begins the first election, unless the quorum exists. The voters take turns, so that a new
/// cluster has a leader without a split vote.
pub(super) async fn found(raft: &Raft, raft_id: u64, config: &Config, own_address: &Address) {
    let alone = BTreeMap::from([(config.node_id, own_address.clone())]);
    let voters = if config.voters.is_empty() { &alone } else { &config.voters };
    let Some(turn) = voters.keys().position(|node| founding_id(*node) == raft_id) else { return };
    sleep(2 * config.election_timeout * turn as u32).await;
    if raft.is_initialized().await == Ok(false) {
        let members =
            voters.iter().map(|(node, address)| (founding_id(*node), Member { node: *node, address: address.clone() }));
        if let Err(error) = raft.initialize(members.collect::<BTreeMap<_, _>>()).await {
            tracing::debug!("another voter founded the quorum: {error}");
        }
    }
}

impl Quorum {
    /// Registers this start of the node, and waits until its own image shows that.
    pub(crate) async fn register(&self, registration: Registration) -> BrokerEpoch {
        let join = ControllerRequest::Join { raft_id: self.0.raft_id, registration: registration.clone() };
        let mut images = self.images();
        loop {
            if let Err(refusal) = self.ask_version(join.clone(), JOIN_TIMEOUT).await {
                tracing::warn!("cannot register yet: {refusal}");
                continue;
            }
            let epoch_in = |image: &crate::metadata::Image| {
                image.node(registration.id).filter(|node| node.registration == registration).map(|node| node.epoch)
            };
            if let Ok(Ok(image)) = timeout(JOIN_TIMEOUT, images.wait_for(|image| epoch_in(image).is_some())).await
                && let Some(epoch) = epoch_in(&image)
            {
                return epoch;
            }
        }
    }

    /// Before the first heartbeat, so that no client hears of the broker without them.
    pub(crate) async fn announce_listeners(
        &self,
        epoch: BrokerEpoch,
        listeners: BTreeMap<String, Address>,
    ) -> Result<(), Refusal> {
        let command = Command::SetListeners(self.0.dialer.config.node_id, epoch, listeners);
        loop {
            match self.change(command.clone(), JOIN_TIMEOUT).await {
                Err(refusal) if refusal.is(ResponseError::RequestTimedOut) => {
                    tracing::warn!("cannot register yet: {refusal}")
                }
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Sends heartbeats from the consensus thread, where load cannot delay them. Returns only if
    /// another process has taken this node's id. Dropping the future stops them.
    pub(crate) async fn send_heartbeats(&self, broker_epoch: BrokerEpoch) -> Refusal {
        let quorum = self.clone();
        let beats = async move {
            let config = &quorum.0.dialer.config;
            let mut tick = interval(config.broker_heartbeat);
            tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
            let mut has_warned = false;
            loop {
                tick.tick().await;
                match quorum
                    .ask_version(ControllerRequest::Heartbeat(config.node_id, broker_epoch), config.broker_session / 2)
                    .await
                {
                    Err(refusal) if refusal.is(ResponseError::StaleBrokerEpoch) => return refusal,
                    // The process goes on, because it may be a voter.
                    Err(refusal) if refusal.is(ResponseError::BrokerIdNotRegistered) && !has_warned => {
                        tracing::warn!("this broker has been unregistered; it leads nothing until it is restarted");
                        has_warned = true;
                    }
                    _ => {}
                }
            }
        };
        let mut tasks = tokio::task::JoinSet::new();
        tasks.spawn_on(beats, &self.0.runtime);
        let stopped = || Refusal::new(ResponseError::UnknownServerError, "the consensus thread has stopped");
        tasks.join_next().await.and_then(Result::ok).unwrap_or_else(stopped)
    }

    /// A dedicated controller has no session. If no leader speaks to it, the quorum may have forgotten it.
    pub(crate) async fn stay_registered(&self, registration: Registration) -> std::convert::Infallible {
        loop {
            sleep(ASK_TIMEOUT).await;
            let is_heard = self.0.timer.lock().leader.is_some_and(|(_, at)| at.elapsed() < JOIN_TIMEOUT);
            let is_known = self.images().borrow().node(registration.id).is_some();
            if !(self.0.raft.is_leader() || (is_heard && is_known)) {
                self.register(registration.clone()).await;
            }
        }
    }

    /// Has a broker's partitions and the quorum led by others, without waiting for a timeout.
    pub(crate) async fn leave(&self, broker_epoch: Option<BrokerEpoch>) {
        let config = &self.0.dialer.config;
        let limit = ASK_TIMEOUT.max(config.election_timeout);
        if let Some(broker_epoch) = broker_epoch
            && let Err(refusal) = self.change(Command::SetActive(config.node_id, broker_epoch, false), limit).await
        {
            tracing::info!("stopping without handing over: {refusal}");
        }
        self.0.membership.step_down().await;
    }
}

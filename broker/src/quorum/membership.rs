//! The leader's list of members: it admits learners, and changes voters one at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::raft::Precondition;
use openraft::{EntryPayload, Instant as _, Membership, RaftMetrics};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::control::not_controller;
use super::departures::Arrivals;
use super::types::{Member, Members, Raft, Types};
use super::voters::{self, Decision, MemberHealth, VoterChange};
use crate::config::{Address, Config};
use crate::ids::NodeId;
use crate::metadata::Refusal;

/// The quorum, as its leader sees it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct QuorumDescription {
    pub(crate) leader: NodeId,
    pub(crate) term: u64,
    /// How many entries are committed.
    pub(crate) committed: u64,
    pub(crate) members: Vec<MemberState>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct MemberState {
    pub(crate) node: NodeId,
    pub(crate) raft_id: u64,
    pub(crate) address: Address,
    pub(crate) is_voter: bool,
    /// How many entries it is known to have.
    pub(crate) entries: Option<u64>,
    /// The age of the last message that it answered.
    pub(crate) silence: Option<Duration>,
}

fn states(metrics: &RaftMetrics<Types>) -> impl Iterator<Item = MemberState> {
    metrics.membership_config.nodes().map(|(id, member)| {
        let matched = metrics.replication.as_ref().and_then(|all| *all.get(id)?).map(|matched| matched.index);
        let answered = metrics.heartbeat.as_ref().and_then(|all| *all.get(id)?);
        MemberState {
            node: member.node,
            raft_id: *id,
            address: member.address.clone(),
            is_voter: metrics.membership_config.voter_ids().any(|voter| voter == *id),
            entries: if *id == metrics.id { metrics.last_log_index } else { matched }.map(|index| index + 1),
            silence: if *id == metrics.id { Some(Duration::ZERO) } else { answered.map(|at| at.elapsed()) },
        }
    })
}

#[derive(Clone)]
pub(super) struct QuorumMembership {
    pub(super) raft: Raft,
    pub(super) config: Arc<Config>,
    pub(super) arrivals: Arc<Mutex<Arrivals>>,
}

impl QuorumMembership {
    pub(super) fn describe(&self) -> QuorumDescription {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        QuorumDescription {
            leader: self.config.node_id,
            term: metrics.current_term,
            committed: metrics.last_applied.map_or(0, |id| id.index + 1),
            members: states(&metrics).collect(),
        }
    }

    pub(super) fn members(&self) -> Arc<Members> {
        self.raft.metrics().borrow_watched().membership_config.clone()
    }

    /// One entry, which has no effect unless `seen` is still the membership.
    pub(super) async fn rewrite(
        &self,
        seen: &Members,
        edit: impl FnOnce(&mut BTreeSet<u64>, &mut BTreeMap<u64, Member>),
    ) -> Result<(), Refusal> {
        let mut voters = seen.voter_ids().collect();
        let mut nodes = seen.nodes().map(|(id, member)| (*id, member.clone())).collect();
        edit(&mut voters, &mut nodes);
        let membership = Membership::new(vec![voters], nodes).map_err(|_| not_controller())?;
        let unchanged = Precondition::LastMembershipLogId { last_membership_log_id: *seen.log_id() };
        let written = self.raft.append_membership(membership, EntryPayload::Blank, [unchanged]).await;
        written.map(drop).map_err(|_| not_controller())
    }

    /// Whether the node is a member. If not, this begins to make it one, and the node asks again.
    pub(super) fn admit(&self, raft_id: u64, member: Member) -> bool {
        if !self.arrivals.lock().may_join(raft_id, Instant::now()) {
            return false;
        }
        let (membership, seen) = (self.clone(), self.members());
        if seen.get_node(&raft_id) == Some(&member) || seen.voter_ids().any(|voter| voter == raft_id) {
            return true;
        }
        tokio::spawn(async move {
            let edit = |voters: &mut BTreeSet<u64>, nodes: &mut BTreeMap<u64, Member>| {
                // A learner under an earlier directory or address goes first, in an entry of its own.
                let count = nodes.len();
                nodes.retain(|id, other| other.node != member.node || voters.contains(id));
                if nodes.len() == count {
                    nodes.insert(raft_id, member);
                }
            };
            membership.rewrite(&seen, edit).await.is_ok()
        });
        false
    }

    /// Sends heartbeats and waits for the answers, because a voter that died a moment ago still looks alive.
    /// It ends early once the answers are `enough`.
    async fn health(&self, enough: impl Fn(&[MemberHealth]) -> bool) -> (Arc<Members>, Vec<MemberHealth>) {
        let (called, mut metrics) = (Instant::now(), self.raft.metrics());
        let _ = self.raft.trigger().heartbeat().await;
        loop {
            let (members, health) = {
                let metrics = metrics.borrow_watched();
                let health = states(&metrics).map(|state| MemberHealth {
                    raft_id: state.raft_id,
                    node: state.node,
                    is_voter: state.is_voter,
                    is_leader: state.raft_id == metrics.id,
                    is_answering: state.silence.is_some_and(|silence| silence <= called.elapsed()),
                    is_caught_up: state.entries > metrics.last_applied.map(|id| id.index),
                });
                (metrics.membership_config.clone(), health.collect::<Vec<_>>())
            };
            let left = self.config.election_timeout.saturating_sub(called.elapsed());
            if enough(&health) || left.is_zero() || matches!(timeout(left, metrics.changed()).await, Ok(Err(_))) {
                return (members, health);
            }
        }
    }

    pub(super) async fn change_voters(&self, change: VoterChange) -> Result<(), Refusal> {
        let (seen, health) = self.health(|health| voters::decide(health, change).is_ok()).await;
        let node = change.node;
        match voters::decide(&health, change)? {
            Decision::Stay => Ok(()),
            Decision::HandOver(to) => {
                self.transfer(to).await;
                Err(not_controller())
            }
            Decision::Promote(id) => {
                let written = self.rewrite(&seen, |voters, _| voters.extend([id])).await;
                written.inspect(|()| tracing::info!("node {node} is a voter now"))
            }
            Decision::Demote(id) => {
                let is_replaced = health.iter().any(|member| member.node == node && member.raft_id != id);
                let written = self.rewrite(&seen, |voters, nodes| {
                    voters.remove(&id);
                    nodes.retain(|other, _| *other != id || !is_replaced);
                });
                written.await.inspect(|()| tracing::info!("node {node} is a voter no more"))
            }
        }
    }

    /// Waits briefly for the new leader.
    async fn transfer(&self, to: u64) {
        let wait = self.raft.wait(Some(self.config.election_timeout));
        if self.raft.trigger().transfer_leader(to).await.is_ok() {
            let _ = wait.metrics(|now| now.current_leader.is_some_and(|id| id != now.id), "a new leader").await;
        }
    }

    /// If this node leads the quorum, another does afterwards.
    pub(super) async fn step_down(&self) {
        if self.raft.is_leader()
            && self.members().voter_ids().count() > 1
            && let Some(to) = voters::successor(&self.health(|health| voters::successor(health).is_some()).await.1)
        {
            self.transfer(to).await;
        }
    }
}

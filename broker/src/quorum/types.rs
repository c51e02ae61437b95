//! The types that openraft is instantiated with, and their stored forms. Files never hold
//! openraft's own types, so the format does not depend on its version.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io;
use std::sync::Arc;

use openraft::impls::leader_id_std;
use openraft::type_config::alias::{EntryOf, LogIdOf, StoredMembershipOf, VoteOf};
use openraft::{EntryPayload, Membership};
use serde::{Deserialize, Serialize};

use crate::config::Address;
use crate::file_format::damaged;
use crate::ids::{NodeId, Version};
use crate::metadata::Record;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Change,
        R = bool,
        Node = Member,
        LeaderId = leader_id_std::LeaderId<u64, u64>,
);

pub(super) type Raft = openraft::Raft<Types, super::state_machine::StateMachine>;
pub(super) type Entry = EntryOf<Types>;
pub(super) type LogId = LogIdOf<Types>;
pub(super) type Vote = VoteOf<Types>;
pub(super) type Members = StoredMembershipOf<Types>;

/// One decision of the controller. The controller decides ahead of the log, so a change says what
/// it was decided on, and has no effect if it lands anywhere else.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Change {
    pub(super) term: u64,
    pub(super) base: Version,
    pub(super) records: Arc<[Record]>,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} record(s) on version {}", self.records.len(), self.base)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(super) node: NodeId,
    pub(super) address: Address,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct StoredLogId {
    pub(super) index: u64,
    pub(super) term: u64,
}

impl From<LogId> for StoredLogId {
    fn from(id: LogId) -> Self {
        Self { index: id.index, term: id.leader_id.term }
    }
}

impl From<StoredLogId> for LogId {
    fn from(id: StoredLogId) -> Self {
        Self::new(id.term.into(), id.index)
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct StoredVote {
    term: u64,
    candidate: u64,
    is_committed: bool,
}

impl StoredVote {
    /// A founding voter's Raft id is its node id.
    pub(super) fn log(self) {
        if !self.is_committed {
            tracing::info!("voted for Raft id {} in term {}", self.candidate, self.term);
        }
    }
}

impl From<Vote> for StoredVote {
    fn from(vote: Vote) -> Self {
        Self { term: vote.leader_id.term, candidate: vote.leader_id.voted_for, is_committed: vote.committed }
    }
}

impl From<StoredVote> for Vote {
    fn from(vote: StoredVote) -> Self {
        Self { committed: vote.is_committed, ..Self::new(vote.term, vote.candidate) }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct StoredMembers {
    voters: Vec<BTreeSet<u64>>,
    members: BTreeMap<u64, Member>,
}

impl From<&Membership<u64, Member>> for StoredMembers {
    fn from(membership: &Membership<u64, Member>) -> Self {
        let members = membership.nodes().map(|(id, member)| (*id, member.clone())).collect();
        Self { voters: membership.get_joint_config().clone(), members }
    }
}

impl StoredMembers {
    pub(super) fn load(self) -> io::Result<Membership<u64, Member>> {
        match self.voters.is_empty() {
            true => Ok(Membership::default()),
            false => Membership::new(self.voters, self.members).map_err(damaged),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum StoredPayload {
    Blank,
    Change(Change),
    Members(StoredMembers),
}

impl StoredPayload {
    pub(super) fn of(entry: &Entry) -> Self {
        match &entry.payload {
            EntryPayload::Blank => Self::Blank,
            EntryPayload::Normal(change) => Self::Change(change.clone()),
            EntryPayload::Membership(membership) => Self::Members(membership.into()),
        }
    }

    pub(super) fn load(self, id: StoredLogId) -> io::Result<Entry> {
        let payload = match self {
            Self::Blank => EntryPayload::Blank,
            Self::Change(change) => EntryPayload::Normal(change),
            Self::Members(members) => EntryPayload::Membership(members.load()?),
        };
        Ok(Entry { log_id: id.into(), payload })
    }
}

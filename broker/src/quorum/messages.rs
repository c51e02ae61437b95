//! Raft's messages as they go between nodes. They are encoded by position, and stay as they are whichever version
//! of openraft a node has, so that a cluster can be upgraded one node at a time.

use std::io;

use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, TransferLeaderError, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};

use super::types::{LogId, StoredLogId, StoredPayload, Types, Vote};
use crate::file_format::damaged;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct EntryId {
    term: u64,
    index: u64,
}

impl From<LogId> for EntryId {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<EntryId> for LogId {
    fn from(id: EntryId) -> Self {
        Self::new(id.term.into(), id.index)
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Ballot {
    pub(super) term: u64,
    /// Always there.
    candidate: Option<u64>,
    is_committed: bool,
}

impl From<Vote> for Ballot {
    fn from(vote: Vote) -> Self {
        Self { term: vote.leader_id.term, candidate: Some(vote.leader_id.voted_for), is_committed: vote.committed }
    }
}

impl Ballot {
    pub(super) fn load(self) -> io::Result<Vote> {
        let candidate = self.candidate.ok_or_else(|| damaged("a vote names nobody"))?;
        Ok(Vote { committed: self.is_committed, ..Vote::new(self.term, candidate) })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Append {
    pub(super) leader: Ballot,
    previous: Option<EntryId>,
    pub(super) entries: Vec<(EntryId, StoredPayload)>,
    committed: Option<EntryId>,
}

impl From<AppendEntriesRequest<Types>> for Append {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Self {
            leader: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.iter().map(|entry| (entry.log_id.into(), StoredPayload::of(entry))).collect(),
            committed: request.leader_commit.map(Into::into),
        }
    }
}

impl Append {
    pub(super) fn bounds(&self) -> Bounds {
        Bounds { previous: self.previous, last: self.entries.last().map(|(id, _)| *id).or(self.previous) }
    }

    pub(super) fn load(self) -> io::Result<AppendEntriesRequest<Types>> {
        let entries =
            self.entries.into_iter().map(|(EntryId { term, index }, entry)| entry.load(StoredLogId { index, term }));
        Ok(AppendEntriesRequest {
            vote: self.leader.load()?,
            prev_log_id: self.previous.map(Into::into),
            entries: entries.collect::<io::Result<_>>()?,
            leader_commit: self.committed.map(Into::into),
        })
    }
}

/// The ends of an [`Append`], which its answer does not repeat.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bounds {
    previous: Option<EntryId>,
    last: Option<EntryId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Appended {
    All,
    UpTo(Option<EntryId>),
    Conflict,
    HigherVote(Ballot),
}

impl Appended {
    pub(super) fn of(result: AppendResult<Types>, bounds: Bounds) -> Self {
        match result.map(|last| last.map(EntryId::from)) {
            Ok(last) if last == bounds.last => Self::All,
            Ok(last) => Self::UpTo(last),
            Err(AppendError::Conflict { .. }) => Self::Conflict,
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote.into()),
        }
    }

    pub(super) fn load(self, bounds: Bounds) -> io::Result<AppendResult<Types>> {
        Ok(match self {
            Self::All => Ok(bounds.last.map(Into::into)),
            Self::UpTo(last) => Ok(last.map(Into::into)),
            Self::Conflict => {
                let previous = bounds.previous.ok_or_else(|| damaged("a log cannot conflict with nothing"))?;
                Err(AppendError::Conflict { log_id: previous.into(), hint: None })
            }
            Self::HigherVote(vote) => Err(AppendError::HigherVote(vote.load()?)),
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Candidacy {
    candidate: Ballot,
    last_entry: Option<EntryId>,
    /// The leader of the term before has asked for it, so its lease does not count.
    is_transfer: bool,
}

impl From<VoteRequest<Types>> for Candidacy {
    fn from(request: VoteRequest<Types>) -> Self {
        Self {
            candidate: request.vote.into(),
            last_entry: request.last_log_id.map(Into::into),
            is_transfer: request.leadership_transfer_from.is_some(),
        }
    }
}

impl Candidacy {
    /// `own` is the receiver's vote. A term has one leader, so the term tells whether that is who handed over.
    pub(super) fn load(self, own: Vote) -> io::Result<VoteRequest<Types>> {
        let is_from_own_leader = self.is_transfer && own.leader_id.term + 1 == self.candidate.term;
        Ok(VoteRequest {
            vote: self.candidate.load()?,
            last_log_id: self.last_entry.map(Into::into),
            leadership_transfer_from: is_from_own_leader.then_some(own),
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Voted {
    vote: Ballot,
    is_granted: bool,
    last_entry: Option<EntryId>,
}

impl From<VoteResponse<Types>> for Voted {
    fn from(response: VoteResponse<Types>) -> Self {
        let last_entry = response.last_log_id.map(Into::into);
        Self { vote: response.vote.into(), is_granted: response.vote_granted, last_entry }
    }
}

impl Voted {
    pub(super) fn load(self) -> io::Result<VoteResponse<Types>> {
        Ok(VoteResponse::new(self.vote.load()?, self.last_entry.map(Into::into), self.is_granted))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Transfer {
    from: Ballot,
    to: u64,
    last_entry: Option<EntryId>,
}

impl From<TransferLeaderRequest<Types>> for Transfer {
    fn from(request: TransferLeaderRequest<Types>) -> Self {
        let last_entry = request.last_log_id().copied().map(Into::into);
        Self { from: (*request.from_leader()).into(), to: *request.to_node_id(), last_entry }
    }
}

impl Transfer {
    pub(super) fn load(self) -> io::Result<TransferLeaderRequest<Types>> {
        Ok(TransferLeaderRequest::new(self.from.load()?, self.to, self.last_entry.map(Into::into)))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum TransferRefused {
    VoteChanged { expected: Ballot, actual: Ballot },
    LogNotFlushed { expected: Option<EntryId>, actual: Option<EntryId> },
}

impl From<TransferLeaderError<Types>> for TransferRefused {
    fn from(error: TransferLeaderError<Types>) -> Self {
        match error {
            TransferLeaderError::VoteChanged { expected, actual } => {
                Self::VoteChanged { expected: expected.into(), actual: actual.into() }
            }
            TransferLeaderError::LogNotFlushed { expected, actual } => {
                Self::LogNotFlushed { expected: expected.map(Into::into), actual: actual.map(Into::into) }
            }
        }
    }
}

impl TransferRefused {
    pub(super) fn load(self) -> io::Result<TransferLeaderResponse<Types>> {
        Ok(Err(match self {
            Self::VoteChanged { expected, actual } => {
                TransferLeaderError::VoteChanged { expected: expected.load()?, actual: actual.load()? }
            }
            Self::LogNotFlushed { expected, actual } => TransferLeaderError::LogNotFlushed {
                expected: expected.map(Into::into),
                actual: actual.map(Into::into),
            },
        }))
    }
}

#[cfg(test)]
mod tests {
    use openraft::EntryPayload;

    use super::super::types::Entry;
    use super::*;

    fn bytes(message: &impl Serialize) -> Vec<u8> {
        postcard::to_stdvec(message).unwrap()
    }

    #[test]
    fn messages_have_the_bytes_of_protocol_1() {
        let (leader, id) = (Vote::new_committed(7, 2), |index| LogId::from(EntryId { term: 6, index }));
        let entries = vec![Entry { log_id: id(41), payload: EntryPayload::Blank }];
        let request = AppendEntriesRequest { vote: leader, prev_log_id: Some(id(40)), entries, leader_commit: None };
        let append = Append::from(request);
        assert_eq!(bytes(&append), [7, 1, 2, 1, 1, 6, 40, 1, 6, 41, 0, 0]);
        assert_eq!(bytes(&Appended::of(Ok(Some(id(41))), append.bounds())), [0]);
        assert_eq!(bytes(&Appended::of(Ok(Some(id(40))), append.bounds())), [1, 1, 6, 40]);
        assert_eq!(bytes(&Appended::of(Err(AppendError::HigherVote(leader)), append.bounds())), [3, 7, 1, 2, 1]);
        assert_eq!(bytes(&Voted::from(VoteResponse::new(leader, None, true))), [7, 1, 2, 1, 1, 0]);
        assert_eq!(bytes(&Transfer::from(TransferLeaderRequest::new(leader, 3, None))), [7, 1, 2, 1, 3, 0]);
    }

    #[test]
    fn a_transfer_overrides_only_the_lease_of_the_leader_that_asked_for_it() {
        let overrides = |own_term| {
            let candidacy: Candidacy = postcard::from_bytes(&[8, 1, 3, 0, 0, 1]).unwrap();
            candidacy.load(Vote::new_committed(own_term, 2)).unwrap().leadership_transfer_from.is_some()
        };
        assert_eq!([6, 7, 8].map(overrides), [false, true, false]);
    }
}

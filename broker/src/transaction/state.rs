//! One transactional id: its producer, its transaction, and how each request changes them. The states and errors are
//! those of Kafka's `transaction.version` 1.

use std::collections::BTreeSet;

use chronik_wire::batch::Marker;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use crate::ids::{LeaderEpoch, PartitionId, Serial};

/// One epoch is kept in reserve, to fence the last producer with.
const LAST_EPOCH: i16 = i16::MAX - 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProducerEpoch {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

/// Stored by position: only add variants, at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TransactionState {
    Empty,
    Ongoing,
    /// The outcome is decided, and its markers are being written.
    Prepare {
        is_commit: bool,
    },
    Complete {
        is_commit: bool,
    },
}

impl TransactionState {
    /// As Kafka's responses and filters spell it.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::Prepare { is_commit: true } => "PrepareCommit",
            Self::Prepare { is_commit: false } => "PrepareAbort",
            Self::Complete { is_commit: true } => "CompleteCommit",
            Self::Complete { is_commit: false } => "CompleteAbort",
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Request {
    /// `current` is what a running producer has, which asks for its next epoch. `unused_id` is taken if one is needed.
    Init {
        timeout_ms: i32,
        current: Option<ProducerEpoch>,
        unused_id: i64,
    },
    Add {
        producer: ProducerEpoch,
        partitions: Vec<PartitionId>,
    },
    End {
        producer: ProducerEpoch,
        is_commit: bool,
    },
}

/// The marker that a transaction's partitions are to get.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) producer: ProducerEpoch,
    pub(crate) is_commit: bool,
    pub(crate) coordinator_epoch: LeaderEpoch,
    /// `None` is an operator's.
    pub(crate) serial: Option<Serial>,
}

impl Ending {
    pub(crate) fn marker(self) -> Marker {
        Marker::new(self.is_commit, self.coordinator_epoch.0, self.serial.map(|serial| serial.0))
    }
}

/// Stored by position, as version 1 of the coordinator's records.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Transaction {
    pub(crate) producer: ProducerEpoch,
    /// What the producer had when it asked for this epoch, so that the same request gets the same answer.
    pub(super) asked_by: Option<ProducerEpoch>,
    pub(crate) timeout_ms: i32,
    pub(crate) state: TransactionState,
    pub(super) serial: Serial,
    pub(crate) partitions: BTreeSet<PartitionId>,
    /// Since 1970.
    pub(crate) began_at_ms: Option<i64>,
    pub(super) changed_at_ms: i64,
}

/// What is stored next, and whether that serves the request. If not, the request has to be made again afterwards.
pub(super) type Decision = Result<(Transaction, bool), ResponseError>;

/// Even a request that changes nothing is served by a write, which a deposed coordinator cannot commit.
pub(super) fn decide(known: Option<&Transaction>, request: &Request, now_ms: i64) -> Decision {
    let known = match (known, request) {
        (Some(known), _) => known.clone(),
        (None, &Request::Init { timeout_ms, unused_id, .. }) => {
            return Ok((Transaction::new(unused_id, timeout_ms), true));
        }
        (None, _) => return Err(ResponseError::InvalidProducerIdMapping),
    };
    match *request {
        Request::Init { timeout_ms, current, unused_id } => known.init(timeout_ms, current, unused_id),
        Request::Add { producer, ref partitions } => Ok((known.add(producer, partitions, now_ms)?, true)),
        Request::End { producer, is_commit } => Ok((known.end(producer, is_commit)?, true)),
    }
}

impl Transaction {
    fn new(producer_id: i64, timeout_ms: i32) -> Self {
        Self {
            producer: ProducerEpoch { id: producer_id, epoch: 0 },
            asked_by: None,
            timeout_ms,
            state: TransactionState::Empty,
            serial: Serial(0),
            partitions: BTreeSet::new(),
            began_at_ms: None,
            changed_at_ms: 0,
        }
    }

    fn init(self, timeout_ms: i32, current: Option<ProducerEpoch>, unused_id: i64) -> Decision {
        let is_repeat = current.is_some() && current == self.asked_by;
        if current.is_some_and(|current| current != self.producer) && !is_repeat {
            return Err(ResponseError::ProducerFenced);
        }
        let producer = match self.state {
            TransactionState::Prepare { .. } => return Err(ResponseError::ConcurrentTransactions),
            TransactionState::Ongoing if is_repeat => return Ok((self, true)),
            TransactionState::Ongoing => return Ok((Self { asked_by: current, ..self.fenced() }, false)),
            _ if is_repeat && self.producer.epoch <= LAST_EPOCH => return Ok((self, true)),
            _ if self.producer.epoch >= LAST_EPOCH => ProducerEpoch { id: unused_id, epoch: 0 },
            _ => ProducerEpoch { epoch: self.producer.epoch + 1, ..self.producer },
        };
        Ok((Self { producer, asked_by: current, serial: self.serial, ..Self::new(producer.id, timeout_ms) }, true))
    }

    /// Aborted under a new epoch, so that nothing more of its producer's is taken.
    pub(super) fn fenced(self) -> Self {
        let producer = ProducerEpoch { epoch: self.producer.epoch.saturating_add(1), ..self.producer };
        Self { producer, asked_by: None, state: TransactionState::Prepare { is_commit: false }, ..self }
    }

    fn check_producer(&self, producer: ProducerEpoch) -> Result<(), ResponseError> {
        match producer {
            _ if producer == self.producer => Ok(()),
            _ if producer.id == self.producer.id => Err(ResponseError::ProducerFenced),
            _ => Err(ResponseError::InvalidProducerIdMapping),
        }
    }

    fn add(mut self, producer: ProducerEpoch, partitions: &[PartitionId], now_ms: i64) -> Result<Self, ResponseError> {
        self.check_producer(producer)?;
        match self.state {
            TransactionState::Prepare { .. } => return Err(ResponseError::ConcurrentTransactions),
            TransactionState::Ongoing => {}
            TransactionState::Empty | TransactionState::Complete { .. } => {
                self.state = TransactionState::Ongoing;
                self.serial.0 += 1;
                self.began_at_ms = Some(now_ms);
            }
        }
        self.partitions.extend(partitions);
        Ok(self)
    }

    fn end(self, producer: ProducerEpoch, is_commit: bool) -> Result<Self, ResponseError> {
        self.check_producer(producer)?;
        let prepared = TransactionState::Prepare { is_commit };
        match self.state {
            TransactionState::Ongoing => Ok(Self { state: prepared, ..self }),
            state if state == prepared || state == (TransactionState::Complete { is_commit }) => Ok(self),
            _ => Err(ResponseError::InvalidTxnState),
        }
    }

    /// The transaction in which a producer may begin to write to a partition.
    pub(super) fn vouch(&self, producer: ProducerEpoch, partition: PartitionId) -> Result<Serial, ResponseError> {
        self.check_producer(producer)?;
        let is_added = self.state == TransactionState::Ongoing && self.partitions.contains(&partition);
        is_added.then_some(self.serial).ok_or(ResponseError::InvalidTxnState)
    }

    /// `None` unless it is prepared.
    pub(crate) fn ending(&self, coordinator_epoch: LeaderEpoch) -> Option<Ending> {
        let TransactionState::Prepare { is_commit } = self.state else { return None };
        Some(Ending { producer: self.producer, is_commit, coordinator_epoch, serial: Some(self.serial) })
    }

    /// Once every partition has this marker. `None` if it has moved on already.
    pub(super) fn completed(&self, ending: Ending) -> Option<Self> {
        let state = TransactionState::Complete { is_commit: ending.is_commit };
        (self.ending(ending.coordinator_epoch) == Some(ending)).then(|| Self {
            state,
            partitions: BTreeSet::new(),
            ..self.clone()
        })
    }
}

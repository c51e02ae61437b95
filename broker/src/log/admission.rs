//! Whether a producer's batch or a marker may follow what a log holds.

use std::ops::Range;

use chronik_wire::batch::{Header, Marker};
use kafka_protocol::ResponseError;

use super::Log;
use crate::ids::{Offset, Serial};

/// `Some` gives the offsets at which the same write already is.
pub(crate) type Admission = Result<Option<Range<Offset>>, ResponseError>;

/// What a log knows of one producer. Numbers that it does not know are -1, as in Kafka's answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ProducerDescription {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
    pub(crate) last_sequence: i32,
    pub(crate) last_timestamp: i64,
    pub(crate) coordinator_epoch: i32,
    pub(crate) transaction_start: Option<Offset>,
}

impl Log {
    pub(crate) fn check_sequence(&self, header: &Header) -> Admission {
        self.producers.check(header, self.start() == Offset(0) && !self.has_predecessor)
    }

    /// Whether the batch would be its transaction's first here, which the coordinator has to vouch for.
    pub(crate) fn begins_transaction(&self, header: &Header) -> bool {
        header.is_transactional()
            && self
                .transactions
                .open(header.producer.id)
                .is_none_or(|open| open.producer_epoch != header.producer.epoch)
    }

    /// `vouched` is the transaction that the coordinator had open with this partition in it. If that one's marker
    /// has come since, nothing would ever end what the batch begins.
    pub(crate) fn check_batch(&self, header: &Header, vouched: Option<Serial>) -> Admission {
        let producer = header.producer;
        if producer.id < 0 {
            return Ok(None);
        }
        let (last, open) = (self.transactions.last_marker(producer.id), self.transactions.open(producer.id));
        if last.is_some_and(|last| producer.epoch < last.producer_epoch) {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        let already_written = self.check_sequence(header)?;
        let fits = match header.is_transactional() {
            true if self.begins_transaction(header) => open.is_none() && vouched > last.map(|last| last.serial),
            true => true,
            false => open.is_none(),
        };
        if fits || already_written.is_some() { Ok(already_written) } else { Err(ResponseError::InvalidTxnState) }
    }

    /// A coordinator's marker that comes again must not end the producer's next transaction. One without a serial
    /// is an operator's, and is checked as Kafka does.
    pub(crate) fn check_marker(&self, producer: i64, producer_epoch: i16, marker: Marker) -> Admission {
        let (last, open) = (self.transactions.last_marker(producer), self.transactions.open(producer));
        if let Some(serial) = marker.serial.map(Serial) {
            return Ok(last.filter(|last| serial <= last.serial).map(|last| last.offset..Offset(last.offset.0 + 1)));
        }
        let known_epoch = last.map(|last| last.producer_epoch).max(open.map(|open| open.producer_epoch));
        if Some(producer_epoch) < known_epoch {
            Err(ResponseError::InvalidProducerEpoch)
        } else if last.is_some_and(|last| marker.coordinator_epoch < last.coordinator_epoch) {
            Err(ResponseError::TransactionCoordinatorFenced)
        } else {
            Ok(None)
        }
    }

    pub(crate) fn describe_producers(&self) -> Vec<ProducerDescription> {
        let mut ids: Vec<_> = self.producers.ids().chain(self.transactions.producers()).collect();
        ids.sort_unstable();
        ids.dedup();
        let describe = |id| {
            let (last, open) = (self.transactions.last_marker(id), self.transactions.open(id));
            let written = self.producers.last_sequence(id);
            let epochs = [
                written.map(|(epoch, _)| epoch),
                last.map(|last| last.producer_epoch),
                open.map(|open| open.producer_epoch),
            ];
            let epoch = epochs.into_iter().flatten().max().unwrap_or(-1);
            ProducerDescription {
                id,
                epoch,
                last_sequence: written.filter(|written| written.0 == epoch).map_or(-1, |(_, sequence)| sequence),
                last_timestamp: open.map(|open| open.last_timestamp).or(last.map(|last| last.timestamp)).unwrap_or(-1),
                coordinator_epoch: last.map_or(-1, |last| last.coordinator_epoch),
                transaction_start: open.map(|open| open.first),
            }
        };
        ids.into_iter().map(describe).collect()
    }
}

//! A partition of an internal topic, as the coordinator that leads it reads and writes it.

use std::sync::Arc;

use chronik_wire::batch::{self, Batch, Header};
use kafka_protocol::ResponseError;

use super::clients::{Commit, Wanted};
use super::{Partition, Replicas};
use crate::ids::{LeaderEpoch, Offset, PartitionId, Serial};
use crate::metadata::{Image, PartitionState};

/// One call replays this many reads at most, so that loading does not hold up the data plane.
const REPLAY_READS: usize = 8;
const REPLAY_BYTES: usize = 512 << 10;

/// The partition of an internal topic that holds a group or a transactional id: Java's string hash, as in Kafka.
pub(crate) fn partition_for<'a>(image: &'a Image, topic: &str, key: &str) -> Option<(PartitionId, &'a PartitionState)> {
    let hash = key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    let topic = image.topic_named(topic)?;
    let index = hash.checked_abs().unwrap_or(0) as usize % topic.partitions.len();
    Some((PartitionId { topic: topic.id, index: index as u32 }, &topic.partitions[index]))
}

/// A failed write, in the terms that a coordinator's clients act on.
pub(crate) fn as_coordinator(error: ResponseError) -> ResponseError {
    match error {
        ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch | ResponseError::KafkaStorageError => {
            ResponseError::NotCoordinator
        }
        ResponseError::NotEnoughReplicas
        | ResponseError::NotEnoughReplicasAfterAppend
        | ResponseError::RequestTimedOut => ResponseError::CoordinatorNotAvailable,
        other => other,
    }
}

/// It serves one leadership, and fails from the moment that ends.
pub(crate) struct CoordinatorLog {
    partition: Arc<Partition>,
    pub(crate) epoch: LeaderEpoch,
    replayed: Offset,
}

impl CoordinatorLog {
    pub(crate) fn open(replicas: &Replicas, id: PartitionId) -> Result<Self, ResponseError> {
        let partition = replicas.get(id).ok_or(ResponseError::NotCoordinator)?;
        let readable = partition.readable(Partition::ANY_EPOCH).map_err(as_coordinator)?;
        Ok(Self { partition, epoch: readable.leader_epoch, replayed: readable.start })
    }

    pub(crate) fn is_led(&self) -> bool {
        self.partition.readable(self.epoch).is_ok()
    }

    /// Whether no write is under way.
    pub(crate) fn is_replayed_whole(&self) -> bool {
        self.partition.log_end() == Ok(self.replayed)
    }

    pub(crate) fn max_batch_bytes(&self) -> usize {
        self.partition.settings().max_batch_bytes
    }

    /// Visits the batches that have become readable since the last call.
    pub(crate) fn replay(&mut self, mut visit: impl FnMut(&Batch<'_>)) -> Result<(), ResponseError> {
        for _ in 0..REPLAY_READS {
            let (wanted, mut bytes) = (Wanted::of(self.replayed, REPLAY_BYTES), Vec::new());
            let read = self.partition.consume(self.epoch, wanted, None, &mut bytes);
            let readable = read.map_err(|_| ResponseError::NotCoordinator)?.readable;
            for batch in batch::split(&bytes).flatten() {
                visit(&batch);
                self.replayed = Offset(batch.header.next_offset());
            }
            if readable.is_settled && self.replayed >= readable.high_watermark {
                return Ok(());
            }
        }
        Err(ResponseError::CoordinatorLoadInProgress)
    }

    /// There is a commit if the write `waits_for_all`. A transactional batch needs to be `vouched` for.
    pub(crate) fn append(
        &self,
        mut batch: Vec<u8>,
        waits_for_all: bool,
        vouched: Option<Serial>,
    ) -> Result<Option<Commit>, ResponseError> {
        if batch.len() > self.max_batch_bytes() {
            return Err(ResponseError::MessageTooLarge);
        }
        let header = Header::read(&batch).map_err(|_| ResponseError::CorruptMessage)?;
        let written =
            self.partition.write_if(self.epoch, &mut batch, waits_for_all, |log| log.check_batch(&header, vouched));
        Ok(written.map_err(as_coordinator)?.commit)
    }
}

//! The groups of one partition of the offsets topic, and how replaying it changes their offsets.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use chronik_wire::batch::{Batch, Opened};
use kafka_protocol::ResponseError;
use tokio::sync::oneshot;

use super::consumer::ConsumerMembership;
use super::membership::{GroupResponse, Membership};
use super::offsets::{self, Committed, TopicPartition};
use crate::ids::wall_clock_ms;
use crate::replica::CoordinatorLog;

/// At most one of its two kinds of membership has members.
#[derive(Default)]
pub(super) struct ConsumerGroup {
    pub(super) classic: Membership,
    pub(super) waiting: HashMap<String, oneshot::Sender<Result<GroupResponse, ResponseError>>>,
    /// `Some` from when a member of KIP-848 joins, until a classic one does.
    pub(super) consumer: Option<ConsumerMembership>,
    pub(super) offsets: BTreeMap<TopicPartition, Committed>,
    /// Commits in transactions that have not ended, with their producers, in the log's order.
    pub(super) pending: BTreeMap<TopicPartition, Vec<(i64, Committed)>>,
    /// When it was last seen with members, since 1970.
    pub(super) in_use_at_ms: i64,
}

impl ConsumerGroup {
    pub(super) fn deliver(&mut self) {
        for (member_id, answer) in self.classic.outbox.drain(..) {
            let _ = self.waiting.remove(&member_id).map(|waiter| waiter.send(answer));
        }
    }

    pub(super) fn has_members(&self) -> bool {
        !self.classic.is_empty() || self.consumer.as_ref().is_some_and(|consumer| !consumer.is_empty())
    }

    pub(super) fn is_unused(&self) -> bool {
        !self.has_members() && self.offsets.is_empty() && self.pending.is_empty()
    }

    /// As in a compacted log, the later record wins, whichever transaction ends first.
    fn end_transaction(&mut self, producer: i64, is_commit: bool) {
        self.pending.retain(|place, commits| {
            if let Some(last) = commits.iter().rposition(|(own, _)| *own == producer).filter(|_| is_commit) {
                self.offsets
                    .extend(commits.drain(..=last).next_back().map(|(_, committed)| (place.clone(), committed)));
            }
            commits.retain(|(own, _)| *own != producer);
            !commits.is_empty()
        });
    }
}

#[derive(Default)]
pub(super) struct Groups {
    pub(super) by_id: HashMap<String, ConsumerGroup>,
    /// The groups in which each producer has pending commits.
    in_transaction: HashMap<i64, BTreeSet<String>>,
}

impl Groups {
    fn replay(&mut self, batch: &Batch<'_>) {
        let producer = batch.header.producer.id;
        if let Some(marker) = batch.marker() {
            for id in self.in_transaction.remove(&producer).unwrap_or_default() {
                self.by_id.entry(id).and_modify(|group| group.end_transaction(producer, marker.is_commit));
            }
            return;
        }
        for record in batch.open(usize::MAX).iter().flat_map(Opened::records) {
            let Some((id, place)) = record.key.and_then(offsets::decode_key) else { continue };
            let committed = record.value.and_then(offsets::decode_value);
            if batch.header.is_transactional() {
                self.in_transaction.entry(producer).or_default().insert(id.clone());
                let commits = self.by_id.entry(id).or_default().pending.entry(place).or_default();
                commits.retain(|(own, _)| *own != producer);
                commits.extend(committed.map(|committed| (producer, committed)));
                continue;
            }
            let group = self.by_id.entry(id).or_default();
            group.pending.remove(&place);
            match committed {
                Some(committed) => group.offsets.insert(place, committed),
                None => group.offsets.remove(&place),
            };
        }
    }
}

/// During one leadership of the partition.
pub(super) struct CoordinatorShard {
    pub(super) log: CoordinatorLog,
    /// When this leadership was first used, since 1970. Members that the last coordinator knew are still to come.
    pub(super) loaded_at_ms: i64,
    pub(super) groups: Groups,
}

impl CoordinatorShard {
    pub(super) fn new(log: CoordinatorLog) -> Self {
        Self { log, loaded_at_ms: wall_clock_ms(), groups: Groups::default() }
    }

    pub(super) fn replay(&mut self) -> Result<(), ResponseError> {
        self.log.replay(|batch| self.groups.replay(batch))
    }
}

#[cfg(test)]
mod tests {
    use chronik_wire::batch::{Builder, Marker, Producer};

    use super::*;
    use crate::ids::Offset;

    fn commit(producer: i64, offset: i64) -> Vec<u8> {
        let (topic, leader_epoch, metadata, at_ms) = Default::default();
        let value = offsets::encode_value(&Committed { topic, offset: Offset(offset), leader_epoch, metadata, at_ms });
        let mut builder = Builder::default();
        builder.set_transactional(producer >= 0);
        builder.push(0, Some(&offsets::encode_key("g", &("t".to_owned(), 0))), Some(&value));
        builder.finish(Producer { id: producer, ..Producer::NONE })
    }

    #[test]
    fn the_last_commit_in_the_log_holds_of_those_that_were_not_aborted() {
        let end = |producer, is_commit| Marker::new(is_commit, 0, None).to_batch(producer, 0, 0);
        for (batches, offset, is_pending) in [
            (vec![commit(-1, 5), commit(1, 6)], 5, true),
            (vec![commit(-1, 5), commit(1, 6), end(1, false)], 5, false),
            (vec![commit(-1, 5), commit(1, 6), commit(1, 7), end(1, true)], 7, false),
            (vec![commit(1, 6), commit(-1, 5), end(1, true)], 5, false),
            (vec![commit(1, 6), commit(2, 7), end(2, true), end(1, true)], 7, false),
            (vec![commit(1, 6), commit(2, 7), end(1, true)], 6, true),
            (vec![commit(1, 6), commit(2, 7), end(2, false), end(1, true)], 6, false),
        ] {
            let mut groups = Groups::default();
            batches.iter().for_each(|batch| groups.replay(&Batch::read(batch).unwrap()));
            let group = &groups.by_id["g"];
            assert_eq!(Vec::from_iter(group.offsets.values().map(|committed| committed.offset.0)), [offset]);
            assert_eq!(!group.pending.is_empty(), is_pending);
        }
    }
}

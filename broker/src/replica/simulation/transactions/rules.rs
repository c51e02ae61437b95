//! Readers that read committed, and what must hold of all that they see.

use std::collections::BTreeMap;
use std::sync::Arc;

use chronik_wire::batch::{self, Aborted};

use crate::ids::Offset;
use crate::replica::clients::ReadableRange;
use crate::replica::simulation::rules::{Checked, Rule, Violation};
use crate::replica::simulation::trace::Count;
use crate::replica::simulation::world::World;
use crate::replica::{Partition, Wanted};

/// A transaction, as its producer and the readers know it.
#[derive(Debug)]
pub(super) struct Attempt {
    /// Of each of its writes.
    pub(super) partitions: Vec<usize>,
    pub(super) wants_commit: bool,
    /// Whether its producer had been succeeded when it first asked for the end. `None` until it has asked.
    was_fenced: Option<bool>,
    pub(super) is_acknowledged: bool,
    /// What the first reader to meet one of its records found.
    is_readable: Option<bool>,
}

impl Attempt {
    pub(super) fn new(partitions: Vec<usize>, wants_commit: bool) -> Self {
        Self { partitions, wants_commit, was_fenced: None, is_acknowledged: false, is_readable: None }
    }

    pub(super) fn value(number: usize, place: usize) -> Vec<u8> {
        [(number as u32).to_be_bytes(), (place as u32).to_be_bytes()].concat()
    }

    pub(super) fn ask_for_end(&mut self, is_fenced: bool) {
        self.was_fenced.get_or_insert(is_fenced);
    }

    fn meet(&mut self, number: usize, is_readable: bool) -> Checked {
        let is_same = *self.is_readable.get_or_insert(is_readable) == is_readable;
        let which = || format!("transaction {number} is {self:?}, and a record of it is readable: {is_readable}");
        Rule::AbortedRecordsAreNeverRead
            .require(!is_readable || (self.wants_commit && self.was_fenced.is_some()), which)?;
        Rule::FencedProducersCommitNothing.require(!is_readable || self.was_fenced != Some(true), which)?;
        Rule::TransactionsAreAtomic.require(is_same, which)
    }
}

impl World {
    /// Reads as a client would. Gives the attempt and the place of each write that it kept, and where it ended.
    fn fetch(
        &mut self,
        partition: &Partition,
        offset: Offset,
        kept: &mut Vec<(usize, usize)>,
    ) -> Result<Option<Offset>, Violation> {
        let (wanted, mut bytes) = (Wanted { is_read_committed: true, ..Wanted::of(offset, 600) }, Vec::new());
        let Ok(fetched) = partition.consume(Partition::ANY_EPOCH, wanted, None, &mut bytes) else { return Ok(None) };
        let mut aborted = Aborted::new(fetched.aborted.into_iter());
        for batch in batch::split(&bytes).flatten() {
            let is_readable = !aborted.holds(&batch.header);
            let Some(opened) =
                batch.open(0).ok().filter(|_| batch.header.is_transactional() && !batch.header.is_control())
            else {
                continue;
            };
            for value in opened.records().filter_map(|record| record.value) {
                let numbers: Vec<_> =
                    value.as_chunks().0.iter().map(|bytes| u32::from_be_bytes(*bytes) as usize).collect();
                self.trace.count(if is_readable { Count::RecordsRead } else { Count::RecordsPassedOver }, 1);
                self.transactions.attempts[numbers[0]].meet(numbers[0], is_readable)?;
                kept.extend(is_readable.then_some((numbers[0], numbers[1])));
            }
        }
        Ok(fetched.end)
    }

    fn led_by(&self, node: usize) -> Vec<(Arc<Partition>, ReadableRange)> {
        let held = self.nodes[node].process.iter().flat_map(|process| &process.held);
        let data = held.filter(|(number, _)| *number != self.coordinator_partition());
        data.filter_map(|(_, partition)| Some((Arc::clone(partition), partition.readable(Partition::ANY_EPOCH).ok()?)))
            .collect()
    }

    /// The newest records of each partition that the node believes that it leads.
    pub(super) fn read_committed(&mut self, node: usize) -> Checked {
        for (partition, readable) in self.led_by(node) {
            let back = self.below(8) as i64;
            self.fetch(&partition, Offset(readable.last_stable.0 - back).max(readable.start), &mut Vec::new())?;
        }
        Ok(())
    }

    pub(crate) fn unfinished_transaction(&mut self) -> Option<String> {
        if let Some(client) = self.transactions.clients.iter().position(|client| !client.is_done()) {
            return Some(format!("client {client} still waits"));
        }
        let mut is_coordinated = false;
        for node in 0..self.nodes.len() {
            if let Some((partition, readable)) =
                self.led_by(node).iter().find(|(_, range)| range.last_stable < range.high_watermark)
            {
                return Some(format!("partition {} is held back: {readable:?}", partition.id.index));
            }
            let Ok((_, table)) = self.shard(node) else { continue };
            if let Some((id, open)) = table.iter().find(|(_, transaction)| !transaction.partitions.is_empty()) {
                return Some(format!("id {id} is {open:?}"));
            }
            is_coordinated = true;
        }
        (!is_coordinated).then(|| "no coordinator has loaded".to_owned())
    }

    /// Reads every partition whole from its leader, and compares what the replicas know of its aborts.
    pub(crate) fn audit_transactions(&mut self) -> Checked {
        let (mut kept, mut aborts) = (Vec::new(), BTreeMap::new());
        for node in 0..self.nodes.len() {
            for (partition, readable) in self.led_by(node) {
                let mut next = Some(readable.start);
                while let Some(offset) = next {
                    next = self.fetch(&partition, offset, &mut kept)?;
                }
            }
            for (number, partition) in &self.nodes[node].running().held {
                let log = &partition.state.lock().log;
                let own =
                    (log.transactions.aborted_within(log.start()..log.end()), log.transactions.last_stable(log.end()));
                Rule::Converges.require(*aborts.entry(*number).or_insert_with(|| own.clone()) == own, || {
                    format!("node {node} knows other transactions of partition {number} than another replica")
                })?;
            }
        }
        kept.sort_unstable();
        let mut kept = &kept[..];
        for (number, attempt) in self.transactions.attempts.iter().enumerate() {
            let own = kept.split_off(..kept.partition_point(|(read, _)| *read == number)).unwrap_or_default();
            let is_whole = own.iter().map(|(_, place)| *place).eq(0..attempt.partitions.len());
            let which = || format!("transaction {number} is {attempt:?}, and its readable writes are {own:?}");
            Rule::CommittedRecordsAreRead
                .require(is_whole || !(attempt.wants_commit && attempt.is_acknowledged), which)?;
            Rule::TransactionsAreAtomic.require(is_whole || attempt.is_readable != Some(true), which)?;
        }
        Ok(())
    }
}

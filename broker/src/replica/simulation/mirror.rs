//! The checker's copy of each replica. It reads only what a step added to a log, and keeps a running digest,
//! so that comparing two logs up to an offset is comparing two numbers.

use chronik_wire::batch::{self, HEADER_BYTES};
use chronik_wire::crc32c;

use super::rules::{Checked, OrViolation, Rule};
use super::trace::Count;
use super::world::{World, node_id, partition_id};
use crate::ids::{LeaderEpoch, Offset};
use crate::log::{Log, ReadLimit};
use crate::replica::Partition;
use crate::replica::partition::{Role, State};

/// Tells one batch from another, wherever it lies.
pub(super) fn content_of(batch: &[u8]) -> u32 {
    crc32c(&batch[HEADER_BYTES..])
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Entry {
    /// Of this record, its leader epoch, and all before it.
    digest: u64,
    /// Of its batch, on the first record only.
    pub(super) content: Option<u32>,
    /// The producer and the sequence number of an idempotent write.
    pub(super) sequence: Option<(i64, i32)>,
}

/// A log's records, by offset.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Records(pub(super) Vec<Entry>);

impl Records {
    pub(super) fn end(&self) -> Offset {
        Offset(self.0.len() as i64)
    }

    /// Whether both have the records below `end`, and the same ones.
    pub(super) fn agree_below(&self, other: &Self, end: Offset) -> bool {
        let Some(last) = (end.0 as usize).checked_sub(1) else { return true };
        self.0.get(last).is_some_and(|own| other.0.get(last) == Some(own))
    }

    /// No step both cuts a log and appends to it, so its end tells which happened.
    pub(super) fn follow(&mut self, log: &mut Log) -> Checked {
        self.0.truncate(log.end().0 as usize);
        while self.end() < log.end() {
            let (mut bytes, from) = (Vec::new(), self.end());
            log.read(from, ReadLimit { end: log.end(), max_bytes: 1 << 20, at_least_one: true }, &mut bytes)
                .or_violation()?;
            let mut rest = &bytes[..];
            while let Ok(header) = batch::Header::read(rest) {
                Rule::NothingFails
                    .require(header.base_offset == self.end().0, || format!("{header:?} is out of place"))?;
                self.push(&header, content_of(rest.split_off(..header.size_bytes).unwrap_or_default()))?;
            }
            Rule::NothingFails.require(self.end() > from, || format!("offset {from} cannot be read"))?;
        }
        Ok(())
    }

    fn push(&mut self, header: &batch::Header, content: u32) -> Checked {
        let batch::Producer { id, base_sequence, .. } = header.producer;
        // Transactions have rules of their own.
        let is_idempotent = id >= 0 && !header.is_transactional();
        if is_idempotent {
            let last = self.0.iter().rev().find_map(|entry| entry.sequence.filter(|(producer, _)| *producer == id));
            let due = last.map_or(0, |(_, sequence)| sequence + 1);
            Rule::OnceAndInOrder.require(base_sequence == due, || {
                format!("offset {} has sequence {base_sequence} of producer {id}, where {due} is due", self.end())
            })?;
        }
        for delta in 0..=header.last_offset_delta {
            let before = self.0.last().map_or(1, |entry| entry.digest);
            let own = u64::from(content) << 32 | header.leader_epoch as u64;
            self.0.push(Entry {
                digest: (before.rotate_left(23) ^ own).wrapping_mul(0x9e37_79b9_7f4a_7c15),
                content: (delta == 0).then_some(content),
                sequence: is_idempotent.then_some((id, base_sequence + delta)),
            });
        }
        Ok(())
    }
}

/// All that the rules ask of a replica, besides its records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct View {
    /// `None` while it neither leads nor follows.
    pub(super) epoch: Option<LeaderEpoch>,
    pub(super) leads: bool,
    pub(super) end: Offset,
    pub(super) high_watermark: Offset,
}

impl View {
    fn of(state: &State) -> Self {
        let (epoch, leads) = match &state.role {
            Role::Leader(leading) => (Some(leading.leadership.epoch()), true),
            Role::Follower { epoch, .. } => (Some(*epoch), false),
            Role::Idle | Role::Closed => (None, false),
        };
        Self { epoch, leads, end: state.log.end(), high_watermark: state.high_watermark }
    }
}

#[derive(Default)]
pub(super) struct Mirror {
    pub(super) records: Records,
    pub(super) view: View,
    /// The leadership under which its high watermark last rose.
    pub(super) marked_under: LeaderEpoch,
    /// Where a power cut ended the log, until the node leads or is seen outside the in-sync set.
    pub(super) lost_from: Option<Offset>,
}

impl Mirror {
    pub(super) fn end(&self) -> Offset {
        self.records.end()
    }
}

impl World {
    /// Checks whatever the last task changed on a node.
    pub(super) fn observe(&mut self, node: usize) -> Checked {
        for place in 0..self.nodes[node].running().held.len() {
            let own = &mut self.nodes[node];
            let Some((number, partition)) = own.process.as_ref().map(|process| &process.held[place]) else { break };
            let (number, mirror, mut state) = (*number, &mut own.mirrors[*number], partition.state.lock());
            let view = View::of(&state);
            if view == mirror.view {
                continue;
            }
            self.trace.note(|| format!("  partition {number}: {view:?}"));
            self.trace.count(Count::Truncations, (view.end < mirror.end()).into());
            mirror.records.follow(&mut state.log)?;
            drop(state);
            let before = std::mem::replace(&mut mirror.view, view);
            if let Some(epoch) = view.epoch.filter(|_| view.high_watermark > before.high_watermark) {
                mirror.marked_under = epoch;
            }
            if let Ok(readable) = partition.readable(Partition::ANY_EPOCH) {
                self.observe_leader(node, number, readable)?;
            }
            self.check_replicas(number)?;
        }
        Ok(())
    }

    /// Reads the recovered logs whole.
    pub(super) fn observe_recovery(&mut self, node: usize) -> Checked {
        let has_lost_power = std::mem::take(&mut self.nodes[node].has_lost_power);
        for number in 0..self.plan.partitions {
            let mut records = Records::default();
            if let Some(log) = self.nodes[node].running().replicas.recovered.lock().get_mut(&partition_id(number)) {
                records.follow(log)?;
            }
            let mirror = &mut self.nodes[node].mirrors[number];
            let (had, has) = (mirror.end(), records.end());
            self.trace.note(|| format!("  partition {number}: recovered {has} of {had} records"));
            let is_faithful = records.agree_below(&mirror.records, has) && (has == had || has_lost_power);
            Rule::RecoveryIsFaithful.require(is_faithful, || {
                format!("node {node} had {had} records of partition {number}, and came back with {has} or with others")
            })?;
            if has < had {
                mirror.lost_from = Some(has);
            }
            (mirror.records, mirror.view) = (records, View::default());
            self.check_replicas(number)?;
        }
        Ok(())
    }

    /// A node that has left an in-sync set has to catch up to get back in, so its loss excuses nothing more.
    pub(super) fn observe_in_sync_sets(&mut self, node: usize) {
        let own = &mut self.nodes[node];
        for (id, state) in own.process.iter().flat_map(|process| process.image.partitions()) {
            own.mirrors[id.index as usize].lost_from.take_if(|_| !state.in_sync.contains(&node_id(node)));
        }
    }
}

//! An operator who moves partitions, changes their mind, elects leaders and sets throttles, all amid the faults.

use super::event_queue::ms;
use super::quorum::ControllerRequest;
use super::trace::{Count, Trace};
use super::world::{CALM_AT, Event, World, node_id, partition_id};
use crate::config::Side;
use crate::ids::NodeId;
use crate::metadata::Record;
use crate::metadata::controller::{Command, Move};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operator {
    Absent,
    MovesPartitions,
}

/// Counts what a command that the controller has carried out did.
pub(super) fn count_operations(trace: &mut Trace, command: &Command, records: &[Record]) {
    let ended = records.iter().filter(|record| matches!(record, Record::Reassignment(_, None))).count();
    match command {
        Command::CancelReassignment(_) => trace.count(Count::MovesCancelled, ended),
        Command::ElectPreferred(_) => trace.count(Count::PreferredElections, 1),
        _ => trace.count(Count::MovesCompleted, ended),
    }
}

impl World {
    pub(super) fn operate(&mut self) {
        if self.events.now() > CALM_AT {
            return (0..self.nodes.len())
                .for_each(|node| Side::BOTH.into_iter().for_each(|side| self.set_rate(node, side, None)));
        }
        let (node, partition) = (self.below(self.nodes.len()), partition_id(self.below(self.plan.partitions)));
        let command = match self.below(8) {
            0..4 => Command::Reassign(Move { partition, target: self.some_brokers(), may_change_replication: true }),
            4 | 5 => Command::CancelReassignment(partition),
            6 => Command::ElectPreferred(partition),
            _ => {
                let (side, rate) = (Side::BOTH[self.below(2)], [0, 500, 5000][self.below(3)]);
                self.set_rate(node, side, Some(rate));
                Command::ConfigureTopic(partition.topic, [(side.replicas_setting().into(), Some("*".into()))].into())
            }
        };
        self.trace.note(|| format!("  {command:?}"));
        self.ask(node, ControllerRequest::Change(command));
        let longest = if self.one_in(3) { ms(50) } else { ms(1000) };
        let pause = self.up_to(longest);
        self.events.after(pause, Event::Operate);
    }

    /// It goes straight to the controller, so that no late copy brings a throttle back after the faults.
    fn set_rate(&mut self, node: usize, side: Side, bytes_per_second: Option<u64>) {
        let change = (side.rate_setting().to_owned(), bytes_per_second.map(|rate| rate.to_string()));
        self.submit(&Command::ConfigureBroker(node_id(node), [change].into()));
    }

    /// Up to three in any order, and enough for `acks=all`.
    fn some_brokers(&mut self) -> Vec<NodeId> {
        let mut left: Vec<_> = (0..self.nodes.len()).map(node_id).collect();
        let count = (1 + self.below(3)).max(self.plan.min_in_sync);
        (0..count).map(|_| left.swap_remove(self.below(left.len()))).collect()
    }
}

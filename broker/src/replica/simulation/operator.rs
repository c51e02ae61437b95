//! An operator who moves partitions, changes their mind, elects leaders, sets throttles and changes who may do
//! what, all amid the faults.

use std::sync::Arc;

use super::event_queue::ms;
use super::quorum::ControllerRequest;
use super::trace::{Count, Trace};
use super::world::{CALM_AT, Event, World, node_id, partition_id};
use crate::config::{Address, Side};
use crate::ids::NodeId;
use crate::metadata::controller::{Command, Direction, FeatureUpdate, Move};
use crate::metadata::{
    ALL_BROKERS, Acl, EntityName, Feature, Operation, PatternType, Permission, QuotaEntity, QuotaKind, Record,
    ResourceType, ScramCredential, ScramMechanism,
};

/// Counts what a command that the controller has carried out did.
pub(super) fn count_operations(trace: &mut Trace, command: &Command, records: &[Record]) {
    for record in records {
        let count = match record {
            Record::Acl(_) | Record::AclRemoved(_) => Count::AclRecords,
            Record::Scram(..) => Count::ScramRecords,
            Record::Quota(..) => Count::QuotaRecords,
            Record::FeatureLevel(..) => Count::FeatureRecords,
            Record::BrokerConfig(..) => Count::SettingRecords,
            Record::Listeners(..) => Count::ListenerRecords,
            _ => continue,
        };
        trace.count(count, 1);
    }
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
        for command in [command, self.some_entry(node)] {
            self.trace.note(|| format!("  {command:?}"));
            self.ask(node, ControllerRequest::Change(command));
        }
        let longest = if self.one_in(3) { ms(50) } else { ms(1000) };
        let pause = self.up_to(longest);
        self.events.after(pause, Event::Operate);
    }

    /// Adds or removes one of a few entries that have no bearing on replication, so that each is often there.
    fn some_entry(&mut self, node: usize) -> Command {
        let (name, adds, value) = (["al", "bo"][self.below(2)].to_owned(), self.one_in(2), self.below(2));
        match self.below(6) {
            0 => {
                let acl = Acl {
                    resource_type: ResourceType::Topic,
                    pattern_type: [PatternType::Literal, PatternType::Prefixed][value],
                    principal: format!("User:{name}"),
                    name,
                    host: "*".to_owned(),
                    operation: Operation::Read,
                    permission: Permission::Allow,
                };
                if adds { Command::CreateAcls(vec![Arc::new(acl)]) } else { Command::DeleteAcls(vec![Arc::new(acl)]) }
            }
            1 => {
                let keys =
                    ScramCredential { salt: vec![1], iterations: 4096, stored_key: vec![2], server_key: vec![3] };
                Command::SetScram(name, ScramMechanism::BOTH[value], adds.then(|| Arc::new(keys)))
            }
            2 => {
                let entity =
                    QuotaEntity { user: Some(EntityName::Named(name.into())), client_id: Some(EntityName::Default) };
                Command::SetQuotas(entity, [(QuotaKind::BOTH[value], adds.then_some(1000))].into())
            }
            3 => {
                let direction = if adds { Direction::Up } else { Direction::Down };
                let update = FeatureUpdate { feature: Feature::KraftVersion, level: adds.into(), direction };
                Command::UpdateFeatures { updates: vec![update], validate_only: false }
            }
            4 => {
                let change = (format!("chronik.bench.{name}"), adds.then(|| "1".to_owned()));
                Command::ConfigureBroker([ALL_BROKERS, node_id(node)][value], [change].into())
            }
            _ => {
                let epoch = self.quorum.committed().node(node_id(node)).map(|node| node.epoch).unwrap_or_default();
                Command::SetListeners(node_id(node), epoch, [(name, Address::loopback(1))].into())
            }
        }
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

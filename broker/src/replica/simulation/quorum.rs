//! Stands in for Raft: one committed sequence that each node replays with its own delay, and a controller
//! that decides ahead of it and can be replaced. The decisions and the replay are the broker's own.

use std::collections::VecDeque;

use super::event_queue::ms;
use super::network::CONTROLLER;
use super::operator::count_operations;
use super::rules::{Checked, Rule};
use super::trace::{Count, Trace};
use super::world::{Event, Task, World, node_id, partition_id};
use crate::ids::{BrokerEpoch, Version};
use crate::metadata::controller::{self, Command, NewTopic, Placement, Policy, Sessions};
use crate::metadata::{Image, Record};

pub(super) const TOPIC: &str = "t";

#[derive(Debug, Clone)]
pub(super) enum ControllerRequest {
    Heartbeat(usize, BrokerEpoch),
    Change(Command),
}

pub(super) struct Snapshot(Vec<u8>);

impl Snapshot {
    fn of(image: &Image) -> Self {
        Self(postcard::to_stdvec(&(image.version, image.records())).expect("records can be encoded"))
    }

    pub(super) fn restore(&self, trace: &mut Trace) -> Image {
        trace.count(Count::SnapshotsRestored, 1);
        let (version, records): (Version, Vec<Record>) = postcard::from_bytes(&self.0).expect("records can be decoded");
        Image::restore(version, &records)
    }
}

struct Controller {
    sessions: Sessions,
    /// With every change in flight.
    ahead: Image,
}

pub(super) struct Quorum {
    /// The committed changes, encoded.
    log: Vec<Vec<u8>>,
    /// By version: the full replay of the log, which never passes through a snapshot or an encoding.
    images: Vec<Image>,
    in_flight: VecDeque<Vec<Record>>,
    term: u32,
    /// `None` during an election.
    controller: Option<Controller>,
}

impl Quorum {
    pub(super) fn new() -> Self {
        Self { log: Vec::new(), images: vec![Image::default()], in_flight: VecDeque::new(), term: 0, controller: None }
    }

    pub(super) fn committed(&self) -> &Image {
        &self.images[self.log.len()]
    }

    fn check_replay(&self, image: &Image) -> Checked {
        let full = self.images.get(image.version.0 as usize);
        Rule::SnapshotPlusTailIsFullReplay.require(full == Some(image), || format!("{image:?} should be {full:?}"))
    }
}

impl World {
    /// A message to the controller may be lost, late, or sent again because its answer was lost.
    pub(super) fn ask(&mut self, node: usize, ask: ControllerRequest) {
        let mut arrival = self.arrival(node, CONTROLLER);
        if !self.is_calm() && matches!(ask, ControllerRequest::Change(_)) && self.one_in(8) {
            self.trace.count(Count::CommandsRepeated, 1);
            let again = arrival + self.up_to(ms(1500));
            self.events.at(again, Event::ControllerRequest(ask.clone()));
            arrival += self.up_to(ms(300));
        }
        if self.is_calm() || !self.one_in(20) {
            self.events.at(arrival, Event::ControllerRequest(ask));
        }
    }

    pub(super) fn hear_ask(&mut self, ask: ControllerRequest) {
        match ask {
            ControllerRequest::Change(command) => self.submit(&command),
            ControllerRequest::Heartbeat(node, broker_epoch) => {
                let is_current = controller::check_epoch(self.quorum.committed(), node_id(node), broker_epoch).is_ok();
                let Some(controller) = self.quorum.controller.as_mut().filter(|_| is_current) else { return };
                controller.sessions.heard(node_id(node), self.events.instant());
                if !controller.ahead.is_active(node_id(node)) {
                    self.submit(&Command::SetActive(node_id(node), broker_epoch, true));
                }
            }
        }
    }

    pub(super) fn tick_controller(&mut self) {
        self.events.after(self.config.broker_session / 4, Event::ControllerTick);
        let Some(Controller { sessions, ahead }) = &mut self.quorum.controller else { return };
        let wants_topic = ahead.partition_count() == 0 && ahead.brokers().count() == self.plan.nodes;
        for (node, broker_epoch) in sessions.expired(ahead, self.events.instant()) {
            self.submit(&Command::SetActive(node, broker_epoch, false));
        }
        if wants_topic {
            let plan = &self.plan;
            let configs = [("min.insync.replicas", plan.min_in_sync as u64), ("segment.bytes", plan.segment_bytes)];
            self.submit(&Command::CreateTopic(NewTopic {
                id: partition_id(0).topic,
                name: TOPIC.to_owned(),
                placement: Placement::Spread { partitions: plan.partitions as u32, replication: plan.replication },
                configs: configs.map(|(name, value)| (name.to_owned(), value.to_string())).into(),
                validate_only: false,
            }));
        }
    }

    pub(super) fn submit(&mut self, command: &Command) {
        let Some(Controller { ahead, .. }) = &mut self.quorum.controller else { return };
        let policy = Policy { restore_preferred_leaders: self.config.restore_preferred_leaders };
        let records = controller::decide(ahead, command, policy).unwrap_or_default();
        if !records.is_empty() {
            count_operations(&mut self.trace, command, &records);
            ahead.apply(&records);
            self.quorum.in_flight.push_back(records);
            let delay = self.delay();
            self.events.after(delay, Event::Commit { term: self.quorum.term });
        }
    }

    pub(super) fn commit(&mut self, term: u32) -> Checked {
        let quorum = &mut self.quorum;
        let Some(records) = quorum.in_flight.pop_front_if(|_| term == quorum.term) else { return Ok(()) };
        self.trace.note(|| format!("  version {}: {records:?}", quorum.log.len() + 1));
        let mut image = quorum.committed().clone();
        self.trace.count(Count::LeaderChanges, image.apply(&records) as usize);
        quorum.log.push(postcard::to_stdvec(&records).expect("records can be encoded"));
        quorum.images.push(image);
        (0..self.nodes.len()).for_each(|node| self.plan_replay(node));
        (0..self.plan.partitions).try_for_each(|partition| self.check_replicas(partition))
    }

    /// Of the changes in flight, the first few may yet be committed by the next controller.
    pub(super) fn depose_controller(&mut self) {
        if self.quorum.controller.take().is_none() {
            return;
        }
        let in_flight = self.quorum.in_flight.len();
        let kept = self.below(in_flight + 1);
        self.trace.count(Count::ControllerFailovers, 1);
        self.trace.count(Count::UncommittedChangesLost, in_flight - kept);
        self.quorum.in_flight.truncate(kept);
        self.quorum.term += 1;
        let elected_at = self.fault_end();
        (0..kept).for_each(|_| self.events.at(elected_at, Event::Commit { term: self.quorum.term }));
        self.events.at(elected_at, Event::Elect);
    }

    /// The new controller decides on an image that came through a snapshot.
    pub(super) fn elect(&mut self) {
        let ahead = Snapshot::of(self.quorum.committed()).restore(&mut self.trace);
        let sessions = Sessions::new(self.config.broker_session, self.events.instant());
        self.quorum.controller = Some(Controller { sessions, ahead });
    }

    /// One more entry, or more, reaches the node.
    pub(super) fn plan_replay(&mut self, node: usize) {
        let arrival = self.arrival(CONTROLLER, node);
        self.on(node, arrival, Task::Replay);
    }

    pub(super) fn replay(&mut self, node: usize) -> Checked {
        let (has, committed) = (self.nodes[node].running().image.version.0 as usize, self.quorum.log.len());
        if has == committed {
            return Ok(());
        } else if self.network.cut_until[CONTROLLER][node] > self.events.now() {
            self.plan_replay(node);
            return Ok(());
        }
        let reached = if self.one_in(2) { has + 1 } else { committed };
        let (installs, saves) = (reached - has > 2 && self.one_in(2), self.one_in(8));
        let image = &mut self.nodes[node].running().image;
        if installs {
            *image = Snapshot::of(&self.quorum.images[reached - 1]).restore(&mut self.trace);
        }
        self.quorum.check_replay(image)?;
        for entry in &self.quorum.log[image.version.0 as usize..reached] {
            image.apply(&postcard::from_bytes::<Vec<Record>>(entry).expect("records can be decoded"));
        }
        self.quorum.check_replay(image)?;
        self.trace.note(|| format!("  at version {reached}"));
        if saves {
            self.nodes[node].snapshot = Some(Snapshot::of(image));
        }
        if reached < committed {
            self.plan_replay(node);
        }
        self.adopt(node)?;
        self.retry_early_positions(node)
    }
}

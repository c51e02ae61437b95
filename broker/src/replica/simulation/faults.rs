//! What goes wrong, to whom, and for how long.

use std::time::Duration;

use super::event_queue::ms;
use super::network::CONTROLLER;
use super::quorum::ControllerRequest;
use super::trace::Count;
use super::world::{CALM_AT, Event, Task, World, node_id};
use crate::metadata::controller::Command;

#[derive(Debug, Clone, Copy)]
pub(super) enum Stop {
    /// The page cache survives.
    Kill,
    PowerCut,
    Clean,
    /// It finds another process registered under its id.
    Superseded,
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    Kill,
    PowerCut,
    CleanStop,
    Pause,
    /// From the other brokers, the controller or both; in one direction or both.
    Isolation,
    DroppedConnections,
    SlowDisk,
    ControllerFailover,
}

const FAULTS: [Fault; 10] = {
    use Fault::*;
    [Kill, PowerCut, PowerCut, CleanStop, Pause, Isolation, Isolation, DroppedConnections, SlowDisk, ControllerFailover]
};

impl World {
    /// Some faults are over before anyone notices, and some outlast every timeout.
    pub(super) fn fault_end(&mut self) -> Duration {
        let longest = [ms(50), ms(500), ms(2500), ms(2500), ms(7000)][self.below(5)];
        (self.events.now() + self.up_to(longest)).min(CALM_AT)
    }

    pub(super) fn inject_fault(&mut self) {
        if self.is_calm() {
            return;
        }
        let (fault, count) = (FAULTS[self.below(FAULTS.len())], self.nodes.len());
        let (first, struck) = (self.below(count), [1, 1, 1, 1, 2, count][self.below(6)]);
        let victims: Vec<_> = (first..first + struck).map(|node| node % count).collect();
        self.trace.note(|| format!("  {fault:?} of {victims:?}"));
        for node in victims {
            self.strike(node, fault);
        }
        // Faults come in clusters, because a recovery is the likeliest thing to go wrong.
        let longest = if self.one_in(3) { ms(100) } else { self.plan.longest_lull };
        let lull = self.up_to(longest);
        self.events.after(lull, Event::Fault);
    }

    fn strike(&mut self, node: usize, fault: Fault) {
        let until = self.fault_end();
        match (fault, &mut self.nodes[node].process) {
            (Fault::ControllerFailover, _) => self.depose_controller(),
            (Fault::Isolation, _) => self.isolate(node, until),
            (Fault::SlowDisk, _) => {
                self.trace.count(Count::SlowDisks, 1);
                self.nodes[node].slow_until = until;
            }
            // Without flushes, nothing is promised about a power cut.
            (Fault::PowerCut, None) if self.config.flush_before_ack => self.cut_power(node),
            (_, None) => {}
            (Fault::PowerCut | Fault::Kill, Some(process)) => {
                process.paused_until = Duration::ZERO;
                let is_power = matches!(fault, Fault::PowerCut) && self.config.flush_before_ack;
                self.on_after(node, ms(0), Task::Stop(if is_power { Stop::PowerCut } else { Stop::Kill }));
            }
            (Fault::CleanStop, Some(process)) => {
                process.is_leaving = true;
                if let Some(broker_epoch) = process.broker_epoch {
                    self.ask(node, ControllerRequest::Change(Command::SetActive(node_id(node), broker_epoch, false)));
                }
                let handover = self.up_to(ms(100));
                self.on_after(node, handover, Task::Stop(Stop::Clean));
            }
            (Fault::Pause, Some(process)) => {
                self.trace.count(Count::Pauses, 1);
                process.paused_until = until;
            }
            (Fault::DroppedConnections, Some(_)) => self.drop_some_connections(node),
        }
    }

    fn isolate(&mut self, node: usize, until: Duration) {
        self.trace.count(Count::NetworkCuts, 1);
        let brokers = 0..self.nodes.len();
        let others: Vec<_> = match self.below(4) {
            0 => vec![CONTROLLER],
            1 => vec![self.below(brokers.end)],
            2 => brokers.collect(),
            _ => brokers.chain([CONTROLLER]).collect(),
        };
        let (outward, inward) = [(true, true), (true, true), (true, false), (false, true)][self.below(4)];
        self.trace.note(|| format!("  {node} from {others:?} until {until:?}, outward {outward}, inward {inward}"));
        for other in others {
            for (is_cut, from, to) in [(outward, node, other), (inward, other, node)] {
                if is_cut {
                    self.network.cut_until[from][to] = until;
                }
            }
        }
    }

    pub(super) fn cut_power(&mut self, node: usize) {
        if self.one_in(2) {
            self.nodes[node].disk.commit_names();
        }
        let torn_bytes = if self.one_in(2) { 0 } else { self.below(1200) };
        let lost = self.nodes[node].disk.lose_power(torn_bytes);
        self.nodes[node].has_lost_power = true;
        self.trace.count(Count::PowerCuts, 1);
        self.trace.count(Count::UnsyncedBytesLost, lost);
    }
}

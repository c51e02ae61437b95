//! A cluster on this machine: one child process for each node, of our broker or of Apache Kafka.

mod launcher;
mod layout;
mod process;
mod relays;
mod start;

use std::time::{Duration, Instant};

use chronik_client::Client;
use chronik_results::{Software, Warning};
use futures_util::future::{self, BoxFuture};
use parking_lot::Mutex;
use rustix::process::Signal;

pub(super) use launcher::{Launcher, Readiness, Site};
pub(crate) use layout::Layout;
pub(super) use layout::{NodeLayout, free_port, loopback};
pub(super) use process::Death;
use process::Process;
pub(super) use relays::{Relays, Route};

use super::{Cluster, Kind, Node, NodeAction, NodeStatus, NotDone, Role, Snapshots};
use crate::failure::Outcome;
use crate::quorum::Listener;

const STOP_TIMEOUT: Duration = Duration::from_secs(20);

/// Dropping it kills the nodes.
pub(crate) struct Local {
    processes: Mutex<Vec<Process>>,
    launcher: Box<dyn Launcher>,
}

impl Local {
    /// Of the brokers that it began with.
    pub(crate) fn bootstrap_servers(&self) -> String {
        self.launcher.site().broker_addresses().join(",")
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(self.launcher.site().connector.clone(), &self.bootstrap_servers())
    }

    pub(crate) fn software(&self) -> Software {
        let (mut software, (name, version)) = (Software::default(), self.launcher.software());
        (software.name, software.version) = (name.to_owned(), version);
        software
    }

    pub(crate) fn metrics_address(&self, id: i32) -> Option<String> {
        self.launcher.metrics_address(self.launcher.site().node(id)?)
    }

    /// The name and the address of each listener that the settings have added to a node.
    pub(crate) fn further_listeners(&self, id: i32) -> Vec<(String, String)> {
        self.launcher.further_listeners(id)
    }

    /// Of each setting that the nodes took without knowing it.
    pub(crate) fn ignored_settings(&self) -> Outcome<Vec<Warning>> {
        Ok(crate::threads::runtime()?.block_on(self.launcher.ignored_settings()))
    }

    /// Lets each node flush and checkpoint its logs.
    pub(crate) fn shut_down(self) {
        let mut processes = self.processes.lock();
        processes.iter_mut().for_each(|process| process.signal(Signal::TERM));
        let began = Instant::now();
        while processes.iter_mut().any(Process::is_running) && began.elapsed() < STOP_TIMEOUT {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn act(&self, action: NodeAction, ids: &[i32]) -> Outcome {
        for process in self.processes.lock().iter_mut().filter(|process| ids.contains(&process.layout.id)) {
            let condition = process.condition.after(action);
            match action {
                NodeAction::Start => *process = Process::spawn(&*self.launcher, &process.layout)?,
                NodeAction::Kill => process.signal(Signal::KILL),
                NodeAction::Stop => {
                    process.signal(Signal::TERM);
                    // A paused process would not act on it.
                    process.signal(Signal::CONT);
                }
                NodeAction::Pause => process.signal(Signal::STOP),
                NodeAction::Resume => process.signal(Signal::CONT),
                NodeAction::Cut | NodeAction::Heal => {}
            }
            process.condition = condition;
        }
        let (Some(relays), nodes) = (self.launcher.relays(), self.nodes()) else { return Ok(()) };
        match action {
            // A group of all would be parted from nobody.
            NodeAction::Cut if nodes.iter().all(|node| node.condition.is_retired || ids.contains(&node.id)) => {
                ids.chunks(1).for_each(|one| relays.cut(one));
            }
            NodeAction::Cut => relays.cut(ids),
            NodeAction::Heal => {
                relays
                    .heal(ids, &Vec::from_iter(nodes.iter().filter(|node| node.condition.is_cut).map(|node| node.id)));
            }
            _ => {}
        }
        Ok(())
    }
}

impl Cluster for Local {
    fn kind(&self) -> Kind {
        self.launcher.site().spec.kind()
    }

    fn nodes(&self) -> Vec<Node> {
        let node = |process: &Process| Node {
            id: process.layout.id,
            pid: Some(process.pid()),
            kafka_address: process.layout.kafka_address(),
            condition: process.condition,
        };
        self.processes.lock().iter().map(node).collect()
    }

    fn is_running(&self, id: i32) -> bool {
        self.processes.lock().iter_mut().any(|process| process.layout.id == id && process.is_running())
    }

    fn status(&self, id: i32) -> BoxFuture<'_, Option<NodeStatus>> {
        self.launcher.status(id, self.nodes())
    }

    fn apply(&self, action: NodeAction, ids: &[i32]) -> BoxFuture<'_, Result<(), NotDone>> {
        Box::pin(future::ready(self.act(action, ids).map_err(|failure| failure.cause.into())))
    }

    fn start_spare(&self, role: Role) -> Result<i32, NotDone> {
        let mut processes = self.processes.lock();
        let mut spares = self.launcher.site().nodes.iter().filter(|node| node.is_voter == (role == Role::Controller));
        let spare = spares.find(|node| processes.iter().all(|process| process.layout.id != node.id));
        let spare = spare.ok_or("no node is left to add".to_owned())?;
        processes.push(Process::spawn(&*self.launcher, spare).map_err(|failure| failure.cause)?);
        Ok(spare.id)
    }

    fn retire(&self, id: i32) {
        let _ = self.act(NodeAction::Stop, &[id]);
        if let Some(process) = self.processes.lock().iter_mut().find(|process| process.layout.id == id) {
            process.condition.is_retired = true;
        }
    }

    fn new_deaths(&self) -> Vec<String> {
        let mut processes = self.processes.lock();
        processes.iter_mut().filter_map(|process| Some(process.new_death(&*self.launcher)?.cause)).collect()
    }

    fn snapshots(&self) -> Vec<(i32, Snapshots)> {
        self.launcher.snapshots()
    }

    fn controller_listener(&self, id: i32) -> Option<Listener> {
        self.launcher.controller_listener(id)
    }

    fn purge(&self, leader: i32) -> BoxFuture<'_, ()> {
        self.launcher.purge(leader)
    }
}

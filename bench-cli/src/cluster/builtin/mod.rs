//! A cluster of our own broker: one child process for each node.

mod layout;
mod process;
mod relays;
mod start;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use chronik_broker::metrics as names;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rustix::process::Signal;

pub(crate) use layout::Layout;
use layout::NodeLayout;
pub(super) use layout::check_settings;
use process::Process;
use relays::Relays;

use super::{Cluster, Node, NodeStatus, Spec};
use crate::failure::{Failure, Outcome};
use crate::observe::{Metrics, scrape};

/// The setting that bounds what a node stores.
pub(super) const DISK_BUDGET: &str = "log.dir.max.bytes";
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Builtin {
    processes: Mutex<Vec<Process>>,
    /// Of the nodes that it began with.
    layout: Layout,
    spares: Mutex<VecDeque<NodeLayout>>,
    relays: Option<Relays>,
    spec: Spec,
    bin: PathBuf,
    folder: PathBuf,
}

impl Builtin {
    fn spawn(&self, node: &NodeLayout) -> Outcome<Process> {
        let mut settings = layout::settings_of(&self.spec, &self.layout, node, &self.folder)?;
        if let Some(relays) = &self.relays {
            settings.push((layout::OVERRIDES.to_owned(), relays.overrides_of(node.id)));
        }
        Process::spawn(&self.bin, &self.folder, node, &settings)
    }

    fn for_each(&self, ids: &[i32], act: impl FnMut(&mut Process)) {
        self.processes.lock().iter_mut().filter(|process| ids.contains(&process.layout.id)).for_each(act);
    }

    fn end(&self, ids: &[i32], signal: Signal) {
        self.for_each(ids, |process| {
            process.signal(signal);
            // A paused process would not act on SIGTERM.
            process.signal(Signal::CONT);
            process.condition.is_down = true;
            process.condition.is_paused = false;
        });
    }

    pub(crate) fn metrics_address(&self, id: i32) -> Option<String> {
        self.processes.lock().iter().find(|process| process.layout.id == id).map(|found| found.layout.metrics_address())
    }

    /// Lets each node flush and checkpoint its logs.
    pub(crate) fn shut_down(self) {
        let mut processes = self.processes.into_inner();
        processes.iter_mut().for_each(|process| process.signal(Signal::TERM));
        let began = Instant::now();
        while processes.iter_mut().any(Process::is_running) && began.elapsed() < STOP_TIMEOUT {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

fn status_from(metrics: &Metrics) -> NodeStatus {
    let count = |name| metrics.get(name).map(|value| value as u64);
    NodeStatus {
        is_serving: metrics.get(names::SERVING) == Some(1.0),
        leader: metrics.get(names::LEADER).filter(|id| *id >= 0.0).map(|id| id as i32),
        term: count(names::TERM),
        applied_index: metrics.get(names::APPLIED_INDEX).map(|index| index as i64),
        snapshots_installed: count(names::SNAPSHOTS_INSTALLED),
        received_bytes: count(names::RECEIVED_BYTES),
    }
}

impl Cluster for Builtin {
    fn bootstrap_servers(&self) -> String {
        self.layout.nodes.iter().filter_map(NodeLayout::kafka_address).collect::<Vec<_>>().join(",")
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

    fn new_deaths(&self) -> Vec<String> {
        self.processes.lock().iter_mut().filter_map(Process::new_death).map(|death| death.cause).collect()
    }

    fn status(&self, id: i32) -> BoxFuture<'_, Option<NodeStatus>> {
        Box::pin(async move { Some(status_from(&scrape(&self.metrics_address(id)?).await?)) })
    }

    fn start(&self, id: i32) -> Outcome {
        let mut processes = self.processes.lock();
        let Some(ended) = processes.iter_mut().find(|process| process.layout.id == id) else { return Ok(()) };
        let mut process = self.spawn(&ended.layout)?;
        process.condition.is_cut = ended.condition.is_cut;
        *ended = process;
        Ok(())
    }

    fn start_spare(&self) -> Outcome<i32> {
        let spare = self.spares.lock().pop_front();
        let spare = spare.ok_or_else(|| Failure::could_not_run("no node is left to add", "Name one that runs."))?;
        let process = self.spawn(&spare)?;
        self.processes.lock().push(process);
        Ok(spare.id)
    }

    fn stop(&self, ids: &[i32]) {
        self.end(ids, Signal::TERM);
    }

    fn retire(&self, id: i32) {
        self.for_each(&[id], |process| process.condition.is_retired = true);
        self.stop(&[id]);
    }

    fn kill(&self, ids: &[i32]) {
        self.end(ids, Signal::KILL);
    }

    fn pause(&self, ids: &[i32]) {
        self.for_each(ids, |process| {
            process.signal(Signal::STOP);
            process.condition.is_paused = true;
        });
    }

    fn resume(&self, ids: &[i32]) {
        self.for_each(ids, |process| {
            process.signal(Signal::CONT);
            process.condition.is_paused = false;
        });
    }

    fn cut(&self, ids: &[i32]) {
        self.for_each(ids, |process| process.condition.is_cut = true);
        let Some(relays) = &self.relays else { return };
        // A group of all would be parted from nobody.
        if self.nodes().iter().all(|node| node.condition.is_retired || ids.contains(&node.id)) {
            ids.chunks(1).for_each(|one| relays.cut(one));
        } else {
            relays.cut(ids);
        }
    }

    fn heal(&self, ids: &[i32]) {
        self.for_each(ids, |process| process.condition.is_cut = false);
        let Some(relays) = &self.relays else { return };
        let still_cut: Vec<_> = self.nodes().iter().filter(|node| node.condition.is_cut).map(|node| node.id).collect();
        relays.heal(ids, &still_cut);
    }
}

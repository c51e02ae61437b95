//! A user's own cluster, whose nodes a program of the user's kills, pauses and cuts off.

mod runner;

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use chronik_client::{Client, Connector, within};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use runner::Request;
pub(crate) use runner::serve;

use super::quorum_status::QuorumStatus;
use super::{Cluster, Condition, Kind, Node, NodeAction, NodeStatus, NotDone, Role};
use crate::failure::{Failure, Outcome};
use crate::quorum::{Description, Quorum};
use crate::{interrupt, threads};

/// The hidden subcommand that calls [`serve`].
pub(crate) const RUNNER: &str = "run-node-commands";
const TIMEOUT: Duration = Duration::from_secs(10);
/// A voter that has been silent for this long is taken to be down.
const SILENT_MS: i64 = 5000;

struct Runner(Child);

impl Runner {
    fn spawn(program: &Path) -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        // In a group of its own, it does not get what the terminal or a timeout sends to ours.
        command.args([RUNNER, "--"]).arg(program).stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        command.spawn().map(Self)
    }

    /// It writes one line for each question.
    fn answer<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut()?).read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    }

    fn ask(&mut self, request: &Request) -> Option<Result<(), NotDone>> {
        let line = serde_json::to_string(request).ok()? + "\n";
        self.0.stdin.as_mut()?.write_all(line.as_bytes()).ok()?;
        self.answer()
    }

    /// Gives what could not be undone.
    fn finish(&mut self) -> Vec<String> {
        if self.0.stdin.take().is_none() {
            return Vec::new();
        }
        let left = self.answer();
        let _ = self.0.wait();
        left.unwrap_or_else(|| vec!["the process that undoes faults ended early, so check each node".to_owned()])
    }
}

pub(crate) struct Commanded {
    nodes: Mutex<Vec<Node>>,
    hosts: BTreeMap<i32, String>,
    quorum: QuorumStatus,
    /// `None` for a scenario that leaves the nodes alone.
    runner: Option<Arc<Mutex<Runner>>>,
}

fn host_of(address: &str) -> String {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']).to_owned()
}

/// A fault that the scenario expects the cluster to survive might then end its quorum.
fn check_voters(quorum: &Description) -> Outcome {
    match quorum.voters.iter().find(|voter| voter.silent_ms.is_none_or(|ms| ms > SILENT_MS)) {
        Some(voter) => Err(Failure::could_not_run(
            format!("voter {} is not in touch with the quorum's leader, so no fault was injected", voter.id),
            "Bring that node back first. `chronik-bench quorum describe` shows the voters.",
        )),
        None => Ok(()),
    }
}

impl Commanded {
    /// The nodes are the brokers that the cluster lists, and the voters that it describes.
    pub(crate) fn discover(program: Option<&Path>, connector: &Connector, servers: &str) -> Outcome<Self> {
        let client = || Client::new(connector.clone(), servers);
        let ask = async { (within(TIMEOUT, client().metadata(Some(&[]))).await, Quorum(client()).describe().await) };
        let (metadata, quorum) = threads::runtime()?.block_on(interrupt::unless_signalled(ask))?;
        let brokers = metadata.map(|metadata| metadata.brokers).map_err(|error| {
            Failure::could_not_run(format!("the cluster did not list its brokers: {error}"), "Check that they are up.")
        })?;
        quorum.iter().filter(|_| program.is_some()).try_for_each(check_voters)?;
        let voters = quorum.iter().flat_map(|quorum| &quorum.voters);
        let mut hosts: BTreeMap<_, _> =
            voters.map(|voter| (voter.id, voter.address.as_deref().map(host_of).unwrap_or_default())).collect();
        hosts.extend(brokers.iter().map(|(id, address)| (*id, host_of(address))));
        let node = |id: &i32| Node {
            id: *id,
            pid: None,
            kafka_address: brokers.get(id).cloned(),
            condition: Condition::default(),
        };
        let runner = program.map(Runner::spawn).transpose().map_err(|error| {
            Failure::could_not_run(
                format!("cannot start a process for the node command: {error}"),
                "Raise `ulimit -u`.",
            )
        })?;
        let (nodes, runner) = (Mutex::new(hosts.keys().map(node).collect()), runner.map(Mutex::new).map(Arc::new));
        Ok(Self { nodes, hosts, quorum: QuorumStatus::new(client()), runner })
    }

    /// Each node's, as the program gets it. It is empty for a controller whose address the cluster does not tell.
    pub(crate) fn hosts(&self) -> &BTreeMap<i32, String> {
        &self.hosts
    }
}

impl Drop for Commanded {
    fn drop(&mut self) {
        self.restore();
    }
}

impl Cluster for Commanded {
    fn kind(&self) -> Kind {
        Kind::External
    }

    fn nodes(&self) -> Vec<Node> {
        self.nodes.lock().clone()
    }

    /// The program returns only once a node has ended.
    fn is_running(&self, id: i32) -> bool {
        self.node(id).is_some_and(|node| !node.condition.is_down)
    }

    fn status(&self, id: i32) -> BoxFuture<'_, Option<NodeStatus>> {
        let healthy = self.nodes().into_iter().filter(|node| node.condition.is_healthy());
        let broker = fastrand::choice(Vec::from_iter(healthy.filter_map(|node| node.kafka_address)));
        Box::pin(async move { self.quorum.of(id, &[broker?]).await })
    }

    fn apply(&self, action: NodeAction, ids: &[i32]) -> BoxFuture<'_, Result<(), NotDone>> {
        let before = self.nodes();
        for node in self.nodes.lock().iter_mut().filter(|node| ids.contains(&node.id)) {
            node.condition = node.condition.after(action);
        }
        let nodes = ids.iter().filter_map(|id| Some((*id, self.hosts.get(id)?.clone()))).collect();
        let (request, runner) = (Request { action, nodes }, self.runner.clone());
        Box::pin(async move {
            let answer = tokio::task::spawn_blocking(move || runner?.lock().ask(&request)).await.ok().flatten();
            let outcome =
                answer.unwrap_or(Err(NotDone::Failed("the process for the node command has ended".to_owned())));
            if matches!(outcome, Err(NotDone::Unsupported(_))) {
                *self.nodes.lock() = before;
            }
            outcome
        })
    }

    fn start_spare(&self, _: Role) -> Result<i32, NotDone> {
        Err(NotDone::Unsupported("a node command cannot add a node".to_owned()))
    }

    /// No step removes a node of the user's.
    fn retire(&self, _: i32) {}

    fn restore(&self) -> Vec<String> {
        self.runner.as_ref().map_or_else(Vec::new, |runner| runner.lock().finish())
    }
}

//! What a local cluster needs to know of the software that its nodes run.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Command;

use chronik_client::Connector;
use chronik_results::Warning;
use futures_util::future::BoxFuture;

use super::{Death, NodeLayout, Relays};
use crate::cluster::{Node, NodeStatus, Snapshots, Spec};
use crate::failure::{Failure, Outcome};
use crate::quorum::Listener;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::cluster) enum Readiness {
    Starting,
    /// Every broker serves and knows all the others.
    Serving,
    /// And no replica is behind.
    InSync,
}

pub(in crate::cluster) trait Launcher: Send + Sync {
    fn site(&self) -> &Site;
    /// If the spec lets nodes be cut off.
    fn relays(&self) -> Option<&Relays>;
    /// Its name and version.
    fn software(&self) -> (&'static str, Option<String>);
    /// For a process that does not outlive this one. Its output goes to the node's log.
    fn command(&self, node: &NodeLayout) -> Outcome<Command>;
    /// What to try if a node does not start, and gives no remedy itself.
    fn remedy(&self) -> Option<&'static str>;
    /// Why a node ended, from the end of what its process logged.
    fn last_error(&self, log_tail: &str) -> Option<Death>;
    /// Of the nodes that the cluster begins with.
    fn readiness(&self) -> BoxFuture<'_, Readiness>;
    fn metrics_address(&self, node: &NodeLayout) -> Option<String>;
    /// `nodes` are all that have been started.
    fn status(&self, id: i32, nodes: Vec<Node>) -> BoxFuture<'_, Option<NodeStatus>>;
    fn purge(&self, leader: i32) -> BoxFuture<'_, ()>;

    fn snapshots(&self) -> Vec<(i32, Snapshots)> {
        Vec::new()
    }

    fn controller_listener(&self, _id: i32) -> Option<Listener> {
        None
    }

    fn further_listeners(&self, _id: i32) -> Vec<(String, String)> {
        Vec::new()
    }

    fn ignored_settings(&self) -> BoxFuture<'_, Vec<Warning>> {
        Box::pin(async { Vec::new() })
    }
}

/// A spec, with ports and a folder for each node.
pub(in crate::cluster) struct Site {
    pub(in crate::cluster) spec: Spec,
    /// The spares are last.
    pub(in crate::cluster) nodes: Vec<NodeLayout>,
    pub(in crate::cluster) folder: PathBuf,
    /// For the brokers' Kafka ports.
    pub(in crate::cluster) connector: Connector,
}

impl Site {
    /// The nodes that the cluster begins with.
    pub(in crate::cluster) fn founders(&self) -> &[NodeLayout] {
        &self.nodes[..self.nodes.len() - self.spec.spares.len()]
    }

    /// Those that the layout has given out.
    pub(in crate::cluster) fn ports(&self) -> BTreeSet<u16> {
        self.nodes
            .iter()
            .flat_map(|node| node.kafka_port.into_iter().chain([node.internal_port, node.metrics_port]))
            .collect()
    }

    pub(in crate::cluster) fn broker_addresses(&self) -> Vec<String> {
        self.founders().iter().filter_map(NodeLayout::kafka_address).collect()
    }

    pub(in crate::cluster) fn node(&self, id: i32) -> Option<&NodeLayout> {
        self.nodes.iter().find(|node| node.id == id)
    }

    pub(in crate::cluster) fn node_folder(&self, node: &NodeLayout) -> PathBuf {
        self.folder.join(format!("node-{}", node.id))
    }

    /// The node's `log.dirs`.
    pub(in crate::cluster) fn data_folder(&self, node: &NodeLayout) -> Outcome<String> {
        self.node_folder(node).join("data").into_os_string().into_string().map_err(|_| {
            Failure::bad_input(format!("the path {} is not UTF-8", self.folder.display()), "Choose another --data-dir.")
        })
    }

    pub(in crate::cluster) fn unwritable(&self, error: io::Error) -> Failure {
        let cause = format!("cannot write in {}: {error}", self.folder.display());
        Failure::could_not_run(cause, "Choose another --data-dir.")
    }

    /// Gives the file's path.
    pub(in crate::cluster) fn write_properties(&self, node: &NodeLayout, text: &[u8]) -> Outcome<PathBuf> {
        let (folder, mut options) = (self.node_folder(node), File::options());
        let path = folder.join("node.properties");
        // The settings may hold secrets.
        options.write(true).create(true).truncate(true).mode(0o600);
        let written = fs::create_dir_all(folder).and_then(|()| options.open(&path)?.write_all(text));
        written.map(|()| path).map_err(|error| self.unwritable(error))
    }
}

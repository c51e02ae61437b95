//! Which nodes our broker's cluster has, on which ports, and with which settings.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use chronik_broker::config::Config;
use serde::{Deserialize, Serialize};

use crate::cluster::Spec;
use crate::cluster::spec::FIRST_CONTROLLER_ID;
use crate::failure::{Failure, Outcome};

const FORMAT_VERSION: u32 = 1;
/// Below the ports that the kernel hands to outgoing connections.
const FREE_PORTS: std::ops::Range<u16> = 10_000..32_000;
/// What makes the nodes one cluster.
const OWN_SETTINGS: [&str; 5] = ["node.id", "process.roles", "listeners", "controller.quorum.voters", "log.dirs"];
pub(super) const OVERRIDES: &str = "internal.address.overrides";

/// Refuses bad settings before any node starts. Another build checks its own.
pub(in crate::cluster) fn check_settings(spec: &Spec) -> Outcome {
    let is_own = |name: &str| OWN_SETTINGS.contains(&name) || (spec.can_be_cut && name == OVERRIDES);
    if let Some((name, _)) = spec.settings.iter().find(|(name, _)| is_own(name)) {
        let remedy = "Use --nodes, --controllers and --data-dir, or start each node with `chronik-bench broker`.";
        return Err(Failure::bad_input(format!("a local cluster sets `{name}` itself"), remedy));
    }
    if spec.bin.is_none() {
        Config::new(&spec.settings)?;
    }
    Ok(())
}

pub(super) fn settings_of(
    spec: &Spec,
    layout: &Layout,
    node: &NodeLayout,
    folder: &Path,
) -> Outcome<Vec<(String, String)>> {
    let not_text =
        || Failure::bad_input(format!("the path {} is not UTF-8", folder.display()), "Choose another --data-dir.");
    let data = node.folder(folder).join("data").into_os_string().into_string().map_err(|_| not_text())?;
    let roles = [(node.kafka_port.is_some(), "broker"), (node.is_voter, "controller")];
    let roles: Vec<_> = roles.iter().filter(|(has, _)| *has).map(|(_, role)| *role).collect();
    let kafka = node.kafka_address().map_or_else(String::new, |address| format!("PLAINTEXT://{address},"));
    let listeners =
        format!("{kafka}CONTROLLER://{},METRICS://{}", loopback(node.internal_port), node.metrics_address());
    let voters = layout.nodes.iter().filter(|node| node.is_voter);
    let voters: Vec<_> = voters.map(|voter| format!("{}@{}", voter.id, loopback(voter.internal_port))).collect();
    let own = [node.id.to_string(), roles.join(","), listeners, voters.join(","), data];
    Ok(OWN_SETTINGS.map(str::to_owned).into_iter().zip(own).chain(spec.settings.iter().cloned()).collect())
}

/// One node's roles and ports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeLayout {
    pub(crate) id: i32,
    pub(crate) is_voter: bool,
    /// `None` on a dedicated controller.
    pub(crate) kafka_port: Option<u16>,
    pub(super) internal_port: u16,
    metrics_port: u16,
}

fn loopback(port: u16) -> String {
    format!("127.0.0.1:{port}")
}

impl NodeLayout {
    pub(crate) fn kafka_address(&self) -> Option<String> {
        self.kafka_port.map(loopback)
    }

    pub(crate) fn metrics_address(&self) -> String {
        loopback(self.metrics_port)
    }

    pub(super) fn folder(&self, cluster_folder: &Path) -> PathBuf {
        cluster_folder.join(format!("node-{}", self.id))
    }
}

/// Stored as `layout.json`, so that a cluster comes back on the same ports.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    format_version: u32,
    #[serde(rename = "places")]
    pub(crate) nodes: Vec<NodeLayout>,
}

fn try_bind(port: u16) -> std::io::Result<()> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(drop)
}

impl Layout {
    /// Kafka ports count up from `base_port`, unless that is 0.
    pub(crate) fn new(spec: &Spec, base_port: u16) -> Outcome<Self> {
        let mut taken: BTreeSet<_> = (0..spec.brokers).filter_map(|index| base_port.checked_add(index)).collect();
        let mut free_port = || {
            let found = (0..1000)
                .map(|_| fastrand::u16(FREE_PORTS))
                .find(|port| taken.insert(*port) && try_bind(*port).is_ok());
            found.ok_or_else(|| {
                Failure::could_not_run("found no free port on 127.0.0.1", "Check that the loopback interface is up.")
            })
        };
        let node = |id| {
            let is_broker = id < FIRST_CONTROLLER_ID;
            let (is_voter, kafka_port) =
                (!is_broker || spec.controllers == 0, is_broker.then(&mut free_port).transpose()?);
            Ok(NodeLayout { id, is_voter, kafka_port, internal_port: free_port()?, metrics_port: free_port()? })
        };
        let nodes = spec.ids().into_iter().map(node).collect::<Outcome<_>>()?;
        Self { format_version: FORMAT_VERSION, nodes }.counting_from(base_port)
    }

    /// Moves the Kafka ports, unless `base_port` is 0, and checks that every port is free.
    pub(crate) fn counting_from(mut self, base_port: u16) -> Outcome<Self> {
        let kafka_ports = self.nodes.iter_mut().filter_map(|node| node.kafka_port.as_mut());
        for (port, index) in kafka_ports.zip(0..).filter(|_| base_port > 0) {
            let too_high =
                || Failure::bad_input(format!("ports that count up from {base_port} pass 65535"), "Lower --base-port.");
            *port = base_port.checked_add(index).ok_or_else(too_high)?;
        }
        for node in &self.nodes {
            for port in node.kafka_port.into_iter().chain([node.internal_port, node.metrics_port]) {
                try_bind(port).map_err(|error| {
                    let remedy = "Stop what uses that port, or give another --base-port; 0 takes free ports.";
                    Failure::could_not_run(
                        format!("node {} cannot listen on {}: {error}", node.id, loopback(port)),
                        remedy,
                    )
                })?;
            }
        }
        Ok(self)
    }

    /// How many brokers and dedicated controllers it has.
    pub(crate) fn counts(&self) -> (u16, u16) {
        let brokers = self.nodes.iter().filter(|node| node.kafka_port.is_some()).count();
        (brokers as u16, (self.nodes.len() - brokers) as u16)
    }

    pub(crate) fn from_json(text: &[u8]) -> Result<Self, String> {
        let value: serde_json::Value = serde_json::from_slice(text).map_err(|error| error.to_string())?;
        match value["format_version"].as_u64() {
            Some(version) if version > FORMAT_VERSION.into() => {
                Err(format!("a newer release wrote it, in format {version}"))
            }
            _ => serde_json::from_value(value).map_err(|error| error.to_string()),
        }
    }
}

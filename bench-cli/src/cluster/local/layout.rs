//! Which nodes a local cluster has, and on which ports.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};

use serde::{Deserialize, Serialize};

use crate::cluster::Spec;
use crate::cluster::spec::FIRST_CONTROLLER_ID;
use crate::failure::{Failure, Outcome};

const BUILTIN_FORMAT_VERSION: u32 = 1;
/// A release that knows only our broker refuses it, and so leaves Kafka's data alone.
const KAFKA_FORMAT_VERSION: u32 = 2;
/// Below the ports that the kernel hands to outgoing connections.
const FREE_PORTS: std::ops::Range<u16> = 10_000..32_000;

/// One node's roles and ports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeLayout {
    pub(crate) id: i32,
    pub(crate) is_voter: bool,
    /// `None` on a dedicated controller.
    pub(crate) kafka_port: Option<u16>,
    pub(in crate::cluster) internal_port: u16,
    pub(in crate::cluster) metrics_port: u16,
}

pub(in crate::cluster) fn loopback(port: u16) -> String {
    format!("127.0.0.1:{port}")
}

impl NodeLayout {
    pub(crate) fn kafka_address(&self) -> Option<String> {
        self.kafka_port.map(loopback)
    }

    pub(crate) fn metrics_address(&self) -> String {
        loopback(self.metrics_port)
    }

    /// Its `process.roles`.
    pub(in crate::cluster) fn roles(&self) -> String {
        let roles = [(self.kafka_port.is_some(), "broker"), (self.is_voter, "controller")];
        Vec::from_iter(roles.iter().filter(|(has, _)| *has).map(|(_, role)| *role)).join(",")
    }
}

/// Stored as `layout.json`, so that a cluster comes back on the same ports.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    format_version: u32,
    #[serde(rename = "places")]
    pub(crate) nodes: Vec<NodeLayout>,
    /// If the nodes are Apache Kafka's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) kafka_cluster_id: Option<String>,
}

fn try_bind(port: u16) -> std::io::Result<()> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(drop)
}

/// One that is not among those `taken`, and then is.
pub(in crate::cluster) fn free_port(taken: &mut BTreeSet<u16>) -> Outcome<u16> {
    let found =
        (0..1000).map(|_| fastrand::u16(FREE_PORTS)).find(|port| taken.insert(*port) && try_bind(*port).is_ok());
    found.ok_or_else(|| {
        Failure::could_not_run("found no free port on 127.0.0.1", "Check that the loopback interface is up.")
    })
}

/// 16 bytes in base64, as Kafka writes its ids. The last digit holds only two bits.
fn random_kafka_id() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(21).chain(['A']).collect()
}

impl Layout {
    /// Kafka ports count up from `base_port`, unless that is 0.
    pub(crate) fn new(spec: &Spec, base_port: u16) -> Outcome<Self> {
        let mut taken: BTreeSet<_> = (0..spec.brokers).filter_map(|index| base_port.checked_add(index)).collect();
        let mut free_port = || free_port(&mut taken);
        let node = |(id, is_voter)| {
            let kafka_port = (id < FIRST_CONTROLLER_ID).then(&mut free_port).transpose()?;
            Ok(NodeLayout { id, is_voter, kafka_port, internal_port: free_port()?, metrics_port: free_port()? })
        };
        let nodes = spec.members().into_iter().map(node).collect::<Outcome<_>>()?;
        let format_version = if spec.kafka.is_some() { KAFKA_FORMAT_VERSION } else { BUILTIN_FORMAT_VERSION };
        let kafka_cluster_id = spec.kafka.as_ref().map(|_| random_kafka_id());
        Self { format_version, nodes, kafka_cluster_id }.counting_from(base_port)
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
            Some(version) if version > KAFKA_FORMAT_VERSION.into() => {
                Err(format!("a newer release wrote it, in format {version}"))
            }
            _ => serde_json::from_value(value).map_err(|error| error.to_string()),
        }
    }
}

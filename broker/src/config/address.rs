//! Addresses in settings, and lists of nodes.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::ConfigError;
use super::settings::Settings;
use crate::ids::NodeId;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    pub(crate) fn loopback(port: u16) -> Self {
        Self { host: "127.0.0.1".to_owned(), port }
    }

    /// An empty host means every interface, as in Kafka.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.trim().rsplit_once(':')?;
        let host = host.trim_matches(['[', ']']);
        Some(Self { host: if host.is_empty() { "0.0.0.0" } else { host }.to_owned(), port: port.parse().ok()? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

pub(super) fn nodes(settings: &Settings, name: &str) -> Result<BTreeMap<NodeId, Address>, ConfigError> {
    let mut nodes = BTreeMap::new();
    for item in settings.list(name) {
        let node = item.split_once('@').and_then(|(id, address)| {
            Some((NodeId(id.trim().parse().ok().filter(|id| *id >= 0)?), Address::parse(address)?))
        });
        if node.is_none_or(|(id, address)| nodes.insert(id, address).is_some()) {
            return Err(settings.invalid(name, "each node once, as in `1@127.0.0.1:9192,2@127.0.0.1:9193`"));
        }
    }
    Ok(nodes)
}

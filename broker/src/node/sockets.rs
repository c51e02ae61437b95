//! Binds a node's listeners, and finds the addresses under which others reach them.

use std::collections::BTreeMap;
use std::net::TcpListener;

use super::NodeError;
use crate::config::{Address, Config, Listener, PLAINTEXT};

pub(super) struct Bound {
    pub(super) socket: TcpListener,
    pub(super) advertised: Address,
}

pub(super) fn listen(listener: &Listener) -> Result<Bound, NodeError> {
    let address = &listener.address;
    let bind = || {
        let socket = TcpListener::bind((address.host.as_str(), address.port))?;
        socket.set_nonblocking(true)?;
        rustix::net::listen(&socket, i32::MAX)?;
        let bound = socket.local_addr()?;
        if let Some(lack) = listener.lacks().filter(|_| !bound.ip().is_loopback()) {
            tracing::warn!("listening on {bound} without {lack}");
        }
        let host = match bound.ip().is_unspecified() {
            true => rustix::system::uname().nodename().to_string_lossy().into_owned(),
            false => address.host.clone(),
        };
        Ok(Bound { socket, advertised: listener.advertised.clone().unwrap_or(Address { host, port: bound.port() }) })
    };
    bind().map_err(|cause| NodeError::Listen { address: address.to_string(), cause })
}

/// In the order of the settings. A dedicated controller has none.
pub(super) fn listen_for_clients(config: &Config) -> Result<Vec<Bound>, NodeError> {
    config.listeners.clients.iter().filter(|_| config.is_broker).map(|listener| listen(listener)).collect()
}

/// What the metadata has to be told beyond a registration, which stands for one listener called `PLAINTEXT`.
pub(super) fn named_addresses(config: &Config, bound: &[Bound]) -> Option<BTreeMap<String, Address>> {
    let each = config.listeners.clients.iter().zip(bound);
    let all = BTreeMap::from_iter(each.map(|(listener, bound)| (listener.name.clone(), bound.advertised.clone())));
    all.keys().any(|name| name != PLAINTEXT).then_some(all)
}

//! A relay on each link between two nodes, so that links can be cut without root.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::failure::{Failure, Outcome};
use crate::threads;

const BUFFER_BYTES: usize = 64 << 10;

/// Each as its two nodes, the lower id first.
type Cut = BTreeSet<(i32, i32)>;

/// A way to one of a node's ports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::cluster) struct Route {
    /// `None` is for all nodes, each of which names itself in the client id of its first Kafka request.
    pub(in crate::cluster) from: Option<i32>,
    pub(in crate::cluster) to: i32,
    pub(in crate::cluster) port: u16,
}

/// Dropping it ends the relays.
pub(in crate::cluster) struct Relays {
    ports: BTreeMap<Route, u16>,
    cut: watch::Sender<Cut>,
}

/// One connection's two nodes.
#[derive(Clone)]
struct Link {
    ends: (i32, i32),
    cut: watch::Receiver<Cut>,
}

/// Kafka's nodes call themselves `raft-client-3`, `broker-3-fetcher-0` or just `3`.
fn caller_in(client_id: &str) -> Option<i32> {
    client_id.split('-').find_map(|word| word.parse().ok())
}

/// Reads a request's header as far as its client id. Gives those bytes, and the node that they name.
async fn read_caller(stream: &mut TcpStream) -> io::Result<(Vec<u8>, Option<i32>)> {
    // The length, the API's key and version, the correlation id, and the client id's length.
    let mut fixed = [0; 14];
    stream.read_exact(&mut fixed).await?;
    let mut client_id = vec![0; i16::from_be_bytes([fixed[12], fixed[13]]).max(0) as usize];
    stream.read_exact(&mut client_id).await?;
    Ok(([&fixed[..], &client_id].concat(), caller_in(&String::from_utf8_lossy(&client_id))))
}

async fn relay(route: Route, cut: watch::Receiver<Cut>, mut near: TcpStream) -> io::Result<()> {
    let (read, from) = if route.from.is_some() { (Vec::new(), route.from) } else { read_caller(&mut near).await? };
    // What is not a node is never cut off, as a node is not from itself.
    let from = from.unwrap_or(route.to);
    Link { ends: (from.min(route.to), from.max(route.to)), cut }.relay(near, &read, route.port).await
}

async fn serve(route: Route, cut: watch::Receiver<Cut>, socket: std::net::TcpListener) -> io::Result<()> {
    let socket = TcpListener::from_std(socket)?;
    loop {
        match socket.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(relay(route, cut.clone(), stream))),
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}

impl Link {
    async fn whole(&mut self) -> io::Result<()> {
        self.cut.wait_for(|cut| !cut.contains(&self.ends)).await.map(drop).map_err(io::Error::other)
    }

    /// While the link is cut, bytes wait, as they do behind a dead switch.
    async fn carry(mut self, mut from: OwnedReadHalf, mut to: OwnedWriteHalf) -> io::Result<()> {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let read = from.read(&mut buffer).await;
            self.whole().await?;
            match read? {
                0 => return Ok(()),
                count => to.write_all(&buffer[..count]).await?,
            }
        }
    }

    /// `read` has been taken from `near` already.
    async fn relay(mut self, mut near: TcpStream, read: &[u8], port: u16) -> io::Result<()> {
        // A connection that is made while the link is cut never gets through.
        if self.cut.borrow().contains(&self.ends) {
            let mut nowhere = tokio::io::sink();
            return tokio::select! {
                swallowed = tokio::io::copy(&mut near, &mut nowhere) => swallowed.map(drop),
                healed = self.whole() => healed,
            };
        }
        let mut far = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        far.write_all(read).await?;
        let ((near_in, near_out), (far_in, far_out)) = (near.into_split(), far.into_split());
        tokio::try_join!(self.clone().carry(near_in, far_out), self.carry(far_in, near_out)).map(drop)
    }
}

impl Relays {
    pub(in crate::cluster) fn start(routes: Vec<Route>) -> Outcome<Self> {
        let (cut, mut ports, mut relays) = (watch::Sender::default(), BTreeMap::new(), Vec::new());
        let bind = || {
            let socket = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            socket.set_nonblocking(true)?;
            io::Result::Ok((socket.local_addr()?.port(), socket))
        };
        for route in routes {
            let (port, socket) = bind().map_err(|error| {
                Failure::could_not_run(
                    format!("cannot relay a link: {error}"),
                    "Raise `ulimit -n`, or use fewer nodes.",
                )
            })?;
            ports.insert(route, port);
            relays.push(serve(route, cut.subscribe(), socket));
        }
        let mut alive = cut.subscribe();
        threads::in_background("links", async move {
            relays.into_iter().for_each(|relay| drop(tokio::spawn(relay)));
            while alive.changed().await.is_ok() {}
        })?;
        Ok(Self { ports, cut })
    }

    /// Where the relay for one of its routes listens.
    pub(in crate::cluster) fn port(&self, route: Route) -> u16 {
        self.ports[&route]
    }

    /// Parts `group` from all other nodes.
    pub(super) fn cut(&self, group: &[i32]) {
        let others = self.ports.keys().map(|route| route.to).filter(|id| !group.contains(id));
        let crossing = others.flat_map(|other| group.iter().map(move |id| (other.min(*id), other.max(*id))));
        self.cut.send_modify(|cut| cut.extend(crossing));
    }

    /// Heals the links of `group`, but for those to nodes that are `still_cut`.
    pub(super) fn heal(&self, group: &[i32], still_cut: &[i32]) {
        let stays = |id: &i32| still_cut.contains(id);
        self.cut.send_modify(|cut| {
            *cut = cut
                .iter()
                .filter(|(a, b)| stays(a) || stays(b) || !(group.contains(a) || group.contains(b)))
                .copied()
                .collect();
        });
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_node_is_known_by_each_of_its_client_ids() {
        for id in ["raft-client-3", "broker-3-fetcher-0", "3", "broker-3-txn-marker-sender"] {
            assert_eq!(super::caller_in(id), Some(3), "{id}");
        }
        assert_eq!(super::caller_in("chronik-bench"), None);
    }
}

//! A relay on each link between two nodes, so that links can be cut without root.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::layout::NodeLayout;
use crate::failure::{Failure, Outcome};
use crate::threads;

const BUFFER_BYTES: usize = 64 << 10;

/// Each as its two nodes, the lower id first.
type Cut = BTreeSet<(i32, i32)>;

/// Dropping it ends the relays.
pub(super) struct Relays {
    /// By the node that dials, and the node that it means.
    ports: BTreeMap<(i32, i32), u16>,
    cut: watch::Sender<Cut>,
}

#[derive(Clone)]
struct Link {
    ends: (i32, i32),
    target_port: u16,
    cut: watch::Receiver<Cut>,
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

    async fn relay(mut self, mut near: TcpStream) -> io::Result<()> {
        // A connection that is made while the link is cut never gets through.
        if self.cut.borrow().contains(&self.ends) {
            let mut nowhere = tokio::io::sink();
            return tokio::select! {
                swallowed = tokio::io::copy(&mut near, &mut nowhere) => swallowed.map(drop),
                healed = self.whole() => healed,
            };
        }
        let far = TcpStream::connect((Ipv4Addr::LOCALHOST, self.target_port)).await?;
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let ((near_in, near_out), (far_in, far_out)) = (near.into_split(), far.into_split());
        tokio::try_join!(self.clone().carry(near_in, far_out), self.carry(far_in, near_out)).map(drop)
    }

    async fn serve(self, socket: std::net::TcpListener) -> io::Result<()> {
        let socket = TcpListener::from_std(socket)?;
        loop {
            match socket.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(self.clone().relay(stream))),
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    }
}

impl Relays {
    pub(super) fn start(nodes: &[NodeLayout]) -> Outcome<Self> {
        let (cut, mut ports, mut relays) = (watch::Sender::default(), BTreeMap::new(), Vec::new());
        let bind = || {
            let socket = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            socket.set_nonblocking(true)?;
            io::Result::Ok((socket.local_addr()?.port(), socket))
        };
        for (from, to) in nodes.iter().flat_map(|from| nodes.iter().map(move |to| (from.id, to))) {
            if from != to.id {
                let (port, socket) = bind().map_err(|error| {
                    Failure::could_not_run(
                        format!("cannot relay a link: {error}"),
                        "Raise `ulimit -n`, or use fewer nodes.",
                    )
                })?;
                ports.insert((from, to.id), port);
                let ends = (from.min(to.id), from.max(to.id));
                relays.push((Link { ends, target_port: to.internal_port, cut: cut.subscribe() }, socket));
            }
        }
        let mut alive = cut.subscribe();
        threads::in_background("links", async move {
            relays.into_iter().for_each(|(link, socket)| drop(tokio::spawn(link.serve(socket))));
            while alive.changed().await.is_ok() {}
        })?;
        Ok(Self { ports, cut })
    }

    /// The node's `internal.address.overrides`.
    pub(super) fn overrides_of(&self, id: i32) -> String {
        let own = self.ports.iter().filter(|((from, _), _)| *from == id);
        own.map(|((_, to), port)| format!("{to}@127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
    }

    /// Parts `group` from all other nodes.
    pub(super) fn cut(&self, group: &[i32]) {
        let crossing = self.ports.keys().filter(|(a, b)| a < b && group.contains(a) != group.contains(b));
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

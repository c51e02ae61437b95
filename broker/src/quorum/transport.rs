//! The internal protocol between nodes: a handshake that says what a connection is for, then
//! requests and responses in frames, one at a time.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use chronik_wire::frame::{self, Frames};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use uuid::Uuid;

use super::control::{ControllerRequest, ControllerResponse};
use super::messages::{Append, Appended, Ballot, Candidacy, Transfer, TransferRefused, Voted};
use super::policy::Purger;
use super::types::Member;
use crate::config::{Address, Config};
use crate::file_format::{self, Signature, damaged};
use crate::ids::{BrokerEpoch, NodeId};
use crate::metadata::Refusal;
use crate::security::{NodeTls, Stream};

/// Its first byte is the version of the whole internal protocol.
const SIGNATURE: &Signature = b"\x01CHRONIP";
const MAX_HANDSHAKE_BYTES: u32 = 1024;
pub(super) const MAX_FRAME_BYTES: usize = 256 << 20;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// Raft messages for the member with this id, and for no other that has its address.
    Raft(u64),
    Control,
    /// The sender, in this broker epoch, follows partitions that the receiver leads.
    Replication(BrokerEpoch),
    /// Between transaction coordinators and partition leaders.
    Transactions,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Handshake {
    pub(super) from: NodeId,
    pub(super) to: NodeId,
    pub(super) cluster_id: Option<Uuid>,
    pub(super) purpose: Purpose,
}

impl Handshake {
    /// Reads not a byte more, so that the connection can be handed on.
    pub(super) async fn read(stream: &mut Stream) -> io::Result<Self> {
        let mut bytes = vec![0; stream.read_u32().await?.min(MAX_HANDSHAKE_BYTES) as usize];
        stream.read_exact(&mut bytes).await?;
        file_format::unseal(SIGNATURE, &[file_format::decode], &bytes)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Append(Append),
    Vote(Candidacy),
    PreVote(Candidacy),
    TransferLeader(Transfer),
    SnapshotBegin,
    SnapshotChunk(Bytes),
    /// Installs the chunks that came on this connection.
    SnapshotEnd(Ballot),
    /// May the sender, whose directory is new, take its founding Raft id? Any node answers.
    MayFound,
    /// For the active controller.
    Controller(ControllerRequest),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Response {
    Append(Appended),
    Vote(Voted),
    TransferLeader(Result<(), TransferRefused>),
    SnapshotChunk,
    Snapshot(Ballot),
    MayFound(bool),
    Controller(Result<ControllerResponse, Refusal>),
    /// This is not the active controller. The leader is named, if it is another node.
    Elsewhere(Option<Member>),
}

/// Decodes the bytes as each thing that a peer may send, and gives the records that they held.
#[cfg(feature = "rigs")]
pub(crate) fn decode_any(bytes: &[u8]) -> Vec<crate::metadata::Record> {
    let _ = (file_format::decode::<Handshake>(bytes), file_format::decode::<Response>(bytes));
    match file_format::decode(bytes) {
        Ok(Request::Append(append)) => drop(append.load()),
        Ok(Request::TransferLeader(transfer)) => drop(transfer.load()),
        Ok(Request::SnapshotEnd(ballot)) => drop(ballot.load()),
        _ => {}
    }
    file_format::decode(bytes).unwrap_or_default()
}

/// Opens connections to other nodes, in this node's name.
#[derive(Debug, Clone)]
pub(super) struct Dialer {
    pub(super) config: Arc<Config>,
    pub(super) tls: Option<Arc<NodeTls>>,
    pub(super) cluster_id: Arc<OnceLock<Uuid>>,
    /// Is told of each snapshot that is sent.
    pub(super) purger: Arc<Mutex<Purger>>,
}

impl Dialer {
    pub(super) async fn dial(&self, to: NodeId, advertised: &Address, purpose: Purpose) -> io::Result<Stream> {
        let Address { host, port } = self.config.route_to(to, advertised);
        let socket = TcpStream::connect((host.as_str(), port)).await?;
        socket.set_nodelay(true)?;
        let mut stream = match &self.tls {
            Some(tls) => tls.connect(socket, &host).await.inspect_err(|error| tls.warn_of(to, error))?,
            None => Stream::Plain(socket),
        };
        let handshake =
            Handshake { from: self.config.node_id, to, cluster_id: self.cluster_id.get().copied(), purpose };
        let (sealed, mut out) = (file_format::seal(SIGNATURE, &handshake)?, Vec::new());
        frame::write(&mut out, |out| out.extend_from_slice(&sealed));
        stream.send(&out).await?;
        Ok(stream)
    }
}

pub(crate) struct FramedStream {
    stream: Stream,
    frames: Frames,
    /// The size of the last message.
    pub(super) received_bytes: usize,
}

impl FramedStream {
    pub(crate) fn new(stream: Stream) -> Self {
        Self { stream, frames: Frames::new(MAX_FRAME_BYTES), received_bytes: 0 }
    }

    pub(crate) async fn send(&mut self, message: &(impl Serialize + Sync)) -> io::Result<()> {
        let mut out = Vec::new();
        frame::write(&mut out, |out| postcard::to_io(message, out).map(drop)).map_err(io::Error::other)?;
        self.stream.send(&out).await
    }

    pub(crate) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let frame = self.frames.next(&mut self.stream).await?;
        self.received_bytes = frame.len();
        postcard::from_bytes(&frame).map_err(damaged)
    }
}

/// Calls one node, connecting when it has to.
pub(super) struct Peer {
    pub(super) dialer: Dialer,
    pub(super) node: NodeId,
    pub(super) address: Address,
    pub(super) purpose: Purpose,
    framed: Option<FramedStream>,
}

impl Peer {
    pub(super) fn new(dialer: Dialer, node: NodeId, address: Address, purpose: Purpose) -> Self {
        Self { dialer, node, address, purpose, framed: None }
    }

    /// Safe to cancel: a connection is kept only after a whole exchange.
    pub(super) async fn call(&mut self, request: &Request, limit: Duration) -> io::Result<Response> {
        let exchange = async {
            let mut framed = match self.framed.take() {
                Some(framed) => framed,
                None => FramedStream::new(self.dialer.dial(self.node, &self.address, self.purpose).await?),
            };
            framed.send(request).await?;
            let response = framed.receive().await?;
            self.framed = Some(framed);
            Ok(response)
        };
        timeout(limit, exchange).await?
    }
}

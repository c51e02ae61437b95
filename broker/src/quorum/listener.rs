//! The internal listener: answers Raft and control requests, and hands connections for replication and
//! transactions to the data plane.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::VoteResponse;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{SetOnce, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::joining::founding_id;
use super::messages::Appended;
use super::snapshot::Replayed;
use super::state_machine::StateMachine;
use super::transport::{Dialer, FramedStream, Handshake, MAX_FRAME_BYTES, Purpose, Request, Response};
use super::types::Types;
use super::{DataConnection, Quorum};
use crate::accept::accept;
use crate::file_format::damaged;
use crate::ids::NodeId;
use crate::security::Stream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Callers reconnect when they need to, so a connection that lost its peer does not stay.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) struct Listener {
    pub(super) own: Dialer,
    pub(super) machine: StateMachine,
    /// Set once Raft runs. The listener starts sooner, because new nodes ask each other first.
    pub(super) quorum: SetOnce<Quorum>,
    pub(super) data_plane: mpsc::Sender<DataConnection>,
}

/// Done on arrival, because the answer may wait for the disk.
fn note(quorum: &Quorum, from: NodeId, request: &Request, bytes: usize) {
    let carries_data = match request {
        Request::Append(append) => {
            if append.leader.term >= quorum.term() {
                quorum.0.timer.lock().heard(from, Instant::now());
            }
            !append.entries.is_empty()
        }
        request => matches!(request, Request::SnapshotChunk(_)),
    };
    quorum.0.received_bytes.fetch_add(if carries_data { bytes as u64 } else { 0 }, Relaxed);
}

impl Listener {
    pub(super) async fn run(self: Arc<Self>, socket: TcpListener) {
        loop {
            let (stream, listener) = (accept(&socket).await, Arc::clone(&self));
            tokio::spawn(async move {
                match listener.serve(stream).await {
                    Err(error) if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::Unsupported) => {
                        tracing::warn!("closed an internal connection: {error}");
                    }
                    _ => {}
                }
            });
        }
    }

    async fn serve(&self, socket: TcpStream) -> io::Result<()> {
        let mut stream = match &self.own.tls {
            Some(tls) => timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await??,
            None => Stream::Plain(socket),
        };
        let handshake = timeout(HANDSHAKE_TIMEOUT, Handshake::read(&mut stream)).await??;
        if handshake.to != self.own.config.node_id {
            return Err(damaged(format!(
                "node {} takes this address for that of node {}",
                handshake.from, handshake.to
            )));
        }
        if handshake.cluster_id.zip(self.own.cluster_id.get()).is_some_and(|(theirs, ours)| theirs != *ours) {
            return Err(damaged(format!("node {} belongs to another cluster", handshake.from)));
        }
        match handshake.purpose {
            Purpose::Replication(broker_epoch) => {
                let connection = DataConnection::Follower { stream, follower: handshake.from, broker_epoch };
                return self.data_plane.try_send(connection).map_err(io::Error::other);
            }
            Purpose::Transactions => {
                return self.data_plane.try_send(DataConnection::Transactions(stream)).map_err(io::Error::other);
            }
            // The member that had this address lost its disk, and this one must not speak for it.
            Purpose::Raft(raft_id) if raft_id != self.quorum.wait().await.0.raft_id => return Ok(()),
            Purpose::Raft(_) | Purpose::Control => {}
        }
        let (mut framed, mut snapshot) = (FramedStream::new(stream), Vec::new());
        loop {
            let response = match timeout(IDLE_TIMEOUT, framed.receive()).await?? {
                Request::MayFound => {
                    Response::MayFound(self.machine.awaits_founder(handshake.from, founding_id(handshake.from)))
                }
                request => {
                    let quorum = self.quorum.wait().await;
                    note(quorum, handshake.from, &request, framed.received_bytes);
                    self.answer(quorum, request, &mut snapshot).await?
                }
            };
            framed.send(&response).await?;
        }
    }

    async fn answer(&self, quorum: &Quorum, request: Request, snapshot: &mut Vec<u8>) -> io::Result<Response> {
        let raft = &quorum.0.raft;
        let voted = |response: VoteResponse<Types>| {
            if response.vote_granted {
                quorum.0.timer.lock().give_way(Instant::now());
            }
            Response::Vote(response.into())
        };
        let own_vote = || raft.server_metrics().borrow_watched().vote;
        Ok(match request {
            Request::Append(append) => {
                let bounds = append.bounds();
                let result = raft.append_entries(append.load()?).await.map_err(io::Error::other)?;
                Response::Append(Appended::of(result, bounds))
            }
            Request::Vote(asked) => voted(raft.vote(asked.load(own_vote())?).await.map_err(io::Error::other)?),
            Request::PreVote(asked) => voted(raft.pre_vote(asked.load(own_vote())?).await.map_err(io::Error::other)?),
            Request::TransferLeader(transfer) => {
                let outcome = raft.handle_transfer_leader(transfer.load()?).await.map_err(io::Error::other)?;
                Response::TransferLeader(outcome.map_err(Into::into))
            }
            Request::SnapshotBegin => {
                snapshot.clear();
                Response::SnapshotChunk
            }
            Request::SnapshotChunk(chunk) if snapshot.len() < MAX_FRAME_BYTES => {
                snapshot.extend_from_slice(&chunk);
                Response::SnapshotChunk
            }
            Request::SnapshotEnd(vote) => {
                let bytes = std::mem::take(snapshot);
                let replayed = spawn_blocking(move || Replayed::decode(&bytes)).await??;
                if self.own.cluster_id.get().is_some_and(|ours| replayed.image.cluster_id != Some(*ours)) {
                    return Err(damaged("the snapshot is of another cluster"));
                }
                let installed = raft.install_full_snapshot(vote.load()?, replayed.into_snapshot()).await;
                Response::Snapshot(installed.map_err(io::Error::other)?.vote.into())
            }
            Request::Controller(ask) => match quorum.0.controller.ask(ask).await {
                Err(refusal) if refusal.is(ResponseError::NotController) => {
                    Response::Elsewhere(quorum.leader().filter(|leader| leader.node != self.own.config.node_id))
                }
                outcome => Response::Controller(outcome),
            },
            Request::SnapshotChunk(_) | Request::MayFound => return Err(damaged("the request is out of place")),
        })
    }
}

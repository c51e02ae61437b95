//! openraft's network: its calls to other members, each with a deadline.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::network::v2::RaftNetworkV2;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::{OptionalSend, RaftNetworkFactory};
use tokio::task::spawn_blocking;

use super::messages::Append;
use super::snapshot::{Replayed, Snapshot};
use super::transport::{Dialer, Peer, Purpose, Request, Response};
use super::types::{Member, Types, Vote};
use crate::file_format::damaged;

const SNAPSHOT_CHUNK_BYTES: usize = 1 << 20;
/// For calls that wait for the other node's disk. openraft would allow one heartbeat interval,
/// and a busy disk would then be sent the same entries again and again.
const DISK_TIMEOUT: Duration = Duration::from_secs(5);

/// Calls a peer, and expects one kind of response.
macro_rules! call {
    ($peer:expr, $request:expr, $limit:expr, $expected:pat => $value:expr) => {
        match $peer.call(&$request, $limit).await {
            Ok($expected) => $value,
            Ok(_) => Err(damaged("the response is of the wrong kind")),
            Err(error) => Err(error),
        }
        .map_err(|error: io::Error| Unreachable::<Types>::new(&error))
    };
}

impl RaftNetworkFactory<Types> for Dialer {
    type Network = Peer;

    async fn new_client(&mut self, raft_id: u64, member: &Member) -> Peer {
        Peer::new(self.clone(), member.node, member.address.clone(), Purpose::Raft(raft_id))
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Replayed;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let (append, limit) = (Append::from(request), option.hard_ttl().max(DISK_TIMEOUT));
        let bounds = append.bounds();
        Ok(call!(self, Request::Append(append), limit, Response::Append(response) => response.load(bounds))?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(call!(self, Request::Vote(request.into()), option.hard_ttl(), Response::Vote(voted) => voted.load())?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(call!(self, Request::PreVote(request.into()), option.hard_ttl(), Response::Vote(voted) => voted.load())?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        option: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = Request::TransferLeader(request.into());
        let outcome = call!(self, request, option.hard_ttl(), Response::TransferLeader(outcome) => {
            outcome.map_or_else(|refused| refused.load(), |()| Ok(Ok(())))
        });
        Ok(outcome?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + OptionalSend + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let send = async {
            // openraft tries again and again while a follower is away, so first see that it is there.
            call!(self, Request::SnapshotBegin, DISK_TIMEOUT, Response::SnapshotChunk => Ok(()))?;
            let index = snapshot.meta.last_log_id.map_or(0, |id| id.index);
            let unsent = |error: io::Error| Unreachable::<Types>::new(&error);
            if !matches!(self.purpose, Purpose::Raft(id) if self.dialer.purger.lock().may_send(id, index)) {
                return Err(unsent(io::Error::other("the log has moved past this snapshot")));
            }
            let encoded = spawn_blocking(move || snapshot.snapshot.encode()).await.map_err(io::Error::from);
            for chunk in encoded.flatten().map_err(unsent)?.chunks(SNAPSHOT_CHUNK_BYTES).map(Bytes::copy_from_slice) {
                call!(self, Request::SnapshotChunk(chunk), DISK_TIMEOUT, Response::SnapshotChunk => Ok(()))?;
            }
            let end = Request::SnapshotEnd(vote.into());
            call!(self, end, 6 * DISK_TIMEOUT, Response::Snapshot(vote) => vote.load().map(SnapshotResponse::new))
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            response = send => Ok(response?),
        }
    }
}

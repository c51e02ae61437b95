//! What coordinators and partition leaders ask of each other, on the internal listener.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::{PAUSE, TransactionCoordinator, WRITE_TIMEOUT};
use crate::ids::{NodeId, PartitionId, Serial};
use crate::metadata::{Image, TRANSACTIONS_TOPIC};
use crate::quorum::{FramedStream, Purpose, Quorum};
use crate::replica::partition_for;
use crate::security::Stream;
use crate::transaction::{Ending, ProducerEpoch};

/// To each other node. Each carries one request at a time.
const MAX_CONNECTIONS: usize = 64;
/// A producer's connection waits for this, so a coordinator that stands still is soon given up.
const VOUCH_TIMEOUT: Duration = Duration::from_millis(500);
const VOUCH_RETRY_TIME: Duration = Duration::from_secs(2);
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// Encoded by position: only add variants, at the end.
#[derive(Debug, Serialize, Deserialize)]
enum Request {
    Vouch { id: String, producer: ProducerEpoch, partitions: Vec<PartitionId> },
    WriteMarkers { ending: Ending, partitions: Vec<PartitionId> },
}

/// For each partition, Kafka's error code or the transaction's serial.
type Response = Vec<Result<Serial, i16>>;

struct Pool {
    idle: Mutex<Vec<FramedStream>>,
    room: Semaphore,
}

pub(super) struct Peers {
    quorum: Quorum,
    pools: Mutex<HashMap<NodeId, Arc<Pool>>>,
}

impl Peers {
    pub(super) fn new(quorum: Quorum) -> Self {
        Self { quorum, pools: Mutex::default() }
    }

    async fn exchange(&self, image: &Image, node: NodeId, request: &Request) -> io::Result<Response> {
        let new = || Arc::new(Pool { idle: Mutex::default(), room: Semaphore::new(MAX_CONNECTIONS) });
        let pool = Arc::clone(self.pools.lock().entry(node).or_insert_with(new));
        let _room = pool.room.acquire().await;
        let idle = pool.idle.lock().pop();
        let mut stream = match idle {
            Some(stream) => stream,
            None => {
                let address = &image.node(node).ok_or(io::ErrorKind::NotFound)?.registration.internal;
                FramedStream::new(self.quorum.dial(node, address, Purpose::Transactions).await?)
            }
        };
        let response = async {
            stream.send(request).await?;
            stream.receive().await
        };
        // The others are most likely closed too.
        let response = response.await.inspect_err(|_| pool.idle.lock().clear())?;
        pool.idle.lock().push(stream);
        Ok(response)
    }

    /// `None` if the node did not answer.
    async fn ask(
        &self,
        image: &Image,
        node: NodeId,
        request: Request,
        limit: Duration,
    ) -> Option<Vec<Result<Serial, ResponseError>>> {
        let (Request::Vouch { partitions, .. } | Request::WriteMarkers { partitions, .. }) = &request;
        let response = timeout(limit, self.exchange(image, node, &request)).await.ok()?.ok()?;
        let named = |code| ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError);
        (response.len() == partitions.len())
            .then(|| response.into_iter().map(|outcome| outcome.map_err(named)).collect())
    }

    pub(super) async fn write_markers(
        &self,
        image: &Image,
        leader: NodeId,
        ending: Ending,
        partitions: &[PartitionId],
    ) -> Option<Vec<Result<(), ResponseError>>> {
        let request = Request::WriteMarkers { ending, partitions: partitions.to_vec() };
        let outcomes = self.ask(image, leader, request, WRITE_TIMEOUT).await?;
        Some(outcomes.into_iter().map(|outcome| outcome.map(drop)).collect())
    }
}

impl TransactionCoordinator {
    /// Asks the id's coordinator, wherever it is, in which transaction the producer may begin to write to each partition.
    /// An error is `CoordinatorNotAvailable` unless the coordinator has refused. A failover is waited for, because
    /// the producer's next batch could overtake one that was turned away.
    pub(crate) async fn vouch(
        &self,
        id: &str,
        producer: ProducerEpoch,
        partitions: &[PartitionId],
    ) -> Vec<Result<Serial, ResponseError>> {
        let began = Instant::now();
        loop {
            let outcomes = self.ask_coordinator(id, producer, partitions.to_vec()).await;
            if outcomes.first() != Some(&Err(ResponseError::CoordinatorNotAvailable))
                || began.elapsed() > VOUCH_RETRY_TIME
            {
                return outcomes;
            }
            sleep(PAUSE).await;
        }
    }

    async fn ask_coordinator(
        &self,
        id: &str,
        producer: ProducerEpoch,
        partitions: Vec<PartitionId>,
    ) -> Vec<Result<Serial, ResponseError>> {
        let (image, count) = (self.replicas.image(), partitions.len());
        let outcomes = match partition_for(&image, TRANSACTIONS_TOPIC, id).and_then(|(_, state)| state.leader) {
            Some(node) if node == self.config.node_id => Some(self.vouch_here(id, producer, &partitions)),
            Some(node) => {
                self.peers
                    .ask(&image, node, Request::Vouch { id: id.to_owned(), producer, partitions }, VOUCH_TIMEOUT)
                    .await
            }
            None => None,
        };
        let for_writer = |error| match error {
            ResponseError::ProducerFenced => ResponseError::InvalidProducerEpoch,
            ResponseError::NotCoordinator | ResponseError::CoordinatorLoadInProgress => {
                ResponseError::CoordinatorNotAvailable
            }
            other => other,
        };
        let outcomes = outcomes.unwrap_or_else(|| vec![Err(ResponseError::CoordinatorNotAvailable); count]);
        outcomes.into_iter().map(|outcome| outcome.map_err(for_writer)).collect()
    }

    pub(crate) async fn serve_peer(self: Arc<Self>, mut stream: Stream) -> io::Result<()> {
        stream.move_to_this_runtime()?;
        let mut stream = FramedStream::new(stream);
        loop {
            let outcomes = match timeout(IDLE_TIMEOUT, stream.receive()).await?? {
                Request::Vouch { id, producer, partitions } => self.vouch_here(&id, producer, &partitions),
                Request::WriteMarkers { ending, partitions } => {
                    let outcomes = self.write_markers(ending, &partitions).await.into_iter();
                    outcomes.map(|outcome| outcome.map(|()| ending.serial.unwrap_or_default())).collect()
                }
            };
            let response: Response =
                outcomes.into_iter().map(|outcome| outcome.map_err(|error| error.code())).collect();
            stream.send(&response).await?;
        }
    }
}

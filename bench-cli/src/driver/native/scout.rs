//! Asks the cluster what the load's threads need to know, on a thread of its own.

use std::collections::BTreeMap;
use std::io;
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use chronik_wire::batch::Producer;
use chronik_wire::client::Connection;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiKey, InitProducerIdRequest, MetadataRequest, TopicName};
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::runtime::Handle;
use tokio::time::timeout;
use uuid::Uuid;

use crate::driver::Fault;

/// Kept open to each broker.
const IDLE_CONNECTIONS: usize = 4;

/// Where a topic's partitions are, as one broker sees it.
#[derive(Debug, Clone, Default)]
pub(super) struct Routes {
    pub(super) addresses: BTreeMap<i32, String>,
    pub(super) topic_id: Uuid,
    /// By partition: the leader, which is negative if there is none, and its epoch, negative if unknown.
    pub(super) leaders: BTreeMap<i32, (i32, i32)>,
}

struct Shared {
    client_id: String,
    /// Every address at which a broker has been, with the one that last answered in front.
    addresses: Mutex<Vec<String>>,
    idle: Mutex<BTreeMap<String, Vec<Connection>>>,
}

#[derive(Clone)]
pub(super) struct Scout {
    pub(super) runtime: Handle,
    shared: Arc<Shared>,
}

pub(super) fn address(host: &str, port: i32) -> String {
    if host.contains(':') && !host.starts_with('[') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub(super) fn topic_name(topic: &str) -> TopicName {
    TopicName(topic.to_owned().into())
}

pub(super) fn checked(error_code: i16) -> Result<(), Fault> {
    ResponseError::try_from_code(error_code).map_or(Ok(()), |error| Err(error.into()))
}

fn broken(address: &str, error: &io::Error) -> Fault {
    tracing::debug!("{address}: {error}");
    match Errno::from_io_error(error) {
        Some(Errno::MFILE | Errno::NFILE) => Fault::out_of_files(),
        _ => ResponseError::NetworkException.into(),
    }
}

pub(super) async fn within<T>(patience: Duration, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    timeout(patience, work).await.unwrap_or_else(|_| Err(ResponseError::RequestTimedOut.into()))
}

impl Scout {
    pub(super) fn new(runtime: Handle, servers: &str, client_id: &str) -> Self {
        let addresses = Mutex::new(servers.split(',').map(str::to_owned).collect());
        let shared = Shared { client_id: client_id.to_owned(), addresses, idle: Mutex::default() };
        Self { runtime, shared: Arc::new(shared) }
    }

    /// Waits for `work` on the caller's thread.
    pub(super) fn wait_for<T>(
        &self,
        patience: Duration,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        self.runtime.block_on(within(patience, work))
    }

    async fn open(&self, address: &str) -> Result<Connection, Fault> {
        Connection::open_as(address, &self.shared.client_id).await.map_err(|error| broken(address, &error))
    }

    /// A socket for the caller alone, and the newest of `versions` that the broker serves.
    pub(super) async fn dial(
        &self,
        address: &str,
        api: ApiKey,
        versions: RangeInclusive<i16>,
    ) -> Result<(TcpStream, i16), Fault> {
        let connection = self.open(address).await?;
        let version = connection.version_among(api, versions).ok_or(ResponseError::UnsupportedVersion)?;
        Ok((connection.into_socket().map_err(|error| broken(address, &error))?, version))
    }

    pub(super) async fn call<R: Request>(
        &self,
        address: &str,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response, Fault> {
        // An idle connection may have been closed meanwhile. Each try uses one up.
        loop {
            let idle = self.shared.idle.lock().get_mut(address).and_then(Vec::pop);
            let was_idle = idle.is_some();
            let mut connection = match idle {
                Some(connection) => connection,
                None => self.open(address).await?,
            };
            let version = ApiKey::try_from(R::KEY).ok().and_then(|api| connection.version_among(api, versions.clone()));
            match connection.call_at(request, version.ok_or(ResponseError::UnsupportedVersion)?).await {
                Ok(response) => {
                    let mut idle = self.shared.idle.lock();
                    let kept = idle.entry(address.to_owned()).or_default();
                    kept.extend((kept.len() < IDLE_CONNECTIONS).then_some(connection));
                    return Ok(response);
                }
                Err(error) if !was_idle => return Err(broken(address, &error)),
                Err(_) => {}
            }
        }
    }

    /// Tries the known brokers until one answers. One that is slow gets a head start, not the whole wait.
    pub(super) async fn call_any<R: Request>(
        &self,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response, Fault> {
        const HEAD_START: Duration = Duration::from_millis(50);
        let addresses = self.shared.addresses.lock().clone();
        let tries = addresses.iter().zip(0..).map(|(address, turn)| {
            let versions = versions.clone();
            Box::pin(async move {
                if turn > 0 {
                    tokio::time::sleep(HEAD_START * turn).await;
                }
                Ok::<_, Fault>((address, self.call(address, request, versions).await?))
            })
        });
        let ((address, response), _) = futures_util::future::select_ok(tries).await?;
        let mut known = self.shared.addresses.lock();
        known.sort_by_key(|known| known != address);
        Ok(response)
    }

    /// Asks the broker at `from`, or any.
    pub(super) async fn routes(&self, from: Option<&str>, topic: &str) -> Result<Routes, Fault> {
        const VERSIONS: RangeInclusive<i16> = 4..=12;
        let wanted = MetadataRequestTopic::default().with_name(Some(topic_name(topic)));
        let request = MetadataRequest::default().with_topics(Some(vec![wanted])).with_allow_auto_topic_creation(false);
        let response = match from {
            Some(address) => self.call(address, &request, VERSIONS).await?,
            None => self.call_any(&request, VERSIONS).await?,
        };
        let addresses: BTreeMap<_, _> =
            response.brokers.iter().map(|broker| (broker.node_id.0, address(&broker.host, broker.port))).collect();
        let mut known = self.shared.addresses.lock();
        for address in addresses.values() {
            if !known.contains(address) {
                known.push(address.clone());
            }
        }
        let found = response.topics.first().ok_or(ResponseError::UnknownTopicOrPartition)?;
        checked(found.error_code)?;
        let leaders = found.partitions.iter().map(|one| (one.partition_index, (one.leader_id.0, one.leader_epoch)));
        Ok(Routes { addresses, topic_id: found.topic_id, leaders: leaders.collect() })
    }

    /// An identity under which brokers recognise a retry.
    pub(super) async fn producer_id(&self) -> Result<Producer, Fault> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let response = self.call_any(&request, 0..=4).await?;
        checked(response.error_code)?;
        Ok(Producer { id: response.producer_id.0, epoch: response.producer_epoch, base_sequence: 0 })
    }
}

//! Runs one node: takes the directory and the ports, joins the quorum, serves, and stops.

mod metrics;

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, OnceLock};

use metrics::NodeMetrics;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use crate::api::Broker;
use crate::config::{Address, Config};
use crate::data_dir::DataDir;
use crate::ids::{BrokerEpoch, wall_clock_ms};
use crate::log::RealDisk;
use crate::metadata::Registration;
use crate::quorum::{FollowerConnection, Quorum, Setup};
use crate::replica::{self, Replicas};
use crate::server;

const DEFAULT_KAFKA_PORT: u16 = 9092;

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("cannot use the data directory: {0}")]
    DataDir(io::Error),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error("the node stopped: {0}")]
    Stopped(#[from] io::Error),
}

/// Runs a node until `stop` yields or is dropped, or the node cannot go on. Some of its threads
/// last as long as the process, so end the process afterwards.
pub fn run(config: Config, stop: oneshot::Receiver<()>) -> Result<(), NodeError> {
    let mut runtime = match config.network_threads {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = runtime.worker_threads(config.network_threads).thread_name("data").enable_all().build()?;
    let outcome = runtime.block_on(run_node(Arc::new(config), stop));
    runtime.shutdown_background();
    outcome
}

/// A bound socket, and the address under which others reach it.
fn listen(address: &Address, advertised: Option<&Address>) -> Result<(std::net::TcpListener, Address), NodeError> {
    let bind = || {
        let socket = std::net::TcpListener::bind((address.host.as_str(), address.port))?;
        socket.set_nonblocking(true)?;
        rustix::net::listen(&socket, i32::MAX)?;
        let bound = socket.local_addr()?;
        if !bound.ip().is_loopback() {
            tracing::warn!(
                "listening on {bound} without authentication or encryption: whoever reaches it can read and delete data"
            );
        }
        let host = match bound.ip().is_unspecified() {
            true => rustix::system::uname().nodename().to_string_lossy().into_owned(),
            false => address.host.clone(),
        };
        Ok((socket, advertised.cloned().unwrap_or(Address { host, port: bound.port() })))
    };
    bind().map_err(|cause| NodeError::Listen { address: address.to_string(), cause })
}

/// Takes all the file descriptors that the process may have. Logs get a quarter, and clients half.
fn file_allowance() -> usize {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).clamp(64, 65_536) as usize
}

async fn run_node(config: Arc<Config>, stop: oneshot::Receiver<()>) -> Result<(), NodeError> {
    let start_time_ms = wall_clock_ms();
    let (listeners, advertised) = (&config.listeners, &config.advertised);
    let kafka_address = listeners.kafka.clone().unwrap_or(Address::loopback(DEFAULT_KAFKA_PORT));
    let kafka = config.is_broker.then(|| listen(&kafka_address, advertised.kafka.as_ref())).transpose()?;
    let (kafka_socket, kafka) = kafka.unzip();
    let (socket, internal) = listen(&config.internal_listener(), advertised.internal.as_ref())?;
    let (metrics_socket, metrics) =
        listen(listeners.metrics.as_ref().unwrap_or(&Address::loopback(0)), advertised.metrics.as_ref())?;

    let dir = Arc::new(DataDir::open(&config.data_dir, config.node_id).map_err(NodeError::DataDir)?);
    let disk = Arc::new(RealDisk::new(file_allowance() / 4));
    let (followers, arriving) = mpsc::channel(256);
    let setup =
        Setup { config: Arc::clone(&config), dir: Arc::clone(&dir), socket, advertised: internal.clone(), followers };
    let (started, failed) = Quorum::start(setup)?;
    let replicas = Replicas::open(&config, disk, dir.partitions()).map_err(NodeError::DataDir)?;
    let registration = Registration { id: config.node_id, incarnation: Uuid::new_v4(), kafka, internal, metrics };

    let (broker, member) = (OnceLock::new(), OnceLock::new());
    let serve = async {
        // If Raft does not start, `failed` says why.
        let Ok(quorum) = started.await else { return std::future::pending().await };
        let _ = member.set(quorum.clone());
        let node_metrics = Arc::new(NodeMetrics { start_time_ms, quorum: quorum.clone(), serving: OnceLock::new() });
        let scraped = Arc::clone(&node_metrics);
        tokio::spawn(crate::metrics::serve_with(TcpListener::from_std(metrics_socket)?, move || scraped.sample()));

        let broker_epoch = quorum.register(registration.clone()).await;
        let Some((socket, address)) = kafka_socket.zip(registration.kafka.clone()) else {
            let _ = node_metrics.serving.set(None);
            tracing::info!("controller {} is up; metrics at http://{}/metrics", config.node_id, registration.metrics);
            return Ok(quorum.stay_registered(registration).await);
        };
        let broker = broker.get_or_init(|| {
            Arc::new(Broker::new(
                Arc::clone(&config),
                quorum,
                Arc::clone(&replicas),
                broker_epoch,
                file_allowance() / 8,
            ))
        });
        let on_ready = || {
            let _ = node_metrics.serving.set(Some(Arc::clone(broker)));
            tracing::info!(
                "node {} serves Kafka at {address}; metrics at http://{}/metrics",
                config.node_id,
                registration.metrics
            );
        };
        serve_partitions(broker, broker_epoch, TcpListener::from_std(socket)?, arriving, on_ready).await
    };
    tokio::select! {
        Err(error) = serve => return Err(NodeError::Stopped(error)),
        error = failed => return Err(error.unwrap_or_else(|_| io::Error::other("the consensus thread ended")).into()),
        _ = stop => {}
    }
    if let Some(quorum) = member.get() {
        quorum.leave(broker.get().map(|broker| broker.broker_epoch)).await;
    }
    replicas.close()?;
    tracing::info!("node {} has stopped", config.node_id);
    Ok(())
}

/// The data plane. Dropping it stops the heartbeats; open connections go on until the node ends.
async fn serve_partitions(
    broker: &Arc<Broker>,
    broker_epoch: BrokerEpoch,
    socket: TcpListener,
    mut arriving: mpsc::Receiver<FollowerConnection>,
    on_ready: impl FnOnce(),
) -> io::Result<Infallible> {
    let (replicas, quorum, config) = (&broker.replicas, &broker.quorum, &broker.config);
    tokio::spawn(replica::follow_metadata(Arc::clone(replicas), quorum.clone(), broker_epoch));
    tokio::spawn(replica::maintain_in_sync_sets(Arc::clone(replicas), quorum.clone(), config.replica_max_lag));
    let followers = async {
        while let Some(FollowerConnection { stream, follower, broker_epoch }) = arriving.recv().await {
            if let Ok(stream) = TcpStream::from_std(stream) {
                tokio::spawn(replica::serve_follower(Arc::clone(replicas), stream, follower, broker_epoch));
            }
        }
    };
    let clients = async {
        let _ = replicas.watch().wait_for(|image| image.is_active_as(config.node_id, broker_epoch)).await;
        on_ready();
        server::serve(socket, Arc::clone(broker), file_allowance() / 2).await;
    };
    let serving = async { tokio::join!(followers, clients, broker.groups.keep_time()) };
    tokio::select! {
        refusal = quorum.send_heartbeats(broker_epoch) => Err(io::Error::other(refusal)),
        _ = serving => Err(io::Error::other("the listeners have closed")),
    }
}

//! Runs one node: takes the directory and the ports, joins the quorum, serves, and stops.

mod metrics;
mod panics;
mod sockets;

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, OnceLock};

use metrics::NodeMetrics;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sockets::Bound;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use crate::api::Broker;
use crate::background::Background;
use crate::config::Config;
use crate::data_dir::DataDir;
use crate::ids::{BrokerEpoch, wall_clock_ms};
use crate::log::RealDisk;
use crate::metadata::Registration;
use crate::quorum::{DataConnection, Quorum, Setup};
use crate::replica::{self, Replicas};
use crate::security::NodeTls;
use crate::server;

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("cannot use the data directory: {0}")]
    DataDir(io::Error),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error("the node stopped: {0}")]
    Stopped(#[from] io::Error),
}

/// Runs a node until `stop` yields or is dropped, or the node cannot go on, as after a panic on any thread. Some of
/// its threads last as long as the process, so end the process afterwards.
pub fn run(config: Config, stop: oneshot::Receiver<()>) -> Result<(), NodeError> {
    let mut runtime = match config.network_threads {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = runtime.worker_threads(config.network_threads).thread_name("data").enable_all().build()?;
    let panicked = panics::next();
    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = run_node(Arc::new(config), stop) => outcome,
            error = panicked => Err(error.into()),
        }
    });
    runtime.shutdown_background();
    outcome
}

/// Takes all the file descriptors that the process may have. Logs get a quarter, and clients half.
fn file_allowance() -> usize {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).clamp(64, 65_536) as usize
}

async fn run_node(config: Arc<Config>, stop: oneshot::Receiver<()>) -> Result<(), NodeError> {
    let start_time_ms = wall_clock_ms();
    let clients = sockets::listen_for_clients(&config)?;
    let kafka = clients.first().map(|first| first.advertised.clone());
    let Bound { socket, advertised: internal } = sockets::listen(&config.listeners.internal)?;
    let Bound { socket: metrics_socket, advertised: metrics } = sockets::listen(&config.listeners.metrics)?;
    let tls = config.listeners.internal.tls.as_ref().map(|tls| NodeTls::new(tls, &config)).transpose()?;

    let dir = Arc::new(DataDir::open(&config.data_dir, config.node_id).map_err(NodeError::DataDir)?);
    let disk = Arc::new(RealDisk::new(file_allowance() / 4));
    let (data_plane, arriving) = mpsc::channel(256);
    let setup = Setup {
        config: Arc::clone(&config),
        dir: Arc::clone(&dir),
        socket,
        tls,
        advertised: internal.clone(),
        data_plane,
    };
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
        let Some(address) = registration.kafka.clone() else {
            let _ = node_metrics.serving.set(None);
            tracing::info!("controller {} is up; metrics at http://{}/metrics", config.node_id, registration.metrics);
            return Ok(quorum.stay_registered(registration).await);
        };
        if let Some(listeners) = sockets::named_addresses(&config, &clients) {
            listeners.iter().for_each(|(name, address)| tracing::info!("the listener {name} is at {address}"));
            quorum.announce_listeners(broker_epoch, listeners).await.map_err(io::Error::other)?;
        }
        let background = Background::start(config.background_threads)?;
        let broker = broker.get_or_init(|| {
            Arc::new(Broker::new(
                Arc::clone(&config),
                quorum,
                Arc::clone(&replicas),
                broker_epoch,
                background,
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
        let sockets =
            clients.into_iter().map(|bound| TcpListener::from_std(bound.socket)).collect::<io::Result<_>>()?;
        serve_partitions(broker, broker_epoch, sockets, arriving, on_ready).await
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
    sockets: Vec<TcpListener>,
    mut arriving: mpsc::Receiver<DataConnection>,
    on_ready: impl FnOnce(),
) -> io::Result<Infallible> {
    let (replicas, quorum, config) = (&broker.replicas, &broker.quorum, &broker.config);
    tokio::spawn(replica::follow_metadata(Arc::clone(replicas), quorum.clone(), broker_epoch));
    tokio::spawn(replica::maintain_in_sync_sets(Arc::clone(replicas), quorum.clone(), config.replica_max_lag));
    let peers = async {
        while let Some(connection) = arriving.recv().await {
            match connection {
                DataConnection::Follower { stream, follower, broker_epoch } => {
                    let (replicas, background) = (Arc::clone(replicas), broker.background.clone());
                    tokio::spawn(replica::serve_follower(replicas, background, stream, follower, broker_epoch))
                }
                DataConnection::Transactions(stream) => {
                    tokio::spawn(Arc::clone(&broker.transactions).serve_peer(stream))
                }
            };
        }
    };
    let clients = async {
        let _ = replicas.watch().wait_for(|image| image.is_active_as(config.node_id, broker_epoch)).await;
        on_ready();
        server::serve(sockets, Arc::clone(broker), file_allowance() / 2).await
    };
    let serving = async { tokio::join!(peers, broker.groups.keep_time(), broker.transactions.keep_time()) };
    tokio::select! {
        refusal = quorum.send_heartbeats(broker_epoch) => Err(io::Error::other(refusal)),
        Err(error) = clients => Err(error),
        _ = serving => Err(io::Error::other("the listeners have closed")),
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn a_node_ends_when_any_thread_panics() {
        let dir = tempfile::tempdir().unwrap();
        let settings = [("listeners", "127.0.0.1:0"), ("log.dirs", dir.path().to_str().unwrap())];
        let (config, (_stop, stopping)) = (crate::config::tests::config(&settings).unwrap(), oneshot::channel());
        let (node, began) = (std::thread::spawn(move || run(config, stopping)), Instant::now());
        let until = |has_come: &dyn Fn() -> bool| {
            while !has_come() {
                assert!(began.elapsed() < Duration::from_secs(120));
                std::thread::sleep(Duration::from_millis(10));
            }
        };
        until(&|| dir.path().join("node.json").exists() || node.is_finished());
        std::thread::spawn(|| panic!("on purpose")).join().unwrap_err();
        until(&|| node.is_finished());
        assert!(node.join().unwrap().unwrap_err().to_string().contains("a thread panicked at"));
    }
}

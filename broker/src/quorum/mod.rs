//! The metadata quorum, on openraft. It has a thread and connections of its own, so that load on
//! the data plane cannot starve it into elections.

mod client;
mod compaction;
mod control;
mod departures;
mod joining;
mod journal;
mod listener;
mod membership;
mod messages;
mod network;
mod policy;
mod room;
mod snapshot;
mod state_machine;
mod store;
#[cfg(test)]
mod stored_formats;
mod ticker;
mod timer;
mod transport;
mod types;
mod voters;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use control::Controller;
use listener::Listener;
use membership::QuorumMembership;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, RaftMetrics, SnapshotPolicy};
use parking_lot::Mutex;
use policy::Purger;
#[cfg(feature = "rigs")]
pub(crate) use snapshot::{load_image, save_image};
pub(crate) use state_machine::Counters;
use state_machine::StateMachine;
use store::Store;
use timer::ElectionTimer;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::{SetOnce, mpsc, oneshot, watch};
#[cfg(feature = "rigs")]
pub(crate) use transport::decode_any;
use transport::{Dialer, Peer};
pub(crate) use transport::{FramedStream, Purpose};
use types::{Raft, Types};
pub(crate) use voters::{NOT_YET, VoterAction, VoterChange};

use crate::config::{Address, Config};
use crate::data_dir::{DataDir, Identity};
use crate::ids::{BrokerEpoch, NodeId};
use crate::metadata::Image;
use crate::security::{NodeTls, Stream};

/// A connection from another node that the data plane serves.
pub(crate) enum DataConnection {
    /// It has come to fetch partitions.
    Follower {
        stream: Stream,
        follower: NodeId,
        broker_epoch: BrokerEpoch,
    },
    Transactions(Stream),
}

/// This node's part in the quorum, usable from any thread.
#[derive(Clone)]
pub(crate) struct Quorum(Arc<Inner>);

struct Inner {
    raft: Raft,
    raft_id: u64,
    machine: StateMachine,
    store: Store,
    membership: QuorumMembership,
    timer: Arc<Mutex<ElectionTimer>>,
    /// Of entries and snapshots.
    received_bytes: AtomicU64,
    controller: Controller,
    dialer: Dialer,
    idle_peers: Mutex<Vec<Peer>>,
    runtime: Handle,
}

/// What a node reports of the quorum, besides its machine's counters.
pub(crate) struct QuorumStats {
    pub(crate) voters: u64,
    pub(crate) purged_index: u64,
    pub(crate) received_bytes: u64,
    pub(crate) longest_silence: Duration,
}

/// What the consensus thread needs.
pub(crate) struct Setup {
    pub(crate) config: Arc<Config>,
    pub(crate) dir: Arc<DataDir>,
    pub(crate) socket: std::net::TcpListener,
    pub(crate) tls: Option<NodeTls>,
    pub(crate) advertised: Address,
    pub(crate) data_plane: mpsc::Sender<DataConnection>,
}

impl Quorum {
    /// Starts the consensus thread. The first receiver yields once Raft runs, the second if it fails.
    pub(crate) fn start(setup: Setup) -> io::Result<(oneshot::Receiver<Self>, oneshot::Receiver<io::Error>)> {
        let ((started, on_start), (failed, on_failure)) = (oneshot::channel(), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("quorum".to_owned()).spawn(move || {
            let Err(error) = runtime.block_on(run(setup, started));
            let _ = failed.send(error);
        })?;
        Ok((on_start, on_failure))
    }

    /// Each image that this node has replayed.
    pub(crate) fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.0.machine.image.subscribe()
    }

    pub(crate) fn counters(&self) -> Counters {
        self.0.machine.counters()
    }

    pub(crate) fn stats(&self) -> QuorumStats {
        QuorumStats {
            voters: self.0.raft.voter_ids().count() as u64,
            purged_index: self.0.store.purged_index().unwrap_or(0),
            received_bytes: self.0.received_bytes.load(Relaxed),
            longest_silence: self.0.timer.lock().longest_silence,
        }
    }

    pub(crate) fn term(&self) -> u64 {
        self.0.raft.metrics().borrow_watched().current_term
    }

    pub(crate) fn leader_id(&self) -> Option<NodeId> {
        self.leader().map(|leader| leader.node)
    }

    /// Raft goes on naming its last leader. This says whether that one has been heard lately, or, on the leader
    /// itself, whether a majority has.
    pub(crate) fn is_in_touch(&self) -> bool {
        let (metrics, limit) = (self.0.raft.metrics(), 2 * self.0.dialer.config.election_timeout);
        let metrics = metrics.borrow_watched();
        match metrics.state.is_leader() {
            true => has_majority(&metrics, limit),
            false => self.0.timer.lock().leader.is_some_and(|(_, heard_at)| heard_at.elapsed() < limit),
        }
    }

    pub(crate) async fn dial(&self, node: NodeId, advertised: &Address, purpose: Purpose) -> io::Result<Stream> {
        self.0.dialer.dial(node, advertised, purpose).await
    }
}

/// For this long after it has heard the leader, a voter supports no other. It ends before any timeout does.
fn lease(config: &Config) -> Duration {
    config.election_timeout * 3 / 4
}

/// On a leader: whether a majority has answered within `limit`.
fn has_majority(metrics: &RaftMetrics<Types>, limit: Duration) -> bool {
    let is_alone = metrics.membership_config.voter_ids().eq([metrics.id]);
    is_alone || metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < limit)
}

fn raft_config(config: &Config) -> io::Result<openraft::Config> {
    let lease_ms = lease(config).as_millis() as u64;
    let raft_config = openraft::Config {
        heartbeat_interval: config.quorum_heartbeat.as_millis() as u64,
        // Our own clock sends heartbeats and begins elections, so these two only set the lease.
        enable_tick: false,
        election_timeout_min: lease_ms - 1,
        election_timeout_max: lease_ms,
        enable_pre_vote: Some(true),
        // A restarted leader's image may be old, and only a new term's first entry shows when it is not.
        enable_leader_restore: Some(false),
        backoff: Some("10ms 20ms ...200ms".to_owned()),
        // Our own policy triggers snapshots and purges.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..openraft::Config::default()
    };
    raft_config.validate().map_err(io::Error::other)
}

async fn run(setup: Setup, started: oneshot::Sender<Quorum>) -> io::Result<std::convert::Infallible> {
    let Setup { config, dir, socket, tls, advertised, data_plane } = setup;
    let cluster_id = dir.identity.and_then(|identity| identity.cluster_id).map_or_else(OnceLock::new, OnceLock::from);
    let purger = Arc::new(Mutex::new(Purger::new(config.catch_up, config.purge_timeout)));
    let dialer =
        Dialer { config: Arc::clone(&config), tls: tls.map(Arc::new), cluster_id: Arc::new(cluster_id), purger };
    let store = dir.identity.map(|_| Store::open(&dir.quorum())).transpose()?;
    let machine = StateMachine::open(dir.quorum(), store.as_ref().and_then(Store::purged_index))?;
    let listener =
        Arc::new(Listener { own: dialer.clone(), machine: machine.clone(), quorum: SetOnce::new(), data_plane });
    tokio::spawn(Arc::clone(&listener).run(TcpListener::from_std(socket)?));

    let (identity, store) = match dir.identity.zip(store) {
        Some(existing) => existing,
        None => {
            let identity = Identity::new(config.node_id, joining::choose_raft_id(&dialer).await);
            dir.save(&identity)?;
            (identity, Store::open(&dir.quorum())?)
        }
    };
    let raft_id = identity.raft_id;
    let raft = Raft::new(raft_id, Arc::new(raft_config(&config)?), dialer.clone(), store.clone(), machine.clone());
    let raft = raft.await.map_err(io::Error::other)?;
    tracing::info!("node {} has Raft id {raft_id}", config.node_id);
    let membership = QuorumMembership { raft: raft.clone(), config: Arc::clone(&config), arrivals: Arc::default() };
    let timer = Arc::new(Mutex::new(ElectionTimer::new(config.election_timeout, Instant::now())));
    let quorum = Quorum(Arc::new(Inner {
        raft: raft.clone(),
        raft_id,
        machine: machine.clone(),
        controller: Controller::start(membership.clone(), machine, Arc::clone(&timer)),
        store,
        membership,
        timer,
        received_bytes: AtomicU64::new(0),
        dialer,
        idle_peers: Mutex::default(),
        runtime: Handle::current(),
    }));
    let _ = listener.quorum.set(quorum.clone());
    let _ = started.send(quorum.clone());

    let joining = async {
        tokio::join!(
            joining::found(&raft, raft_id, &config, &advertised),
            departures::remove_departed_members(&quorum)
        );
        Ok(())
    };
    let timers =
        async { tokio::try_join!(ticker::run(&quorum.0), compaction::run(&quorum.0)).map_err(io::Error::other) };
    tokio::try_join!(joining, remember_cluster(&quorum, dir, identity), log_leaders(&quorum), timers)?;
    Err(io::Error::other("Raft has stopped"))
}

/// Once the directory knows its cluster, it refuses every other.
async fn remember_cluster(quorum: &Quorum, dir: Arc<DataDir>, identity: Identity) -> io::Result<()> {
    if identity.cluster_id.is_some() {
        return Ok(());
    }
    let cluster_id =
        quorum.images().wait_for(|image| image.cluster_id.is_some()).await.map_err(io::Error::other)?.cluster_id;
    let _ = cluster_id.map(|id| quorum.0.dialer.cluster_id.set(id));
    tokio::task::spawn_blocking(move || dir.save(&identity.in_cluster(cluster_id))).await?
}

async fn log_leaders(quorum: &Quorum) -> io::Result<()> {
    let (mut metrics, mut logged) = (quorum.0.raft.server_metrics(), None);
    while metrics.changed().await.is_ok() {
        if let Some(leader) = quorum.leader_id()
            && logged.replace((leader, quorum.term())) != logged
        {
            tracing::info!("node {leader} leads the quorum in term {}", quorum.term());
        }
    }
    Ok(())
}

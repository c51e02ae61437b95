//! One client's view of the cluster: who leads each partition, and a link to each broker.

use std::future::poll_fn;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use chronik_client::{Connection, Error, within};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use rustix::net::sockopt::{set_socket_recv_buffer_size, set_socket_send_buffer_size};
use tokio::sync::{oneshot, watch};

use super::link::{Link, State};
use super::metadata_refresh::{Notification, Routes, WatchedTopic};
use super::settings::{self, Backoff};
use crate::driver::settings::{RECONNECT_BACKOFF, client_id};
use crate::driver::{ClientError, ControlClient, FAILOVER_TIMEOUT, Settings, event_loop, unreachable_leader};
use crate::failure::Outcome;

/// For TCP, TLS and the login together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SET_UP_TICK: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Leader {
    link: Option<usize>,
    epoch: i32,
}

pub(super) struct Network {
    pub(super) links: Vec<Link>,
    pub(super) topic: Arc<WatchedTopic>,
    pub(super) control: ControlClient,
    client_id: String,
    routes: watch::Receiver<Routes>,
    leaders: Vec<Leader>,
    api: ApiKey,
    versions: RangeInclusive<i16>,
    pub(super) notification: Arc<Notification>,
    /// Where this client's own clock starts. It outlasts a pass of the load.
    born: Instant,
    /// Of the last connection that could not be made.
    pub(super) last_error: ClientError,
    /// Since when connections have been refused for good, and none has been made.
    pub(super) refused_since_ns: Option<u64>,
    redial: Backoff,
    /// For sending and for receiving; 0 leaves one to the kernel.
    buffer_bytes: [usize; 2],
}

impl Network {
    /// Returns once it is connected to the leaders of `partitions`.
    pub(super) async fn connect(
        control: &ControlClient,
        topic: &Arc<WatchedTopic>,
        client: &Settings,
        partitions: impl Iterator<Item = u32> + Clone,
        (api, versions): (ApiKey, RangeInclusive<i16>),
    ) -> Outcome<Self> {
        let notification = Arc::default();
        let mut network = Self {
            links: Vec::new(),
            topic: Arc::clone(topic),
            control: control.clone(),
            client_id: client_id(client).to_owned(),
            routes: topic.subscribe(&notification),
            leaders: Vec::new(),
            api,
            versions,
            notification,
            born: Instant::now(),
            last_error: ResponseError::NetworkException.into(),
            refused_since_ns: None,
            redial: Backoff::of(client, RECONNECT_BACKOFF),
            buffer_bytes: [settings::SEND_BUFFER_BYTES, settings::RECEIVE_BUFFER_BYTES]
                .map(|name| settings::number(client, name) as usize),
        };
        network.follow_routes();
        let operation = || format!("{} topic `{}`", if api == ApiKey::Fetch { "read" } else { "write to" }, topic.name);
        // A leader that has just died is replaced meanwhile.
        loop {
            network.take_news();
            let (mut is_ready, mut unreached) = (true, None);
            for partition in partitions.clone() {
                let leader = network.route(partition);
                if !leader.is_some_and(|link| network.raise(link)) {
                    (is_ready, unreached) = (false, leader.or(unreached));
                }
            }
            if is_ready {
                return Ok(network);
            }
            if network.last_error.is_fatal() {
                return Err(network.last_error.refusal(&operation()));
            }
            if network.born.elapsed() >= FAILOVER_TIMEOUT {
                return Err(match unreached.map(|link| &network.links[link]) {
                    Some(link) => unreachable_leader(link.broker, &link.address, &topic.name),
                    None => ClientError::from(ResponseError::LeaderNotAvailable).refusal(&operation()),
                });
            }
            let notified = poll_fn(|context| {
                network.notification.waker.register(context.waker());
                if network.notification.is_pending() { Poll::Ready(()) } else { Poll::Pending }
            });
            let _ = tokio::time::timeout(SET_UP_TICK, notified).await;
        }
    }

    pub(super) fn now_ns(&self) -> u64 {
        self.born.elapsed().as_nanos() as u64
    }

    /// The link to a partition's leader. Without one, it is looked for.
    #[inline]
    pub(super) fn route(&self, partition: u32) -> Option<usize> {
        let link = self.leaders[partition as usize].link;
        if link.is_none() {
            self.doubt();
        }
        link
    }

    pub(super) fn has_leader(&self, partition: u32) -> bool {
        self.leaders[partition as usize].link.is_some()
    }

    /// Negative if the cluster does not tell it.
    pub(super) fn leader_epoch(&self, partition: u32) -> i32 {
        self.leaders[partition as usize].epoch
    }

    /// Has the routes asked for again, soon.
    pub(super) fn doubt(&self) {
        self.topic.doubt();
    }

    /// Has the control thread get the link's connection ready.
    fn hand_over(&mut self, link: usize, work: impl Future<Output = Result<Connection, Error>> + Send + 'static) {
        let ((sender, receiver), notification) = (oneshot::channel(), Arc::clone(&self.notification));
        self.links[link].state = State::Connecting(receiver);
        let turns = self.control.handshake_turns(&self.links[link].address);
        self.control.runtime.spawn(async move {
            let _turn = turns.acquire().await;
            let _ = sender.send(within(CONNECT_TIMEOUT, work).await.map(Box::new));
            notification.send();
        });
    }

    /// Whether the link is up. If it is not, it is dialled.
    pub(super) fn raise(&mut self, link: usize) -> bool {
        match self.links[link].state {
            State::Up { .. } => return true,
            State::Down { until_ns } if self.now_ns() >= until_ns => {
                let connector = self.control.client.connector().clone().with_client_id(&self.client_id);
                let address = self.links[link].address.clone();
                self.links[link].dialled_ns = Some(self.now_ns());
                self.hand_over(link, async move { connector.connect(&address).await });
            }
            _ => {}
        }
        // A connection that is merely being made is no sign of a new leader, unless that takes long.
        let is_slow = |since_ns| self.now_ns() - since_ns > SET_UP_TICK.as_nanos() as u64;
        if self.links[link].failures > 0 || self.links[link].dialled_ns.is_none_or(is_slow) {
            self.doubt();
        }
        false
    }

    /// Renews the link's session (KIP-368), if that is due. Call it only while no request is in flight there.
    #[inline]
    pub(super) fn log_in_if_due(&mut self, link: usize) {
        if self.links[link].is_login_due()
            && let State::Up { mut connection, .. } = self.links[link].take_state()
        {
            self.links[link].dialled_ns = Some(self.now_ns());
            self.hand_over(link, async move { connection.log_in().await.map(|()| *connection) });
        }
    }

    pub(super) fn hang_up(&mut self, link: usize, why: &io::Error) {
        tracing::debug!("broker {} at {}: {why}", self.links[link].broker, self.links[link].address);
        self.back_off(link);
        self.doubt();
    }

    fn back_off(&mut self, link: usize) {
        let (now_ns, link) = (self.now_ns(), &mut self.links[link]);
        link.take_state();
        link.failures = link.failures.saturating_add(1);
        link.state = State::Down { until_ns: now_ns + self.redial.after(link.failures) };
    }

    fn bring_up(&mut self, link: usize, mut connection: Box<Connection>) -> Result<(), Error> {
        let version = connection.version_among(self.api, self.versions.clone()).ok_or(Error::Unsupported(self.api))?;
        self.refused_since_ns = None;
        // The kernel caps a size, and refuses none.
        let [send_bytes, receive_bytes] = self.buffer_bytes;
        if send_bytes > 0 {
            let _ = set_socket_send_buffer_size(connection.transport(), send_bytes);
        }
        if receive_bytes > 0 {
            let _ = set_socket_recv_buffer_size(connection.transport(), receive_bytes);
        }
        (self.links[link].state, self.links[link].failures) = (State::Up { connection, version, watched_by: 0 }, 0);
        Ok(())
    }

    /// Lets other clients run until a link can be read, a full one has room, or there is news.
    pub(super) async fn wait(&mut self, mut timeout: Duration) {
        // First, so that what is left of an earlier connection is not taken for a new one's.
        let (has_readiness, event_loop) = (self.take_readiness(), event_loop::id());
        for (index, link) in self.links.iter_mut().enumerate() {
            if let State::Up { connection, watched_by, .. } = &mut link.state
                && *watched_by != event_loop
            {
                match event_loop::watch(connection.transport().as_fd(), index) {
                    Ok(()) => *watched_by = event_loop,
                    // Without the kernel's word, the socket is tried at each turn.
                    Err(_) => (link.is_readable, link.is_full) = (true, false),
                }
            }
        }
        poll_fn(|context| {
            self.notification.waker.register(context.waker());
            Poll::Ready(())
        })
        .await;
        if has_readiness || self.notification.is_pending() || self.links.iter().any(|link| link.is_readable) {
            timeout = Duration::ZERO;
        }
        event_loop::wait(timeout).await;
        self.take_readiness();
    }

    /// True if there was any.
    fn take_readiness(&mut self) -> bool {
        let mut has_any = false;
        event_loop::take_readiness(|readiness| {
            self.links[readiness.socket].note(readiness);
            has_any = true;
        });
        has_any
    }

    /// Takes in what the control thread has brought. True if a leader or its epoch has changed.
    #[inline]
    pub(super) fn take_news(&mut self) -> bool {
        if !self.notification.take() {
            return false;
        }
        for link in 0..self.links.len() {
            let State::Connecting(receiver) = &mut self.links[link].state else { continue };
            let Ok(outcome) = receiver.try_recv() else { continue };
            if let Err(error) = outcome.and_then(|connection| self.bring_up(link, connection)) {
                tracing::debug!("broker {} at {}: {error}", self.links[link].broker, self.links[link].address);
                self.back_off(link);
                self.last_error = error.into();
                self.refused_since_ns =
                    self.last_error.is_fatal().then(|| self.refused_since_ns.unwrap_or(self.now_ns()));
            }
        }
        self.routes.has_changed().unwrap_or(false) && self.follow_routes()
    }

    /// True if a leader or its epoch has changed.
    fn follow_routes(&mut self) -> bool {
        let routes = self.routes.borrow_and_update();
        for (broker, address) in &routes.addresses {
            match self.links.iter_mut().find(|link| link.broker == *broker) {
                Some(link) => link.address.clone_from(address),
                None => self.links.push(Link::new(*broker, address.clone())),
            }
        }
        self.leaders.resize(routes.leaders.len(), Leader { link: None, epoch: -1 });
        let mut has_changed = false;
        for (partition, (known, found)) in self.leaders.iter_mut().zip(&routes.leaders).enumerate() {
            let link = self.links.iter().position(|link| link.broker == found.broker);
            if known.link != link && known.epoch >= 0 {
                tracing::debug!("partition {partition} of `{}` is led by broker {}", self.topic.name, found.broker);
            }
            has_changed |= *known != Leader { link, epoch: found.epoch };
            *known = Leader { link, epoch: found.epoch };
        }
        has_changed
    }
}

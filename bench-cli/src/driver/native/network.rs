//! One client's view of the cluster: who leads each partition, and a link to each broker.

use std::io;
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiKey;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::net::sockopt::{set_socket_recv_buffer_size, set_socket_send_buffer_size};
use smallvec::SmallVec;
use uuid::Uuid;

use super::MS;
use super::link::{Link, State};
use super::scout::{Routes, Scout, within};
use super::settings::{self, Backoff};
use crate::driver::settings::RECONNECT_BACKOFF;
use crate::driver::{FAILOVER_PATIENCE, Fault, PATIENCE, Settings, Shape, unreachable_leader};
use crate::failure::{Failure, Outcome};
use crate::interrupt;

/// So that a new leader is found without an error.
const REFRESH_NS: u64 = 5000 * MS;
/// A large topic's metadata is large, and is asked for less often.
const DOUBT_PER_PARTITION_NS: u64 = 20_000;
const ERRAND_PATIENCE: Duration = Duration::from_secs(3);

/// What the scout brings back, for a link.
enum News {
    Routes(Option<Routes>),
    Dialled(Result<(TcpStream, i16), Fault>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Leader {
    link: Option<usize>,
    epoch: i32,
}

pub(super) struct Network {
    pub(super) links: Vec<Link>,
    pub(super) topic: Arc<str>,
    pub(super) scout: Scout,
    leaders: Vec<Leader>,
    topic_id: Uuid,
    api: ApiKey,
    versions: RangeInclusive<i16>,
    post: mpsc::Sender<(usize, News)>,
    news: mpsc::Receiver<(usize, News)>,
    /// Rung with each piece of news.
    bell: Arc<OwnedFd>,
    has_news: bool,
    /// Where this client's own clock starts. It outlasts a pass of the load.
    born: Instant,
    asked_ns: u64,
    asked_link: usize,
    /// The routes are asked for at most this often.
    pub(super) doubt_period_ns: u64,
    is_in_doubt: bool,
    last_fault: Fault,
    redial: Backoff,
    /// For sending and for receiving; 0 leaves one to the kernel.
    buffer_bytes: [usize; 2],
}

impl Network {
    /// Returns once it is connected to the leaders of `partitions`.
    pub(super) fn connect(
        scout: &Scout,
        client: &Settings,
        shape: &Shape,
        partitions: impl Iterator<Item = u32> + Clone,
        (api, versions): (ApiKey, RangeInclusive<i16>),
        doubt_period_ns: u64,
    ) -> Outcome<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(|error| {
            Failure::could_not_run(
                format!("cannot start a client: {error}"),
                "Raise `ulimit -n`, or use fewer clients.",
            )
        })?;
        let (post, news) = mpsc::channel();
        let mut network = Self {
            links: Vec::new(),
            topic: shape.name.as_str().into(),
            scout: scout.clone(),
            leaders: vec![Leader { link: None, epoch: -1 }; shape.partitions as usize],
            topic_id: Uuid::nil(),
            api,
            versions,
            post,
            news,
            bell: Arc::new(bell),
            has_news: false,
            born: Instant::now(),
            asked_ns: 0,
            asked_link: 0,
            doubt_period_ns: doubt_period_ns + DOUBT_PER_PARTITION_NS * u64::from(shape.partitions),
            is_in_doubt: false,
            last_fault: Fault::default(),
            redial: Backoff::of(client, RECONNECT_BACKOFF),
            buffer_bytes: [settings::SEND_BUFFER_BYTES, settings::RECEIVE_BUFFER_BYTES]
                .map(|name| settings::number(client, name) as usize),
        };
        let operation = format!("{} topic `{}`", if api == ApiKey::Fetch { "read" } else { "write to" }, shape.name);
        let mut unreached = None;
        // A leader that has just died is replaced meanwhile.
        let connected = interrupt::retry(FAILOVER_PATIENCE, || {
            if network.links.is_empty() {
                let routes = scout.wait_for(PATIENCE / 3, scout.routes(None, &shape.name));
                routes.map(|routes| network.follow(routes)).map_err(|fault| network.last_fault = fault).ok();
            }
            network.wait(Duration::ZERO);
            network.tend();
            let mut is_ready = true;
            for partition in partitions.clone() {
                let leader = network.route(partition);
                if !leader.is_some_and(|link| network.raise(link)) {
                    (is_ready, unreached) = (false, leader.or(unreached));
                }
            }
            if network.last_fault.is_lasting() {
                return Err(network.last_fault.refusal(&operation));
            }
            Ok(is_ready.then_some(()))
        })?;
        match (connected, unreached.map(|link| &network.links[link])) {
            (Some(()), _) => Ok(network),
            (None, Some(link)) => Err(unreachable_leader(link.broker, &link.address, &shape.name)),
            (None, None) => Err(Fault::from(kafka_protocol::ResponseError::LeaderNotAvailable).refusal(&operation)),
        }
    }

    pub(super) fn now_ns(&self) -> u64 {
        self.born.elapsed().as_nanos() as u64
    }

    /// The link to a partition's leader. Without one, it is looked for.
    #[inline]
    pub(super) fn route(&mut self, partition: u32) -> Option<usize> {
        let link = self.leaders[partition as usize].link;
        self.is_in_doubt |= link.is_none();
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
    pub(super) fn doubt(&mut self) {
        self.is_in_doubt = true;
    }

    fn send_scout(&self, link: usize, errand: impl Future<Output = News> + Send + 'static) {
        let (post, bell) = (self.post.clone(), Arc::clone(&self.bell));
        self.scout.runtime.spawn(async move {
            let _ = post.send((link, errand.await));
            let _ = rustix::io::write(&bell, &1u64.to_ne_bytes());
        });
    }

    /// Whether the link is up. If it is not, it is dialled.
    pub(super) fn raise(&mut self, link: usize) -> bool {
        match self.links[link].state {
            State::Up { .. } => return true,
            State::Down { until_ns } if self.now_ns() >= until_ns => {
                self.links[link].state = State::Dialling;
                let (scout, address) = (self.scout.clone(), self.links[link].address.clone());
                let (api, versions) = (self.api, self.versions.clone());
                self.send_scout(link, async move {
                    News::Dialled(within(ERRAND_PATIENCE, scout.dial(&address, api, versions)).await)
                });
            }
            _ => {}
        }
        self.is_in_doubt = true;
        false
    }

    pub(super) fn hang_up(&mut self, link: usize, why: &io::Error) {
        tracing::debug!("broker {} at {}: {why}", self.links[link].broker, self.links[link].address);
        self.back_off(link);
        self.is_in_doubt = true;
    }

    fn back_off(&mut self, link: usize) {
        let (now_ns, link) = (self.now_ns(), &mut self.links[link]);
        link.failures = link.failures.saturating_add(1);
        link.state = State::Down { until_ns: now_ns + self.redial.after(link.failures) };
        (link.is_readable, link.is_full) = (false, false);
    }

    fn bring_up(&mut self, link: usize, socket: TcpStream, version: i16) {
        // The kernel caps a size, and refuses none.
        let [send_bytes, receive_bytes] = self.buffer_bytes;
        if send_bytes > 0 {
            let _ = set_socket_send_buffer_size(&socket, send_bytes);
        }
        if receive_bytes > 0 {
            let _ = set_socket_recv_buffer_size(&socket, receive_bytes);
        }
        (self.links[link].state, self.links[link].failures) = (State::Up { socket, version }, 0);
    }

    /// Sleeps until a link can be read, a full one has room, or there is news.
    pub(super) fn wait(&mut self, patience: Duration) {
        let watched = self.links.iter().filter_map(|link| {
            let flags = if link.is_full { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
            Some(PollFd::new(link.socket().ok()?, flags))
        });
        let mut watched: SmallVec<[_; 8]> = watched.chain([PollFd::new(&self.bell, PollFlags::IN)]).collect();
        // A signal only ends the wait early.
        let _ = poll(&mut watched, Timespec::try_from(patience).ok().as_ref());
        let mut events: SmallVec<[_; 8]> = watched.into_iter().map(|one| one.revents()).collect();
        self.has_news |= events.pop().is_some_and(|bell| !bell.is_empty());
        for (link, events) in self.links.iter_mut().filter(|link| link.socket().is_ok()).zip(events) {
            link.is_readable = !(events - PollFlags::OUT).is_empty();
            link.is_full &= !events.contains(PollFlags::OUT);
        }
    }

    /// Takes in the news, and asks for the routes if that is due. True if a leader or its epoch has changed.
    pub(super) fn tend(&mut self) -> bool {
        let (now_ns, mut has_changed) = (self.now_ns(), false);
        if std::mem::take(&mut self.has_news) {
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
            while let Ok((link, news)) = self.news.try_recv() {
                match news {
                    News::Routes(routes) => {
                        self.links[link].is_asked = false;
                        has_changed |= routes.is_some_and(|routes| self.follow(routes));
                    }
                    News::Dialled(Ok((socket, version))) => self.bring_up(link, socket, version),
                    News::Dialled(Err(fault)) => {
                        self.back_off(link);
                        self.last_fault = fault;
                    }
                }
            }
        }
        if now_ns >= self.asked_ns + if self.is_in_doubt { self.doubt_period_ns } else { REFRESH_NS } {
            self.ask(now_ns);
        }
        has_changed
    }

    /// Brokers take turns, as any of them may be dead or behind.
    fn ask(&mut self, now_ns: u64) {
        self.asked_ns = now_ns;
        let count = self.links.len();
        let mut turns = (1..=count).map(|turn| (self.asked_link + turn) % count);
        let Some(link) = turns.find(|link| !self.links[*link].is_asked) else { return };
        (self.asked_link, self.links[link].is_asked, self.is_in_doubt) = (link, true, false);
        let (scout, address, topic) = (self.scout.clone(), self.links[link].address.clone(), Arc::clone(&self.topic));
        self.send_scout(link, async move {
            let routes = match within(ERRAND_PATIENCE, scout.routes(Some(&address), &topic)).await {
                // Every broker may have moved, and then only the addresses that the run began with lead to them.
                Err(_) => within(ERRAND_PATIENCE, scout.routes(None, &topic)).await,
                found => found,
            };
            News::Routes(routes.ok())
        });
    }

    /// True if a leader or its epoch has changed.
    fn follow(&mut self, routes: Routes) -> bool {
        for (broker, address) in routes.addresses {
            match self.links.iter_mut().find(|link| link.broker == broker) {
                Some(link) => link.address = address,
                None => self.links.push(Link::new(broker, address)),
            }
        }
        // A topic that was made anew counts its epochs anew.
        let is_same_topic = std::mem::replace(&mut self.topic_id, routes.topic_id) == routes.topic_id;
        let mut has_changed = false;
        for (partition, (broker, epoch)) in routes.leaders {
            // Partitions that were added during the run are left alone.
            let Some(known) = self.leaders.get_mut(partition as usize) else { continue };
            if is_same_topic && (0..known.epoch).contains(&epoch) {
                continue;
            }
            let link = self.links.iter().position(|link| link.broker == broker);
            if known.link != link && known.epoch >= 0 {
                tracing::debug!("partition {partition} of `{}` is led by broker {broker}", self.topic);
            }
            has_changed |= *known != Leader { link, epoch };
            *known = Leader { link, epoch };
        }
        has_changed
    }
}

//! Replication connections. Both ends are the broker's own; this is the socket and the timers between them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::event_queue::ms;
use super::rules::{Checked, OrViolation};
use super::trace::Count;
use super::world::{Event, MAX_NODES, Task, World, node_id};
use crate::ids::{BrokerEpoch, NodeId};
use crate::replica::Replicas;
use crate::replica::fetcher::{Following, RECONNECT_PAUSE, TICK};
use crate::replica::follower_session::{FollowerSession, KEEP_ALIVE};
use crate::replica::messages::{self, Changed, Fetch};
use crate::replica::partition::Link;

const LENGTH_BYTES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Leader,
    Follower,
}

impl End {
    fn other(self) -> Self {
        if self == Self::Leader { Self::Follower } else { Self::Leader }
    }
}

enum Packet {
    Handshake(BrokerEpoch),
    Frame(Vec<u8>),
    Closed,
}

struct Socket {
    node: usize,
    run: u32,
    is_open: bool,
    /// Each arrival takes the oldest, so a delay never reorders them.
    incoming: VecDeque<Packet>,
}

pub(super) struct Connection {
    /// By end.
    sockets: [Socket; 2],
    /// From when the leader has accepted it.
    session: Option<(FollowerSession, Arc<Changed>)>,
}

/// A follower's work for one leader, over one connection after another.
pub(super) struct Fetcher {
    pub(super) changed: Arc<Changed>,
    following: Following,
    state: Dialing,
}

#[derive(Clone, Copy)]
enum Dialing {
    Idle,
    Planned,
    Open(usize),
}

impl Fetcher {
    pub(super) fn new(replicas: &Arc<Replicas>, leader: NodeId) -> Self {
        let changed = Arc::default();
        Self {
            following: Following::new(Arc::clone(replicas), leader, Arc::clone(&changed)),
            changed,
            state: Dialing::Idle,
        }
    }
}

impl World {
    fn socket(&mut self, connection: usize, end: End) -> &mut Socket {
        &mut self.connections[connection].sockets[end as usize]
    }

    fn fetcher(&mut self, node: usize, leader: usize) -> &mut Fetcher {
        self.nodes[node].running().fetchers[leader].as_mut().expect("a fetcher lasts as long as its process")
    }

    fn fetcher_of(&mut self, connection: usize) -> &mut Fetcher {
        let [leader, follower] = &self.connections[connection].sockets;
        self.fetcher(follower.node, leader.node)
    }

    fn send(&mut self, connection: usize, from: End, packet: Packet) {
        let (sender, end) = (self.socket(connection, from).node, from.other());
        let Socket { node, run, is_open: true, ref mut incoming } = *self.socket(connection, end) else { return };
        incoming.push_back(packet);
        let arrival = self.arrival(sender, node);
        self.events.at(arrival, Event::On { node, run, task: Task::Receive { connection, end } });
    }

    pub(super) fn connect(&mut self, node: usize, leader: usize) {
        let fetcher = self.fetcher(node, leader);
        fetcher.following.start_over();
        if fetcher.following.is_idle() {
            fetcher.state = Dialing::Idle;
            return;
        }
        let (Some(broker_epoch), Some(_)) = (self.nodes[node].running().broker_epoch, &self.nodes[leader].process)
        else {
            let pause = RECONNECT_PAUSE + self.up_to(ms(300));
            return self.on_after(node, pause, Task::Connect { leader });
        };
        let socket = |node: usize| Socket { node, run: self.nodes[node].run, is_open: true, incoming: VecDeque::new() };
        let connection = self.connections.len();
        self.connections.push(Connection { sockets: [socket(leader), socket(node)], session: None });
        self.fetcher(node, leader).state = Dialing::Open(connection);
        self.send(connection, End::Follower, Packet::Handshake(broker_epoch));
        self.on_after(node, ms(0), Task::Tick { connection, end: End::Follower });
    }

    pub(super) fn receive(&mut self, connection: usize, end: End) -> Checked {
        let now = self.events.instant();
        let Socket { node, ref mut incoming, .. } = *self.socket(connection, end);
        match (incoming.pop_front(), end) {
            (None, _) => return Ok(()),
            (Some(Packet::Closed), _) => {
                self.close(connection, end, false);
                return Ok(());
            }
            (Some(Packet::Handshake(broker_epoch)), _) => {
                let follower = node_id(self.socket(connection, End::Follower).node);
                let process = self.nodes[node].running();
                let link = Link { follower, changed: Arc::default() };
                let changed = Arc::clone(&link.changed);
                self.connections[connection].session =
                    Some((FollowerSession::new(Arc::clone(&process.replicas), link, broker_epoch), changed));
                process.follower_sessions.push(connection);
                return self.tick(connection, end);
            }
            (Some(Packet::Frame(frame)), End::Leader) => {
                let frame = &frame[LENGTH_BYTES..];
                self.trace.note(|| format!("  {:?}", postcard::from_bytes::<Fetch>(frame)));
                let Some((session, _)) = &mut self.connections[connection].session else { return Ok(()) };
                session.receive(frame, now).or_violation()?;
            }
            (Some(Packet::Frame(frame)), End::Follower) => {
                let frame = &frame[LENGTH_BYTES..];
                self.trace.note(|| format!("  {:?}", messages::read_answer(frame).map(|(_, updates)| updates)));
                self.fetcher_of(connection).following.receive(frame, now).or_violation()?;
            }
        }
        self.speak(connection, end)
    }

    pub(super) fn tick(&mut self, connection: usize, end: End) -> Checked {
        let Socket { node, is_open: true, .. } = *self.socket(connection, end) else { return Ok(()) };
        let now = self.events.instant();
        // The throttle's timer shares this slower one.
        let (outcome, interval) = match (&mut self.connections[connection].session, end) {
            (Some((session, _)), End::Leader) => {
                session.retry_throttled();
                (session.tick(), KEEP_ALIVE)
            }
            _ => {
                let following = &mut self.fetcher_of(connection).following;
                following.retry_throttled(now);
                (following.tick(), TICK)
            }
        };
        if outcome.is_err() {
            self.close(connection, end, true);
            return Ok(());
        }
        self.on_after(node, interval, Task::Tick { connection, end });
        self.speak(connection, end)
    }

    /// Sends what that end has to say, if anything.
    fn speak(&mut self, connection: usize, end: End) -> Checked {
        let (mut out, now) = (Vec::new(), self.events.instant());
        let has_frame = match (&mut self.connections[connection].session, end) {
            (Some((session, _)), End::Leader) => session.next_answer(&mut out, now),
            _ => self.fetcher_of(connection).following.next_fetch(&mut out, now),
        };
        if has_frame.or_violation()? {
            self.send(connection, end, Packet::Frame(out));
        }
        Ok(())
    }

    pub(super) fn retry_early_positions(&mut self, node: usize) -> Checked {
        self.nodes[node].running().follower_sessions.clone().into_iter().try_for_each(|connection| {
            self.connections[connection]
                .session
                .iter_mut()
                .for_each(|(session, _)| session.retry_early_positions(self.events.instant()));
            self.speak(connection, End::Leader)
        })
    }

    /// Wakes the ends whose partitions have marked them, and no others, so that a missing mark shows.
    pub(super) fn send_marked(&mut self, node: usize) -> Checked {
        for place in 0..self.nodes[node].running().follower_sessions.len() {
            let connection = self.nodes[node].running().follower_sessions[place];
            if self.connections[connection].session.as_ref().is_some_and(|(_, changed)| !changed.is_empty()) {
                self.speak(connection, End::Leader)?;
            }
        }
        for leader in 0..MAX_NODES {
            let Some(fetcher) = &mut self.nodes[node].running().fetchers[leader] else { continue };
            match fetcher.state {
                _ if fetcher.changed.is_empty() => {}
                Dialing::Planned => {}
                Dialing::Open(connection) => self.speak(connection, End::Follower)?,
                Dialing::Idle => {
                    fetcher.state = Dialing::Planned;
                    self.on_after(node, ms(0), Task::Connect { leader });
                }
            }
        }
        Ok(())
    }

    /// An end that is not told finds out by the silence.
    fn close(&mut self, connection: usize, end: End, tells: bool) {
        let leader = self.socket(connection, End::Leader).node;
        let socket = self.socket(connection, end);
        let node = socket.node;
        socket.is_open = false;
        socket.incoming.clear();
        if end == End::Leader {
            self.connections[connection].session = None;
            self.nodes[node].running().follower_sessions.retain(|open| *open != connection);
        } else {
            self.fetcher(node, leader).state = Dialing::Planned;
            self.on_after(node, RECONNECT_PAUSE, Task::Connect { leader });
        }
        if tells {
            self.send(connection, end, Packet::Closed);
        }
    }

    fn open_ends(&self, node: usize) -> Vec<(usize, End)> {
        let ends = (0..self.connections.len()).flat_map(|number| [(number, End::Leader), (number, End::Follower)]);
        ends.filter(|(connection, end)| {
            let socket = &self.connections[*connection].sockets[*end as usize];
            socket.is_open && socket.node == node
        })
        .collect()
    }

    pub(super) fn close_connections(&mut self, node: usize, tells: bool) {
        self.open_ends(node).into_iter().for_each(|(connection, end)| self.close(connection, end, tells));
    }

    pub(super) fn drop_some_connections(&mut self, node: usize) {
        for (connection, end) in self.open_ends(node) {
            if self.one_in(2) {
                self.trace.count(Count::DroppedConnections, 1);
                let tells = !self.one_in(4);
                self.close(connection, end, tells);
            }
        }
    }
}

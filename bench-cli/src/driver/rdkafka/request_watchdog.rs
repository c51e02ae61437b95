//! Hangs up on a broker that owes an answer for too long.
//!
//! librdkafka looks for requests that have timed out only once a second, and an idempotent producer sends
//! nothing to a new leader while the old one still owes an answer. That wait would be reported as the
//! cluster's outage.

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::net::{Shutdown, shutdown};

#[derive(Debug)]
struct Connection {
    /// A copy, so that the number cannot become another connection's.
    socket: OwnedFd,
    owed: u32,
    silent_since: Instant,
}

/// The client's connections, by broker.
#[derive(Debug, Default)]
pub(super) struct RequestWatchdog(Mutex<BTreeMap<i32, Connection>>);

impl RequestWatchdog {
    pub(super) fn asked(&self, broker: i32, socket: BorrowedFd<'_>) {
        let (mut connections, now) = (self.0.lock(), Instant::now());
        match connections.get_mut(&broker) {
            Some(connection) if connection.owed == 0 => (connection.owed, connection.silent_since) = (1, now),
            Some(connection) => connection.owed += 1,
            None => {
                let connection =
                    socket.try_clone_to_owned().map(|socket| Connection { socket, owed: 1, silent_since: now });
                connections.extend(connection.map(|connection| (broker, connection)));
            }
        }
    }

    pub(super) fn answered(&self, broker: i32) {
        if let Some(connection) = self.0.lock().get_mut(&broker) {
            (connection.owed, connection.silent_since) = (connection.owed.saturating_sub(1), Instant::now());
        }
    }

    pub(super) fn closed(&self, broker: i32) {
        self.0.lock().remove(&broker);
    }

    /// The client then sends those requests again, as after any broken connection.
    pub(super) fn hang_up_after(&self, silence: Duration) {
        let connections = self.0.lock();
        for connection in
            connections.values().filter(|connection| connection.owed > 0 && connection.silent_since.elapsed() > silence)
        {
            let _ = shutdown(&connection.socket, Shutdown::Both);
        }
    }
}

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
struct Line {
    /// A copy, so that the number cannot become another connection's.
    socket: OwnedFd,
    owed: u32,
    silent_since: Instant,
}

/// The client's connections, by broker.
#[derive(Debug, Default)]
pub(super) struct Lines(Mutex<BTreeMap<i32, Line>>);

impl Lines {
    pub(super) fn asked(&self, broker: i32, socket: BorrowedFd<'_>) {
        let (mut lines, now) = (self.0.lock(), Instant::now());
        match lines.get_mut(&broker) {
            Some(line) if line.owed == 0 => (line.owed, line.silent_since) = (1, now),
            Some(line) => line.owed += 1,
            None => {
                let line = socket.try_clone_to_owned().map(|socket| Line { socket, owed: 1, silent_since: now });
                lines.extend(line.map(|line| (broker, line)));
            }
        }
    }

    pub(super) fn answered(&self, broker: i32) {
        if let Some(line) = self.0.lock().get_mut(&broker) {
            (line.owed, line.silent_since) = (line.owed.saturating_sub(1), Instant::now());
        }
    }

    pub(super) fn closed(&self, broker: i32) {
        self.0.lock().remove(&broker);
    }

    /// The client then sends those requests again, as after any broken connection.
    pub(super) fn hang_up_after(&self, silence: Duration) {
        let lines = self.0.lock();
        for line in lines.values().filter(|line| line.owed > 0 && line.silent_since.elapsed() > silence) {
            let _ = shutdown(&line.socket, Shutdown::Both);
        }
    }
}

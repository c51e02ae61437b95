//! When a message arrives. As under TCP, a cut link holds messages back, and only an end that gives up
//! loses them.

use std::time::Duration;

use super::event_queue::ms;
use super::world::{MAX_NODES, World};

/// The controller's place among the nodes' numbers.
pub(super) const CONTROLLER: usize = MAX_NODES;

#[derive(Default)]
pub(super) struct Network {
    /// By sender and receiver.
    pub(super) cut_until: [[Duration; MAX_NODES + 1]; MAX_NODES + 1],
}

impl World {
    pub(super) fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.random.u64(1..=most.as_micros() as u64))
    }

    /// Mostly short, with a long tail while faults last.
    pub(super) fn delay(&mut self) -> Duration {
        let most = match self.random.u32(..256) {
            _ if self.is_calm() => ms(2),
            0 => ms(1500),
            1..12 => ms(150),
            _ => self.plan.usual_delay,
        };
        self.up_to(most)
    }

    pub(super) fn arrival(&mut self, from: usize, to: usize) -> Duration {
        let (now, healed_at) = (self.events.now(), self.network.cut_until[from][to]);
        // Each connection finds out by its own retransmission that the link is back.
        let sent_at = if healed_at > now { healed_at + self.up_to(ms(300)) } else { now };
        sent_at + self.delay()
    }
}

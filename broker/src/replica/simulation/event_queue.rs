//! Virtual time, and the events that wait for it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

pub(super) const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(super) struct EventQueue<E> {
    /// Only differences from it matter.
    base: Instant,
    now: Duration,
    /// Microseconds, and a place in `events`. Events at one time keep the order in which they were planned.
    due: BinaryHeap<Reverse<u64>>,
    events: Vec<Option<E>>,
}

/// One integer for both makes the heap several times cheaper in a debug build.
const PLACE_BITS: u32 = 28;

impl<E> EventQueue<E> {
    pub(super) fn new() -> Self {
        Self { base: Instant::now(), now: Duration::ZERO, due: BinaryHeap::new(), events: Vec::new() }
    }

    pub(super) fn now(&self) -> Duration {
        self.now
    }

    /// The time as the broker's code takes it.
    pub(super) fn instant(&self) -> Instant {
        self.base + self.now
    }

    pub(super) fn at(&mut self, time: Duration, event: E) {
        self.due.push(Reverse((time.max(self.now).as_micros() as u64) << PLACE_BITS | self.events.len() as u64));
        self.events.push(Some(event));
    }

    pub(super) fn after(&mut self, delay: Duration, event: E) {
        self.at(self.now + delay, event);
    }

    /// Moves time on to the next event.
    pub(super) fn advance(&mut self) -> Option<E> {
        let Reverse(key) = self.due.pop()?;
        self.now = Duration::from_micros(key >> PLACE_BITS);
        self.events[(key % (1 << PLACE_BITS)) as usize].take()
    }
}

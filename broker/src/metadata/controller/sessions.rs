//! When each broker was last heard from. The active controller keeps this in memory only, so a
//! calm cluster writes nothing to its log.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::ids::{BrokerEpoch, NodeId};
use crate::metadata::Image;

#[derive(Debug)]
pub(crate) struct Sessions {
    timeout: Duration,
    heard_at: HashMap<NodeId, Instant>,
    /// Silence before this says nothing about a broker: the controller was not listening.
    listening_since: Instant,
    checked_at: Instant,
    /// The controller before this one, and when it was last heard.
    missed: Option<(NodeId, Instant)>,
}

impl Sessions {
    pub(crate) fn new(timeout: Duration, now: Instant) -> Self {
        Self { timeout, heard_at: HashMap::new(), listening_since: now, checked_at: now, missed: None }
    }

    pub(crate) fn heard(&mut self, node: NodeId, now: Instant) {
        self.heard_at.insert(node, now);
        self.missed.take_if(|(missed, _)| *missed == node);
    }

    /// The silence that caused an election counts against the former leader's session too.
    pub(crate) fn missed_since(&mut self, node: NodeId, heard_at: Instant) {
        self.missed = Some((node, heard_at));
    }

    /// The active brokers that have been silent too long. Call it several times per timeout: a
    /// long gap between calls means that the controller itself stood still.
    pub(crate) fn expired(&mut self, image: &Image, now: Instant) -> Vec<(NodeId, BrokerEpoch)> {
        if now - std::mem::replace(&mut self.checked_at, now) > self.timeout / 2 {
            (self.listening_since, self.missed) = (now, None);
        }
        let is_silent = |id| {
            let heard_at = self.heard_at.get(&id).map_or(self.listening_since, |at| self.listening_since.max(*at));
            now - self.missed.filter(|(missed, _)| *missed == id).map_or(heard_at, |(_, at)| at) > self.timeout
        };
        let silent = image.brokers().filter(|node| node.is_active && is_silent(node.registration.id));
        silent.map(|node| (node.registration.id, node.epoch)).collect()
    }
}

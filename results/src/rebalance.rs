//! A change in which consumer reads which partition, and what it cost.

use serde::{Deserialize, Serialize};

use crate::{Event, EventKind};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Rebalance {
    /// When the first partition stopped being read, from the window's start.
    pub at_s: f64,
    pub partitions_moved: u64,
    /// Those that stopped, moved or not. In an eager rebalance that is all of them.
    pub partitions_paused: u64,
    /// The longest that one of them was read by none of the run's consumers.
    pub longest_pause_ms: f64,
}

impl Rebalance {
    pub fn event(&self) -> Event {
        let Self { partitions_moved: moved, partitions_paused: paused, longest_pause_ms: pause_ms, .. } = self;
        let detail = format!("partitions moved: {moved}, paused: {paused}; the longest pause was {pause_ms:.0} ms");
        Event { at_s: self.at_s, kind: EventKind::Rebalance, node: None, detail }
    }
}

//! The window's events. Each kind has a bound of its own, so that a frequent one crowds out no other.

use std::collections::BTreeMap;

use chronik_results::{Event, EventKind};

const MAX_EVENTS_OF_A_KIND: usize = 500;

#[derive(Debug, Default)]
pub(super) struct EventLog(BTreeMap<EventKind, Vec<Event>>);

impl EventLog {
    /// A negative `node` is one whose id is not known.
    pub(super) fn add(&mut self, at_s: f64, kind: EventKind, node: Option<i32>, detail: String) {
        let events = self.0.entry(kind).or_default();
        if events.len() < MAX_EVENTS_OF_A_KIND {
            events.push(Event { at_s, kind, node: node.filter(|id| *id >= 0), detail });
        }
    }

    pub(super) fn latest(&mut self, kind: EventKind) -> Option<&mut Event> {
        self.0.get_mut(&kind)?.last_mut()
    }

    pub(super) fn in_order(&self) -> Vec<Event> {
        let mut events: Vec<_> = self.0.values().flatten().cloned().collect();
        events.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
        events
    }
}

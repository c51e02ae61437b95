//! Counts the quorum's terms and entries, and tells a storm of elections from those that a fault explains.

use std::collections::VecDeque;

use chronik_results::EventKind;

use super::event_log::EventLog;

const STORM_TERMS: usize = 3;
const STORM_SPAN_S: f64 = 10.0;
/// For this long after an injected fault, an election among our own nodes is no sign of a storm.
pub(super) const OWN_RECOVERY_S: f64 = 5.0;
/// The same on any other cluster. Kafka takes 10 s and more to fail over, and a JVM as long to start.
pub(super) const OTHER_RECOVERY_S: f64 = 30.0;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct QuorumReading {
    pub(super) term: u64,
    pub(super) leader: Option<i32>,
    pub(super) committed: Option<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Elections {
    /// The highest term and index so far, so that no source counts what another has.
    pub(super) highest: Option<QuorumReading>,
    pub(super) terms: u64,
    pub(super) entries: u64,
    pub(super) storm: Option<String>,
    read_at_s: f64,
    term_times_s: VecDeque<f64>,
    explained_until_s: Option<f64>,
}

impl Elections {
    pub(super) fn fault(&mut self, at_s: f64, recovery_s: f64) {
        self.explained_until_s = Some(at_s + recovery_s);
        self.term_times_s.retain(|term_s| *term_s < at_s);
    }

    pub(super) fn observe(&mut self, now: QuorumReading, at_s: Option<f64>, events: &mut EventLog) {
        let before = self.highest.unwrap_or(now);
        let (term, committed) = (before.term.max(now.term), before.committed.max(now.committed));
        self.highest = Some(QuorumReading { term, committed, leader: now.leader });
        let Some(at_s) = at_s else { return };
        let since_s = std::mem::replace(&mut self.read_at_s, at_s);
        self.entries += committed.zip(before.committed).map_or(0, |(now, before)| now - before);
        if term > before.term {
            self.terms += term - before.term;
            events.add(at_s, EventKind::Election, None, format!("term {} to {term}", before.term));
            self.judge(term - before.term, since_s, at_s);
        }
        // The winner is known a moment after the term has begun.
        if let Some(event) = events.latest(EventKind::Election).filter(|event| now.term == term && event.node.is_none())
        {
            event.node = now.leader;
        }
    }

    /// The terms began at some time between two readings.
    fn judge(&mut self, terms: u64, since_s: f64, at_s: f64) {
        let may_be_far_apart = at_s - since_s > STORM_SPAN_S;
        if may_be_far_apart || self.explained_until_s >= Some(since_s) {
            return;
        }
        self.term_times_s.extend(std::iter::repeat_n(at_s, terms.min(STORM_TERMS as u64) as usize));
        self.term_times_s.retain(|earlier_s| at_s - earlier_s <= STORM_SPAN_S);
        if self.term_times_s.len() >= STORM_TERMS {
            self.storm.get_or_insert(format!("{STORM_TERMS} Raft terms began in the 10 s before {at_s:.1} s"));
        }
    }
}

//! Tells when the quorum's voters change.

use std::collections::BTreeSet;

use chronik_results::EventKind;

use super::elections::QuorumReading;
use super::event_log::EventLog;

/// An answer to DescribeQuorum.
#[derive(Debug, Clone, Default)]
pub(super) struct Description {
    pub(super) quorum: QuorumReading,
    pub(super) voters: BTreeSet<i32>,
}

#[derive(Debug, Default)]
pub(super) struct Voters {
    newest: Option<Description>,
    /// Every node that has been one.
    pub(super) ever: BTreeSet<i32>,
}

impl Voters {
    pub(super) fn observe(&mut self, now: Description, at_s: Option<f64>, events: &mut EventLog) {
        let progress = |told: &Description| (told.quorum.term, told.quorum.committed);
        // A leader that has been replaced may not know it yet.
        if now.voters.is_empty() || self.newest.as_ref().is_some_and(|newest| progress(&now) < progress(newest)) {
            return;
        }
        if let Some((before, at_s)) = self.newest.as_ref().zip(at_s) {
            for id in before.voters.symmetric_difference(&now.voters) {
                let verb = if now.voters.contains(id) { "joined" } else { "left" };
                let all: Vec<_> = now.voters.iter().map(i32::to_string).collect();
                let detail = format!("it {verb} the voters, which are now {}", all.join(", "));
                events.add(at_s, EventKind::VotersChanged, Some(*id), detail);
            }
        }
        self.ever.extend(&now.voters);
        self.newest = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_leaders_answer_changes_nothing() {
        let (mut voters, mut events) = (Voters::default(), EventLog::default());
        let answers: [(_, _, &[_]); 6] =
            [(1, 5, &[1, 2]), (2, 7, &[2]), (1, 9, &[1, 2]), (2, 6, &[1, 2]), (2, 7, &[]), (2, 7, &[2, 3])];
        for (term, committed, ids) in answers {
            let quorum = QuorumReading { term, leader: None, committed: Some(committed) };
            voters.observe(Description { quorum, voters: ids.iter().copied().collect() }, Some(1.0), &mut events);
        }
        let told: Vec<_> = events.in_order().into_iter().map(|event| (event.node.unwrap(), event.detail)).collect();
        let expected = [(1, "it left the voters, which are now 2"), (3, "it joined the voters, which are now 2, 3")];
        assert_eq!(told, expected.map(|(id, detail)| (id, detail.to_owned())));
    }
}

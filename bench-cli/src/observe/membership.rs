//! Tells when brokers leave and join, and in-sync sets change.
//!
//! An answer to Metadata does not say how old it is, and a broker that is cut off goes on telling what it last knew.
//! One broker's answers never go back, however. So one is followed at a time, until there is a sign that it is behind.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use chronik_results::EventKind;
use uuid::Uuid;

use super::event_log::EventLog;

/// Another broker is followed once this one has not answered for so long.
const SILENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Replicas {
    /// The leader's epoch, or -1 if the answer has none.
    pub(super) epoch: i32,
    pub(super) assigned: Vec<i32>,
    pub(super) in_sync: Vec<i32>,
}

/// One broker's answer.
#[derive(Debug, Clone)]
pub(super) struct View {
    /// The address that was asked.
    pub(super) from: String,
    pub(super) asked_at: Instant,
    pub(super) answered_at: Instant,
    /// Each one's address.
    pub(super) brokers: BTreeMap<i32, String>,
    /// By the topic's place among the run's, its id and the partition. A topic that is made again has a new id.
    pub(super) partitions: BTreeMap<(usize, Uuid, i32), Replicas>,
}

impl View {
    fn lists(&self, address: &str) -> bool {
        self.brokers.values().any(|listed| listed == address)
    }

    /// Each partition that both have, as it was and as it is.
    fn since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = (&'a Replicas, &'a Replicas)> {
        self.partitions.iter().filter_map(|(key, now)| Some((before.partitions.get(key)?, now)))
    }

    /// What the leaders' epochs prove: `Less` if this is the older view.
    fn age_against(&self, other: &Self) -> Ordering {
        let told = self.since(other).filter(|(theirs, ours)| theirs.epoch >= 0 && ours.epoch >= 0);
        let differences = told.map(|(theirs, ours)| ours.epoch.cmp(&theirs.epoch)).filter(|order| order.is_ne());
        differences.min().unwrap_or(Ordering::Equal)
    }
}

#[derive(Debug, Default)]
pub(super) struct Membership {
    /// The newest answer of the broker that is followed.
    followed: Option<View>,
    /// The brokers that each address last listed.
    last_listed: BTreeMap<String, BTreeSet<i32>>,
    /// The addresses that have told the followed list since a broker last joined it.
    in_step: BTreeSet<String>,
    /// Every broker that has been listed.
    pub(super) brokers: BTreeSet<i32>,
}

impl Membership {
    /// `is_asked_often` for the broker that is asked in every round. It is followed whenever it agrees.
    pub(super) fn observe(&mut self, now: View, is_asked_often: bool, at_s: Option<f64>, events: &mut EventLog) {
        // A broker that has only just started knows of none.
        if now.brokers.is_empty() {
            return;
        }
        let listed: BTreeSet<_> = now.brokers.keys().copied().collect();
        let has_news = self.last_listed.insert(now.from.clone(), listed.clone()).is_none_or(|last| last != listed);
        if let Some(before) = &self.followed {
            if now.brokers == before.brokers {
                self.in_step.insert(now.from.clone());
            }
            let witness = Witness { is_asked_often, has_news, was_in_step: self.in_step.contains(&now.from) };
            if !supersedes(&now, before, witness) {
                return;
            }
            if listed.iter().any(|id| !before.brokers.contains_key(id)) {
                self.in_step.clear();
            }
            if let Some(at_s) = at_s {
                report_brokers(before, &now, at_s, events);
                report_in_sync_sets(before, &now, at_s, events);
            }
        }
        self.in_step.insert(now.from.clone());
        self.brokers.extend(listed);
        self.followed = Some(now);
    }
}

/// What is known of the broker that gave an answer.
#[derive(Clone, Copy)]
struct Witness {
    is_asked_often: bool,
    /// Its list differs from the last one that it gave.
    has_news: bool,
    /// A broker that it does not list has left, and is not one that it has yet to hear of.
    was_in_step: bool,
}

fn supersedes(now: &View, followed: &View, witness: Witness) -> bool {
    match now.age_against(followed) {
        Ordering::Less => return false,
        Ordering::Greater => return true,
        Ordering::Equal => {}
    }
    // Of two requests that were under way together, either may have been served first.
    if now.asked_at < followed.answered_at {
        return false;
    }
    if now.from == followed.from {
        return true;
    }
    let is_followed_silent = now.asked_at - followed.answered_at > SILENCE;
    if !followed.lists(&now.from) {
        return is_followed_silent && witness.has_news;
    }
    let agrees = || now.brokers == followed.brokers && now.partitions == followed.partitions;
    is_followed_silent || (witness.was_in_step && !now.lists(&followed.from)) || (witness.is_asked_often && agrees())
}

fn report_brokers(before: &View, now: &View, at_s: f64, events: &mut EventLog) {
    for (with, without, kind, verb) in
        [(before, now, EventKind::BrokerDown, "left"), (now, before, EventKind::BrokerUp, "joined")]
    {
        for id in with.brokers.keys().filter(|id| !without.brokers.contains_key(id)) {
            events.add(at_s, kind, Some(*id), format!("it {verb} the list of brokers"));
        }
    }
}

fn report_in_sync_sets(before: &View, now: &View, at_s: f64, events: &mut EventLog) {
    let (mut left, mut joined) = (BTreeMap::<i32, u64>::new(), BTreeMap::<i32, u64>::new());
    for (before, now) in now.since(before) {
        // A replica that a reassignment took away has not fallen behind.
        for id in before.in_sync.iter().filter(|id| !now.in_sync.contains(id) && now.assigned.contains(id)) {
            *left.entry(*id).or_default() += 1;
        }
        for id in now.in_sync.iter().filter(|id| !before.in_sync.contains(id)) {
            *joined.entry(*id).or_default() += 1;
        }
    }
    for (counts, kind, verb) in [(left, EventKind::IsrShrink, "left"), (joined, EventKind::IsrExpand, "joined")] {
        for (id, count) in counts {
            let noun = if count == 1 { "partition" } else { "partitions" };
            events.add(at_s, kind, Some(id), format!("it {verb} the in-sync set of {count} {noun}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each answer is `from brokers epoch assigned in_sync`, with a digit for each node, and holds for two partitions.
    /// They come 200 ms apart, and `-` is 2 s of silence. Node 1 is the one that is asked often.
    fn events(answers: &str) -> Vec<chronik_results::Event> {
        let (mut membership, mut events, mut at) = (Membership::default(), EventLog::default(), Instant::now());
        let ids = |word: &str| word.chars().filter_map(|id| Some(id.to_digit(10)? as i32)).collect::<Vec<_>>();
        for (step, answer) in answers.split(", ").enumerate() {
            at += Duration::from_millis(if answer == "-" { 2000 } else { 200 });
            let [from, brokers, epoch, assigned, in_sync] = answer.split(' ').collect::<Vec<_>>()[..] else { continue };
            let replicas = Replicas { epoch: epoch.parse().unwrap(), assigned: ids(assigned), in_sync: ids(in_sync) };
            let view = View {
                from: from.to_owned(),
                asked_at: at,
                answered_at: at,
                brokers: ids(brokers).into_iter().map(|id| (id, id.to_string())).collect(),
                partitions: (0..2).map(|partition| ((0, Uuid::nil(), partition), replicas.clone())).collect(),
            };
            membership.observe(view, from == "1", Some(step as f64), &mut events);
        }
        events.in_order()
    }

    #[test]
    fn each_change_is_told_once_whoever_is_behind() {
        let cases = [
            (
                "a broker dies and returns",
                "1 123 0 123 123, 1 12 0 123 12, 1 123 0 123 12, 1 123 0 123 123",
                "BrokerDown 3, IsrShrink 3, BrokerUp 3, IsrExpand 3",
            ),
            (
                "another is cut off",
                "1 123 0 123 123, 1 12 0 123 12, 3 123 0 123 123, 1 12 0 123 12, 3 123 0 123 123",
                "BrokerDown 3, IsrShrink 3",
            ),
            (
                "the followed one is cut off",
                "1 123 0 123 123, 2 123 0 123 123, 2 23 0 123 23, 1 123 0 123 123, 3 23 0 123 23, 1 123 0 123 123",
                "BrokerDown 1, IsrShrink 1",
            ),
            (
                "only the one that is cut off answers",
                "1 123 0 123 123, 3 123 0 123 123, 1 12 0 123 12, -, 3 123 0 123 123",
                "BrokerDown 3, IsrShrink 3",
            ),
            (
                "one replays what is over",
                "1 123 0 123 123, 1 123 0 123 12, 1 123 0 123 123, 2 123 0 123 123, 2 123 0 123 12, 1 123 0 123 123",
                "IsrShrink 3, IsrExpand 3",
            ),
            (
                "one has not heard of a return",
                "2 23 0 2 2, 3 23 0 2 2, 2 123 0 2 2, 1 123 0 2 2, 3 23 0 2 2",
                "BrokerUp 1",
            ),
            ("the followed one dies", "1 123 0 123 123, -, 2 123 0 123 23", "IsrShrink 1"),
            ("a newer epoch", "1 123 0 123 123, 2 123 1 123 23, -, 1 123 0 123 123", "IsrShrink 1"),
            ("a new broker is the last", "1 1 0 1 1, -, 2 2 0 1 1", "BrokerDown 1, BrokerUp 2"),
            (
                "a bootstrap address",
                "lb 12 0 12 12, 2 12 0 12 12, 2 2 0 12 2, lb 12 0 12 12",
                "BrokerDown 1, IsrShrink 1",
            ),
            ("a reassignment", "1 123 0 12 12, 1 123 0 123 12, 1 123 1 13 13", "IsrExpand 3"),
            ("a broker that knows nothing yet", "1 12 0 12 12, 1 . 0 . ., 1 12 0 12 21", ""),
        ];
        for (name, answers, expected) in cases {
            let told = events(answers).into_iter().map(|event| format!("{:?} {}", event.kind, event.node.unwrap()));
            assert_eq!(told.collect::<Vec<_>>().join(", "), expected, "{name}");
        }
    }

    #[test]
    fn a_nodes_partitions_share_one_event() {
        assert_eq!(events("1 12 0 12 12, 1 12 0 12 1")[0].detail, "it left the in-sync set of 2 partitions");
    }
}

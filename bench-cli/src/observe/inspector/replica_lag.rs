//! Finds a follower that copies late, by asking each replica of a few partitions where its log ends.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use chronik_client::LogEnds;
use chronik_results::{Span, SpanKind};

use crate::observe::Layout;

pub(super) const PERIOD: Duration = Duration::from_millis(100);
const MOST_BROKERS: usize = 24;
/// Up to so many partitions, all are read. Of more, one is for each pair of a leader and a follower.
const FEW_PARTITIONS: usize = 8;
/// A replica lags if it lacks what another had this long before.
const LEAST_LAG_S: f64 = 0.05;
const READINGS_KEPT: usize = 4;
/// A broker that tells nothing in so many answers in a row does not tell of replicas that it only follows.
const MOST_EMPTY_ANSWERS: u32 = 20;

pub(super) type Key = (u32, u32);

/// By broker, the partitions that it is asked about.
pub(super) fn choose(layout: &Layout) -> BTreeMap<i32, Vec<Key>> {
    let (mut pairs, mut chosen) = (BTreeSet::new(), BTreeMap::<i32, Vec<Key>>::new());
    for (key, placement) in layout.partitions.iter().filter(|(_, placement)| placement.in_sync.len() > 1) {
        let newcomers = placement.in_sync.iter().filter(|id| !chosen.contains_key(id)).count();
        let is_new = placement.in_sync.iter().any(|id| !pairs.contains(&(placement.leader, *id)));
        if chosen.len() + newcomers <= MOST_BROKERS && (is_new || layout.partitions.len() <= FEW_PARTITIONS) {
            for id in &placement.in_sync {
                pairs.insert((placement.leader, *id));
                chosen.entry(*id).or_default().push(*key);
            }
        }
    }
    chosen
}

/// The last few times that a partition's end was seen to have grown: the end, when, and at which broker.
#[derive(Debug, Default)]
pub(super) struct Ends(VecDeque<(i64, f64, i32)>);

impl Ends {
    /// `leader` is taken to have had the records, if a third replica showed them first.
    fn observe(&mut self, (id, leader): (i32, i32), end: i64, (asked_s, answered_s): (f64, f64)) -> Option<Span> {
        let missed =
            self.0.iter().find(|(seen, seen_s, other)| *other != id && *seen > end && asked_s - seen_s >= LEAST_LAG_S);
        let lag = missed.map(|(_, seen_s, other)| {
            Span::new(SpanKind::Lagging, Some(id), *seen_s, asked_s).with_peer(if id == leader {
                *other
            } else {
                leader
            })
        });
        if self.0.back().is_none_or(|(seen, ..)| end > *seen) {
            self.0.push_back((end, answered_s, id));
            self.0.drain(..self.0.len().saturating_sub(READINGS_KEPT));
        }
        lag
    }
}

/// When to ask one broker, and what its answers show.
pub(super) struct Reader<'a> {
    id: i32,
    layout: &'a Layout,
    keys: &'a [Key],
    /// The number of the period in which it was last asked. So all brokers are asked at about the same time.
    asked_in: Option<u64>,
    empty_answers: u32,
}

impl<'a> Reader<'a> {
    pub(super) fn new(id: i32, layout: &'a Layout, keys: &'a [Key]) -> Self {
        Self { id, layout, keys, asked_in: None, empty_answers: 0 }
    }

    pub(super) fn is_wanted(&self) -> bool {
        !self.keys.is_empty() && self.empty_answers < MOST_EMPTY_ANSWERS
    }

    pub(super) fn partitions<'t>(&self, topics: &'t [String]) -> Vec<(&'t str, i32)> {
        self.keys.iter().map(|(topic, partition)| (topics[*topic as usize].as_str(), *partition as i32)).collect()
    }

    /// Whether the ping that is sent now should ask.
    pub(super) fn asks_at(&mut self, now_s: f64) -> bool {
        let period = (now_s / PERIOD.as_secs_f64()) as u64;
        self.is_wanted() && self.asked_in.replace(period) != Some(period)
    }

    /// `times_s` are those of the request and the answer. It stops at a refusal, which brokers log.
    pub(super) fn read(&mut self, found: LogEnds, times_s: (f64, f64), ends: &mut BTreeMap<Key, Ends>) -> Vec<Span> {
        self.empty_answers = match () {
            () if found.iter().any(|end| end.as_ref().is_err_and(|error| !error.is_retriable())) => MOST_EMPTY_ANSWERS,
            () if found.iter().any(Result::is_ok) => 0,
            () => self.empty_answers + 1,
        };
        let lag = |(key, end): (&Key, Result<i64, _>)| {
            ends.entry(*key).or_default().observe((self.id, self.layout.partitions[key].leader), end.ok()?, times_s)
        };
        self.keys.iter().zip(found).filter_map(lag).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::layout::Placement;

    #[test]
    fn a_replica_lags_only_if_it_lacks_what_another_had_a_while_ago() {
        let mut ends = Ends::default();
        assert_eq!(ends.observe((1, 1), 10, (0.0, 0.001)), None);
        assert_eq!(ends.observe((2, 1), 8, (0.002, 0.003)), None, "the records are on their way");
        assert_eq!(ends.observe((1, 1), 20, (0.1, 0.101)), None);
        assert_eq!(ends.observe((3, 1), 10, (0.1, 0.102)), None);
        assert_eq!(
            ends.observe((2, 1), 8, (0.1, 0.102)),
            Some(Span::new(SpanKind::Lagging, Some(2), 0.001, 0.1).with_peer(1))
        );
    }

    #[test]
    fn every_other_ping_asks_until_the_broker_refuses() {
        let placement = Placement { leader: 1, replicas: vec![1, 2], in_sync: vec![1, 2] };
        let layout = Layout { partitions: [((0, 0), placement)].into(), ..Layout::default() };
        let mut reader = Reader::new(2, &layout, &[(0, 0)]);
        assert_eq!([0.01, 0.06, 0.11, 0.16].map(|now_s| reader.asks_at(now_s)), [true, false, true, false]);
        let refusal = kafka_protocol::ResponseError::TopicAuthorizationFailed;
        assert_eq!(reader.read(vec![Err(refusal.into())], (0.11, 0.17), &mut BTreeMap::new()), []);
        assert!(!reader.asks_at(0.21));
    }

    #[test]
    fn a_large_cluster_is_asked_about_few_partitions_on_few_brokers() {
        let placement = |number: u32| {
            let in_sync: Vec<_> = (0..3).map(|step| ((number + step * (1 + number / 200 % 50)) % 200) as i32).collect();
            ((0, number), Placement { leader: in_sync[0], replicas: in_sync.clone(), in_sync })
        };
        let chosen = choose(&Layout { partitions: (0..100_000).map(placement).collect(), ..Layout::default() });
        assert_eq!(chosen.len(), MOST_BROKERS);
        assert!(chosen.values().all(|keys| keys.len() <= 3 * MOST_BROKERS));
    }
}

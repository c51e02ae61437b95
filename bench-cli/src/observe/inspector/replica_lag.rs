//! Finds a follower that copies late, by asking each replica of a few partitions where its log ends.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use chronik_client::{Client, Error, within};
use chronik_results::{Span, SpanKind};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval};

use super::Notes;
use crate::observe::Layout;

const PERIOD: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_BROKERS: usize = 24;
/// Up to so many partitions, all are read. Of more, one is for each pair of a leader and a follower.
const FEW_PARTITIONS: usize = 8;
/// A replica lags if it lacks what another had this long before.
const LEAST_LAG_S: f64 = 0.05;
const READINGS_KEPT: usize = 4;
/// A broker that tells nothing in so many answers in a row does not tell of replicas that it only follows.
const MOST_EMPTY_ANSWERS: u32 = 20;

type Key = (u32, u32);

/// By broker, the partitions that it is asked about.
fn choose(layout: &Layout) -> BTreeMap<i32, Vec<Key>> {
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
struct Ends(VecDeque<(i64, f64, i32)>);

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

pub(super) async fn keep_reading(client: &Client, layout: &Layout, topics: &[String], notes: &Mutex<Notes>) {
    let ends = &Mutex::new(BTreeMap::<Key, Ends>::new());
    let each = choose(layout).into_iter().map(|(id, keys)| async move {
        let Some(address) = layout.brokers.get(&id) else { return };
        let wanted: Vec<_> =
            keys.iter().map(|(topic, partition)| (topics[*topic as usize].as_str(), *partition as i32)).collect();
        let (mut ticks, mut empty_answers) = (interval(PERIOD), 0);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        while empty_answers < MOST_EMPTY_ANSWERS {
            ticks.tick().await;
            let asked_s = notes.lock().now_s();
            let found = match within(TIMEOUT, client.log_ends(address, &wanted)).await {
                Ok(found) => found,
                Err(error) if error.is_retriable() => continue,
                Err(_) => return,
            };
            if found.iter().any(|end| end.as_ref().is_err_and(|error: &Error| !error.is_retriable())) {
                return;
            }
            empty_answers = if found.iter().any(Result::is_ok) { 0 } else { empty_answers + 1 };
            let (mut notes, mut ends) = (notes.lock(), ends.lock());
            let times_s = (asked_s, notes.now_s());
            for (key, end) in keys.iter().zip(found).filter_map(|(key, end)| Some((key, end.ok()?))) {
                if let Some(lag) =
                    ends.entry(*key).or_default().observe((id, layout.partitions[key].leader), end, times_s)
                {
                    notes.spans.add(lag);
                }
            }
        }
    });
    join_all(each).await;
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

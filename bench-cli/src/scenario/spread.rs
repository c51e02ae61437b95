//! Spreads partitions evenly over brokers, and moves as few replicas as that takes.

use std::collections::BTreeMap;

/// Each partition's replicas, with the preferred leader first.
type Assignment<K> = BTreeMap<K, Vec<i32>>;

/// The broker that has the least, of those that do not hold the partition.
fn emptiest(loads: &BTreeMap<i32, usize>, replicas: &[i32]) -> Option<i32> {
    loads.iter().filter(|(id, _)| !replicas.contains(id)).min_by_key(|(_, load)| **load).map(|(id, _)| *id)
}

fn spread_replicas<K>(all: &mut Assignment<K>, brokers: &[i32]) -> Result<(), String> {
    let count = |id: &i32| (*id, all.values().filter(|replicas| replicas.contains(id)).count());
    let mut loads: BTreeMap<_, _> = brokers.iter().map(count).collect();
    for replicas in all.values_mut() {
        while let Some(place) = replicas.iter().position(|id| !brokers.contains(id)) {
            let too_few = || {
                format!("a partition has {} replicas, and only {} brokers can hold them", replicas.len(), brokers.len())
            };
            replicas[place] = emptiest(&loads, replicas).ok_or_else(too_few)?;
            *loads.entry(replicas[place]).or_default() += 1;
        }
    }
    // Each move narrows a gap, so the passes come to an end.
    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        for replicas in all.values_mut() {
            let fullest = (0..replicas.len()).max_by_key(|place| loads[&replicas[*place]]);
            let Some((place, to)) = fullest.zip(emptiest(&loads, replicas)) else { continue };
            let (from, most, least) = (replicas[place], loads.values().max().copied(), loads.values().min().copied());
            if Some(loads[&from]) == most && Some(loads[&to]) == least && loads[&from] > loads[&to] + 1 {
                replicas[place] = to;
                loads.extend([(from, loads[&from] - 1), (to, loads[&to] + 1)]);
                has_moved = true;
            }
        }
    }
    Ok(())
}

/// Changing the order of a partition's replicas copies nothing.
fn spread_leaders<K>(all: &mut Assignment<K>, brokers: &[i32]) {
    let count = |id: &i32| (*id, all.values().filter(|replicas| replicas.first() == Some(id)).count());
    let (mut led, mut has_moved): (BTreeMap<_, _>, _) = (brokers.iter().map(count).collect(), true);
    while std::mem::take(&mut has_moved) {
        for replicas in all.values_mut() {
            let Some(place) = (0..replicas.len()).min_by_key(|place| led[&replicas[*place]]) else { continue };
            let (from, to) = (replicas[0], replicas[place]);
            if led[&from] > led[&to] + 1 {
                replicas.swap(0, place);
                led.extend([(from, led[&from] - 1), (to, led[&to] + 1)]);
                has_moved = true;
            }
        }
    }
}

/// The partitions that change, with their new replicas.
pub(super) fn spread<K: Ord + Clone>(before: &Assignment<K>, brokers: &[i32]) -> Result<Assignment<K>, String> {
    let mut after = before.clone();
    spread_replicas(&mut after, brokers)?;
    spread_leaders(&mut after, brokers);
    after.retain(|partition, replicas| before[partition] != *replicas);
    Ok(after)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// As a cluster lays out a new topic.
    fn topic(partitions: i32, copies: i32, brokers: i32) -> Assignment<i32> {
        (0..partitions)
            .map(|number| (number, (0..copies).map(|copy| (number + copy) % brokers + 1).collect()))
            .collect()
    }

    #[test]
    fn a_fourth_broker_gets_a_quarter_and_nothing_else_moves() {
        let mut all = topic(12, 3, 3);
        let moves = spread(&all, &[1, 2, 3, 4]).unwrap();
        let new = moves.iter().flat_map(|(number, replicas)| replicas.iter().filter(|id| !all[number].contains(id)));
        assert_eq!(Vec::from_iter(new.copied()), [4; 9]);
        all.extend(moves);
        assert!((1..=4).all(|id| all.values().filter(|replicas| replicas[0] == id).count() == 3), "{all:?}");
        assert_eq!(spread(&all, &[1, 2, 3, 4]), Ok(BTreeMap::new()));
        assert_eq!(spread(&all, &[1, 2]).unwrap_err(), "a partition has 3 replicas, and only 2 brokers can hold them");
    }

    #[test]
    fn any_topic_ends_up_whole_and_even_on_any_brokers() {
        let mut random = fastrand::Rng::with_seed(12);
        for _ in 0..500 {
            let (copies, partitions) = (random.i32(1..=3), random.i32(1..=40));
            let mut all = topic(partitions, copies, random.i32(copies..=6));
            let count = random.usize(copies as usize..=8);
            let brokers = random.choose_multiple(1..=8, count);
            all.extend(spread(&all, &brokers).unwrap());
            let is_whole = |replicas: &Vec<i32>| {
                BTreeSet::from_iter(replicas.iter().filter(|id| brokers.contains(id))).len() == copies as usize
            };
            assert!(all.values().all(is_whole), "{all:?} on {brokers:?}");
            let loads = || brokers.iter().map(|id| all.values().filter(|replicas| replicas.contains(id)).count());
            assert!(loads().max().unwrap() <= loads().min().unwrap() + 1, "{all:?} on {brokers:?}");
        }
    }
}

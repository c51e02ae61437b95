//! Which member of a group should have which partitions.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::ids::{PartitionId, TopicId};

/// Members that read different topics may stay uneven after this many rounds of moves.
const MAX_ROUNDS: usize = 8;

pub(crate) type Partitions = BTreeSet<PartitionId>;
/// With each one's number of partitions.
pub(crate) type Topics = BTreeMap<TopicId, u32>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Assignor {
    /// As even as can be, with the fewest moves.
    #[default]
    Uniform,
    /// A member has the same numbers of each topic, for joins.
    Range,
}

/// Each topic's partitions, and the places of the members that read it.
fn readers(members: &[(&Topics, &Partitions)]) -> Vec<(Vec<PartitionId>, Vec<usize>)> {
    let mut topics = BTreeMap::<TopicId, (u32, Vec<usize>)>::new();
    for (place, (subscribed, _)) in members.iter().enumerate() {
        for (topic, partitions) in *subscribed {
            let (most, readers) = topics.entry(*topic).or_default();
            *most = (*most).max(*partitions);
            readers.push(place);
        }
    }
    let partitions = |topic, count| (0..count).map(|index| PartitionId { topic, index }).collect();
    topics.into_iter().map(|(topic, (count, readers))| (partitions(topic, count), readers)).collect()
}

impl Assignor {
    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// Each member comes with its topics and with what it was to have until now.
    pub(super) fn assign(self, members: &[(&Topics, &Partitions)]) -> Vec<Partitions> {
        match self {
            Self::Uniform => uniform(members),
            Self::Range => range(members),
        }
    }
}

fn range(members: &[(&Topics, &Partitions)]) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); members.len()];
    for (partitions, readers) in readers(members) {
        let mut rest = partitions.into_iter();
        for (served, reader) in readers.iter().enumerate() {
            let share = rest.len().div_ceil(readers.len() - served);
            targets[*reader].extend(rest.by_ref().take(share));
        }
    }
    targets
}

/// Partitions that the same members read, and so can be traded among those.
struct Pool {
    unassigned: Vec<PartitionId>,
    held: BTreeMap<usize, Vec<PartitionId>>,
}

impl Pool {
    /// Gives out what is unassigned, and then moves partitions from the busiest member to the idlest. True if any moved.
    fn balance(&mut self, loads: &mut [usize]) -> bool {
        let mut by_load: BTreeSet<_> = self.held.keys().map(|member| (loads[*member], *member)).collect();
        let mut has_moved = false;
        while let Some((least, taker)) = by_load.pop_first() {
            let partition = self.unassigned.pop().or_else(|| {
                let mut busier = by_load.iter().rev().take_while(|(load, _)| *load > least + 1);
                let (load, giver) = *busier.find(|(_, member)| !self.held[member].is_empty())?;
                by_load.remove(&(load, giver));
                by_load.insert((load - 1, giver));
                loads[giver] -= 1;
                self.held.get_mut(&giver)?.pop()
            });
            let Some(partition) = partition else { break };
            self.held.entry(taker).or_default().push(partition);
            loads[taker] += 1;
            by_load.insert((least + 1, taker));
            has_moved = true;
        }
        has_moved
    }
}

fn uniform(members: &[(&Topics, &Partitions)]) -> Vec<Partitions> {
    let mut by_readers = BTreeMap::<Vec<usize>, Vec<PartitionId>>::new();
    for (partitions, readers) in readers(members) {
        by_readers.entry(readers).or_default().extend(partitions);
    }
    let owners = members.iter().enumerate().flat_map(|(place, (_, target))| target.iter().map(move |id| (*id, place)));
    let (owners, mut loads) = (BTreeMap::from_iter(owners), vec![0; members.len()]);
    let mut pools = Vec::new();
    for (readers, partitions) in by_readers {
        let (mut pool, readers) =
            (Pool { unassigned: Vec::new(), held: BTreeMap::new() }, HashSet::<_>::from_iter(readers));
        pool.held.extend(readers.iter().map(|reader| (*reader, Vec::new())));
        for partition in partitions {
            match owners.get(&partition).filter(|owner| readers.contains(owner)) {
                Some(owner) => {
                    pool.held.entry(*owner).or_default().push(partition);
                    loads[*owner] += 1;
                }
                None => pool.unassigned.push(partition),
            }
        }
        pools.push(pool);
    }
    pools.sort_by_key(|pool| pool.held.len());
    for _ in 0..MAX_ROUNDS {
        if pools.iter_mut().map(|pool| pool.balance(&mut loads)).filter(|has_moved| *has_moved).count() == 0 {
            break;
        }
    }
    let mut targets = vec![Partitions::new(); members.len()];
    for (member, partitions) in pools.into_iter().flat_map(|pool| pool.held) {
        targets[member].extend(partitions);
    }
    targets
}

//! The shards' transactions, segments and groups, as one run's.

use crate::{EventKind, Rebalance, RunResult, Segment, Transactions};

/// Each shard comes with how much later than the first its window opened.
pub(super) fn add_workloads(all: &mut RunResult, shards: &[(f64, &RunResult)]) {
    let results = || shards.iter().map(|(_, result)| *result);
    all.transactions = results().filter_map(|result| result.transactions).reduce(Transactions::added);
    all.redelivered_messages = results().filter_map(|result| result.redelivered_messages).reduce(u64::saturating_add);

    let lists: Vec<_> = results().filter_map(|result| result.segments.as_ref()).collect();
    let segment = |index: usize| Segment::added(&Vec::from_iter(lists.iter().filter_map(|list| list.get(index))));
    all.segments = lists.iter().map(|list| list.len()).max().map(|count| (0..count).map(segment).collect());

    // Each shard has groups of its own, and so rebalances of its own.
    all.rebalances = None;
    for (offset_s, own) in shards.iter().filter_map(|(offset_s, result)| Some((offset_s, result.rebalances.as_ref()?)))
    {
        all.rebalances
            .get_or_insert_default()
            .extend(own.iter().map(|one| Rebalance { at_s: one.at_s + offset_s, ..*one }));
    }
    let events = &mut all.control_plane.events;
    events.retain(|event| event.kind != EventKind::Rebalance);
    if let Some(rebalances) = &mut all.rebalances {
        rebalances.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
        events.extend(rebalances.iter().map(Rebalance::event));
        events.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
    }
}
